"""What JAX has gained with versions 21 to 23 of Mosaic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

import smalti
from kernel_support import DMA, F32, HBM, I32, TILE, assert_same, in_kernel, like, ramp, sample
from sparse_support import LANES, on_subcores, subcore, vector_mesh

pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="needs JAX 0.12.2")
X = ramp(*TILE)


def test_nine_passes_keep_f32():
    a, b = sample((8, 256), np.float32), sample((256, 128), np.float32, seed=1)
    nine = lax.DotAlgorithmPreset.BF16_BF16_F32_X9
    got = in_kernel(lambda a, b: jnp.dot(a, b, precision=nine), a, b)
    np.testing.assert_allclose(got, a.astype(np.float64) @ b, atol=3e-5)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("size", [5, 128, 1000])
def test_the_extremum_of_a_flat_vector(name, size):
    x = sample((size,), np.float32)
    got = in_kernel(lambda x: jnp.full(TILE, getattr(jnp, name)(x)), x)
    assert_same(got, np.full(TILE, getattr(np, name)(x), np.int32))


@pytest.mark.parametrize("layout_passes", [False, True])
@pytest.mark.parametrize(("above", "first"), [(-1, 0), (4, 5), (99, LANES)])
def test_the_first_true_lane(above, first, layout_passes):
    def kernel(x_hbm, o_hbm, held):
        pltpu.sync_copy(x_hbm, held)
        held[...] = plsc.all_reduce_ffs(held[...] > above)
        pltpu.sync_copy(held, o_hbm)

    x = ramp(LANES, dtype=np.int32)
    run = on_subcores(kernel, x, pltpu.VMEM(x.shape, I32), subcores=1, layout_passes=layout_passes)
    assert_same(run(x), np.full(LANES, first, np.int32))


def with_union(body, first=TILE, second=TILE, **settings):
    def kernel(x_ref, o_ref, sem):
        def scoped(shared):
            (a, b), c = shared
            body(x_ref, o_ref, a, b, c, sem)

        groups = (pltpu.VMEM(first, F32),) * 2, pltpu.VMEM(second, F32)
        pl.run_scoped(scoped, pl.RefUnion(*groups))

    return jax.device_get(pl.pallas_call(kernel, like(), scratch_shapes=[DMA], **settings)(X))


def test_the_groups_of_a_union_take_turns():
    def body(x_ref, o_ref, a, b, c, _):
        a[...] = x_ref[...]
        b[...] = x_ref[...] * 2
        c[...] = a[...] + b[...]
        a[...] = c[...] + 1
        o_ref[...] = a[...]

    assert_same(with_union(body), 3 * X + 1)
    assert not smalti.findings()


def test_a_write_to_a_union_spoils_its_other_groups():
    def body(x_ref, o_ref, a, b, c, _):
        a[...] = x_ref[...]
        c[0] = x_ref[0]
        o_ref[...] = a[...]

    with_union(body)
    (finding,) = smalti.findings()
    assert finding.kind == "uninitialized" and "`shared[0]`" in str(finding)
    assert "RefUnion" in str(finding)


def test_a_write_to_a_union_races_with_a_dma_of_another_group():
    def body(x_hbm, o_hbm, a, b, c, sem):
        pltpu.sync_copy(x_hbm, a)
        out = pltpu.make_async_copy(a, o_hbm, sem)
        out.start()
        c[...] = jnp.zeros(TILE)
        out.wait()

    with pytest.raises(jax.errors.JaxRuntimeError, match="race"):
        with_union(body, in_specs=[HBM], out_specs=HBM)


@pytest.mark.parametrize(("mebibytes", "fits"), [(30, True), (33, False)])
def test_a_union_takes_as_much_vmem_as_its_largest_group(mebibytes, fits):
    def body(x_hbm, o_hbm, a, b, c, _):
        for ref in (a, b, c):
            pltpu.sync_copy(x_hbm, ref.at[:8])
            pltpu.sync_copy(ref.at[:8], o_hbm)

    def run():
        return with_union(
            body, (12 << 11, 128), (mebibytes << 11, 128), in_specs=[HBM], out_specs=HBM
        )

    if fits:
        assert_same(run(), X)
    else:
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"memory-limit.* take 33(\.0)? MiB"):
            run()


def across_cores(x, *, waits=True):
    """Eight subcores each send a row to the TensorCore, once it has told the scalar subcore."""
    tensor = pltpu.TensorCoreMesh(axis_name="tensor", num_cores=1)
    scalar = plsc.ScalarSubcoreMesh(axis_name="core", num_cores=1)
    vector = vector_mesh(subcores=8)

    def semaphore(kind, mesh):
        return jax.empty_ref(kind(()).inner_aval, memory_space=pltpu.SEMAPHORE @ mesh)

    rows = jax.empty_ref(like(), memory_space=pltpu.VMEM @ tensor)
    arrived, relayed = semaphore(DMA, tensor), semaphore(pltpu.SemaphoreType.REGULAR, tensor)
    ready, go = (semaphore(pltpu.SemaphoreType.REGULAR, mesh) for mesh in (scalar, vector))

    def on_tensor_core(x_hbm, o_hbm):
        pl.semaphore_signal(ready, device_id={"core": 0})
        pl.semaphore_wait(relayed)
        everything = pltpu.make_async_copy(x_hbm, rows, arrived)

        # More than a subcore holds.
        @pl.with_scoped(pltpu.VMEM((4096, 128), F32))
        def double(stage):
            if waits:
                everything.wait()
            stage[:8] = rows[...] * 2
            if not waits:
                everything.wait()
            pltpu.sync_copy(stage.at[:8], o_hbm)

        double()

    def on_scalar_subcore(x_hbm, o_hbm):
        pl.semaphore_wait(ready)
        for index in range(8):
            pl.semaphore_signal(go, device_id={"core": 0, "subcore": index})
        pl.semaphore_signal(relayed, device_id={"tensor": 0})

    @pl.with_scoped(DMA)
    def on_vector_subcore(x_hbm, o_hbm, sent):
        pl.semaphore_wait(go)
        row = pl.ds(subcore(), 1)
        copy = pltpu.make_async_remote_copy(
            x_hbm.at[row], rows.at[row], sent, arrived, device_id={"tensor": 0}
        )
        copy.start()
        copy.wait_send()

    bodies = [on_tensor_core, on_scalar_subcore, on_vector_subcore]
    return pl.kernel(bodies, mesh=[tensor, scalar, vector], out_type=like())(x)


def test_a_kernel_spans_a_tensor_core_and_a_sparse_core():
    run = jax.jit(lambda x: across_cores(across_cores(x)))
    for _ in range(2):
        assert_same(run(X), 4 * X)
    assert not smalti.findings()


def test_a_tensor_core_races_with_a_sparse_cores_dma():
    with pytest.raises(jax.errors.JaxRuntimeError, match="race"):
        jax.jit(lambda x: across_cores(x, waits=False))(X).block_until_ready()
