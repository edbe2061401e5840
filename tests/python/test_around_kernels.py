"""What plain JAX does on a TPU, and would not on a CPU."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.state import primitives as state
from jax.experimental import pallas as pl

import smalti
from kernel_support import TILE, assert_as_plain_jax, assert_same, like, ramp, sample
from pod_support import on_each

pytestmark = pytest.mark.every_jax


def copy(x_ref, o_ref):
    o_ref[...] = x_ref[...]


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (jnp.exp, np.exp),
        (jnp.exp2, np.exp2),
        (jnp.log, np.log),
        (jnp.log1p, np.log1p),
        (jnp.tanh, np.tanh),
        (jnp.sin, np.sin),
        (lax.rsqrt, lambda x: x**-0.5),
        (lax.logistic, lambda x: 1 / (1 + np.exp(-x))),
        (lambda x: 2**x, np.exp2),
        (lambda x: 3**x, lambda x: 3**x),
    ],
)
def test_a_transcendental_is_accurate_and_has_a_kernels_last_bits(function, exact):
    x = abs(sample(TILE, np.float32)) + np.float32(0.01)
    assert_as_plain_jax(function, x)
    large = np.resize(x, 300_001)
    np.testing.assert_allclose(function(jnp.asarray(large)), exact(large.astype(float)), rtol=1e-6)


def test_a_convolution_rounds_its_operands_unless_asked_not_to():
    x, taps = np.full((1, 1, 4), 1 + 2**-10, np.float32), np.ones((1, 1, 2), np.float32)
    assert_same(lax.conv(x, taps, (1,), "VALID"), np.full((1, 1, 3), 2, np.float32))
    assert_same(lax.conv(x, taps, (1,), "VALID", precision="highest"), 2 * x[..., 1:])
    with smalti.options(numerics="exact"):
        assert_same(lax.conv(x, taps, (1,), "VALID"), 2 * x[..., 1:])


@pytest.mark.parametrize("each", [1, 2])
def test_ragged_all_to_all(each):
    def exchange(operand, output, *tables):
        tables = (table[0] for table in tables)
        return lax.ragged_all_to_all(operand, output, *tables, axis_name="ring")

    run, rng, rows = on_each(exchange), np.random.default_rng(0), 30
    for _ in range(5):
        operand, want = ramp(4, 10, 3), np.full((4, rows, 3), -1, np.float32)
        sizes, sources = rng.integers(0, 4, (2, 4, 4 * each), np.int32)
        targets, used = np.zeros_like(sizes), [0] * 4
        for (sender, slot), size in np.ndenumerate(sizes):
            to, source = slot // each, sources[sender, slot]
            targets[sender, slot] = used[to]
            want[to, used[to] : used[to] + size] = operand[sender, source : source + size]
            used[to] += size
        received = sizes.reshape(4, 4, each).transpose(1, 0, 2).reshape(4, -1)
        empty = np.full((4 * rows, 3), -1, np.float32)
        result = run(operand.reshape(-1, 3), empty, sources, sizes, targets, received)
        assert_same(result, want.reshape(-1, 3))


def test_a_kernel_updates_a_pinned_buffer():
    def double(x_ref, o_ref):
        o_ref[...] = 2 * x_ref[...]

    @jax.jit
    def run(x):
        pinned = state.pin(x)
        return state.unpin(pl.pallas_call(double, pinned, input_output_aliases={0: 0})(pinned))

    assert_same(run(ramp(*TILE)), 2 * ramp(*TILE))


def test_cost_analysis_counts_kernels_dots_and_transcendentals():
    estimate = pl.CostEstimate(flops=1000, transcendentals=7, bytes_accessed=50)
    kernel = pl.pallas_call(copy, like(), cost_estimate=estimate)
    compiled = jax.jit(lambda x, w: jnp.exp(kernel(x) @ w)).lower(like(), like((128, 4))).compile()
    analysis = compiled.cost_analysis()
    assert analysis["flops"] == 1000 + 2 * 8 * 128 * 4
    assert analysis["transcendentals"] == 7 + 8 * 4


def test_a_module_shows_its_kernels_and_their_metadata():
    lowered = jax.jit(pl.pallas_call(copy, like(), metadata={"owner": 'a "b"'})).lower(like())
    assert "tpu_custom_call" in lowered.as_text()
    assert '"owner":' + json.dumps('a "b"') in lowered.compile().as_text()
