"""The arguments of a custom op, from the signature of the JAX function that it runs."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

_STATIC_TYPES = ("bool", "int", "float", "str")
_MOST_UNNAMED = 32  # An op's schema has no *args.
_Kind = inspect.Parameter

# Where a schema cannot express the function's default, passing None selects that default. These
# sentinels then stand for an explicit None.
_STATIC_NONES = {"int": -0x4E6F6E654E6F6E65, "float": -4.6e307 / 3, "str": "\x01None"}
_NONE_SHAPE = (0,) * 11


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

    @property
    def op_default(self) -> Any:
        """The function's default, if a schema can express it exactly. Otherwise None."""
        value = self.default
        if type(value).__name__ != self.type:
            return None
        if type(value) is int:
            return value if abs(value) < 2**63 else None
        if type(value) is float:
            return value if not value or sys.float_info.min < abs(value) < float("inf") else None
        if type(value) is str:
            return value if re.fullmatch(r"[\w .,+-]*", value, re.ASCII) else None
        return value if type(value) is bool else None

    @property
    def takes_none_as_default(self) -> bool:
        return not self.is_required and self.default is not None and self.op_default is None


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
    return ", ".join(f"{each.type}? {each.name}={each.op_default!r}" for each in arguments)


def explicit_none(name: str, type: str) -> Any:
    """What to give the op for a None that it would otherwise take as an argument left out."""
    if type == "Tensor":
        return torch.empty(_NONE_SHAPE, dtype=torch.bool, device="cpu")
    if type not in _STATIC_NONES:
        raise TypeError(f"`{name}` is a bool, and takes None only if its default is a bool or None")
    return _STATIC_NONES[type]


def _is_explicit_none(argument: Argument, value: Any) -> bool:
    if argument.is_tensor:
        return bool(value.shape == _NONE_SHAPE)
    return argument.takes_none_as_default and value == _STATIC_NONES.get(argument.type)


def call(function: Callable[..., Any], arguments: Sequence[Argument], values: Sequence[Any]) -> Any:
    """Calls the function with a value, or None, for each of the op's arguments."""
    positional: list[Any] = []
    named = {}
    count = 0  # Of the positional arguments, less the unused slots for *args.
    for argument, value in zip(arguments, values, strict=True):
        is_unused = value is None and argument.kind is _Kind.VAR_POSITIONAL
        if value is None:
            value = argument.default if argument.takes_none_as_default else None
        elif _is_explicit_none(argument, value):
            value = None
        if argument.kind is _Kind.KEYWORD_ONLY:
            named[argument.name] = value
        else:
            positional.append(value)
            count = count if is_unused else len(positional)
    return function(*positional[:count], **named)
