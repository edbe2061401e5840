"""Finds which operands of a call are one array, through a module's functions and regions."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from smalti._jax_compat.stablehlo import ir

# XLA need not copy the operands of these to make their results.
_TRANSPARENT = {
    "sdy.sharding_constraint",
    "stablehlo.optimization_barrier",
    "stablehlo.reshape",
}
_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def numbered_calls(module: Any, target: str) -> list[tuple[Any, list[int]]]:
    """Each call of a handler, once for each way to reach it, with a number for each operand.

    Operands have the same number if they are one value, or if XLA may merge them. The module's own
    arguments have the numbers from 0.
    """
    numbering = _Numbering(module, target)
    numbering.visit(numbering.functions["main"].regions[0], [])
    return numbering.calls


class _Numbering:
    def __init__(self, module: Any, target: str) -> None:
        self.functions = {
            op.attributes["sym_name"].value: op.operation
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
        self.calls: list[tuple[Any, list[int]]] = []
        self._target = target
        self._fresh = itertools.count()
        self._values: dict[Any, int] = {}
        self._expressions: dict[Hashable, list[int]] = {}

    def visit(self, region: Any, arguments: Sequence[int]) -> list[int]:
        """Returns the numbers of the region's results. Arguments that are not given are new."""
        (block,) = region.blocks
        numbers = itertools.chain(arguments, self._fresh)
        self._values.update(zip(block.arguments, numbers, strict=False))
        *body, terminator = (op.operation for op in block.operations)
        for op in body:
            results = self._results(op, [self._values[value] for value in op.operands])
            self._values.update(zip(op.results, results, strict=True))
        return [self._values[value] for value in terminator.operands]

    def _new(self, op: Any) -> list[int]:
        return [next(self._fresh) for _ in op.results]

    def _results(self, op: Any, operands: list[int]) -> list[int]:
        if op.name in _TRANSPARENT:
            return operands
        if op.name in _CALLEES:
            callee = self.functions[op.attributes[_CALLEES[op.name]].value]
            return self.visit(callee.regions[0], operands)
        if op.name == "sdy.manual_computation":
            return self.visit(op.regions[0], operands)
        if op.name == "stablehlo.while":
            return self._loop(op, operands)
        if len(op.regions):
            for region in op.regions:
                self.visit(region, [])
            return self._new(op)
        if op.name == "stablehlo.custom_call":
            target = ir.StringAttr(op.attributes["call_target_name"]).value
            if target == self._target:
                self.calls.append((op, operands))
        attributes = (op.attributes[getattr(each, "name", each)] for each in op.attributes)
        key = (op.name, *operands, *attributes, *(result.type for result in op.results))
        return self._expressions.setdefault(key, self._new(op))

    def _loop(self, op: Any, operands: list[int]) -> list[int]:
        """Only an argument that the body passes on unchanged stays the array that it was."""
        (body,) = op.regions[1].blocks
        passed_on = body.operations[len(body.operations) - 1].operands
        arguments = [
            number if before == after else next(self._fresh)
            for number, before, after in zip(operands, body.arguments, passed_on, strict=True)
        ]
        for region in op.regions:
            self.visit(region, arguments)
        return arguments
