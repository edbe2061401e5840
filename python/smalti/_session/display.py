"""Prints findings on stderr, each once, also where several processes make up one run."""

import dataclasses
import hashlib
import os
import sys
from pathlib import Path

from smalti import _native
from smalti._base import wording
from smalti._report import report


@dataclasses.dataclass
class Display:
    shared_folder: Path | None = (
        None  # The processes of one run leave a mark there for each finding.
    )
    _errors_shown: set[report.Finding] = dataclasses.field(default_factory=set)

    def _claim(self, finding: report.Finding) -> bool:
        if self.shared_folder is None:
            return True
        name = hashlib.sha256(ascii(report.identity_of(finding)).encode()).hexdigest()
        try:
            (self.shared_folder / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def is_first(self, entry: _native.Entry) -> bool:
        """Whether no other process of the run has shown it, for any chip. This one then must."""
        return self._claim(report.from_native(entry.finding))

    def show(self, entry: _native.Entry) -> None:
        finding = report.from_native(entry.finding, entry.tpu)
        if sys.stderr is None or sys.stderr.closed or finding in self._errors_shown:
            return
        if entry.finding.is_error:
            self._errors_shown.add(finding)
        if not self._claim(finding):
            return
        color = sys.stderr.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
        is_first = self.is_first(entry)
        text = entry.finding.render(color) if is_first else f"smalti: {as_repeat(finding)}"
        sys.stderr.write(text.rstrip() + "\n")
        sys.stderr.flush()


def place_of(finding: report.Finding) -> str:
    kernel = f" in kernel `{finding.kernel}`" * bool(finding.kernel)
    at = "".join(f" at {wording.location(x.file, x.line)}" for x in finding.locations[:1])
    return wording.printable(kernel + at)


def as_repeat(finding: report.Finding) -> str:
    return f"the same {finding.kind} {finding.severity} as above{place_of(finding)}"
