"""What a program of `mutant_programs` does, worked out one element at a time."""

import collections
import itertools

import numpy as np
from mutant_programs import SEMAPHORES, WIDTH, Start, Store, Wait

# An element is a number, or one of these.
UNWRITTEN, STRAY, RACY = "unwritten", "stray", "racy"
# Every part is made of whole runs of 128 columns, so the ends of those stand for the rest.
COLUMNS = (0, 127, 128, WIDTH - 1)


class _Halt(Exception):
    pass


class Agreed(float):
    """What two racing writes both hold."""


def _sum(values):
    if mark := next((mark for mark in (RACY, STRAY, UNWRITTEN) if mark in values), None):
        return mark
    return Agreed(sum(values)) if any(isinstance(v, Agreed) for v in values) else float(sum(values))


class Model:
    def __init__(self, program, x, v):
        self.program = program
        self.errors = set()
        self.rows = dict(program.rows)
        self.rows |= {"V": self.rows["v"], "W": self.rows["w"]}  # The windows' arrays.
        self.rows |= {"v": program.block, "w": program.block}
        self.memory = collections.defaultdict(lambda: UNWRITTEN)
        for ref, array in (("x", x), ("V", v)):
            self.memory.update({cell: float(array[cell[1:]]) for cell in self.cells_of(ref)})
        self.counts = collections.Counter()
        # By semaphore: each element that a DMA may still be copying, and where to.
        self.in_flight = collections.defaultdict(list)
        self.w_block = None
        self.has_stored = False  # To that block.
        self.stored_blocks = set()

    def cells_of(self, ref):
        return list(itertools.product([ref], range(self.rows[ref]), COLUMNS))

    def cells(self, part, step):
        rows = [part.row.at(step) + i * part.stride for i in range(part.rows)]
        columns = [column for column in COLUMNS if 0 <= column - part.column < part.columns]
        return list(itertools.product([part.ref], rows, columns))

    def inside(self, cell):
        return 0 <= cell[1] < self.rows[cell[0]]

    def require(self, holds, kind="out-of-bounds"):
        if not holds:
            self.errors.add(kind)
            raise _Halt

    def copies(self, side):
        """For each element on that side of a DMA in flight, those on the other."""
        others = collections.defaultdict(set)
        for pair in itertools.chain(*self.in_flight.values()):
            others[pair[side]].add(pair[1 - side])
        return others

    def read(self, cells):
        sources = self.copies(1)
        return [
            RACY if cell in sources else self.memory[cell] if self.inside(cell) else STRAY
            for cell in cells
        ]

    def write(self, cells, values, origins):
        targets, sources = self.copies(0), self.copies(1)
        for cell, value, origin in zip(cells, values, origins, strict=True):
            old = self.memory[cell]
            self.memory[cell] = value
            if cell not in sources:
                continue
            if old != value:
                self.memory[cell] = RACY
            elif isinstance(old, Agreed) or (isinstance(old, float) and sources[cell] != {origin}):
                self.memory[cell] = Agreed(value)
        for cell in cells:
            self.memory.update(dict.fromkeys(targets.get(cell, ()), RACY))

    def semaphore(self, op, step):
        self.require(0 <= op.semaphore.at(step) < SEMAPHORES)
        return op.semaphore.at(step)

    def start(self, op, step):
        source, target = self.cells(op.source, step), self.cells(op.target, step)
        self.require(all(map(self.inside, source + target)))
        semaphore = self.semaphore(op, step)
        self.write(target, self.read(source), source)
        self.in_flight[semaphore] += zip(source, target, strict=True)
        self.counts[semaphore] += op.target.rows * op.target.columns

    def wait(self, op, step):
        semaphore = self.semaphore(op, step)
        self.counts[semaphore] -= op.rows * op.columns
        self.require(self.counts[semaphore] >= 0, "deadlock")
        if self.counts[semaphore] == 0:
            self.in_flight[semaphore].clear()

    def store(self, op, step):
        terms = [self.read(self.cells(term, step)) for term in op.terms]
        target = self.cells(op.target, step)
        self.require(all(map(self.inside, target)))
        sums = [_sum([term[i] for term in terms]) for i in range(len(target))]
        self.has_stored |= op.target.ref == "w"
        self.write(target, sums, [None] * len(target))

    def write_back(self):
        if self.has_stored:
            self.stored_blocks.add(self.w_block)
        self.has_stored = False
        for cell in self.cells_of("w") if self.w_block is not None else ():
            row = self.w_block * self.program.block + cell[1]
            self.memory["W", row, cell[2]] = self.memory.pop(cell, UNWRITTEN)

    def move_windows(self, step):
        size = self.program.block
        v_block, w_block = self.program.v_block.at(step), self.program.w_block.at(step)
        if w_block != self.w_block:
            self.require(0 <= w_block * size < self.rows["W"])
            if w_block in self.stored_blocks:
                self.errors.add("output-revisit")
            self.write_back()
            self.w_block = w_block
        self.require(0 <= v_block * size < self.rows["V"])
        for cell in self.cells_of("v"):
            self.memory[cell] = self.memory["V", v_block * size + cell[1], cell[2]]

    def verdict(self):
        """The kinds of error; if there are none, those of warning."""
        run = {Start: self.start, Wait: self.wait, Store: self.store}
        try:
            for step in range(self.program.steps):
                self.move_windows(step)
                for op in self.program.body:
                    if step in op.steps:
                        run[type(op)](op, step)
        except _Halt:
            return self.errors
        self.write_back()
        results = [self.memory[cell] for ref in "oW" for cell in self.cells_of(ref)]
        if any(self.counts.values()):
            self.errors.add("semaphore-leak")
        if STRAY in results:
            self.errors.add("out-of-bounds")
        if RACY in results:
            self.errors.add("race")
        warnings = {"uninitialized"} if UNWRITTEN in results else set()
        if any(isinstance(value, Agreed) for value in results):
            warnings.add("race")
        return self.errors or warnings

    def results(self):
        """The COLUMNS of both outputs, with NaN for what is undefined."""
        outputs = ([self.memory[cell] for cell in self.cells_of(ref)] for ref in "oW")
        numbers = ([np.nan if value == UNWRITTEN else value for value in one] for one in outputs)
        return [np.float32(one).reshape(-1, len(COLUMNS)) for one in numbers]
