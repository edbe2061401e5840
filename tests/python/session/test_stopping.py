"""Time limits and signals, which end a kernel that does not."""

import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl

import smalti
from projects import KERNELS, failed_tests
from sample_kernels import X, double, endless, like, line_of


def stuck_at(step, x):
    def kernel(x_ref, o_ref):
        is_stuck = pl.program_id(0) == step
        last = jax.lax.while_loop(lambda i: is_stuck & (i < 2), lambda i: i ^ 1, 0)  # the loop
        o_ref[...] = x_ref[...] + 1 + last

    spec = pl.BlockSpec((256, 128), lambda i: (i, 0))
    return pl.pallas_call(kernel, like(x), grid=(64,), in_specs=[spec], out_specs=spec)(x)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_limit_names_the_line_and_the_grid_point(threads):
    x = np.ones((64 * 256, 128), np.float32)
    with smalti.options(time_limit=0.5, threads=threads):
        for _ in range(2):
            with pytest.raises(jax.errors.JaxRuntimeError, match=r"error\[timeout\].* 0.5 s"):
                stuck_at(37, x).block_until_ready()
    first = smalti.findings()[0]
    assert (first.grid_point, first.locations[0].line) == ((37,), line_of("the loop", __file__))
    with smalti.options(time_limit=100, threads=threads):
        np.testing.assert_array_equal(stuck_at(-1, x), x + 1)


def test_the_limit_ends_a_scan_on_every_device():
    mesh = jax.make_mesh((4,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False)
    def repeated(x):
        step = lambda y, _: (jax.lax.psum(endless(y), "x"), None)  # noqa: E731
        return jax.lax.scan(step, x, length=1000)[0]

    with smalti.options(time_limit=0.3), pytest.raises(jax.errors.JaxRuntimeError, match="limit"):
        repeated(jnp.ones((32, 128))).block_until_ready()
    assert [finding.kind for finding in smalti.findings()] == ["timeout"]
    np.testing.assert_array_equal(double(X), X * 2)


def test_pytest_timeout_fails_one_test(project):
    suite = """
        def test_waits(): endless(X).block_until_ready()
        def test_reads(): np.asarray(jax.jit(lambda x: endless(jnp.sin(x) @ x.T @ x))(X))
        def test_sleeps():
            jax.jit(lambda x: endless(jnp.sin(x) @ x.T @ x))(X)
            time.sleep(1000)
        def test_next(): assert double(X)[0, 1] == 2
    """
    project.write("test_it.py", KERNELS + "import time\n" + suite.replace("\n        ", "\n"))
    done = project.pytest("--timeout=4")
    assert failed_tests(done) == {"test_waits", "test_reads", "test_sleeps"}, done.stdout
    assert "3 failed, 1 passed" in done.stdout and "in kernel `spinner`" in done.stdout


def test_a_handler_that_returns_lets_the_kernel_go_on(project):
    source = """
import signal
ticks = []
def stop(*_): raise TimeoutError
def tick(*_):
    ticks.append(1)
    if len(ticks) == 3:
        assert signal.signal(signal.SIGALRM, stop) is tick
signal.signal(signal.SIGALRM, tick)
assert signal.getsignal(signal.SIGALRM) is tick
compiled = jax.jit(endless).lower(X).compile()
signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
try:
    np.asarray(compiled(X))
except TimeoutError:
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(len(ticks), signal.getsignal(signal.SIGALRM) is stop, double(X)[0, 1])
"""
    done = project.run(project.write("main.py", KERNELS + source))
    assert "3 True 2.0" in done.stdout and done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    "command", [["smalti", "run"], ["pytest", "--smalti=v6e", "--capture=tee-sys"]]
)
def test_sigterm_says_where_the_kernel_was(project, command):
    project.write("test_it.py", KERNELS + "endless(X).block_until_ready()")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-um", *command, "test_it.py"], **pipes) as process:
        next(line for line in process.stdout if "spinning" in line)
        process.terminate()
        assert "smalti: terminated in kernel `spinner` at " in process.stdout.read()
    assert process.returncode == -signal.SIGTERM
