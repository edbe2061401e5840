"""Predicts a function's time on the emulated chip, without running its arithmetic."""

import collections
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from smalti import _native
from smalti._base import chips
from smalti._base.options import Options, current_options, override_options
from smalti._libtpu import compiled_cycles, tpu_compiler, verdicts
from smalti._report import account
from smalti._report.kernel_profile import KernelProfile
from smalti._results import Prediction
from smalti._timing import dry_module
from smalti._timing.dry_module import Kernel, Visits, Workload
from smalti._timing.xla_cost import Fusion

_Call = tuple[tuple[int, tuple[bytes, ...]], ...]  # Each device's number and operands.


def workload(function: Callable[..., Any], args: Sequence[Any]) -> Workload:
    options = current_options()
    # With exact numerics, dots stay XLA's own ops.
    plain = Options(chip=options.chip, devices=options.devices, checks=0, numerics="exact")
    with override_options(plain), jax.disable_jit(False):
        return dry_module.workload(function, args, options.chip)


def predict(function: Callable[..., Any], args: Sequence[Any], *, compiler: bool) -> Prediction:
    if compiler:
        tpu_compiler.check_available(current_options().chip.name)
    return time_of(workload(function, args), compiler=compiler)


def time_of(work: Workload, *, compiler: bool, must_fit: bool = False) -> Prediction:
    return profile(work, compiler=compiler, must_fit=must_fit, most_spans=0)[1]


def profile(
    work: Workload, *, compiler: bool, must_fit: bool = False, most_spans: int = _native.MOST_SPANS
) -> tuple[list[KernelProfile], Prediction]:
    """With `must_fit`, the compiler holds each kernel to its VMEM limit."""
    options = current_options()

    def schedule_of(kernel: Kernel) -> Sequence[int]:
        if not compiler:
            return ()
        return compiled_cycles.schedule_of(
            kernel.source, kernel.origin, options, kernel.devices, must_fit=must_fit
        )

    return add_up(work, options.chip, chips.figures_of(options.chip), schedule_of, most_spans)


def times_of(
    fusions: Mapping[Fusion, int], chip: _native.Chip, figures: _native.Figures
) -> list[account.OpTime]:
    return [
        account.OpTime(f.name, runs, runs * f.seconds(chip, figures), f.devices > 1, f.donatable)
        for f, runs in fusions.items()
        if runs
    ]


def add_up(
    work: Workload,
    chip: _native.Chip,
    figures: _native.Figures,
    schedule_of: Callable[[Kernel], Sequence[int]],
    most_spans: int = 0,
) -> tuple[list[KernelProfile], Prediction]:
    """For the device with the most to do."""
    in_xla = collections.defaultdict[int, collections.Counter[Fusion]](
        lambda: collections.Counter(work.once)
    )
    in_kernels = collections.defaultdict[int, dict[Kernel, KernelProfile]](dict)
    calls = collections.defaultdict[Kernel, collections.Counter[_Call]](collections.Counter)
    for probe, by_device in work.probes:
        if isinstance(probe, Kernel):
            for call, times in _calls(probe, by_device):
                calls[probe][call] += times
            continue
        for (device, visits), fusion in itertools.product(by_device.items(), probe):
            in_xla[device][fusion] += sum(visit.times for visit in visits)
    for kernel, counts in calls.items():
        schedule = schedule_of(kernel)
        for call, times in counts.items():
            devices = [(int.from_bytes(index, sys.byteorder), rest) for _, (index, *rest) in call]
            spans = 0 if kernel in in_kernels[call[0][0]] else most_spans
            profiles = kernel.dry.run(chip, figures, schedule, devices, work.torus, spans)
            if isinstance(profiles, _native.Finding):
                raise verdicts.exception_for([profiles])
            for (device, _), one in zip(call, profiles, strict=True):
                own = in_kernels[device].setdefault(kernel, KernelProfile.like(one, chip))
                own.add(device, one, times)

    def seconds_on(device: int) -> float:
        ops, kernels = times_of(in_xla[device], chip, figures), in_kernels[device].values()
        return sum(op.seconds for op in ops) + sum(k.calls * k.seconds for k in kernels)

    slowest = max({0, *in_xla, *in_kernels}, key=seconds_on)
    kernels = sorted(
        in_kernels[slowest].values(), key=lambda kernel: -kernel.calls * kernel.seconds
    )
    ops = times_of(in_xla[slowest], chip, figures)
    return kernels, account.prediction(chip, kernels, ops, work.caveats)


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
