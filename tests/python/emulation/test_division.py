"""Plain JAX's division is a true division, as a kernel's is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernel_support import BF16, F32, assert_same, in_kernel, sample

pytestmark = pytest.mark.every_jax
QUOTIENTS = {
    "by a column": lambda xp, x, s: x / s,
    "by a constant": lambda xp, x, s: x / 127.5,
    "twice": lambda xp, x, s: x / s / 3,
    "by a quotient": lambda xp, x, s: x / (s / x),
    "by a root": lambda xp, x, s: x / xp.sqrt(s),
    "of a constant": lambda xp, x, s: 3 / xp.sqrt(abs(x)),
}


@pytest.mark.parametrize("name", QUOTIENTS)
def test_as_numpy_and_as_a_kernel(name):
    def function(x, s):
        return QUOTIENTS[name](jnp, x, s)

    x, s = sample((64, 128), F32), abs(sample((64, 1), F32, 1))
    x[0, :4], s[1:4, 0] = [0, np.inf, -np.inf, np.nan], [0, np.inf, np.nan]
    with np.errstate(all="ignore"):
        want = QUOTIENTS[name](np, x, s)
    assert_same([jax.jit(function)(x, s), in_kernel(function, x, s)], [want, want])


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_sharded(dtype):
    x, s = sample((8, 128), dtype), sample((8, 1), dtype, 1)
    with jax.set_mesh(jax.make_mesh((4,), ("x",))):
        got = jax.jit(jnp.divide)(*jax.device_put((x, s), jax.P("x")))
    assert_same(got, x / s)
