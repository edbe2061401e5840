"""How time and memory follow the work and the number of threads, with the default checks on.

    python bench/scaling.py [WORKLOAD...]

The exit status is 1 if ten times the work takes over 11 times as long, if memory beyond the
program's arrays passes a quarter of them plus 200 MB, or if a result depends on the threads.
"""

import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import measuring
import numpy as np
import workloads

import smalti

ROUNDS = 5


class Row(NamedTuple):
    growth: float
    array_bytes: int
    extra_bytes: int
    speed_up: float
    is_identical: bool


def compiled(name: str, scale: int, threads: int | None = None) -> tuple[Any, Sequence[Any]]:
    kernel, _, args = workloads.WORKLOADS[name](scale)
    with smalti.options(threads=threads):
        return jax.jit(kernel).lower(*args).compile(), args


def ratio(slow: tuple[Callable[..., Any], Any], quick: tuple[Callable[..., Any], Any]) -> float:
    """The runs are interleaved, since the machine's speed drifts."""
    measuring.seconds(*slow), measuring.seconds(*quick)
    return statistics.median(
        measuring.seconds(*slow) / statistics.mean(measuring.seconds(*quick) for _ in range(3))
        for _ in range(ROUNDS)
    )


def measure(name: str) -> Row:
    devices = workloads.devices_for(name)
    smalti.enable(devices=devices)
    large = compiled(name, 10)
    sizes = large[0].memory_analysis()
    made_bytes = devices * (sizes.output_size_in_bytes + sizes.temp_size_in_bytes)
    jax.block_until_ready(large[1])
    measuring.forget_peak()
    before = measuring.peak_bytes()
    measuring.seconds(*large)
    extra_bytes = max(measuring.peak_bytes() - before - made_bytes, 0)

    one, two, five = (compiled(name, 1, threads) for threads in (1, 2, 5))
    return Row(
        growth=ratio(large, compiled(name, 1)),
        array_bytes=made_bytes + devices * sizes.argument_size_in_bytes,
        extra_bytes=extra_bytes,
        speed_up=ratio(one, two),
        is_identical=len({np.asarray(f(*args)).tobytes() for f, args in (one, two, five)}) == 1,
    )


def main(names: Sequence[str]) -> int:
    print("| Workload | Time, at 10x the work | Arrays | Other memory | Two threads over one |")
    print("|---|---:|---:|---:|---:|")
    missed = False
    for name in names:
        row = measuring.in_new_process(measure, name)
        memory = f"{row.array_bytes / 1e6:.0f} MB | {row.extra_bytes / 1e6:.0f} MB"
        threads = f"{row.speed_up:.2f}x{'' if row.is_identical else ', and the results differ'}"
        print(f"| `{name}` | {row.growth:.1f}x | {memory} | {threads} |", flush=True)
        missed |= row.growth > 11 or row.extra_bytes > row.array_bytes / 4 + 200e6
        missed |= not row.is_identical
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(workloads.WORKLOADS)))
