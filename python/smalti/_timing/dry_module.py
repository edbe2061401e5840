"""Instruments a function's StableHLO, to count how often each kernel and block runs.

Each kernel, loop body and branch gets a probe: a call of the native `note_handler`, which counts
visits. A kernel's probe also takes the operands that decide its time. All other side effects are
removed, so XLA's dead code elimination leaves only what the probes need. If the placeholder for an
abstract argument survives that, the time depends on its values.
"""

import dataclasses
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smalti import _native
from smalti._emulation import lowering
from smalti._jax_compat import stablehlo
from smalti._jax_compat.stablehlo import ir
from smalti._libtpu import verdicts
from smalti._timing import dead_carries, xla_work
from smalti._timing.xla_work import Role

_NOTE, _ABSTRACT, _KEEP = "smalti_note", "smalti_abstract", "smalti_keep"
_KEEP_REFS = "smalti_keep_refs"
_CONTROL_FLOW = ("stablehlo.case", "stablehlo.if", "stablehlo.while")
_ROLES: dict[str | None, Role] = {
    _ABSTRACT: Role.ARGUMENT,
    _KEEP: Role.RESULT,
    _KEEP_REFS: Role.REF,
    lowering.TARGET: Role.KERNEL,
}
# XLA's partitioner allows a side effect only within a manual computation.
_ON_EACH_DEVICE = """
sdy.mesh @smalti_all = <["all"={devices}]>
func.func @template() {{
  %0 = sdy.manual_computation() in_shardings=[] out_shardings=[<@smalti_all, []>]
      manual_axes={{"all"}} () {{
    %unused = stablehlo.constant dense<false> : tensor<i1>
    sdy.return %unused : tensor<i1>
  }} : () -> tensor<i1>
  return
}}"""
_predictions = itertools.count()


@dataclasses.dataclass(eq=False)
class Kernel:
    digest: str
    source: str
    origin: str
    devices: int
    dry: _native.DryKernel


Probe = Kernel | list[xla_work.Fusion]  # The work that one visit stands for.


class Visits(NamedTuple):
    """How often a probe was reached with these operands. A kernel's first is the device."""

    operands: tuple[bytes, ...]
    times: int


class Workload(NamedTuple):
    once: list[xla_work.Fusion]  # Outside any loop or branch.
    probes: list[tuple[Probe, dict[int, list[Visits]]]]  # By device.


@functools.cache
def _register_handler() -> None:
    for target in (_NOTE, _ABSTRACT):
        jax.ffi.register_ffi_target(target, _native.note_handler(), platform="cpu")


def _placeholder(abstract: jax.ShapeDtypeStruct, number: int) -> Any:
    if jnp.issubdtype(abstract.dtype, jax.dtypes.prng_key):
        data = _placeholder(jax.eval_shape(jax.random.key_data, abstract), number)
        return jax.random.wrap_key_data(
            data, impl=jax.random.key_impl(jnp.zeros((), abstract.dtype))
        )
    plain = jax.ShapeDtypeStruct(abstract.shape, jax.dtypes.canonicalize_dtype(abstract.dtype))
    array = jax.ffi.ffi_call(_ABSTRACT, plain)(prediction=np.int64(-1), place=np.int64(number))
    sharding = abstract.sharding
    if not isinstance(sharding, jax.NamedSharding):
        return array
    place: Any = jax.reshard if sharding.mesh.explicit_axes else jax.lax.with_sharding_constraint
    return place(array, sharding)


def _copy(ref: Any) -> Any:
    return jax.new_ref(ref[...], memory_space=jax.typeof(ref).memory_space)


def _call_and_keep(function: Callable[..., Any], args: Sequence[Any]) -> None:
    """The function gets copies of the refs that it closes over, so the caller's are intact."""

    def arrays() -> list[Any]:
        return [leaf for leaf in jax.tree.leaves(function(*args)) if isinstance(leaf, jax.Array)]

    traced = jax.make_jaxpr(arrays)()
    consts = [
        _copy(each) if isinstance(each, jax.Ref) and not isinstance(each, jax.core.Tracer) else each
        for each in traced.consts
    ]
    results = jax.core.eval_jaxpr(traced.jaxpr, consts)
    contents = [each[...] for each in consts if isinstance(each, jax.Ref)]
    for target, kept in ((_KEEP, results), (_KEEP_REFS, contents)):
        jax.ffi.ffi_call(target, (), has_side_effect=True)(*kept)


def _lower(function: Callable[..., Any], leaves: Sequence[Any], tree: Any) -> tuple[Any, list[Any]]:
    """Also returns the arrays that the computation takes."""
    arrays = {
        i: leaf[...] if isinstance(leaf, jax.Ref) else leaf
        for i, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array | jax.Ref | np.ndarray)
    }

    def dry(*given: Any) -> None:
        values = dict(enumerate(leaves)) | dict(zip(arrays, given, strict=True))
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, jax.ShapeDtypeStruct):
                values[i] = _placeholder(leaf, i)
            elif isinstance(leaf, jax.Ref):
                values[i] = jax.new_ref(values[i])  # The caller's must not change.
        _call_and_keep(function, tree.unflatten(values.values()))

    return jax.jit(dry).lower(*arrays.values()), list(arrays.values())


class _Editor:
    def __init__(self, module: Any, figures: _native.Figures, prediction: int) -> None:
        self.probes: list[Probe] = []
        self._figures = figures
        self._prediction = prediction
        self._module = module
        self._devices: int = module.operation.attributes["mhlo.num_partitions"].value
        self._functions = {
            op.attributes["sym_name"].value: op.regions[0].blocks[0]
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
        self._done: set[Any] = set()
        self._edits: list[Callable[[], object]] = []
        self._kernels: dict[str, Kernel] = {}
        self._wanted: dict[Any, list[Any]] = {}  # The operands that decide each kernel's time.

    def edit(self) -> list[xla_work.Fusion]:
        """Returns the work outside any loop or branch."""
        once = xla_work.FusionModel(self._functions, self._visit).fusions(
            self._functions["main"], self._devices, is_main=True
        )
        dead_carries.cut(self._functions, self._wanted)
        for edit in self._edits:
            edit()
        return once

    def _visit(self, op: Any, num_shards: int) -> Role | None:
        is_call = op.name == "stablehlo.custom_call"
        target = op.attributes["call_target_name"].value if is_call else None
        is_new = op not in self._done
        if is_new and op.name in _CONTROL_FLOW:
            self._done.add(op)
            for block in (region.blocks[0] for region in op.regions):
                work = xla_work.FusionModel(self._functions, self._visit).fusions(block, num_shards)
                self._add_note(work, block, [], num_shards)
        elif is_new and op.name == "stablehlo.optimization_barrier":
            self._done.add(op)
            self._edits.append(functools.partial(_bypass, op))
        elif is_new and is_call:
            self._done.add(op)
            if target == lowering.TARGET:
                kernel = self._kernel_in(op)
                self._wanted[op] = list(itertools.compress(op.operands, [True, *kernel.dry.needs]))
                self._add_note(kernel, op.block, self._wanted[op], 1)
            only_keeps = target in (_KEEP, _KEEP_REFS)
            self._edits.append(op.erase if only_keeps else functools.partial(_make_pure, op))
        return Role.CONTROL_FLOW if op.name in _CONTROL_FLOW else _ROLES.get(target)

    def _kernel_in(self, op: Any) -> Kernel:
        attributes = op.attributes["mhlo.backend_config"]
        digest = attributes["digest"].value
        if digest not in self._kernels:
            source, origin = attributes["kernel"].value, attributes["name"].value
            dry = _native.plan_dry(source, origin, self._figures)
            if isinstance(dry, _native.Finding):
                raise verdicts.exception_for([dry])
            devices = attributes["device_count"].value
            self._kernels[digest] = Kernel(digest, source, origin, devices, dry)
        return self._kernels[digest]

    def _add_note(self, probe: Probe, block: Any, operands: Sequence[Any], num_shards: int) -> None:
        attributes = {"prediction": self._prediction, "place": len(self.probes)}
        self.probes.append(probe)

        def add() -> None:
            end = ir.InsertionPoint.at_block_terminator(block)
            if num_shards > 1:
                wrapper = self._template.body.operations[1].regions[0].blocks[0].operations[0]
                end = ir.InsertionPoint.at_block_terminator(wrapper.clone(end).regions[0].blocks[0])
            with end:
                stablehlo.ffi_call(_NOTE, operands, [], attributes, has_side_effect=True)

        self._edits.insert(0, add)

    @functools.cached_property
    def _template(self) -> Any:
        template = ir.Module.parse(_ON_EACH_DEVICE.format(devices=self._devices))
        template.body.operations[0].clone(ir.InsertionPoint.at_block_begin(self._module.body))
        return template


def _bypass(op: Any) -> None:
    for operand, result in zip(op.operands, op.results, strict=True):
        result.replace_all_uses_with(operand)
    op.erase()


def _make_pure(call: Any) -> None:
    call.attributes["has_side_effect"] = ir.BoolAttr.get(False)
    # An ordered effect, such as a print, would be kept for its token.
    for token, passed_on in zip(call.operands, call.results, strict=False):
        if "token" in str(token.type):
            passed_on.replace_all_uses_with(token)


def workload(
    function: Callable[..., Any], args: Sequence[Any], figures: _native.Figures
) -> Workload:
    """Raises ValueError if the time depends on the values of an abstract argument."""
    _register_handler()
    leaves, tree = jax.tree.flatten(tuple(args))
    lowered, arrays = _lower(function, leaves, tree)
    module, prediction = lowered.compiler_ir(), next(_predictions)
    editor = _Editor(module, figures, prediction)
    with module.context, ir.Location.unknown():
        once = editor.edit()
    compiled = lowered.compile()
    placeholders = re.findall(
        rf'custom_call_target="{_ABSTRACT}".*?place = (\d+)', compiled.as_text()
    )
    if placeholders:
        raise ValueError(_describe_dependence(function, args, sorted(set(map(int, placeholders)))))
    try:
        compiled(*arrays)
        jax.effects_barrier()
    finally:
        notes = _native.take_notes(prediction)
    probes: list[tuple[Probe, dict[int, list[Visits]]]] = [(probe, {}) for probe in editor.probes]
    for (number, device), visits in notes.items():
        probes[number][1][device] = [Visits(*each) for each in visits]
    return Workload(once, probes)


def _describe_dependence(
    function: Callable[..., Any], args: Sequence[Any], needed: Sequence[int]
) -> str:
    try:
        bound = inspect.signature(function).bind(*args).arguments
    except (TypeError, ValueError):  # It has no signature, or not its true one.
        bound = {"args": tuple(args)}
    leaves = [
        f"`{name}{jax.tree_util.keystr(path)}`"
        for name, value in bound.items()
        for path, _ in jax.tree.leaves_with_path(value)
    ]
    names = " and ".join(leaves[i] for i in needed)
    return (
        f"the time depends on the values in {names}, which decide a grid, a block index, a branch "
        "or a loop; pass an array there, and not a ShapeDtypeStruct"
    )
