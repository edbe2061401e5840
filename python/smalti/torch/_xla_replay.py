"""Reading tensors in the middle of a graph, and torch-xla's modes that replay graphs.

A kernel's results enter a graph as data, so a replay would repeat the first ones. Each such mode
either runs without replaying, or refuses kernels.
"""

import contextvars
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import torch_xla

from smalti._base import on_import
from smalti._emulation import lowering
from smalti._jax_compat import frames

_is_recording = contextvars.ContextVar("is_recording", default=False)


class _KernelRecordedError(Exception):
    pass


def install() -> None:
    loop = "use a Python loop, or scan"
    _replace("_dynamo.dynamo_bridge", "extract_compiled_graph_helper", lambda _: _trace_each_time)
    _replace("experimental.scan", "_scan_impl_flat", lambda scan: _recording(scan, _scan_as_loop))
    _replace("experimental.fori_loop", "_xla_while_loop", _refusing("while_loop", loop))
    _replace(
        "experimental.gradient_accumulation",
        "_gradient_accumulation_impl",
        _refusing("gradient_accumulation", loop),
    )
    refusing = _refusing("assume_pure_torch", "call the function without it")
    _replace(
        "experimental.assume_pure",
        "assume_pure_torch",
        lambda decorate: lambda *args, **kwargs: refusing(decorate(*args, **kwargs)),
    )
    _replace(
        "stablehlo",
        "_exported_program_to_stablehlo_bundle",
        _refusing("export to StableHLO", "export the model without Smalti"),
    )


def read(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Computes the operands of a kernel or a collective, and returns them on the CPU."""
    if _is_recording.get():
        raise _KernelRecordedError
    native = torch_xla._XLAC
    # On a TPU the graph would go on, so `full_graph=True` must not object.
    was_allowed = native._get_allow_execution()
    native._set_allow_execution(True)
    try:
        native._xla_sync_multi(list(tensors), devices=[], wait=True, sync_xla_data=True)
        return [tensor.detach() for tensor in native._xla_get_cpu_tensors(list(tensors))]
    finally:
        native._set_allow_execution(was_allowed)


def raise_unsupported(problem: str, advice: str) -> NoReturn:
    lowering.raise_unsupported("", problem, advice, frames.call_site())


def _replace(module: str, name: str, edit: Callable[[Any], Any]) -> None:
    def replace() -> None:
        found = sys.modules[f"torch_xla.{module}"]
        setattr(found, name, edit(getattr(found, name)))

    on_import.after_import(f"torch_xla.{module}", replace)


def _recording(record: Callable[..., Any], instead: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `instead`, with the same arguments, if `record` meets a kernel."""

    @functools.wraps(record)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        token = _is_recording.set(True)
        try:
            return record(*args, **kwargs)
        except _KernelRecordedError:
            pass
        finally:
            _is_recording.reset(token)
        return instead(*args, **kwargs)

    return guarded


def _refusing(mode: str, advice: str) -> Callable[[Any], Any]:
    def instead(*_: Any, **__: Any) -> NoReturn:
        raise_unsupported(f"kernels and collectives cannot run in torch-xla's {mode}", advice)

    return functools.partial(_recording, instead=instead)


def _trace_each_time(graph: Callable[..., Any], _: Any) -> Callable[..., Any]:
    """For torch.compile. Lazy tracing still compiles each graph only once."""

    def run(*args: Any) -> Any:
        with torch_xla.experimental.eager_mode_context(False):
            results = graph(*args)
        torch_xla.sync(reset_scope=False)
        return results

    return run


def _scan_as_loop(
    step: Callable[..., Any], init: Sequence[Any], xs: Sequence[Any], reverse: bool = False
) -> tuple[Sequence[Any], list[Any]]:
    count = len(xs[0])
    carry, ys = init, [()] * count
    for i in reversed(range(count)) if reverse else range(count):
        carry, ys[i] = step(carry, [x[i] for x in xs])
    return carry, [torch.stack(column) for column in zip(*ys, strict=True)]
