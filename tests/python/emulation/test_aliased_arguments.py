"""A kernel's call copies a large argument that it aliases, in place of XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import PartitionSpec

import smalti
from kernel_support import HBM, I32, assert_same, like, sample

pytestmark = pytest.mark.every_jax

CACHE = sample((2048, 1024), I32)


def bump(cache):
    """Adds 1 to the first eight rows, in place."""

    def kernel(_, o_ref, near):
        pltpu.sync_copy(o_ref.at[:8], near)
        near[...] += 1
        pltpu.sync_copy(near, o_ref.at[:8])

    return pl.pallas_call(
        kernel,
        like(cache.shape, I32),
        in_specs=[HBM],
        out_specs=HBM,
        scratch_shapes=[pltpu.VMEM((8, 1024), I32)],
        input_output_aliases={0: 0},
    )(cache)


def bumped(cache, times):
    return np.concatenate([cache[:8] + times, cache[8:]])


def aliasing_calls(function, *args):
    return function.lower(*args).compile().as_text().count("output_to_operand_aliasing")


@pytest.mark.parametrize(
    ("function", "times", "aliasing"),
    [
        (bump, 1, 0),
        (lambda x: jax.jit(bump)(x.reshape(-1).reshape(x.shape)), 1, 0),
        (lambda x: bump(bump(x)), 2, 1),
        (lambda x: jax.jit(bump)(jax.jit(bump)(x)), 2, 2),
        (lambda x: lax.fori_loop(0, 3, lambda _, y: bump(y), x), 3, 1),
        (lambda x: lax.fori_loop(0, 3, lambda _, y: bump(x) + y - x, x), 3, 0),
    ],
)
def test_the_argument_is_left_as_it_was(function, times, aliasing):
    cache, function = jnp.array(CACHE), jax.jit(function)
    assert aliasing_calls(function, cache) == aliasing
    for _ in range(2):
        assert_same(function(cache), bumped(CACHE, times))
    assert_same(cache, CACHE)
    assert smalti.findings() == []


def test_a_donated_argument_is_not_copied():
    function = jax.jit(bump, donate_argnums=0)
    assert aliasing_calls(function, CACHE) == 1
    assert_same(function(jnp.array(CACHE)), bumped(CACHE, 1))


def test_each_device_copies_its_shard():
    mesh, rows = jax.sharding.Mesh(jax.devices()[:2], ("x",)), PartitionSpec("x")
    function = jax.jit(
        jax.shard_map(bump, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    )
    cache = jax.device_put(CACHE, jax.NamedSharding(mesh, rows))
    assert aliasing_calls(function, cache) == 0
    assert_same(function(cache), np.concatenate([bumped(half, 1) for half in np.split(CACHE, 2)]))
    assert_same(cache, CACHE)


def test_the_lowered_module_keeps_its_alias():
    lowered = jax.jit(bump).lower(CACHE)
    lowered.compile()
    assert "output_operand_alias<" in lowered.as_text()
