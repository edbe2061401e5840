"""Small Pallas kernels, and a reference in plain PyTorch."""

import jax
import torch
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def add(x, y):
    def add_kernel(x_ref, y_ref, o_ref):
        o_ref[...] = x_ref[...] + y_ref[...]

    return pl.pallas_call(add_kernel, like(x))(x, y)


def copy(x):
    def copy_kernel(x_ref, o_ref):
        pltpu.sync_copy(x_ref, o_ref)

    anywhere = pl.BlockSpec(memory_space=pl.ANY)
    return pl.pallas_call(copy_kernel, like(x), in_specs=[anywhere], out_specs=anywhere)(x)


def racy(x):
    def racy_kernel(x_ref, o_ref, stage, done):
        dma = pltpu.make_async_copy(x_ref, stage, done)
        dma.start()
        o_ref[...] = stage[...]  # Too early.
        dma.wait()

    scratch = [pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA]
    anywhere = pl.BlockSpec(memory_space=pl.ANY)
    return pl.pallas_call(racy_kernel, like(x), in_specs=[anywhere], scratch_shapes=scratch)(x)


def set_row(row, x):
    def set_row_kernel(row_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]
        o_ref[pl.ds(row_ref[0], 1), :] = x_ref[0:1, :]

    spaces = [pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pltpu.VMEM)]
    return pl.pallas_call(set_row_kernel, like(x), in_specs=spaces)(row, x)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def attention(q, k, v, *, causal=True, scale=0.1):
    scores = scale * q @ k.mT
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf)
    return scores.softmax(-1) @ v


def assert_near(actual, expected):
    """Within the rounding of a matmul's operands to bf16."""
    actual, expected = actual.detach().cpu().float(), expected.detach().float()
    assert actual.shape == expected.shape
    assert (actual - expected).norm() < 0.01 * expected.norm()
