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

from smalti import _native
from smalti._base import exit_status, launch, linux
from smalti._base.launch import HostConfig
from smalti._base.options import Options
from smalti._report import run_files
from smalti._report.report import Report

_GRACE_SECONDS = 9  # For the other hosts to end by themselves, once one has failed.
_POLL_SECONDS = 0.02


def run(
    hosts: int, options: Options, command: Callable[[str, Path], list[str]]
) -> tuple[int, Report]:
    """Returns the exit status and the merged report.

    `command` takes a `HostConfig` as JSON, and the path for its report.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="smalti-") as folder, contextlib.ExitStack() as stack:
        processes: dict[HostConfig, subprocess.Popen[bytes]] = {}
        for config in (HostConfig(host, hosts, coordinator, folder) for host in range(hosts)):
            processes[config] = subprocess.Popen(
                command(json.dumps(dataclasses.asdict(config)), config.report),
                stdin=subprocess.DEVNULL if config.host else None,
                preexec_fn=functools.partial(linux.die_with_parent, os.getpid()),
            )
            stack.callback(processes[config].wait)
            stack.callback(processes[config].kill)
        status, finding = _supervise(processes, options.timeout or launch.DEFAULT_TIMEOUT)
        stack.close()
        merged = Report()
        for config in processes:
            merged.merge(run_files.read_part(config.report))
    if finding and not any(found.kind == finding.kind for found in merged.findings):
        print(finding.render(False).rstrip(), file=sys.stderr)
        _native.record(finding, options.chip.name)
        merged.merge(Report.so_far())
    return status, merged


def _supervise(
    processes: dict[HostConfig, subprocess.Popen[bytes]], timeout: float
) -> tuple[int, _native.Finding | None]:
    """Returns when all have ended, or the rest are to be killed."""
    first_failure: tuple[int, int] | None = None  # A host and its status.
    failed_at = joining_since = float("inf")
    while True:
        try:
            time.sleep(_POLL_SECONDS)
            now = time.monotonic()
            ended = {s: code for s, each in processes.items() if (code := each.poll()) is not None}
            if first_failure is None and any(ended.values()):
                first_failure = next((s.host, code) for s, code in ended.items() if code)
                failed_at = now
            if len(ended) == len(processes):
                return _outcome(first_failure, others_stuck=False)
            if now > failed_at + _GRACE_SECONDS:
                return _outcome(first_failure, others_stuck=True)
            late = [config for config in processes if not config.is_joining()]
            if not 0 < len(late) < len(processes):
                continue
            joining_since = min(joining_since, now)
            if exited := next((config for config in late if config in ended), None):
                how = "ended before it had joined the others"
                return max(ended[exited], 1), _native.host_lost(exited.host, how)
            if now > joining_since + timeout:
                return 1, launch.timeout_finding(
                    [config.host for config in late], timeout, "join the others"
                )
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
    # Wait first: a terminal has sent them SIGINT already, and a second would cut their exit short.
    for seconds in (1, _GRACE_SECONDS):
        deadline = time.monotonic() + seconds
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        for process in processes:
            process.send_signal(signal.SIGINT)
    return exit_status.INTERRUPTED
