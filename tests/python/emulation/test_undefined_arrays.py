"""`lax.empty` and undefined results, on their way to a later kernel."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

import smalti
from kernel_support import BF16, F32, I32, TILE, assert_same, in_kernel, like, ramp, sample
from sample_kernels import line_of

pytestmark = pytest.mark.every_jax
USED = 5


@pytest.mark.parametrize("dtype", [F32, BF16, I32])
@pytest.mark.parametrize("by_select", [False, True], ids=["faulty", "fixed"])
def test_unused_rows_of_an_empty_carry(dtype, by_select):
    def kernel(carry_ref, total_ref):
        used = lax.broadcasted_iota(I32, TILE, 0) < USED
        carry = carry_ref[...].astype(F32)  # read of the carry
        total_ref[...] = (jnp.where(used, carry, 0) if by_select else carry * used).sum(0)[None]

    @jax.jit
    def total(x):
        carry = lax.empty(TILE, dtype).at[:USED].set(x)
        return pl.pallas_call(kernel, like((1, 128)))(carry)

    got = total(jnp.ones((USED, 128), dtype))
    if by_select:
        assert_same(got, np.full((1, 128), USED, np.float32))
        assert smalti.findings() == []
    else:
        (finding,) = smalti.findings()
        assert (finding.kind, finding.severity) == ("uninitialized", "warning")
        assert "lax.empty" in str(finding)
        assert line_of("read of the carry", __file__) in [at.line for at in finding.locations]


def test_every_bf16_value_is_still_data():
    lax.empty(TILE, BF16).block_until_ready()
    x = ramp(256, 256, dtype=np.uint16)
    assert_same(in_kernel(lambda x: lax.bitcast_convert_type(x, jnp.uint16), x.view(BF16)), x)
    assert smalti.findings() == []


def test_other_uses_of_empty_arrays_work_as_before():
    assert lax.empty((2,), jnp.int8).shape == lax.empty((2,), jax.random.key(0).dtype).shape
    assert lax.scan(lambda c, x: (c + x, c), 0.0, jnp.ones(3))[1].tolist() == [0, 1, 2]
    with jax.set_mesh(jax.make_mesh((4,), ("x",))):
        assert lax.empty((8,), F32, out_sharding=jax.P("x")).sharding.spec == jax.P("x")


NARROW = [jnp.int16, jnp.int8, jnp.uint8, jnp.int4, jnp.uint4, jnp.float8_e4m3fn, jnp.float8_e5m2]


def undefined_count(array):
    in_kernel(lambda x: x, array)
    (finding,) = smalti.findings()[-1:]
    return int(re.search(r"(\d+) of the array's", str(finding))[1])


def assert_junk(array):
    assert np.isnan(np.asarray(array, np.float32)).all()


@pytest.mark.parametrize("dtype", [*NARROW, BF16, jnp.float16])
@pytest.mark.usefixtures("without_rules")
def test_narrow_types_are_followed(dtype):
    x = sample((64, 128), dtype)
    partly = jax.jit(lambda x: lax.empty(x.shape, dtype).at[:USED].set(x[:USED]))(x)
    assert_same(in_kernel(lambda x: x, partly[:USED]), x[:USED])
    assert smalti.findings() == []
    if dtype == jnp.float8_e5m2 and jax.__version_info__ < (0, 12, 2):
        assert_junk(partly[USED:])  # That XLA's update gives each NaN the same bits.
    else:
        assert undefined_count(partly) == (64 - USED) * 128


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.usefixtures("without_rules")
def test_from_one_kernel_to_the_next(dtype):
    def half(x_ref, o_ref):
        o_ref[:32] = x_ref[:32]

    x = sample((64, 128), dtype)
    with smalti.options(checks="none"):
        partly = pl.pallas_call(half, x)(x).block_until_ready()
    assert undefined_count(partly) == 32 * 128


XLA_OPS = {
    "scaled": lambda x: x * 2 + 1,
    "negated": lambda x: -(x * 2),
    "widened": lambda x: x.astype(F32),
    "narrowed": lambda x: x.astype(F32).astype(BF16),
    "padded": lambda x: jnp.pad(x, ((8, 0), (0, 128))),
    "transposed": lambda x: x.T,
}


@pytest.mark.parametrize("name", XLA_OPS)
@pytest.mark.parametrize("dtype", [BF16, F32])
def test_floats_are_followed_through_xla(dtype, name):
    result = XLA_OPS[name](lax.empty(TILE, dtype))
    if (dtype, name) == (BF16, "transposed") and jax.__version_info__ < (0, 12):
        assert_junk(result)  # That XLA keeps only the NaNs' signs, whose order a transpose changes.
    else:
        assert undefined_count(result) == 1024


@pytest.mark.parametrize("dtype", [*NARROW, BF16, F32])
@pytest.mark.usefixtures("without_rules")
def test_constant_arrays_and_true_nans_are_data(dtype):
    values = np.unique(np.asarray(lax.empty(TILE, dtype)).astype(np.float32))
    for value in [np.nan, -np.nan] if jnp.issubdtype(dtype, jnp.floating) else values:
        in_kernel(lambda x: x, np.full(TILE, value).astype(dtype))
    assert smalti.findings() == []


@pytest.mark.parametrize("shape", [(), (5,), (3, 50), (0, 4)])
@pytest.mark.parametrize(
    "dtype", [jnp.int8, jnp.int4, jnp.bool_, jnp.float8_e4m3, jnp.float4_e2m1fn]
)
def test_any_shape_holds_junk(dtype, shape):
    empty = np.asarray(lax.empty(shape, dtype))
    assert empty.shape == shape
    assert (empty.astype(np.float32) != 0).all()
