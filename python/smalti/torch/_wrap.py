"""A JAX function as a PyTorch custom op, with a derivative."""

import functools
import inspect
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import torch

from smalti import _api
from smalti._session import session
from smalti.torch import _schema, _tensors


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a JAX function, Pallas kernels included, a `torch.library` custom op on CPU tensors.

    A parameter whose annotation or default is a bool, int, float or str is static, and the others
    take tensors. The function returns an array, or a tuple of them. Autograd uses `jax.vjp`. This
    enables Smalti, if nothing has yet.
    """
    if not callable(function):
        raise TypeError(f"wrap takes a JAX function, not {type(function).__name__}")
    if not session.is_enabled:
        _api.enable()
    return _Op(_Function(function))


def _as_array(tensor: torch.Tensor) -> Any:
    if tensor.device.type != "cpu":
        raise TypeError(f"a wrapped JAX function takes CPU tensors, and one is on {tensor.device}")
    data = _tensors.to_numpy(tensor)
    narrowed = data.astype(_abstract(tensor).dtype, copy=False)
    if narrowed.dtype != data.dtype and not np.array_equal(narrowed, data):
        raise OverflowError(f"a {tensor.dtype} tensor has values that JAX's {narrowed.dtype} lacks")
    return narrowed


def _abstract(tensor: torch.Tensor) -> jax.ShapeDtypeStruct:
    dtype = _tensors.jax_dtype(tensor.dtype)
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    # int64 is PyTorch's default, so it is narrowed where that loses nothing.
    if narrowed != dtype and dtype.kind not in "iu":
        raise TypeError(f"JAX would round a {tensor.dtype} tensor to {narrowed}; convert it first")
    # A kernel is made for its shapes, so `int` fixes those that torch.compile had left open.
    return jax.ShapeDtypeStruct(tuple(map(int, tensor.shape)), narrowed)


def _empty(abstract: jax.ShapeDtypeStruct) -> torch.Tensor:
    return torch.empty(abstract.shape, dtype=_tensors.torch_dtype(abstract.dtype), device="cpu")


class _Function:
    """The JAX side. `values` are the op's arguments, of which the last may be left out."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = getattr(getattr(function, "func", function), "__name__", "function")
        self.arguments = _schema.arguments_of(function)
        self._function = function
        self._forward = jax.jit(self._results, static_argnums=0)
        self._backward = jax.jit(self._gradients, static_argnums=(0, 2))

    def _results(self, statics: tuple[Any, ...], arrays: dict[int, Any]) -> list[Any]:
        values = [arrays.get(i, static) for i, static in enumerate(statics)]
        returned = _schema.call(self._function, self.arguments, values)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not results or not all(isinstance(result, jax.Array) for result in results):
            raise TypeError(
                f"`{self.name}` must return an array or a tuple of arrays, "
                f"not {jax.tree.structure(returned)}"
            )
        return results

    def _gradients(
        self,
        statics: tuple[Any, ...],
        arrays: dict[int, Any],
        wanted: tuple[int, ...],
        cotangents: list[Any],
    ) -> list[Any]:
        def of_wanted(*varied: Any) -> list[Any]:
            results = self._results(statics, arrays | dict(zip(wanted, varied, strict=True)))
            return [each for each in results if jax.numpy.issubdtype(each.dtype, np.inexact)]

        _, pull_back = jax.vjp(of_wanted, *(arrays[i] for i in wanted))
        # For complex numbers, PyTorch's gradient is the conjugate of JAX's.
        return [each.conj() for each in pull_back([each.conj() for each in cotangents])]

    def _split(self, values: Sequence[Any], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
        padded = [*values, *(each.op_default for each in self.arguments[len(values) :])]
        arrays = {i: convert(v) for i, v in enumerate(padded) if isinstance(v, torch.Tensor)}
        return tuple(None if i in arrays else value for i, value in enumerate(padded)), arrays

    def run(self, *values: Any) -> list[torch.Tensor]:
        return list(map(_tensors.to_torch, self._forward(*self._split(values, _as_array))))

    def run_fake(self, *values: Any) -> list[torch.Tensor]:
        return list(map(_empty, self._forward.eval_shape(*self._split(values, _abstract))))

    def pull_back(
        self, wanted: list[int], cotangents: list[torch.Tensor], *values: Any
    ) -> list[torch.Tensor]:
        statics, arrays = self._split(values, _as_array)
        gradients = self._backward(statics, arrays, tuple(wanted), [*map(_as_array, cotangents)])
        return list(map(_tensors.to_torch, gradients))


def _pull_back_fake(wanted: list[int], _: Any, *values: Any) -> list[torch.Tensor]:
    return [values[i].new_empty(values[i].shape) for i in wanted]


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.statics = [None if isinstance(value, torch.Tensor) else value for value in inputs]
    ctx.is_inexact = [each.is_floating_point() or each.is_complex() for each in output]
    ctx.save_for_backward(*(v if isinstance(v, torch.Tensor) else None for v in inputs))


def _differentiate(pull_back: Any, ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    values = [s if t is None else t for s, t in zip(ctx.statics, ctx.saved_tensors, strict=True)]
    wanted = [i for i, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
    inexact = [each for each, kept in zip(cotangents, ctx.is_inexact, strict=True) if kept]
    gradients = dict(zip(wanted, pull_back(wanted, inexact, *values), strict=True))
    return tuple(gradients.get(i) for i in range(len(ctx.needs_input_grad)))


class _Op(torch.library.CustomOpDef):  # type: ignore[misc]
    """Only a trace tells how many results there are, so the op itself returns a list."""

    def __init__(self, function: _Function) -> None:
        # torch.compile's caches outlive the process, and know an op by its name alone.
        stem = re.sub(r"\W", "", function.name, flags=re.ASCII)
        name = f"jax_{stem}_{uuid.uuid4().hex[:12]}"
        arguments = _schema.spelled(function.arguments)
        super().__init__("smalti", name, f"({arguments}) -> Tensor[]", function.run)
        self.register_kernel(None)(function.run)
        self.register_fake(function.run_fake)
        leading = "int[] _wanted, Tensor[] _cotangents" + ", " * bool(arguments)
        pull_back = torch.library.custom_op(
            f"smalti::{name}_backward",
            function.pull_back,
            mutates_args=(),
            schema=f"({leading}{arguments}) -> Tensor[]",
        )
        pull_back.register_fake(_pull_back_fake)
        differentiate = functools.partial(_differentiate, pull_back)
        self.register_autograd(differentiate, setup_context=_save_inputs)
        self._function_name = function.name
        self._types = {each.name: each.type for each in function.arguments}
        self._defaulted = [each.name for each in function.arguments if each.takes_none_as_default]
        self._unnamed = [
            each.name
            for each in function.arguments
            if each.kind is inspect.Parameter.VAR_POSITIONAL
        ]
        self._required = [each.name for each in function.arguments if each.is_required]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = list(self._types)[: len(args)]
        for name in self._required:
            if name not in names and name not in kwargs:
                raise TypeError(f"`{self._function_name}` needs its argument `{name}`")
        values = [self._prepared(names[i] if i < len(names) else "", v) for i, v in enumerate(args)]
        if names and values[-1] is None and names[-1] in self._unnamed:
            values[-1] = _schema.explicit_none(names[-1], "Tensor")  # Not an unused slot.
        results = self._opoverload(
            *values, **{name: self._prepared(name, value) for name, value in kwargs.items()}
        )
        return results[0] if len(results) == 1 else tuple(results)

    def _prepared(self, name: str, value: Any) -> Any:
        if value is None and name in self._defaulted:
            return _schema.explicit_none(name, self._types[name])
        is_number = isinstance(value, (bool, int, float))  # Dynamo 2.9 cannot trace a union.
        return torch.tensor(value) if is_number and self._types.get(name) == "Tensor" else value
