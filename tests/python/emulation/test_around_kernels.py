"""What plain JAX does on a TPU, and would not on a CPU."""

import contextlib
import functools
import json
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.state import primitives as state
from jax.experimental import io_callback
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import sample_kernels
import smalti
from kernel_support import SMEM, TILE, assert_as_plain_jax, assert_same, ints, like, ramp, sample
from pod_support import barrier_id, me, on_each, tiles
from sample_kernels import X
from smalti import _native
from smalti._jax_compat import names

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
        (lambda x: x**x, lambda x: x**x),
        (lambda x: x**0.3, lambda x: x ** float(np.float32(0.3))),
        (lambda x: jnp.arctan2(x, 1.5), lambda x: np.arctan2(x, 1.5)),
    ],
)
def test_a_transcendental_is_accurate_and_has_a_kernels_last_bits(function, exact):
    x = abs(sample(TILE, np.float32)) + np.float32(0.01)
    assert_as_plain_jax(function, x)
    large = np.resize(x, 300_001)
    np.testing.assert_allclose(function(jnp.asarray(large)), exact(large.astype(float)), rtol=1e-6)


@pytest.mark.every_jax
@pytest.mark.parametrize(
    ("use", "rows", "numerics", "is_xlas"),
    [
        (lambda y: (2 * y).sum(1), 512, "tpu", True),
        (lambda y: y.sum(1), 8, "tpu", False),
        (lambda y: y.sum(1), 512, "rough", False),
        (lambda y: y.max(1), 512, "tpu", False),
        (lambda y: y / y.sum(1, keepdims=True), 512, "tpu", False),
    ],
)
def test_xla_keeps_a_large_transcendental_that_is_only_summed(use, rows, numerics, is_xlas):
    x = sample((rows, 128), np.float32)
    with smalti.options(numerics=numerics):
        compiled = jax.jit(lambda x: use(jnp.exp(x))).lower(x).compile()
    assert ("smalti_math" not in compiled.as_text()) == is_xlas
    np.testing.assert_allclose(compiled(x), use(np.exp(x.astype(float))), rtol=2e-5)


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


FILLS = {
    "whole": lambda empty: empty.at[:].set(1),
    "row by row": lambda empty: empty.at[0].set(1).at[1:].set(1),
    "in a loop": lambda empty: lax.fori_loop(0, 8, lambda i, x: x.at[i].set(1), empty),
    "widened": lambda empty: (-empty).astype("float32").at[:].set(1),
}


@pytest.mark.every_jax
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_debug_nans_passes_over_what_is_not_yet_filled(dtype):
    def empty():
        return lax.empty((8, 128), np.dtype(dtype))

    assert np.isnan(np.asarray(empty(), np.float32)).all()
    with jax.debug_nans(True):
        partly = jax.jit(lambda: empty().at[0].set(1))
        for fill in FILLS.values():
            assert (np.asarray(fill(empty())) == 1).all()
            assert (np.asarray(fill(partly())) == 1).all()
        with pytest.raises(FloatingPointError):
            empty().at[0].set(np.nan)
        with pytest.raises(FloatingPointError):
            jnp.zeros(4, dtype) / 0
    assert np.isnan(np.asarray(empty(), np.float32)).all()


@pytest.mark.every_jax
def test_debug_nans_passes_over_what_a_kernel_leaves_undefined():
    with jax.debug_nans(True):
        np.testing.assert_array_equal(sample_kernels.half_written(X)[:4], X[:4])
        with jax.debug_infs(True), pytest.raises(FloatingPointError, match="inf"):
            lax.empty((4,), np.dtype("float32")).at[0].set(np.inf)
    assert [finding.kind for finding in smalti.findings()] == ["uninitialized"]


CALLBACKS = {
    "pure": lambda f, x: jax.pure_callback(f, x, x),
    "io": lambda f, x: io_callback(f, x, x, ordered=True),
    "debug": lambda f, x: jax.debug.callback(f, x),
}


@pytest.mark.every_jax
@pytest.mark.parametrize("call_back", CALLBACKS.values(), ids=CALLBACKS)
@pytest.mark.parametrize("fails", [False, True])
def test_a_host_callback_counts_as_work(call_back, fails, monkeypatch):
    events = []
    monkeypatch.setattr(_native, "begin_host_work", lambda: events.append("begin"))
    monkeypatch.setattr(_native, "end_host_work", lambda: events.append("end"))

    def work(x):
        events.append("work")
        if fails:
            raise KeyError("no such batch")
        return x

    raises = pytest.raises(jax.errors.JaxRuntimeError, match="no such batch")
    with raises if fails else contextlib.nullcontext():
        jax.block_until_ready(jax.jit(functools.partial(call_back, work))(X))
        jax.effects_barrier()
    assert events == ["begin", "work", "end"]


def test_waiting_for_a_peer_in_a_slow_callback_is_no_deadlock():
    def kernel(call_ref, x_ref, o_ref):
        barrier = pltpu.get_barrier_semaphore()
        o_ref[...] = x_ref[...]
        pl.when((call_ref[0] == 0) & (me() == 0))(lambda: pl.semaphore_wait(barrier))
        pl.when((call_ref[0] == 1) & (me() == 1))(
            lambda: pl.semaphore_signal(barrier, device_id=(0,))
        )

    def load(device, x):
        time.sleep(3 * int(device))  # Longer than an idle process is given.
        return x

    settings = barrier_id(has_side_effects=True)
    call = pl.pallas_call(kernel, like(), in_specs=[SMEM, pl.BlockSpec()], **settings)

    def both(x):
        return call(ints(1), jax.pure_callback(load, x, me(), call(ints(0), x)))

    np.testing.assert_array_equal(on_each(both, 2)(tiles(2)), tiles(2))


@pytest.mark.every_jax
@pytest.mark.skipif(not names.lax.has("dot_general(reduction_order)"), reason="an older JAX")
def test_only_a_dot_in_no_fixed_order_is_smaltis():
    x = np.full((8, 8), 257, np.float32)  # Rounds to 256 in bf16.

    def dot(order):
        return lax.dot_general(x, x, (((1,), (0,)), ((), ())), reduction_order=order)[0, 0]

    assert dot("unordered") == 8 * 256 * 256
    if names.version(jax.__version__) < (0, 12, 2):
        assert dot("linear") == 8 * 257 * 257
    else:
        with pytest.raises(NotImplementedError, match="no XLA lowering"):
            dot("linear")
