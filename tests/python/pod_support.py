"""Shorthands for kernels that run on several devices."""

import jax
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import TILE

send = pltpu.make_async_remote_copy


def ring(devices=None):
    return jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("ring",))


def on_each(function, devices=None):
    """Each device gets a part of every argument's first axis."""
    spec = jax.P("ring")
    mapped = jax.shard_map(
        function, mesh=ring(devices), in_specs=spec, out_specs=spec, check_vma=False
    )
    return jax.jit(mapped)


def tiles(devices=4):
    return np.arange(devices * np.prod(TILE), dtype=np.float32).reshape(-1, TILE[1])


def passed_on(x, hops=1):
    """What each device has once the tiles have moved to the right."""
    return np.roll(x, hops * TILE[0], axis=0)


def me():
    return lax.axis_index("ring")


def beside(hops):
    size = lax.axis_size("ring")
    return (lax.rem(me() + size + hops, size),)


def meet(*peers):
    """Signals the peers' barriers, and waits for as many signals."""
    barrier = pltpu.get_barrier_semaphore()
    for peer in peers:
        pl.semaphore_signal(barrier, device_id=peer)
    pl.semaphore_wait(barrier, len(peers))


def barrier_id(number=0, **more):
    return {"compiler_params": pltpu.CompilerParams(collective_id=number, **more)}
