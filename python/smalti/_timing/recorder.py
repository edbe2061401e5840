"""Records each kernel's first call as a program runs, on a real TPU or on the emulator."""

import contextlib
import dataclasses
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from smalti import _native
from smalti._base import chips, wording
from smalti._emulation import lowering
from smalti._jax_compat import execution, lowering_rules
from smalti._report.recording import Call, Recording
from smalti._session import session
from smalti._timing import replay

_TIMED_RUNS = 10


@dataclasses.dataclass
class _Seen:
    kernel: str
    devices: int
    operand_count: int
    arrays: dict[int, list[Any]] = dataclasses.field(default_factory=dict)  # By index in the mesh.


_lock = threading.Lock()
_seen: dict[str, _Seen] = {}  # By source.
_left_out: dict[str, str] = {}
_is_recording = False


def start(*, on_hardware: bool) -> None:
    global _is_recording
    _is_recording = True
    lowering.after_each_kernel(_capture)
    if on_hardware:
        lowering.watch_real_kernels()


def _capture(ctx: Any, kernel: lowering.Lowered) -> None:
    if not _is_recording:
        return
    if isinstance(kernel.source, _native.Finding):
        _left_out[kernel.name] = kernel.source.message
        return
    if any(map(lowering_rules.holds_semaphores, (*ctx.avals_in, *ctx.avals_out))):
        _left_out[kernel.name] = "it takes or returns semaphores"
        return
    devices = lowering_rules.device_count(ctx)
    seen = _seen.setdefault(kernel.source, _Seen(kernel.name, devices, len(kernel.operands)))

    def keep(device: Any, *arrays: Any) -> None:
        with _lock:
            if int(device) not in seen.arrays:
                seen.arrays[int(device)] = [np.array(array) for array in arrays]

    values = [lowering.logical_device(devices), *kernel.operands, *kernel.results]
    execution.call_back(ctx, keep, values)


def device_seconds(profile: Any) -> list[float]:
    """How long each computation took, on whichever TPU took longest."""
    runs = [
        [event.duration_ns / 1e9 for event in line.events]
        for plane in profile.planes
        if plane.name.startswith("/device:TPU:")
        for line in plane.lines
        if line.name == "XLA Modules"
    ]
    return [max(each) for each in zip(*filter(None, runs), strict=False)]


def measure(call: Call) -> list[float]:
    """Runs the call alone under JAX's profiler, which has the device's own clock."""
    function, args = replay.as_function(call)
    jax.block_until_ready(function(*args))
    with tempfile.TemporaryDirectory(prefix="smalti-") as folder:
        with jax.profiler.trace(folder):
            for _ in range(_TIMED_RUNS):
                jax.block_until_ready(function(*args))
        files: Sequence[Path] = list(Path(folder).rglob("*.xplane.pb"))
        return device_seconds(jax.profiler.ProfileData.from_file(str(files[0]))) if files else []


def _calls() -> list[Call]:
    calls = []
    for source, seen in _seen.items():
        if len(seen.arrays) == seen.devices:
            each = [seen.arrays[device] for device in range(seen.devices)]
            split = seen.operand_count
            calls.append(
                Call(seen.kernel, source, [a[:split] for a in each], [a[split:] for a in each])
            )
        elif seen.arrays:
            _left_out[seen.kernel] = "not all of its devices ran it in this process"
    return calls


def finish(path: Path, *, on_hardware: bool) -> bool:
    """Returns whether there was anything to write."""
    global _is_recording
    _is_recording = False
    session.settle()
    # The program has had its chance to see any error.
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        jax.block_until_ready(jax.live_arrays())
        jax.effects_barrier()
    if on_hardware and jax.default_backend() != "tpu":
        print(
            f"smalti: nothing is recorded, since JAX ran on the {jax.default_backend()}",
            file=sys.stderr,
        )
        return False
    calls = _calls()
    for kernel, why in _left_out.items():
        print(
            wording.printable(f"smalti: kernel `{kernel}` is not recorded: {why}"), file=sys.stderr
        )
    if not calls:
        print("smalti: nothing is recorded, since no kernel ran to its end", file=sys.stderr)
        return False
    chip = chips.parse(jax.devices()[0].device_kind)[0]
    recording = Recording(chip.name, not on_hardware, jax.__version__, calls)
    recording.write(path)  # Now, in case the timing runs fail.
    if on_hardware:
        for call in calls:
            call.measured_seconds = measure(call)
        recording.write(path)
    origin = f"a real {chip.name}" if on_hardware else f"the emulator of {chip.name}, with no times"
    print(f"smalti: recorded {wording.count(len(calls), 'kernel')} from {origin}", file=sys.stderr)
    return True
