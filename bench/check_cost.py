"""Times what the default checks and coverage add to a warm call of each workload.

    python bench/check_cost.py

The exit status is 1 if either misses its target, as a geometric mean.
"""

import statistics
import sys
import tempfile
from typing import Any

import jax
import measuring
import workloads

import smalti

ROUNDS = 3
# What is added: the options without it and with it, and the largest ratio of their times.
COSTS = {"Checks": ("no checks", "default", 1.25), "Coverage": ("default", "coverage", 1.1)}


def measure(name: str, options: dict[str, Any]) -> float:
    smalti.enable(devices=workloads.devices_for(name), **options)
    kernel, _, args = workloads.WORKLOADS[name](1)
    function = jax.jit(kernel)
    measuring.seconds(function, args)
    return measuring.warm_seconds(function, args)


def least_seconds(name: str, folder: str) -> dict[str, float]:
    """The processes alternate, so that a busy host slows each setting alike."""
    settings = {
        "no checks": {"checks": "none"},
        "default": {},
        "coverage": {"coverage": f"{folder}/kernels.info"},
    }
    rounds = [
        {key: measuring.in_new_process(measure, name, options) for key, options in settings.items()}
        for _ in range(ROUNDS)
    ]
    return {key: min(times[key] for times in rounds) for key in settings}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        times = {name: least_seconds(name, folder) for name in workloads.WORKLOADS}
    missed = False
    for what, (without, added, target) in COSTS.items():
        ratios = {name: of[added] / of[without] for name, of in times.items()}
        mean = statistics.geometric_mean(ratios.values())
        each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
        print(f"{what}: {mean:.2f}x (target {target}x); {each}")
        missed |= mean > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
