"""Correct kernels, each with its reference and arguments, and with places for planted_bugs.py."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

HBM, SMEM = pl.BlockSpec(memory_space=pl.ANY), pl.BlockSpec(memory_space=pltpu.SMEM)
NT = (((1,), (1,)), ((), ()))


def normal(rng, *shapes, scale=1):
    return [jnp.asarray(rng.standard_normal(shape) * scale, "f4") for shape in shapes]


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, "f4")


def iota(shape, axis):
    return lax.broadcasted_iota(jnp.int32, shape, axis)


def rows(start, size):
    return pl.ds(pl.multiple_of(start * size, size), size)


def matmul(bug, rng):
    def kernel(x_ref, w_ref, bias_ref, o_ref, acc):
        @pl.when(bug.first(pl.program_id(2), pl.program_id(1)))  # makes reset
        def _():
            acc[...] = jnp.zeros_like(acc)  # takes reset

        acc[...] += x_ref[...] @ w_ref[...]

        @pl.when(pl.program_id(2) == 2)
        def _():
            o_ref[...] = jnp.maximum(acc[...] + bias_ref[...], 0)

    specs = [
        pl.BlockSpec((16, 128), lambda i, j, k: (bug.block(i, 3, j), bug.block(k, 3, j))),
        pl.BlockSpec((128, 128), lambda i, j, k: (bug.block(k, 3, i), bug.block(j, 2, i))),
        pl.BlockSpec((1, 128), lambda i, j, k: (0, bug.block(j, 2, i))),
    ]
    out = pl.BlockSpec((16, 128), lambda i, j, k: (bug.block(i, 3), j))
    scratch = [pltpu.VMEM((16, 128), "f4")]
    call = pl.pallas_call(
        kernel, f32(48, 256), grid=(3, 2, 3), in_specs=specs, out_specs=out, scratch_shapes=scratch
    )
    args = normal(rng, (48, 384), (384, 256), (1, 256))
    return call, lambda x, w, bias: jnp.maximum(x @ w + bias, 0), args


def attention_reference(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k) / q.shape[-1] ** 0.5
    scores = jnp.where(np.tri(q.shape[1], dtype=bool), scores, -jnp.inf)
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), v)


def flash_attention(bug, rng, heads=2, length=384, size=128):
    n = length // size

    def kernel(q_ref, k_ref, v_ref, o_ref, m_ref, l_ref, acc):
        i, j = pl.program_id(1), pl.program_id(2)

        @pl.when(bug.first(j, i))  # makes reset
        def _():
            m_ref[...] = jnp.full_like(m_ref, -1e30)  # takes reset
            l_ref[...] = jnp.zeros_like(l_ref)  # takes reset
            acc[...] = jnp.zeros_like(acc)  # takes reset

        @pl.when(j <= i)
        def _():
            scores = lax.dot_general(q_ref[...], k_ref[...], NT) / 128**0.5
            queries = bug.bound(i * size) + iota(scores.shape, 0)  # makes mask
            keys = bug.bound(j * size) + iota(scores.shape, 1)  # makes mask
            scores = jnp.where(keys <= queries, scores, -1e30)  # takes mask
            m = jnp.maximum(m_ref[...], scores.max(axis=1, keepdims=True))
            p, alpha = jnp.exp(scores - m), jnp.exp(m_ref[...] - m)
            l_ref[...] = alpha * l_ref[...] + p.sum(axis=1, keepdims=True)
            acc[...] = alpha * acc[...] + p @ v_ref[...]
            m_ref[...] = m

        @pl.when(j == n - 1)
        def _():
            o_ref[...] = acc[...] / l_ref[...]

    block = (None, size, 128)
    specs = [
        pl.BlockSpec(block, lambda h, i, j: (h, bug.block(i, n, j), 0)),
        pl.BlockSpec(block, lambda h, i, j: (bug.block(h, heads), bug.block(j, n, i), 0)),
        pl.BlockSpec(block, lambda h, i, j: (bug.block(h, heads), bug.block(j, n, i), 0)),
    ]
    call = pl.pallas_call(
        kernel,
        f32(heads, length, 128),
        grid=(heads, n, n),
        in_specs=specs,
        out_specs=pl.BlockSpec(block, lambda h, i, j: (h, i, 0)),
        scratch_shapes=[pltpu.VMEM((size, width), "f4") for width in (1, 1, 128)],
    )
    return call, attention_reference, normal(rng, *[(heads, length, 128)] * 3)


def grouped_matmul(bug, rng):
    sizes = np.array([20, 40, 4, 32], np.int32)
    ends = np.cumsum([0, *sizes], dtype=np.int32)
    visits = [(g, t) for g in range(4) for t in range(ends[g] // 32, -(-ends[g + 1] // 32))]
    groups, tiles = np.array(visits, np.int32).T
    n = len(visits)

    def kernel(ends_ref, groups_ref, tiles_ref, x_ref, w_ref, o_ref, acc):
        t, k = pl.program_id(0), pl.program_id(1)

        @pl.when(bug.first(k, t))  # makes reset
        def _():
            acc[...] = jnp.zeros_like(acc)  # takes reset

        acc[...] += x_ref[...] @ w_ref[...]

        @pl.when(k == 2)
        def _():
            row = tiles_ref[t] * 32 + iota(acc.shape, 0)
            low = bug.bound(ends_ref[groups_ref[t]])  # makes mask
            high = bug.bound(ends_ref[groups_ref[t] + 1])  # makes mask
            o_ref[...] = jnp.where((row >= low) & (row < high), acc[...], o_ref[...])  # takes mask

    def x_map(t, k, ends, groups, tiles):  # takes x
        return tiles[bug.page(t, n)], bug.block(k, 3, t)  # makes x

    def w_map(t, k, ends, groups, tiles):  # takes w
        return groups[bug.page(t, n)], bug.block(k, 3, t), 0  # makes w

    spec = pltpu.PrefetchScalarGridSpec(
        3,
        (n, 3),
        [pl.BlockSpec((32, 128), x_map), pl.BlockSpec((None, 128, 128), w_map)],
        pl.BlockSpec((32, 128), lambda t, k, ends, groups, tiles: (tiles[t], 0)),
        [pltpu.VMEM((32, 128), "f4")],
    )

    def function(x, w):
        return pl.pallas_call(kernel, f32(96, 128), grid_spec=spec)(ends, groups, tiles, x, w)

    def reference(x, w):
        return jnp.einsum("mk,mkn->mn", x, w[np.repeat(np.arange(4), sizes)])

    return function, reference, normal(rng, (96, 384), (4, 384, 128), scale=0.2)


def paged_attention(bug, rng):
    def kernel(table_ref, lengths_ref, q_ref, k_hbm, v_hbm, o_ref, k_buf, v_buf, sems):
        b = pl.program_id(0)

        @pl.loop(0, 4)
        def _(p):
            page = table_ref[bug.page(b, 3), bug.page(p, 4, b)]  # makes page
            to = rows(bug.start(p, 4), 32)  # makes to
            keys = pltpu.async_copy(k_hbm.at[page], k_buf.at[rows(p, 32)], sems.at[0])  # takes page
            values = pltpu.async_copy(v_hbm.at[page], v_buf.at[to], sems.at[1])  # takes to
            keys.wait()
            values.wait()

        scores = lax.dot_general(q_ref[...], k_buf[...], NT) / 11
        visible = iota(scores.shape, 1) < bug.bound(lengths_ref[b])  # makes mask
        p = jax.nn.softmax(scores + jnp.where(visible, 0, -1e30))  # takes mask
        o_ref[...] = p @ v_buf[...]

    each = pl.BlockSpec((None, 8, 128), lambda b: (b, 0, 0))
    scratch = [*[pltpu.VMEM((128, 128), "f4")] * 2, pltpu.SemaphoreType.DMA((2,))]
    call = pl.pallas_call(
        kernel,
        f32(3, 8, 128),
        grid=(3,),
        in_specs=[SMEM, SMEM, each, HBM, HBM],
        out_specs=each,
        scratch_shapes=scratch,
    )

    def reference(table, lengths, q, k, v):
        k, v = (x[table].reshape(3, 128, 128) for x in (k, v))
        scores = jnp.einsum("bhd,bkd->bhk", q, k) / 11
        return jax.nn.softmax(scores, where=jnp.arange(128) < lengths[:, None, None]) @ v

    table = jnp.asarray(rng.permutation(16)[:12].reshape(3, 4))
    arrays = normal(rng, (3, 8, 128), (16, 32, 128), (16, 32, 128))
    return call, reference, [table, jnp.array([40, 100, 13]), *arrays]


def ragged_mean(bug, rng):
    def kernel(lengths_ref, x_ref, o_ref):
        b, j = pl.program_id(0), pl.program_id(1)

        @pl.when(bug.first(j, b))  # makes reset
        def _():
            o_ref[...] = jnp.zeros_like(o_ref)  # takes reset

        inside = j * 16 + iota((16, 128), 0) < bug.bound(lengths_ref[b])  # makes mask
        kept = x_ref[...] * inside  # takes mask
        o_ref[...] += kept.sum(axis=0, keepdims=True)

    source = pl.BlockSpec((None, 16, 128), lambda b, j: (bug.block(b, 4, j), bug.block(j, 3, b), 0))
    target = pl.BlockSpec((None, 1, 128), lambda b, j: (bug.block(b, 4), 0, 0))
    call = pl.pallas_call(
        kernel, f32(4, 1, 128), grid=(4, 3), in_specs=[SMEM, source], out_specs=target
    )

    def reference(lengths, x):
        return jnp.where(jnp.arange(48)[:, None] < lengths[:, None, None], x, 0).sum(1)

    args = [jnp.array([30, 9, 41, 20]), *normal(rng, (4, 48, 128))]
    return lambda lengths, x: call(lengths, x)[:, 0], reference, args


def convolution(bug, rng):
    def kernel(x_ref, w_ref, o_ref):
        @pl.loop(0, 4)
        def _(i):
            total = 0
            for tap in range(3):
                window = x_ref[rows(bug.start(i + tap, 6), 8)]
                total += window * w_ref[pl.ds(bug.start(tap, 3, i), 1)]
            o_ref[rows(bug.start(i, 4), 8)] = total

    specs = [
        pl.BlockSpec((48, 128), lambda j: (0, bug.block(j, 3))),
        pl.BlockSpec((3, 128), lambda j: (0, bug.block(j, 3))),
    ]
    target = pl.BlockSpec((32, 128), lambda j: (0, j))
    call = pl.pallas_call(kernel, f32(32, 384), grid=(3,), in_specs=specs, out_specs=target)

    def reference(x, w):
        return sum(x[8 * tap : 8 * tap + 32] * w[tap] for tap in range(3))

    return call, reference, normal(rng, (48, 384), (3, 384))


def pipelined_quantized_matmul(bug, rng):
    def kernel(x_hbm, w_hbm, o_hbm):
        def body(x_ref, w_ref, o_ref):
            @pl.when(bug.first(pl.program_id(1), pl.program_id(0)))  # makes reset
            def _():
                o_ref[...] = jnp.zeros_like(o_ref)  # takes reset

            o_ref[...] += jnp.dot(x_ref[...], w_ref[...], preferred_element_type=jnp.int32)

        specs = [
            pl.BlockSpec((32, 128), lambda i, k: (bug.block(i, 4, k), bug.block(k, 3, i))),
            pl.BlockSpec((128, 128), lambda i, k: (bug.block(k, 3, i), 0)),
        ]
        target = pl.BlockSpec((32, 128), lambda i, k: (bug.block(i, 4), 0))
        pltpu.emit_pipeline(body, grid=(4, 3), in_specs=specs, out_specs=target)(
            x_hbm, w_hbm, o_hbm
        )

    result = jax.ShapeDtypeStruct((128, 128), jnp.int32)
    call = pl.pallas_call(kernel, result, in_specs=[HBM, HBM], out_specs=HBM)
    args = [jnp.asarray(rng.integers(-127, 128, shape), "i1") for shape in ((128, 384), (384, 128))]
    return call, lambda x, w: jnp.dot(x, w, preferred_element_type=jnp.int32), args


def linear_recurrence(bug, rng):
    def kernel(a_ref, x_ref, o_ref, state):
        @pl.when(bug.first(pl.program_id(1), pl.program_id(0)))  # makes reset
        def _():
            state[...] = jnp.zeros_like(state)  # takes reset

        def step(t, h):
            decay = a_ref[bug.start(t, 4)]
            h = decay * h + x_ref[bug.start(t, 4)]
            o_ref[t] = h
            return h

        state[...] = lax.fori_loop(0, 4, step, state[...])

    block = (None, 4, 8, 128)
    specs = [
        pl.BlockSpec(block, lambda b, c: (b, bug.block(c, 3, b), 0, 0)),
        pl.BlockSpec(block, lambda b, c: (bug.block(b, 3, c), bug.block(c, 3, b), 0, 0)),
    ]
    call = pl.pallas_call(
        kernel,
        f32(3, 12, 8, 128),
        grid=(3, 3),
        in_specs=specs,
        out_specs=pl.BlockSpec(block, lambda b, c: (b, c, 0, 0)),
        scratch_shapes=[pltpu.VMEM((8, 128), "f4")],
    )

    def reference(a, x):
        def step(h, pair):
            return (pair[0] * h + pair[1],) * 2

        return lax.scan(step, x[:, 0] * 0, (a.swapaxes(0, 1), x.swapaxes(0, 1)))[1].swapaxes(0, 1)

    decays = jnp.asarray(rng.uniform(0.5, 1, (3, 12, 8, 128)), "f4")
    return call, reference, [decays, *normal(rng, (3, 12, 8, 128))]


def embedding_then_norm(bug, rng):
    def gather(ids_ref, table_hbm, o_ref):
        @pl.loop(0, 4)
        def _(r):
            row = ids_ref[bug.page(pl.program_id(0), 3) * 4 + bug.page(r, 4)]  # makes row
            pltpu.sync_copy(table_hbm.at[row], o_ref.at[r])  # takes row

    def norm(x_ref, gain_ref, o_ref):
        x = x_ref[...]
        scale = lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-6)
        o_ref[...] = x * scale * gain_ref[...]

    def function(ids, table, gain):
        target = pl.BlockSpec((4, 8, 128), lambda i: (i, 0, 0))
        call = pl.pallas_call(
            gather, f32(12, 8, 128), grid=(3,), in_specs=[SMEM, HBM], out_specs=target
        )
        x = jnp.tanh(call(ids, table)).reshape(96, 128)
        specs = [
            pl.BlockSpec((24, 128), lambda i: (bug.block(i, 4), 0)),
            pl.BlockSpec((None, 1, 128), lambda i: (bug.block(i, 4), 0, 0)),
        ]
        target = pl.BlockSpec((24, 128), lambda i: (i, 0))
        return pl.pallas_call(norm, f32(96, 128), grid=(4,), in_specs=specs, out_specs=target)(
            x, gain
        )

    def reference(ids, table, gain):
        x = jnp.tanh(table[ids]).reshape(4, 24, 128)
        return (x / jnp.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * gain).reshape(96, 128)

    args = [jnp.asarray(rng.permutation(20)[:12]), *normal(rng, (20, 8, 128), (4, 1, 128))]
    return function, reference, args


KERNELS = [
    matmul,
    flash_attention,
    grouped_matmul,
    paged_attention,
    ragged_mean,
    convolution,
    pipelined_quantized_matmul,
    linear_recurrence,
    embedding_then_norm,
]
