"""Loads, stores and views."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    BF16,
    F32,
    HBM,
    I32,
    SMEM,
    TILE,
    VMEM,
    assert_same,
    ints,
    like,
    ramp,
    sample,
)


def packed(x):
    """Rows of 16-bit elements as rows of words."""
    halves = x.view(np.uint16).astype(np.uint32)
    return halves[..., 0::2, :] | halves[..., 1::2, :] << 16


@pytest.mark.every_jax
def test_strided_and_dynamic_accesses():
    def kernel(at, x_ref, o_ref):
        o_ref[...] = x_ref[0]
        o_ref[pl.ds(at[0], 5, stride=3), :] = x_ref[at[1], pl.ds(2, 5, stride=2), :] * 2

    x = ramp(3, 16, 128)
    want = x[0].copy()
    want[1::3] = x[2, 2:12:2] * 2
    assert_same(pl.pallas_call(kernel, want, in_specs=[SMEM, VMEM])(ints(1, 2), x), want)


@pytest.mark.parametrize("density", [0.0, 0.02, 0.5])
def test_a_masked_store_keeps_the_rest(density):
    def kernel(x_ref, mask_ref, o_ref):
        o_ref[...] = x_ref[...]
        pltpu.store(o_ref, -x_ref[...], mask=mask_ref[...])

    x, mask = ramp(16, 256), np.random.default_rng(0).random((16, 256)) < density
    assert_same(pl.pallas_call(kernel, x)(x, mask), np.where(mask, -x, x))


ACCESS = st.tuples(st.integers(0, 8), st.sampled_from([0, 128]))
EDITS = [
    lambda a, _: a,
    lambda a, b: a + b,
    lambda a, b: a.T.T - b[:1],
    lambda a, b: b * 2 + a[:, :1],
]


@given(
    st.lists(
        st.tuples(ACCESS, ACCESS, st.sampled_from(EDITS), st.integers(0, 9)), min_size=1, max_size=8
    )
)
def test_a_loaded_value_is_not_changed_by_later_stores(steps):
    def edit(ref, load):
        def at(row, column):
            return slice(row, row + 8), slice(column, column + 128)

        values = [load(at(0, 0))]
        for source, target, combine, earlier in steps:
            values.append(load(at(*source)))
            ref[at(*target)] = combine(values[-1], values[earlier % len(values)])
        ref[at(8, 0)] = values[len(values) // 2]

    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]
        edit(o_ref, lambda index: o_ref[index])

    x = sample((16, 256), I32)
    want = x.copy()
    edit(want, lambda index: want[index].copy())
    assert_same(pl.pallas_call(kernel, x)(x), want)


def test_a_block_transposed_onto_itself():
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]
        o_ref[...] = o_ref[...].T + o_ref[...] * 2
        o_ref[...] = o_ref[...].T

    x = ramp(128, 128)
    assert_same(pl.pallas_call(kernel, x)(x), (x.T + x * 2).T)


@pytest.mark.every_jax
def test_nested_views():
    def kernel(at, x_ref, o_ref):
        inner = x_ref.at[at[0]].at[pl.ds(1, 2)].reshape(32, 128).at[pl.ds(at[1], 16)]
        o_ref[...] = inner[8:]

    x = ramp(2, 4, 16, 128)
    got = pl.pallas_call(kernel, like(), in_specs=[SMEM, VMEM])(ints(1, 8), x)
    assert_same(got, x[1, 1:3].reshape(32, 128)[16:24])


@pytest.mark.every_jax
def test_a_wider_view_packs_rows():
    def kernel(x_ref, words_ref, back_ref):
        view = x_ref.at[1].bitcast(jnp.uint32).reshape(16, 128)
        words_ref[...] = view[pl.ds(1, 8, stride=2), :]
        back_ref.bitcast(jnp.uint32)[...] = view[...]

    x = sample((2, 2, 16, 128), BF16)
    words, back = pl.pallas_call(kernel, [like(TILE, jnp.uint32), like((32, 128), BF16)])(x)
    assert_same([words, back], [packed(x[1]).reshape(16, 128)[1::2], x[1].reshape(32, 128)])


def test_a_narrower_view_splits_rows():
    def kernel(x_ref, halves_ref, edited_ref):
        halves_ref[...] = x_ref.bitcast(jnp.uint16)[1, 3:11, 128:]
        edited_ref[...] = x_ref[...]
        edited_ref.bitcast(jnp.uint16)[0, 5:6] = jnp.zeros((1, 256), jnp.uint16)

    halves = sample((2, 16, 256), jnp.uint16)
    got = pl.pallas_call(kernel, [like(TILE, jnp.uint16), packed(halves)])(packed(halves))
    edited = halves.copy()
    edited[0, 5] = 0
    assert_same(got, [halves[1, 3:11, 128:], packed(edited)])


def test_a_dma_from_a_wider_view_of_part_of_an_array():
    def kernel(x_ref, o_ref):
        pltpu.sync_copy(x_ref.at[1, :, 128:].bitcast(jnp.uint32).at[8:], o_ref)

    x = sample((2, 32, 256), jnp.uint16)
    assert_same(
        pl.pallas_call(kernel, like(TILE, jnp.uint32), in_specs=[HBM])(x), packed(x)[1, 8:, 128:]
    )


def test_a_value_outlives_its_scoped_buffer():
    def kernel(x_ref, o_ref):
        def through(amount):
            def body(buffer):
                buffer[...] = x_ref[...] + amount
                return buffer[...]

            return pl.run_scoped(body, pltpu.VMEM(TILE, F32))

        o_ref[...] = through(1) * through(2)

    x = ramp(*TILE)
    assert_same(pl.pallas_call(kernel, x)(x), (x + 1) * (x + 2))
