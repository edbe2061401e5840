"""Shows that the checks' memory does not grow with the number of grid steps or DMAs.

    python bench/long_kernels.py

Each kernel runs at each length in a process of its own, with every default check on. The exit
status is 1 if the peak memory at a million steps is well above that at a thousand.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import measuring
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti

LENGTHS = (1_000, 1_000_000)
SLACK_MIB = 8  # Under 9 bytes a step.
BLOCKS = 64
BLOCK = jax.ShapeDtypeStruct((8, 128), jnp.float32)


def windows(steps: int) -> Callable[[jax.Array], Any]:
    """Fetches another input block at each grid step."""

    def kernel(x_ref: Any, total_ref: Any) -> None:
        @pl.when(pl.program_id(0) == 0)
        def _() -> None:
            total_ref[...] = jnp.zeros_like(total_ref)

        total_ref[...] += x_ref[...]

    in_spec = pl.BlockSpec((None, *BLOCK.shape), lambda i: (i % BLOCKS, 0, 0))
    return pl.pallas_call(kernel, BLOCK, grid=(steps,), in_specs=[in_spec])


def dmas(steps: int) -> Callable[[jax.Array], Any]:
    """A double-buffered loop, in which some copy is always in flight."""

    def kernel(x_hbm: Any, total_ref: Any, stage: Any, sems: Any) -> None:
        def copy(i: Any) -> Any:
            return pltpu.make_async_copy(x_hbm.at[i % BLOCKS], stage.at[i % 2], sems.at[i % 2])

        total_ref[...] = jnp.zeros_like(total_ref)
        copy(0).start()

        @pl.loop(0, steps)
        def _(i: Any) -> None:
            pl.when(i + 1 < steps)(copy(i + 1).start)
            copy(i).wait()
            total_ref[...] += stage[i % 2]

    scratch = [pltpu.VMEM((2, *BLOCK.shape), BLOCK.dtype), pltpu.SemaphoreType.DMA((2,))]
    in_spec = pl.BlockSpec(memory_space=pl.ANY)
    return pl.pallas_call(kernel, BLOCK, in_specs=[in_spec], scratch_shapes=scratch)


def measure(make_kernel: Callable[[int], Any], steps: int) -> tuple[float, float]:
    """Returns the seconds that the call took, and the process's peak memory in MiB."""
    smalti.enable()
    x = jnp.ones((BLOCKS, *BLOCK.shape))
    start = time.perf_counter()
    total = make_kernel(steps)(x).block_until_ready()
    seconds = time.perf_counter() - start
    if not (total == steps).all():
        raise ArithmeticError(f"{make_kernel.__name__} did not sum to {steps}")
    return seconds, measuring.peak_bytes() / 2**20


def main() -> int:
    growth = 0.0
    for make_kernel in (windows, dmas):
        peaks = []
        for steps in LENGTHS:
            seconds, peak = measuring.in_new_process(measure, make_kernel, steps)
            print(f"{make_kernel.__name__:8}{steps:10,} steps{seconds:7.2f} s{peak:7.1f} MiB")
            peaks.append(peak)
        growth = max(growth, peaks[-1] - peaks[0])
    return int(growth > SLACK_MIB)


if __name__ == "__main__":
    sys.exit(main())
