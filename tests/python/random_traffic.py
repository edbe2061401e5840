"""Random programs of loads, stores, signals and remote DMAs, and a model that judges them.

Each signal and DMA has semaphores of its own, so that what orders what is the same in every
schedule. One kernel runs them all, from a table for each device.
"""

import enum
import random
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from kernel_support import DMA, SMEM, TILE, like
from pod_support import on_each, send

DEVICES, SLOTS, MOST_OPS = 4, 3, 32
Kind = enum.IntEnum("Kind", "REST READ WRITE SIGNAL WAIT SEND WAIT_SEND WAIT_RECV", start=0)


class Op(NamedTuple):
    device: int
    kind: Kind
    number: int = 0  # Of its semaphores; or the value to write.
    slot: int = 0
    peer: int = 0
    peer_slot: int = 0


def generate(seed):
    """The ops of all devices, in an order in which they can run."""
    rng, ops, owed = random.Random(seed), [], []
    for number in range(rng.randrange(4, 16)):
        device, peer = rng.sample(range(rng.choice([2, 3, DEVICES])), 2)
        slot, peer_slot = rng.randrange(SLOTS), rng.randrange(SLOTS)
        kind = rng.choice([Kind.READ, Kind.WRITE, Kind.SIGNAL, Kind.SIGNAL, Kind.SEND])
        ops.append(Op(device, kind, number, slot, peer, peer_slot))
        if kind == Kind.SIGNAL:
            owed.append(Op(peer, Kind.WAIT, number))
        if kind == Kind.SEND:
            owed += [Op(device, Kind.WAIT_SEND, number), Op(peer, Kind.WAIT_RECV, number)]
        rng.shuffle(owed)
        while owed and rng.random() < 0.75:
            ops.append(owed.pop())
    return ops + owed


def has_race(ops):
    last, sender, before = {}, {}, []  # `before[i]` has the ops that are over when op i begins.
    for i, op in enumerate(ops):
        causes = [last[op.device]] if op.device in last else []
        if op.kind in (Kind.WAIT, Kind.WAIT_RECV):
            causes.append(sender[op.number])
        if op.kind in (Kind.SIGNAL, Kind.SEND):
            sender[op.number] = i
        before.append({j for cause in causes for j in {cause, *before[cause]}})
        last[op.device] = i

    accesses = []  # Where, whether it writes, the op that begins it, and those that show it over.
    for i, op in enumerate(ops):
        if op.kind in (Kind.READ, Kind.WRITE):
            accesses.append(((op.device, op.slot), op.kind == Kind.WRITE, i, {i}))
        if op.kind == Kind.SEND:
            waits = {other.kind: j for j, other in enumerate(ops) if other.number == op.number}
            sent, came = waits[Kind.WAIT_SEND], waits[Kind.WAIT_RECV]
            accesses.append(((op.device, op.slot), False, i, {sent, came}))
            accesses.append(((op.peer, op.peer_slot), True, i, {came}))

    def precedes(a, b):
        return bool(a[3] & before[b[2]])

    def is_in_doubt(writes):
        """Whether several of them may be the last, and they are not copies from one place."""
        last_ones = [ops[a[2]] for a in writes if not any(precedes(a, b) for b in writes if b != a)]
        return len({(op.device, op.slot) if op.kind == Kind.SEND else op for op in last_ones}) > 1

    for place in {access[0] for access in accesses}:
        reads, writes = ([a for a in accesses if a[:2] == (place, w)] for w in (False, True))
        if any(not precedes(a, b) and not precedes(b, a) for a in reads for b in writes):
            return True
        # Each slot ends in the output.
        seen = [writes, *([a for a in writes if precedes(a, read)] for read in reads)]
        if any(map(is_in_doubt, seen)):
            return True
    return False


def expected(ops):
    """For each device, a digest of what it has read, and then its slots."""
    state = np.arange(DEVICES * (1 + SLOTS), dtype=np.int32).reshape(DEVICES, -1) + 100
    for op in ops:
        own = state[op.device]
        if op.kind == Kind.READ:
            own[0] = (own[0] * 31 + own[1 + op.slot]) % 65521
        if op.kind == Kind.WRITE:
            own[1 + op.slot] = op.number
        if op.kind == Kind.SEND:
            state[op.peer, 1 + op.peer_slot] = own[1 + op.slot]
    return state


def table(ops):
    rows = np.zeros((DEVICES, MOST_OPS, len(Op._fields)), np.int32)
    for device in range(DEVICES):
        for i, op in enumerate(op for op in ops if op.device == device):
            rows[device, i] = op
    return rows.reshape(-1)


def _kernel(table_ref, o_ref, slots, signals, sent, came):
    me = lax.axis_index("ring")
    first = 100 + me * (1 + SLOTS)
    o_ref[0] = jnp.full(TILE, first)
    for slot in range(SLOTS):
        slots[slot] = jnp.full(TILE, first + 1 + slot)
    barrier = pltpu.get_barrier_semaphore()
    for device in range(DEVICES):
        pl.semaphore_signal(barrier, device_id=(device,))
    pl.semaphore_wait(barrier, DEVICES)

    @pl.loop(0, MOST_OPS)
    def _(i):
        op = Op(*(table_ref[i * len(Op._fields) + j] for j in range(len(Op._fields))))
        copy = send(
            slots.at[op.slot],
            slots.at[op.peer_slot],
            sent.at[op.number],
            came.at[op.number],
            (op.peer,),
        )
        actions = {
            Kind.READ: lambda: pltpu.store(o_ref.at[0], (o_ref[0] * 31 + slots[op.slot]) % 65521),
            Kind.WRITE: lambda: pltpu.store(slots.at[op.slot], jnp.full(TILE, op.number)),
            Kind.SIGNAL: lambda: pl.semaphore_signal(signals.at[op.number], device_id=(op.peer,)),
            Kind.WAIT: lambda: pl.semaphore_wait(signals.at[op.number]),
            Kind.SEND: copy.start,
            Kind.WAIT_SEND: copy.wait_send,
            Kind.WAIT_RECV: copy.wait_recv,
        }
        for kind, action in actions.items():
            pl.when(op.kind == int(kind))(action)

    o_ref[1:] = slots[...]


def runner():
    """Takes a table. Every device gets what `expected` describes."""
    sems = [pltpu.SemaphoreType.REGULAR((MOST_OPS,)), DMA((MOST_OPS,)), DMA((MOST_OPS,))]
    call = pl.pallas_call(
        _kernel,
        like((1 + SLOTS, *TILE), jnp.int32),
        in_specs=[SMEM],
        scratch_shapes=[pltpu.VMEM((SLOTS, *TILE), jnp.int32), *sems],
        compiler_params=pltpu.CompilerParams(collective_id=0),
    )
    return on_each(lambda table: lax.all_gather(call(table)[:, 0, 0], "ring"))
