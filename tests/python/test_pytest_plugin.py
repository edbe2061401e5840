import json
from pathlib import Path

import pytest

SUITE = """
import jax, pytest, smalti
from sample_kernels import *

def test_never_reads_the_error():
    drop_an_error(X)

def test_starts_clean():
    assert smalti.findings() == []
    jax.effects_barrier()
    assert jax.device_count() == 2
    assert double(X)[0, 1] == 2

def test_reads_the_error():
    clear_row(X, 8).block_until_ready()

def test_catches_the_error():
    with pytest.raises(jax.errors.JaxRuntimeError):
        clear_row(X, 8).block_until_ready()
    assert [finding.kind for finding in smalti.findings()] == ["out-of-bounds"]

def test_warns():
    half_written(X)
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    return lambda *flags: pytester.runpytest_subprocess("-p", "no:hypothesispytest", *flags)


def failed(result):
    return {line.split("::")[1].split()[0] for line in result.outlines if line.startswith("FAILED")}


@pytest.mark.parametrize(
    ("flags", "also_failed"), [([], set()), (["-n2", "--smalti-strict"], {"test_warns"})]
)
def test_an_error_fails_only_its_own_test(pytester, run, flags, also_failed):
    pytester.makepyfile(SUITE)
    pytester.makeconftest("import jax\nassert jax.devices()[0].device_kind == 'TPU v5 lite'")
    result = run("--smalti=v5e", "--smalti-devices=2", "--smalti-report=report.json", *flags)
    assert failed(result) == {"test_never_reads_the_error", "test_reads_the_error"} | also_failed
    result.assert_outcomes(failed=2 + len(also_failed), passed=3 - len(also_failed))
    result.stdout.fnmatch_lines(
        ["warning?uninitialized?*", "*v5e: 3 kernels, 5 calls, 1 error, 1 warning*"]
    )
    report = json.loads((pytester.path / "report.json").read_text())
    assert sorted(f["kind"] for f in report["findings"]) == ["out-of-bounds", "uninitialized"]


def test_an_error_outside_any_test_fails_the_run_but_no_test(pytester, run):
    pytester.makepyfile("from sample_kernels import *\ndrop_an_error(X)\ndef test_a(): pass")
    result = run("--smalti=v6e")
    result.assert_outcomes(passed=1)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["error?out-of-bounds?*"])


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--smalti-strict"], 1)])
def test_no_kernels_is_a_warning(pytester, run, flags, status):
    pytester.makepyfile("def test_a(): pass")
    result = run("--smalti=v6e", *flags)
    assert result.ret == status
    result.stdout.fnmatch_lines(["warning?no-kernels?*"])


def test_it_is_inactive_without_its_flag(pytester, run):
    pytester.makepyfile("import jax\ndef test_a(): assert jax.devices('cpu')[0].platform == 'cpu'")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_PLATFORMS", "cpu")
        result = run()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= smalti =*")


def test_it_says_when_its_other_options_do_nothing(pytester, run):
    pytester.makepyfile("def test_a(): pass")
    result = run("-q", "--smalti-strict")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["smalti: off, so --smalti-strict did nothing*"])


def test_a_bad_option_is_wrong_usage(run):
    result = run("--smalti=v9")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no TPU called 'v9'*"])


def test_no_setting_of_jax_changes_during_the_first_test(pytester, run):
    pytester.makepyfile("""
        import jax

        def test_first():
            before = dict(jax.config.values)
            assert jax.device_count() == 3
            assert jax.config.values == before
    """)
    run("--smalti=v6e", "--smalti-devices=3", "--smalti-checks=ALL").assert_outcomes(passed=1)


MARKED = """
import unittest, jax, pytest, smalti
from sample_kernels import *
from smalti._base.options import current_options

pytestmark = pytest.mark.smalti(accept="uninitialized in half_writer: known", numerics="exact")
seeds = []

@pytest.mark.smalti(accept="out-of-bounds in row_clearer: known", numerics="Rough", strict=True)
def test_own_options():
    assert current_options().numerics == "rough"
    half_written(X), clear_row(X, 8).block_until_ready()

def test_the_next_has_none_of_them():
    clear_row(X, 8).block_until_ready()

@pytest.mark.smalti(tpu="v4")
def test_bad_option(): pass

class Case(unittest.TestCase):
    @pytest.mark.smalti(schedules=4, seed=5)
    def test_schedules(self):
        seeds.append(current_options().seed)
        clear_row(X, 8 if seeds[-1] == 7 else 0).block_until_ready()

def test_no_kernel_runs_once():
    seeds.append(None)

def test_seeds():
    assert seeds == [5, 6, 7, None]
"""


def test_markers_and_schedules(pytester, run):
    pytester.makepyfile(MARKED)
    result = run("--smalti=v6e", "--smalti-schedules=2", "--strict-markers")
    result.assert_outcomes(passed=3, failed=2, errors=1)
    result.stdout.fnmatch_lines(["pytest.mark.smalti: it takes *, not tpu", "*--smalti-seed=7*"])


def test_each_finding_is_shown_once_or_named_as_caught(pytester, run, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    pytester.makepyfile(SUITE.replace("def test_reads_the_error", "def reads_the_error"))
    output = run("--smalti=v6e", "--smalti-devices=2", "--smalti-strict", "-rN").stdout.str()
    assert output.count("warning[uninitialized]") == output.count("error[out-of-bounds]") == 1
    output = run("--smalti=v6e", "-k", "catches").stdout.str()
    assert "::test_catches_the_error caught an error in kernel `row_clearer`" in output
