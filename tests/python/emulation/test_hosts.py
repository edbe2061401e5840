"""Two processes on loopback, against one."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

PROGRAMS = Path(__file__).parents[1] / "host_programs.py"
SHIFTED_TWICE = "[2048. 3072.    0. 1024.]\n"
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}


class Outcome(NamedTuple):
    status: int
    printed: str
    findings: list
    kernels: list


class Run:
    def __init__(self, report, flags, arguments):
        self.report = report
        command = [sys.executable, "-m", "smalti", "run", "--devices=4", f"--report={report}"]
        self.process = subprocess.Popen(
            [*command, *flags, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def outcome(self):
        try:
            printed, self.errors = self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        print(self.errors)
        report = json.loads(self.report.read_text())
        lines = re.findall("<<(.*?)>>", printed, re.DOTALL)
        return Outcome(
            self.process.returncode, "".join(lines), report["findings"], report["kernels"]
        )


@pytest.fixture
def launch(tmp_path):
    return lambda name, *flags: Run(tmp_path / "report.json", flags, [PROGRAMS, name]).outcome()


@pytest.fixture
def start_by_hand(tmp_path):
    def start(name, *flags):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
        return [
            Run(tmp_path / f"{host}.json", flags, [PROGRAMS, name, coordinator, host])
            for host in "01"
        ]

    return start


def said(outcome):
    return [(finding["kind"], finding["message"]) for finding in outcome.findings]


@pytest.mark.parametrize(
    ("name", "seed", "kinds"),
    [
        pytest.param("ring", 0, [], marks=pytest.mark.every_jax),
        ("race", 0, ["race"]),
        ("deadlock", 2, ["deadlock"]),
        ("random", 1, []),
    ],
)
def test_two_hosts_do_as_one(launch, name, seed, kinds):
    alone = launch(name, f"--seed={seed}")
    assert (alone.status, [kind for kind, _ in said(alone)]) == (len(kinds), kinds)
    assert kinds or alone.printed.endswith(SHIFTED_TWICE)
    assert launch(name, f"--seed={seed}", "--hosts=2") == alone


def test_a_program_may_start_its_own_job(start_by_hand):
    first, second = (run.outcome() for run in start_by_hand("ring"))
    assert (first.status, second.status, first.printed) == (0, 0, SHIFTED_TWICE)


def test_every_host_raises_an_error(start_by_hand):
    first, second = (run.outcome() for run in start_by_hand("race"))
    assert (first.status, second.status) == (1, 1)
    assert first.findings == second.findings != []


@pytest.mark.parametrize(
    ("name", "killed"),
    [
        ("killed_before_a_kernel", 1),
        ("killed_during_a_sleep", 1),
        pytest.param("coordinator_killed", 0, marks=pytest.mark.every_jax),
    ],
)
def test_a_killed_host_is_named_by_the_other(start_by_hand, name, killed):
    runs = start_by_hand(name, "--timeout=100000")
    assert runs.pop(killed).outcome().status == -9
    survivor, message = runs[0].outcome(), f"host {killed} has died, or cannot be reached"
    assert (survivor.status, said(survivor)) == (1, [("host-lost", message)])
    assert f"error[host-lost]: {message}" in runs[0].errors


@pytest.mark.parametrize(
    ("name", "flags", "kind", "words"),
    [
        ("killed_before_a_kernel", [], "host-lost", "host 1 has died"),
        ("raises", [], "host-lost", "host 1 has ended with an error"),
        (
            "returns",
            [],
            "host-lost",
            "the program of host 1 has ended, while kernel `kernel` still waits",
        ),
        ("sleeps", ["--timeout=4"], "timeout", "devices 2 and 3 of host 1 did not reach kernel"),
    ],
)
def test_a_host_that_does_not_come(launch, name, flags, kind, words):
    outcome = launch(name, "--hosts=2", *flags)
    assert (outcome.status, outcome.printed) == (1, SHIFTED_TWICE)
    assert said(outcome)[0][0] == kind
    assert words in said(outcome)[0][1]


@pytest.mark.parametrize(
    ("action", "kind"), [("sys.exit()", "host-lost"), ("time.sleep(1000)", "timeout")]
)
def test_a_host_that_never_joins(tmp_path, action, kind):
    (tmp_path / "late.py").write_text(
        "import os, sys, time, jax\n"
        f"try: os.mkdir({str(tmp_path / 'first')!r})\n"
        f"except FileExistsError: {action}\n"
        "jax.devices()\n"
    )
    flags = ["--hosts=2", f"--timeout={1 if kind == 'timeout' else 100}"]
    outcome = Run(tmp_path / "report.json", flags, [tmp_path / "late.py"]).outcome()
    assert outcome.status == 1
    assert [found for found, _ in said(outcome) if found != "no-kernels"] == [kind]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_job_on_one_machine_listens_on_loopback_alone(launch):
    addresses = launch("listens", "--hosts=2").printed.replace(SHIFTED_TWICE, "").split()
    assert len(addresses) >= 3
    assert set(addresses) <= LOOPBACK


def test_hosts_must_share_the_devices_evenly():
    command = [sys.executable, "-m", "smalti", "run", "--hosts=3", "--devices=8", PROGRAMS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "3 hosts cannot share 8 devices" in done.stderr


@pytest.mark.every_jax
def test_hosts_hold_blocks_of_chips_with_a_tpus_ids(launch):
    outcome = launch("layout", "--devices=16", "--hosts=4")
    ids = [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]
    listing, names, shifted = outcome.printed.split("\n", 2)
    assert (outcome.status, outcome.findings) == (0, [])
    assert listing == str([(id_, i // 4) for i, id_ in enumerate(ids)])
    assert names == (
        "TpuDevice(id=4, process_index=0, coords=(0,1,0), core_on_chip=0) "
        "TPU_5(process=0,(1,1,0,0))"
    )
    assert list(map(float, shifted.strip("[]\n").split())) == [
        1024 * ((i - 2) % 16) for i in range(16)
    ]


def test_a_failed_kernels_shard_raises_on_every_host(launch):
    outcome = launch("failed_shard", "--hosts=2")
    assert (outcome.status, [kind for kind, _ in said(outcome)]) == (0, ["deadlock"])
