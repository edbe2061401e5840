"""A pytest plugin that runs one test from each family of another project's suite, and tallies them.

    PYTHONPATH=tests/conformance pytest -p sample --smalti=v6e --tally results.jsonl ...
    python tests/conformance/sample.py results.jsonl

Tests whose ids differ only in a trailing number are a family. The choice goes by a hash of the id.
"""

import collections
import hashlib
import json
import re
import sys
from pathlib import Path

import pytest

from smalti import _native, _session


def pytest_addoption(parser):
    parser.addoption("--tally", metavar="FILE", help="append each test's outcome to this file")
    parser.addoption("--one-in", metavar="N", type=int, default=1, help="keep one family in N")


def _hash(text):
    return int(hashlib.sha256(text.encode()).hexdigest(), 16)


def pytest_collection_modifyitems(config, items):
    families = collections.defaultdict(list)
    for item in items:
        # Without the folder, which depends on where the suite is kept.
        name = item.nodeid.rpartition(".py::")[2]
        if "interpret" not in name.lower():
            families[f"{item.path.name}::{re.sub(r'[0-9]+$', '', name)}"].append(
                (_hash(name), item)
            )
    items[:] = [
        min(members, key=lambda member: member[0])[1]
        for family, members in families.items()
        if _hash(family) % config.option.one_in == 0
    ]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        _session.settle()
        item.user_properties.append(("kernels", sum(k.calls for k in _native.kernels())))


def pytest_configure(config):
    if config.option.tally and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Tally(Path(config.option.tally)))


class _Tally:
    def __init__(self, path):
        self.path = path

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        ran_kernel = dict(report.user_properties).get("kernels")
        outcome = "no kernel" if report.passed and not ran_kernel else report.outcome
        crash = getattr(report.longrepr, "reprcrash", None)
        why = crash.message if crash else str(report.longrepr or "")
        row = {
            "test": report.nodeid,
            "outcome": outcome,
            "seconds": report.duration,
            "why": why[:3000],
        }
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)


def table(path):
    """A test that fails in any phase has failed."""
    outcomes = {}
    for row in map(json.loads, Path(path).read_text().splitlines()):
        if outcomes.get(row["test"]) != "failed":
            outcomes[row["test"]] = row["outcome"]
    counts = collections.defaultdict(collections.Counter)
    for test, outcome in outcomes.items():
        counts[f"`{Path(test.partition('::')[0]).stem}`"][outcome] += 1
    counts = {**dict(sorted(counts.items())), "All": sum(counts.values(), collections.Counter())}
    columns = ("passed", "failed", "skipped", "no kernel")
    lines = [
        "| File | Passed | Failed | Skipped itself | Ran no kernel |",
        "|---|---:|---:|---:|---:|",
    ]
    lines += [
        f"| {name} | {' | '.join(str(of[c]) for c in columns)} |" for name, of in counts.items()
    ]
    passed, failed = counts["All"]["passed"], counts["All"]["failed"]
    return "\n".join(
        [*lines, "", f"{passed / max(passed + failed, 1):.1%} of those that count pass."]
    )


if __name__ == "__main__":
    print(table(sys.argv[1]))
