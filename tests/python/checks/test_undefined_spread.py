"""Exactly which elements of each op's result are undefined: those that a NaN would reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import attempt, build, iota, vmem
from jax import lax
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    BF16,
    F32,
    I32,
    TILE,
    like,
)

SHAPE = (16, 128)
HOLES = np.zeros(SHAPE, bool)
HOLES[[1, 1, 6, 15], [0, 77, 5, 127]] = True


def spread_over(x, reduced):
    return jnp.broadcast_to(reduced.astype(F32), x.shape)


OPS = {
    "chain": lambda x: jnp.tanh(x * 2) + jnp.exp(-x),
    "times-zero": lambda x: x * 0,
    "maximum": lambda x: jnp.maximum(x, 1e9),
    "select": lambda x: jnp.where(iota(0, SHAPE) < 6, 0.0, x),
    "narrow": lambda x: x.astype(BF16).astype(F32),
    "row-sum": lambda x: spread_over(x, x.sum(1, keepdims=True)),
    "column-max": lambda x: spread_over(x, x.max(0, keepdims=True)),
    "total": lambda x: spread_over(x, x[2:6].sum()) + x,
    "broadcast": lambda x: x[:, :1] + x[6:7],
    "extract": lambda x: jnp.where(iota(0, SHAPE) < 8, x[1, 0], x[1, 1]),
    "transpose": lambda x: x.T,
    "reshape": lambda x: x.reshape(2, 8, 128).sum(0),
    "swap-axes": lambda x: x.reshape(2, 8, 128).swapaxes(0, 1).reshape(SHAPE),
    "slice": lambda x: x[4:12, 3:80],
    "concatenate": lambda x: jnp.concatenate([x[8:], jnp.ones(TILE), x[:8]]),
    "tile": lambda x: jnp.tile(x, (1, 2)),
    "gather": lambda x: jnp.take_along_axis(x, iota(1, SHAPE) // 2, 1),
    "matmul-left": lambda x: x @ jnp.ones((128, 128)),
    "matmul-right": lambda x: jnp.ones((8, 16)) @ x,
    "matmul-transposed": lambda x: lax.dot_general(x, x, (((1,), (1,)), ((), ()))),
    "matmul-batch": lambda x: x.reshape(2, 8, 128) @ jnp.ones((2, 128, 128)),
    "matmul-accumulate": lambda x: x + jnp.ones(SHAPE) @ jnp.ones((128, 128)),
    "loop-carry": lambda x: lax.fori_loop(0, 3, lambda _, y: y + y.sum(0, keepdims=True), x),
}
# These lose a NaN or are not plain JAX, so another function tells where the undefined elements go.
MODELLED_OPS = {
    "compare": (lambda x: jnp.where(x > 0, 1.0, 2.0), lambda x: x),
    "integer": (lambda x: (x.astype(I32) * 3 + 1).astype(F32), lambda x: x),
    "roll": (lambda x: pltpu.roll(x, 100, 1), lambda x: jnp.roll(x, 100, 1)),
    "argmax": (lambda x: spread_over(x, x.argmax(1, keepdims=True)), OPS["row-sum"]),
    "gather-index": (
        lambda x: jnp.take_along_axis(jnp.ones(SHAPE), x.astype(I32), 1),
        lambda x: x,
    ),
    "bitcast": (
        lambda x: pltpu.bitcast(x, BF16).astype(F32),
        lambda x: jnp.repeat(x, 2, 0),
    ),
    "and-false": (
        lambda x: jnp.where((x > 0) & (iota(0, SHAPE) >= 6), 1.0, 2.0),
        OPS["select"],
    ),
}


@pytest.mark.parametrize("name", [*OPS, *MODELLED_OPS])
def test_spread(name):
    function, model = MODELLED_OPS.get(name) or (OPS[name], OPS[name])
    reached = np.isnan(jax.jit(model)(np.where(HOLES, np.nan, 1).astype(np.float32)))

    def kernel(holes_ref, o_ref, scratch):
        pltpu.store(scratch, jnp.ones(SHAPE), mask=holes_ref[...] == 0)
        o_ref[...] = function(scratch[...])

    call = build(kernel, like(reached.shape), scratch=[vmem(*SHAPE)])
    result, (finding,) = attempt(lambda: call(HOLES.astype(np.int32)))
    assert f" {reached.sum()} of the array's {reached.size} elements" in str(finding)
    np.testing.assert_array_equal(np.isnan(result), reached)


@pytest.mark.parametrize("of_ref", [False, True], ids=["value", "ref"])
def test_packing_rows_keeps_the_origin(of_ref):
    """The first store leaves set bits in freed memory, which must not pass for another origin."""

    def kernel(x_ref, o_ref, other_ref, halves):
        other_ref[...] = pltpu.roll(x_ref[...], 1, 1)
        halves[1:2] = jnp.ones((1, 128), jnp.int16)
        o_ref[...] = halves.bitcast(I32)[...] if of_ref else pltpu.bitcast(halves[...], I32)

    x = np.full((4, 128), -1, np.int32)
    call = build(kernel, (like(TILE, I32), x), scratch=[vmem(*SHAPE, dtype=jnp.int16)])
    _, (finding,) = attempt(lambda: call(x))
    assert "elements of `halves` that nothing has written" in str(finding)
