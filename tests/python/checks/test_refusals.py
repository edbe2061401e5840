"""Kernels that JAX's TPU lowering refuses."""

import jax.numpy as jnp
import numpy as np
from check_support import X, build, iota
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import SMEM, VMEM, like, ramp

KIND = "target-refusal"


def test_block_width_not_lane_multiple(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 2.0

    x, width = ramp(8, 384), 96 if faulty else 128
    block = pl.BlockSpec((8, width), lambda i: (0, i))  # fault
    call = build(kernel, like(x.shape), grid=(384 // width,), ins=[block], outs=block)
    expect(KIND, lambda: call(x), x * 2)


def test_masked_vector_load(faulty, expect):
    def kernel(x_ref, o_ref):
        keep = iota(1) < 100
        x = pltpu.load(x_ref, mask=keep) if faulty else x_ref[...]  # fault
        o_ref[...] = jnp.where(keep, x, 0.0)

    expect(KIND, lambda: build(kernel)(X), np.where(np.arange(128) < 100, X, 0))


def test_scalar_store_to_vmem(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[0, 0] = jnp.max(x_ref[...])  # fault

    call = build(kernel, like((1, 1)), outs=VMEM if faulty else SMEM)
    expect(KIND, lambda: call(X), X.max(keepdims=True), report=True)
