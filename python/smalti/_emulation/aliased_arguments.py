"""XLA copies an argument that a kernel aliases, unless it is donated. The kernel's call does that
sooner, on all threads and into huge pages."""

import math
from typing import Any

from smalti._emulation import lowering
from smalti._jax_compat import compilation, stablehlo, value_numbering

_LEAST_ELEMENTS = 1 << 20


def install() -> None:
    compilation.edit_computations(_leave_copies_to_kernels)


def _leave_copies_to_kernels(computation: compilation.Computation) -> compilation.Computation:
    if not lowering.has_aliasing_kernel(computation):
        return computation
    if not any(map(_large_aliased, stablehlo.calls_of(computation.module, lowering.TARGET))):
        return computation
    module = stablehlo.copy_of(computation.module)
    donations = stablehlo.donations(module)
    kept = {number for number, is_donated in enumerate(donations) if not is_donated}
    # A function's kernel may get an argument from one caller, and a temporary from the next.
    copied: dict[Any, set[int]] = {}
    for call, numbers in value_numbering.numbered_calls(module, lowering.TARGET):
        candidates = copied.get(call, _large_aliased(call))
        copied[call] = {i for i in candidates if numbers[i] in kept}
    for call, operands in copied.items():
        stablehlo.drop_aliases(call, operands)
    return computation._replace(module=module)


def _large_aliased(call: Any) -> set[int]:
    aliased = stablehlo.aliased_operands(call)
    return {i for i in aliased if math.prod(call.operands[i].type.shape) >= _LEAST_ELEMENTS}
