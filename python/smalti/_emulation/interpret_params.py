"""What the settings of JAX's `InterpretParams` mean for a call that Smalti runs."""

import dataclasses
from typing import Any

from smalti import _native
from smalti._emulation import async_dispatch
from smalti._jax_compat import execution

_MOST_CORES = 64


@dataclasses.dataclass(frozen=True)
class InterpretParamsCompat:
    """Attributes of the kernel's call. See RunOptions in interp/base/options.h."""

    cores: int = 0
    zeroed: bool = False
    stray_reads: bool = False
    padded_bounds: bool = False
    races_warn: bool = False


DEFAULTS = InterpretParamsCompat()


class _RaceDetectionState:
    """Stands for the state of JAX's race detector, which tests read after a call."""

    def __init__(self) -> None:
        self._before = _native.races_found()

    @property
    def races_found(self) -> bool:
        async_dispatch.settle()
        return _native.races_found() > self._before


def _is_params(mode: Any) -> bool:
    return execution.is_interpret_params(mode)


def problem_with(mode: Any) -> str | None:
    if _is_params(mode) and mode.grid_point_recorder is not None:
        return "Smalti cannot call the grid_point_recorder of InterpretParams"
    if _is_params(mode) and not 1 <= mode.num_cores_or_threads <= _MOST_CORES:
        return f"Smalti runs a kernel on 1 to {_MOST_CORES} cores, not {mode.num_cores_or_threads}"
    return None


def translate(mode: Any) -> InterpretParamsCompat:
    """`mode` is the `interpret` of a call that is being lowered."""
    if not _is_params(mode):
        return DEFAULTS
    if mode.detect_races:
        execution.set_interpreter_races(_RaceDetectionState())
    return InterpretParamsCompat(
        cores=mode.num_cores_or_threads if mode.num_cores_or_threads > 1 else 0,
        zeroed=mode.uninitialized_memory == "zero",
        stray_reads=mode.out_of_bounds_reads == "uninitialized",
        padded_bounds=mode.buffer_bounds == "padded",
        races_warn=mode.detect_races and execution.only_warns_of_races(mode),
    )
