"""Makes plain JAX's transcendentals equal a kernel's bit for bit, as one TPU unit does both."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from smalti import _native
from smalti._base.options import current_options
from smalti._emulation.xla_ops import cost_analysis
from smalti._jax_compat import compilation, lowering_rules, mosaic, stablehlo
from smalti._jax_compat.lowering_rules import Rule
from smalti._jax_compat.stablehlo import hlo, ir

TARGET = "smalti_math"

_NAMES = ("cos", "erf", "exp", "exp2", "log", "log1p", "log2", "rsqrt", "sin", "tan", "tanh")
# XLA sums in an order of its own, so the last bits of a sum's terms cannot make it agree with a
# kernel. It is left to compute large arrays of these, which it then fuses into the sum.
_XLA_OPS = {"exp": hlo.exponential, "log": hlo.log, "tanh": hlo.tanh}
_LEAST_FUSED_SIZE = 1 << 16
_MAY_FUSE = "a transcendental may fuse into a sum"


def install() -> None:
    jax.ffi.register_ffi_target(TARGET, _native.math_handler(), platform="cpu")
    # Where Mosaic has no logistic, kernels and plain JAX both expand it into exp.
    names = (*_NAMES, "logistic") if mosaic.mosaic_has_logistic() else _NAMES
    for name in names:
        if primitive := getattr(lax, f"{name}_p", None):
            lowering_rules.override_cpu_lowering(primitive, functools.partial(_lower, name))
    lowering_rules.override_cpu_lowering(lax.atan2_p, functools.partial(_lower_binary, "atan2"))
    lowering_rules.override_cpu_lowering(lax.pow_p, _lower_pow)
    compilation.edit_computations(_leave_summed_to_xla)


def _leave_summed_to_xla(computation: compilation.Computation) -> compilation.Computation:
    if not any(each is _MAY_FUSE for each in computation.attached):
        return computation
    for call in stablehlo.calls_of(computation.module, TARGET):
        xla_op = _XLA_OPS.get(stablehlo.ffi_text(call, "function"))
        is_large = math.prod(call.result.type.shape) >= _LEAST_FUSED_SIZE
        is_rough = stablehlo.ffi_text(call, "rough_as")
        if xla_op and is_large and not is_rough and stablehlo.is_only_summed(call.result):
            stablehlo.replace_op(call, xla_op)
    return computation


def _is_ours(ctx: Any) -> bool:
    (result,) = ctx.avals_out
    return (
        current_options().numerics != "exact"
        and result.dtype in (jnp.float32, jnp.bfloat16, jnp.float16)
        and all(isinstance(size, int) and size > 0 for size in result.shape)
        and lowering_rules.may_call_handlers(ctx)
    )


def _call(name: str, ctx: Any, *operands: Any) -> Any:
    (result,) = ctx.avals_out
    wide = [stablehlo.convert(operand, ir.F32Type.get()) for operand in operands]
    options = current_options()
    attributes: dict[str, stablehlo.FfiValue] = {
        "function": name,
        "rough_as": options.chip.name if options.numerics == "rough" else "",
        "threads": options.threads or 0,
        "device_count": lowering_rules.device_count(ctx),
    }
    if name in _XLA_OPS and result.size >= _LEAST_FUSED_SIZE:
        compilation.attach_to_computation(ctx, _MAY_FUSE)
    cost = cost_analysis.annotation(ctx, transcendentals=math.prod(result.shape))
    (computed,) = stablehlo.ffi_call(
        TARGET, wide, [wide[0].type], attributes, aliases={0: 0}, frontend_attributes=cost
    )
    return stablehlo.convert(computed, stablehlo.element_type(result.dtype))


def _lower(name: str, cpu_rule: Rule, ctx: Any, operand: Any, **params: Any) -> Any:
    if params.get("accuracy") is not None or not _is_ours(ctx):
        return cpu_rule(ctx, operand, **params)
    return [_call(name, ctx, operand)]


def _lower_binary(name: str, cpu_rule: Rule, ctx: Any, *operands: Any) -> Any:
    if not _is_ours(ctx):
        return cpu_rule(ctx, *operands)
    (result,) = ctx.avals_out

    def like_result(operand: Any) -> Any:
        return jnp.broadcast_to(lax.convert_element_type(operand, result.dtype), result.shape)

    spread = lowering_rules.lowered(like_result)
    alike = [
        spread(ctx.replace(avals_in=[aval]), operand)[0]
        for aval, operand in zip(ctx.avals_in, operands, strict=True)
    ]
    return [_call(name, ctx, *alike)]


def _lower_pow(cpu_rule: Rule, ctx: Any, base: Any, exponent: Any) -> Any:
    """In a kernel, JAX writes a power of the scalar 2 as exp2."""
    base_aval, exponent_aval = ctx.avals_in
    (power,) = _lower_binary("pow", cpu_rule, ctx, base, exponent)
    if base_aval.shape or base_aval.dtype != exponent_aval.dtype or not _is_ours(ctx):
        return [power]
    (result,) = ctx.avals_out
    choose = lowering_rules.lowered(lambda base, of_two, other: jnp.where(base == 2, of_two, other))
    chooser = ctx.replace(avals_in=[base_aval, result, result])
    return choose(chooser, base, _call("exp2", ctx, exponent), power)
