"""Estimates what XLA's own ops cost on a TPU, from a block of StableHLO.

Elementwise ops and moves of data are taken to fuse into whatever uses them. A fusion then reads its
inputs and writes its result once, at the bandwidth of HBM.
"""

import dataclasses
import enum
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from smalti._base import chips
from smalti._base.options import current_options
from smalti._emulation.xla_ops import cost_analysis, dots, empty, transcendentals
from smalti._jax_compat import stablehlo
from smalti._timing import xla_cost, xla_layout
from smalti._timing.xla_cost import Fusion
from smalti._timing.xla_layout import Layout, size_of

# These end a fusion: only their producers fuse into them.
_OWN_PASS = ("custom_call", "fft", "reduce_window", "select_and_scatter", "sort", "top_k")
# XLA builds a fusion around one such op, its hero. Both producers and consumers fuse into it.
_HEROES = ("convolution", "dot_general", "gather", "reduce")
_READS_A_PART = ("dynamic_slice", "gather", "slice")
_MAY_BE_VIEWS = ("bitcast_convert", "broadcast_in_dim", "reshape", "transpose")
_ONLY_HINTS = ("optimization_barrier", "reshard", "sharding_constraint")
_HINT_CALLS = ("LayoutConstraint", "Sharding", "annotate_device_placement")
# Calls that stand for an op.
_OPS_OF_CALLS = {
    dots.TARGET: "dot_general",
    empty.TARGET: "iota",
    transcendentals.TARGET: "exponential",
    "mhlo.topk": "top_k",
}


class Role(enum.Enum):
    """What an op stands for, if it is not part of any fusion of this block."""

    ARGUMENT = enum.auto()
    RESULT = enum.auto()
    REF = enum.auto()  # What a ref ends up holding. Unlike a result, it needs no new buffer.
    DONATION = enum.auto()  # Gives its operand, an argument that may be overwritten.
    KERNEL = enum.auto()
    CONTROL_FLOW = enum.auto()


@dataclasses.dataclass(eq=False)
class _Value:
    size: float  # In bytes, on one device.
    inputs: Sequence["_Value"] = ()
    layout: Layout | None = None  # None until it is stored, or if any will do.
    is_stored: bool = False
    is_view: bool = False  # It aliases its input.
    is_taken: bool = False  # It is the function's argument, or already one of its results.
    is_hero: bool = False
    follows_hero: bool = False  # Its fusion has a hero already.
    max_read: float = math.inf  # The most bytes that it reads of each input.
    flops: float = 0
    vector_cycles: float = 0
    name: str = "elementwise ops"  # What a fusion around it is called.
    argument: str = ""  # Its name, if it is an argument that the caller keeps.
    users: int = 0

    def base(self) -> "_Value":
        value = self
        while value.is_view:
            value = value.inputs[0]
        return value


class _Demand(NamedTuple):
    """A use that needs the value in HBM, perhaps in a certain layout."""

    value: _Value
    size: float
    layout: Layout | None = None
    is_result: bool = False


def _view(name: str, op: Any, source: _Value) -> _Value | None:
    """The op's result, if it moves no byte."""
    before, after = op.operands[0].type, op.results[0].type
    if name == "transpose":
        order = list(op.attributes["permutation"])
        layout = source.layout and xla_layout.transposed(source.layout, before, order)
    elif xla_layout.long_axes(before) == xla_layout.long_axes(after):
        layout = source.layout
    elif name == "reshape" and xla_layout.keeps_tiles(before, after):
        if source.layout not in (None, xla_layout.row_major(before)):
            return None
        layout = source.layout and xla_layout.row_major(after)
    else:
        return None
    return _Value(source.size, [source], layout, is_view=True, follows_hero=source.follows_hero)


def _flops(name: str, op: Any) -> float:
    if name not in ("convolution", "dot_general"):
        return 0
    if op.name == "stablehlo.custom_call":
        return cost_analysis.flops_of(op)
    lhs, rhs, result = (value.type.shape for value in (*op.operands, *op.results))
    if name == "convolution":
        kernel_axes = re.search(r"x\[(.*?)\]", str(op.attributes["dimension_numbers"]))
        outputs = rhs[kernel_axes[1].split(", ").index("o")] if kernel_axes else 1
        depth = math.prod(rhs) / max(outputs, 1)
    else:
        numbers = str(op.attributes["dot_dimension_numbers"])
        axes = re.search(r"lhs_contracting_dimensions = \[(.*?)\]", numbers)
        depth = math.prod(lhs[int(axis)] for axis in axes[1].split(",")) if axes else 1
    precision = (
        str(op.attributes["precision_config"]) if "precision_config" in op.attributes else ""
    )
    is_f32 = str(op.operands[0].type.element_type) == "f32"
    passes = 6 if "HIGHEST" in precision else 3 if "HIGH" in precision else 1
    return float(2 * math.prod(result) * depth * (passes if is_f32 else 1))


def _vector_cycles(name: str, op: Any) -> float:
    if name not in ("gather", "scatter", "sort", "top_k"):
        return 0
    costs = chips.figures_of(current_options().chip).calibrated
    types = [operand.type for operand in op.operands]
    if name == "sort":
        return xla_cost.sort_cycles(costs, types[0], op.attributes["dimension"].value, len(types))
    if name == "top_k":
        return xla_cost.sort_cycles(costs, types[0], -1, 2)  # The values, with their indices.
    numbers = "dimension_numbers" if name == "gather" else "scatter_dimension_numbers"
    index_axis = re.search(r"index_vector_dim = (\d+)", str(op.attributes[numbers]))
    moved = op.results[0].type if name == "gather" else types[-1]
    return xla_cost.slice_cycles(
        costs, moved, types[len(types) // 2], int(index_axis[1]) if index_axis else 0
    )


def _overwritten(name: str, op: Any) -> list[int]:
    """The operands whose memory becomes a result's."""
    if name in ("dynamic_update_slice", "scatter"):
        return [0]
    aliases = (
        str(op.attributes["output_operand_aliases"])
        if "output_operand_aliases" in op.attributes
        else ""
    )
    return list(map(int, re.findall(r"operand_index = (\d+)", aliases)))


class FusionModel:
    """Groups the ops of one block, and of the functions that it calls, into fusions.

    `role_of` sees each op, with the number of shards that its arrays are split into. `name_of`
    takes an op whose role is ARGUMENT, or an argument of the main block.
    """

    def __init__(
        self,
        functions: Mapping[str, Any],
        role_of: Callable[[Any, int], Role | None],
        name_of: Callable[[Any], str],
    ) -> None:
        self._name_of = name_of
        self._functions = functions
        self._role_of = role_of
        self._demands: list[_Demand] = []
        self._fusions: list[Fusion] = []
        self.is_partitioned = False  # Whether XLA's partitioner has any op to split.

    def fusions(self, block: Any, num_shards: int, *, is_main: bool = False) -> list[Fusion]:
        arguments = [
            _argument(x, num_shards, self._name_of(x)) if is_main else _stored(x, num_shards)
            for x in block.arguments
        ]
        self._demand(self._follow(block, arguments, num_shards))
        for demand in self._demands:
            self._materialize(demand)
        return self._fusions

    def _demand(self, values: Iterable[_Value]) -> None:
        self._demands += [_Demand(value, value.size) for value in values]

    def _follow(self, block: Any, arguments: Sequence[_Value], num_shards: int) -> list[_Value]:
        known = dict(zip(block.arguments, arguments, strict=True))

        def value_of(operand: Any) -> _Value:
            return known.get(operand) or _stored(operand, num_shards)

        *ops, last = (each.operation for each in block.operations)
        for op in ops:
            inputs = list(map(value_of, op.operands))
            known.update(zip(op.results, self._results(op, inputs, num_shards), strict=True))
        return list(map(value_of, last.operands))

    def _results(self, op: Any, inputs: list[_Value], num_shards: int) -> list[_Value]:
        name = op.name.partition(".")[2]
        if name in ("call", "composite"):
            callee = op.attributes["callee" if name == "call" else "decomposition"].value
            return self._follow(self._functions[callee], inputs, num_shards)
        if name == "manual_computation":
            block = op.regions[0].blocks[0]
            parts = self._follow(
                block,
                [
                    _part(x, size_of(own.type))
                    for x, own in zip(inputs, block.arguments, strict=True)
                ],
                1,
            )
            return [_part(value, value.size) for value in parts]
        target = op.attributes["call_target_name"].value if name == "custom_call" else None
        role = self._role_of(op, num_shards)
        name = _OPS_OF_CALLS.get(target, name) if target else name
        if role is Role.DONATION:
            inputs[0].base().argument, inputs[0].base().is_taken = "", False
        if name in _ONLY_HINTS or target in _HINT_CALLS or role is Role.DONATION:
            return inputs
        if name in _MAY_BE_VIEWS and (view := _view(name, op, inputs[0])):
            return [view]
        for value in inputs:
            value.base().users += 1
        for base in (inputs[i].base() for i in _overwritten(name, op) if name != "exponential"):
            if base.argument:
                copy = Fusion("copying what is overwritten", 2 * base.size, donatable=base.argument)
                self._fusions.append(copy)
        if role:
            return self._results_in_role(role, op, inputs, num_shards)
        self.is_partitioned |= (
            num_shards > 1 and bool(inputs) and any(size_of(x.type) > 4 for x in op.operands)
        )
        if name in xla_cost.COLLECTIVES:
            self._demand(inputs)
            size = max(sum(size_of(x.type) for x in side) for side in (op.operands, op.results))
            self._fusions.append(
                xla_cost.collective(name, size / num_shards, stablehlo.group_size(op))
            )
        elif name in ("dynamic_update_slice", "scatter"):
            self._demand(inputs[:1])
            moved = inputs[1 if name == "dynamic_update_slice" else -1].size
            self._fusions.append(Fusion(name, 2 * moved, 0, _vector_cycles(name, op) / num_shards))
        elif name not in ("constant", "partition_id", "replica_id"):
            return [self._fused(name, op, inputs, num_shards)] * len(op.results)
        return [_stored(result, num_shards) for result in op.results]

    def _results_in_role(
        self, role: Role, op: Any, inputs: list[_Value], num_shards: int
    ) -> list[_Value]:
        for value, type_ in zip(inputs, (operand.type for operand in op.operands), strict=True):
            demand = _Demand(value, value.size)
            if role is Role.KERNEL:
                size = size_of(type_, in_whole_rows=True) / num_shards
                demand = _Demand(value, size, xla_layout.row_major(type_))
            elif role is Role.RESULT:
                demand = _Demand(
                    value, size_of(type_) / num_shards, xla_layout.default(type_), True
                )
            self._demands.append(demand)
        if role is Role.KERNEL:
            sizes = (size_of(result.type, in_whole_rows=True) / num_shards for result in op.results)
            layouts = (xla_layout.row_major(result.type) for result in op.results)
            return [
                _Value(size, (), layout, is_stored=True)
                for size, layout in zip(sizes, layouts, strict=True)
            ]
        if role is Role.ARGUMENT:
            return [_argument(x, num_shards, self._name_of(op)) for x in op.results]
        return [_stored(x, num_shards) for x in op.results]

    def _fused(self, name: str, op: Any, inputs: list[_Value], num_shards: int) -> _Value:
        size = sum(size_of(result.type) for result in op.results) / num_shards
        result = _Value(size, inputs, is_hero=name in _HEROES, flops=_flops(name, op) / num_shards)
        result.vector_cycles = _vector_cycles(name, op) / num_shards
        if name in (*_HEROES, *_OWN_PASS):
            result.name = name
        if name in _READS_A_PART:
            result.max_read = size_of(op.results[0].type, in_whole_rows=True) / num_shards
        if name in _OWN_PASS:
            self._demand([result])
            return result
        # What is broadcast is computed once, and not again for each element.
        ends_fusion = result.is_hero or name == "broadcast_in_dim"
        if ends_fusion:
            self._demand(value for value in inputs if value.follows_hero)
        result.follows_hero = result.is_hero or (
            not ends_fusion and any(value.follows_hero for value in inputs)
        )
        return result

    def _materialize(self, demand: _Demand) -> None:
        value, base = demand.value, demand.value.base()
        if base.is_stored:
            has_layout = None in (demand.layout, value.layout) or demand.layout == value.layout
            # Each result needs a buffer of its own.
            if not has_layout or (demand.is_result and base.is_taken):
                self._fusions.append(Fusion("copies", base.size + demand.size))
            elif demand.is_result:
                base.is_taken = True
            return
        fusion = self._fusion_of(base)
        self._fusions.append(fusion._replace(hbm_bytes=fusion.hbm_bytes + demand.size))
        base.is_stored, base.is_taken, base.size = True, demand.is_result, demand.size

    def _fusion_of(self, root: _Value) -> Fusion:
        """Without the bytes that it writes."""
        name, read, flops, cycles = root.name, 0.0, 0.0, 0.0
        seen, pending = {root}, [(root, math.inf)]
        while pending:
            value, most = pending.pop()
            if value is not root and value.is_hero and value.users > 1:
                self._materialize(
                    _Demand(value, value.size)
                )  # Rather than compute it for each user.
            if value.is_stored:
                read += min(value.size, most)
                continue
            flops += value.flops
            cycles += value.vector_cycles
            name = value.name if value.is_hero else name
            fresh = [each for each in dict.fromkeys(value.inputs) if each not in seen]
            seen.update(fresh)
            pending += [(each, min(most, value.max_read)) for each in fresh]
        return Fusion(name, read, flops, cycles)


def _stored(value: Any, num_shards: int) -> _Value:
    return _Value(size_of(value.type) / num_shards, is_stored=True)


def _argument(value: Any, num_shards: int, name: str) -> _Value:
    layout = xla_layout.default(value.type)
    size = size_of(value.type) / num_shards
    return _Value(size, (), layout, is_stored=True, is_taken=True, argument=name)


def _part(value: _Value, size: float) -> _Value:
    """An array and one device's part of it are the same bytes, in the layout that suits both."""
    return _Value(size, [value], is_view=True, follows_hero=value.follows_hero)
