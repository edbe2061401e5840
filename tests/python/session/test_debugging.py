"""--break and the progress bar, in processes of their own."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """\
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

def total(x_ref, o_ref, acc):
    @pl.when(pl.program_id(1) == 0)
    def _():
        acc[...] = jnp.zeros_like(acc)
    doubled = x_ref[...].astype(jnp.float32) * 2
    acc[...] += doubled
    o_ref[...] = acc[...]

x = jnp.repeat(jnp.arange(6, dtype=jnp.bfloat16), 8 * 128).reshape(48, 128)
out = pl.pallas_call(
    total, jax.ShapeDtypeStruct((16, 128), jnp.float32), grid=(2, 3),
    in_specs=[pl.BlockSpec((8, 128), lambda i, j: (3 * i + j, 0))],
    out_specs=pl.BlockSpec((8, 128), lambda i, j: (i, 0)),
    scratch_shapes=[pltpu.VMEM((8, 128), jnp.float32)])(x)
print("result", np.asarray(out)[::8, 0].tolist())
"""
SMALTI_RUN = [sys.executable, "-m", "smalti", "run"]
SHOW = "p grid_point, float(x_ref[0, 0]), float(acc[0, 0]), float(o_ref[0, 0])\n"


@pytest.fixture
def debug(tmp_path):
    def run(typed, *places, **settings):
        (tmp_path / "program.py").write_text(PROGRAM)
        command = [*SMALTI_RUN, *(f"--break={place}" for place in places), "program.py"]
        return subprocess.run(
            command,
            input=typed,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            **settings,
        )

    return run


def test_a_breakpoint_shows_the_refs_before_its_line(debug):
    done = debug(f"{SHOW}list\nc\n{SHOW}next\n", "program.py:10@1,2", "program.py:9@0,0")
    assert done.returncode == 0, done.stderr
    assert "((0, 0), 0.0, 0.0, nan)" in done.stdout
    assert "((1, 2), 5.0, 14.0, 14.0)" in done.stdout
    assert "->\t    doubled = x_ref" in done.stdout
    assert done.stdout.endswith("result [6.0, 24.0]\n")
    assert done.stderr.count("stopped in kernel `total`") == 2


def test_a_line_stops_each_time_that_it_runs_and_one_without_ops_is_named(debug):
    done = debug("c\n" * 9, "program.py:8", "program.py:11@1", "program.py:2")
    stops = [line.split("grid point ")[1] for line in done.stderr.splitlines() if "stopped" in line]
    assert stops == ["(0, 0)", "(1, 0)", "(1, 0)", "(1, 1)", "(1, 2)"]
    assert "no kernel had an op at program.py:2" in done.stderr


@pytest.mark.parametrize(
    "handler", [signal.SIG_DFL, signal.SIG_IGN], ids=["terminal", "background"]
)
@pytest.mark.filterwarnings("ignore:os.fork")
def test_quitting_ends_the_program(debug, handler):
    done = debug("q\n", "program.py:10", preexec_fn=lambda: signal.signal(signal.SIGINT, handler))
    assert done.returncode == 130
    assert "result" not in done.stdout
    assert "interrupted in kernel `total`" in done.stderr


@pytest.mark.parametrize("place", ["program.py", "program.py:x", "program.py:3@a", ":3"])
def test_a_malformed_place_is_wrong_usage(debug, place):
    done = debug("", place)
    assert done.returncode == 2
    assert "FILE:LINE" in done.stderr


def test_a_slow_kernel_shows_a_bar_on_a_terminal(tmp_path):
    (tmp_path / "slow.py").write_text("from sample_kernels import *\nprint(endless(X))")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TERM": "xterm"}
    reader, writer = pty.openpty()
    with subprocess.Popen(
        [*SMALTI_RUN, tmp_path / "slow.py"],
        stdout=subprocess.DEVNULL,
        stderr=writer,
        env=environment,
    ) as process:
        os.close(writer)
        shown = b""
        try:
            while b"step 1 of 1" not in shown:
                shown += os.read(reader, 4096)
        finally:
            process.kill()
    os.close(reader)
    assert b"smalti: spinner [--------------------] step 1 of 1, " in shown
