"""`smalti compile`, `pytest --smalti-compile` and the export's tools, in processes of their own."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import pytest
from compiler_support import with_libtpu, with_stand_in
from test_cache_and_child import ALIGNED, COLUMNS

import smalti
from kernel_support import like
from smalti import _cli
from smalti._libtpu import tpu_compiler
from smalti._report.report import Report

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
COMPILE = ["-m", "smalti", "compile", "--report", "report.json"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [str(HERE), str(HERE.parent), os.getenv("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, folders)))
    monkeypatch.delenv("XLA_FLAGS", raising=False)


def write(name, source):
    Path(name).write_text(textwrap.dedent(source))
    return name


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def table_of(text):
    """The cells from the table's heading on, and the last line."""
    *lines, last = text[re.search(r"^kernel +at ", text, re.MULTILINE).start() :].splitlines()
    return [re.split(r"  +", line) for line in lines], last


def test_a_program_on_two_chips(compiler):
    write("program.py", "import refused_kernels\nrefused_kernels.int8_matmul(faulty=True)")
    done = python(*COMPILE, "--tpu", "v4,V5E", "-m", "program")
    assert done.returncode == 1
    (heading, row), last = table_of(done.stderr)
    assert heading == ["kernel", "at", "v4 (VMEM)", "v5e (VMEM)"]
    assert re.fullmatch(
        r"kernel,refused_kernels.py:\d+,refused,accepted, 0.\d\d of 16 MiB", ",".join(row)
    )
    assert last == (
        "smalti: emulated TPU v4, v5e: 1 kernel, 1 call, 1 error, 0 warnings; "
        "TPU compiler: 1 accepted, 1 refused"
    )
    assert "xir." not in done.stderr
    report = json.loads(Path("report.json").read_text())
    assert [(f["kind"], f["tpu"]) for f in report["findings"]] == [("target-refusal", "v4")]
    assert report["kernels"] == [{"name": "kernel", "tpu": "v5e", "calls": 1}]
    assert [v["verdict"] for v in report["verdicts"]] == ["refused", "accepted"]


def test_kernel_files(compiler):
    files = write("typo.mlir", ALIGNED.replace("%part,", "%prat,")), write("bad.mlir", COLUMNS)
    good = write("good.mlir", ALIGNED)
    done = python(*COMPILE, "--tpu", "v6e,7x", *files, good)
    assert done.returncode == 1
    assert "typo.mlir:8:16: use of undeclared" in done.stderr
    assert "bad.mlir:7:11: refused here" in done.stderr
    (_, refused, accepted), _ = table_of(done.stderr)
    assert refused == ["columns", "bad.mlir:1", "refused", "refused"]
    assert accepted[:3] == ["columns", "good.mlir:1", "accepted, 0.02 of 32 MiB"]
    # Its verdict is in the cache, and this process has no other use for libtpu.
    check = f"import smalti._cli as cli; assert cli.main(['compile', {good!r}]) == 0; "
    done = python("-c", check + "assert 'libtpu' not in open('/proc/self/maps').read()")
    assert done.returncode == 0, done.stderr


def test_pytest(compiler):
    suite = """
        import refused_kernels

        def test_refused():
            refused_kernels.unaligned_lane_offset(faulty=True)

        def test_accepted():
            refused_kernels.unaligned_lane_offset(faulty=False)
    """
    done = python("-m", "pytest", "--smalti-compile", write("test_suite.py", suite))
    assert "FAILED test_suite.py::test_refused" in done.stdout
    assert "1 failed, 1 passed" in done.stdout
    assert "1 refused, 1 accepted, 0.02 of 32 MiB" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "--tpu", "v6e,8t", "k.mlir"], "libtpu does not compile for TPU 8t"),
        (["compile", "--tpu", "v6e,", "k.mlir"], "there is no TPU called ''"),
        (["compile", "--compile-timeout", "0", "k.mlir"], "must be from 1"),
        (["compile", "k.mlir", "--strict"], "options go before the files"),
        (["compile", "k.mlir", "absent.mlir"], "cannot open 'absent.mlir'"),
        (["run", "k.mlir"], "use smalti.load"),
    ],
)
def test_wrong_usage(compiler, capsys, arguments, message):
    write("k.mlir", ALIGNED)
    with pytest.raises(SystemExit, match="2"):
        _cli.main(arguments)
    assert message in capsys.readouterr().err


def test_without_libtpu_it_says_how_to_get_it(capsys, monkeypatch):
    monkeypatch.setattr(tpu_compiler, "libtpu_version", lambda: None)
    with pytest.raises(SystemExit, match="2"):
        _cli.main(["compile", write("k.mlir", ALIGNED)])
    assert "pip install 'jax[tpu]'" in capsys.readouterr().err


def test_no_child_outlives_a_killed_command(compiler):
    program = """
        import os, signal, time
        from sample_kernels import X, double
        from smalti._libtpu import tpu_compiler

        double(X)
        tpu_compiler._child.process.send_signal(signal.SIGSTOP)  # So it cannot notice by itself.
        print(os.getpid(), tpu_compiler._child.process.pid, flush=True)
        time.sleep(300)
    """
    command = [sys.executable, *COMPILE, "--tpu", "v6e,v5e", write("program.py", program)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as driver:
        children = [os.pidfd_open(int(pid)) for pid in driver.stdout.readline().split()]
        driver.send_signal(signal.SIGKILL)
    assert len(children) == 2
    for child in children:
        assert select.select([child], [], [], 60)[0]
        os.close(child)


@with_libtpu
def test_an_export_compiles_where_there_is_no_smalti(compiler):
    kernel = smalti.load(ROOT / "examples" / "attention.mlir")
    exported = jax.export.export(kernel, platforms=["tpu"])(*[like((512, 128))] * 3)
    Path("attention.jax").write_bytes(exported.serialize())
    program = """
        import runpy, sys
        runpy.run_path(sys.argv[1])["unshare_network"]()
        sys.modules["smalti"] = None

        import jax
        from jax.experimental import topologies

        exported = jax.export.deserialize(bytearray(open("attention.jax", "rb").read()))
        chip = topologies.get_topology_desc("v6e:1x1", "tpu", chips_per_host_bounds=(1, 1, 1))
        there = jax.NamedSharding(jax.sharding.Mesh(chip.devices, ("d",)), jax.P())
        shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there) for a in exported.in_avals]
        assert "used_scoped_memory" in jax.jit(exported.call).lower(*shapes).compile().as_text()
    """
    confinement = Path(smalti.__file__).parent / "_base" / "linux.py"
    command = [sys.executable, write("program.py", program), confinement]
    subprocess.run(command, env=tpu_compiler._environment(), check=True, timeout=300)


REAL_KERNELS = """
    import jax.numpy as jnp
    from jax.experimental.pallas.ops.tpu import flash_attention, megablox, paged_attention
    from kernel_support import BF16, F32, ints, ramp, sample

    q, k, v = (sample((1, 1, 256, 128), BF16, seed) for seed in range(3))
    flash_attention.flash_attention(q, k, v, causal=True)
    megablox.gmm(q[0, 0], sample((2, 128, 128), BF16), ints(100, 156), F32)
    pages, table = sample((1, 4, 16, 128), BF16), ramp(2, 2, dtype=jnp.int32)
    paged_attention.paged_attention(
        sample((2, 8, 128), BF16), pages, pages, ints(20, 32), table, pages_per_compute_block=1
    )
"""


def round_trip(flag, program):
    return python(ROOT / "bench" / "round_trip.py", flag, write("program.py", program))


@pytest.mark.every_jax
def test_the_round_trip_of_real_kernels_is_stable_and_keeps_their_bits():
    done = round_trip("--no-compiler", REAL_KERNELS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" | stable yes | results identical | ok\n") == 3


@with_libtpu
def test_the_round_trip_of_real_kernels_costs_no_vmem_and_no_bundles(compiler):
    done = round_trip("--schedule", REAL_KERNELS)
    assert done.returncode == 0, done.stdout + done.stderr
    row = r"stable yes \| results identical \| vmem \d+ -> \d+ \| bundles \d+ -> \d+ .* ok"
    assert len(re.findall(row, done.stdout)) == 3


@with_stand_in
def test_the_round_trip_asks_the_compiler_about_both_modules(compiler):
    done = round_trip("--schedule", "from sample_kernels import X, double\ndouble(X)")
    row = "stable yes | results identical | vmem 8192 -> 8192 | bundles 1 -> 1 (+0.0%) | ok"
    assert (done.returncode, done.stdout) == (0, f"doubler | {row}\n"), done.stderr


@with_stand_in
def test_a_profile_from_the_compilers_schedule(compiler):
    program = "import refused_kernels\nrefused_kernels.int8_matmul(faulty=False)"
    flags = ["--tpu=v5e", "--compiler", "--report=report.json"]
    done = python("-m", "smalti", "profile", *flags, write("program.py", program))
    assert done.returncode == 0, done.stderr
    assert done.stderr.endswith("the TPU compiler was asked for its schedules\n")
    (seconds,) = Report.read(Path("report.json")).predicted_seconds.values()
    assert seconds == pytest.approx(100_000 / 1.5e9, rel=0.1)  # The stand-in's bundles.


def test_the_round_trip_notices_an_export_that_changes_a_kernel():
    program = """
        from sample_kernels import X, double
        from smalti import _native

        double(X)
        export = _native.export_mosaic
        _native.export_mosaic = lambda text, *more: export(text.replace("mulf", "addf"), *more)
    """
    done = round_trip("--no-compiler", program)
    assert (done.returncode, done.stdout) == (1, "doubler | stable NO | results DIFFER | FAILED\n")


def test_the_report_with_verdicts_is_frozen():
    sample = HERE.parent / "data" / "report_v1_verdicts.json"
    report = Report.read(sample)
    assert report.verdicts[0].location == smalti.Location("scale.py", 21, 10)
    report.write(Path("report.json"))
    assert Path("report.json").read_text() == sample.read_text()
