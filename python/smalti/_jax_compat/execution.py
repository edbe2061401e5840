"""Hooks on running computations, and on reading their results."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

from smalti._base.tpu_call import DTYPES
from smalti._jax_compat import names

# The offset of tp_flags in PyTypeObject, in Python 3.11.
_FLAGS_OFFSET = 21 * ctypes.sizeof(ctypes.c_void_p)
_HAVE_VECTORCALL = 1 << 11


def after_reading(check: Callable[[Any], None]) -> None:
    """Calls `check` with each array that the program has waited for or copied to the host."""
    array = names.array.ArrayImpl

    def checked(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def read(self: Any) -> Any:
            result = method(self)
            check(self)
            return result

        return read

    array.block_until_ready = checked(array.block_until_ready)
    array._value = property(checked(array._value.fget))
    wait: Callable[[Any], Any] = jax.block_until_ready

    # Given several arrays, JAX waits without calling their methods.
    @functools.wraps(wait)
    def block_until_ready(x: Any) -> Any:
        result = wait(x)
        for leaf in jax.tree.leaves(x):
            if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
                check(leaf)
        return result

    jax.block_until_ready = block_until_ready


def before_taking_shard(check: Callable[[Sequence[Any]], None]) -> None:
    """For an array that spans devices, calls `check` with the data of all its local shards.

    NumPy reads a shard's data by the buffer protocol, which cannot be patched.
    """
    array, shard = names.array.ArrayImpl, names.array.Shard
    data_of, data_at = shard.data.fget, array.addressable_data

    def linked(shards_of: Callable[[Any], Any]) -> property:
        def get(self: Any) -> Any:
            shards = shards_of(self)
            if len(self.sharding.device_set) > 1:
                siblings = self._arrays
                for each in shards:
                    each._smalti_siblings = siblings
            return shards

        return property(get)

    def data(self: Any) -> Any:
        if siblings := vars(self).get("_smalti_siblings"):
            check(siblings)
        return data_of(self)

    def addressable_data(self: Any, index: int) -> Any:
        result = data_at(self, index)
        if len(self.sharding.device_set) > 1:
            check(self._arrays)
        return result

    array.addressable_shards = linked(array.addressable_shards.fget)
    array.global_shards = linked(array.global_shards.fget)
    array.addressable_data = addressable_data
    shard.data = property(data)


def on_runtime_error(note: Callable[[str], None]) -> None:
    """Calls `note` with the text of each JaxRuntimeError that is made."""
    error_type: Any = jax.errors.JaxRuntimeError
    initialize = error_type.__init__

    def initialize_and_note(self: BaseException, *args: Any) -> None:
        initialize(self, *args)
        note(str(self))

    error_type.__init__ = initialize_and_note


def raise_runtime_errors_from_jit(when: Callable[[str], object]) -> None:
    """After a function's first call, jaxlib raises ValueError for a computation that fails at once.

    Those whose text `when` accepts become JaxRuntimeError, as on the first call.
    """
    jitted = names.lib._jax.PjitFunction
    call = jitted.__call__

    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return call(self, *args, **kwargs)
        except BaseException as error:
            try:
                is_converted = type(error) is ValueError and when(text := str(error))
            except KeyboardInterrupt as interrupt:  # The Ctrl-C that ended the computation.
                raise interrupt from None
            if not is_converted:
                # Leaves this frame out of the traceback.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
        raise jax.errors.JaxRuntimeError(text)

    jitted.__call__ = __call__
    if sys.version_info < (3, 12):
        # Later Pythons do this themselves. With the flag, a call would bypass `__call__`.
        flags = ctypes.c_ulong.from_address(id(jitted) + _FLAGS_OFFSET)
        assert flags.value == jitted.__flags__
        flags.value &= ~_HAVE_VECTORCALL


def is_debugging_nans() -> bool:
    return bool(names.config.debug_nans.value)


def wrap_eager_empty(run: Callable[..., Any]) -> None:
    """Outside jit, lax.empty calls `run` with JAX's own function and then its parameters."""
    names.lax.empty_p.impl = functools.partial(run, names.lax.empty_p.impl)


def edit_before_nan_check(edit: Callable[[Any], Any]) -> None:
    """jax_debug_nans searches what `edit` makes of each array."""
    original = names.dispatch._check_special

    @functools.wraps(original)
    def check(name: str, dtype: Any, buf: Any) -> None:
        original(name, dtype, edit(buf) if is_debugging_nans() else buf)

    names.dispatch._check_special = check


def drop_effect_tokens() -> None:
    """A failed computation's tokens would fail every later wait for effects."""
    names.dispatch.runtime_tokens.clear()


def call_back(ctx: Any, function: Callable[..., None], values: Sequence[Any]) -> None:
    """Emits a call of a Python function with the values, as arrays."""

    def aval(type_: Any) -> Any:
        element = str(type_.element_type)
        dtype = "u" * element.startswith("u") + DTYPES[element.removeprefix("u")]
        return jax.core.ShapedArray(tuple(type_.shape), jax.numpy.dtype(dtype))

    def traced(*arrays: Any) -> list[Any]:
        jax.debug.callback(function, *arrays)
        return []

    avals = [aval(value.type) for value in values]
    own = ctx.replace(avals_in=avals, avals_out=[], tokens_out=None)
    names.mlir.lower_fun(traced, multiple_results=True)(own, *values)


def outside_any_trace() -> contextlib.AbstractContextManager[None]:
    return names.core.eval_context()  # type: ignore[no-any-return]


def set_interpreter_races(races: Any) -> None:
    names.interpreter.races = races


def is_interpret_params(mode: Any) -> bool:
    return bool(mode) and isinstance(mode, names.interpret_params.InterpretParams)


def only_warns_of_races(params: Any) -> bool:
    """Before `on_race` existed, a race was only printed."""
    return not names.interpret_params.has("InterpretParams.on_race") or params.on_race == "warn"
