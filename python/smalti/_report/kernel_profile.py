"""Collects the timing model's profile of each call, and sums them for each kernel."""

import collections
import dataclasses
import linecache
import threading
from collections.abc import Iterator
from typing import NamedTuple

from smalti import _native
from smalti._base import chips, wording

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
}
_SUMMED = (
    "seconds",
    "steps",
    "step_seconds",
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
    _totals: collections.defaultdict[object, float] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(float)
    )
    _lines: dict[Line, None] = dataclasses.field(default_factory=dict)
    _refs: dict[str, None] = dataclasses.field(default_factory=dict)

    def add(self, device: int, call: "_native.Profile") -> None:
        self.calls += 1
        self.vmem_bytes = call["vmem_bytes"]
        self.spilled_bytes = call["spilled_bytes"]
        self.live_lines = tuple(dict.fromkeys(call["live_lines"]))
        totals = self._totals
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
            "waits for DMAs": self.mean("dma_stall_seconds"),
            "waits for other cores or devices": self.mean("peer_stall_seconds"),
            "the overhead of grid steps": self.mean("step_seconds"),
        }
        largest = max(causes, key=causes.__getitem__)
        return largest if causes[largest] else "the overhead of the call"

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
        steps = wording.count(round(self.mean("steps")), "grid step")
        yield "predicted time", f"{seconds(self.seconds)} a call, in {steps}"
        yield "predicted bound", self.bound()
        if not self.is_sparse:
            use = self.mean("flops") / self.seconds / flops
            yield "predicted MXU use", f"{use:.0%} of {flops / 1e12:.0f} TFLOP/s in bf16"
        use, moved = self.mean("hbm_bytes") / self.seconds / bandwidth, self.mean("hbm_bytes")
        yield (
            "predicted HBM use",
            f"{use:.0%} of {bandwidth / 1e9:.0f} GB/s, for {wording.size(moved)}",
        )
        shares = ((name, self.mean(("working", name)) / self.seconds) for name in _RESOURCES)
        others = [
            f"{name} {share:.0%}" for name, share in shares if name != "matrix" and share >= 0.01
        ]
        yield "predicted other use", ", ".join(others) or "under 1%"
        if sent := self.mean("link_bytes"):
            use = self.mean("link_seconds") / self.seconds
            yield (
                "predicted link use",
                f"{use:.0%} of the busiest link, for {wording.size(sent)} in all",
            )
        yield "predicted VMEM", self._vmem()
        if self.live_lines:
            yield "largest live values", ", ".join(wording.location(*at) for at in self.live_lines)
        dmas, peers = (seconds(self.mean(f"{cause}_stall_seconds")) for cause in ("dma", "peer"))
        yield "predicted stalls", f"{dmas} for DMAs, {peers} for other cores or devices"

    def _vmem(self) -> str:
        buffers, spilled = map(wording.size, (self.vmem_bytes, self.spilled_bytes))
        if not self.spilled_bytes:
            return f"about {buffers} a core, all in buffers"
        total = wording.size(self.vmem_bytes + self.spilled_bytes)
        return f"about {total} a core: {buffers} of buffers, and {spilled} of live values"

    def line_rows(self) -> list[list[str]]:
        rows = [["line", "predicted busy", "predicted stall", "source"]]
        for line, busy, stalled in self.costs()[:_MOST_LINES]:
            source = linecache.getline(*line).strip()[:70]
            rows.append([wording.location(*line), *map(wording.seconds, (busy, stalled)), source])
        return rows

    def traffic_rows(self) -> list[list[str]]:
        rows = [
            ["ref", "predicted fetches", "of which repeats", "and never read", "predicted writes"]
        ]
        return rows + [[ref, *map(wording.size, sizes)] for ref, sizes in self.traffic().items()]

    def render(self) -> str:
        tables = ([list(fact) for fact in self.facts()], self.line_rows(), self.traffic_rows())
        body = "\n\n".join(wording.columns(rows) for rows in tables if len(rows) > 1)
        indented = (f"  {line}".rstrip() for line in body.split("\n"))
        return "\n".join([wording.printable(self.title()), *indented])


_lock = threading.Lock()
_profiles: dict[tuple[str, str], KernelProfile] = {}


def add(digest: str, tpu: str, device: int, call: "_native.Profile") -> None:
    with _lock:
        new = KernelProfile(call["kernel"], call["site"], chips.parse(tpu)[0], call["is_sparse"])
        _profiles.setdefault((digest, tpu), new).add(device, call)


def forget() -> None:
    with _lock:
        _profiles.clear()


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
