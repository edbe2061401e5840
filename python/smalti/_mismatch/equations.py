"""The nodes for the equations of plain JAX."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smalti._mismatch import nodes
from smalti._mismatch.kernel_graph import concatenated_from
from smalti._mismatch.nodes import Operand
from smalti._mismatch.slicing import (
    BLOCKED,
    Edge,
    Floats,
    Indices,
    Node,
    Slice,
    check_size,
    strength,
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESHAPES = _names(
    "convert_element_type copy device_put expand_dims layout_constraint name optimization_barrier "
    "reduce_precision reshard sharding_constraint squeeze stop_gradient "
    "with_memory_space_constraint"
)
_COMPARISONS = _names("eq ge gt is_finite le lt ne")
_ELEMENTWISE = _names(
    "abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp clz cos cosh "
    "digamma div erf erf_inv erfc exp exp2 expm1 floor integer_pow lgamma log log1p log2 "
    "logistic max min mul "
    "neg nextafter not or population_count pow rem round rsqrt select_n shift_left "
    "shift_right_arithmetic shift_right_logical sign sin sinh sqrt square sub tan tanh xor"
)
_REDUCTIONS = _names(
    "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum"
)
# The ops that only move elements, and those that are linear in each operand. Each has the number
# of its leading operands that are data, or their positions; the others are indices.
_MOVES: Mapping[str, slice] = {
    **dict.fromkeys(
        _names("all_gather all_gather_invariant all_to_all concatenate pad ppermute reshape rev"),
        slice(None),
    ),
    **dict.fromkeys(_names("slice split stack tile unstack"), slice(None)),
    **dict.fromkeys(_names("dynamic_slice gather get"), slice(1)),
    **dict.fromkeys(_names("dynamic_update_slice swap"), slice(2)),
    "scatter": slice(0, 3, 2),
}
_SUMS: Mapping[str, slice] = {
    **dict.fromkeys(
        _names("cumsum psum psum_invariant reduce_scatter reduce_window_sum"), slice(None)
    ),
    **dict.fromkeys(_names("addupdate conv_general_dilated ragged_dot_general"), slice(2)),
    "scatter-add": slice(0, 3, 2),
}


@dataclasses.dataclass
class Value:
    array: Any
    node: Node | None  # None if it is computed from no data.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def is_array(self) -> bool:
        """A random key is not."""
        dtype = getattr(self.array, "dtype", None)
        return dtype is not None and not jax.numpy.issubdtype(dtype, jax.dtypes.extended)

    @functools.cached_property
    def host(self) -> Any:
        return np.asarray(self.array)

    def values_at(self, indices: Indices) -> Floats:
        return np.real(self.host.reshape(-1)[indices]).astype(np.float64)  # type: ignore[no-any-return]

    def as_operand(self) -> Operand:
        return Operand(self.node, self.shape, self.values_at, is_uniform=self.array.size == 1)


def _like(array: Any, value: Value) -> Any:
    sharding = getattr(value.array, "sharding", None)
    return jax.device_put(array, sharding) if isinstance(sharding, jax.NamedSharding) else array


def _numbered(function: Callable[..., Any], operands: Sequence[Value], data: slice) -> list[Any]:
    """Where each element of the results is from, by running the op on the elements' numbers."""
    arrays, start = [each.array for each in operands], 1  # What the op fills in is less.
    for i in range(len(operands))[data]:
        numbers = np.arange(start, start + operands[i].array.size, dtype=np.int32)
        arrays[i], start = (
            _like(numbers.reshape(operands[i].shape), operands[i]),
            start + numbers.size,
        )
    return [np.asarray(result).reshape(-1) for result in function(*arrays)]


def _link_moves(
    function: Callable[..., Any],
    operands: Sequence[Value],
    results: Sequence[Value],
    data: slice,
    name: str = "",
) -> None:
    numbered = functools.cache(lambda: _numbered(function, operands, data))
    sources = [(each.node, each.array.size) for each in operands[data]]

    def locate(result: int, indices: Indices) -> Indices:
        return numbered()[result][indices].astype(np.int64) - 1  # type: ignore[no-any-return]

    for i, each in enumerate(results):
        each.node = nodes.Move(each.shape, sources, functools.partial(locate, i), name=name)


def moved(function: Callable[[Any], Any], value: Value) -> Value:
    result = Value(function(value.array), None)
    if value.node is not None:
        _link_moves(lambda array: [function(array)], [value], [result], slice(None))
    return result


def taken(value: Value, index: int, axis: int) -> Value:
    array = jax.lax.dynamic_index_in_dim(value.array, index, axis, keepdims=False)
    row, length = math.prod(value.shape[axis + 1 :]), value.shape[axis]

    def locate(indices: Indices) -> Indices:
        return (indices // row * length + index) * row + indices % row

    source = value.node, value.array.size
    return Value(array, value.node and nodes.Move(array.shape, [source], locate))


def stacked(values: Sequence[Value], axis: int) -> Value:
    array = jnp.stack([each.array for each in values], axis)
    shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    parts = [each.as_operand()._replace(shape=shape) for each in values]
    sources = [(each.node, each.size) for each in parts]
    return Value(
        array, nodes.Move(array.shape, sources, lambda at: concatenated_from(at, parts, axis))
    )


class _Sum(Node):
    """A result of an op that is linear in each operand, by the op's own derivative."""

    def __init__(
        self,
        shape: Sequence[int],
        function: Any,
        result: int,
        operands: Sequence[Value],
        data: slice,
    ) -> None:
        super().__init__(shape)
        self.function, self.result, self.operands = function, result, operands
        self.data = range(len(operands))[data]

    def _pulled(self, prepare: Callable[[Any], Any], indices: Indices, weights: Any) -> list[Any]:
        def of_data(*data: Any) -> Any:
            given = dict(zip(self.data, data, strict=True))
            arrays = (given.get(i, each.array) for i, each in enumerate(self.operands))
            return self.function(*arrays)[self.result].astype(jnp.float32)

        data = [self.operands[i] for i in self.data]
        result, pull = jax.vjp(of_data, *(_like(prepare(x.host).astype("f4"), x) for x in data))
        dense = np.zeros(self.size, np.float32)
        dense[indices] = weights
        pulled = pull(_like(dense.reshape(self.shape), Value(result, None)))
        return [np.asarray(each, np.float64).reshape(-1) for each in pulled]

    def edges(self, part: Slice) -> Iterator[Edge]:
        reach = self._pulled(np.ones_like, part.indices, 1)
        flow = self._pulled(lambda x: x != 0, part.indices, part.certainty > 0)
        gradient = self._pulled(lambda x: x, part.indices, part.gradient)
        best = strength(part.gradient, part.certainty).argmax()
        for i, reached, flows, slopes in zip(self.data, reach, flow, gradient, strict=True):
            at = np.flatnonzero(reached)
            check_size(len(at))
            certainty = np.where(flows[at] > 0, part.certainty.max(), BLOCKED)
            yield Edge(self.operands[i].node, at, np.full(len(at), best), slopes[at], certainty)


def _simple_node(
    name: str, params: Mapping[str, Any], operands: list[Operand], shape: Sequence[int], lead: int
) -> Node | None:
    """`lead` is 1 if there is a first axis for the devices, which the parameters do not count."""

    def shifted(axes: Sequence[int]) -> list[int]:
        return [axis + lead for axis in axes]

    first, devices = operands[0], list(range(lead))
    source = [(first.node, first.size)]
    if name == "broadcast_in_dim":
        axes = devices + shifted(params["broadcast_dimensions"])
        return nodes.Move(
            shape, source, lambda at: nodes.broadcast_from(at, shape, first.shape, axes)
        )
    if name == "transpose":
        order = devices + shifted(params["permutation"])
        locate = functools.partial(nodes.transposed_from, source=first.shape, order=order)
        return nodes.Move(shape, source, locate, name=name)
    if name in _ELEMENTWISE | _COMPARISONS:
        if name == "integer_pow":
            operands.append(
                Operand(None, (), lambda at: np.full(len(at), params["y"], float), True)
            )
        # A scalar has only the devices' axis.
        operands = [
            x._replace(shape=x.shape + (1,) * (len(shape) - len(x.shape))) for x in operands
        ]
        op = "compare" if name in _COMPARISONS else {"integer_pow": "pow"}.get(name, name)
        return nodes.Elementwise(shape, op, operands + operands * (name == "is_finite"))
    if name in _REDUCTIONS:
        return nodes.Reduction(shape, name.removeprefix("reduce_"), first, shifted(params["axes"]))
    if name == "dot_general":
        factors = []
        for x, contracting, batch in zip(operands, *params["dimension_numbers"], strict=True):
            batch, contracting = devices + shifted(batch), shifted(contracting)
            free = [axis for axis in range(len(x.shape)) if axis not in batch + contracting]
            factors.append(nodes.Factor(x, batch, free, contracting))
        return nodes.Contraction(shape, (factors[0], factors[1]))
    return None


def link(
    equation: Any,
    function: Callable[..., Any],
    operands: Sequence[Value],
    results: Sequence[Value],
    lead: int,
) -> None:
    """Gives the results their nodes."""
    name, params = equation.primitive.name, equation.params
    arrays = [each for each in operands if each.is_array]
    # As in a kernel, a comparison of integers is taken for a mask of positions.
    is_mask = name in _COMPARISONS and not jnp.issubdtype(operands[0].array.dtype, jnp.inexact)
    if is_mask or not results or all(each.node is None for each in arrays):
        return
    is_reshape = name == "reshape" and params["dimensions"] is None
    is_cast = name == "bitcast_convert_type" and operands[0].shape == results[0].shape
    if name in _RESHAPES or is_reshape or is_cast:
        for operand, result in zip(operands, results, strict=False):
            result.node = operand.node and nodes.Move(
                result.shape, [(operand.node, operand.array.size)]
            )
    elif name in _MOVES:
        _link_moves(function, operands, results, _MOVES[name], name.replace("_", " "))
    elif name in _SUMS:
        for i, each in enumerate(results):
            each.node = _Sum(each.shape, function, i, operands, _SUMS[name])
    else:
        described = [each.as_operand() for each in arrays]
        for each in filter(lambda each: each.is_array, results):
            node = _simple_node(name, params, list(described), each.shape, lead)
            each.node = node or nodes.Opaque(each.shape, described)
