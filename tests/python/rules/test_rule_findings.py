"""How the built-in rules' findings reach a program."""

import json
import subprocess
import sys
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import PartitionSpec

import smalti
from kernel_support import HBM, SMEM, VMEM, assert_same, ints, like, ramp
from smalti import _native
from smalti._jax_compat import names

pytestmark = pytest.mark.every_jax

X = ramp(8, 512)


def columns(start_ref, x_ref, o_ref):
    start = start_ref[0]
    o_ref[...] = x_ref[:, pl.ds(start, 128)]


def take(start, x):
    return pl.pallas_call(columns, like(), in_specs=[SMEM, VMEM])(start, x)


def refusal_of(function, *args):
    with pytest.raises(names.mosaic_errors.MosaicError) as raised:
        function(*args)
    return raised.value


def test_the_error_is_jaxs_own_with_the_compilers_words():
    function = jax.jit(take)
    for _ in range(2):
        error = refusal_of(function, ints(256), X)
        assert "cannot statically prove that index in dimension 1 is a multiple of 128" in str(
            error
        )
        assert traceback.extract_tb(error.__traceback__)[-1].line.startswith("o_ref[...] = x_ref")
    (finding,) = smalti.findings()
    assert (finding.kind, finding.severity, finding.kernel) == (
        "target-refusal",
        "error",
        "columns",
    )
    assert finding.locations[0].line == columns.__code__.co_firstlineno + 2


def test_an_error_that_names_no_op_is_a_runtime_error():
    params = pltpu.CompilerParams(internal_scratch_in_bytes=256)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Requested internal scratch size 256"):
        pl.pallas_call(lambda o_ref: None, like(), compiler_params=params)()


def fresh(name):
    """What an index has been is kept for each kernel."""
    return pl.pallas_call(columns, like(), in_specs=[SMEM, VMEM], name=name)


def test_the_help_goes_by_the_values_of_the_call():
    aligned = "wrap `start` in `pl.multiple_of(start, 128)`; every value that it took in this run"
    assert aligned in str(refusal_of(fresh("aligned"), ints(256), X))
    assert "`start` was 100 in this run" in str(refusal_of(fresh("unaligned"), ints(100), X))


def test_compiling_ahead_needs_no_arrays_and_runs_nothing():
    lowered = jax.jit(fresh("ahead")).lower(like((1,), jnp.int32), like((8, 512)))
    assert "if `start` is always a multiple of 128" in str(refusal_of(lowered.compile))
    assert _native.kernels() == []


def test_a_refused_call_consumes_no_donated_array():
    x = jnp.asarray(X)
    function = jax.jit(lambda x: x.at[:, :128].set(fresh("donor")(ints(0), x)), donate_argnums=0)
    refusal_of(function, x)
    assert_same(x, X)


def differentiated(start, x):
    function = jax.custom_vjp(lambda x: x[:, :128])
    function.defvjp(lambda x: (x[:, :128], x), lambda x, g: (jnp.tile(take(start, x), 4),))
    return jax.grad(lambda x: function(x).sum())(x)


def scanned(start, x):
    return jax.lax.scan(lambda _, at: (None, take(at, x)), None, start[None])[1]


def sharded(start, x):
    mesh, whole = jax.make_mesh((4,), ("i",)), PartitionSpec()
    mapped = jax.shard_map(take, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    return mapped(start, x)


def pipelined(start, x):
    def kernel(start_ref, x_hbm, o_hbm):
        specs = {"in_specs": [pl.BlockSpec((8, 512), lambda i: (0, 0))]}
        specs["out_specs"] = [pl.BlockSpec((8, 128), lambda i: (0, 0))]
        step = pltpu.emit_pipeline(lambda *refs: columns(start_ref, *refs), grid=(1,), **specs)
        step(x_hbm, o_hbm)

    return pl.pallas_call(kernel, like(), in_specs=[SMEM, HBM], out_specs=HBM)(start, x)


@pytest.mark.parametrize("around", [differentiated, scanned, sharded, pipelined])
def test_within_other_code(around):
    refusal_of(jax.jit(around), ints(128), X)
    (finding,) = smalti.findings()
    assert finding.locations[0].line == columns.__code__.co_firstlineno + 2


@pytest.mark.parametrize(
    "options", [{"accept": "target-refusal in columns: newer libtpu"}, {"checks": "race"}]
)
def test_it_can_be_accepted_or_turned_off(options):
    with smalti.options(**options):
        assert_same(take(ints(100), X), X[:, 100:228])
    assert smalti.findings() == []
    assert len(_native.accepted()) == ("accept" in options)


def test_a_comment_accepts_it():
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[:, ::2]  # smalti: accept target-refusal: only run on a CPU

    assert_same(pl.pallas_call(kernel, like((8, 64)))(ramp(8, 128)), ramp(8, 128)[:, ::2])


def test_on_a_newer_jax_it_is_a_warning(monkeypatch):
    monkeypatch.setattr(_native, "NEWEST_JAX_OF_RULES", "0.9.0")
    assert_same(fresh("newer")(ints(128), X), X[:, 128:256])
    (finding,) = smalti.findings()
    assert finding.severity == "warning"
    assert "may have lifted this one" in str(finding)


def test_a_table_of_kernels_against_chips(tmp_path):
    program = tmp_path / "product.py"
    program.write_text(
        "import jax, jax.numpy as jnp\n"
        "from jax.experimental import pallas as pl\n"
        "def square(x_ref, o_ref):\n"
        "    o_ref[...] = jnp.dot(x_ref[...], x_ref[...], preferred_element_type=jnp.int32)\n"
        "call = pl.pallas_call(square, jax.ShapeDtypeStruct((128, 128), jnp.int32))\n"
        "jax.jit(call).lower(jax.ShapeDtypeStruct((128, 128), jnp.int8)).compile()\n"
    )
    report = tmp_path / "report.json"
    flags = ["--strict", "--tpu", "V4, v5e", "--report", report]
    ran = subprocess.run(
        [sys.executable, "-m", "smalti", "run", *flags, program], capture_output=True, text=True
    )
    *_, heading, row, last = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert (
        heading.index("v4") == row.index("refused") < heading.index("v5e") == row.index("accepted")
    )
    assert "1 kernel, 0 calls, 1 error, 0 warnings; checked by built-in rules" in last
    assert last.endswith("the TPU compiler was not asked")
    verdicts = json.loads(report.read_text())["rule_verdicts"]
    assert [(v["tpu"], v["verdict"]) for v in verdicts] == [("v4", "refused"), ("v5e", "accepted")]


def test_a_loaded_kernel():
    kernel = smalti.load("""smalti.kernel @halves() {
      %x = smalti.input : tensor<16x128xf16> -> !smalti.ref<16x128xf16, vmem>
      %o = smalti.output : tensor<16x128xf32> -> !smalti.ref<16x128xf32, vmem>
      %c0 = arith.constant 0 : i32
      %half = smalti.load %x[%c0, %c0] : !smalti.ref<16x128xf16, vmem> -> vector<16x128xf16>
      %wide = arith.extf %half : vector<16x128xf16> to vector<16x128xf32>
      smalti.store %wide, %o[%c0, %c0] : vector<16x128xf32> -> !smalti.ref<16x128xf32, vmem>
    }""")
    assert "Invalid vector type for load" in str(refusal_of(kernel, np.ones((16, 128), np.float16)))
    assert smalti.findings()[0].locations[0].line == 5
