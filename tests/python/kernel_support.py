"""Shorthands for tests that run small kernels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

F32, BF16, I32 = jnp.float32, jnp.bfloat16, jnp.int32
HBM = pl.BlockSpec(memory_space=pl.ANY)
SMEM = pl.BlockSpec(memory_space=pltpu.SMEM)
VMEM = pl.BlockSpec(memory_space=pltpu.VMEM)
DMA = pltpu.SemaphoreType.DMA
TILE = (8, 128)


def like(shape=TILE, dtype=F32):
    return jax.ShapeDtypeStruct(shape, dtype)


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int32)


def sample(shape, dtype, seed=0):
    """Normal floats, or integers from the whole of their range."""
    rng = np.random.default_rng(seed)
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)
    return rng.standard_normal(shape, np.float32).astype(dtype)


def in_kernel(function, *arrays):
    """Applies a function of whole arrays inside a kernel."""

    def kernel(*refs):
        results = function(*(ref[...] for ref in refs[: len(arrays)]))
        for ref, result in zip(refs[len(arrays) :], jax.tree.leaves(results), strict=True):
            ref[...] = result

    return jax.device_get(pl.pallas_call(kernel, jax.eval_shape(function, *arrays))(*arrays))


def assert_same(got, want):
    """Equal in type, shape and value. NaNs are equal, and so are both zeros."""
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_array_equal(one.astype(np.float64), other.astype(np.float64))


def assert_as_plain_jax(function, *arrays):
    """Of dots and transcendentals this shows only that both agree: Smalti computes both."""
    assert_same(in_kernel(function, *arrays), function(*map(jnp.asarray, arrays)))


def tensor_core_mesh(**options):
    make = getattr(pltpu, "create_tensorcore_mesh", None)  # Before JAX 0.12.
    return make("core", **options) if make else pltpu.TensorCoreMesh(axis_name="core", **options)
