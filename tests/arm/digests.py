"""Prints a digest of each of many kernels' results, for two machines to compare."""

import functools
import hashlib

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

import smalti

RANDOM = np.random.default_rng(0)
EDGES = np.float32(
    [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-40, -1e-40, 1.2e-38, 3e38, 2**31, 0.5]
)
UNARY = (
    jnp.exp,
    jnp.log,
    jnp.tanh,
    jnp.sin,
    jnp.cos,
    jnp.tan,
    jnp.sqrt,
    lax.rsqrt,
    jnp.round,
    jnp.log1p,
    jnp.sign,
)
BINARY = (lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.min, lax.pow, lax.rem)


def normal(*shape, dtype=np.float32):
    return (RANDOM.integers(-(2**23), 2**23, shape) / 2**21).astype(dtype)


def with_edges(x, *, down=False):
    """Two of these, one of them `down`, have every pair of edge cases."""
    x[: len(EDGES), : len(EDGES)] = EDGES[:, None] if down else EDGES
    return x


def in_kernel(function, *args):
    def kernel(*refs):
        refs[-1][...] = function(*(ref[...] for ref in refs[:-1]))

    return pl.pallas_call(kernel, jax.eval_shape(function, *args))(*args)


def random_bits():
    def kernel(o_ref):
        pltpu.prng_seed(7)
        o_ref[...] = pltpu.prng_random_bits(o_ref.shape).astype(jnp.int32)

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct((16, 128), jnp.int32))()


def cases():
    x, y = with_edges(normal(32, 256)), with_edges(normal(32, 256), down=True)
    for function in UNARY:
        yield function.__name__, in_kernel(function, x)
    for function in BINARY:
        yield function.__name__, in_kernel(function, x, y)
    for dtype in (jnp.bfloat16, jnp.float8_e4m3fn, jnp.int32, jnp.int8):
        yield f"to {dtype.__name__}", in_kernel(lambda x, dtype=dtype: x.astype(dtype), x)
    for function in (jnp.sum, jnp.max):
        for axis in (0, 1):
            reduce = functools.partial(function, axis=axis, keepdims=True)
            yield f"{function.__name__} over {axis}", in_kernel(reduce, x)
    for dtype, result in ((np.float32, "f4"), (ml_dtypes.bfloat16, "f4"), (np.int8, "i4")):
        dot = functools.partial(jnp.dot, preferred_element_type=result)
        a, b = normal(64, 384, dtype=dtype), normal(384, 256, dtype=dtype)
        yield f"dot of {dtype.__name__}", in_kernel(dot, a, b)
    # The sign of a NaN that a sum makes is the CPU's.
    yield "dot of edges", np.nan_to_num(in_kernel(lambda a, b: a @ b.T, x, y), nan=0.125)
    yield (
        "highest dot",
        in_kernel(functools.partial(jnp.dot, precision="highest"), normal(8, 32), y),
    )
    yield "random bits", random_bits()
    yield "attention", flash_attention(*(normal(1, 2, 256, 128) for _ in range(3)), causal=True)


for numerics in ("tpu", "exact"):
    with smalti.options(numerics=numerics, checks="none"):
        for name, result in cases():
            print(f"{numerics} {name}: {hashlib.sha256(np.asarray(result).tobytes()).hexdigest()}")
