"""What to change in a kernel, from a closed form of its grid's pipeline.

The form is cruder than the timing model. It gives only the time that a change saves.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from smalti import _native
from smalti._base import chips, wording
from smalti._results import Advice

LEAST_GAIN = 0.05
_MOST_AXES = 5


class Window(NamedTuple):
    name: str
    is_output: bool
    axes: int  # A bit for each axis of the grid that its index map uses.
    copies: int
    bits: int
    block_bytes: float
    moved_bytes: float

    def uses(self, axis: int) -> bool:
        return bool(self.axes >> axis & 1)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """One call. The times are means over its cores, and the bytes are totals."""

    chip: _native.Chip
    grid: Mapping[int, int]  # Each axis's size, the outermost first.
    windows: tuple[Window, ...]
    cores: int
    other_bytes: float  # That the kernel's own DMAs move.
    unit_seconds: Mapping[str, float]
    issue_seconds: float
    fixed_seconds: float  # Latencies and the steps' own code.

    def moves(self, window: Window) -> int:
        """A block moves whenever an axis that it uses does, and so whenever an outer one does."""
        sizes = list(self.grid.values())
        used = [i for i, axis in enumerate(self.grid) if window.uses(axis) and sizes[i] > 1]
        return math.prod(sizes[: used[-1] + 1]) if used else self.cores

    def is_regular(self) -> bool:
        """Whether the index maps do not skip or repeat blocks of their own accord."""
        return all(w.moved_bytes > 0.7 * self.moves(w) * w.block_bytes for w in self.windows)

    def rearranged(self, grid: Mapping[int, int], growth: Mapping[int, int]) -> "Pipeline":
        new = dataclasses.replace(self, grid=grid)
        windows = []
        for window in self.windows:
            times = math.prod(factor for axis, factor in growth.items() if window.uses(axis))
            moved = window.moved_bytes * times * new.moves(window) / self.moves(window)
            windows.append(
                window._replace(block_bytes=window.block_bytes * times, moved_bytes=moved)
            )
        fixed = self.fixed_seconds / math.prod(growth.values())
        return dataclasses.replace(new, windows=tuple(windows), fixed_seconds=fixed)

    def with_matrix_seconds(self, seconds: float) -> "Pipeline":
        overlap = chips.figures_of(self.chip).fitted.overlap
        units = {**self.unit_seconds, "matrix": seconds}
        old, new = (sum(x**overlap for x in each.values()) for each in (self.unit_seconds, units))
        issue = self.issue_seconds * (new / old if old else 1) ** (1 / overlap)
        return dataclasses.replace(self, unit_seconds=units, issue_seconds=issue)

    def buffer_bytes(self) -> float:
        return sum(window.copies * window.block_bytes for window in self.windows)

    def seconds(self) -> float:
        figures = chips.figures_of(self.chip)
        share = min(figures.fitted.hbm_share * self.cores, _native.MOST_HBM_SHARE)
        rate, latency = figures.hbm_bytes_per_second * share, figures.fitted.dma_seconds
        steps = max(math.prod(self.grid.values()) / self.cores, 1)
        moving = [w for w in self.windows if self.moves(w) > self.cores]
        awaited = [w for w in moving if w.copies == 1]
        ahead = [w for w in moving if w.copies > 1]

        def between_steps(windows: list[Window]) -> float:
            """Nothing hides a window's first fetch or last write."""
            return sum(w.moved_bytes * (1 - self.cores / self.moves(w)) for w in windows) / rate

        ends = sum(w.moved_bytes for w in self.windows) / rate - between_steps(moving)
        waits = max((self.moves(w) / self.cores for w in awaited), default=0)
        in_core = self.issue_seconds + self.fixed_seconds + between_steps(awaited) + waits * latency
        in_hbm = between_steps(moving) + self.other_bytes / rate
        in_turn = 0.0
        if ahead:
            copies = min(w.copies for w in ahead)
            latencies = max(self.moves(w) for w in ahead) / self.cores * latency
            in_hbm += latencies / copies
            # A buffer is fetched and used in turn, and only so many are on their way at once.
            in_turn = (latencies + in_hbm + in_core) / copies
        return max(in_core, in_hbm + in_core / steps, in_turn) + ends + 2 * latency


class Alternatives(NamedTuple):
    matrix_in_longer_blocks: float
    matrix_in_narrower_type: float
    other_vmem_bytes: float  # Scratch and live values.
    vmem_limit_bytes: int


def for_kernel(now: Pipeline, other: Alternatives, seconds: float) -> list[Advice]:
    """The best change of each kind that is worth making, the largest gain first."""
    before = now.seconds()
    advice = []
    for changes in (_longer_blocks, _other_orders, _more_buffers, _two_cores, _narrower_type):
        options = [
            Advice(text, (before - changed.seconds()) / max(before, seconds))
            for text, changed in changes(now, other)
        ]
        advice += sorted(options, key=lambda option: option.gain)[-1:]
    return sorted((each for each in advice if each.gain >= LEAST_GAIN), key=lambda each: -each.gain)


_Changes = Iterator[tuple[str, Pipeline]]


def _names(windows: list[Window]) -> str:
    return " and ".join(f"`{window.name}`" for window in windows)


def _fits(now: Pipeline, new: Pipeline, other: Alternatives) -> bool:
    growth = new.buffer_bytes() / max(now.buffer_bytes(), 1)
    return new.buffer_bytes() + other.other_vmem_bytes * growth <= other.vmem_limit_bytes


def _longer_blocks(now: Pipeline, other: Alternatives) -> _Changes:
    cut = [axis for axis, size in now.grid.items() if size > 1]
    if not now.is_regular() or len(cut) > _MOST_AXES:
        return
    subsets = (itertools.combinations(cut, count + 1) for count in range(len(cut)))
    for chosen, factor in itertools.product(itertools.chain(*subsets), (2, 4, 8)):
        if any(now.grid[a] % factor or not any(w.uses(a) for w in now.windows) for a in chosen):
            continue
        growth = dict.fromkeys(chosen, factor)
        new = now.rearranged({a: n // growth.get(a, 1) for a, n in now.grid.items()}, growth)
        if len(growth) == len(cut):
            new = new.with_matrix_seconds(other.matrix_in_longer_blocks)
        if _fits(now, new, other) and math.prod(new.grid.values()) >= now.cores:
            axes = f"grid {'axes' if len(growth) > 1 else 'axis'} {', '.join(map(str, growth))}"
            grid = tuple(new.grid.values())
            yield f"make the blocks {factor} times as long along {axes}, for a grid of {grid}", new


def _other_orders(now: Pipeline, _: Alternatives) -> _Changes:
    """An axis along which an output accumulates stays innermost."""
    outputs = [window for window in now.windows if window.is_output]
    free = [axis for axis in now.grid if all(window.uses(axis) for window in outputs)]
    if not outputs or not now.is_regular() or len(free) > _MOST_AXES:
        return
    for outer in itertools.permutations(free):
        order = (*outer, *(axis for axis in now.grid if axis not in free))
        new = now.rearranged({axis: now.grid[axis] for axis in order}, {})
        if spared := [window for window in now.windows if new.moves(window) < now.moves(window)]:
            yield f"order the grid's axes as {order}, to fetch {_names(spared)} less often", new


def _more_buffers(now: Pipeline, other: Alternatives) -> _Changes:
    single = [w for w in now.windows if w.copies == 1 and now.moves(w) > now.cores]
    windows = tuple(w._replace(copies=2) if w in single else w for w in now.windows)
    new = dataclasses.replace(now, windows=windows)
    if single and new.buffer_bytes() + other.other_vmem_bytes <= other.vmem_limit_bytes:
        yield f"give {_names(single)} two buffers, with `pipeline_mode=pl.Buffered(2)`", new


def _two_cores(now: Pipeline, _: Alternatives) -> _Changes:
    cores = now.chip.cores_per_device
    outputs = [window for window in now.windows if window.is_output]
    for axis, size in now.grid.items() if outputs and now.cores < cores else ():
        if size >= cores and all(window.uses(axis) for window in outputs):
            share = math.ceil(size / cores) / size
            issue, fixed = share * now.issue_seconds, share * now.fixed_seconds
            new = dataclasses.replace(now, cores=cores, issue_seconds=issue, fixed_seconds=fixed)
            both = wording.count(cores, "core")
            text = f'if its steps are independent, make grid axis {axis} "parallel", to use {both}'
            yield text, new


def _narrower_type(now: Pipeline, other: Alternatives) -> _Changes:
    inputs = [window for window in now.windows if not window.is_output]
    if not inputs or not now.unit_seconds["matrix"]:
        return
    figures = chips.figures_of(now.chip)
    bits = max(inputs, key=lambda window: window.moved_bytes).bits
    of_8_bits = "int8" if figures.int8_speed_up > 1 else "float8" * (figures.float8_speed_up > 1)
    if dtype := {32: "bfloat16", 16: of_8_bits}.get(bits):
        wide = [window for window in inputs if window.bits == bits]
        windows = tuple(
            w._replace(moved_bytes=w.moved_bytes / 2) if w in wide else w for w in now.windows
        )
        new = dataclasses.replace(now, windows=windows)
        text = f"if the result may be less exact, pass and multiply {_names(wide)} as {dtype}"
        yield text, new.with_matrix_seconds(other.matrix_in_narrower_type)
