"""Where a TPU's answer is not NumPy's: ties, NaNs and subnormals. `exact` numerics keep NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from numpy.testing import assert_array_equal

import smalti
from kernel_support import BF16, F32, I32, SMEM, in_kernel, like

pytestmark = pytest.mark.usefixtures("without_rules")
ODD_BITS = [0x007FFFFF, 0x807FFFFF, 0x80000001, 0x7FC00001, 0x7F800001, 0xFF800001, 0xFFFFFFFF]


@pytest.fixture(params=["tpu", "rough", "exact"])
def as_tpu(request):
    with smalti.options(numerics=request.param):
        yield request.param != "exact"


def floats(shape):
    bits = np.random.default_rng(0).integers(0, 2**32, shape, np.uint32)
    bits.reshape(-1)[::3] = np.resize(ODD_BITS, bits.reshape(-1)[::3].shape)
    return bits.view(np.float32)


def canonical(x):
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(x), np.float32("nan"), np.where(abs(x) < 2.0**-126, x * 0, x))


def winner(row, extreme, extent):
    tied = np.flatnonzero(np.isnan(row) if np.isnan(row).any() else row == extreme(row))
    return min(tied, key=lambda i: (-(i % extent), i))


@pytest.mark.parametrize(
    ("shape", "axis", "extent"),
    [((20, 300), 1, 128), ((20, 300), 0, 8), ((300,), 0, 128), ((5, 8, 128), 0, 1)],
)
def test_ties(as_tpu, shape, axis, extent):
    values = np.float32([0.0, -0.0, 1, -1, np.nan])
    x = np.random.default_rng(0).choice(values, shape, p=[0.45, 0.45, 0.047, 0.047, 0.006])
    got = in_kernel(lambda x: (x.argmax(axis, keepdims=True), x.argmin(axis, keepdims=True)), x)
    for indices, extreme, first in zip(got, (np.max, np.min), (np.argmax, np.argmin), strict=True):
        want = np.apply_along_axis(winner, axis, x, extreme, extent) if as_tpu else first(x, axis)
        assert_array_equal(indices.squeeze(axis), want)


@pytest.mark.parametrize("source", [F32, BF16])
def test_nan_to_integer(as_tpu, source):
    x = np.resize(np.array([np.nan, -np.nan, 2.5], source), (3, 131))
    targets = [I32, jnp.uint32, jnp.int16, jnp.int8, jnp.uint8]
    for got in in_kernel(lambda x: [x.astype(each) for each in targets], x):
        assert_array_equal(got, np.where(x == 2.5, 2, np.iinfo(got.dtype).max if as_tpu else 0))


@pytest.mark.parametrize("dtype", [BF16, jnp.float16, jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_narrowing(as_tpu, dtype):
    x, word = floats((9, 131)), f"u{np.dtype(dtype).itemsize}"
    with np.errstate(invalid="ignore", over="ignore"):
        want = (canonical(x) if as_tpu else x).astype(dtype)
    # One is rounded as it is stored, and the other within a chain.
    stored = in_kernel(lambda x: x.astype(dtype), x)
    chained = in_kernel(lambda x: lax.bitcast_convert_type(x.astype(dtype), word), x)
    compared = as_tpu | ~np.isnan(x)
    for got in (stored, chained):
        assert_array_equal(got.view(word)[compared], want.view(word)[compared])


def test_scalars_and_constants(as_tpu):
    def kernel(x_ref, integers, rounded):
        for i in range(len(x)):
            integers[i] = x_ref[i].astype(I32)
            rounded[i] = x_ref[i].astype(BF16).astype(F32)
        integers[len(x)] = jnp.full((8, 128), np.nan).astype(I32).max()

    x = np.uint32(ODD_BITS).view(np.float32)
    outs = [like((len(x) + 1,), I32), jax.typeof(x)]
    integers, rounded = pl.pallas_call(kernel, outs, in_specs=[SMEM], out_specs=[SMEM] * 2)(x)
    assert_array_equal(integers, np.append(np.isnan(x), True) * (2**31 - 1) * as_tpu)
    want = canonical(x) if as_tpu else x[:3].astype(BF16).astype(np.float32)
    assert_array_equal(np.asarray(rounded).view("u4")[: len(want)], want.view("u4"))
