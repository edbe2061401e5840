"""Finds the kernel calls that one of XLA's collectives may separate from the call before.

Such a collective orders the devices, and the interpreter does not see it.
"""

import enum
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from smalti._jax_compat.stablehlo import ir

_COLLECTIVE = re.compile(r"all_(reduce|gather|to_all)|reduce_scatter|collective_|\.(send|recv)$")
# Outside a `shard_map`, XLA may need a collective for any other op.
_LOCAL = re.compile(
    r"\w+\.(return|constant|broadcast_in_dim|convert|compare|select|negate|abs|add|subtract"
    r"|multiply|divide|maximum|minimum|exponential|tanh|and|or|optimization_barrier)"
)


class _Last(enum.IntEnum):
    """What has run last. Where paths meet, the greater counts."""

    NO_KERNEL = 0
    KERNEL = 1
    COLLECTIVE = 2


def calls_after_collectives(module: Any, is_kernel: Callable[[Any], bool]) -> set[Any]:
    """`is_kernel` takes a custom call."""
    functions = {
        _name_of(op): op.operation for op in module.body.operations if "sym_name" in op.attributes
    }
    walk = _Walk(functions, is_kernel)
    walk.through_function("main", _Last.NO_KERNEL)
    return walk.found


class _Walk:
    def __init__(self, functions: Mapping[str, Any], is_kernel: Callable[[Any], bool]) -> None:
        self.found: set[Any] = set()
        self._functions = functions
        self._is_kernel = is_kernel
        self._outcomes: dict[tuple[str, _Last, bool], _Last] = {}
        self._shardings: dict[tuple[int, ...], set[str]] = {}  # Of each shape so far.
        self._is_in_shard_map = False

    def through_function(self, name: str, last: _Last) -> _Last:
        key = (name, last, self._is_in_shard_map)
        if key not in self._outcomes:
            self._outcomes[key] = self._through(self._functions[name].regions, last)
        return self._outcomes[key]

    def _through(self, regions: Iterable[Any], last: _Last) -> _Last:
        for region in regions:
            for block in region.blocks:
                for op in block.operations:
                    last = self._after(op.operation, last)
        return last

    def _after(self, op: Any, last: _Last) -> _Last:
        name = op.name
        if name == "stablehlo.custom_call":
            if self._is_kernel(op):
                if last == _Last.COLLECTIVE:
                    self.found.add(op)
                return _Last.KERNEL
            name = ir.StringAttr(op.attributes["call_target_name"]).value
        if name == "sdy.manual_computation":
            return self._after_shard_map(op, last)
        if name == "func.call":
            return self.through_function(ir.FlatSymbolRefAttr(op.attributes["callee"]).value, last)
        if name == "stablehlo.while":
            while (after := self._through(op.regions, last)) > last:
                last = after
            return last
        if name in ("stablehlo.case", "stablehlo.if"):
            return max(self._through([region], last) for region in op.regions)
        if _COLLECTIVE.search(name) or not (self._is_in_shard_map or _LOCAL.fullmatch(name)):
            last = _after_collective(last)
        return self._through(op.regions, last)

    def _after_shard_map(self, op: Any, last: _Last) -> _Last:
        if self._may_reshard(op.operands, op.attributes["in_shardings"]):
            last = _after_collective(last)
        was_in_shard_map, self._is_in_shard_map = self._is_in_shard_map, True
        last = self._through(op.regions, last)
        self._is_in_shard_map = was_in_shard_map
        if self._may_reshard(op.results, op.attributes["out_shardings"]):
            last = _after_collective(last)
        return last

    def _may_reshard(self, values: Iterable[Any], shardings: Any) -> bool:
        """Whether an array of the same shape as one of these has had another sharding."""
        differs = False
        for value, sharding in zip(values, re.findall(r"<@[^>]*>", str(shardings)), strict=False):
            seen = self._shardings.setdefault(tuple(getattr(value.type, "shape", ())), set())
            seen.add(sharding)
            differs |= len(seen) > 1
        return differs


def _after_collective(last: _Last) -> _Last:
    return _Last.NO_KERNEL if last == _Last.NO_KERNEL else _Last.COLLECTIVE


def _name_of(function: Any) -> str:
    return str(ir.StringAttr(function.attributes["sym_name"]).value)
