"""The state of Smalti in one process, from its start to the report at exit.

Nothing here imports JAX. Smalti attaches itself when the program does, so that the program can
still set JAX's flags first. Errors are "unseen" until the program has had them as an exception;
those that stay unseen are printed at exit, and fail the run.
"""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from smalti import _native
from smalti._base import chips, exit_status, launch, on_import, outputs
from smalti._base.options import (
    Options,
    current_options,
    override_options,
    process_options,
    set_process_options,
)
from smalti._emulation import startup
from smalti._report import kernel_profile, verdict_table
from smalti._report.report import Report, forget_verdicts
from smalti._session import frameworks, notebooks
from smalti._session.listener import MISSING_PEER_KINDS, Listener, show

_SECONDS_TO_SEE_AN_ERROR = 3


class Session:
    def __init__(self) -> None:
        self.is_enabled = False  # It stays so in a process that only loads kernels.
        self.shows_verdict_table = True  # A child leaves it to its parent, which has every chip's.
        self.program_status = 0  # The program's own exit status, once it is known.
        self.keeps_program_status = False  # Whether that status wins over a finding's.
        self._pid: int | None = None  # A forked child has another, and must not report.
        self._is_attached = False  # To JAX.
        self._reports_at_exit = False
        self._has_reported = False
        self._has_predicted = False
        self._report_lock = threading.RLock()
        self._listener = Listener(
            save_report=self._save_report,
            on_peer_missing=lambda: _after_grace_period(self._handle_unseen_missing_peer),
            on_host_failed=lambda: _after_grace_period(self._abort_host),
        )

    # Starting

    def start(self, options: Options, *, report_at_exit: bool = True) -> None:
        """Starts Smalti, or changes its options. Raises OSError if an output cannot be written."""
        if "jax" in sys.modules:
            from smalti._emulation import identity

            identity.check_possible(options, process_options() if self._is_attached else None)
        frameworks.check_possible(options)
        self.prepare_outputs(options)
        changed = options != process_options()
        set_process_options(options)
        chips.set_slice_variables(options.chip, options.devices or 1)
        if not self.is_enabled:
            self.is_enabled, self._reports_at_exit = True, report_at_exit
            self._listen()
            on_import.after_import("jax", self._attach)
            frameworks.watch()
        elif self._is_attached and changed:
            sys.modules["jax"].clear_caches()

    def prepare_outputs(self, options: Options, program: Sequence[str] = ()) -> None:
        """Raises OSError. `program` is its name and arguments."""
        if options.report:
            outputs.prepare_file(options.report, outputs.REPORT, program)
        if options.dump:
            outputs.prepare_dump(options.dump)
        if options.report:
            with self._report_lock, outputs.explaining("the report", options.report):
                Report.so_far().write_draft(options.report)

    def prepare_for_loaded_kernel(self) -> None:
        """The kernel may be for a real TPU, so this leaves JAX's devices and back ends alone."""
        from smalti._jax_compat import frames

        self._listen()
        frames.hide_our_frames()
        current_options()  # Its JAX context cannot be made during a lowering.

    def prepare_for_prediction(self, function: str) -> None:
        """A program that predicts need not run a kernel, so it gets no `no-kernels` warning."""
        if not self.is_enabled:
            raise RuntimeError(
                f"smalti.{function} needs smalti.enable(), `smalti run` or pytest --smalti"
            )
        self._has_predicted = True

    def _listen(self) -> None:
        if self._pid is None:
            self._pid = os.getpid()
            _native.set_listener(self._listener)
            notebooks.attach()
            atexit.register(self._finish)
            # Exit handlers run in reverse order, and JAX has registered its own by then.
            startup.after_interpreter_starts(lambda: atexit.register(self._before_jax_exits))

    def _attach(self) -> None:
        startup.emulate_tpus()
        self._is_attached = True

    # Running

    @contextlib.contextmanager
    def scoped_options(self, **changes: Any) -> Iterator[None]:
        if self._pid is None:
            raise RuntimeError(
                "smalti.options needs smalti.enable(), smalti.load(), `smalti run` or pytest "
                "--smalti"
            )
        options = current_options().updated(**changes)
        if options.dump and changes.get("dump") is not None:
            outputs.prepare_dump(options.dump)
        with override_options(options):
            yield

    def settle(self) -> None:
        """Waits until the kernels launched so far have recorded their findings."""
        if startup.interpreter_has_started():
            from smalti._emulation import async_dispatch

            async_dispatch.settle()

    def check_barriers(self) -> None:
        """For the end of a program or test, after which nothing will wait on them."""
        if os.getpid() == self._pid:
            self.settle()
            _native.record_leftover_barriers(process_options().chip.name)

    def forget(self) -> None:
        """Drops the findings and counts so far, and the failures that JAX would raise again."""
        _native.clear()
        forget_verdicts()
        kernel_profile.forget()
        if startup.interpreter_has_started():
            from smalti._jax_compat import execution

            execution.drop_effect_tokens()

    # Reporting

    def summary(self, report: Report, runs: Sequence[Options]) -> str:
        """The compiler's verdicts, if there are any, and the last line. Each run has its chip."""
        names = [options.chip.name for options in runs]
        line = report.summary(", ".join(names), asked=runs[0].compile)
        if runs[0].profile and runs[0].profile.uses_compiler:
            line = line.replace("was not asked", "was asked for its schedules")
        by_rules = report.rule_verdicts if len(runs) > 1 else []
        if not (self.shows_verdict_table and (report.verdicts or by_rules)):
            return line
        return f"{verdict_table.render(report.verdicts, by_rules, names)}\n{line}"

    def report_runs(self, report: Report, runs: Sequence[Options]) -> None:
        """Ends a command that has not run a program in its own process."""
        if runs[0].report:
            report.write(runs[0].report)
        print(self.summary(report, runs), file=sys.stderr)

    def missed_breakpoints(self) -> list[str]:
        """Why each of those at a line has never stopped a kernel."""
        found, fired = self._listener.found_breakpoints, self._listener.fired_breakpoints
        return [
            f"no kernel ran the line of {at}"
            + " at that grid point" * ("@" in at.rpartition(":")[2])
            if at in found
            else f"no kernel had an op at {at}"
            for at in process_options().break_at
            if ":" in at and at not in fired
        ]

    def warn_if_no_kernels(self, report: Report) -> None:
        """Libraries fall back to plain JAX silently, and such a run would look like a pass."""
        has_compiled = report.verdicts or report.has_compiled_ahead
        if not (report.calls or report.findings or has_compiled or self._has_predicted):
            help_text = "check that the program takes its TPU path, and uses the kernel's result"
            finding = _native.make_finding(
                "no-kernels", False, "", "the program ran no TPU kernel", [], help_text
            )
            _native.record(finding, process_options().chip.name)

    def _save_report(self, *, final: bool = False) -> None:
        path = process_options().report
        if self._reports_at_exit and path and (final or not outputs.is_stream(path)):
            with self._report_lock:
                Report.so_far().write(path)

    def _report_once(self) -> None:
        with self._report_lock:
            if self._has_reported:
                return
            self._has_reported = True
            if self._reports_at_exit:
                self._report_in_full()
            else:
                _report_unseen_errors()

    def _report_in_full(self) -> None:
        options = process_options()
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be closed, or gone.
            sys.stdout.flush()
        if not _was_interrupted():
            self.warn_if_no_kernels(Report.so_far())
        unseen = _unseen_errors()
        report = Report.so_far()
        failed = bool(unseen or (options.strict and report.of_severity("warning")))
        try:
            self._save_report(final=True)
        except OSError as error:
            print(f"smalti: cannot write the report: {error}", file=sys.stderr)
            failed = True
        if options.profile:
            from smalti._report import profile_output

            failed |= not profile_output.show(options.profile)
        if failed and not self.keeps_program_status and not _was_interrupted():
            _native.fail_at_exit()
        for finding in unseen:
            show(finding)
        for why in self.missed_breakpoints():
            print(f"smalti: {why}", file=sys.stderr)
        if not launch.host_config():
            print(self.summary(report, [options]), file=sys.stderr, flush=True)

    # Exiting

    def _handle_unseen_missing_peer(self) -> None:
        """The missing device may also hold up a collective, where no error can be raised."""
        from smalti._emulation import multihost

        unseen = [finding for finding in _unseen_errors() if finding.kind in MISSING_PEER_KINDS]
        if unseen and multihost.has_peers():
            self._abort_host()
        for finding in unseen:
            show(finding)

    def _abort_host(self) -> NoReturn:
        """Ends one host of a failed job. JAX's own exit would wait for the others, or crash."""
        from smalti._emulation import multihost

        try:
            multihost.leave(failed=True)
            self._report_once()
            sys.stdout.flush()
        finally:
            status = self.program_status or exit_status.FINDING
            os._exit(exit_status.INTERRUPTED if _was_interrupted() else status)

    def _before_jax_exits(self) -> None:
        """Waits for kernels and for the other hosts, while JAX's devices still exist."""
        if os.getpid() != self._pid:
            return
        from smalti._emulation import multihost
        from smalti._jax_compat import execution

        failed = bool(self.program_status) or getattr(sys, "last_value", None) is not None
        # A computation may wait in a collective for a host that will now never come.
        may_hang = multihost.has_peers() and (failed or multihost.is_any_lost())
        if not _was_interrupted() and not may_hang:
            with contextlib.suppress(KeyboardInterrupt):
                self.settle()
                if not failed:
                    self.check_barriers()
        if not multihost.leave(failed=failed):
            self._abort_host()
        if _was_interrupted() or any(entry.finding.is_error for entry in _native.entries()):
            execution.drop_effect_tokens()

    def _finish(self) -> None:
        if os.getpid() != self._pid:
            return
        try:
            if self._reports_at_exit or not self.is_enabled:
                self._report_once()
        finally:
            _native.stop_kernels()


def _was_interrupted() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _unseen_errors() -> list[_native.Finding]:
    return [entry.finding for entry in _native.entries() if entry.unseen]


def _report_unseen_errors() -> None:
    unseen = _unseen_errors()
    for finding in unseen:
        show(finding)
    if unseen and not _was_interrupted():
        _native.fail_at_exit()


def _after_grace_period(action: Callable[[], None]) -> None:
    """Leaves the program time to get the error as an exception, and end by itself."""
    timer = threading.Timer(_SECONDS_TO_SEE_AN_ERROR, action)
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # The process is ending anyway.
        timer.start()
