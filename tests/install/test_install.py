"""Installs Smalti as a user would. `./dev test wheel` and `./dev test git` run these."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# What every Linux has that the wheel's tag promises.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+|z))\.so.*")


@pytest.fixture(scope="module")
def wheel():
    [path] = ROOT.glob(f"dist/*{platform.machine()}.whl")
    return path


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in (shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")):
        if path and subprocess.run([path, "-c", "import ensurepip"]).returncode == 0:
            return path
    pytest.skip(f"there is no Python {version}")


class Environment:
    """A new virtual environment, beside a copy of examples/ and away from the checkout."""

    def __init__(self, folder, python, *requirements):
        self.folder = folder / "a user's folder"
        shutil.copytree(ROOT / "examples", self.folder)
        self.prefix = self.folder / "env"
        subprocess.run([python, "-m", "venv", "--without-pip", self.prefix], check=True)
        pip = [sys.executable, "-m", "pip", "--python", self.prefix, "install", "--quiet"]
        subprocess.run([*pip, "--no-compile", *requirements], check=True, cwd=self.folder)

    def run(self, program, *arguments, status=0):
        command = [self.prefix / "bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env={}, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def check_that_it_works(self):
        assert "(ok)" in self.run("smalti", "run", "--strict", "flash_attention.py")
        self.run("smalti", "run", "--report=report.json", "--dump=kernels", "race.py", status=1)
        [finding] = json.loads((self.folder / "report.json").read_text())["findings"]
        assert (finding["kind"], finding["locations"][0]["line"]) == ("race", 16)

        [kernel] = self.folder.glob("kernels/*.mlir")
        assert "tpu.enqueue_dma" in self.run("smalti-opt", "--export-mosaic", kernel)
        self.run("python", "-c", "import numpy; numpy.save('x', numpy.ones((8, 8, 128), 'f4'))")
        self.run("smalti-interp", kernel, "x.npy", status=1)
        self.run("smalti-interp", kernel, "x.npy", "--checks=none")
        tools = ("smalti", "smalti-opt", "smalti-interp")
        assert len({self.run(tool, "--version").removeprefix(tool) for tool in tools}) == 1

    def libraries_from_outside(self):
        binaries = [
            *self.prefix.glob("lib/*/site-packages/smalti/*.so"),
            *self.prefix.glob("lib/*/site-packages/smalti/_bin/*"),
        ]
        assert len(binaries) == 3
        listing = subprocess.check_output(["ldd", *binaries], text=True, env={"PATH": os.defpath})
        found = re.findall(r"(\S+) => (.*)", listing)
        return {name for name, path in found if not path.startswith(str(self.prefix))}


def test_wheel_is_small_and_whole(wheel):
    assert re.fullmatch(r"smalti-[\d.]+-cp311-abi3-manylinux.*\.whl", wheel.name)
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        [notices] = [archive.read(n).decode() for n in names if n.endswith("THIRD_PARTY_NOTICES")]
    sources = subprocess.check_output(["git", "ls-files", "smalti"], cwd=ROOT / "python", text=True)
    assert {"smalti/py.typed", "smalti/_native.pyi", *sources.split()} <= names
    assert [name for name in names if "/_native." in name and name.endswith(".so")] == [
        "smalti/_native.abi3.so"
    ]
    assert sum("/_bin/smalti" in name or "_test" in name for name in names) == 2
    assert not [name for name in names if "libtpu" in name.removeprefix("smalti/_libtpu/")]
    for holder in ("LLVM", "Abseil", "Highway", "ZeroMQ", "cereal", "nanobind", "keyutils"):
        assert holder.lower() in notices.lower()


# The last is left to pip, which must not choose a JAX that is too new.
@pytest.mark.parametrize(
    ("python", "jax"), [("3.11", "jax==0.10.2"), ("3.12", "jax==0.11.0"), ("3.13", "jax")]
)
def test_wheel_works(wheel, python, jax, tmp_path):
    environment = Environment(tmp_path, find_python(python), wheel, jax)
    environment.check_that_it_works()
    assert not [n for n in environment.libraries_from_outside() if not SYSTEM_LIBRARY.fullmatch(n)]


def test_git_url_works(tmp_path):
    Environment(tmp_path, sys.executable, f"git+{ROOT.as_uri()}").check_that_it_works()


def test_wheel_build_names_every_missing_dependency(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("MLIR", "hwy")]
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-DSMALTI_BUILD_PYTHON=OFF", *hidden],
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert "cannot be built without: MLIR 22, Highway" in done.stderr
    assert "apt-get install libmlir-22-dev libhwy-dev\n" in done.stderr
