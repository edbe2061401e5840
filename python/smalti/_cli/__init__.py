"""The `smalti` command."""

import argparse
import importlib.metadata
import os
from collections.abc import Sequence

from smalti._base import launch
from smalti._cli import compare_command, parsing, predict_command, run_command, tune_command


def _doctor(_: argparse.Namespace) -> int:
    from smalti._cli import doctor

    return doctor.run()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="smalti", description="Runs and checks Pallas TPU kernels on a CPU."
    )
    version = f"smalti {importlib.metadata.version('smalti')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for module in (run_command, predict_command, tune_command, compare_command):
        module.add_to(commands)
    parsing.add_command(
        commands, "doctor", "say what is installed, and what will run where", "", _doctor
    )
    args = parser.parse_args(argv)
    os.environ.pop(launch.PARENT_VARIABLE, None)  # It has its own options, and its own report.
    return int(args.main(args))
