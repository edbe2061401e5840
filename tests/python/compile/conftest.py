"""These tests ask libtpu, or stand_in/fake_libtpu.py. They share one child, and no cache."""

import os
from pathlib import Path

import pytest

from smalti._base.options import current_options, override_options
from smalti._libtpu import tpu_compiler

HAS_LIBTPU = tpu_compiler.libtpu_version() is not None


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("LIBTPU_INIT_ARGS", raising=False)


@pytest.fixture(scope="session")
def _metadata(tmp_path_factory):
    """A folder by which libtpu seems to be installed, with nothing in it that JAX could load."""
    folder = tmp_path_factory.mktemp("metadata")
    (folder / "libtpu-0.dist-info").mkdir()
    (folder / "libtpu-0.dist-info" / "METADATA").write_text("Name: libtpu\nVersion: 0\n")
    return folder


@pytest.fixture(scope="session")
def _last_compiler():
    return {}


@pytest.fixture
def compiler(request, monkeypatch, _metadata, _last_compiler):
    """For this process and those that it starts. compiler_support.py has marks that choose it."""
    name = getattr(request, "param", "libtpu" if HAS_LIBTPU else "stand-in")
    if name == "libtpu" and not HAS_LIBTPU:
        pytest.skip("libtpu is not installed")
    if name == "stand-in":
        monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
        monkeypatch.syspath_prepend(_metadata)
        for folder in (_metadata, Path(__file__).with_name("stand_in")):
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    if _last_compiler.get("name") != name:
        tpu_compiler.stop()
    _last_compiler["name"] = name
    return name


@pytest.fixture
def compiling(compiler):
    """`with compiling("v4"):` is as under `smalti compile --tpu v4`."""

    def for_chip(tpu="v6e", **more):
        return override_options(current_options().updated(tpu=tpu, compile=True, **more))

    return for_chip
