"""JAX's own TPU flash attention kernel, unedited, against attention in plain JAX.

Run it with `smalti run examples/flash_attention.py`.
"""

import sys
import time

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

BATCH, HEADS, TOKENS, WIDTH = 1, 4, 1024, 128
SCALE = WIDTH**-0.5
TOLERANCE = 0.01  # bf16 has 8 bits of precision.


@jax.jit
def kernel(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    result: jax.Array = flash_attention(q, k, v, causal=True, sm_scale=SCALE)
    return result


@jax.jit
def reference(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32) * SCALE
    weights = jax.nn.softmax(jnp.where(jnp.tri(TOKENS, dtype=bool), scores, -jnp.inf))
    return jnp.matmul(weights, v.astype(jnp.float32), precision="highest")


def main() -> int:
    shape = (3, BATCH, HEADS, TOKENS, WIDTH)
    q, k, v = jax.random.normal(jax.random.key(0), shape, jnp.bfloat16)
    print(f"Causal flash attention of bf16{list(q.shape)} on {jax.devices()[0].device_kind}")
    for call in ("first", "second"):
        start = time.perf_counter()
        result = kernel(q, k, v).block_until_ready()
        print(f"{call} call: {time.perf_counter() - start:.3f} s")

    expected = reference(q, k, v)
    error = float(jnp.linalg.norm(result - expected) / jnp.linalg.norm(expected))
    agrees = error < TOLERANCE
    print(f"relative error against plain JAX: {error:.1e} ({'ok' if agrees else 'MISMATCH'})")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
