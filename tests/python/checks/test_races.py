"""Accesses that overlap a DMA in flight."""

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import (
    ROWS,
    X,
    attempt,
    build,
    copy,
    iota,
    vmem,
)
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import (
    BF16,
    DMA,
    F32,
    HBM,
    I32,
    SMEM,
    TILE,
    VMEM,
    ints,
    like,
    ramp,
)

KIND = "race"


def test_read_before_dma_wait(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        buf[...] = jnp.zeros_like(buf)
        fetch = copy(x_ref, buf, sem)
        fetch.start()  # fault
        if not faulty:
            fetch.wait()
        o_ref[...] = buf[...] * 2.0  # fault
        if faulty:
            fetch.wait()  # fault

    expect(KIND, lambda: build(kernel, ins=[HBM], scratch=[vmem(), DMA])(X), X * 2)


def test_slot_overwritten_before_its_wait(faulty, expect):
    def scale_rows(x_ref, o_hbm, stage, sems):
        i = pl.program_id(0)
        send = copy(stage.at[i % 2], o_hbm.at[i], sems.at[i % 2])
        if not faulty:
            pl.when(i >= 2)(send.wait)
        stage[i % 2] = x_ref[...] * 2  # fault
        if faulty:
            pl.when(i >= 2)(send.wait)  # fault
        send.start()  # fault

        @pl.when(i == 7)
        def _():
            for slot in range(2):
                copy(stage.at[slot], o_hbm.at[0], sems.at[slot]).wait()

    x = ramp(64, 128)
    scratch = [vmem(2, *TILE), DMA((2,))]
    call = build(scale_rows, like((8, *TILE)), grid=(8,), ins=[ROWS], outs=HBM, scratch=scratch)
    expect(KIND, lambda: call(x), x.reshape(8, *TILE) * 2, report=True)


def test_shared_semaphore_partial_wait(faulty, expect):
    def kernel(x_ref, o_ref, bufs, sems):
        first = copy(x_ref.at[0], bufs.at[0], sems.at[0])
        second = copy(x_ref.at[1], bufs.at[1], sems.at[0 if faulty else 1])
        first.start()  # fault
        second.start()
        first.wait()  # fault
        o_ref[...] = bufs[0] * 2.0  # fault
        second.wait()
        o_ref[...] += bufs[1]

    x = ramp(2, *TILE)
    call = build(kernel, ins=[HBM], scratch=[vmem(2, *TILE), DMA((2,))])
    expect(KIND, lambda: call(x), x[0] * 2 + x[1], report=True)


@pytest.mark.parametrize("count", [4, 200])
def test_shared_semaphore_total_wait(faulty, expect, count):
    def kernel(table_ref, pages_ref, o_ref, buf, sem):
        @pl.loop(0, count)
        def _(i):
            copy(pages_ref.at[table_ref[i]], buf.at[i], sem).start()  # fault

        covered = buf.at[pl.ds(0, count - 1)] if faulty else buf
        copy(covered, covered, sem).wait()
        o_ref[...] = buf[count - 1] + buf[0]  # fault
        if faulty:
            copy(buf.at[0], buf.at[0], sem).wait()

    table, pages = np.resize(ints(6, 1, 6, 3), count), ramp(8, *TILE)
    call = build(kernel, ins=[SMEM, HBM], scratch=[vmem(count, *TILE), DMA])
    expect(KIND, lambda: call(table, pages), pages[3] + pages[6], says=f"{count} DMAs share sem")


def test_many_dmas_of_one_line_are_named_together(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        buf[100] = jnp.zeros(TILE)
        pl.loop(0, 100)(lambda i: copy(x_ref, buf.at[i], sem).start())  # fault
        o_ref[...] = buf[90 if faulty else 100]  # fault
        pl.loop(0, 100)(lambda i: copy(x_ref, buf.at[i], sem).wait())

    call = build(kernel, ins=[HBM], scratch=[vmem(101, *TILE), DMA])
    expect(KIND, lambda: call(X), X * 0, says="one of the DMAs from x_ref to buf[64:100]")


def test_double_buffered_stream(faulty, expect):
    def kernel(x_ref, o_ref, ins, outs, in_sems, out_sems):
        def load(i):
            return copy(x_ref.at[i], ins.at[i % 2], in_sems.at[i % 2])

        def store(i):
            return copy(outs.at[i % 2], o_ref.at[i], out_sems.at[i % 2])

        step = pl.program_id(0)
        pl.when(step == 0)(lambda: load(step).start())
        pl.when(step + 1 < 6)(lambda: load(step + 1).start())  # fault
        pl.when(step >= 2)(lambda: store(step - 2).wait())
        load(step).wait()
        outs[step % 2] = ins[(step + faulty) % 2] * 3.0  # fault
        store(step).start()

        @pl.when(step == 5)
        def _():
            store(step - 1).wait()
            store(step).wait()

    x = ramp(6, *TILE)
    scratch = [vmem(2, *TILE)] * 2 + [DMA((2,))] * 2
    call = build(kernel, like(x.shape), grid=(6,), ins=[HBM], outs=HBM, scratch=scratch)
    expect(KIND, lambda: call(x), x * 3)


def test_two_dmas_write_the_same_rows(faulty, expect):
    def kernel(x_ref, o_ref, sems):
        upper = copy(x_ref.at[pl.ds(0, 16)], o_ref.at[pl.ds(0, 16)], sems.at[0])
        rest = pl.ds(8, 16) if faulty else pl.ds(16, 8)
        lower = copy(x_ref.at[pl.ds(0, 16) if faulty else rest], o_ref.at[rest], sems.at[1])
        upper.start()  # fault
        lower.start()  # fault
        upper.wait()
        lower.wait()

    x = ramp(24, 128)
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM, scratch=[DMA((2,))])
    expect(KIND, lambda: call(x), x, says="cover o_ref[8:16, 0:128]")


def test_a_dma_forwards_what_another_still_brings(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        fetch = copy(x_ref, buf, sem)
        fetch.start()  # fault
        if not faulty:
            fetch.wait()
        pltpu.sync_copy(buf, o_ref)  # fault
        if faulty:
            fetch.wait()

    expect(KIND, lambda: build(kernel, ins=[HBM], outs=HBM, scratch=[vmem(), DMA])(X), X)


def test_a_dma_overlaps_itself(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]
        pltpu.sync_copy(o_ref.at[pl.ds(0, 2)], o_ref.at[pl.ds(1 if faulty else 2, 2)])  # fault

    x = ramp(4, *TILE)
    expect(KIND, lambda: build(kernel, like(x.shape))(x), x[[0, 1, 0, 1]], says="its own source")


def test_reads_may_overlap_a_dma_that_reads(faulty, expect):
    def kernel(x_ref, a_ref, b_ref, buf, sem):
        buf[...] = x_ref[...]
        send = copy(buf, a_ref, sem)
        send.start()  # fault
        pltpu.sync_copy(buf, b_ref)
        b_ref[...] += buf[...]
        if faulty:
            buf[7:] = x_ref[:1]  # fault
        send.wait()

    call = build(kernel, [like(), like()], outs=[HBM, VMEM], scratch=[vmem(), DMA])
    expect(KIND, lambda: call(X), [X, X * 2], says="cover buf[7, 0:128]")


def test_an_aliased_input_is_its_output(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        fetch = copy(x_ref.at[0], buf.at[0], sem)
        fetch.start()  # fault
        buf[1] = jnp.zeros(TILE)
        pltpu.sync_copy(buf.at[1], o_ref.at[0 if faulty else 1])  # fault
        fetch.wait()
        pltpu.sync_copy(buf.at[0], o_ref.at[0])

    x = ramp(2, *TILE)
    specs = {"ins": [HBM], "outs": HBM, "scratch": [vmem(2, *TILE), DMA]}
    call = build(kernel, like(x.shape), **specs, input_output_aliases={0: 0})
    expect(KIND, lambda: call(x), np.stack([X, X * 0]))


# Each reaches into rows 8:16 and columns 128:256 of f32[32, 256] only if `hit` is 1.
NEAR_MISSES = {
    "rows": lambda ref, hit: ref.at[pl.ds(16 - hit, 8)],
    "columns": lambda ref, hit: ref.at[:, pl.ds(128 * hit, 128)],
    "stride": lambda ref, hit: ref.at[pl.ds(7, 3, stride=9 - hit)],
    "reshape": lambda ref, hit: ref.reshape(4, 8, 256).at[2 - hit],
    "bitcast": lambda ref, hit: ref.bitcast(BF16).at[pl.ds(32 - hit, 16)],
    "both": lambda ref, hit: ref.reshape(2, 16, 256).bitcast(jnp.int8).at[0, pl.ds(hit, 32)],
}


@pytest.mark.parametrize("view", NEAR_MISSES)
@pytest.mark.parametrize("access", ["load", "store"])
@pytest.mark.usefixtures("without_rules")
def test_overlap_is_exact(faulty, expect, view, access):
    def kernel(x_ref, o_ref, buf, sem):
        buf[...] = jnp.zeros_like(buf)
        fetch = copy(x_ref, buf.at[8:16, 128:], sem)
        fetch.start()  # fault
        near = NEAR_MISSES[view](buf, int(faulty))
        ones = jnp.ones(near.shape, near.dtype)
        seen = near[...] if access == "load" else near.set(ones)  # fault
        fetch.wait()
        o_ref[...] = buf[8:16, 128:] + (0 if seen is None else seen.astype(F32).max())

    expect(KIND, lambda: build(kernel, ins=[HBM], scratch=[vmem(32, 256), DMA])(X), X)


def test_a_masked_store_races_only_where_it_writes(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        fetch = copy(x_ref, o_ref.at[:8], sem)
        fetch.start()  # fault
        keep = iota(0, (16, 128)) >= (7 if faulty else 8)
        pltpu.store(o_ref, jnp.zeros((16, 128)), mask=keep)  # fault
        fetch.wait()

    call = build(kernel, like((16, 128)), ins=[HBM], scratch=[DMA])
    expect(KIND, lambda: call(X), np.vstack([X, X * 0]))


def test_scalar_load(faulty, expect):
    def kernel(x_ref, o_ref, table, sem):
        table[1, 5] = 5
        fetch = copy(x_ref, table.at[0], sem)
        fetch.start()  # fault
        o_ref[0] = table[0 if faulty else 1, 5]  # fault
        fetch.wait()

    scratch = [pltpu.SMEM((2, 128), I32), DMA]
    call = build(kernel, like((1,), I32), ins=[HBM], outs=SMEM, scratch=scratch)
    expect(KIND, lambda: call(ramp(128, dtype=np.int32)), ints(5), says="cover table[0, 5]")


def test_an_output_block_leaves_while_a_dma_fills_it(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        fetch = copy(x_ref, o_ref, sem)
        if faulty:
            pl.when(pl.program_id(0) > 0)(fetch.wait)
        fetch.start()  # fault
        pl.when(pl.program_id(0) == 2 if faulty else True)(fetch.wait)

    block = pl.BlockSpec(TILE, lambda i: (i, 0))  # fault
    call = build(kernel, like((24, 128)), grid=(3,), ins=[HBM], outs=block, scratch=[DMA])
    with_rows = np.tile(X, (3, 1))
    expect(KIND, lambda: call(X), with_rows, says="in the grid step that starts it")


def test_an_input_block_moves_while_a_dma_reads_it(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        send = copy(x_ref, o_ref.at[pl.program_id(0)], sem)
        if faulty:
            pl.when(pl.program_id(0) > 0)(send.wait)
        send.start()  # fault
        pl.when(pl.program_id(0) == 2 if faulty else True)(send.wait)

    x = ramp(24, 128)
    block = pl.BlockSpec(TILE, lambda i: (i, 0))  # fault
    call = build(kernel, like((3, *TILE)), grid=(3,), ins=[block], outs=HBM, scratch=[DMA])
    expect(KIND, lambda: call(x), x.reshape(3, *TILE), says="in the grid step that starts it")


def test_a_scope_ends_while_a_dma_reads_its_buffer(faulty, expect):
    def kernel(x_ref, o_ref, sem):
        def send(stage):
            stage[...] = x_ref[...]
            copy(stage, o_ref, sem).start()  # fault
            if not faulty:
                copy(stage, o_ref, sem).wait()

        pl.run_scoped(send, vmem())  # fault
        if faulty:
            copy(x_ref, o_ref, sem).wait()

    expect(KIND, lambda: build(kernel, outs=HBM, scratch=[DMA])(X), X, says="inside the scope")


def test_helpers_show_their_callers(faulty, expect):
    def start(move):
        move.start()  # fault

    def total(ref):
        return ref[...] + ref[...]  # fault

    def kernel(x_ref, o_ref, buf, sem):
        fetch = copy(x_ref, buf, sem)
        start(fetch)  # fault
        if not faulty:
            fetch.wait()
        o_ref[...] = total(buf)  # fault
        if faulty:
            fetch.wait()

    expect(KIND, lambda: build(kernel, ins=[HBM], scratch=[vmem(), DMA])(X), X * 2, report=True)
    assert len(smalti.findings()) == faulty


def test_an_unrolled_loop_gives_one_finding(faulty, expect):
    def kernel(x_ref, o_ref, sems):
        for i in range(4):
            fetch = copy(x_ref, o_ref.at[i], sems.at[i])
            fetch.start()  # fault
            if not faulty:
                fetch.wait()
            o_ref[i] += 1  # fault
            if faulty:
                fetch.wait()

    call = build(kernel, like((4, *TILE)), ins=[HBM], scratch=[DMA((4,))])
    expect(KIND, lambda: call(X), np.stack([X + 1] * 4))
    assert len(smalti.findings()) == faulty


def test_within_emit_pipeline(faulty, expect):
    def kernel(x_hbm, o_hbm, bias, sem):
        def body(x_ref, o_ref):
            o_ref[...] = x_ref[...] + bias[...]  # fault

        fetch = copy(x_hbm.at[:8], bias, sem)
        fetch.start()  # fault
        if not faulty:
            fetch.wait()
        pltpu.emit_pipeline(body, grid=(4,), in_specs=[ROWS], out_specs=[ROWS])(x_hbm, o_hbm)
        if faulty:
            fetch.wait()

    x = ramp(32, 128)
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM, scratch=[vmem(), DMA])
    expect(KIND, lambda: call(x), x + np.tile(X, (4, 1)))


def test_an_aliased_input_is_fetched_a_step_early(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] + 1

    x, shift = ramp(32, 128), -1 if faulty else 1
    neighbour = pl.BlockSpec(TILE, lambda i: (jnp.clip(i + shift, 0, 3), 0))  # fault
    specs = {"grid": (4,), "ins": [neighbour], "outs": pl.BlockSpec(TILE, lambda i: (i, 0))}
    call = build(kernel, like(x.shape), **specs, input_output_aliases={0: 0})
    expect(KIND, lambda: call(x), np.vstack([x[8:], x[24:]]) + 1, says="cover o_ref[8:16, 0:128]")


def test_a_dma_writes_the_next_input_block(faulty, expect):
    def kernel(x_ref, o_ref, stage):
        stage[...] = x_ref[...] + 1
        pltpu.sync_copy(stage, o_ref.at[pl.ds((pl.program_id(0) + faulty) % 2 * 8, 8)])  # fault

    x = ramp(16, 128)
    specs = {"grid": (2,), "ins": [pl.BlockSpec(TILE, lambda i: (i, 0))], "outs": HBM}
    call = build(kernel, like(x.shape), **specs, scratch=[vmem()], input_output_aliases={0: 0})
    expect(KIND, lambda: call(x), x + 1, says="a step early")


def test_half_a_wait_does_not_bring_the_first_half(faulty, expect):
    def kernel(x_ref, o_ref, buf, sem):
        copy(x_ref, buf, sem).start()  # fault
        half = copy(x_ref.at[:8], buf.at[:8], sem)
        half.wait()  # fault
        if not faulty:
            half.wait()
        o_ref[...] = buf[:8]  # fault
        if faulty:
            half.wait()

    call = build(kernel, ins=[HBM], scratch=[vmem(16, 128), DMA])
    expect(KIND, lambda: call(ramp(16, 128)), X, says="the sizes that were copied")


def test_one_wrong_slot_is_one_finding_with_all_its_lines(faulty, expect):
    def kernel(x_hbm, o_ref, buf, sems):
        def fetch(i):
            return copy(x_hbm.at[i], buf.at[i], sems.at[i])

        fetch(0).start()
        fetch(1).start()  # fault
        fetch(0).wait()
        o_ref[:2] = buf[int(faulty), :2]  # fault
        o_ref[2:4] = buf[int(faulty), 2:4]  # fault
        o_ref[4:] = buf[int(faulty), 4:]  # fault
        fetch(1).wait()

    x = ramp(2, *TILE)
    call = build(kernel, ins=[HBM], scratch=[vmem(2, *TILE), pltpu.SemaphoreType.DMA((2,))])
    expect("race", lambda: call(x), x[0])
    assert len(attempt(lambda: call(x))[1]) == faulty
