"""What libtpu says of kernels, and how that reaches the user."""

import base64
import dataclasses
import functools
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import refused_kernels
from compiler_support import with_both, with_libtpu, with_stand_in
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from refused_kernels import copy_in_blocks

import smalti
from kernel_support import DMA, HBM, SMEM, VMEM, assert_same, like
from pod_support import barrier_id, beside, meet, on_each, passed_on, tiles
from sample_kernels import X, double, line_of, unsupported
from smalti import _native
from smalti._jax_compat import mosaic
from smalti._libtpu import compiler_errors, tpu_compiler
from smalti._report.report import Report

EXAMPLES = Path(__file__).parents[3] / "examples"
MIB = 2**20
marked = functools.partial(line_of, file=refused_kernels.__file__)


def verdicts():
    return Report.so_far().verdicts


@pytest.mark.parametrize(
    ("case", "tpu", "reason"),
    [
        ("block_width_not_lane_multiple", "v6e", "JAX cannot lower"),
        ("masked_vector_load", "v6e", "JAX cannot lower"),
        ("scalar_store_to_vmem", "v6e", "JAX cannot lower"),
        ("int8_matmul", "v4", "kernel: Unsupported matmul RHS type on target: vector<128x128xi8>$"),
        ("unaligned_lane_offset", "v6e", "kernel: cannot statically prove .* multiple of 128$"),
    ],
)
def test_a_refusal_cites_its_line_and_the_repair_is_accepted(compiling, case, tpu, reason):
    run = getattr(refused_kernels, case)
    with compiling(tpu):
        np.testing.assert_array_equal(*run(faulty=False))
        assert not smalti.findings()
        with pytest.raises((ValueError, NotImplementedError, jax.errors.JaxRuntimeError)):
            run(faulty=True)
    (finding,) = smalti.findings()
    assert (finding.kind, finding.severity, finding.tpu) == ("target-refusal", "error", tpu)
    assert re.search(reason, finding.message)
    assert (finding.locations[0].file, finding.locations[0].line) == (
        refused_kernels.__file__,
        marked(case),
    )
    assert [verdict.verdict for verdict in verdicts()] == ["accepted", "refused"]


@with_libtpu
@pytest.mark.parametrize(
    ("case", "tpu", "reason"),
    [
        ("boolean_mask_gains_axis", "7x", "the compiler for TPU 7x refuses"),
        ("gather_too_wide", "v6e", "Multiple source vregs along gather dimension$"),
    ],
)
def test_libtpus_other_refusals(compiling, case, tpu, reason):
    test_a_refusal_cites_its_line_and_the_repair_is_accepted(compiling, case, tpu, reason)


@pytest.mark.every_jax
def test_the_verdict_is_the_chips(compiling):
    with compiling("v5e"):
        np.testing.assert_array_equal(*refused_kernels.int8_matmul(faulty=True))
    with compiling("v4"), pytest.raises(jax.errors.JaxRuntimeError, match="int8_matmul"):
        refused_kernels.int8_matmul(faulty=True)
    places = [(at.line, at.column) for at in smalti.findings()[0].locations]
    assert places == [(marked("int8_matmul"), 26), (marked("call of int8_matmul"), 12)]


@pytest.mark.parametrize(
    ("compiler", "tpu"),
    [("stand-in", "v6e"), *(("libtpu", tpu) for tpu in tpu_compiler.known_chips())],
    indirect=["compiler"],
)
def test_each_chip_has_the_limit_that_smalti_states(compiling, tpu):
    with compiling(tpu):
        copy_in_blocks(256).compile()
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED.*memory-limit"):
            copy_in_blocks(2560).compile()
    fits, too_big = verdicts()
    assert (fits.verdict, fits.vmem_bytes) == ("accepted", 4 * MIB)
    assert (too_big.verdict, too_big.vmem_limit_bytes) == ("refused", fits.vmem_limit_bytes)
    assert smalti.findings()[0].locations[0].line == marked("copier")


def test_each_way_to_raise_the_limit(compiling, monkeypatch):
    with compiling():
        with pytest.raises(jax.errors.JaxRuntimeError, match="needs 40 MiB of VMEM, and its limit"):
            copy_in_blocks(2560).compile()
        params = pltpu.CompilerParams(vmem_limit_bytes=41 * MIB)
        copy_in_blocks(2560, compiler_params=params).compile()
        copy_in_blocks(2560).compile({"xla_tpu_scoped_vmem_limit_kib": 42 * 1024})
        monkeypatch.setenv("LIBTPU_INIT_ARGS", f"--xla_tpu_scoped_vmem_limit_kib={43 * 1024}")
        copy_in_blocks(2560).compile()
    assert [(v.vmem_bytes / MIB, v.vmem_limit_bytes / MIB) for v in verdicts()] == [
        (40, limit) for limit in (32, 41, 42, 43)
    ]


def test_smem_is_a_memory_limit_too(compiling):
    def first(table_ref, o_ref):
        o_ref[0] = table_ref[0]

    call = pl.pallas_call(first, like((1,)), in_specs=[SMEM], out_specs=SMEM)
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match=r"2 MiB of SMEM.* has 1 MiB"):
        call(np.zeros(2**19, np.float32))
    assert [finding.kind for finding in smalti.findings()] == ["memory-limit"]


@pytest.mark.parametrize(
    ("compiler", "tpu"),
    [("stand-in", "v6e"), ("libtpu", "v5e"), ("libtpu", "v6e"), ("libtpu", "7x")],
    indirect=["compiler"],
)
@pytest.mark.parametrize("example", ["matmul", "attention", "dma_pipeline"])
def test_the_examples_are_accepted(compiling, example, tpu):
    shapes = {
        "matmul": [like((512, 1024), jnp.bfloat16), like((1024, 768), jnp.bfloat16)],
        "attention": [like((512, 128))] * 3,
        "dma_pipeline": [like((8, 256, 128))],
    }
    with compiling(tpu):
        smalti.load(EXAMPLES / f"{example}.mlir").lower(*shapes[example]).compile()
    (verdict,) = verdicts()
    assert (verdict.kernel, verdict.verdict) == (example, "accepted")
    assert 0 < verdict.vmem_bytes < 2 * MIB


def test_a_kernel_that_smalti_cannot_run_still_has_a_verdict(compiling, monkeypatch):
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match="target-refusal"):
        unsupported(X)
    finding = _native.make_finding("unsupported", True, "doubler", "a later op", [], "")
    monkeypatch.setattr(_native, "import_mosaic", lambda *_: finding)
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match="a later op"):
        double(X)
    assert [verdict.verdict for verdict in verdicts()] == ["refused", "accepted"]


def on_every_device(call):
    mesh = jax.sharding.Mesh(jax.devices(), ("d",))
    each = jax.shard_map(
        call, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"), check_vma=False
    )
    return jax.jit(each).lower(like((32, 128)))


@pytest.mark.parametrize("tpu", ["v5p", "v6e", "7x"])
@with_libtpu
def test_a_kernel_that_communicates_is_judged_for_a_slice(compiling, emulate, tpu):
    def sender(x_ref, o_ref, sent, received):
        partner = (jax.lax.axis_index("d") ^ 1,)
        barrier = pltpu.get_barrier_semaphore()
        pl.semaphore_signal(barrier, device_id=partner)
        pl.semaphore_wait(barrier)
        pltpu.async_remote_copy(x_ref, o_ref, sent, received, partner).wait()

    def splitter(x_ref, o_ref, sent, received):
        part = pl.ds(jax.lax.axis_index("d") * 3, 64)
        pltpu.async_remote_copy(x_ref.at[:, part], o_ref.at[:, part], sent, received, (0,)).wait()

    params = pltpu.CompilerParams(collective_id=0)
    with emulate(tpu), compiling(tpu=tpu):
        call = pl.pallas_call(sender, like(), scratch_shapes=[DMA, DMA], compiler_params=params)
        on_every_device(call).compile()
        with pytest.raises(jax.errors.JaxRuntimeError, match="target-refusal"):
            on_every_device(pl.pallas_call(splitter, like(), scratch_shapes=[DMA, DMA])).compile()
    assert [verdict.verdict for verdict in verdicts()] == ["accepted", "refused"]


@with_stand_in
@pytest.mark.parametrize(
    ("tpu", "communicates", "told"),
    [
        ("v6e", False, "v6e:1x1 {'chips_per_host_bounds': (1, 1, 1)}, 1 devices"),
        ("v6e", True, "v6e:2x2 {}, 4 devices"),
        ("v5p", True, "v5:2x2x1 {'chip_config_name': 'megacore'}, 4 devices"),
    ],
)
def test_the_compiler_is_told_the_slice_and_its_own_options(compiling, tpu, communicates, told):
    def echoes(x_ref, o_ref):
        if communicates:
            pl.semaphore_wait(pltpu.get_barrier_semaphore())
        o_ref[...] = x_ref[...]

    options = {"xla_cpu_enable_fast_math": False, "xla_tpu_scoped_vmem_limit_kib": 99}
    told += ", {'xla_tpu_scoped_vmem_limit_kib': 99}"
    with compiling(tpu), pytest.raises(jax.errors.JaxRuntimeError, match=re.escape(told)):
        call = pl.pallas_call(echoes, like(), **barrier_id() if communicates else {})
        on_every_device(call).compile(options)


@pytest.mark.parametrize(
    ("tpu", "devices", "name"),
    [
        ("v6e", 1, "v6e:1x1"),
        ("v6e", 3, "v6e:2x2"),
        ("v5e", 256, "v5e:16x16"),
        ("v4", 1, "v4:2x2x1"),
        ("v5p", 16, "v5:2x2x4"),
        ("7x", 2, "tpu7x:1x1x1"),
        ("7x", 8, "tpu7x:2x2x1"),
    ],
)
def test_the_slice_is_the_smallest_that_has_the_devices(tpu, devices, name):
    assert tpu_compiler.topology(tpu, devices)[0] == name


@with_both
def test_a_kernel_that_communicates_is_exported(compiling, tmp_path):
    def shift(x_ref, o_ref, sent, received):
        meet(beside(-1))
        pltpu.async_remote_copy(x_ref, o_ref, sent, received, beside(1)).wait()

    with smalti.options(dump=tmp_path / "dump"):
        call = pl.pallas_call(shift, like(), scratch_shapes=[DMA, DMA], **barrier_id())
        on_each(call).lower(tiles())
    (file,) = (tmp_path / "dump").iterdir()
    with compiling():
        assert_same(on_each(smalti.load(file))(tiles()), passed_on(tiles()))
    assert [verdict.verdict for verdict in verdicts()] == ["accepted"]


@with_both
def test_a_semaphore_between_kernels_gets_no_false_refusal(compiling):
    semaphore = pl.BlockSpec(memory_space=pltpu.SEMAPHORE)

    def start(x_ref, o_ref, done):
        pltpu.make_async_copy(x_ref, o_ref, done).start()

    def finish(x_ref, o_ref, done, _):
        pltpu.make_async_copy(x_ref, o_ref, done).wait()

    starter = pl.pallas_call(start, (like(), DMA(())), in_specs=[HBM], out_specs=(HBM, semaphore))
    finisher = pl.pallas_call(finish, like(), in_specs=[HBM, HBM, semaphore], out_specs=HBM)
    done = jax.ShapeDtypeStruct((), jax.eval_shape(starter, X)[1].dtype)
    for call, operands in [(starter, [X]), (finisher, [X, X, done])]:
        with compiling():
            jax.jit(call).lower(*operands).compile()
    assert {v.kernel: v.verdict for v in verdicts()} == {"start": "accepted", "finish": "accepted"}


@with_both
def test_arrays_on_the_host_are_compiled_as_such(compiling):
    def copy(x_ref, o_ref, done):
        pltpu.async_copy(x_ref, o_ref, done).wait()

    host = pl.BlockSpec(memory_space=pl.HOST)
    result = pl.MemoryRef(jax.typeof(X), pl.HOST)
    fetch = pl.pallas_call(copy, like(), in_specs=[host], out_specs=HBM, scratch_shapes=[DMA])
    spill = pl.pallas_call(copy, result, in_specs=[HBM], out_specs=host, scratch_shapes=[DMA])
    with compiling():
        jax.jit(lambda x: fetch(jax.device_put(x, jax.memory.Space.Host))).lower(X).compile()
        jax.jit(spill).lower(X).compile()
    assert [verdict.verdict for verdict in verdicts()] == ["accepted"] * 2


@with_both
def test_odd_signatures_are_accepted(compiling):
    def no_operand(o_ref):
        o_ref[...] = jnp.ones_like(o_ref)

    def odd_types(flags_ref, x_ref, o_ref):
        o_ref[...] = jnp.where(flags_ref[...], x_ref[...], 0)

    with compiling():
        assert pl.pallas_call(no_operand, like())().sum() == 1024
        call = pl.pallas_call(
            odd_types, like(dtype=jnp.uint32), grid=(jnp.int32(1),), in_specs=[VMEM] * 2
        )
        assert call(X < 4, X.astype(np.uint32)).sum() == 6
    assert [verdict.verdict for verdict in verdicts()] == ["accepted"] * 2


def test_a_libtpu_older_than_the_module_gives_no_verdict(compiling, monkeypatch):
    ask = tpu_compiler.ask

    def ask_with_a_later_version(question, seconds):
        config = question.call.config()
        text = mosaic.mosaic_text(base64.b64decode(config["custom_call_config"]["body"]))
        text = re.sub(r"stable_mosaic.version = \d+", "stable_mosaic.version = 999", text)
        config["custom_call_config"]["body"] = base64.b64encode(text.encode()).decode()
        call = dataclasses.replace(question.call, backend_config=json.dumps(config))
        return ask(dataclasses.replace(question, call=call), seconds)

    monkeypatch.setattr(tpu_compiler, "ask", ask_with_a_later_version)
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match="too old for JAX"):
        double(X)
    assert [verdict.verdict for verdict in verdicts()] == ["not-asked"]


def test_an_odd_file_name_survives_the_compilers_quoting():
    location = r'loc("neg:"("neg"("f"("/a \22b\22 (at )\\/caf\C3\A9.py":3:4 to 5:6))))'
    refusal = compiler_errors.read(f"INTERNAL: no\n\nat location: {location}\n\nThe MLIR op")
    assert (refusal.reason, refusal.locations) == ("no", (('/a "b" (at )\\/café.py', 3, 5, 5, 7),))
