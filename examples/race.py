"""A double-buffered kernel that waits for its copy too late. Run it with `smalti run`."""

from typing import Any

import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

STEPS = 8


def scale_rows(x_ref: Any, o_hbm: Any, stage: Any, sems: Any) -> None:
    i = pl.program_id(0)
    slot = i % 2
    copy = pltpu.make_async_copy(stage.at[slot], o_hbm.at[i], sems.at[slot])
    stage[slot] = x_ref[...] * 2
    pl.when(i >= 2)(copy.wait)
    copy.start()
    pl.when(i >= STEPS - 2)(copy.wait)


x = jnp.ones((STEPS, 8, 128))
scale = pl.pallas_call(
    scale_rows,
    x,
    grid=(STEPS,),
    in_specs=[pl.BlockSpec((None, 8, 128), lambda i: (i, 0, 0))],
    out_specs=pl.BlockSpec(memory_space=pl.ANY),
    scratch_shapes=[pltpu.VMEM((2, 8, 128), x.dtype), pltpu.SemaphoreType.DMA((2,))],
)
print(scale(x).sum())
