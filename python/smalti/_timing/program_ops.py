"""Counts XLA's ops in every computation that a program runs under `smalti profile`."""

import collections

from smalti import _native
from smalti._base import chips
from smalti._base.options import current_options
from smalti._jax_compat import compilation, stablehlo
from smalti._report import profile_output
from smalti._report.account import OpTime
from smalti._timing import dry_module, predictor
from smalti._timing.xla_cost import Fusion

_PROGRAM = -2  # In place of a prediction's number.
_probes: list[dry_module.Probe] = []


def install() -> None:
    compilation.edit_computations(_add_probes)
    profile_output.ops_so_far = _ops_so_far


def _add_probes(computation: compilation.Computation) -> compilation.Computation:
    if current_options().profile is None:
        return computation
    module = stablehlo.copy_of(computation.module)
    dry_module.count_xla_ops(module, _PROGRAM, _probes)
    return computation._replace(module=module)


def _ops_so_far() -> list[OpTime]:
    """Of the device that runs each block most often."""
    runs = collections.Counter[int]()
    for (number, _), visits in _native.take_notes(_PROGRAM).items():
        runs[number] = max(runs[number], sum(times for _, times in visits))
    fusions = collections.Counter[Fusion]()
    for number, times in runs.items():
        probe = _probes[number]
        for fusion in probe if isinstance(probe, list) else ():
            fusions[fusion] += times
    chip = current_options().chip
    return predictor.times_of(fusions, chip, chips.figures_of(chip))
