"""Kernels inside JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal

import smalti
from kernel_support import tensor_core_mesh
from sample_kernels import X, double, like
from smalti import _native

pytestmark = pytest.mark.every_jax


def calls():
    smalti.findings()
    return {kernel.name: kernel.calls for kernel in _native.kernels()}


def test_eager_and_jit():
    assert_array_equal(double(X), X * 2)
    assert_array_equal(jax.jit(double)(X), X * 2)
    assert calls() == {"doubler": 2}


def test_vmap():
    batch = np.stack([X, -X, X + 1])
    assert_array_equal(jax.vmap(double)(batch), batch * 2)


def test_grad():
    scale = jax.custom_vjp(lambda x: double(x))
    scale.defvjp(lambda x: (double(x), None), lambda _, cotangent: (double(cotangent),))
    assert_array_equal(jax.grad(lambda x: jnp.sum(scale(x) ** 2))(X), 8 * X)


def test_scan_counts_each_call():
    result, _ = lax.scan(lambda x, _: (double(x), None), X, length=5)
    assert_array_equal(result, X * 32)
    assert calls() == {"doubler": 5}


def test_cond_runs_only_its_branch():
    choose = jax.jit(lambda flag, x: lax.cond(flag, double, jnp.negative, x))
    assert_array_equal(choose(False, X), -X)
    assert calls() == {}
    assert_array_equal(choose(True, X), X * 2)


def test_an_aliased_operand_is_intact_unless_donated():
    x = jnp.asarray(X)
    aliased = functools.partial(double, input_output_aliases={0: 0})
    assert_array_equal(jax.jit(aliased)(x), X * 2)
    assert_array_equal(x, X)
    assert_array_equal(jax.jit(aliased, donate_argnums=0)(x), X * 2)


def test_operands_arrive_row_major():
    square = np.arange(128 * 128, dtype=np.float32).reshape(128, 128)
    assert_array_equal(jax.jit(lambda x: double(x.T).T)(square), square * 2)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int4", "bfloat16", "float8_e5m2", "uint32"])
def test_element_types_cross_the_call(dtype):
    def copy(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = (np.arange(64 * 128).reshape(64, 128) % 7).astype(jnp.dtype(dtype))
    assert_array_equal(pl.pallas_call(copy, like(x))(x), x)


def test_a_dynamic_grid_with_an_alias():
    def increment(x_ref, o_ref):
        o_ref[...] = x_ref[...] + 1

    x = np.tile(X, (3, 1))
    block = pl.BlockSpec((8, 128), lambda i: (i, 0))
    settings = {"in_specs": [block], "out_specs": block, "input_output_aliases": {0: 0}}
    result = jax.jit(lambda n: pl.pallas_call(increment, like(x), grid=(n,), **settings)(x))(2)
    assert_array_equal(result, np.concatenate([X + 1, X + 1, X]))


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_shard_map_gives_each_device_its_place_in_the_mesh(order):
    def add_place(x_ref, o_ref):
        o_ref[...] = x_ref[...] + (10 * lax.axis_index("a") + lax.axis_index("b"))

    mesh = jax.sharding.Mesh(np.array(jax.devices())[order].reshape(2, 2), ("a", "b"))
    spec = jax.P(("a", "b"))
    kernel = pl.pallas_call(add_place, like(X))
    sharded = jax.shard_map(kernel, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    result = jax.jit(sharded)(np.tile(X, (4, 1)))
    assert_array_equal(result, np.concatenate([X, X + 1, X + 10, X + 11]))
    assert calls() == {"add_place": 4}


def test_pl_kernel():
    mesh = tensor_core_mesh()

    @pl.kernel(out_type=like(X), mesh=mesh, scratch_types=[pltpu.VMEM(X.shape, X.dtype)])
    def negate(x_ref, o_ref, stage):
        pltpu.sync_copy(x_ref, stage)
        stage[...] = -stage[...]
        pltpu.sync_copy(stage, o_ref)

    assert_array_equal(jax.jit(negate)(X), -X)
    assert sum(calls().values()) == 1


@pytest.mark.parametrize("interpret", [True, pltpu.InterpretParams()], ids=["true", "params"])
def test_interpret_calls_run_on_smalti_unless_kept(interpret):
    kernel = jax.jit(functools.partial(double, interpret=interpret))
    with smalti.options(keep_interpret=True):
        assert_array_equal(kernel(X), X * 2)
    assert calls() == {}
    assert_array_equal(kernel(X), X * 2)
    assert calls() == {"doubler": 1}


def test_forced_interpret_mode_runs_on_smalti():
    with pltpu.force_tpu_interpret_mode():
        assert_array_equal(jax.vmap(double)(X[None]), X[None] * 2)
    assert calls() == {"doubler": 1}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_interpreted_gpu_kernel_is_left_to_jax():
    from jax.experimental.pallas import mosaic_gpu

    params = mosaic_gpu.CompilerParams()
    assert_array_equal(double(X, interpret=True, compiler_params=params), X * 2)
    assert calls() == {}


def test_export_for_a_tpu_is_still_mosaic():
    text = jax.export.export(jax.jit(lambda x: double(x) @ x.T), platforms=["tpu"])(X).mlir_module()
    assert "@tpu_custom_call" in text
    assert "stablehlo.dot_general" in text
    assert "@smalti" not in text


def test_debug_print_reaches_sys_stdout(capsys):
    def speak(x_ref, o_ref):
        pl.debug_print("step {}", pl.program_id(0))
        o_ref[...] = x_ref[...]

    print("before")
    pl.pallas_call(speak, like(X), grid=(2,))(X).block_until_ready()
    print("after")
    assert capsys.readouterr().out.splitlines() == ["before", "step 0", "step 1", "after"]
