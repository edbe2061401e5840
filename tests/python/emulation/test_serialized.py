"""Executables with kernels, through jax.experimental.serialize_executable."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental import serialize_executable
from jax.experimental.pallas import tpu as pltpu

from kernel_support import DMA, like
from pod_support import beside, me, on_each, send, tiles
from sample_kernels import X, clear_row, double

pytestmark = pytest.mark.every_jax

LOADER = """
import pickle, sys
import jax, numpy as np, pytest, smalti
from jax.experimental.serialize_executable import deserialize_and_load
from pod_support import passed_on, tiles
from sample_kernels import X

with open(sys.argv[1], "rb") as file:
    stored = pickle.load(file)

def load(name, devices):
    return deserialize_and_load(*stored[name], execution_devices=jax.devices()[:devices])

np.testing.assert_array_equal(load("roomy", 1)(X), X)
load("empty", 1)().block_until_ready()
np.testing.assert_array_equal(load("shift", 4)(tiles()), passed_on(tiles()))
with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
    np.asarray(load("stray", 4)(tiles()))
print([finding.kind for finding in smalti.findings()])
load("dropped", 1)(X)
"""


def serialized(function, *arguments, **options):
    return serialize_executable.serialize(jax.jit(function).lower(*arguments).compile(options))


def test_in_the_same_process_and_again():
    stored = serialized(double, X)
    for _ in range(2):
        loaded = serialize_executable.deserialize_and_load(
            *stored, execution_devices=jax.devices()[:1]
        )
        np.testing.assert_array_equal(loaded(X), X * 2)
        stored = serialize_executable.serialize(loaded)


def test_in_another_process(tmp_path):
    def shift(x_ref, o_ref, sent, came):
        copy = send(x_ref, o_ref, sent, came, beside(1))
        copy.start()
        copy.wait()

    def roomy(x_ref, o_ref, scratch):
        pltpu.sync_copy(x_ref, scratch.at[:8])
        pltpu.sync_copy(scratch.at[:8], o_ref)

    def check(x_ref, o_ref):
        pl.debug_check(x_ref[0, 0] > 1, "a sine is small")
        o_ref[...] = x_ref[...]

    def dropped(x):
        x = jax.lax.fori_loop(0, 2000, lambda _, y: jnp.sin(y), x)
        return pl.pallas_call(check, like())(x)

    anywhere = pl.BlockSpec(memory_space=pl.ANY)
    in_hbm = {"in_specs": [anywhere], "out_specs": anywhere}
    scratch = [pltpu.VMEM((80_000, 128), np.float32)]  # 39 MiB
    stored = {
        "roomy": serialized(
            pl.pallas_call(roomy, like(), scratch_shapes=scratch, **in_hbm),
            X,
            xla_tpu_scoped_vmem_limit_kib=64 * 1024,
        ),
        "empty": serialized(lambda: double(jax.lax.empty(X.shape, X.dtype))),
        "shift": serialized(
            on_each(pl.pallas_call(shift, like(), scratch_shapes=[DMA, DMA], **in_hbm)), tiles()
        ),
        "stray": serialized(on_each(lambda x: clear_row(x, 6 + me())), tiles()),
        "dropped": serialized(dropped, X),
    }
    (tmp_path / "stored").write_bytes(pickle.dumps(stored))
    (tmp_path / "loader.py").write_text(LOADER)
    done = subprocess.run(
        [sys.executable, "-m", "smalti", "run", "--devices=4", "--report=r", "loader.py", "stored"],
        cwd=tmp_path,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "['uninitialized', 'out-of-bounds']\n"), (
        done.stderr
    )
    assert "error[assertion]" in done.stderr
    assert len(json.loads((tmp_path / "r").read_text())["findings"]) == 3
