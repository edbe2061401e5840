"""Matmuls, against NumPy in float64."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

import smalti
from kernel_support import BF16, F32, I32, assert_same, in_kernel, like, sample


def rounded(x):
    return x.astype(BF16).astype(np.float64)


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.every_jax
@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(
    ("lhs", "rhs", "dimensions"),
    [
        ("mk", "kn", (((1,), (0,)), ((), ()))),
        ("mk", "nk", (((1,), (1,)), ((), ()))),
        ("km", "kn", (((0,), (0,)), ((), ()))),
        ("bmk", "bnk", (((2,), (2,)), ((0,), (0,)))),
        ("mbk", "kbn", (((2,), (0,)), ((1,), (1,)))),
        ("bkm", "kn", (((1,), (0,)), ((), ()))),
    ],
)
def test_default_precision_rounds_operands_to_bf16(dtype, lhs, rhs, dimensions):
    sizes = {"b": 3, "m": 37, "k": 300, "n": 130}
    x, y = (sample([sizes[axis] for axis in axes], dtype, i) for i, axes in enumerate([lhs, rhs]))
    got = in_kernel(
        lambda x, y: lax.dot_general(x, y, dimensions, preferred_element_type=F32), x, y
    )
    result = "bmn" if "b" in lhs else "mn"
    assert error(got, np.einsum(f"{lhs},{rhs}->{result}", rounded(x), rounded(y))) < 1e-6


@pytest.mark.parametrize(
    ("precision", "numerics", "least", "most"),
    [
        ("default", "tpu", 1e-3, 4e-3),
        ("high", "tpu", 1e-6, 3e-5),
        ("highest", "tpu", 0, 1e-6),
        ("default", "exact", 0, 1e-6),
    ],
)
def test_precisions(precision, numerics, least, most):
    x, y = sample((16, 256), F32), sample((256, 128), F32, 1)
    with smalti.options(numerics=numerics):
        got = in_kernel(lambda x, y: jnp.dot(x, y, precision=precision), x, y)
    assert least <= error(got, x.astype(np.float64) @ y) < most


@pytest.mark.parametrize("rhs_shape", [(256,), (1, 256)])
def test_a_single_vector_stays_f32(rhs_shape):
    x, y = sample((16, 256), F32), sample(rhs_shape, F32, 1)
    got = in_kernel(lambda x, y: lax.dot_general(x, y, (((1,), (y.ndim - 1,)), ((), ()))), x, y)
    assert error(got, x.astype(np.float64) @ y.T) < 1e-6


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.int4])
def test_integers(dtype):
    x, y = sample((40, 256), dtype), sample((256, 136), dtype, 1)
    got = in_kernel(lambda x, y: jnp.dot(x, y, preferred_element_type=I32), x, y)
    assert_same(got, x.astype(np.int32) @ y.astype(np.int32))


def test_a_blocked_kernel_equals_the_plain_dot_bit_for_bit():
    def kernel(x_ref, y_ref, o_ref):
        @pl.when(pl.program_id(1) == 0)
        def _():
            o_ref[...] = jnp.zeros_like(o_ref)

        o_ref[...] += x_ref[...] @ y_ref[...]

    x, y = sample((256, 512), F32), sample((512, 256), F32, 1)
    specs = [
        pl.BlockSpec((64, 128), lambda i, k: (i, k)),
        pl.BlockSpec((128, 256), lambda i, k: (k, 0)),
    ]
    out = pl.BlockSpec((64, 256), lambda i, k: (i, 0))
    got = pl.pallas_call(kernel, like((256, 256)), grid=(4, 4), in_specs=specs, out_specs=out)(x, y)
    assert_same(got, jnp.dot(x, y))
    assert error(np.asarray(got), rounded(x) @ rounded(y)) < 1e-6


def test_integers_with_a_float_result(emulate):
    a, b = sample((32, 128), np.int8), sample((128, 128), np.int8, seed=1)
    with emulate("7x"):
        got = in_kernel(lambda a, b: lax.dot(a, b, preferred_element_type=jnp.float32), a, b)
    assert_same(got, (a.astype(int) @ b.astype(int)).astype(np.float32))


@pytest.mark.parametrize("dtype", [F32, BF16, jnp.int8])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "columns"), [(100, 256), (128, 130), (1, 1), (37, 255)])
def test_padding_in_the_last_rows_and_columns_leaves_the_rest(rows, columns, threads, dtype):
    wide = I32 if dtype == jnp.int8 else F32

    def kernel(a_ref, b_ref, o_ref):
        o_ref[...] = jnp.dot(a_ref[...], b_ref[...], preferred_element_type=wide)

    def block(*shape):
        return pl.BlockSpec(shape, lambda _: (0, 0))

    a, b = sample((rows, 256), I32) % 9 - 4, sample((256, columns), I32, 1) % 9 - 4
    specs = {"in_specs": [block(128, 256), block(256, 256)], "out_specs": block(128, 256)}
    call = pl.pallas_call(kernel, like((rows, columns), wide), grid=(1,), **specs)
    with smalti.options(threads=threads):
        assert_same(call(a.astype(dtype), b.astype(dtype)), (a @ b).astype(wide))
