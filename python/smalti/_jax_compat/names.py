"""The private JAX names that Smalti uses. Importing this module checks that they exist."""

import functools
import importlib
import importlib.metadata
from typing import Any

import jax

TESTED = ("0.10.2", "0.11.0", "0.12.2")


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
            f"It is tested with JAX {', '.join(TESTED)}."
        ) from error
    return found


array = _need("array", "ArrayImpl._value", "ArrayImpl.block_until_ready")
bridge = _need(
    "xla_bridge",
    "_backend_factories",
    "_get_backend_uncached",
    "backends",
    "backends_are_initialized",
    "get_tpu_library_path",
)
cloud = _need("cloud_tpu_init", "running_in_cloud_tpu_vm")
compiler = _need("compiler", "get_compile_options")
conditionals = _need("lax.control_flow.conditionals", "cond_p", "platform_index_p")
config = _need("config")
core = _need("core", "auto_insert_reshard", "eval_context")
custom_call = _need(
    "tpu_custom_call", "_tpu_custom_call_lowering", "get_ir_version", "tpu_custom_call_p"
)
dispatch = _need("dispatch", "runtime_tokens.clear")
distributed = _need(
    "distributed",
    "State.initialize",
    "_jax.make_gloo_tcp_collectives",
    "global_state",
)
ffi = _need("ffi", "FfiEffect")
lib = _need("lib", "tpu.register_dialect", "xla_client.CompileOptions")
mlir = _need(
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
lax = _need("lax.lax", "empty_p")
mosaic = _need(
    "pallas.mosaic.lowering", "_alloc_value", "lower_jaxpr_to_transform_func", "lowering_rules"
)
mpmd = _need("pallas.mpmd", "_mpmd_map_tpu_lowering", "mpmd_map_p")
pallas_call = _need("pallas.pallas_call", "pallas_call_p")
pallas_core = _need("pallas.core", "get_interpret_effects")
passes = _need("lib.mlir", "passmanager.PassManager").passmanager
pxla = _need("interpreters.pxla", "MeshComputation.compile", "UnloadedMeshExecutable.from_hlo")
primitives = _need("pallas.primitives", "run_scoped_p")
registration = _need("pallas.mosaic.pallas_call_registration", "pallas_call_tpu_lowering_rule")
sources = _need(
    "source_info_util",
    "current",
    "is_user_filename",
    "register_exclusion",
    "register_inclusion",
    "user_frames",
)
stages = _need("stages", "Executable.cost_analysis")
state = _need("state.primitives", "AbstractLinVal", "create_linear_p", "pin_p", "unpin_p")
tracebacks = _need("traceback_util", "register_exclusion")
