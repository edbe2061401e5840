"""Devices that wait in vain."""

import jax
import jax.numpy as jnp
import pytest
from check_support import REGULAR, attempt, build, vmem
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import DMA, assert_same
from pod_support import barrier_id, beside, me, meet, on_each, passed_on, send, tiles

KIND = "deadlock"
TILES = tiles()


@pytest.fixture(autouse=True)
def _no_verdict_comes_from_the_timeout():
    with smalti.options(timeout=10**5):
        yield


def shift(x_ref, o_ref, sent, came):
    pltpu.async_remote_copy(x_ref, o_ref, sent, came, beside(1)).wait()


def test_every_device_receives_before_it_sends(faulty, expect):
    def kernel(x_ref, o_ref, sent, came):
        copy = send(x_ref, o_ref, sent, came, beside(1))
        if faulty:
            copy.wait_recv()  # fault
        copy.start()  # fault
        copy.wait_send() if faulty else copy.wait()

    call = build(kernel, scratch=[DMA, DMA])
    expect(KIND, lambda: on_each(call)(TILES), passed_on(TILES), report=True)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_sender_that_has_finished_sent_too_little(faulty, expect, seed):
    def kernel(x_ref, o_ref, sent, came):
        rows = pl.ds(0, jnp.where(faulty & (me() == 1), 4, 8))
        part = send(x_ref.at[rows], o_ref.at[rows], sent, came, beside(1))
        part.start()  # fault
        part.wait_send()
        send(x_ref, o_ref, sent, came, beside(1)).wait_recv()  # fault

    call = build(kernel, scratch=[DMA, DMA])
    says = "device 2 waits for 4096 bytes on `came`, and nobody is about to send the rest"
    with smalti.options(seed=seed):
        expect(KIND, lambda: on_each(call)(TILES), passed_on(TILES), says=says)


def test_a_barrier_that_one_device_does_not_signal(faulty, expect):
    def kernel(x_ref, o_ref):
        barrier = pltpu.get_barrier_semaphore()
        pl.when(me() >= faulty)(lambda: pl.semaphore_signal(barrier, device_id=beside(1)))
        pl.semaphore_wait(barrier)  # fault
        o_ref[...] = x_ref[...]

    call = build(kernel, **barrier_id())
    expect(KIND, lambda: on_each(call)(TILES), TILES, says="devices 0, 2 and 3 have finished")


def test_devices_call_two_kernels_in_different_orders(faulty, expect):
    def gate(number):
        def kernel(x_ref, o_ref):
            barrier = pltpu.get_barrier_semaphore()
            pl.semaphore_signal(barrier, device_id=(me() ^ 1,))
            pl.semaphore_wait(barrier)  # fault
            o_ref[...] = x_ref[...]

        return build(kernel, **barrier_id(number))

    first, second = gate(0), gate(1)

    def both(x):
        swapped = faulty & (me() % 2 == 1)
        return lax.cond(swapped, lambda: first(second(x)), lambda: second(first(x)))

    expect(KIND, lambda: on_each(both)(TILES), TILES)


def test_a_poll_that_nothing_ends(faulty, expect):
    def kernel(x_ref, o_ref, ready):
        pl.semaphore_signal(ready, jnp.int32(me() >= faulty), device_id=beside(1))

        def poll(_):
            return pl.semaphore_read(ready)  # fault

        pl.semaphore_wait(ready, lax.while_loop(lambda count: count == 0, poll, 0))
        o_ref[...] = x_ref[...]

    expect(
        KIND, lambda: on_each(build(kernel, scratch=[REGULAR]))(TILES), TILES, says="device 1 polls"
    )


@pytest.mark.every_jax
@pytest.mark.parametrize("then_collective", [False, True])
def test_a_device_that_never_arrives(faulty, expect, then_collective):
    call = build(shift, scratch=[DMA, DMA])

    def step(x):
        x = lax.cond(faulty & (me() == 3), lambda x: x, lambda x: call(x), x)  # fault
        return lax.ppermute(x, "ring", [(i, i) for i in range(4)]) if then_collective else x

    says = "device 3 did not reach kernel `shift` within 0.3 s"
    with smalti.options(timeout=0.3 if faulty else 60):
        expect("timeout", lambda: on_each(step)(TILES), passed_on(TILES), says=says)


@pytest.mark.every_jax
def test_a_fault_on_one_device_ends_the_computation_and_no_other():
    def stray(x_ref, o_ref, buf, sent, came):
        meet(beside(-1))
        buf[pl.ds(8 * (me() == 2).astype(int), 8)] = x_ref[...]
        shift(buf, o_ref, sent, came)

    def branch_on(x_ref, o_ref):
        o_ref[...] = x_ref[...]
        pl.when(x_ref[0, 0] > 0)(lambda: pltpu.store(o_ref, -x_ref[...]))

    call = build(stray, scratch=[vmem(), DMA, DMA], **barrier_id())
    result, findings = attempt(
        lambda: on_each(lambda x: lax.psum(build(branch_on)(call(call(x))), "ring"))(TILES)
    )
    assert (result, [(found.kind, found.device) for found in findings]) == (
        None,
        [("out-of-bounds", 2)],
    )

    def healthy(x_ref, o_ref, sent, came):
        meet(beside(-1))
        shift(x_ref, o_ref, sent, came)

    assert_same(
        on_each(build(healthy, scratch=[DMA, DMA], **barrier_id()))(TILES), passed_on(TILES)
    )
    assert len(smalti.findings()) == 1


def test_one_device_alone_raises_as_well():
    def kernel(x_ref, o_ref):
        pl.semaphore_wait(pltpu.get_barrier_semaphore())

    with pytest.raises(jax.errors.JaxRuntimeError, match="deadlock"):
        on_each(build(kernel, **barrier_id()), 1)(tiles(1)).block_until_ready()
