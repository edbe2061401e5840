"""Times `assert_matches` on JAX's flash attention of 8 heads by 2,048, with several mistakes.

smalti run bench/mismatch_time.py
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

import smalti

SCALE = 128**-0.5


@jax.jit
def reference(q: Any, k: Any, v: Any) -> Any:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) * SCALE
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -jnp.inf)) @ v


def seconds_for(function: Callable[..., Any], args: list[Any]) -> tuple[float, str]:
    start = time.perf_counter()
    try:
        smalti.assert_matches(jax.jit(function), reference, *args, rtol=0.03, atol=0.03)
    except AssertionError as error:
        return time.perf_counter() - start, str(error)
    return time.perf_counter() - start, "it matches"


def main() -> None:
    random = np.random.default_rng(0)
    args = [jnp.asarray(random.standard_normal((1, 8, 2048, 128)), "f4") for _ in range(3)]

    def attend(q: Any, k: Any, v: Any, causal: bool = True) -> Any:
        return flash_attention(q, k, v, causal=causal, sm_scale=SCALE)

    cases: dict[str, Callable[..., Any]] = {
        "right": attend,
        "keys of another block": lambda q, k, v: attend(q, jnp.roll(k, 128, 2), v),
        "no mask": lambda q, k, v: attend(q, k, v, causal=False),
        "another scale": lambda q, k, v: attend(q * 2, k, v),
    }
    for name, function in cases.items():
        seconds, text = seconds_for(function, args)
        print(f"{name}: {seconds:.1f} s\n{text}\n")


if __name__ == "__main__":
    main()
