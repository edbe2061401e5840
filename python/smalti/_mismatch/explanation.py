"""Words the explanation of one wrong array."""

import contextlib
import dataclasses
import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from smalti._base import wording
from smalti._base.options import current_options
from smalti._mismatch import blame, differences, layout, program_graph
from smalti._mismatch.blame import Clue
from smalti._mismatch.differences import Difference, Pair
from smalti._mismatch.kernel_graph import KernelCall, Read, Write
from smalti._mismatch.slicing import (
    Edge,
    ExplanationError,
    Indices,
    Line,
    Node,
    Slice,
    Slices,
    backward,
    path,
)
from smalti._session import session

_MOST_LINES = 5
_MOST_SURVEYED = 1 << 20  # Of the wrong elements, to find the first to be stored.
_MOST_PROBES = 5
_MOST_NAMED = 4

Flat = Callable[..., Sequence[Any]]  # From the arrays among the arguments, to the results' leaves.


@dataclasses.dataclass
class Mismatch:
    function: Flat
    reference: Flat
    arguments: Sequence[Any]
    names: Sequence[str]  # Of those.
    leaf: int  # The result that is wrong.
    name: str
    got: Any
    expected: Any
    is_close: layout.IsClose
    is_wrong: Any


@dataclasses.dataclass
class Explanation:
    """It is filled in step by step, and what is known stands if a step fails."""

    element: int
    store: Write | None = None
    held: Sequence[str] = ()
    cause: str = ""
    clues: Sequence[Clue] = ()


def _first_store(root: Node, mismatch: Mismatch) -> tuple[int, Write | None]:
    """The wrong element that was stored first, and its store."""
    wrong = np.flatnonzero(mismatch.is_wrong)
    wrong = wrong[:: -(-len(wrong) // _MOST_SURVEYED) | 1]
    got, expected = (
        x.reshape(-1)[wrong].real.astype(np.float64) for x in (mismatch.got, mismatch.expected)
    )
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(got - expected), nan=1e30, posinf=1e30)
    # A value that was clamped, as by a ReLU, depends on nothing, and so tells less.
    errors *= np.where((got == 0) | (expected == 0), 1e-6, 1)
    stores: dict[Write, int] = {}

    def edges_of(node: Node, part: Slice) -> Iterable[Edge]:
        if isinstance(node, KernelCall):
            return node.bare_tape.edges(part) if part.certainty.any() else ()
        if isinstance(node, Read) and node.buffer.operand >= 0 and not node.event.inputs:
            return ()
        if isinstance(node, Write):
            scores = np.abs(part.gradient) * part.certainty * ~node.is_masked_off(part.indices)
            if scores.any():
                stores[node] = int(part.indices[scores.argmax()])
            if node.is_store:
                return [
                    each
                    for each in node.edges(part)
                    if isinstance(each.node, Read)
                    and each.node.flow == node.flow
                    and not node.event.adds
                ]
        return node.edges(part)

    try:
        slices = backward(root, wrong, errors, edges_of)
    except ExplanationError:
        stores.clear()
        slices = backward(root, wrong[[errors.argmax()]], None, edges_of)
    if not stores:
        return int(wrong[errors.argmax()]), None
    # The last kernel has stored the result, but it may have been called several times.
    last = max(stores, key=lambda each: each.order).tape.call
    of_last = [each for each in stores if each.tape.call.source == last.source]
    explicit = [x for x in of_last if x.is_store] or [
        x for x in of_last if x.is_dma and x.buffer.result >= 0
    ]
    store = min(
        explicit or of_last,
        key=lambda x: (x.order[0], x.event.grid_point, x.event.device, x.number),
    )
    return [*path(slices, store, stores[store])][-1].element, store


def _held(slices: Slices, store: Write) -> list[str]:
    latest: dict[str, Read] = {}
    for node in sorted(slices, key=lambda each: each.order):
        if (
            isinstance(node, Read)
            and node.tape.call is store.tape.call
            and node.buffer.operand >= 0
        ):
            latest[node.buffer.name] = node
    ordered = sorted(latest.values(), key=lambda each: each.buffer.operand)
    return [blame.region_of(each) + " by DMA" * each.is_dma for each in ordered]


def _changed(array: Any, indices: Indices, sign: int) -> Any:
    values = np.array(array)
    flat = values.reshape(-1)
    if jnp.issubdtype(values.dtype, jnp.floating):
        wide = np.nan_to_num(flat.astype(np.float32), posinf=0, neginf=0)
        steps = np.random.default_rng(0).uniform(16, 48, len(indices))
        steps *= np.random.default_rng(1).choice([-sign, sign], len(indices))
        most = float(ml_dtypes.finfo(values.dtype).max)  # type: ignore[no-untyped-call]
        flat[indices] = np.clip(wide[indices] + steps * (np.abs(wide).mean() or 1), -most, most)
    else:  # An integer may be an index too, so it stays within the array's range.
        ends = (flat.max(), flat.min())[::sign]
        flat[indices] = np.where(flat[indices] == ends[0], ends[1], ends[0])
    return jax.device_put(values, array.sharding) if isinstance(array, jax.Array) else values


def _probe(mismatch: Mismatch, function: Flat, result: Any, element: int) -> differences.Probe:
    def changes(indices: Mapping[int, Indices], sign: int) -> bool:
        given = [
            _changed(each, indices[i], sign) if i in indices else each
            for i, each in enumerate(mismatch.arguments)
        ]
        with np.errstate(all="ignore"):
            after = np.asarray(function(*given)[mismatch.leaf]).reshape(-1)[[element]]
        before = result.reshape(-1)[[element]]
        is_same = after.tobytes() == before.tobytes()
        # Only a kernel's result may change in its last bits: it may subtract a masked maximum.
        return not (
            is_same or (function is mismatch.function and mismatch.is_close(after, before).all())
        )

    return changes


def _find_differences(
    mismatch: Mismatch, graph: program_graph.Graph, slices: Slices, element: int
) -> tuple[list[Difference], str]:
    """If there is none, also why one may have been missed."""
    probe_ours = _probe(mismatch, mismatch.function, mismatch.got, element)
    probe_theirs = _probe(mismatch, mismatch.reference, mismatch.expected, element)
    pairs = [
        Pair(name, value, None, i)
        for i, (name, value) in enumerate(zip(mismatch.names, graph.arguments, strict=True))
        if value.is_array
    ]
    try:
        theirs = program_graph.trace(mismatch.reference, mismatch.arguments)
    except (TypeError, IndexError):  # Those of JAX's tracers, and of NumPy's for one.
        found = differences.by_probing(pairs, slices, probe_theirs, _MOST_PROBES)
        return found, "the reference cannot be traced; write it in jax.numpy"
    root = theirs.results[mismatch.leaf].node
    their_slices = backward(root, np.array([element])) if root else {}
    pairs = [each._replace(theirs=theirs.arguments[each.argument]) for each in pairs]
    pairs += differences.shared_constants(graph, theirs)
    between = list(differences.shared_intermediates(graph, theirs, [slices, their_slices]))
    late, early = (differences.compare(each, slices, their_slices) for each in (between, pairs))
    found = (
        [each for each in late if each.is_structural]
        or [each for each in early if each.is_structural]
        or [each for each in late + early if each.is_reordered]
        or differences.confirmed(early, probe_ours, probe_theirs)
    )
    is_known = differences.is_traced(slices) and differences.is_traced(their_slices)
    is_known = is_known and any(len(each.used) for each in early)
    return found, "" if is_known else "it cannot follow all of this element's data"


def _word(difference: Difference) -> str:
    pair = difference.pair

    def of(indices: Indices) -> str:
        return layout.box(pair.name, indices, pair.ours.shape)

    extra, missing = difference.extra, difference.missing
    if difference.misses_some:
        if len(missing):
            return f"dropped some of {of(missing)}, which the reference uses"
        used = (
            f"used {of(difference.used)}" if len(difference.used) else f"used none of {pair.name}"
        )
        return f"{used}; the reference uses {'other' if len(extra) else 'more'} elements of it"
    if len(extra) and len(missing):
        return f"used {of(extra)}; the reference uses {of(missing)}"
    if len(extra):
        return f"used {of(extra)}, which the reference does not"
    if len(missing):
        return f"did not use {of(missing)}, which the reference does"
    return f"used {of(difference.used)}, as the reference does, but in another order"


def _agrees_if_exact(mismatch: Mismatch) -> bool:
    if current_options().numerics == "exact" or not jnp.issubdtype(mismatch.got.dtype, jnp.inexact):
        return False
    with session.scoped_options(numerics="exact"):
        sides = mismatch.function, mismatch.reference
        results = [np.asarray(each(*mismatch.arguments)[mismatch.leaf]) for each in sides]
    return bool(mismatch.is_close(*results).all())


def _investigate(mismatch: Mismatch, known: Explanation) -> None:
    try:
        graph = program_graph.trace(mismatch.function, mismatch.arguments)
    except (TypeError, IndexError) as error:
        raise ExplanationError(f"JAX cannot trace the function: {type(error).__name__}") from error
    if (root := graph.results[mismatch.leaf].node) is None:
        raise ExplanationError("this result is computed from none of the arguments' values")
    known.element, known.store = _first_store(root, mismatch)
    slices = backward(root, np.array([known.element]))
    known.held = _held(slices, known.store) if known.store else ()
    name = layout.element(mismatch.name, known.element, mismatch.got.shape)
    if undefined := blame.for_undefined(slices, known.store):
        known.cause, known.clues = f"{name} is undefined: {undefined[0]}.", undefined[1]
        return
    found, doubt = _find_differences(mismatch, graph, slices, known.element)
    if found:
        known.cause = "\n  and ".join(map(_word, found[:_MOST_NAMED]))
        known.cause = f"{name} {known.cause}."
        known.clues = list(blame.for_differences(found, slices, known.store))
        if known.store and not known.clues:
            known.clues = list(blame.for_nothing_used(slices, known.store))
    elif doubt:
        raise ExplanationError(doubt)
    elif not _is_only_rounding(mismatch, known):
        known.cause = (
            f"{name} used the same elements of the arguments as the reference does, so the two "
            "differ only in their arithmetic."
        )


def _is_only_rounding(mismatch: Mismatch, known: Explanation) -> bool:
    if agrees := _agrees_if_exact(mismatch):
        known.cause = (
            'only rounding. The two agree under numerics="exact", so the tolerance is tighter than '
            "a TPU's arithmetic allows."
        )
    return agrees


def explain(mismatch: Mismatch) -> Explanation:
    known = Explanation(int(mismatch.is_wrong.argmax()))
    try:
        _investigate(mismatch, known)
    except Exception as error:  # The mismatch itself must be reported, whatever happens.
        why = (
            str(error) if isinstance(error, ExplanationError) else f"it failed with {error!r:.300}"
        )
        known.cause = f"Smalti cannot say, since {why}."
        with contextlib.suppress(Exception):
            _is_only_rounding(mismatch, known)
    return known


def cited(known: Explanation) -> Mapping[Line, str]:
    """The lines of the cause first, and the store's last."""
    store = known.store
    lines: dict[Line, str] = {}
    for line, text in known.clues:
        if (
            len(lines.keys() | {line} | ({store.line} if store and store.line else set()))
            <= _MOST_LINES
        ):
            lines.setdefault(line, text)
    if store and store.line:
        stored = "the wrong value was stored here"
        lines[store.line] = f"{lines[store.line]}; {stored}" if store.line in lines else stored
    return lines


def _block_of(mismatch: Mismatch, store: Write | None) -> Sequence[int]:
    """That of the kernel's window, if the result is the kernel's own."""
    shape = mismatch.got.shape
    writes = (x for x in store.tape.events if isinstance(x, Write)) if store else ()
    for write in writes:
        if write.buffer.result >= 0 and write.buffer.shape == shape:
            window, region = write.event.window, write.region
            block = write.tape.call.index_maps[window][1] if window >= 0 else region.shape
            if len(block) == len(shape) and block != shape and 0 not in block:
                return block
    return layout.default_block(shape)


def lines_of(mismatch: Mismatch, known: Explanation) -> Iterator[str]:
    got, expected, store = mismatch.got, mismatch.expected, known.store
    block = _block_of(mismatch, store)
    if got.ndim:
        yield from layout.describe_places(mismatch.name, mismatch.is_wrong, block, known.element)
    if not np.iscomplexobj(got):
        yield from filter(
            None, [layout.resemblance(got, expected, mismatch.is_close, block, known.element)]
        )
    name = layout.element(mismatch.name, known.element, got.shape)
    ours, theirs = (each.reshape(-1)[known.element] for each in (got, expected))
    yield f"\n{name} is {ours!s}, and the reference's is {theirs!s}."
    if store and (point := blame.point_of(store)):
        yield f"The first wrong step of kernel `{store.tape.call.name}` is {point}."
    if known.held:
        yield f"The inputs then held {'; '.join(known.held)}."
    yield f"cause: {known.cause}"
    for (file, number), text in cited(known).items():
        yield f"{wording.printable(wording.location(file, number))}: {text}"
        if source := linecache.getline(file, number).rstrip():
            yield f"{number:4} | {wording.printable(source.expandtabs())}"
