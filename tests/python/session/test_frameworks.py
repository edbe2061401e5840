"""Stubs and mocks for the PyTorch libraries. tests/torch has the real ones."""

import importlib
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

import smalti
from sample_kernels import X, half_written
from smalti._session import frameworks

each_library = pytest.mark.parametrize("library", frameworks.LIBRARIES)
STUBS = {
    "one file": {"{}.py": ""},
    "package": {"{}/__init__.py": "", "_XLAC.py": ""},
    "namespace": {"{}/nn.py": ""},
    "partial": {"{}/__init__.py": "import _XLAC", "{}/runtime/pallas/a.py": "", "_XLAC.py": ""},
    "empty path": {"{}.py": "__path__ = []"},
    "any name": {"{}.py": "def __getattr__(name): return object"},
    "no name": {"{}.py": "def __getattr__(name): raise ImportError(name)"},
    "mock": {"{}.py": "import sys, unittest.mock as m; sys.modules[__name__] = m.MagicMock()"},
}


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    yield
    for name in (*frameworks.LIBRARIES, "_XLAC"):
        sys.modules.pop(name, None)


@each_library
@pytest.mark.parametrize("stub", STUBS)
def test_a_stub_is_imported_and_left_alone(tmp_path, monkeypatch, library, stub):
    for name, text in STUBS[stub].items():
        file = tmp_path / name.format(library)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    frameworks.watch()
    importlib.import_module(library)
    smalti.enable()
    assert "smalti.torch" not in sys.modules


@each_library
@pytest.mark.parametrize(
    "stub", [None, mock.MagicMock(), mock.Mock(__path__=[]), types.ModuleType("stub"), object()]
)
def test_so_is_one_that_is_there_already(library, stub):
    sys.modules[library] = sys.modules["_XLAC"] = stub
    frameworks.watch()
    smalti.enable()
    assert "smalti.torch" not in sys.modules


def test_a_stub_does_not_hide_the_lines_of_the_files_beside_it():
    here = Path(__file__).parents[1]
    sys.modules["torch"] = types.SimpleNamespace(__file__=f"{here}/torch.py", __path__=[str(here)])
    frameworks.watch()
    half_written(X)
    assert Path(smalti.findings()[0].locations[0].file) == here / "sample_kernels.py"


def test_stubs_that_come_before_jax(tmp_path):
    for library in frameworks.LIBRARIES:
        (tmp_path / f"{library}.py").write_text("class Tensor: ...\n")
    program = """if True:
        import sys, torch, torch_xla, torchax, helion
        del sys.modules["torchax"]
        import jax, smalti
        smalti.enable(numerics="exact")
        print(jax.default_backend())
    """
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "smalti", "run", tmp_path / "program.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stdout) == (0, "tpu\n"), done.stderr
