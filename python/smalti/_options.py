"""The options: their values, their checks, and their flags for the command line and pytest."""

import contextlib
import dataclasses
import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from smalti import _chips, _native

_MAX_DEVICES = 16384
_MAX_THREADS = 1024

# Each option's keywords for argparse. One that is not given is None.
FLAGS: dict[str, dict[str, Any]] = {
    "tpu": {"metavar": "CHIP", "help": "v4, v5e, v5p, v6e (default), 7x, or a slice like v6e-8"},
    "devices": {"metavar": "N", "type": int, "help": "how many devices in all (default: 1)"},
    "checks": {
        "metavar": "LIST",
        "help": "all (default; all but nan), none, or kinds of finding with commas",
    },
    "accept": {
        "action": "append",
        "metavar": "FINDING",
        "help": "'KIND at FILE:LINE: REASON' or 'KIND in KERNEL: REASON' is known; repeatable",
    },
    "break_at": {
        "action": "append",
        "metavar": "FILE:LINE[@i,j]",
        "help": "open pdb before that line of a kernel, at that grid point; repeatable",
    },
    "strict": {"action": "store_true", "default": None, "help": "warnings fail too"},
    "seed": {"metavar": "S", "type": int, "help": "which legal interleaving to run (default: 0)"},
    "timeout": {
        "metavar": "SECONDS",
        "type": float,
        "help": "how long a kernel waits for a device that does not arrive (default: 60)",
    },
    "numerics": {"metavar": "MODE", "help": "tpu (default) rounds as a TPU does; exact is IEEE"},
    "threads": {"metavar": "N", "type": int, "help": "for each kernel (default: the usable cores)"},
    "keep_interpret": {
        "action": "store_true",
        "default": None,
        "help": "leave calls that ask for interpret=... to JAX",
    },
    "report": {"metavar": "FILE", "help": "write the findings and kernels as JSON"},
    "dump": {"metavar": "DIR", "help": "write each kernel as Smalti .mlir"},
}
# Those of `smalti compile` and `pytest --smalti-compile` alone.
COMPILE_FLAGS: dict[str, dict[str, Any]] = {
    "compile_timeout": {
        "metavar": "SECONDS",
        "type": int,
        "help": "how long the TPU compiler may take for one kernel (default: 600)",
    },
}


def flag_of(name: str, prefix: str = "--") -> str:
    return prefix + name.removesuffix("_at").replace("_", "-")  # `break` is a keyword.


@functools.cache
def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # A container's share, if it has a limit.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def _whole_number(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 < value <= 10**6:
        raise ValueError(f"{name} must be above 0 and at most {10**6} seconds, not {value}")
    return float(value)


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {value!r}")
    return Path(value).absolute()  # The program may change its directory.


def _choice(word: Any, choices: Iterable[str]) -> str | None:
    """The one that `word` spells, whatever its letter case, spaces, hyphens and underscores."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).lower()

    return next((each for each in choices if bare(each) == bare(str(word))), None)


def _numerics(name: str, value: Any) -> str:
    if (mode := _choice(value, ("tpu", "exact"))) is None:
        raise ValueError(f"{name} must be 'tpu' or 'exact', not {value!r}")
    return mode


@functools.cache
def _check_masks() -> dict[str, int]:
    masks = {"all": _native.default_checks(), "none": 0}
    return masks | {kind: 1 << bit for bit, kind in enumerate(_native.finding_kinds())}


def _checks(name: str, value: Any) -> int:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a string or a list of strings, not {value!r}")
    masks, mask = _check_masks(), 0
    for word in [w.strip() for w in value.split(",")] if isinstance(value, str) else value:
        if not isinstance(word, str) or (kind := _choice(word, masks)) is None:
            raise ValueError(f"there is no check called {word!r}; choose from {', '.join(masks)}")
        mask |= masks[kind]
    return mask


def _lines(name: str, value: Any, check: Callable[[str], object]) -> tuple[str, ...]:
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{name} must be a string or a list of strings, not {value!r}")
    lines = tuple(" ".join(text.splitlines()) for text in texts)
    for line in lines:
        check(line)
    return lines


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "devices": functools.partial(_whole_number, least=1, most=_MAX_DEVICES),
    "checks": _checks,
    "accept": functools.partial(_lines, check=_native.check_acceptance),
    "break_at": functools.partial(_lines, check=_native.line_of_breakpoint),
    "strict": _switch,
    "seed": functools.partial(_whole_number, least=0, most=2**63 - 1),
    "timeout": _seconds,
    "numerics": _numerics,
    "threads": functools.partial(_whole_number, least=1, most=_MAX_THREADS),
    "keep_interpret": _switch,
    "report": _path,
    "dump": _path,
    "compile": _switch,
    "compile_timeout": functools.partial(_whole_number, least=1, most=10**6),
}


@dataclasses.dataclass(frozen=True)
class Profiling:
    uses_compiler: bool = False
    trace: Path | None = None
    page: Path | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """Hashable, since it is part of JAX's cache keys."""

    chip: _native.Chip = dataclasses.field(default_factory=lambda: _chips.parse("v6e")[0])
    devices: int | None = None  # None leaves it to JAX's own settings, whose default is 1.
    checks: int = dataclasses.field(default_factory=_native.default_checks)
    accept: tuple[str, ...] = ()
    break_at: tuple[str, ...] = ()
    strict: bool = False
    seed: int = 0
    timeout: float | None = None  # Each kind of wait has its own default.
    numerics: str = "tpu"
    threads: int | None = None  # The usable cores.
    keep_interpret: bool = False
    report: Path | None = None
    dump: Path | None = None
    compile: bool = False  # Whether the TPU compiler is asked about each kernel.
    compile_timeout: int = 600
    profile: Profiling | None = None

    def has_check(self, kind: str) -> bool:
        return bool(self.checks & _check_masks()[kind])

    def without_check(self, kind: str) -> "Options":
        return dataclasses.replace(self, checks=self.checks & ~_check_masks()[kind])

    def updated(self, tpu: str | None = None, **given: Any) -> "Options":
        """Applies values as users spell them, skipping None. Raises ValueError or TypeError."""
        changes = {n: _PARSERS[n](n, value) for n, value in given.items() if value is not None}
        if "accept" in changes:
            changes["accept"] = tuple(dict.fromkeys(self.accept + changes["accept"]))
        if tpu is not None:
            if not isinstance(tpu, str):
                raise TypeError(f"tpu must be a string, not {tpu!r}")
            changes["chip"], devices = _chips.parse(tpu)
            if devices is not None:
                if changes.get("devices", devices) != devices:
                    raise ValueError(f"{tpu} has {devices} devices, not {changes['devices']}")
                changes["devices"] = _PARSERS["devices"]("devices", devices)
        return dataclasses.replace(self, **changes)


_process_wide = Options()


def process_wide() -> Options:
    return _process_wide


def set_process_wide(options: Options) -> None:
    global _process_wide
    _process_wide = options


@functools.cache
def _override() -> Any:
    """A thread's own options, or None. JAX traces and lowers again when they change."""
    import jax

    return jax.make_user_context(None)


def current() -> Options:
    return _override().value or _process_wide


@contextlib.contextmanager
def overridden(options: Options) -> Iterator[None]:
    with _override()(options):
        yield
