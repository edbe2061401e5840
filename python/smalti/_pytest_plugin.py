"""The pytest plugin. It does nothing unless pytest is given --smalti or --smalti-compile."""

import contextlib
import dataclasses
import pickle
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from smalti import _native
from smalti._base.flags import COMPILE_FLAGS, FLAGS, flag_of
from smalti._base.options import process_options
from smalti._report.report import Finding, Report, finding_of
from smalti._session import session as smalti_session

_NAME = "smalti-session"
_FLAGS = {
    **FLAGS,
    "compile": {
        "action": "store_true",
        "default": None,
        "help": "also ask the real TPU compiler about each kernel",
    },
    **COMPILE_FLAGS,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("smalti", "running Pallas TPU kernels on a CPU")
    for name, keywords in _FLAGS.items():
        flag = "--smalti" if name == "tpu" else flag_of(name, "--smalti-")
        if name == "tpu":
            keywords = keywords | {"help": "run on emulated TPUs: v4, v5e, v5p, v6e, 7x, v6e-8..."}
        group.addoption(flag, dest=f"smalti_{name}", **keywords)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may well use a device.
    _activate(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    _activate(config, config.option)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    # No error: a project's `addopts` may hold these, and serve on a real TPU too.
    given = [name for name, value in _given(config.option).items() if value is not None]
    if given and not config.pluginmanager.has_plugin(_NAME):
        flags = ", ".join(flag_of(name, "--smalti-") for name in given)
        terminalreporter.line(f"smalti: off, so {flags} did nothing; --smalti=CHIP turns it on")


def _given(arguments: Any) -> dict[str, Any]:
    return {name: getattr(arguments, f"smalti_{name}", None) for name in _FLAGS}


def _activate(config: pytest.Config, arguments: Any) -> None:
    given = _given(arguments)
    if (given["tpu"] is None and not given["compile"]) or config.pluginmanager.has_plugin(_NAME):
        return
    try:
        options = process_options().updated(**given)
        if options.break_at and getattr(arguments, "capture", "no") != "no":
            raise ValueError("--smalti-break needs the terminal: add -s")
        if options.compile:
            from smalti._libtpu import tpu_compiler

            tpu_compiler.check_available(options.chip.name)
        smalti_session.start(options, report_at_exit=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--smalti: {error}") from None
    config.pluginmanager.register(_Hooks(), _NAME)


@dataclasses.dataclass
class _Outcome:
    """What a process has found. An xdist worker sends it to the controller."""

    report: Report = dataclasses.field(default_factory=Report)
    # Findings that should fail the run, but arose outside any test.
    outside_tests: list[Finding] = dataclasses.field(default_factory=list)


class _Hooks:
    def __init__(self) -> None:
        self._outcome = _Outcome()
        self._reported: set[Finding] = set()

    def _new_failures(self) -> list[Finding]:
        smalti_session.settle()
        strict = process_options().strict
        failing = (e for e in _native.entries() if e.unseen or (strict and not e.finding.is_error))
        failures = [
            finding for finding in map(finding_of, failing) if finding not in self._reported
        ]
        self._reported.update(failures)
        return failures

    def _collect_and_reset(self) -> None:
        self._outcome.outside_tests += self._new_failures()
        self._outcome.report.merge(Report.so_far())
        self._reported.clear()
        smalti_session.forget()

    @contextlib.contextmanager
    def _attributing_findings(self, item: pytest.Item, phase: str) -> Iterator[None]:
        try:
            yield
        except (Exception, pytest.fail.Exception):
            if failures := self._new_failures():
                item.add_report_section(phase, "smalti", "\n\n".join(map(str, failures)))
            raise
        except pytest.skip.Exception:
            self._fail_for_findings()
            raise
        self._fail_for_findings()

    def _fail_for_findings(self) -> None:
        if failures := self._new_failures():
            pytest.fail("\n\n".join(map(str, failures)), pytrace=False)

    def pytest_collection_finish(self) -> None:
        self._collect_and_reset()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        with self._attributing_findings(item, "setup"):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        with self._attributing_findings(item, "call"):
            yield
            smalti_session.check_barriers()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            with self._attributing_findings(item, "teardown"):
                return (yield)
        finally:
            self._collect_and_reset()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("smalti"):
            outcome = pickle.loads(sent)
            self._outcome.report.merge(outcome.report)
            self._outcome.outside_tests += outcome.outside_tests

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._outcome.report.merge(Report.so_far())
        else:
            self._collect_and_reset()
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["smalti"] = pickle.dumps(self._outcome)
            return
        if session.exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly:
            with contextlib.redirect_stderr(None):  # The summary shows it.
                smalti_session.warn_if_no_kernels(self._outcome.report)
            self._collect_and_reset()
            if self._outcome.outside_tests:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if path := process_options().report:
            self._outcome.report.write(path)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        report = self._outcome.report
        terminalreporter.section("smalti")
        for finding in dict.fromkeys(
            [*report.of_severity("warning"), *self._outcome.outside_tests]
        ):
            terminalreporter.line(f"{finding}\n")
        for why in smalti_session.missed_breakpoints():
            terminalreporter.line(f"smalti: {why}")
        terminalreporter.line(smalti_session.summary(report, [process_options()]))
