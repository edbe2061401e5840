"""Which of the user's lines an equation, an op or an error comes from."""

import contextlib
import functools
import inspect
import itertools
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

import jax

from smalti._jax_compat import names
from smalti._jax_compat.lowering_rules import Rule
from smalti._jax_compat.stablehlo import ir

_JAX_FOLDER = Path(jax.__file__).parent


class Frame(NamedTuple):
    """Lines and columns count from 1, and 0 is unknown."""

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0


def cite_library_kernels() -> None:
    """Counts the kernels that ship with JAX as the user's source."""
    names.sources.register_inclusion(str(_JAX_FOLDER / "experimental" / "pallas" / "ops"))


@functools.cache
def hide_our_frames() -> None:
    our_folder = Path(__file__).parents[1]
    names.sources.register_exclusion(f"{our_folder}/")
    names.tracebacks.register_exclusion(str(our_folder))


def hide_frames_in(folder: Path, *, but: Path) -> None:
    names.sources.register_exclusion(f"{folder}/")
    names.sources.register_inclusion(f"{but}/")


def _user_frames(source_info: Any) -> list[Frame]:
    return [
        Frame(f.file_name, f.start_line, f.start_column + 1, f.end_line, f.end_column + 1)
        for f in names.sources.user_frames(source_info.traceback)
    ]


def _running_user_frames() -> Iterator[Frame]:
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if names.sources.is_user_filename(frame.f_code.co_filename):
            at = inspect.getframeinfo(frame, context=0).positions
            columns = (at.col_offset, at.end_col_offset) if at else (None, None)
            start, end = (0 if column is None else column + 1 for column in columns)
            yield Frame(frame.f_code.co_filename, line, start, (at and at.end_lineno) or 0, end)


def call_site() -> Frame | None:
    """Where the equation that is being lowered was written: outside JAX, if that is known."""
    frames = _user_frames(names.sources.current())
    outside = (frame for frame in frames if not Path(frame.file).is_relative_to(_JAX_FOLDER))
    # An equation's frames end at the nearest jit. If that is JAX's own, as in an eager call, the
    # user's line is the one that is running now.
    return next(itertools.chain(outside, frames, _running_user_frames()), None)


def definition_of(jaxpr: Any) -> Frame | None:
    info = getattr(jaxpr, "jaxpr", jaxpr).debug_info
    if (
        info.func_filename
        and info.func_lineno
        and names.sources.is_user_filename(info.func_filename)
    ):
        return Frame(info.func_filename, info.func_lineno)
    return None


def keep_authors_names(when: Callable[[], bool]) -> None:
    """Puts index maps' lines and scoped refs' names, which JAX leaves out, in the Mosaic module."""
    lower_map, allocate = names.mosaic.lower_jaxpr_to_transform_func, names.mosaic._alloc_value
    pending = threading.local()  # A scope allocates its refs in order, before it lowers its body.

    def lower_map_at_its_line(jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        at = definition_of(jaxpr) if when() else None
        with ir.Location.file(at.file, at.line, 0) if at else contextlib.nullcontext():
            return lower_map(jaxpr, *args, **kwargs)

    def lower_scope(rule: Rule, ctx: Any, *args: Any, jaxpr: Any, **params: Any) -> Any:
        arg_names = list(jaxpr.debug_info.arg_names or ()) if when() else []
        pending.names = iter(arg_names[len(arg_names) - len(jaxpr.invars) :])
        return rule(ctx, *args, jaxpr=jaxpr, **params)

    def allocate_by_name(*args: Any, **kwargs: Any) -> Any:
        name = next(getattr(pending, "names", iter(())), None)
        here = ir.Location.current
        with ir.Location.name(name, here) if name else here:
            return allocate(*args, **kwargs)

    names.mosaic.lower_jaxpr_to_transform_func = lower_map_at_its_line
    names.mosaic._alloc_value = allocate_by_name
    for rules in names.mosaic.lowering_rules.values():
        if rule := rules.get(names.primitives.run_scoped_p):
            rules[names.primitives.run_scoped_p] = functools.partial(lower_scope, rule)


def name_of(jaxpr: Any) -> str:
    return str(jaxpr.debug_info.func_name)


def _locals_named(name: str, trace: TracebackType | None) -> Iterator[Any]:
    """That variable's values in JAX's frames, the innermost first."""
    for frame, _ in reversed(list(traceback.walk_tb(trace))):
        if frame.f_globals.get("__name__", "").startswith("jax.") and name in frame.f_locals:
            yield frame.f_locals[name]


def refused_line(error: BaseException) -> Frame | None:
    """The user's line for the equation that JAX was lowering when it raised `error`."""
    for equation in _locals_named("eqn", error.__traceback__):
        if hasattr(equation, "source_info") and (frames := _user_frames(equation.source_info)):
            return frames[0]
    return None


def refused_block(error: BaseException) -> Frame | None:
    """The index map of the block that JAX was checking when it raised `error`."""
    for mapping in _locals_named("bm", error.__traceback__):
        if hasattr(mapping, "index_map_jaxpr"):
            return definition_of(mapping.index_map_jaxpr)
    return None


def keeping_source_lines() -> contextlib.AbstractContextManager[Any]:
    flag = getattr(names.config, "jax_mosaic_unzip_debug_locations", None)
    return contextlib.nullcontext() if flag is None else flag(False)
