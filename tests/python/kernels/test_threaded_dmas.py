"""Threads share the subcores or steps of a kernel whose DMAs write its output."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import F32, HBM, I32, assert_same, like, sample
from smalti import _native
from smalti._session import session
from sparse_support import LANES, SUBCORES, on_subcores, subcore

ROWS, COLUMNS = 32, 1024  # Of a block.
BLOCK = pltpu.VMEM((ROWS, COLUMNS), I32)
X = sample((SUBCORES * ROWS, COLUMNS), I32)


def block(index):
    return pl.ds(pl.multiple_of(index * ROWS, ROWS), ROWS)


def outcome(function, threads):
    """The result or None, the findings, and whether threads have shared the work."""
    before = _native.parts_run_split()
    with smalti.options(threads=threads):
        try:
            result = np.asarray(jax.jit(function)(X))
        except jax.errors.JaxRuntimeError:
            result = None
    findings = list(map(str, smalti.findings()))
    findings += [each.finding.render(False) for each in _native.accepted()]
    session.forget()
    return result, findings, _native.parts_run_split() > before


def on_threads(function, *, is_shared):
    """Threads go first: a kernel whose attempt is abandoned gets no second."""
    (result, findings, shared), (alone, its_findings, _) = (outcome(function, n) for n in (3, 1))
    np.testing.assert_equal((result, findings, shared), (alone, its_findings, is_shared))
    return result, "\n".join(findings)


def subcores_copy(target_of, *, fetches=lambda: True):
    def kernel(x_ref, o_ref, near):
        pl.when(fetches())(lambda: pltpu.sync_copy(x_ref.at[block(subcore())], near))
        pltpu.sync_copy(near, o_ref.at[block(target_of(subcore()))])

    return on_subcores(kernel, like(X.shape, I32), BLOCK)


def with_aliased_output(kernel, steps, *scratch, shape=X.shape):
    return pl.pallas_call(
        kernel,
        like(shape, I32),
        grid=(steps,),
        in_specs=[HBM, HBM],
        out_specs=HBM,
        scratch_shapes=[BLOCK, *scratch],
        input_output_aliases={1: 0},
    )


def steps_copy(target_of, initial, *, steps=SUBCORES):
    def kernel(x_ref, _, o_ref, near):
        pltpu.sync_copy(x_ref.at[block(pl.program_id(0))], near)
        near[...] += 1
        pltpu.sync_copy(near, o_ref.at[block(target_of(pl.program_id(0)))])

    call = with_aliased_output(kernel, steps)
    return lambda x: call(x, initial(x))


def blocks_of(x):
    return x.reshape(SUBCORES, ROWS, COLUMNS)


def test_subcores_that_write_their_own_blocks():
    result, findings = on_threads(subcores_copy(lambda i: SUBCORES - 1 - i), is_shared=True)
    assert_same(blocks_of(result), blocks_of(X)[::-1])
    assert not findings


def test_subcores_that_write_one_block_still_race():
    result, findings = on_threads(subcores_copy(lambda i: jnp.minimum(i, 14)), is_shared=False)
    assert result is None
    assert "error[race]" in findings


def test_undefined_data_from_one_subcore_is_still_found():
    kernel = subcores_copy(lambda i: i, fetches=lambda: subcore() != 11)
    result, findings = on_threads(kernel, is_shared=False)
    assert_same(result[: 11 * ROWS], X[: 11 * ROWS])
    assert "o_ref[352:384, 0:1024]" in findings


def test_blocks_that_no_subcore_writes_are_still_found():
    def kernel(x_ref, o_ref, near):
        pltpu.sync_copy(x_ref.at[block(subcore())], near)
        pl.when(subcore() != 3)(lambda: pltpu.sync_copy(near, o_ref.at[block(subcore())]))

    result, findings = on_threads(on_subcores(kernel, like(X.shape, I32), BLOCK), is_shared=True)
    assert_same(result[4 * ROWS :], X[4 * ROWS :])
    assert "o_ref[96:128, 0:1024]" in findings


@pytest.mark.parametrize(
    ("initial", "steps", "is_shared"),
    [
        (jnp.zeros_like, 12, True),
        (lambda x: lax.empty(x.shape, x.dtype), 13, True),
        (lambda x: ~x, 14, False),
    ],
    ids=["zeros", "empty", "data"],
)
def test_an_aliased_output_keeps_what_is_not_written(initial, steps, is_shared):
    kernel = steps_copy(lambda i: i, initial, steps=steps)
    result, findings = on_threads(kernel, is_shared=is_shared)
    assert_same(result, np.concatenate([X[: steps * ROWS] + 1, initial(X)[steps * ROWS :]]))
    assert not findings


def test_the_last_step_that_writes_a_block_wins():
    result, _ = on_threads(steps_copy(lambda i: i % 5, jnp.zeros_like), is_shared=False)
    want = np.zeros_like(blocks_of(X))
    want[:5] = blocks_of(X)[[15, 11, 12, 13, 14]] + 1
    assert_same(blocks_of(result), want)


def test_an_abandoned_attempt_leaves_nothing_behind():
    """A step that starts a part lacks the signal, and so writes a block that it should not."""

    def kernel(x_ref, _, o_ref, near, started):
        step = pl.program_id(0)
        pltpu.sync_copy(x_ref.at[block(step)], near)

        @pl.when(pl.semaphore_read(started) == 0)
        def _():
            pltpu.sync_copy(near, o_ref.at[block(step)])

        pl.when(step == 0)(lambda: pl.semaphore_signal(started))
        pl.when(step == SUBCORES - 1)(lambda: pl.semaphore_wait(started))
        # Time for other threads to write.
        pl.when(step == 0)(lambda: pl.loop(0, 2000)(lambda _: near.set(near[...] * 3)))

    call = with_aliased_output(kernel, SUBCORES, pltpu.SemaphoreType.REGULAR)
    result, _ = on_threads(lambda x: call(x, jnp.full_like(x, 7)), is_shared=False)
    assert_same(result, np.concatenate([X[:ROWS], np.full_like(X[ROWS:], 7)]))


@pytest.mark.parametrize("is_accepted", [True, False])
def test_subcores_whose_own_dmas_race(is_accepted):
    def kernel(x_ref, o_ref, near, done):
        pltpu.sync_copy(x_ref.at[block(subcore())], near)
        first = pltpu.async_copy(near, o_ref.at[block(subcore())], done)

        @pl.when(subcore() % 3 == 1)
        def _():
            near[0, :LANES] = jnp.full(LANES, subcore())
            pltpu.async_copy(near, o_ref.at[block(subcore())], done).wait()

        first.wait()

    call = on_subcores(kernel, like(X.shape, I32), BLOCK, pltpu.SemaphoreType.DMA)
    with smalti.options(accept=["race in *: meant"] if is_accepted else []):
        result, findings = on_threads(call, is_shared=is_accepted)
    assert "subcore 1 of" in findings
    if is_accepted:
        want = blocks_of(X).copy()
        want[1::3, 0, :LANES] = np.arange(SUBCORES)[1::3, None]
        assert_same(blocks_of(result), want)


@pytest.mark.parametrize("target_of", [lambda i: i, lambda i: i // 2], ids=["once", "twice"])
@pytest.mark.parametrize("dtype", [I32, F32])
def test_a_large_empty_output_holds_its_pattern_where_nothing_writes(dtype, target_of):
    shape = (2 * X.shape[0], COLUMNS)

    def kernel(x_ref, _, o_ref):
        step = pl.program_id(0)
        pltpu.sync_copy(x_ref.at[block(step)], o_ref.at[block(2 * target_of(step))])

    def call(x):
        specs = {"in_specs": [HBM, HBM], "out_specs": HBM, "input_output_aliases": {1: 0}}
        copy = pl.pallas_call(kernel, like(shape, dtype), grid=(SUBCORES,), **specs)
        return copy(x.astype(dtype), lax.empty(shape, dtype)).view(I32)

    assert "is_deferred = true" in jax.jit(call).lower(X).compile().as_text()
    want = np.array(lax.empty(shape, dtype)).reshape(-1, ROWS, COLUMNS)
    for step, rows in enumerate(blocks_of(X)):
        want[2 * target_of(step)] = rows.astype(dtype)
    result, findings = on_threads(call, is_shared=target_of(1) == 1)
    assert_same(result, want.reshape(shape).view(np.int32))
    assert not findings


def test_what_a_kernel_reads_of_a_large_empty_output_is_undefined():
    shape = (2 * X.shape[0], COLUMNS)

    def kernel(x_ref, _, o_ref, near):
        pltpu.sync_copy(o_ref.at[block(1)], near)
        near[...] += 1
        pltpu.sync_copy(near, o_ref.at[block(0)])

    call = with_aliased_output(kernel, 2, shape=shape)
    _, findings = on_threads(lambda x: call(x, lax.empty(shape, I32)), is_shared=False)
    assert "where lax.empty or an earlier kernel left it undefined" in findings
