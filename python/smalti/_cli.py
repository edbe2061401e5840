"""The `smalti` command."""

import argparse
import importlib.metadata
from collections.abc import Sequence

from smalti import _arguments, _compare_command, _run_command, _tune_command


def _doctor(_: argparse.Namespace) -> int:
    from smalti import _doctor

    return _doctor.run()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="smalti", description="Runs and checks Pallas TPU kernels on a CPU."
    )
    version = f"smalti {importlib.metadata.version('smalti')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for module in (_run_command, _tune_command, _compare_command):
        module.add_to(commands)
    _arguments.add_command(
        commands, "doctor", "say what is installed, and what will run where", "", _doctor
    )
    args = parser.parse_args(argv)
    return int(args.main(args))
