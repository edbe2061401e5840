"""The private names of JAX that Smalti uses."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import smalti
from smalti._jax_compat import names

pytestmark = pytest.mark.every_jax
PACKAGE = Path(smalti.__file__).parent


def run_without(deletions, then):
    source = f"from jax._src import core, dispatch\ndel {deletions}\n{then}"
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_this_jax_has_every_declared_name():
    assert names.missing() == []


def test_an_undeclared_name_cannot_be_reached():
    with pytest.raises(AttributeError, match=r"core\.Tracer is not declared"):
        _ = names.core.Tracer
    with pytest.raises(AttributeError, match="not declared"):
        names.core.Tracer = None


def test_every_use_is_declared_and_in_one_package():
    for file in PACKAGE.rglob("*.py"):
        text = file.read_text()
        assert not re.search(r"(from|import) jax\._src", text), file
        if file.parent.name == "_jax_compat":
            for alias, name in re.findall(r"\bnames\.(\w+)\.(\w+)", text):
                declared = rf'^{alias} = _Module\((?:(?!_Module).)*"{name}\b'
                assert name in ("has", "is_whole") or re.search(
                    declared, Path(names.__file__).read_text(), re.M | re.S
                ), f"{file.name}: {alias}.{name}"


def test_each_form_of_name_can_go_missing(monkeypatch):
    lost = ["ShardingContext.gone", "gone.too", "make_mesh(gone)", "make_mesh{gone}"]
    kept = ["ShardingContext.num_devices", "make_mesh(devices)", "make_mesh{devices}"]
    other_releases = [names._Name("future", since="900"), names._Name("past", before="0.1")]
    module = names._Module("sharding_impls", *lost, *kept, *other_releases, lazy=True)
    monkeypatch.setattr(names, "shardings", module)
    monkeypatch.setattr(names, "triton", names._Module("no_such_module", "x", lazy=True))
    expected = [f"jax._src.sharding_impls.{name}" for name in lost]
    assert names.missing() == [*expected, "jax._src.no_such_module.x"]
    assert module.has(*kept)
    assert not any(map(module.has, [*lost, "future", "past"]))
    names.require()
    with pytest.raises(RuntimeError, match=re.escape(", ".join(expected))):
        _ = module.make_mesh


def test_one_error_names_all_that_is_required():
    then = "from smalti._jax_compat import names; print(names.missing())\n"
    then += "import smalti; smalti.enable()"
    done = run_without("core.auto_insert_reshard, dispatch.runtime_tokens", then)
    lost = ["jax._src.core.auto_insert_reshard", "jax._src.dispatch.runtime_tokens.clear"]
    assert done.stdout == f"{lost}\n"
    assert f"which lacks {', '.join(lost)}. It is tested with JAX 0.10.2" in done.stderr


def test_kernels_run_without_the_optional_names():
    source = """
import jax, numpy as np, smalti
from jax.experimental import pallas as pl
from smalti._jax_compat import names
for module in names._modules():
    module._names[:] = [name for name in module._names if not name.optional]
smalti.enable()
def double(x_ref, o_ref):
    o_ref[...] = x_ref[...] * 2
x = np.ones((8, 128), np.float32)
print(np.asarray(pl.pallas_call(double, jax.typeof(x))(x)).sum())
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.stdout == "2048.0\n", done.stderr
