"""Kernels that drive a matrix unit step by step."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import attempt, build, silent
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import F32, assert_same, like

pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="needs the result queue")


def small(*shape, seed, dtype=np.float32):
    return np.random.default_rng(seed).integers(-8, 8, shape).astype(dtype)


LHS, RHS = small(16, 256, seed=0), small(256, 256, seed=1)


@silent
@pytest.mark.parametrize("transpose", [False, True])
def test_products_add_up_in_their_own_accumulators(emulate, transpose):
    def multiply(lhs, rhs, twice, once, first, second):
        pltpu.matmul_push_rhs(rhs[...], staging_register=1, mxu_index=0, transpose=transpose)
        pltpu.matmul_acc_lhs(first, lhs[...], load_staged_rhs=1)
        pltpu.matmul_acc_lhs(second, -lhs[...])
        pltpu.matmul_acc_lhs(first, lhs[...])
        twice[...], once[...] = pltpu.matmul_pop(first), pltpu.matmul_pop(second)

    def kernel(*refs):
        pl.run_scoped(functools.partial(multiply, *refs), *[pltpu.ACC(0)(LHS.shape, F32)] * 2)

    with emulate("7x"):
        result = build(kernel, [like(LHS.shape)] * 2)(LHS, RHS)
    product = LHS @ (RHS.T if transpose else RHS)
    assert_same(result, [2 * product, -product])


@silent
@pytest.mark.parametrize(("dtype", "sums"), [(jnp.bfloat16, np.float32), (np.int8, np.int32)])
def test_the_queue_gives_rows_in_order(dtype, sums):
    def kernel(lhs, rhs, out):
        pltpu.matmul_push_rhs(rhs[...], staging_register=0, mxu_index=1)
        pltpu.matmul_lhs_fifo(lhs[:32], 1, load_staged_rhs=0)
        pltpu.matmul_lhs_fifo(lhs[32:], 1)
        out[:16] = pltpu.matmul_pop_fifo((16, 256), sums, 1)
        out[16:] = pltpu.matmul_pop_fifo((48, 256), sums, 1)

    lhs = small(64, 256, seed=2)
    result = build(kernel, like(lhs.shape, sums))(lhs.astype(dtype), RHS.astype(dtype))
    assert_same(result, (lhs @ RHS).astype(sums))


@pytest.mark.parametrize(
    ("steps", "says"),
    [
        ("push push load pop", "has not yet loaded"),
        ("load pop", "has nothing in staging register 0"),
        ("reuse pop", "has not loaded a right operand"),
        ("push load pop pop", "has 0 rows in its queue"),
        ("push load reuse pop", "holds a product when the kernel ends"),
        ("push load pop push", "has a right operand staged"),
    ],
)
@pytest.mark.usefixtures("without_rules")
def test_steps_out_of_order(steps, says):
    def kernel(lhs, rhs, out):
        for step in steps.split():
            if step == "push":
                pltpu.matmul_push_rhs(rhs[...], staging_register=0, mxu_index=0)
            elif step == "pop":
                out[...] = pltpu.matmul_pop_fifo(LHS.shape, F32, 0)
            else:
                pltpu.matmul_lhs_fifo(lhs[...], 0, load_staged_rhs=0 if step == "load" else None)

    _, (finding,) = attempt(lambda: build(kernel, like(LHS.shape))(LHS, RHS))
    assert (finding.kind, finding.severity) == ("false-assumption", "error")
    assert says in finding.message


@pytest.mark.parametrize("tpu", ["7x", "8t"])
@pytest.mark.parametrize("rows", [16, 32, 64])
def test_neighbouring_accumulators_do_not_overlap(tpu, rows, emulate):
    def kernel(a_ref, w_ref, o_ref):
        def scoped(*accumulators):
            pltpu.matmul_push_rhs(w_ref[...], 0, 0)
            for i, accumulator in enumerate(accumulators):
                pltpu.matmul_acc_lhs(accumulator, a_ref[i], load_staged_rhs=None if i else 0)
            for i, accumulator in enumerate(accumulators):
                o_ref[i] = pltpu.matmul_pop(accumulator)

        pl.run_scoped(scoped, *[pltpu.ACC(0)((rows, 256), np.float32)] * 3)

    a = np.random.default_rng(0).integers(-9, 9, (3, rows, 256)).astype("f4")
    with emulate(tpu):
        got = pl.pallas_call(kernel, a)(a, np.eye(256, dtype="f4"))
    np.testing.assert_array_equal(got, a)
