"""Hooks between a finished module and XLA."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from smalti._jax_compat import names


def on_compile(edit: Callable[[dict[str, Any], Any], dict[str, Any]]) -> None:
    """`edit` takes a computation's compiler options and devices, and returns the options to use."""
    original = names.compiler.get_compile_options

    @functools.wraps(original)
    def get_compile_options(*args: Any, **kwargs: Any) -> Any:
        options = dict(kwargs.get("env_options_overrides") or {})
        kwargs["env_options_overrides"] = edit(options, kwargs.get("device_assignment"))
        return original(*args, **kwargs)

    names.compiler.get_compile_options = get_compile_options


def attach_to_computation(ctx: Any, thing: Any) -> None:
    ctx.module_context.add_keepalive(thing)


def before_compiling(check: Callable[[Sequence[Any], Mapping[str, Any]], None]) -> None:
    """`check` takes all that is attached to a computation, and its compiler options."""
    original = names.pxla.MeshComputation.compile

    @functools.wraps(original)
    def compile(self: Any, compiler_options: Any = None, **kwargs: Any) -> Any:
        options = dict(self._compiler_options_kvs) | dict(compiler_options or {})
        check(self.compile_args["keepalive"], options)
        return original(self, compiler_options, **kwargs)

    names.pxla.MeshComputation.compile = compile


class Computation(NamedTuple):
    module: Any  # Other compilations may share it.
    attached: Sequence[Any]
    devices: Sequence[Any]  # In the mesh's order.
    options: dict[str, Any]


def edit_computations(edit: Callable[[Computation], Computation]) -> None:
    """`edit` may replace the module and the compiler options, just before XLA gets them."""
    original = names.pxla.UnloadedMeshExecutable.from_hlo

    def from_hlo(name: str, module: Any, **kwargs: Any) -> Any:
        if devices := kwargs["device_list"]:
            options = dict(kwargs["compiler_options_kvs"])
            edited = edit(Computation(module, kwargs["keepalive"], tuple(devices), options))
            module, kwargs["compiler_options_kvs"] = edited.module, tuple(edited.options.items())
        return original(name, module, **kwargs)

    names.pxla.UnloadedMeshExecutable.from_hlo = staticmethod(from_hlo)


def edit_cost_analysis(edit: Callable[[dict[str, float], str], dict[str, float]]) -> None:
    """`edit` takes a compiled computation's figures and its HLO text."""
    original = names.stages.Executable.cost_analysis

    @functools.wraps(original)
    def cost_analysis(self: Any) -> Any:
        return edit(dict(original(self)), self.as_text())

    names.stages.Executable.cost_analysis = cost_analysis
