"""The `smalti` command."""

import argparse
import os
from collections.abc import Mapping, Sequence
from typing import Any

from smalti import _chips, _launcher, _options, _program, _runs, _session

_MAX_HOSTS = 256

_FLAGS: Mapping[str, Mapping[str, dict[str, Any]]] = {
    "run": _options.FLAGS,
    "compile": _options.FLAGS
    | {"tpu": {"metavar": "CHIPS", "help": "one or more, such as v5e,v6e,7x (default: v6e)"}}
    | _options.COMPILE_FLAGS,
}


def _add_command(commands: Any, name: str, purpose: str, forms: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        usage=f"%(prog)s [options] {forms}",
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        allow_abbrev=False,  # An abbreviation could clash with a later option.
    )
    for option, keywords in _FLAGS[name].items():
        command.add_argument(_options.flag_of(option), dest=option, **keywords)
    command.add_argument(
        "--schedules",
        metavar="K",
        type=int,
        default=1,
        help="run the program with K seeds, and merge the findings (default: 1)",
    )
    command.add_argument(
        "--hosts",
        metavar="H",
        type=int,
        help="run the program as H processes of one job, which share the devices (default: 1)",
    )
    command.add_argument("--seat", help=argparse.SUPPRESS)  # For _launcher.
    command.add_argument(
        "-m", dest="is_module", action="store_true", help="the program is a module"
    )
    command.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    command.set_defaults(parser=command, no_table=False)
    return command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="smalti", description="Runs and checks Pallas TPU kernels on a CPU."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    forms = "(script.py | -m module) [args...]"
    _add_command(commands, "run", "run a program, unedited, on emulated TPUs", forms)
    _add_command(
        commands,
        "compile",
        "run a program, and ask the real TPU compiler about each kernel",
        f"{forms} | kernel.mlir...",
    ).add_argument("--no-table", action="store_true", help=argparse.SUPPRESS)  # For _runs.
    return parser


def _options_by_chip(command: str, given: dict[str, Any]) -> dict[Any, _options.Options]:
    """By each value for --tpu. Raises ValueError."""
    if command == "run":
        return {given["tpu"]: _options.Options().updated(**given)}
    from smalti import _compiler

    chips: dict[Any, _options.Options] = {}
    for tpu in [None] if given["tpu"] is None else given["tpu"].split(","):
        options = _options.Options().updated(**given | {"tpu": tpu}, compile=True)
        _compiler.check_available(options.chip.name)
        if options not in chips.values():
            chips[tpu] = options
    return chips


def _check_hosts(hosts: int, options: _options.Options) -> None:
    if not 1 <= hosts <= _MAX_HOSTS:
        raise ValueError(f"hosts must be from 1 to {_MAX_HOSTS}, not {hosts}")
    if options.devices is not None:
        _chips.devices_per_host(options.devices, hosts)


def _kernel_files(args: argparse.Namespace, words: list[str]) -> list[str]:
    if args.is_module or not words[0].lower().endswith(".mlir"):
        return []
    if args.command == "run":
        args.parser.error("a .mlir kernel needs operands: use smalti.load, or smalti-interp")
    if others := [word for word in words if not word.lower().endswith(".mlir")]:
        args.parser.error(f"{others[0]!r} is not a .mlir file; options go before the files")
    return words


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    words = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not words:
        args.parser.error("give a script, or -m and a module")
    files = _kernel_files(args, words)
    for file in [] if args.is_module else files or words[:1]:
        if not os.access(file, os.R_OK):
            args.parser.error(f"cannot open {file!r}")
    if args.schedules < 1:
        args.parser.error(f"schedules must be at least 1, not {args.schedules}")
    given = {name: getattr(args, name) for name in _FLAGS[args.command]}
    try:
        chips = _options_by_chip(args.command, given)
        options = next(iter(chips.values()))
        for each in chips.values():
            _check_hosts(1 if args.hosts is None else args.hosts, each)
        _session.prepare_outputs(options)
    except ValueError as error:
        args.parser.error(str(error))
    except OSError as error:
        args.parser.error(f"cannot write the report or the dump: {error}")

    if files:
        from smalti import _compile_files

        try:
            return _compile_files.run(files, list(chips.values()))
        except KeyboardInterrupt:
            return _session.EXIT_INTERRUPTED
    program = _program.Program(words[0], words[1:], args.is_module)
    given["hosts"] = args.hosts
    if args.no_table:
        _session.leave_table_to_parent()
    if args.schedules > 1 or len(chips) > 1:
        return _runs.run(program, given, chips, args.schedules)
    if args.hosts not in (None, 1):
        return _runs.run_on_hosts(program, given, options)
    if args.seat:
        _launcher.take_seat(args.seat)
    _session.start(options)
    return program.run()
