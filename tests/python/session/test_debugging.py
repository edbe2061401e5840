"""--break and the progress bar, in processes of their own."""

import ast
import os
import pty
import re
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
    def run(typed, *places, program=PROGRAM, **settings):
        (tmp_path / "program.py").write_text(program)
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
    done = debug(f"{SHOW}list\nc\n{SHOW}c\n", "program.py:10@1,2", "program.py:9@0,0")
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


VARIABLES = """\
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
ROWS = 8
def halves(block, factor):
    low = block * factor
    high = low + 1
    return high, low

def kernel(x_ref, o_ref):
    i, j = pl.program_id(0), pl.program_id(1)
    slot = (i + j) % 2
    x = x_ref[...].astype(jnp.float32)
    first, second = halves(x, 2.0)
    def body(k, carry):
        total, count = carry
        total = total + first * k
        return total, count + 1
    total, count = jax.lax.fori_loop(1, 4, body, (jnp.zeros_like(x), 0))
    @pl.loop(2, 7, step=2)
    def _(n):
        o_ref[...] = total + second + n * count + slot
    for _ in range(3):
        x += 1
    o_ref[...] += x

spec = pl.BlockSpec((ROWS, 128), lambda i, j: (i, j))
x = jnp.full((16, 384), 5.0)
call = pl.pallas_call(kernel, jax.typeof(x), grid=(2, 3), in_specs=[spec], out_specs=spec)
print("result", call(x)[0, 0])
"""


def shown(*names):
    return "p 'seen', " + ", ".join(f"int(np.ravel({name})[0])" for name in names) + "\n"


def seen(done):
    assert done.returncode == 0, done.stderr
    return [ast.literal_eval(each)[1:] for each in re.findall(r"\('seen'.*\)", done.stdout)]


def lines_of_stops(done):
    return [int(line) for line in re.findall(r"> \S*program.py\((\d+)\)", done.stdout)]


@pytest.mark.every_jax
def test_the_authors_variables_and_loop_counters(debug):
    typed = [
        *[shown("k", "total", "count", "first", "i", "ROWS") + "c\n"] * 3,
        *[shown("n", "total", "count", "second", "slot", "j") + "c\n"] * 3,
        shown("x") + "c\n",
    ]
    done = debug("".join(typed), *(f"program.py:{n}@1,2" for n in (17, 22, 25)), program=VARIABLES)
    assert seen(done) == [
        *((k, total, k - 1, 11, 1, 8) for k, total in ((1, 0), (2, 11), (3, 33))),
        *((n, 66, 3, 10, 1, 2) for n in (2, 4, 6)),
        (8,),
    ]
    assert "x_ref at block (1, 2), o_ref at block (1, 2)" in done.stderr


def test_a_counter_that_is_only_a_number_of_pythons_is_left_out(debug):
    program = VARIABLES.replace("(jnp.zeros_like(x), 0)", "(x, j), unroll=True")
    done = debug(f"p k\n{shown('first')}c\n" * 3, "program.py:17@0,1", program=program)
    assert seen(done) == [(11,)] * 3
    assert done.stdout.count("NameError") == 3


def test_next_step_and_return_go_as_in_pdb(debug):
    typed = f"n\ns\n{shown('block', 'factor')}n\n{shown('low')}up\n{shown('x')}r\nn\nn\nc\n"
    done = debug(typed, "program.py:12@0,0", program=VARIABLES)
    assert lines_of_stops(done) == [12, 13, 6, 7, 14, 19, 20, 24]
    assert seen(done) == [(5, 2), (10,), (5,)]


def test_break_sets_a_breakpoint_with_a_condition_or_says_why_not(debug):
    typed = f"b 16\nb 22, n == 4 and j == 1\nc\n{shown('i', 'n')}c\n{shown('i', 'n')}cl 1\nc\n"
    done = debug(typed, "program.py:12@0,0", program=VARIABLES)
    assert "no op at line 16" in done.stdout
    assert seen(done) == [(0, 4), (1, 4)]


def test_a_grid_point_that_never_comes_is_named(debug):
    assert "no kernel ran the line of program.py:10@2 at" in debug("", "program.py:10@2").stderr


def test_it_opens_at_an_error_with_the_state_before_it(debug):
    program = VARIABLES.replace("o_ref[...] += x", "o_ref[pl.ds(slot * 8, 8)] = x")
    done = debug(shown("slot", "j", "x") + "c\n", " Error", program=program)
    assert "('seen', 1, 1, 8)" in done.stdout
    assert lines_of_stops(done) == [25]
    assert done.returncode == 1
    assert done.stderr.count("error[out-of-bounds]") == 2  # At the stop, and as the exception.


PIPELINE = """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
def body(tile_ref, o_ref):
    row = pl.program_id(0)
    doubled = tile_ref[...] * 2
    o_ref[...] = doubled
def kernel(x_hbm, o_hbm):
    tile = pl.BlockSpec((8, 128), lambda i, j: (i, j))
    pltpu.emit_pipeline(body, grid=(4, 3), in_specs=[tile], out_specs=[tile])(x_hbm, o_hbm)
x, hbm = jnp.arange(32 * 384.0).reshape(32, 384), pl.BlockSpec(memory_space=pl.ANY)
pl.pallas_call(kernel, jax.typeof(x), in_specs=[hbm], out_specs=hbm)(x).block_until_ready()
"""


@pytest.mark.every_jax
def test_a_pipelines_point_and_blocks(debug):
    done = debug(shown("row", "tile_ref", "doubled") + "c\n", "program.py:7@2,1", program=PIPELINE)
    first = 16 * 384 + 128
    assert seen(done) == [(2, first, 2 * first)]
    assert "pipeline point (2, 1)" in done.stderr
    assert "tile_ref at x_hbm[16:24, 128:256]" in done.stderr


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
