"""Lets Python's signal handlers run during a kernel, and stops the kernel if one raises.

Python runs a handler on the main thread, which may be inside the kernel or waiting for it. Then the
thread that watches the kernels runs it instead, and the main thread later gets only its outcome.
"""

import _signal  # type: ignore[import-not-found]
import dataclasses
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from smalti import _native

# The functions of `signal` look these up at each call, wherever they have been imported.
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_lock = threading.RLock()


@dataclasses.dataclass
class _EarlyRun:
    error: BaseException | None = None
    # Only the main thread can set a handler.
    settings: dict[int, Any] = dataclasses.field(default_factory=dict)


class _Running(threading.local):
    early: _EarlyRun | None = None


_running = _Running()


@dataclasses.dataclass
class _Handler:
    function: Callable[[int, FrameType | None], object]
    early: _EarlyRun | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        with _lock:
            is_new = _native.take_signal(number)
            early, self.early = self.early, None
        if early:
            for setting in early.settings.items():
                _set(*setting)
            if early.error:
                raise early.error
        try:
            if is_new or not early:
                self.function(number, frame)
        except BaseException:
            _native.interrupt_kernels()
            raise


def _unwrapped(handler: Any) -> Any:
    return handler.function if isinstance(handler, _Handler) else handler


def _set(number: int, handler: Any) -> Any:
    if _running.early:
        _running.early.settings[number] = handler
        return _unwrapped(_get_handler(number))
    is_own = callable(handler) and handler is not signal.default_int_handler
    previous = _set_handler(number, _Handler(handler) if is_own else handler)
    if is_own:
        _native.chain_signal_handler(number)
    elif number == signal.SIGINT:
        _native.chain_interrupt_handler()
    elif number == signal.SIGTERM:
        _native.catch_termination()
    return _unwrapped(previous)


def install() -> None:
    _signal.signal = _set
    _signal.getsignal = lambda number: _unwrapped(_get_handler(number))
    _native.catch_termination()
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            handler = _get_handler(number)
            if callable(handler) and handler is not signal.default_int_handler:
                _set(number, handler)


def run_early(number: int) -> None:
    """For a signal that the main thread has not handled."""
    with _lock:
        handler = _get_handler(number)
        if not (_native.take_signal(number) and isinstance(handler, _Handler)):
            return
        early = _running.early = handler.early = handler.early or _EarlyRun()
        function = early.settings.get(number, handler.function)
        try:
            if callable(function) and not early.error:
                function(number, sys._current_frames().get(threading.main_thread().ident or 0))
        except BaseException as error:
            early.error = error
            _native.interrupt_kernels()
        finally:
            _running.early = None
