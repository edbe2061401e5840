"""Grids, windows, scalar prefetch and aliasing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import F32, HBM, I32, SMEM, TILE, assert_same, ints, like, ramp, sample

pytestmark = pytest.mark.every_jax
ROWS = pl.BlockSpec(TILE, lambda i: (i, 0))


def copy(x_ref, o_ref):
    o_ref[...] = x_ref[...]


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 600)),
    block=st.tuples(
        st.sampled_from([None, 2]), st.sampled_from([8, 32]), st.sampled_from([128, 256])
    ),
    dtype=st.sampled_from([jnp.int32, jnp.int16, jnp.int8, jnp.int4]),
)
def test_edge_and_squeezed_blocks(shape, block, dtype):
    def kernel(x_ref, o_ref):
        o_ref[...] = (x_ref[...].astype(I32) + pl.program_id(1) - pl.program_id(2)).astype(dtype)

    x, spec = sample(shape, dtype), pl.BlockSpec(block, lambda *index: index)
    grid = tuple(pl.cdiv(size, each or 1) for size, each in zip(shape, block, strict=True))
    _, rows, columns = np.indices(shape)
    want = (x.astype(np.int64) + rows // block[1] - columns // block[2]).astype(dtype)
    assert_same(pl.pallas_call(kernel, x, grid=grid, in_specs=[spec], out_specs=spec)(x), want)


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_dynamic_grid(steps):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] + pl.num_programs(0).astype(F32)

    @jax.jit
    def call(steps, x):
        return pl.pallas_call(
            kernel, x, grid=(steps,), in_specs=[ROWS], out_specs=ROWS, input_output_aliases={0: 0}
        )(x)

    x = ramp(32, 128)
    want = np.concatenate([x[: 8 * steps] + steps, x[8 * steps :]])
    assert_same([call(steps, x), call(ints(steps), x)], [want, want])


def test_element_indexing_with_padding():
    def kernel(x_ref, o_ref):
        above = jnp.where(pl.program_id(0) > 0, x_ref[:8], 0)
        o_ref[...] = above + x_ref[8:]

    halo = pl.BlockSpec((pl.Element(16, (8, 0)), pl.Element(128)), lambda i: (8 * i, 0))
    x = ramp(32, 128)
    got = pl.pallas_call(kernel, x, grid=(4,), in_specs=[halo], out_specs=ROWS)(x)
    assert_same(got, x + np.pad(x, ((8, 0), (0, 0)))[:32])


def test_prefetched_scalars_choose_blocks():
    def kernel(order, scale, x_ref, o_ref):
        o_ref[...] = x_ref[...] * scale[order[pl.program_id(0)]]

    spec = pltpu.PrefetchScalarGridSpec(
        2,
        (3,),
        [pl.BlockSpec((None, *TILE), lambda i, order, _: (order[i], 0, 0))],
        pl.BlockSpec((None, *TILE), lambda i, *_: (2 - i, 0, 0)),
    )
    order, scale, x = ints(3, 0, 3), ramp(4) + 1, ramp(4, *TILE)
    got = pl.pallas_call(kernel, like((3, *TILE)), grid_spec=spec)(order, scale, x)
    assert_same(got, (x * scale[:, None, None])[order][::-1])


def test_a_write_to_an_input_lasts_until_the_next_fetch_and_stays_on_chip():
    def kernel(count, x_ref, o_ref):
        count[0] += 1
        x_ref[...] += 1
        o_ref[...] = x_ref[...] + 100 * count[0]

    spec = pltpu.PrefetchScalarGridSpec(
        1,
        (4,),
        [pl.BlockSpec(TILE, lambda i, _: (i // 2, 0))],
        pl.BlockSpec(TILE, lambda i, _: (i, 0)),
    )
    count, x = jnp.zeros(1, I32), jnp.zeros((16, 128), I32)
    got = pl.pallas_call(kernel, like((32, 128), I32), grid_spec=spec)(count, x)
    assert got[::8, 0].tolist() == [101, 202, 301, 402]
    assert not count.any()
    assert not x.any()


def test_a_dma_into_an_input_leaves_the_callers_array_alone():
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.ones_like(o_ref)
        pltpu.sync_copy(o_ref, x_ref.at[0])
        pltpu.sync_copy(x_ref.at[1], o_ref)

    x = jnp.asarray(ramp(2, *TILE))
    with smalti.options(accept="input-write in *: it is what is tested"):
        result = pl.pallas_call(kernel, like(), in_specs=[HBM])(x)
    assert_same([result, x], [ramp(2, *TILE)[1], ramp(2, *TILE)])


def test_an_aliased_output_may_be_revisited():
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 2

    spec = pl.BlockSpec(TILE, lambda _, j: (j, 0))
    x = ramp(32, 128)
    call = pl.pallas_call(
        kernel, x, grid=(3, 4), in_specs=[spec], out_specs=spec, input_output_aliases={0: 0}
    )
    assert_same(call(x), 8 * x)


def test_an_output_that_asks_for_it_is_fetched_again():
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.where(pl.program_id(0) == 0, 0, o_ref[...]) + x_ref[...]

    mode = pl.Buffered(1, revisit=pl.RevisitMode.ANY)
    out = pl.BlockSpec(TILE, lambda _, j: (j, 0), pipeline_mode=mode)
    terms = pl.BlockSpec((None, *TILE), lambda k, j: (k, j, 0))
    x = ramp(3, 20, 128)
    assert_same(
        pl.pallas_call(kernel, x[0], grid=(3, 3), in_specs=[terms], out_specs=out)(x), x.sum(0)
    )


def test_windows_in_smem():
    def kernel(x_ref, o_ref):
        o_ref[0, 0] = x_ref[1, 2] + x_ref[0, 0]

    rows = pl.BlockSpec((None, 2, 3), lambda i: (i, 0, 0), memory_space=pltpu.SMEM)
    out = pl.BlockSpec((None, 1, 1), lambda i: (i, 0, 0), memory_space=pltpu.SMEM)
    x = ramp(4, 2, 3)
    got = pl.pallas_call(kernel, like((4, 1, 1)), grid=(4,), in_specs=[rows], out_specs=out)(x)
    assert_same(got[:, 0, 0], x[:, 1, 2] + x[:, 0, 0])


def test_scratch_is_carried_between_steps():
    def kernel(step_ref, o_ref, total):
        total[0] = jnp.where(pl.program_id(0) == 0, 0, total[0]) + step_ref[pl.program_id(0)]
        o_ref[pl.program_id(0)] = total[0]

    x = ints(3, 1, 4, 1, 5)
    call = pl.pallas_call(
        kernel,
        x,
        grid=(5,),
        in_specs=[SMEM],
        out_specs=SMEM,
        scratch_shapes=[pltpu.SMEM((1,), I32)],
    )
    assert_same(call(x), x.cumsum(dtype=np.int32))


def test_booleans_cross_the_boundary():
    x = sample((16, 128), np.bool_)
    assert_same(pl.pallas_call(copy, x, grid=(2,), in_specs=[ROWS], out_specs=ROWS)(x), x)
