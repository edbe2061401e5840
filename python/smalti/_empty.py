"""`lax.empty` holds the pattern that kernels read as undefined. XLA's CPU would give zeros."""

from typing import Any

import numpy as np

from smalti import _native
from smalti._jax_compat import lowering_rules, stablehlo


def install() -> None:
    lowering_rules.override_cpu_lowering(lowering_rules.EMPTY_PRIMITIVE, _lower_empty)


def _lower_empty(cpu_rule: lowering_rules.Rule, ctx: Any, **params: Any) -> Any:
    dtype = ctx.avals_out[0].dtype
    if not isinstance(dtype, np.dtype):  # A random key, say.
        return cpu_rule(ctx, **params)
    bits = _native.use_poison(str(stablehlo.element_type(dtype)).removeprefix("u"))
    if bits is None:
        return cpu_rule(ctx, **params)
    # As integers, since XLA may change a NaN's bits on the way.
    return [stablehlo.filled_with_bits(ctx, np.array(bits, f"u{dtype.itemsize}"))]
