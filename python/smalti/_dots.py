"""Rounds plain JAX dots as a TPU does, so that a kernel and its reference agree here as there."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from smalti import _jax_private, _native, _options
from smalti._jax_private import Rule, hlo, ir

TARGET = "smalti_dot"

_PASSES = {
    lax.Precision.DEFAULT: "bf16",
    lax.Precision.HIGH: "bf16x3",
    lax.Precision.HIGHEST: "f32",
}
_ALGORITHMS: dict[object, str] = {
    lax.DotAlgorithmPreset.BF16_BF16_BF16: "bf16",
    lax.DotAlgorithmPreset.BF16_BF16_F32: "bf16",
    lax.DotAlgorithmPreset.BF16_BF16_F32_X3: "bf16x3",
    lax.DotAlgorithmPreset.BF16_BF16_F32_X6: "f32",
    lax.DotAlgorithmPreset.BF16_BF16_F32_X9: "f32",
    lax.DotAlgorithmPreset.F32_F32_F32: "f32",
}
# The handler takes these as they are; other floats are widened first.
_HANDLED_TYPES = ("float32", "bfloat16", "float16")


def install() -> None:
    jax.ffi.register_ffi_target(TARGET, _native.dot_handler(), platform="cpu")
    _jax_private.override_cpu_lowering(lax.dot_general_p, _lower_dot)


def _lower_dot(cpu_rule: Rule, ctx: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
    precision = _precision_of(ctx, params)
    if precision is None:
        return cpu_rule(ctx, lhs, rhs, **params)
    # XLA cannot partition a call of ours, and an exported module must run without Smalti.
    if _jax_private.is_partitioned_by_xla(ctx) or _jax_private.is_exporting(ctx):
        operands = [_convert(operand, ir.F32Type.get()) for operand in (lhs, rhs)]
        if precision == "bf16":
            operands = [hlo.reduce_precision(operand, 8, 7) for operand in operands]
        widened = _jax_private.with_operand_types(ctx, [np.dtype(np.float32)] * 2)
        return cpu_rule(widened, *operands, **params | {"precision": None})
    return [_call_handler(ctx, [lhs, rhs], params["dimension_numbers"], precision)]


def _precision_of(ctx: Any, params: dict[str, Any]) -> str | None:
    """How the operands enter the products, or None for a dot that is left to XLA."""
    options = _options.current()
    arrays = (*ctx.avals_in, *ctx.avals_out)
    if (
        options.numerics != "tpu"
        or not all(jnp.issubdtype(a.dtype, jnp.floating) and a.dtype.itemsize <= 4 for a in arrays)
        or not all(isinstance(size, int) and size > 0 for a in arrays for size in a.shape)
        or _jax_private.fixes_summation_order(params)
    ):
        return None
    asked = params["precision"]
    if asked is None or asked == lax.DotAlgorithmPreset.DEFAULT:
        asked = (lax.Precision.DEFAULT,)
    if not isinstance(asked, tuple) or isinstance(asked, lax.DotAlgorithm):
        return _ALGORITHMS.get(asked)
    # A TPU multiplies by a vector on its vector unit, in f32.
    m, n, k = _matrix_sizes(ctx, params["dimension_numbers"])
    if k == 1 or (options.chip.generation < 7 and 1 in (m, n)):
        return "f32"
    return _PASSES[max(asked, key=list(_PASSES).index)]


def _matrix_sizes(ctx: Any, dimension_numbers: Any) -> tuple[int, int, int]:
    (contracting, _), (batch, _) = dimension_numbers
    lhs, rhs = ctx.avals_in
    k = math.prod(lhs.shape[axis] for axis in contracting)
    shared = k * math.prod(lhs.shape[axis] for axis in batch)
    return math.prod(lhs.shape) // shared, math.prod(rhs.shape) // shared, k


def _convert(value: Any, element_type: Any) -> Any:
    array = ir.RankedTensorType(value.type)
    if array.element_type == element_type:
        return value
    return hlo.convert(ir.RankedTensorType.get(array.shape, element_type), value)


def _call_handler(ctx: Any, operands: list[Any], dimension_numbers: Any, precision: str) -> Any:
    (lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch) = dimension_numbers
    (result,) = ctx.avals_out
    f32 = ir.F32Type.get()
    operands = [
        operand if aval.dtype.name in _HANDLED_TYPES else _convert(operand, f32)
        for operand, aval in zip(operands, ctx.avals_in, strict=True)
    ]
    attributes = {
        "lhs_batch": lhs_batch,
        "lhs_contracting": lhs_contracting,
        "rhs_batch": rhs_batch,
        "rhs_contracting": rhs_contracting,
        "precision": precision,
        "threads": _options.current().threads or 0,
        "device_count": _jax_private.device_count(ctx),
    }
    sums_type = ir.RankedTensorType.get(result.shape, f32)
    (sums,) = _jax_private.ffi_call(TARGET, operands, [sums_type], attributes)
    return _convert(sums, _jax_private.element_type(result.dtype))
