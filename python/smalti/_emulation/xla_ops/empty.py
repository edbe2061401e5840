"""`lax.empty` holds the poison pattern, which kernels read as undefined. XLA would give zeros."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smalti import _native
from smalti._base.options import current_options
from smalti._jax_compat import compilation, execution, lowering_rules, stablehlo

TARGET = "smalti_fill"

_FLOATS_WITH_PATTERN = ("float32", "bfloat16", "float16")
_LEAST_BITS_FOR_HANDLER = 8 << 22  # XLA can fuse the fill of a smaller array, or fold it.


class _UsesPattern:
    """Kept with an executable, so that a process that unpickles it detects the pattern too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_for_pattern, ()


def _look_for_pattern() -> _UsesPattern:
    _native.use_poison("f32")
    return _UsesPattern()


def install() -> None:
    jax.ffi.register_ffi_target(TARGET, _native.fill_handler(), platform="cpu")
    lowering_rules.override_cpu_lowering(lowering_rules.EMPTY_PRIMITIVE, _lower_empty)
    execution.edit_before_nan_check(_without_pattern)
    execution.wrap_eager_empty(_run_empty)


def _needs_zeros(dtype: Any) -> bool:
    """jax_debug_nans would raise for a plain NaN, as fp8 holds and XLA's ops make of bf16's."""
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize == 1
    return (is_narrow or dtype == jnp.bfloat16) and execution.is_debugging_nans()


def _run_empty(run: Callable[..., Any], **params: Any) -> Any:
    if not _needs_zeros(params["dtype"]):
        return run(**params)
    # JAX keeps one executable for both settings, and that one is to have the pattern.
    with jax.debug_nans(False):
        return jnp.zeros_like(run(**params))


def _lower_empty(cpu_rule: lowering_rules.Rule, ctx: Any, **params: Any) -> Any:
    dtype = ctx.avals_out[0].dtype
    # A random key's type, for one, is not NumPy's.
    if not isinstance(dtype, np.dtype) or _needs_zeros(dtype):
        return cpu_rule(ctx, **params)
    period = _native.use_poison_period(str(stablehlo.element_type(dtype)).removeprefix("u"))
    if period:
        compilation.attach_to_computation(ctx, _UsesPattern())
    bits = 1 if dtype == np.bool_ else jax.dtypes.itemsize_bits(dtype)
    if bits == 1:
        word: Any = np.bool_
    elif (word := getattr(jnp, f"uint{bits}", None)) is None or bits > 32:
        return cpu_rule(ctx, **params)
    # A type that kernels lack gets junk. As integers, since XLA may change a NaN's bits on the way.
    words = np.array(period or [2**bits - 1]).astype(word)
    size = ctx.avals_out[0].size
    is_large = isinstance(size, int) and bits >= 8 and size * bits >= _LEAST_BITS_FOR_HANDLER
    if not is_large or not lowering_rules.may_call_handlers(ctx):
        return [stablehlo.filled_with_bits(ctx, words)]
    attributes = {
        "threads": current_options().threads or 0,
        "device_count": lowering_rules.device_count(ctx),
        "is_deferred": False,
    }
    compilation.attach_to_computation(ctx, TARGET)  # Spares other modules a search for it.
    results = stablehlo.result_types(ctx)
    return stablehlo.ffi_call(TARGET, [stablehlo.constant(words)], results, attributes)


def _without_pattern(array: Any) -> Any:
    """With zeros for undefined elements, which are NaNs here but need not be on a TPU."""
    if array.dtype.name not in _FLOATS_WITH_PATTERN:
        return array
    values = np.asarray(array, np.float32)
    if not np.isnan(values).any():
        return array
    # Once widened, every float's pattern starts as bf16's does. Arithmetic may change its sign.
    leading_bits = values.view(np.uint32) >> 16 & 0x7FFF
    return np.where(leading_bits == _native.use_poison("bf16"), np.float32(0), values)
