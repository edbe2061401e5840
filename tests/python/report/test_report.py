import dataclasses
import json
from collections import Counter
from pathlib import Path

import pytest

from smalti import Location
from smalti._report.report import Report

SAMPLE = Path(__file__).parents[1] / "data" / "report_v1.json"


def test_version_1_is_frozen(tmp_path):
    report = Report.read(SAMPLE)
    assert report.findings[0].locations == (Location("scale.py", 14, 3),)
    report.write(tmp_path / "report.json")
    assert (tmp_path / "report.json").read_text() == SAMPLE.read_text()
    assert [file.name for file in tmp_path.iterdir()] == ["report.json"]


def test_accepted_findings_are_frozen_and_counted_apart(tmp_path):
    sample = SAMPLE.with_name("report_v1_accepted.json")
    report = Report.read(sample)
    report.write(tmp_path / "report.json")
    assert (tmp_path / "report.json").read_text() == sample.read_text()
    report.merge(Report.read(sample))
    assert "0 errors, 0 warnings, 1 accepted;" in report.summary("v6e")


def test_unknown_fields_are_ignored_and_unknown_versions_are_not(tmp_path):
    data, path = json.loads(SAMPLE.read_text()), tmp_path / "report.json"
    for record in (data, data["findings"][0], data["findings"][0]["locations"][0]):
        record["later"] = 1
    path.write_text(json.dumps(data))
    assert Report.read(path) == Report.read(SAMPLE)
    path.write_text(json.dumps(data | {"version": 2}))
    with pytest.raises(ValueError, match="version 2"):
        Report.read(path)


def test_merging_drops_repeats_and_adds_calls():
    (finding,) = Report.read(SAMPLE).findings
    first, repeat, other = (
        dataclasses.replace(finding, message=message, device=device)
        for device, message in enumerate(["`out0` row 3", "`out0` row -12", "`out1` row 3"])
    )
    report = dataclasses.replace(Report.read(SAMPLE), findings=[first])
    report.merge(dataclasses.replace(Report.read(SAMPLE), findings=[repeat, other]))
    assert report.findings == [first, other]
    assert "1 kernel, 2 calls, 2 errors, 0 warnings" in report.summary("v6e")


def test_merging_keeps_the_mean_time_of_a_call():
    kernel, merged = ("scale", "v6e"), Report()
    for calls, seconds in ((1, 8.0), (3, 4.0)):
        merged.merge(Report(calls=Counter({kernel: calls}), predicted_seconds={kernel: seconds}))
    assert merged.predicted_seconds == {kernel: (8 + 3 * 4) / 4}
