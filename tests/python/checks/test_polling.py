"""A loop that reads a semaphore is stuck only if nothing else can end it."""

import jax
import numpy as np
import pytest
from check_support import REGULAR, build
from jax import lax
from jax.experimental import pallas as pl

from kernel_support import I32, SMEM, like

MANY = 5_000_000


def counted(sem, _):
    return lax.fori_loop(0, MANY, lambda _, seen: seen + pl.semaphore_read(sem) + 1, 0)


def with_a_limit(sem, _):
    return lax.while_loop(
        lambda tries: (tries < MANY) & (pl.semaphore_read(sem) == 0), lambda n: n + 1, 0
    )


def counted_in_memory(sem, o_ref):
    def count(_):
        o_ref[0] += 1
        return pl.semaphore_read(sem)

    o_ref[0] = 0
    lax.while_loop(lambda seen: (seen == 0) & (o_ref[0] < MANY), count, 0)
    return o_ref[0]


def then_a_wait_that_ends(sem, o_ref):
    count = counted(sem, o_ref)
    return count + lax.while_loop(lambda seen: seen != 0, lambda _: pl.semaphore_read(sem), 1)


def run(loop):
    def kernel(o_ref, sem):
        o_ref[0] = loop(sem, o_ref)

    return jax.device_get(build(kernel, like((1,), I32), outs=SMEM, scratch=[REGULAR])())


@pytest.mark.parametrize("loop", [counted, with_a_limit, counted_in_memory, then_a_wait_that_ends])
def test_a_bounded_loop_is_no_deadlock(loop):
    np.testing.assert_array_equal(run(loop), [MANY])


def test_a_count_that_the_condition_ignores_bounds_nothing():
    def loop(sem, _):
        return lax.while_loop(
            lambda c: c[0] == 0, lambda c: (pl.semaphore_read(sem), c[1] + 1), (0, 0)
        )[1]

    with pytest.raises(jax.errors.JaxRuntimeError, match="deadlock"):
        run(loop)
