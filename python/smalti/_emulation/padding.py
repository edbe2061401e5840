"""The least HBM that an argument or a result can take on a TPU, with its padding to tiles."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental.layout import Layout

LANES = 128
SUBLANES = 8


def unpadded_bytes(shape: Sequence[int], dtype: Any) -> int:
    return -(-math.prod(shape) * jax.dtypes.itemsize_bits(dtype) // 8)


def padded_bytes(shape: Sequence[int], dtype: Any, layout: Layout | None = None) -> int:
    """Unless `layout` fixes their order, XLA may make any two axes the tiled ones."""
    bits = jax.dtypes.itemsize_bits(dtype)
    orders = [layout.major_to_minor] if layout else _orders(len(shape))
    sizes = []
    for order in orders:
        dims = [shape[axis] for axis in order]
        tile = layout.tiling[0] if layout and layout.tiling else _smallest_tile(dims, bits)
        tiled = itertools.zip_longest(reversed(dims), reversed(tile), fillvalue=1)
        sizes.append(unpadded_bytes([-(-n // unit) * unit for n, unit in tiled], dtype))
    return min(sizes)


def _orders(rank: int) -> list[tuple[int, ...]]:
    """One for each choice of the last two axes: the order of the others makes no difference."""
    return [
        (*(axis for axis in range(rank) if axis not in last), *last)
        for last in itertools.permutations(range(rank), min(rank, 2))
    ]


def _smallest_tile(dims: Sequence[int], bits: int) -> tuple[int, ...]:
    """Tiles differ among chips, flags and releases. A small one can only cause a miss."""
    per_word = max(1, 32 // bits)
    if len(dims) < 2:
        return (LANES * per_word,)
    if per_word == 1 and dims[-1] <= LANES:
        return (1, LANES)
    most = 4 if bits == 16 else SUBLANES  # Newer compilers give bf16 tiles of 4 rows.
    rows = per_word
    while rows < min(dims[-2], most):
        rows *= 2
    return (rows, LANES)
