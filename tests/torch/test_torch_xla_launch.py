"""The replicas of torch_xla.launch, and their collectives."""

import random

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend

from test_torch_xla import Doubler
from torch_kernels import normal

PAIRS = [[0, 1], [2, 3], [5, 4], [7, 6]]


def block(rank):
    return np.arange(16, dtype=np.float32).reshape(8, 2) + 100 * rank


def check(actual, expected):
    np.testing.assert_array_equal(actual.cpu().numpy(), expected)


def collectives(rank):
    blocks = np.stack([block(each) for each in range(8)])
    x = torch.tensor(block(rank)).to("xla")
    pair = next(pair for pair in PAIRS if rank in pair)
    check(xm.all_reduce("sum", x), blocks.sum(0))
    check(xm.all_reduce("max", x, scale=0.5, groups=PAIRS), blocks[pair].max(0) / 2)
    check(xm.all_gather(x, -1, groups=PAIRS), np.concatenate(blocks[pair], 1))
    check(xm.reduce_scatter("sum", x, 2.0, 0, 8), 2 * blocks.sum(0)[rank : rank + 1])
    check(xm.all_to_all(x, 0, 1, 8), blocks[:, rank].reshape(1, 16))
    check(xm.collective_permute(x, [[0, 3], [3, 5]]), {3: block(0), 5: block(3)}.get(rank, 0))
    check(torch.ops._c10d_functional.all_reduce(x, "min", ""), block(0))
    assert xm.mesh_reduce("ranks", rank, list) == list(range(8))
    compiled = torch.compile(lambda x: xm.all_reduce("sum", x + 1), backend="openxla")
    for scale in (1, 2):
        check(compiled(x * scale), scale * blocks.sum(0) + 8)
    xm.collective_broadcast([x], root_ordinal=6)
    check(x, block(6))


def test_collectives_against_numpy():
    torch_xla.launch(collectives)
    assert torch_xla.runtime.world_size() == 1


def train(rank, uses_ddp):
    def fit(model, ranks, device, step):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for epoch in range(2):
            optimizer.zero_grad()
            x = torch.cat([normal(8 * epoch + each, 8, 128) for each in ranks]).to(device)
            model(x).square().mean().backward()
            step(optimizer)

    torch.manual_seed(0)
    xm.rendezvous("between the seed and its use")
    model = ours = Doubler(128, 128).to("xla")
    if uses_ddp:
        dist.init_process_group("xla", init_method="xla://")
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    fit(model, [rank], "xla", torch.optim.SGD.step if uses_ddp else xm.optimizer_step)

    torch.manual_seed(0)
    plain = torch.nn.Linear(128, 128)
    plain.register_forward_hook(lambda _, __, y: 2 * y)
    fit(plain, range(8), "cpu", torch.optim.SGD.step)
    torch.testing.assert_close(ours.weight.cpu(), plain.weight)


@pytest.mark.parametrize("uses_ddp", [False, True])
def test_data_parallel_training_through_a_kernel(uses_ddp):
    torch_xla.launch(train, (uses_ddp,))


def keep_to_oneself(rank, argument):
    argument.append(rank)
    random.seed(rank)
    xm.rendezvous("the others run")
    assert (argument, random.random()) == ([rank], random.Random(rank).random())


def test_arguments_and_random_numbers_are_each_replicas_own():
    torch_xla.launch(keep_to_oneself, ([],))


def misbehave(rank, how):
    x = torch.ones(2, device="xla")
    if rank != 3:
        xm.all_reduce("sum", x)
    elif how == "differs":
        xm.all_gather(x)
    elif how == "raises":
        raise KeyError("its own")


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("leaves", RuntimeError, r"replicas \[0, 1, 2, 4, 5, 6, 7] wait in all_reduce.* for \[3]"),
        ("differs", RuntimeError, r"calls all_reduce.*but replica 3 all_gather"),
        ("raises", KeyError, "its own"),
    ],
)
def test_a_stray_replica_ends_the_launch(how, error, message):
    with pytest.raises(error, match=message):
        torch_xla.launch(misbehave, (how,))
