"""Runs a recording's calls again, and tabulates how the values and times differ."""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from smalti import _chips, _difference, _load, _predict, _wording
from smalti._mlir_file import MlirKernel
from smalti._recording import Call, Recording


def as_function(call: Call) -> tuple[Callable[..., Any], list[Any]]:
    """The call alone, and its arguments. For several devices, theirs are stacked."""
    loaded = _load.as_function(MlirKernel.parse(call.source, call.kernel))
    if len(call.operands) == 1:
        return jax.jit(lambda *xs: jax.tree.leaves(loaded(*xs))), jax.device_put(call.operands[0])

    def on_one(*operands: Any) -> list[Any]:
        return [result[None] for result in jax.tree.leaves(loaded(*(x[0] for x in operands)))]

    mesh = jax.sharding.Mesh(np.array(jax.devices()[: len(call.operands)]), ("device",))
    each = jax.P("device")
    stacked = [np.stack(parts) for parts in zip(*call.operands, strict=True)]
    on_all = jax.shard_map(on_one, mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
    return jax.jit(on_all), jax.device_put(stacked, jax.NamedSharding(mesh, each))


def _differences(call: Call) -> list[_difference.Difference]:
    function, args = as_function(call)
    recorded = [np.stack(parts) for parts in zip(*call.results, strict=True)]
    # The dialect's integers have no sign.
    return [
        _difference.between(np.asarray(got).view(want.dtype).reshape(want.shape), want)
        for got, want in zip(function(*args), recorded, strict=True)
    ]


def _times(call: Call, *, is_timed: bool, compiler: bool) -> list[str]:
    predicted = (
        _predict.predict(*as_function(call), compiler=compiler).seconds if is_timed else None
    )
    measured = statistics.median(call.measured_seconds) if call.measured_seconds else None
    return [
        _wording.seconds(predicted) if predicted else "no model",
        _wording.seconds(measured) if measured else "not measured",
        f"{predicted / measured - 1:+.1%}" if predicted and measured else "-",
    ]


def run(recording: Recording, *, tolerance: float, compiler: bool) -> int:
    """Returns 1 if any call fails, or differs by more than the tolerance."""
    chip = _chips.parse(recording.tpu)[0]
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
                [call.kernel, *_times(call, is_timed=_chips.has_figures(chip), compiler=compiler)]
            )
        except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:
            print(error, file=sys.stderr)
            values.append([call.kernel, "-", "FAILS", str(error).partition("\n")[0][:200]])
    print(f"\n{_wording.columns(values)}\n\n{_wording.columns(times)}")
    return int(not recording.calls or any(row[2] != "agrees" for row in values[1:]))
