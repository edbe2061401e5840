"""Stores, DMAs, block indices and loads that leave their buffer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import (
    ROWS,
    X,
    build,
    copy,
    iota,
    vmem,
)
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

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

KIND = "out-of-bounds"
UNCHECKED = pltpu.CompilerParams(disable_bounds_checks=True)


def test_last_window_past_packed_end(faulty, expect):
    def kernel(x_ref, o_ref, buf):
        start = pl.program_id(0) * 4
        if not faulty:
            start = jnp.minimum(start, 6)
        for i in range(4):
            buf[i] = x_ref[...] + (start + i).astype(F32)
        pltpu.sync_copy(buf, o_ref.at[pl.ds(start, 4)])  # fault

    call = build(kernel, like((10, *TILE)), grid=(3,), outs=HBM, scratch=[vmem(4, *TILE)])
    expect(KIND, lambda: call(X), X + ramp(10, 1, 1), report=True)


def test_negative_row_index(faulty, expect):
    def kernel(x_ref, o_ref):
        tail = x_ref[-1 if faulty else 7, :]  # fault
        o_ref[...] = x_ref[...] - tail[None, :]

    expect(KIND, lambda: build(kernel)(X), X - X[7], report=True)


def test_record_tile_past_table_end(faulty, expect):
    def kernel(table_ref, pages_ref, o_ref, buf):
        tile = pl.program_id(0)

        @pl.when(tile == 0)
        def _():
            o_ref[...] = jnp.zeros_like(o_ref)

        @pl.loop(0, 4 if faulty else jnp.minimum(4, 10 - tile * 4))
        def _(i):
            page = table_ref[tile * 4 + i]  # fault
            pltpu.sync_copy(pages_ref.at[page], buf)  # fault
            o_ref[...] += jnp.where(tile * 4 + i < 10, buf[...], 0.0)

    table, pages = ints(3, 14, 1, 5, 9, 2, 6, 15, 8, 0), ramp(16, *TILE)
    call = build(kernel, grid=(3,), ins=[SMEM, HBM], scratch=[vmem()], compiler_params=UNCHECKED)
    expect(KIND, lambda: call(table, pages), pages[table].sum(0), report=True)


def test_stray_smem_load_discarded(faulty, expect):
    def kernel(ids_ref, lengths_ref, x_ref, o_ref):
        sequence = ids_ref[pl.program_id(0)]
        length = lengths_ref[sequence]  # fault
        if not faulty:
            length = jnp.where(sequence >= 0, length, 0)
        o_ref[...] = jnp.where(iota(1) < length, x_ref[...], 0.0)

    x = ramp(32, 128)
    specs = {"grid": (4,), "ins": [SMEM, SMEM, ROWS], "outs": ROWS}
    call = build(kernel, like(x.shape), **specs, compiler_params=UNCHECKED)
    right = np.where(np.arange(128) < np.repeat([100, 40, 0, 0], 8)[:, None], x, 0)
    expect(KIND, lambda: call(ints(1, 0, -1, -1), ints(40, 100), x), right)


def test_only_the_stray_rows_of_a_load_count(faulty, expect):
    def kernel(at_ref, x_ref, o_ref):
        rows = x_ref[pl.ds(at_ref[0], 8)]  # fault
        o_ref[...] = jnp.where(iota(0) < (4 if faulty else 3), rows, 0.0)

    call = build(kernel, ins=[SMEM, VMEM])
    right = np.pad(X[5:], ((0, 5), (0, 0)))
    expect(KIND, lambda: call(ints(5), X), right, says="indices 5:13 of axis 0")


def test_a_stray_value_is_followed_through_scratch_and_a_dma(faulty, expect):
    def kernel(at_ref, x_ref, o_ref, buf):
        buf[...] = x_ref[at_ref[0]] * 2  # fault
        pltpu.sync_copy(buf, o_ref)

    call = build(kernel, ins=[SMEM, VMEM], outs=HBM, scratch=[vmem()])
    expect(KIND, lambda: call(ints(1 if faulty else 0), X[None]), X * 2)


@pytest.mark.parametrize("params", [None, UNCHECKED], ids=["checked", "unchecked"])
@pytest.mark.parametrize("row", [-1, 1, 2**31 - 1, -(2**31)])
def test_vector_store(faulty, expect, row, params):
    def kernel(at_ref, x_ref, o_ref):
        o_ref[pl.ds(at_ref[0], 8)] = x_ref[...]  # fault

    call = build(kernel, ins=[SMEM, VMEM], compiler_params=params)
    expect(KIND, lambda: call(ints(row if faulty else 0), X), X, says="a store writes outside")


def test_scalar_store_that_stays_in_the_buffer_but_leaves_its_row(faulty, expect):
    def kernel(at_ref, o_ref):
        for i in range(4):
            o_ref[i // 2, i % 2] = 0
        o_ref[0, at_ref[0]] = 7  # fault

    call = build(kernel, like((2, 2), I32), ins=[SMEM], outs=SMEM)
    right = ints(0, 7, 0, 0).reshape(2, 2)
    expect(KIND, lambda: call(ints(2 if faulty else 1)), right, says="index 2 of axis 1")


def test_strided_store(faulty, expect):
    def kernel(at_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]
        o_ref[pl.ds(at_ref[0], 4, stride=2)] = x_ref[:4]  # fault

    right = X.copy()
    right[1::2] = X[:4]
    expect(KIND, lambda: build(kernel, ins=[SMEM, VMEM])(ints(2 if faulty else 1), X), right)


def test_masked_store_counts_only_what_the_mask_selects(faulty, expect):
    def kernel(at_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]
        keep = iota(0) < (5 if faulty else 4)
        pltpu.store(o_ref.at[pl.ds(at_ref[0], 8)], x_ref[...], mask=keep)  # fault

    call = build(kernel, ins=[SMEM, VMEM])
    expect(KIND, lambda: call(ints(4), X), np.tile(X[:4], (2, 1)), says="indices 4:9")


@pytest.mark.parametrize("view", ["reshape", "bitcast"])
def test_store_through_a_view(faulty, expect, view):
    def kernel(at_ref, x_ref, o_ref):
        o_ref[...] = jnp.zeros_like(o_ref)
        words = o_ref.bitcast(F32) if view == "bitcast" else o_ref.reshape(2, 8, 128).at[0]
        words[pl.ds(at_ref[0], 8)] = x_ref[...] * 0  # fault

    dtype = BF16 if view == "bitcast" else F32
    call = build(kernel, like((16, 128), dtype), ins=[SMEM, VMEM])
    expect(KIND, lambda: call(ints(9 if faulty else 0), X), np.zeros((16, 128), dtype))


@pytest.mark.parametrize(
    ("bad", "good", "says"),
    [
        ((3, 0, 2), (2, 0, 2), "a DMA reads outside `x_ref`"),
        ((0, 3, 2), (0, 2, 2), "a DMA writes outside `o_ref`"),
        ((-1, 0, 1), (0, 0, 4), "does not count from the end"),
        ((9, 9, 1), (9, 9, 0), "index 9 of axis 0"),
        ((0, 0, -1), (4, 4, 0), "negative size"),
    ],
)
def test_dma_of_run_time_size(faulty, expect, bad, good, says):
    def kernel(plan_ref, x_ref, _, o_ref):
        source, target = (pl.ds(plan_ref[side], plan_ref[2]) for side in range(2))
        pltpu.sync_copy(x_ref.at[source], o_ref.at[target])  # fault

    x = ramp(4, *TILE)
    call = build(kernel, like(x.shape), ins=[SMEM, HBM, HBM], outs=HBM, input_output_aliases={2: 0})
    source, target, size = good
    right = -x
    right[target : target + size] = x[source : source + size]
    expect(KIND, lambda: call(ints(*(bad if faulty else good)), x, -x), right, says=says)


def test_dma_between_run_time_sizes_that_differ(faulty, expect):
    def kernel(n_ref, x_ref, o_ref):
        pltpu.sync_copy(x_ref.at[pl.ds(0, n_ref[0])], o_ref.at[pl.ds(0, n_ref[1])])  # fault

    x = ramp(2, *TILE)
    call = build(kernel, like(x.shape), ins=[SMEM, HBM], outs=HBM)
    expect(KIND, lambda: call(ints(2, 1 if faulty else 2), x), x)


def test_grid_larger_than_the_array(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(16, 128)
    block = pl.BlockSpec(TILE, lambda i: (i, 0))  # fault
    call = build(kernel, like(x.shape), grid=(3 if faulty else 2,), ins=[block], outs=block)
    expect(KIND, lambda: call(x), x)


def test_block_index_counts_elements(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(32, 128)
    block = pl.BlockSpec(TILE, lambda i: (i * (8 if faulty else 1), 0))  # fault
    call = build(kernel, like(x.shape), grid=(4,), ins=[block], outs=ROWS)
    expect(KIND, lambda: call(x), x, report=True)


@pytest.mark.parametrize("table", [ints(1, -1), ints(1, 2), ints(1)], ids=str)
def test_block_index_from_a_table(faulty, expect, table):
    def kernel(table_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(16, 128)
    picked = pl.BlockSpec(TILE, lambda i, table_ref: (table_ref[i], 0))  # fault
    spec = pltpu.PrefetchScalarGridSpec(1, (2,), [picked], pl.BlockSpec(TILE, lambda i, _: (i, 0)))
    call = pl.pallas_call(kernel, like(x.shape), grid_spec=spec)
    expect(KIND, lambda: call(table if faulty else ints(1, 0), x), np.roll(x, 8, 0))


def test_semaphore_index(faulty, expect):
    def kernel(x_ref, o_ref, sems):
        i = pl.program_id(0)
        move = copy(x_ref.at[i], o_ref.at[i], sems.at[i if faulty else i % 2])
        move.start()  # fault
        move.wait()

    x = ramp(3, *TILE)
    call = build(kernel, like(x.shape), grid=(3,), ins=[HBM], outs=HBM, scratch=[DMA((2,))])
    expect(KIND, lambda: call(x), x, says="outside `sems`")


def test_under_vmap(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[pl.ds(pl.program_id(0) * (9 if faulty else 8), 8)] = x_ref[...]  # fault

    x = ramp(3, *TILE)
    call = jax.vmap(build(kernel, like((16, 128)), grid=(2,)))
    expect(KIND, lambda: call(x), np.tile(x, (1, 2, 1)), says="grid point (0, 1)")


def test_within_emit_pipeline(faulty, expect):
    def body(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    def kernel(x_hbm, o_hbm):
        shifted = pl.BlockSpec(TILE, lambda i: (i + (1 if faulty else 0), 0))
        pipeline = pltpu.emit_pipeline(body, grid=(4,), in_specs=[shifted], out_specs=[ROWS])
        pipeline(x_hbm, o_hbm)  # fault

    x = ramp(32, 128)
    expect(KIND, lambda: build(kernel, like(x.shape), ins=[HBM], outs=HBM)(x), x)


@pytest.mark.parametrize(
    ("shape", "dtype", "block"),
    [
        ((20, 200), F32, (16, 128)),
        ((3, 130), F32, (8, 128)),
        ((2, 33, 128), BF16, (1, 32, 128)),
        ((37, 128), jnp.int8, (32, 128)),
        ((1100,), F32, (1024,)),
    ],
)
def test_emit_pipeline_rounds_edge_blocks_up_to_tiles(shape, dtype, block, faulty, expect):
    def body(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    def kernel(x_hbm, o_hbm):
        spec = pl.BlockSpec(block, lambda *index: index)
        grid = [pl.cdiv(size, step) for size, step in zip(shape, block, strict=True)]
        grid[0] += faulty
        pipeline = pltpu.emit_pipeline(body, grid=tuple(grid), in_specs=[spec], out_specs=[spec])
        pipeline(x_hbm, o_hbm)  # fault

    x = (ramp(*shape) % 101).astype(dtype)
    expect(KIND, lambda: build(kernel, like(shape, dtype), ins=[HBM], outs=HBM)(x), x)


@pytest.mark.parametrize(("start", "size"), [(16, 6), (16, 16), (24, 8), (20, 4)])
def test_a_dma_past_the_edge_must_end_with_the_last_tile(start, size, faulty, expect):
    def kernel(start_ref, x_hbm, o_ref, buf):
        rows = size if faulty else 8
        pltpu.sync_copy(x_hbm.at[pl.ds(start_ref[0], rows)], buf.at[:rows])  # fault
        o_ref[...] = buf[:4]

    x = ramp(20, 128)
    call = build(kernel, like((4, 128)), ins=[SMEM, HBM], scratch=[vmem(16, 128)])
    expect(KIND, lambda: call(ints(start if faulty else 16), x), x[16:])


def test_a_reshaped_ref_keeps_its_last_tiles(faulty, expect):
    def kernel(start_ref, x_hbm, o_ref, buf):
        flat = x_hbm.reshape(4, 20, 128)
        pltpu.sync_copy(flat.at[3, pl.ds(start_ref[0], 8)], buf)  # fault
        o_ref[...] = buf[:4]

    x = ramp(2, 2, 20, 128)
    call = build(kernel, like((4, 128)), ins=[SMEM, HBM], scratch=[vmem(*TILE)])
    expect(KIND, lambda: call(ints(16 + faulty), x), x[1, 1, 16:])


# Each is false where `inside` is, whatever `value` holds.
GUARDS = {
    "and": lambda inside, value: inside & (value > 0),
    "or": lambda inside, value: ~(~inside | (value <= 0)),
    "where": lambda inside, value: jnp.where(inside, value // 1 % 7, 0) > 0,
    "select": lambda inside, value: lax.select(inside, value > 0, False),
    "cond": lambda inside, value: lax.cond(inside, lambda: value, lambda: 0) > 0,
    "times": lambda inside, value: inside.astype(I32) * value > 0,
    "promise": lambda inside, value: inside & (pl.multiple_of(value, 4) > 0),
    "vector": lambda inside, value: jnp.where((iota(0) < value) & inside, 1, 0).max() > 0,
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_discards_a_stray_value(faulty, expect, guard):
    def kernel(table_ref, x_ref, o_ref):
        i = pl.program_id(0)
        value = table_ref[i]  # fault
        pl.when(GUARDS[guard](i < 2 + faulty, value))(lambda: o_ref.set(x_ref[...] + i))

    call = build(kernel, grid=(3,), ins=[SMEM, VMEM])
    expect(KIND, lambda: call(ints(4, 4), X), X + 1, says="decides a branch")


def test_a_wait_ignores_the_addresses_that_describe_it(faulty, expect):
    def kernel(table_ref, x_ref, o_ref, sem):
        stray = copy(x_ref.at[table_ref[pl.program_id(0) + 1]], o_ref, sem)  # fault
        (stray if faulty else copy(x_ref.at[0], o_ref, sem)).start()  # fault
        stray.wait()

    call = build(kernel, grid=(1,), ins=[SMEM, HBM], scratch=[DMA])
    expect(KIND, lambda: call(ints(0), X[None]), X)


def test_a_window_indexed_by_element(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x, shape = ramp(24, 128), (pl.Element(8), pl.Element(128))
    window = pl.BlockSpec(shape, lambda i: (i * (24 if faulty else 16), 0))  # fault
    expect(KIND, lambda: build(kernel, grid=(2,), ins=[window])(x), x[16:])
