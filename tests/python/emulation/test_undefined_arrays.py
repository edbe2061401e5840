"""`lax.empty` and undefined results, on their way to a later kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

import smalti
from kernel_support import BF16, F32, I32, TILE, assert_same, in_kernel, like, ramp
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
        # On some CPUs, XLA pads bf16 by way of f32, and drops a NaN's bits.
        moved = jnp.uint16 if dtype == BF16 else dtype
        carry = lax.empty(TILE, dtype).view(moved).at[:USED].set(x.view(moved)).view(dtype)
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
