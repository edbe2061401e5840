"""Grids that return to an output block."""

import jax.numpy as jnp
import numpy as np
from check_support import (
    X,
    build,
)
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    TILE,
    ints,
    like,
    ramp,
)

KIND = "output-revisit"


def test_reduction_axis_outermost(faulty, expect):
    def order(i, j):
        return (i, j) if faulty else (j, i)

    def kernel(x_ref, o_ref):
        term, _ = order(pl.program_id(0), pl.program_id(1))

        @pl.when(term == 0)
        def _():
            o_ref[...] = jnp.zeros_like(o_ref)

        o_ref[...] += x_ref[...]

    x = ramp(3, 32, 128)
    terms = pl.BlockSpec((None, *TILE), lambda i, j: (*order(i, j), 0))
    sums = pl.BlockSpec(TILE, lambda i, j: (order(i, j)[1], 0))  # fault
    call = build(kernel, like((32, 128)), grid=order(3, 4), ins=[terms], outs=sums)
    expect(KIND, lambda: call(x), x.sum(0))


def test_unsorted_table(faulty, expect):
    def kernel(table_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]

    picked = pl.BlockSpec(TILE, lambda i, table_ref: (table_ref[i], 0))  # fault
    spec = pltpu.PrefetchScalarGridSpec(1, (3,), out_specs=picked)
    call = pl.pallas_call(kernel, like((16, 128)), grid_spec=spec)
    table = ints(1, 0, 1) if faulty else ints(1, 1, 0)
    expect(KIND, lambda: call(table, X), np.tile(X, (2, 1)), report=True)


def test_an_aliased_output_may_be_revisited(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.ones_like(o_ref)

    x = ramp(16, 128)
    block = pl.BlockSpec(TILE, lambda i, j: (j, 0))  # fault
    aliases = {} if faulty else {0: 0}
    specs = {"grid": (2, 2), "ins": [block], "outs": block}
    call = build(kernel, like(x.shape), **specs, input_output_aliases=aliases)
    expect(KIND, lambda: call(x), np.ones_like(x))


def test_revisit_mode_any_fetches_the_block_again(faulty, expect):
    def kernel(x_ref, o_ref):
        pl.when(pl.program_id(0) < 2)(lambda: o_ref.set(jnp.zeros(TILE)))
        o_ref[...] += x_ref[...]

    mode = None if faulty else pl.Buffered(1, revisit=pl.RevisitMode.ANY)
    block = pl.BlockSpec(TILE, lambda i: (i % 2, 0), pipeline_mode=mode)  # fault
    call = build(kernel, like((16, 128)), grid=(4,), outs=block)
    expect(KIND, lambda: call(X), np.tile(X * 2, (2, 1)))
