"""Enables Smalti in the test process, as four v6e devices.

Each test starts with no findings, and fails if it leaves an error that it never saw. To expect one:

    with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
        jax.block_until_ready(kernel(x))
    (finding,) = smalti.findings()

jaxlib's verifier checks the export of every kernel that is lowered, here and in child processes.
"""

import contextlib
import os
from pathlib import Path

import hypothesis
import pytest

import mosaic_verifier
from projects import Project
from smalti import _native
from smalti._base.options import Options, current_options, override_options
from smalti._session import session

hypothesis.settings.register_profile(
    "smalti",
    database=None,
    deadline=None,
    derandomize=True,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("smalti")

session.start(Options().updated(tpu="v6e", devices=4, plain_children=True), report_at_exit=False)

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.getenv("PYTHONPATH"), str(Path(mosaic_verifier.__file__).parent)])
)


@pytest.fixture(autouse=True)
def _no_findings_carry_over():
    yield
    session.settle()
    unseen = [entry.finding.render(False) for entry in _native.entries() if entry.unseen]
    session.forget()
    if unseen:
        pytest.fail("\n".join(unseen), pytrace=False)


@pytest.fixture
def emulate():
    """`with emulate("v4"):` changes the chip. Make any mesh within the block."""

    @contextlib.contextmanager
    def as_chip(tpu):
        with override_options(current_options().updated(tpu=tpu)):
            yield

    return as_chip


@pytest.fixture
def without_rules():
    """For a test of the interpreter whose kernel the TPU compiler would refuse."""
    with override_options(current_options().without_check("target-refusal")):
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)
