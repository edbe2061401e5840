"""Random graphs of elementwise ops and row reductions, against NumPy.

The planner reorders such ops and fuses them into one pass. All values are small integers, so a sum
is the same in any order. SMALTI_PROGRAMS sets how many graphs are tried.
"""

import os
import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import BF16, F32, I32, TILE, assert_same, in_kernel, like, sample


def small(shape, dtype, seed):
    return (sample(shape, I32, seed) % 61 - 30).astype(dtype)


def graph(xp, seed, dense, narrow, row, column, part):
    draw = random.Random(seed)
    values = [dense, narrow.astype(F32)]
    totals = []

    def value():
        return draw.choice(values[-6:])

    def operand():
        repeats = dense.shape[1] // part.shape[1]
        scalars = [np.float32(draw.randrange(-2, 3)), np.float32(7)]
        if draw.random() < 0.15:
            return xp.concatenate([part + draw.randrange(3)] * repeats, axis=1)
        return draw.choice([value(), value(), value(), row, column, *scalars, *totals[-1:]])

    def binary():
        op = draw.choice([xp.add, xp.subtract, xp.multiply, xp.maximum, xp.minimum])
        return xp.clip(op(*draw.sample([value(), operand()], 2)), -999, 999)

    def reduce():
        totals.append(draw.choice([xp.sum, xp.max, xp.min])(value(), axis=1, keepdims=True))
        return value()

    statements = [
        *[binary] * 3,
        *[reduce] * 2,
        lambda: xp.where(value() < operand(), operand(), operand()),
        lambda: value().astype(BF16).astype(F32),
        lambda: ((value().astype(I32) >> 1) & operand().astype(I32) & 255).astype(F32),
        lambda: -abs(value()),
    ]
    for _ in range(draw.randrange(3, 25)):
        values.append(draw.choice(statements)())
    return values[-1], value().astype(BF16), value().T.astype(BF16), value(), *totals


@pytest.mark.parametrize("seed", range(int(os.environ.get("SMALTI_PROGRAMS", "40"))))
def test_random_graphs(seed):
    rows, columns, period = [(32, 256, 128), (136, 512, 256), (8, 768, 384), (24, 192, 64)][
        seed % 4
    ]
    shapes = [(rows, columns), (rows, columns), (1, columns), (rows, 1), (rows, period)]
    args = [small(shape, BF16 if i == 1 else F32, i) for i, shape in enumerate(shapes)]
    with smalti.options(numerics="exact" if seed % 3 == 0 else "tpu"):
        got = in_kernel(lambda *xs: graph(jnp, seed, *xs), *args)
    assert_same(got, graph(np, seed, *args))


def test_a_repeated_vector_may_lie_where_its_chain_stores():
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]
        first = o_ref[0:1, 0:128]
        o_ref[0:1, :] = (o_ref[0:1, :] - jnp.tile(first, (1, 4))) * 2 + 1

    x = small((8, 512), F32, 0)
    want = x.copy()
    want[0] = (x[0] - np.tile(x[0, :128], 4)) * 2 + 1
    assert_same(pl.pallas_call(kernel, like(x.shape))(x), want)


def test_padding_stays_in_its_rows_through_repeats_and_reductions():
    def kernel(x_ref, o_ref):
        x = x_ref[...]
        centered = (x - jnp.tile(x[:, :128] + 1, (1, 2))) * 2
        o_ref[...] = centered.sum(1, keepdims=True) + (centered * centered).max(1, keepdims=True)

    x = small((44, 256), F32, 0)
    blocks = [pl.BlockSpec((32, width), lambda i: (i, 0)) for width in (256, 1)]
    call = pl.pallas_call(
        kernel, like((44, 1)), grid=(2,), in_specs=blocks[:1], out_specs=blocks[1]
    )
    centered = (x - np.tile(x[:, :128] + 1, 2)) * 2
    assert_same(call(x), (centered.sum(1) + (centered * centered).max(1))[:, None])


def test_a_clamp_keeps_an_undefined_index_inside():
    def kernel(x_ref, o_ref, unwritten):
        o_ref[...] = x_ref[jnp.clip(unwritten[...], 0, 3).max()]

    call = pl.pallas_call(kernel, like(), scratch_shapes=[pltpu.VMEM(TILE, I32)])
    with smalti.options(checks="out-of-bounds"):
        assert_same(call(np.ones((4, *TILE), np.float32)), np.ones(TILE, np.float32))
