"""Installs the aarch64 wheel with Debian's Python for arm64. `./dev test arm` runs these."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SYSROOT = ROOT / "build/arm-root"
JAX = "0.10.2"  # The last for Debian 12's Python.


def run(*command, status=0, **variables):
    environment = {"PATH": os.defpath, "JAX_PLATFORMS": "cpu"} | variables
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def python():
    """A script, so that the tests' own child processes run under qemu too."""
    prefix = ROOT / "build/arm/env"
    script = prefix / "bin/python"
    script.parent.mkdir(parents=True, exist_ok=True)
    (prefix / "pyvenv.cfg").write_text(f"home = {SYSROOT}/usr/bin\n")
    root = shlex.quote(str(SYSROOT))
    script.write_text(
        f'#!/bin/sh\nexec qemu-aarch64 -L {root} -0 "$0" {root}/usr/bin/python3 "$@"\n'
    )
    script.chmod(0o755)
    [wheel] = ROOT.glob("dist/*aarch64.whl")
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
    pip += ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux2014_aarch64"]
    packages = [wheel, f"jax=={JAX}", "absl-py", "hypothesis", "pytest", "pytest-xdist"]
    site = prefix / "lib/python3.11/site-packages"
    subprocess.run([*pip, *platforms, f"--target={site}", *packages], check=True)
    run("/usr/bin/python3", "-m", "compileall", "-qq", "-j0", site / "jax", site / "numpy")
    assert run(script, "-c", "import platform; print(platform.machine())") == "aarch64\n"
    return script


def test_flash_attention(python):
    assert "(ok)" in run(python, "-m", "smalti", "run", "--strict", "examples/flash_attention.py")


def test_a_race(python, tmp_path):
    report = tmp_path / "report.json"
    run(python, "-m", "smalti", "run", "--report", report, "examples/race.py", status=1)
    [finding] = json.loads(report.read_text())["findings"]
    assert (finding["kind"], finding["locations"][0]["line"]) == ("race", 16)


def test_a_ring_of_devices(python):
    output = run(python, "-m", "smalti", "run", "--devices=4", "examples/ring_all_reduce.py")
    assert "the sum over 4 devices matches" in output


def test_results_have_the_same_bits_as_here(python):
    program = ["-m", "smalti", "run", "tests/arm/digests.py"]
    here = run(sys.executable, *program, PYTHONPATH=str(ROOT / "build/jax" / JAX)).splitlines()
    assert len(here) > 50
    assert run(python, *program).splitlines() == here


def test_a_share_of_the_suite(python):
    share = ["-p", "sample", "--one-in=16", "tests/python/kernels", "tests/python/checks"]
    options = ["-q", "-nauto", "-p", "no:cacheprovider"]
    output = run(
        python, "-m", "pytest", *options, *share, PYTHONPATH=str(ROOT / "tests/conformance")
    )
    print(output.splitlines()[-1])
