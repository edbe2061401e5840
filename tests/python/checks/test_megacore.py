"""Two cores on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import REGULAR, ROWS, X, build, silent, vmem
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import DMA, HBM, TILE, assert_same, like, ramp, tensor_core_mesh

FIRST = pl.BlockSpec(TILE, lambda i: (0, 0))


@pytest.fixture(autouse=True)
def _two_cores(emulate):
    with emulate("v5p"):
        yield


def axes(*semantics):
    return {"compiler_params": pltpu.CompilerParams(dimension_semantics=semantics)}


def on_both_cores(kernel, out, *scratch):
    mesh = tensor_core_mesh()
    return pl.kernel(kernel, out_type=out, mesh=mesh, scratch_types=scratch)


def core():
    return lax.axis_index("core")


@silent
@pytest.mark.parametrize(
    ("grid", "semantics", "firsts"),
    [
        ((4, 3), ("parallel", "arbitrary"), [(0, 0), (2, 0)]),
        ((3, 4), ("parallel", "parallel"), [(0, 0), (0, 2)]),
        ((3, 5), ("parallel", "parallel"), [(0, 0), (0, 3)]),
        ((2, 4), ("arbitrary", "parallel"), [(0, 0), (0, 2)]),
        ((1, 4), ("parallel", "arbitrary"), [(0, 0)]),
    ],
)
def test_each_core_counts_its_own_steps(grid, semantics, firsts):
    def kernel(o_ref, count):
        i, j = pl.program_id(0), pl.program_id(1)
        is_first = False
        for row, column in firsts:
            is_first |= (i == row) & (j == column)
        count[0] = jnp.where(is_first, 0, count[0] + 1)
        o_ref[...] = jnp.full(TILE, count[0], jnp.int32)

    spec = pl.BlockSpec((None, None, *TILE), lambda i, j: (i, j, 0, 0))
    scratch = [pltpu.SMEM((1,), jnp.int32)]
    call = build(
        kernel,
        like((*grid, *TILE), jnp.int32),
        outs=spec,
        scratch=scratch,
        grid=grid,
        **axes(*semantics),
    )
    want, (row, column) = np.zeros(grid, np.int32), firsts[-1]
    for part in (want[: row or None, : column or None], want[row:, column:]):
        part[...] = np.arange(part.size).reshape(part.shape)
    assert_same(call()[..., 0, 0], want)


@pytest.mark.every_jax
def test_a_total_in_hbm_along_a_parallel_axis(faulty, expect):
    def kernel(x_ref, _, total_ref, buf):
        pltpu.sync_copy(total_ref, buf)  # fault
        buf[...] += x_ref[...]
        pltpu.sync_copy(buf, total_ref)  # fault

    x = ramp(32, 128)
    call = build(
        kernel,
        grid=(4,),
        ins=[ROWS, HBM],
        outs=HBM,
        scratch=[vmem()],
        input_output_aliases={1: 0},
        **axes("parallel" if faulty else "arbitrary"),
    )
    expect("race", lambda: call(x, X), X + x.reshape(4, *TILE).sum(0), says="on core 1")


@pytest.mark.parametrize("threads", [1, 2])
def test_scratch_carried_along_a_parallel_axis(faulty, expect, threads):
    def kernel(x_ref, o_ref, first):
        pl.when(pl.program_id(0) == 0)(lambda: pltpu.store(first, x_ref[...]))
        o_ref[...] = x_ref[...] - first[...]  # fault

    x = ramp(8 * 1024, 128)
    call = build(
        kernel,
        like(x.shape),
        grid=(1024,),
        ins=[ROWS],
        outs=ROWS,
        scratch=[vmem()],
        **axes("parallel" if faulty else "arbitrary"),
    )
    with smalti.options(threads=threads):
        right = x - np.tile(x[:8], (1024, 1))
        expect(
            "uninitialized",
            lambda: call(x),
            right,
            severity="warning",
            says="each core has its own",
        )


def test_a_block_that_both_cores_write_back(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = ramp(32, 128)
    last = pl.BlockSpec(TILE, lambda i: (i // 4, 0))  # fault
    call = build(
        kernel, grid=(4,), ins=[ROWS], outs=last, **axes("parallel" if faulty else "arbitrary")
    )
    expect("uninitialized", lambda: call(x), x[-8:], severity="warning", report=True)


@silent
def test_both_cores_may_write_back_the_same_values():
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] + 1

    assert_same(build(kernel, grid=(4,), ins=[FIRST], outs=FIRST, **axes("parallel"))(X), X + 1)


@pytest.mark.every_jax
@pytest.mark.parametrize("seed", [0, 1])
def test_a_core_reads_what_the_other_has_written(faulty, expect, seed):
    def kernel(x_ref, o_ref, barrier):
        pltpu.sync_copy(x_ref.at[core()], o_ref.at[0, core()])  # fault
        if not faulty:
            pltpu.core_barrier(barrier, core_axis_name="core")
        pltpu.sync_copy(o_ref.at[0, 1 - core()], o_ref.at[1, core()])  # fault

    x = ramp(2, *TILE)
    call = on_both_cores(kernel, like((2, 2, *TILE)), REGULAR)
    with smalti.options(seed=seed, checks="race"):
        expect("race", lambda: call(x), np.stack([x, x[::-1]]), says="core_barrier")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_dma_into_the_other_cores_vmem(faulty, expect, seed):
    def kernel(x_ref, o_ref, inbox, barrier, sent, came):
        inbox[...] = jnp.zeros_like(inbox)  # fault
        if not faulty:
            pltpu.core_barrier(barrier, core_axis_name="core")
        other = {"core": 1 - core()}
        pltpu.async_remote_copy(x_ref.at[core()], inbox, sent, came, other).wait()  # fault
        pltpu.sync_copy(inbox, o_ref.at[core()])

    x = ramp(2, *TILE)
    call = on_both_cores(kernel, like(x.shape), vmem(), REGULAR, DMA, DMA)
    with smalti.options(seed=seed):
        expect("race", lambda: call(x), x[::-1])


def test_cores_that_wait_for_each_other(faulty, expect):
    def kernel(x_ref, o_ref, turn):
        if faulty:
            pl.semaphore_wait(turn)  # fault
        pl.semaphore_signal(turn, device_id={"core": 1 - core()})  # fault
        if not faulty:
            pl.semaphore_wait(turn)
        pltpu.sync_copy(x_ref.at[core()], o_ref.at[core()])

    x = ramp(2, *TILE)
    call = on_both_cores(kernel, like(x.shape), REGULAR)
    expect("deadlock", lambda: call(x), x, says="core 0 waits for core 1, which waits for core 0")


@silent
def test_a_pipeline_shared_between_the_cores():
    def double(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 2

    def kernel(x_ref, o_ref):
        pltpu.emit_pipeline(
            double,
            grid=(7,),
            in_specs=[ROWS],
            out_specs=[ROWS],
            core_axis_name="core",
            dimension_semantics=(pltpu.PARALLEL,),
        )(x_ref, o_ref)

    x = ramp(56, 128)
    assert_same(jax.jit(on_both_cores(kernel, like(x.shape)))(x), x * 2)
