"""Plain JAX converts floats to integers as a kernel does."""

import jax.numpy as jnp
import numpy as np
import pytest

import smalti
from kernel_support import BF16, F32, assert_same, in_kernel

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize("source", [F32, BF16])
@pytest.mark.parametrize("target", [np.int8, np.uint16, np.int32])
def test_a_nan_gives_the_largest_integer(source, target):
    least, most = np.iinfo(target).min, np.iinfo(target).max
    x = np.tile(np.array([np.nan, -np.inf, np.inf, 2.5], source), (32, 32))
    expected = np.tile(np.array([most, least, most, 2], target), (32, 32))
    assert_same(jnp.asarray(x).astype(target), expected)
    if target != np.uint16:  # JAX has no such conversion for a TPU.
        assert_same(in_kernel(lambda x: x.astype(target), x), expected)
    with smalti.options(numerics="exact"):
        assert jnp.asarray(x).astype(target)[0, 0] == 0
