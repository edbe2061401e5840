"""Loops, branches and printing."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

from kernel_support import F32, I32, SMEM, TILE, VMEM, assert_same, ints, like, ramp

pytestmark = pytest.mark.every_jax


def check(function, *numbers):
    """Compares `function(n, x)` in a kernel with plain JAX, for each n."""

    def kernel(n_ref, x_ref, o_ref):
        o_ref[...] = function(n_ref[0], x_ref[...])

    x = ramp(*TILE, dtype=np.int32)
    call = pl.pallas_call(kernel, x, in_specs=[SMEM, VMEM])
    for n in numbers:
        assert_same(call(ints(n), x), function(jnp.int32(n), jnp.asarray(x)))


def test_carried_values_change_places_at_once():
    def rotate(n, x):
        def body(i, carry):
            a, b, c, p, q = carry
            return b, jnp.full_like(c, p), a + i, q, p

        a, b, c, p, q = lax.fori_loop(0, n, body, (x, -x, 2 * x, 3, 5))
        return a + 10 * b + 100 * c + 1000 * p - q

    check(rotate, -1, 0, 1, 2, 7)


def test_a_while_loop_with_a_nested_branch():
    def collatz(n, x):
        def step(carry):
            n, total = carry
            return lax.cond(n % 2 == 0, lambda: (n // 2, total + x), lambda: (3 * n + 1, total - 1))

        return lax.while_loop(lambda carry: carry[0] != 1, step, (n, x))[1]

    check(collatz, 1, 27)


def test_a_switch():
    check(
        lambda n, x: lax.switch(
            n, [lambda: x, lambda: x * x, lambda: jnp.zeros_like(x), lambda: -x]
        ),
        0,
        1,
        2,
        9,
    )


def test_nested_and_unrolled_loops():
    def nested(n, x):
        def outer(i, total):
            return lax.fori_loop(0, 7, lambda j, total: total * 3 + i * j, total, unroll=3)

        return lax.fori_loop(2, n, outer, x)

    check(nested, 2, 6)


def test_a_loop_ends_at_the_greatest_integer():
    check(lambda n, x: lax.fori_loop(n - 3, n, lambda _, x: x + 1, x), 2**31 - 1)


def test_printing(capsys):
    def kernel(n_ref, o_ref):
        pl.debug_print("step {} of {}", pl.program_id(0), n_ref[0])
        o_ref[...] = jnp.zeros_like(o_ref)

        @pl.when(pl.program_id(0) == 1)
        def _():
            pl.debug_print("values: {}", lax.broadcasted_iota(I32, (2, 2), 1).astype(F32) / 2)

    pl.pallas_call(kernel, like(), grid=(2,), in_specs=[SMEM])(ints(-2)).block_until_ready()
    assert (
        capsys.readouterr().out
        == "step 0 of -2\nstep 1 of -2\nvalues: [[0.0, 0.5],\n [0.0, 0.5]]\n"
    )
