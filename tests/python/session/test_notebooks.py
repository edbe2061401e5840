"""Smalti in a real IPython kernel."""

import os
import sys

import pytest
from jupyter_client.manager import KernelManager

import smalti

SETUP = """\
import smalti
smalti.enable(tpu="v6e")
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
"""
WARNS = """\
def half(x_ref, o_ref):
    o_ref[:8] = x_ref[:8] + o_ref[8:]  # <b>unwritten</b>
x = jnp.ones((16, 128))
call = pl.pallas_call(half, jax.typeof(x))
"""


@pytest.fixture
def run_cell(tmp_path):
    manager = KernelManager(
        transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "c.json")
    )
    manager.start_kernel(
        cwd=str(tmp_path), env=os.environ | {"PATH": os.path.dirname(sys.executable)}
    )
    client = manager.blocking_client()
    client.start_channels()
    client.wait_for_ready(timeout=120)

    def run(code):
        """What it has printed or raised, and its result as HTML."""
        text, html = [], []

        def collect(message):
            content = message["content"]
            text.append(content.get("text", "") + content.get("evalue", ""))
            html.append(content.get("data", {}).get("text/html", ""))

        client.execute_interactive(code, output_hook=collect, timeout=120)
        return "".join(text), "".join(html)

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_cells_are_shown_warnings_come_again_and_results_are_tables(run_cell):
    assert run_cell(SETUP + WARNS) == ("", "")
    for _ in range(2):
        text, _ = run_cell("for _ in range(3): call(x).block_until_ready()")
        assert text.count("warning[uninitialized]") == 1
        assert "| " + WARNS.splitlines()[1] in text
    _, html = run_cell("smalti.findings()")
    assert "<table>" in html
    assert "&lt;b&gt;unwritten" in html
    assert "in kernels</th>" in run_cell("smalti.predict(call, x)")[1]
    text, _ = run_cell("smalti.assert_matches(call, jnp.copy, x)")
    assert "|     o_ref[:8] = x_ref[:8]" in text


def test_a_tuning_is_a_table_of_text():
    config = {"name": "<i>"}
    tuning = smalti.Tuning(config, (smalti.Candidate(config, 1e-3, None),), "v6e")
    assert "&lt;i&gt;" in tuning._repr_html_()
    assert "best, and checked" in tuning._repr_html_()
