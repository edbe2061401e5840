"""How XLA lays an array out in a TPU's HBM, as far as that changes how many bytes move."""

import math
import re
from collections.abc import Sequence
from typing import Any

from smalti._jax_compat.stablehlo import ir

# The order of the axes that are longer than 1, the one that moves fastest last.
Layout = tuple[int, ...]

_LANES = 128


def long_axes(type_: Any) -> list[int]:
    """Their sizes. A token has none."""
    return [n for n in type_.shape if n != 1] if isinstance(type_, ir.RankedTensorType) else []


def row_major(type_: Any) -> Layout:
    return tuple(range(len(long_axes(type_))))


def _padded(length: int) -> int:
    return -(-length // _LANES) * _LANES


def default(type_: Any) -> Layout:
    """That of a function's arguments and results: the axis that needs the least padding is last."""
    sizes, axes = long_axes(type_), row_major(type_)
    if not axes or 0 in sizes:
        return axes
    last = min(reversed(axes), key=lambda axis: _padded(sizes[axis]) / sizes[axis])
    return (*(axis for axis in axes if axis != last), last)


def keeps_tiles(before: Any, after: Any) -> bool:
    """Whether a reshape moves no byte. A vector lies in memory as rows of one tile's width do."""
    widths = [sizes[-1] if len(sizes) > 1 else _LANES for sizes in map(long_axes, (before, after))]
    return widths[0] == widths[1]


def transposed(layout: Layout, type_: Any, permutation: Sequence[int]) -> Layout:
    """The same bytes, as the result of transposing an array of that type."""
    long = [axis for axis, size in enumerate(type_.shape) if size != 1]
    order = [long.index(axis) for axis in permutation if axis in long]
    return tuple(map(order.index, layout))


def size_of(type_: Any, *, in_whole_rows: bool = False) -> int:
    """In bytes. A matrix in row-major order has its rows padded to whole tiles."""
    if not isinstance(type_, ir.RankedTensorType):
        return 0
    shape = list(type_.shape)
    if in_whole_rows and len(shape) > 1:
        shape[-1] = _padded(shape[-1])
    element = str(type_.element_type)
    width = re.search(r"\d+", element)
    bits = 8 if element == "i1" or not width else int(width[0]) * (1 + ("complex" in element))
    return math.prod(shape) * bits // 8
