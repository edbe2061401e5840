"""Predicts a function's time on the emulated chip, without running its arithmetic."""

import collections
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from smalti import _native
from smalti._base import chips
from smalti._base.options import Options, current_options, override_options
from smalti._libtpu import compiled_cycles, tpu_compiler, verdicts
from smalti._results import Prediction
from smalti._timing import dry_module
from smalti._timing.dry_module import Kernel, Visits, Workload

_Call = tuple[tuple[int, tuple[bytes, ...]], ...]  # Each device's number and operands.


def workload(function: Callable[..., Any], args: Sequence[Any]) -> Workload:
    options = current_options()
    # With exact numerics, dots stay XLA's own ops.
    plain = Options(chip=options.chip, devices=options.devices, checks=0, numerics="exact")
    with override_options(plain), jax.disable_jit(False):
        return dry_module.workload(function, args, chips.figures_of(options.chip))


def predict(function: Callable[..., Any], args: Sequence[Any], *, compiler: bool) -> Prediction:
    if compiler:
        tpu_compiler.check_available(current_options().chip.name)
    return time_of(workload(function, args), compiler=compiler)


def time_of(work: Workload, *, compiler: bool, must_fit: bool = False) -> Prediction:
    """With `must_fit`, the compiler holds each kernel to its VMEM limit."""
    options = current_options()

    def schedule_of(kernel: Kernel) -> Sequence[int]:
        if not compiler:
            return ()
        return compiled_cycles.schedule_of(
            kernel.source, kernel.origin, options, kernel.devices, must_fit=must_fit
        )

    return add_up(work, options.chip, chips.figures_of(options.chip), schedule_of)


def add_up(
    work: Workload,
    chip: _native.Chip,
    figures: _native.Figures,
    schedule_of: Callable[[Kernel], Sequence[int]],
) -> Prediction:
    """The time is that of the device with the most to do."""
    cores = chip.cores_per_device
    on_all = sum(fusion.seconds(figures, cores) for fusion in work.once)
    in_xla = collections.defaultdict[int, float](float)
    in_kernels = collections.defaultdict[int, float](float)
    calls = collections.defaultdict[Kernel, collections.Counter[_Call]](collections.Counter)
    for probe, by_device in work.probes:
        if isinstance(probe, Kernel):
            for call, times in _calls(probe, by_device):
                calls[probe][call] += times
            continue
        each = sum(fusion.seconds(figures, cores) for fusion in probe)
        for device, visits in by_device.items():
            in_xla[device] += each * sum(visit.times for visit in visits)
    for kernel, counts in calls.items():
        schedule = schedule_of(kernel)
        for call, times in counts.items():
            devices = [(int.from_bytes(index, sys.byteorder), rest) for _, (index, *rest) in call]
            profiles = kernel.dry.run(chip, figures, schedule, devices)
            if isinstance(profiles, _native.Finding):
                raise verdicts.exception_for([profiles])
            for (device, _), profile in zip(call, profiles, strict=True):
                in_kernels[device] += times * profile["seconds"]
    slowest = max({0, *in_xla, *in_kernels}, key=lambda d: in_xla[d] + in_kernels[d])
    return Prediction(
        on_all + in_xla[slowest] + in_kernels[slowest], in_kernels[slowest], chip.name
    )


def _calls(
    kernel: Kernel, by_device: Mapping[int, Sequence[Visits]]
) -> Iterator[tuple[_Call, int]]:
    if not kernel.dry.needs_pod:
        for device, visits in by_device.items():
            yield from ((((device, visit.operands),), visit.times) for visit in visits)
        return
    each = [
        [(device, visit.operands) for visit in visits for _ in range(visit.times)]
        for device, visits in by_device.items()
    ]
    if each and (len(each) != kernel.devices or len(set(map(len, each))) > 1):
        raise NotImplementedError(
            f"Smalti cannot time kernel `{kernel.origin}` on its own: it communicates, and the "
            "devices do not all call it equally often. Run the program under `smalti profile`."
        )
    for call in zip(*each, strict=True):
        yield tuple(sorted(call, key=lambda one: int.from_bytes(one[1][0], sys.byteorder))), 1
