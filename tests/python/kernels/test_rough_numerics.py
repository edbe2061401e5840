"""`rough` numerics, against NumPy in f64 and the worst errors in JAX's docs/accuracy.md."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from numpy.testing import assert_array_equal

import smalti
from kernel_support import SMEM, in_kernel

X = np.random.default_rng(0).uniform(0.25, 4, (64, 128)).astype(np.float32)
NAMES = ("exp", "exp2", "log", "log1p", "tanh")
PUBLISHED = {
    "v4": (116, 141.5, 4030.5, 4034, 1365.5),
    "v5p": (109.5, 133, 62, 63, 92),
    "v6e": (64.5, 90, 2.5, 3, 1.5),
}


@pytest.mark.parametrize("chip", PUBLISHED)
def test_errors_are_of_the_published_size(chip, tmp_path):
    np.save(tmp_path / "x.npy", X)
    program = f"""
import smalti
smalti.enable(tpu="{chip}", numerics="rough")
import jax.numpy as jnp, numpy as np
from jax.experimental import pallas as pl
def kernel(x, *outs):
    for name, out in zip({NAMES}, outs):
        out[...] = getattr(jnp, name)(x[...])
x = np.load("x.npy")
np.save("y.npy", pl.pallas_call(kernel, [x] * {len(NAMES)})(x))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for name, got, worst in zip(NAMES, np.load(tmp_path / "y.npy"), PUBLISHED[chip], strict=True):
        true = getattr(np, name)(X.astype(float))
        ulps = (abs(got - true) / np.spacing(abs(true).astype(np.float32))).max()
        assert 0.9 * worst - 3 <= ulps <= max(worst, 3), name


def test_vectors_scalars_and_plain_jax_agree():
    def by_scalars(x_ref, o_ref):
        for i in range(8):
            o_ref[i] = jnp.exp(x_ref[i])

    row = X[0, :8]
    accurate = in_kernel(jnp.exp, X)
    with smalti.options(numerics="rough", accept="target-refusal in *: a scalar exp"):
        rough = in_kernel(jnp.exp, X)
        assert_array_equal(jnp.exp(X), rough)
        scalars = pl.pallas_call(by_scalars, jax.typeof(row), in_specs=[SMEM], out_specs=SMEM)(row)
    assert_array_equal(scalars, rough[0, :8])
    assert (rough != accurate).mean() > 0.9


def test_special_values_and_ranges_hold():
    special = np.float32([[0, -np.inf, np.inf, np.nan, -200, 200]])
    with smalti.options(numerics="rough"):
        assert_array_equal(in_kernel(jnp.exp, special), [[1, 0, np.inf, np.nan, 0, np.inf]])
        assert in_kernel(jnp.exp, -1e-6 * X).max() <= 1
        assert in_kernel(jax.nn.sigmoid, 6 * X).max() <= 1
