"""Smalti's life in a process: starting, telling of findings as they come, and the exit.

Nothing here imports JAX. Smalti attaches itself when the program does, so that the program can
still set JAX's flags first.
"""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from smalti import _native
from smalti._base import chips, launch, on_import, outputs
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
from smalti._session import frameworks

EXIT_FINDING = 1
EXIT_UNSUPPORTED = 3
EXIT_INTERRUPTED = 130
_SECONDS_TO_SEE_AN_ERROR = 3

_pid: int | None = None  # Of the process that started Smalti; a forked child has another.
_enabled = False  # Unlike in a process that only loads kernels.
_attached = False
_shows_table = True
_reports_itself = False
_status_is_final = False
_exit_status = 0  # That the program has ended with, if it is known.
_concluded = False
_has_predicted = False
_report_lock = threading.RLock()
_lines_with_ops: set[tuple[str, int]] = set()  # Of the breakpoints.


def start(options: Options, *, report_at_exit: bool = True) -> None:
    """Starts Smalti, or changes its options. Raises OSError if an output cannot be written."""
    global _enabled, _reports_itself
    if "jax" in sys.modules:
        from smalti._emulation import identity

        identity.check_possible(options, process_options() if _attached else None)
    frameworks.check_possible(options)
    prepare_outputs(options)
    changed = options != process_options()
    set_process_options(options)
    chips.set_slice_variables(options.chip, options.devices or 1)
    if not _enabled:
        _enabled, _reports_itself = True, report_at_exit
        _listen()
        on_import.after_import("jax", _attach)
        frameworks.watch()
    elif _attached and changed:
        sys.modules["jax"].clear_caches()


def is_enabled() -> bool:
    return _enabled


def expect_prediction(function: str) -> None:
    """A program that only predicts has not fallen back from its kernels."""
    global _has_predicted
    if not _enabled:
        raise RuntimeError(
            f"smalti.{function} needs smalti.enable(), `smalti run` or pytest --smalti"
        )
    _has_predicted = True


def _listen() -> None:
    global _pid
    if _pid is None:
        _pid = os.getpid()
        _native.set_listener(_Listener())
        atexit.register(_finish)
        # Registered after JAX's exit handlers, so it runs before they destroy the devices.
        startup.after_interpreter_starts(lambda: atexit.register(_wind_down))


def expect_loaded_kernel() -> None:
    """The kernel may be for a real TPU, so this leaves JAX's devices and back ends alone."""
    from smalti._jax_compat import frames

    _listen()
    frames.hide_our_frames()
    current_options()  # Its JAX context cannot be made during a lowering.


@contextlib.contextmanager
def scoped(**changes: Any) -> Iterator[None]:
    if _pid is None:
        raise RuntimeError(
            "smalti.options needs smalti.enable(), smalti.load(), `smalti run` or pytest --smalti"
        )
    options = current_options().updated(**changes)
    if options.dump and changes.get("dump") is not None:
        outputs.prepare_dump(options.dump)
    with override_options(options):
        yield


def settle() -> None:
    """Waits until the kernels launched so far have recorded their findings."""
    if startup.interpreter_has_started():
        from smalti._emulation import async_dispatch

        async_dispatch.settle()


def forget() -> None:
    """Drops the findings and counts so far, and the failures that JAX would raise again."""
    _native.clear()
    forget_verdicts()
    kernel_profile.forget()
    if startup.interpreter_has_started():
        from smalti._jax_compat import execution

        execution.drop_effect_tokens()


def keep_exit_status() -> None:
    """The status that the process is about to exit with says more than a finding's would."""
    global _status_is_final
    _status_is_final = True


def note_exit_status(status: int) -> None:
    global _exit_status
    _exit_status = status


def leave_table_to_parent() -> None:
    global _shows_table
    _shows_table = False


def last_lines(report: Report, runs: Sequence[Options]) -> str:
    """The compiler's verdicts, if there are any, and the summary."""
    names = [options.chip.name for options in runs]
    summary = report.summary(", ".join(names), asked=runs[0].compile)
    if runs[0].profile and runs[0].profile.uses_compiler:
        summary = summary.replace("was not asked", "was asked for its schedules")
    has_table = report.verdicts and _shows_table
    return f"{verdict_table.render(report.verdicts, names)}\n{summary}" if has_table else summary


def save_draft(report: Report, path: Path) -> None:
    if not outputs.is_stream(path):
        report.write(path)


def conclude_runs(report: Report, runs: Sequence[Options]) -> None:
    """The end of a command that has not run a program in its own process."""
    if runs[0].report:
        report.write(runs[0].report)
    print(last_lines(report, runs), file=sys.stderr)


def prepare_outputs(options: Options, program: Sequence[str] = ()) -> None:
    """Raises OSError. `program` is its name and arguments."""
    if options.report:
        outputs.prepare_file(options.report, outputs.REPORT, program)
    if options.dump:
        outputs.prepare_dump(options.dump)
    if options.report:
        with _report_lock, outputs.explaining("the report", options.report):
            save_draft(Report.so_far(), options.report)


def missed_breakpoints() -> list[str]:
    places = process_options().break_at
    return [place for place in places if _native.line_of_breakpoint(place) not in _lines_with_ops]


def warn_if_no_kernels(report: Report) -> None:
    """Libraries fall back to plain JAX in silence, and such a run would look like a pass."""
    if not (report.calls or report.findings or report.verdicts or _has_predicted):
        help_text = "check that the program takes its TPU path, and uses the kernel's result"
        finding = _native.make_finding(
            "no-kernels", False, "", "the program ran no TPU kernel", [], help_text
        )
        _native.record(finding, process_options().chip.name)


def _attach() -> None:
    global _attached
    startup.emulate_tpus()
    _attached = True


def _show(finding: _native.Finding) -> None:
    if sys.stderr is None or sys.stderr.closed:
        return
    color = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"
    sys.stderr.write(finding.render(color).rstrip() + "\n")
    sys.stderr.flush()


def _save_report(*, final: bool = False) -> None:
    path = process_options().report
    if _reports_itself and path and (final or not outputs.is_stream(path)):
        with _report_lock:
            Report.so_far().write(path)


class _Listener:
    """Called from the threads that run kernels. The report is kept fresh in case of a kill."""

    def on_print(self, line: str) -> None:
        print(line.removesuffix("\n") + "\n", end="", flush=True)

    def on_finding(self, entry: _native.Entry) -> None:
        if not entry.finding.is_error:
            _show(entry.finding)
        if entry.finding.kind in ("timeout", "host-lost"):
            _soon(_stop_unless_seen)
        _save_report()

    def on_pause(
        self, kernel: str, file: str, line: int, grid_point: list[int], refs: list[Any]
    ) -> None:
        from smalti._session import debugger

        debugger.pause(kernel, file, line, tuple(grid_point), refs)

    def on_breakpoint_found(self, line: tuple[str, int]) -> None:
        _lines_with_ops.add(line)

    def on_host_ended(self, host: int, how: str) -> None:
        from smalti._emulation import multihost

        multihost.note_ending(host, how)
        if how:
            _soon(_stop_alone)

    def on_profile(self, digest: str, tpu: str, device: int, profile: "_native.Profile") -> None:
        kernel_profile.add(digest, tpu, device, profile)

    def on_kernel(self) -> None:
        _save_report()


def _was_interrupted() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _soon(action: Callable[[], None]) -> None:
    timer = threading.Timer(_SECONDS_TO_SEE_AN_ERROR, action)
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # The process is ending anyway.
        timer.start()


def _stop_unless_seen() -> None:
    """The missing device may also hold up a collective, where no error can be raised."""
    from smalti._emulation import multihost

    kinds = ("timeout", "host-lost")
    unseen = [e.finding for e in _native.entries() if e.unseen and e.finding.kind in kinds]
    if unseen and multihost.has_peers():
        _stop_alone()
    for finding in unseen:
        _show(finding)


def _stop_alone() -> NoReturn:
    """Ends one host of a broken job. JAX's own exit would wait for the others, or crash."""
    from smalti._emulation import multihost

    try:
        multihost.leave(failed=True)
        _tell_all()
        sys.stdout.flush()
    finally:
        os._exit(EXIT_INTERRUPTED if _was_interrupted() else _exit_status or EXIT_FINDING)


def _wind_down() -> None:
    if os.getpid() != _pid:
        return
    from smalti._emulation import multihost
    from smalti._jax_compat import execution

    failed = bool(_exit_status) or getattr(sys, "last_value", None) is not None
    # A computation may wait in a collective for a host that will now never come.
    if not _was_interrupted() and not (
        multihost.has_peers() and (failed or multihost.is_any_lost())
    ):
        with contextlib.suppress(KeyboardInterrupt):
            settle()
    if not multihost.leave(failed=failed):
        _stop_alone()
    if _was_interrupted() or any(entry.finding.is_error for entry in _native.entries()):
        execution.drop_effect_tokens()


def _finish() -> None:
    if os.getpid() != _pid:
        return
    try:
        if _reports_itself or not _enabled:
            _tell_all()
    finally:
        _native.stop_kernels()


def _tell_all() -> None:
    global _concluded
    with _report_lock:
        if not _concluded:
            _concluded = True
            _conclude() if _reports_itself else _show_unseen_errors()


def _show_unseen_errors() -> None:
    unseen = [entry.finding for entry in _native.entries() if entry.unseen]
    for finding in unseen:
        _show(finding)
    if unseen and not _was_interrupted():
        _native.fail_at_exit()


def _conclude() -> None:
    options = process_options()
    with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be closed, or gone.
        sys.stdout.flush()
    if not _was_interrupted():
        warn_if_no_kernels(Report.so_far())
    unseen = [entry.finding for entry in _native.entries() if entry.unseen]
    report = Report.so_far()
    failed = bool(unseen or (options.strict and report.of_severity("warning")))
    try:
        _save_report(final=True)
    except OSError as error:
        print(f"smalti: cannot write the report: {error}", file=sys.stderr)
        failed = True
    if options.profile:
        from smalti._report import profile_output

        failed |= not profile_output.show(options.profile)
    if failed and not _status_is_final and not _was_interrupted():
        _native.fail_at_exit()
    for finding in unseen:
        _show(finding)
    for place in missed_breakpoints():
        print(f"smalti: no kernel had an op at {place}", file=sys.stderr)
    if not launch.host_config():
        print(last_lines(report, [options]), file=sys.stderr, flush=True)
