"""A file of known findings. They are known by the text of their lines, which may move."""

import ast
import dataclasses
import functools
import json
import linecache
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from smalti import _native
from smalti._base import outputs, wording
from smalti._report.report import Finding, Location, Report

VERSION = 1
REASON = "it is in the baseline"
_MOST_BYTES = 64 << 20
_MOST_SHOWN = 10


class Line(NamedTuple):
    file: str
    text: str
    copy: int = 0  # How many lines before it in its function have the same text.


@dataclasses.dataclass(frozen=True, order=True)
class Entry:
    kernel: str
    kind: str
    severity: str
    lines: tuple[Line, ...]
    names: tuple[str, ...]  # Those that the message quotes. Its wording may change with a release.
    message: str = dataclasses.field(compare=False)

    def covers(self, other: "Entry") -> bool:
        """Other inputs may bring only a part of a finding."""
        return (
            (self.kernel, self.kind) == (other.kernel, other.kind)
            and (self.severity == "error" or other.severity == "warning")
            and set(other.lines) <= set(self.lines)
            and bool(other.lines) == bool(self.lines)
            and set(other.names) <= set(self.names)
        )


def _portable(file: str, folder: Path) -> str:
    """A name that holds on another machine."""
    path = Path(file).resolve()
    if installed := re.search(r".*/(?:site|dist)-packages/(.+)", file):
        return installed[1]
    return str(path.relative_to(folder)) if path.is_relative_to(folder) else path.name


@functools.lru_cache(maxsize=64)
def _functions(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # A kernel in the dialect.
        return []
    found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return [range(node.lineno, (node.end_lineno or 0) + 1) for node in found]


def _code(file: str, line: int) -> str:
    """Without what a formatter or a reviewer might change."""
    return " ".join(re.sub(r"\s# .*", "", linecache.getline(file, line)).split())


def _line(at: Location, folder: Path) -> Line:
    text = _code(at.file, at.line)
    first = min((each.start for each in _functions(at.file) if at.line in each), default=1)
    copy = sum(_code(at.file, line) == text for line in range(first, at.line)) if text else 0
    return Line(_portable(at.file, folder), text, copy)


def _entry(finding: Finding, path: Path) -> Entry:
    # The last is the call site, and another caller makes no new fault.
    lines = {_line(at, path.resolve().parent) for at in finding.locations[:-1]}
    names = sorted(set(re.findall(r"`([^`]+)`", finding.message)))
    key = (finding.kernel, finding.kind, finding.severity)
    return Entry(*key, tuple(sorted(lines)), tuple(names), finding.message)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not a string")
    return value


def _from_json(data: dict[str, Any]) -> Entry:
    lines = (
        Line(_text(at["file"]), _text(at["text"]), int(at.get("copy", 0))) for at in data["lines"]
    )
    key = (_text(data[name]) for name in ("kernel", "kind", "severity"))
    kernel, kind, severity = key
    return Entry(
        kernel,
        kind,
        severity,
        tuple(lines),
        tuple(map(_text, data["names"])),
        _text(data["message"]),
    )


@functools.cache
def read(path: Path) -> Sequence[Entry]:
    """Raises OSError or ValueError. The file is read once, since this run may replace it."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is larger than {wording.size(_MOST_BYTES)}")
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or "known" not in data:
            raise ValueError("it is not a baseline; --write-baseline makes one")
        if data["version"] != VERSION:
            raise ValueError(
                f"it is of version {data['version']!r}, and this Smalti reads {VERSION}"
            )
        return [_from_json(each) for each in data["known"]]
    except OSError as error:
        raise type(error)(f"cannot read the baseline {path}: {error.strerror}") from None
    except (
        AttributeError,
        KeyError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        why = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read the baseline {path}: {why}") from None


def has_kernel(path: Path | None, kernel: str) -> bool:
    return path is not None and any(entry.kernel == kernel for entry in read(path))


def has(path: Path, finding: Finding) -> bool:
    if not has_kernel(path, finding.kernel):
        return False
    found = _entry(finding, path)
    return any(entry.covers(found) for entry in read(path))


def _in_baseline(report: Report) -> list[Finding]:
    return [each.finding for each in report.accepted if each.reason == REASON]


def can_hold(finding: Finding) -> bool:
    """An error that was raised even so will be raised again."""
    return _native.can_be_accepted(finding.kind) and not finding._was_raised


def write(path: Path, report: Report) -> int:
    """Returns the number of entries."""
    findings = [*filter(can_hold, report.findings), *_in_baseline(report)]
    # Sorted by message too, so that the order of the tests does not choose among repeats.
    entries = sorted((_entry(each, path) for each in findings), key=lambda x: (x, x.message))
    known = [
        vars(entry) | {"lines": [line._asdict() for line in entry.lines]}
        for entry in dict.fromkeys(entries)
    ]
    outputs.write_text(path, json.dumps({"version": VERSION, "known": known}, indent=2) + "\n")
    return len(known)


def describe_unused(path: Path, report: Report) -> Iterable[str]:
    found = {_entry(each, path) for each in _in_baseline(report)}
    unused = [entry for entry in read(path) if not any(map(entry.covers, found))]
    if unused:
        entries = "1 entry" if len(unused) == 1 else f"{len(unused)} entries"
        yield f"{entries} of the baseline no longer occurred; --write-baseline drops such entries"
    for entry in unused[:_MOST_SHOWN]:
        yield wording.printable(f"  {entry.kind} in `{entry.kernel}`: {entry.message}")
    if len(unused) > _MOST_SHOWN:
        yield f"  and {len(unused) - _MOST_SHOWN} more"
