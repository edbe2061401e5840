"""The Python examples, and what the README says of them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(example):
    command = [sys.executable, "-m", "smalti", "run", f"examples/{example}"]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=120, check=False
    )


def test_the_demo_passes():
    done = run("flash_attention.py")
    assert done.returncode == 0, done.stderr
    assert "0 errors, 0 warnings" in done.stderr


def test_the_readme_shows_the_race_as_it_is_reported():
    (shown,) = re.findall(r"```text\n(error\[race].*?)```", (ROOT / "README.md").read_text(), re.S)
    done = run("race.py")
    assert done.returncode == 1
    assert shown in done.stderr
