"""Hooks on running computations, and on reading their results."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax

from smalti._jax_compat import names
from smalti._tpu_call import DTYPES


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
    names._need("pallas.mosaic.interpret.interpret_pallas_call", "races").races = races
