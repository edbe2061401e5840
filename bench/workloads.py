"""Pallas TPU kernels, each beside its mathematics in plain JAX. `scale` multiplies the work."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

BF16, F32 = jnp.bfloat16, jnp.float32
RING_DEVICES = 8


class Workload(NamedTuple):
    kernel: Callable[..., Any]
    plain: Callable[..., Any]
    args: tuple[Any, ...]


def normal(seed: int, shape: tuple[int, ...], dtype: Any, spread: float = 1.0) -> jax.Array:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return jnp.asarray(spread * values, dtype)


def attention(q: Any, k: Any, v: Any, mask: Any = True) -> Any:
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=F32)
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30)).astype(v.dtype)
    return jnp.einsum("...qk,...kd->...qd", weights, v, preferred_element_type=F32).astype(q.dtype)


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    return attention(q, k, v, jnp.tri(q.shape[-2], dtype=bool))


def add(scale: int) -> Workload:
    def body(x: Any, y: Any, out: Any) -> None:
        out[...] = x[...] + y[...]

    x, y = (normal(seed, (4096 * scale, 4096), F32) for seed in range(2))
    spec = pl.BlockSpec((512, 512), lambda i, j: (i, j))
    kernel = pl.pallas_call(body, x, grid=(8 * scale, 8), in_specs=[spec, spec], out_specs=spec)
    return Workload(kernel, jnp.add, (x, y))


def matmul(scale: int, size: int = 2048, block: int = 512) -> Workload:
    def body(x: Any, y: Any, out: Any, total: Any) -> None:
        @pl.when(pl.program_id(2) == 0)
        def _() -> None:
            total[...] = jnp.zeros_like(total)

        total[...] += jnp.dot(x[...], y[...], preferred_element_type=F32)

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _() -> None:
            out[...] = total[...].astype(out.dtype)

    def plain(x: Any, y: Any) -> Any:
        return jnp.dot(x, y, preferred_element_type=F32).astype(BF16)

    tile, blocks = (block, block), size // block
    x, y = normal(0, (size * scale, size), BF16), normal(1, (size, size), BF16)
    kernel = pl.pallas_call(
        body,
        x,
        grid=(blocks * scale, blocks, blocks),
        in_specs=[
            pl.BlockSpec(tile, lambda i, _, k: (i, k)),
            pl.BlockSpec(tile, lambda _, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec(tile, lambda i, j, _: (i, j)),
        scratch_shapes=[pltpu.VMEM(tile, F32)],
        compiler_params=pltpu.CompilerParams(("parallel", "parallel", "arbitrary")),
    )
    return Workload(kernel, plain, (x, y))


def small_blocks(scale: int) -> Workload:
    return matmul(scale, size=1024, block=128)


def flash(scale: int) -> Workload:
    from jax.experimental.pallas.ops.tpu import flash_attention

    blocks = flash_attention.BlockSizes(block_q=512, block_k_major=512, block_k=512, block_b=1)
    kernel = functools.partial(flash_attention.flash_attention, causal=True, block_sizes=blocks)
    args = tuple(normal(seed, (1, 8 * scale, 2048, 128), BF16, 0.4) for seed in range(3))
    return Workload(kernel, causal_attention, args)


def splash_grad(scale: int) -> Workload:
    from jax.experimental.pallas.ops.tpu import splash_attention

    def gradients(attend: Callable[..., Any]) -> Callable[..., Any]:
        return lambda q, k, v, d: jnp.stack(jax.vjp(attend, q, k, v)[1](d))

    heads, length = 4 * scale, 2048
    names = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": 512 for name in names}
    splash = splash_attention.make_splash_mha(
        splash_attention.MultiHeadMask([splash_attention.CausalMask((length, length))] * heads),
        block_sizes=splash_attention.BlockSizes(**sizes),
        head_shards=1,
        q_seq_shards=1,
    )
    args = tuple(normal(seed, (heads, length, 128), BF16, 0.4) for seed in range(4))
    return Workload(gradients(splash), gradients(causal_attention), args)


def paged(scale: int) -> Workload:
    from jax.experimental.pallas.ops.tpu import paged_attention

    batch, pages, page_size, heads = 8 * scale, 64, 16, 8

    def plain(q: Any, k: Any, v: Any, _: Any, table: Any) -> Any:
        k, v = (x[:, table].swapaxes(0, 1).reshape(batch, heads, -1, 128) for x in (k, v))
        return attention(q.reshape(batch, heads, -1, 128), k, v).reshape(q.shape)

    k, v = (normal(seed, (heads, batch * pages, page_size, 128), BF16) for seed in (1, 2))
    order = np.random.default_rng(0).permutation(batch * pages)
    table = jnp.asarray(order.reshape(batch, pages), jnp.int32)
    lengths = jnp.full((batch,), pages * page_size, jnp.int32)
    kernel = functools.partial(paged_attention.paged_attention, pages_per_compute_block=16)
    return Workload(kernel, plain, (normal(0, (batch, 32, 128), BF16, 0.1), k, v, lengths, table))


def grouped_matmul(scale: int) -> Workload:
    from jax.experimental.pallas.ops.tpu import megablox

    sizes = np.array([100, 900, 512, 0, 1024, 60, 1000, 500] * scale, np.int32)

    def kernel(x: Any, weights: Any, group_sizes: Any) -> Any:
        return megablox.gmm(x, weights, group_sizes, F32, (512, 512, 512))

    def plain(x: Any, weights: Any, _: Any) -> Any:
        groups = enumerate(jnp.split(x, np.cumsum(sizes)[:-1]))
        return jnp.concat(
            [jnp.dot(rows, weights[i], preferred_element_type=F32) for i, rows in groups]
        )

    x, weights = (
        normal(0, (int(sizes.sum()), 1024), BF16),
        normal(1, (len(sizes), 1024, 1024), BF16),
    )
    return Workload(kernel, plain, (x, weights, jnp.asarray(sizes)))


def ring_all_gather(scale: int) -> Workload:
    count, shape = RING_DEVICES, (256 * scale, 1024)

    def body(x: Any, out: Any, placed: Any, sent: Any, received: Any) -> None:
        me = jax.lax.axis_index("ring")
        right = (jax.lax.rem(me + 1, count),)
        pltpu.async_copy(x, out.at[me], placed).wait()
        for step in range(count - 1):
            slot = out.at[jax.lax.rem(me - step + count, count)]
            pltpu.async_remote_copy(slot, slot, sent, received.at[step], right).wait()

    def on_ring(function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)

    anywhere, dma = pl.BlockSpec(memory_space=pl.ANY), pltpu.SemaphoreType.DMA
    kernel = pl.pallas_call(
        body,
        jax.ShapeDtypeStruct((count, *shape), F32),
        in_specs=[anywhere],
        out_specs=anywhere,
        scratch_shapes=[dma(()), dma(()), dma((count - 1,))],
    )
    mesh, rows = jax.sharding.Mesh(np.array(jax.devices()), ("ring",)), jax.P("ring")
    x = jax.device_put(normal(0, (count * shape[0], shape[1]), F32), jax.NamedSharding(mesh, rows))
    return Workload(on_ring(kernel), on_ring(lambda x: jax.lax.all_gather(x, "ring")), (x,))


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    make.__name__: make
    for make in (
        add,
        matmul,
        small_blocks,
        flash,
        splash_grad,
        paged,
        grouped_matmul,
        ring_all_gather,
    )
}


def devices_for(name: str) -> int:
    return RING_DEVICES if WORKLOADS[name] is ring_all_gather else 1
