"""A function and its arguments, as the command line gives them."""

import argparse
import os
import re
import runpy
import sys
from collections.abc import Callable
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="ARRAY",
        help="the function's next argument: like 'bf16[1024,512]', or a .npy file",
    )


def argument(text: str) -> Any:
    import jax

    from smalti._report.recording import read_array

    if text.lower().endswith(".npy"):
        with open(text, "rb") as file:
            try:
                return read_array(file)
            except ValueError as error:
                raise ValueError(f"cannot read {text}: {error}") from error
    match = re.fullmatch(r"\s*(\w+)\s*\[([\d,\s]*)\]\s*", text)
    if not match:
        raise ValueError(
            f"{text!r} is neither an array's type, such as bf16[8,128], nor a .npy file"
        )
    kinds = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint"}
    name = re.sub(r"^(bf|f|i|u)(?=\d)", lambda short: kinds[short[0]], match[1].lower())
    try:
        dtype = jax.numpy.dtype(name)
    except TypeError:
        raise ValueError(f"there is no element type called {match[1]!r}") from None
    return jax.ShapeDtypeStruct(tuple(map(int, re.findall(r"\d+", match[2]))), dtype)


def split(text: str, example: str) -> tuple[str, str]:
    """FILE.py:NAME as its two parts."""
    file, _, name = text.rpartition(":")
    if not file:
        raise ValueError(f"{text!r} does not name a file and its {example} does")
    if not os.access(file, os.R_OK):
        raise ValueError(f"cannot open {file!r}")
    return file, name


def load(file: str) -> dict[str, Any]:
    """Runs the file, but not as the main program."""
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    return runpy.run_path(os.path.abspath(file), run_name="__smalti_tune__")


def named(names: dict[str, Any], name: str, file: str) -> Callable[..., Any]:
    if not callable(names.get(name)):
        raise ValueError(f"{file} has no function called {name!r}")
    return names[name]  # type: ignore[no-any-return]
