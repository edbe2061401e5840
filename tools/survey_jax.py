"""Lists what Smalti lacks for the JAX that Python finds, and freezes that JAX's test modules.

`./dev jax VERSION` runs this. It exits with 1 if a private name or a Mosaic version is lacking.
"""

import enum
import importlib
import inspect
import json
import re
import runpy
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from smalti import _native
from smalti._base.options import Options
from smalti._jax_compat import names
from smalti._session import session

ROOT = Path(__file__).resolve().parents[1]
FROZEN = ROOT / "tests" / "lowering" / "frozen"
JAX_SOURCE = Path(jax.__file__).parent / "_src"
DIALECTS = ("arith", "cf", "math", "memref", "scf", "vector")


def text_of(files: Iterable[Path]) -> str:
    return "".join(file.read_text(encoding="utf-8") for file in files)


def classes_of(module: Any, base: type) -> list[Any]:
    return [c for c in vars(module).values() if isinstance(c, type) and issubclass(c, base)]


def has_rule(op: str) -> bool:
    """Asks the import itself. An op that it knows is refused for its missing operands instead."""
    module = f"""module attributes {{stable_mosaic.version = {_native.NEWEST_MOSAIC_VERSION}}} {{
      "stable_mosaic.func.func"() ({{
        "stable_mosaic.{op}"() : () -> ()
        "stable_mosaic.func.return"() : () -> ()
      }}) {{sym_name = "probe"}} : () -> ()
    }}"""
    answer = _native.import_mosaic(module, _native.CustomCall())
    return isinstance(answer, str) or answer.message != f"Smalti does not support Mosaic's {op}"


def lacking_in_mosaic() -> Iterator[tuple[str, str]]:
    """Pairs of a heading and an item."""
    from jax.experimental.mosaic.dialects import tpu

    from smalti._jax_compat.stablehlo import ir

    ours = text_of((ROOT / "lowering").glob("*.[ch]*")) + text_of((ROOT / "dialect").glob("*.td"))
    theirs = re.sub("#.*", "", text_of((JAX_SOURCE / "pallas" / "mosaic").glob("*.py")))
    upstream = (importlib.import_module(f"jaxlib.mlir.dialects.{name}") for name in DIALECTS)
    for module in (tpu, *upstream):
        for op in classes_of(module, ir.OpView):
            name = getattr(op, "OPERATION_NAME", "")
            dialect, _, short = name.partition(".")
            is_emitted = (
                re.search(rf"\b{dialect}\.({short}_?|{op.__name__})\b", theirs) if name else None
            )
            if is_emitted and not has_rule(name):
                yield "ops that JAX's lowering names", name
            elif module is tpu and name and not has_rule(name):
                yield "ops that only jaxlib has", name + " (documented)" * bool(op.__doc__)
            elif module is tpu and name:
                source = "".join(
                    inspect.getsource(c) for c in op.__mro__[:2] if "OPERATION_NAME" in vars(c)
                )
                for attribute in sorted(set(re.findall(r'attributes\["(\w+)"\] =', source))):
                    if f'"{attribute}"' not in ours:
                        yield "attributes", f"{attribute} of {name}"
    for kind in classes_of(tpu, enum.IntEnum):
        for case in map(str, kind):
            if not re.search(rf'["_]{case}"', ours):
                yield "values of attributes", f"{case} of {kind.__name__}"
    config = text_of([JAX_SOURCE / "tpu_custom_call.py"])
    for key in sorted(set(re.findall(r"""b'[^'"]*"(\w+)": ?""", config))):
        if f'"{key}"' not in ours:
            yield "keys of the call's configuration", key


def listings() -> Iterator[str]:
    """One for each kernel of kernels.py, in the form that lowering/listing.h describes."""
    from jax.experimental.pallas import tpu as pltpu

    from smalti._jax_compat import mosaic

    kernels = runpy.run_path(str(FROZEN / "kernels.py"))
    tile = kernels["TILE"]
    like: Any = jax.ShapeDtypeStruct
    make_mesh = getattr(pltpu, "create_tensorcore_mesh", None)
    mesh = make_mesh("core") if make_mesh else pltpu.TensorCoreMesh(axis_name="core", num_cores=1)
    calls = [
        (kernels["call_lines"], tile),
        (kernels["call_windows"], like((), "i4"), like((8,), "i4"), like((32, 128), jnp.float32)),
        (kernels["call_send"], tile),
        (lambda x: kernels["call_mesh"](x, mesh), tile),
        (kernels["call_library"], tile),
    ]
    for function, *operands in calls:
        with mock.patch.object(mosaic, "import_kernel", wraps=mosaic.import_kernel) as imported:
            jax.jit(function).lower(*operands)
        bytecode, call = imported.call_args.args
        described = {
            "name": call.kernel_name,
            "config": json.loads(call.backend_config),
            "operands": list(map(spelled, call.operands)),
            "results": list(map(spelled, call.results)),
            "aliases": call.aliases,
            "site": [{"file": "site.py", "line": 1, "column": 1}],
        }
        text = mosaic.mosaic_text(bytecode).replace(f"{FROZEN}/", "")
        yield f"// call: {json.dumps(described)}\n{text}"


def spelled(array: _native.CallArray) -> str:
    return f"{'x'.join([*map(str, array.shape), array.element_type])} {array.memory_space}".strip()


def freeze() -> None:
    path = FROZEN / f"jax_{jax.__version__.replace('.', '_')}.mlir"
    if path.exists():
        print(f"{path.relative_to(ROOT)} is frozen already")
        return
    heading = (
        f"// What JAX {jax.__version__} made of kernels.py. ../jax_versions.mlir tests it.\n\n"
    )
    path.write_text(heading + "\n// -----\n\n".join(listings()), encoding="utf-8")
    print(f"wrote {path.relative_to(ROOT)}; add it to tests/lowering/jax_versions.mlir")


def main() -> int:
    missing = names.missing()
    print(f"JAX {jax.__version__}")
    print(f"private names: {', '.join(missing) or 'none is lacking'}")
    if missing:
        return 1
    from smalti._jax_compat import frames, mosaic

    version, known = mosaic.mosaic_version(None), _native.NEWEST_MOSAIC_VERSION
    print(f"Mosaic: version {version}, and Smalti knows up to {known}")
    lacking: dict[str, set[str]] = {}
    for heading, item in lacking_in_mosaic():
        lacking.setdefault(heading, set()).add(item)
    for heading, items in sorted(lacking.items()):
        print(f"lacking {heading}:", *sorted(items), sep="\n  ")
    session.start(Options(), report_at_exit=False)
    frames.hide_frames_in(Path(__file__).parent, but=FROZEN)
    freeze()
    return int(version > known)


if __name__ == "__main__":
    sys.exit(main())
