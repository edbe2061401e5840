"""Keeps plain JAX's float division a division, as a kernel's is.

XLA for the CPU multiplies by the reciprocal of a constant or broadcast divisor, and regroups
quotients of quotients. Either changes the last bit.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax

from smalti._base.options import current_options
from smalti._jax_compat import lowering_rules, stablehlo
from smalti._jax_compat.stablehlo import hlo


def install() -> None:
    lowering_rules.override_cpu_lowering(lax.div_p, _lower_division)


def _lower_division(cpu_rule: lowering_rules.Rule, ctx: Any, *operands: Any, **params: Any) -> Any:
    (result,) = ctx.avals_out
    if (
        current_options().numerics == "exact"
        or result.dtype not in (jnp.float32, jnp.bfloat16, jnp.float16)
        or not all(isinstance(size, int) for size in result.shape)
    ):
        return cpu_rule(ctx, *operands, **params)
    x, y = (stablehlo.broadcast_like_result(ctx, operand) for operand in operands)
    # These selects hide the operands from XLA's rewrites, and unlike a barrier they can be fused.
    # They change only operands whose quotient is a NaN anyway.
    unequal = hlo.ComparisonDirectionAttr.get("NE")
    is_nan = hlo.or_(hlo.compare(x, x, unequal), hlo.compare(y, y, unequal))
    nan = hlo.add(x, y)
    hidden = [hlo.select(is_nan, nan, operand) for operand in (x, y)]
    return cpu_rule(ctx.replace(avals_in=[result, result]), *hidden, **params)
