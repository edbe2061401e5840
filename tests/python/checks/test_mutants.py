"""Smalti and a brute-force model must agree on correct kernels with one fault put in.

To try more, and count them by mutation and verdict:

    SMALTI_MUTANTS=1000 ./dev test tests/python/checks/test_mutants.py -rP --show-capture=stdout
"""

import collections
import functools
import os
import random

import jax.numpy as jnp
import numpy as np
import pytest
from check_support import attempt, build, copy, vmem
from jax import lax
from jax.experimental import pallas as pl
from mutant_model import COLUMNS, Model
from mutant_programs import MUTATIONS, SEMAPHORES, WIDTH, Start, Wait, correct_program

from kernel_support import DMA, HBM, assert_same, like, ramp
from smalti._session import session

MUTANTS = int(os.environ.get("SMALTI_MUTANTS", "80"))
VERDICTS = {
    "silent",
    "race",
    "deadlock",
    "semaphore-leak",
    "out-of-bounds",
    "uninitialized",
    "output-revisit",
}


def traced(index, step):
    """`index.at(step)`, in fewer ops."""
    turns = lax.div(step + (index.ahead + index.period * index.divisor), index.divisor)
    return lax.rem(turns, index.period) * index.scale + index.offset


def emit(op, refs, step):
    def view(part):
        rows = pl.ds(traced(part.row, step), part.rows, part.stride)
        return refs[part.ref].at[rows, pl.ds(part.column, part.columns)]

    if isinstance(op, Start | Wait):
        semaphore = refs["sems"].at[traced(op.semaphore, step)]
        if isinstance(op, Start):
            copy(view(op.source), view(op.target), semaphore).start()
        else:
            sized = refs["ins"].at[: op.rows, : op.columns]
            copy(sized, sized, semaphore).wait()
    else:
        zeros = jnp.zeros((op.target.rows, op.target.columns))
        view(op.target)[...] = sum((view(term)[...] for term in op.terms), zeros)


def as_pallas(program):
    def kernel(*arguments):
        refs = dict(zip(("x", "v", "o", "w", "ins", "outs", "acc", "sems"), arguments, strict=True))
        step = pl.program_id(0)
        for op in program.body:
            run = functools.partial(emit, op, refs, step)
            if len(op.steps) == program.steps:
                run()
            else:
                pl.when((1 << step) & sum(1 << i for i in op.steps) != 0)(run)

    def window(index):
        return pl.BlockSpec((program.block, WIDTH), lambda step: (traced(index, step), 0))

    rows = dict(program.rows)
    return build(
        kernel,
        [like((rows[ref], WIDTH)) for ref in "ow"],
        grid=(program.steps,),
        ins=[HBM, window(program.v_block)],
        outs=[HBM, window(program.w_block)],
        scratch=[*(vmem(rows[ref], WIDTH) for ref in ("ins", "outs", "acc")), DMA((SEMAPHORES,))],
    )


def operands(program):
    x = ramp(dict(program.rows)["x"], WIDTH)
    return x, x % 97 * 3


def agreed_verdict(program, name):
    model = Model(program, *operands(program))
    verdict = model.verdict()
    results, findings = attempt(lambda: as_pallas(program)(*operands(program)))
    session.forget()
    errors = [finding for finding in findings if finding.severity == "error"]
    assert {finding.kind for finding in errors or findings} == verdict, (name, program)
    if not errors:
        assert_same([np.take(result, COLUMNS, 1) for result in results], model.results())
    return sorted(verdict) or ["silent"]


@pytest.mark.usefixtures("without_rules")
def test_the_programs_are_correct_before_they_are_mutated():
    for seed in range(5):
        assert agreed_verdict(correct_program(random.Random(seed)), seed) == ["silent"]


@pytest.mark.usefixtures("without_rules")
def test_verdicts_agree():
    counts = collections.Counter()
    seen = set()
    for seed in range(MUTANTS):
        rng = random.Random(seed)
        mutate = MUTATIONS[seed % len(MUTATIONS)]
        program = correct_program(rng)
        assert not Model(program, *operands(program)).verdict()
        verdict = agreed_verdict(mutate(program, rng), f"seed {seed}, {mutate.__name__}")
        counts[mutate.__name__, " + ".join(verdict)] += 1
        seen.update(verdict)
    for (mutation, verdict), count in sorted(counts.items()):
        print(f"{mutation:20} {verdict:40} {count:4}")
    assert seen == VERDICTS
