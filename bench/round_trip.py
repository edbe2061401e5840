"""Compares Smalti's export with JAX's own Mosaic, for every kernel that a program lowers.

    python bench/round_trip.py [--tpu CHIP] [--schedule | --no-compiler] script.py [args...]

It runs the program under Smalti, and prints a row for each kernel:

    stable    Mosaic, dialect, Mosaic, dialect gives the same text; with the passes on, so does
              every trip after the first
    results   before and after the trip, the kernel gives the same bits or the same errors, on the
              operands of its first call
    vmem      what libtpu says of JAX's module, and of the export
    bundles   with --schedule, the length of libtpu's schedule for each

The exit status is 1 if the export falls short in any row, or if there is no row.
"""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import smalti
from smalti import _native
from smalti._base.options import Options, process_options
from smalti._base.tpu_call import TpuCall
from smalti._cli.program import Program
from smalti._emulation import lowering
from smalti._jax_compat import execution, mosaic
from smalti._libtpu import tpu_compiler
from smalti._session import session

SCHEDULE_SLACK = 1.02
COMPILE_SECONDS = 3600


@dataclasses.dataclass
class Kernel:
    source: str
    jax_call: TpuCall
    operands: list[np.ndarray] | None = None


def collect(program: Program) -> list[Kernel]:
    """Runs the program, and keeps each kernel with the operands of its first call."""
    kernels: dict[str, Kernel] = {}
    emit = lowering.emit_kernel

    def emit_and_keep(
        ctx: Any, source: str, name: str, operands: Any, *args: Any, **kw: Any
    ) -> Any:
        kernel = kernels.setdefault(source, Kernel(source, kw["for_compiler"]().call))
        kw["for_compiler"] = lambda: None
        keep_operands(ctx, kernel, operands)
        return emit(ctx, source, name, operands, *args, **kw)

    lowering.emit_kernel = emit_and_keep
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(sys.stderr):
        program.run()
    session.settle()
    session.forget()
    lowering.emit_kernel = emit
    return list(kernels.values())


def keep_operands(ctx: Any, kernel: Kernel, operands: Sequence[Any]) -> None:
    def keep(*arrays: Any) -> None:
        if kernel.operands is None:
            kernel.operands = [np.array(array) for array in arrays]

    execution.call_back(ctx, keep, operands)


def trip(source: str, *, optimize: bool) -> tuple[TpuCall, str]:
    """The export, and its import."""
    version = mosaic.mosaic_version(None)
    call = _native.export_mosaic(source, "kernel", version, optimize)
    if isinstance(call, _native.SourceError):
        raise RuntimeError(f"the export failed: {call.message}")
    imported = _native.import_mosaic(mosaic.mosaic_text(TpuCall.of(call).module()), call)
    if isinstance(imported, _native.Finding):
        raise RuntimeError(f"the export does not import: {imported.message}")
    return TpuCall.of(call), imported


def outcome(source: str, operands: Sequence[np.ndarray]) -> Any:
    """The results' bytes, if there is no error, and the kinds of the findings."""
    results = None
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        results = [np.asarray(x).tobytes() for x in jax.tree.leaves(smalti.load(source)(*operands))]
    kinds = {(finding.kind, finding.severity) for finding in smalti.findings()}
    session.forget()
    return results, kinds


def compile_with_libtpu(call: TpuCall, *, schedule: bool) -> tuple[int | None, int]:
    """The VMEM that it uses, or None if it is refused; and the bundles in its schedule."""
    question = tpu_compiler.Question(call, process_options().chip.name, wants_schedule=schedule)
    answer = tpu_compiler.ask(question, COMPILE_SECONDS)
    if answer.outcome == "unavailable":
        raise RuntimeError(answer.text)
    if schedule and answer.outcome == "accepted" and not any(answer.schedule):
        raise RuntimeError("libtpu dumped no schedule")
    return answer.vmem_bytes, sum(answer.schedule)


def examine(kernel: Kernel, *, use_compiler: bool, schedule: bool) -> tuple[list[str], bool]:
    """The cells of its row, and whether the export is as good as JAX's module."""
    exported, second = trip(kernel.source, optimize=True)
    is_stable = trip(kernel.source, optimize=False)[1] == kernel.source
    is_stable &= trip(second, optimize=True)[1] == second
    cells, is_good = [kernel.jax_call.name, f"stable {'yes' if is_stable else 'NO'}"], is_stable
    if kernel.operands is None:
        cells.append("results never called")
    else:
        is_same = outcome(kernel.source, kernel.operands) == outcome(second, kernel.operands)
        cells.append(f"results {'identical' if is_same else 'DIFFER'}")
        is_good &= is_same
    if use_compiler:
        jax_vmem, jax_bundles = compile_with_libtpu(kernel.jax_call, schedule=schedule)
        vmem, bundles = compile_with_libtpu(exported, schedule=schedule)
        cells.append(
            "vmem " + " -> ".join(str(n).replace("None", "refused") for n in (jax_vmem, vmem))
        )
        is_good &= jax_vmem is None or vmem is not None
        if schedule and jax_vmem is not None and vmem is not None:
            cells.append(f"bundles {jax_bundles} -> {bundles} ({bundles / jax_bundles - 1:+.1%})")
            is_good &= vmem <= jax_vmem and bundles <= jax_bundles * SCHEDULE_SLACK
    return cells, is_good


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tpu", default="v6e", metavar="CHIP")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--schedule", action="store_true", help="also compare speed and VMEM")
    mode.add_argument("--no-compiler", action="store_true", help="do without libtpu")
    parser.add_argument("script")
    parser.add_argument("args", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    try:
        options = Options().updated(tpu=args.tpu, devices=1)
        if not args.no_compiler:
            tpu_compiler.check_available(options.chip.name)
    except ValueError as error:
        parser.error(str(error))

    # Only with `compile` does the lowering keep the call that a TPU would get.
    session.start(dataclasses.replace(options, compile=True), report_at_exit=False)
    kernels = collect(Program(args.script, args.args, is_module=False))
    session.start(options)
    failures = 0
    for kernel in kernels:
        cells, is_good = examine(kernel, use_compiler=not args.no_compiler, schedule=args.schedule)
        print(" | ".join([*cells, "ok" if is_good else "FAILED"]), flush=True)
        failures += not is_good
    if not kernels:
        print("the program lowered no kernel that Smalti supports")
    return int(failures > 0 or not kernels)


if __name__ == "__main__":
    sys.exit(main())
