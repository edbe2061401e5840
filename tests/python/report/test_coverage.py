import re
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from projects import KERNELS
from sample_kernels import IN_SMEM, like, line_of
from smalti import _native
from smalti._report import coverage
from smalti._session import session


def scale(value):
    return value * 2  # helper


def kernel(plan_ref, x_ref, o_ref):
    trips = plan_ref[pl.program_id(0)]  # step
    o_ref[...] = scale(x_ref[...])  # first use

    @pl.when(trips > 0)  # branch
    def _():
        def body(i, _):
            o_ref[...] += 1.0  # body

            @pl.when(i == 2)  # inner branch
            def _():
                o_ref[...] = scale(o_ref[...])  # second use

        jax.lax.fori_loop(0, trips, body, None)  # loop


def call(plan, rows=8):
    x = jnp.ones((len(plan) * rows, 128))
    spec = pl.BlockSpec((rows, 128), lambda i: (i, 0))  # index map
    specs = {"in_specs": [IN_SMEM, spec], "out_specs": spec}
    return pl.pallas_call(kernel, like(x), grid=(len(plan),), **specs)(np.int32(plan), x)


@pytest.fixture
def measure(tmp_path):
    def run(function, **options):
        coverage.take()
        jax.clear_caches()
        with session.scoped_options(coverage=tmp_path / "unused.info", **options):
            jax.block_until_ready(function())
        return coverage.so_far()

    yield run
    coverage.take()


def sides(found, marker):
    line = line_of(marker, __file__)
    return [count for at, count in sorted(found.branches.items()) if at[1] == line]


@pytest.mark.parametrize(("seed", "threads"), [(0, 1), (1, 2), (2, 2)])
def test_counts_are_those_of_a_scalar_model(measure, seed, threads):
    plan = np.random.default_rng(seed).integers(0, 5, 24)
    parts = _native.parts_run_split()
    found = measure(lambda: call(plan, rows=256), threads=threads)
    assert (_native.parts_run_split() > parts) == (threads > 1)
    steps, taken, trips, third = len(plan), (plan > 0).sum(), plan.sum(), (plan > 2).sum()
    expected = {"step": steps, "first use": steps, "branch": steps, "loop": taken, "body": trips}
    expected |= {"inner branch": trips, "second use": third, "helper": steps + third}
    lines = {line: count for (_, line), count in found.lines.items()}
    lines.pop(line_of("index map", __file__), None)
    assert lines == {line_of(marker, __file__): count for marker, count in expected.items()}
    assert sides(found, "branch") == [taken, steps - taken]
    assert sides(found, "inner branch") == [third, trips - third]


def test_a_kernel_that_is_compiled_but_never_runs_has_zeros(measure):
    skipped = jax.jit(
        lambda runs: jax.lax.cond(runs, lambda: call([1]), lambda: jnp.ones((8, 128)))
    )
    found = measure(lambda: skipped(False))
    assert found.lines[__file__, line_of("step", __file__)] == 0 and found.lines
    assert not +found.lines


def test_a_pipeline_counts_its_steps_and_none_of_its_own_branches(measure):
    def step(x_ref, o_ref):
        o_ref[...] = x_ref[...] + 1  # pipeline step

    def outer(x_hbm, o_hbm):
        spec = pl.BlockSpec((8, 128), lambda i: (i, 0))
        pltpu.emit_pipeline(step, grid=(5,), in_specs=[spec], out_specs=spec)(x_hbm, o_hbm)

    x, anywhere = jnp.ones((40, 128)), pl.BlockSpec(memory_space=pl.ANY)
    found = measure(
        lambda: pl.pallas_call(outer, like(x), in_specs=[anywhere], out_specs=anywhere)(x)
    )
    assert found.lines[__file__, line_of("pipeline step", __file__)] == 5
    assert all(found.lines.values()) and not found.branches


GATED = """
def gated(x, limit):
    def gate(limit_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]

        @pl.when(limit_ref[0] > 1)
        def _():
            o_ref[...] += 1.0

        @pl.when(limit_ref[0] > 9)
        def _():
            o_ref[...] += 2.0
            o_ref[...] *= 3.0

    specs = [IN_SMEM, pl.BlockSpec()]
    return pl.pallas_call(gate, like(x), in_specs=specs)(jnp.array([limit]), x).block_until_ready()
"""


def counts_in(path):
    return {int(a): int(b) for a, b in re.findall(r"DA:(\d+),(\d+)\n", Path(path).read_text())}


def test_workers_are_merged_and_the_summary_has_the_gaps(project):
    tests = "\ndef test_a(): gated(X, 0)\ndef test_b(): gated(X[:, :64], 2)\n"
    project.write("test_it.py", KERNELS + GATED + tests)
    done = project.pytest("-n2", "--smalti-coverage=kernels.info")
    assert counts_in("kernels.info") == {6: 2, 8: 2, 10: 1, 12: 2, 14: 0, 15: 0}
    assert "kernel coverage: 4 of 6 lines and 3 of 4 branches ran\n" in done.stdout
    assert "  test_it.py: never ran: 14-15; never true: 12\n" in done.stdout
    if not shutil.which("genhtml"):
        pytest.skip("lcov is not installed")
    command = ["genhtml", "--branch-coverage", "-o", "html", "kernels.info"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "4 of 6 lines" in shown.stdout and "3 of 4 branches" in shown.stdout and not shown.stderr


def test_schedules_are_merged(project):
    project.write("main.py", KERNELS + GATED + "gated(X, 2)")
    done = project.run("--schedules=2", "--coverage=kernels.info", "main.py")
    assert counts_in("kernels.info") == {6: 2, 8: 2, 10: 2, 12: 2, 14: 0, 15: 0}
    assert done.stdout.count("kernel coverage") == 1
