"""Correct kernels that span devices, under the lock-step schedule and others."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import BF16, DMA, HBM, TILE, assert_same, like, ramp, sample
from pod_support import barrier_id, beside, me, meet, on_each, passed_on, send, tiles

X = tiles()
REGULAR = pltpu.SemaphoreType.REGULAR
SEMAPHORE = pl.BlockSpec(memory_space=pltpu.SEMAPHORE)


@pytest.fixture(autouse=True, params=[0, 1, 2], ids="seed{}".format)
def _seed(request):
    with smalti.options(seed=request.param):
        yield


def shift(x, hops=1):
    def kernel(x_ref, o_ref, sent, came):
        meet(beside(-hops))
        copy = send(x_ref, o_ref, sent, came, beside(hops))
        copy.start()
        copy.wait()

    out = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, out, scratch_shapes=[DMA, DMA], **barrier_id(hops % 4))(x)


def late(x, device, seconds=0.15):
    def sleep(number, x):
        time.sleep(seconds * (int(number) == device))
        return x

    return io_callback(sleep, x, me(), x)


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.int8, jnp.int4])
def test_a_shift_moves_any_type(dtype):
    x = sample((4 * 64, 128), dtype)
    assert_same(on_each(shift)(x), np.roll(x, 64, axis=0))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of logical ids.
@pytest.mark.parametrize("by", ["tuple", "dict", "logical"])
def test_a_mesh_of_two_axes_in_any_order(by):
    def kernel(x_ref, o_ref, sent, came):
        row, column = lax.axis_index("row"), lax.axis_index("column")
        peer = {
            "tuple": (1 - row, column),
            "dict": {"row": 1 - row},
            "logical": (1 - row) * 2 + column,
        }
        kind = pl.DeviceIdType.LOGICAL if by == "logical" else pl.DeviceIdType.MESH
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, peer[by], kind).wait()

    mesh = jax.sharding.Mesh(np.array(jax.devices())[[[2, 0], [3, 1]]], ("row", "column"))
    spec = jax.P("row", "column")
    call = pl.pallas_call(kernel, like(), scratch_shapes=[DMA, DMA])
    x = ramp(16, 256)
    got = jax.shard_map(call, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(x)
    assert_same(got, passed_on(x))


def test_a_source_in_hbm_is_read_before_it_is_overwritten():
    def kernel(x_ref, o_ref, stage, sent, came):
        pltpu.sync_copy(x_ref, stage)
        copy = pltpu.async_remote_copy(stage.at[:, :128], o_ref, sent, came, beside(1))
        copy.wait_send()
        pltpu.sync_copy(x_ref.at[:, 128:], stage.at[:, :128])
        copy.wait_recv()

    x = ramp(32, 256)
    call = pl.pallas_call(
        kernel,
        (like(), like((8, 256))),
        in_specs=[HBM],
        out_specs=(HBM, HBM),
        scratch_shapes=[DMA, DMA],
    )
    assert_same(on_each(lambda x: call(x)[0])(x), passed_on(x[:, :128]))


@pytest.mark.every_jax
def test_kernels_in_a_loop_between_collectives():
    def step(_, x):
        return shift(x) + lax.pmax(x, "ring")

    want = X
    for _ in range(3):
        want = passed_on(want) + np.tile(want.reshape(4, *TILE).max(0), (4, 1))
    assert_same(on_each(lambda x: lax.fori_loop(0, 3, step, x))(X), want)


@pytest.mark.every_jax
def test_independent_kernels_start_in_one_order():
    def both(x):
        return shift(jnp.sort(x, axis=1)), shift(x + 1, -1), shift(x * 2, 2)

    function = on_each(both)
    for _ in range(5):
        assert_same(function(X), (passed_on(X), passed_on(X + 1, -1), passed_on(X * 2, 2)))


def test_a_device_may_come_late():
    assert_same(on_each(lambda x: shift(late(shift(x), 2)))(X), passed_on(X, 2))


def test_some_devices_call_no_kernel():
    def swap(x_ref, o_ref, sent, came):
        meet((1 - me(),))
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, (1 - me(),)).wait()

    call = pl.pallas_call(swap, like(), scratch_shapes=[DMA, DMA], **barrier_id(3))
    got = on_each(lambda x: shift(lax.cond(me() < 2, call, lambda x: x, x)))(X)
    assert_same(got, passed_on(X.reshape(4, *TILE)[[1, 0, 2, 3]].reshape(X.shape)))


def test_sender_and_receiver_run_different_kernels():
    def sender(x_ref, o_ref, sent, came):
        pl.semaphore_wait(pltpu.get_barrier_semaphore())
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, beside(1)).wait_send()
        o_ref[...] = -x_ref[...]

    def receiver(x_ref, o_ref, sent, came):
        pl.semaphore_signal(pltpu.get_barrier_semaphore(), device_id=beside(-1))
        send(x_ref, o_ref, sent, came, beside(-1)).wait_recv()

    calls = [
        pl.pallas_call(k, like(), scratch_shapes=[DMA, DMA], **barrier_id())
        for k in (sender, receiver)
    ]
    got = on_each(lambda x: lax.switch(me() % 2, calls, x))(X)
    first, _, third, _ = X.reshape(4, *TILE)
    assert_same(got, np.concatenate([-first, first, -third, third]))


def test_a_relay_pairs_calls_of_different_counts():
    def kernel(x_ref, hop_ref, o_ref, sent, came):
        copy = send(x_ref, o_ref, sent, came, beside(1))

        @pl.when(me() == hop_ref[0])
        def _():
            pl.semaphore_wait(pltpu.get_barrier_semaphore())
            copy.start()
            copy.wait_send()
            o_ref[...] = x_ref[...]

        @pl.when(me() != hop_ref[0])
        def _():
            pl.semaphore_signal(pltpu.get_barrier_semaphore(), device_id=beside(-1))
            copy.wait_recv()

    specs = [pl.BlockSpec(), pl.BlockSpec(memory_space=pltpu.SMEM)]
    call = pl.pallas_call(kernel, like(), in_specs=specs, scratch_shapes=[DMA, DMA], **barrier_id())

    def step(hop, x):
        return lax.cond((me() == hop) | (me() == hop + 1), lambda: call(x, hop[None]), lambda: x)

    got = on_each(lambda x: lax.fori_loop(0, 3, step, x))(X)
    assert_same(got, np.tile(X[:8], (4, 1)))


def test_a_poll_lets_the_sender_run():
    def kernel(x_ref, o_ref, ready):
        @pl.when(me() > 0)
        def _():
            seen = lax.while_loop(lambda count: count == 0, lambda _: pl.semaphore_read(ready), 0)
            pl.semaphore_wait(ready, seen)

        pl.when(me() < 3)(lambda: pl.semaphore_signal(ready, device_id=beside(1)))
        o_ref[...] = x_ref[...]

    assert_same(on_each(pl.pallas_call(kernel, like(), scratch_shapes=[REGULAR]))(X), X)


def test_more_signals_than_an_outbox_holds():
    def kernel(x_ref, o_ref, count):
        pl.loop(0, 1000)(lambda _: pl.semaphore_signal(count, device_id=beside(1)))
        pl.semaphore_wait(count, 1000)
        o_ref[...] = x_ref[...]

    assert_same(on_each(pl.pallas_call(kernel, like(), scratch_shapes=[REGULAR]))(X), X)


def start_shift(x):
    def start(x_ref, _, o_ref, sent, came):
        meet(beside(-1), beside(1))
        send(x_ref, o_ref, sent, came, beside(1)).start()

    outs, specs = (like(), like(), DMA(()), DMA(())), (HBM, HBM, SEMAPHORE, SEMAPHORE)
    aliased = {"input_output_aliases": {0: 0}}
    return pl.pallas_call(start, outs, in_specs=[HBM], out_specs=specs, **aliased, **barrier_id())(
        x
    )


def finish_shift(x, out, sent, came):
    def finish(x_ref, o_ref, sent, came, _):
        pltpu.make_async_copy(x_ref, x_ref, sent).wait()
        pltpu.make_async_copy(o_ref, o_ref, came).wait()

    specs = [HBM, HBM, SEMAPHORE, SEMAPHORE]
    call = pl.pallas_call(
        finish, like(), in_specs=specs, out_specs=HBM, input_output_aliases={1: 0}
    )
    return call(x, out, sent, came)


@pytest.mark.every_jax
@pytest.mark.parametrize("slow_device", [-1, 2])
def test_a_dma_starts_in_one_call_and_ends_in_another(slow_device):
    def overlapped(x):
        pending = start_shift(late(x, slow_device))
        return finish_shift(*pending) + jnp.sqrt(x * x)

    assert_same(on_each(overlapped)(X), passed_on(X) + X)


def test_semaphores_outlive_their_computation():
    def prime(x_ref, o_ref):
        pl.semaphore_signal(pltpu.get_barrier_semaphore(), 3, device_id=beside(1))
        o_ref[...] = x_ref[...]

    def use(x_ref, o_ref):
        pl.semaphore_wait(pltpu.get_barrier_semaphore(), 3)
        o_ref[...] = x_ref[...] + 1

    first, second = (on_each(pl.pallas_call(k, like(), **barrier_id(5))) for k in (prime, use))
    assert_same(second(first(X)), X + 1)


def test_the_result_does_not_depend_on_threads():
    x = sample((4 * 512, 256), np.float32)
    for threads in (1, 3):
        with smalti.options(threads=threads):
            assert_same(on_each(shift)(x), np.roll(x, 512, axis=0))
