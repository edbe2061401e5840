"""Replaces the dead results of StableHLO's loops and branches with zeros.

XLA drops dead code, but not the carried values of a loop that has a side effect.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from smalti._jax_compat.stablehlo import hlo, ir

_Calls = tuple[Any, ...]  # The call stack by which a function was reached.
_Use = tuple[_Calls, Any]

_WHILE = "stablehlo.while"
_BRANCHES = ("stablehlo.case", "stablehlo.if")


def _returned(block: Any) -> Any:
    return block.operations[len(block.operations) - 1].operands


def _blocks(op: Any) -> list[Any]:
    return [region.blocks[0] for region in op.regions]


class _Liveness:
    def __init__(self, functions: Mapping[str, Any], wanted: Mapping[Any, Sequence[Any]]) -> None:
        self.control_flow: dict[Any, set[int]] = {}  # The needed results of each op.
        self._functions = functions
        self._wanted = wanted
        pending, seen = list(self._roots((), functions["main"])), set()
        while pending:
            if (use := pending.pop()) not in seen:
                seen.add(use)
                pending += self._sources(*use)

    def _callee(self, op: Any) -> Any:
        name = {"func.call": "callee", "stablehlo.composite": "decomposition"}.get(op.name)
        return name and self._functions[op.attributes[name].value]

    def _roots(self, calls: _Calls, block: Any) -> Iterator[_Use]:
        for op in (each.operation for each in block.operations):
            yield from ((calls, value) for value in self._wanted.get(op, ()))
            if callee := self._callee(op):
                yield from self._roots((*calls, op), callee)
            elif op.name in (_WHILE, *_BRANCHES):
                self.control_flow.setdefault(op, set())
                yield calls, (_returned(_blocks(op)[0]) if op.name == _WHILE else op.operands)[0]
            for inner in _blocks(op):
                yield from self._roots(calls, inner)

    def _sources(self, calls: _Calls, value: Any) -> list[_Use]:
        is_argument = isinstance(value.owner, ir.Block)
        op = (value.owner.owner if is_argument else value.owner).operation
        i = ir.BlockArgument(value).arg_number if is_argument else ir.OpResult(value).result_number
        if op in self.control_flow:
            self.control_flow[op].add(i)
        if op.name == _WHILE:
            return [(calls, op.operands[i]), (calls, _returned(_blocks(op)[1])[i])]
        if op.name == "func.func":
            return [(calls[:-1], calls[-1].operands[i])] if calls else []
        if is_argument or op.name == "stablehlo.optimization_barrier":
            return [(calls, op.operands[i])]
        if callee := self._callee(op):
            return [((*calls, op), _returned(callee)[i])]
        if op.name in (*_BRANCHES, "sdy.manual_computation"):
            return [(calls, _returned(block)[i]) for block in _blocks(op)]
        return [(calls, operand) for operand in op.operands]


def _zeros(type_: Any) -> Any:
    element = type_.element_type
    scalar = ir.RankedTensorType.get([], ir.IntegerType.get_signless(32))
    zero = hlo.constant(
        ir.DenseElementsAttr.get_splat(scalar, ir.IntegerAttr.get(scalar.element_type, 0))
    )
    return hlo.broadcast_in_dim(type_, hlo.convert(ir.RankedTensorType.get([], element), zero), [])


def cut(functions: Mapping[str, Any], wanted: Mapping[Any, Sequence[Any]]) -> None:
    """`wanted` gives the values that are needed at an op, besides those that steer control flow."""
    for op, needed in _Liveness(functions, wanted).control_flow.items():
        for i, result in enumerate(op.results):
            if i in needed or not isinstance(result.type, ir.RankedTensorType):
                continue
            with ir.InsertionPoint(op):
                zeros = _zeros(result.type)
            result.replace_all_uses_with(zeros)
            if op.name == _WHILE:
                body = _blocks(op)[1]
                body.arguments[i].replace_all_uses_with(zeros)
                op.operands[i], _returned(body)[i] = zeros, body.arguments[i]
            else:
                for block in _blocks(op):
                    _returned(block)[i] = zeros
