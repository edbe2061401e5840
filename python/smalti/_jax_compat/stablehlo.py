"""Builds and reads StableHLO ops."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from smalti._base.tpu_call import TpuCall
from smalti._jax_compat import names
from smalti._jax_compat.lowering_rules import Rule

_ALIASES = "output_operand_aliases"

FfiValue = str | bool | int | Sequence[int]
ir = names.mlir_bindings.ir
hlo = names.dialects.hlo


def convert(value: Any, to: Any) -> Any:
    """To another element type."""
    array = ir.RankedTensorType(value.type)
    if array.element_type == to:
        return value
    return hlo.convert(ir.RankedTensorType.get(array.shape, to), value)


def element_type(dtype: Any) -> Any:
    return names.mlir.dtype_to_ir_type(dtype)


def constant(array: Any) -> Any:
    return names.mlir.ir_constant(array)


def broadcast_like_result(ctx: Any, value: Any) -> Any:
    """To the shape of the equation's one result, with their last axes aligned."""
    (aval,) = ctx.avals_out
    shape = ir.RankedTensorType(value.type).shape
    if tuple(shape) == aval.shape:
        return value
    axes = list(range(aval.ndim - len(shape), aval.ndim))
    return names.mlir.broadcast_in_dim(ctx, value, aval, broadcast_dimensions=axes)


def filled_with_bits(ctx: Any, period: Any) -> Any:
    """The equation's one result, which repeats NumPy integers' bits in row-major order."""
    (aval,) = ctx.avals_out
    element = element_type(aval.dtype)

    def elements(bits: Any) -> Any:
        return hlo.bitcast_convert(ir.RankedTensorType.get(bits.shape, element), constant(bits))

    def repeated(shape: Sequence[int]) -> Any:
        size = math.prod(shape)
        rows = -(-size // len(period))
        grid = ir.RankedTensorType.get([rows, len(period)], element)
        flat = hlo.broadcast_in_dim(grid, elements(period), ir.DenseI64ArrayAttr.get([1]))
        flat = hlo.reshape(ir.RankedTensorType.get([rows * len(period)], element), flat)
        flat = hlo.slice(flat, *(ir.DenseI64ArrayAttr.get([each]) for each in (0, size, 1)))
        return hlo.reshape(ir.RankedTensorType.get(shape, element), flat)

    is_static = all(isinstance(size, int) for size in aval.shape)
    if not is_static or aval.size <= 1 or (period == period[0]).all():
        filled = elements(period[:1].reshape(()))
    else:
        # The fewest last axes that hold whole periods. XLA can shard a broadcast along the others.
        tails = (aval.shape[axis:] for axis in reversed(range(aval.ndim)))
        filled = repeated(next((t for t in tails if math.prod(t) % len(period) == 0), aval.shape))
    return names.mlir.lower_with_sharding_in_types(ctx, broadcast_like_result(ctx, filled), aval)


def result_types(ctx: Any) -> list[Any]:
    return [ir.RankedTensorType.get(a.shape, element_type(a.dtype)) for a in ctx.avals_out]


class TriedCall(NamedTuple):
    result_types: list[Any]
    backend_config: str
    frontend_attributes: dict[str, str]


def _frontend_attributes(op: Any) -> dict[str, str]:
    key = "mhlo.frontend_attributes"
    frontend = ir.DictAttr(op.attributes[key]) if key in op.attributes else ()
    return {each.name: ir.StringAttr(each.attr).value for each in frontend}


def is_call_of(op: Any, target: str) -> bool:
    """`op` may also be a block, which is what owns an argument."""
    if isinstance(op, ir.Block) or op.operation.name != "stablehlo.custom_call":
        return False
    return bool(ir.StringAttr(op.attributes["call_target_name"]).value == target)


def aliased_operands(call: Any) -> list[int]:
    if _ALIASES not in call.attributes:
        return []
    return [hlo.OutputOperandAlias(alias).operand_index for alias in call.attributes[_ALIASES]]


def drop_aliases(call: Any, operands: Collection[int]) -> None:
    if not operands:
        return
    with call.context:
        aliases = call.attributes[_ALIASES]
        kept = [a for a in aliases if hlo.OutputOperandAlias(a).operand_index not in operands]
        call.attributes[_ALIASES] = ir.ArrayAttr.get(kept)


def is_donated(argument: Any) -> bool:
    """A module lacks the donations that JAX cannot use, and has those of refs."""
    function = argument.owner.owner.operation.attributes
    own = function["arg_attrs"][argument.arg_number] if "arg_attrs" in function else ()
    return "tf.aliasing_output" in own or "jax.buffer_donor" in own


def donations(module: Any) -> list[bool]:
    """Of each of the module's own arguments."""
    main = ir.SymbolTable(module.operation)["main"]
    return [is_donated(argument) for argument in main.regions[0].blocks[0].arguments]


def calls_of(module: Any, target: str) -> list[Any]:
    calls = []

    def visit(op: Any) -> Any:
        if is_call_of(op, target):
            calls.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return calls


def is_only_summed(value: Any) -> bool:
    """Whether every use is a term of a sum, perhaps after a conversion or a product."""

    def sums(op: Any) -> bool:
        if op.name in ("stablehlo.convert", "stablehlo.multiply", "stablehlo.negate"):
            return is_only_summed(op.result)
        if op.name != "stablehlo.reduce":
            return False
        return bool(op.regions[0].blocks[0].operations[0].operation.name == "stablehlo.add")

    return all(sums(use.owner.operation) for use in value.uses)


def group_size(collective: Any) -> int:
    """How many devices take part together. JAX lists them, or names axes of a mesh."""
    if "replica_groups" not in collective.attributes:
        return 2
    groups = collective.attributes["replica_groups"]
    mesh = re.search(r"mesh = @([\w.]+)", str(groups))
    if mesh is None:
        return int(groups.type.shape[-1])
    module = collective
    while module.parent is not None:
        module = module.parent
    sizes = dict(
        re.findall(r'"(.*?)"=(\d+)', str(ir.SymbolTable(module)[mesh[1]].attributes["mesh"]))
    )
    return math.prod(int(sizes[axis]) for axis in re.findall(r'name = "(.*?)"', str(groups)))


def replace_op(op: Any, build: Callable[..., Any]) -> None:
    """`build` takes the op's operands, and gives its one result."""
    with op.context, ir.InsertionPoint(op), op.location:
        op.result.replace_all_uses_with(build(*op.operands))
    op.erase()


def frontend_attributes_of(module: Any, target: str, *, is_nested: bool) -> list[dict[str, str]]:
    """Of each call of a handler; unless `is_nested`, only of those outside loops and branches."""
    calls = calls_of(module, target)
    return [_frontend_attributes(op) for op in calls if is_nested or op.parent.name == "func.func"]


def try_tpu_custom_call(rule: Rule, ctx: Any, *args: Any, **params: Any) -> TriedCall:
    """Runs the rule for its checks and what it says of the call, and discards its ops."""
    scratch = ir.Module.create()
    try:
        with ir.InsertionPoint(scratch.body):
            types = [result.type for result in rule(ctx, *args, **params)]
        call = list(scratch.body.operations)[-1]
        config = ir.StringAttr(call.attributes["backend_config"]).value
        return TriedCall(types, config, _frontend_attributes(call))
    finally:
        for op in reversed(list(scratch.body.operations)):
            op.erase()


def _row_major(array_type: Any) -> list[int]:
    return list(reversed(range(ir.RankedTensorType(array_type).rank)))


def _for_frontend(attributes: Mapping[str, str] | None) -> dict[str, Any]:
    entries = {key: ir.StringAttr.get(value) for key, value in (attributes or {}).items()}
    return {"mhlo.frontend_attributes": ir.DictAttr.get(entries)} if entries else {}


def _row_major_call(
    target: str, operands: Sequence[Any], result_types: Sequence[Any], **settings: Any
) -> list[Any]:
    call = names.mlir.custom_call(
        target,
        operands=list(operands),
        result_types=list(result_types),
        operand_layouts=[_row_major(operand.type) for operand in operands],
        result_layouts=[_row_major(result_type) for result_type in result_types],
        **settings,
    )
    return list(call.results)


def tpu_custom_call(
    call: TpuCall, operands: Sequence[Any], result_types: Sequence[Any]
) -> list[Any]:
    """Emits the op that ends JAX's own TPU rules."""
    frontend = {"kernel_metadata": call.metadata} if call.metadata else {}
    if call.side_effects == "DATAFLOW_SIDE_EFFECTING":
        frontend["xla_allow_dce_side_effecting_op"] = "true"
    return _row_major_call(
        "tpu_custom_call",
        operands,
        result_types,
        backend_config=call.backend_config,
        api_version=1,
        has_side_effect=call.side_effects != "PURE",
        operand_output_aliases=dict(call.aliases),
        extra_attributes={"kernel_name": ir.StringAttr.get(call.name), **_for_frontend(frontend)},
    )


def _ffi_attribute(value: FfiValue) -> Any:
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.DenseI64ArrayAttr.get([int(number) for number in value])


def copy_of(module: Any) -> Any:
    with module.context, ir.Location.unknown():
        copy = ir.Module.create()
        for named in module.operation.attributes:
            name = getattr(named, "name", named)
            copy.operation.attributes[name] = module.operation.attributes[name]
        for op in module.body.operations:
            op.operation.clone(ir.InsertionPoint(copy.body))
    return copy


def set_ffi_attributes(call: Any, attributes: Mapping[str, FfiValue]) -> None:
    with call.context:
        old = {each.name: each.attr for each in call.attributes["mhlo.backend_config"]}
        changes = {name: _ffi_attribute(value) for name, value in attributes.items()}
        call.attributes["mhlo.backend_config"] = ir.DictAttr.get(old | changes)


def ffi_text(call: Any, attribute: str) -> str:
    return str(ir.StringAttr(call.attributes["mhlo.backend_config"][attribute]).value)


def ffi_call(
    target: str,
    operands: Sequence[Any],
    result_types: Sequence[Any],
    attributes: Mapping[str, FfiValue],
    *,
    aliases: Mapping[int, int] | None = None,
    has_side_effect: bool = False,
    frontend_attributes: Mapping[str, str] | None = None,
) -> list[Any]:
    """Emits a call of an FFI handler on row-major arrays."""
    return _row_major_call(
        target,
        operands,
        result_types,
        backend_config={name: _ffi_attribute(value) for name, value in attributes.items()},
        api_version=4,
        has_side_effect=has_side_effect,
        operand_output_aliases=dict(aliases or {}),
        extra_attributes=_for_frontend(frontend_attributes),
    )
