"""Runs a program in other processes, for several chips, seeds or hosts, and merges the reports."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from smalti._base import exit_status, linux
from smalti._base.flags import flag_of
from smalti._base.options import Options
from smalti._cli import launcher
from smalti._cli.program import Program
from smalti._report import run_files
from smalti._report.report import Report
from smalti._session import session


def run(
    program: Program, given: dict[str, Any], chips: Mapping[Any, Options], schedules: int
) -> int:
    """Returns the first exit status that is not 0.

    `given` holds the options as they were typed, and the keys of `chips` are values for --tpu.
    """
    merged, status = Report(), 0
    options = next(iter(chips.values()))
    seeds = range(options.seed, options.seed + schedules)
    command = ["compile" if options.compile else "run"]
    with tempfile.TemporaryDirectory(prefix="smalti-") as folder:
        for number, (tpu, seed) in enumerate(itertools.product(chips, seeds)):
            path = Path(folder, f"{number}.json")
            changes = {"tpu": tpu, "seed": seed} | run_files.options_of_part(options, path)
            result = _run_once(_command(command, program, given | changes))
            merged.merge(run_files.read_part(path))
            if options.report:
                merged.write_draft(options.report)
            if result == exit_status.INTERRUPTED:
                status = result
                break
            if result != 0:
                flags = [f"--tpu {chips[tpu].chip.name}"] * (len(chips) > 1)
                flags += [f"--seed {seed}"] * (schedules > 1)
                print(f"smalti: that run failed; {' '.join(flags)} repeats it", file=sys.stderr)
                status = status or result
    session.report_runs(merged, list(chips.values()), is_whole=status != exit_status.INTERRUPTED)
    return status


def run_on_hosts(program: Program, given: dict[str, Any], options: Options) -> int:
    def command(config: str, report: Path) -> list[str]:
        changes = {"hosts": None, "host_config": config} | run_files.options_of_part(
            options, report
        )
        changes["part_of"] = session.display.shared_folder or changes["part_of"]
        return _command(["compile" if options.compile else "run"], program, given | changes)

    status, merged = launcher.run(given["hosts"], options, command)
    session.report_runs(merged, [options], is_whole=status != exit_status.INTERRUPTED)
    return status


def _command(command: list[str], program: Program, given: dict[str, Any]) -> list[str]:
    flags = [
        flag_of(name) + ("" if value is True else f"={value}")
        for name, values in given.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    kind = "-m" if program.is_module else "--"
    return [sys.executable, "-m", "smalti", *command, *flags, kind, program.name, *program.args]


def _run_once(command: list[str]) -> int:
    try:
        status = subprocess.call(
            command, preexec_fn=functools.partial(linux.die_with_parent, os.getpid())
        )
    except KeyboardInterrupt:
        return exit_status.INTERRUPTED
    return status if status >= 0 else 128 - status  # As a shell reports death by a signal.
