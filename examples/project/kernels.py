"""A project as Smalti might first meet it, with one race. See docs/ci.md."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


def scale_kernel(factor_ref: Any, x_hbm: Any, o_ref: Any, buffer: Any, sem: Any) -> None:
    copy = pltpu.make_async_copy(x_hbm, buffer, sem)
    copy.start()
    o_ref[...] = buffer[...] * factor_ref[0]
    copy.wait()

    @pl.when(factor_ref[0] == 0)
    def _() -> None:
        o_ref[...] = jnp.zeros_like(o_ref)


def scale(x: Any, factor: float) -> Any:
    call = pl.pallas_call(
        scale_kernel,
        jax.ShapeDtypeStruct(x.shape, x.dtype),
        in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM), pl.BlockSpec(memory_space=pl.ANY)],
        scratch_shapes=[pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA],
        interpret=jax.default_backend() != "tpu",
    )
    return call(jnp.full(1, factor, x.dtype), x)
