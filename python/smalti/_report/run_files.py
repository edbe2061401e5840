"""The files that a whole run leaves: its report, SARIF log, coverage and baseline."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from smalti._base import outputs, wording
from smalti._base.options import Options
from smalti._report import baseline, sarif
from smalti._report.coverage import Coverage
from smalti._report.report import Report


def _named(options: Options) -> dict[outputs.Format, Path]:
    files = {
        outputs.REPORT: options.report,
        outputs.SARIF: options.sarif,
        outputs.COVERAGE: options.coverage,
        outputs.BASELINE: options.write_baseline,
    }
    return {kind: path for kind, path in files.items() if path}


def prepare(options: Options, program: Sequence[str]) -> None:
    """Raises OSError or ValueError now, rather than after a long run."""
    files = _named(options)
    if options.baseline:
        baseline.read(options.baseline)
    used = {options.baseline.resolve(): outputs.BASELINE} if options.baseline else {}
    for kind, path in files.items():
        if not outputs.is_stream(path) and used.setdefault(path.resolve(), kind) != kind:
            raise ValueError(
                f"the {used[path.resolve()].noun} and the {kind.noun} each need a file of their own"
            )
        outputs.prepare_file(path, kind, program)


def write(report: Report, options: Options, *, is_whole: bool = True) -> list[str]:
    """Returns lines for the user. Raises OSError. A run that was cut short makes no baseline."""
    notes: list[str] = []
    for kind, path in _named(options).items():
        with outputs.explaining(f"the {kind.noun}", path):
            if kind is outputs.REPORT:
                report.write(path)
            elif kind is outputs.SARIF:
                sarif.write(path, report)
            elif kind is outputs.COVERAGE:
                report.coverage.write(path)
                notes += report.coverage.summary()
            elif is_whole:
                count = wording.count(baseline.write(path, report), "finding")
                notes.append(
                    f"the baseline {wording.printable(wording.file(str(path)))} has {count}"
                )
    if options.baseline and is_whole and not options.write_baseline:
        notes += baseline.describe_unused(options.baseline, report)
    return [note if note.startswith(" ") else f"smalti: {note}" for note in notes]


def options_of_part(options: Options, report: Path) -> dict[str, Any]:
    """For one of the processes that make up a run, whose files `read_part` reads."""
    coverage = options.coverage and report.with_suffix(".info")
    return {"report": report, "sarif": None, "coverage": coverage, "part_of": report.parent}


def write_part(report: Report, options: Options) -> None:
    if options.report:
        report.write(options.report)
    if options.coverage:
        report.coverage.write(options.coverage)


def read_part(path: Path) -> Report:
    """One that was killed may have left nothing."""
    report = Report()
    with contextlib.suppress(FileNotFoundError):
        report = Report.read(path)
        report.coverage = Coverage.read(path.with_suffix(".info"))
    return report
