"""Races that need another signal to end a wait than did in the run, and barriers left over."""

import collections
import functools
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from check_support import REGULAR, attempt, build, copy, silent, vmem
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import random_protocols
import smalti
from kernel_support import DMA, TILE, assert_same, like, ramp
from pod_support import barrier_id, beside, me, meet, on_each, passed_on, ring, send, tiles
from smalti._session import session
from sparse_support import LANES, on_subcores, subcore

KIND = "race"
TILES = tiles()
FIRST_TO_SECOND = np.concatenate([TILES[:8], TILES[:8], TILES[16:]])
REVERSED = TILES.reshape(4, *TILE)[::-1].reshape(TILES.shape)


def test_a_neighbours_next_signal_stands_in_for_the_others(faulty, expect):
    def kernel(x_ref, o_ref, inbox, sent, came, ready):
        from_left, from_right = ready.at[0], ready.at[0 if faulty else 1]
        dma = send(x_ref, inbox, sent, came, (1,))
        o_ref[...] = x_ref[...]
        for _ in range(3):
            pl.semaphore_signal(from_right, device_id=beside(-1))  # fault
            pl.semaphore_signal(from_left, device_id=beside(1))  # fault
            pl.semaphore_wait(from_left)
            pl.semaphore_wait(from_right)  # fault

            @pl.when(me() == 0)
            def _():
                dma.start()  # fault
                dma.wait_send()

            @pl.when(me() == 1)
            def _():
                dma.wait_recv()
                o_ref[...] = inbox[...]  # fault

    call = build(kernel, scratch=[vmem(), DMA, DMA, REGULAR((2,))])
    expect(KIND, lambda: on_each(call)(TILES), FIRST_TO_SECOND, report=True)


def swap(x, distance, collective_id=0):
    def kernel(x_ref, o_ref, sent, came):
        meet((me() ^ distance,))
        pltpu.async_remote_copy(x_ref, o_ref, sent, came, (me() ^ distance,)).wait()

    return build(kernel, scratch=[DMA, DMA], **barrier_id(collective_id))(x)


def messages(run):
    return [finding.message for finding in attempt(run)[1]]


def test_a_signal_of_a_call_that_comes_three_later():
    def four_calls(x, last_id):
        for distance, collective_id in [(1, 0), (1, 1), (1, 2), (2, last_id)]:
            x = swap(x, distance, collective_id)
        return x

    # The calls between hold up only the pair that meets in them.
    assert not messages(lambda: on_each(lambda x: four_calls(x, 3))(TILES))
    (message,) = messages(lambda: on_each(lambda x: four_calls(x, 0))(TILES))
    assert "has entered the kernel, if the wrong signal ends a wait on `barrier`" in message


def after_all(x):
    return x + 0 * lax.psum(x, "ring")


@silent
@pytest.mark.every_jax
@pytest.mark.parametrize("where", ["between", "in a function", "in a loop", "in a branch"])
def test_a_collective_keeps_two_calls_apart(where):
    def in_loop(x):
        by_turn = [functools.partial(swap, distance=distance) for distance in (1, 2)]
        return lax.fori_loop(0, 2, lambda i, x: after_all(lax.switch(i, by_turn, x)), x)

    both = {
        "between": lambda x: swap(after_all(swap(x, 1)), 2),
        "in a function": lambda x: swap(jax.jit(after_all)(swap(x, 1)), 2),
        "in a loop": in_loop,
        "in a branch": lambda x: swap(lax.cond(x[0, 0] >= 0, after_all, abs, swap(x, 1)), 2),
    }[where]
    assert_same(on_each(both)(TILES), REVERSED)


@pytest.mark.every_jax
def test_collectives_before_and_after_two_calls_do_not_keep_them_apart():
    assert messages(lambda: on_each(lambda x: after_all(swap(swap(after_all(x), 1), 2)))(TILES))


@pytest.mark.every_jax
@pytest.mark.parametrize("between", ["scaled", "summed", "resharded"])
def test_xla_may_put_a_collective_between_two_shard_maps(between):
    whole = jax.shard_map(abs, mesh=ring(), in_specs=jax.P(), out_specs=jax.P())
    step = {"scaled": lambda x: 2 * x, "summed": lambda x: x + x.sum(), "resharded": whole}[between]
    first, second = (on_each(functools.partial(swap, distance=distance)) for distance in (1, 2))
    found = messages(lambda: jax.jit(lambda x: second(step(first(x))))(TILES))
    assert bool(found) == (between == "scaled")


def test_one_kernel_meets_its_neighbours_again_and_again(faulty, expect):
    def kernel(x_ref, o_ref, sent, came, again):
        barrier = pltpu.get_barrier_semaphore()
        for semaphore in [barrier] if faulty else [barrier, again]:
            pl.semaphore_signal(semaphore, device_id=beside(-1))
            pl.semaphore_signal(semaphore, device_id=beside(1))
            pl.semaphore_wait(semaphore, 2)  # fault
        dma = send(x_ref, o_ref, sent, came, (1,))
        pl.when(me() != 1)(lambda: pltpu.store(o_ref, x_ref[...]))
        pl.when(me() == 1)(dma.wait_recv)

        @pl.when(me() == 0)
        def _():
            dma.start()  # fault
            dma.wait_send()

    call = build(kernel, scratch=[DMA, DMA, REGULAR], **barrier_id())
    thrice = on_each(lambda x: lax.fori_loop(0, 3, lambda _, x: call(x), x))
    expect(KIND, lambda: thrice(TILES), FIRST_TO_SECOND, says="a second one among the same")


@silent
def test_a_barrier_of_all_devices_may_be_used_by_every_call():
    def kernel(x_ref, o_ref, inbox, sent, came):
        meet(*(beside(hops) for hops in (1, 2, 3)))
        copies = [
            pltpu.async_remote_copy(x_ref, inbox.at[hops - 1], sent, came, beside(hops))
            for hops in (1, 2, 3)
        ]
        for each in copies:
            each.wait()
        o_ref[...] = inbox[0]

    call = build(kernel, scratch=[vmem(3, *TILE), DMA, DMA], **barrier_id())
    often = on_each(lambda x: lax.fori_loop(0, 9, lambda _, x: call(x), x))
    assert_same(often(TILES), passed_on(TILES))


def start_two_senders(x_ref, inbox, sent, semaphores, delay):
    """Device 1 sends to device 0 at once, and device 2 after a word with device 3."""
    for source, target in [(2, 3), (3, 2)]:
        pl.when(me() == source)(functools.partial(pl.semaphore_signal, delay, device_id=(target,)))
        pl.when(me() == target)(functools.partial(pl.semaphore_wait, delay))
    copies = [send(x_ref, inbox.at[i], sent, came, (0,)) for i, came in enumerate(semaphores)]
    for sender, each in enumerate(copies, 1):
        pl.when(me() == sender)(each.start)
        pl.when(me() == sender)(each.wait_send)
    return copies


def test_a_later_dma_of_another_sender_ends_the_wait(faulty, expect):
    def kernel(x_ref, o_ref, inbox, sent, came, delay):
        o_ref[...] = x_ref[...]
        first, second = start_two_senders(
            x_ref, inbox, sent, [came.at[0], came.at[0 if faulty else 1]], delay
        )

        @pl.when(me() == 0)
        def _():
            first.wait_recv()  # fault
            o_ref[...] = inbox[0]  # fault
            second.wait_recv()
            o_ref[...] += inbox[1]

    call = build(kernel, scratch=[vmem(2, *TILE), DMA, DMA((2,)), REGULAR])
    right = np.concatenate([TILES[8:16] + TILES[16:24], TILES[8:]])
    expect(KIND, lambda: on_each(call)(TILES), right, says="if the wrong DMA ends a wait on `came")


def test_a_peers_dma_ends_the_wait_for_a_local_one(faulty, expect):
    def kernel(x_ref, o_ref, inbox, own, sent, came):
        local = copy(x_ref, own, came.at[0])
        remote = send(x_ref, inbox, sent, came.at[0 if faulty else 1], beside(1))
        local.start()  # fault
        remote.start()  # fault
        local.wait()  # fault
        o_ref[...] = own[...]  # fault
        remote.wait()
        o_ref[...] += inbox[...]

    call = build(kernel, scratch=[vmem(), vmem(), DMA, DMA((2,))])
    expect(KIND, lambda: on_each(call)(TILES), TILES + passed_on(TILES), says="if the wrong DMA")


@pytest.mark.parametrize("is_read", [False, True])
def test_two_writes_race_only_if_what_they_leave_is_read(is_read):
    def kernel(x_ref, o_ref, inbox, sent, came, delay):
        o_ref[...] = x_ref[...]
        first, second = start_two_senders(x_ref, inbox, sent, [came.at[0]] * 2, delay)

        @pl.when(me() == 0)
        def _():
            first.wait_recv()
            inbox[0] = x_ref[...]
            second.wait_recv()
            o_ref[...] = inbox[0 if is_read else 1]

    call = build(kernel, scratch=[vmem(2, *TILE), DMA, DMA((2,)), REGULAR])
    assert bool(messages(lambda: on_each(call)(TILES))) == is_read


@pytest.mark.filterwarnings("ignore:Destination semaphore is ignored")
def test_one_subcores_signal_stands_in_for_anothers(faulty, expect):
    def kernel(x_ref, o_ref, shared, own, ready):
        for writer in (1, 2):
            semaphore = ready.at[0 if faulty else writer - 1]

            @pl.when(subcore() == writer)
            def _(writer=writer, semaphore=semaphore):
                pltpu.sync_copy(x_ref.at[writer - 1], own)
                pltpu.sync_copy(own, shared.at[writer - 1])  # fault
                pl.semaphore_signal(semaphore, device_id={"core": 0, "subcore": 0})  # fault

            @pl.when(subcore() == 0)
            def _(writer=writer, semaphore=semaphore):
                pl.semaphore_wait(semaphore)  # fault
                pltpu.sync_copy(shared.at[writer - 1], own)  # fault
                pltpu.sync_copy(own, o_ref.at[writer - 1])

    x = ramp(2, LANES) + 1
    scratch = pltpu.VMEM_SHARED(x.shape, x.dtype), vmem(LANES), REGULAR((2,))
    call = on_subcores(kernel, like(x.shape), *scratch, subcores=3)
    expect(KIND, lambda: call(x), x, says="if the wrong signal ends a wait on `ready[0]`")


@silent
def test_a_kernel_that_reads_the_count_keeps_its_order():
    def kernel(x_ref, o_ref, inbox, sent, came, ready):
        first = pltpu.make_async_remote_copy(x_ref, inbox, sent, came, (0,))
        o_ref[...] = x_ref[...]

        @pl.when(me() == 0)
        def _():
            inbox[...] = x_ref[...]
            o_ref[...] = inbox[...]
            pl.semaphore_signal(ready, 2, device_id=(1,))
            first.wait_recv()

        pl.when(me() == 2)(lambda: pl.semaphore_signal(ready, device_id=(1,)))

        @pl.when(me() == 1)
        def _():
            # Device 2's signal could end the first wait, but only after device 0's has been seen.
            lax.while_loop(lambda seen: seen < 2, lambda _: pl.semaphore_read(ready), 0)
            pl.semaphore_wait(ready)
            first.start()
            first.wait_send()
            pl.semaphore_wait(ready, 2)

    assert_same(on_each(build(kernel, scratch=[vmem(), DMA, DMA, REGULAR]))(TILES), TILES)


def test_a_hidden_race_can_be_accepted_or_left_unchecked():
    for options in [{"accept": ["race in kernel: known"]}, {"checks": "semaphore-leak"}]:
        with smalti.options(**options):
            assert_same(on_each(lambda x: swap(swap(x, 1), 2))(TILES), REVERSED)
        assert not smalti.findings()


@silent
@pytest.mark.parametrize("is_ambiguous", [False, True])
def test_a_line_says_when_the_budget_has_run_out(capfd, is_ambiguous):
    def long_kernel(x_ref, o_ref, ready):
        @pl.loop(0, 30_000)
        def _(_):
            for side, hops in enumerate((1, -1)):
                pl.semaphore_signal(ready.at[0 if is_ambiguous else side], device_id=beside(hops))

        pl.semaphore_wait(ready.at[0], 30_000)
        pl.semaphore_wait(ready.at[0 if is_ambiguous else 1], 30_000)

        @pl.loop(0, 30_000)
        def _(_):
            pl.semaphore_signal(ready.at[2])
            pl.semaphore_wait(ready.at[2])

        o_ref[...] = x_ref[...]

    assert_same(on_each(build(long_kernel, scratch=[REGULAR((3,))]))(TILES), TILES)
    assert ("`long_kernel` ran out of budget" in capfd.readouterr().err) == is_ambiguous


def test_random_protocols_agree_with_a_search_of_all_their_orders():
    counts = collections.Counter()
    for seed in range(120):
        protocol = random_protocols.generate(seed)
        if protocol.devices > jax.device_count():
            continue
        _, findings = attempt(functools.partial(random_protocols.run, protocol))
        session.forget()
        verdict = random_protocols.verdict(protocol)
        if verdict == "safe":
            assert not findings, seed
        if verdict == "racy":
            assert (KIND, "error") in {(found.kind, found.severity) for found in findings}, seed
        counts[verdict, any("if the wrong" in found.message for found in findings)] += 1
    assert min(counts["safe", False], counts["racy", False], counts["racy", True]) >= 5, counts


def test_a_barrier_is_left_over_when_the_program_ends(faulty):
    def kernel(x_ref, o_ref):
        barrier = pltpu.get_barrier_semaphore()
        pl.semaphore_signal(barrier, 2, device_id=beside(1))  # fault
        pl.semaphore_wait(barrier, 1 if faulty else 2)  # fault
        o_ref[...] = x_ref[...]

    result = on_each(build(kernel, **barrier_id()))(TILES)
    assert_same(result, TILES)
    assert not smalti.findings()
    session.check_barriers()
    findings = smalti.findings()
    session.forget()
    assert [(found.kind, found.message) for found in findings] == [
        ("semaphore-leak", "the barrier semaphore of device 0 still holds 1 when the program ends")
    ] * faulty


@silent
def test_a_later_computation_takes_what_a_barrier_holds():
    def signals(x_ref, o_ref):
        pl.semaphore_signal(pltpu.get_barrier_semaphore(), device_id=beside(1))
        o_ref[...] = x_ref[...]

    def waits(x_ref, o_ref):
        pl.semaphore_wait(pltpu.get_barrier_semaphore())
        o_ref[...] = x_ref[...]

    for kernel in (signals, waits):
        assert_same(on_each(build(kernel, **barrier_id()))(TILES), TILES)
    session.check_barriers()


def test_a_leftover_barrier_can_be_accepted_or_left_unchecked():
    def kernel(x_ref, o_ref):
        pl.semaphore_signal(pltpu.get_barrier_semaphore(), device_id=beside(1))
        o_ref[...] = x_ref[...]

    for options in [{"accept": ["semaphore-leak in kernel: known"]}, {"checks": "race"}]:
        with smalti.options(**options):
            on_each(build(kernel, **barrier_id()))(TILES)
        session.check_barriers()
        assert not smalti.findings()


LEAVES_A_SIGNAL = """
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from kernel_support import like
from pod_support import barrier_id, beside, on_each, tiles

def kernel(x_ref, o_ref):
    pl.semaphore_signal(pltpu.get_barrier_semaphore(), device_id=beside(1))
    o_ref[...] = x_ref[...]

def test_leaves_a_signal():
    on_each(pl.pallas_call(kernel, like(), **barrier_id()))(tiles(2))

def test_starts_afresh():
    pass

if __name__ == "__main__":
    test_leaves_a_signal()
"""


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("smalti run --devices=2", "1 error"),
        ("pytest -p no:hypothesispytest --smalti=v6e --smalti-devices=2", "1 failed, 1 passed"),
    ],
    ids=["program", "test"],
)
def test_a_leftover_barrier_fails_the_program_or_test(pytester, monkeypatch, command, says):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    done = pytester.run(
        sys.executable, "-m", *command.split(), pytester.makepyfile(LEAVES_A_SIGNAL)
    )
    output = f"{done.stdout}{done.stderr}"
    assert done.ret == 1
    assert "error[semaphore-leak]: the barrier semaphore of device 0 still holds 1" in output
    assert says in output
