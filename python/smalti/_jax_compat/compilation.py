"""Hooks between a finished module and XLA."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from smalti._jax_compat import backends, names


def edit_compiler_options(edit: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    original = names.compiler.get_compile_options

    @functools.wraps(original)
    def get_compile_options(*args: Any, **kwargs: Any) -> Any:
        kwargs["env_options_overrides"] = edit(dict(kwargs.get("env_options_overrides") or {}))
        return original(*args, **kwargs)

    names.compiler.get_compile_options = get_compile_options


def assign_devices_by_xla_id() -> None:
    """JAX would pass XLA `device.id`, which Smalti patches on several hosts."""
    original = names.compiler.get_compile_options
    signature = inspect.signature(original)

    @functools.wraps(original)
    def get_compile_options(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if (devices := given.get("device_assignment")) is not None:
            flat = np.ravel(np.array(list(devices), object))
            ids = [backends.xla_id(d) if isinstance(d, jax.Device) else d for d in flat]
            shape = (given["num_replicas"], given["num_partitions"])
            given["device_assignment"] = np.reshape(ids, shape)
        return original(**given)

    names.compiler.get_compile_options = get_compile_options


def attach_to_computation(ctx: Any, thing: Any) -> None:
    """Puts an object in JAX's `keepalive` list, from which the hooks below get it."""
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


class _Call(NamedTuple):
    run: Callable[[], Any]
    is_pure: bool


_call = contextvars.ContextVar[_Call | None]("call", default=None)


def track_calls() -> None:
    """Tells compiling for a call from compiling ahead of time. A cached call never comes here."""
    original = names.pjit._pjit_call_impl_python

    @functools.wraps(original)
    def call(*args: Any, jaxpr: Any, donated_invars: Sequence[bool], **params: Any) -> Any:
        run = functools.partial(
            original, *args, jaxpr=jaxpr, donated_invars=donated_invars, **params
        )
        token = _call.set(_Call(run, not jaxpr.effects and not any(donated_invars)))
        try:
            return run()
        finally:
            _call.reset(token)

    names.pjit._pjit_call_impl_python = call


def is_compiling_for_call() -> bool:
    return _call.get() is not None


def repeat_call_if_pure() -> Any:
    """The results of the call that is being compiled for, unless running it would be noticed."""
    call = _call.get()
    return call.run()[0] if call and call.is_pure and jax.process_count() == 1 else None


class Computation(NamedTuple):
    module: Any  # Other compilations may share it.
    attached: Sequence[Any]  # The executable keeps them, and is pickled with them.
    devices: Sequence[Any]  # In the mesh's order.
    options: dict[str, Any]
    callbacks: Sequence[Any]  # That XLA calls on the host.


def edit_computations(edit: Callable[[Computation], Computation]) -> None:
    """`edit` may replace all but the devices, just before XLA gets the computation."""
    original = names.pxla.UnloadedMeshExecutable.from_hlo

    @functools.wraps(original)
    def from_hlo(name: str, module: Any, **kwargs: Any) -> Any:
        if devices := kwargs["device_list"]:
            options = dict(kwargs["compiler_options_kvs"])
            attached, callbacks = kwargs["keepalive"], kwargs["host_callbacks"]
            edited = edit(Computation(module, attached, tuple(devices), options, callbacks))
            module = edited.module
            kwargs.update(
                keepalive=list(edited.attached),
                compiler_options_kvs=tuple(edited.options.items()),
                host_callbacks=list(edited.callbacks),
            )
        return original(name, module, **kwargs)

    names.pxla.UnloadedMeshExecutable.from_hlo = staticmethod(from_hlo)


def edit_cost_analysis(edit: Callable[[dict[str, float], str], dict[str, float]]) -> None:
    """`edit` takes a compiled computation's figures and its HLO text."""
    original = names.stages.Executable.cost_analysis

    @functools.wraps(original)
    def cost_analysis(self: Any) -> Any:
        return edit(dict(original(self)), self.as_text())

    names.stages.Executable.cost_analysis = cost_analysis
