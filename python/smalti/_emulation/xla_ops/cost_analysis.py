"""Puts the cost of Smalti's calls into `cost_analysis()`, where XLA's CPU counts each as -1."""

import math
import re
from typing import Any

from smalti._jax_compat import compilation

_ATTRIBUTE = "smalti_cost"
_KEYS = ("flops", "transcendentals", "bytes accessed")


def install() -> None:
    compilation.edit_cost_analysis(_corrected)


def annotation(
    ctx: Any, *, flops: int = 0, transcendentals: int = 0, bytes_accessed: int | None = None
) -> dict[str, str]:
    """A call's frontend attribute. By default, it accesses its operands and results once."""
    if bytes_accessed is None:
        arrays = (*ctx.avals_in, *ctx.avals_out)
        bytes_accessed = sum(math.prod(a.shape) * a.dtype.itemsize for a in arrays)
    return {_ATTRIBUTE: f"{int(flops)} {int(transcendentals)} {int(bytes_accessed)}"}


def flops_of(call: Any) -> float:
    """Of a call with such an annotation."""
    return float(call.attributes["mhlo.frontend_attributes"][_ATTRIBUTE].value.split()[0])


def _corrected(analysis: dict[str, float], module_text: str) -> dict[str, float]:
    pattern = rf' custom-call\(.*frontend_attributes=.*[{{,]{_ATTRIBUTE}="(\d+) (\d+) (\d+)"'
    for cost in re.findall(pattern, module_text):
        for key, amount in zip(_KEYS, cost, strict=True):
            unknown = 0 if key == "transcendentals" else -1
            analysis[key] = analysis.get(key, 0.0) - unknown + int(amount)
    return analysis
