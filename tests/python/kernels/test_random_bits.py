"""The hardware generator's stand-in, against the statistics of a fair one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from scipy import stats

from kernel_support import I32, assert_same, ints, like

SHAPE = (2, 512, 128)


@jax.jit
def two_draws(seeds):
    def kernel(seed_ref, o_ref):
        pltpu.prng_seed(seed_ref[0], seed_ref[1])
        o_ref[0] = pltpu.prng_random_bits(SHAPE[1:])
        o_ref[1] = pltpu.prng_random_bits(SHAPE[1:])

    specs = [pl.BlockSpec(memory_space=pltpu.SMEM)]
    return pl.pallas_call(kernel, like(SHAPE, I32), in_specs=specs)(seeds).view(jnp.uint32)


def test_the_same_seeds_give_the_same_bits():
    assert_same(two_draws(ints(3, 4)), two_draws(ints(3, 4)))


def test_every_byte_is_uniform():
    for column in np.asarray(two_draws(ints(0, 0))).view(np.uint8).reshape(-1, 4).T:
        assert 1e-3 < stats.chisquare(np.bincount(column, minlength=256)).pvalue < 1 - 1e-3


def test_near_seeds_later_draws_and_neighbours_are_uncorrelated():
    draws = [np.asarray(two_draws(ints(*seeds))) for seeds in [(0, 0), (0, 1), (1, 0), (1, 1)]]
    streams = np.reshape(draws, (8, -1))
    streams = np.concatenate([streams, np.roll(streams, 1, 1), np.roll(streams, 128, 1)])
    apart = np.corrcoef(streams) - np.eye(len(streams))
    assert abs(apart).max() < 4.5 / np.sqrt(streams.shape[1])
