"""Kernels that a TPU refuses, each with its repair. Each gives a result and the expected one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import SMEM, VMEM, ints, like, ramp


def block_width_not_lane_multiple(faulty):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 2.0

    width, x = 96 if faulty else 128, ramp(8, 384)
    block = pl.BlockSpec((8, width), lambda i: (0, i))  # block_width_not_lane_multiple
    specs = {"grid": (384 // width,), "in_specs": [block], "out_specs": block}
    return pl.pallas_call(kernel, like(x.shape), **specs)(x), x * 2


def masked_vector_load(faulty):
    def kernel(x_ref, o_ref):
        keep = lax.broadcasted_iota(jnp.int32, x_ref.shape, 1) < 100
        x = pltpu.load(x_ref, mask=keep) if faulty else x_ref[...]  # masked_vector_load
        o_ref[...] = jnp.where(keep, x, 0.0)

    x = ramp(8, 128)
    return pl.pallas_call(kernel, like())(x), np.where(np.arange(128) < 100, x, 0)


def scalar_store_to_vmem(faulty):
    def kernel(x_ref, o_ref):
        o_ref[0, 0] = jnp.max(x_ref[...])  # scalar_store_to_vmem

    x = ramp(8, 128)
    return pl.pallas_call(kernel, like((1, 1)), out_specs=VMEM if faulty else SMEM)(x), x.max()


def boolean_mask_gains_axis(faulty):
    def kernel(flags_ref, x_ref, o_ref):
        flags = flags_ref[...]
        keep = (flags > 0)[:, None] if faulty else flags[:, None] > 0  # boolean_mask_gains_axis
        o_ref[...] = jnp.where(keep, x_ref[...], 0.0)

    flags, x = np.arange(32, dtype=np.int32) % 3, ramp(32, 128)
    return pl.pallas_call(kernel, like(x.shape))(flags, x), np.where(flags[:, None] > 0, x, 0)


def gather_too_wide(faulty):
    def kernel(x_ref, index_ref, o_ref):
        x, index = x_ref[...], index_ref[...]
        if faulty:
            o_ref[...] = jnp.take_along_axis(x, index, axis=1)  # gather_too_wide
        else:
            column = lax.broadcasted_iota(jnp.int32, x.shape, 1)
            o_ref[...] = jnp.sum(jnp.where(column == index, x, 0.0), axis=1, keepdims=True)

    x, index = ramp(16, 1000), ramp(16, 1, dtype=np.int32) * 61
    return pl.pallas_call(kernel, like(index.shape))(x, index), np.take_along_axis(x, index, 1)


def int8_matmul(faulty):
    def kernel(a_ref, b_ref, o_ref):
        a, b = a_ref[...], b_ref[...]
        if faulty:
            o_ref[...] = jnp.dot(a, b, preferred_element_type=jnp.int32)  # int8_matmul
        else:
            a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
            o_ref[...] = jnp.dot(a, b, preferred_element_type=jnp.float32).astype(jnp.int32)

    a, b = np.random.default_rng(0).integers(-8, 9, (2, 128, 128), dtype=np.int8)
    call = pl.pallas_call(kernel, like((128, 128), jnp.int32))
    return call(a, b), a.astype(np.int32) @ b.astype(np.int32)  # call of int8_matmul


def unaligned_lane_offset(faulty):
    def kernel(start_ref, x_ref, o_ref):
        first = x_ref[:, pl.ds(pl.multiple_of(start_ref[0], 128), 128)]
        start = start_ref[1] if faulty else pl.multiple_of(start_ref[1], 128)
        o_ref[...] = first + x_ref[:, pl.ds(start, 128)]  # unaligned_lane_offset

    x = ramp(8, 512)
    got = pl.pallas_call(kernel, like(), in_specs=[SMEM, VMEM])(ints(0, 256), x)
    return got, x[:, :128] + x[:, 256:384]


def copy_in_blocks(rows, **settings):
    """Four buffers of `rows` times 4 KiB. Gives the computation, lowered."""

    def copier(x_ref, o_ref):  # copier
        o_ref[...] = x_ref[...]

    whole, block = like((rows * 64, 1024)), pl.BlockSpec((rows, 1024), lambda i: (i, 0))
    call = pl.pallas_call(copier, whole, grid=(64,), in_specs=[block], out_specs=block, **settings)
    return jax.jit(call).lower(whole)
