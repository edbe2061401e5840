"""Where undefined data comes from, and what it may not decide."""

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import (
    REGULAR,
    ROWS,
    X,
    attempt,
    build,
    iota,
    vmem,
)
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    BF16,
    F32,
    HBM,
    I32,
    SMEM,
    TILE,
    assert_same,
    ints,
    like,
    ramp,
    sample,
)

KIND = "uninitialized"


def test_accumulator_never_zeroed(faulty, expect):
    def kernel(x_ref, o_ref, acc):
        if not faulty:
            pl.when(pl.program_id(0) == 0)(lambda: acc.set(jnp.zeros_like(acc)))
        acc[...] += x_ref[...]  # fault

        @pl.when(pl.program_id(0) == 3)
        def _():
            o_ref[...] = acc[...]  # fault

    x = ramp(32, 128, dtype=np.int32)
    call = build(kernel, like(dtype=I32), grid=(4,), ins=[ROWS], scratch=[vmem(dtype=I32)])
    right = x.reshape(4, *TILE).sum(0, dtype=np.int32)
    expect(KIND, lambda: call(x), right, severity="warning", report=True)


def test_matmul_tail_masked_by_multiply(faulty, expect):
    def masked(value, axis):
        inside = pl.program_id(0) * 128 + iota(axis, value.shape) < 200
        return value * inside.astype(F32) if faulty else jnp.where(inside, value, 0.0)

    def kernel(a_ref, b_ref, o_ref):
        pl.when(pl.program_id(0) == 0)(lambda: o_ref.set(jnp.zeros_like(o_ref)))
        a = masked(a_ref[...], 1)  # fault
        b = masked(b_ref[...], 0)
        o_ref[...] += a @ b  # fault

    a, b = ramp(8, 200) % 5, ramp(200, 128) % 7
    ins = [pl.BlockSpec(TILE, lambda k: (0, k)), pl.BlockSpec((128, 128), lambda k: (k, 0))]
    call = build(kernel, grid=(2,), ins=ins)
    expect(KIND, lambda: call(a, b), a @ b, severity="warning", report=True)


def test_edge_padding_stays_in_padding(faulty, expect):
    def kernel(a_ref, b_ref, o_ref):
        product = a_ref[...] @ b_ref[...]  # fault
        o_ref[...] = product + (product.max(0, keepdims=True) if faulty else 1)

    a, b = ramp(20, 128) % 5, ramp(128, 200) % 7
    ins = [pl.BlockSpec(TILE, lambda i, j: (i, 0)), pl.BlockSpec((128, 128), lambda i, j: (0, j))]
    outs = pl.BlockSpec(TILE, lambda i, j: (i, j))
    call = build(kernel, like((20, 200)), grid=(3, 2), ins=ins, outs=outs)
    expect(KIND, lambda: call(a, b), a @ b + 1, severity="warning", says="o_ref[16:20, 0:200]")


def test_complementary_masked_stores(faulty, expect):
    def kernel(x_ref, o_ref):
        pltpu.store(o_ref, x_ref[...], mask=iota(1) <= iota(0) * 16)
        pltpu.store(o_ref, -x_ref[...], mask=iota(1) > iota(0) * 16 + int(faulty))

    def run():
        return build(kernel)(X)  # fault

    right = np.where(np.arange(128) <= np.arange(8)[:, None] * 16, X, -X)
    expect(KIND, run, right, severity="warning", says="8 of the array's 1024")


def test_grid_misses_a_block(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(20, 128)
    call = build(kernel, like(x.shape), grid=(2 if faulty else 3,), ins=[ROWS], outs=ROWS)
    expect(KIND, lambda: call(x), x, severity="warning", says="o_ref[16:20, 0:128]")  # fault


def test_an_aliased_output_block_is_not_fetched(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = (o_ref if faulty else x_ref)[...] + 1  # fault

    x = ramp(16, 128)
    call = build(
        kernel, like(x.shape), grid=(2,), ins=[ROWS], outs=ROWS, input_output_aliases={0: 0}
    )
    expect(KIND, lambda: call(x), x + 1, severity="warning", says="even when aliased")


def test_a_scoped_buffer_is_new_each_time(faulty, expect):
    def kernel(x_ref, o_ref):
        def body(stage):
            pl.when(pl.program_id(0) == 0 if faulty else True)(lambda: stage.set(x_ref[...]))
            o_ref[...] = stage[...]  # fault

        pl.run_scoped(body, vmem())

    expect(KIND, lambda: build(kernel, grid=(2,))(X), X, severity="warning")


@pytest.mark.parametrize("dtype", [F32, BF16, jnp.int8])
def test_dmas_carry_undefined_elements(faulty, expect, dtype):
    def kernel(x_ref, o_ref, first, second):
        pltpu.sync_copy(x_ref, first.at[0])
        pltpu.sync_copy(first, second)  # fault
        pltpu.sync_copy(second.at[int(faulty)], o_ref)  # fault

    x = sample((32, 128), dtype)
    scratch = [vmem(2, *x.shape, dtype=dtype)] * 2
    call = build(kernel, like(x.shape, dtype), ins=[HBM], outs=HBM, scratch=scratch)
    expect(KIND, lambda: call(x), x, severity="warning", says="elements of `first`")


@pytest.mark.parametrize("dtype", [F32, BF16, I32])
def test_from_one_kernel_to_the_next(faulty, dtype):
    def upper_half(x_ref, o_ref):
        o_ref[:16] = x_ref[...]

    def pick(half_ref, o_ref):
        o_ref[...] = half_ref[pl.ds(16 * faulty, 16)]

    x = sample((16, 128), dtype)
    first, second = build(upper_half, like((32, 128), dtype)), build(pick, like(x.shape, dtype))
    result, findings = attempt(lambda: second(first(x)))
    assert [finding.kernel for finding in findings] == ["upper_half", "pick"][: 1 + faulty]
    if faulty:
        assert "the operand `half_ref`" in str(findings[1])
    else:
        assert_same(result, x)


def test_an_unwritten_index_decides_an_address(faulty, expect):
    def kernel(x_ref, o_ref, slot_ref):
        if not faulty:
            slot_ref[0] = 1
        slot = slot_ref[0]  # fault
        o_ref[...] = x_ref[slot % 2]  # fault

    x = ramp(2, *TILE)
    call = build(kernel, scratch=[pltpu.SMEM((1,), I32)])
    expect(KIND, lambda: call(x), x[1], report=True)


def signal_and_wait(sem, signalled, awaited):
    pl.semaphore_signal(sem, signalled)
    pl.semaphore_wait(sem, awaited)


def copy_tiles(ref, start, size):
    pltpu.sync_copy(ref.at[pl.ds(0, size)], ref.at[pl.ds(start, size)])


def clear(ref, index=1):
    ref[index] = jnp.zeros(TILE)


# What the value 1 decides, given a ref of two tiles and an array of semaphores.
DECISIONS = {
    "store": ("an address", lambda n, ref, sems: clear(ref, n)),
    "dma-start": ("an address", lambda n, ref, sems: copy_tiles(ref, n, 1)),
    "dma-size": ("an address", lambda n, ref, sems: copy_tiles(ref, 1, n)),
    "semaphore": ("an address", lambda n, ref, sems: signal_and_wait(sems.at[n], 1, 1)),
    "when": ("a branch", lambda n, ref, sems: pl.when(n > 0)(lambda: clear(ref))),
    "switch": ("a branch", lambda n, ref, sems: lax.switch(n, [lambda: clear(ref)] * 3)),
    "loop": ("a loop bound", lambda n, ref, sems: pl.loop(0, n)(lambda i: clear(ref))),
    "while": (
        "a ",
        lambda n, ref, sems: clear(ref, lax.while_loop(lambda i: i < n, lambda i: i + 1, 0)),
    ),
    "signal": ("a semaphore count", lambda n, ref, sems: signal_and_wait(sems.at[0], n, 1)),
    "wait": ("a semaphore count", lambda n, ref, sems: signal_and_wait(sems.at[0], 1, n)),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_decisions(faulty, expect, name):
    what, decide = DECISIONS[name]

    def kernel(x_ref, o_ref, ones, tiles, sems):
        ones[:7] = jnp.ones((7, 128), I32)
        value = ones[pl.ds(0, 8 if faulty else 7)].max()  # fault
        decide(value, tiles, sems)  # fault
        o_ref[...] = x_ref[...]

    call = build(kernel, scratch=[vmem(dtype=I32), vmem(2, *TILE), REGULAR((2,))])
    expect(KIND, lambda: call(X), X, says=f"undefined data decides {what}")


def test_an_earlier_kernel_leaves_a_block_index_undefined(faulty):
    def make_table(o_ref):
        o_ref[0] = 1

    def kernel(table_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(16, 128)
    picked = pl.BlockSpec(TILE, lambda i, table_ref: (table_ref[i], 0))
    spec = pltpu.PrefetchScalarGridSpec(1, (2 if faulty else 1,), [picked])
    table = build(make_table, like((2,), I32), outs=SMEM)()
    result, findings = attempt(lambda: pl.pallas_call(kernel, like(), grid_spec=spec)(table, x))
    errors = [finding.message for finding in findings if finding.severity == "error"]
    assert errors == ["undefined data decides a block index"] * faulty
    if not faulty:
        assert_same(result, x[8:])


def test_an_undefined_half_of_a_word_can_be_masked_off(faulty, expect):
    def kernel(x_ref, o_ref, halves):
        halves[:1] = x_ref[...]
        words = halves.bitcast(I32)[:1]  # fault
        o_ref[...] = words & (0x1FFFF if faulty else 0xFFFF)

    x = ramp(1, 128, dtype=np.int16)
    call = build(kernel, like(x.shape, I32), scratch=[vmem(16, 128, dtype=jnp.int16)])
    expect(KIND, lambda: call(x), x.astype(np.int32), severity="warning")


def test_the_range_that_is_named_holds_every_undefined_element(faulty, expect):
    def kernel(x_ref, o_ref):
        gaps = (iota(1) == 50) & (iota(0) < 3) | (iota(0) == 1) & (iota(1) % 90 == 9)
        pltpu.store(o_ref, x_ref[...], mask=~gaps if faulty else None)

    call = build(kernel)
    expect(KIND, lambda: call(X), X, severity="warning", says="o_ref[0:3, 9:100]")  # fault


def test_within_emit_pipeline(faulty, expect):
    def body(x_ref, o_ref):
        o_ref[...] = x_ref[...] + (o_ref[...] if faulty else 1)  # fault

    def kernel(x_hbm, o_hbm):
        pltpu.emit_pipeline(body, grid=(4,), in_specs=[ROWS], out_specs=[ROWS])(x_hbm, o_hbm)

    x = ramp(32, 128)
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM)
    expect(KIND, lambda: call(x), x + 1, severity="warning")


def test_edge_blocks_of_emit_pipeline(faulty, expect):
    def body(x_ref, o_ref):
        x = x_ref[...]  # fault
        o_ref[...] = x + (x.max(0, keepdims=True) if faulty else 1)

    def kernel(x_hbm, o_hbm):
        block = pl.BlockSpec((16, 128), lambda i: (i, 0))
        pltpu.emit_pipeline(body, grid=(2,), in_specs=[block], out_specs=[block])(x_hbm, o_hbm)

    x = ramp(24, 128)
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM)
    expect(KIND, lambda: call(x), x + 1, severity="warning", says="o_hbm[16:24, 0:128]")


@pytest.mark.parametrize("dtype", [I32, jnp.int16])
def test_zero_masks_an_integer_but_not_a_float(dtype, faulty, expect):
    def kernel(x_ref, o_ref):
        x = x_ref[...].astype(F32 if faulty else dtype)
        o_ref[...] = (x * (iota(0) < 5).astype(x.dtype)).astype(I32)  # fault

    x = ramp(5, 128, dtype=np.int32)
    call = build(kernel, like(dtype=I32), grid=(1,), ins=[ROWS])
    expect(KIND, lambda: call(x), np.pad(x, ((0, 3), (0, 0))), severity="warning")


def test_a_dma_brings_in_the_padding_of_the_last_tile(faulty, expect):
    def kernel(start_ref, x_hbm, o_ref, buf):
        buf[...] = jnp.zeros_like(buf)
        pltpu.sync_copy(x_hbm.at[pl.ds(start_ref[0], 8)], buf)
        o_ref[...] = buf[: 8 if faulty else 4].sum(0, keepdims=True)  # fault

    x = ramp(20, 128)
    call = build(kernel, like((1, 128)), ins=[SMEM, HBM], scratch=[vmem(*TILE)])
    total = x[16:].sum(0, keepdims=True)
    expect(KIND, lambda: call(ints(16), x), total, severity="warning", says="hangs over the edge")


def test_a_grid_of_no_steps(faulty, expect):
    def run():
        return build(lambda x, o: o.set(x[...]), grid=(jnp.int32(not faulty),))(X)  # fault

    expect(KIND, run, X, severity="warning")


def test_a_dma_of_run_time_size_leaves_the_rest_undefined(faulty, expect):
    def kernel(n_ref, x_ref, o_ref, buf):
        pages = pl.ds(0, n_ref[0])
        pltpu.sync_copy(x_ref.at[pages], buf.at[pages])
        values = buf[...]  # fault
        inside = iota(0, buf.shape) < n_ref[0]
        o_ref[...] = (values * inside if faulty else jnp.where(inside, values, 0.0)).sum(0)

    x = ramp(4, *TILE)
    call = build(kernel, ins=[SMEM, HBM], scratch=[vmem(4, *TILE)])
    expect(KIND, lambda: call(ints(3), x), x[:3].sum(0), severity="warning")


def test_strided_stores_fill_a_block(faulty, expect):
    def kernel(x_ref, o_ref):
        for first in (0, 0 if faulty else 1):
            o_ref[pl.ds(first, 8, stride=2)] = x_ref[...]

    call = build(kernel, like((16, 128)))
    expect(KIND, lambda: call(X), X.repeat(2, 0), severity="warning", says="1024 of")  # fault


def test_an_aliased_output_keeps_what_is_not_written(faulty, expect):
    def kernel(x_ref, o_ref):
        pltpu.sync_copy(x_ref.at[0], o_ref.at[1])

    x, aliases = ramp(2, *TILE), {} if faulty else {0: 0}
    call = build(kernel, like(x.shape), ins=[HBM], outs=HBM, input_output_aliases=aliases)
    expect(KIND, lambda: call(x), x[[0, 0]], severity="warning", says="o_ref[0, ")  # fault
