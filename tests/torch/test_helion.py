import helion
import helion.language as hl
import jax
import pytest
import torch

import smalti
from smalti._report.report import Report
from torch_kernels import assert_near, normal


def kernel(function, **config):
    chosen = {"config": helion.Config(**config)} if config else {}
    return helion.kernel(function, backend="pallas", static_shapes=True, **chosen)


def calls():
    return Report.so_far().calls.total()


def add(x, y):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = x[tile] + y[tile]
    return out


def scale_in_place(x):
    for tile in hl.tile(x.size()):
        x[tile] = x[tile] * 3
    return x


def matmul(x, y):
    out = torch.empty([x.size(0), y.size(1)], dtype=x.dtype, device=x.device)
    for m, n in hl.tile(out.size()):
        total = hl.zeros([m, n], dtype=torch.float32)
        for k in hl.tile(x.size(1)):
            total = torch.addmm(total, x[m, k], y[k, n])
        out[m, n] = total
    return out


def softmax(x):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :], dim=1)
    return out


@pytest.mark.parametrize("config", [{}, {"block_sizes": [8, 128]}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_call_runs_the_kernel_on_its_own_inputs(config, dtype):
    run = kernel(add, **config)
    for seed in range(2):
        x, y = normal(seed, 32, 256).to(dtype), normal(9, 256, 32).T.to(dtype)
        assert torch.equal(run(x, y), x + y)
    assert calls() == 2


def test_an_update_in_place():
    x = normal(0, 32, 256)
    kernel(scale_in_place)(x)
    assert torch.equal(x, 3 * normal(0, 32, 256))


@pytest.mark.parametrize("loop", ["unroll", "emit_pipeline", "fori_loop"])
def test_matmul_with_each_kind_of_loop(loop):
    x, y = normal(0, 256, 384), normal(1, 384, 256)
    assert_near(kernel(matmul, block_sizes=[128] * 3, pallas_loop_type=loop)(x, y), x @ y)
    assert calls() == 1


def test_softmax_under_torch_compile():
    run = kernel(softmax)
    compiled = torch.compile(lambda x: run(x + 1) * 2, backend="aot_eager")
    for seed in range(2):
        x = normal(seed, 64, 256)
        torch.testing.assert_close(compiled(x), 2 * x.softmax(1))


def test_a_finding_raises():
    x = torch.full((8, 128), torch.inf)
    with smalti.options(checks="nan"), pytest.raises(jax.errors.JaxRuntimeError, match="nan"):
        kernel(matmul, block_sizes=[8, 128, 128])(x.fill_(1e30), torch.full((128, 128), 1e30))


def test_helions_own_test_device_serves(smalti_run, monkeypatch):
    monkeypatch.setenv("HELION_BACKEND", "pallas")
    program = """
    import torch
    from helion._testing import DEVICE, HALF_DTYPE
    from test_helion import add, kernel
    x = torch.ones(16, 128, device=DEVICE, dtype=HALF_DTYPE)
    print(kernel(add)(x, x).float().sum().item(), HALF_DTYPE)
    """
    done, _ = smalti_run(program, "--strict")
    assert (done.returncode, done.stdout) == (0, "4096.0 torch.bfloat16\n"), done.stderr
