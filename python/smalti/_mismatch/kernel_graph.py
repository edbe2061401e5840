"""The dependence graph within one call of a kernel, from the interpreter's tape."""

import ast
import contextlib
import functools
import linecache
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from smalti import _native
from smalti._base.options import current_options
from smalti._jax_compat import mosaic
from smalti._mismatch import nodes
from smalti._mismatch.nodes import Operand
from smalti._mismatch.slicing import (
    BLOCKED,
    FLOWS,
    MAY_FLOW,
    Edge,
    ExplanationError,
    Floats,
    Indices,
    Line,
    Node,
    Slice,
    Untraced,
)

# These four are the tuples of python/native/binding/tracing.cc.


class Flow(NamedTuple):
    op: str = ""
    lines: Sequence[Line] = ()  # Its own, if it has one.
    operands: Sequence[tuple[tuple[int, ...], int, bool]] = ()  # Shape, bits, and whether uniform.
    results: Sequence[tuple[tuple[int, ...], int, bool]] = ()
    attributes: Sequence[Sequence[int]] = ()
    address_lines: Sequence[Line] = ()
    operand_lines: Sequence[Sequence[Line]] = ()
    guard_lines: Sequence[Line] = ()
    buffer: str = ""


class Buffer(NamedTuple):
    name: str
    shape: tuple[int, ...]
    bits: int
    device: int
    operand: int  # These two are -1 if it is none.
    result: int
    is_tiled: bool
    is_pipelined: bool
    has_slots: bool


class Region(NamedTuple):
    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    skipped: tuple[int, ...]
    whole_shape: tuple[int, ...]
    pitch: int
    bits: int
    offsets: bytes

    @property
    def size(self) -> int:
        return len(self.offsets) // 8 or math.prod(self.whole_shape)

    def offsets_of(self, indices: Indices) -> Indices:
        """Of the access's elements; -1 for one outside the buffer."""
        if self.offsets:
            return np.frombuffer(self.offsets, np.int64)[indices]
        if 0 in self.shape:
            return np.full_like(indices, -1)
        offsets, is_inside = np.full_like(indices, self.offset), np.ones(len(indices), bool)
        axes = nodes.coordinates(indices, self.whole_shape), self.skipped, self.shape, self.strides
        for at, skipped, size, stride in zip(*axes, strict=True):
            offsets += (at - skipped) * stride
            is_inside &= (at >= skipped) & (at < skipped + size)
        return np.where(is_inside, offsets, -1)

    def elements_at(self, offsets: Indices) -> tuple[Indices, Indices]:
        """The positions of those offsets that it touches, and its elements there."""
        if self.offsets:
            own = np.frombuffer(self.offsets, np.int64)
            elements = np.flatnonzero(np.isin(own, offsets))
            order = np.argsort(offsets)
            return order[np.searchsorted(offsets, own[elements], sorter=order)], elements
        rest, axes = offsets - self.offset, []
        is_inside = (rest >= 0) & (0 not in self.shape)
        for size, stride, skipped in zip(self.shape, self.strides, self.skipped, strict=True):
            at = rest // stride if size > 1 else rest * 0
            rest = rest - at * stride
            is_inside &= at < size
            axes.append(at + skipped)
        positions = np.flatnonzero(is_inside & (rest == 0))
        return positions, nodes.flat(axes, self.whole_shape, offsets)[positions]


class Event(NamedTuple):
    kind: int
    flow: int
    window: int
    result: int
    device: int
    grid_point: tuple[int, ...]
    pipeline_point: tuple[int, ...]
    inputs: Sequence[int]
    overwritten: Sequence[int]
    adds: bool
    has_values: bool
    region: Any


class Undefined(Node):
    """What a buffer holds before anything is stored to it."""


class Access(Node):
    def __init__(self, tape: "Tape", number: int, event: Event, shape: Sequence[int]) -> None:
        super().__init__(shape, (tape.call.order[0], number))
        self.tape, self.number, self.event = tape, number, event
        self.region = Region(*event.region)
        self.buffer = tape.buffers[self.region.buffer]
        self.flow = tape.flow_of(event)

    @property
    def is_store(self) -> bool:
        return self.flow.op.endswith("store")

    @property
    def is_dma(self) -> bool:
        return self.flow.op.endswith("dma_start")

    def is_of_pipeline(self) -> bool:
        """For a side of a DMA. Its write comes straight after its read."""
        other = Event(
            *self.tape.run.node(self.number + 1 if self.event.kind == 1 else self.event.inputs[0])
        )
        buffers = [self.buffer, *([self.tape.buffers[other.region[0]]] if other.region else [])]
        return any(each.is_pipelined for each in buffers)


class Read(Access):
    """Its elements are those of the access."""

    def edges(self, part: Slice) -> Iterator[Edge]:
        offsets = self.region.offsets_of(part.indices)
        positions = np.flatnonzero(offsets >= 0)
        offsets, certainty = offsets[positions], FLOWS
        if self.region.pitch:
            at, offsets = nodes.repacked(
                offsets, self.region.pitch, self.region.bits, self.buffer.bits
            )
            positions = positions[at]
            certainty = MAY_FLOW if self.region.bits > self.buffer.bits else FLOWS
        for number in self.event.inputs:
            write = self.tape.node(number)
            assert isinstance(write, Write)
            is_its = write.covers(offsets)
            yield part.edge(write, offsets[is_its], positions[is_its], 1, certainty)
            offsets, positions = offsets[~is_its], positions[~is_its]
        first = self.tape.first_contents(self.region.buffer)
        yield part.edge(first, offsets, positions, 1, certainty)


class Write(Access):
    """Its elements are those of the buffer."""

    def _elements_at(self, offsets: Indices) -> tuple[Indices, Indices]:
        if not self.region.pitch:
            return self.region.elements_at(offsets)
        at, own = nodes.repacked(offsets, self.region.pitch, self.buffer.bits, self.region.bits)
        positions, elements = self.region.elements_at(own)
        return at[positions], elements

    def covers(self, offsets: Indices) -> Any:
        return np.isin(offsets, offsets[self._elements_at(offsets)[0]])

    def is_masked_off(self, offsets: Indices) -> Any:
        is_off = np.zeros(len(offsets), bool)
        if self.event.has_values:
            positions, elements = self._elements_at(offsets)
            is_off[positions] = self.tape.values_at(self.number, 1, elements) == 0
        return is_off

    def edges(self, part: Slice) -> Iterator[Edge]:
        positions, elements = self._elements_at(part.indices)
        value, *earlier = map(self.tape.node, self.event.inputs)
        is_off = self.is_masked_off(part.indices)[positions]
        if isinstance(value, Read) and not self.is_store:
            positions, elements, value = self._copied(positions, elements, value)
            is_off = np.zeros(len(positions), bool)
        certainty = MAY_FLOW if self.region.bits < self.buffer.bits else FLOWS
        yield part.edge(value, elements, positions, ~is_off, certainty)
        stays = np.flatnonzero(is_off | self.event.adds)
        for read in earlier:
            yield part.edge(read, elements[stays], positions[stays])
        for lost in map(self.tape.node, self.event.overwritten):
            assert isinstance(lost, Write)
            at = np.flatnonzero(lost.covers(part.indices))
            yield part.edge(lost, part.indices[at], at, 0, BLOCKED)

    def _copied(
        self, positions: Indices, elements: Indices, source: Read
    ) -> tuple[Indices, Indices, Node]:
        """A DMA's sides differ if one runs past its array, or is a bitcast."""
        own, theirs = self.region.whole_shape, source.region.whole_shape
        if source.size == self.region.size:
            return positions, elements, source
        if len(own) != len(theirs) or source.buffer.bits != self.buffer.bits:
            return positions, elements, Untraced([self.region.size], (self.order[0], 0))
        at = nodes.coordinates(elements, own)
        is_inside = np.all([i < size for i, size in zip(at, theirs, strict=True)], axis=0)
        return positions[is_inside], nodes.flat(at, theirs, elements)[is_inside], source


class _Repack(Node):
    def __init__(self, flow: Flow, source: Node | None, order: tuple[int, int]) -> None:
        super().__init__(flow.results[0][0], order)
        self.source, self.bits = source, (flow.results[0][1], flow.operands[0][1])

    def edges(self, part: Slice) -> Iterator[Edge]:
        positions, indices = nodes.repacked(part.indices, self.shape[-1], *self.bits)
        certainty = MAY_FLOW if self.bits[0] > self.bits[1] else FLOWS
        yield part.edge(self.source, indices, positions, 1, certainty)


def _elementwise_name(op: str) -> str:
    name = re.sub(r"^(abs|add|and|cmp|div|mul|neg|pow|sub)[su]?[fi]$", r"\1", op.partition(".")[2])
    return re.sub(r"^(max|min)(imumf|numf|[su]i)$", r"\1", name).replace("cmp", "compare")


def _locator(op: str, flow: Flow, operands: Sequence[Operand]) -> Any:
    """Where each element comes from, if the op only moves them."""
    shape, source = flow.results[0][0], operands[0].shape
    first = flow.attributes[0] if flow.attributes else ()

    def by_axes(indices: Indices) -> Indices:
        at: list[Any] = nodes.coordinates(indices, shape)
        if op == "extract":
            at = [*first, *at]
        elif op == "extract_strided_slice":
            at[: len(first)] = [i + start for i, start in zip(at, first, strict=False)]
        elif op == "gather":
            at[first[0]] = operands[1].values_at(indices).astype(np.int64) % source[first[0]]
        else:
            (axis,), (stride,), (across,) = flow.attributes
            amount = operands[1].values_at(indices * 0).astype(np.int64) + stride * at[across]
            at[axis] = (at[axis] - amount) % source[axis]
        return nodes.flat(at, source, indices)

    if op in ("extract", "extract_strided_slice", "gather", "rotate"):
        return by_axes
    return {
        "broadcast": lambda indices: nodes.broadcast_from(indices, shape, source),
        "concatenate": lambda indices: concatenated_from(indices, operands, first[0]),
        "shape_cast": lambda indices: indices,
        "transpose": lambda indices: nodes.transposed_from(indices, source, first),
    }.get(op)


def concatenated_from(indices: Indices, parts: Sequence[Operand], axis: int) -> Indices:
    lengths = np.array([part.shape[axis] for part in parts])
    inner = math.prod(parts[0].shape[axis + 1 :])
    outer, along, rest = np.unravel_index(
        indices, (math.prod(parts[0].shape[:axis]), lengths.sum(), inner)
    )
    which = np.searchsorted(np.cumsum(lengths), along, side="right")
    starts = np.cumsum([0, *(part.size for part in parts)])
    along = along - (np.cumsum(lengths) - lengths)[which]
    return starts[which] + (outer * lengths[which] + along) * inner + rest  # type: ignore[no-any-return]


_MOVES = {"extract_strided_slice": "slice", "extract": "index", "rotate": "roll"}


def _computation(flow: Flow, event: Event, operands: Sequence[Operand], order: Any) -> Node:
    op, (shape, bits, _) = flow.op.partition(".")[2], flow.results[event.result]
    if not operands:
        return Untraced(shape, order)
    if locate := _locator(op, flow, operands):
        sources = [(x.node, x.size) for x in (operands if op == "concatenate" else operands[:1])]
        name = "" if op in ("broadcast", "shape_cast") else _MOVES.get(op, op)
        return nodes.Move(shape, sources, locate, order, name=name)
    if op == "matmul":
        lhs, rhs = flow.attributes[:3], flow.attributes[3:]
        factors = nodes.Factor(operands[0], *lhs), nodes.Factor(operands[1], *rhs)
        return nodes.Contraction(shape, factors, order, operands[2].node)
    if op == "multi_reduction":
        axes, (adds,), (is_max,) = flow.attributes
        kind = "sum" if adds else "max" if is_max else "min"
        return nodes.Reduction(shape, kind, operands[0], axes, order, operands[1])
    if flow.attributes:
        return nodes.Reduction(shape, op, operands[0], flow.attributes[0], order)
    if op == "bitcast" and bits != flow.operands[0][1]:
        return _Repack(flow, operands[0].node, order)
    if op in ("scan", "scan_count", "sort") or any(x.shape not in (shape, ()) for x in operands):
        return nodes.Opaque(shape, operands, order)
    return nodes.Elementwise(shape, _elementwise_name(flow.op), operands, order)


@functools.lru_cache(maxsize=64)
def _return_lines(source: str) -> dict[int, int]:
    returns = {}
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):  # The outer functions come first.
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                last = node.body[-1] if isinstance(node.body, list) else None
                for line in range(node.lineno, (node.end_lineno or 0) + 1):
                    returns[line] = last.lineno if isinstance(last, ast.Return) else line
    return returns


def _end_of_map(line: Line) -> Line:
    """The line at which an index map returns. No op is there if it only picks its arguments."""
    file, number = line
    return file, _return_lines("".join(linecache.getlines(file))).get(number, number)


class Tape:
    """One traced run. Its nodes are made as a slice reaches them."""

    def __init__(self, call: "KernelCall", run: _native.TracedRun) -> None:
        if run.is_full:
            raise ExplanationError(f"kernel `{call.name}` runs too many ops; try smaller inputs")
        self.call, self.run = call, run
        self.buffers = [Buffer(*fields) for fields in run.buffers()]
        self.events: dict[Node, Event] = {}
        self._nodes: dict[int, Node | None] = {0: None}
        self.first_contents = functools.cache(self._first_contents)

    def flow_of(self, event: Event) -> Flow:
        if event.window >= 0:
            lines = self.call.index_maps[event.window][2]
            return Flow("window", [_end_of_map(each) for each in lines[:1]], address_lines=lines)
        return self.call.flows.get(event.flow, Flow())

    def values_at(self, number: int, operand: int, indices: Indices) -> Floats:
        return np.frombuffer(
            self.run.values_at(number, operand, indices.astype(np.int64).tobytes())
        )

    def _first_contents(self, number: int) -> Node | None:
        buffer, order = self.buffers[number], (self.call.order[0], -1)
        if buffer.is_tiled:
            return Untraced(buffer.shape, order)
        if buffer.operand < 0:
            return Undefined(buffer.shape, order)
        size, devices = math.prod(buffer.shape), len(self.call.arrays)
        source = self.call.operands[buffer.operand], devices * size
        return nodes.Move(buffer.shape, [source], lambda at: at + buffer.device * size, order)

    def node(self, number: int) -> Node | None:
        # A deep graph would overflow Python's stack, so the operands' nodes come first.
        pending = [number]
        while pending:
            if pending[-1] in self._nodes:
                pending.pop()
                continue
            event = Event(*self.run.node(pending[-1]))
            needed = [i for i in event.inputs if i not in self._nodes and not event.region]
            if needed:
                pending += needed
                continue
            made = self._nodes[pending[-1]] = self._make(pending[-1], event)
            self.events[made] = event
            made.line = next(iter(self.flow_of(event).lines), None)
            if made.line and isinstance(made, Access) and made.is_dma and made.is_of_pipeline():
                made.line = _end_of_map(made.line)
        return self._nodes[number]

    def _make(self, number: int, event: Event) -> Node:
        if event.kind == 1:
            return Read(self, number, event, [Region(*event.region).size])
        if event.kind == 2:
            return Write(self, number, event, self.buffers[event.region[0]].shape)
        flow = self.flow_of(event)

        def values_at(operand: int, indices: Indices) -> Floats:
            # A kernel that polls may take another path on the run that keeps the values.
            has_values = event.has_values
            return self.values_at(number, operand, indices) if has_values else np.ones(len(indices))

        operands = [
            Operand(self._nodes[source], shape, functools.partial(values_at, i), is_uniform, lines)
            for i, (source, (shape, _, is_uniform), lines) in enumerate(
                zip(event.inputs, flow.operands, flow.operand_lines, strict=True)
            )
        ]
        return _computation(flow, event, operands, (self.call.order[0], number))

    def writers(self, part: Slice) -> Iterator[tuple[int, int, Indices, Indices]]:
        """For a slice of the call: each last write, its buffer, offsets, and their positions."""
        numbers = {(b.result, b.device): i for i, b in enumerate(self.buffers) if b.result >= 0}
        start = 0
        for result, size in enumerate(self.call.result_sizes):
            for device in range(len(self.call.arrays)):
                positions = np.arange(*np.searchsorted(part.indices, [start, start + size]))
                offsets, start = part.indices[positions] - start, start + size
                if (buffer := numbers.get((result, device))) is None:
                    yield 0, -1 - result, offsets, positions
                    continue
                all_ = np.frombuffer(self.run.writers_at(buffer, offsets.tobytes()), np.int32)
                order = np.argsort(all_, kind="stable")
                for at in np.split(order, np.flatnonzero(np.diff(all_[order])) + 1):
                    if len(at):
                        writer = 0 if self.buffers[buffer].is_tiled else int(all_[at[0]])
                        yield writer, buffer, offsets[at], positions[at]

    def edges(self, part: Slice) -> Iterator[Edge]:
        for writer, buffer, offsets, positions in self.writers(part):
            if buffer < 0:  # Nothing has touched that result.
                source: Node | None = Untraced([2], (self.call.order[0], -1))
            else:
                source = self.node(writer) or self.first_contents(buffer)
            yield part.edge(source, offsets, positions)


def _packed(array: Any) -> bytes:
    """As XLA stores it, with the first of a byte's narrow elements in its lowest bits."""
    info = jnp.finfo if jnp.issubdtype(array.dtype, jnp.floating) else jnp.iinfo
    if array.dtype == bool or (bits := info(array.dtype).bits) >= 8:
        return bytes(array.tobytes())
    words = np.frombuffer(array.tobytes(), np.uint8)[:, None]
    return np.packbits(np.unpackbits(words, 1, bits, "little"), bitorder="little").tobytes()


class KernelCall(Node):
    """Its elements are those of its results, in order, each with all its devices' parts."""

    def __init__(
        self,
        name: str,
        source: str,
        arrays: Sequence[Sequence[Any]],  # Each device's operands.
        operands: Sequence[Node | None],
        result_sizes: Sequence[int],
    ) -> None:
        super().__init__([sum(result_sizes) * len(arrays)])
        self.order = (self.order[0], 1 << 62)
        self.name, self.source, self.arrays = name, source, arrays
        self.operands, self.result_sizes = operands, result_sizes
        self.tape: Tape | None = None  # With values, once a slice has come through.

    @functools.cached_property
    def _kernel(self) -> _native.TracedKernel:
        return self._unless_failed(_native.plan_traced(self.source, self.name))  # type: ignore[no-any-return]

    @functools.cached_property
    def flows(self) -> dict[int, Flow]:
        return {key: Flow(*fields) for key, fields in self._kernel.flows().items()}

    @functools.cached_property
    def index_maps(self) -> Sequence[tuple[int, tuple[int, ...], Sequence[Line]]]:
        """For each window: its result or -1, its block's shape, and its map's lines."""
        return self._kernel.index_maps()

    @functools.cached_property
    def bare_tape(self) -> Tape:
        """It has no values: to keep them all would take far more memory than the kernel does."""
        return self._trace(None, [])

    def _unless_failed(self, outcome: Any) -> Any:
        if isinstance(outcome, _native.Finding):
            raise ExplanationError(f"kernel `{self.name}` cannot run alone: {outcome.message}")
        return outcome

    def _trace(self, earlier: Tape | None, roots: Sequence[int]) -> Tape:
        options = current_options()
        devices = [(i, list(map(_packed, arrays))) for i, arrays in enumerate(self.arrays)]
        settings = options.chip, options.numerics, mosaic.gathers_wrap(), options.seed
        run = self._kernel.run(*settings, devices, earlier.run if earlier else None, roots)
        return Tape(self, self._unless_failed(run))

    def edges(self, part: Slice) -> Iterator[Edge]:
        roots = [writer for writer, *_ in self.bare_tape.writers(part)]
        self.tape = self._trace(self.bare_tape, roots)
        return self.tape.edges(part)
