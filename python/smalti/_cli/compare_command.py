"""`smalti compare`: records a program's kernels, or compares the emulator with a recording."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from smalti._base import on_import, outputs
from smalti._base.options import Options
from smalti._cli import parsing
from smalti._cli.program import Program
from smalti._session import session


def add_to(commands: Any) -> None:
    purpose = "compare results and times with a real TPU's"
    forms = "--record FILE (script.py | -m module) [args...] | --against FILE"
    parser = parsing.add_command(commands, "compare", purpose, forms, _main)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument(
        "--record",
        metavar="FILE",
        type=Path,
        help="run the program on this machine's TPU, and save its kernels' calls",
    )
    mode.add_argument(
        "--against",
        metavar="FILE",
        type=Path,
        help="replay a recording on the emulator, and show the differences",
    )
    parser.add_argument(
        "--emulate",
        metavar="CHIP",
        help="record the emulator of this chip or slice instead, with no times",
    )
    parsing.add_tolerance(parser)
    parsing.add_compiler(parser)
    parsing.add_program(parser)


def _main(args: argparse.Namespace) -> int:
    return _record(args) if args.record else _replay(args)


def _record(args: argparse.Namespace) -> int:
    from smalti._base.hardware import Machine
    from smalti._cli import doctor

    words = parsing.program_words(args)
    path, on_hardware = args.record.absolute(), args.emulate is None
    if args.compiler or args.tolerance is not None:
        args.parser.error("--compiler and --tolerance go with --against")
    with parsing.as_usage_error(args):
        outputs.prepare_file(path, outputs.RECORDING, words)
        options = Options().updated(tpu=args.emulate)
    if on_hardware and (obstacle := doctor.why_jax_lacks_the_tpu(Machine(), os.environ)):
        args.parser.error(
            f"cannot record a TPU, since {obstacle[0]}. `smalti doctor` says more; --emulate CHIP "
            "records the emulator, and marks the recording so"
        )

    def watch() -> None:
        from smalti._timing import recorder

        recorder.start(on_hardware=on_hardware)

    if not on_hardware:
        session.start(options)
    on_import.after_import("jax", watch)
    try:
        status: Any = Program(words[0], words[1:], args.is_module).run()
    except SystemExit as request:
        status = request.code
    from smalti._timing import recorder

    try:
        with outputs.explaining("the recording", path):
            is_written = recorder.finish(path, on_hardware=on_hardware)
    except OSError as error:
        print(f"smalti: {error}", file=sys.stderr)
        is_written = False
    raise SystemExit(status or int(not is_written))


def _replay(args: argparse.Namespace) -> int:
    from smalti._libtpu import tpu_compiler
    from smalti._report.recording import Recording

    if args.program or args.is_module or args.emulate:
        args.parser.error(
            "--against takes the kernels and the chip from the recording, and no program"
        )
    tolerance = parsing.tolerance(args)
    with parsing.as_usage_error(args):
        recording = Recording.read(args.against)
        devices = max((len(call.operands) for call in recording.calls), default=1)
        options = Options().updated(tpu=recording.tpu, devices=devices)
        if args.compiler:
            tpu_compiler.check_available(options.chip.name)
    session.start(options)
    from smalti._timing import replay

    return replay.run(recording, tolerance=tolerance, compiler=args.compiler)
