"""Tests against the real PyTorch packages. `./dev test torch` runs them under `--smalti=v6e-8`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def smalti_run(tmp_path):
    """Runs a program in a process of its own, and returns that and its report."""

    def run(source, *flags):
        script, report = tmp_path / "program.py", tmp_path / "report.json"
        header = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
        script.write_text(header + textwrap.dedent(source))
        command = [sys.executable, "-m", "smalti", "run", f"--report={report}", *flags, script]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        return done, json.loads(report.read_text())

    return run
