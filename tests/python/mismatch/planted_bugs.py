"""Plants one logic bug at a time in correct kernels, and counts how often its line is cited.

    smalti run tests/python/mismatch/planted_bugs.py 200

A kernel marks the places for bugs by calling `bug`. A line that ends in `# makes NAME` feeds the
access or select on those that end in `# takes NAME`, and either may be cited.
"""

import collections
import inspect
import linecache
import random
import re
import sys
from pathlib import Path
from typing import NamedTuple

import buggy_kernels
import jax
import jax.numpy as jnp
import numpy as np

import smalti

VARIANTS = 5


class Bug:
    """Each method returns its first argument, except at the chosen place."""

    def __init__(self, place=None, variant=0):
        self.place, self.variant, self.places = place, variant, {}

    def _choose(self, kind, right, wrong):
        caller = inspect.getframeinfo(sys._getframe(2), 0).positions
        place = caller.lineno, caller.col_offset
        self.places[place] = kind
        return wrong[self.variant % len(wrong)]() if place == self.place else right

    @staticmethod
    def _other_indices(i, count, other):
        return [
            lambda: i * 0,
            lambda: (i + 1) % count,
            lambda: count - 1 - i,
            lambda: i // 2,
            lambda: jnp.maximum(i - 1, 0) if other is None else other % count,
        ]

    def block(self, i, count, other=None):
        return self._choose("index map", i, self._other_indices(i, count, other))

    def page(self, i, count, other=None):
        return self._choose("page table", i, self._other_indices(i, count, other))

    def start(self, i, count, other=None):
        return self._choose("slice start", i, self._other_indices(i, count, other))

    def bound(self, limit):
        return self._choose("mask", limit, [lambda d=d: limit + d for d in (1, -1, 8, -8, 3)])

    def first(self, step, outer):
        wrong = [
            lambda: (step == 0) & (outer == 0),
            lambda: step <= 1,
            lambda: step == 1,
            lambda: step >= 0,
            lambda: (step == 0) & (outer % 2 == 0),
        ]
        return self._choose("reset", step == 0, wrong)


class Planted(NamedTuple):
    kernel: object
    kind: str
    place: tuple[int, int]
    variant: int

    def __str__(self):
        return f"{self.kernel.__name__}, {self.kind} at {self.place}, variant {self.variant}"

    def lines(self):
        """The planted line, and those that it feeds."""
        file, line = inspect.getfile(self.kernel), self.place[0]
        source, first = inspect.getsourcelines(self.kernel)
        made = re.findall(r"# makes (\w+)", linecache.getline(file, line))
        takes = (
            first + i for i, text in enumerate(source) if made and f"# takes {made[0]}" in text
        )
        return {line, *takes}


def build(kernel, bug):
    return kernel(bug, np.random.default_rng(0))


def all_bugs(seed, kernels=buggy_kernels.KERNELS):
    bugs = []
    for kernel in kernels:
        function, _, args = build(kernel, survey := Bug())
        jax.eval_shape(function, *args)
        for place, kind in survey.places.items():
            bugs += [Planted(kernel, kind, place, variant) for variant in range(VARIANTS)]
    random.Random(seed).shuffle(bugs)
    return bugs


def explanation(planted):
    """None if the bug leaves the result as it is, or is an error that Smalti reports anyway."""
    function, reference, args = build(planted.kernel, Bug(planted.place, planted.variant))
    try:
        smalti.assert_matches(function, reference, *args, rtol=0.03, atol=0.03)
    except AssertionError as error:
        return str(error)
    except jax.errors.JaxRuntimeError:
        return None
    return None


def is_cited(planted, text):
    name = re.escape(Path(inspect.getfile(planted.kernel)).name)
    assert len(set(re.findall(r"\.py:\d+", text))) <= 5, text
    return bool({int(line) for line in re.findall(rf"{name}:(\d+)", text)} & planted.lines())


def trials(bugs, count):
    for planted in bugs:
        if count and (text := explanation(planted)):
            count -= 1
            yield planted, text, is_cited(planted, text)


if __name__ == "__main__":
    tally = collections.defaultdict(list)
    for planted, text, cited in trials(all_bugs(seed=0), int(sys.argv[1])):
        for group in (planted.kind, planted.kernel.__name__, "all"):
            tally[group].append(cited)
        if not cited:
            print(f"missed: {planted}\n{text}\n", flush=True)
    for group, outcomes in sorted(tally.items()):
        print(f"{group}: {sum(outcomes)} of {len(outcomes)}")
