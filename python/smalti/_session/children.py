"""Gives Python's child processes this one's options, and brings their findings back.

The parent has a private folder, which an environment variable names. It holds the options in force,
and a log to which every descendant appends. A child writes before its kernel's call returns, so
nothing is lost if it is killed, and a worker that outlives a test still reports to the right one.
"""

import dataclasses
import os
import pickle
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from smalti import _native
from smalti._base import launch
from smalti._base.options import Options
from smalti._report import coverage, report
from smalti._report.report import Report


class _News(NamedTuple):
    findings: list[tuple[_native.Finding, str, int]]  # With the chip and the device.
    calls: list[tuple[str, str, int]]
    verdicts: Report
    counts: coverage.Counts


class Parent:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="smalti-"))
        self._pid = os.getpid()
        self._log = os.open(self.folder / "log", os.O_RDONLY | os.O_CREAT)
        self._unread = b""
        self._lock = threading.RLock()

    def publish(self, options: Options) -> None:
        """A file, because the children of a fork server all have the environment of its start."""
        for_child = dataclasses.replace(options, break_at=(), profile=None)
        draft = self.folder / "options.new"
        with self._lock:
            draft.write_bytes(pickle.dumps(for_child))
            draft.replace(self.folder / "options")
        os.environ[launch.PARENT_VARIABLE] = str(self.folder)

    def collect(self) -> None:
        """Records what the children have found since it was last called."""
        with self._lock:
            while more := os.read(self._log, 1 << 24):
                self._unread += more
            unread = memoryview(self._unread)
            while len(unread) >= (end := 8 + int.from_bytes(unread[:8])):
                _record(pickle.loads(unread[8:end]))
                unread = unread[end:]
            self._unread = bytes(unread)

    def close(self) -> None:
        if os.getpid() == self._pid:
            os.environ.pop(launch.PARENT_VARIABLE, None)
            shutil.rmtree(self.folder, ignore_errors=True)


def _record(news: _News) -> None:
    for finding, tpu, device in news.findings:
        # With another text, it stays unseen when a future that nobody reads gets its exception.
        finding.add_note("this happened in a child process")
        _native.record_unseen(finding, tpu, device)
    for kernel in news.calls:
        _native.count_calls(*kernel)
    report.add_verdicts(news.verdicts)
    coverage.add(news.counts)


def parents_folder() -> Path | None:
    name = os.environ.get(launch.PARENT_VARIABLE)
    return Path(name) if name else None


def parents_options(folder: Path) -> Options | None:
    """None if the parent has ended, or does not want its children emulated."""
    try:
        options: Options = pickle.loads((folder / "options").read_bytes())
    except FileNotFoundError:
        return None
    return None if options.plain_children else options


def is_of_multiprocessing() -> bool:
    """Such a child runs its parent's main module again, with any call of `smalti.enable`."""
    return any(word.startswith("from multiprocessing.") for word in sys.orig_argv)


def forward(folder: Path) -> bool:
    """Passes on what has happened since it was last called. False if the parent has ended."""
    entries, kernels = _native.take_news()
    news = _News(
        [(entry.finding, entry.tpu, entry.device) for entry in entries],
        [(kernel.name, kernel.tpu, kernel.calls) for kernel in kernels],
        report.take_verdicts(),
        coverage.take(),
    )
    data = pickle.dumps(news)
    try:
        log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return False
    try:
        os.write(log, len(data).to_bytes(8) + data)  # In one piece, since others append too.
    finally:
        os.close(log)
    return True
