"""--hosts: starts one process for each host on this machine, and sees that they all end."""

import contextlib
import dataclasses
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from smalti import _linux, _native
from smalti._options import Options
from smalti._report import Report

DEFAULT_TIMEOUT = 300  # As JAX's own, for the start and the end of a job.
_SECONDS_TO_FOLLOW = 9  # For the other hosts to end by themselves, once one has failed.
_TICK = 0.02


@dataclasses.dataclass(frozen=True)
class Seat:
    """What the launcher tells one host."""

    host: int
    hosts: int
    coordinator: str
    folder: str

    @property
    def report(self) -> Path:
        return Path(self.folder, f"{self.host}.json")

    @property
    def _marker(self) -> Path:
        return Path(self.folder, f"{self.host}.joining")

    def announce(self) -> None:
        self._marker.touch()

    def has_announced(self) -> bool:
        return self._marker.exists()


_own_seat: Seat | None = None


def take_seat(text: str) -> None:
    global _own_seat
    _own_seat = Seat(**json.loads(text))


def own_seat() -> Seat | None:
    """None unless the launcher has started this process."""
    return _own_seat


def named(hosts: Sequence[int]) -> str:
    return f"host{'s' * (len(hosts) > 1)} {', '.join(map(str, hosts))}"


def never_arrived(hosts: Sequence[int], seconds: float, at: str) -> _native.Finding:
    message = f"{named(hosts)} did not {at} within {seconds:g} s"
    help_text = (
        "run the same program under Smalti on every host; if one is only slow, raise --timeout"
    )
    return _native.make_finding("timeout", True, "", message, [], help_text)


def run(
    hosts: int, options: Options, command: Callable[[str, Path], list[str]]
) -> tuple[int, Report]:
    """Returns the exit status and the merged report.

    `command` takes a host's seat, for `take_seat`, and the path for its report.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="smalti-") as folder, contextlib.ExitStack() as stack:
        processes: dict[Seat, subprocess.Popen[bytes]] = {}
        for seat in (Seat(host, hosts, coordinator, folder) for host in range(hosts)):
            processes[seat] = subprocess.Popen(
                command(json.dumps(dataclasses.asdict(seat)), seat.report),
                stdin=subprocess.DEVNULL if seat.host else None,
                preexec_fn=functools.partial(_linux.die_with_parent, os.getpid()),
            )
            stack.callback(processes[seat].wait)
            stack.callback(processes[seat].kill)
        status, finding = _supervise(processes, options.timeout or DEFAULT_TIMEOUT)
        stack.close()
        merged = Report()
        for seat in processes:
            with contextlib.suppress(FileNotFoundError):
                merged.merge(Report.read(seat.report))
    if finding and not any(found.kind == finding.kind for found in merged.findings):
        print(finding.render(False).rstrip(), file=sys.stderr)
        _native.record(finding, options.chip.name)
        merged.merge(Report.so_far())
    return status, merged


def _supervise(
    processes: dict[Seat, subprocess.Popen[bytes]], timeout: float
) -> tuple[int, _native.Finding | None]:
    """Returns when all have ended, or the rest are to be killed."""
    first_failure: tuple[int, int] | None = None  # A host and its status.
    failed_at = joining_since = float("inf")
    while True:
        try:
            time.sleep(_TICK)
            now = time.monotonic()
            ended = {s: code for s, each in processes.items() if (code := each.poll()) is not None}
            if first_failure is None and any(ended.values()):
                first_failure = next((s.host, code) for s, code in ended.items() if code)
                failed_at = now
            if len(ended) == len(processes):
                return _outcome(first_failure, others_stuck=False)
            if now > failed_at + _SECONDS_TO_FOLLOW:
                return _outcome(first_failure, others_stuck=True)
            late = [seat for seat in processes if not seat.has_announced()]
            if not 0 < len(late) < len(processes):
                continue
            joining_since = min(joining_since, now)
            if deserter := next((seat for seat in late if seat in ended), None):
                how = "ended before it had joined the others"
                return max(ended[deserter], 1), _native.host_lost(deserter.host, how)
            if now > joining_since + timeout:
                return 1, never_arrived([seat.host for seat in late], timeout, "join the others")
        except KeyboardInterrupt:
            return _interrupt(list(processes.values())), None


def _outcome(
    failure: tuple[int, int] | None, *, others_stuck: bool
) -> tuple[int, _native.Finding | None]:
    if failure is None:
        return 0, None
    host, status = failure
    if status < 0:
        return 1, _native.host_lost(host, f"has died: {signal.strsignal(-status)}")
    return status, _native.host_lost(host, "has ended with an error") if others_stuck else None


def _interrupt(processes: Sequence[subprocess.Popen[bytes]]) -> int:
    # A terminal has told them already, and a second signal would cut their exit short.
    for seconds in (1, _SECONDS_TO_FOLLOW):
        deadline = time.monotonic() + seconds
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        for process in processes:
            process.send_signal(signal.SIGINT)
    return 128 + signal.SIGINT
