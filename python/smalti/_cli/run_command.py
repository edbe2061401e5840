"""The commands that run a program on the emulator: `run`, `compile` and `profile`."""

import argparse
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from smalti._base import chips, exit_status, launch, on_import
from smalti._base.flags import COMPILE_FLAGS, FLAGS, flag_of
from smalti._base.options import Options
from smalti._cli import parsing, runs
from smalti._cli.program import Program
from smalti._session import session

_MAX_HOSTS = 256

_CHIPS = {"tpu": {"metavar": "CHIPS", "help": "one or more, such as v5e,v6e-8,7x (default: v6e)"}}
_FLAGS: Mapping[str, Mapping[str, dict[str, Any]]] = {
    "run": FLAGS | _CHIPS,
    "compile": FLAGS | _CHIPS | COMPILE_FLAGS,
    "profile": FLAGS,
}


def _add_command(commands: Any, name: str, purpose: str, forms: str) -> argparse.ArgumentParser:
    command = parsing.add_command(commands, name, purpose, forms, _main)
    for option, keywords in _FLAGS[name].items():
        command.add_argument(flag_of(option), dest=option, **keywords)
    parsing.add_program(command)
    command.set_defaults(schedules=1, hosts=None, host_config=None, part_of=None)
    return command


def _add_repeats(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--schedules",
        metavar="K",
        type=int,
        help="run the program with K seeds, and merge the findings (default: 1)",
    )
    command.add_argument(
        "--hosts",
        metavar="H",
        type=int,
        help="run the program as H processes of one job, which share the devices (default: 1)",
    )
    command.add_argument("--host-config", help=argparse.SUPPRESS)  # For launcher.py.
    command.add_argument("--part-of", type=Path, help=argparse.SUPPRESS)  # For runs.py.


def add_to(commands: Any) -> None:
    forms = "(script.py | -m module) [args...]"
    _add_repeats(_add_command(commands, "run", "run a program, unedited, on emulated TPUs", forms))

    purpose = "run a program, and ask the real TPU compiler about each kernel"
    command = _add_command(commands, "compile", purpose, f"{forms} | kernel.mlir...")
    _add_repeats(command)

    purpose = "run a program, and predict each kernel's time on the chip"
    command = _add_command(commands, "profile", purpose, forms)
    parsing.add_profile_files(command)
    parsing.add_compiler(command)


def _count_xla_ops() -> None:
    from smalti._timing import program_ops

    program_ops.install()


def _options_by_chip(command: str, given: dict[str, Any]) -> dict[Any, Options]:
    """By each value for --tpu. Raises ValueError."""
    if command == "profile":
        return {given["tpu"]: Options().updated(**given)}
    from smalti._libtpu import tpu_compiler

    by_chip: dict[Any, Options] = {}
    for tpu in [None] if given["tpu"] is None else given["tpu"].split(","):
        options = Options().updated(**given | {"tpu": tpu}, compile=command == "compile")
        if options.compile:
            tpu_compiler.check_available(options.chip.name)
        if options not in by_chip.values():
            by_chip[tpu] = options
    return by_chip


def _check_hosts(hosts: int, options: Options) -> None:
    if not 1 <= hosts <= _MAX_HOSTS:
        raise ValueError(f"hosts must be from 1 to {_MAX_HOSTS}, not {hosts}")
    if options.devices is not None:
        chips.devices_per_host(options.devices, hosts)


def _kernel_files(args: argparse.Namespace, words: list[str]) -> list[str]:
    if args.is_module or not words[0].lower().endswith(".mlir"):
        return []
    if args.command != "compile":
        args.parser.error("a .mlir kernel needs operands: use smalti.load, or smalti-interp")
    if others := [word for word in words if not word.lower().endswith(".mlir")]:
        args.parser.error(f"{others[0]!r} is not a .mlir file; options go before the files")
    return words


def _main(args: argparse.Namespace) -> int:
    words = parsing.program_words(args)
    files = _kernel_files(args, words)
    for file in files:
        if not os.access(file, os.R_OK):
            args.parser.error(f"cannot open {file!r}")
    if args.schedules < 1:
        args.parser.error(f"schedules must be at least 1, not {args.schedules}")
    given = {name: getattr(args, name) for name in _FLAGS[args.command]}
    with parsing.as_usage_error(args):
        by_chip = _options_by_chip(args.command, given)
        options = next(iter(by_chip.values()))
        for each in by_chip.values():
            _check_hosts(1 if args.hosts is None else args.hosts, each)
        if args.command == "profile":
            profiling = parsing.profiling(args, options, args.program)
            options = dataclasses.replace(options, profile=profiling)
        session.prepare_outputs(options, words)

    if files:
        from smalti._cli import compile_files

        try:
            return compile_files.run(files, list(by_chip.values()))
        except KeyboardInterrupt:
            return exit_status.INTERRUPTED
    program = Program(words[0], words[1:], args.is_module)
    given["hosts"] = args.hosts
    session.display.shared_folder = args.part_of
    if args.schedules > 1 or len(by_chip) > 1:
        return runs.run(program, given, by_chip, args.schedules)
    if args.hosts not in (None, 1):
        return runs.run_on_hosts(program, given, options)
    if args.host_config:
        launch.set_host_config(args.host_config)
    session.start(options)
    if options.profile:
        on_import.after_import("jax", _count_xla_ops)
    return program.run()
