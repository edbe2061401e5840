"""What assert_matches says, for each way in which a function may be put together."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

import smalti

pytestmark = pytest.mark.every_jax

HBM = pl.BlockSpec(memory_space=pl.ANY)
TILE = pl.BlockSpec((8, 128), lambda i, j: (i, j))


def normal(*shape, seed=0, dtype="f4"):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def explained(function, reference, *args, **tolerances):
    with pytest.raises(AssertionError) as raised:
        smalti.assert_matches(function, reference, *args, **tolerances)
    text = str(raised.value)
    assert len(set(re.findall(r"\.py:\d+", text))) <= 5
    return text


def cites(text, mark):
    lines = inspect.getsource(inspect.getmodule(cites)).splitlines()
    (number,) = (i + 1 for i, line in enumerate(lines) if line.endswith(f"# {mark}"))
    return f"test_assert_matches.py:{number}:" in text


def scaled(x, scale, *, faulty=True):
    def kernel(x_ref, scale_ref, o_ref):
        o_ref[...] = x_ref[...] * scale_ref[...]  # scaling

    scales = pl.BlockSpec((1, 128), lambda i, j: (0, i if faulty else j))  # scales
    grid = x.shape[0] // 8, x.shape[1] // 128
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, result, grid=grid, in_specs=[TILE, scales], out_specs=TILE)(
        x, scale
    )


def on_tiles(body, x, source=TILE):
    def kernel(x_ref, o_ref):
        o_ref[...] = body(x_ref[...])

    grid = x.shape[0] // 8, x.shape[1] // 128
    return pl.pallas_call(kernel, jax.typeof(x), grid=grid, in_specs=[source], out_specs=TILE)(x)


X, SCALE = normal(24, 384), normal(1, 384, seed=1)


def test_the_blocks_the_step_the_elements_and_the_lines():
    text = explained(scaled, lambda x, scale: x * scale, X, SCALE, rtol=0, atol=0)
    assert "in 6 of its 9 blocks of (8, 128)" in text
    assert "  . X X\n  X . X\n  X X .\n" in text
    assert "grid point (0, 1)" in text
    assert "held x_ref[0:8, 128:256]; scale_ref[0, 0:128]" in text
    column, used, wanted = re.search(
        r"out\[\d, (\d+)\] used scale\[0, (\d+)\]; the reference uses scale\[0, (\d+)\]", text
    ).groups()
    assert int(column) == int(wanted) == int(used) + 128
    assert cites(text, "scales")
    assert cites(text, "scaling")
    assert text == explained(scaled, lambda x, scale: x * scale, X, SCALE, rtol=0, atol=0)


def test_a_passing_call_runs_each_function_once():
    calls = []

    def function(x, scale):
        calls.append("function")
        return scaled(x, scale, faulty=False)

    def reference(x, scale):
        calls.append("reference")
        return np.asarray(x) * np.asarray(scale)

    smalti.assert_matches(function, reference, X, SCALE)
    assert sorted(calls) == ["function", "reference"]


def test_a_numpy_reference_is_perturbed_a_few_times():
    calls = []

    def reference(x, scale):
        calls.append(None)
        return np.asarray(x) * np.asarray(scale)

    text = explained(jax.jit(scaled), reference, X, SCALE)
    assert re.search(r"used scale\[0, \d+\]; the reference uses other elements", text)
    assert cites(text, "scales")
    assert len(calls) <= 8


@pytest.mark.parametrize("dtype", ["i4", "bfloat16"])
def test_other_types(dtype):
    x, scale = ((each * 50).astype(dtype) for each in (X, SCALE))
    assert cites(explained(scaled, lambda x, scale: x * scale, x, scale), "scales")


def test_pytrees_and_static_arguments():
    def function(params, x, power):
        return {"right": x, "wrong": [scaled(x**power, params["scale"])]}

    def reference(params, x, power):
        return {"right": x, "wrong": (x**power * params["scale"],)}

    text = explained(function, reference, {"scale": SCALE}, X, 2)
    assert text.startswith("out['wrong'][0] differs")
    assert "used params['scale'][0, " in text


def test_arrays_that_both_close_over():
    text = explained(lambda x: scaled(x, SCALE), lambda x: x * SCALE, X)
    assert cites(text, "scales")


def test_a_backward_kernel():
    @jax.custom_vjp
    def layer(x, scale):
        return scaled(x, scale, faulty=False)

    layer.defvjp(lambda x, s: (layer(x, s), s), lambda s, g: (scaled(g, s), s * 0))

    def gradient(f):
        return jax.jit(jax.grad(lambda x, scale: jnp.sin(f(x, scale)).sum()))

    text = explained(gradient(layer), gradient(jnp.multiply), X, SCALE)
    assert cites(text, "scales")
    assert "grid point (0, 1)" in text


def test_a_kernel_in_scan_cond_and_while():
    def repeated(f):
        def step(x, scale):
            return lax.cond(x.sum() > -1e9, f, lambda x, _: x, x, scale), None

        def run(x, scales):
            x = lax.scan(step, x, scales)[0]
            return lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] * 2), (0, x))[1]

        return run

    text = explained(repeated(scaled), repeated(jnp.multiply), X, normal(3, 1, 384))
    assert cites(text, "scales")


def test_a_kernel_under_vmap():
    text = explained(jax.vmap(scaled), jnp.multiply, normal(2, 24, 384), normal(2, 1, 384))
    assert cites(text, "scales")
    assert "grid point (0, 0, 1)" in text


@pytest.mark.parametrize("faulty_first", [True, False])
def test_two_kernels_with_plain_jax_between(faulty_first):
    w = normal(384, 384, seed=2) / 20

    def function(x, scale):
        first = scaled if faulty_first else lambda x, _: on_tiles(jnp.negative, x)
        second = (lambda x, _: on_tiles(jnp.negative, x)) if faulty_first else scaled
        return second(jnp.tanh(first(x, scale) @ w), scale)

    def reference(x, scale):
        return -jnp.tanh((x * scale) @ w) if faulty_first else jnp.tanh(-x @ w) * scale

    assert cites(explained(function, reference, X, SCALE), "scales")


def test_a_remote_dma_to_the_wrong_device():
    mesh = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Auto,))

    def kernel(x_ref, o_ref, sent, received):
        to = lax.rem(lax.axis_index("x") + 3, 4)
        copy = pltpu.make_async_remote_copy(x_ref, o_ref, sent, received, (to,))
        copy.start()  # sends
        copy.wait()

    def shifted(x):
        result, semaphores = jax.ShapeDtypeStruct(x.shape, x.dtype), [pltpu.SemaphoreType.DMA] * 2
        return pl.pallas_call(
            kernel, result, in_specs=[HBM], out_specs=HBM, scratch_shapes=semaphores
        )(x)

    def on_mesh(f):
        return jax.shard_map(
            f, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False
        )

    ring = [(i, (i + 1) % 4) for i in range(4)]
    x = normal(32, 128)
    for reference in (lambda x: jnp.roll(x, 8, 0), on_mesh(lambda x: lax.ppermute(x, "x", ring))):
        text = explained(jax.jit(on_mesh(shifted)), reference, x)
        out, used, wanted = map(
            int, re.search(r"out\[(\d+), .* used x\[(\d+), .* x\[(\d+), ", text).groups()
        )
        assert (used, wanted) == ((out + 8) % 32, (out - 8) % 32)
        assert cites(text, "sends")
        assert "another block" in text


def test_a_kernel_before_a_psum():
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])

    @jax.shard_map(mesh=mesh, in_specs=(jax.P("x"), jax.P()), out_specs=jax.P(), check_vma=False)
    def function(x, scale):
        return lax.psum(scaled(x, scale), "x")

    def reference(x, scale):
        return (x * scale).reshape(2, 24, 384).sum(0)

    assert cites(explained(function, reference, normal(48, 384), SCALE), "scales")


def test_a_gather_on_a_sparse_core():
    mesh = plsc.VectorSubcoreMesh(
        core_axis_name="c", subcore_axis_name="s", num_cores=1, num_subcores=2
    )

    def body(table_hbm, ids_hbm, o_hbm, ids, rows):
        first = lax.axis_index("s") * 8
        pltpu.sync_copy(ids_hbm.at[pl.ds(0, 8)], ids)
        pltpu.sync_copy(table_hbm.at[ids], rows)  # gathers
        pltpu.sync_copy(rows, o_hbm.at[pl.ds(first, 8)])

    def function(table, ids):
        scratch = pltpu.VMEM((8,), "i4"), pltpu.VMEM((8, 128), "f4")
        kernel = pl.kernel(
            lambda *refs: pl.run_scoped(lambda *own: body(*refs, *own), *scratch),
            jax.ShapeDtypeStruct((16, 128), "f4"),
            mesh=mesh,
        )
        return kernel(table, ids)

    text = explained(function, lambda table, ids: table[ids], normal(32, 128), jnp.arange(16) * 2)
    assert cites(text, "gathers")


def test_arithmetic_gets_no_guess():
    text = explained(lambda x: on_tiles(lambda t: t * 3, x), lambda x: x * 2, X)
    assert "differ only in their arithmetic" in text
    assert "1.5 times the reference's" in text
    assert len(re.findall(r"\.py:\d+", text)) == 1


def test_a_relu_that_arithmetic_has_flipped_is_no_mask():
    w1, w2 = normal(128, 128, seed=1) / 10, normal(128, 128, seed=2)

    def layers(x, w1, w2, bias):
        return jnp.maximum(x @ w1 + bias, 0) @ w2

    def function(*args):
        def kernel(x_ref, w1_ref, w2_ref, o_ref):
            o_ref[...] = layers(x_ref[...], w1_ref[...], w2_ref[...], 0.5)

        return pl.pallas_call(kernel, jax.typeof(args[0]))(*args)

    text = explained(function, lambda *args: layers(*args, -0.5), normal(8, 128), w1, w2)
    assert "differ only in their arithmetic" in text


def test_rounding_is_called_that():
    def function(x):
        def kernel(x_ref, o_ref):
            o_ref[...] = x_ref[...] @ x_ref[...]

        return pl.pallas_call(kernel, jax.typeof(x))(x)

    for xp in (np, jnp):
        text = explained(
            function, lambda x, xp=xp: (xp.asarray(x)[:, :, None] * x).sum(1), normal(128, 128)
        )
        assert "cause: only rounding" in text


def test_a_shift_a_transpose_and_another_block_are_recognised():
    x = normal(128, 128)

    def whole(body):
        def kernel(x_ref, o_ref):
            o_ref[...] = body(x_ref[...])

        return pl.pallas_call(kernel, jax.typeof(x))

    assert "like a transpose" in explained(whole(jnp.transpose), jnp.copy, x)
    text = explained(whole(lambda t: pltpu.roll(t, 1, 1)), jnp.copy, x)
    assert "like a shift" in text
    assert "(0, -1)" in text
    flipped = pl.BlockSpec((8, 128), lambda i, j: (2 - i, j))
    text = explained(lambda x: on_tiles(lambda t: t, x, flipped), jnp.copy, X)
    assert "block (0, 0) holds the reference's block (2, 0)" in text


def test_a_block_that_no_step_writes():
    def function(x):
        def kernel(x_ref, o_ref):
            o_ref[...] = x_ref[...]

        target = pl.BlockSpec((8, 128), lambda i, j: (i, j))  # too few
        return pl.pallas_call(
            kernel, jax.typeof(x), grid=(2, 3), in_specs=[TILE], out_specs=target
        )(x)

    text = explained(function, jnp.copy, X)
    assert "no step of kernel `kernel` wrote it" in text
    assert cites(text, "too few")
    assert [each.kind for each in smalti.findings()] == ["uninitialized"]


def test_what_cannot_be_traced_is_still_a_mismatch():
    text = explained(lambda x, scale: np.asarray(scaled(x, scale)), jnp.multiply, X, SCALE)
    assert "differs from the reference" in text
    assert "JAX cannot trace the function" in text


def test_results_of_other_shapes_and_bad_tolerances():
    assert "(24, 384)" in explained(jnp.copy, jnp.transpose, X)
    with pytest.raises(ValueError, match="rtol must be at least 0"):
        smalti.assert_matches(jnp.copy, jnp.copy, X, rtol=-1)
    with pytest.raises(ValueError, match="no arrays"):
        smalti.assert_matches(lambda: None, lambda: None)


def test_integers_are_exact_by_default_and_nans_equal():
    explained(lambda x: x + 1, jnp.copy, jnp.full(3, 2**30))
    smalti.assert_matches(jnp.log, np.log, jnp.array([jnp.nan, 1.0]))


def test_tune_says_why_a_candidate_is_wrong():
    from concurrent.futures import ThreadPoolExecutor

    def factory(faulty):
        return lambda x, scale: scaled(x, scale, faulty=faulty)

    with ThreadPoolExecutor(1) as executor:
        tuning = smalti.tune(
            factory,
            {"faulty": [True, False]},
            X,
            SCALE,
            reference=jnp.multiply,
            executor=executor,
            progress=False,
        )
    assert tuning.best == {"faulty": False}
    assert "the reference uses scale[0, " in tuning.candidates[1].problem
