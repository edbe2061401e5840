"""A SparseCore's ops and memories, against NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

from kernel_support import I32, assert_same, like, ramp, sample
from sparse_support import (
    LANES,
    SUBCORES,
    in_subcore,
    on_subcores,
    subcore,
    vector_mesh,
    with_copies,
)

pytestmark = pytest.mark.every_jax
SEEDS = range(12)


def lanes(seed, dtype=np.int32, high=5):
    return np.random.default_rng(seed).integers(-high, high, LANES).astype(dtype)


def flags(seed):
    """With none and all set among them."""
    return (np.random.default_rng(seed + 100).random(LANES) < seed / 10).astype(np.int32)


def compiled(function, *outs):
    return jax.jit(functools.partial(in_subcore, function, outs))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_masked_scans(dtype):
    row = like((LANES,), dtype)
    run = compiled(lambda x, m: (plsc.cumsum(x, mask=m > 0), plsc.cummax(x, mask=m > 0)), row, row)
    for seed in SEEDS:
        x, mask = lanes(seed, dtype), flags(seed) > 0
        greatest = [max(x[: i + 1][mask[: i + 1]], default=x[i]) for i in range(LANES)]
        assert_same(run(x, flags(seed)), [np.cumsum(x * mask, dtype=dtype), np.array(greatest)])


def test_counts_of_duplicates_and_of_a_mask():
    def count(x, m):
        mask = m > 0
        reduced = plsc.all_reduce_population_count(mask), plsc.all_reduce_ffs(mask)
        return *plsc.scan_count(x, mask), *reduced

    run = compiled(count, *[like((LANES,), I32)] * 4)
    for seed in SEEDS:
        x, mask = lanes(seed, high=2), flags(seed) > 0
        same = (x == x[:, None]) & mask & mask[:, None]
        want = [
            np.where(mask, np.tril(same).sum(1), 1),
            mask & ~np.triu(same, 1).any(1),
            np.full(LANES, mask.sum()),
            np.full(LANES, np.append(mask, True).argmax()),
        ]
        assert_same(run(x, flags(seed)), [each.astype(np.int32) for each in want])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_sort_is_stable_and_puts_masked_keys_last(dtype, descending):
    def sort(keys, values, m):
        return plsc.sort_key_val(keys, values, mask=m > 0, descending=descending)

    run = compiled(sort, like((LANES,), dtype), like((LANES,), I32), like((LANES,), I32))
    for seed in SEEDS:
        keys, mask, values = lanes(seed, dtype), flags(seed), ramp(LANES, dtype=np.int32)
        if jax.__version_info__ < (0, 11):  # It passed signed keys for unsigned ones.
            keys = abs(keys)
        order = np.lexsort((mask * (-keys if descending else keys), 1 - mask))
        assert_same(run(keys, values, mask), [keys[order], values[order], mask[order]])


def test_indexed_and_compressed_accesses():
    def body(table, rows, columns, m, gathered, added, packed, spread):
        mask, at = m[...] > 0, [rows[...], columns[...]]
        picked = plsc.load_gather(table, at)
        gathered[...] = picked
        added[...] = jnp.zeros(LANES, I32)
        plsc.addupdate_scatter(added, [at[1]], picked, mask=mask)
        plsc.addupdate(added.at[...], at[0])
        packed[...] = jnp.full(LANES, -1, I32)
        plsc.store_compressed(packed.at[...], picked, mask=mask)
        spread[...] = jnp.where(mask, plsc.load_expanded(table.at[1], mask=mask), -1)

    run = jax.jit(functools.partial(with_copies, body, [like((LANES,), I32)] * 4))
    table = ramp(5, LANES, dtype=np.int32)
    for seed in SEEDS:
        rows, columns, mask = lanes(seed) % 5, lanes(seed + 50) % LANES, flags(seed) > 0
        picked, added = table[rows, columns], rows.copy()
        np.add.at(added, columns[mask], picked[mask])
        packed, spread = np.full((2, LANES), -1, np.int32)
        packed[: mask.sum()], spread[mask] = picked[mask], table[1, : mask.sum()]
        assert_same(run(table, rows, columns, flags(seed)), [picked, added, packed, spread])


def test_interleaved_lanes_lie_side_by_side_in_a_word():
    def pack(a, b):
        pairs = plsc.pack(a, b, format=plsc.PackFormat.INTERLEAVED)
        is_old = jax.__version_info__ < (0, 12)
        words = plsc.bitcast(pairs, I32) if is_old else pltpu.bitcast(pairs, I32, dim=-1)
        return words, *plsc.unpack(pairs, format=plsc.PackFormat.INTERLEAVED)

    a, b = sample((LANES,), np.int32, 1), sample((LANES,), np.int32, 2)
    short = np.stack([a, b], 1).astype(np.int16)
    want = [short.view(np.int32)[:, 0], *short.T.astype(np.int32)]
    assert_same(in_subcore(pack, [a] * 3, a, b), want)


@pytest.mark.parametrize("tpu", ["v5p", "v6e", "7x"])
def test_every_subcore_of_the_chip_gathers_and_scatters_rows(emulate, tpu):
    def kernel(table, sources, targets, out, offsets, rows):
        mine = pl.ds((lax.axis_index("core") * SUBCORES + subcore()) * 16, 16)
        pltpu.sync_copy(sources.at[mine], offsets)
        pltpu.sync_copy(table.at[offsets], rows)
        pltpu.sync_copy(targets.at[mine], offsets)
        pltpu.sync_copy(rows, out.at[offsets])

    cores = 4 if tpu == "v5p" else 2
    rng, count, table = np.random.default_rng(0), cores * SUBCORES * 16, ramp(100, 32)
    sources, targets = rng.integers(0, 100, count, np.int32), rng.permutation(count)
    scratch = pltpu.VMEM((16,), I32), pltpu.VMEM((16, 32), table.dtype)
    with emulate(tpu):
        call = on_subcores(kernel, like((count, 32)), *scratch, cores=cores)
        result = call(table, sources, targets.astype(np.int32))
    assert_same(np.asarray(result)[targets], table[sources])


def test_each_sparse_core_sums_in_its_own_shared_memory():
    def kernel(x, out, total, mine, order):
        core = lax.axis_index("core")
        order[...] = lax.iota(I32, LANES)
        mine[...] = jnp.zeros(LANES, I32)
        pl.when(subcore() == 3)(lambda: pltpu.sync_copy(mine, total))
        plsc.subcore_barrier()
        pltpu.sync_copy(x.at[core, subcore()], mine)
        pltpu.sync_copy(mine, total.at[order], add=True)
        plsc.subcore_barrier()
        pltpu.sync_copy(total, out.at[core])

    x = sample((2, SUBCORES, LANES), np.int32)
    scratch = pltpu.VMEM_SHARED((LANES,), I32), *[pltpu.VMEM((LANES,), I32)] * 2
    result = on_subcores(kernel, like((2, LANES), I32), *scratch, cores=2)(x)
    assert_same(result, x.sum(1, dtype=np.int32))


def test_fetch_and_add_gives_each_subcore_another_ticket():
    def kernel(out, counter, ticket):
        counter[0] = 0
        plsc.subcore_barrier()
        ticket[...] = jnp.full(LANES, plsc.fetch_and_add(counter.at[0], 2, subcore_id=5))
        pltpu.sync_copy(ticket, out.at[subcore()])

    scratch = pltpu.SMEM((1,), I32), pltpu.VMEM((LANES,), I32)
    tickets = on_subcores(kernel, like((SUBCORES, LANES), I32), *scratch)()
    assert sorted(tickets[:, 0].tolist()) == list(range(0, 2 * SUBCORES, 2))


@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="needs a semaphore with an owner")
def test_a_scalar_subcore_feeds_its_vector_subcores():
    vectors, scalars = vector_mesh(2), plsc.ScalarSubcoreMesh(axis_name="core", num_cores=2)

    def feed(x, out, stage, ready):
        core = lax.axis_index("core")
        pltpu.sync_copy(x.at[core], stage)
        for each in range(SUBCORES):
            pl.semaphore_signal(ready, device_id={"core": core, "subcore": each})

    def add_own_number(x, out, stage, ready):
        def body(mine):
            pl.semaphore_wait(ready)
            pltpu.sync_copy(stage, mine)
            mine[...] += subcore()
            pltpu.sync_copy(mine, out.at[lax.axis_index("core"), subcore()])

        pl.run_scoped(body, pltpu.VMEM((LANES,), I32))

    x = ramp(2, LANES, dtype=np.int32) * 100
    result = pl.kernel(
        body=[feed, add_own_number],
        mesh=[scalars, vectors],
        out_type=like((2, SUBCORES, LANES), I32),
        scratch_types=[pltpu.VMEM_SHARED((LANES,), I32), pltpu.SemaphoreType.REGULAR(()) @ vectors],
        compiler_params=pltpu.CompilerParams(use_tc_tiling_on_sc=False),
    )(x)
    assert_same(result, x[:, None] + ramp(SUBCORES, 1, dtype=np.int32))


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="new in JAX 0.12")
def test_a_subcore_writes_its_own_part_of_shared_memory():
    def kernel(out, shared):
        plsc.slice_subcore_vmem_from_shared(shared)[...] = jnp.full(LANES, subcore())
        plsc.subcore_barrier()
        pltpu.sync_copy(shared, out)

    shape = (SUBCORES * LANES,)
    result = on_subcores(kernel, like(shape, I32), pltpu.VMEM_SHARED(shape, I32))()
    assert_same(result, ramp(*shape, dtype=np.int32) // LANES)


def test_a_vector_is_printed(capfd):
    def body(x, out):
        pl.debug_print("lanes", x[...])
        out[...] = x[...]

    x = ramp(LANES, dtype=np.int32)
    jax.block_until_ready(with_copies(body, [x], x))
    assert "lanes [0, 1, 2, 3, 4, 5, 6, 7]" in capfd.readouterr().out
