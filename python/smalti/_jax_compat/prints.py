"""Lets pl.debug_print show masks and unsigned integers, of which Mosaic's ops know nothing."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from smalti._jax_compat import names
from smalti._jax_compat.stablehlo import ir


def install(leaves_marks: Callable[[], bool]) -> None:
    if not (names.mosaic.has("lowering_rules") and names.debugging.is_whole()):
        return

    def lower(rule: Callable[..., Any], ctx: Any, *values: Any, **params: Any) -> Any:
        if not leaves_marks():
            return rule(ctx, *values, **params)
        # Placeholders take only 32-bit scalars, and JAX's refusal of others must stand.
        is_scalar = not any(aval.shape for aval in ctx.avals_in)
        if not (is_scalar and params["has_placeholders"]):
            pairs = list(map(_widened, values, ctx.avals_in))
            values = tuple(value for value, _ in pairs)
            ctx = ctx.replace(avals_in=[aval for _, aval in pairs])
        dtypes = [aval.dtype for aval in ctx.avals_in]
        is_wide = all(each.itemsize == 4 for each in dtypes)
        if is_scalar and is_wide and "uint32" in dtypes and not params["has_placeholders"]:
            text = " ".join(
                filter(
                    None,
                    [params["fmt"].replace("{", "{{").replace("}", "}}"), *["{}"] * len(values)],
                )
            )
            params |= {"fmt": text, "has_placeholders": True}
        results = rule(ctx, *values, **params)
        if not is_scalar and dtypes == ["uint32"]:
            _mark_unsigned(values[0])
        elif "uint32" in dtypes and params["has_placeholders"] and jax.__version_info__ < (0, 11):
            _mark_unsigned_placeholders(dtypes)
        return results

    for rules in names.mosaic.lowering_rules.values():
        if rule := rules.get(names.debugging.debug_print_p):
            rules[names.debugging.debug_print_p] = functools.partial(lower, rule)


def _widened(value: Any, aval: Any) -> tuple[Any, Any]:
    is_narrow = aval.dtype == bool or jnp.issubdtype(aval.dtype, jnp.unsignedinteger)
    if (
        not is_narrow
        or aval.dtype == "uint32"
        or not isinstance(value, ir.Value)
        or hasattr(aval, "inner_aval")
    ):
        return value, aval
    word = ir.IntegerType.get_signless(32)
    type_ = ir.VectorType.get(list(aval.shape), word) if aval.shape else word
    return ir.Operation.create("arith.extui", [type_], [value]).result, aval.update(
        dtype=jnp.dtype("int32")
    )


def _mark_unsigned_placeholders(dtypes: list[Any]) -> None:
    """In the op just made, `$0` becomes `$u0`, as later releases of JAX write it."""
    *_, log = ir.InsertionPoint.current.block.operations
    text = log.attributes["tag"].value
    for index, dtype in enumerate(dtypes):
        if dtype == "uint32":
            text = text.replace(f"${index}", f"$u{index}", 1)
    log.attributes["tag"] = ir.StringAttr.get(text)


def _mark_unsigned(value: Any) -> None:
    """JAX stores the vector in a buffer, and logs that."""
    for use in value.uses:
        for operand in use.owner.operands if use.owner.name == "vector.store" else ():
            for log in (each.owner for each in operand.uses if each.owner.name == "tpu.log_buffer"):
                log.attributes["smalti.is_unsigned"] = ir.UnitAttr.get()
