"""The pytest plugin. It does nothing unless pytest is given --smalti or --smalti-compile."""

import contextlib
import dataclasses
import functools
import os
import pickle
import traceback
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from smalti import _native
from smalti._base.flags import COMPILE_FLAGS, FLAGS, flag_of
from smalti._base.frame_stack import call_in_large_chunk
from smalti._base.options import Options, process_options, whole_number
from smalti._report import baseline, coverage, run_files
from smalti._report.report import Finding, Report, finding_of, identity_of
from smalti._session import session as smalti_session
from smalti._session.display import place_of

_NAME = "smalti-session"
_FLAGS = {
    **FLAGS,
    "compile": {
        "action": "store_true",
        "default": None,
        "help": "also ask the real TPU compiler about each kernel",
    },
    **COMPILE_FLAGS,
    "schedules": {
        "metavar": "K",
        "type": int,
        "help": "run each test that calls a kernel with K seeds, until one fails (default: 1)",
    },
}
_MARKER_OPTIONS = (
    "accept", "checks", "dump", "keep_going", "keep_interpret", "numerics", "plain_children",
    "schedules", "seed", "strict", "threads", "time_limit", "timeout",
)  # fmt: skip
_MOST_SCHEDULES = 10_000
_SCHEDULES = pytest.StashKey[int]()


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
    config.addinivalue_line(
        "markers",
        f"smalti(**options): under --smalti, this test's own {', '.join(_MARKER_OPTIONS)}",
    )
    _activate(config, config.option)
    if config.pluginmanager.has_plugin(_NAME):
        # Nothing is captured now.
        _native.set_last_words_file(os.dup(2))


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
        schedules = _schedules(given.pop("schedules"), 1)
        # An xdist worker may have begun as a child of the controller.
        options = (Options() if smalti_session.is_child else process_options()).updated(**given)
        if options.break_at and getattr(arguments, "capture", "no") != "no":
            raise ValueError("--smalti-break needs the terminal: add -s")
        if options.compile:
            from smalti._libtpu import tpu_compiler

            tpu_compiler.check_available(options.chip.name)
        smalti_session.start(options, report_at_exit=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--smalti: {error}") from None
    smalti_session.leaves_findings_to_pytest = True
    config.pluginmanager.register(_Hooks(schedules), _NAME)


def _schedules(value: Any, default: int) -> int:
    return default if value is None else whole_number("schedules", value, 1, _MOST_SCHEDULES)


def _marked_options(item: pytest.Item) -> dict[str, Any]:
    """A test's own marker wins over its class's and its module's, but acceptances add up."""
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("smalti"))):
        if unknown := [*map(repr, marker.args), *(marker.kwargs.keys() - _MARKER_OPTIONS)]:
            raise ValueError(
                f"it takes the keywords {', '.join(_MARKER_OPTIONS)}, not {unknown[0]}"
            )
        accepted = Options().updated(accept=marker.kwargs.get("accept")).accept
        before = options.get("accept", ())
        options |= marker.kwargs
        if accepted:
            options["accept"] = (*before, *accepted)
    return options


@dataclasses.dataclass
class _Outcome:
    """What a process has found. An xdist worker sends it to the controller."""

    report: Report = dataclasses.field(default_factory=Report)
    # Findings that should fail the run, but arose outside any test.
    outside_tests: list[Finding] = dataclasses.field(default_factory=list)
    shown: set[Finding] = dataclasses.field(default_factory=set)  # In a test's failure.


class _Hooks:
    def __init__(self, schedules: int) -> None:
        self._schedules = schedules
        self._outcome = _Outcome()
        self._reported: set[Finding] = set()
        self._bad_marker: Exception | None = None
        self._notes: list[str] = []

    def _new_failures(self) -> list[Finding]:
        smalti_session.settle()
        found = map(finding_of, smalti_session.failures())
        failures = [finding for finding in found if finding not in self._reported]
        self._reported.update(failures)
        return failures

    def _collect_and_reset(self, test: str | None = None) -> None:
        self._outcome.shown |= set(map(identity_of, self._reported))
        self._outcome.outside_tests += self._new_failures()
        report = Report.so_far()
        self._outcome.report.merge(report.of_test(test) if test else report)
        self._reported.clear()
        smalti_session.forget()

    @contextlib.contextmanager
    def _attributing_findings(self, item: pytest.Item, phase: str) -> Iterator[None]:
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            text = "".join(traceback.format_exception(error))
            # A child's exception may have been passed on, or its output captured.
            failures = [each for each in self._new_failures() if each.message not in text]
            if failures:
                item.add_report_section(phase, "smalti", "\n\n".join(map(str, failures)))
            raised = (each for each in Report.so_far().findings if f"[{each.kind}]" in text)
            self._outcome.shown |= set(map(identity_of, raised))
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

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_with_options(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with contextlib.ExitStack() as stack:
            self._bad_marker = None
            item.stash[_SCHEDULES] = self._schedules
            try:
                if options := _marked_options(item):
                    item.stash[_SCHEDULES] = _schedules(
                        options.pop("schedules", None), self._schedules
                    )
                    stack.enter_context(smalti_session.scoped_options(**options))
            except (OSError, TypeError, ValueError) as error:
                self._bad_marker = error
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Repeats the whole test, fixtures too, and reports its last run."""
        if item.stash[_SCHEDULES] == 1:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        first = smalti_session.options().seed
        for seed in range(first, first + item.stash[_SCHEDULES]):
            calls = self._outcome.report.calls.total()
            item._report_sections.clear()
            with smalti_session.scoped_options(seed=seed):
                reports = runtestprotocol(item, log=False, nextitem=nextitem)
            if (
                not all(each.passed for each in reports)
                or calls == self._outcome.report.calls.total()
            ):
                break
        for report in reports:
            if report.failed:
                report.sections.append(
                    ("smalti", f"seed={seed}, or --smalti-seed={seed}, repeats this")
                )
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._bad_marker:
            yield
            pytest.fail(f"pytest.mark.smalti: {self._bad_marker}", pytrace=False)
        with self._attributing_findings(item, "setup"):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        with self._attributing_findings(item, "call"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(item, "runtest", functools.partial(call_in_large_chunk, item.runtest))
            yield
            smalti_session.check_barriers()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            with self._attributing_findings(item, "teardown"):
                return (yield)
        finally:
            self._collect_and_reset(item.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("smalti"):
            outcome = pickle.loads(sent)
            self._outcome.report.merge(outcome.report)
            self._outcome.outside_tests += outcome.outside_tests
            self._outcome.shown |= outcome.shown

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._outcome.report.merge(Report.so_far())
        else:
            self._collect_and_reset()
        self._outcome.report.coverage.merge(coverage.so_far())
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["smalti"] = pickle.dumps(self._outcome)
            return
        if session.exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly:
            with contextlib.redirect_stderr(None):  # The summary shows it.
                smalti_session.warn_if_no_kernels(self._outcome.report)
            self._collect_and_reset()
            if self._outcome.outside_tests:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        is_whole = not (session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail)
        is_whole = is_whole and session.testscollected > 0 and not session.config.option.collectonly
        try:
            self._notes = run_files.write(
                self._outcome.report, process_options(), is_whole=is_whole
            )
        except OSError as error:
            self._notes = [f"smalti: {error}"]
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """With the tests' failures, it shows each finding that the last line counts."""
        report, outcome = self._outcome.report, self._outcome
        terminalreporter.section("smalti")
        outside = set(map(identity_of, outcome.outside_tests))
        caught = []
        for finding in report.findings:
            if identity_of(finding) in outcome.shown - outside:
                continue
            if finding._was_raised and identity_of(finding) not in outside:
                caught.append(
                    f"smalti: {finding.test or 'an import'} caught an error{place_of(finding)}"
                )
            elif not (process_options().write_baseline and baseline.can_hold(finding)):
                terminalreporter.line(f"{finding}\n")
        for line in caught + self._notes:
            terminalreporter.line(line)
        for why in smalti_session.missed_breakpoints():
            terminalreporter.line(f"smalti: {why}")
        terminalreporter.line(smalti_session.summary(report, [process_options()]))
