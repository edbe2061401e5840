"""What the commands' parsers have in common."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from smalti._base import chips, outputs
from smalti._base.options import DEFAULT_TOLERANCE, Options, Profiling


def add_command(
    commands: Any, name: str, purpose: str, forms: str, main: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        usage=f"%(prog)s [options] {forms}".rstrip(),
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        allow_abbrev=False,  # An abbreviation could clash with a later option.
    )
    command.set_defaults(parser=command, main=main)
    return command


def add_program(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-m", dest="is_module", action="store_true", help="the program is a module"
    )
    command.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def program_words(args: argparse.Namespace) -> list[str]:
    words: list[str] = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not words:
        args.parser.error("give a script, or -m and a module")
    if not args.is_module and not os.access(words[0], os.R_OK):
        args.parser.error(f"cannot open {words[0]!r}")
    return words


def add_compiler(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--compiler", action="store_true", help="take the cycles of compute from libtpu's schedule"
    )


def add_profile_files(command: argparse.ArgumentParser) -> None:
    command.add_argument("--trace", metavar="FILE", type=Path, help="write a timeline for Perfetto")
    command.add_argument("--html", metavar="FILE", type=Path, help="write the profile as one page")


def profiling(args: argparse.Namespace, options: Options, program: Sequence[str]) -> Profiling:
    """Raises ValueError or OSError."""
    from smalti._libtpu import tpu_compiler

    chips.figures_of(options.chip)
    if args.compiler:
        tpu_compiler.check_available(options.chip.name)
    trace, page = (path and path.absolute() for path in (args.trace, args.html))
    files = [path for path in (options.report, trace, page) if path and not outputs.is_stream(path)]
    if len({path.resolve() for path in files}) < len(files):
        raise ValueError("--report, --trace and --html each need a file of their own")
    for path, kind in ((trace, outputs.TRACE), (page, outputs.PAGE)):
        if path:
            outputs.prepare_file(path, kind, program)
    return Profiling(args.compiler, trace, page)


def add_tolerance(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--tolerance",
        metavar="T",
        type=float,
        help=f"the relative L2 distance at which floats still agree (default: {DEFAULT_TOLERANCE})",
    )


def tolerance(args: argparse.Namespace) -> float:
    if args.tolerance is not None and not args.tolerance >= 0:
        args.parser.error(f"tolerance must be at least 0, not {args.tolerance}")
    return DEFAULT_TOLERANCE if args.tolerance is None else float(args.tolerance)


@contextlib.contextmanager
def as_usage_error(args: argparse.Namespace) -> Iterator[None]:
    """Turns bad input into the command's usage error."""
    try:
        yield
    except (OSError, ValueError) as error:
        args.parser.error(str(error))
