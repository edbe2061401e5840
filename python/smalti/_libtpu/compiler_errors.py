"""Reads libtpu's error messages: what kind of refusal, why, and at which of the user's lines."""

import dataclasses
import re
from collections.abc import Iterator

from smalti._base import wording

_STRING = r'"((?:[^"\\]|\\.)*)"'
_LOCATION = re.compile(_STRING + r"(?::(\d+)(?::(\d+)(?: to (\d*):(\d+))?)?)?")
_TOKEN = re.compile(_STRING + r"|[()]| at ")

# Boilerplate before or within the reason.
_NOISE = re.compile(
    r"^(?:[A-Z_]{4,}: )+"
    r"|Mosaic failed to compile TPU kernel(?: with MLIR module name `.*?` HLO name `.*?`)?: "
    r"|\bE\d{4}: \w+:\s*"
    r"|See https://\S+ for more details\."
    r"|Please report a bug at: \S+"
    r"|\b[A-Z]+_CHECK failure \([^)]*\) "
    r"|, #(?:xir|tpu)\.tiled<[^>]*>"
)
_SPACES = {"sflag": "semaphore memory"}
_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30}

SourceRange = tuple[str, int, int, int, int]  # The file, line, column, end line and end column.


@dataclasses.dataclass(frozen=True)
class Refusal:
    kind: str
    reason: str
    locations: tuple[SourceRange, ...] = ()  # The innermost first.
    help: str = ""
    vmem_bytes: int | None = None
    vmem_limit_bytes: int | None = None


def is_about_versions(text: str) -> bool:
    """Whether libtpu is older than the JAX that wrote the module, which is no verdict on it."""
    return bool(re.search(r"Unsupported version: expected <= \d+", text))


def is_about_the_kernel(text: str) -> bool:
    """Whether the error is deterministic, and so may be cached. Others may be the machine's."""
    return "Mosaic failed to compile" in text or _out_of_memory(text) is not None


def read(text: str) -> Refusal:
    if refusal := _out_of_memory(text):
        return refusal
    paragraph = re.split(r"\n\s*\n|at location: loc\(|=== Source Location Trace", text.strip())[0]
    reason = " ".join(_NOISE.sub("", paragraph).split())
    reason = re.sub(r": %\w+(:\d+)? = \".*", "", reason)  # An op, in the compiler's own terms.
    reason = re.sub(r"#(?:xir|tpu)\.memory_space<(\w+)[^>]*>", r"\1", reason)
    kind = "memory-limit" if text.startswith("RESOURCE_EXHAUSTED") else "target-refusal"
    return Refusal(
        kind, reason[:600] or "it gave no reason", tuple(dict.fromkeys(_locations(text)))
    )


def _size(text: str) -> int:
    return round(float(text[:-1]) * _UNITS[text[-1]])


def _out_of_memory(text: str) -> Refusal | None:
    amount = r"([\d.]+[BKMG])"
    space = re.search(r"(?:memory space |space=)(\w+)", text)
    if space is None:
        return None
    name = _SPACES.get(space[1], space[1].upper())
    help_text = "use smaller blocks or less scratch" if name == "VMEM" else ""
    if found := re.search(rf"Scoped allocation with size {amount} and limit {amount}", text):
        needed, limit = map(_size, found.groups())
        what, whose = "it", "its limit is"
        help_text += ", or raise vmem_limit_bytes" if help_text else ""
    elif found := re.search(r"Allocation \(size=(\d+)\) would exceed memory \(size=(\d+)\)", text):
        needed, limit = map(int, found.groups())
        tag = re.search(r"tag = '([^'.]+)", text)
        what, whose = f"the {tag[1]}" if tag else "one buffer", "the chip has"
    elif found := re.search(rf"Used {amount} of {amount}", text):
        needed, limit = map(_size, found.groups())
        what, whose = "it", "the chip has"
    else:
        return None
    reason = f"{what} needs {wording.size(needed)} of {name}, and {whose} {wording.size(limit)}"
    vmem = (needed, limit) if name == "VMEM" else (None, None)
    return Refusal("memory-limit", reason, (), help_text, *vmem)


def _locations(text: str) -> Iterator[SourceRange]:
    location = re.search(r"\bloc\((.*)", text)
    for found in _LOCATION.finditer(_true_traceback(location[1]) if location else ""):
        if found[2]:
            line, column, end_line, end_column = (int(n or 0) for n in found.groups()[1:])
            end = (end_line or line, end_column + 1) if end_column else (0, 0)
            yield _unescaped(found[1]), line, column + 1, *end  # Mosaic's columns count from 0.


def _true_traceback(location: str) -> str:
    """JAX lowers an op once and inlines it, so the callee has the lines of the op's first use."""
    inlined = re.match(rf'"(\w+):"\({_STRING}\(callsite\(', location)
    if not inlined or inlined[1] not in inlined[2].split("/")[:-1]:
        return location
    depth = 0
    for token in _TOKEN.finditer(location, inlined.end()):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == " at " and depth == 0:
            return location[token.end() :]
    return location


def _unescaped(string: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[2]

    return re.sub(rb"\\(?:([0-9A-F]{2})|(.))", byte, string.encode()).decode(errors="replace")
