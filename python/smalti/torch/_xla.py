"""torch-xla on emulated TPUs.

Its CPU client runs the program's own ops, and cannot call a kernel. So a kernel runs at once, in
JAX: its operands are computed and read, and its results come back as data.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch
import torch_xla
from torch_xla.core.xla_builder import JaxCallable

from smalti._base import launch, on_import
from smalti._base.options import Options, current_options, override_options, process_options
from smalti.torch import _payload, _tensors, _xla_launch, _xla_replay


def install() -> None:
    _start_cpu_client()
    _pose_as_tpu()
    _xla_launch.install()
    _xla_replay.install()
    # Dynamo cannot see into the original either.
    torch_xla._XLAC._xla_tpu_custom_call = torch.compiler.disable(_tpu_custom_call)
    on_import.after_import("torch_xla.experimental.custom_kernel", _serve_payloads)
    JaxCallable.specialize = functools.partialmethod(_specialize, JaxCallable.specialize)


def check_possible(options: Options) -> None:
    """Raises RuntimeError if torch-xla's devices exist already, and are not what is needed."""
    if not torch_xla._XLAC._xla_runtime_is_initialized():
        return
    devices = torch_xla._XLAC._xla_get_runtime_devices()
    if not devices[0].startswith("CPU") or options.devices not in (None, len(devices)):
        raise RuntimeError(
            f"torch-xla has already started with {', '.join(devices)}. "
            "Call smalti.enable before the program imports torch_xla."
        )


def _start_cpu_client() -> None:
    """Now, so that a program which asks for the TPU's client later cannot load libtpu."""
    if launch.host_config():
        raise RuntimeError("torch-xla's CPU client cannot span hosts: leave out --hosts")
    devices = process_options().devices or 1
    os.environ.update(PJRT_DEVICE="CPU", CPU_NUM_DEVICES=str(devices))
    torch_xla._XLAC._init_computation_client()


def _pose_as_tpu() -> None:
    model = torch_xla.core.xla_model
    torch_xla.runtime.device_type = lambda: "TPU"
    torch_xla.runtime.set_device_type = lambda pjrt_device: None
    model.xla_device_hw = lambda device: "TPU"
    model.xla_device_kind = lambda device=None: process_options().chip.device_kind


def _serve_payloads() -> None:
    _payload.keep_in_modules()
    kernels: Any = sys.modules["torch_xla.experimental.custom_kernel"]
    kernels._extract_backend_config = _payload.first_in


def _tpu_custom_call(
    operands: Sequence[torch.Tensor], payload: str, shapes: Sequence[Any], dtypes: Sequence[Any]
) -> list[torch.Tensor]:
    _check_call(operands)
    results = [
        jax.ShapeDtypeStruct(tuple(shape), _tensors.jax_dtype(dtype))
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    return _run(_payload.as_function(payload, _abstract(operands), results), operands)


def _specialize(self: Any, original: Callable[..., Any], samples: Sequence[torch.Tensor]) -> Any:
    """For `call_jax`, which would hand a function's whole module to torch-xla's client."""
    # A new function for each set of static arguments, which `flat_call` holds itself.
    function = jax.jit(lambda *arrays: self._flat_input_func.flat_call(arrays))

    def run(operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        _check_call(operands)
        return _run(function, operands)

    if _payload.has_kernels(function.lower(*_abstract(samples)).compiler_ir()):
        return run
    # The calls that give JAX's own ops a TPU's rounding would be unknown to that client too.
    with override_options(current_options().updated(numerics="exact")):
        return original(self, samples)


def _abstract(tensors: Sequence[torch.Tensor]) -> list[Any]:
    return [jax.ShapeDtypeStruct(tuple(t.shape), _tensors.jax_dtype(t.dtype)) for t in tensors]


def _run(function: Any, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    device = operands[0].device if operands else torch_xla.device()
    arrays = [_tensors.to_numpy(tensor) for tensor in _xla_replay.read(operands)]
    devices = jax.local_devices()
    with jax.default_device(devices[device.index % len(devices)]):
        return [_tensors.to_torch(result).to(device) for result in function(*arrays)]


def _check_call(operands: Sequence[torch.Tensor]) -> None:
    for number, tensor in enumerate(operands, 1):
        if tensor.device.type != "xla":
            raise TypeError(f"the kernel's operand {number} is on {tensor.device}, not on xla")
        if tensor.dtype in (torch.int64, torch.uint64, torch.float64):
            raise TypeError(
                f"the kernel's operand {number} is {tensor.dtype}, but JAX traces kernels with "
                "32-bit types; convert it first"
            )
    hlo = torch_xla._XLAC._get_xla_tensors_hlo
    if torch_xla.runtime.is_spmd() and "SPMDFullToShardShape" in hlo(list(operands)):
        _xla_replay.raise_unsupported(
            "a kernel cannot run on manually sharded tensors under torch-xla's SPMD mode",
            "run one replica for each device, with torch_xla.launch",
        )
