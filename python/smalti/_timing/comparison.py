"""How far an emulated result is from the one that it is compared with."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from smalti import _native
from smalti._base.tpu_call import DTYPES


class Difference(NamedTuple):
    elements: int
    differing: int
    undefined: int  # In the emulated result alone. These are not compared.
    largest: float
    relative: float  # The L2 norm of the difference, over that of the other result.
    is_float: bool

    def is_within(self, tolerance: float) -> bool:
        return self.relative <= tolerance if self.is_float else self.differing == 0

    def __str__(self) -> str:
        left_out = f"; {self.undefined} are undefined" * bool(self.undefined)
        if not self.differing:
            return f"no element of {self.elements} differs{left_out}"
        return (
            f"{self.differing} of {self.elements} elements differ, by up to {self.largest:.3g} "
            f"and by {self.relative:.2e} in relative L2 norm{left_out}"
        )


def _is_undefined(array: Any) -> Any:
    names = (name for name, dtype in DTYPES.items() if dtype == array.dtype.name.removeprefix("u"))
    bits = _native.use_poison(next(names, ""))
    if bits is None:
        return np.zeros(array.shape, bool)
    words = np.ascontiguousarray(array).view(f"u{array.dtype.itemsize}").reshape(array.shape)
    # An undefined float has either sign.
    return (words if array.dtype.kind in "iu" else words & (np.iinfo(words.dtype).max >> 1)) == bits


def between(emulated: Any, other: Any) -> Difference:
    """What is undefined in `other` is not compared, and not counted."""
    undefined, free = _is_undefined(emulated), _is_undefined(other)
    wide = np.complex128 if np.iscomplexobj(emulated) or np.iscomplexobj(other) else np.float64
    with np.errstate(invalid="ignore", over="ignore"):
        got, want = (x[~(undefined | free)].astype(wide) for x in (emulated, other))
        is_same = (got == want) | (np.isnan(got) & np.isnan(want))
        gaps = np.nan_to_num(np.abs(got - want)[~is_same], nan=np.inf, posinf=np.inf)
        gap, scale = np.linalg.norm(gaps), np.linalg.norm(want[np.isfinite(want)])
    return Difference(
        elements=emulated.size,
        differing=gaps.size,
        undefined=int(np.count_nonzero(undefined & ~free)),
        largest=float(gaps.max(initial=0)),
        relative=float(gap / scale if scale else np.inf if gap else 0),
        is_float=bool(jnp.issubdtype(other.dtype, jnp.inexact)),
    )
