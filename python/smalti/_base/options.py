"""The options: their defaults, their validation, and which are in force in each thread."""

import contextlib
import dataclasses
import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from smalti import _native
from smalti._base import chips

DEFAULT_TOLERANCE = 0.01  # Of `tune` and `compare`: a relative L2 distance.

_MAX_DEVICES = 16384
_MAX_THREADS = 1024


def whole_number(name: str, value: Any, least: int, most: int) -> int:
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
    """The choice that `word` names, ignoring case, spaces, hyphens and underscores."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).lower()

    return next((each for each in choices if bare(each) == bare(str(word))), None)


def _numerics(name: str, value: Any) -> str:
    if (mode := _choice(value, ("tpu", "rough", "exact"))) is None:
        raise ValueError(f"{name} must be 'tpu', 'rough' or 'exact', not {value!r}")
    return mode


def _checks(name: str, value: Any) -> int:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a string or a list of strings, not {value!r}")
    words = [value] if isinstance(value, str) else ["none", *map(str, value)]
    return _native.parse_checks(",".join(words))


def _lines(name: str, value: Any, check: Callable[[str], object]) -> tuple[str, ...]:
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{name} must be a string or a list of strings, not {value!r}")
    lines = tuple(" ".join(text.splitlines()) for text in texts)
    for line in lines:
        check(line)
    return lines


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "devices": functools.partial(whole_number, least=1, most=_MAX_DEVICES),
    "checks": _checks,
    "accept": functools.partial(_lines, check=_native.check_acceptance),
    "break_at": functools.partial(_lines, check=_native.check_breakpoint),
    "strict": _switch,
    "seed": functools.partial(whole_number, least=0, most=2**63 - 1),
    "timeout": _seconds,
    "numerics": _numerics,
    "threads": functools.partial(whole_number, least=1, most=_MAX_THREADS),
    "keep_interpret": _switch,
    "report": _path,
    "dump": _path,
    "keep_going": _switch,
    "baseline": _path,
    "write_baseline": _path,
    "sarif": _path,
    "coverage": _path,
    "time_limit": _seconds,
    "plain_children": _switch,
    "compile": _switch,
    "compile_timeout": functools.partial(whole_number, least=1, most=10**6),
}


@dataclasses.dataclass(frozen=True)
class Profiling:
    uses_compiler: bool = False
    trace: Path | None = None
    page: Path | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """Hashable, since it is part of JAX's cache keys."""

    chip: _native.Chip = dataclasses.field(default_factory=lambda: chips.parse("v6e")[0])
    devices: int | None = None  # None leaves it to JAX's own settings, whose default is 1.
    checks: int = dataclasses.field(default_factory=_native.default_checks)  # A bit for each kind.
    accept: tuple[str, ...] = ()
    break_at: tuple[str, ...] = ()
    strict: bool = False
    seed: int = 0
    timeout: float | None = None  # Each kind of wait has its own default.
    numerics: str = "tpu"
    threads: int | None = None  # None means all usable cores.
    keep_interpret: bool = False
    report: Path | None = None
    dump: Path | None = None
    keep_going: bool = False
    baseline: Path | None = None
    write_baseline: Path | None = None
    sarif: Path | None = None
    coverage: Path | None = None
    time_limit: float | None = None
    plain_children: bool = False
    compile: bool = False  # Whether the TPU compiler is asked about each kernel.
    compile_timeout: int = 600
    profile: Profiling | None = None

    def has_check(self, kind: str) -> bool:
        return bool(self.checks & _native.parse_checks(kind))

    def without_check(self, kind: str) -> "Options":
        return dataclasses.replace(self, checks=self.checks & ~_native.parse_checks(kind))

    def updated(self, tpu: str | None = None, **given: Any) -> "Options":
        """Applies values as users spell them, skipping None. Raises ValueError or TypeError."""
        changes = {n: _PARSERS[n](n, value) for n, value in given.items() if value is not None}
        if "accept" in changes:
            changes["accept"] = tuple(dict.fromkeys(self.accept + changes["accept"]))
        if "write_baseline" in changes:
            changes["keep_going"] = True
        if tpu is not None:
            if not isinstance(tpu, str):
                raise TypeError(f"tpu must be a string, not {tpu!r}")
            changes["chip"], devices = chips.parse(tpu)
            if devices is not None:
                if changes.get("devices", devices) != devices:
                    raise ValueError(f"{tpu} has {devices} devices, not {changes['devices']}")
                changes["devices"] = _PARSERS["devices"]("devices", devices)
        return dataclasses.replace(self, **changes)


_process_options = Options()


def process_options() -> Options:
    return _process_options


def set_process_options(options: Options) -> None:
    global _process_options
    _process_options = options


@functools.cache
def _override() -> Any:
    """A thread's own options, or None. JAX traces and lowers again when they change."""
    import jax

    return jax.make_user_context(None)


def current_options() -> Options:
    return _override().value or _process_options


@contextlib.contextmanager
def override_options(options: Options) -> Iterator[None]:
    with _override()(options):
        yield
