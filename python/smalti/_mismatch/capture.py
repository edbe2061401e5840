"""Runs an equation with kernels, and notes each kernel's source, operands and results."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from smalti._emulation import lowering
from smalti._jax_compat import execution, lowering_rules
from smalti._mismatch.slicing import ExplanationError


class Captured(NamedTuple):
    name: str
    source: str
    operands: Sequence[Any]  # With a first axis for the devices.
    results: Sequence[Any]


class _Site(NamedTuple):
    name: str
    source: str
    operand_count: int
    arrays: dict[int, list[Any]]  # By index in the mesh.


_sites: contextvars.ContextVar[list[_Site] | None] = contextvars.ContextVar("sites", default=None)


def _watch(ctx: Any, kernel: lowering.Lowered) -> None:
    if (sites := _sites.get()) is None or not isinstance(kernel.source, str):
        return
    if any(map(lowering_rules.holds_semaphores, (*ctx.avals_in, *ctx.avals_out))):
        raise ExplanationError(f"kernel `{kernel.name}` takes or returns semaphores")
    site = _Site(kernel.name, kernel.source, len(kernel.operands), {})
    sites.append(site)

    def keep(device: Any, *arrays: Any) -> None:
        site.arrays[int(device)] = [np.array(array) for array in arrays]

    device = lowering.logical_device(lowering_rules.device_count(ctx))
    execution.call_back(ctx, keep, [device, *kernel.operands, *kernel.results])


@functools.cache
def _install() -> None:
    lowering.after_each_kernel(_watch)


def capturing(function: Callable[..., Any]) -> Callable[..., tuple[Any, list[Captured]]]:
    _install()
    jitted, sites = jax.jit(function), list[_Site]()

    def run(*args: Any) -> tuple[Any, list[Captured]]:
        token = _sites.set(sites)
        try:
            results = jax.block_until_ready(jitted(*args))
        finally:
            _sites.reset(token)
        jax.effects_barrier()
        calls = []
        for name, source, count, by_device in sites:
            each = [by_device.pop(device) for device in sorted(by_device)]
            if arrays := [np.stack(parts) for parts in zip(*each, strict=True)]:
                calls.append(Captured(name, source, arrays[:count], arrays[count:]))
        return results, calls

    return run
