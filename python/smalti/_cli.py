"""The `smalti` command."""

import argparse
import os
from collections.abc import Sequence

from smalti import _options, _program, _session


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(
        prog="smalti", description="Runs and checks Pallas TPU kernels on a CPU."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    run = commands.add_parser(
        "run",
        help="run a program, unedited, on emulated TPUs",
        usage="%(prog)s [options] (script.py | -m module) [args...]",
        description="Runs a program, unedited, on emulated TPUs.",
        allow_abbrev=False,  # An abbreviation could clash with a later option.
    )
    for name, keywords in _options.FLAGS.items():
        run.add_argument(_options.flag_of(name), **keywords)
    run.add_argument(
        "--schedules",
        metavar="K",
        type=int,
        default=1,
        help="run the program with K seeds, and merge the findings (default: 1)",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    run.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser, run


def main(argv: Sequence[str] | None = None) -> int:
    parser, run = _parsers()
    args = parser.parse_args(argv)
    words = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not words:
        run.error("give a script, or -m and a module")
    if not args.is_module and not os.access(words[0], os.R_OK):
        run.error(f"cannot open {words[0]!r}")
    if args.schedules < 1:
        run.error(f"schedules must be at least 1, not {args.schedules}")
    given = {name: getattr(args, name) for name in _options.FLAGS}
    try:
        options = _options.Options().updated(**given)
        _session.prepare_outputs(options)
    except ValueError as error:
        run.error(str(error))
    except OSError as error:
        run.error(f"cannot write the report or the dump: {error}")

    program = _program.Program(words[0], words[1:], args.is_module)
    if args.schedules > 1:
        from smalti import _schedules

        return _schedules.run(program, given, options, args.schedules)
    _session.start(options)
    return program.run()
