"""Elementwise ops on vectors and scalars, against plain JAX and NumPy."""

import itertools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import (
    BF16,
    F32,
    I32,
    SMEM,
    assert_as_plain_jax,
    assert_same,
    in_kernel,
    like,
    sample,
)

SHAPE = (9, 130)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
INTEGERS = [jnp.int32, jnp.uint32, jnp.int16, jnp.uint16, jnp.int8, jnp.uint8]
FLOATS = [F32, BF16, jnp.float16, jnp.float8_e4m3fn, jnp.float8_e5m2]


def integer_ops(x, y):
    shift = y & (8 * x.dtype.itemsize - 1)
    odd = y | 1
    binary = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    return [
        *(op(x, y) for op in [*binary, jnp.maximum, jnp.minimum]),
        *(op(x, y).astype(x.dtype) for op in COMPARISONS),
        *(op(x, shift) for op in shifts),
        *(lax.div(x, odd), lax.rem(x, odd), -x, ~x, abs(x), lax.clz(x), jnp.where(x < y, x, odd)),
    ]


def with_special_values(array):
    array.flat[:6] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.5]
    return array


@pytest.mark.every_jax
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.usefixtures("without_rules")
def test_integer_ops(dtype):
    x, y = sample(SHAPE, dtype), sample(SHAPE, dtype, 1)
    y[0] = x[0]
    assert_as_plain_jax(lambda x, y: [*integer_ops(x, y), lax.population_count(x)], x, y)


@pytest.mark.parametrize("dtype", [jnp.int32, jnp.uint32])
def test_scalar_integer_ops(dtype):
    x, y = sample((16,), dtype), sample((16,), dtype, 1)
    want = jnp.stack(integer_ops(jnp.asarray(x), jnp.asarray(y)))

    def kernel(x_ref, y_ref, o_ref):
        @pl.loop(0, 16)
        def _(i):
            for row, value in enumerate(integer_ops(x_ref[i], y_ref[i])):
                o_ref[row, i] = value

    call = pl.pallas_call(kernel, like(want.shape, dtype), in_specs=[SMEM] * 2, out_specs=SMEM)
    assert_same(call(x, y), want)


@pytest.mark.every_jax
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_correctly_rounded_float_ops(dtype):
    def ops(xp, x, y):
        binary = [
            operator.add,
            operator.sub,
            operator.mul,
            operator.truediv,
            xp.maximum,
            xp.minimum,
        ]
        unary = [
            operator.neg,
            abs,
            xp.floor,
            xp.ceil,
            xp.rint,
            lambda v: xp.isfinite(v.astype(F32)),
        ]
        return [*(op(x, y) for op in binary + COMPARISONS), *(op(x) for op in unary), x * y + x]

    x, y = with_special_values(sample(SHAPE, dtype)), sample(SHAPE, dtype, 1)
    y[1] = x[1]
    with np.errstate(all="ignore"):
        assert_same(in_kernel(lambda x, y: ops(jnp, x, y), x, y), ops(np, x, y))


def test_transcendentals():
    # Not against plain JAX, which has the kernels' own code for these.
    names = ["exp", "exp2", "sin", "cos", "tan", "tanh"]
    of_any = {getattr(jnp, name): getattr(np, name) for name in names}
    of_any |= {lax.erf: np.vectorize(math.erf), lax.logistic: lambda x: 1 / (1 + np.exp(-x))}
    of_positive = {getattr(jnp, name): getattr(np, name) for name in ("log", "log1p", "sqrt")}
    of_positive[lax.rsqrt] = lambda y: y**-0.5

    def ops(xp, unary, positive, x, y):
        return [*(op(x) for op in unary), *(op(y) for op in positive), y**x, xp.arctan2(x, y)]

    x = 3 * sample(SHAPE, F32)
    y = abs(x) + np.float32(0.1)
    got = in_kernel(lambda x, y: ops(jnp, of_any, of_positive, x, y), x, y)
    want = ops(np, of_any.values(), of_positive.values(), x.astype(float), y.astype(float))
    np.testing.assert_allclose(got, want, rtol=4e-6, atol=1e-7)


@pytest.mark.parametrize("source", [*INTEGERS, jnp.int4, *FLOATS, np.bool_])
@pytest.mark.usefixtures("without_rules")
def test_conversions(source):
    x = sample(SHAPE, source) if source not in FLOATS else (90 * sample(SHAPE, F32)).astype(source)
    targets = [*INTEGERS, F32, BF16, np.bool_]
    if source in (F32, BF16):
        targets += [jnp.int4, jnp.float8_e4m3fn, jnp.float8_e5m2]
    if source == jnp.float16:
        targets.remove(BF16)  # JAX has no such cast for a TPU.
    assert_as_plain_jax(lambda x: [x.astype(target) for target in targets], x)


def test_float_to_integer_truncates_and_saturates():
    x = np.array([[1.9, -1.9, 3e9, -3e9, np.inf, np.nan, 200.0]], np.float32)
    wide, narrow = in_kernel(lambda x: (x.astype(I32), x.astype(jnp.int8)), x)
    assert wide.tolist() == [[1, -1, 2**31 - 1, -(2**31), 2**31 - 1, 2**31 - 1, 200]]
    assert narrow.tolist() == [[1, -1, 127, -128, 127, 127, 127]]


def test_unspecified_integer_results_do_not_trap():
    x = np.array([[7, -(2**31), 7]], np.int32)
    y = np.array([[0, -1, 2]], np.int32)
    results = in_kernel(lambda x, y: (lax.div(x, y), lax.rem(x, y), x << (y * 16 - 31)), x, y)
    assert [result[0, 2] for result in results] == [3, 1, 14]


@pytest.mark.parametrize(("numerics", "product"), [("tpu", 0.0), ("exact", 2.0**-139)])
def test_subnormals_flush_in_arithmetic_but_not_in_copies(numerics, product):
    x = np.full((8, 128), 2.0**-140, np.float32)
    with smalti.options(numerics=numerics):
        doubled, copied = in_kernel(lambda x: (x * 2, x), x)
    assert_same([doubled, copied], [np.full_like(x, product), x])


@pytest.mark.parametrize(("bits", "floats"), [(jnp.int32, F32), (jnp.int16, BF16)])
def test_bitcasts_and_selects_keep_every_bit(bits, floats):
    def through_floats(x, keep):
        as_floats = lax.bitcast_convert_type(x + 1, floats)
        return lax.bitcast_convert_type(jnp.where(keep, as_floats, 0), bits)

    x, keep = sample((64, 128), bits), sample((64, 128), np.bool_)
    assert_same(in_kernel(through_floats, x, keep), np.where(keep, x + 1, 0).astype(bits))


def test_packing_elementwise():
    def pack_and_unpack(x, y):
        words = pltpu.pack_elementwise([x, y], packed_dtype=BF16)
        parts = [
            pltpu.unpack_elementwise(words, index=i, packed_dtype=BF16, unpacked_dtype=F32)
            for i in (0, 1)
        ]
        return words, *parts

    x, y = sample(SHAPE, F32), sample(SHAPE, F32, 1)
    words, low, high = in_kernel(pack_and_unpack, x, y)
    halves = np.stack([x, y], -1).astype(BF16)
    assert_same(
        [words.view(np.uint32), low, high],
        [halves.view(np.uint32)[..., 0], *np.moveaxis(halves.astype(F32), -1, 0)],
    )


OPS = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    jnp.maximum,
    jnp.bitwise_xor,
    lambda a, b: jnp.where(a < b, a, ~b),
]
STEP = st.tuples(st.sampled_from(OPS), st.integers(0, 99), st.integers(0, 99))


@given(
    shape=st.lists(st.sampled_from([1, 2, 5, 16]), max_size=2).flatmap(
        lambda outer: st.sampled_from([1, 3, 128, 200, 700]).map(lambda inner: (*outer, inner))
    ),
    dtype=st.sampled_from([jnp.int32, jnp.int8]),
    steps=st.lists(STEP, min_size=1, max_size=25),
)
@pytest.mark.usefixtures("without_rules")
def test_random_chains_over_broadcast_operands(shape, dtype, steps):
    def chain(*values):
        values = [*values, values[0].dtype.type(3)]
        for op, a, b in steps:
            values.append(op(values[a % len(values)], values[b % len(values)]))
        return [jnp.broadcast_to(value, shape) for value in values[::-3]]

    shapes = [shape, shape, (*shape[:-1], 1), (*itertools.repeat(1, len(shape) - 1), shape[-1])]
    arrays = [sample(each, dtype, seed) for seed, each in enumerate(shapes)]
    assert_same(in_kernel(chain, *arrays), jax.jit(chain)(*arrays))
