"""Checks before a run that an output can be written, and would not replace an unrelated file."""

import contextlib
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_HEADER_BYTES = 4096


class Format(NamedTuple):
    noun: str
    suffixes: tuple[str, ...]
    header: bytes  # A pattern for the start of such a file.


REPORT = Format("report", (".json",), rb'\s*\{\s*"version":\s*\d+,\s*"findings":')
BASELINE = Format("baseline", (".json",), rb'\s*\{\s*"version":\s*\d+,\s*"known":')
SARIF = Format("SARIF log", (".sarif", ".json"), rb'\s*\{\s*"\$schema":\s*"[^"]*sarif')
COVERAGE = Format("coverage file", (".info", ".lcov"), rb"TN:")
TRACE = Format("trace", (".json",), rb'\{"displayTimeUnit":.*"Smalti\'s timing model')
PAGE = Format("profile page", (".html", ".htm"), rb"<!doctype html>.*<title>Smalti profile<")
RECORDING = Format("recording", (".zip",), rb"PK\x03\x04.{26}(0/kernel\.mlir|recording\.json)")


def is_stream(path: Path) -> bool:
    """Whether `path` is something like /dev/stdout, which can only be appended to."""
    return path.parent in _STREAM_FOLDERS or path.is_fifo() or path.is_char_device()


def prepare_file(path: Path, kind: Format, program: Iterable[str] = ()) -> None:
    """Raises OSError now, rather than after a long run. `program` is its name and arguments."""
    with explaining(f"the {kind.noun}", path):
        if path.is_dir():
            raise OSError("it is a folder")
        if not path.exists():
            _make_writable_folder(path.parent)
        elif not os.access(path, os.W_OK):
            raise OSError("it is read-only")
        elif not is_stream(path):
            _check_replaceable(path.resolve(), kind, program)


def write_text(path: Path, text: str) -> None:
    """Renames it into place, so that a process that is killed leaves a whole file."""
    if is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(text)
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def prepare_dump(folder: Path) -> None:
    """Raises OSError."""
    with explaining("the kernels", folder):
        _make_writable_folder(folder)


@contextlib.contextmanager
def explaining(what: str, path: Path) -> Iterator[None]:
    """Makes an OSError name the user's path, and not a temporary file."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {what} to {path}: {error.strerror or error}") from None


def _make_writable_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder.name} is not a folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # For root, os.access says yes even to /proc.
    except OSError as error:
        raise type(error)(f"no file can be made in that folder ({error.strerror})") from None


def _check_replaceable(path: Path, kind: Format, program: Iterable[str]) -> None:
    """With its value forgotten, as in `--report train.py data`, an option names the program."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    suffix = path.suffix.lower()
    if re.match(kind.header, header, re.DOTALL) or (not header and suffix != ".py"):
        return
    if any(_names(word, path) for word in program):
        raise FileExistsError(f"the program is given that file, and it is not a {kind.noun}")
    # Python runs zip files too.
    if suffix not in kind.suffixes or zipfile.is_zipfile(path):
        raise FileExistsError(
            f"it would replace a file that is not a {kind.noun}. "
            f"Name a file of its own, such as out{kind.suffixes[0]}"
        )


def _names(word: str, path: Path) -> bool:
    """Whether the argument names that file, also as the value in `--config=FILE`."""
    names = (word, word.partition("=")[2])
    return any(os.path.exists(name) and path.samefile(name) for name in names)
