"""Handles the calls that running kernels make into Python. They come from any thread."""

import dataclasses
from collections.abc import Callable

from smalti import _native
from smalti._base.options import process_options
from smalti._report import baseline, kernel_profile, report
from smalti._session import signals

# The kinds of finding that mean that a device or a host has not arrived.
MISSING_PEER_KINDS = ("timeout", "host-lost")


@dataclasses.dataclass
class Listener:
    announce: Callable[[_native.Entry], None]
    save_report: Callable[[], None]  # Called at each change, in case the process is killed.
    on_peer_missing: Callable[[], None]
    on_host_failed: Callable[[], None]
    # The breakpoints at whose lines some kernel has an op, and those that have stopped one.
    found_breakpoints: set[str] = dataclasses.field(default_factory=set)
    fired_breakpoints: set[str] = dataclasses.field(default_factory=set)

    def on_print(self, line: str) -> None:
        print(line.removesuffix("\n") + "\n", end="", flush=True)

    def on_finding(self, entry: _native.Entry) -> None:
        self.announce(entry)
        if entry.finding.kind in MISSING_PEER_KINDS:
            self.on_peer_missing()
        self.save_report()

    def on_pause(self, pause: "_native.Pause") -> None:
        from smalti._session import debugger

        self.fired_breakpoints.update(pause.breakpoints)
        debugger.on_pause(pause)

    def on_breakpoint_found(self, place: str) -> None:
        self.found_breakpoints.add(place)

    def on_host_ended(self, host: int, how: str) -> None:
        from smalti._emulation import multihost

        multihost.record_exit(host, how)
        if how:
            self.on_host_failed()

    def on_profile(self, digest: str, tpu: str, device: int, profile: "_native.Profile") -> None:
        kernel_profile.add(digest, tpu, device, profile)

    def on_kernel(self) -> None:
        self.save_report()

    def on_call_ended(self) -> None:
        self.save_report()

    def on_signal(self, number: int) -> None:
        signals.run_early(number)

    def reason_in_baseline(self, finding: _native.Finding) -> str:
        path = process_options().baseline
        return baseline.REASON if path and baseline.has(path, report.from_native(finding)) else ""
