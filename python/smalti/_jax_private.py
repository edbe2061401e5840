"""Every use that Smalti makes of a private JAX name. Importing this module checks that they exist.

The other modules get small functions from here, and decide what to do with them.
"""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
import inspect
import itertools
import re
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

import jax

from smalti import _on_import
from smalti._tpu_call import DTYPES

SUPPORTED = "0.10.2, 0.11.0 and 0.12.1"

Rule = Callable[..., Any]  # A lowering rule: (context, *operands, **parameters) to results.
FfiValue = str | bool | int | Sequence[int]


def _need(module: str, *attributes: str) -> Any:
    """Returns the module jax._src.MODULE, which must have the (dotted) attributes."""
    name = missing = f"jax._src.{module}"
    try:
        found = importlib.import_module(name)
        for attribute in attributes:
            missing = f"{name}.{attribute}"
            functools.reduce(getattr, attribute.split("."), found)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"Smalti does not work with JAX {jax.__version__}, which lacks {missing}. "
            f"It is tested with JAX {SUPPORTED}."
        ) from error
    return found


_array = _need("array", "ArrayImpl._value", "ArrayImpl.block_until_ready")
_bridge = _need(
    "xla_bridge",
    "_backend_factories",
    "_get_backend_uncached",
    "backends",
    "backends_are_initialized",
    "get_tpu_library_path",
)
_cloud = _need("cloud_tpu_init", "running_in_cloud_tpu_vm")
_compiler = _need("compiler", "get_compile_options")
_conditionals = _need("lax.control_flow.conditionals", "cond_p", "platform_index_p")
_config = _need("config")
_core = _need("core", "auto_insert_reshard", "eval_context")
_custom_call = _need(
    "tpu_custom_call", "_tpu_custom_call_lowering", "get_ir_version", "tpu_custom_call_p"
)
_dispatch = _need("dispatch", "runtime_tokens.clear")
_distributed = _need(
    "distributed",
    "State.initialize",
    "_jax.make_gloo_tcp_collectives",
    "global_state",
)
_ffi = _need("ffi", "FfiEffect")
_lib = _need("lib", "tpu.register_dialect", "xla_client.CompileOptions")
_mlir = _need(
    "interpreters.mlir",
    "_lowerings",
    "_platform_specific_lowerings",
    "ModuleContext.add_keepalive",
    "broadcast_in_dim",
    "custom_call",
    "dtype_to_ir_type",
    "ir_constant",
    "_aval_to_ir_types",
    "lower_fun",
    "lower_with_sharding_in_types",
    "make_ir_context",
    "register_lowering",
)
_lax = _need("lax.lax", "empty_p")
_mosaic = _need(
    "pallas.mosaic.lowering", "_alloc_value", "lower_jaxpr_to_transform_func", "lowering_rules"
)
_mpmd = _need("pallas.mpmd", "_mpmd_map_tpu_lowering", "mpmd_map_p")
_pallas_call = _need("pallas.pallas_call", "pallas_call_p")
_pallas_core = _need("pallas.core", "get_interpret_effects")
_passes = _need("lib.mlir", "passmanager.PassManager").passmanager
_pxla = _need("interpreters.pxla", "MeshComputation.compile", "UnloadedMeshExecutable.from_hlo")
_primitives = _need("pallas.primitives", "run_scoped_p")
_registration = _need("pallas.mosaic.pallas_call_registration", "pallas_call_tpu_lowering_rule")
_sources = _need(
    "source_info_util",
    "current",
    "is_user_filename",
    "register_exclusion",
    "register_inclusion",
    "user_frames",
)
_stages = _need("stages", "Executable.cost_analysis")
_state = _need("state.primitives", "AbstractLinVal", "create_linear_p", "pin_p", "unpin_p")
_tracebacks = _need("traceback_util", "register_exclusion")

ir = _need("lib.mlir", "ir").ir
hlo = _need("lib.mlir.dialects", "hlo").hlo

_JAX_FOLDER = Path(jax.__file__).parent


# Backends


def backend_has_started() -> bool:
    return bool(_bridge.backends_are_initialized())


def default_client() -> Any:
    return _bridge._get_backend_uncached(None)


def use_cpu_for_tpu(before_start: Callable[[], None]) -> None:
    """Serves the CPU's client to whoever asks for the TPU's, and never loads libtpu."""
    backends, get_backend = _bridge.backends, _bridge._get_backend_uncached

    def start_backends() -> Any:
        if not backend_has_started():
            before_start()
        return backends()

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("Smalti emulates the TPU, and does not let JAX load libtpu")

    _bridge.backends = start_backends
    _bridge._get_backend_uncached = lambda platform=None: get_backend(
        "cpu" if platform in (None, "tpu") else platform
    )
    _bridge.get_tpu_library_path = refuse
    factories = _bridge._backend_factories
    factories["tpu"] = dataclasses.replace(factories["tpu"], factory=refuse)
    _cloud.running_in_cloud_tpu_vm = False


def read_xla_flags() -> None:
    """XLA keeps what XLA_FLAGS says when it first needs a default."""
    _ = _lib.xla_client.CompileOptions().executable_build_options.debug_options


def tell_test_harness_of_tpu() -> None:
    """JAX's own test utilities ask the client for its platform, and not a device."""

    def tell() -> None:
        _need("test_util").device_under_test = lambda: "tpu"

    _on_import.after_import("jax._src.test_util", tell)


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


@functools.cache
def _pinned_libtpu() -> tuple[int, ...] | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for requirement in importlib.metadata.requires("jax") or ():
            if pin := re.match(r"libtpu *==([\d.]+)", requirement):
                return _version(pin[1])
    return None


def assume_current_libtpu() -> None:
    """JAX's version gates see the libtpu that `pip install jax[tpu]` would give."""

    def is_at_least(version: str) -> bool:
        pinned = _pinned_libtpu()
        return pinned is None or pinned >= _version(version)

    for module in (_cloud, _custom_call, _mosaic):
        if hasattr(module, "is_libtpu_at_least"):
            module.is_libtpu_at_least = is_at_least


def on_compile(edit: Callable[[dict[str, Any], Any], dict[str, Any]]) -> None:
    """`edit` takes a computation's compiler options and devices, and returns the options to use."""
    original = _compiler.get_compile_options

    @functools.wraps(original)
    def get_compile_options(*args: Any, **kwargs: Any) -> Any:
        options = dict(kwargs.get("env_options_overrides") or {})
        kwargs["env_options_overrides"] = edit(options, kwargs.get("device_assignment"))
        return original(*args, **kwargs)

    _compiler.get_compile_options = get_compile_options


def attach_to_computation(ctx: Any, thing: Any) -> None:
    ctx.module_context.add_keepalive(thing)


def before_compiling(check: Callable[[Sequence[Any], Mapping[str, Any]], None]) -> None:
    """`check` takes all that is attached to a computation, and its compiler options."""
    original = _pxla.MeshComputation.compile

    @functools.wraps(original)
    def compile(self: Any, compiler_options: Any = None, **kwargs: Any) -> Any:
        options = dict(self._compiler_options_kvs) | dict(compiler_options or {})
        check(self.compile_args["keepalive"], options)
        return original(self, compiler_options, **kwargs)

    _pxla.MeshComputation.compile = compile


class Computation(NamedTuple):
    module: Any  # Other compilations may share it.
    attached: Sequence[Any]
    devices: Sequence[Any]  # In the mesh's order.
    options: dict[str, Any]


def edit_computations(edit: Callable[[Computation], Computation]) -> None:
    """`edit` may replace the module and the compiler options, just before XLA gets them."""
    original = _pxla.UnloadedMeshExecutable.from_hlo

    def from_hlo(name: str, module: Any, **kwargs: Any) -> Any:
        if devices := kwargs["device_list"]:
            options = dict(kwargs["compiler_options_kvs"])
            edited = edit(Computation(module, kwargs["keepalive"], tuple(devices), options))
            module, kwargs["compiler_options_kvs"] = edited.module, tuple(edited.options.items())
        return original(name, module, **kwargs)

    _pxla.UnloadedMeshExecutable.from_hlo = staticmethod(from_hlo)


def edit_cost_analysis(edit: Callable[[dict[str, float], str], dict[str, float]]) -> None:
    """`edit` takes a compiled computation's figures and its HLO text."""
    original = _stages.Executable.cost_analysis

    @functools.wraps(original)
    def cost_analysis(self: Any) -> Any:
        return edit(dict(original(self)), self.as_text())

    _stages.Executable.cost_analysis = cost_analysis


# Hosts


class Job(NamedTuple):
    client: Any  # Of the coordination service.
    coordinator: str
    host: int
    hosts: int


def job() -> Job | None:
    state = _distributed.global_state
    if state.client is None:
        return None
    return Job(state.client, state.coordinator_address, state.process_id, state.num_processes)


def wrap_job_start(initialize: Callable[..., None]) -> None:
    """`initialize` takes JAX's own function, and then the arguments that the program gave."""
    original = _distributed.State.initialize

    def wrapped(self: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(self, *args, **kwargs).arguments
        initialize(functools.partial(original, given.pop("self")), **given)

    _distributed.State.initialize = wrapped


def initialize_job() -> None:
    _distributed.global_state.initialize()


def keep_collectives_on_loopback() -> None:
    extension = _distributed._jax
    make = extension.make_gloo_tcp_collectives
    extension.make_gloo_tcp_collectives = functools.partial(make, hostname="127.0.0.1")


# Tracing


def side_effects() -> frozenset[Any]:
    """Keeps a call whose results are unused. A JAX without Smalti knows this effect too."""
    return frozenset({_ffi.FfiEffect()})


def varying_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """Within shard_map, has each array vary over the mesh axes that any of them varies over."""
    return _core.auto_insert_reshard(*arrays)  # type: ignore[no-any-return]


def array_varying_like(avals: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    if not avals:
        return jax.core.ShapedArray(shape, dtype)
    sharding = avals[0].sharding.update(spec=jax.P())
    return _core.ShapedArray(shape, dtype, sharding=sharding, manual_axis_type=avals[0].mat)


# Results


def after_reading(check: Callable[[Any], None]) -> None:
    """Calls `check` with each array that the program has waited for or copied to the host."""
    array = _array.ArrayImpl

    def checked(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def read(self: Any) -> Any:
            result = method(self)
            check(self)
            return result

        return read

    array.block_until_ready = checked(array.block_until_ready)
    array._value = property(checked(array._value.fget))


def drop_effect_tokens() -> None:
    """A failed computation's tokens would fail every later wait for effects."""
    _dispatch.runtime_tokens.clear()


def call_back(ctx: Any, function: Callable[..., None], values: Sequence[Any]) -> None:
    """Emits a call of a Python function with the values, as arrays."""

    def aval(type_: Any) -> Any:
        element = str(type_.element_type)
        dtype = "u" * element.startswith("u") + DTYPES[element.removeprefix("u")]
        return jax.core.ShapedArray(tuple(type_.shape), jax.numpy.dtype(dtype))

    def traced(*arrays: Any) -> list[Any]:
        jax.debug.callback(function, *arrays)
        return []

    avals = [aval(value.type) for value in values]
    own = ctx.replace(avals_in=avals, avals_out=[], tokens_out=None)
    _mlir.lower_fun(traced, multiple_results=True)(own, *values)


def outside_any_trace() -> contextlib.AbstractContextManager[None]:
    return _core.eval_context()  # type: ignore[no-any-return]


# Source lines


class Frame(NamedTuple):
    """Lines and columns count from 1, and 0 is unknown."""

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0


def cite_library_kernels() -> None:
    """Counts the kernels that ship with JAX as the user's source."""
    _sources.register_inclusion(str(_JAX_FOLDER / "experimental" / "pallas" / "ops"))


@functools.cache
def hide_our_frames() -> None:
    our_folder = Path(__file__).parent
    _sources.register_exclusion(f"{our_folder}/")
    _tracebacks.register_exclusion(str(our_folder))


def hide_frames_in(folder: Path, *, but: Path) -> None:
    _sources.register_exclusion(f"{folder}/")
    _sources.register_inclusion(f"{but}/")


def _user_frames(source_info: Any) -> list[Frame]:
    return [
        Frame(f.file_name, f.start_line, f.start_column + 1, f.end_line, f.end_column + 1)
        for f in _sources.user_frames(source_info.traceback)
    ]


def _running_user_frames() -> Iterator[Frame]:
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if _sources.is_user_filename(frame.f_code.co_filename):
            at = inspect.getframeinfo(frame, context=0).positions
            columns = (at.col_offset, at.end_col_offset) if at else (None, None)
            start, end = (0 if column is None else column + 1 for column in columns)
            yield Frame(frame.f_code.co_filename, line, start, (at and at.end_lineno) or 0, end)


def call_site() -> Frame | None:
    """Where the equation that is being lowered was written: outside JAX, if that is known."""
    frames = _user_frames(_sources.current())
    outside = (frame for frame in frames if not Path(frame.file).is_relative_to(_JAX_FOLDER))
    # An equation's frames end at the nearest jit. If that is JAX's own, as in an eager call, the
    # user's line is the one that is running now.
    return next(itertools.chain(outside, frames, _running_user_frames()), None)


def definition_of(jaxpr: Any) -> Frame | None:
    info = getattr(jaxpr, "jaxpr", jaxpr).debug_info
    if info.func_filename and info.func_lineno and _sources.is_user_filename(info.func_filename):
        return Frame(info.func_filename, info.func_lineno)
    return None


def keep_authors_names(when: Callable[[], bool]) -> None:
    """Puts index maps' lines and scoped refs' names, which JAX leaves out, in the Mosaic module."""
    lower_map, allocate = _mosaic.lower_jaxpr_to_transform_func, _mosaic._alloc_value
    pending = threading.local()  # A scope allocates its refs in order, before it lowers its body.

    def lower_map_at_its_line(jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        at = definition_of(jaxpr) if when() else None
        with ir.Location.file(at.file, at.line, 0) if at else contextlib.nullcontext():
            return lower_map(jaxpr, *args, **kwargs)

    def lower_scope(rule: Rule, ctx: Any, *args: Any, jaxpr: Any, **params: Any) -> Any:
        names = list(jaxpr.debug_info.arg_names or ()) if when() else []
        pending.names = iter(names[len(names) - len(jaxpr.invars) :])
        return rule(ctx, *args, jaxpr=jaxpr, **params)

    def allocate_by_name(*args: Any, **kwargs: Any) -> Any:
        name = next(getattr(pending, "names", iter(())), None)
        here = ir.Location.current
        with ir.Location.name(name, here) if name else here:
            return allocate(*args, **kwargs)

    _mosaic.lower_jaxpr_to_transform_func = lower_map_at_its_line
    _mosaic._alloc_value = allocate_by_name
    for rules in _mosaic.lowering_rules.values():
        if rule := rules.get(_primitives.run_scoped_p):
            rules[_primitives.run_scoped_p] = functools.partial(lower_scope, rule)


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


# Lowering

# Each primitive that holds a kernel, with the rule that lowers it for a TPU.
KERNEL_PRIMITIVES: Mapping[Any, Rule] = {
    _pallas_call.pallas_call_p: _registration.pallas_call_tpu_lowering_rule,
    _mpmd.mpmd_map_p: _mpmd._mpmd_map_tpu_lowering,
    _custom_call.tpu_custom_call_p: lambda *a, **k: _custom_call._tpu_custom_call_lowering(*a, **k),
}
EMPTY_PRIMITIVE = _lax.empty_p
PIN_PRIMITIVES = (_state.pin_p, _state.unpin_p)
NEW_PINNED_PRIMITIVE = _state.create_linear_p
# Each primitive behind lax.platform_dependent, with its parameter of platforms for each branch.
PLATFORM_PRIMITIVES: Mapping[Any, str] = {
    _conditionals.platform_index_p: "platforms",
    _conditionals.cond_p: "branches_platforms",
}


def override_cpu_lowering(primitive: Any, rule: Rule) -> None:
    """In modules for the CPU alone, calls `rule` with JAX's own rule and then its arguments."""
    for table in (_mlir._platform_specific_lowerings["cpu"], _mlir._lowerings):
        if primitive in table:
            break
    else:
        _mlir.register_lowering(primitive, functools.partial(rule, None), platform="cpu")
        return
    original = table[primitive].rule

    def choose(ctx: Any, *args: Any, **params: Any) -> Any:
        if tuple(ctx.module_context.platforms) == ("cpu",):
            return rule(original, ctx, *args, **params)
        return original(ctx, *args, **params)

    table[primitive] = dataclasses.replace(table[primitive], rule=choose)


def lower_pinned_buffers_as_arrays() -> None:
    """In modules for the CPU alone."""
    original = _mlir._aval_to_ir_types

    def types_of(module: Any, aval: Any) -> Any:
        if isinstance(aval, _state.AbstractLinVal) and tuple(module.platforms) == ("cpu",):
            aval = aval.inner_aval
        return original(module, aval)

    _mlir._aval_to_ir_types = types_of


def lowered(function: Callable[..., Any]) -> Rule:
    """The rule that traces a function with one result."""
    return _mlir.lower_fun(function, multiple_results=False)  # type: ignore[no-any-return]


def set_interpreter_races(races: Any) -> None:
    _need("pallas.mosaic.interpret.interpret_pallas_call", "races").races = races


def intercept_tpu_custom_call(rule: Rule) -> None:
    """Every TPU rule ends in one function. `rule` is called with it and then its arguments."""
    original = _custom_call._tpu_custom_call_lowering
    _custom_call._tpu_custom_call_lowering = functools.partial(rule, original)


def drop_interpreter_effects(when: Callable[[Any], bool]) -> None:
    """JAX's interpreter gives calls ordered effects, which the same call on a TPU lacks."""
    original = _pallas_core.get_interpret_effects
    _pallas_core.get_interpret_effects = lambda mode: set() if when(mode) else original(mode)


def is_for_gpu(parameter: Any) -> bool:
    """Whether a kernel's mesh, compiler parameters or interpret mode belong to a GPU back end."""
    return type(parameter).__module__.startswith(
        ("jax._src.pallas.triton", "jax._src.pallas.mosaic_gpu")
    )


def keeping_source_lines() -> contextlib.AbstractContextManager[Any]:
    flag = getattr(_config, "jax_mosaic_unzip_debug_locations", None)
    return contextlib.nullcontext() if flag is None else flag(False)


def has_turned_off_debug_checks() -> bool:
    """As opposed to leaving them at JAX's default, which is off too."""
    return _config.jax_pallas_enable_debug_checks.get_local() is False


def pass_tokens_through(ctx: Any) -> None:
    if ctx.tokens_out is None:
        ctx.set_tokens_out(ctx.tokens_in)


def device_count(ctx: Any) -> int:
    """How many devices run the computation that is being lowered."""
    axes = ctx.module_context.axis_context
    return int(axes.mesh.size if hasattr(axes, "mesh") else getattr(axes, "num_devices", 1))


def is_partitioned_by_xla(ctx: Any) -> bool:
    """Whether XLA may yet split the op among devices, unlike within a whole shard_map."""
    axes = ctx.module_context.axis_context
    if not hasattr(axes, "mesh"):
        return device_count(ctx) > 1
    manual = {*axes.manual_axes, *axes.mesh.manual_axes}
    return any(size > 1 and name not in manual for name, size in axes.mesh.shape.items())


def may_call_handlers(ctx: Any) -> bool:
    """XLA cannot partition a call of ours, and an exported module must run without Smalti."""
    return not is_partitioned_by_xla(ctx) and not ctx.module_context.lowering_parameters.for_export


def mosaic_has_logistic() -> bool:
    return hasattr(_mosaic.tpu, "logistic")


def convert(value: Any, to: Any) -> Any:
    """To another element type."""
    array = ir.RankedTensorType(value.type)
    if array.element_type == to:
        return value
    return hlo.convert(ir.RankedTensorType.get(array.shape, to), value)


def fixes_summation_order(dot_params: Mapping[str, Any]) -> bool:
    order = dot_params.get("reduction_order")
    return order is not None and bool(_need("lax.lax", "_is_ordered")._is_ordered(order))


def with_operand_types(ctx: Any, dtypes: Sequence[Any]) -> Any:
    avals = [aval.update(dtype=dtype) for aval, dtype in zip(ctx.avals_in, dtypes, strict=True)]
    return ctx.replace(avals_in=avals)


def element_type(dtype: Any) -> Any:
    return _mlir.dtype_to_ir_type(dtype)


def filled_with_bits(ctx: Any, bits: Any) -> Any:
    """The equation's one result, with the bits of a NumPy integer in every element."""
    (aval,) = ctx.avals_out
    scalar_type = ir.RankedTensorType.get([], element_type(aval.dtype))
    element = hlo.bitcast_convert(scalar_type, _mlir.ir_constant(bits))
    filled = _mlir.broadcast_in_dim(ctx, element, aval, broadcast_dimensions=[])
    return _mlir.lower_with_sharding_in_types(ctx, filled, aval)


def result_types(ctx: Any) -> list[Any]:
    return [ir.RankedTensorType.get(a.shape, element_type(a.dtype)) for a in ctx.avals_out]


def is_on_host(aval: Any) -> bool:
    return "host" in str(getattr(aval, "memory_space", "")).lower()


def holds_semaphores(aval: Any) -> bool:
    return bool(re.search(r"sem(aphore)?$", str(getattr(aval, "dtype", ""))))


class TriedCall(NamedTuple):
    result_types: list[Any]
    backend_config: str
    frontend_attributes: dict[str, str]


def _frontend_attributes(op: Any) -> dict[str, str]:
    key = "mhlo.frontend_attributes"
    frontend = ir.DictAttr(op.attributes[key]) if key in op.attributes else ()
    return {each.name: ir.StringAttr(each.attr).value for each in frontend}


def _calls_of(module: Any, target: str) -> list[Any]:
    calls = []

    def visit(op: Any) -> Any:
        is_call = op.name == "stablehlo.custom_call"
        if is_call and ir.StringAttr(op.attributes["call_target_name"]).value == target:
            calls.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return calls


def frontend_attributes_of(module: Any, target: str, *, is_nested: bool) -> list[dict[str, str]]:
    """Of each call of a handler; unless `is_nested`, only of those outside loops and branches."""
    calls = _calls_of(module, target)
    return [_frontend_attributes(op) for op in calls if is_nested or op.parent.name == "func.func"]


def try_tpu_custom_call(rule: Rule, ctx: Any, *args: Any, **params: Any) -> TriedCall:
    """Runs the rule for its checks and what it says of the call, and discards its ops."""
    scratch = ir.Module.create()
    try:
        with ir.InsertionPoint(scratch.body):
            types = [result.type for result in rule(ctx, *args, **params)]
        call = list(scratch.body.operations)[-1]
        config = ir.StringAttr(call.attributes["backend_config"]).value
        return TriedCall(types, config, _frontend_attributes(call))
    finally:
        for op in reversed(list(scratch.body.operations)):
            op.erase()


def _mosaic_context() -> Any:
    context = _mlir.make_ir_context()
    _lib.tpu.register_dialect(context)
    context.allow_unregistered_dialects = True
    return context


@functools.cache
def _newest_mosaic_version() -> int:
    with _mosaic_context(), ir.Location.unknown():
        module = ir.Module.create().operation
        _passes.PassManager.parse("builtin.module(mosaic-serde{serialize=true})").run(module)
        return int(ir.IntegerAttr(module.attributes["stable_mosaic.version"]).value)


def mosaic_version(ctx: Any | None) -> int:
    """The version that JAX would write here: an older one for jax.export or an old libtpu."""
    return int((ctx and _custom_call.get_ir_version(ctx)) or _newest_mosaic_version())


def mosaic_module(config: Any) -> bytes:
    return bytes(config.lowered_module_asm)


def mosaic_text(bytecode: bytes, *, locations: bool = True) -> str:
    """The module as generic text. Our MLIR cannot read all of a newer one's bytecode."""
    module = ir.Module.parse(bytecode, _mosaic_context())
    return str(
        module.operation.get_asm(
            print_generic_op_form=True, enable_debug_info=locations, assume_verified=True
        )
    )


def mosaic_name(bytecode: bytes) -> str:
    attributes = ir.Module.parse(bytecode, _mosaic_context()).operation.attributes
    return str(attributes["sym_name"].value) if "sym_name" in attributes else "kernel"


def backend_config(config: Any) -> str:
    """The custom call's JSON, less the module."""
    return str(dataclasses.replace(config, lowered_module_asm=b"").to_json().decode())


def memory_spaces(config: Any) -> tuple[dict[int, str], dict[int, str]]:
    """Where the call pins operands and results, by their index."""

    def named(spaces: Sequence[Any] | None) -> dict[int, str]:
        pinned = ((i, space) for i, space in enumerate(spaces or ()) if space is not None)
        return {i: space.name.lower().removesuffix("_mem") for i, space in pinned}

    return named(config.input_memory_spaces), named(config.output_memory_spaces)


def _row_major(array_type: Any) -> list[int]:
    return list(reversed(range(ir.RankedTensorType(array_type).rank)))


def _for_frontend(attributes: Mapping[str, str] | None) -> dict[str, Any]:
    entries = {key: ir.StringAttr.get(value) for key, value in (attributes or {}).items()}
    return {"mhlo.frontend_attributes": ir.DictAttr.get(entries)} if entries else {}


def _row_major_call(
    target: str, operands: Sequence[Any], result_types: Sequence[Any], **settings: Any
) -> list[Any]:
    call = _mlir.custom_call(
        target,
        operands=list(operands),
        result_types=list(result_types),
        operand_layouts=[_row_major(operand.type) for operand in operands],
        result_layouts=[_row_major(result_type) for result_type in result_types],
        **settings,
    )
    return list(call.results)


def tpu_custom_call(
    name: str,
    config: str,
    operands: Sequence[Any],
    result_types: Sequence[Any],
    *,
    aliases: Mapping[int, int],
    has_side_effect: bool,
    frontend_attributes: Mapping[str, str],
) -> list[Any]:
    """Emits the op that ends JAX's own TPU rules."""
    attributes = {"kernel_name": ir.StringAttr.get(name), **_for_frontend(frontend_attributes)}
    return _row_major_call(
        "tpu_custom_call",
        operands,
        result_types,
        backend_config=config,
        api_version=1,
        has_side_effect=has_side_effect,
        operand_output_aliases=dict(aliases),
        extra_attributes=attributes,
    )


def _ffi_attribute(value: FfiValue) -> Any:
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.DenseI64ArrayAttr.get([int(number) for number in value])


def with_ffi_attributes(module: Any, target: str, attributes: Mapping[str, FfiValue]) -> Any:
    """A copy of the module, in which each call of that handler has those attributes."""
    with module.context, ir.Location.unknown():
        copy = ir.Module.create()
        for named in module.operation.attributes:
            name = getattr(named, "name", named)
            copy.operation.attributes[name] = module.operation.attributes[name]
        for op in module.body.operations:
            op.operation.clone(ir.InsertionPoint(copy.body))
        changes = {name: _ffi_attribute(value) for name, value in attributes.items()}
        for op in _calls_of(copy, target):
            old = {each.name: each.attr for each in op.attributes["mhlo.backend_config"]}
            op.attributes["mhlo.backend_config"] = ir.DictAttr.get(old | changes)
    return copy


def ffi_call(
    target: str,
    operands: Sequence[Any],
    result_types: Sequence[Any],
    attributes: Mapping[str, FfiValue],
    *,
    aliases: Mapping[int, int] | None = None,
    has_side_effect: bool = False,
    frontend_attributes: Mapping[str, str] | None = None,
) -> list[Any]:
    """Emits a call of an FFI handler on row-major arrays."""
    return _row_major_call(
        target,
        operands,
        result_types,
        backend_config={name: _ffi_attribute(value) for name, value in attributes.items()},
        api_version=4,
        has_side_effect=has_side_effect,
        operand_output_aliases=dict(aliases or {}),
        extra_attributes=_for_frontend(frontend_attributes),
    )
