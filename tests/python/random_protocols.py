"""Random protocols whose signals and DMAs share semaphores, and a search of all their orders.

A protocol passes tiles between two to six devices, with a credit wherever a slot is used again. It
would be safe if each signal had its own semaphore and no credit were dropped. One kernel runs them
all, from a table for each device.
"""

import collections
import enum
import functools
import itertools
import random
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import DMA, SMEM, TILE, like
from pod_support import on_each, send

INBOXES, STAGE, SEMAPHORES, MOST_OPS, MOST_CALLS = 2, 2, 24, 48, 3
BARRIER = 0  # Among the semaphores, it alone lasts from call to call.
Kind = enum.IntEnum("Kind", "REST ENTER READ WRITE SIGNAL WAIT SEND WAIT_SEND WAIT_RECV", start=0)


class Op(NamedTuple):
    device: int
    call: int
    kind: Kind
    semaphore: int = 0  # For a DMA, the target's.
    slot: int = 0
    peer: int = 0
    number: int = 0  # A DMA's, and so its source semaphore's; or the value to write.


class Protocol(NamedTuple):
    devices: int
    calls: int  # A single call waits for every device at its entry. Several use the barrier.
    ops: list[Op]  # In an order in which they can run.


class _Call:
    """Appends the ops of one call."""

    def __init__(self, rng, protocol, call):
        self.rng, self.protocol, self.call = rng, protocol, call
        self.sharing = rng.choice([0.2, 0.6, 1.0])
        self.fresh = itertools.count(2)
        self.used, self.owed, self.last_send = set(), [], {}
        everyone = range(protocol.devices)
        self.has_heard = set(itertools.product(everyone, everyone) if protocol.calls == 1 else ())
        for device in everyone:
            self.add(device, Kind.ENTER)

    def op(self, device, kind, **fields):
        return Op(device, self.call, kind, **fields)

    def add(self, device, kind, **fields):
        self.protocol.ops.append(self.op(device, kind, **fields))

    def semaphore(self, sharing):
        return 1 if self.rng.random() < sharing else next(self.fresh)

    def pay(self, is_due):
        self.protocol.ops.extend(op for ops in self.owed if is_due(ops[0]) for op in ops)
        self.owed = [ops for ops in self.owed if not is_due(ops[0])]

    def notify(self, source, target):
        route = [source, target]
        others = sorted(set(range(self.protocol.devices)) - set(route))
        if others and self.rng.random() < 0.2:
            route.insert(1, self.rng.choice(others))
        for sender, waiter in itertools.pairwise(route):
            has_entered = (sender, waiter) in self.has_heard
            semaphore = self.semaphore(self.sharing) if has_entered else BARRIER
            self.add(sender, Kind.SIGNAL, semaphore=semaphore, peer=waiter)
            self.add(waiter, Kind.WAIT, semaphore=semaphore)
            self.has_heard.add((waiter, sender))

    def free_stage(self, sender):
        if (last := self.last_send.get(sender)) and self.rng.random() < 0.3:
            self.pay(lambda op: op.kind == Kind.WAIT_RECV and op.number == last.number)
            self.notify(last.peer, sender)
        else:
            self.pay(lambda op: op.kind == Kind.WAIT_SEND and op.device == sender)

    def transfer(self, number):
        rng = self.rng
        sender, target = rng.sample(range(self.protocol.devices), 2)
        if self.used and rng.random() < 0.6:  # Traffic that meets is what makes orders matter.
            target = rng.choice(sorted(self.used))[0]
            sender = rng.choice(sorted(set(range(self.protocol.devices)) - {target}))
        slot = rng.randrange(INBOXES)
        self.pay(lambda op: op.kind == Kind.WAIT_RECV and (op.device, op.slot) == (target, slot))
        needs_credit = (target, slot) in self.used or (sender, target) not in self.has_heard
        if rng.random() < (0.97 if needs_credit else 0.4):
            self.notify(target, sender)
        self.used.add((target, slot))
        self.free_stage(sender)
        dma = {"semaphore": self.semaphore(self.sharing / 3), "slot": slot, "number": number}
        self.add(sender, Kind.WRITE, slot=STAGE, number=number)
        self.add(sender, Kind.SEND, peer=target, **dma)
        self.last_send[sender] = self.protocol.ops[-1]
        self.owed.append([self.op(sender, Kind.WAIT_SEND, **dma)])
        self.owed.append(
            [self.op(target, Kind.WAIT_RECV, **dma), self.op(target, Kind.READ, slot=slot)]
        )
        rng.shuffle(self.owed)
        while self.owed and rng.random() < 0.7:
            self.protocol.ops.extend(self.owed.pop())


def generate(seed):
    rng = random.Random(seed)
    protocol = Protocol(rng.randint(2, 6), rng.choice([1, 1, 1, 2, MOST_CALLS]), [])
    for call in range(protocol.calls):
        ops = _Call(rng, protocol, call)
        for number in range(rng.randint(3, 6) if protocol.calls == 1 else rng.randint(1, 2)):
            ops.transfer(number)
        ops.pay(lambda op: True)
    return protocol


READING, WRITING = "reading", "writing"  # A DMA in flight has yet to signal its source, or not.


class _Machine:
    """A state is each device's next op, and the DMAs in flight. The counts follow from those."""

    def __init__(self, protocol, may_overtake):
        self.has_entry_barrier = protocol.calls == 1
        self.may_overtake = may_overtake
        self.ops = [
            [op for op in protocol.ops if op.device == device] + [Op(device, MOST_CALLS, Kind.REST)]
            for device in range(protocol.devices)
        ]
        self.index = {
            (op.device, op.call, op.kind, op.number): i
            for ops in self.ops
            for i, op in enumerate(ops)
        }
        self.sources, self.needs = collections.defaultdict(list), {}
        waits = collections.Counter()
        for device, ops in enumerate(self.ops):
            for i, op in enumerate(ops):
                if op.kind in (Kind.SIGNAL, Kind.SEND):
                    self.sources[self.semaphore(op.peer, op)].append((op, i))
                if op.kind in (Kind.WAIT, Kind.WAIT_RECV):
                    waits[self.semaphore(device, op)] += 1
                    self.needs[device, i] = waits[self.semaphore(device, op)]

    @staticmethod
    def semaphore(owner, op):
        is_dma = op.kind in (Kind.SEND, Kind.WAIT_RECV)
        return owner, is_dma, op.semaphore, op.call if is_dma or op.semaphore != BARRIER else None

    def at(self, op, kind):
        return self.index[op.device, op.call, kind, op.number]

    def can_run(self, op, places, flying):
        if op.kind == Kind.WAIT_SEND:
            return not any(
                stage == READING and (dma.call, dma.number) == (op.call, op.number)
                for dma, stage in flying
            )
        if op.kind in (Kind.WAIT, Kind.WAIT_RECV):
            unfinished = {dma for dma, _ in flying}
            sources = self.sources[self.semaphore(op.device, op)]
            count = sum(places[each.device] > i and each not in unfinished for each, i in sources)
            return count >= self.needs[op.device, places[op.device]]
        return op.kind != Kind.REST

    def can_land(self, dma, flying):
        return self.may_overtake or not any(
            (other.device, other.call, other.peer) == (dma.device, dma.call, dma.peer)
            and self.at(other, Kind.WAIT_SEND) < self.at(dma, Kind.SEND)
            for other, _ in flying
        )

    def successors(self, places, flying):
        for device, place in enumerate(places):
            op = self.ops[device][place]
            if self.can_run(op, places, flying):
                moved = (*places[:device], place + 1, *places[device + 1 :])
                yield moved, flying | {(op, READING)} if op.kind == Kind.SEND else flying
        for dma, stage in flying:
            if stage == READING:
                yield places, flying - {(dma, stage)} | {(dma, WRITING)}
            elif self.can_land(dma, flying):
                yield places, flying - {(dma, stage)}

    def is_racing(self, places, flying):
        accesses = []  # Of all that can be under way at once: where, and whether it writes.
        for device, place in enumerate(places):
            op = self.ops[device][place]
            if op.kind in (Kind.READ, Kind.WRITE):
                accesses.append(((device, op.call, op.slot), op.kind == Kind.WRITE))
            reaches_call = op.kind == Kind.SEND or (
                op.kind == Kind.SIGNAL and op.semaphore != BARRIER
            )
            if reaches_call and places[op.peer] <= self.index[op.peer, op.call, Kind.ENTER, 0]:
                return True
        for dma, stage in flying:
            # One that cannot overtake another writes only after it.
            if self.can_land(dma, flying):
                accesses.append(((dma.peer, dma.call, dma.slot), True))
            if stage == READING:
                accesses.append(((dma.device, dma.call, STAGE), False))
        pairs = itertools.combinations(accesses, 2)
        return any(a == b and (a_writes or b_writes) for (a, a_writes), (b, b_writes) in pairs)

    def has_race(self):
        start = ((int(self.has_entry_barrier),) * len(self.ops), frozenset())
        seen, stack = {start}, [start]
        while stack:
            state = stack.pop()
            if self.is_racing(*state):
                return True
            for successor in self.successors(*state):
                if successor not in seen:
                    seen.add(successor)
                    stack.append(successor)
        return False


def verdict(protocol):
    """By visiting every state that the protocol can reach.

    "overtaking" is for a race that needs one sender's DMAs to land out of order though it waited
    for each send. A TPU may rule that out, so it is neither "racy" nor "safe".
    """
    if not _Machine(protocol, may_overtake=True).has_race():
        return "safe"
    return "racy" if _Machine(protocol, may_overtake=False).has_race() else "overtaking"


def _kernel(table_ref, o_ref, slots, signals, sent, came, *, uses_barrier):
    o_ref[...] = jnp.zeros_like(o_ref)

    @pl.loop(0, MOST_OPS)
    def _(i):
        op = Op(*(table_ref[i * len(Op._fields) + j] for j in range(len(Op._fields))))
        peer = (op.peer,)
        copy = send(
            slots.at[STAGE], slots.at[op.slot], sent.at[op.number], came.at[op.semaphore], peer
        )

        def on_semaphore(action):
            pl.when(op.semaphore != BARRIER)(lambda: action(signals.at[op.semaphore]))
            if uses_barrier:
                pl.when(op.semaphore == BARRIER)(lambda: action(pltpu.get_barrier_semaphore()))

        actions = {
            Kind.READ: lambda: pltpu.store(o_ref, o_ref[...] * 31 + slots[op.slot]),
            Kind.WRITE: lambda: pltpu.store(slots.at[op.slot], jnp.full(TILE, op.number + 1)),
            Kind.SIGNAL: lambda: on_semaphore(lambda at: pl.semaphore_signal(at, device_id=peer)),
            Kind.WAIT: lambda: on_semaphore(pl.semaphore_wait),
            Kind.SEND: copy.start,
            Kind.WAIT_SEND: copy.wait_send,
            Kind.WAIT_RECV: copy.wait_recv,
        }
        for kind, action in actions.items():
            pl.when(op.kind == int(kind))(action)


@functools.cache
def _runner(devices, uses_barrier):
    sems = [pltpu.SemaphoreType.REGULAR((SEMAPHORES,)), DMA((SEMAPHORES,)), DMA((SEMAPHORES,))]
    call = pl.pallas_call(
        functools.partial(_kernel, uses_barrier=uses_barrier),
        like(TILE, jnp.int32),
        in_specs=[SMEM],
        scratch_shapes=[pltpu.VMEM((STAGE + 1, *TILE), jnp.int32), *sems],
        compiler_params=pltpu.CompilerParams(collective_id=0 if uses_barrier else None),
    )

    def all_calls(tables, calls):
        zeros = jnp.zeros(TILE, jnp.int32)
        return lax.fori_loop(0, calls[0], lambda i, total: total + call(tables[0, i]), zeros)

    return on_each(all_calls, devices)


def run(protocol):
    tables = np.zeros((protocol.devices, MOST_CALLS, MOST_OPS, len(Op._fields)), np.int32)
    lengths = collections.Counter()
    for op in protocol.ops:
        tables[op.device, op.call, lengths[op.device, op.call]] = op
        lengths[op.device, op.call] += 1
    calls = np.full(protocol.devices, protocol.calls, np.int32)
    runner = _runner(protocol.devices, protocol.calls > 1)
    return runner(tables.reshape(protocol.devices, MOST_CALLS, -1), calls)
