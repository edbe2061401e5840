"""Installs the emulation in JAX. Importing this module does not import JAX."""

import os
import sys
import threading
from collections.abc import Callable

from smalti import _native
from smalti._base.options import current_options

_lock = threading.RLock()
_has_started = False
_after_start: list[Callable[[], object]] = []


def start_interpreter() -> None:
    """Installs what a kernel needs to run on a CPU and report, without emulating a TPU."""
    global _has_started
    from smalti._emulation import async_dispatch, lowering

    with _lock:
        if not _has_started:
            async_dispatch.install()
            lowering.register_handler()
            for action in _after_start:
                action()
            _has_started = True


def interpreter_has_started() -> bool:
    return _has_started


def backend_has_started() -> bool:
    if not _has_started:
        return False
    from smalti._jax_compat import backends

    return backends.backend_has_started()


def after_interpreter_starts(action: Callable[[], object]) -> None:
    """Calls `action` once the interpreter has started, which may be now."""
    with _lock:
        if _has_started:
            action()
        else:
            _after_start.append(action)


def emulate_tpus() -> None:
    """Turns JAX's CPU devices into TPUs. Call it once, after JAX has been imported."""
    from smalti._emulation import aliased_arguments, deferred_fills, identity, lowering, program_hbm
    from smalti._emulation.xla_ops import (
        conversion,
        cost_analysis,
        division,
        dots,
        empty,
        tpu_only,
        transcendentals,
    )

    if not any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        _native.keep_freed_memory()
    identity.install()
    start_interpreter()
    lowering.install()
    program_hbm.install()
    dots.install()
    division.install()
    conversion.install()
    transcendentals.install()
    tpu_only.install()
    cost_analysis.install()
    empty.install()
    deferred_fills.install()
    aliased_arguments.install()
    current_options()  # Makes its JAX context now: that is not safe once JAX runs in threads.
    sys.modules["jax"].clear_caches()
