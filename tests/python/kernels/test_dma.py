"""Local DMAs and semaphores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import (
    DMA,
    HBM,
    I32,
    SMEM,
    TILE,
    assert_same,
    ints,
    like,
    ramp,
    tensor_core_mesh,
)

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize("rows", [0, 5, 16])
@pytest.mark.usefixtures("without_rules")
def test_a_copy_of_run_time_size(rows):
    def kernel(at, x_ref, _, o_ref, done):
        source = x_ref.at[pl.ds(at[0], at[1]), 128:]
        pltpu.async_copy(source, o_ref.at[pl.ds(0, at[1]), :128], done).wait()

    x, want = ramp(32, 256), np.zeros((16, 256), np.float32)
    call = pl.pallas_call(
        kernel,
        want,
        in_specs=[SMEM, HBM, HBM],
        out_specs=HBM,
        scratch_shapes=[DMA],
        input_output_aliases={2: 0},
    )
    got = call(ints(8, rows), x, jnp.array(want))
    want[:rows, :128] = x[8 : 8 + rows, 128:]
    assert_same(got, want)


def test_copies_through_smem():
    def kernel(x_ref, o_ref, table):
        pltpu.sync_copy(x_ref.at[1], table)
        table[2] = table[0] + table[3]
        pltpu.sync_copy(table, o_ref)

    call = pl.pallas_call(
        kernel,
        like((4,), I32),
        in_specs=[HBM],
        out_specs=HBM,
        scratch_shapes=[pltpu.SMEM((4,), I32)],
    )
    assert call(ramp(2, 4, dtype=np.int32)).tolist() == [4, 5, 11, 7]


def test_semaphores_count():
    def kernel(o_ref, counters):
        pl.semaphore_signal(counters.at[1], 5)
        pl.semaphore_wait(counters.at[1], 2)
        o_ref[0], o_ref[1] = pl.semaphore_read(counters.at[0]), pl.semaphore_read(counters.at[1])
        pl.semaphore_wait(counters.at[1], 3)

    call = pl.pallas_call(
        kernel, like((2,), I32), out_specs=SMEM, scratch_shapes=[pltpu.SemaphoreType.REGULAR((2,))]
    )
    assert call().tolist() == [0, 3]


def test_an_emitted_pipeline_with_edge_blocks():
    def double(x_ref, o_ref):
        o_ref[...] = 2 * x_ref[...]

    def kernel(x_ref, o_ref):
        spec = pl.BlockSpec((16, 128), lambda i, j: (i, j))
        pltpu.emit_pipeline(double, grid=(3, 2), in_specs=[spec], out_specs=[spec])(x_ref, o_ref)

    x = ramp(40, 256)
    assert_same(pl.pallas_call(kernel, x, in_specs=[HBM], out_specs=HBM)(x), 2 * x)


@pytest.mark.filterwarnings("ignore:pltpu.create_tensorcore_mesh")
def test_a_kernel_over_a_mesh_of_one_core():
    def kernel(x_ref, o_ref, buffer):
        pltpu.sync_copy(x_ref, buffer)
        buffer[...] += 1
        pltpu.sync_copy(buffer, o_ref)

    x, mesh = ramp(*TILE), tensor_core_mesh()
    call = pl.kernel(kernel, like(), mesh=mesh, scratch_types=[pltpu.VMEM(TILE, x.dtype)])
    assert_same(jax.jit(call)(x), x + 1)


@pytest.mark.parametrize("rows", [0, 8])
def test_only_a_copy_of_something_signals_a_regular_semaphore(rows):
    def kernel(size, x_ref, o_ref, count, done):
        o_ref[...] = jnp.zeros(TILE)
        part = pl.ds(0, size[0])
        pltpu.make_async_copy(x_ref.at[part], o_ref.at[part], done).start()
        count[0] = pl.semaphore_read(done)
        pl.semaphore_wait(done, count[0])

    scalars = pl.BlockSpec(memory_space=pltpu.SMEM)
    _, count = pl.pallas_call(
        kernel,
        [like(), like((1,), jnp.int32)],
        in_specs=[scalars, HBM],
        out_specs=[pl.BlockSpec(), scalars],
        scratch_shapes=[pltpu.SemaphoreType.REGULAR],
    )(ints(rows), ramp(*TILE))
    assert count[0] == (rows > 0)


def test_integers_in_the_semaphore_space():
    x = np.arange(128, dtype=np.int32)
    mesh = tensor_core_mesh(num_cores=1)
    call = pl.kernel(pltpu.sync_copy, out_type=pltpu.SEMAPHORE(x.shape, x.dtype), mesh=mesh)
    assert_same(jax.jit(call)(x), x)
