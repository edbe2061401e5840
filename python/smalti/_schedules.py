"""Runs a program once for each of several seeds, and merges the reports."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from smalti import _options, _session
from smalti._program import Program
from smalti._report import Report, is_stream


def run(program: Program, given: dict[str, Any], options: _options.Options, count: int) -> int:
    """Returns the first exit status that is not 0. `given` holds the options as they were typed."""
    merged, status = Report(), 0
    with tempfile.TemporaryDirectory(prefix="smalti-") as folder:
        for seed in range(options.seed, options.seed + count):
            path = Path(folder, f"{seed}.json")
            result = _run_once(_command(program, given | {"seed": seed, "report": path}))
            with contextlib.suppress(FileNotFoundError):
                merged.merge(Report.read(path))
            if options.report and not is_stream(options.report):
                merged.write(options.report)
            if result == _session.EXIT_INTERRUPTED:
                status = result
                break
            if result != 0:
                print(f"smalti: that run failed; --seed {seed} repeats it", file=sys.stderr)
                status = status or result
    if options.report and is_stream(options.report):
        merged.write(options.report)
    print(merged.summary(options.chip.name), file=sys.stderr)
    return status


def _command(program: Program, given: dict[str, Any]) -> list[str]:
    flags = [
        _options.flag_of(name) + ("" if value is True else f"={value}")
        for name, value in given.items()
        if value is not None
    ]
    kind = "-m" if program.is_module else "--"
    return [sys.executable, "-m", "smalti", "run", *flags, kind, program.name, *program.args]


def _run_once(command: list[str]) -> int:
    try:
        status = subprocess.call(command)
    except KeyboardInterrupt:
        return _session.EXIT_INTERRUPTED
    return status if status >= 0 else 128 - status  # As a shell reports death by a signal.
