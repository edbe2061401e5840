"""Races between devices, and between successive calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import REGULAR, X, attempt, build, copy, silent, vmem
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import DMA, HBM, TILE, VMEM, assert_same, like
from pod_support import barrier_id, beside, me, meet, on_each, passed_on, send, tiles

KIND = "race"
TILES = tiles()
SEMAPHORE = pl.BlockSpec(memory_space=pltpu.SEMAPHORE)


@pytest.fixture(params=[0, 1, 2], ids="seed{}".format)
def _any_seed(request):
    with smalti.options(seed=request.param):
        yield


any_seed = pytest.mark.usefixtures("_any_seed")


def test_inbox_cleared_after_the_barrier(faulty, expect):
    def kernel(x_ref, o_ref, inbox, sent, came):
        if not faulty:
            inbox[...] = jnp.zeros_like(inbox)
        meet(beside(1))
        if faulty:
            inbox[...] = jnp.zeros_like(inbox)  # fault
        pltpu.async_remote_copy(x_ref, inbox.at[0], sent, came, beside(1)).wait()  # fault
        o_ref[...] = inbox[0] + inbox[1]

    call = build(kernel, scratch=[vmem(2, *TILE), DMA, DMA], **barrier_id())
    expect(KIND, lambda: on_each(call, 2)(tiles(2)), passed_on(tiles(2)), report=True)


@any_seed
def test_a_ring_that_reuses_slots_without_credits(faulty, expect):
    def kernel(x_ref, o_ref, slots, sent, came, credit):
        o_ref[...] = x_ref[...]
        for hop in range(3):
            slot, source = hop % 2, slots.at[1 - hop % 2] if hop else x_ref
            if hop == 2 and not faulty:
                pl.semaphore_wait(credit)
            copy = send(source, slots.at[slot], sent, came.at[hop], beside(1))
            copy.start()  # fault
            copy.wait()
            if hop == 1 and not faulty:
                pl.semaphore_signal(credit, device_id=beside(-1))
            o_ref[...] += slots[slot]

    call = build(kernel, scratch=[vmem(2, *TILE), DMA, DMA((3,)), REGULAR])
    right = np.tile(TILES.reshape(4, *TILE).sum(0), (4, 1))
    expect(KIND, lambda: on_each(call)(TILES), right, lesser=True)


@any_seed
def test_a_barrier_with_the_wrong_neighbour(faulty, expect):
    def kernel(x_ref, o_ref, sent, came):
        meet(beside(1 if faulty else -1))
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, beside(1)).wait()  # fault

    call = build(kernel, scratch=[DMA, DMA], **barrier_id())
    expect(KIND, lambda: on_each(call)(TILES), passed_on(TILES), says="has entered the kernel")


@any_seed
def test_the_barrier_at_the_entry_is_skipped(faulty, expect):
    def kernel(x_ref, o_ref, sent, came):
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, beside(1)).wait()  # fault

    params = pltpu.CompilerParams(skip_device_barrier=faulty)
    call = build(kernel, scratch=[DMA, DMA], compiler_params=params)
    expect(KIND, lambda: on_each(call)(TILES), passed_on(TILES), says="has entered the kernel")


def test_a_dma_to_a_device_that_calls_no_kernel(faulty, expect):
    def kernel(x_ref, o_ref, inbox, sent, came):
        peer = (me() + 2 * faulty,)
        copy = pltpu.async_remote_copy(x_ref, inbox, sent, came, peer)  # fault
        copy.wait_send() if faulty else copy.wait()
        o_ref[...] = x_ref[...]

    params = pltpu.CompilerParams(skip_device_barrier=True)
    call = build(kernel, scratch=[vmem(), DMA, DMA], compiler_params=params)
    first_only = on_each(lambda x: lax.cond(me() == 0, call, lambda x: x, x))
    expect(KIND, lambda: first_only(TILES), TILES, says="device 2, which has not entered")


@any_seed
@pytest.mark.every_jax
def test_successive_calls_share_a_barrier(faulty, expect):
    def swap(x, distance, collective_id):
        def kernel(x_ref, o_ref, sent, came):
            partner = (me() ^ distance,)
            barrier = pltpu.get_barrier_semaphore()
            pl.semaphore_signal(barrier, device_id=partner)  # fault
            pl.semaphore_wait(barrier)
            pltpu.async_remote_copy(x_ref, o_ref, sent, came, partner).wait()  # fault

        return build(kernel, scratch=[DMA, DMA], **barrier_id(collective_id))(x)

    both = on_each(lambda x: swap(swap(x, 1, 0), 2, 0 if faulty else 1))
    right = TILES.reshape(4, *TILE)[::-1].reshape(TILES.shape)
    expect(KIND, lambda: both(TILES), right, says="different collective_ids")


@any_seed
def test_two_senders_share_a_receive_semaphore(faulty, expect):
    def kernel(x_ref, o_ref, inbox, sent, came):
        to_right = send(x_ref, inbox.at[0], sent.at[0], came.at[0], beside(1))
        to_left = send(x_ref, inbox.at[1], sent.at[1], came.at[0 if faulty else 1], beside(-1))
        to_right.start()  # fault
        to_left.start()
        to_right.wait()
        o_ref[...] = inbox[0]  # fault
        to_left.wait()
        o_ref[...] += inbox[1]

    call = build(kernel, scratch=[vmem(2, *TILE), DMA((2,)), DMA((2,))])
    with smalti.options(checks="race"):
        expect(KIND, lambda: on_each(call)(TILES), passed_on(TILES) + passed_on(TILES, -1))


@any_seed
@pytest.mark.parametrize("by_credit", [False, True])
def test_a_source_is_overwritten_before_it_is_known_to_be_sent(faulty, expect, by_credit):
    def kernel(x_ref, o_ref, stage, sent, came, credit):
        stage[...] = x_ref[...]
        copy = pltpu.async_remote_copy(stage, o_ref, sent, came, beside(1))  # fault
        copy.wait_recv()
        if by_credit:
            pl.semaphore_signal(credit, device_id=beside(-1))
        freed = (lambda: pl.semaphore_wait(credit)) if by_credit else copy.wait_send
        if not faulty:
            freed()
        stage[...] = jnp.zeros_like(stage)  # fault
        if faulty:
            freed()
        if by_credit:
            copy.wait_send()

    call = build(kernel, scratch=[vmem(), DMA, DMA, REGULAR])
    expect(KIND, lambda: on_each(call)(TILES), passed_on(TILES))


@pytest.mark.parametrize("waits_for_sends", [True, False])
def test_one_senders_dmas_could_overtake_each_other(faulty, expect, waits_for_sends):
    def kernel(x_ref, o_ref, inbox, sent, came):
        copies = [
            send(x_ref, inbox.at[i], sent.at[i], came.at[0 if faulty else i], beside(1))
            for i in range(2)
        ]
        for each in copies:
            each.start()  # fault
            if waits_for_sends:
                each.wait_send()
        o_ref[...] = jnp.zeros_like(o_ref)
        for slot, each in enumerate(copies):
            each.wait_recv() if waits_for_sends else each.wait()
            o_ref[...] += inbox[slot]  # fault

    call = build(kernel, scratch=[vmem(2, *TILE), DMA((2,)), DMA((2,))])
    severity = "warning" if waits_for_sends else "error"
    expect(KIND, lambda: on_each(call)(TILES), 2 * passed_on(TILES), severity=severity)


@any_seed
def test_jaxs_all_gather_is_at_worst_a_warning():
    from jax.experimental.pallas.ops.tpu.all_gather import all_gather

    x = tiles(8)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    result, findings = attempt(lambda: all_gather(x, mesh=mesh, axis_name="x"))
    assert_same(result, x)
    assert {finding.severity for finding in findings} <= {"warning"}


@pytest.mark.every_jax
def test_a_later_call_reads_before_its_wait(faulty, expect):
    def start(x_ref, o_ref, done):
        copy(x_ref, o_ref, done).start()  # fault

    def finish(x_ref, pending, done, o_ref):
        if not faulty:
            copy(x_ref, pending, done).wait()
        pltpu.sync_copy(pending, o_ref)  # fault
        if faulty:
            copy(x_ref, pending, done).wait()

    def both(x):
        pending = build(start, (like(), DMA(())), ins=[HBM], outs=(HBM, SEMAPHORE))(x)
        return build(finish, ins=[HBM, HBM, SEMAPHORE], outs=VMEM)(x, *pending)

    expect(KIND, lambda: jax.jit(both)(X), X)


@silent
@any_seed
def test_scoped_buffers_are_reached_before_their_scope():
    def kernel(x_ref, o_ref):
        def exchange(inbox, sent, came):
            pltpu.async_remote_copy(x_ref, inbox, sent, came, beside(1)).wait()
            o_ref[...] = inbox[...]

        pl.run_scoped(exchange, vmem(), DMA, DMA)

    assert_same(on_each(build(kernel))(TILES), passed_on(TILES))


@any_seed
def test_undefined_data_crosses_devices(faulty, expect):
    def kernel(x_ref, o_ref, stage, sent, came):
        rows = slice(4 if faulty else 8)
        stage[rows] = x_ref[rows]
        pltpu.async_remote_copy(stage, o_ref, sent, came, beside(1)).wait()  # fault

    call = build(kernel, scratch=[vmem(), DMA, DMA])
    expect(
        "uninitialized",
        lambda: on_each(call)(TILES),
        passed_on(TILES),
        severity="warning",
        says="512 of",
    )


def test_a_device_that_does_not_exist(faulty, expect):
    def kernel(x_ref, o_ref, sent, came):
        left = lax.rem(me() - 1 + (0 if faulty else 4), 4)
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, (left,)).wait()  # fault

    call = build(kernel, scratch=[DMA, DMA])
    expect(
        "out-of-bounds", lambda: on_each(call)(TILES), passed_on(TILES, -1), says="names device -1"
    )


@any_seed
def test_a_signal_that_nobody_waits_for(faulty, expect):
    def kernel(x_ref, o_ref, credit):
        pl.semaphore_signal(credit, device_id=beside(1))  # fault
        pl.when(me() >= faulty)(lambda: pl.semaphore_wait(credit))
        o_ref[...] = x_ref[...]

    expect("semaphore-leak", lambda: on_each(build(kernel, scratch=[REGULAR]))(TILES), TILES)
