"""JAX's own kernels compile on real TPUs, so no rule may object to them at a model's sizes."""

import functools

import jax
import pytest
from jax.experimental.pallas.ops.tpu import (
    flash_attention,
    megablox,
    paged_attention,
    ragged_paged_attention,
    splash_attention,
)

import smalti
from kernel_support import BF16, F32, I32, like


def with_gradients(function):
    return jax.grad(lambda *arrays: function(*arrays).astype(F32).sum(), (0, 1))


def flash():
    attend = functools.partial(flash_attention.flash_attention, causal=True)
    return with_gradients(attend), [like((2, 8, 2048, 128), BF16)] * 3


def splash():
    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((2048, 2048))] * 4)
    attend = splash_attention.make_splash_mha_single_device(mask)
    return with_gradients(attend), [like((4, 2048, 128), BF16)] * 3


def paged():
    pages = like((8, 1024, 16, 128), BF16)
    attend = functools.partial(paged_attention.paged_attention, pages_per_compute_block=8)
    return attend, [like((8, 32, 128), BF16), pages, pages, like((8,), I32), like((8, 64), I32)]


def ragged():
    attend = functools.partial(
        ragged_paged_attention.ragged_paged_attention,
        num_kv_pages_per_block=8,
        num_queries_per_block=32,
    )
    indices = [like(shape, I32) for shape in ((8,), (8, 64), (9,), (1,))]
    return attend, [like((512, 8, 128), BF16), like((1024, 16, 4, 128), BF16), *indices]


def grouped():
    shapes = [like((4096, 1024), BF16), like((8, 1024, 2048), BF16), like((8,), I32)]
    return with_gradients(megablox.gmm), shapes


@pytest.mark.parametrize("tpu", ["v5e", "v5p", "v6e", "7x"])
@pytest.mark.parametrize("build", [flash, splash, paged, ragged, grouped])
def test_no_rule_objects_to_a_kernel_of_jaxs(build, tpu, emulate):
    with emulate(tpu):
        function, shapes = build()
        lowered = jax.jit(function).lower(*shapes)
        lowered.compile()
    assert "smalti.kernel" in lowered.as_text()
    assert smalti.findings() == []
