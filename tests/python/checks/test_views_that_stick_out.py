"""A view may stick out of its buffer and then be reshaped: only an access outside is a fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal

import smalti
from kernel_support import HBM, I32, SMEM, VMEM, ints, like, ramp

X = ramp(24, 128, dtype=np.int32)
SHAPES = [(1, 16, 128), (2, 8, 128), (4, 4, 128), (2, 2, 4, 128), (8, 256)]
# Of a view of 16 rows.
STARTS = [-11, -8, -3, 0, 9, 13, 16, 21]


def listed(start, shape):
    """The view's elements, with -1 for those outside."""
    padded = np.pad(X, ((16, 16), (0, 0)), constant_values=-1)
    return padded[16 + start : 32 + start].reshape(shape)


def view(ref, at, shape):
    return ref.at[pl.ds(at[0], 16)].reshape(shape)


def inside(at, shape):
    row = at[0] + jax.lax.broadcasted_iota(I32, (16, 128), 0)
    return (row * (23 - row)).reshape(shape) >= 0


def call(kernel, out, x_spec=VMEM):
    return jax.jit(pl.pallas_call(kernel, out, in_specs=[SMEM, x_spec]))


def assert_strays(run, *operands):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="out-of-bounds"):
        jax.block_until_ready(run(*operands))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_load_and_a_masked_store_reach_all_that_is_inside(shape):
    def kernel(at, x_ref, o_ref, loaded):
        loaded[...] = jnp.where(inside(at, shape), view(x_ref, at, shape)[...], -1)
        o_ref[...] = x_ref[...]
        own = view(o_ref, at, shape)
        pltpu.store(own, own[...] + 1000, mask=inside(at, shape))

    run = call(kernel, [X, like(shape, I32)])
    for start in STARTS:
        stored, loaded = run(ints(start), X)
        assert_array_equal(loaded, listed(start, shape))
        assert_array_equal(stored, X + 1000 * np.isin(X, listed(start, shape)))
    assert smalti.findings() == []


@pytest.mark.parametrize("by_dma", [False, True])
def test_a_slice_of_it_is_a_fault_just_if_it_leaves_the_buffer(by_dma):
    def kernel(at, x_ref, o_ref):
        part = view(x_ref, at, (2, 8, 128)).at[at[1]].reshape(2, 4, 128).at[at[2]]
        if by_dma:
            pltpu.sync_copy(part, o_ref)
        else:
            o_ref[...] = part[...]

    run = call(kernel, like((4, 128), I32), HBM if by_dma else VMEM)
    for start in (-11, -4, 13, 20):
        for index in np.ndindex(2, 2):
            want = listed(start, (2, 2, 4, 128))[index]
            if want.min() < 0:
                assert_strays(run, ints(start, *index), X)
            else:
                assert_array_equal(run(ints(start, *index), X), want)
    assert {finding.kind for finding in smalti.findings()} == {"out-of-bounds"}


def test_a_store_that_is_partly_outside_is_reported_or_else_clipped():
    def kernel(at, x_ref, o_ref):
        o_ref[...] = x_ref[...]
        view(o_ref, at, (4, 4, 128))[...] = o_ref[:16].reshape(4, 4, 128)

    assert_strays(call(kernel, X), ints(13), X)
    assert "index 24 of axis 0, which has 24 elements" in str(smalti.findings()[0])
    with smalti.options(checks="none"):
        assert_array_equal(call(kernel, X)(ints(13), X), np.concat([X[:13], X[:11]]))


def test_scalars():
    def kernel(at, x_ref, o_ref):
        o_ref[0] = view(x_ref, at, (4, 4, 128))[at[1], at[2], 5]

    run = jax.jit(pl.pallas_call(kernel, like((1,), I32), in_specs=[SMEM] * 2, out_specs=SMEM))
    assert run(ints(13, 2, 2), X) == X[23, 5]
    assert run(ints(-3, 0, 3), X) == X[0, 5]
    assert_strays(run, ints(13, 2, 3), X)
    assert_strays(run, ints(-3, 0, 2), X)
    assert {finding.kind for finding in smalti.findings()} == {"out-of-bounds"}
