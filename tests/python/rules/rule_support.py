"""Compiles one-line kernels without running them, and says which rules object."""

import dataclasses
import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import F32, HBM, I32, like
from smalti._base.options import current_options, override_options
from smalti._session import session


def vmem(*shape, dtype=F32):
    return pltpu.VMEM(shape, dtype)


def hbm(*shape, dtype=F32):
    return like(shape, dtype)


def keep(value):
    value = value.astype(I32) if value.dtype == jnp.bool_ else value
    space = pltpu.VMEM if value.shape else pltpu.SMEM
    value_at = ... if value.shape else 0

    def store(ref):
        ref[value_at] = value
        pl.debug_print("")  # JAX drops a scope that has no effect.

    pl.run_scoped(store, space(value.shape or (1,), value.dtype))


def fetch(view, semaphore=pltpu.SemaphoreType.DMA):
    def copy(stage, done):
        pltpu.async_copy(view, stage, done)
        pl.debug_print("")

    pl.run_scoped(copy, pltpu.VMEM(view.shape, view.dtype), semaphore)


@dataclasses.dataclass(init=False)
class Kernel:
    """`body` takes a run-time integer, then the arrays in HBM, then the scratch."""

    body: Callable
    refs: tuple
    tpu: str | None
    params: dict

    def __init__(self, body, *refs, tpu=None, **params):
        self.body, self.refs, self.tpu, self.params = body, refs, tpu, params

    def function_and_shapes(self):
        arrays = [ref for ref in self.refs if isinstance(ref, jax.ShapeDtypeStruct)]
        scratch = [ref for ref in self.refs if not isinstance(ref, jax.ShapeDtypeStruct)]

        def kernel(n_ref, *refs):
            value = self.body(n_ref[0], *refs[: len(arrays)], *refs[len(arrays) + 1 :])
            if value is not None:
                keep(value)

        call = pl.pallas_call(
            kernel,
            like(),
            in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM), *[HBM] * len(arrays)],
            scratch_shapes=scratch,
            compiler_params=pltpu.CompilerParams(**self.params),
        )
        return call, [like((1,), I32), *arrays]


@dataclasses.dataclass
class Program:
    """For a call that `Kernel` cannot describe."""

    function_and_shapes: Callable
    tpu: str | None = None


def objections(kernel, tpu="v6e"):
    """Each rule that objects, and whether it is an error."""
    with override_options(current_options().updated(tpu=kernel.tpu or tpu)):
        function, shapes = kernel.function_and_shapes()
        lowered = jax.jit(function).lower(*shapes)
        try:
            lowered.compile()
        except Exception as error:
            if "error[target-refusal]" not in str(error):
                raise
    findings = smalti.findings()
    session.forget()
    return {re.search(r"rule `(.*?)`", str(f))[1]: f.severity == "error" for f in findings}
