"""The functions that programs call."""

import contextlib
import os
from collections.abc import Iterable

from smalti import _options, _session
from smalti._report import Finding, Report


def enable(
    *,
    tpu: str | None = None,
    devices: int | None = None,
    checks: str | Iterable[str] | None = None,
    strict: bool | None = None,
    seed: int | None = None,
    numerics: str | None = None,
    threads: int | None = None,
    keep_interpret: bool | None = None,
    report: str | os.PathLike[str] | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> None:
    """Turns JAX's CPU devices into emulated TPUs for the rest of the process.

    The options are those of `smalti run`. One that is left out keeps its default, or its value if
    Smalti is already enabled. Call this before JAX first uses a device, unless JAX already has the
    right number of CPU devices.
    """
    changed = _options.process_wide().updated(
        tpu=tpu,
        devices=devices,
        checks=checks,
        strict=strict,
        seed=seed,
        numerics=numerics,
        threads=threads,
        keep_interpret=keep_interpret,
        report=report,
        dump=dump,
    )
    _session.start(changed)


def options(
    *,
    checks: str | Iterable[str] | None = None,
    seed: int | None = None,
    numerics: str | None = None,
    threads: int | None = None,
    keep_interpret: bool | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Changes options for this thread within a `with` block, also for functions already jitted."""
    return _session.scoped(
        checks=checks,
        seed=seed,
        numerics=numerics,
        threads=threads,
        keep_interpret=keep_interpret,
        dump=dump,
    )


def findings() -> list[Finding]:
    """Waits for the kernels that this thread has launched, and returns the findings so far.

    Under `pytest --smalti`, those are the present test's.
    """
    _session.settle()
    return Report.so_far().findings
