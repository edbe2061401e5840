"""`smalti compare`: records a program's kernels, or holds the emulator against a recording."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from smalti import _arguments, _on_import, _options, _outputs, _session
from smalti._program import Program


def add_to(commands: Any) -> None:
    purpose = "hold results and times against a real TPU's"
    forms = "--record FILE (script.py | -m module) [args...] | --against FILE"
    parser = _arguments.add_command(commands, "compare", purpose, forms, _main)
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
    _arguments.add_tolerance(parser)
    _arguments.add_compiler(parser)
    _arguments.add_program(parser)


def _main(args: argparse.Namespace) -> int:
    return _record(args) if args.record else _replay(args)


def _record(args: argparse.Namespace) -> int:
    from smalti import _doctor
    from smalti._hardware import Machine

    words = _arguments.program_words(args)
    path, on_hardware = args.record.absolute(), args.emulate is None
    if args.compiler or args.tolerance is not None:
        args.parser.error("--compiler and --tolerance go with --against")
    with _arguments.refusing(args):
        _outputs.prepare_file(path, _outputs.RECORDING, words)
        options = _options.Options().updated(tpu=args.emulate)
    if on_hardware and (obstacle := _doctor.why_jax_lacks_the_tpu(Machine(), os.environ)):
        args.parser.error(
            f"cannot record a TPU, since {obstacle[0]}. `smalti doctor` says more; --emulate CHIP "
            "records the emulator, and marks the recording so"
        )

    def watch() -> None:
        from smalti import _record

        _record.start(on_hardware=on_hardware)

    if not on_hardware:
        _session.start(options)
    _on_import.after_import("jax", watch)
    try:
        status: Any = Program(words[0], words[1:], args.is_module).run()
    except SystemExit as request:
        status = request.code
    from smalti import _record

    try:
        with _outputs.explaining("the recording", path):
            is_written = _record.finish(path, on_hardware=on_hardware)
    except OSError as error:
        print(f"smalti: {error}", file=sys.stderr)
        is_written = False
    raise SystemExit(status or int(not is_written))


def _replay(args: argparse.Namespace) -> int:
    from smalti import _compiler
    from smalti._recording import Recording

    if args.program or args.is_module or args.emulate:
        args.parser.error(
            "--against takes the kernels and the chip from the recording, and no program"
        )
    tolerance = _arguments.tolerance(args)
    with _arguments.refusing(args):
        recording = Recording.read(args.against)
        devices = max((len(call.operands) for call in recording.calls), default=1)
        options = _options.Options().updated(tpu=recording.tpu, devices=devices)
        if args.compiler:
            _compiler.check_available(options.chip.name)
    _session.start(options)
    from smalti import _replay

    return _replay.run(recording, tolerance=tolerance, compiler=args.compiler)
