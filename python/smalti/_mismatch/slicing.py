"""Backward slices of a dependence graph: the elements that one element was computed from."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]  # Of elements, in row-major order.
Floats = NDArray[np.float64]
Line = tuple[str, int]

# How surely a change of an element reaches the sliced one. An element that shares a word with the
# right one may reach it; one behind a select that chose otherwise, or a factor of zero, is blocked.
FLOWS, MAY_FLOW, BLOCKED = 1.0, 1e-12, 0.0

_MOST_ELEMENTS = 60_000_000  # About 2 GB.
_serial = itertools.count()


class ExplanationError(Exception):
    """Its text completes "Smalti cannot say why, since"."""


class Node:
    """An array that was computed. Its order is greater than that of its operands."""

    line: Line | None = None

    def __init__(self, shape: Sequence[int], order: tuple[int, int] | None = None) -> None:
        self.shape = tuple(shape)
        self.size = math.prod(shape)
        self.order = order or (next(_serial), 0)

    def edges(self, part: "Slice") -> Iterable["Edge"]:
        return ()


class Untraced(Node):
    """Data whose sources are not known."""


class Edge(NamedTuple):
    """Elements of an operand. `positions` are those, in the user's slice, that they go into."""

    node: Node | None  # None for what is computed from no data.
    indices: Indices
    positions: Indices
    gradient: Floats
    certainty: Floats


@dataclasses.dataclass
class Slice:
    """The elements of one node that the sliced element depends on."""

    indices: Indices  # Increasing.
    gradient: Floats
    certainty: Floats
    # The surest way from each to the sliced element: which of the users, and the position there.
    users: Sequence[Node] = ()
    user_numbers: NDArray[np.int32] | None = None
    user_positions: Indices | None = None

    def edge(
        self,
        node: Node | None,
        indices: Indices,
        positions: Indices | None = None,
        partial: Any = 1.0,
        certainty: Any = FLOWS,
    ) -> Edge:
        """`positions` default to all. A partial derivative that is as good as zero blocks."""
        if positions is None:
            positions = np.arange(len(self.indices))
        partial = np.where(np.isfinite(partial), partial, 1.0)
        surely = np.minimum(self.certainty[positions], certainty) * (np.abs(partial) > 1e-36)
        return Edge(node, indices, positions, self.gradient[positions] * partial, surely)


Slices = dict[Node, Slice]


def strength(gradient: Floats, certainty: Floats) -> Floats:
    """Orders the ways from an element: by certainty, and then by the size of the derivative."""
    size = np.log(np.clip(np.abs(gradient), 1e-300, 1e300))
    return size + 2000 * ((certainty > 0) * 1.0 + (certainty > 0.5))  # type: ignore[no-any-return]


def _merged(incoming: Sequence[tuple[Node, Edge]]) -> Slice:
    users, edges = zip(*incoming, strict=True)
    _, *fields = zip(*edges, strict=True)
    indices, positions, gradient, certainty = map(np.concatenate, fields)
    numbers = np.repeat(np.arange(len(edges), dtype=np.int32), [len(e.indices) for e in edges])
    if not np.all(indices[1:] > indices[:-1]):
        order = np.argsort(indices, kind="stable")
        indices, gradient, certainty = indices[order], gradient[order], certainty[order]
        is_first = np.concatenate([[True], indices[1:] != indices[:-1]])
        starts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        scores = strength(gradient, certainty)
        best = np.flatnonzero(scores == np.maximum.reduceat(scores, starts)[groups])
        chosen = order[best[np.searchsorted(best, starts)]]
        indices, numbers, positions = indices[starts], numbers[chosen], positions[chosen]
        gradient = np.add.reduceat(gradient, starts)
        certainty = np.maximum.reduceat(certainty, starts)
    gradient = np.nan_to_num(gradient, nan=1.0, posinf=1e300, neginf=-1e300)
    return Slice(indices, gradient, certainty, users, numbers, positions)


def backward(
    root: Node,
    indices: Indices,
    weights: Floats | None = None,
    edges_of: Callable[[Node, Slice], Iterable[Edge]] = lambda node, part: node.edges(part),
) -> Slices:
    ones = np.ones(len(indices))
    slices = {root: Slice(indices, ones if weights is None else weights, ones)}
    incoming: dict[Node, list[tuple[Node, Edge]]] = {}
    queue = [(0, 0, 0, root)]
    total = 0
    while queue:
        node = heapq.heappop(queue)[-1]
        if node is not root:
            slices[node] = _merged(incoming.pop(node))
        with np.errstate(all="ignore"):
            found = list(edges_of(node, slices[node]))
        for edge in found:
            if edge.node is None or not len(edge.indices):
                continue
            total += len(edge.indices)
            check_size(total)
            if edge.node not in incoming:
                first, second = edge.node.order
                heapq.heappush(queue, (-first, -second, id(edge.node), edge.node))
            # A splat is not a node of its own.
            indices = edge.indices * 0 if edge.node.size == 1 else edge.indices
            incoming.setdefault(edge.node, []).append((node, edge._replace(indices=indices)))
    return slices


def check_size(elements: int) -> None:
    if elements > _MOST_ELEMENTS:
        raise ExplanationError("one element depends on too many others; try smaller inputs")


class Step(NamedTuple):
    node: Node
    element: int
    certainty: float


def path(slices: Slices, node: Node, element: int) -> Iterator[Step]:
    """From that element, which is in the slice, to the sliced one."""
    position = int(np.searchsorted(slices[node].indices, element))
    while True:
        part = slices[node]
        yield Step(node, int(part.indices[position]), float(part.certainty[position]))
        if part.user_numbers is None or part.user_positions is None:
            return
        node = part.users[part.user_numbers[position]]
        position = int(part.user_positions[position])
