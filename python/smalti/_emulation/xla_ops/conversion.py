"""Has plain JAX convert a NaN to the largest integer, as a kernel does.

XLA leaves that result open, and JAX's TPU tests expect a kernel and XLA to agree on it.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax

from smalti._base.options import current_options
from smalti._jax_compat import lowering_rules
from smalti._jax_compat.stablehlo import hlo, ir


def install() -> None:
    lowering_rules.override_cpu_lowering(lax.convert_element_type_p, _lower_conversion)


def _lower_conversion(cpu_rule: lowering_rules.Rule, ctx: Any, x: Any, **params: Any) -> Any:
    (source,), (result,) = ctx.avals_in, ctx.avals_out
    if (
        source.dtype not in (jnp.float32, jnp.bfloat16, jnp.float16)
        or not jnp.issubdtype(result.dtype, jnp.integer)
        or not all(isinstance(size, int) for size in result.shape)
        or current_options().numerics == "exact"
    ):
        return cpu_rule(ctx, x, **params)
    infinity = ir.FloatAttr.get(x.type.element_type, float("inf"))
    is_nan = hlo.compare(x, x, hlo.ComparisonDirectionAttr.get("NE"))
    largest = hlo.constant(ir.DenseElementsAttr.get_splat(x.type, infinity))
    return cpu_rule(ctx, hlo.select(is_nan, largest, x), **params)
