"""Random kernels that mix views, chains, stores, DMAs and control flow, against NumPy.

The interpreter delays elementwise ops, lets values point into buffers and writes results in place.
Those are safe only if every later write is noticed, which single ops cannot show.
SMALTI_PROGRAMS sets how many are tried.
"""

import os
import random
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import BF16, F32, I32, assert_same, like

SIDE = 128
SHAPE = (2 * SIDE, SIDE)
STEPS = 3


def repeat(count, body, carry):
    for i in range(count):
        carry = body(i, carry)
    return carry


NUMPY = SimpleNamespace(
    np=np,
    ds=lambda start, size: slice(start, start + size),
    load=lambda ref, index: ref[index].copy(),
    copy=lambda source, at, target, to: target.__setitem__(to, source[at]),
    roll=np.roll,
    loop=repeat,
    cond=lambda condition, then, otherwise: then() if condition else otherwise(),
)
PALLAS = SimpleNamespace(
    np=jnp,
    ds=pl.ds,
    load=lambda ref, index: ref[index],
    copy=lambda source, at, target, to: pltpu.sync_copy(source.at[at], target.at[to]),
    roll=pltpu.roll,
    loop=lambda count, body, carry: lax.fori_loop(0, count, body, carry),
    cond=lax.cond,
)


class Program:
    """Runs the statements that a seed stands for, on NumPy arrays or on Pallas refs."""

    def __init__(self, on, refs, seed, values, counter, depth=0):
        self.on, self.refs, self.counter, self.depth = on, refs, counter, depth
        self.random = random.Random(seed)
        self.values = list(values)

    def run(self, length):
        self.load()
        statements = [self.load, self.store, self.copy, *[self.compute] * 3, self.rearrange]
        if self.depth < 2:
            statements.append(self.nest)
        for _ in range(length):
            self.random.choice(statements)()
        return self.on.np.maximum(self.value(), self.value()) - self.values[-1]

    def value(self):
        return self.random.choice(self.values[-5:])

    def rows(self, size):
        start = self.random.choice([0, 0, 32, SIDE])
        return self.on.ds(self.random.choice([start, self.counter * 32]), size)

    def load(self):
        ref = self.random.choice(self.refs)
        strided = self.random.random() < 0.3 and ref.dtype.itemsize == 4
        index = slice(1, None, 2) if strided else self.rows(SIDE)
        self.values.append(self.on.load(ref, index))

    def store(self):
        size = self.random.choice([SIDE, SIDE, 32])
        self.random.choice(self.refs[1:])[self.rows(size)] = self.value()[:size]

    def copy(self):
        target, source = self.random.sample(self.refs[1:], 2)
        self.on.copy(source, self.rows(64), target, self.rows(64))

    def compute(self):
        xp, a, b, c = self.on.np, self.value(), self.value(), self.value()

        def small(x):  # Sums of these products are exact in any order.
            return xp.clip(x.astype(F32), -3, 3)

        ops = [
            lambda: a + b,
            lambda: a - b,
            lambda: xp.minimum(a, b),
            lambda: xp.where(a > b, c, a),
            lambda: (small(a) * small(b)).astype(a.dtype),
            lambda: (xp.clip(small(a) @ small(b), -99, 99) + small(c)).astype(a.dtype),
        ]
        self.values.append(self.random.choice(ops)())

    def rearrange(self):
        xp, a, b = self.on.np, self.value(), self.value()
        at = self.random.randrange(SIDE)
        ops = [
            lambda: a.T,
            lambda: xp.broadcast_to(a[at : at + 1], a.shape),
            lambda: xp.broadcast_to(a[:, at : at + 1], a.shape),
            lambda: xp.concatenate([a[64:], b[:64]]),
            lambda: self.on.roll(a, at, at % 2),
            lambda: a.reshape(4, 32, SIDE).transpose(1, 0, 2).reshape(a.shape),
            lambda: b - a.astype(F32).max(at % 2, keepdims=True).astype(a.dtype),
        ]
        self.values.append(self.random.choice(ops)())

    def nest(self):
        def inner(seed, counter, *extra):
            values = [*self.values, *extra]
            return Program(self.on, self.refs, seed, values, counter, self.depth + 1).run(4)

        seed = self.random.getrandbits(32)
        if seed % 2:
            result = self.on.cond(
                self.counter == 1,
                lambda: inner(seed, self.counter),
                lambda: inner(seed + 1, self.counter),
            )
            self.values.append(result)
        else:
            carry = (self.value(), self.value())
            self.values += self.on.loop(2, lambda i, ab: (ab[1], inner(seed, i, *ab)), carry)


def step(on, seed, counter, x, out, scratch):
    scratch[...] = on.load(x, ...)
    out[...] = -on.load(x, ...)
    out[:SIDE] = Program(on, [x, out, scratch], seed, [], counter).run(16)
    out[...] += on.load(scratch, ...)


@pytest.mark.parametrize("seed", range(int(os.getenv("SMALTI_PROGRAMS", "18"))))
def test_a_random_program(seed):
    dtype = (F32, I32, BF16)[seed % 3]
    x = np.random.default_rng(seed).integers(-9, 10, (STEPS, *SHAPE)).astype(dtype)
    expected = np.zeros_like(x)
    for i in range(STEPS):
        step(NUMPY, seed, i, x[i], expected[i], np.zeros(SHAPE, dtype))

    block = pl.BlockSpec(SHAPE, lambda i: (i, 0))
    call = pl.pallas_call(
        lambda *refs: step(PALLAS, seed, pl.program_id(0), *refs),
        like((STEPS * SHAPE[0], SIDE), dtype),
        grid=(STEPS,),
        in_specs=[block],
        out_specs=block,
        scratch_shapes=[pltpu.VMEM(SHAPE, dtype)],
    )
    assert_same(call(x.reshape(-1, SIDE)), expected.reshape(-1, SIDE))
