"""Times from libtpu's schedule."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

import smalti
from kernel_support import BF16, F32, SMEM, ints, like
from smalti import _schedule


def test_a_loops_cycles_count_once_for_each_trip(libtpu, emulate):
    def kernel(trips_ref, x_ref, o_ref):
        o_ref[...] = jnp.zeros_like(o_ref)

        @pl.loop(0, trips_ref[0])
        def _(i):
            o_ref[...] += jnp.dot(x_ref[i % 2], x_ref[0], preferred_element_type=F32)

    x = like((2, 512, 512), BF16)
    call = pl.pallas_call(kernel, like((512, 512)), in_specs=[SMEM, pl.BlockSpec()])
    with emulate("v5e"):
        few, many = (smalti.predict(call, ints(n), x, compiler=True).seconds for n in (10, 110))
    assert 1 < (many - few) / 100 / (2 * 512**3 / 197e12) < 1.25


def test_a_kernel_that_the_compiler_refuses_has_no_time(libtpu):
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.maximum(x_ref[...], 3)

    x = like((16, 128), jnp.int16)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"target-refusal.*refuses this kernel"):
        smalti.predict(pl.pallas_call(kernel, x), x, compiler=True)


def test_a_sparse_core_keeps_the_models_cycles(libtpu):
    def kernel(x_ref, o_ref):
        pltpu.sync_copy(x_ref, o_ref)

    mesh = plsc.ScalarSubcoreMesh(axis_name="core", num_cores=1)
    call = pl.kernel(kernel, like(), mesh=mesh)
    assert smalti.predict(call, like(), compiler=True) == smalti.predict(call, like())


def test_bundles_go_to_the_segments_of_their_block():
    def at(segment, stretch):
        return f'%v = op /* loc("segment":{segment + 1}:{stretch + 1}) */'

    bundles = [
        "     :  { %s = setup }",
        "  LB: > { %s = sphi /* iteration index, stage = 0 */ }",
        "     : > { %s = dma /* \nbounds: (1, 1) */ }",
        "     : > { %0 = sbr.rel (%p) target }",
        *["     :  {}"] * 4,
        f"     : > {{ {at(0, 0)} }}",
        "     :  {}",
        f"  PF: > {{ {at(1, 1)}  ;;  {at(1, 1)} }}",
        f"     : > {{ {at(0, 0)} }}",  # It only shares an address with that segment.
        f"     : > {{ {at(2, 1)} }}",
        "     :  {}",
        "  PF: > { %s = wait }",
        "  LE:  { %s = end }",
    ]
    text = "\n".join(f"{i:#6x} {line.lstrip()}" for i, line in enumerate(bundles))
    assert _schedule.cycles(text) == [2, 8, 2, 2, 2]
