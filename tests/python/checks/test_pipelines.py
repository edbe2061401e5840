"""emit_pipeline is checked as a grid like any other."""

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import ROWS, attempt, build
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import HBM, TILE, like, ramp

pytestmark = [pytest.mark.every_jax, pytest.mark.filterwarnings("ignore:pltpu.emit_pipeline")]


def pipelined(body, grid, source, target, x, shape):
    def kernel(x_hbm, o_hbm):
        pltpu.emit_pipeline(body, grid=grid, in_specs=[source], out_specs=[target])(x_hbm, o_hbm)

    return lambda: build(kernel, like(shape), ins=[HBM], outs=HBM)(x)


def test_a_finding_has_the_authors_name_and_the_pipelines_point(faulty, expect):
    def body(tile_ref, doubled_ref):
        late = (pl.program_id(0) == 2) & (pl.program_id(1) == 1) & faulty
        doubled_ref[pl.ds(jnp.where(late, 8, 0), 8)] = tile_ref[...] * 2  # fault

    x, tile = ramp(32, 384), pl.BlockSpec(TILE, lambda i, j: (i, j))
    run = pipelined(body, (4, 3), tile, tile, x, x.shape)
    expect("out-of-bounds", run, x * 2, says="at pipeline point (2, 1)")
    text = "".join(map(str, attempt(run)[1]))
    assert "window_ref" not in text
    assert ("`doubled_ref` is an output of a pipeline, in VMEM, f32[8, 128]" in text) == faulty


def test_a_block_outside_its_array_is_cited_at_the_index_map(faulty, expect):
    def body(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(32, 128)
    shifted = pl.BlockSpec(TILE, lambda i: (i + int(faulty), 0))  # fault
    expect("out-of-bounds", pipelined(body, (4,), shifted, ROWS, x, x.shape), x)


def test_a_slot_does_not_keep_an_earlier_block(faulty, expect):
    def body(x_ref, o_ref):
        @pl.when((pl.program_id(0) < 2) | (not faulty))
        def _():
            o_ref[...] = jnp.zeros(TILE)

        o_ref[...] += x_ref[...]  # fault

    x = ramp(32, 128)
    expect("uninitialized", pipelined(body, (4,), ROWS, ROWS, x, x.shape), x, severity="warning")


def test_a_partly_written_block_is_cited_at_the_pipeline(faulty, expect):
    def body(x_ref, o_ref):
        rows = pl.ds(0, 4 if faulty else 8)
        o_ref[rows] = x_ref[rows]

    def kernel(x_hbm, o_hbm):
        pltpu.emit_pipeline(body, grid=(2,), in_specs=[ROWS], out_specs=ROWS)(x_hbm, o_hbm)  # fault

    x = ramp(16, 128)
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM)
    expect("uninitialized", lambda: call(x), x, severity="warning", says="does not fetch them")


def test_a_return_to_an_output_block(faulty, expect):
    order = (lambda k, i: (i, k)) if faulty else (lambda i, k: (i, k))

    def body(x_ref, o_ref):
        first = order(pl.program_id(0), pl.program_id(1))[1] == 0
        o_ref[...] = jnp.where(first, 0, o_ref[...]) + x_ref[...]

    x = ramp(24, 384)
    target = pl.BlockSpec(TILE, lambda *point: (order(*point)[0], 0))  # fault
    run = pipelined(body, (3, 3), pl.BlockSpec(TILE, order), target, x, (24, 128))
    expect("output-revisit", run, np.sum(x.reshape(24, 3, 128), 1), besides="uninitialized")
