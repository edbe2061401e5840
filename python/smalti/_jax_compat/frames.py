"""Which of the user's lines an equation, an op or an error comes from."""

import contextlib
import functools
import inspect
import itertools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import jax

from smalti._jax_compat import names, pipelines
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


def _include(path: str) -> None:
    if names.sources.has("register_inclusion"):
        names.sources.register_inclusion(path)


def cite_library_kernels() -> None:
    """Counts the kernels that ship with JAX as the user's source."""
    _include(str(_JAX_FOLDER / "experimental" / "pallas" / "ops"))


@functools.cache
def hide_our_frames() -> None:
    our_folder = Path(__file__).parents[1]
    names.sources.register_exclusion(f"{our_folder}/")
    if names.tracebacks.has("register_exclusion"):
        names.tracebacks.register_exclusion(str(our_folder))


def hide_frames_in(folder: Path, *, but: Path) -> None:
    names.sources.register_exclusion(f"{folder}/")
    _include(f"{but}/")


class _ForcedTraceback(threading.local):
    """The traceback that JAX is giving to every new equation, and the frame that set it."""

    at: tuple[Any, FrameType | None] = (None, None)


def cite_lines_within_rules() -> None:
    """Equations get their own lines when JAX calls the user's code to transform another equation.

    JAX would give them all that equation's line, as in the backward rule of a custom_vjp.
    """
    sources = names.sources
    if not (
        sources.has("SourceInfo.replace(traceback)", "user_context.traceback")
        and names.lib.has("xla_client.Traceback.get_traceback")
    ):
        return
    current, is_users, forced = sources.current, sources.is_user_filename, _ForcedTraceback()
    running_traceback = names.lib.xla_client.Traceback.get_traceback
    base: Any = sources.user_context

    class UserContext(base):  # type: ignore[misc]
        def __enter__(self) -> None:
            super().__enter__()
            self._outer, caller = forced.at, sys._getframe(1)
            # A traceback that the user's own jaxpr interpreter sets is deliberate, and stays.
            if self.traceback is not None and not is_users(caller.f_code.co_filename):
                forced.at = (self.traceback, caller)

        def __exit__(self, *error: Any) -> None:
            forced.at = self._outer
            super().__exit__(*error)

    def has_entered_users_code(since: FrameType | None) -> bool:
        frame: FrameType | None = sys._getframe(2)
        found = False
        while frame is not None and frame is not since:
            found = found or is_users(frame.f_code.co_filename)
            frame = frame.f_back
        return found and frame is not None

    @functools.wraps(current)
    def current_or_running() -> Any:
        info, (given, since) = current(), forced.at
        if given is not None and info.traceback is given and has_entered_users_code(since):
            return info.replace(traceback=running_traceback())
        return info

    sources.user_context, sources.current = UserContext, current_or_running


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


def line_of(equation: Any) -> tuple[str, int] | None:
    return next(((at.file, at.line) for at in _user_frames(equation.source_info)), None)


def definition_of(jaxpr: Any) -> Frame | None:
    info = getattr(jaxpr, "jaxpr", jaxpr).debug_info
    if (
        info.func_filename
        and info.func_lineno
        and names.sources.is_user_filename(info.func_filename)
    ):
        return Frame(info.func_filename, info.func_lineno)
    return None


def keep_source_names(when: Callable[[], bool], leaves_marks: Callable[[], bool]) -> None:
    """Puts index maps' lines and scoped refs' names, which JAX leaves out, in the Mosaic module."""
    needed = ("_alloc_value", "_run_scoped_lowering_rule(jaxpr)", "lowering_rules")
    if not (
        names.mosaic.has(*needed, "lower_jaxpr_to_transform_func(jaxpr)")
        and names.primitives.has("run_scoped_p")
    ):
        return
    lower_map, allocate = names.mosaic.lower_jaxpr_to_transform_func, names.mosaic._alloc_value
    pending = threading.local()  # A scope allocates its refs in order, before it lowers its body.

    @functools.wraps(lower_map)
    def lower_map_at_its_line(jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        at = definition_of(jaxpr) if when() else None
        with ir.Location.file(at.file, at.line, 0) if at else contextlib.nullcontext():
            return lower_map(jaxpr, *args, **kwargs)

    def lower_scope(rule: Rule, ctx: Any, *args: Any, jaxpr: Any, **params: Any) -> Any:
        arg_names = list(jaxpr.debug_info.arg_names or ()) if when() else []
        arg_names = arg_names[len(arg_names) - len(jaxpr.invars) :]
        pending.allocations = iter(pipelines.allocations_in(jaxpr, arg_names))
        return rule(ctx, *args, jaxpr=jaxpr, **params)

    @functools.wraps(allocate)
    def allocate_by_name(*args: Any, **kwargs: Any) -> Any:
        name, marks = next(getattr(pending, "allocations", iter(())), ("", ()))
        here = ir.Location.current
        with ir.Location.name(name, here) if name else here:
            ref = allocate(*args, **kwargs)
        for mark in marks if leaves_marks() else ():
            ref.owner.attributes[f"smalti.{mark}"] = ir.UnitAttr.get()
        return ref

    names.mosaic.lower_jaxpr_to_transform_func = lower_map_at_its_line
    names.mosaic._alloc_value = allocate_by_name
    for rules in names.mosaic.lowering_rules.values():
        if rule := rules.get(names.primitives.run_scoped_p):
            rules[names.primitives.run_scoped_p] = functools.partial(lower_scope, rule)


def keep_parameter_names(when: Callable[[], bool]) -> None:
    """From 0.11 on, JAX itself names a kernel's arguments after its parameters."""
    if not names.mosaic.has("_lower_jaxpr_to_func_common(num_grid)"):
        return
    lower = names.mosaic._lower_jaxpr_to_func_common

    @functools.wraps(lower)
    def lower_with_names(jaxpr: Any, *, num_grid: int, **params: Any) -> Any:
        function = lower(jaxpr, num_grid=num_grid, **params)
        parameters = jaxpr.debug_info.arg_names if when() else None
        for ref, name in zip(list(function.arguments)[num_grid:], parameters or (), strict=False):
            ref.set_location(ir.Location.name(name, ref.location))
        return function

    names.mosaic._lower_jaxpr_to_func_common = lower_with_names


def _lower_each_equation_anew(when: Callable[[], bool]) -> None:
    """Before 0.12.2, ops from JAX's cache of lowerings keep the frames of their first use."""
    if not names.mosaic.has("_emit_pallas_lowering_rule_as_fun", "UncacheablePrimitiveError"):
        return
    emit = names.mosaic._emit_pallas_lowering_rule_as_fun

    @functools.wraps(emit)
    def emit_or_decline(*args: Any, **params: Any) -> Any:
        if when():
            raise names.mosaic.UncacheablePrimitiveError
        return emit(*args, **params)

    names.mosaic._emit_pallas_lowering_rule_as_fun = emit_or_decline


def keep_whole_stacks(when: Callable[[], bool]) -> None:
    """An equation's frames end at its loop, branch or jit. Breakpoints and coverage need more."""
    if not names.mlir.has("source_info_to_location"):
        return
    _lower_each_equation_anew(when)
    locate = names.mlir.source_info_to_location

    @functools.wraps(locate)
    def locate_within(ctx: Any, primitive: Any, name_stack: Any, traceback: Any) -> Any:
        own = locate(ctx, primitive, name_stack, traceback)
        if not when() or ir.Location.current is None:
            return own
        outer = names.sources.current()
        if _user_frames(outer.replace(traceback=traceback)) == _user_frames(outer):
            return ir.Location.current
        return ir.Location.callsite(own, [ir.Location.current])

    names.mlir.source_info_to_location = locate_within


def after_dropping_a_callback(action: Callable[[Frame | None], None]) -> None:
    """JAX lowers a jax.debug.callback within a TPU kernel to nothing. `action` gets its line."""
    if not (names.mosaic.has("lowering_rules") and names.debugging.is_whole()):
        return

    def lower(rule: Rule, *args: Any, **params: Any) -> Any:
        action(call_site())
        return rule(*args, **params)

    for rules in names.mosaic.lowering_rules.values():
        if rule := rules.get(names.debugging.debug_callback_p):
            rules[names.debugging.debug_callback_p] = functools.partial(lower, rule)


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
    if names.config.has("jax_mosaic_unzip_debug_locations"):
        return names.config.jax_mosaic_unzip_debug_locations(False)  # type: ignore[no-any-return]
    return contextlib.nullcontext()
