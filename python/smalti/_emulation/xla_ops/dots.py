"""Rounds plain JAX dots and convolutions as a TPU does, so that references agree with kernels."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from smalti import _native
from smalti._base.options import current_options
from smalti._emulation.xla_ops import cost_analysis
from smalti._jax_compat import lowering_rules, stablehlo
from smalti._jax_compat.lowering_rules import Rule
from smalti._jax_compat.stablehlo import hlo, ir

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
    lowering_rules.override_cpu_lowering(lax.dot_general_p, _lower_dot)
    lowering_rules.override_cpu_lowering(lax.conv_general_dilated_p, _lower_convolution)


def _lower_dot(cpu_rule: Rule, ctx: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
    precision = _precision_of(ctx, params)
    if precision is None:
        return cpu_rule(ctx, lhs, rhs, **params)
    if not lowering_rules.may_call_handlers(ctx):
        return _round_and_leave_to_xla(cpu_rule, ctx, [lhs, rhs], precision, params)
    return [_call_handler(ctx, [lhs, rhs], params["dimension_numbers"], precision)]


def _lower_convolution(cpu_rule: Rule, ctx: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
    if _asked_precision(ctx, params) != "bf16" or ctx.avals_out[0].dtype != jnp.float32:
        return cpu_rule(ctx, lhs, rhs, **params)
    return _round_and_leave_to_xla(cpu_rule, ctx, [lhs, rhs], "bf16", params)


def _round_and_leave_to_xla(
    cpu_rule: Rule, ctx: Any, operands: list[Any], precision: str, params: dict[str, Any]
) -> Any:
    operands = [stablehlo.convert(operand, ir.F32Type.get()) for operand in operands]
    if precision == "bf16":
        operands = [hlo.reduce_precision(operand, 8, 7) for operand in operands]
    widened = lowering_rules.with_operand_types(ctx, [np.dtype(np.float32)] * 2)
    return cpu_rule(widened, *operands, **params | {"precision": None})


def _precision_of(ctx: Any, params: dict[str, Any]) -> str | None:
    """The precision of the products, or None for a dot that is left to XLA."""
    asked = _asked_precision(ctx, params)
    if asked is None or _names_algorithm(params["precision"]):
        return asked
    # A TPU multiplies by a vector on its vector unit, in f32.
    m, n, k = _matrix_sizes(ctx, params["dimension_numbers"])
    by_vector = k == 1 or (current_options().chip.generation < 7 and 1 in (m, n))
    return "f32" if by_vector else asked


def _names_algorithm(asked: Any) -> bool:
    if asked is None or asked == lax.DotAlgorithmPreset.DEFAULT:
        return False
    return not isinstance(asked, tuple) or isinstance(asked, lax.DotAlgorithm)


def _is_done_in_floats(ctx: Any) -> bool:
    """A TPU converts integers that are multiplied with floats."""
    arrays = (*ctx.avals_in, *ctx.avals_out)
    lhs, rhs, result = (jnp.issubdtype(array.dtype, jnp.floating) for array in arrays)
    return (lhs or rhs) and result and all(array.dtype.itemsize <= 4 for array in arrays)


def _asked_precision(ctx: Any, params: dict[str, Any]) -> str | None:
    arrays = (*ctx.avals_in, *ctx.avals_out)
    if (
        current_options().numerics == "exact"
        or not _is_done_in_floats(ctx)
        or not all(isinstance(size, int) and size > 0 for a in arrays for size in a.shape)
        or lowering_rules.fixes_summation_order(params)
    ):
        return None
    asked = params["precision"]
    if _names_algorithm(asked):
        return _ALGORITHMS.get(asked)
    return _PASSES[max(asked, key=list(_PASSES).index)] if isinstance(asked, tuple) else "bf16"


def _matrix_sizes(ctx: Any, dimension_numbers: Any) -> tuple[int, int, int]:
    (contracting, _), (batch, _) = dimension_numbers
    lhs, rhs = ctx.avals_in
    k = math.prod(lhs.shape[axis] for axis in contracting)
    shared = k * math.prod(lhs.shape[axis] for axis in batch)
    return math.prod(lhs.shape) // shared, math.prod(rhs.shape) // shared, k


def _as_matrices(operand: Any, batch: Sequence[int], contracting: Sequence[int]) -> Any:
    """The operand with three axes: its batch, free and contracting ones, each merged in order."""
    tensor = ir.RankedTensorType(operand.type)
    free = [axis for axis in range(tensor.rank) if axis not in (*batch, *contracting)]
    shape = [math.prod(tensor.shape[axis] for axis in axes) for axes in (batch, free, contracting)]
    ordered = hlo.transpose(operand, ir.DenseI64ArrayAttr.get([*batch, *free, *contracting]))
    return hlo.reshape(ir.RankedTensorType.get(shape, tensor.element_type), ordered)


def _call_handler(ctx: Any, operands: list[Any], dimension_numbers: Any, precision: str) -> Any:
    (lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch) = dimension_numbers
    # The sum follows the left operand's order in memory. So lax.ragged_dot, which XLA's CPU writes
    # as a dot over groups too, keeps each group's products in their own runs.
    pairs = sorted(zip(lhs_contracting, rhs_contracting, strict=True))
    lhs_contracting, rhs_contracting = ([pair[side] for pair in pairs] for side in range(2))
    (result,) = ctx.avals_out
    f32 = ir.F32Type.get()
    operands = [
        operand if aval.dtype.name in _HANDLED_TYPES else stablehlo.convert(operand, f32)
        for operand, aval in zip(operands, ctx.avals_in, strict=True)
    ]
    if max(aval.ndim for aval in ctx.avals_in) > _native.MAX_DOT_RANK:
        operands = [
            _as_matrices(operands[0], lhs_batch, lhs_contracting),
            _as_matrices(operands[1], rhs_batch, rhs_contracting),
        ]
        lhs_batch = rhs_batch = [0]
        lhs_contracting = rhs_contracting = [2]
    attributes = {
        "lhs_batch": lhs_batch,
        "lhs_contracting": lhs_contracting,
        "rhs_batch": rhs_batch,
        "rhs_contracting": rhs_contracting,
        "precision": precision,
        "threads": current_options().threads or 0,
        "device_count": lowering_rules.device_count(ctx),
    }
    sums_type = ir.RankedTensorType.get(result.shape, f32)
    depth = _matrix_sizes(ctx, dimension_numbers)[2]
    cost = cost_analysis.annotation(ctx, flops=2 * depth * math.prod(result.shape))
    (sums,) = stablehlo.ffi_call(
        TARGET, operands, [sums_type], attributes, frontend_attributes=cost
    )
    return stablehlo.convert(sums, stablehlo.element_type(result.dtype))
