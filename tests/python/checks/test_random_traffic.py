"""Races, deadlocks and results of random programs on four devices, against a model."""

import os

import pytest
from check_support import attempt

import random_traffic as traffic
import smalti
from kernel_support import assert_same
from smalti._session import session

PROGRAMS = int(os.environ.get("SMALTI_RANDOM_PROGRAMS", 40))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_races_and_results_agree_with_the_model(seed):
    run, races = traffic.runner(), 0
    for number in range(seed * PROGRAMS, (seed + 1) * PROGRAMS):
        ops = traffic.generate(number)
        with smalti.options(seed=seed):
            result, findings = attempt(lambda: run(traffic.table(ops)))  # noqa: B023
        session.forget()
        assert {found.kind for found in findings} == (
            {"race"} if traffic.has_race(ops) else set()
        ), number
        races += bool(findings)
        if not findings:
            assert_same(result[: traffic.DEVICES], traffic.expected(ops))
    assert PROGRAMS / 10 < races < PROGRAMS * 0.9


@pytest.mark.parametrize("seed", [0, 3])
def test_a_dropped_signal_is_a_deadlock(seed):
    run, dropped = traffic.runner(), 0
    for number in range(PROGRAMS // 2):
        ops = traffic.generate(number)
        if signal := next((op for op in ops if op.kind == traffic.Kind.SIGNAL), None):
            ops.remove(signal)
            with smalti.options(seed=seed, checks="none", timeout=10**5):
                _, findings = attempt(lambda: run(traffic.table(ops)))  # noqa: B023
            session.forget()
            assert [(found.kind, found.device) for found in findings] == [
                ("deadlock", signal.peer)
            ], number
            dropped += 1
    assert dropped > PROGRAMS / 4
