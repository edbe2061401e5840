from pathlib import Path

import jax
import pytest
import torch
import torchax
import torchax.interop
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

import smalti
import torch_kernels as kernels
from torch_kernels import assert_near, normal


@pytest.fixture(autouse=True)
def _on_jax():
    with torchax.default_env():
        yield


def test_call_jax_plain_and_jitted():
    def triple(x):
        return torchax.interop.call_jax(kernels.add, x * 2, x)

    for function in (triple, torchax.interop.jax_jit(triple)):
        for x in (normal(0, 8, 128), normal(1, 16, 128).bfloat16()):
            assert torch.equal(function(x.to("jax")).to("cpu"), 3 * x)


def test_flash_attention_forward_and_backward():
    flash = torchax.interop.torch_view(lambda *a: flash_attention(*a, causal=True, sm_scale=0.1))
    attend = torchax.interop.j2t_autograd(flash)
    inputs = [normal(seed, 1, 2, 128, 128) for seed in range(3)]
    ours = [each.to("jax").requires_grad_() for each in inputs]
    attend(*ours).square().sum().backward()
    kernels.attention(*(each.requires_grad_() for each in inputs)).square().sum().backward()
    for mine, theirs in zip(ours, inputs, strict=True):
        assert_near(mine.grad.to("cpu"), theirs.grad)


def test_a_race_raises_where_the_result_is_read():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"error\[race]"):
        torchax.interop.call_jax(kernels.racy, normal(0, 8, 128).to("jax")).to("cpu")
    (finding,) = smalti.findings()
    assert {Path(at.file).name for at in finding.locations} == {"torch_kernels.py"}
