"""Values that Mosaic leaves unspecified are undefined."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import I32, TILE, assert_same, in_kernel, like, ramp

GATHERS_WRAP = jax.__version_info__ < (0, 12, 2)
unless_gathers_wrap = pytest.mark.skipif(GATHERS_WRAP, reason="Mosaic wraps the index")


def test_random_bits_without_a_seed(faulty, expect):
    def kernel(o_ref):
        if not faulty:
            pl.when(pl.program_id(0) == 0)(lambda: pltpu.prng_seed(1))
        bits = pltpu.prng_random_bits(TILE).astype(I32)  # fault
        o_ref[...] = (bits | 1 != 0).astype(I32)

    run = pl.pallas_call(kernel, like(TILE, I32), grid=(2,))
    expect("uninitialized", run, np.ones(TILE, np.int32), severity="warning", says="prng_seed")


def test_unseeded_bits_that_are_discarded():
    x = ramp(*TILE, dtype=np.int32)
    assert_same(
        in_kernel(lambda x: jnp.where(x >= 0, x, pltpu.prng_random_bits(TILE).astype(I32)), x), x
    )
    assert smalti.findings() == []


@unless_gathers_wrap
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("stray", [128, -200])
def test_a_stray_gather(faulty, expect, axis, stray):
    def kernel(x_ref, at_ref, o_ref):
        got = jnp.take_along_axis(x_ref[...], at_ref[...], axis)  # fault
        o_ref[...] = got if faulty else jnp.where(at_ref[...] == stray, 0, got)

    x, at = ramp(*TILE), np.ones(TILE, np.int32)
    want = np.take_along_axis(x, at, axis)
    at[2, 3], want[2, 3] = stray, 0
    says = "1 of the array's 1024 elements"
    expect("out-of-bounds", lambda: pl.pallas_call(kernel, x)(x, at), want, says=says)


@pytest.mark.every_jax
@pytest.mark.skipif(not GATHERS_WRAP, reason="Mosaic leaves the value unspecified")
def test_older_releases_wrap_a_stray_gather():
    x = ramp(*TILE)
    got = in_kernel(lambda x, at: jnp.take_along_axis(x, at, 1), x, np.full(TILE, 130, np.int32))
    assert_same(got, x[:, [2] * 128])
    assert smalti.findings() == []
