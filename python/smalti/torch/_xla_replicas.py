"""The replicas of one torch_xla.launch: threads that run one at a time, up to a collective.

On a TPU each is a process. Here they share PyTorch's global state, so they are scheduled
cooperatively. That also lets each have its own random numbers, and makes a run repeatable.
"""

import collections
import dataclasses
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch


class _AbandonedError(BaseException):
    """Unwinds a replica when another has failed."""


@dataclasses.dataclass
class _Rendezvous:
    members: Sequence[int]
    arrived: dict[int, tuple[str, Any]] = dataclasses.field(default_factory=dict)

    def missing(self) -> list[int]:
        return [rank for rank in self.members if rank not in self.arrived]


def _random_states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_random_states(python: Any, numpy: Any, pytorch: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(pytorch)


class Replicas:
    def __init__(self, count: int) -> None:
        self.count = count
        self._changed = threading.Condition()
        self._turn: int | None = None
        self._error: BaseException | None = None
        self._states = [_random_states()] * count
        self._waits: dict[int, _Rendezvous] = {rank: _Rendezvous(()) for rank in range(count)}
        self._open: dict[frozenset[int], _Rendezvous] = {}

    def run(self, work: Callable[[int], Any]) -> dict[int, Any]:
        """Calls `work` with each rank, and raises the first exception."""
        results = {}

        def run_replica(rank: int) -> None:
            try:
                self._await_turn(rank)
                results[rank] = work(rank)
            except BaseException as error:
                self._error = self._error or error
            self._pass_turn()

        own_states = self._states[0]
        for rank in range(self.count):
            threading.Thread(target=run_replica, args=(rank,), daemon=True).start()
        self._pass_turn()
        with self._changed:
            try:
                self._changed.wait_for(lambda: self._turn is None)
            except KeyboardInterrupt as interrupt:
                self._error = self._error or interrupt
                raise
        _set_random_states(*own_states)
        if self._error:
            raise self._error
        return results

    def exchange(self, rank: int, members: Sequence[int], call: str, value: Any) -> list[Any]:
        """Returns each member's value, once all have made the same `call`."""
        rendezvous = self._open.setdefault(frozenset(members), _Rendezvous(members))
        rendezvous.arrived[rank] = call, value
        if rendezvous.missing():
            self._waits[rank], self._states[rank] = rendezvous, _random_states()
            self._pass_turn()
            self._await_turn(rank)
        else:
            del self._open[frozenset(members)]
        for other, (their_call, _) in rendezvous.arrived.items():
            if their_call != call:
                raise RuntimeError(f"replica {rank} calls {call}, but replica {other} {their_call}")
        return [rendezvous.arrived[member][1] for member in members]

    def _await_turn(self, rank: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._turn == rank)
        if self._error:
            raise _AbandonedError
        _set_random_states(*self._states[rank])

    def _pass_turn(self) -> None:
        ready = [rank for rank, rendezvous in self._waits.items() if not rendezvous.missing()]
        if self._waits and not ready:
            self._error = self._error or RuntimeError(self._deadlock())
        with self._changed:
            self._turn = min(self._waits if self._error else ready, default=None)
            if self._turn is not None:
                del self._waits[self._turn]
            self._changed.notify_all()

    def _deadlock(self) -> str:
        waits = collections.defaultdict(list)
        for rank, rendezvous in sorted(self._waits.items()):
            waits[f"{rendezvous.arrived[rank][0]} for {rendezvous.missing()}"].append(rank)
        return "deadlock: " + "; ".join(f"replicas {r} wait in {what}" for what, r in waits.items())
