"""Ops that move or combine a vector's elements, against plain JAX and NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    BF16,
    F32,
    I32,
    SMEM,
    assert_as_plain_jax,
    assert_same,
    in_kernel,
    ints,
    like,
    ramp,
    sample,
)

REARRANGEMENTS = [
    lambda x: x.swapaxes(0, -1),
    lambda x: jnp.moveaxis(x, 0, -1),
    lambda x: x.reshape(-1, x.shape[-1]),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x[..., x.shape[-1] // 2 :],
    lambda x: x[: x.shape[0] // 2 + 1],
    lambda x: x[-1] if x.ndim > 1 else x[None],
    lambda x: jnp.broadcast_to(x[..., None, :], (*x.shape[:-1], 2, x.shape[-1])),
    lambda x: jnp.concatenate([x, x + 1], 0),
    lambda x: jnp.concatenate([x[..., :1], x], -1),
    lambda x: x * 3 - lax.broadcasted_iota(I32, x.shape, x.ndim - 1).astype(x.dtype),
]


@given(
    dtype=st.sampled_from([jnp.int32, jnp.int16, jnp.int8]),
    steps=st.lists(st.sampled_from(REARRANGEMENTS), min_size=2, max_size=7),
)
@pytest.mark.usefixtures("without_rules")
def test_random_rearrangements(dtype, steps):
    def rearranged(x):
        for step in steps:
            x = step(x)
        return x

    x = sample((3, 10, 36), dtype)
    assert_same(in_kernel(rearranged, x), jax.jit(rearranged)(x))


@pytest.mark.every_jax
@pytest.mark.parametrize("dtype", [F32, I32])
def test_reductions(dtype):
    def reductions(x):
        axes = [0, 1, 2, (0, 2), (1, 2)]
        parts = [op(x, axis) for op in (jnp.sum, jnp.max, jnp.min) for axis in axes]
        return [*parts, x.sum().reshape(1, 1), x.swapaxes(1, 2).max(2), (x > 90).any(1)]

    assert_as_plain_jax(reductions, sample((3, 9, 200), jnp.int8).astype(dtype))


def test_a_bf16_maximum_and_a_nan():
    x = sample((16, 256), BF16)
    x[3, 77] = np.nan
    assert_as_plain_jax(lambda x: (x.max(0), x.min(1)), x)


@pytest.mark.parametrize("axis", [0, 1])
def test_argmax_and_argmin(axis):
    assert_as_plain_jax(lambda x: (x.argmax(axis), x.argmin(axis)), sample((24, 300), F32))


@pytest.mark.parametrize("axis", [0, 1])
def test_gather(axis):
    x = sample((8, 128), F32)
    picks = np.random.default_rng(0).integers(0, x.shape[axis], x.shape, np.int32)
    assert_as_plain_jax(lambda x, picks: jnp.take_along_axis(x, picks, axis), x, picks)


def test_roll():
    def rolls(x):
        return (
            pltpu.roll(x, 3, 0),
            pltpu.roll(x, 300, 1),
            pltpu.roll(x, 1, 1, stride=2, stride_axis=0),
        )

    x = ramp(8, 128)
    skewed = np.stack([np.roll(row, 1 + 2 * i) for i, row in enumerate(x)])
    assert_same(in_kernel(rolls, x), [np.roll(x, 3, 0), np.roll(x, 300, 1), skewed])


@pytest.mark.every_jax
@pytest.mark.parametrize("narrow", [jnp.uint16, jnp.uint8, jnp.uint4])
def test_bitcast_packs_rows(narrow):
    bits = jnp.iinfo(narrow).bits
    x = sample((2, 32, 128), narrow)
    parts = x.astype(np.uint32).reshape(2, -1, 32 // bits, 128)
    words = sum(parts[:, :, i] << (bits * i) for i in range(32 // bits))
    assert_same(in_kernel(lambda x: pltpu.bitcast(x, jnp.uint32), x), words)
    assert_same(in_kernel(lambda words: pltpu.bitcast(words, narrow), words), x)


def test_random_bits_follow_the_seed_and_are_balanced():
    def kernel(seeds, o_ref):
        for i in range(3):
            pltpu.prng_seed(seeds[i])
            o_ref[i] = pltpu.prng_random_bits((64, 128))
        o_ref[3] = pltpu.prng_random_bits((64, 128))

    bits = np.asarray(
        pl.pallas_call(kernel, like((4, 64, 128), I32), in_specs=[SMEM])(ints(7, 7, 8))
    )
    assert_same(bits[0], bits[1])
    assert len(np.unique(bits[1:])) >= 3 * 64 * 128 - 2
    ones = [(bits[1:] >> position & 1).mean() for position in range(32)]
    np.testing.assert_allclose(ones, 0.5, atol=0.015)


@pytest.mark.parametrize("sign", [1, -1])
def test_stochastic_rounding_is_unbiased(sign):
    x = np.full((128, 128), sign * (1 + 2.0**-9), np.float32)
    rounded = in_kernel(
        lambda x, bits: pltpu.stochastic_round(x, bits, target_dtype=BF16),
        x,
        sample(x.shape, jnp.uint32),
    )
    assert set(np.unique(rounded.astype(F32))) == {sign, sign * (1 + 2.0**-7)}
    assert np.mean(rounded != sign) == pytest.approx(0.25, abs=0.02)
