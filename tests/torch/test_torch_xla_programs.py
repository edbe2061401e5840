"""Whole torch-xla programs under `smalti run`."""

import pytest

IMPORTS = """
import os
import torch, torch_xla
import torch_xla.core.xla_model as xm
import torch_kernels as kernels
from torch_xla.experimental import custom_kernel
"""

LAUNCH = """
if __name__ == "__main__":
    torch_xla.launch(replica)
    print("launch returned")
"""


def test_eight_replicas_run_every_kernel_and_share_gradients(smalti_run):
    replica = """
def inputs(rank):
    return [kernels.normal(3 * rank + i, 1, 1, 128, 128).requires_grad_() for i in range(3)]

def replica(rank):
    assert torch_xla.runtime.world_size() == 8
    def on_xla(*tensors):
        return [t.detach().to(torch_xla.device()) for t in tensors]

    q, k, v = (t.requires_grad_() for t in on_xla(*inputs(rank)))
    custom_kernel.flash_attention(q, k, v, causal=True, sm_scale=0.1).square().sum().backward()
    total = xm.all_reduce("sum", k.grad)
    torch_xla.sync()
    expected = [inputs(each) for each in range(8)]
    sum(kernels.attention(*each).square().sum() for each in expected).backward()
    kernels.assert_near(total, sum(k.grad for _, k, _ in expected))

    q, k, v = (t.detach()[0] for t in inputs(rank))
    sizes = [16 * rank, 128 - 16 * rank]
    weights = torch.cat([k, v])
    grouped = custom_kernel.gmm(*on_xla(q[0], weights, torch.tensor(sizes).int()), (128,) * 3)
    kernels.assert_near(grouped, torch.cat([a @ b for a, b in zip(q[0].split(sizes), weights)]))

    q, length, pages = q[:, :8] / 10, torch.tensor([50 + rank]).int(), torch.arange(8).int()[None]
    paged = [t.reshape(1, 8, 16, 128) for t in (k, v)]
    actual = custom_kernel.paged_attention(*on_xla(q, *paged, length, pages), 4)
    k, v = k[:, :length], v[:, :length]
    kernels.assert_near(actual, kernels.attention(q, k, v, causal=False, scale=1))
"""
    done, report = smalti_run(IMPORTS + replica + LAUNCH, "--tpu=v5e-8", "--strict")
    assert done.returncode == 0, done.stderr
    assert sum(kernel["calls"] for kernel in report["kernels"]) == 8 * 5


def test_one_replicas_fault_stops_all_and_strands_none(smalti_run):
    replica = """
set_row = custom_kernel.make_kernel_from_pallas(kernels.set_row, lambda _, x: [(x.shape, x.dtype)])

def replica(rank):
    x = torch.ones(8, 128, device=torch_xla.device())
    for step in range(1000):
        row = torch.tensor([99 if (rank, step) == (5, 2) else 1]).int().to(x.device)
        x = xm.all_reduce("sum", set_row(row, x)) / 8
        torch_xla.sync()
"""
    done, report = smalti_run(IMPORTS + replica + LAUNCH, "--devices=8")
    assert (done.returncode, done.stdout) == (1, "")
    assert "error[out-of-bounds]" in done.stderr
    assert [(f["kind"], f["device"]) for f in report["findings"]] == [("out-of-bounds", 5)]
    assert report["kernels"][0]["calls"] <= 8 * 3


@pytest.mark.parametrize(
    "ask", ["os.environ['PJRT_DEVICE'] = 'TPU'", "torch_xla.runtime.set_device_type('TPU')"]
)
def test_a_program_that_asks_for_the_tpu_gets_the_emulator(smalti_run, monkeypatch, ask):
    monkeypatch.setenv("PJRT_DEVICE", "TPU")
    program = f"""
{ask}
def replica(rank):
    x = torch.ones(8, 128, device="xla")
    add = custom_kernel.make_kernel_from_pallas(kernels.add, lambda x, _: [(x.shape, x.dtype)])
    print(add(x, x).sum().item())
"""
    done, _ = smalti_run(IMPORTS + program + LAUNCH)
    assert (done.returncode, done.stdout) == (0, "2048.0\nlaunch returned\n"), done.stderr


def test_spmd_runs_whole_tensors_and_refuses_shards(smalti_run):
    program = """
import torch_xla.distributed.spmd as xs
torch_xla.runtime.use_spmd()
mesh = xs.Mesh(range(4), (4,), ("data",))
q = kernels.normal(0, 4, 1, 128, 128)
x = xs.mark_sharding(q.to("xla"), mesh, ("data", None, None, None)).global_tensor
flash = lambda **how: custom_kernel.flash_attention(x, x, x, True, sm_scale=0.1, **how)
kernels.assert_near(flash(), kernels.attention(q, q, q))
print("whole")
flash(partition_spec=("data", None, None, None), mesh=mesh).cpu()
"""
    done, report = smalti_run(IMPORTS + program, "--devices=4")
    assert (done.returncode, done.stdout) == (3, "whole\n"), done.stderr
    assert "manually sharded" in report["findings"][0]["message"]


def test_enabling_too_late_is_an_error(smalti_run):
    done, _ = smalti_run(IMPORTS + "import smalti; smalti.enable(devices=8)")
    assert "torch-xla has already started with CPU:0." in done.stderr
