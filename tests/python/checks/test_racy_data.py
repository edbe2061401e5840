"""A race is a finding only if the data that it leaves in doubt is used."""

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import ROWS, X, attempt, build, copy, iota, silent, vmem
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import DMA, HBM, I32, SMEM, TILE, VMEM, assert_same, ints, like, ramp

KIND = "race"


def test_a_racing_read_is_discarded_element_by_element(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        buf[...] = jnp.ones_like(buf)
        fetch = copy(x_ref, buf.at[8:], sem)
        fetch.start()  # fault
        seen = buf[...]  # fault
        fetch.wait()
        o_ref[...] = jnp.where(iota(0, seen.shape) < 8 + faulty, seen, buf[...])

    call = build(kernel, like((16, 128)), ins=[HBM], scratch=[vmem(16, 128), DMA])
    expect(KIND, lambda: call(X), np.vstack([X * 0 + 1, X]), says="reaches the output `o_ref`")


def test_an_overwritten_source_spoils_only_its_own_part_of_the_target(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        move = copy(x_ref.at[:, 128:], buf, sem)
        move.start()  # fault
        x_ref[8:] = jnp.zeros((8, 256))  # fault
        move.wait()
        o_ref[...] = buf[8:] if faulty else buf[:8]

    x = ramp(16, 256)
    expect(KIND, lambda: build(kernel, scratch=[vmem(16, 128), DMA])(x), x[:8, 128:])


def test_racing_writes_are_overwritten_first(faulty, expect):
    def kernel(x_ref, o_ref, buf, sems):
        fetches = [copy(x_ref.at[i], buf, sems.at[i]) for i in range(2)]
        fetches[0].start()  # fault
        fetches[1].start()  # fault
        for fetch in fetches:
            fetch.wait()
        buf[:, :] = jnp.where(iota(1) < 128 - faulty, 7.0, buf[...])
        o_ref[...] = buf[...]

    call = build(kernel, ins=[HBM], scratch=[vmem(), DMA((2,))])
    expect(KIND, lambda: call(ramp(2, *TILE)), X * 0 + 7)


def test_racing_data_decides_a_branch(faulty, expect):
    def kernel(n_hbm, o_ref, n_ref, sem):
        n_ref[0] = 0
        fetch = copy(n_hbm, n_ref, sem)
        fetch.start()  # fault
        early = n_ref[0]  # fault
        fetch.wait()
        o_ref[...] = jnp.zeros(TILE)
        pl.when(jnp.where(n_ref[0] == faulty, early, 1) > 0)(lambda: o_ref.set(jnp.ones(TILE)))

    call = build(kernel, ins=[HBM], scratch=[pltpu.SMEM((1,), I32), DMA])
    expect(KIND, lambda: call(ints(1)), X * 0 + 1, says="the data in doubt decides a branch")


def two_copies(starts, target):
    def kernel(starts_ref, x_ref, o_ref, buf, sems):
        moves = [copy(x_ref.at[starts_ref[i]], buf, sems.at[i]) for i in range(2)]
        for move in moves:
            move.start()
        for move in moves:
            move.wait()
        o_ref[...] = buf[...] if target == "used" else jnp.zeros(TILE)

    x = np.stack([X, X, X + (X == 5)])
    call = build(kernel, ins=[SMEM, HBM], scratch=[vmem(), DMA((2,))])
    return attempt(lambda: call(ints(*starts), x))


@pytest.mark.parametrize(
    ("starts", "severities"), [((0, 0), []), ((0, 1), ["warning"]), ((0, 2), ["error"])]
)
def test_two_writes_of_the_same_source_of_equal_bytes_and_of_others(starts, severities):
    assert two_copies(starts, "unused")[1] == []
    result, findings = two_copies(starts, "used")
    assert [(found.kind, found.severity) for found in findings] == [(KIND, s) for s in severities]
    if severities != ["error"]:
        assert_same(result, X)


def test_the_same_source_has_changed_in_between(faulty, expect):
    def kernel(x_ref, o_hbm, sems):
        first, second = (copy(x_ref, o_hbm, sems.at[i]) for i in range(2))
        first.start()  # fault
        if faulty:
            x_ref[...] += 1
        second.start()  # fault
        first.wait()
        second.wait()

    expect(KIND, lambda: build(kernel, outs=HBM, scratch=[DMA((2,))])(X), X)


@silent
def test_many_copies_of_one_source_on_one_semaphore():
    def kernel(x_ref, o_hbm, sem):
        pl.loop(0, 200)(lambda _: copy(x_ref, o_hbm, sem).start())
        pl.loop(0, 200)(lambda _: copy(x_ref, o_hbm, sem).wait())

    assert_same(build(kernel, outs=HBM, scratch=[DMA])(X), X)


def test_an_accepted_race_leaves_its_data_defined():
    def kernel(x_ref, o_ref, buf, sem):
        copy(x_ref, buf, sem).start()
        o_ref[...] = buf[...]  # smalti: accept race: this is the test
        copy(x_ref, buf, sem).wait()

    assert_same(build(kernel, ins=[HBM], scratch=[vmem(), DMA])(X), X)
    assert smalti.findings() == []


def test_more_races_than_origins_are_reported_at_once():
    buffers = 40

    def kernel(x_ref, o_ref, sem, *bufs):
        for buf in bufs:
            copy(x_ref, buf, sem).start()
            o_ref[...] = buf[...]
            copy(x_ref, buf, sem).wait()

    call = build(kernel, ins=[HBM], scratch=[DMA, *[vmem()] * buffers])
    _, findings = attempt(lambda: call(X))
    assert any("`bufs[32]` is read" in found.message for found in findings)
    assert {found.severity for found in findings} == {"error"}


def update_slots(slots, *, reads=True):
    def kernel(slots_ref, x_ref, o_ref):
        o_ref[...] = jnp.where(reads & (slots_ref[0] >= 0), x_ref[...], 0.0) + 1

    slot = pl.BlockSpec((None, *TILE), lambda i, slots: (slots[i], 0, 0))
    grid = pltpu.PrefetchScalarGridSpec(1, (len(slots),), [slot], slot)
    call = pl.pallas_call(kernel, like((3, *TILE)), grid_spec=grid, input_output_aliases={1: 0})
    return attempt(lambda: call(ints(*slots), np.zeros((3, *TILE), np.float32)))


def test_a_block_is_fetched_while_its_write_back_may_run_on():
    result, findings = update_slots([0, 1, 2, 0])
    assert (list(result[:, 0, 0]), findings) == ([2, 1, 1], [])
    assert update_slots([0, 1, 0], reads=False)[1] == []
    _, (finding,) = update_slots([0, 1, 0])
    assert "while an earlier step may still be writing it" in finding.message


def test_help_does_not_move_the_wait_of_another_slot():
    def kernel(x_hbm, o_ref, buf, sems):
        def fetch(i):
            return copy(x_hbm.at[i], buf.at[i], sems.at[i])

        fetch(0).start()
        fetch(1).start()

        @pl.loop(0, 2)
        def _(i):
            o_ref[i] = buf[1 - i]
            pltpu.make_async_copy(x_hbm.at[i], buf.at[i], sems.at[i]).wait()

    x = ramp(2, *TILE)
    call = build(kernel, like(x.shape), ins=[HBM], scratch=[vmem(*x.shape), DMA((2,))])
    _, (finding,) = attempt(lambda: call(x))
    assert "help: wait on sems[1] before the read" in str(finding)


def test_a_return_to_a_block_that_was_left_empty(faulty, expect):
    def kernel(x_ref, o_ref):
        pl.when((pl.program_id(0) >= 2) | faulty)(lambda: o_ref.set(x_ref[...]))

    block = pl.BlockSpec(TILE, lambda i: (i % 2, 0))  # fault
    x = ramp(32, 128)
    call = build(kernel, like((16, 128)), grid=(4,), ins=[ROWS], outs=block)
    expect("output-revisit", lambda: call(x), x[16:])


def test_a_write_to_an_input(faulty, expect):
    def kernel(x_hbm, o_ref, *aliased):
        pltpu.sync_copy(x_hbm, o_ref)
        pltpu.sync_copy(o_ref, x_hbm)  # fault

    call = build(kernel, ins=[HBM])
    if not faulty:
        both = build(
            kernel, [like(), like()], ins=[HBM], outs=[VMEM, HBM], input_output_aliases={0: 1}
        )
        call = lambda x: both(x)[0]  # noqa: E731
    expect("input-write", lambda: call(X), X, severity="warning", says="writes the input `x_hbm`")
