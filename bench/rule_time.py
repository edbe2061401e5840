"""Times the rules of the TPU compiler against import and planning, on kernels of 35,000 ops.

    python bench/rule_time.py

The exit status is 1 if the rules take a tenth as long, or more.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import first_call
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti

OPS = first_call.OPS


def arithmetic(n_ref: Any, x_hbm: Any, o_ref: Any, stage: Any, sem: Any) -> None:
    x = value = stage[:8]
    for _ in range(OPS // 2):
        value = (value + x) * x
    o_ref[...] = value


def slices(n_ref: Any, x_hbm: Any, o_ref: Any, stage: Any, sem: Any) -> None:
    """Each index needs a proof, which rests on that of the one before."""
    start = 8 * n_ref[0]
    for _ in range(OPS // 11):
        start = start + 8 * n_ref[0]
        pltpu.async_copy(x_hbm.at[pl.ds(start, 128)], stage, sem).wait()
        o_ref[...] = stage[pl.ds(start, 8)] @ stage[...]


def measure(kernel: Callable[..., None], totals: dict[str, float]) -> tuple[int, float, float]:
    """The count of ops, and the seconds of the rules and of the rest."""
    call = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((8, 128), jnp.float32),
        in_specs=[pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)],
        scratch_shapes=[pltpu.VMEM((128, 128), jnp.float32), pltpu.SemaphoreType.DMA],
    )
    totals.clear()
    with tempfile.TemporaryDirectory() as folder:
        with smalti.options(dump=folder):
            jax.jit(call).lower(jnp.ones(1, jnp.int32), jnp.ones((1024, 128)))
        (file,) = Path(folder).iterdir()
        ops = len(re.findall(r"(?m)^ +(?:%|smalti\.)", file.read_text()))
        tool = Path(sys.executable).with_name("smalti-opt")
        command: list[str | Path] = [
            tool,
            file,
            "--smalti-check-target",
            "--mlir-timing",
            "-o",
            "/dev/null",
        ]
        timing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    # The pass also copies the kernel, so this overstates the rules.
    rules = float(re.findall(r"([\d.]+) \([ \d.]+%\) +smalti-check-target", timing)[-1])
    return ops, rules, sum(totals.values()) - rules


def main() -> int:
    smalti.enable()
    totals: dict[str, float] = {}
    first_call.time_stages(totals)
    shares = []
    for kernel in (arithmetic, slices):
        ops, rules, rest = measure(kernel, totals)
        shares.append(rules / rest)
        print(f"{kernel.__name__}, {ops:,} ops: {rules:.3f} s of {rest:.3f} s, {shares[-1]:.1%}")
    return int(max(shares) >= 0.1)


if __name__ == "__main__":
    sys.exit(main())
