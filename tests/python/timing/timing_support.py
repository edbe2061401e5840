"""Kernels whose time can be worked out by hand, and v5e's published figures."""

import contextlib
import dataclasses
import os
import runpy
import subprocess
import sys
from pathlib import Path

import jax
from jax.experimental import pallas as pl

from kernel_support import F32, like
from smalti._base.options import Profiling, current_options, override_options
from smalti._report import kernel_profile
from smalti._session import session

V5E_FLOPS, V5E_BYTES, V5E_LINK_BYTES = 197e12, 820e9, 45e9
MATMUL_FILE = str(Path(__file__).parents[3] / "examples" / "blocked_matmul.py")
_matmul = runpy.run_path(MATMUL_FILE)
make_matmul, numpy_matmul = _matmul["make"], _matmul["reference"]


def doubling(rows, block=512, **spec):
    def double(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 2

    window = pl.BlockSpec((block, 1024), lambda i: (i, 0), **spec)
    return pl.pallas_call(
        double, like((rows, 1024), F32), grid=(rows // block,), in_specs=[window], out_specs=window
    )


@contextlib.contextmanager
def profiling(tpu="v5e"):
    options = current_options().updated(tpu=tpu)
    with override_options(dataclasses.replace(options, profile=Profiling())):
        yield


def profile_of(function, *args, tpu="v5e"):
    with profiling(tpu):
        jax.block_until_ready(jax.jit(function)(*args))
    session.settle()
    (kernel,) = kernel_profile.kernels()
    kernel_profile.forget()
    return kernel


def smalti_command(*words, cwd):
    paths = [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]
    return subprocess.run(
        [sys.executable, "-m", "smalti", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=180,
        check=False,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
    )
