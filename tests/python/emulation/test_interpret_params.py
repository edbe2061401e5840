"""Calls that were written for JAX's TPU interpreter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.pallas.mosaic.interpret import interpret_pallas_call
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import DMA, F32, HBM, TILE, assert_same, like, ramp

pytestmark = pytest.mark.every_jax
X = ramp(*TILE)


def kinds():
    return [(finding.kind, finding.severity) for finding in smalti.findings()]


@pytest.mark.parametrize("memory", ["zero", "nan"])
def test_uninitialized_memory(memory):
    def kernel(x_ref, o_ref, scratch):
        o_ref[...] += scratch[...] + x_ref[...]

    block = pl.BlockSpec(TILE, lambda i: (0, 0))
    with pltpu.force_tpu_interpret_mode(pltpu.InterpretParams(uninitialized_memory=memory)):
        result = pl.pallas_call(
            kernel,
            like((16, 128)),
            grid=(1,),
            in_specs=[block],
            out_specs=block,
            scratch_shapes=[pltpu.VMEM(TILE, F32)],
        )(X[:5])
    if memory == "zero":
        assert_same(result, np.pad(X[:5], ((0, 11), (0, 0))))
        assert kinds() == []
    else:
        assert np.isnan(result).all()
        assert set(kinds()) == {("uninitialized", "warning")}


@pytest.mark.parametrize("by_dma", [False, True])
def test_out_of_bounds_reads(by_dma):
    def kernel(start, x_ref, o_ref):
        rows = x_ref.at[pl.ds(start[0], 8)]
        if by_dma:
            pltpu.sync_copy(rows, o_ref)
        else:
            o_ref[...] = rows[...]

    def run(**settings):
        specs = [pl.BlockSpec(memory_space=pltpu.SMEM), HBM if by_dma else pl.BlockSpec()]
        mode = pltpu.InterpretParams(uninitialized_memory="zero", **settings)
        call = pl.pallas_call(kernel, like(), in_specs=specs, interpret=mode)
        return np.asarray(call(np.array([3], np.int32), X))

    assert_same(run(out_of_bounds_reads="uninitialized"), np.pad(X[3:], ((0, 3), (0, 0))))
    assert kinds() == []
    with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
        run()


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="new in JAX 0.12")
def test_buffer_bounds():
    def kernel(row, o_ref):
        o_ref[...] = jnp.ones((5, 128))
        o_ref[pl.ds(row[0], 1)] = jnp.zeros((1, 128))

    def run(row):
        mode = pltpu.InterpretParams(buffer_bounds="padded")
        specs = [pl.BlockSpec(memory_space=pltpu.SMEM)]
        call = pl.pallas_call(kernel, like((5, 128)), in_specs=specs, interpret=mode)
        return np.asarray(call(np.array([row], np.int32)))

    assert_same(run(7), np.ones((5, 128), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
        run(8)


@pytest.mark.parametrize("races", [False, True])
def test_a_race_detector_that_only_warns(races):
    def kernel(x_ref, o_ref, done):
        copy = pltpu.async_copy(x_ref, o_ref, done)
        if races:
            o_ref[...] = jnp.zeros(TILE)
        copy.wait()

    warns = {"on_race": "warn"} if hasattr(pltpu.InterpretParams(), "on_race") else {}
    mode = pltpu.InterpretParams(detect_races=True, **warns)
    pl.pallas_call(kernel, like(), in_specs=[HBM], scratch_shapes=[DMA], interpret=mode)(X)
    assert interpret_pallas_call.races.races_found == races
    assert kinds() == [("race", "warning")] * races


def test_each_of_the_cores_has_its_own_scratch():
    def kernel(o_ref, count):
        count[0] += 1
        o_ref[...] = jnp.full(TILE, count[0])

    result = pl.pallas_call(
        kernel,
        like((48, 128), jnp.int32),
        grid=(6,),
        out_specs=pl.BlockSpec(TILE, lambda i: (i, 0)),
        scratch_shapes=[pltpu.SMEM((1,), jnp.int32)],
        compiler_params=pltpu.CompilerParams(dimension_semantics=["parallel"]),
        interpret=pltpu.InterpretParams(num_cores_or_threads=3, uninitialized_memory="zero"),
    )()
    assert result[::8, 0].tolist() == [1, 2] * 3


def test_a_grid_point_recorder_is_refused_by_name():
    mode = pltpu.InterpretParams(grid_point_recorder=lambda token, *_: token)
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"(?s)grid_point_recorder.*keep-interpret"
    ):
        pl.pallas_call(lambda o_ref: None, like(), interpret=mode)()
