"""A matmul whose left operand goes round a ring while its parts are multiplied.

smalti run --devices 4 --schedules 4 examples/collective_matmul.py
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

DEVICES = jax.device_count()
ROWS, DEPTH, COLUMNS = 128, 512, 256  # Of each device's part.


def gather_and_multiply(
    x_ref: Any, w_ref: Any, o_ref: Any, parts: Any, sent: Any, came: Any
) -> None:
    me = lax.axis_index("ring")
    left, right = (lax.rem(me + DEVICES - 1, DEVICES),), (lax.rem(me + 1, DEVICES),)
    # A neighbour's scratch is not ready for DMAs until it has entered the kernel.
    barrier = pltpu.get_barrier_semaphore()
    for neighbour in (left, right):
        pl.semaphore_signal(barrier, device_id=neighbour)
    pl.semaphore_wait(barrier, 2)

    parts[0] = x_ref[...]
    for hop in range(DEVICES):
        is_last = hop == DEVICES - 1
        if not is_last:
            copy = pltpu.async_remote_copy(
                parts.at[hop], parts.at[hop + 1], sent, came.at[hop], right
            )
        owner = lax.rem(me + DEVICES - hop, DEVICES)
        o_ref[owner] = jnp.dot(parts[hop], w_ref[...], preferred_element_type=jnp.float32)
        if not is_last:
            copy.wait()


mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ring",))
dma = pltpu.SemaphoreType.DMA
kernel = pl.pallas_call(
    gather_and_multiply,
    jax.ShapeDtypeStruct((DEVICES, ROWS, COLUMNS), jnp.float32),
    scratch_shapes=[pltpu.VMEM((DEVICES, ROWS, DEPTH), jnp.bfloat16), dma, dma((DEVICES,))],
    compiler_params=pltpu.CompilerParams(collective_id=0),
)
matmul = jax.jit(
    jax.shard_map(
        lambda x, w: kernel(x, w).reshape(-1, COLUMNS),
        mesh=mesh,
        in_specs=(jax.P("ring"), jax.P(None, "ring")),
        out_specs=jax.P(None, "ring"),
        check_vma=False,
    )
)

rng = np.random.default_rng(0)
x = rng.standard_normal((DEVICES * ROWS, DEPTH)).astype(jnp.bfloat16)
w = rng.standard_normal((DEPTH, DEVICES * COLUMNS)).astype(jnp.bfloat16)
np.testing.assert_allclose(matmul(x, w), x.astype(float) @ w.astype(float), atol=1e-3)
print(f"the product over {DEVICES} devices matches NumPy's")
