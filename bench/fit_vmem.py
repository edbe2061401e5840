"""Compares the estimate of a kernel's VMEM with what the TPU compiler has reported.

    python bench/fit_vmem.py

The model was fitted by hand to the rows that are marked `seen`, and to none of the others. The
exit status is 1 if a kernel that compiled gets a finding, or one that did not gets none.
"""

import contextlib
import functools
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import measuring
import workloads
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from smalti._base import wording
from smalti._report import report

BF16, F32 = jnp.bfloat16, jnp.float32
MIB = 2**20
EXAMPLES = Path(__file__).parents[1] / "examples"
SQUARE = jax.ShapeDtypeStruct((8192, 8192), BF16)

Call = tuple[Callable[..., Any], Sequence[Any]]


class Row(NamedTuple):
    name: str
    make: Callable[[], Call]
    totals: Sequence[float | None]  # In MiB, for each of its kernels. None if it is not known.
    compiled: bool = True
    seen: bool = False


def workload(name: str) -> Call:
    kernel, _, args = workloads.WORKLOADS[name](1)
    return kernel, args


def example(name: str, dtype: Any, *shapes: tuple[int, ...]) -> Call:
    return smalti.load(EXAMPLES / name), [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def blockwise(function: Callable[[Any], Any], rows: int, columns: int = 8192) -> Call:
    def body(x: Any, out: Any) -> None:
        out[...] = function(x[...]).astype(BF16)

    block, grid = (
        pl.BlockSpec((rows, columns), lambda i, j: (i, j)),
        (8192 // rows, 8192 // columns),
    )
    return pl.pallas_call(body, SQUARE, grid=grid, in_specs=[block], out_specs=block), [SQUARE]


def scale(x: Any) -> Any:
    return x * 2


def softmax(x: Any) -> Any:
    x = x.astype(F32)
    weights = jnp.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def rms_norm(x: Any) -> Any:
    x = x.astype(F32)
    return x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-6)


def matmul(bm: int, bn: int, bk: int) -> Call:
    def body(x: Any, y: Any, out: Any, total: Any) -> None:
        @pl.when(pl.program_id(2) == 0)
        def _() -> None:
            total[...] = jnp.zeros_like(total)

        total[...] += jnp.dot(x[...], y[...], preferred_element_type=F32)
        out[...] = total[...].astype(BF16)

    return pl.pallas_call(
        body,
        SQUARE,
        grid=(8192 // bm, 8192 // bn, 8192 // bk),
        in_specs=[
            pl.BlockSpec((bm, bk), lambda i, _, k: (i, k)),
            pl.BlockSpec((bk, bn), lambda _, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((bm, bn), lambda i, j, _: (i, j)),
        scratch_shapes=[pltpu.VMEM((bm, bn), F32)],
    ), [SQUARE, SQUARE]


def staged_matmul(rows: int) -> Call:
    """With 8 MiB of scratch, and dots of so many rows."""

    def body(x: Any, y: Any, out: Any, left: Any, right: Any, product: Any) -> None:
        pltpu.sync_copy((x, y), (left, right))

        @pl.loop(0, 1024, step=rows)
        def _(first: Any) -> None:
            part = pl.ds(pl.multiple_of(first, rows), rows)
            product[0, part] = jnp.dot(left[part], right[0], preferred_element_type=F32)

        pltpu.sync_copy(product, out)

    types = [((1024, 2048), BF16), ((2, 2048, 256), BF16), ((2, 1024, 256), F32)]
    x, y, out = (jax.ShapeDtypeStruct(*each) for each in types)
    hbm, scratch = pl.BlockSpec(memory_space=pl.ANY), [pltpu.VMEM(*each) for each in types]
    call = pl.pallas_call(body, out, in_specs=[hbm, hbm], out_specs=hbm, scratch_shapes=scratch)
    return call, [x, y]


def of_bytes(name: str, *totals: int, seen: bool = False) -> Row:
    return Row(name, functools.partial(workload, name), [n / MIB for n in totals], seen=seen)


def examples(attention: float) -> list[Row]:
    head, factors = (512, 128), ((512, 1024), (1024, 768))
    return [
        Row("attention.mlir", lambda: example("attention.mlir", F32, *[head] * 3), [attention]),
        Row("matmul.mlir", lambda: example("matmul.mlir", BF16, *factors), [1.05]),
    ]


# From docs/compile.md; for v5e also from AMLeng/tpu-kernels, and for v4 from
# ayaka14732/pallas-tpu-tutorial. Those two's kernels are written anew here.
ROWS = {
    "v6e": [
        of_bytes("add", 6_291_456, seen=True),
        of_bytes("matmul", 4_194_304, seen=True),
        of_bytes("small_blocks", 262_144, seen=True),
        of_bytes("flash", 2_875_392, seen=True),
        of_bytes("splash_grad", 3_866_624, 3_268_608, 3_289_088, seen=True),
        of_bytes("paged", 270_336, seen=True),
        of_bytes("grouped_matmul", 5_332_992, seen=True),
        *examples(1.02),
    ],
    "7x": examples(0.40),
    "v5e": [
        *examples(1.04),
        Row("scale 2048 x 2048", lambda: blockwise(scale, 2048, 2048), [32], False, True),
        Row("scale 2048 x 1024", lambda: blockwise(scale, 2048, 1024), [None]),
        Row("softmax 256", lambda: blockwise(softmax, 256), [23.80], False, True),
        Row("softmax 128", lambda: blockwise(softmax, 128), [None]),
        Row("rms_norm 128", lambda: blockwise(rms_norm, 128), [None]),
        Row("matmul 1024 1024 1024", lambda: matmul(1024, 1024, 1024), [18.36], False, True),
        Row("matmul 1024 1024 512", lambda: matmul(1024, 1024, 512), [None]),
        Row("matmul 1024 512 1024", lambda: matmul(1024, 512, 1024), [None]),
        Row("matmul 512 1024 1024", lambda: matmul(512, 1024, 1024), [None]),
    ],
    "v4": [
        Row("dot of 1024 rows", lambda: staged_matmul(1024), [16.08], False, True),
        Row("dot of 512 rows", lambda: staged_matmul(512), [None]),
        Row("dot of 256 rows", lambda: staged_matmul(256), [None]),
    ],
}


def verdicts_on(chip: str) -> list[list[report.Verdict]]:
    smalti.enable(tpu=chip)
    found = []
    for row in ROWS[chip]:
        function, args = row.make()
        report.forget_verdicts()
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(function).lower(*args).compile()
        found.append(report.Report.so_far().rule_verdicts)
    return found


def main() -> int:
    table = [["chip", "kernel", "real MiB", "estimate", "error", "compiled", "verdict", ""]]
    errors: dict[bool, list[float]] = {True: [], False: []}
    wrong = 0
    for chip, rows in ROWS.items():
        for row, verdicts in zip(rows, measuring.in_new_process(verdicts_on, chip), strict=True):
            for real, verdict in zip(row.totals, verdicts, strict=True):
                estimate = (verdict.vmem_bytes or 0) / MIB
                known = (
                    [f"{real:.2f}", f"{estimate:.2f}", f"{estimate / real - 1:+.1%}"]
                    if real
                    else ["-", f"{estimate:.2f}", "-"]
                )
                errors[row.seen] += [abs(estimate / real - 1)] if real else []
                wrong += row.compiled != (verdict.verdict == "accepted")
                outcome = ["yes" if row.compiled else "no", verdict.verdict, "seen" * row.seen]
                table.append(
                    [chip, verdict.kernel if len(verdicts) > 1 else row.name, *known, *outcome]
                )
    print(wording.columns(table))
    for seen, each in errors.items():
        print(
            f"{len(each)} totals {'seen' if seen else 'not seen'}: median error "
            f"{statistics.median(each):.1%}, worst {max(each):.1%}"
        )
    print(f"{wrong} of {len(table) - 1} verdicts differ from the compiler's")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
