"""JAX's own TPU kernels, unedited, against the same mathematics in XLA or NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import (
    flash_attention,
    megablox,
    paged_attention,
    splash_attention,
)

import smalti
from kernel_support import BF16, F32, ints, sample

pytestmark = pytest.mark.every_jax


def attention(q, k, v, mask):
    scores = jnp.einsum("...qd,...kd->...qk", q, k, precision="highest")
    return jnp.matmul(jax.nn.softmax(jnp.where(mask, scores, -1e30)), v, precision="highest")


def causal_attention(q, k, v):
    return attention(q, k, v, jnp.tri(q.shape[-2], dtype=bool))


def with_gradients(attend):
    def run(q, k, v, cotangent):
        out, pull_back = jax.vjp(attend, q, k, v)
        return out, *pull_back(cotangent)

    return jax.jit(run)


def by_xla(function, *arrays):
    """With a TPU's numerics, plain JAX's dots and transcendentals are Smalti's own."""
    with smalti.options(numerics="exact"):
        return function(*arrays)


def assert_close(got, want):
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert np.linalg.norm(np.asarray(one, F32) - other) < 0.01 * np.linalg.norm(other)


def test_flash_attention_and_its_gradients():
    arrays = [0.4 * sample((1, 2, 256, 128), F32, seed) for seed in range(4)]
    flash = with_gradients(lambda *qkv: flash_attention.flash_attention(*qkv, causal=True))
    assert_close(flash(*arrays), by_xla(with_gradients(causal_attention), *arrays))


def test_splash_attention_and_its_gradients():
    arrays = [0.4 * sample((2, 384, 128), F32, seed) for seed in range(4)]
    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((384, 384))] * 2)
    splash = splash_attention.make_splash_mha_single_device(mask)
    assert_close(with_gradients(splash)(*arrays), by_xla(with_gradients(causal_attention), *arrays))


def test_paged_attention():
    q = 0.2 * sample((3, 8, 128), F32)
    k, v = (sample((2, 24, 16, 128), BF16, seed) for seed in (1, 2))
    lengths = ints(128, 37, 70)
    table = np.random.default_rng(0).permutation(24).reshape(3, 8).astype(np.int32)
    got = paged_attention.paged_attention(q, k, v, lengths, table, pages_per_compute_block=2)
    k, v = (x[:, table].swapaxes(0, 1).reshape(3, 2, 128, 128).astype(F32) for x in (k, v))
    live = np.arange(128) < lengths[:, None, None, None]
    assert_close(got, by_xla(attention, q.reshape(3, 2, 4, 128), k, v, live).reshape(q.shape))


def test_grouped_matmul():
    sizes = ints(100, 0, 150, 6)
    x, weights = sample((256, 200), BF16), sample((4, 200, 256), BF16, 1)
    groups = np.split(x.astype(F32), sizes.cumsum()[:-1])
    want = np.concatenate([g @ w for g, w in zip(groups, weights.astype(F32), strict=True)])
    assert_close(megablox.gmm(x, weights, sizes, F32, (128, 128, 128)), want)
