"""JAX's own TPU flash attention kernel, unedited, against attention in NumPy.

Run it with `smalti run examples/flash_attention.py`.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

BATCH, HEADS, TOKENS, WIDTH = 1, 4, 1024, 128
SCALE = WIDTH**-0.5
TOLERANCE = 0.01  # bf16 has 8 bits of precision.


@jax.jit
def kernel(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    result: jax.Array = flash_attention(q, k, v, causal=True, sm_scale=SCALE)
    return result


def reference(*arrays: jax.Array) -> np.ndarray:
    """In NumPy's float64, since Smalti also computes the dots and exponentials of plain JAX."""
    q, k, v = (np.asarray(array).astype(np.float64) for array in arrays)
    scores = np.where(np.tri(TOKENS, dtype=bool), q @ k.swapaxes(-1, -2) * SCALE, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(weights @ v / weights.sum(-1, keepdims=True))


def main() -> int:
    shape = (3, BATCH, HEADS, TOKENS, WIDTH)
    q, k, v = jax.random.normal(jax.random.key(0), shape, jnp.bfloat16)
    print(f"Causal flash attention of bf16{list(q.shape)} on {jax.devices()[0].device_kind}")
    for call in ("first", "second"):
        start = time.perf_counter()
        result = kernel(q, k, v).block_until_ready()
        print(f"{call} call: {time.perf_counter() - start:.3f} s")

    expected = reference(q, k, v)
    difference = np.asarray(result).astype(np.float64) - expected
    error = np.linalg.norm(difference) / np.linalg.norm(expected)
    agrees = error < TOLERANCE
    print(f"relative error against NumPy: {error:.1e} ({'ok' if agrees else 'MISMATCH'})")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
