"""Faults that only a SparseCore can have."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

from kernel_support import DMA, I32, ints, like, ramp
from sparse_support import LANES, SUBCORES, on_subcores, subcore, with_copies

ROW = pltpu.VMEM((LANES,), I32)
ROWS = pltpu.VMEM((LANES, LANES), I32)
TABLE = ramp(10, LANES, dtype=np.int32)
NUMBERS = ramp(SUBCORES, 1, dtype=np.int32) + np.zeros(LANES, np.int32)


def test_a_neighbours_row_read_without_a_barrier(faulty, expect):
    def kernel(out, shared, mine):
        mine[...] = jnp.full(LANES, subcore())
        pltpu.sync_copy(mine, shared.at[subcore()])  # fault
        if not faulty:
            plsc.subcore_barrier()
        pltpu.sync_copy(shared.at[(subcore() + 1) % SUBCORES], mine)  # fault
        pltpu.sync_copy(mine, out.at[subcore()])

    call = on_subcores(kernel, like(NUMBERS.shape, I32), pltpu.VMEM_SHARED(NUMBERS.shape, I32), ROW)
    # The undefined rows that the race lets through would be a finding of their own.
    expect("race", call, np.roll(NUMBERS, -1, 0), says="of SparseCore 0", besides="uninitialized")


def test_subcores_may_write_one_place_only_with_the_same_data(faulty, expect):
    def kernel(out, mine):
        mine[...] = jnp.full(LANES, subcore() if faulty else 7)
        pltpu.sync_copy(mine, out)  # fault

    expect(
        "race", on_subcores(kernel, like((LANES,), I32), ROW), NUMBERS[7], says="subcore_barrier"
    )


def test_a_total_that_is_not_added_in_one_step(faulty, expect):
    def kernel(out, total, mine, order):
        order[...], mine[...] = lax.iota(I32, LANES), jnp.zeros(LANES, I32)
        pltpu.sync_copy(mine, total)
        plsc.subcore_barrier()
        if faulty:
            pltpu.sync_copy(total, mine)  # fault
        mine[...] += 1
        pltpu.sync_copy(mine, total.at[order], add=not faulty)  # fault
        plsc.subcore_barrier()
        pltpu.sync_copy(total, out)

    call = on_subcores(kernel, like((LANES,), I32), pltpu.VMEM_SHARED((LANES,), I32), ROW, ROW)
    expect("race", call, np.full(LANES, SUBCORES, np.int32))


def test_a_counter_that_is_added_to_before_it_is_set(faulty, expect):
    def kernel(out, counter, mine):
        counter[0] = 0  # fault
        if not faulty:
            plsc.subcore_barrier()
        plsc.fetch_and_add(counter.at[0], 1, subcore_id=0)  # fault
        plsc.subcore_barrier()
        mine[...] = jnp.full(LANES, counter[0])
        pl.when(subcore() == 0)(lambda: pltpu.sync_copy(mine, out))

    call = on_subcores(kernel, like((LANES,), I32), pltpu.SMEM((1,), I32), ROW)
    expect("race", call, np.full(LANES, SUBCORES, np.int32))


def test_a_barrier_that_one_subcore_skips(faulty, expect):
    def kernel(out, mine):
        @pl.when(subcore() != (2 if faulty else -1))
        def _():
            plsc.subcore_barrier()  # fault

        mine[...] = jnp.full(LANES, subcore())
        pltpu.sync_copy(mine, out.at[subcore()])

    expect("deadlock", on_subcores(kernel, like(NUMBERS.shape, I32), ROW), NUMBERS)


def gather(kernel, offsets):
    call = on_subcores(kernel, like((LANES, LANES), I32), ROW, ROWS, DMA, subcores=1)
    return lambda: call(TABLE, offsets)


def test_a_gathered_row_past_the_table(faulty, expect):
    def kernel(table, wanted, out, offsets, rows, _):
        pltpu.sync_copy(wanted, offsets)
        pltpu.sync_copy(table.at[offsets], rows)  # fault
        pltpu.sync_copy(rows, out)

    offsets = ints(0, 9, 3, 3, 1, 10 if faulty else 9, 2, 0)
    expect("out-of-bounds", gather(kernel, offsets), TABLE[offsets % 10], says="index 10 of axis 0")


def test_offsets_overwritten_while_a_gather_reads_them(faulty, expect):
    def kernel(table, wanted, out, offsets, rows, done):
        pltpu.sync_copy(wanted, offsets)
        copy = pltpu.async_copy(table.at[offsets], rows, done)  # fault
        if not faulty:
            copy.wait()
        offsets[...] = jnp.zeros(LANES, I32)  # fault
        if faulty:
            copy.wait()
        pltpu.sync_copy(rows, out)

    expect("race", gather(kernel, ramp(LANES, dtype=np.int32)), TABLE[:LANES], says="`offsets`")


def test_gathered_rows_read_before_their_wait(faulty, expect):
    def kernel(table, wanted, out, offsets, rows, done):
        pltpu.sync_copy(wanted, offsets)
        lane = lax.iota(I32, LANES)
        copy = pltpu.async_copy(table.at[offsets], rows, done)  # fault
        if not faulty:
            copy.wait()
        diagonal = plsc.load_gather(rows, [lane, lane])  # fault
        if faulty:
            copy.wait()
        rows[0] = diagonal
        pltpu.sync_copy(rows, out)

    offsets = ints(4, 9, 3, 3, 1, 8, 2, 0)
    want = np.concatenate([TABLE[offsets].diagonal()[None], TABLE[offsets[1:]]])
    expect("race", gather(kernel, offsets), want, says="from table to rows")


@pytest.mark.parametrize("second", ["gather", "row"])
def test_two_dmas_may_bring_a_row_only_from_one_place(second, faulty, expect):
    def kernel(table, wanted, out, offsets, rows, done):
        pltpu.sync_copy(wanted, offsets)
        if second == "gather":
            source, target = table.at[offsets[...] ^ faulty], rows
        else:
            source, target = table.at[1 + faulty], rows.at[4]
        first = pltpu.async_copy(table.at[offsets], rows, done)  # fault
        pltpu.async_copy(source, target, done).wait()  # fault
        first.wait()
        pltpu.sync_copy(rows, out)

    offsets = ints(4, 9, 3, 3, 1, 8, 2, 0)
    expect("race", gather(kernel, offsets), TABLE[offsets])


def test_offsets_that_were_never_fetched(faulty, expect):
    def kernel(table, wanted, out, offsets, rows, _):
        if not faulty:
            pltpu.sync_copy(wanted, offsets)
        pltpu.sync_copy(table.at[offsets], rows)  # fault
        pltpu.sync_copy(rows, out)

    expect("uninitialized", gather(kernel, ramp(LANES, dtype=np.int32)), TABLE[:LANES])


def test_a_scatter_that_gives_one_row_two_values(faulty, expect):
    def kernel(table, wanted, out, offsets, rows, _):
        pltpu.sync_copy((wanted, table.at[:LANES]), (offsets, rows))
        pltpu.sync_copy(rows, out)
        pltpu.sync_copy(rows, out.at[offsets])  # fault

    offsets = ints(7, 6, 5, 4, 3, 2, 1, 1 if faulty else 0)
    want = TABLE[:LANES][::-1]
    expect("uninitialized", gather(kernel, offsets), want, severity="warning", says="writes twice")


def test_a_lane_that_stores_outside_its_buffer(faulty, expect):
    def body(x, out):
        out[...] = x[...]
        lane = lax.iota(I32, LANES)
        plsc.store_scatter(out, [lane + 1], x[...], mask=None if faulty else lane < 7)  # fault

    x = ramp(LANES, dtype=np.int32)
    expect("out-of-bounds", lambda: with_copies(body, [x], x), [np.maximum(x - 1, 0)])


def test_scratch_larger_than_a_subcores_vmem(faulty, expect):
    def kernel(x, out, stage):
        pltpu.sync_copy(x, stage)
        pltpu.sync_copy(stage, out)

    x = ramp(70_000 if faulty else 60_000, dtype=np.int32)
    call = on_subcores(kernel, like(x.shape, I32), pltpu.VMEM(x.shape, I32), subcores=1)

    def run():
        return call(x)  # fault

    expect("memory-limit", run, x, says="256 KiB")
