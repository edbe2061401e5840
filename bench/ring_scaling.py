"""Times a ring all-gather of 8 x 128 blocks, with every check on, as the devices grow in number.

python bench/ring_scaling.py [DEVICES...]
"""

import subprocess
import sys
import time
from typing import Any

import numpy as np

import smalti

BLOCK = (8, 128)


def measure(devices: int) -> None:
    began = time.perf_counter()
    smalti.enable(devices=devices, strict=True)
    import jax
    import measuring
    from jax import lax
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu as pltpu

    def ring(x_ref: Any, o_ref: Any, sent: Any, received: Any) -> None:
        me = lax.axis_index("ring")
        pltpu.sync_copy(x_ref, o_ref.at[me])

        def hop(step: Any, _: None) -> None:
            slot = o_ref.at[lax.rem(me - step + devices, devices)]
            right = (lax.rem(me + 1, devices),)
            pltpu.async_remote_copy(slot, slot, sent, received.at[step], right).wait()

        lax.fori_loop(0, devices - 1, hop, None)

    anywhere, dma = pl.BlockSpec(memory_space=pl.ANY), pltpu.SemaphoreType.DMA
    kernel = pl.pallas_call(
        ring,
        jax.ShapeDtypeStruct((devices, *BLOCK), np.float32),
        in_specs=[anywhere],
        out_specs=anywhere,
        scratch_shapes=[dma, dma((devices - 1,))],
    )
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ring",))
    spec = jax.P("ring")
    gather = jax.jit(
        jax.shard_map(kernel, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    )
    x = np.random.default_rng(0).random((devices * BLOCK[0], BLOCK[1]), np.float32)
    for shard in gather(x).block_until_ready().addressable_shards:
        np.testing.assert_array_equal(np.asarray(shard.data).reshape(x.shape), x)
    whole = time.perf_counter() - began
    began = time.perf_counter()
    gather(x).block_until_ready()
    warm = time.perf_counter() - began
    peak = measuring.peak_bytes() / 2**20
    print(f"| {devices} | {whole:.2f} s | {warm:.4f} s | {peak:.0f} MiB |")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        measure(int(sys.argv[1]))
    else:
        print(
            "| Devices | From start to checked result | A second call | Peak memory |", flush=True
        )
        for count in sys.argv[1:] or ["8", "64", "256"]:
            subprocess.run([sys.executable, __file__, count], check=True)
