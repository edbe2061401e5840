"""Keeps the compiler's answers on disk, one file each. Any error is a cache miss."""

import contextlib
import dataclasses
import hashlib
import json
import os
import uuid
from pathlib import Path

from smalti._libtpu.tpu_compiler import Answer

VERSION = 1


def _path(key: str) -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(base) if os.path.isabs(base) else Path.home() / ".cache"
    return folder / "smalti" / "verdicts" / f"{key}.json"


def _checksum(key: str, fields: object) -> str:
    return hashlib.sha256(json.dumps([key, fields], sort_keys=True).encode()).hexdigest()


def read(key: str) -> Answer | None:
    # RuntimeError is for a user with no home, or JSON that nests too deeply.
    with contextlib.suppress(OSError, RuntimeError, ValueError, LookupError, TypeError):
        entry = json.loads(_path(key).read_bytes())
        if entry["version"] == VERSION and entry["checksum"] == _checksum(key, entry["answer"]):
            return Answer(
                **entry["answer"] | {"schedule": tuple(entry["answer"].get("schedule", ()))}
            )
    return None


def write(key: str, answer: Answer) -> None:
    fields = dataclasses.asdict(answer)
    if not answer.schedule:
        del fields["schedule"]
    entry = {"version": VERSION, "answer": fields, "checksum": _checksum(key, fields)}
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that another process reads all of it or none.
        draft = path.with_name(f".{uuid.uuid4().hex}")
        try:
            draft.write_text(json.dumps(entry) + "\n", encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
