"""Semaphores that end above zero, and waits that never end."""

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import (
    REGULAR,
    X,
    build,
    copy,
    vmem,
)
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    DMA,
    HBM,
    SMEM,
    TILE,
    ints,
    like,
    ramp,
)

LEAK = "semaphore-leak"


def test_prefetch_for_empty_sequence(faulty, expect):
    def kernel(offsets_ref, pages_ref, o_ref, bufs, sems):
        def fetch(seq):
            return copy(pages_ref.at[seq], bufs.at[seq % 2], sems.at[seq % 2])

        def has_tokens(seq):
            return offsets_ref[seq + 1] > offsets_ref[seq]

        def prefetch(seq):
            pl.when(faulty or has_tokens(seq))(fetch(seq).start)  # fault

        def consume(seq):
            @pl.when(has_tokens(seq))
            def _():
                fetch(seq).wait()
                o_ref[...] += bufs[seq % 2]

        o_ref[...] = jnp.zeros_like(o_ref)
        prefetch(0)
        for seq in range(3):
            if seq < 2:
                prefetch(seq + 1)
            consume(seq)

    pages = ramp(3, *TILE)
    call = build(kernel, ins=[SMEM, HBM], scratch=[vmem(2, *TILE), DMA((2,))])
    expect(LEAK, lambda: call(ints(0, 5, 16, 16), pages), pages[0] + pages[1], report=True)


def test_wait_smaller_than_copy(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        copy(x_ref, o_ref, sem).start()  # fault
        rows = pl.ds(0, 8 if faulty else 16)
        copy(x_ref.at[rows], o_ref.at[rows], sem).wait()  # fault

    x = ramp(16, 128)
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM, scratch=[DMA])
    expect(LEAK, lambda: call(x), x, says="4096 bytes")


@pytest.mark.parametrize("unchecked", [False, True])
def test_signals_outnumber_waits(faulty, expect, unchecked):
    def kernel(x_ref, o_ref, sems):
        pl.semaphore_signal(sems.at[1], 2)  # fault
        pl.when(pl.program_id(0) == 2)(lambda: pl.semaphore_wait(sems.at[1], 6 - faulty))
        o_ref[...] = x_ref[...]

    params = pltpu.CompilerParams(disable_semaphore_checks=unchecked)
    call = build(kernel, grid=(3,), scratch=[REGULAR((2,))], compiler_params=params)
    expect(LEAK, lambda: call(X), X, says="`sems[1]` still holds 1 when the kernel ends")


def test_a_scoped_semaphore_leaks_at_each_step(faulty, expect):
    def kernel(x_ref, o_ref):
        def body(done):
            send = copy(x_ref.at[pl.program_id(0)], o_ref.at[pl.program_id(0)], done)
            send.start()  # fault
            if not faulty:
                send.wait()

        pl.run_scoped(body, DMA)

    x = ramp(4, *TILE)
    call = build(kernel, like(x.shape), grid=(4,), ins=[HBM], outs=HBM)
    expect(LEAK, lambda: call(x), x, says="3 more grid points")


def test_several_semaphores_of_one_array(faulty, expect):
    def kernel(x_ref, o_ref, buf, sems):
        o_ref[...] = jnp.ones_like(o_ref)
        for i in range(4):
            copy(x_ref, buf.at[i], sems.at[i]).start()  # fault
        for i in range(1 if faulty else 4):
            copy(x_ref, buf.at[i], sems.at[i]).wait()

    call = build(kernel, ins=[HBM], scratch=[vmem(4, *TILE), DMA((4,))])
    expect(LEAK, lambda: call(X), np.ones_like(X), says="sems[2], sems[3]")


def test_wait_larger_than_copy(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        half = copy(x_ref.at[:8], buf.at[:8], sem)
        half.start()  # fault
        (copy(x_ref, buf, sem) if faulty else half).wait()  # fault
        o_ref[...] = buf[:8]

    call = build(kernel, ins=[HBM], scratch=[vmem(16, 128), DMA])
    expect("deadlock", lambda: call(ramp(16, 128)), X, report=True)


def test_wait_on_the_wrong_semaphore(faulty, expect):
    def kernel(x_ref, o_ref, sems):
        copy(x_ref, o_ref, sems.at[0]).start()  # fault
        copy(x_ref, o_ref, sems.at[1 if faulty else 0]).wait()  # fault

    call = build(kernel, ins=[HBM], scratch=[DMA((2,))])
    expect("deadlock", lambda: call(X), X, says="signals sems[0]")


def test_wait_of_run_time_size(faulty, expect):
    def kernel(n_ref, x_ref, o_ref, sem):
        copy(x_ref, o_ref, sem).start()
        for i in range(3):
            rows = pl.ds(0, n_ref[i])
            copy(x_ref.at[rows], o_ref.at[rows], sem).wait()  # fault

    x = ramp(4, *TILE)
    call = build(kernel, like(x.shape), ins=[SMEM, HBM], scratch=[DMA])
    expect("deadlock", lambda: call(ints(3, 1, 1 if faulty else 0), x), x)


def test_wait_before_signal(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        if not faulty:
            pl.semaphore_signal(sem)
        pl.semaphore_wait(sem)  # fault
        if faulty:
            pl.semaphore_signal(sem)
        o_ref[...] = x_ref[...]

    expect("deadlock", lambda: build(kernel, scratch=[REGULAR])(X), X)


def test_polling(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        pl.semaphore_signal(sem, 1 if faulty else 2)
        seen = lax.while_loop(lambda n: n < 2, lambda _: pl.semaphore_read(sem), 0)  # fault
        pl.semaphore_wait(sem, seen)
        o_ref[...] = x_ref[...]

    expect("deadlock", lambda: build(kernel, scratch=[REGULAR])(X), X, says="polls `sem`")
