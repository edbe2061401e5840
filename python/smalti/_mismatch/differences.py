"""Compares the elements that a function uses for one result with those that its reference uses."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from smalti._mismatch.equations import Value
from smalti._mismatch.program_graph import Graph
from smalti._mismatch.slicing import FLOWS, Floats, Indices, Node, Slice, Slices, Untraced

_NONE = np.zeros(0, np.int64)
_EMPTY = Slice(_NONE, np.zeros(0), np.zeros(0))
# Beside the largest, a smaller effect may be what rounding leaves of two that cancel.
_NEGLIGIBLE = 1e-7

# Whether a function's element changes when those of each argument do, in one of two directions.
Probe = Callable[[Mapping[int, Indices], int], bool]


class Pair(NamedTuple):
    """An array that both functions have."""

    name: str
    ours: Value
    theirs: Value | None  # Unless the reference cannot be traced.
    argument: int = -1


@dataclasses.dataclass
class Difference:
    pair: Pair
    used: Indices
    extra: Indices = dataclasses.field(default_factory=_NONE.copy)
    missing: Indices = dataclasses.field(default_factory=_NONE.copy)
    is_structural: bool = False  # No choice of values would make the two use the same elements.
    misses_some: bool = False  # Without saying which.
    is_reordered: bool = False  # Each uses an element as the other uses another.


def is_traced(slices: Slices) -> bool:
    return not any(isinstance(x, Untraced) and part.certainty.any() for x, part in slices.items())


def _part(slices: Slices, value: Value | None) -> Slice:
    return slices.get(value.node, _EMPTY) if value and value.node else _EMPTY


def _effects(part: Slice, value: Value) -> Floats:
    values = np.nan_to_num(np.abs(value.values_at(part.indices)), posinf=0)
    return (
        np.abs(part.gradient) * (part.certainty == FLOWS) * (values.mean() if values.any() else 1)
    )


def _used(slices: Slices, values: Sequence[Value]) -> list[Indices]:
    parts = [_part(slices, value) for value in values]
    effects = list(map(_effects, parts, values))
    least = _NEGLIGIBLE * max((each.max(initial=0) for each in effects), default=0)
    return [part.indices[each > least] for part, each in zip(parts, effects, strict=True)]


def _without(indices: Indices, others: Indices) -> Indices:
    return indices[~np.isin(indices, others)]


def compare(pairs: Sequence[Pair], ours: Slices, theirs: Slices) -> list[Difference]:
    """One for each pair."""
    used = _used(ours, [pair.ours for pair in pairs])
    wanted = _used(theirs, [pair.theirs or pair.ours for pair in pairs])
    differences = []
    for pair, own, needed in zip(pairs, used, wanted, strict=True):
        our_part, their_part = _part(ours, pair.ours), _part(theirs, pair.theirs)
        found = Difference(pair, own)
        if is_traced(theirs):
            found.extra = _without(own, their_part.indices[their_part.certainty > 0])
        if is_traced(ours):
            found.missing = _without(needed, our_part.indices[our_part.certainty > 0])
        unreached = (
            _without(found.extra, their_part.indices),
            _without(found.missing, our_part.indices),
        )
        found.is_structural = any(map(len, unreached))
        # Beside those, a few that a chance zero blocks on one side are no part of the fault.
        if found.is_structural and len(found.extra) < len(own) / 10:
            found.extra = unreached[0]
        if found.is_structural and len(found.missing) < len(needed) / 10:
            found.missing = unreached[1]
        # A factor that happens to be zero moves with the others.
        if not found.is_structural and len(found.extra) + len(found.missing) <= len(own) / 10:
            common = np.intersect1d(our_part.indices, their_part.indices, assume_unique=True)
            common = common[np.isin(common, np.union1d(own, needed))]
            if _is_reordered(our_part, their_part, common):
                found = Difference(pair, own, is_reordered=True)
        differences.append(found)
    return differences


def _is_reordered(ours: Slice, theirs: Slice, common: Indices) -> bool:
    """Whether the derivatives are the same numbers, for other elements."""
    a, b = (part.gradient[np.searchsorted(part.indices, common)] for part in (ours, theirs))
    if np.count_nonzero(np.unique(b)) < 2:
        return False
    apart, scale = np.linalg.norm(a - b), np.linalg.norm(b)
    sorted_apart = np.linalg.norm(np.sort(a) - np.sort(b))
    # Samples of one distribution are near when sorted too, but not element by element.
    nearness = np.isclose(np.sort(a), np.sort(b), rtol=2e-2, atol=0).mean()
    return bool(apart > 0.05 * scale and sorted_apart < 0.01 * apart and nearness > 0.9)


def confirmed(differences: Sequence[Difference], ours: Probe, theirs: Probe) -> list[Difference]:
    """A choice between values, as in a ReLU, blocks elements only until they change."""
    of_arguments = [each for each in differences if each.pair.argument >= 0]

    def holds(probe: Probe, indices: Sequence[Indices]) -> bool:
        changes = {
            d.pair.argument: at for d, at in zip(of_arguments, indices, strict=True) if len(at)
        }
        return bool(changes) and not any(probe(changes, sign) for sign in (1, -1))

    has_extra = holds(theirs, [each.extra for each in of_arguments])
    has_missing = holds(ours, [each.missing for each in of_arguments])
    kept = (
        Difference(
            d.pair, d.used, d.extra if has_extra else _NONE, d.missing if has_missing else _NONE
        )
        for d in of_arguments
    )
    return [each for each in kept if len(each.extra) or len(each.missing)]


def by_probing(pairs: Sequence[Pair], ours: Slices, theirs: Probe, runs: int) -> list[Difference]:
    """For a reference that can only be called. It finds one difference, or runs out of runs."""
    used = _used(ours, [pair.ours for pair in pairs])
    data = [
        (Difference(pair, own), part)
        for pair, own in zip(pairs, used, strict=True)
        if len((part := _part(ours, pair.ours)).indices) or _is_float(pair.ours)
    ]
    budget = iter(range(runs))

    def matters(changes: Sequence[tuple[Difference, Indices]]) -> bool | None:
        given = {each.pair.argument: at for each, at in changes if len(at)}
        return theirs(given, 1) if given and next(budget, None) is not None else None

    unused = [
        (each, _without(np.arange(each.pair.ours.array.size), part.indices[part.certainty > 0]))
        for each, part in data
    ]
    if is_traced(ours) and matters(unused):
        for (each, part), change in zip(data, unused, strict=True):
            if len(data) == 1 or matters([change]):
                blocked = part.indices[part.certainty == 0]
                each.misses_some = True
                if matters([(each, blocked)]):
                    each.missing = blocked
                elif matters([(each, each.used)]) is False:
                    each.extra = each.used
                return [each]
    # What is carried in from another block comes first, and what a mask lets by is at an edge.
    for edge in (slice(1), slice(-1, None)):
        for each, _ in data:
            if matters([(each, each.used[edge])]) is False:
                each.extra = each.used[edge]
                return [each]
    return []


def _is_float(value: Value) -> bool:
    return bool(jnp.issubdtype(value.array.dtype, jnp.floating))


def _equal_to(value: Value, candidates: Sequence[Value], theirs: Slices) -> Value | None:
    """The earliest that the reference uses; the later ones are copies of it."""
    for each in candidates:
        if each.is_array and each.array.size == value.array.size and each.node in theirs:
            a, b = (x.host.astype(np.float32).ravel() for x in (value, each))
            if a.std() and np.linalg.norm(a - b) <= 1e-2 * np.linalg.norm(b):
                return each
    return None


def shared_intermediates(ours: Graph, theirs: Graph, slices: Sequence[Slices]) -> Iterator[Pair]:
    """The operands of later kernels that the reference computes too. Up to those, all is well."""
    seen: set[Node | None] = set()
    for kernel, value in reversed(ours.between_kernels):
        if value.node in slices[0] and value.node not in seen and value.is_array:
            seen.add(value.node)
            if equal := _equal_to(value, theirs.computed, slices[1]):
                yield Pair(f"<an operand of `{kernel}`>", value, equal)


def shared_constants(ours: Graph, theirs: Graph) -> Iterator[Pair]:
    def same(a: Any, b: Any) -> bool:
        return bool(a.shape == b.shape and np.array_equal(a.host, b.host))

    for value in ours.constants:
        equal = [each for each in theirs.constants if same(value, each)]
        if len(equal) == 1 and sum(same(value, each) for each in ours.constants) == 1:
            yield Pair("<a constant>", value, equal[0])
