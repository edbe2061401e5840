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
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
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
from smalti._report import baseline, coverage, kernel_profile, run_files, verdict_table
from smalti._report.report import Finding, Report, finding_of, forget_verdicts
from smalti._session import children, frameworks, notebooks, signals
from smalti._session.display import Display, place_of
from smalti._session.listener import MISSING_PEER_KINDS, Listener

_SECONDS_TO_SEE_AN_ERROR = 3


class Session:
    def __init__(self) -> None:
        self.is_enabled = False  # It stays so in a process that only loads kernels.
        self.display = Display()
        self.leaves_findings_to_pytest = False
        self.program_status = 0  # The program's own exit status, once it is known.
        self.keeps_program_status = False  # Whether that status wins over a finding's.
        self._pid: int | None = None  # A forked child has another, and must not report.
        self._is_attached = False  # To JAX.
        self._children: children.Parent | None = None
        self._parent: Path | None = None  # In a child, the folder through which it reports.
        self._is_forked = False
        self._reports_at_exit = False
        self._has_reported = False
        self._has_predicted = False
        self._report_lock = threading.RLock()
        self._listener = Listener(
            announce=self._announce,
            save_report=self._save_report,
            on_peer_missing=lambda: _after_grace_period(self._handle_unseen_missing_peer),
            on_host_failed=lambda: _after_grace_period(self._abort_host),
        )

    # Starting

    @property
    def is_child(self) -> bool:
        return self._parent is not None

    @property
    def is_part(self) -> bool:
        """Whether it runs one of several chips, seeds or hosts for the `smalti` command."""
        return self.display.shared_folder is not None

    def enable(self, **given: Any) -> None:
        """A program that starts Smalti by itself does not report to a parent."""
        if self._is_forked or children.is_of_multiprocessing():
            self.start_as_child()
            if self.is_child:
                return self._apply(process_options().updated(**given))
        return self.start((Options() if self.is_child else process_options()).updated(**given))

    def start(self, options: Options, *, report_at_exit: bool = True) -> None:
        """Starts Smalti, or changes its options. Raises OSError or ValueError for a bad file."""
        is_new = not self.is_enabled or self.is_child
        self.prepare_outputs(options)
        self._apply(options)
        if is_new:
            self._reports_at_exit = report_at_exit
            self._report_to(None)
            os.environ.pop(launch.PARENT_VARIABLE, None)
        self._publish(options)

    def start_as_child(self) -> None:
        """Does nothing unless a parent wants it, and Smalti has not been started otherwise."""
        folder = None if self.is_enabled else children.parents_folder()
        if folder and (options := children.parents_options(folder)):
            self._apply(options)
            self._report_to(folder)
            self._settle_before_process_ends()

    def _apply(self, options: Options) -> None:
        if "jax" in sys.modules:
            from smalti._emulation import identity

            identity.check_possible(options, process_options() if self._is_attached else None)
        frameworks.check_possible(options)
        changed = options != process_options()
        set_process_options(options)
        _native.set_has_baseline(options.baseline is not None)
        chips.set_slice_variables(options.chip, options.devices or 1)
        if not self.is_enabled:
            self.is_enabled = True
            self._listen()
            os.register_at_fork(after_in_child=self._after_fork)
            on_import.after_import("jax", self._attach)
            frameworks.watch()
        elif self._is_attached and changed:
            sys.modules["jax"].clear_caches()

    def prepare_outputs(self, options: Options, program: Sequence[str] = ()) -> None:
        """Raises OSError or ValueError. `program` is its name and arguments."""
        run_files.prepare(options, program)
        if options.dump:
            outputs.prepare_dump(options.dump)
        if options.report:
            with self._report_lock, outputs.explaining("the report", options.report):
                Report.so_far().write_draft(options.report)

    # Child processes

    def _publish(self, options: Options) -> None:
        if self.is_enabled and not self.is_child and (self._children or not options.plain_children):
            self._children = self._children or children.Parent()
            self._children.publish(options)

    def _report_to(self, parent: Path | None) -> None:
        self._parent = parent
        _native.set_forwards(parent is not None)

    def _after_fork(self) -> None:
        folder = self._children.folder if self._children else self._parent
        self._children, self._is_forked = None, True
        if folder is None or (options := children.parents_options(folder)) is None:
            return
        self._report_lock = threading.RLock()  # Its owner may not have been copied.
        coverage.take()
        self._report_to(folder)
        set_process_options(options)
        # JAX's threads are not copied, so after it has started nothing could be waited for.
        if not startup.backend_has_started():
            self._pid = os.getpid()
            if util := sys.modules.get("multiprocessing.util"):
                util.register_after_fork(self, Session._settle_before_process_ends)

    def _settle_before_process_ends(self) -> None:
        """A forked child of multiprocessing runs its finalizers, but no exit handlers."""
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self._finish_child, exitpriority=0)

    def _finish_child(self) -> None:
        if self.is_child and not self._has_reported:
            self.check_barriers()
            self._report_once()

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
            startup.after_interpreter_starts(signals.install)

    def _attach(self) -> None:
        startup.emulate_tpus()
        self._is_attached = True

    # Running

    def options(self) -> Options:
        """This thread's, without importing JAX."""
        return current_options() if "jax" in sys.modules else process_options()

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
        outer = current_options()
        is_main = threading.current_thread() is threading.main_thread()
        try:
            if is_main:
                self._publish(options)
            with override_options(options):
                yield
        finally:
            if is_main:
                self._publish(outer)

    def settle(self) -> None:
        """Waits until the kernels launched so far have recorded their findings."""
        if startup.interpreter_has_started():
            from smalti._emulation import async_dispatch

            async_dispatch.settle()
        if self._children:
            self._children.collect()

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
        if self.is_part or not (report.verdicts or by_rules):
            return line
        return f"{verdict_table.render(report.verdicts, by_rules, names)}\n{line}"

    def report_runs(
        self, report: Report, runs: Sequence[Options], *, is_whole: bool = True
    ) -> None:
        """Ends a command that has not run a program in its own process."""
        if self.is_part:
            run_files.write_part(report, runs[0])
        for note in () if self.is_part else run_files.write(report, runs[0], is_whole=is_whole):
            print(note, file=sys.stderr)
        print(self.summary(report, runs), file=sys.stderr)

    def failures(self) -> list[_native.Entry]:
        """The findings that fail the run or the test, though no exception has carried them."""
        options = self.options()
        return [
            entry
            for entry in _native.entries()
            if entry.unseen or (options.strict and not entry.finding.is_error)
            if not (options.write_baseline and baseline.can_hold(finding_of(entry)))
        ]

    def _announce(self, entry: _native.Entry) -> None:
        options = process_options()
        if self.is_child or (options.write_baseline and baseline.can_hold(finding_of(entry))):
            return
        if self.leaves_findings_to_pytest and (options.strict or entry.finding.is_error):
            return
        goes_on = options.keep_going and _native.can_be_accepted(entry.finding.kind)
        if not entry.finding.is_error or goes_on:
            self.display.show(entry)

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

    def _save_report(self) -> None:
        path = process_options().report
        with self._report_lock:
            if self._parent:
                if not children.forward(self._parent):
                    self._report_to(None)
            elif self._reports_at_exit and path:
                Report.so_far().write_draft(path)

    def _report_once(self) -> None:
        with self._report_lock:
            if self._has_reported:
                return
            self._has_reported = True
            if self.is_child:
                self._save_report()
            elif self._reports_at_exit:
                self._report_in_full()
            elif unseen := _unseen_errors():
                for entry in unseen:
                    self.display.show(entry)
                if not _was_interrupted():
                    _native.fail_at_exit()

    def _report_in_full(self) -> None:
        options = process_options()
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be closed, or gone.
            sys.stdout.flush()
        if self._children:
            self._children.collect()
        if not _was_interrupted():
            self.warn_if_no_kernels(Report.so_far())
        failures, report = self.failures(), Report.so_far()
        report.coverage = coverage.so_far()
        failed, notes = bool(failures), []
        try:
            if self.is_part:
                run_files.write_part(report, options)
            else:
                notes = run_files.write(report, options, is_whole=not _was_interrupted())
        except OSError as error:
            print(f"smalti: {error}", file=sys.stderr)
            failed = True
        if options.profile:
            from smalti._report import profile_output

            failed |= not profile_output.show(options.profile)
        if failed and not self.keeps_program_status and not _was_interrupted():
            _native.fail_at_exit()
        for entry in failures:
            if entry.finding.is_error:
                self.display.show(entry)
        notes += (
            f"smalti: the program caught an error{place_of(each)}" for each in _caught_errors()
        )
        notes += (f"smalti: {why}" for why in self.missed_breakpoints())
        if not launch.host_config():
            notes.append(self.summary(report, [options]))
        print(*notes, sep="\n", end="\n" * bool(notes), file=sys.stderr, flush=True)

    # Exiting

    def _handle_unseen_missing_peer(self) -> None:
        """The missing device may also hold up a collective, where no error can be raised."""
        from smalti._emulation import multihost

        unseen = [entry for entry in _unseen_errors() if entry.finding.kind in MISSING_PEER_KINDS]
        if unseen and multihost.has_peers():
            self._abort_host()
        for entry in unseen:
            self.display.show(entry)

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
            if _was_interrupted():
                _native.stop_kernels()  # Each says where it was, and the summary comes last.
            if self._reports_at_exit or self.is_child or not self.is_enabled:
                self._report_once()
        finally:
            if self._children:
                self._children.close()
            _native.stop_kernels()


def _was_interrupted() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _unseen_errors() -> list[_native.Entry]:
    return [entry for entry in _native.entries() if entry.unseen]


def _caught_errors() -> list[Finding]:
    """They are counted, though nothing has shown them."""
    fatal = getattr(sys, "last_value", None)
    shown = "".join(traceback.format_exception(fatal)) if fatal else ""
    raised = (finding_of(e) for e in _native.entries() if e.was_raised and not e.unseen)
    return [each for each in raised if f"error[{each.kind}]" not in shown]


def _after_grace_period(action: Callable[[], None]) -> None:
    """Leaves the program time to get the error as an exception, and end by itself."""
    timer = threading.Timer(_SECONDS_TO_SEE_AN_ERROR, action)
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # The process is ending anyway.
        timer.start()
