"""--keep-going, baselines and SARIF."""

import json
import shutil
from pathlib import Path

import jax
import pytest

import smalti
from projects import failed_tests
from sample_kernels import X, clear_row, half_written
from smalti._report import baseline, sarif
from smalti._report.report import Accepted, Finding, Location, Report
from smalti._session import session

SAMPLE = Path(__file__).parents[1] / "data" / "baseline_v1.json"
PROGRAM = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

def reads_too_soon(x_hbm, o_ref, buf, sem):
    copy = pltpu.make_async_copy(x_hbm, buf, sem)
    copy.start()
    o_ref[...] = buf[...]
    copy.wait()

def stray(o_ref):
    o_ref[...] = jnp.zeros((8, 128))
    o_ref[pl.ds(pl.program_id(0) + 8, 8)] = jnp.ones((8, 128))

def refused(o_ref):
    o_ref[...] = jnp.zeros((8, 128))
    o_ref[:, pl.ds(pl.program_id(0) * 3, 64)] = jnp.ones((8, 64))

x = jnp.ones((8, 128))
scratch = [pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA]
specs = [pl.BlockSpec(memory_space=pl.ANY)]

def test_all():
    racy = pl.pallas_call(reads_too_soon, jax.typeof(x), in_specs=specs, scratch_shapes=scratch)
    assert racy(x)[0, 0] == 1
    assert pl.pallas_call(stray, jax.typeof(x), grid=(1,))()[0, 0] == 0
    assert pl.pallas_call(refused, jax.typeof(x), grid=(2,))()[0, 3] == 1

if __name__ == "__main__":
    test_all()
    print("the end")
"""
STRAY_LINE = "    o_ref[pl.ds(pl.program_id(0) + 8, 8)] = jnp.ones((8, 128))\n"
KINDS = ["out-of-bounds", "race", "target-refusal"]


def test_keep_going_finds_each_fault_and_shows_it_once(project):
    done = project.run("--keep-going", "--sarif=out.sarif", project.write("test_it.py", PROGRAM))
    assert done.returncode == 1 and "the end" in done.stdout and "3 errors" in done.stdout
    assert [done.stdout.count(f"error[{kind}]") for kind in KINDS] == [1, 1, 1]
    results = project.json("out.sarif")["runs"][0]["results"]
    places = {r["ruleId"]: r["locations"][0]["physicalLocation"] for r in results}
    assert {kind: at["region"]["startLine"] for kind, at in places.items()} == dict(
        zip(KINDS, (14, 9, 18), strict=True)
    )
    assert {at["artifactLocation"]["uri"] for at in places.values()} == {"test_it.py"}


def test_keep_going_on_several_devices():
    mesh = jax.make_mesh((4,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    each = jax.shard_map(
        lambda x: clear_row(x, 8), mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
    )
    with smalti.options(keep_going=True):
        assert (jax.jit(each)(X) == X).all()
    assert [entry.finding.kind for entry in session.failures()] == ["out-of-bounds"]
    session.forget()


def test_what_is_written_is_the_frozen_sample(project):
    project.write("test_it.py", PROGRAM)
    done = project.pytest("--smalti-strict", "--smalti-write-baseline=known.json")
    assert done.returncode == 0 and "known.json has 3 findings" in done.stdout, done.stdout

    def without_messages(path):
        return [entry | {"message": ""} for entry in project.json(path)["known"]]

    assert without_messages("known.json") == without_messages(SAMPLE)


def test_lines_may_move_and_an_entry_that_is_gone_is_mentioned(project):
    shutil.copy(SAMPLE, "known.json")
    moved = "# A comment.\n" + PROGRAM.replace(STRAY_LINE, "").replace("[...]\n", "[...]  # Why?\n")
    project.write("test_it.py", moved.replace("\n", "\r\n"))
    done = project.run("--strict", "--baseline=known.json", "--schedules=2", "test_it.py")
    assert done.returncode == 0 and "0 errors, 0 warnings, 2 accepted" in done.stdout, done.stdout
    assert done.stdout.count("1 entry of the baseline no longer occurred") == 1
    assert "  out-of-bounds in `stray`" in done.stdout


def test_a_copy_of_a_known_line_is_a_new_finding(project):
    shutil.copy(SAMPLE, "known.json")
    project.write("test_it.py", PROGRAM.replace(STRAY_LINE, STRAY_LINE * 2))
    done = project.pytest("--smalti-baseline=known.json", "--smalti-report=report.json")
    assert failed_tests(done) == {"test_all"}
    (new,) = project.json("report.json")["findings"]
    assert (new["locations"][0]["line"], new["grid_point"]) == (15, [0])
    assert new["test"] == "test_it.py::test_all" and STRAY_LINE in new["text"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "Expecting value"),
        ('{"version": 1, "findings": []}', "not a baseline"),
        ('{"version": 2, "known": []}', "of version 2"),
        ('{"version": 1, "known": [{"kind": "race"}]}', "lacks the field 'lines'"),
        ('{"version": 1, "known": [3]}', "cannot read the baseline"),
        (
            '{"version": 1, "known": [{"kernel": "k", "kind": "race", "severity": "error", '
            '"lines": [{"file": "a.py", "text": "", "copy": 1e999}]}]}',
            "infinity",
        ),
    ],
)
def test_a_bad_baseline_is_refused_with_the_cause(tmp_path, text, why):
    (tmp_path / "known.json").write_text(text)
    with pytest.raises(ValueError, match=why):
        baseline.read(tmp_path / "known.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_that_an_editor_has_saved(tmp_path, encoding):
    (tmp_path / "known.json").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    assert baseline.read(tmp_path / "known.json") == baseline.read(SAMPLE)


def test_a_warning_is_known_only_in_its_own_kernel(tmp_path):
    half_written(X).block_until_ready()
    (finding,) = smalti.findings()
    baseline.write(tmp_path / "known.json", Report([finding]))
    assert baseline.has(tmp_path / "known.json", finding)
    assert not baseline.has(tmp_path / "known.json", Finding(**vars(finding) | {"kernel": "other"}))


def test_sarif_keeps_text_and_paths_as_they_are(tmp_path):
    at = (Location("/far away/ü#.py", 0, 0),)
    finding = Finding("race", "warning", "k", "v6e", 0, "[a](b) {0}", at)
    sarif.write(tmp_path / "out.sarif", Report(accepted=[Accepted(finding, "known")]))
    (result,) = json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]
    assert result["message"]["text"] == r"In kernel `k`: \[a\](b) {{0}}"
    assert result["locations"] == [
        {"physicalLocation": {"artifactLocation": {"uri": "file:///far%20away/%C3%BC%23.py"}}}
    ]
    assert result["suppressions"] == [{"kind": "external", "justification": "known"}]
