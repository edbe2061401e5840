"""Times Smalti, with its default checks on, beside plain XLA and JAX's two interpreters.

    python bench/side_by_side.py [WORKLOAD...]

It prints the table in docs/performance.md. Each cell is a process of its own. The exit status is 1
if a result is wrong or a target is missed.
"""

import argparse
import contextlib
import statistics
import sys
from typing import NamedTuple

import jax
import measuring
import numpy as np
import workloads
from jax.experimental.pallas import tpu as pltpu

import smalti

# How many times as fast as each peer a warm call must be: as a geometric mean, and at the least.
PEERS = {"Plain XLA": (1, 0.5), "`interpret=True`": (3, 1), "`InterpretParams`": (25, 1)}
FIRST_CALL_TARGET = 8  # Against InterpretParams.
MOST_ERROR = 0.02  # The relative L2 distance from plain XLA's result.


class Times(NamedTuple):
    first: float
    warm: float


def measure(name: str, executor: str) -> Times:
    if executor == "Smalti":
        smalti.enable(devices=workloads.devices_for(name))
    else:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", workloads.devices_for(name))
    mode = {"`interpret=True`": True, "`InterpretParams`": pltpu.InterpretParams()}.get(executor)
    with pltpu.force_tpu_interpret_mode(mode) if mode else contextlib.nullcontext():  # type: ignore[arg-type]
        kernel, plain, args = workloads.WORKLOADS[name](1)
        function = jax.jit(plain if executor == "Plain XLA" else kernel)
        times = Times(measuring.seconds(function, args), measuring.warm_seconds(function, args))
        got, want = (np.asarray(f(*args), np.float32) for f in (function, jax.jit(plain)))
    if not np.linalg.norm(got - want) < MOST_ERROR * np.linalg.norm(want):
        raise ArithmeticError(f"{executor} gives a wrong result for {name}")
    return times


def measure_peer(name: str, peer: str) -> Times | None:
    try:
        return measuring.in_new_process(measure, name, peer)
    except Exception as error:
        print(f"{peer} fails on {name}: {str(error).partition(chr(10))[0]}", file=sys.stderr)
        return None


def judge(what: str, ratios: list[float], mean_target: float, least_target: float = 0) -> bool:
    if not ratios:
        print(f"{what}: no workload ran")
        return False
    mean = statistics.geometric_mean(ratios)
    least = f"at least {min(ratios):.2f}x"
    print(f"{what}: {mean:.2f}x over {len(ratios)} (target {mean_target}x), {least}")
    return mean >= mean_target and min(ratios) >= least_target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    names = parser.parse_args().names or list(workloads.WORKLOADS)
    if unknown := set(names) - set(workloads.WORKLOADS):
        parser.error(f"no workload {min(unknown)!r}; choose from {', '.join(workloads.WORKLOADS)}")
    print(f"| Workload | Smalti | {' | '.join(PEERS)} |\n|---|---:|---:|---:|---:|")
    warm: dict[str, list[float]] = {peer: [] for peer in PEERS}
    first = []
    for name in names:
        ours = measuring.in_new_process(measure, name, "Smalti")
        theirs = {peer: measure_peer(name, peer) for peer in PEERS}
        cells = (
            f"{t.first:.3f} / {t.warm:.4f}" if t else "fails" for t in (ours, *theirs.values())
        )
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
        for peer, times in theirs.items():
            warm[peer] += [times.warm / ours.warm] if times else []
        if times := theirs["`InterpretParams`"]:
            first.append(times.first / ours.first)
    verdicts = [judge(f"Warm, against {peer}", warm[peer], *PEERS[peer]) for peer in PEERS]
    verdicts.append(judge("First call, against `InterpretParams`", first, FIRST_CALL_TARGET))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
