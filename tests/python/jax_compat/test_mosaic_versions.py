"""Mosaic's versions: a JAX that is newer than Smalti, and jaxlib's verdict on our exports."""

import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import mosaic_verifier
import smalti
from kernel_support import F32, TILE, assert_same, in_kernel, like, ramp
from smalti import _native
from smalti._jax_compat import mosaic
from smalti._jax_compat.stablehlo import ir
from sparse_support import LANES, in_subcore

pytestmark = pytest.mark.every_jax
ROOT = Path(__file__).parents[3]
SAMPLES = sorted([*ROOT.glob("tests/dialect/version_*.mlir"), *ROOT.glob("examples/*.mlir")])
# The samples that an older version of Mosaic cannot express.
OLDEST = {"version_1_union": 22, "version_1_tensor_core": 22}
NEWEST = mosaic.mosaic_version(None)
ON_NEWEST_JAX = pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="needs JAX 0.12.2")


def export(text, version):
    tool = Path(smalti.__file__).with_name("_bin") / "smalti-opt"
    command = [tool, "--export-mosaic", f"--mosaic-version={version}", "--emit-bytecode"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=False)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_jaxlib_verifies_the_export_of_each_sample(sample):
    if sample.stem == "version_1_matrix_units" and jax.__version_info__ < (0, 11):
        pytest.skip("it has no ops for the queue, but the same Mosaic version as JAX 0.11")
    refusal = mosaic_verifier.verify_export(sample.read_text(), sample.name)
    if OLDEST.get(sample.stem, 0) > NEWEST:
        assert "needs Mosaic version" in refusal
    else:
        assert refusal is None or (NEWEST <= 15 and "this JAX's Mosaic has no op" in refusal)


@ON_NEWEST_JAX
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_the_newest_jaxlib_verifies_every_version_of_each_sample(sample):
    for version in range(OLDEST.get(sample.stem, 11), _native.NEWEST_MOSAIC_VERSION + 1):
        done = export(sample.read_text(), version)
        assert done.returncode == 0, done.stderr
        mosaic_verifier.verify(done.stdout)


MASKED_STRIDES = """
smalti.kernel @k() {
  %o = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
  %c0 = arith.constant 0 : i32
  %v = arith.constant dense<1.0> : vector<4x128xf32>
  %m = arith.constant dense<true> : vector<4x128xi1>
  smalti.store %v, %o[%c0, %c0] strides [2, 1] mask %m
      : vector<4x128xf32> -> !smalti.ref<8x128xf32, vmem>
}"""


def test_a_store_that_mosaic_lacks_is_refused_at_its_line():
    done = export(MASKED_STRIDES, NEWEST)
    assert done.returncode == 1
    assert b":7:3: error: Mosaic has no store with both a mask and strides" in done.stderr


def test_the_verifier_can_fail():
    text = MASKED_STRIDES.replace("strides [2, 1] mask %m", "")
    bytecode = export(text, 11).stdout
    mosaic_verifier.verify(bytecode)
    with pytest.raises(ir.MLIRError, match="VMEM"):
        mosaic_verifier.verify(bytecode.replace(b"<vmem>", b"<smem>"))


@pytest.fixture
def forget(monkeypatch):
    """Has Smalti know Mosaic only up to a version. Gives the versions that reach the import."""
    read, real = [], _native.import_mosaic

    def record(text, call):
        read.append(int(text.partition("stable_mosaic.version = ")[2].split()[0]))
        return real(text, call)

    def up_to(version):
        monkeypatch.setattr(_native, "NEWEST_MOSAIC_VERSION", version)
        monkeypatch.setattr(_native, "import_mosaic", record)
        mosaic._tell_of_downgrade.cache_clear()
        return read

    return up_to


@pytest.mark.parametrize("known", [11, 19, 21])
def test_jaxlib_downgrades_a_version_that_smalti_does_not_know(known, forget, capsys):
    if known >= NEWEST:
        pytest.skip("this JAX writes nothing newer")
    read, x = forget(known), ramp(*TILE)
    assert_same(in_kernel(lambda x: x.argmax(1, keepdims=True), x), np.full((8, 1), 127, "i4"))
    lanes = ramp(LANES)
    assert_same(in_subcore(lambda x: [x * 2], [lanes], lanes), [lanes * 2])
    assert read == [known, known]
    (line,) = capsys.readouterr().err.splitlines()
    assert f"JAX {jax.__version__} writes Mosaic" in line and line.endswith(f"to {known}")


@ON_NEWEST_JAX
def test_an_op_that_cannot_be_downgraded_is_refused_by_name(forget):
    def kernel(o_ref):
        def scoped(shared):
            shared[0][...] = jax.numpy.ones(TILE)
            o_ref[...] = shared[0][...]

        pl.run_scoped(scoped, pl.RefUnion(pltpu.VMEM(TILE, F32), pltpu.VMEM(TILE, F32)))

    forget(21)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"unsupported.*tpu\.alloca_union"):
        pl.pallas_call(kernel, like())()
    (finding,) = smalti.findings()
    assert finding.locations[0].line == kernel.__code__.co_firstlineno + 5
