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
from smalti._base import chips
from smalti._emulation import lowering
from smalti._jax_compat import stablehlo
from smalti._jax_compat.stablehlo import ir
from smalti._libtpu import verdicts
from smalti._timing import dead_carries, partitioner, xla_work
from smalti._timing.xla_cost import Fusion
from smalti._timing.xla_work import Role

_NOTE, _ABSTRACT, _KEEP = "smalti_note", "smalti_abstract", "smalti_keep"
_KEEP_REFS, _DONATE = "smalti_keep_refs", "smalti_donate"
_ARGUMENT = "smalti_argument"
_CONTROL_FLOW = ("stablehlo.case", "stablehlo.if", "stablehlo.while")
_ROLES: dict[str | None, Role] = {
    _ABSTRACT: Role.ARGUMENT,
    _ARGUMENT: Role.ARGUMENT,
    _DONATE: Role.DONATION,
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


Probe = Kernel | list[Fusion]  # The work that one visit stands for.


class Visits(NamedTuple):
    """How often a probe was reached with these operands. A kernel's first is the device."""

    operands: tuple[bytes, ...]
    times: int


class Workload(NamedTuple):
    once: list[Fusion]  # Outside any loop or branch.
    probes: list[tuple[Probe, dict[int, list[Visits]]]]  # By device.
    torus: list[int]
    caveats: list[str]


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
    return jax.new_ref(_marked(_DONATE, ref[...]), memory_space=jax.typeof(ref).memory_space)


def _marked(target: str, array: Any, **attributes: Any) -> Any:
    """The array, through a call that gives it a role and is then removed."""
    kind = jax.typeof(array)
    if not isinstance(kind.dtype, np.dtype) or kind.weak_type or any(kind.sharding.spec):
        return array  # The call would change its type.
    call: Callable[..., Any] = jax.ffi.ffi_call(target, kind)
    return call(array, **attributes)


def _donated_by(jaxpr: Any) -> set[Any]:
    """A jitted function's donations, which JAX ignores within another jit."""
    flags = ((each.invars, each.params.get("donated_invars", ())) for each in jaxpr.eqns[:1])
    return {id(x) for inputs, donated in flags for x in itertools.compress(inputs, donated)}


def _call_and_keep(function: Callable[..., Any], args: Sequence[Any]) -> None:
    """The function gets copies of the refs that it closes over, so the caller's are intact."""

    def arrays() -> list[Any]:
        return [leaf for leaf in jax.tree.leaves(function(*args)) if isinstance(leaf, jax.Array)]

    traced = jax.make_jaxpr(arrays)()
    consts = [
        _copy(each) if isinstance(each, jax.Ref) and not isinstance(each, jax.core.Tracer) else each
        for each in traced.consts
    ]
    donated = _donated_by(traced.jaxpr)
    for i, name in enumerate(traced.jaxpr.constvars):
        if id(name) in donated:
            consts[i] = _marked(_DONATE, consts[i])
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
                values[i] = jax.new_ref(
                    _marked(_DONATE, values[i])
                )  # The caller's must not change.
            elif i in arrays:
                values[i] = _marked(_ARGUMENT, values[i], place=np.int64(i))
        _call_and_keep(function, tree.unflatten(values.values()))

    return jax.jit(dry).lower(*arrays.values()), list(arrays.values())


class _Editor:
    """Adds a probe to each block of a loop or branch, for the XLA ops in it."""

    def __init__(self, module: Any, prediction: int, probes: list[Probe]) -> None:
        self.is_partitioned = False
        self._probes = probes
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

    def edit(self) -> list[Fusion]:
        """Returns the work outside any loop or branch."""
        with self._module.context, ir.Location.unknown():
            once = self._fusions(self._functions["main"], self._devices, is_main=True)
            self._finish(once)
            for edit in self._edits:
                edit()
        return once

    def _finish(self, once: list[Fusion]) -> None:
        self._add_note(once, self._functions["main"], [], self._devices)

    def _fusions(self, block: Any, num_shards: int, *, is_main: bool = False) -> list[Fusion]:
        model = xla_work.FusionModel(self._functions, self._visit, self._name_of)
        fusions = model.fusions(block, num_shards, is_main=is_main)
        self.is_partitioned |= model.is_partitioned
        return fusions

    def _name_of(self, source: Any) -> str:
        """Empty for an argument that is donated."""
        if not isinstance(source, ir.BlockArgument) or stablehlo.is_donated(source):
            return ""
        name = re.search(r'loc\("(.*?)"', str(source.location))
        return f"`{name[1]}`" if name else "an argument"

    def _visit(self, op: Any, num_shards: int) -> Role | None:
        is_call = op.name == "stablehlo.custom_call"
        target = op.attributes["call_target_name"].value if is_call else None
        if op not in self._done:
            self._done.add(op)
            self._plan_edit(op, target, num_shards)
        return Role.CONTROL_FLOW if op.name in _CONTROL_FLOW else _ROLES.get(target)

    def _plan_edit(self, op: Any, target: str | None, num_shards: int) -> None:
        for region in op.regions if op.name in _CONTROL_FLOW else ():
            block = region.blocks[0]
            self._add_note(self._fusions(block, num_shards), block, [], num_shards)

    def _add_note(self, probe: Probe, block: Any, operands: Sequence[Any], num_shards: int) -> None:
        attributes = {"prediction": self._prediction, "place": len(self._probes)}
        self._probes.append(probe)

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


class _DryEditor(_Editor):
    """Also adds a probe to each kernel, and leaves nothing else with a side effect."""

    def __init__(
        self,
        module: Any,
        prediction: int,
        probes: list[Probe],
        chip: _native.Chip,
        names: Sequence[str],
    ) -> None:
        """`names` are those of the arguments' leaves."""
        super().__init__(module, prediction, probes)
        self._chip = chip
        self._names = names
        self._kernels: dict[str, Kernel] = {}
        self._wanted: dict[Any, list[Any]] = {}  # The operands that decide each kernel's time.

    def _finish(self, once: list[Fusion]) -> None:
        dead_carries.cut(self._functions, self._wanted)

    def _name_of(self, source: Any) -> str:
        if isinstance(source, ir.BlockArgument):
            return ""
        place: int = source.attributes["mhlo.backend_config"]["place"].value
        return self._names[place]

    def _plan_edit(self, op: Any, target: str | None, num_shards: int) -> None:
        super()._plan_edit(op, target, num_shards)
        if target == lowering.TARGET:
            kernel = self._kernel_in(op)
            self._wanted[op] = list(itertools.compress(op.operands, [True, *kernel.dry.needs]))
            self._add_note(kernel, op.block, self._wanted[op], 1)
        if op.name == "stablehlo.optimization_barrier" or target in (_ARGUMENT, _DONATE):
            self._edits.append(functools.partial(_bypass, op))
        elif target in (_KEEP, _KEEP_REFS):
            self._edits.append(op.erase)
        elif target is not None:
            self._edits.append(functools.partial(_make_pure, op))

    def _kernel_in(self, op: Any) -> Kernel:
        attributes = op.attributes["mhlo.backend_config"]
        digest = attributes["digest"].value
        if digest not in self._kernels:
            source, origin = attributes["kernel"].value, attributes["name"].value
            dry = _native.plan_dry(source, origin, self._chip, chips.figures_of(self._chip))
            if isinstance(dry, _native.Finding):
                raise verdicts.exception_for([dry])
            devices = attributes["device_count"].value
            self._kernels[digest] = Kernel(digest, source, origin, devices, dry)
        return self._kernels[digest]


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


def count_xla_ops(module: Any, prediction: int, probes: list[Probe]) -> None:
    """Makes the module note each run of one of its blocks. Appends to `probes`."""
    _register_handler()
    _Editor(module, prediction, probes).edit()


def workload(function: Callable[..., Any], args: Sequence[Any], chip: _native.Chip) -> Workload:
    """Raises ValueError if the time depends on the values of an abstract argument."""
    _register_handler()
    leaves, tree = jax.tree.flatten(tuple(args))
    lowered, arrays = _lower(function, leaves, tree)
    module, prediction, names = lowered.compiler_ir(), next(_predictions), _names(function, args)
    found: list[Probe] = []
    editor = _DryEditor(module, prediction, found, chip, names)
    once = editor.edit()
    compiled = lowered.compile()
    placeholders = re.findall(
        rf'custom_call_target="{_ABSTRACT}".*?place = (\d+)', compiled.as_text()
    )
    if placeholders:
        needed = " and ".join(names[i] for i in sorted(set(map(int, placeholders))))
        raise ValueError(
            f"the time depends on the values in {needed}, which decide a grid, a block index, a "
            "branch or a loop; pass an array there, and not a ShapeDtypeStruct"
        )
    try:
        compiled(*arrays)
        jax.effects_barrier()
    finally:
        notes = _native.take_notes(prediction)
    probes: list[tuple[Probe, dict[int, list[Visits]]]] = [(probe, {}) for probe in found]
    for (number, device), visits in notes.items():
        probes[number][1][device] = [Visits(*each) for each in visits]
    devices = compiled.runtime_executable().local_devices()
    added, caveats = [], []
    if editor.is_partitioned:
        added = partitioner.added_collectives(_lower_whole(function, leaves, tree), len(devices))
        caveats = ["each op outside a shard_map is taken to be split evenly over all the devices"]
    if added and any(not isinstance(probe, Kernel) for probe in found):
        caveats.append("each collective that XLA's partitioner adds counts once, even in a loop")
    torus = chips.torus(chip, jax.device_count(), [device.id for device in devices])
    return Workload([*once, *added], probes, torus, caveats)


def _lower_whole(function: Callable[..., Any], leaves: Sequence[Any], tree: Any) -> Any:
    kinds = jax.Array | jax.Ref | np.ndarray | jax.ShapeDtypeStruct
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, kinds)}

    def whole(*given: Any) -> list[Any]:
        values = dict(enumerate(leaves)) | dict(zip(arrays, given, strict=True))
        results = jax.tree.leaves(function(*tree.unflatten(values.values())))
        return [leaf for leaf in results if isinstance(leaf, jax.Array)]

    return jax.jit(whole).lower(*arrays.values())


def _names(function: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    try:
        bound = inspect.signature(function).bind(*args).arguments
    except (TypeError, ValueError):  # It has no signature, or not its true one.
        bound = {"args": tuple(args)}
    return [
        f"`{name}{jax.tree_util.keystr(path)}`"
        for name, value in bound.items()
        for path, _ in jax.tree.leaves_with_path(value)
    ]
