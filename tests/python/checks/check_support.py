"""Shorthands for tests of the checks."""

import jax
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import F32, I32, TILE, like, ramp

X = ramp(*TILE)
ROWS = pl.BlockSpec(TILE, lambda i: (i, 0))
REGULAR = pltpu.SemaphoreType.REGULAR
copy = pltpu.make_async_copy
silent = pytest.mark.usefixtures("_silent")


def vmem(*shape, dtype=F32):
    return pltpu.VMEM(shape or TILE, dtype)


def iota(axis, shape=TILE):
    return lax.broadcasted_iota(I32, shape, axis)


def build(kernel, out=None, *, ins=pl.no_block_spec, outs=pl.no_block_spec, scratch=(), **rest):
    """`pl.pallas_call` with shorter names. The result is one tile, unless `out` says otherwise."""
    return pl.pallas_call(
        kernel, out or like(), in_specs=ins, out_specs=outs, scratch_shapes=scratch, **rest
    )


def attempt(run):
    """The result, or None if a finding was raised; and the findings."""
    try:
        result = jax.device_get(run())
    except Exception:
        if not any(finding.severity == "error" for finding in smalti.findings()):
            raise
        result = None
    return result, smalti.findings()
