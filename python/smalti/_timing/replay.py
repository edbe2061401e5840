"""Runs a recording's calls again, and tabulates how the values and times differ."""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from smalti._base import chips, wording
from smalti._base.mlir_file import MlirKernel
from smalti._emulation import loaded_kernel
from smalti._report.recording import Call, Recording
from smalti._timing import comparison, predictor


def as_function(call: Call) -> tuple[Callable[..., Any], list[Any]]:
    """The call alone, and its arguments. For several devices, theirs are stacked."""
    loaded = loaded_kernel.as_function(MlirKernel.parse(call.source, call.kernel))
    if len(call.operands) == 1:
        return jax.jit(lambda *xs: jax.tree.leaves(loaded(*xs))), jax.device_put(call.operands[0])

    def on_one(*operands: Any) -> list[Any]:
        return [result[None] for result in jax.tree.leaves(loaded(*(x[0] for x in operands)))]

    mesh = jax.sharding.Mesh(np.array(jax.devices()[: len(call.operands)]), ("device",))
    each = jax.P("device")
    stacked = [np.stack(parts) for parts in zip(*call.operands, strict=True)]
    on_all = jax.shard_map(on_one, mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
    return jax.jit(on_all), jax.device_put(stacked, jax.NamedSharding(mesh, each))


def _differences(call: Call) -> list[comparison.Difference]:
    function, args = as_function(call)
    recorded = [np.stack(parts) for parts in zip(*call.results, strict=True)]
    # The dialect's integers have no sign.
    return [
        comparison.between(np.asarray(got).view(want.dtype).reshape(want.shape), want)
        for got, want in zip(function(*args), recorded, strict=True)
    ]


def _times(call: Call, *, is_timed: bool, compiler: bool) -> list[str]:
    predicted = (
        predictor.predict(*as_function(call), compiler=compiler).kernel_seconds
        if is_timed
        else None
    )
    measured = statistics.median(call.measured_seconds) if call.measured_seconds else None
    return [
        wording.seconds(predicted) if predicted else "no model",
        wording.seconds(measured) if measured else "not measured",
        f"{predicted / measured - 1:+.1%}" if predicted and measured else "-",
    ]


def run(recording: Recording, *, tolerance: float, compiler: bool) -> int:
    """Returns 1 if any call fails, or differs by more than the tolerance."""
    chip = chips.parse(recording.tpu)[0]
    origin = "Smalti's emulator, not from a TPU" if recording.is_emulated else "a real TPU"
    print(f"The recording of {chip.name} is from {origin}.")
    values = [["kernel", "result", "verdict", "emulated against recorded"]]
    times = [["kernel", "predicted time", "measured time", "prediction's error"]]
    for call in recording.calls:
        try:
            for i, difference in enumerate(_differences(call)):
                verdict = "agrees" if difference.is_within(tolerance) else "DIFFERS"
                values.append([call.kernel, str(i), verdict, str(difference)])
            times.append(
                [call.kernel, *_times(call, is_timed=chips.has_figures(chip), compiler=compiler)]
            )
        except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:
            print(error, file=sys.stderr)
            values.append([call.kernel, "-", "FAILS", str(error).partition("\n")[0][:200]])
    print(f"\n{wording.columns(values)}\n\n{wording.columns(times)}")
    return int(not recording.calls or any(row[2] != "agrees" for row in values[1:]))
