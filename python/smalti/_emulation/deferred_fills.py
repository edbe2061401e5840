"""A kernel mostly overwrites a large `lax.empty` that it aliases, so it fills the rest itself."""

from typing import Any

from smalti._emulation import lowering
from smalti._emulation.xla_ops import empty
from smalti._jax_compat import compilation, stablehlo


def install() -> None:
    compilation.edit_computations(_defer_fills)


def _defer_fills(computation: compilation.Computation) -> compilation.Computation:
    if not any(each is empty.TARGET for each in computation.attached):
        return computation
    module = stablehlo.copy_of(computation.module)
    for kernel in stablehlo.calls_of(module, lowering.TARGET):
        fills = {i: _own_fill(kernel.operands[i]) for i in stablehlo.aliased_operands(kernel)}
        for fill in filter(None, fills.values()):
            stablehlo.set_ffi_attributes(fill, {"is_deferred": True})
        # The first operand is the logical device.
        unfilled = [i - 1 for i, fill in fills.items() if fill]
        stablehlo.set_ffi_attributes(kernel, {"unfilled": unfilled})
    return computation._replace(module=module)


def _own_fill(operand: Any) -> Any:
    """The fill that only this operand uses, if a kernel would take every element for undefined."""
    is_reserved = str(operand.type.element_type) in ("f32", "bf16", "f16", "i32", "ui32")
    is_own = is_reserved and len(list(operand.uses)) == 1
    return operand.owner if is_own and stablehlo.is_call_of(operand.owner, empty.TARGET) else None
