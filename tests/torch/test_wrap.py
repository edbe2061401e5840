import functools
import math
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import pallas as pl
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

import smalti
import torch_kernels as kernels
from torch_kernels import assert_near, normal

wrap = smalti.torch.wrap


def qkv(length=128):
    return [normal(seed, 1, 2, length, 128).requires_grad_() for seed in range(3)]


def loss_and_gradients(attend, inputs):
    loss = (attend(*inputs) * normal(9, *inputs[0].shape)).square().sum()
    return loss, *torch.autograd.grad(loss, inputs)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_flash_attention_and_its_gradients(backend):
    op = wrap(flash_attention)

    def attend(q, k, v):
        return op(q * 2, k, v, causal=True, sm_scale=0.05) + 1

    if backend:
        attend = torch.compile(attend, backend=backend, fullgraph=True)
    for length in (128, 256):  # The second makes torch.compile try dynamic shapes.
        ours = loss_and_gradients(attend, qkv(length))
        theirs = loss_and_gradients(lambda *a: kernels.attention(*a) + 1, qkv(length))
        for actual, expected in zip(ours, theirs, strict=True):
            assert_near(actual, expected)


def test_a_compiled_function_sees_each_new_input():
    op = wrap(kernels.add)
    compiled = torch.compile(lambda x: op(x, x), backend="aot_eager", fullgraph=True)
    for seed in range(3):
        assert torch.equal(compiled(normal(seed, 8, 128)), 2 * normal(seed, 8, 128))


def statistics(x, weight, axis: int, bias=None, *, power=2.0):
    y = (x * weight) ** power
    return y.sum(axis) + (0 if bias is None else bias), y.argmax(axis)


def bare_call():
    def negate(x_ref, o_ref):
        o_ref[...] = -x_ref[...]

    return pl.pallas_call(negate, jax.ShapeDtypeStruct((8, 128), jnp.float32))


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (kernels.add, (normal(0, 8, 128), normal(1, 128, 8).T), {}),
        (bare_call(), (normal(0, 8, 128),), {}),
        (flash_attention, qkv(), {"causal": True}),
        (functools.partial(flash_attention, sm_scale=0.1), qkv(), {}),
        (statistics, (normal(0, 4, 3).requires_grad_(), normal(1, 3), 1), {"power": 4.0}),
    ],
)
def test_opcheck(function, args, kwargs):
    outcomes = torch.library.opcheck(wrap(function), tuple(args), kwargs)
    assert set(outcomes.values()) == {"SUCCESS"}


def test_static_optional_and_integer_values():
    x, bias = normal(0, 4, 3).requires_grad_(), normal(1, 4).requires_grad_()
    total, largest = wrap(statistics)(x, 3.0, axis=1, bias=bias)
    torch.testing.assert_close(total, (3 * x).square().sum(1) + bias)
    assert largest.tolist() == x.abs().argmax(1).tolist()
    total.sum().backward()
    torch.testing.assert_close(x.grad, 18 * x.detach())
    assert bias.grad.tolist() == [1] * 4


def with_defaults(x, /, w=np.ones(3, np.float32), on=True, n=-2, s=1e-5, *, mode="a b", z=None):  # noqa: B008
    """Each None multiplies by a prime of its own."""
    values = zip((w, on, n, s, mode), (2, 3, 5, 7, 11), strict=True)
    assert (on in (True, None), n in (-2, None), s in (1e-5, None)) == (True,) * 3
    assert (mode in ("a b", None), z) == (True, None)
    return x * math.prod(prime for value, prime in values if value is None)


def with_defaults_that_no_schema_spells(x, w=(), on=False, n=2**70, s=math.inf, mode="'\\é"):
    assert (n in (2**70, None), s in (math.inf, None), mode in ("'\\é", None)) == (True,) * 3
    values = zip((w, on, n, s, mode), (2, 3, 5, 7, 11), strict=True)
    return x * math.prod(prime for value, prime in values if value is None)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
@pytest.mark.parametrize("function", [with_defaults, with_defaults_that_no_schema_spells])
def test_an_explicit_none_is_not_the_default(function, backend):
    op = wrap(function)

    def calls(x):
        by_name = [op(x, w=None), op(x, on=None), op(x, n=None), op(x, s=None), op(x, mode=None)]
        return [op(x), *by_name, op(x, None, None, None, None, mode=None)]

    if backend:
        calls = torch.compile(calls, backend=backend, fullgraph=True)
    x = torch.ones(3, requires_grad=True)
    results = calls(x)
    assert [result[0].item() for result in results] == [1, 2, 3, 5, 7, 11, 2310]
    torch.stack(results).sum().backward()
    assert x.grad.tolist() == [2339] * 3


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_none_among_unnamed_arguments_counts(backend):
    def count(x, *rest, scale=1.0):
        return x * scale * (10 * len(rest) + sum(each is None for each in rest))

    op = wrap(count)

    def calls(x):
        return [op(x), op(x, x), op(x, None), op(x, None, x), op(x, x, None, None, scale=2.0)]

    if backend:
        calls = torch.compile(calls, backend=backend, fullgraph=True)
    x = torch.ones(1, requires_grad=True)
    results = torch.cat(calls(x))
    assert results.tolist() == [0, 10, 11, 21, 64]
    results.sum().backward()
    assert x.grad.item() == 106


def test_a_default_keeps_its_type():
    def scaled(x, scale: float = 2, on: bool = 1):
        return x * on * (3 if scale is None else scale)

    op, x = wrap(scaled), torch.ones(1, dtype=torch.int32)
    assert (op(x).dtype, op(x).item(), op(x, None).item()) == (torch.int32, 2, 3)
    with pytest.raises(TypeError, match="`on` is a bool, and takes None only if"):
        op(x, on=None)


def test_a_derivative_of_ones_own_sees_the_functions_arguments():
    def scaled(x, scale=2.0):
        return x * (3 if scale is None else scale)

    op, seen = wrap(scaled), []
    op.register_autograd(None, setup_context=lambda ctx, inputs, output: seen.append(inputs[1:]))
    x = torch.ones(1, requires_grad=True)
    assert (op(x).item(), op(x, None).item(), seen) == (2, 3, [(2.0,), (None,)])


def test_a_complex_gradient_follows_pytorch():
    z = torch.complex(normal(0, 5), normal(1, 5)).requires_grad_()
    (ours,) = torch.autograd.grad(wrap(lambda z: z * z * 2j)(z).real.sum(), z)
    torch.testing.assert_close(ours, torch.autograd.grad((z * z * 2j).real.sum(), z)[0])


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "bfloat16",
        "float16",
        "float8_e4m3fn",
        "float8_e5m2",
        "int32",
        "int16",
        "int8",
        "uint8",
    ],
)
def test_every_bit_crosses_in_any_layout(dtype):
    generator = torch.Generator().manual_seed(0)
    bits = torch.randint(256, (64, 1024), generator=generator, dtype=torch.uint8)
    x = bits.view(getattr(torch, dtype))
    for view in (x, x.T, x[1::2, 3:131], x[:1].expand(32, -1)):
        result = wrap(kernels.copy)(view)
        assert result.dtype == x.dtype
        assert torch.equal(result.view(torch.uint8), view.contiguous().view(torch.uint8))


@pytest.mark.parametrize("x", [torch.tensor(2.0), torch.ones(0, 3), torch.tensor([True, False])])
def test_a_result_is_the_callers_own(x):
    result = wrap(lambda x: x)(x)
    assert torch.equal(result, x)
    result.zero_()
    assert x.any() or not x.numel()


def test_int64_is_narrowed_only_without_loss():
    op = wrap(lambda x: x + 1)
    assert op(torch.arange(3)).tolist() == [1, 2, 3]
    with pytest.raises(OverflowError, match="int32 lacks"):
        op(torch.tensor([2**40]))


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: x, torch.ones(2, dtype=torch.float64), "would round a torch.float64"),
        (lambda x: {"y": x}, torch.ones(2), "must return an array or a tuple"),
        (lambda x: x.astype(jnp.int4), torch.ones(2), "no tensors of int4"),
    ],
)
def test_what_cannot_cross_is_named(function, x, message):
    with pytest.raises(TypeError, match=message):
        wrap(function)(x)


def test_a_missing_argument_is_named():
    with pytest.raises(TypeError, match="`add` needs its argument `y`"):
        wrap(kernels.add)(normal(0, 8, 128))


def test_a_race_raises_at_the_call():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)error\[race].*Too early"):
        wrap(kernels.racy)(normal(0, 8, 128))
    (finding,) = smalti.findings()
    assert {Path(at.file).name for at in finding.locations} == {"torch_kernels.py"}


def test_the_example_runs_under_plain_python():
    example = Path(__file__).parents[2] / "examples/torch_attention.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert (done.returncode, "match PyTorch's" in done.stdout) == (0, True), done.stderr
