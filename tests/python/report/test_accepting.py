"""Accepting a known finding, by comment and by option."""

import importlib.util
import textwrap

import jax
import numpy as np
import pytest

import smalti
from sample_kernels import X, clear_row, half_written, line_of
from smalti._report.report import Report

pytestmark = pytest.mark.every_jax

PADDED = """\
import jax
from jax.experimental import pallas as pl

def kernel(x_ref, o_ref):
    ABOVE
    o_ref[:4] = x_ref[:4] + o_ref[4:]  BESIDE
    o_ref[4:] = x_ref[4:]

def run(x):
    return pl.pallas_call(kernel, x)(x)  CALL
"""


def accepted():
    smalti.findings()
    return [(each.finding.kind, each.reason) for each in Report.so_far().accepted]


@pytest.fixture
def run_with(tmp_path):
    def run(encoding="utf-8", newline="\n", **comments):
        text = textwrap.dedent(PADDED)
        for place in ("above", "beside", "call"):
            text = text.replace(place.upper(), comments.get(place, ""))
        path = tmp_path / "padded kernel.py"
        path.write_text(text, encoding=encoding, newline=newline)
        spec = importlib.util.spec_from_file_location("padded", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        jax.clear_caches()
        np.testing.assert_array_equal(module.run(X)[4:], X[4:])
        return smalti.findings()

    return run


@pytest.mark.parametrize("place", ["above", "beside", "call"])
def test_a_comment_accepts(run_with, place):
    comment = "# smalti: accept uninitialized: rows 0:4 are padding"
    assert run_with("utf-8-sig", "\r\n", **{place: comment}) == []
    assert accepted() == [("uninitialized", "rows 0:4 are padding")]


def test_the_kind_may_have_any_letter_case(run_with):
    assert run_with(beside="# smalti: accept Uninitialized: by comment") == []
    with smalti.options(accept=["UNINITIALIZED in kernel: by option"]):
        assert run_with() == []
    assert {kind for kind, _ in accepted()} == {"uninitialized"}


@pytest.mark.parametrize(
    ("comment", "hinted"),
    [
        ("# smalti: accept race: another kind", False),
        ('; "smalti: accept uninitialized: not a comment"', False),
        ("# smalti: accept uninitialized", True),
        ("# smalti: accept uninitialized:  ", True),
    ],
)
def test_a_comment_needs_the_kind_and_a_reason(run_with, comment, hinted):
    (finding,) = run_with(beside=comment)
    assert ("needs a colon and a reason" in str(finding)) == hinted
    assert accepted() == []


@pytest.mark.parametrize(
    "where", ["in row_clearer", "in row_*", f"at python/sample_kernels.py:{line_of('stray store')}"]
)
def test_an_accepted_error_lets_the_kernel_finish(where):
    with smalti.options(accept=f"out-of-bounds {where}: the row is a dummy"):
        np.testing.assert_array_equal(clear_row(X, 8), X)
    assert smalti.findings() == []
    assert accepted() == [("out-of-bounds", "the row is a dummy")]


def test_an_option_accepts_nothing_else():
    elsewhere = [
        "uninitialized in row_clearer: another kernel",
        "race in half_writer: another kind",
        "uninitialized at sample_kernels.py:1: another line",
        f"out-of-bounds at kernels.py:{line_of('stray store')}: only part of the file's name",
    ]
    with smalti.options(accept=elsewhere):
        half_written(X).block_until_ready()
        with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
            clear_row(X, 8).block_until_ready()
    assert [finding.kind for finding in smalti.findings()] == ["uninitialized", "out-of-bounds"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("race in f", "KIND in KERNEL: REASON"),
        ("race: everywhere", "KIND in KERNEL: REASON"),
        ("races in f: why", "no kind of finding called 'races'"),
        ("deadlock in f: why", "cannot be accepted"),
        ("race at f.py: why", "'f.py' is not FILE:LINE"),
    ],
)
def test_a_malformed_acceptance_is_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint), smalti.options(accept=text):
        pass
