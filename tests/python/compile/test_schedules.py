"""Times from libtpu's schedule."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from compiler_support import with_libtpu, with_stand_in
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc
from test_cache_and_child import ALIGNED, COLUMNS

import smalti
from kernel_support import BF16, F32, SMEM, ints, like
from sample_kernels import double
from smalti._libtpu import schedule_dump, tpu_compiler


def seconds_for_each_trip():
    def kernel(trips_ref, x_ref, o_ref):
        o_ref[...] = jnp.zeros_like(o_ref)

        @pl.loop(0, trips_ref[0])
        def _(i):
            o_ref[...] += jnp.dot(x_ref[i % 2], x_ref[0], preferred_element_type=F32)

    x = like((2, 512, 512), BF16)
    call = pl.pallas_call(kernel, like((512, 512)), in_specs=[SMEM, pl.BlockSpec()])
    few, many = (smalti.predict(call, ints(n), x, compiler=True).seconds for n in (10, 110))
    return (many - few) / 100


@with_libtpu
def test_libtpus_schedule_of_a_matmul_is_near_the_chips_peak(compiler, emulate):
    with emulate("v5e"):
        assert 1 < seconds_for_each_trip() / (2 * 512**3 / 197e12) < 1.25


@with_stand_in
def test_a_loops_cycles_count_once_for_each_trip(compiler, emulate):
    with emulate("v5e"):
        # The stand-in's bundles for a matmul, at 1.5 GHz.
        assert seconds_for_each_trip() == pytest.approx(100_000 / 1.5e9, rel=0.01)
    dumps = Path(tpu_compiler._child.dumps)
    assert list(dumps.iterdir()) == []
    tpu_compiler.stop()
    assert not dumps.exists()


def test_a_kernel_that_the_compiler_refuses_has_no_time(compiler):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"target-refusal.*refuses this kernel"):
        smalti.predict(smalti.load(COLUMNS), ints(0), like((8, 512)), compiler=True)


@with_stand_in
def test_nor_has_one_without_a_schedule(compiler):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"unsupported.*writes no schedule"):
        smalti.predict(lambda x: double(x, name="has_no_schedule"), like(), compiler=True)


@with_stand_in
def test_tune_drops_what_the_compiler_refuses(compiler):
    space, args = {"path_or_text": [COLUMNS, ALIGNED]}, (ints(0), like((8, 512)))
    with ThreadPoolExecutor(1) as threads:
        tuning = smalti.tune(
            smalti.load, space, *args, compiler=True, executor=threads, progress=False
        )
    assert tuning.best == {"path_or_text": ALIGNED}
    assert tuning.candidates[1].problem.startswith("error[target-refusal]")


def test_a_sparse_core_keeps_the_models_cycles(compiler):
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
    assert schedule_dump.cycles(text) == [2, 8, 2, 2, 2]
