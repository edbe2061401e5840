"""smalti.load: kernels written in the dialect, on the interpreter and as calls for a TPU."""

import base64
import codecs
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl

import smalti
from smalti._jax_compat import mosaic

EXAMPLES = Path(__file__).parents[3] / "examples"
X = np.arange(8 * 128, dtype=np.int32).reshape(8, 128)

ADD_TO_ROW = """\
!all = !smalti.ref<8x128xi32, vmem>
smalti.kernel @add_to_row() {
  %row = smalti.prefetch : !smalti.ref<1xi32, smem>
  %x = smalti.input : tensor<8x128xi32> -> !all
  %out = smalti.output {aliases = 1} : tensor<8x128xi32> -> !all
  %c0 = arith.constant 0 : i32
  %ones = arith.constant dense<1> : vector<1x128xi32>
  %whole = smalti.load %x[%c0, %c0] : !all -> vector<8x128xi32>
  smalti.store %whole, %out[%c0, %c0] : vector<8x128xi32> -> !all
  %at = smalti.load %row[%c0] : !smalti.ref<1xi32, smem> -> i32
  %old = smalti.load %x[%c0, %c0] : !all -> vector<1x128xi32>
  %new = arith.addi %old, %ones : vector<1x128xi32>
  smalti.store %new, %out[%at, %c0] : vector<1x128xi32> -> !all
}
"""
STORE_LINE = 13

COUNT_STEPS = """
smalti.kernel @count_steps(%i: arbitrary ?) attributes {has_side_effects} {
  %last = smalti.output : tensor<1xi32> -> !smalti.ref<1xi32, smem>
  %size = smalti.output : tensor<1xi32> -> !smalti.ref<1xi32, smem>
  %c0 = arith.constant 0 : i32
  %steps = smalti.grid_size 0
  smalti.print "step {}", %i : i32
  smalti.store %i, %last[%c0] : i32 -> !smalti.ref<1xi32, smem>
  smalti.store %steps, %size[%c0] : i32 -> !smalti.ref<1xi32, smem>
}
"""


def row(number):
    return np.array([number], np.int32)


def with_row(x, number):
    expected = x.copy()
    expected[number] = x[0] + 1
    return expected


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def test_matmul_example():
    a, b = normal(0, 512, 1024).astype(jnp.bfloat16), normal(1, 1024, 768).astype(jnp.bfloat16)
    got = smalti.load(EXAMPLES / "matmul.mlir")(a, b)
    assert got.dtype == jnp.bfloat16
    want = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(np.asarray(got, np.float64), want, rtol=2**-8, atol=1e-3)
    assert not smalti.findings()


@pytest.mark.parametrize(("numerics", "tolerance"), [("exact", 1e-5), ("tpu", 2e-2)])
def test_attention_example(numerics, tolerance):
    q, k, v = (normal(seed, 512, 128) for seed in range(3))
    scores = np.where(np.tri(512, dtype=bool), q.astype(np.float64) @ k.T / 128**0.5, -np.inf)
    want = np.exp(scores) @ v / np.exp(scores).sum(axis=1, keepdims=True)
    with smalti.options(numerics=numerics):
        got = smalti.load(str(EXAMPLES / "attention.mlir"))(q, k, v)
    np.testing.assert_allclose(got, want, atol=tolerance)
    assert not smalti.findings()


def test_dma_pipeline_example():
    x = normal(0, 8, 256, 128)
    np.testing.assert_array_equal(smalti.load(EXAMPLES / "dma_pipeline.mlir")(x), 2 * x + 1)
    assert not smalti.findings()


def test_the_dma_pipeline_races_without_its_wait_as_its_comment_says():
    text = (EXAMPLES / "dma_pipeline.mlir").read_text()
    broken = re.sub(r"smalti.dma_wait source\(%out_slot.*", "", text)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"error\[race\]"):
        smalti.load(broken)(normal(0, 8, 256, 128)).block_until_ready()


@pytest.mark.every_jax
def test_eager_jit_and_scan():
    kernel, x = smalti.load(ADD_TO_ROW), jnp.asarray(X)
    np.testing.assert_array_equal(kernel(row(3), x), with_row(X, 3))
    np.testing.assert_array_equal(x, X)  # Although the output aliases it.
    with jax.disable_jit():
        np.testing.assert_array_equal(kernel(row(4), x), with_row(X, 4))
    got, _ = jax.lax.scan(lambda x, at: (kernel(at, x), None), x, np.array([[0], [5]], np.int32))
    np.testing.assert_array_equal(got, with_row(with_row(X, 0), 5))


@pytest.mark.every_jax
def test_vmap_over_any_arguments_and_axes():
    kernel, rows = smalti.load(ADD_TO_ROW), np.array([[1], [6]], np.int32)
    got = jax.vmap(kernel, (0, None))(rows, X)
    np.testing.assert_array_equal(got, [with_row(X, 1), with_row(X, 6)])
    got = jax.vmap(jax.vmap(kernel, (0, None)), (None, 2))(rows, np.stack([X, -X], axis=2))
    np.testing.assert_array_equal(got, [[with_row(x, 1), with_row(x, 6)] for x in (X, -X)])


@pytest.mark.every_jax
def test_on_several_devices_it_needs_shard_map():
    kernel, mesh = smalti.load(ADD_TO_ROW), jax.sharding.Mesh(jax.devices(), ("d",))
    blocks = [X * n for n in range(4)]
    each = jax.shard_map(kernel, mesh=mesh, in_specs=(jax.P(), jax.P("d")), out_specs=jax.P("d"))
    got = each(row(2), np.concatenate(blocks))
    np.testing.assert_array_equal(got, np.concatenate([with_row(x, 2) for x in blocks]))
    with pytest.raises(NotImplementedError, match="shard_map"):
        kernel(row(2), jax.device_put(X, jax.NamedSharding(mesh, jax.P("d"))))


@pytest.mark.every_jax
def test_a_dynamic_grid_several_results_and_side_effects(capsys):
    kernel = smalti.load(COUNT_STEPS)
    with jax.enable_x64():
        assert [int(result[0]) for result in kernel(3)] == [2, 3]
    capsys.readouterr()
    jax.jit(lambda: [kernel(2), None][1])()
    assert not smalti.findings()
    assert capsys.readouterr().out == "step 0\nstep 1\n"


def test_integers_have_no_sign():
    x = X.astype(np.uint32) + 2**31
    got = smalti.load(ADD_TO_ROW)(row(1), x)
    np.testing.assert_array_equal(got, with_row(x, 1).view(np.int32))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X,), TypeError, "`add_to_row` takes 2 arguments (row, x), but was given 1"),
        ((row(0), X.T), ValueError, "`x`, must be int32[8, 128], but is int32[128, 8]"),
        ((0, X), ValueError, "`row`, must be int32[1], but is int32[]"),
        ((row(0), X / 2), TypeError, "must be int32[8, 128], but is float32[8, 128]"),
        (([0], X), TypeError, "argument 1 of kernel `add_to_row`, `row`, must be int32[1]"),
        ((None, X), TypeError, "but is a NoneType"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=re.escape(message)):
        smalti.load(ADD_TO_ROW)(*arguments)


@pytest.mark.every_jax
def test_a_derivative_must_be_given():
    kernel, x = smalti.load(EXAMPLES / "dma_pipeline.mlir"), normal(0, 8, 256, 128)
    with pytest.raises(NotImplementedError, match=r"`dma_pipeline`.*custom_vjp"):
        jax.grad(lambda x: kernel(x).sum())(x)
    function = jax.custom_vjp(kernel)
    function.defvjp(lambda x: (kernel(x), None), lambda _, g: (kernel(g) - 1,))
    np.testing.assert_array_equal(jax.grad(lambda x: function(x).sum())(x), 2)


def test_what_is_no_kernel(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\{1\}.mlir"):
        smalti.load(str(tmp_path / "absent{1}.mlir"))
    with pytest.raises(TypeError, match="not bytes"):
        smalti.load(ADD_TO_ROW.encode())
    with pytest.raises(ValueError, match=r"no smalti\.kernel"):
        smalti.load("")
    (tmp_path / "noise.mlir").write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(ValueError, match=r"noise\.mlir:1:"):
        smalti.load(tmp_path / "noise.mlir")


ENCODINGS = {
    "plain": str.encode,
    "windows": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_mistakes_and_findings_cite_the_file(tmp_path, encoding):
    path = tmp_path / "kernel.mlir"
    path.write_bytes(ENCODINGS[encoding](ADD_TO_ROW.replace("%old, %ones", "%old, %once")))
    with pytest.raises(ValueError, match="undeclared") as raised:
        smalti.load(path)
    headline, line, caret = str(raised.value).splitlines()
    assert headline.startswith(f"{path}:12:27: ")
    assert line[caret.index("^") :].startswith("%once")

    path.write_bytes(ENCODINGS[encoding](ADD_TO_ROW))
    np.testing.assert_array_equal(smalti.load(path)(row(7), X), with_row(X, 7))
    with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
        smalti.load(path)(row(8), X).block_until_ready()
    assert smalti.findings()[0].locations[0] == smalti.Location(str(path), STORE_LINE, 3)


def mosaic_version_in(stablehlo):
    quoted = re.search(r'@tpu_custom_call\(.*backend_config = "(.*?)"', stablehlo)[1]
    config = json.loads(quoted.replace("\\22", '"').replace("\\0A", ""))
    text = mosaic.mosaic_text(base64.b64decode(config["custom_call_config"]["body"]))
    return int(re.search(r"stable_mosaic.version = (\d+)", text)[1])


@pytest.mark.every_jax
def test_for_a_tpu_it_is_a_stock_call_of_the_version_that_jax_writes():
    def copy(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    pallas = pl.pallas_call(copy, jax.ShapeDtypeStruct(X.shape, X.dtype))
    ours = jax.export.export(smalti.load(ADD_TO_ROW), platforms=["tpu"])(row(0), X).mlir_module()
    theirs = jax.export.export(jax.jit(pallas), platforms=["tpu"])(X).mlir_module()
    assert re.findall(r"custom_call @(\w+)", ours) == ["tpu_custom_call"]
    assert "output_operand_alias" in ours
    assert mosaic_version_in(ours) == mosaic_version_in(theirs)
    ours, theirs = (
        traced.lower(lowering_platforms=("tpu",)).as_text()
        for traced in (smalti.load(ADD_TO_ROW).trace(row(0), X), jax.jit(pallas).trace(X))
    )
    assert mosaic_version_in(ours) == mosaic_version_in(theirs)


@pytest.mark.every_jax
def test_without_enable_jax_is_left_alone_and_findings_arrive(tmp_path):
    (tmp_path / "kernel.mlir").write_text(ADD_TO_ROW)
    program = """
        import os, jax, numpy as np, smalti
        from jax._src import xla_bridge

        def state():
            return dict(os.environ), dict(jax.config.values), dict(xla_bridge._backend_factories)

        before = state()
        kernel = smalti.load("kernel.mlir")
        assert state() == before and not xla_bridge.backends_are_initialized()

        x = np.zeros((8, 128), np.int32)
        assert kernel(np.array([2], np.int32), x).sum() == 128
        assert (jax.default_backend(), jax.devices()[0].platform) == ("cpu", "cpu")
        with smalti.options(threads=1):
            jax.jit(lambda x: kernel(np.array([9], np.int32), jax.lax.sort(x)))(x)
        print(*(finding.kind for finding in smalti.findings()))
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        cwd=tmp_path,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (1, "out-of-bounds\n"), done.stderr
    assert f"kernel.mlir:{STORE_LINE}:3" in done.stderr
    assert "emulated" not in done.stderr
