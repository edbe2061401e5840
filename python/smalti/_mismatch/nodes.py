"""How an element depends on an op's operands, for the ops that kernels and plain JAX share."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from smalti._mismatch.slicing import (
    BLOCKED,
    FLOWS,
    MAY_FLOW,
    Edge,
    Floats,
    Indices,
    Line,
    Node,
    Slice,
    check_size,
    strength,
)

Order = tuple[int, int] | None


class Operand(NamedTuple):
    node: Node | None
    shape: tuple[int, ...]
    values_at: Callable[[Indices], Floats]
    is_uniform: bool = False
    lines: Sequence[Line] = ()  # That compute it, the nearest first.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def coordinates(indices: Indices, shape: Sequence[int]) -> list[Indices]:
    return list(np.unravel_index(indices, shape)) if len(shape) else []


def flat(axes: Sequence[Any], shape: Sequence[int], like: Indices) -> Indices:
    """The inverse of `coordinates`."""
    indices = np.zeros_like(like)
    for along, size in zip(axes, shape, strict=True):
        indices = indices * size + along
    return indices


def broadcast_from(
    indices: Indices, shape: Sequence[int], source: Sequence[int], axes: Sequence[int] | None = None
) -> Indices:
    """`axes` are the source's in the result; by default its last ones."""
    if axes is None and tuple(shape) == tuple(source):
        return indices
    at = coordinates(indices, shape)
    axes = range(len(shape) - len(source), len(shape)) if axes is None else axes
    return flat([at[a] * (size > 1) for a, size in zip(axes, source, strict=True)], source, indices)


def transposed_from(indices: Indices, source: Sequence[int], order: Sequence[int]) -> Indices:
    at = coordinates(indices, [source[axis] for axis in order])
    return flat([at[order.index(axis)] for axis in range(len(source))], source, indices)


def offsets_along(shape: Sequence[int], axes: Sequence[int]) -> Indices:
    """Of the elements that are at 0 on every other axis."""
    offsets: Indices = np.zeros(1, np.int64)
    for axis in axes:
        offsets = np.add.outer(offsets, np.arange(shape[axis]) * math.prod(shape[axis + 1 :]))
    return offsets.ravel()


class Move(Node):
    """`locate` gives each element's index in the sources laid end to end, or -1."""

    def __init__(
        self,
        shape: Sequence[int],
        sources: Sequence[tuple[Node | None, int]],  # With their sizes.
        locate: Callable[[Indices], Indices] = lambda indices: indices,
        order: Order = None,
        *,
        name: str = "",  # If an author's mistake in it would fetch other elements.
    ) -> None:
        super().__init__(shape, order)
        self.sources, self.locate, self.name = sources, locate, name

    def edges(self, part: Slice) -> Iterator[Edge]:
        located, start = self.locate(part.indices), 0
        for node, size in self.sources:
            positions = np.flatnonzero((located >= start) & (located < start + size))
            yield part.edge(node, located[positions] - start, positions)
            start += size


def _logistic(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


# The partial derivatives of the ops whose are not all 1. Rounding and bit ops count as copies.
_PARTIALS: Mapping[str, Callable[..., Sequence[Any]]] = {
    "abs": lambda x: [np.where(x < 0, -1, 1)],
    "clamp": lambda low, x, high: [x < low, (low <= x) & (x <= high), x > high],
    "compare": lambda *_: [0, 0],
    "cos": lambda x: [-np.sin(x)],
    "div": lambda x, y: [1 / y, -x / y**2],
    "erf": lambda x: [np.exp(-(x**2)) * 2 / math.sqrt(math.pi)],
    "exp": lambda x: [np.exp(x)],
    "exp2": lambda x: [np.exp2(x) * math.log(2)],
    "expm1": lambda x: [np.exp(x)],
    "log": lambda x: [1 / x],
    "log1p": lambda x: [1 / (1 + x)],
    "logistic": lambda x: [_logistic(x) * _logistic(-x)],
    "max": lambda x, y: [~(x < y), ~(y < x)],
    "min": lambda x, y: [~(x > y), ~(y > x)],
    "mul": lambda x, y: [y, x],
    "neg": lambda _: [-1],
    "pow": lambda x, y: [y * x ** (y - 1), np.log(x) * x**y],
    "reciprocal": lambda x: [-1 / x**2],
    "rsqrt": lambda x: [-0.5 * x**-1.5],
    "select": lambda mask, *_: [0, mask != 0, mask == 0],
    "select_n": lambda which, *cases: [0, *(which == i for i in range(len(cases)))],
    "sin": lambda x: [np.cos(x)],
    "sqrt": lambda x: [0.5 / np.sqrt(x)],
    "square": lambda x: [2 * x],
    "sub": lambda *_: [1, -1],
    "tanh": lambda x: [1 / np.cosh(x) ** 2],
}


class Elementwise(Node):
    def __init__(
        self, shape: Sequence[int], op: str, operands: Sequence[Operand], order: Order = None
    ) -> None:
        super().__init__(shape, order)
        self.op, self.operands = op, operands

    def mask(self) -> Operand | None:
        """The operand that keeps or drops elements, if there is one."""
        if self.op.startswith("select"):
            return self.operands[0]
        fixed = (each for each in self.operands if each.node is None and not each.is_uniform)
        return next(fixed, None) if self.op in ("add", "sub", "mul", "and") else None

    def edges(self, part: Slice) -> Iterator[Edge]:
        indices = [broadcast_from(part.indices, self.shape, each.shape) for each in self.operands]
        partials: Sequence[Any] = [1.0] * len(indices)
        if rule := _PARTIALS.get(self.op):
            partials = rule(
                *(x.values_at(at) for x, at in zip(self.operands, indices, strict=True))
            )
        for operand, at, partial in zip(self.operands, indices, partials, strict=True):
            if operand.node is not None:
                yield part.edge(operand.node, at, partial=np.asarray(partial, np.float64))


class Reduction(Node):
    """`kind` is sum, max or min. Any other depends on every element, in a way that is not known."""

    def __init__(
        self,
        shape: Sequence[int],
        kind: str,
        source: Operand,
        axes: Sequence[int],
        order: Order = None,
        start: Operand | None = None,
    ) -> None:
        super().__init__(shape, order)
        self.kind, self.source, self.axes, self.start = kind, source, axes, start

    def edges(self, part: Slice) -> Iterator[Edge]:
        shape = self.source.shape
        kept = [axis for axis in range(len(shape)) if axis not in self.axes]
        row = offsets_along(shape, self.axes)
        check_size(len(part.indices) * len(row))
        indices = np.add.outer(offsets_along(shape, kept)[part.indices], row)
        partial: Any = 1.0
        if self.kind in ("max", "min") and len(row):
            values = self.source.values_at(indices.ravel()).reshape(indices.shape)
            is_chosen = values == getattr(values, self.kind)(axis=1, keepdims=True)
            partial = (is_chosen / is_chosen.sum(axis=1, keepdims=True)).ravel()
        positions = np.repeat(np.arange(len(part.indices)), len(row))
        yield part.edge(self.source.node, indices.ravel(), positions, partial)
        if self.start:
            yield part.edge(self.start.node, part.indices)


class Factor(NamedTuple):
    operand: Operand
    batch: Sequence[int]
    free: Sequence[int]
    contracting: Sequence[int]


class Contraction(Node):
    """Its axes are the batch axes, the left factor's free axes, and the right one's."""

    def __init__(
        self,
        shape: Sequence[int],
        factors: tuple[Factor, Factor],
        order: Order = None,
        accumulator: Node | None = None,
    ) -> None:
        super().__init__(shape, order)
        self.factors, self.accumulator = factors, accumulator

    def edges(self, part: Slice) -> Iterator[Edge]:
        yield part.edge(self.accumulator, part.indices)
        tables = [[offsets_along(x.shape, axes) for axes in all_] for x, *all_ in self.factors]
        sizes = len(tables[0][0]), len(tables[0][1]), len(tables[1][1])
        batches, *free = np.unravel_index(part.indices, sizes)
        for positions in np.split(np.arange(len(batches)), np.flatnonzero(np.diff(batches)) + 1):
            # The slice is made dense over the rows and columns that it has.
            (rows, i), (columns, j) = (np.unique(f[positions], return_inverse=True) for f in free)
            check_size(len(rows) * len(columns))
            gradient, certainty = np.zeros((2, len(rows), len(columns)))
            gradient[i, j], certainty[i, j] = part.gradient[positions], part.certainty[positions]
            scores, at = np.full(gradient.shape, -np.inf), np.zeros(gradient.shape, np.int64)
            scores[i, j], at[i, j] = strength(gradient[i, j], certainty[i, j]), positions
            indices = [
                np.add.outer(batch[batches[positions[0]]] + along[used], depth)
                for (batch, along, depth), used in zip(tables, (rows, columns), strict=True)
            ]
            yield from self._into(0, indices, gradient, certainty, scores, at)
            yield from self._into(1, indices, gradient.T, certainty.T, scores.T, at.T)

    def _into(
        self,
        side: int,
        indices: Sequence[Indices],
        gradient: Floats,
        certainty: Floats,
        scores: Floats,
        at: Indices,
    ) -> Iterator[Edge]:
        if (node := self.factors[side].operand.node) is None:
            return
        own, other = indices[side], indices[1 - side]
        values = self.factors[1 - side].operand.values_at(other.ravel()).reshape(other.shape)
        values = np.where(np.isfinite(values), values, 1.0)
        open_ = certainty @ (np.abs(values) > 1e-36)
        surely = np.where(open_ > 0.5, FLOWS, np.where(open_ > 0, MAY_FLOW, BLOCKED))
        positions = np.repeat(at[np.arange(len(at)), scores.argmax(axis=1)], own.shape[1])
        yield Edge(node, own.ravel(), positions, (gradient @ values).ravel(), surely.ravel())


def repacked(
    indices: Indices, row_length: int, bits: int, source_bits: int
) -> tuple[Indices, Indices]:
    """For a bitcast that packs or splits rows: positions in `indices`, and the source's indices."""
    parts = max(bits // source_bits, 1)
    rows, columns = np.divmod(indices, row_length)
    first = rows * bits // source_bits * row_length + columns
    return (
        np.repeat(np.arange(len(indices)), parts),
        np.add.outer(first, np.arange(parts) * row_length).ravel(),
    )


class Opaque(Node):
    """Each element may depend on any of the operands'."""

    def __init__(
        self, shape: Sequence[int], operands: Sequence[Operand], order: Order = None
    ) -> None:
        super().__init__(shape, order)
        self.operands = operands

    def edges(self, part: Slice) -> Iterable[Edge]:
        best = int(strength(part.gradient, part.certainty).argmax())
        for each in self.operands:
            check_size(each.size)
            yield part.edge(each.node, np.arange(each.size), np.full(each.size, best), 1, MAY_FLOW)
