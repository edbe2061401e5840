"""`smalti run` and smalti.enable, in processes of their own."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest.mock import ANY

import pytest

from smalti import _cli

KERNELS = "import jax\nfrom sample_kernels import *\n"
PATH = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))
SMALTI_RUN = [sys.executable, "-m", "smalti", "run", "--report", "report.json"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", PATH)
    for name in ("XLA_FLAGS", "NO_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)


def write(source, name="program.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(source))
    return name


def execute(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def run(source, *flags):
    return execute(*SMALTI_RUN, *flags, write(source))


def report():
    return json.loads(Path("report.json").read_text())


def kinds():
    return [finding["kind"] for finding in report()["findings"]]


@pytest.mark.every_jax
def test_a_correct_program_with_its_own_jax_settings():
    done = run(
        """
        import atexit, os, sys
        assert "jax" not in sys.modules
        atexit.register(print, "leaving", file=sys.stderr)
        os.environ.update(JAX_PLATFORMS="tpu", JAX_NUMPY_RANK_PROMOTION="warn")
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import jax
        from sample_kernels import *
        os.chdir("..")
        print(jax.device_count(), jax.devices()[0].device_kind, jax.config.jax_numpy_rank_promotion)
        print(os.environ["TPU_ACCELERATOR_TYPE"], double(X)[0, 3], double(X)[0, 4])
        assert os.environ["XLA_FLAGS"] == "--xla_force_host_platform_device_count=2"
        """,
        *("--tpu", "TPU v5 lite", "--strict", "--dump", "dumps"),
    )
    assert done.stdout == "2 TPU v5 lite warn\nv5litepod-2 6.0 8.0\n", done.stderr
    assert done.stderr.splitlines() == [
        "leaving",
        "smalti: emulated TPU v5e: 1 kernel, 2 calls, 0 errors, 0 warnings; "
        "checked by built-in rules; the TPU compiler was not asked",
    ]
    assert done.returncode == 0
    kernels = [{"name": "doubler", "tpu": "v5e", "calls": 2}]
    assert report() == {"version": 1, "findings": [], "kernels": kernels, "rule_verdicts": ANY}
    assert list(Path("dumps").glob("doubler-*.mlir"))


@pytest.mark.parametrize(
    "target", [["pack/main.py"], ["-m", "pack.main"], ["-m", "pack"], ["pack"]]
)
def test_the_program_sees_what_python_would_show_it(target):
    source = """
        import sys, __main__
        print(sys.argv, __file__.rpartition("pack")[2], __name__, __package__)
        print(__import__("os").path.abspath(sys.path[0]), vars(__main__) is globals())
        sys.exit(7)
        """
    for name in ("pack/main.py", "pack/__main__.py"):
        write(source, name)
    words = [*target, "--tpu", "-m", "--", "a b"]
    expected, done = execute(sys.executable, *words), execute(*SMALTI_RUN, *words)
    assert (done.stdout, done.returncode) == (expected.stdout, 7)


@pytest.mark.parametrize("source", ["def f():\n    return 1 / 0\nf()", "def ("])
def test_the_programs_own_exception_prints_as_under_python(source):
    done = run(source)
    assert done.returncode == 1
    assert done.stderr.startswith(execute(sys.executable, "program.py").stderr)


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--strict"], 1)])
def test_no_kernels_is_a_warning(flags, status):
    done = run("pass", *flags)
    assert (done.returncode, kinds()) == (status, ["no-kernels"])
    assert done.stderr.startswith("warning[no-kernels]")
    assert "\x1b" not in done.stderr


def test_a_terminal_gets_colour():
    reader, writer = pty.openpty()
    subprocess.run([*SMALTI_RUN, write("pass")], stderr=writer, check=True)
    assert b"\x1b[" in os.read(reader, 4096)
    os.close(reader)
    os.close(writer)


@pytest.mark.every_jax
@pytest.mark.parametrize(
    ("statement", "status", "kind"),
    [
        ("print(clear_row(X, 8))", 1, "out-of-bounds"),
        ("drop_an_error(X)", 1, "out-of-bounds"),
        ("unsupported(X)", 3, "unsupported"),
        ("refused(X)", 1, "target-refusal"),
    ],
    ids=["read", "never-read", "unsupported", "refused"],
)
def test_an_error_is_shown_once_without_inner_frames(statement, status, kind):
    done = run(KERNELS + statement)
    assert (done.returncode, kinds()) == (status, [kind]), done.stderr
    assert done.stderr.count(f"error[{kind}]") == 1
    assert ("Traceback" in done.stderr) == ("drop" not in statement)
    assert "jax/_src" not in done.stderr
    assert "smalti/_" not in done.stderr
    assert "1 error, 0 warnings" in done.stderr.splitlines()[-1]


def test_a_caught_error_and_a_warning_leave_the_status_alone():
    done = run(KERNELS + "half_written(X)\ntry: print(clear_row(X, 8))\nexcept RuntimeError: pass")
    assert (done.returncode, kinds()) == (0, ["uninitialized", "out-of-bounds"])
    assert "out-of-bounds" not in done.stderr


def test_the_report_survives_a_kill():
    done = run(KERNELS + "half_written(X).block_until_ready()\nimport os\nos.kill(os.getpid(), 9)")
    assert (done.returncode, kinds()) == (-9, ["uninitialized"])
    assert report()["kernels"][0]["name"] == "half_writer"


@pytest.mark.every_jax
def test_ctrl_c_stops_a_kernel_and_the_program_can_go_on():
    source = """
        import jax, signal
        from sample_kernels import *
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job lacks it.
        try:
            endless(X).block_until_ready()
        except KeyboardInterrupt:
            print(double(X)[0, 1], flush=True)
        jax.jit(lambda x: endless(x * x + 1))(X).block_until_ready()
        """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SMALTI_RUN, write(source)], **pipes) as process:
        try:
            assert process.stdout.readline() == "spinning\n"
            process.send_signal(signal.SIGINT)
            assert [process.stdout.readline() for _ in range(2)] == ["2.0\n", "spinning\n"]
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert errors.count("interrupted in kernel `spinner`") == 2
    assert "\nKeyboardInterrupt\n" in errors
    assert errors.splitlines()[-1].startswith("smalti: emulated TPU v6e")


def test_schedules_reruns_with_each_seed_and_merges():
    source = "from smalti._base import options\nprint(options.process_options().seed)"
    done = run(source, "--schedules", "3", "--seed", "5", "--strict")
    assert (done.stdout.split(), done.returncode, kinds()) == (["5", "6", "7"], 1, ["no-kernels"])
    assert "--seed 6 repeats it" in done.stderr
    assert "0 errors, 1 warning" in done.stderr.splitlines()[-1]


def test_enable_after_jax_has_started():
    source = """
        import jax, smalti
        from sample_kernels import *
        dot = jax.jit(jnp.dot)
        x = np.full((2, 2), 257, np.float32)
        print(dot(x, x)[0, 0])
        smalti.enable(tpu="v5p", report="report.json")
        print(dot(x, x)[0, 0], jax.devices("tpu")[0].device_kind)
        drop_an_error(X)
        """
    done = execute(sys.executable, write(source))
    assert done.stdout == f"{2.0 * 257**2}\n{2.0 * 256**2} TPU v5\n"
    assert (done.returncode, kinds()) == (1, ["out-of-bounds"])
    assert done.stderr.startswith("error[out-of-bounds]")


def test_a_missing_module_is_wrong_usage():
    done = execute(*SMALTI_RUN, "-m", "no.such")
    assert done.returncode == 2
    assert "no module named 'no.such'" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required"),
        (["run"], "give a script"),
        (["run", "missing.py"], "cannot open 'missing.py'"),
        (["run", "--tpu", "v9", "program.py"], "no TPU called 'v9'"),
        (["run", "--devices", "0", "program.py"], "devices must be"),
        (["run", "--schedules", "0", "program.py"], "schedules must be"),
        (["run", "--stri", "program.py"], "unrecognized"),
        (["run", "--report", "program.py/report.json", "program.py"], "cannot write"),
    ],
)
def test_wrong_usage_exits_with_2(words, message, capsys):
    write("raise AssertionError")
    with pytest.raises(SystemExit) as raised:
        _cli.main(words)
    assert raised.value.code == 2
    assert message in capsys.readouterr().err
