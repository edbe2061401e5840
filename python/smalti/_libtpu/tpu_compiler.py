"""The TPU compiler, libtpu, in a child process that is kept for the next kernel."""

import atexit
import concurrent.futures
import contextlib
import dataclasses
import importlib.metadata
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any, Literal

from smalti import _native
from smalti._base import chips, launch
from smalti._base.tpu_call import TpuCall
from smalti._libtpu import schedule_dump

_CHIPS_PER_HOST = 4

INSTALL_LIBTPU = "pip install 'jax[tpu]'"  # JAX knows which libtpu goes with it.

_START_SECONDS = 300
_EXIT_SECONDS = 30
_CHILD_VARIABLES = {
    "TPU_SKIP_MDS_QUERY": "1",
    "JAX_PLATFORMS": "cpu",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "TPU_ACCELERATOR_TYPE": "v6e-1",  # Only libtpu's runtime cares which.
    "TPU_LOG_DIR": "disabled",
    "JAX_TRACEBACK_FILTERING": "off",
}


@dataclasses.dataclass(frozen=True)
class Question:
    call: TpuCall
    chip: str
    options: tuple[tuple[str, Any], ...] = ()  # As jax.jit's compiler_options.
    devices: int = 1
    wants_schedule: bool = False


@dataclasses.dataclass(frozen=True)
class Answer:
    # `unavailable` says nothing of the kernel: the compiler could not be run.
    outcome: Literal["accepted", "refused", "crashed", "timed-out", "unavailable"]
    text: str = ""
    vmem_bytes: int | None = None
    vmem_limit_bytes: int | None = None  # None is the chip's default.
    schedule: tuple[int, ...] = ()  # See schedule_dump.cycles.


def libtpu_version() -> str | None:
    """Identifies the installed libtpu without loading it. None if there is none."""
    with contextlib.suppress(KeyError, OSError):
        path = os.environ["TPU_LIBRARY_PATH"]
        file = os.stat(path)
        return f"{path} of {file.st_size} bytes, changed at {file.st_mtime_ns}"
    for package in ("libtpu", "libtpu-nightly"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(package)
    return None


def known_chips() -> list[str]:
    """Those that libtpu compiles for."""
    return [chip.name for chip in _native.chips() if chip.libtpu_family]


def check_available(chip: str) -> None:
    """Raises ValueError if the compiler cannot be asked about that chip."""
    if chip not in known_chips():
        raise ValueError(
            f"libtpu does not compile for TPU {chip}, only for {', '.join(known_chips())}; "
            "`smalti run` emulates it without the compiler"
        )
    if libtpu_version() is None:
        raise ValueError(
            f"the TPU compiler, libtpu, is not installed. Get it with `{INSTALL_LIBTPU}`; "
            "it needs Linux on x86-64, but no TPU"
        )


def topology(name: str, devices: int) -> tuple[str, dict[str, Any]]:
    """libtpu's name and settings for the smallest real slice with that many devices."""
    chip = chips.parse(name)[0]
    settings: dict[str, Any] = {"chip_config_name": "megacore"} if chip.cores_per_device > 1 else {}
    devices = max(1 << (devices - 1).bit_length(), chips.devices_per_chip(chip))
    if devices == chips.devices_per_chip(chip) and chip.has_one_chip_slice:
        settings["chips_per_host_bounds"] = (1, 1, 1)
    else:
        devices = max(devices, _CHIPS_PER_HOST * chips.devices_per_chip(chip))
    shape = "x".join(map(str, chips.slice_shape(chip, devices)))
    return f"{chip.libtpu_family}:{shape}", settings


def init_args() -> str:
    """The flags that the program has set for libtpu, which reads them once."""
    return os.environ.get("LIBTPU_INIT_ARGS", "")


def _environment(dumps: str = "") -> dict[str, str]:
    # The program's settings for JAX and XLA are about the CPU, and its TPU_* about the emulation.
    dropped = ("JAX_", "XLA_", "TPU_", "MEGASCALE_", launch.PARENT_VARIABLE)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) or name == "TPU_LIBRARY_PATH"
    }
    if dumps:
        kept["LIBTPU_INIT_ARGS"] = f"{init_args()} {schedule_dump.flags(dumps)}".strip()
    return kept | _CHILD_VARIABLES


class _Child:
    def __init__(self, *, dumps_schedules: bool) -> None:
        self.owner = os.getpid()
        self.dumps = tempfile.mkdtemp(prefix="smalti-") if dumps_schedules else ""
        self.init_args = init_args()
        self._is_ready = False
        self._log = tempfile.TemporaryFile(mode="a+b")  # noqa: SIM115 (`stop` closes it)
        self._pipe, far_end = multiprocessing.Pipe()
        started = concurrent.futures.Future[subprocess.Popen[bytes]]()
        with far_end:
            # Linux kills the child when the thread that started it ends, so it gets its own.
            threading.Thread(
                target=self._run, args=(far_end.fileno(), started), daemon=True
            ).start()
            self.process = started.result()

    def _run(self, pipe: int, started: concurrent.futures.Future[subprocess.Popen[bytes]]) -> None:
        try:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "smalti._libtpu.compiler_child",
                    str(pipe),
                    str(self.owner),
                    self.dumps,
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[pipe],
                env=_environment(self.dumps),
                start_new_session=True,  # Ctrl-C is for the program.
            )
        except OSError as error:
            started.set_exception(error)
            return
        started.set_result(process)
        process.wait()

    def ask(self, question: Question, seconds: float) -> Answer:
        if not self._is_ready:
            handshake = self._exchange(None, _START_SECONDS)
            if handshake.outcome != "accepted":
                return Answer("unavailable", f"libtpu did not start: {handshake.text}")
            self._is_ready = True
        self._log.truncate(0)
        return self._exchange(question, seconds)

    def _exchange(self, question: Question | None, seconds: float) -> Answer:
        try:
            self._pipe.send(question)
            if not self._pipe.poll(seconds):
                return Answer("timed-out", f"no answer within {seconds:g} s")
            answer: Answer = self._pipe.recv()
        except (EOFError, OSError):
            return Answer("crashed", self._describe_crash())
        return answer

    def _describe_crash(self) -> str:
        # The pipe closes before Python has finished, and a kill would hide the true cause.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        self.process.kill()  # In case it has only lost the pipe.
        status = self.process.wait()
        cause = f"exit status {status}"
        if status < 0:
            cause = signal.strsignal(-status) or f"signal {-status}"
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").strip()
        if fatal := re.search(r"^F\d{4} [^\]\n]*\] (.*)", log, re.MULTILINE):
            return f"{fatal[1][:400]} ({cause})"
        return f"{log.splitlines()[-1][:400]} ({cause})" if log and status >= 0 else cause

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._pipe.close()
        self._log.close()
        if self.dumps:
            shutil.rmtree(self.dumps, ignore_errors=True)

    def can_answer(self, question: Question) -> bool:
        has_flags = self.init_args == init_args() and bool(self.dumps) == question.wants_schedule
        return has_flags and self.process.returncode is None


_child: _Child | None = None
_lock = threading.RLock()


def ask(question: Question, seconds: float) -> Answer:
    """Compiles the call alone, and gives up after that long."""
    global _child
    with _lock:
        if _child and not _child.can_answer(question):
            stop()
        try:
            _child = _child or _Child(dumps_schedules=question.wants_schedule)
        except OSError as error:
            return Answer("unavailable", f"its process did not start: {error}")
        try:
            answer = _child.ask(question, seconds)
        except BaseException:
            stop()  # Its answer would be taken for the next question's.
            raise
        if answer.outcome not in ("accepted", "refused"):
            stop()
        return answer


@atexit.register
def stop() -> None:
    global _child
    child, _child = _child, None
    if child:
        child.stop()


def _reset_after_fork() -> None:
    global _child, _lock
    _child, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_reset_after_fork)
