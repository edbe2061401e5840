"""Small kernels as data: correct ones at random, and faults to put into them.

Every ref is an f32 matrix of WIDTH columns, and the grid has one axis.

    x, o          an input and an output in HBM
    v, w          an input and an output window
    ins, outs     slots that DMAs fill and drain
    acc           an accumulator
"""

from dataclasses import dataclass, fields, is_dataclass, replace

WIDTH = 256
SEMAPHORES = 12


@dataclass(frozen=True)
class Index:
    scale: int = 0
    offset: int = 0
    ahead: int = 0
    period: int = 1000
    divisor: int = 1

    def at(self, step):
        return (step + self.ahead) // self.divisor % self.period * self.scale + self.offset


@dataclass(frozen=True)
class Part:
    ref: str
    row: Index
    rows: int
    stride: int = 1
    column: int = 0
    columns: int = WIDTH


@dataclass(frozen=True)
class Start:
    steps: frozenset
    source: Part
    target: Part
    semaphore: Index


@dataclass(frozen=True)
class Wait:
    steps: frozenset
    rows: int
    columns: int
    semaphore: Index


@dataclass(frozen=True)
class Store:
    """Stores the sum of `terms`."""

    steps: frozenset
    target: Part
    terms: tuple


@dataclass(frozen=True)
class Program:
    steps: int
    block: int  # The rows of a window, and of a slot.
    rows: tuple  # Of each array and scratch buffer, by name.
    v_block: Index
    w_block: Index
    body: tuple


def _pieces(part, cut):
    half = part.rows // 2
    if cut == "whole":
        return [part]
    if cut == "columns":
        return [replace(part, column=column, columns=128) for column in (0, 128)]
    stride, down = (2, 1) if cut == "stride" else (1, half)
    first = replace(part, rows=half, stride=stride)
    return [first, replace(first, row=replace(part.row, offset=part.row.offset + down))]


class _Generator:
    def __init__(self, rng):
        self.rng = rng
        self.group = rng.choice([1, 2, 3])  # The steps that share a block of `w`.
        self.steps = self.group * rng.choice([3, 4] if self.group == 1 else [2, 3])
        self.slots = rng.choice([2, 3])
        self.block = rng.choice([8, 16])

    def where(self, holds=lambda step: True):
        return frozenset(filter(holds, range(self.steps)))

    def tile(self, ref, ahead=0):
        if ref in ("v", "w", "acc"):
            return Part(ref, Index(), self.block)
        period = self.slots if ref in ("ins", "outs") else 1000
        return Part(ref, Index(self.block, ahead=ahead, period=period), self.block)

    def transfer(self, source, target, first_semaphore):
        """Functions that start and wait for the copy of the tile `ahead` of the step's own."""
        cut = self.rng.choice(["whole", "rows", "columns"])
        waits = self.rng.choice(["separate", "shared", "total"])

        def semaphore(ahead, piece):
            return Index(2, first_semaphore + piece * (waits == "separate"), ahead, self.slots)

        def start(steps, ahead):
            sides = (_pieces(self.tile(ref, ahead), cut) for ref in (source, target))
            pairs = enumerate(zip(*sides, strict=True))
            return [Start(steps, *pair, semaphore(ahead, i)) for i, pair in pairs]

        def wait(steps, ahead):
            parts = enumerate(_pieces(self.tile(target), "whole" if waits == "total" else cut))
            return [Wait(steps, part.rows, part.columns, semaphore(ahead, i)) for i, part in parts]

        return start, wait

    def store(self, steps, target, *terms):
        cut = self.rng.choice(["whole", "rows", "columns", "stride"])
        parts = zip(*(_pieces(self.tile(ref), cut) for ref in (target, *terms)), strict=True)
        return [Store(steps, first, tuple(rest)) for first, *rest in parts]

    def fetch(self):
        start, wait = self.transfer("x", "ins", 0)
        lead = self.rng.randrange(self.slots)
        body = [op for ahead in range(lead) for op in start(frozenset([0]), ahead)]
        body += start(self.where(lambda step: step + lead < self.steps), lead)
        return body + wait(self.where(), 0)

    def accumulate(self):
        total = self.rng.choice(["acc", "w"])
        body = self.store(self.where(lambda step: step % self.group == 0), total)
        body += self.store(self.where(), total, total, self.rng.choice(["ins", "v"]))
        if total == "acc":
            body += self.store(self.where(lambda step: (step + 1) % self.group == 0), "w", "acc")
        return body

    def send(self):
        start, wait = self.transfer("outs", "o", SEMAPHORES // 2)
        lag = self.rng.randint(1, self.slots)
        body = wait(self.where(lambda step: step >= lag), -lag + self.slots)
        body += self.store(self.where(), "outs", "ins", "v") + start(self.where(), 0)
        last = frozenset([self.steps - 1])
        return body + [op for behind in range(lag) for op in wait(last, -behind)]

    def program(self):
        tiles = {"x": self.steps, "o": self.steps, "v": self.steps, "w": self.steps // self.group}
        tiles |= {"ins": self.slots, "outs": self.slots, "acc": 1}
        rows = tuple((ref, count * self.block) for ref, count in tiles.items())
        body = tuple(op for op in self.fetch() + self.accumulate() + self.send() if op.steps)
        return Program(self.steps, self.block, rows, Index(1), Index(1, divisor=self.group), body)


def correct_program(rng):
    return _Generator(rng).program()


def _without_one(program, rng, chosen):
    body = list(program.body)
    at = rng.choice([i for i, op in enumerate(body) if chosen(op)])
    return body, body.pop(at), at


def _drop(program, rng, chosen):
    """Drops an op, at all of its steps or at one."""
    body, op, at = _without_one(program, rng, chosen)
    if len(op.steps) > 1 and rng.random() < 0.5:
        body.insert(at, replace(op, steps=op.steps - {rng.choice(sorted(op.steps))}))
    return replace(program, body=tuple(body))


def remove_wait(program, rng):
    return _drop(program, rng, lambda op: isinstance(op, Wait))


def drop_initialisation(program, rng):
    def initialises(op):
        return isinstance(op, Store) and op.target not in op.terms

    return _drop(program, rng, initialises)


def move_wait(program, rng):
    body, wait, at = _without_one(program, rng, lambda op: isinstance(op, Wait))
    body.insert(rng.choice([i for i in range(len(body) + 1) if i != at]), wait)
    return replace(program, body=tuple(body))


def _variants(node, change):
    """Copies of `node`, each with another one of its indices changed."""
    if isinstance(node, Index):
        yield change(node)
    elif isinstance(node, tuple):
        for i, item in enumerate(node):
            yield from ((*node[:i], new, *node[i + 1 :]) for new in _variants(item, change))
    elif is_dataclass(node):
        for field in fields(node):
            for new in _variants(getattr(node, field.name), change):
                yield replace(node, **{field.name: new})


def shift_index(program, rng):
    def shifted(index):
        name = rng.choice(["offset", "ahead"] if index.scale else ["offset"])
        return replace(index, **{name: getattr(index, name) + rng.choice([-1, 1])})

    return rng.choice(list(_variants(program, shifted)))


def shift_block_index(program, rng):
    name = rng.choice(["v_block", "w_block", "w_block"])
    index = getattr(program, name)
    blocks = program.steps // index.divisor
    period = rng.choice([blocks, blocks, 2, 1000])
    return replace(program, **{name: replace(index, ahead=rng.randint(1, 3), period=period)})


MUTATIONS = (remove_wait, move_wait, shift_index, shift_block_index, drop_initialisation)
