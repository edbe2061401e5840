"""Refuses a call whose arrays exceed the chip's HBM, as a TPU does: before XLA allocates them."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from smalti import _native
from smalti._base.options import Options
from smalti._base.tpu_call import DTYPES
from smalti._emulation import refusals
from smalti._jax_compat import lowering_rules

_MOST_LISTED = 3


def _bytes(shape: Sequence[int], element_type: str) -> int:
    dtype = jax.numpy.dtype(DTYPES.get(element_type.removeprefix("u"), "int32"))
    return math.prod(shape) * jax.dtypes.itemsize_bits(dtype) // 8


def _quoted(name: str) -> str:
    return f"`{name}`" if name else "one"


def _in_xlas_words(used: int, limit: int) -> str:
    def size(count: int) -> str:
        power = min((count.bit_length() - 1) // 10, 5)
        return f"{count / 1024**power:.{(0, 1, 2)[min(power, 2)]}f}{'BKMGTP'[power]}"

    return (
        "RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space "
        f"hbm. Used {size(used)} of {size(limit)} hbm. Exceeded hbm capacity by "
        f"{size(used - limit)}."
    )


def raise_unless_accepted(error: _native.Finding, used: int, options: Options) -> None:
    if refusals.record_unless_accepted(error, options):
        words = _in_xlas_words(used, options.chip.usable_hbm_bytes)
        raise jax.errors.JaxRuntimeError(f"{words}\n\n{error.render(False).rstrip()}")


def may_not_fit(
    ctx: Any, types: Sequence[Any], source: str, origin: str, chip: _native.Chip
) -> _native.CustomCall | None:
    """The call, if its operands' and results' `types` add up to more than the chip's HBM.

    It may still fit, if it is given the same array twice. `refusal` decides that.
    """
    if sum(_bytes(each.shape, str(each.element_type)) for each in types) <= chip.hbm_bytes:
        return None
    call = _native.describe_kernel(source, origin)
    # A kernel may not know that XLA keeps an operand on the host.
    if isinstance(call, _native.SourceError) or any(map(lowering_rules.is_on_host, ctx.avals_in)):
        return None
    return call


def check_call(call: _native.CustomCall, numbers: Sequence[int], options: Options) -> None:
    """`numbers` are the operands' value numbers: equal ones are the same array."""
    chip = options.chip
    aliased = {result for _, result in call.aliases}
    own_results = [array for i, array in enumerate(call.results) if i not in aliased]
    operands: dict[tuple[int, int], _native.CallArray] = {}
    for number, array in zip(numbers, call.operands, strict=True):
        # Under shard_map, one array can be split in two ways.
        operands.setdefault((number, _bytes(array.shape, array.element_type)), array)
    sizes = [
        (_bytes(array.shape, array.element_type), array.name)
        for array in (*operands.values(), *own_results)
        if array.memory_space != "host"
    ]
    total = sum(size for size, _ in sizes)
    if total <= chip.hbm_bytes:
        return
    largest = [
        (n, name) for n, name in sorted(sizes, reverse=True)[:_MOST_LISTED] if n > total / 100
    ]
    message = (
        f"the call's arrays take {total / 1e9:,.1f} GB of HBM, and {chip.name} has "
        f"{chip.hbm_bytes / 1e9:,.1f} GB: "
        + ", ".join(f"{_quoted(name)} takes {size / 1e9:,.1f} GB" for size, name in largest)
    )
    labels = [_native.Label(at, "the kernel is called here") for at in call.call_site[:1]]
    advice = "use smaller arrays, or shard them over more devices"
    error = _native.make_finding("memory-limit", True, call.kernel_name, message, labels, advice)
    raise_unless_accepted(error, total, options)
