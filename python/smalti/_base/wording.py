"""Formats times, sizes, source locations and tables for a terminal."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def seconds(value: float, digits: int = 3) -> str:
    if value == 0:
        return "0 s"
    value = float(f"{value:.{digits}g}")
    units = (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
    unit, size = next((each for each in units if value >= each[1]), units[-1])
    return f"{value / size:g} {unit}"


def size(count: float) -> str:
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))
    unit, each = next((each for each in units if count >= each[1]), units[-1])
    return f"{count / each:.4g} {unit}"


def share_of_vmem(used: int, limit: int) -> str:
    return f"{used / 2**20:.2f} of {limit / 2**20:.4g} MiB"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def settings(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value!r}" for name, value in config.items())


def file(name: str) -> str:
    path, here = Path(name), Path(os.path.realpath("."))
    return str(path.relative_to(here)) if path.is_relative_to(here) else path.name


def location(name: str, line: int) -> str:
    return f"{file(name)}:{line}" if name else "-"


def printable(text: str) -> str:
    """Escapes control characters, so that a name cannot break a table or drive the terminal."""
    return text if text.isprintable() else ascii(text)


def columns(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
