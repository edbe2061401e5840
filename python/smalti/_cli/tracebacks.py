"""Trims the traceback of an exception that ends the program."""

import os
import traceback
import types
from collections.abc import Iterator

from smalti import _native
from smalti._report.report import finding_of
from smalti._session import frameworks, session
from smalti._session.display import as_repeat

_RUNNERS = ("smalti", "runpy")
_INTERNAL_PACKAGES = (*_RUNNERS, "jax", "jaxlib", *frameworks.LIBRARIES)


def _entries_in(error: BaseException) -> list[_native.Entry]:
    words = (word for word in error.args if isinstance(word, str))
    return _native.mark_seen("\n".join(words).encode(errors="replace").decode())


def as_shown(error: BaseException) -> BaseException:
    """Shorter, if another process of the run has shown its findings in full."""
    entries = _entries_in(error)
    if not entries or [entry for entry in entries if session.display.is_first(entry)]:
        return error
    text = "\n".join(as_repeat(finding_of(entry)) for entry in entries)
    return RuntimeError(text).with_traceback(error.__traceback__)


def kinds_in(error: BaseException | None) -> set[str]:
    """The kinds of the findings that an exception carries."""
    if error is None:
        return set()
    kinds = {entry.finding.kind for entry in _entries_in(error)}
    if any(note.startswith("error[target-refusal]") for note in _notes(error)):
        kinds.add("target-refusal")
    return kinds


def tidy(error: BaseException) -> None:
    """Removes the runner's frames, and from a finding or an interrupt all library frames."""
    while error.__traceback__ and _package(error.__traceback__) in _RUNNERS:
        error.__traceback__ = error.__traceback__.tb_next
    if os.environ.get("JAX_TRACEBACK_FILTERING") == "off":
        return
    for link in _chain(error):
        if kinds_in(link) or isinstance(link, KeyboardInterrupt) or _is_mismatch(link):
            _hide_internal_frames(link)


def _is_mismatch(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and frames[-1].f_globals.get("__name__") == "smalti._mismatch.matching"


def _notes(error: BaseException) -> list[str]:
    return [str(note) for note in getattr(error, "__notes__", ())]


def _package(entry: types.TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _hide_internal_frames(error: BaseException) -> None:
    kept = []
    trace = error.__traceback__
    while trace is not None:
        if _package(trace) not in _INTERNAL_PACKAGES:
            kept.append(trace)
        trace = trace.tb_next
    for entry in reversed(kept):
        trace = types.TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = trace

    # JAX repeats an exception from lowering as its own cause, to show where the op was traced.
    if (cause := error.__cause__) and type(cause).__module__.startswith("jax."):
        error.__cause__ = cause.__cause__
    # These notes of JAX's and Python's are about how the exception came to be raised.
    noise = ("JAX_TRACEBACK_FILTERING", "Normalization failed")
    error.__notes__ = [note for note in _notes(error) if not any(n in note for n in noise)]
