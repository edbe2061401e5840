"""What a program of `mutant_programs` does, worked out one element at a time."""

import collections
import itertools

import numpy as np
from mutant_programs import SEMAPHORES, WIDTH, Start, Store, Wait

# An element is a number, or one of these.
UNWRITTEN, STRAY = "unwritten", "stray"
# Every part is made of whole runs of 128 columns, so the ends of those stand for the rest.
COLUMNS = (0, 127, 128, WIDTH - 1)


class _Halt(Exception):
    pass


def _sum(values):
    return next((mark for mark in (STRAY, UNWRITTEN) if mark in values), None) or sum(values)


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
        # By semaphore: the elements that DMAs may still be reading, and writing.
        self.reading = collections.defaultdict(set)
        self.writing = collections.defaultdict(set)
        self.w_block = None
        self.visited = set()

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

    def touch(self, cells, *, writes):
        busy = [*self.writing.values(), *(self.reading.values() if writes else ())]
        if any(not others.isdisjoint(cells) for others in busy):
            self.errors.add("race")

    def semaphore(self, op, step):
        self.require(0 <= op.semaphore.at(step) < SEMAPHORES)
        return op.semaphore.at(step)

    def start(self, op, step):
        source, target = self.cells(op.source, step), self.cells(op.target, step)
        self.require(all(map(self.inside, source + target)))
        semaphore = self.semaphore(op, step)
        self.touch(source, writes=False)
        self.touch(target, writes=True)
        self.reading[semaphore].update(source)
        self.writing[semaphore].update(target)
        self.counts[semaphore] += op.target.rows * op.target.columns
        # Any moment before the wait would do: only a race could tell them apart.
        self.memory.update(zip(target, [self.memory[cell] for cell in source], strict=True))

    def wait(self, op, step):
        semaphore = self.semaphore(op, step)
        self.counts[semaphore] -= op.rows * op.columns
        self.require(self.counts[semaphore] >= 0, "deadlock")
        if self.counts[semaphore] == 0:
            self.reading[semaphore].clear()
            self.writing[semaphore].clear()

    def store(self, op, step):
        terms = []
        for cells in (self.cells(term, step) for term in op.terms):
            self.touch(cells, writes=False)
            terms.append([self.memory[cell] if self.inside(cell) else STRAY for cell in cells])
        target = self.cells(op.target, step)
        self.require(all(map(self.inside, target)))
        self.touch(target, writes=True)
        for i, cell in enumerate(target):
            self.memory[cell] = _sum([term[i] for term in terms])

    def write_back(self):
        for cell in self.cells_of("w") if self.w_block is not None else ():
            row = self.w_block * self.program.block + cell[1]
            self.memory["W", row, cell[2]] = self.memory.pop(cell, UNWRITTEN)

    def move_windows(self, step):
        size = self.program.block
        v_block, w_block = self.program.v_block.at(step), self.program.w_block.at(step)
        if w_block != self.w_block:
            self.require(0 <= w_block * size < self.rows["W"])
            if w_block in self.visited:
                self.errors.add("output-revisit")
            self.write_back()
            self.visited.add(w_block)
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
        results = {self.memory[cell] for ref in "oW" for cell in self.cells_of(ref)}
        if any(self.counts.values()):
            self.errors.add("semaphore-leak")
        if STRAY in results:
            self.errors.add("out-of-bounds")
        return self.errors or ({"uninitialized"} if UNWRITTEN in results else set())

    def results(self):
        """The COLUMNS of both outputs, with NaN for what is undefined."""
        outputs = ([self.memory[cell] for cell in self.cells_of(ref)] for ref in "oW")
        numbers = ([np.nan if value == UNWRITTEN else value for value in one] for one in outputs)
        return [np.float32(one).reshape(-1, len(COLUMNS)) for one in numbers]
