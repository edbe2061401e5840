"""Findings and kernel counts as plain data, and the report file that holds them."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from smalti import _native
from smalti._base import html_table, outputs, wording
from smalti._report import kernel_profile
from smalti._report.coverage import Coverage

VERSION = 1


@dataclasses.dataclass(frozen=True)
class Location:
    """A place in a source file. Lines and columns count from 1, and 0 is unknown."""

    file: str
    line: int
    column: int


@dataclasses.dataclass(frozen=True)
class Finding:
    """An error or a warning about a kernel. `str` gives it in full, with its source lines."""

    kind: str
    severity: str
    kernel: str
    tpu: str
    device: int
    message: str
    locations: tuple[Location, ...]
    _text: str = dataclasses.field(default="", repr=False, compare=False)
    grid_point: tuple[int, ...] | None = dataclasses.field(default=None, compare=False)
    test: str | None = dataclasses.field(default=None, compare=False)
    _was_raised: bool = dataclasses.field(default=False, repr=False, compare=False)

    def __str__(self) -> str:
        return self._text or f"{self.severity}[{self.kind}]: {self.message}"

    def _repr_html_(self) -> str:
        return Findings([self])._repr_html_()


class Findings(list[Finding]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        rows = [[each.severity, each.kind, each.kernel, str(each)] for each in self]
        heading = ["severity", "kind", "kernel", "finding"]
        return html_table.render([heading, *rows], wording.count(len(self), "finding"))


@dataclasses.dataclass(frozen=True)
class Accepted:
    finding: Finding
    reason: str


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Whether one chip's compiler accepted one kernel."""

    kernel: str
    tpu: str
    verdict: str  # accepted, refused, crashed, timed-out or not-asked; by the rules, also doubtful
    operands: str
    location: Location | None  # The call site.
    vmem_bytes: int | None
    vmem_limit_bytes: int | None


@dataclasses.dataclass
class _Verdicts:
    """This process's, in order."""

    of_compiler: dict[Verdict, None] = dataclasses.field(default_factory=dict)
    of_rules: dict[Verdict, None] = dataclasses.field(default_factory=dict)
    has_compiled_ahead: bool = False


_verdicts = _Verdicts()


def add_verdict(verdict: Verdict) -> None:
    _verdicts.of_compiler[verdict] = None


def add_rule_verdict(verdict: Verdict) -> None:
    _verdicts.of_rules[verdict] = None


def note_compiled_ahead() -> None:
    _verdicts.has_compiled_ahead = True


def forget_verdicts() -> None:
    _verdicts.of_compiler.clear()
    _verdicts.of_rules.clear()
    _verdicts.has_compiled_ahead = False


def take_verdicts() -> "Report":
    """Those of this process, which forgets them."""
    taken = Report(
        verdicts=list(_verdicts.of_compiler),
        rule_verdicts=list(_verdicts.of_rules),
        has_compiled_ahead=_verdicts.has_compiled_ahead,
    )
    forget_verdicts()
    return taken


def add_verdicts(report: "Report") -> None:
    _verdicts.of_compiler |= dict.fromkeys(report.verdicts)
    _verdicts.of_rules |= dict.fromkeys(report.rule_verdicts)
    _verdicts.has_compiled_ahead |= report.has_compiled_ahead


def finding_of(entry: _native.Entry) -> Finding:
    plain = from_native(entry.finding, entry.tpu)
    return dataclasses.replace(plain, device=entry.device, _was_raised=entry.was_raised)


def from_native(found: _native.Finding, tpu: str = "") -> Finding:
    places = (Location(label.file, label.line, label.column) for label in found.labels)
    return Finding(
        kind=found.kind,
        severity="error" if found.is_error else "warning",
        kernel=found.kernel,
        tpu=tpu,
        device=0,
        message=found.message,
        locations=tuple(dict.fromkeys(place for place in places if place.file)),
        _text=found.render(False).rstrip(),
        grid_point=None if found.grid_point is None else tuple(found.grid_point),
    )


def identity_of(finding: Finding) -> Finding:
    """The key under which repeats merge: they differ only in their device and their numbers."""
    return dataclasses.replace(finding, device=0, message=re.sub(r"-?\b\d+", "", finding.message))


@dataclasses.dataclass
class Report:
    findings: list[Finding] = dataclasses.field(default_factory=list)
    # By the kernel's name and chip.
    calls: collections.Counter[tuple[str, str]] = dataclasses.field(
        default_factory=collections.Counter
    )
    verdicts: list[Verdict] = dataclasses.field(default_factory=list)
    accepted: list[Accepted] = dataclasses.field(default_factory=list)
    predicted_seconds: dict[tuple[str, str], float] = dataclasses.field(default_factory=dict)
    rule_verdicts: list[Verdict] = dataclasses.field(default_factory=list)
    has_compiled_ahead: bool = False  # A kernel, which then need not run. It is not saved.
    coverage: Coverage = dataclasses.field(default_factory=Coverage)  # It has a file of its own.

    @classmethod
    def so_far(cls) -> Self:
        """What this process has recorded."""
        calls = {(kernel.name, kernel.tpu): kernel.calls for kernel in _native.kernels()}
        return cls(
            [finding_of(entry) for entry in _native.entries()],
            collections.Counter(calls),
            list(_verdicts.of_compiler),
            [Accepted(finding_of(e), e.finding.accepted_because) for e in _native.accepted()],
            kernel_profile.seconds_by_name(),
            list(_verdicts.of_rules),
            _verdicts.has_compiled_ahead,
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["version"] != VERSION:
            raise ValueError(f"{path} is a report of version {data['version']}, not {VERSION}")
        calls = {(kernel["name"], kernel["tpu"]): kernel["calls"] for kernel in data["kernels"]}
        return cls(
            [_from_json(finding) for finding in data["findings"]],
            collections.Counter(calls),
            [_verdict_from_json(verdict) for verdict in data.get("verdicts", ())],
            [Accepted(_from_json(each), each["reason"]) for each in data.get("accepted", ())],
            {
                (k["name"], k["tpu"]): k["predicted_seconds"]
                for k in data["kernels"]
                if "predicted_seconds" in k
            },
            [_verdict_from_json(verdict) for verdict in data.get("rule_verdicts", ())],
        )

    def write(self, path: Path) -> None:
        kernels: list[dict[str, Any]] = []
        for (name, tpu), calls in sorted(self.calls.items()):
            kernels.append({"name": name, "tpu": tpu, "calls": calls})
            if (name, tpu) in self.predicted_seconds:
                kernels[-1]["predicted_seconds"] = self.predicted_seconds[name, tpu]
        data = {
            "version": VERSION,
            "findings": [_to_json(finding) for finding in self.findings],
            "kernels": kernels,
        }
        if self.verdicts:
            data["verdicts"] = [dataclasses.asdict(verdict) for verdict in self.verdicts]
        if self.rule_verdicts:
            data["rule_verdicts"] = [dataclasses.asdict(each) for each in self.rule_verdicts]
        if self.accepted:
            data["accepted"] = [_to_json(a.finding) | {"reason": a.reason} for a in self.accepted]
        outputs.write_text(path, json.dumps(data, indent=2) + "\n")

    def write_draft(self, path: Path) -> None:
        """Writes a report that a later one will replace, which a stream does not allow."""
        if not outputs.is_stream(path):
            self.write(path)

    def merge(self, other: "Report") -> None:
        places = {identity_of(finding): at for at, finding in enumerate(self.findings)}
        for finding in other.findings:
            at = places.get(identity_of(finding))
            if at is None:
                self.findings.append(finding)
            elif finding.device < self.findings[at].device:
                self.findings[at] = finding
        known = {identity_of(each.finding) for each in self.accepted}
        self.accepted += [each for each in other.accepted if identity_of(each.finding) not in known]
        for kernel, theirs in other.predicted_seconds.items():
            ours = self.predicted_seconds.get(kernel, theirs)
            share = other.calls[kernel] / max(1, self.calls[kernel] + other.calls[kernel])
            self.predicted_seconds[kernel] = ours + (theirs - ours) * share
        self.calls += other.calls
        self.verdicts = list(dict.fromkeys([*self.verdicts, *other.verdicts]))
        self.rule_verdicts = list(dict.fromkeys([*self.rule_verdicts, *other.rule_verdicts]))
        self.has_compiled_ahead |= other.has_compiled_ahead
        self.coverage.merge(other.coverage)

    def of_test(self, test: str) -> Self:
        def mark(finding: Finding) -> Finding:
            return dataclasses.replace(finding, test=test)

        accepted = [Accepted(mark(each.finding), each.reason) for each in self.accepted]
        return dataclasses.replace(self, findings=[*map(mark, self.findings)], accepted=accepted)

    def of_severity(self, severity: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == severity]

    def summary(self, tpu: str, *, asked: bool = False) -> str:
        """`asked` is whether the run would ask the TPU compiler about its kernels."""
        names = {name for name, _ in self.calls}
        names |= {verdict.kernel for verdict in (*self.verdicts, *self.rule_verdicts)}
        counts = (
            wording.count(len(names), "kernel"),
            wording.count(self.calls.total(), "call"),
            wording.count(len(self.of_severity("error")), "error"),
            wording.count(len(self.of_severity("warning")), "warning"),
            *([f"{len(self.accepted)} accepted"] if self.accepted else []),
        )
        compiler = self._tally() if asked or self.verdicts else "the TPU compiler was not asked"
        if self.rule_verdicts:
            compiler = f"checked by built-in rules; {compiler}"
        return f"smalti: emulated TPU {tpu}: {', '.join(counts)}; {compiler}"

    def _tally(self) -> str:
        tally = collections.Counter(verdict.verdict for verdict in self.verdicts)
        words = {"not-asked": "left out", "timed-out": "timed out"}
        counts = [f"{n} {words.get(verdict, verdict)}" for verdict, n in sorted(tally.items())]
        return f"TPU compiler: {', '.join(counts) or 'no kernel to compile'}"


def _public_fields(record: type) -> Iterable[str]:
    return (field.name for field in dataclasses.fields(record) if not field.name.startswith("_"))


def _to_json(finding: Finding) -> dict[str, Any]:
    data = dataclasses.asdict(finding)
    fields = {name: data[name] for name in _public_fields(Finding)}
    if not finding._text:  # It was read from a report that lacks the later fields.
        return {name: value for name, value in fields.items() if value is not None}
    return fields | {"text": str(finding), "raised": finding._was_raised}


def _location_from_json(at: dict[str, Any]) -> Location:
    return Location(at["file"], at["line"], at["column"])


def _verdict_from_json(data: dict[str, Any]) -> Verdict:
    fields = {name: data[name] for name in _public_fields(Verdict)}
    fields["location"] = data["location"] and _location_from_json(data["location"])
    return Verdict(**fields)


def _from_json(data: dict[str, Any]) -> Finding:
    fields = {name: data[name] for name in _public_fields(Finding) if name in data}
    fields["locations"] = tuple(map(_location_from_json, data["locations"]))
    if data.get("grid_point") is not None:
        fields["grid_point"] = tuple(data["grid_point"])
    return Finding(**fields, _text=data.get("text", ""), _was_raised=data.get("raised", False))
