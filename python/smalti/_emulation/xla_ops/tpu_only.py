"""Operations that programs use around kernels, and that XLA has for a TPU but not for a CPU."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from smalti._jax_compat import lowering_rules
from smalti._jax_compat.lowering_rules import Rule


def install() -> None:
    lowering_rules.override_cpu_lowering(lax.ragged_all_to_all_p, _lower_ragged_all_to_all)
    # XLA's CPU has no pinned buffers. A plain array serves, since a kernel aliases it.
    lowering_rules.lower_pinned_buffers_as_arrays()
    for primitive in lowering_rules.PIN_PRIMITIVES:
        lowering_rules.override_cpu_lowering(primitive, lambda _, __, array, **___: [array])
    lowering_rules.override_cpu_lowering(lowering_rules.NEW_PINNED_PRIMITIVE, _lower_new_pinned)


def _lower_new_pinned(_: Rule, ctx: Any, *, ty: Any, **__: Any) -> Any:
    make = lowering_rules.lowered(lambda: lax.empty(ty.shape, ty.dtype))
    return make(ctx.replace(avals_out=[ty]))


def _lower_ragged_all_to_all(_: Rule, ctx: Any, *operands: Any, **params: Any) -> Any:
    return lowering_rules.lowered(_ragged_all_to_all)(ctx, *operands, **params)


def _ragged_all_to_all(
    operand: Any,
    output: Any,
    input_offsets: Any,
    send_sizes: Any,
    output_offsets: Any,
    _: Any,
    **group: Any,
) -> Any:
    """Each device gets all the operands, and picks the rows that are meant for it."""
    if not operand.shape[0] or not send_sizes.size:
        return output
    operands = lax.all_gather(operand, **group)
    sources, sizes, targets = (
        lax.all_to_all(table.astype(jnp.int32), split_axis=0, concat_axis=0, tiled=True, **group)
        for table in (input_offsets, send_sizes, output_offsets)
    )
    rows = jnp.arange(output.shape[0], dtype=jnp.int32)
    holds = (targets <= rows[:, None]) & (rows[:, None] < targets + sizes)
    chosen = jnp.argmax(holds, axis=1)
    sender = chosen // (sizes.size // operands.shape[0])
    received = operands[sender, sources[chosen] + rows - targets[chosen]]
    is_received = jnp.expand_dims(holds.any(axis=1), range(1, output.ndim))
    return jnp.where(is_received, received, output)
