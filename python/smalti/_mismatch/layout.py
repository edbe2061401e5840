"""Where the wrong elements of an array lie, and what they look like."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

IsClose = Callable[[Any, Any], Any]

_MOST_ROWS, _MOST_COLUMNS = 16, 32
_MOST_OFFSETS = 64


def element(name: str, index: int, shape: Sequence[int]) -> str:
    return f"{name}{[int(i) for i in np.unravel_index(index, shape)]}" if len(shape) else name


def box(name: str, indices: Any, shape: Sequence[int]) -> str:
    """The smallest slice that holds the elements."""
    if not len(shape):
        return name
    ends = [(int(at.min()), int(at.max()) + 1) for at in np.unravel_index(indices, shape)]
    text = f"{name}[{', '.join(str(a) if b == a + 1 else f'{a}:{b}' for a, b in ends)}]"
    is_full = len(indices) == math.prod(b - a for a, b in ends)
    return text if is_full else f"{len(indices):,} elements of {text}"


def default_block(shape: Sequence[int]) -> tuple[int, ...]:
    """Whole tiles, few enough for the map."""
    limits = [(8, _MOST_ROWS), (128, _MOST_COLUMNS)][max(2 - len(shape), 0) :]
    last = (
        min(size, tile * math.ceil(size / tile / most))
        for size, (tile, most) in zip(shape[-2:], limits, strict=True)
    )
    return (*[1] * (len(shape) - 2), *last)


def describe_places(name: str, is_wrong: Any, block: Sequence[int], first: int) -> Iterator[str]:
    counts, sizes = is_wrong, np.ones((), np.int64)
    for axis, (size, step) in enumerate(zip(is_wrong.shape, block, strict=True)):
        starts = np.arange(0, size, step)
        counts = np.add.reduceat(counts, starts, axis, np.int64)
        sizes = np.multiply.outer(sizes, np.diff([*starts, size]))
    around = box(name, np.flatnonzero(is_wrong), is_wrong.shape).rpartition(" of ")[2]
    if counts.size == 1:
        yield f"They lie within {around}."
        return
    blocks = f"{np.count_nonzero(counts):,} of its {counts.size:,} blocks of {tuple(block)}"
    long_axes = [axis for axis, size in enumerate(counts.shape) if size > 1][-2:]
    at = [i // step for i, step in zip(np.unravel_index(first, is_wrong.shape), block, strict=True)]
    window: list[Any] = list(at)
    limits = (_MOST_ROWS, _MOST_COLUMNS)[-len(long_axes) :]
    for axis, most in zip(long_axes, limits, strict=True):
        start = at[axis] // most * most
        window[axis] = slice(start, min(start + most, counts.shape[axis]))
    spelled = ", ".join(f"{x.start}:{x.stop}" if isinstance(x, slice) else str(x) for x in window)
    yield f"They lie within {around}, in {blocks}."
    yield f"Blocks [{spelled}], with X where all is wrong and x where some is:"
    shown, full = (np.atleast_2d(each[tuple(window)]) for each in (counts, sizes))
    for row in np.where(shown == full, "X", np.where(shown > 0, "x", ".")):
        yield "  " + " ".join(row)


def _is_square(array: Any) -> bool:
    return bool(array.ndim > 1 and array.shape[-1] == array.shape[-2])


def resemblance(
    got: Any, expected: Any, is_close: IsClose, block: Sequence[int], first: int
) -> str | None:
    """What the block of the first wrong element looks like, if anything."""
    if not got.ndim:
        return None
    at = np.array(np.unravel_index(first, got.shape))
    start = at // block * block
    region = tuple(slice(a, a + size) for a, size in zip(start, block, strict=True))
    ours, theirs = got[region].astype(np.float64), expected[region].astype(np.float64)
    is_wrong = ~is_close(ours, theirs)
    values = ours[is_wrong]
    subject = "The wrong elements of the first wrong block"
    if np.isnan(values).all() or (len(values) > 1 and (values == values[0]).all()):
        return f"{subject} are all {values[0]:.6g}."
    if len(np.unique(values)) < 8:  # So few could agree by chance.
        return None
    if _is_square(got) and is_close(ours, expected.mT[region].astype(np.float64)).all():
        return "It looks like a transpose: the first wrong block is that of the reference's."
    if _is_square(ours) and is_close(ours, theirs.mT).all():
        return "It looks like a transpose: the first wrong block is the reference's, transposed."
    if (offset := _offset(got, expected, is_close, np.argwhere(is_wrong) + start)) is not None:
        if (offset % block).any():
            where = f"the reference's at {tuple(offset.tolist())} further on"
            return f"It looks like a shift: {subject.lower()} are {where}."
        own, other = (tuple((each // block).tolist()) for each in (start, start + offset))
        return f"It looks like another block: block {own} holds the reference's block {other}."
    with np.errstate(all="ignore"):
        factor = np.median(values / theirs[is_wrong])
        if np.isfinite(factor) and is_close(ours / factor, theirs).all() and factor:
            return f"The first wrong block is {factor:.4g} times the reference's."
    return None


def _offset(got: Any, expected: Any, is_close: IsClose, wrong: Any) -> Any:
    """The nearest at which the reference has the values of those elements, with wrapping."""
    wrong = wrong[:: max(len(wrong) // 4096, 1)]
    values = got[tuple(wrong.T)].astype(np.float64)
    # The largest value is the rarest, and an edge may have been filled in.
    anchor = np.nanargmax(np.abs(values))
    gaps = np.abs(expected.reshape(-1).astype(np.float32) - np.float32(values[anchor]))
    places = np.flatnonzero(
        gaps <= np.partition(gaps, count := min(_MOST_OFFSETS, gaps.size - 1))[count]
    )
    offsets = np.transpose(np.unravel_index(places, got.shape)) - wrong[anchor]
    for offset in offsets[np.argsort(np.abs(offsets).sum(axis=1), kind="stable")][:1024]:
        there = expected[tuple(((wrong + offset) % got.shape).T)].astype(np.float64)
        if offset.any() and is_close(values, there).mean() > 0.85:
            return offset
    return None
