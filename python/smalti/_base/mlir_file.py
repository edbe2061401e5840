"""A kernel that is written in the dialect: its text, its signature and its export."""

import codecs
import dataclasses
import os
from pathlib import Path
from typing import Self

from smalti import _native
from smalti._base.tpu_call import TpuCall

_BYTECODE = b"ML\xefR"


@dataclasses.dataclass(frozen=True)
class MlirKernel:
    text: str = dataclasses.field(repr=False)
    origin: str  # Its file, for messages.
    call: TpuCall = dataclasses.field(repr=False)  # With no module in its config.
    operand_names: tuple[str, ...] = dataclasses.field(repr=False)
    location: tuple[str, int, int] | None = dataclasses.field(repr=False)

    @classmethod
    def parse(cls, text: str, origin: str) -> Self:
        """Raises ValueError, with the line and column, unless the text is a valid kernel."""
        text = _as_utf8(text).removeprefix("\ufeff").replace("\r\n", "\n")
        origin = _as_utf8(origin)
        call = _native.describe_kernel(text, origin)
        if isinstance(call, _native.SourceError):
            raise _error(call, text, origin)
        names = tuple(operand.name for operand in call.operands)
        location = next(((at.file, at.line, at.column) for at in call.call_site), None)
        return cls(text, origin, TpuCall.of(call), names, location)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        data = Path(path).read_bytes()
        if data.startswith(_BYTECODE):
            raise ValueError(f"{path} is MLIR bytecode; smalti-opt prints it as text")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8", errors="replace")
        return cls.parse(text, os.path.abspath(path))

    def export(self, version: int) -> TpuCall:
        """As Mosaic of that version, or of the newest that Smalti writes."""
        call = _native.export_mosaic(self.text, self.origin, version, True)
        if isinstance(call, _native.SourceError):
            raise _error(call, self.text, self.origin)
        return TpuCall.of(call)


def _as_utf8(text: str) -> str:
    return text.encode(errors="replace").decode()


def _error(error: _native.SourceError, text: str, origin: str) -> ValueError:
    if not error.frames:
        return ValueError(f"{origin}: {error.message}")
    at = error.frames[0]
    message = f"{at.file}:{at.line}:{at.column}: {error.message}"
    lines = text.split("\n")
    if at.file == origin and 1 <= at.line <= len(lines):
        line = lines[at.line - 1]
        before = line.encode()[: max(at.column - 1, 0)].decode(errors="ignore")
        message += f"\n  {line.expandtabs()}\n  {' ' * len(before.expandtabs())}^"
    return ValueError(message)
