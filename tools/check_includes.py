"""Fails if a C++ source includes a header of a layer that it may not use. See docs/design.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "target",
    "dialect",
    "lowering",
    "interp/base",
    "interp/diagnostics",
    "interp/simd",
    "interp/matmul",
    "interp/threads",
    "interp/memory",
    "interp/machine",
    "interp/ops",
    "interp/checks",
    "interp/timing",
    "interp/provenance",
    "interp/runtime",
    "interp/pod",
    "interp/plan",
    "python/native/process",
    "python/native/ffi",
    "python/native/binding",
]
INCLUDE = re.compile(r'^\s*#\s*include\s+["<]([^">]+)[">]')


def layer_of(path: str) -> str | None:
    return next((layer for layer in LAYERS if path.startswith(layer + "/")), None)


def objection(layer: str, header: str) -> str | None:
    used = layer_of(header)
    if header.startswith("."):
        return "headers are named from the root of the repository"
    if used is not None and LAYERS.index(used) > LAYERS.index(layer):
        return f"{layer} may not use {used}, a later layer"
    if (layer, used) == ("interp/timing", "interp/checks"):
        return "checks and timing do not include each other"
    if layer.startswith("interp/") and used == "lowering":
        return "interp never uses lowering"
    sees_mlir = used == "dialect" or header.startswith(("mlir/", "llvm/"))
    if sees_mlir and layer.startswith(("interp/", "target")) and layer != "interp/plan":
        return f"{layer} may not see MLIR"
    return None


def violations(root: Path) -> Iterator[str]:
    folders = sorted({layer.split("/")[0] for layer in LAYERS})
    for file in sorted(file for folder in folders for file in (root / folder).rglob("*")):
        if file.suffix not in (".h", ".cc"):
            continue
        name = file.relative_to(root).as_posix()
        if (layer := layer_of(name)) is None:
            yield f"{name}: is in no layer"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if (match := INCLUDE.match(line)) and (why := objection(layer, match[1])):
                yield f"{name}:{number}: includes {match[1]}, but {why}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1])))
    sys.exit("\n".join(found) if found else 0)
