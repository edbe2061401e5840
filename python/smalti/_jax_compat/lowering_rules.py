"""Replaces JAX's lowering rules, and reads what a rule is given."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from smalti._jax_compat import names

Rule = Callable[..., Any]  # A lowering rule: (context, *operands, **parameters) to results.


def side_effects() -> frozenset[Any]:
    """Keeps a call whose results are unused. It is JAX's own effect, so exports can load it."""
    return frozenset({names.ffi.FfiEffect()})


def varying_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """Within shard_map, has each array vary over the mesh axes that any of them varies over."""
    return names.core.auto_insert_reshard(*arrays)  # type: ignore[no-any-return]


def array_varying_like(avals: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    if not avals:
        return jax.core.ShapedArray(shape, dtype)
    sharding = avals[0].sharding.update(spec=jax.P())
    return names.core.ShapedArray(shape, dtype, sharding=sharding, manual_axis_type=avals[0].mat)


# Each primitive that holds a kernel, with the rule that lowers it for a TPU.
KERNEL_PRIMITIVES: Mapping[Any, Rule] = {
    names.pallas_call.pallas_call_p: names.registration.pallas_call_tpu_lowering_rule,
    names.mpmd.mpmd_map_p: names.mpmd._mpmd_map_tpu_lowering,
    names.custom_call.tpu_custom_call_p: lambda *a, **k: (
        names.custom_call._tpu_custom_call_lowering(*a, **k)
    ),
}
EMPTY_PRIMITIVE = names.lax.empty_p
PIN_PRIMITIVES = (names.state.pin_p, names.state.unpin_p)
NEW_PINNED_PRIMITIVE = names.state.create_linear_p
# Each primitive behind lax.platform_dependent, with its parameter of platforms for each branch.
PLATFORM_PRIMITIVES: Mapping[Any, str] = {
    names.conditionals.platform_index_p: "platforms",
    names.conditionals.cond_p: "branches_platforms",
}


def override_cpu_lowering(primitive: Any, rule: Rule) -> None:
    """In modules for the CPU alone, calls `rule` with JAX's own rule and then its arguments."""
    for table in (names.mlir._platform_specific_lowerings["cpu"], names.mlir._lowerings):
        if primitive in table:
            break
    else:
        names.mlir.register_lowering(primitive, functools.partial(rule, None), platform="cpu")
        return
    original = table[primitive].rule

    def choose(ctx: Any, *args: Any, **params: Any) -> Any:
        if tuple(ctx.module_context.platforms) == ("cpu",):
            return rule(original, ctx, *args, **params)
        return original(ctx, *args, **params)

    table[primitive] = dataclasses.replace(table[primitive], rule=choose)


def lower_pinned_buffers_as_arrays() -> None:
    """In modules for the CPU alone."""
    original = names.mlir._aval_to_ir_types

    def types_of(module: Any, aval: Any) -> Any:
        if isinstance(aval, names.state.AbstractLinVal) and tuple(module.platforms) == ("cpu",):
            aval = aval.inner_aval
        return original(module, aval)

    names.mlir._aval_to_ir_types = types_of


def lowered(function: Callable[..., Any]) -> Rule:
    """The rule that traces a function with one result."""
    return names.mlir.lower_fun(function, multiple_results=False)  # type: ignore[no-any-return]


def intercept_tpu_custom_call(rule: Rule) -> None:
    """Every TPU rule ends in one function. `rule` is called with it and then its arguments."""
    original = names.custom_call._tpu_custom_call_lowering
    intercepted = functools.update_wrapper(functools.partial(rule, original), original)
    names.custom_call._tpu_custom_call_lowering = intercepted


def drop_interpreter_effects(when: Callable[[Any], bool]) -> None:
    """JAX's interpreter gives calls ordered effects, which the same call on a TPU lacks."""
    original = names.pallas_core.get_interpret_effects
    names.pallas_core.get_interpret_effects = lambda mode: set() if when(mode) else original(mode)


def is_for_gpu(parameter: Any) -> bool:
    """Whether a kernel's mesh, compiler parameters or interpret mode belong to a GPU back end."""
    return type(parameter).__module__.startswith(
        ("jax._src.pallas.triton", "jax._src.pallas.mosaic_gpu")
    )


def has_turned_off_debug_checks() -> bool:
    """As opposed to leaving them at JAX's default, which is off too."""
    return names.config.jax_pallas_enable_debug_checks.get_local() is False


def pass_tokens_through(ctx: Any) -> None:
    if ctx.tokens_out is None:
        ctx.set_tokens_out(ctx.tokens_in)


def device_count(ctx: Any) -> int:
    """How many devices run the computation that is being lowered."""
    axes = ctx.module_context.axis_context
    is_spmd = isinstance(axes, names.shardings.SPMDAxisContext)
    return int(axes.mesh.size if is_spmd else axes.num_devices)


def is_partitioned_by_xla(ctx: Any) -> bool:
    """Whether XLA may yet split the op among devices, unlike within a whole shard_map."""
    axes = ctx.module_context.axis_context
    if not isinstance(axes, names.shardings.SPMDAxisContext):
        return device_count(ctx) > 1
    manual = {*axes.manual_axes, *axes.mesh.manual_axes}
    return any(size > 1 and name not in manual for name, size in axes.mesh.shape.items())


def may_call_handlers(ctx: Any) -> bool:
    """XLA cannot partition a call of ours, and an exported module must run without Smalti."""
    return not is_partitioned_by_xla(ctx) and not ctx.module_context.lowering_parameters.for_export


def fixes_summation_order(dot_params: Mapping[str, Any]) -> bool:
    order = dot_params.get("reduction_order")
    if order is None or order is names.orders.ReductionOrder.unordered:
        return False
    return not (names.orders.has("Unordered") and isinstance(order, names.orders.Unordered))


def with_operand_types(ctx: Any, dtypes: Sequence[Any]) -> Any:
    avals = [aval.update(dtype=dtype) for aval, dtype in zip(ctx.avals_in, dtypes, strict=True)]
    return ctx.replace(avals_in=avals)


def is_on_host(aval: Any) -> bool:
    return "host" in str(getattr(aval, "memory_space", "")).lower()


def holds_semaphores(aval: Any) -> bool:
    return bool(re.search(r"sem(aphore)?$", str(getattr(aval, "dtype", ""))))
