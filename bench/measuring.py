"""What the Python benchmarks share: fresh processes, timed calls and memory readings."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")


def in_new_process(function: Callable[..., Result], *args: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def seconds(function: Callable[..., Any], args: Sequence[Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*args))
    return time.perf_counter() - start


def warm_seconds(function: Callable[..., Any], args: Sequence[Any]) -> float:
    """The median of up to 15 calls, for about a second."""
    times = [seconds(function, args)]
    while sum(times) < 1 and len(times) < 15:
        times.append(seconds(function, args))
    return statistics.median(times)


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage's peak includes that of the process that started this one.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def forget_peak() -> None:
    """Only Linux can reset the peak. Elsewhere, an earlier peak hides a smaller one."""
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")
