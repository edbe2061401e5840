"""Results do not depend on the number of threads. The blocks are large enough to use them."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import F32, I32, assert_same, in_kernel, sample
from smalti import _native

BLOCK = (128, 512)
ROWS = pl.BlockSpec(BLOCK, lambda i: (i, 0))
PARALLEL = pltpu.CompilerParams(dimension_semantics=("parallel",))


@pytest.fixture(params=[1, 2, 5], autouse=True)
def threads(request):
    with smalti.options(threads=request.param):
        yield request.param


@pytest.mark.parametrize("checks", ["all", "none"])
def test_scratch_carried_along_a_parallel_axis(checks):
    def kernel(x_ref, o_ref, total):
        total[...] = jnp.where(pl.program_id(0) == 0, 0, total[...]) + x_ref[...]
        o_ref[...] = total[...]

    x = sample((8 * 128, 512), I32)
    call = pl.pallas_call(
        kernel,
        x,
        grid=(8,),
        in_specs=[ROWS],
        out_specs=ROWS,
        scratch_shapes=[pltpu.VMEM(BLOCK, I32)],
        compiler_params=PARALLEL,
    )
    with smalti.options(checks=checks):
        assert_same(call(x), x.reshape(8, *BLOCK).cumsum(0, np.int32).reshape(x.shape))


def test_scratch_that_starts_as_zeros_is_carried_too():
    def kernel(x_ref, o_ref, total):
        total[...] += x_ref[...]
        o_ref[...] = total[...]

    x = sample((8 * 128, 512), I32)
    call = pl.pallas_call(
        kernel,
        x,
        grid=(8,),
        in_specs=[ROWS],
        out_specs=ROWS,
        scratch_shapes=[pltpu.VMEM(BLOCK, I32)],
        interpret=pltpu.InterpretParams(uninitialized_memory="zero"),
    )
    assert_same(call(x), x.reshape(8, *BLOCK).cumsum(0, np.int32).reshape(x.shape))


@pytest.mark.parametrize("checks", ["all", "none"])
def test_a_carried_scalar_that_only_decides_a_branch(checks):
    def kernel(x_ref, o_ref, seen):
        seen[0] = jnp.where(pl.program_id(0) == 0, 0, seen[0]) + 1
        o_ref[...] = x_ref[...]

        @pl.when(seen[0] == 6)
        def _():
            o_ref[...] = -x_ref[...]

    x = sample((8 * 128, 512), F32)
    call = pl.pallas_call(
        kernel,
        x,
        grid=(8,),
        in_specs=[ROWS],
        out_specs=ROWS,
        scratch_shapes=[pltpu.SMEM((1,), I32)],
        compiler_params=PARALLEL,
    )
    with smalti.options(checks=checks):
        assert_same(call(x), np.where(np.arange(8 * 128)[:, None] // 128 == 5, -x, x))


def test_steps_of_a_parallel_axis_that_share_an_output_block():
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.where(pl.program_id(0) % 4 == 0, 0, o_ref[...]) + x_ref[...]

    x = sample((12 * 128, 512), I32)
    want = x.reshape(3, 4, *BLOCK).sum(1, np.int32).reshape(-1, 512)
    shared = pl.BlockSpec(BLOCK, lambda i: (i // 4, 0))
    assert_same(
        pl.pallas_call(
            kernel, want, grid=(12,), in_specs=[ROWS], out_specs=shared, compiler_params=PARALLEL
        )(x),
        want,
    )


@pytest.mark.parametrize("shape", [(300, 256, 70), (70, 256, 600)])
def test_one_large_matmul(shape):
    m, k, n = shape
    x, y = sample((m, k), jnp.int8).astype(F32), sample((k, n), jnp.int8, 1).astype(F32)
    assert_same(in_kernel(jnp.dot, x, y), x @ y)


def test_a_parallel_grid_is_shared_among_the_threads(threads):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] + 1

    x = sample((8 * 128, 512), I32)
    call = pl.pallas_call(
        kernel, x, grid=(8,), in_specs=[ROWS], out_specs=ROWS, compiler_params=PARALLEL
    )
    for _ in range(2):
        before = _native.parts_run_split()
        assert_same(call(x), x + 1)
        assert _native.parts_run_split() - before == (8 if threads > 1 else 0)


@pytest.mark.parametrize("shape", [(523, 1000), (3, 70_001), (7, 300, 128)])
def test_a_long_chain_with_broadcasts_and_a_row_sum(shape):
    def function(x, row, column):
        mixed = (x ^ row) * 3 + (column >> 2)
        return mixed, (mixed & 255).sum(-1, keepdims=True, dtype=np.int32)

    x = sample(shape, I32)
    arrays = x, sample((1, shape[-1]), I32, seed=1), x[..., :1] + 7
    assert_same(in_kernel(function, *arrays), function(*arrays))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2)])
def test_a_large_reduction_is_shared(axes):
    x = (sample((9, 24, 2176), I32) % 100).astype(F32)
    assert_same(in_kernel(lambda x: x.sum(axes), x), x.sum(axes))


def test_large_repacks_and_concatenations_are_shared():
    def kernel(x_ref, viewed_ref, cast_ref, joined_ref):
        viewed_ref[...] = x_ref.bitcast(I32)[pl.ds(1, 1568, 2), :]
        cast_ref[...] = pltpu.bitcast(x_ref[...], I32)
        joined_ref[...] = jnp.concatenate([x_ref[...] + 1, x_ref[...]], axis=1)

    x = sample((6272, 128), jnp.int16)
    words = np.stack([x[0::2], x[1::2]], -1).view(np.int32)[..., 0]
    want = words[1::2], words, np.concatenate([x + 1, x], axis=1)
    assert_same(pl.pallas_call(kernel, want)(x), want)
