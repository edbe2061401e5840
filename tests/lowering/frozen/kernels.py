"""The kernels from which each JAX made the modules in this folder. Never move a line of them."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

TILE = jax.ShapeDtypeStruct((8, 128), jnp.float32)


def read(ref):
    return ref[...]


@jax.jit
def jitted_read(ref):
    return ref[...]


def lines(x_ref, o_ref):
    first = read(x_ref)
    second = read(x_ref)
    third = x_ref[...]
    fourth = jitted_read(x_ref)
    o_ref[...] = first * second
    o_ref[...] = third * fourth


def call_lines(x):
    return pl.pallas_call(lines, TILE)(x)


def windows(table_ref, x_ref, o_ref, acc_ref):
    acc_ref[...] = jax.lax.dot_general(x_ref[...], x_ref[...], (((1,), (1,)), ((), ())))
    o_ref[...] = jnp.argmax(acc_ref[...], axis=1, keepdims=True) + table_ref[pl.num_programs(0)]


def call_windows(steps, table, x):
    spec = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=1,
        grid=(steps,),
        in_specs=[pl.BlockSpec((8, 128), lambda i, table: (table[i], 0))],
        out_specs=pl.BlockSpec((8, 1), lambda i, _: (i, 0)),
        scratch_shapes=[pltpu.VMEM((8, 8), jnp.float32)],
    )
    params = pltpu.CompilerParams(dimension_semantics=["parallel"], vmem_limit_bytes=1 << 20)
    result = jax.ShapeDtypeStruct((32, 1), jnp.int32)
    return pl.pallas_call(windows, result, grid_spec=spec, compiler_params=params)(table, x)


def send(x_hbm, o_hbm, sent, received):
    pltpu.make_async_copy(x_hbm, o_hbm, received).wait()
    logical = pl.DeviceIdType.LOGICAL
    copy = pltpu.make_async_remote_copy(x_hbm, o_hbm, sent, received, 1, logical)
    copy.start()
    copy.wait_send()
    copy.wait_recv()


def call_send(x):
    anywhere = pl.BlockSpec(memory_space=pl.ANY)
    semaphores = [pltpu.SemaphoreType.DMA] * 2
    specs = {"in_specs": [anywhere], "out_specs": anywhere, "scratch_shapes": semaphores}
    return pl.pallas_call(send, TILE, input_output_aliases={0: 0}, **specs)(x)


def call_mesh(x, tensor_core_mesh):
    @pl.kernel(out_type=TILE, mesh=tensor_core_mesh, name="mesh")
    def body(x_hbm, o_hbm):
        pltpu.sync_copy(x_hbm, o_hbm)

    return body(x)


def clamp(x):
    return jnp.where(x > 0, x, x * x)


def library(x_ref, o_ref):
    once = clamp(x_ref[...])
    o_ref[...] = clamp(once)


def call_library(x):
    return pl.pallas_call(library, TILE)(x)
