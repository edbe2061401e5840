"""Untrue promises of `pltpu.annotate` and `plsc.parallel_loop`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import X, build, silent, vmem
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

from kernel_support import I32, assert_same, like
from sparse_support import LANES, with_copies

KIND = "false-assumption"
COUNT = np.arange(4 * LANES, dtype=np.int32)


@pytest.mark.parametrize("through_the_promise", [False, True])
def test_a_store_to_what_is_loaded_as_no_store(faulty, expect, through_the_promise):
    def kernel(x_ref, o_ref, buf):
        pltpu.sync_copy(x_ref, buf.at[:8])
        promised = pltpu.annotate(buf.at[:8], no_store=True)
        wrong = promised if through_the_promise else buf.at[:8]
        (wrong if faulty else buf.at[8:])[...] = x_ref[...]  # fault
        o_ref[...] = promised[...]

    expect(KIND, lambda: build(kernel, scratch=[vmem(16, 128)])(X), X, says="`no_store`")


def test_a_load_that_must_follow_a_store(faulty, expect):
    def kernel(x_ref, o_ref, buf):
        buf[:8] = x_ref[...]
        loose = pltpu.annotate(buf, no_hazard_no_deps=True)
        loose[8:] = x_ref[...]  # fault
        o_ref[...] = loose[8:] if faulty else loose[:8]  # fault

    expect(KIND, lambda: build(kernel, scratch=[vmem(16, 128)])(X), X, says="must follow a store")


def on_a_subcore(body):
    return lambda: jax.jit(lambda x: with_copies(body, [like(x.shape, I32)], x)[0])(COUNT)


def chunk(start):
    return pl.ds(start, LANES)


def test_an_iteration_loads_what_the_one_before_stores(faulty, expect):
    def body(x_ref, o_ref):
        o_ref[chunk(0)] = x_ref[chunk(0)]
        loop = plsc.parallel_loop if faulty else lambda *bounds: pl.loop(*bounds[:2], step=LANES)

        @loop(LANES, len(COUNT), LANES)
        def _(i):
            before = o_ref[chunk(i - LANES)]  # fault
            o_ref[chunk(i)] = before + LANES  # fault

    expect(KIND, on_a_subcore(body), COUNT, says="loads elements of")


def test_an_iteration_overwrites_what_the_one_before_loads(faulty, expect):
    def body(x_ref, o_ref):
        @plsc.parallel_loop(0, len(COUNT), LANES)
        def _(i):
            o_ref[chunk(i)] = x_ref[chunk((i + LANES * faulty) % len(COUNT))]  # fault
            x_ref[chunk(i)] = jnp.zeros(LANES, I32)  # fault

    expect(KIND, on_a_subcore(body), COUNT, says="that another loads")


def test_iterations_store_to_one_place(faulty, expect):
    def body(x_ref, o_ref):
        @plsc.parallel_loop(0, len(COUNT), LANES)
        def _(i):
            o_ref[chunk(i)] = x_ref[chunk(i)]
            o_ref[chunk(0)] = x_ref[chunk(i)]  # fault

        if not faulty:
            o_ref[chunk(0)] = x_ref[chunk(0)]

    expect(KIND, on_a_subcore(body), COUNT, says="that another stores")


def test_iterations_far_apart_in_a_loop_of_unknown_length(faulty, expect):
    x = np.arange(64 * LANES, dtype=np.int32)

    def body(x_ref, o_ref):
        pl.loop(0, len(x), step=LANES)(lambda i: o_ref.at[chunk(i)].set(x_ref[chunk(i)]))
        end = (x_ref[chunk(0)][1] * 32 + faulty) * LANES

        @plsc.parallel_loop(0, end, LANES)
        def _(i):
            o_ref[chunk(i + (32 - faulty) * LANES)] = o_ref[chunk(i)]  # fault

    expect(KIND, lambda: with_copies(body, [x], x), [np.tile(x[: 32 * LANES], 2)])


def test_iterations_scatter_to_one_place(faulty, expect):
    def body(x_ref, o_ref):
        @plsc.parallel_loop(0, len(COUNT), LANES)
        def _(i):
            x = x_ref[chunk(i)]
            plsc.store_scatter(o_ref, [x & (LANES - 1) if faulty else x], x)  # fault

    expect(KIND, on_a_subcore(body), COUNT, says="that another stores", besides="uninitialized")


@silent
def test_adds_may_come_in_any_order_and_a_later_loop_may_read_them():
    def body(x_ref, o_ref):
        o_ref[chunk(0)] = jnp.zeros(LANES, I32)
        plsc.parallel_loop(0, len(COUNT), LANES)(
            lambda i: plsc.addupdate(o_ref.at[chunk(0)], x_ref[chunk(i)])
        )
        plsc.parallel_loop(LANES, len(COUNT), LANES)(
            lambda i: o_ref.at[chunk(i)].set(o_ref[chunk(0)])
        )

    assert_same(on_a_subcore(body)(), np.tile(COUNT.reshape(4, -1).sum(0, dtype=np.int32), 4))
