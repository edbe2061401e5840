"""A pytest plugin that runs one test from each family of another project's suite, and tallies them.

    PYTHONPATH=tests/conformance pytest -p sample --smalti=v6e --tally results.jsonl ...
    python tests/conformance/sample.py results.jsonl

Tests whose ids differ only in a trailing number, before pytest's closing bracket if there is one,
are a family. The choice goes by a hash of the id.
"""

import collections
import hashlib
import json
import os
import re
import sys
import threading
from pathlib import Path

import pytest

from smalti import _native
from smalti._session import session


def pytest_addoption(parser):
    parser.addoption("--tally", metavar="FILE", help="append each test's outcome to this file")
    parser.addoption("--one-in", metavar="N", type=int, default=1, help="keep one family in N")
    parser.addoption(
        "--longest",
        metavar="SECONDS",
        type=float,
        help="end the xdist worker of a test that takes longer, and count the test as too large",
    )
    parser.addoption(
        "--kernels",
        metavar="FOLDER",
        type=Path,
        help="save each test's kernels there",
    )
    parser.addoption(
        "--no-run",
        action="store_true",
        help="with --kernels, end each test at its first computation that has a kernel",
    )


class _KernelKeeper:
    """For alarms.py, which needs no results."""

    def __init__(self, folder, ends_test):
        self.folder, self.ends_test, self.lowered, self.test = folder, ends_test, [], None

    def pytest_runtest_setup(self, item):
        from smalti._emulation import lowering
        from smalti._jax_compat import compilation

        if self.test is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            lowering.after_each_kernel(lambda _, kernel: self.lowered.append(kernel.source))
            compilation.before_compiling(self.save)
        self.test, self.lowered = item.nodeid, []

    def save(self, _, compiler_options):
        from smalti._base import chips
        from smalti._base.options import current_options

        chip = current_options().chip
        lowered, self.lowered = self.lowered, []
        for source in lowered:
            file = self.folder / f"{_hash(source):064x}.mlir"
            file.write_text(source)
            limit = chips.scoped_vmem_bytes(chip, compiler_options.items())
            row = {"test": self.test, "file": file.name, "tpu": chip.name, "vmem": limit}
            with (self.folder / "index.jsonl").open("a") as index:
                print(json.dumps(row), file=index)
        if lowered and self.ends_test:
            pytest.skip("its kernels are saved")


def _hash(text):
    return int(hashlib.sha256(text.encode()).hexdigest(), 16)


def pytest_collection_modifyitems(config, items):
    families = collections.defaultdict(list)
    for item in items:
        # Without the folder, which depends on where the suite is kept.
        name = item.nodeid.rpartition(".py::")[2]
        if "interpret" not in name.lower():
            family = re.sub(r"[0-9]+(?=\]?$)", "", name)
            families[f"{item.path.name}::{family}"].append((_hash(name), item))
    items[:] = [
        min(members, key=lambda member: member[0])[1]
        for family, members in families.items()
        if _hash(family) % config.option.one_in == 0
    ]


def _append(path, test, outcome, seconds, why=""):
    row = {"test": test, "outcome": outcome, "seconds": seconds, "why": why[:3000]}
    with Path(path).open("a") as file:
        print(json.dumps(row), file=file)


def _give_up(item):
    _append(item.config.option.tally, item.nodeid, "too large", item.config.option.longest)
    os._exit(1)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item):
    timer = threading.Timer(item.config.option.longest, _give_up, [item])
    timer.start()
    try:
        return (yield)
    finally:
        timer.cancel()
        session.settle()
        item.user_properties.append(("kernels", sum(k.calls for k in _native.kernels())))


def pytest_configure(config):
    if config.option.kernels:
        config.pluginmanager.register(_KernelKeeper(config.option.kernels, config.option.no_run))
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
        if re.search(r"Out of memory allocating|MemoryError|Unable to allocate", why):
            outcome = "too large"
        _append(self.path, report.nodeid, outcome, report.duration, why)


def table(path):
    """A test that fails in any phase has failed, unless it was too large for the machine."""
    outcomes = {}
    for row in map(json.loads, Path(path).read_text().splitlines()):
        earlier = outcomes.get(row["test"])
        if earlier != "too large" and (earlier != "failed" or row["outcome"] == "too large"):
            outcomes[row["test"]] = row["outcome"]
    counts = collections.defaultdict(collections.Counter)
    for test, outcome in outcomes.items():
        file = Path(test.partition("::")[0].rpartition("_src/ops/")[2])
        counts[f"`{file.parent if file.parent.name else file.stem}`"][outcome] += 1
    counts = {**dict(sorted(counts.items())), "All": sum(counts.values(), collections.Counter())}
    columns = ("passed", "failed", "skipped", "no kernel", "too large")
    lines = [
        "| File | Passed | Failed | Skipped itself | Ran no kernel | Too large |",
        "|---|---:|---:|---:|---:|---:|",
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
