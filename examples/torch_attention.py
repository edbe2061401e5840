"""JAX's TPU flash attention kernel as a PyTorch op. Run it with `python`; it needs torch."""

import torch
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

import smalti

torch.manual_seed(0)
attend = smalti.torch.wrap(flash_attention)

q, k, v = (torch.randn(1, 2, 256, 128, requires_grad=True) for _ in range(3))
result = attend(q, k, v, causal=True, sm_scale=128**-0.5)
result.sum().backward()

expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
(gradient,) = torch.autograd.grad(expected.sum(), q)
# A TPU rounds the operands of a matmul to bf16.
torch.testing.assert_close((result, q.grad), (expected, gradient), rtol=0, atol=0.05)
print("the result and its gradient match PyTorch's")
