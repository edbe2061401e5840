"""The findings as a SARIF 2.1.0 log, which code hosts show beside their lines."""

import importlib.metadata
import json
import os
import urllib.parse
from pathlib import Path
from typing import Any

from smalti._base import outputs
from smalti._report.report import Finding, Location, Report

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "%SRCROOT%"
# Where the run began. The program may change its folder.
_folder = Path(os.path.realpath("."))


def _location(at: Location) -> dict[str, Any]:
    path = Path(os.path.realpath(_folder / at.file))
    artifact = {"uri": path.as_uri()}
    if path.is_relative_to(_folder):
        relative = urllib.parse.quote(os.fsencode(path.relative_to(_folder)))
        artifact = {"uri": relative, "uriBaseId": _ROOT}
    region = {"startLine": at.line} | ({"startColumn": at.column} if at.column else {})
    return {
        "physicalLocation": {"artifactLocation": artifact} | ({"region": region} if at.line else {})
    }


def _plain(text: str) -> str:
    """In a SARIF message, brackets make a link, and braces a placeholder."""
    return text.translate({ord(c): f"\\{c}" for c in "\\[]"} | {ord(c): c * 2 for c in "{}"})


def _result(finding: Finding, reason: str | None = None) -> dict[str, Any]:
    places = [_location(at) for at in finding.locations]
    kernel = f"In kernel `{finding.kernel}`: " * bool(finding.kernel)
    details = {"tpu": finding.tpu, "gridPoint": finding.grid_point, "test": finding.test}
    result = {
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": {"text": _plain(kernel + finding.message)},
        "locations": places[:1],
        "relatedLocations": [{"id": i} | place for i, place in enumerate(places[1:], 1)],
        "properties": {"kernel": finding.kernel, **details, "text": str(finding)},
    }
    if reason is not None:
        result["suppressions"] = [{"kind": "external", "justification": reason}]
    return result


def write(path: Path, report: Report) -> None:
    results = [_result(finding) for finding in report.findings]
    results += (_result(each.finding, each.reason) for each in report.accepted)
    driver = {
        "name": "Smalti",
        "version": importlib.metadata.version("smalti"),
        "rules": [{"id": kind} for kind in sorted({result["ruleId"] for result in results})],
    }
    run = {
        "tool": {"driver": driver},
        "originalUriBaseIds": {_ROOT: {"uri": _folder.as_uri().removesuffix("/") + "/"}},
        "results": results,
    }
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    outputs.write_text(path, json.dumps(log, indent=2) + "\n")
