"""Loops whose iterations the interpreter may run all at once, against the same loops in NumPy."""

import functools

import jax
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


def copy_all(x_ref, o_ref):
    for i in range(0, x_ref.shape[0], LANES):
        o_ref[chunk(i)] = x_ref[chunk(i)]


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


@pytest.mark.parametrize("unroll", [2, True])
@pytest.mark.parametrize("read_ahead", [-LANES, 0, LANES])
def test_an_unrolled_loop(unroll, read_ahead):
    def body(x_ref, o_ref):
        copy_all(x_ref, o_ref)

        @pl.loop(1, TRIPS + 1, unroll=unroll)
        def _(i):
            at = i * LANES
            o_ref[chunk(at)] = 3 * o_ref[chunk(at + read_ahead)] + lax.iota(I32, LANES) + at

    x = sample(((TRIPS + 2) * LANES,), I32)
    want = x.copy()
    for i in range(LANES, (TRIPS + 1) * LANES, LANES):
        want[i : i + LANES] = 3 * want[i + read_ahead :][:LANES] + np.arange(i, i + LANES)
    assert_same(with_copies(body, [x], x), [want])


def test_copies_of_a_line_whose_last_value_is_used_again():
    def body(x_ref, o_ref, last_ref):
        for i in range(0, TRIPS * LANES, LANES):
            value = 2 * x_ref[chunk(i)]
            o_ref[chunk(i)] = value
        last_ref[...] = value

    x = sample((TRIPS * LANES,), I32)
    assert_same(with_copies(body, [x, x[:LANES]], x), [2 * x, 2 * x[-LANES:]])


def test_bounds_that_are_known_only_at_run_time():
    def body(bounds_ref, x_ref, o_ref):
        copy_all(x_ref, o_ref)
        bounds = bounds_ref[...]

        @plsc.parallel_loop(bounds[0] * LANES, bounds[1] * LANES, LANES)
        def _(i):
            o_ref[chunk(i)] = -x_ref[chunk(i)]

    x = sample((40 * LANES,), I32)
    run = jax.jit(lambda bounds: with_copies(body, [x], bounds, x))
    for first, end in [(0, 40), (3, 19), (3, 18), (3, 20), (5, 5), (9, 2), (1, 33)]:
        want = x.copy()
        want[first * LANES : end * LANES] *= -1
        assert_same(run(np.resize(np.int32([first, end]), LANES)), [want])


@pytest.mark.parametrize("dtype", [F32, I32])
@pytest.mark.parametrize("name", ["add", "maximum", "minimum"])
def test_a_carry_takes_its_terms_in_order(name, dtype):
    trips = 70

    def body(x_ref, o_ref):
        def step(i, total):
            return getattr(jnp, name)(total, x_ref[chunk(i * LANES)])

        o_ref[...] = lax.fori_loop(1, trips, step, x_ref[chunk(0)])

    x = sample((trips * LANES,), dtype)
    want = functools.reduce(getattr(np, name), x.reshape(trips, LANES))
    assert_same(with_copies(body, [want], x), [want])


@pytest.mark.parametrize("adds", [False, True])
def test_a_scatter_in_a_loop_keeps_its_order(adds):
    def body(at_ref, x_ref, o_ref):
        o_ref[...] = jnp.zeros(LANES, F32)
        scatter = plsc.addupdate_scatter if adds else plsc.store_scatter

        @pl.loop(0, TRIPS * LANES, step=LANES)
        def _(i):
            at = at_ref[chunk(i)]
            scatter(o_ref, [at], x_ref[chunk(i)], mask=at < LANES)

    rng = np.random.default_rng(0)
    at = np.int32([rng.permutation(LANES + 2)[:LANES] for _ in range(TRIPS)]).ravel()
    x = sample(at.shape, F32)
    want = np.zeros(LANES, np.float32)
    for place, value in zip(at, x, strict=True):
        if place < LANES:
            want[place] = want[place] + value if adds else value
    assert_same(with_copies(body, [want], at, x), [want])


@pytest.mark.parametrize("in_place", [False, True])
def test_a_gather_in_a_loop_sees_earlier_stores(in_place):
    def body(at_ref, x_ref, o_ref):
        copy_all(x_ref, o_ref)

        @pl.loop(0, TRIPS * LANES, step=LANES)
        def _(i):
            o_ref[chunk(i)] = plsc.load_gather(o_ref if in_place else x_ref, [at_ref[chunk(i)]]) + 1

    x = sample((TRIPS * LANES,), I32)
    at = np.random.default_rng(0).integers(0, len(x), len(x), np.int32)
    want = x.copy()
    for i in range(0, len(x), LANES):
        want[i : i + LANES] = (want if in_place else x)[at[i : i + LANES]] + 1
    assert_same(with_copies(body, [x], at, x), [want])
