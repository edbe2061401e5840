"""`lax.empty` holds the pattern that kernels read as undefined. XLA's CPU would give zeros."""

from typing import Any

import numpy as np

from smalti import _native
from smalti._jax_compat import compilation, execution, lowering_rules, stablehlo

_FLOATS_WITH_PATTERN = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


class _UsesPattern:
    """Kept with an executable, so that a process that loads it looks for the pattern too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_for_pattern, ()


def _look_for_pattern() -> _UsesPattern:
    _native.use_poison("f32")
    return _UsesPattern()


def install() -> None:
    lowering_rules.override_cpu_lowering(lowering_rules.EMPTY_PRIMITIVE, _lower_empty)
    execution.edit_before_nan_check(_without_pattern)


def _lower_empty(cpu_rule: lowering_rules.Rule, ctx: Any, **params: Any) -> Any:
    dtype = ctx.avals_out[0].dtype
    if not isinstance(dtype, np.dtype):  # A random key, say.
        return cpu_rule(ctx, **params)
    bits = _native.use_poison(str(stablehlo.element_type(dtype)).removeprefix("u"))
    if bits is None:
        return cpu_rule(ctx, **params)
    compilation.attach_to_computation(ctx, _UsesPattern())
    # As integers, since XLA may change a NaN's bits on the way.
    return [stablehlo.filled_with_bits(ctx, np.array(bits, f"u{dtype.itemsize}"))]


def _without_pattern(array: Any) -> Any:
    """With zeros for undefined elements, which are NaNs here but need not be on a TPU."""
    element_type = _FLOATS_WITH_PATTERN.get(array.dtype.name)
    if element_type is None or not np.isnan(values := np.asarray(array)).any():
        return array
    bits = values.view(f"u{values.itemsize}")
    magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
    return np.where(magnitudes == _native.use_poison(element_type), values.dtype.type(0), values)
