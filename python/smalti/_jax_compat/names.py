"""Declares every private JAX name that Smalti uses, and finds those that the installed JAX lacks.

A name is relative to its module, and has one of these forms:

    ArrayImpl._value        an attribute, or a field of a class's instances
    from_hlo(keepalive)     a function's parameter
    jaxpr_subcomp{eqn}      a function's local variable

This module can be imported with any JAX. The first use of a name checks them all.
"""

import contextlib
import functools
import importlib.util
import inspect
import pkgutil
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

TESTED = ("0.10.2", "0.11.0", "0.12.1", "0.12.2")


def version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def _installed() -> str:
    import jax  # Not at the top: once Smalti has started, importing JAX uses this module.

    return jax.__version__


def is_supported(release: str) -> bool:
    """Whether it is of a tested series, from the oldest tested release on."""
    series = {version(tested)[:2] for tested in TESTED}
    return version(release)[:2] in series and version(release) >= version(TESTED[0])


class _Name(NamedTuple):
    path: str
    since: str = "0"
    before: str = "999"
    optional: bool = False  # Without it, only the wording or the lines of a finding suffer.

    def applies(self) -> bool:
        return version(self.since) <= version(_installed()) < version(self.before)


def _optional(*paths: str) -> list[_Name]:
    return [_Name(path, optional=True) for path in paths]


def _has_field(owner: Any, name: str) -> bool:
    if not isinstance(owner, type):
        return False
    initializer = getattr(inspect.unwrap(owner.__init__), "__code__", None)  # type: ignore[misc]
    annotated = any(name in inspect.get_annotations(base) for base in owner.__mro__)
    return annotated or (initializer is not None and name in initializer.co_names)


def _has_name(module: Any, path: str) -> bool:
    dotted, bracket, inner = re.split(r"([({])", path[:-1]) if path[-1] in ")}" else (path, "", "")
    *owners, last = dotted.split(".")
    try:
        owner = functools.reduce(getattr, owners, module)
        if bracket == "(":
            return inner in inspect.signature(getattr(owner, last)).parameters
        if bracket == "{":
            code = inspect.unwrap(getattr(owner, last)).__code__
            return inner in (*code.co_varnames, *code.co_cellvars)
    except (AttributeError, TypeError, ValueError):
        return False
    return hasattr(owner, last) or _has_field(owner, last)


class _Module:
    """Stands for jax._src.MODULE, in which it gets and sets only the declared names.

    A lazy module is imported, and checked, only when it is used.
    """

    _name: str
    _names: list[_Name]  # For any release.
    _lazy: bool

    def __init__(self, module: str, *names: str | _Name, lazy: bool = False) -> None:
        given = [_Name(name) if isinstance(name, str) else name for name in names]
        vars(self).update(_name=f"jax._src.{module}", _names=given, _lazy=lazy)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._holder_of(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._holder_of(name), name, value)

    def has(self, *paths: str) -> bool:
        """Whether this JAX has these names, which are optional or declared for some releases."""
        return {name.path for name in self._declared if name not in self._lacking} >= set(paths)

    def is_whole(self) -> bool:
        return not self._lacking

    def _holder_of(self, name: str) -> Any:
        if name not in self._reachable:
            raise AttributeError(f"{self._name}.{name} is not declared in {__name__}")
        return self._checked

    @functools.cached_property
    def _declared(self) -> list[_Name]:
        return [name for name in self._names if name.applies()]

    @functools.cached_property
    def _reachable(self) -> set[str]:
        return {re.split(r"\W", name.path)[0] for name in self._declared}

    @functools.cached_property
    def _checked(self) -> Any:
        require()
        _raise_for([self])
        return pkgutil.resolve_name(self._name)

    @functools.cached_property
    def _lacking(self) -> list[_Name]:
        try:
            module = pkgutil.resolve_name(self._name)
        except (ImportError, AttributeError):
            # JAX's test utilities, for one, need packages that may not be installed.
            mentioned = _names_in_source(self._name) if self._lazy else ()
            return [name for name in self._declared if name.path not in mentioned]
        return [name for name in self._declared if not _has_name(module, name.path)]


def _names_in_source(module: str) -> tuple[str, ...]:
    with contextlib.suppress(ImportError, AttributeError):
        spec: Any = importlib.util.find_spec(module)
        return tuple(spec.loader.get_code(module).co_names)
    return ()


def _modules() -> list[_Module]:
    return [value for value in globals().values() if isinstance(value, _Module)]


def _spelled(module: _Module, name: _Name) -> str:
    return f"{module._name.replace(':', '.')}.{name.path}"


def _raise_for(modules: Iterable[_Module]) -> None:
    lost = [_spelled(m, name) for m in modules for name in m._lacking if not name.optional]
    if lost:
        raise RuntimeError(
            f"Smalti does not work with JAX {_installed()}, which lacks {', '.join(lost)}. "
            f"It is tested with JAX {', '.join(TESTED)}."
        )


def require() -> None:
    """Raises RuntimeError, naming all that Smalti needs in order to start and this JAX lacks."""
    _raise_for(module for module in _modules() if not module._lazy)


def missing() -> list[str]:
    """Every declared name that this JAX lacks, even if it is optional or its module is lazy."""
    return [_spelled(module, name) for module in _modules() for name in module._lacking]


array = _Module(
    "array",
    "ArrayImpl._arrays",
    "ArrayImpl._value.fget",
    "ArrayImpl.addressable_data",
    "ArrayImpl.addressable_shards.fget",
    "ArrayImpl.block_until_ready",
    "ArrayImpl.global_shards.fget",
    "Shard.data.fget",
)
bridge = _Module(
    "xla_bridge",
    "BackendRegistration.factory",
    "_backend_factories",
    "_get_backend_uncached",
    "backends",
    "backends_are_initialized",
    "get_tpu_library_path",
)
cloud = _Module(
    "cloud_tpu_init", "running_in_cloud_tpu_vm", _Name("is_libtpu_at_least", since="0.11.1")
)
compiler = _Module(
    "compiler",
    "get_compile_options(device_assignment)",
    "get_compile_options(env_options_overrides)",
    "get_compile_options(num_partitions)",
    "get_compile_options(num_replicas)",
)
conditionals = _Module(
    "lax.control_flow.conditionals",
    "_platform_index_lowering(platforms)",
    "_switch_internal(branches_platforms)",
    "cond_p",
    "platform_index_p",
)
config = _Module(
    "config",
    "debug_nans.value",
    "jax_pallas_enable_debug_checks.get_local",
    _Name("jax_mosaic_unzip_debug_locations", since="0.12.0", optional=True),
)
core = _Module(
    "core",
    "ShapedArray.mat",
    "ShapedArray.memory_space",
    "auto_insert_reshard",
    "eval_context",
    "physical_aval",
    *_optional("JaxprEqn.source_info"),
    "DebugInfo.arg_names",
    "DebugInfo.func_filename",
    "DebugInfo.func_lineno",
    "DebugInfo.func_name",
    "DebugInfo.result_paths",
    "Jaxpr.debug_info",
)
custom_call = _Module(
    "tpu_custom_call",
    "CustomCallBackendConfig.input_memory_spaces",
    "CustomCallBackendConfig.lowered_module_asm",
    "CustomCallBackendConfig.output_memory_spaces",
    "CustomCallBackendConfig.to_json",
    "_tpu_custom_call_lowering(config)",
    "_tpu_custom_call_lowering(has_side_effects)",
    "_tpu_custom_call_lowering(input_output_aliases)",
    "_tpu_custom_call_lowering(kernel_name)",
    "_tpu_custom_call_lowering(metadata)",
    "get_ir_version",
    "tpu_custom_call_p",
)
dialects = _Module("lib.mlir.dialects", "hlo")
dispatch = _Module("dispatch", "_check_special(buf)", "runtime_tokens.clear")
distributed = _Module(
    "distributed",
    "State.client",
    "State.coordinator_address",
    "State.initialize(cluster_detection_method)",
    "State.initialize(coordinator_address)",
    "State.initialize(coordinator_bind_address)",
    "State.initialize(initialization_timeout)",
    "State.initialize(num_processes)",
    "State.initialize(process_id)",
    "State.num_processes",
    "State.process_id",
    "_jax.DistributedRuntimeClient.blocking_key_value_get",
    "_jax.DistributedRuntimeClient.key_value_set",
    "_jax.make_gloo_tcp_collectives",
    "global_state",
)
ffi = _Module("ffi", "FfiEffect")
interpret_params = _Module(
    "pallas.mosaic.interpret.params",
    "InterpretParams.buffer_bounds",
    "InterpretParams.detect_races",
    "InterpretParams.grid_point_recorder",
    "InterpretParams.num_cores_or_threads",
    _Name("InterpretParams.on_race", since="0.12.0"),
    "InterpretParams.out_of_bounds_reads",
    "InterpretParams.uninitialized_memory",
    lazy=True,
)
interpreter = _Module("pallas.mosaic.interpret.interpret_pallas_call", "races", lazy=True)
lax = _Module("lax.lax", "empty_p.impl", _Name("dot_general(reduction_order)", since="0.12.1"))
lib = _Module(
    "lib",
    "_jax.PjitFunction.__call__",
    "tpu.register_dialect",
    "xla_client.CompileOptions",
    *_optional("xla_client.Traceback.get_traceback"),
)
mlir = _Module(
    "interpreters.mlir",
    *_optional("source_info_to_location"),
    "LoweringParameters.for_export",
    "LoweringRuleContext.avals_in",
    "LoweringRuleContext.avals_out",
    "LoweringRuleContext.module_context",
    "LoweringRuleContext.replace",
    "LoweringRuleContext.set_tokens_out",
    "LoweringRuleContext.tokens_in",
    "LoweringRuleContext.tokens_out",
    "LoweringRuleEntry.rule",
    "ModuleContext.add_keepalive",
    "ModuleContext.axis_context",
    "ModuleContext.lowering_parameters",
    "ModuleContext.platforms",
    "_aval_to_ir_types",
    "_lowerings",
    "_platform_specific_lowerings",
    "broadcast_in_dim(broadcast_dimensions)",
    "custom_call(api_version)",
    "custom_call(backend_config)",
    "custom_call(extra_attributes)",
    "custom_call(has_side_effect)",
    "custom_call(operand_layouts)",
    "custom_call(operand_output_aliases)",
    "custom_call(operands)",
    "custom_call(result_layouts)",
    "custom_call(result_types)",
    "dtype_to_ir_type",
    "ir_constant",
    "lower_fun(multiple_results)",
    "lower_with_sharding_in_types",
    "make_ir_context",
    "register_lowering(platform)",
)
mlir_bindings = _Module("lib.mlir", "ir")
mosaic = _Module(
    "pallas.mosaic.lowering",
    "tpu",
    _Name("tpu.logistic", since="0.11.1", optional=True),
    _Name("_emit_pallas_lowering_rule_as_fun", before="0.12.2", optional=True),
    _Name("UncacheablePrimitiveError", before="0.12.2", optional=True),
    _Name("_lower_jaxpr_to_func_common(num_grid)", before="0.11.0", optional=True),
    *_optional(
        "_alloc_value",
        "_check_block_mappings{bm}",
        "_run_scoped_lowering_rule(jaxpr)",
        "jaxpr_subcomp{eqn}",
        "lower_jaxpr_to_transform_func(jaxpr)",
        "lowering_rules",
    ),
)
mosaic_gpu = _Module("pallas.mosaic_gpu.core", "CompilerParams", "Mesh", lazy=True)
mpmd = _Module(
    "pallas.mpmd",
    "_mpmd_map_tpu_lowering(compiler_params)",
    "_mpmd_map_tpu_lowering(interpret)",
    "_mpmd_map_tpu_lowering(jaxprs)",
    "_mpmd_map_tpu_lowering(meshes)",
    "mpmd_map_p",
)
orders = _Module(
    "reduction_order",
    _Name("ReductionOrder.unordered", since="0.12.1"),
    _Name("Unordered", since="0.12.1", before="0.12.2"),
)
pallas_call = _Module("pallas.pallas_call", "pallas_call_p")
pallas_core = _Module(
    "pallas.core", "get_interpret_effects", *_optional("BlockMapping.index_map_jaxpr")
)
passes = _Module("lib.mlir:passmanager", "PassManager")
pipeline = _Module(
    "pallas.mosaic.pipeline",
    *_optional(
        "Blocked",
        "BufferedRef.is_trivial_windowing",
        "BufferedRef.sem_recvs",
        "BufferedRef.sem_sends",
        "BufferedRef.window_ref",
        "BufferedRefBase.is_output",
        "BufferedRefBase.spec",
        "Scheduler.__init__(grid_offsets)",
        "Scheduler.copy_in",
        "Scheduler.copy_out",
        "Scheduler.indices",
        "Scheduler.initialize_step",
        "Scheduler.wait_in",
        "Scheduler.wait_out",
        "Squeezed",
        "_emit_pipeline(_explicit_indices)",
        "_make_pipeline_allocations(in_specs)",
        "sync_copy",
    ),
)
primitives = _Module("pallas.primitives", *_optional("run_scoped_p"))
mosaic_errors = _Module(
    "pallas.mosaic.error_handling", "MosaicError", "RawFrame", "traceback_from_raw_frames"
)
pjit = _Module("pjit", "_pjit_call_impl_python(donated_invars)", "_pjit_call_impl_python(jaxpr)")
pxla = _Module(
    "interpreters.pxla",
    "AllArgsInfo.debug_info",
    "MeshComputation._compiler_options_kvs",
    "MeshComputation._executable",
    "MeshComputation._platforms",
    "MeshComputation.compile(compiler_options)",
    "MeshComputation.compile_args",
    "MeshComputation.stablehlo",
    "MeshExecutable._in_shardings",
    "MeshExecutable._out_shardings",
    "MeshExecutable.memory_analysis",
    "UnloadedMeshExecutable.from_hlo(all_args_info)",
    "UnloadedMeshExecutable.from_hlo(compiler_options_kvs)",
    "UnloadedMeshExecutable.from_hlo(device_list)",
    "UnloadedMeshExecutable.from_hlo(global_in_avals)",
    "UnloadedMeshExecutable.from_hlo(global_out_avals)",
    "UnloadedMeshExecutable.from_hlo(host_callbacks)",
    "UnloadedMeshExecutable.from_hlo(in_layouts)",
    "UnloadedMeshExecutable.from_hlo(keepalive)",
    "UnloadedMeshExecutable.from_hlo(kept_var_idx)",
    "UnloadedMeshExecutable.from_hlo(num_devices)",
    "UnloadedMeshExecutable.from_hlo(out_layouts)",
    "UnloadedMeshExecutable.keepalive",
    "is_default_layout",
)
registration = _Module(
    "pallas.mosaic.pallas_call_registration",
    "pallas_call_tpu_lowering_rule(compiler_params)",
    "pallas_call_tpu_lowering_rule(interpret)",
    "pallas_call_tpu_lowering_rule(jaxpr)",
    "pallas_call_tpu_lowering_rule(mesh)",
)
shardings = _Module(
    "sharding_impls",
    "SPMDAxisContext.manual_axes",
    "SPMDAxisContext.mesh",
    "ShardingContext.num_devices",
)
sources = _Module(
    "source_info_util",
    "Frame.end_column",
    "Frame.end_line",
    "Frame.file_name",
    "Frame.start_column",
    "Frame.start_line",
    "SourceInfo.traceback",
    "current",
    "is_user_filename",
    "register_exclusion",
    "user_frames",
    *_optional("SourceInfo.replace(traceback)", "register_inclusion", "user_context.traceback"),
)
stages = _Module("stages", "Executable.as_text", "Executable.cost_analysis")
state = _Module(
    "state.primitives", "AbstractLinVal.inner_aval", "create_linear_p", "pin_p", "unpin_p"
)
test_util = _Module("test_util", "device_under_test", lazy=True)
debugging = _Module("debugging", *_optional("debug_callback_p", "debug_print_p"))
tracebacks = _Module("traceback_util", *_optional("register_exclusion"))
triton = _Module("pallas.triton.core", _Name("CompilerParams", before="0.12.2"), lazy=True)
