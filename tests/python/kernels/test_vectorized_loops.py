"""Loops whose iterations the interpreter may run all at once, against the same loops in NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu_sc as plsc

from kernel_support import BF16, F32, I32, assert_same, sample
from sparse_support import LANES, with_copies

TRIPS = 6


def chunk(start):
    return pl.ds(start, LANES)


@pytest.mark.parametrize("read_ahead", [-LANES, 0, LANES, 2 * LANES])
def test_a_loop_that_updates_in_place(read_ahead):
    def body(x_ref, o_ref):
        o_ref[...] = x_ref[...]

        @pl.loop(LANES, (TRIPS + 1) * LANES, step=LANES)
        def _(i):
            o_ref[chunk(i)] = 3 * o_ref[chunk(i + read_ahead)] + lax.iota(I32, LANES)

    x = sample(((TRIPS + 4) * LANES,), I32)
    want = x.copy()
    for i in range(LANES, (TRIPS + 1) * LANES, LANES):
        want[i : i + LANES] = 3 * want[i + read_ahead :][:LANES] + np.arange(LANES, dtype=np.int32)
    assert_same(with_copies(body, [x], x, layout_passes=True), [want])


@pytest.mark.parametrize("fixed_row", [0, TRIPS])
def test_a_row_that_every_iteration_loads(fixed_row):
    def body(x_ref, o_ref):
        o_ref[...] = x_ref[...]

        @pl.loop(0, TRIPS)
        def _(row):
            o_ref[row] = o_ref[row] + o_ref[fixed_row]

    x = sample((TRIPS + 1, LANES), F32)
    want = x.copy()
    for row in range(TRIPS):
        want[row] += want[fixed_row]
    assert_same(with_copies(body, [x], x, layout_passes=True), [want])


def test_a_parallel_loop_inside_another_loop():
    def body(x_ref, o_ref):
        @pl.loop(0, 3)
        def _(row):
            @plsc.parallel_loop(0, TRIPS * LANES, LANES)
            def _(i):
                o_ref[row, chunk(i)] = jnp.maximum(x_ref[row, chunk(i)], x_ref[0, chunk(0)])

    x = sample((3, TRIPS * LANES), F32)
    assert_same(with_copies(body, [x], x), [np.maximum(x, np.tile(x[0, :LANES], TRIPS))])


def test_rows_of_narrow_floats_on_a_tensor_core():
    def kernel(x_ref, o_ref):
        @pl.loop(0, 4)
        def _(i):
            rows = pl.ds(pl.multiple_of(i * 16, 16), 16)
            o_ref[rows] = (x_ref[rows].astype(F32) * 3).astype(BF16)

    x = sample((64, 64), BF16)
    assert_same(pl.pallas_call(kernel, x)(x), (x.astype(F32) * np.float32(3)).astype(BF16))
