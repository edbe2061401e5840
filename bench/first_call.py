"""What comes before a kernel runs: the start of `smalti run`, and importing a long kernel.

python bench/first_call.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from smalti import _native
from smalti._jax_compat import mosaic

PROGRAMS = {
    "JAX": "import jax; jax.devices()",
    "JAX and Pallas": "import jax.experimental.pallas.tpu; jax.devices()",
}
ROUNDS = 7
OPS = 35_000


def process_seconds(*arguments: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def added_to_start(program: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "program.py")
        script.write_text(program)
        return statistics.median(
            process_seconds("-m", "smalti", "run", str(script)) - process_seconds(str(script))
            for _ in range(ROUNDS)
        )


def time_calls(module: Any, name: str, totals: dict[str, float]) -> None:
    function: Callable[..., Any] = getattr(module, name)

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = function(*args)
        totals[name] = totals.get(name, 0) + time.perf_counter() - start
        return result

    setattr(module, name, timed)


def time_stages(totals: dict[str, float]) -> None:
    time_calls(mosaic, "mosaic_text", totals)
    time_calls(_native, "import_mosaic", totals)
    time_calls(_native, "plan", totals)


def lower_long_kernel() -> dict[str, float]:
    """The seconds in each of Smalti's stages."""

    def kernel(x_ref: Any, o_ref: Any) -> None:
        x = value = x_ref[0]
        for _ in range(OPS // 2):
            value = (value + x) ^ x
        o_ref[0] = value

    totals: dict[str, float] = {}
    time_stages(totals)
    x, scalars = jnp.ones(1, jnp.int32), pl.BlockSpec(memory_space=pltpu.SMEM)
    jax.jit(pl.pallas_call(kernel, x, in_specs=[scalars], out_specs=scalars))(x)
    return totals


if __name__ == "__main__":
    for imports, text in PROGRAMS.items():
        print(f"`smalti run` adds {added_to_start(text):.2f} s to a program that imports {imports}")
    smalti.enable()
    stages = lower_long_kernel()
    parts = ", ".join(f"{name} {seconds:.2f}" for name, seconds in stages.items())
    print(f"{OPS:,} ops are imported and planned in {sum(stages.values()):.2f} s: {parts}")
