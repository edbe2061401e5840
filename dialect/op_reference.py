"""Writes docs/ops.md from the ops' TableGen records, as `llvm-tblgen --dump-json` gives them."""

import itertools
import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

SECTIONS = {
    "kernel_ops.td": "Kernels",
    "memory_ops.td": "Memory",
    "sync_ops.td": "DMAs and semaphores",
    "vector_ops.td": "Vectors",
    "mxu_ops.td": "Matrix units",
    "sparse_ops.td": "SparseCore",
    "debug_ops.td": "Debugging and hints",
}

INTRODUCTION = """\
<!-- Generated from dialect/*.td by the build target smalti_op_reference. -->

# Op reference

[The guide](dialect.md) shows how these fit together. An error that ends in `(C2)` breaks the op's
second constraint. An example that is not a whole kernel goes at the end of this one:

```mlir
smalti.kernel @example(%i: arbitrary 4) {
  %smem = smalti.prefetch : !smalti.ref<4xi32, smem>
  %hbm = smalti.input : tensor<8x128xf32> -> !smalti.ref<8x128xf32, hbm>
  %vmem = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
  %done = smalti.scratch : !smalti.ref<dma_semaphore>
  %ready = smalti.scratch : !smalti.ref<semaphore>
  %c0 = arith.constant 0 : i32
  %zeros = arith.constant dense<0.0> : vector<8x128xf32>
  %x = smalti.load %vmem[%c0, %c0] : !smalti.ref<8x128xf32, vmem> -> vector<8x128xf32>
  // The example.
}
```

In the [SparseCore](#sparsecore) section, it goes in a `smalti.subcores vector_subcore` with the
same refs, `%c0`, `%lanes : vector<8xi32>` and `%row : vector<8xf32>`.
"""

UPSTREAM_LIMITS = """
They take no `fastmath`, `overflow` or `exact` flags and no rounding mode. An `arith.cmpf` is
`oeq`, `une`, `olt`, `ole`, `ogt` or `oge`. An `scf.for` counts in `i32`, and
`{smalti.unroll = 4}` after its body asks the TPU compiler to unroll it. On a SparseCore,
`{smalti.independent}` promises that no iteration touches what another writes. A `vector.extract`
has a constant position. A `vector.extract_strided_slice` has an offset for each axis. A
`vector.multi_reduction` is `add`, `maximumf`, `minimumf`, `maxsi` or `minsi`. A `vector.bitcast`
is not of a mask."""


def position(record: dict[str, Any]) -> tuple[int, int]:
    file, line = record["!locs"][0].split(":")
    return list(SECTIONS).index(file), int(line)


def upstream_names(mlir_include: Path) -> list[tuple[str, ...]]:
    """Each supported op's dialect and name. supported.cc lists only its C++ class."""
    source = (Path(__file__).parent / "supported.cc").read_text()
    supported = re.findall(r"\w+::\w+", source.split("= OpList<")[1].split(">;")[0])
    names = {}
    for folder in ("Arith", "Math", "SCF", "Vector"):
        header = (mlir_include / f"mlir/Dialect/{folder}/IR/{folder}Ops.h.inc").read_text()
        pattern = r'class (\w+) : public ::mlir::Op<.*?StringLiteral\("(\w+)\.([\w.]+)"\)'
        for op_class, dialect, name in re.findall(pattern, header, re.DOTALL):
            names[f"{dialect}::{op_class}"] = (dialect, name)
    return sorted(names[op] for op in supported)


def upstream_section(mlir_include: Path) -> str:
    names = upstream_names(mlir_include)
    rows = [
        f"| `{dialect}` | {', '.join(f'`{op}`' for _, op in ops)} |\n"
        for dialect, ops in itertools.groupby(names, lambda name: name[0])
    ]
    return f"## Upstream ops\n\n| Dialect | Ops |\n|---|---|\n{''.join(rows)}{UPSTREAM_LIMITS}"


def main() -> None:
    records = json.loads(Path(sys.argv[1]).read_text())
    ops = sorted((records[name] for name in records["!instanceof"]["Smalti_Op"]), key=position)
    parts = [INTRODUCTION.rstrip()]
    for section, members in itertools.groupby(ops, lambda op: position(op)[0]):
        parts.append(f"## {list(SECTIONS.values())[section]}")
        for op in members:
            parts.append(f"### `smalti.{op['opName']}`")
            parts.append(f"{op['summary']}.")
            parts.append(textwrap.dedent(op["description"]).strip())
    parts.append(upstream_section(Path(sys.argv[3])))
    Path(sys.argv[2]).write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
