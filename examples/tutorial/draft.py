"""Scales each row to a root mean square of 1. See docs/tutorial.md."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti


def rms_norm(x_hbm: Any, o_ref: Any, slots: Any, sems: Any) -> None:
    i, rows = pl.program_id(0), o_ref.shape[0]

    def fetch(step: Any) -> Any:
        block = x_hbm.at[pl.ds(step * rows, rows)]
        return pltpu.make_async_copy(block, slots.at[step % 2], sems.at[0])

    pl.when(i == 0)(fetch(0).start)
    pl.when(i + 1 < pl.num_programs(0))(fetch(i + 1).start)
    fetch(i).wait()
    x = slots[i % 2]
    o_ref[...] = x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + 1e-6)


def make(rows: int) -> Callable[[Any], Any]:
    def normalize(x: Any) -> Any:
        block = (rows, x.shape[1])
        call = pl.pallas_call(
            rms_norm,
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            grid=(x.shape[0] // rows,),
            in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
            out_specs=pl.BlockSpec(block, lambda i: (i, 0)),
            scratch_shapes=[pltpu.VMEM((2, *block), x.dtype), pltpu.SemaphoreType.DMA((2,))],
        )
        return call(x)

    return normalize


def reference(x: Any) -> Any:
    return x / jnp.sqrt(jnp.mean(x * x, axis=1, keepdims=True) + 1e-6)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((8192, 1024), np.float32)
    smalti.assert_matches(make(rows=2048), reference, x, rtol=1e-5)
    print("the kernel matches the reference")
