"""A matmul whose block sizes are open.

smalti profile examples/blocked_matmul.py
smalti tune examples/blocked_matmul.py:make bm=128,512 bk=128,512 bn=128,512 \\
    --arg 'bf16[1024,1024]' --arg 'bf16[1024,1024]' --reference reference
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


def matmul(x_ref: Any, y_ref: Any, o_ref: Any) -> None:
    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        o_ref[...] = jnp.zeros_like(o_ref)

    o_ref[...] += jnp.dot(x_ref[...], y_ref[...], preferred_element_type=jnp.float32)


def make(bm: int, bk: int, bn: int) -> Callable[[Any, Any], Any]:
    def multiply(x: Any, y: Any) -> Any:
        (m, k), n = x.shape, y.shape[1]
        sums = pl.pallas_call(
            matmul,
            jax.ShapeDtypeStruct((m, n), jnp.float32),
            grid=(m // bm, n // bn, k // bk),
            in_specs=[
                pl.BlockSpec((bm, bk), lambda i, _, k: (i, k)),
                pl.BlockSpec((bk, bn), lambda _, j, k: (k, j)),
            ],
            out_specs=pl.BlockSpec((bm, bn), lambda i, j, _: (i, j)),
            compiler_params=pltpu.CompilerParams(("parallel", "parallel", "arbitrary")),
        )(x, y)
        return sums.astype(x.dtype)

    return multiply


def reference(x: Any, y: Any) -> Any:
    """In NumPy, since Smalti also computes the dots of plain JAX."""
    return (np.asarray(x, np.float64) @ np.asarray(y, np.float64)).astype(x.dtype)


if __name__ == "__main__":
    ones = jnp.ones((2048, 2048), jnp.bfloat16)
    print(jax.jit(make(512, 512, 512))(ones, ones)[0, 0])
