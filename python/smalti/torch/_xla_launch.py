"""torch_xla.launch, in this process: nothing would be emulated in the child that it starts."""

import contextlib
import copy
import functools
import os
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch_xla
from torch_xla._internal import pjrt
from torch_xla.core import xla_model

from smalti.torch import _xla_collectives
from smalti.torch._xla_replicas import Replicas

_replicas: Replicas | None = None


def install() -> None:
    pjrt.run_multiprocess = _launch
    pjrt.initialize_singleprocess = lambda: _replicate([])
    for name, emulated in _xla_collectives.BY_NAME.items():
        setattr(xla_model, name, _in_a_launch(emulated, getattr(xla_model, name)))


def _in_a_launch(emulated: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    untraced = torch.compiler.disable(emulated)

    @functools.wraps(original)
    def collective(*args: Any, **kwargs: Any) -> Any:
        if _replicas is None:
            return original(*args, **kwargs)
        return untraced(_replicas, *args, **kwargs)

    return collective


def _replicate(devices: list[torch.device]) -> None:
    xla_model.set_replication(torch_xla.device(), devices)
    torch_xla.runtime._WORLD_SIZE = torch_xla.runtime._ORDINAL = None


@contextlib.contextmanager
def _distributed_in_each_thread() -> Iterator[None]:
    """Gives each thread its own torch.distributed, as torch-xla does on TPU v3."""
    from torch.testing._internal.distributed import multi_threaded_pg
    from torch_xla._internal import rendezvous

    isolate = torch._C._distributed_c10d._set_thread_isolation_mode
    multi_threaded_pg._install_threaded_pg()
    torch.autograd.set_multithreading_enabled(True)  # That turns it off for this thread.
    isolate(True)
    try:
        # One process needs no port, and a replica that waited in the store would block the others.
        with (
            mock.patch.object(rendezvous, "_store", torch.distributed.HashStore()),
            mock.patch.dict(os.environ, TORCH_DIST_INIT_BARRIER="0"),
        ):
            yield
    finally:
        isolate(False)
        multi_threaded_pg._uninstall_threaded_pg()


@contextlib.contextmanager
def _launched() -> Iterator[Replicas]:
    global _replicas
    _replicas = replicas = Replicas(torch_xla.device_count())
    _replicate(torch_xla.devices())
    library = torch.library.Library("_c10d_functional", "IMPL")
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns of overriding an op.
            for name, function in _xla_collectives.functional_ops(replicas).items():
                library.impl(name, function, "XLA")
        with _distributed_in_each_thread():
            yield replicas
    finally:
        library._destroy()
        _replicate([])
        _replicas = None


def _launch(
    function: Callable[..., Any], *args: Any, start_method: str = "spawn", **kwargs: Any
) -> dict[int, Any]:
    work = functools.partial(function, *args, **kwargs)
    pickle.dumps(work)  # As on a TPU, where it goes to other processes.

    def replica(rank: int) -> Any:
        torch_xla.device(rank)  # Sets this thread's default.
        # Otherwise backward passes run on other threads, which do not know their replica.
        with torch.autograd.set_multithreading_enabled(False):
            return copy.deepcopy(work)()

    with _launched() as replicas:
        return replicas.run(replica)
