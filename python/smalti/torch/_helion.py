"""Helion's Pallas back end: the kernels that it makes for a TPU, on CPU tensors."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import torch
from helion.runtime.pallas import launcher

from smalti._base import on_import
from smalti._emulation import lowering
from smalti._jax_compat import frames


def install() -> None:
    # Autotuning would time the emulator, and keep its choice for a TPU.
    os.environ.setdefault("HELION_AUTOTUNE_EFFORT", "none")
    # JAX's devices already describe the chip, which Helion would ask torch_tpu for.
    launcher._ensure_torch_tpu_cpu_export_info = lambda: None
    launcher._pallas_build_callable = functools.partial(_build, launcher._pallas_build_callable)
    # Helion's examples take their device from this module.
    on_import.around_import("helion._testing", _CpuForTpu)


class _CpuForTpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_tpu = function is torch.device and args == ("tpu",)
        return torch.device("cpu") if is_tpu else function(*args, **kwargs or {})


def _build(
    original: Callable[..., Any], kernel: Any, grid: Any, function: Any, *args: Any, **kwargs: Any
) -> Any:
    """Here `interpret` chooses only how tensors reach JAX: by DLPack, and not by torch_tpu."""
    if kwargs.get("uses_distributed"):
        lowering.raise_unsupported(
            kernel.__name__,
            "a Helion kernel that deals with other devices needs torch_tpu",
            "export it as a JAX function, and call that in jax.shard_map",
            frames.call_site(),
        )
    return original(kernel, grid, jax.jit(function), *args, **kwargs | {"interpret": True})
