"""Promises, assertions and NaNs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import (
    ROWS,
    X,
    attempt,
    build,
    iota,
    silent,
)
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import (
    BF16,
    F32,
    HBM,
    I32,
    SMEM,
    TILE,
    VMEM,
    assert_same,
    ints,
    like,
    ramp,
)


def test_untrue_multiple_of(faulty, expect):
    def kernel(start_ref, x_ref, o_ref):
        start = pl.multiple_of(start_ref[0], 8 if faulty else 4)  # fault
        o_ref[...] = x_ref[pl.ds(start, 8), :]

    x = ramp(32, 128)
    call = build(kernel, ins=[SMEM, VMEM])
    expect("false-assumption", lambda: call(ints(12), x), x[12:20], report=True)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_promise_about_the_grid_position(faulty, expect, sign):
    def kernel(x_ref, o_ref):
        start = pl.program_id(0) * sign * (12 if faulty else 8)
        o_ref[...] = x_ref[pl.ds(abs(pl.multiple_of(start, 8)), 8)]  # fault

    x = ramp(32, 128)
    expect("false-assumption", lambda: build(kernel, grid=(2,))(x), x[8:16], says=f" {12 * sign} ")


def test_a_promise_in_a_branch_that_is_not_taken(faulty, expect):
    def kernel(start_ref, x_ref, o_ref):
        start = start_ref[0]
        o_ref[...] = x_ref[:8]

        @pl.when(start % (4 if faulty else 8) == 0)
        def _():
            o_ref[...] = x_ref[pl.ds(pl.multiple_of(start, 8), 8)]  # fault

    call = build(kernel, ins=[SMEM, VMEM])
    expect("false-assumption", lambda: call(ints(4), ramp(16, 128)), X)


def test_failed_debug_check(faulty, expect):
    def kernel(lengths_ref, x_ref, o_ref):
        pl.debug_check(lengths_ref[pl.program_id(0)] <= 128, "a row is too long")  # fault
        o_ref[...] = x_ref[...]

    call = build(kernel, grid=(3,), ins=[SMEM, VMEM])
    with pl.enable_debug_checks(True):
        expect("assertion", lambda: call(ints(5, 128 + faulty, 7), X), X, report=True)


def test_softmax_without_its_maximum(faulty, expect):
    def kernel(x_ref, o_ref):
        x = x_ref[...]
        weights = jnp.exp(x if faulty else x - x.max(1, keepdims=True))
        o_ref[...] = weights / weights.sum(1, keepdims=True)  # fault

    x = np.full(TILE, 100, np.float32)
    with smalti.options(checks="all,nan"):
        expect("nan", lambda: build(kernel)(x), x / x / 128, report=True)


# A function, an argument that breaks it, and one that does not.
NON_FINITE = {
    "divide": (lambda x: 1 / x, 0, 2),
    "log": (lambda x: jnp.log(x), -1, 1),
    "sqrt": (lambda x: jnp.sqrt(x), -1, 4),
    "rsqrt": (lambda x: lax.rsqrt(x), 0, 1),
    "multiply": (lambda x: x * x, 1e30, 2),
    "sum": (lambda x: x + x.sum(1, keepdims=True) * 0, 1e37, 2),
    "matmul": (lambda x: x @ jnp.full((128, 128), 2.0), 1e37, 2),
    "narrow": (lambda x: x.astype(BF16).astype(F32), 3.4e38, 2),
    "scalar": (lambda x: x * (1 / x[0, 0]), 0, 2),
}


@pytest.mark.parametrize("name", NON_FINITE)
def test_ops_that_leave_the_finite_numbers(faulty, expect, name):
    function, bad, good = NON_FINITE[name]

    def kernel(x_ref, o_ref):
        o_ref[...] = function(x_ref[...])  # fault

    x = np.full(TILE, bad if faulty else good, np.float32)
    with smalti.options(checks="nan"):
        expect("nan", lambda: build(kernel)(x), function(jnp.asarray(x)))


@silent
def test_infinities_and_padding_that_are_given_are_no_findings():
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.exp(jnp.where(iota(1) < 64, x_ref[...] * 0, -jnp.inf)) + 1 / x_ref[...]

    x = np.ones((12, 128), np.float32)
    with smalti.options(checks="all,nan"):
        result = build(kernel, like(x.shape), grid=(2,), ins=[ROWS], outs=ROWS)(x)
    assert_same(result, x + (np.arange(128) < 64))


@silent
def test_nans_are_not_sought_by_default():
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.log(-1 - x_ref[...])

    assert np.isnan(build(kernel)(X)).all()


@silent
def test_debug_print_marks_what_is_undefined(capfd):
    def kernel(o_ref, counts):
        counts[0] = 7
        pl.debug_print("{} and {}", counts[0], counts[1])
        o_ref[...] = jnp.zeros(TILE)

    attempt(build(kernel, scratch=[pltpu.SMEM((2,), I32)]))
    assert capfd.readouterr().out == "7 and undefined\n"


def test_a_promise_in_a_loop_that_does_not_run(faulty, expect):
    def kernel(plan_ref, x_ref, o_ref):
        start, trips = plan_ref[0], plan_ref[1]
        o_ref[...] = x_ref[:8]

        @pl.loop(0, trips)
        def _(_):
            o_ref[...] = x_ref[pl.ds(pl.multiple_of(start, 8), 8)]  # fault

    call = build(kernel, ins=[SMEM, VMEM])
    expect("false-assumption", lambda: call(ints(4, faulty), ramp(16, 128)), X)


@pytest.mark.parametrize("use", ["dma", "index-map"])
def test_promises_outside_loads(faulty, expect, use):
    def start(i):
        return pl.multiple_of(i * (4 if faulty else 8), 8)  # fault

    def by_dma(x_ref, o_ref):
        pltpu.sync_copy(x_ref.at[pl.ds(start(pl.program_id(0)), 8)], o_ref)

    x = ramp(16, 128)
    window = pl.BlockSpec((pl.Element(8), pl.Element(128)), lambda i: (start(i), 0))
    kernel, spec = (by_dma, HBM) if use == "dma" else (lambda x, o: o.set(x[...]), window)
    expect("false-assumption", lambda: build(kernel, grid=(2,), ins=[spec])(x), x[8:])


def test_a_debug_check_needs_no_flag(faulty, expect):
    def kernel(x_ref, o_ref):
        pl.debug_check(x_ref[...].max() < (1023 if faulty else 1024), "too large")  # fault
        o_ref[...] = x_ref[...]

    expect("assertion", lambda: build(kernel)(X), X)


@silent
def test_a_debug_check_that_the_program_turns_off():
    def kernel(x_ref, o_ref):
        pl.debug_check(False, "never")
        o_ref[...] = x_ref[...]

    with pl.enable_debug_checks(False):
        assert (build(kernel)(X) == X).all()


def test_a_row_that_is_all_masked(faulty, expect):
    def kernel(x_ref, o_ref):
        scores = jnp.where(iota(1) < iota(0) + (not faulty), x_ref[...], -jnp.inf)
        shifted = scores - scores.max(1, keepdims=True)  # fault
        o_ref[...] = jnp.exp(shifted)

    with smalti.options(checks="all,nan"):
        expect("nan", lambda: build(kernel)(np.ones(TILE, F32)), np.tri(*TILE, dtype=F32))


@silent
def test_a_nan_that_is_discarded_is_no_finding():
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.where(x_ref[...] > 0, jnp.log(x_ref[...]), 0)

    with smalti.options(checks="all,nan"):
        assert not build(kernel)(-1 - X).any()


PRINTS = {
    "mask": (lambda: iota(1, (1, 3)) > 0, "[[0, 1, 1]]"),
    "uint32": (lambda: jnp.full((1, 2), 2**32 - 1, "u4"), "[[4294967295, 4294967295]]"),
    "uint8": (lambda: (iota(1, (1, 2)) + 200).astype("u1"), "[[200, 201]]"),
    "int8": (lambda: (iota(1, (1, 2)) - 100).astype("i1"), "[[-100, -99]]"),
    "bfloat16": (lambda: jnp.full((1, 2), 1.5, BF16), "[[1.5, 1.5]]"),
    "large": (lambda: iota(1, (1, 2048)), "[[0, 1, 2, ..., 2045, 2046, 2047]]"),
}


@silent
@pytest.mark.every_jax
@pytest.mark.usefixtures("without_rules")
@pytest.mark.parametrize("name", PRINTS)
def test_debug_print_shows_each_type(capfd, name):
    value, text = PRINTS[name]

    def kernel(o_ref):
        pl.debug_print("block {}", value())
        pl.debug_print("scalar", jnp.uint32(2**31) + pl.program_id(0).astype("u4"))
        o_ref[...] = jnp.zeros(TILE)

    attempt(build(kernel, grid=(1,)))
    assert capfd.readouterr().out == f"block {text}\nscalar 2147483648\n"


@pytest.mark.every_jax
def test_a_callback_that_jax_drops_is_a_warning():
    def kernel(x_ref, o_ref):
        jax.debug.callback(print, x_ref[0, 0])
        o_ref[...] = x_ref[...]

    _, (finding,) = attempt(lambda: build(kernel)(X))
    assert (finding.kind, finding.severity) == ("dropped-callback", "warning")
    assert "jax.debug.callback(print" in str(finding)
