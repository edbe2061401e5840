"""The arguments of a custom op, from the signature of the JAX function that it runs."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

_STATIC_TYPES = ("bool", "int", "float", "str")
_MOST_UNNAMED = 32  # An op's schema has no *args.
_Kind = inspect.Parameter


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    type: str  # As a schema spells it.
    kind: Any  # Of the function's parameter.
    default: Any

    @property
    def is_tensor(self) -> bool:
        return self.type == "Tensor"

    @property
    def is_required(self) -> bool:
        return self.default is _Kind.empty


def _type_of(parameter: inspect.Parameter) -> str:
    annotation = getattr(parameter.annotation, "__name__", "")
    if annotation not in _STATIC_TYPES:  # Perhaps a string, or a union with None.
        annotation = re.sub(r"typing\.|Optional|None|[][| ]", "", str(parameter.annotation))
    by_default = type(parameter.default).__name__
    return next((name for name in (annotation, by_default) if name in _STATIC_TYPES), "Tensor")


def arguments_of(function: Callable[..., Any]) -> list[Argument]:
    arguments = []
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is _Kind.VAR_POSITIONAL:
            names = (f"{name}_{i}" for i in range(_MOST_UNNAMED))
            arguments += [Argument(n, "Tensor", each.kind, None) for n in names]
        elif each.kind is not _Kind.VAR_KEYWORD:
            arguments.append(Argument(name, _type_of(each), each.kind, each.default))
    return arguments


def spelled(arguments: Sequence[Argument]) -> str:
    """None stands for an argument that is left out, so the function's own defaults hold."""
    return ", ".join(f"{argument.type}? {argument.name}=None" for argument in arguments)


def call(function: Callable[..., Any], arguments: Sequence[Argument], values: Sequence[Any]) -> Any:
    """Calls the function with a value, or None, for each of the op's arguments."""
    positional: list[Any] = []
    named = {}
    for argument, value in zip(arguments, values, strict=True):
        if value is None and not argument.is_required:
            value = argument.default
        if argument.kind is _Kind.KEYWORD_ONLY:
            named[argument.name] = value
        else:
            positional.append(value)
    unnamed = sum(argument.kind is _Kind.VAR_POSITIONAL for argument in arguments)
    for _ in range(unnamed):
        if positional[-1] is None:
            positional.pop()
    return function(*positional, **named)
