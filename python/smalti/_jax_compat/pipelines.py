"""Keeps what `emit_pipeline` knows and Mosaic does not: its grid point, names and index maps.

JAX traces a pipeline as a loop of DMAs. An identity op in that loop carries the rest to the
lowering, which leaves marks for the importer, unless the module is for a real TPU.
"""

import ast
import contextvars
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.interpreters import mlir

from smalti._jax_compat import names
from smalti._jax_compat.stablehlo import ir

# The steps of the schedule that move a block, or wait for one. Each takes the window first.
_MOVES = ("initialize_step", "copy_in", "wait_in", "copy_out", "wait_out")


class Allocation(NamedTuple):
    name: str
    marks: tuple[str, ...] = ()  # Attributes of smalti.alloc.


@dataclasses.dataclass
class _Pipeline:
    parameters: Sequence[str]  # Of its body, from the first ref on.
    inputs: int
    allocations: dict[str, Allocation] = dataclasses.field(default_factory=dict)  # By their paths.

    def name_of(self, index: int) -> str:
        last = len(self.parameters) - 1
        if index >= last >= 0 and self.parameters[last].startswith("*"):
            return f"{self.parameters[last][1:]}[{index - last}]"
        return self.parameters[index] if index <= last else f"refs[{index}]"


_tracing: contextvars.ContextVar[_Pipeline | None] = contextvars.ContextVar("pipe", default=None)

# Takes a step's number and its point, and returns them.
_step_p = core.Primitive("smalti_pipeline_step")
_step_p.multiple_results = True
_step_p.def_impl(lambda *values, **_: values)
_step_p.def_abstract_eval(lambda *avals, **_: avals)
mlir.register_lowering(_step_p, lambda _, *values, **__: values)


def install(leaves_marks: Callable[[], bool]) -> None:
    pipeline = names.pipeline
    if not (pipeline.is_whole() and names.mosaic.has("lowering_rules")):
        return
    pipeline._emit_pipeline = _with_context(pipeline._emit_pipeline)
    pipeline._make_pipeline_allocations = _noting_names(pipeline._make_pipeline_allocations)
    scheduler, sync_copy = pipeline.Scheduler, pipeline.sync_copy
    scheduler.__init__ = _noting_the_step(scheduler.__init__)
    for move in _MOVES:
        setattr(scheduler, move, _at_the_index_map(getattr(scheduler, move)))
    pipeline.sync_copy = _at_the_index_map(sync_copy)

    def lower_step(_: Any, *values: Any, allocations: Any) -> Sequence[Any]:
        if leaves_marks() and (point := values[1:]):
            type_ = ir.VectorType.get([len(point)], point[0].type)
            mark = {"smalti.pipeline_step": ir.UnitAttr.get()}
            ir.Operation.create("vector.from_elements", [type_], point, mark)
        return values

    for rules in names.mosaic.lowering_rules.values():
        rules[_step_p] = lower_step


def _parameters_of(body: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(body).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        f"*{each.name}" if each.kind == each.VAR_POSITIONAL else each.name
        for each in parameters
        if each.kind < each.KEYWORD_ONLY
    ]


def _with_context(emit: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(emit)
    def emit_with_context(body: Callable[..., Any], **settings: Any) -> Any:
        run, parameters = emit(body, **settings), _parameters_of(body)
        if settings.get("_explicit_indices") and parameters and parameters[0][0] != "*":
            del parameters[0]
        specs = settings.get("in_specs", ())
        inputs = len(specs) if isinstance(specs, list | tuple) else 1

        @functools.wraps(run)
        def run_in_context(*refs: Any, **others: Any) -> Any:
            token = _tracing.set(_Pipeline(parameters, inputs))
            try:
                return run(*refs, **others)
            finally:
                _tracing.reset(token)

        return run_in_context

    return emit_with_context


def _is_window(value: Any) -> bool:
    return isinstance(value, names.pipeline.BufferedRefBase)


def _noting_names(allocate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(allocate)
    def allocate_and_note(*refs: Any, in_specs: Any = (), **settings: Any) -> Any:
        windows = allocate(*refs, in_specs=in_specs, **settings)
        if (pipeline := _tracing.get()) is None:
            return windows
        first = pipeline.inputs - len(in_specs)  # The author may have allocated the inputs.
        for path, window in jax.tree.leaves_with_path(windows, is_leaf=_is_window):
            name = pipeline.name_of(first + path[0].idx) + jax.tree_util.keystr(path[1:])
            for field, allocation in _allocations_of(window, name):
                pipeline.allocations[f"{jax.tree_util.keystr(path)}.{field}"] = allocation
        return windows

    return allocate_and_note


def _allocations_of(window: Any, name: str) -> Iterator[tuple[str, Allocation]]:
    role = "pipeline_output" if window.is_output else "pipeline_input"
    rank = len(getattr(window.window_ref, "shape", ()))
    has_slots = rank > 1 and not window.is_trivial_windowing
    yield "window_ref", Allocation(name, (role, "slots") if has_slots else (role,))
    yield "sem_recvs", Allocation(f"{name}.fetches", (role,))
    # Blocks that are placed by element may overlap on purpose.
    is_blocked = all(
        size is None or isinstance(size, int | names.pipeline.Blocked | names.pipeline.Squeezed)
        for size in window.spec.block_shape or ()
    )
    yield "sem_sends", Allocation(f"{name}.write_backs", (role,) if is_blocked else ())


def _noting_the_step(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def initialize_and_note(self: Any, step: Any, indices: Any, *args: Any, **kwargs: Any) -> None:
        pipeline = _tracing.get()
        if pipeline is None or not isinstance(step, jax.core.Tracer):
            return initialize(self, step, indices, *args, **kwargs)
        pairs = zip(indices, kwargs["grid_offsets"], strict=True)
        point = [jax.numpy.int32(index + offset) for index, offset in pairs]
        allocations = tuple(pipeline.allocations.items())
        # The op stays for as long as the step or its point is used.
        step, *point = _step_p.bind(step, *point, allocations=allocations)
        initialize(self, step, indices, *args, **kwargs)
        self.indices = tuple(
            noted if isinstance(index, jax.core.Tracer) else index
            for index, noted in zip(self.indices, point, strict=True)
        )
        return None

    return initialize_and_note


def _at_the_index_map(move: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(move)
    def move_at_its_line(*args: Any, **kwargs: Any) -> Any:
        window = next(filter(_is_window, args), None)
        index_map: Any = getattr(getattr(window, "spec", None), "index_map", None)
        while isinstance(index_map, functools.partial) or hasattr(index_map, "index_map"):
            index_map = getattr(index_map, "index_map", None) or index_map.func
        code = getattr(inspect.unwrap(index_map), "__code__", None) if index_map else None
        if code is None or not names.sources.is_user_filename(code.co_filename):
            return move(*args, **kwargs)
        return eval(_call_from(code, code.co_filename), {"run": lambda: move(*args, **kwargs)})

    return move_at_its_line


@functools.lru_cache(maxsize=256)
def _call_from(code: CodeType, file: str) -> CodeType:
    """`run()`, with the first line of `code` as its position. JAX cites the frames that run."""
    call = ast.parse("run()", mode="eval")
    line = code.co_firstlineno
    spans = [(a, b) for at, to, a, b in code.co_positions() if at == to == line and b]
    start, end = (min(a or 0 for a, _ in spans), max(b for _, b in spans)) if spans else (0, 0)
    for node in ast.walk(call.body):
        vars(node).update(lineno=line, end_lineno=line, col_offset=start, end_col_offset=end)
    return compile(call, file, "eval").replace(co_name=code.co_name)


def _first_step(jaxpr: Any) -> Any:
    for equation in jaxpr.eqns:
        if equation.primitive is _step_p:
            return equation
        for inner in core.jaxprs_in_params(equation.params):
            if found := _first_step(inner):
                return found
    return None


def allocations_in(scope: Any, arg_names: Sequence[str]) -> list[Allocation]:
    """What the author would call the refs of a `run_scoped`, which JAX gives those names."""
    known: Mapping[str, Allocation] = {}
    if any(name.endswith(".window_ref") for name in arg_names) and (step := _first_step(scope)):
        is_pipelines = not names.sources.is_user_filename(scope.debug_info.func_filename or "")
        known = dict(step.params["allocations"]) if is_pipelines else {}
    return [known.get(re.sub(r"^\w+", "", name), Allocation(name)) for name in arg_names]
