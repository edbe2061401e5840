"""The hardware generator, against its published model and the statistics of a fair one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.extend.random import threefry_2x32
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


def model(seeds, rows):
    counts = np.tile(np.arange(256, dtype=np.uint32), 2)
    key = np.int32([seeds[-1], seeds[0]]).view(np.uint32)
    words = np.bitwise_xor(*np.asarray(threefry_2x32(key, counts), np.uint64).reshape(2, 256))
    older, newer = (words[128:] << 32 | words[:128]).reshape(64, 2).T
    drawn = []
    for _ in range(rows):
        mixed = older ^ older << 23
        older, newer = newer, mixed ^ newer ^ mixed >> 17 ^ newer >> 26
        drawn.append((older + newer).view(np.int32))
    return np.stack(drawn)


@pytest.mark.parametrize("seeds", [(7,), (0,), (7, 1), (-3, 2**31 - 1)])
def test_bits_follow_the_model(seeds):
    def kernel(*outs):
        pltpu.prng_seed(99)
        pltpu.prng_seed(*seeds)
        for out in outs:
            out[...] = pltpu.prng_random_bits(out.shape).astype(I32)

    shapes = [(24, 128), (3, 5), (2, 8, 128), (8, 256)]
    bits = model(seeds, 64)
    want = [
        bits[:24],
        bits[24:27, :5],
        bits[32:48].reshape(2, 8, 128),
        np.hstack([bits[48:56], bits[56:]]),
    ]
    assert_same(pl.pallas_call(kernel, [like(shape, I32) for shape in shapes])(), want)
