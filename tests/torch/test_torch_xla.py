"""torch-xla's kernels, on one device."""

from pathlib import Path

import jax
import pytest
import torch
import torch_xla
import torch_xla.core.xla_builder as xb
from torch_xla.experimental import custom_kernel
from torch_xla.experimental.assume_pure import assume_pure, assume_pure_torch
from torch_xla.experimental.fori_loop import fori_loop
from torch_xla.experimental.gradient_accumulation import gradient_accumulation
from torch_xla.experimental.scan import scan

import smalti
import torch_kernels as kernels
from torch_kernels import assert_near, normal


def from_pallas(function):
    return custom_kernel.make_kernel_from_pallas(function, lambda *a: [(a[-1].shape, a[-1].dtype)])


add = from_pallas(kernels.add)


def on_xla(*tensors):
    return [t.detach().to("xla").requires_grad_(t.requires_grad) for t in tensors]


def test_it_sees_a_tpu():
    assert torch_xla.runtime.device_type() == "TPU"
    assert torch_xla.tpu.version() == 6
    assert torch_xla.device_count() == 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_a_kernel_between_lazy_ops(dtype):
    x, y = (10 * normal(0, 16, 128)).to(dtype), (10 * normal(1, 128, 16)).to(dtype)
    a, b = on_xla(x, y)
    assert torch.equal((add(a * 2, b.T) * 4).cpu(), (x * 2 + y.T) * 4)
    a.neg_()
    assert torch.equal(add(a, a).cpu(), -2 * x)


def test_unsigned_results_keep_their_type():
    x = torch.arange(32 * 128).reshape(32, 128).to(torch.uint8)
    assert torch.equal(from_pallas(kernels.copy)(x.to("xla")).cpu(), x)


def test_a_race_names_the_kernel_and_the_programs_own_call():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)error\[race].*Too early"):
        from_pallas(kernels.racy)(*on_xla(normal(0, 8, 128)))
    (finding,) = smalti.findings()
    assert finding.kernel == "racy_kernel"
    assert Path(finding.locations[-1].file).name == "test_torch_xla.py"


def test_only_the_kernel_runs_as_on_a_tpu():
    """torch-xla keeps nothing of the JAX function but its first kernel."""
    x = normal(0, 8, 128)
    kernel = from_pallas(lambda x, y: kernels.add(jax.numpy.exp(x), y) * 5)
    assert torch.equal(kernel(*on_xla(x, x)).cpu(), 2 * x)


def test_bad_calls_are_named():
    (x,) = on_xla(normal(0, 8, 128))
    with pytest.raises(TypeError, match="must call a Pallas kernel"):
        from_pallas(lambda x: x)(x)
    with pytest.raises(TypeError, match="operand 2 is on cpu"):
        add(x, x.cpu())
    with pytest.raises(TypeError, match=r"operand 1 is torch\.int64"):
        add(x.long(), x.long())
    with pytest.raises(ValueError, match="not the config of a Mosaic kernel"):
        torch_xla._XLAC._xla_tpu_custom_call([x], "{}", [x.shape], [x.dtype])


@pytest.mark.parametrize(
    "results",
    [[((8, 128), torch.int32)], [((16, 128), torch.float32)], [((8, 128), torch.float32)] * 2],
)
def test_results_that_are_not_the_kernels_are_refused(results):
    (x,) = on_xla(normal(0, 8, 128))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"target-refusal.*not those of the"):
        custom_kernel.make_kernel_from_pallas(kernels.add, lambda *_: results)(x, x)


def flash(q, k, v):
    return custom_kernel.flash_attention(q, k, v, causal=True, sm_scale=0.1)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_flash_attention_forward_and_backward(is_compiled):
    attend = torch.compile(flash, backend="openxla") if is_compiled else flash
    for seed in (0, 10):
        inputs = [normal(seed + i, 2, 2, 256, 128).requires_grad_() for i in range(3)]
        ours = on_xla(*inputs)
        actual, expected = attend(*ours), kernels.attention(*inputs)
        assert_near(actual, expected)
        actual.square().sum().backward()
        expected.square().sum().backward()
        for mine, theirs in zip(ours, inputs, strict=True):
            assert_near(mine.grad, theirs.grad)


def test_paged_attention():
    q, keys, values = normal(0, 2, 8, 128) / 10, *(normal(i, 2, 16, 16, 128) for i in (1, 2))
    lengths = torch.tensor([100, 33], dtype=torch.int32)
    pages = torch.randperm(16, generator=torch.Generator().manual_seed(0)).reshape(2, 8).int()
    actual = custom_kernel.paged_attention(*on_xla(q, keys, values, lengths, pages), 4)
    for i, length in enumerate(lengths):
        k, v = (each[:, pages[i]].flatten(1, 2)[:, :length] for each in (keys, values))
        expected = kernels.attention(q[i].reshape(2, 4, 128), k, v, causal=False, scale=1)
        assert_near(actual[i], expected.flatten(0, 1))


def test_gmm_forward_and_backward():
    lhs, rhs = normal(0, 256, 128).requires_grad_(), normal(1, 3, 128, 256).requires_grad_()
    for sizes in ([100, 0, 156], [7, 200, 49]):
        ours = on_xla(lhs, rhs, torch.tensor(sizes, dtype=torch.int32))
        actual = custom_kernel.GMM.apply(*ours, (128, 128, 128))
        expected = torch.cat([a @ b for a, b in zip(lhs.split(sizes), rhs, strict=True)])
        assert_near(actual, expected)
        actual.square().sum().backward()
        gradients = torch.autograd.grad(expected.square().sum(), (lhs, rhs))
        for mine, theirs in zip(ours, gradients, strict=False):
            assert_near(mine.grad, theirs)


def test_call_jax_with_and_without_a_kernel():
    def maybe_add(x, *, twice):
        return {"y": kernels.add(x, x) if twice else jax.numpy.tanh(x @ x.T) @ x}

    x = normal(0, 8, 128) / 10
    for twice in (True, False, True):
        result = xb.call_jax(maybe_add, tuple(on_xla(x)), {"twice": twice})["y"]
        assert_near(result, 2 * x if twice else (x @ x.T).tanh() @ x)


@torch.library.custom_op("smalti_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return add(x, x)


double.register_fake(torch.empty_like)
double.register_autograd(lambda _, gradient: double(gradient))


def double_by_gmm(x):
    twice = 2 * torch.eye(128).to(x.device)[None]
    return torch.ops.xla.gmm(x, twice, torch.tensor([len(x)]).int().to(x.device), (8, 128, 128))


def in_eager_mode(function):
    def run(x):
        with torch_xla.experimental.eager_mode_context(True):
            return function(x)

    return run


@pytest.mark.parametrize(
    "compile_",
    [
        lambda f: torch.compile(f, backend="openxla"),
        lambda f: torch_xla.compile(f, full_graph=True),
        in_eager_mode,
    ],
)
@pytest.mark.parametrize("kernel", [double, lambda x: add(x, x), double_by_gmm])
def test_no_mode_gives_a_stale_result(compile_, kernel):
    torch.compiler.reset()
    compiled = compile_(lambda x: kernel(x + 1) - 3)
    for seed in range(3):
        x = (10 * normal(seed, 8, 128)).round()  # Exact in bf16.
        torch.testing.assert_close(compiled(*on_xla(x)).cpu(), 2 * (x + 1) - 3)


def test_a_kernel_under_scan_and_its_gradient():
    def run(double, init, xs, scan):
        carry, ys = scan(lambda c, x: (double(c * x), c + x), init, xs)
        (carry.sum() + ys.square().sum()).backward()
        return carry, ys, init.grad, xs.grad

    def loop(step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    inputs = normal(0, 8, 128).requires_grad_(), normal(1, 3, 8, 128).requires_grad_()
    ours, theirs = run(double, *on_xla(*inputs), scan), run(lambda x: 2 * x, *inputs, loop)
    for actual, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(actual.cpu(), expected)


def test_a_kernel_under_assume_pure():
    kernel = jax.custom_vjp(kernels.add)
    kernel.defvjp(lambda x, y: (kernels.add(x, y), None), lambda _, g: (g, g))
    pure = assume_pure(lambda x: xb.call_jax(kernel, (x, x * 3)))
    for x in (normal(0, 8, 128), normal(1, 8, 128)):
        torch.testing.assert_close(pure(*on_xla(x)).cpu(), 4 * x)


class Doubler(torch.nn.Linear):
    def forward(self, x):
        return double(super().forward(x))


def accumulate(x):
    model = Doubler(128, 128).to("xla")
    return gradient_accumulation(lambda x: model(x).sum(), (x.expand(2, -1, -1),), model)


def export(x):
    program = torch.export.export(Doubler(128, 128), (x.cpu(),))
    return torch_xla.stablehlo.exported_program_to_stablehlo(program)


@pytest.mark.parametrize(
    ("mode", "use"),
    [
        ("while_loop", lambda x: fori_loop(*on_xla(torch.tensor(0), torch.tensor(3)), double, x)),
        ("assume_pure_torch", torch.no_grad()(lambda x: assume_pure_torch(double)(x))),
        ("gradient_accumulation", accumulate),
        ("export to StableHLO", export),
    ],
)
def test_a_mode_that_replays_is_refused(mode, use):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"unsupported.*{mode}"):
        use(*on_xla(normal(0, 8, 128)))
