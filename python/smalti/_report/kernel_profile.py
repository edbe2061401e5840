"""Collects the timing model's profile of each call, and sums them for each kernel."""

import collections
import dataclasses
import linecache
import threading
from collections.abc import Iterator
from typing import NamedTuple

from smalti import _native
from smalti._base import chips, wording
from smalti._report import advice
from smalti._results import Advice

Line = tuple[str, int]

_MOST_LINES = 5
_BUSY = 0.75  # HBM or a link that is busy for this share of the time counts as saturated.
_RESOURCES = {
    "matrix": "the matrix units",
    "vector": "vector arithmetic",
    "load": "loads from VMEM",
    "store": "stores to VMEM",
    "cross-lane": "moves across lanes",
    "transcendental": "transcendentals",
    "scalar": "scalar code",
    "random": "the random generator",
}
_SUMMED = (
    "seconds",
    "steps",
    "step_seconds",
    "path_seconds",
    "matrix_at_peak",
    "dma_stall_seconds",
    "peer_stall_seconds",
    "hbm_seconds",
    "link_seconds",
    "flops",
    "hbm_bytes",
    "link_bytes",
)


class Span(NamedTuple):
    kind: str  # compute, stall, fetch, write or send
    core: int
    line: Line
    step: int
    begin: float
    end: float
    ref: str


class Cost(NamedTuple):
    line: Line
    busy: float
    stalled: float


class Traffic(NamedTuple):
    fetched: float
    fetched_again: float
    never_read: float
    written: float


@dataclasses.dataclass
class KernelProfile:
    """One kernel with one set of shapes. Its methods give means over its calls."""

    name: str
    site: Line
    chip: _native.Chip
    is_sparse: bool
    calls: int = 0
    vmem_bytes: int = 0  # Of its buffers.
    spilled_bytes: int = 0
    live_lines: tuple[Line, ...] = ()  # Those of the largest values that spill.
    timelines: dict[int, list[Span]] = dataclasses.field(default_factory=dict)  # By device.
    has_all_spans: bool = True
    launch_seconds: float = 0
    most_hops: int = 0
    _longest: "_native.Profile | None" = None  # The call that its advice is for.
    _totals: collections.defaultdict[object, float] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(float)
    )
    _lines: dict[Line, None] = dataclasses.field(default_factory=dict)
    _refs: dict[str, None] = dataclasses.field(default_factory=dict)

    @classmethod
    def like(cls, call: "_native.Profile", chip: _native.Chip) -> "KernelProfile":
        """With no calls yet."""
        return cls(call["kernel"], call["site"], chip, call["is_sparse"])

    def add(self, device: int, call: "_native.Profile", times: int = 1) -> None:
        self.calls += times
        self.launch_seconds = call["launch_seconds"]
        self.most_hops = max(self.most_hops, call["most_hops"])
        if self._longest is None or call["seconds"] > self._longest["seconds"]:
            self._longest = call
        self.vmem_bytes = call["vmem_bytes"]
        self.spilled_bytes = call["spilled_bytes"]
        self.live_lines = tuple(dict.fromkeys(call["live_lines"]))
        totals = collections.defaultdict[object, float](float)
        for key in _SUMMED:
            totals[key] += call[key]  # type: ignore[literal-required]
        for resource, seconds in call["bound_seconds"].items():
            totals["bound", resource] += seconds
        for resource, seconds in call["busy_seconds"].items():
            totals["working", resource] += seconds
        for line, busy, stalled in call["lines"]:
            self._lines[line] = None
            totals["busy", line] += busy
            totals["stalled", line] += stalled
        for ref, sizes in call["traffic"].items():
            self._refs[ref] = None
            for field, size in zip(Traffic._fields, sizes, strict=True):
                totals[field, ref] += size
        for total, amount in totals.items():
            self._totals[total] += times * amount
        if call["spans"]:
            self.timelines[device] = [Span(*span) for span in call["spans"]]
            self.has_all_spans &= call["has_all_spans"]

    def mean(self, key: object) -> float:
        return self._totals[key] / self.calls

    @property
    def seconds(self) -> float:
        return self.mean("seconds")

    def peaks(self) -> tuple[float, float]:
        """The device's peak rates: FLOP/s in bf16, and bytes of HBM a second."""
        figures = chips.figures_of(self.chip)
        return figures.flops_per_second * self.chip.cores_per_device, figures.hbm_bytes_per_second

    def bound(self) -> str:
        """What takes the largest share of the time."""
        hbm_is_busy = self.mean("hbm_seconds") > _BUSY * self.seconds
        link_is_busy = self.mean("link_seconds") > _BUSY * self.seconds
        if hbm_is_busy or link_is_busy:
            stalled = self.mean("dma_stall_seconds") + self.mean("peer_stall_seconds")
            if stalled > (1 - _BUSY) / 2 * self.seconds:
                return "the bandwidth of links" if link_is_busy else "the bandwidth of HBM"
        causes = {text: self.mean(("bound", name)) for name, text in _RESOURCES.items()} | {
            "the latency of ops that wait for one another": self.mean("path_seconds"),
            "waits for DMAs": self.mean("dma_stall_seconds"),
            "waits for other cores or devices": self.mean("peer_stall_seconds"),
            "the overhead of grid steps": self.mean("step_seconds"),
        }
        largest = max(causes, key=causes.__getitem__)
        if not causes[largest]:
            return "the overhead of the call"
        if largest == _RESOURCES["matrix"]:
            return self._loss_around_matmuls(causes[largest]) or largest
        return largest

    def _loss_around_matmuls(self, seconds: float) -> str | None:
        """In code that keeps the matrix units the busiest, most of the time may still be lost."""
        useful, busy = self.mean("matrix_at_peak"), self.mean(("working", "matrix"))
        if useful >= seconds / 2:
            return None
        if busy - useful >= seconds - busy:
            return f"small matmuls, which fill {useful / busy:.0%} of the matrix units' tiles"
        return "the latency and the other work around each matmul"

    def advice(self) -> list[Advice]:
        call = self._longest
        if call is None or self.is_sparse or not call["grid"]:
            return []
        windows = tuple(advice.Window(*window) for window in call["windows"])
        now = advice.Pipeline(
            chip=self.chip,
            grid=dict(enumerate(call["grid"])),
            windows=windows,
            cores=call["cores"],
            other_bytes=call["hbm_bytes"] - sum(window.moved_bytes for window in windows),
            unit_seconds=call["busy_seconds"],
            issue_seconds=sum(call["bound_seconds"].values())
            + call["path_seconds"]
            - call["latency_seconds"],
            fixed_seconds=call["latency_seconds"] + call["step_seconds"],
        )
        alternatives = advice.Alternatives(
            call["matrix_in_longer_blocks"],
            call["matrix_in_narrower_type"],
            max(call["vmem_bytes"] - now.buffer_bytes(), 0) + call["spilled_bytes"],
            call["vmem_limit_bytes"] or self.chip.default_scoped_vmem_bytes,
        )
        return advice.for_kernel(now, alternatives, call["seconds"])

    def costs(self) -> list[Cost]:
        """The costliest first."""
        costs = (
            Cost(at, self.mean(("busy", at)), self.mean(("stalled", at))) for at in self._lines
        )
        return sorted(costs, key=lambda cost: -cost.busy - cost.stalled)

    def traffic(self) -> dict[str, Traffic]:
        return {ref: Traffic(*(self.mean((f, ref)) for f in Traffic._fields)) for ref in self._refs}

    def title(self) -> str:
        calls = wording.count(self.calls, "call")
        return (
            f"kernel `{self.name}` at {wording.location(*self.site)}, {calls} on {self.chip.name}"
        )

    def facts(self) -> Iterator[tuple[str, str]]:
        seconds = wording.seconds
        flops, bandwidth = self.peaks()
        whole = self.seconds or 1.0  # A kernel may do nothing.
        steps = wording.count(round(self.mean("steps")), "grid step")
        launch = seconds(self.launch_seconds)
        yield "time", f"{seconds(self.seconds)} a call, in {steps}, and {launch} to launch"
        yield "bound", self.bound()
        if not self.is_sparse:
            use = self.mean("flops") / whole / flops
            yield "MXU use", f"{use:.0%} of {flops / 1e12:.0f} TFLOP/s in bf16"
        use, moved = self.mean("hbm_bytes") / whole / bandwidth, self.mean("hbm_bytes")
        yield (
            "HBM use",
            f"{use:.0%} of {bandwidth / 1e9:.0f} GB/s, for {wording.size(moved)}",
        )
        shares = ((name, self.mean(("working", name)) / whole) for name in _RESOURCES)
        others = [
            f"{name} {share:.0%}" for name, share in shares if name != "matrix" and share >= 0.01
        ]
        yield "other use", ", ".join(others) or "under 1%"
        if sent := self.mean("link_bytes"):
            use = self.mean("link_seconds") / whole
            yield (
                "link use",
                f"{use:.0%} of the busiest link, for {wording.size(sent)} in all",
            )
        yield "VMEM", self._vmem()
        if self.live_lines:
            yield "largest live values", ", ".join(wording.location(*at) for at in self.live_lines)
        dmas, peers = (seconds(self.mean(f"{cause}_stall_seconds")) for cause in ("dma", "peer"))
        yield "stalls", f"{dmas} for DMAs, {peers} for other cores or devices"

    def _vmem(self) -> str:
        buffers, spilled = map(wording.size, (self.vmem_bytes, self.spilled_bytes))
        if not self.spilled_bytes:
            return f"about {buffers} a core, all in buffers"
        total = wording.size(self.vmem_bytes + self.spilled_bytes)
        return f"about {total} a core: {buffers} of buffers, and {spilled} of live values"

    def line_rows(self) -> list[list[str]]:
        rows = [["line", "busy", "stall", "source"]]
        for line, busy, stalled in self.costs()[:_MOST_LINES]:
            source = linecache.getline(*line).strip()[:70]
            rows.append([wording.location(*line), *map(wording.seconds, (busy, stalled)), source])
        return rows

    def traffic_rows(self) -> list[list[str]]:
        rows = [["ref", "fetches", "of which repeats", "and never read", "writes"]]
        rows += [[ref, *map(wording.size, sizes)] for ref, sizes in self.traffic().items()]
        is_dry = self._longest is not None and self._longest["is_dry"]
        return [[*row[:2], row[-1]] for row in rows] if is_dry else rows

    def render(self) -> str:
        tables = ([list(fact) for fact in self.facts()], self.line_rows(), self.traffic_rows())
        body = "\n\n".join(wording.columns(rows) for rows in tables if len(rows) > 1)
        indented = (f"  {line}".rstrip() for line in body.split("\n"))
        title = wording.printable(f"{self.title()}, as predicted")
        return "\n".join([title, *indented, *map(str, self.advice())])


_lock = threading.Lock()
_profiles: dict[tuple[str, str], KernelProfile] = {}
_devices: set[int] = set()


def add(digest: str, tpu: str, device: int, call: "_native.Profile") -> None:
    with _lock:
        new = KernelProfile.like(call, chips.parse(tpu)[0])
        _profiles.setdefault((digest, tpu), new).add(device, call)
        _devices.add(device)


def device_count() -> int:
    """Of those that have run a kernel."""
    return len(_devices)


def forget() -> None:
    with _lock:
        _profiles.clear()
        _devices.clear()


def kernels() -> list[KernelProfile]:
    """Those with the most time first."""
    with _lock:
        return sorted(_profiles.values(), key=lambda kernel: -kernel.seconds * kernel.calls)


def seconds_by_name() -> dict[tuple[str, str], float]:
    """The mean time of a call, by the kernel's name and chip."""
    groups = collections.defaultdict[tuple[str, str], list[KernelProfile]](list)
    for kernel in kernels():
        groups[kernel.name, kernel.chip.name].append(kernel)
    return {
        key: sum(k.seconds * k.calls for k in group) / sum(k.calls for k in group)
        for key, group in groups.items()
    }
