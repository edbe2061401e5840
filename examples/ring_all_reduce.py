"""A ring all-reduce with two slots, guarded by credits.

smalti run --devices 8 --schedules 4 examples/ring_all_reduce.py
smalti run --devices 8 --hosts 2 examples/ring_all_reduce.py
"""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

DEVICES = jax.device_count()
BLOCK = (8, 128)


def ring_sum(x_ref: Any, o_ref: Any, slots: Any, sent: Any, received: Any, credit: Any) -> None:
    me = lax.axis_index("ring")
    left, right = (lax.rem(me + DEVICES - 1, DEVICES),), (lax.rem(me + 1, DEVICES),)
    o_ref[...] = x_ref[...]
    for hop in range(DEVICES - 1):
        slot = hop % 2
        if hop >= 2:  # The neighbour must be done with what this slot held before.
            pl.semaphore_wait(credit)
        source = slots.at[1 - slot] if hop else x_ref
        pltpu.async_remote_copy(source, slots.at[slot], sent, received.at[slot], right).wait()
        if 1 <= hop < DEVICES - 2:  # The other slot has been added and passed on.
            pl.semaphore_signal(credit, device_id=left)
        o_ref[...] += slots[slot]


mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ring",))
dma, regular = pltpu.SemaphoreType.DMA, pltpu.SemaphoreType.REGULAR
kernel = pl.pallas_call(
    ring_sum,
    jax.ShapeDtypeStruct(BLOCK, np.float32),
    scratch_shapes=[pltpu.VMEM((2, *BLOCK), np.float32), dma, dma((2,)), regular],
)
all_reduce = jax.jit(
    jax.shard_map(kernel, mesh=mesh, in_specs=jax.P("ring"), out_specs=jax.P(), check_vma=False)
)

x = np.random.default_rng(0).integers(0, 100, (DEVICES * 8, 128)).astype(np.float32)
sharded = jax.make_array_from_callback(
    x.shape, jax.NamedSharding(mesh, jax.P("ring")), x.__getitem__
)
np.testing.assert_array_equal(all_reduce(sharded), x.reshape(DEVICES, *BLOCK).sum(0))
if jax.process_index() == 0:
    print(f"the sum over {DEVICES} devices matches NumPy's")
