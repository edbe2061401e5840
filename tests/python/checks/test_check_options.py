"""Which checks run, and that threads change no finding."""

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import X, attempt, build, copy, silent, vmem
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import DMA, HBM, I32, SMEM, TILE, VMEM, assert_same, ints, like
from smalti._session import session


def stray_store(n_ref, x_ref, o_ref, buf, sem):
    o_ref[...] = x_ref[...]
    buf[pl.ds(n_ref[0], 8)] = x_ref[...]


def undefined_branch(n_ref, x_ref, o_ref, buf, sem):
    o_ref[...] = x_ref[...]
    pl.when(buf[...].max() > 0)(lambda: buf.set(x_ref[...]))


def late_wait(n_ref, x_ref, o_ref, buf, sem):
    copy(x_ref, buf, sem).start()
    o_ref[...] = buf[...]
    copy(x_ref, buf, sem).wait()


def no_wait(n_ref, x_ref, o_ref, buf, sem):
    copy(x_ref, buf, sem).start()
    o_ref[...] = x_ref[...]


def false_promise(n_ref, x_ref, o_ref, buf, sem):
    o_ref[...] = x_ref[pl.ds(pl.multiple_of(n_ref[0], 8) - 3, 8)]


def false_check(n_ref, x_ref, o_ref, buf, sem):
    pl.debug_check(n_ref[0] == 0, "not zero")
    o_ref[...] = x_ref[...]


def logarithm_of_zero(n_ref, x_ref, o_ref, buf, sem):
    o_ref[...] = jnp.where(x_ref[...] == 0, jnp.log(x_ref[...]), x_ref[...])


def one_tile(kernel, **params):
    params = pltpu.CompilerParams(**params)
    call = build(kernel, ins=[SMEM, VMEM], scratch=[vmem(), DMA], compiler_params=params)
    return call(ints(3), X)


def revisit():
    block = pl.BlockSpec(TILE, lambda i: (i % 2, 0))
    return build(lambda x, o: o.set(x[...]), like((16, 128)), grid=(3,), outs=block)(X)[:8]


def too_large():
    def kernel(n_ref, x_ref, o_ref, buf, sem):
        pltpu.sync_copy(x_ref, buf)
        o_ref[...] = buf[...]

    return one_tile(kernel, vmem_limit_bytes=1024)


def input_write():
    def kernel(x_hbm, o_ref):
        pltpu.sync_copy(x_hbm, o_ref)
        pltpu.sync_copy(o_ref, x_hbm)

    return build(kernel, ins=[HBM])(X)


FAULTS = {
    "out-of-bounds": lambda: one_tile(stray_store, disable_bounds_checks=True),
    "uninitialized": lambda: one_tile(undefined_branch, disable_bounds_checks=True),
    "race": lambda: one_tile(late_wait, disable_bounds_checks=True),
    "semaphore-leak": lambda: one_tile(no_wait, disable_semaphore_checks=True),
    "false-assumption": lambda: one_tile(false_promise, disable_bounds_checks=True),
    "assertion": lambda: one_tile(false_check, disable_bounds_checks=True),
    "nan": lambda: np.nan_to_num(one_tile(logarithm_of_zero), neginf=0),
    "output-revisit": revisit,
    "memory-limit": too_large,
    "input-write": input_write,
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_check_works_alone(kind):
    with smalti.options(checks=kind):
        _, findings = attempt(FAULTS[kind])
    assert [finding.kind for finding in findings] == [kind]


@silent
@pytest.mark.parametrize("kind", FAULTS)
def test_a_check_can_be_left_out(kind):
    with (
        smalti.options(checks=[other for other in FAULTS if other != kind]),
    ):
        assert_same(FAULTS[kind](), X)


def test_a_deadlock_is_reported_with_no_checks():
    with smalti.options(checks="none"):
        _, findings = attempt(lambda: one_tile(lambda n, x, o, buf, sem: copy(x, buf, sem).wait()))
    assert [finding.kind for finding in findings] == ["deadlock"]


@pytest.mark.parametrize(
    "kind", ["out-of-bounds", "uninitialized", "race", "semaphore-leak", "false-assumption"]
)
def test_threads_change_no_finding(kind):
    def kernel(x_ref, o_ref, buf, sem):
        wrong = (pl.program_id(0) % 16 == 13).astype(I32)
        o_ref[...] = jnp.tanh(x_ref[...])
        if kind == "out-of-bounds":
            o_ref[:8] = x_ref[pl.ds(248 + wrong, 8)]
        elif kind == "uninitialized":
            o_ref[:8] = jnp.where(wrong == 1, buf[...], 0.0)
        elif kind == "false-assumption":
            o_ref[:8] = x_ref[pl.ds(pl.multiple_of(wrong, 8), 8)]
        else:
            fetch = copy(x_ref.at[:8], buf, sem)
            fetch.start()
            if kind == "race":
                pl.when(wrong == 1)(lambda: o_ref.at[:8].set(buf[...]))
            fetch.wait()
            if kind == "semaphore-leak":
                pl.when(pl.program_id(0) == 63)(fetch.start)

    x = np.ones((64 * 256, 128), np.float32)
    block = pl.BlockSpec((256, 128), lambda i: (i, 0))
    specs = {"grid": (64,), "ins": [block], "outs": block, "scratch": [vmem(), DMA]}
    params = pltpu.CompilerParams(dimension_semantics=["parallel"])
    call = build(kernel, like(x.shape), **specs, compiler_params=params)
    texts = set()
    for threads in (1, 5):
        session.forget()
        with smalti.options(threads=threads):
            _, (finding,) = attempt(lambda: call(x))
        assert finding.kind == kind
        texts.add(str(finding))
    assert len(texts) == 1
