"""The Python examples, and what the README says of them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(example, *flags):
    command = [sys.executable, "-m", "smalti", "run", *flags, f"examples/{example}"]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=120, check=False
    )


def test_the_demo_passes():
    done = run("flash_attention.py")
    assert done.returncode == 0, done.stderr
    assert "0 errors, 0 warnings" in done.stderr


@pytest.mark.parametrize(
    ("example", "flags"),
    [
        ("ring_all_reduce.py", ["--devices=8", "--schedules=2"]),
        ("ring_all_reduce.py", ["--devices=8", "--hosts=2"]),
        ("collective_matmul.py", ["--devices=4", "--schedules=2"]),
    ],
)
def test_an_example_on_several_devices(example, flags):
    done = run(example, "--strict", *flags)
    assert done.returncode == 0, done.stderr
    assert "matches NumPy's" in done.stdout


def test_the_readme_shows_the_race_as_it_is_reported():
    (shown,) = re.findall(r"```text\n(error\[race].*?)```", (ROOT / "README.md").read_text(), re.S)
    done = run("race.py")
    assert done.returncode == 1
    assert shown in done.stderr
