"""The tile of a ref, and the proof that an index divides by it."""

import random

import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl
from rule_support import Kernel, fetch, hbm, keep, objections, vmem

from kernel_support import BF16, F32

ds = pl.ds


def at_column(column):
    return Kernel(lambda n, x: x[:, ds(column(n), 128)], vmem(8, 1024))


@pytest.mark.parametrize(
    "column",
    [
        lambda n: 5,
        lambda n: n * 128,
        lambda n: (n * 16) * 8 + 256,
        lambda n: (n * 128 + 3) + 125,
        lambda n: n // 128 * 128,
        lambda n: n & -128,
        lambda n: n << 7,
        lambda n: lax.div(n * 384, 3),
        lambda n: lax.rem(n * 128, 512),
        lambda n: (n * 128) % 512,
        lambda n: jnp.clip(n * 128, 0, 896),
        lambda n: jnp.where(n > 0, n * 128, 256),
        lambda n: lax.cond(n > 0, lambda: n * 128, lambda: 256),
        lambda n: pl.multiple_of(n, 256),
        lambda n: pl.multiple_of(n, 16) * 8,
    ],
)
def test_what_is_proved(column):
    assert objections(at_column(column)) == {}


@pytest.mark.parametrize(
    "column",
    [
        lambda n: n,
        lambda n: n * 64,
        lambda n: n * 128 + 1,
        lambda n: lax.div(n * 128, 2),
        lambda n: lax.rem(n * 128, 192),
        lambda n: jnp.minimum(n * 128, 100),
        lambda n: pl.multiple_of(n, 64),
    ],
)
def test_what_is_not(column):
    assert objections(at_column(column)) == {"unproven-index": True}


def random_expression(rng, depth):
    """As a function of Python's integers or of JAX's. No step overflows or turns negative."""
    if depth == 0:
        factor, offset = rng.choice([0, 1, 32, 128, 384]), rng.choice([0, 0, 0, 64, 128])
        return lambda n, ops: n * factor + offset
    a, b = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    constant = rng.choice([2, 3, 4, 128, 256])
    return rng.choice(
        [
            lambda n, ops: a(n, ops) + b(n, ops),
            lambda n, ops: a(n, ops) * min(constant, 4),
            lambda n, ops: ops["div"](a(n, ops), constant),
            lambda n, ops: ops["rem"](a(n, ops), constant),
            lambda n, ops: ops["min"](a(n, ops), b(n, ops)),
            lambda n, ops: a(n, ops) & b(n, ops),
            lambda n, ops: a(n, ops) | b(n, ops),
        ]
    )


def test_a_proof_is_never_untrue():
    """A silent index must be a multiple or a constant, for whatever the kernel is given."""
    plain = {"div": int.__floordiv__, "rem": int.__mod__, "min": min}
    traced = {"div": lax.div, "rem": lax.rem, "min": lax.min}
    rng, verdicts = random.Random(0), set()
    for _ in range(40):
        expression = random_expression(rng, rng.choice([1, 2]))
        values = {expression(n, plain) for n in range(600)}
        is_silent = not objections(at_column(lambda n, e=expression: e(n, traced)))
        assert not is_silent or len(values) == 1 or all(value % 128 == 0 for value in values)
        verdicts.add(is_silent)
    assert verdicts == {False, True}


@pytest.mark.parametrize(
    ("step", "unroll", "refused"), [(8, 1, False), (4, 1, True), (4, 4, False)]
)
def test_a_loops_counter(step, unroll, refused):
    def body(n, x):
        pl.loop(0, 4 * step, step=step, unroll=unroll)(lambda i: keep(x[ds(i, 8), :]))

    assert bool(objections(Kernel(body, vmem(64, 256)))) == refused


def test_code_that_never_runs_counts_unless_it_folds_away():
    def under(condition):
        return Kernel(lambda n, x: pl.when(condition(n))(lambda: keep(x[ds(n, 8)])), vmem(64, 256))

    assert objections(under(lambda n: n < 0)) == {"unproven-index": True}
    assert objections(under(lambda n: jnp.int32(1) < 0)) == {}
    assert objections(Kernel(lambda n, x: (x[ds(n, 8)], None)[1], vmem(64, 256))) == {}


# What libtpu 0.0.49 said on a v4, in pallas-tpu-tutorial, and what JAX's tests need of it.
@pytest.mark.parametrize(
    ("shape", "dtype", "index", "rule"),
    [
        ((64, 256), F32, lambda n: ds(16, 16), None),
        ((64, 256), F32, lambda n: (slice(None), ds(128, 128)), None),
        ((64, 256), F32, lambda n: ds(8, 9), "view-size"),
        ((64, 256), F32, lambda n: ds(3, 8), "view-offset"),
        ((64, 128), F32, lambda n: ds(3, 8), None),
        ((64, 128), F32, lambda n: ds(n, 3), None),
        ((9, 130), F32, lambda n: ..., None),
        ((8, 258), F32, lambda n: (slice(None), ds(0, 129)), "view-size"),
        ((2, 32, 5), F32, lambda n: 0, None),
        ((128, 256), BF16, lambda n: (ds(n * 2, 2), ds(0, 128)), None),
        ((128, 256), jnp.int8, lambda n: (ds(n * 4, 4), ds(0, 128)), None),
        ((576, 1024), jnp.int8, lambda n: ds(n, 1), "view-offset"),
        ((576, 8, 128), jnp.int8, lambda n: n, None),
    ],
)
def test_recorded_verdicts_on_dmas(shape, dtype, index, rule):
    kernel = Kernel(lambda n, x: fetch(x.at[index(n)]), hbm(*shape, dtype=dtype))
    assert objections(kernel, "v4") == ({rule: True} if rule else {})


@pytest.mark.parametrize(
    ("view", "refused"),
    [
        (lambda x: x.at[1], True),
        (lambda x: x.at[1].bitcast(jnp.uint32), False),
        (lambda x: x.reshape(64, 128), True),
    ],
)
def test_a_run_time_row_of_a_view(view, refused):
    kernel = Kernel(lambda n, x: view(x)[ds(n, 1), :], vmem(2, 32, 128, dtype=BF16))
    assert bool(objections(kernel)) == refused
