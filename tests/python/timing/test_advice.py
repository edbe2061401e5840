"""Each kind of advice is followed, and must save about the time that it promised."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from timing_support import doubling, make_matmul

import smalti
from kernel_support import BF16, F32, HBM, like


def assert_gain(words, before, after):
    (advice,) = (each for each in before.kernels[0].advice if words in each.text)
    assert advice.gain == pytest.approx(1 - after.kernel_seconds / before.kernel_seconds, abs=0.08)
    assert not any(words in each.text for each in after.kernels[0].advice)


@pytest.mark.parametrize(("tpu", "block", "factor"), [("v5e", 128, 8), ("v6e", 256, 4)])
def test_longer_blocks_for_a_matmul(tpu, block, factor, emulate):
    x = like((4096, 4096), BF16)
    with emulate(tpu):
        sizes = (block, block * factor)
        before, after = (smalti.predict(make_matmul(n, n, n), x, x) for n in sizes)
    assert_gain(f"blocks {factor} times as long along grid axes 0, 1, 2", before, after)


def test_longer_blocks_for_a_stream(emulate):
    with emulate("v5e"):
        before, after = (smalti.predict(doubling(8192, n), like((8192, 1024))) for n in (16, 128))
    assert_gain("for a grid of (64,)", before, after)


def test_two_buffers(emulate):
    def stream(count):
        def kernel(x_ref, o_ref):
            o_ref[...] = jnp.sin(x_ref[...])

        x = like((16384, 1024))
        spec = pl.BlockSpec((256, 1024), lambda i: (i, 0), pipeline_mode=pl.Buffered(count))
        return smalti.predict(
            pl.pallas_call(kernel, x, grid=(64,), in_specs=[spec], out_specs=spec), x
        )

    with emulate("v5e"):
        assert_gain("give `x_ref` and `o_ref` two buffers", stream(1), stream(2))


def product(dtype=BF16, rows=256, swapped=False, semantics="arbitrary", precision=None):
    """With no axis for the sum, so that either axis of the grid may come first."""

    def kernel(x_ref, w_ref, o_ref):
        wide = jnp.int32 if dtype == jnp.int8 else F32
        sums = lax.dot(x_ref[...], w_ref[...], precision=precision, preferred_element_type=wide)
        o_ref[...] = sums.astype(BF16)

    def spec(shape, index):
        return pl.BlockSpec(shape, lambda *at: index(*(at[::-1] if swapped else at)))

    grid = (4096 // rows, 8)
    call = pl.pallas_call(
        kernel,
        like((4096, 4096), BF16),
        grid=grid[::-1] if swapped else grid,
        in_specs=[spec((rows, 1024), lambda i, _: (i, 0)), spec((1024, 512), lambda _, j: (0, j))],
        out_specs=spec((rows, 512), lambda i, j: (i, j)),
        compiler_params=pltpu.CompilerParams((semantics, "arbitrary")),
    )
    return smalti.predict(call, like((4096, 1024), dtype), like((1024, 4096), dtype))


def test_another_order_of_the_grid(emulate):
    with emulate("v5e"):
        before, after = product(rows=128), product(rows=128, swapped=True)
    assert_gain("order the grid's axes as (1, 0), to fetch `w_ref` less often", before, after)


def test_a_parallel_axis(emulate):
    with emulate("v5p"):
        assert_gain('"parallel"', product(rows=1024), product(rows=1024, semantics="parallel"))


def test_narrower_types(emulate):
    with emulate("v5e"):
        wide, usual, narrow = (
            product(F32, 512, precision="highest"),
            product(BF16, 512),
            product(jnp.int8, 512),
        )
    assert_gain("as bfloat16", wide, usual)
    assert_gain("as int8", usual, narrow)


@pytest.mark.every_jax
def test_donating_an_aliased_argument(emulate):
    def update(cache):
        specs = {"in_specs": [HBM], "out_specs": HBM, "input_output_aliases": {0: 0}}
        return doubling(8192)(pl.pallas_call(lambda *_: None, cache, **specs)(cache))

    with emulate("v5e"):
        functions = update, jax.jit(update, donate_argnums=0)
        before, after = (smalti.predict(each, like((8192, 1024))) for each in functions)
    (advice,) = before.advice
    assert "donate `cache`" in advice.text
    assert advice.gain == pytest.approx(1 - after.seconds / before.seconds)
    assert not after.advice


def test_a_kernel_near_its_bound_gets_none(emulate):
    with emulate("v5e"):
        assert not smalti.predict(doubling(65536), like((65536, 1024))).kernels[0].advice
