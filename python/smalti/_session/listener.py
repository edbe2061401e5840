"""Handles the calls that running kernels make into Python. They come from any thread."""

import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

from smalti import _native
from smalti._report import kernel_profile

# The kinds of finding that mean that a device or a host has not arrived.
MISSING_PEER_KINDS = ("timeout", "host-lost")


def show(finding: _native.Finding) -> None:
    if sys.stderr is None or sys.stderr.closed:
        return
    color = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"
    sys.stderr.write(finding.render(color).rstrip() + "\n")
    sys.stderr.flush()


@dataclasses.dataclass
class Listener:
    save_report: Callable[[], None]  # Called at each change, in case the process is killed.
    on_peer_missing: Callable[[], None]
    on_host_failed: Callable[[], None]
    # The lines of breakpoints at which some kernel has an op.
    found_breakpoints: set[tuple[str, int]] = dataclasses.field(default_factory=set)

    def on_print(self, line: str) -> None:
        print(line.removesuffix("\n") + "\n", end="", flush=True)

    def on_finding(self, entry: _native.Entry) -> None:
        if not entry.finding.is_error:
            show(entry.finding)
        if entry.finding.kind in MISSING_PEER_KINDS:
            self.on_peer_missing()
        self.save_report()

    def on_pause(
        self, kernel: str, file: str, line: int, grid_point: list[int], refs: list[Any]
    ) -> None:
        from smalti._session import debugger

        debugger.pause(kernel, file, line, tuple(grid_point), refs)

    def on_breakpoint_found(self, line: tuple[str, int]) -> None:
        self.found_breakpoints.add(line)

    def on_host_ended(self, host: int, how: str) -> None:
        from smalti._emulation import multihost

        multihost.record_exit(host, how)
        if how:
            self.on_host_failed()

    def on_profile(self, digest: str, tpu: str, device: int, profile: "_native.Profile") -> None:
        kernel_profile.add(digest, tpu, device, profile)

    def on_kernel(self) -> None:
        self.save_report()
