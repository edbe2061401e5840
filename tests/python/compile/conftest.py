"""These tests use the real libtpu. Those in this process share one child, and no cache."""

import pytest

from smalti import _compiler, _options


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("LIBTPU_INIT_ARGS", raising=False)


@pytest.fixture
def libtpu():
    if _compiler.libtpu_version() is None:
        pytest.skip("libtpu is not installed")


@pytest.fixture
def compiling(libtpu):
    """`with compiling("v4"):` is as under `smalti compile --tpu v4`."""

    def for_chip(tpu="v6e", **more):
        return _options.overridden(_options.current().updated(tpu=tpu, compile=True, **more))

    return for_chip
