"""The dependence graph of a function, from running its jaxpr one equation at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from smalti._base.options import current_options, override_options
from smalti._jax_compat import frames, lowering_rules
from smalti._mismatch import capture, equations, nodes
from smalti._mismatch.equations import Value
from smalti._mismatch.kernel_graph import KernelCall
from smalti._mismatch.slicing import ExplanationError, Line, Node, Untraced

_MOST_EQUATIONS = 100_000
# The primitives that only call the jaxpr among their parameters.
_CALLS = frozenset(
    (
        "checkpoint",
        "closed_call",
        "core_call",
        "custom_jvp_call",
        "custom_vjp_call",
        "custom_vmap_call",
        "jit",
        "pjit",
        "remat2",
    )
)
_SAME_ARRAY = frozenset(("pbroadcast", "pvary"))


@dataclasses.dataclass
class Graph:
    arguments: list[Value]
    constants: list[Value] = dataclasses.field(default_factory=list)  # Arrays that it closes over.
    results: list[Value] = dataclasses.field(default_factory=list)
    computed: list[Value] = dataclasses.field(default_factory=list)
    between_kernels: list[tuple[str, Value]] = dataclasses.field(default_factory=list)
    calls: list[KernelCall] = dataclasses.field(default_factory=list)


def trace(function: Callable[..., Any], arrays: Sequence[Any]) -> Graph:
    """Raises JAX's own errors for a function that it cannot trace."""
    closed = jax.make_jaxpr(function)(*arrays)
    graph = Graph([Value(jnp.asarray(array), Node(np.shape(array))) for array in arrays])
    # The first run has had the findings, stops and profile.
    quiet = dataclasses.replace(current_options(), checks=0, break_at=(), profile=None, dump=None)
    with override_options(quiet):
        graph.results = _Interpreter(graph).call(closed, graph.arguments)
    return graph


def _has_kernel(equation: Any) -> bool:
    inner = (each for jaxpr in core.jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    is_kernel = equation.primitive in lowering_rules.KERNEL_PRIMITIVES
    return is_kernel or equation.primitive.name == "core_map" or any(map(_has_kernel, inner))


def _is_ref(atom: Any) -> bool:
    return hasattr(atom.aval, "inner_aval")


def _same_elements(a: Any, b: Any) -> bool:
    """JAX's lowering may reshape an operand, and widens booleans."""
    if a.size != b.size:
        return False
    if bool in (a.dtype, b.dtype):
        return np.array_equal(a.ravel(), b.ravel())
    return bool(a.tobytes() == b.tobytes())


class _Interpreter:
    """Within a shard_map, each array has a first axis for the devices."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.mesh: Any = None
        self.line: Line | None = None  # An op within one of JAX's own functions has its caller's.
        self.equations_run = 0
        self.functions: dict[int, Any] = {}  # By the id of their equation, to compile each once.

    def call(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, constants, strict=True):
            values[variable] = self._constant(constant, variable, is_data=True)

        def read(atom: Any) -> Value:
            return (
                self._constant(atom.val, atom) if isinstance(atom, core.Literal) else values[atom]
            )

        caller = self.line
        for equation in jaxpr.eqns:
            self.equations_run += 1
            if self.equations_run > _MOST_EQUATIONS:
                raise ExplanationError("its loops run too many ops; try smaller inputs")
            self.line = frames.line_of(equation) or caller
            results = self._run(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _constant(self, constant: Any, atom: Any, *, is_data: bool = False) -> Value:
        if _is_ref(atom):
            raise ExplanationError("it closes over a ref")
        is_key = jnp.issubdtype(atom.aval.dtype, jax.dtypes.extended)
        value = Value(constant if is_key else jnp.asarray(constant, atom.aval.dtype), None)
        if is_data and value.array.size > 1 and jnp.issubdtype(atom.aval.dtype, jnp.floating):
            value.node = Node(value.shape)
            self.graph.constants.append(value)
        return value if self.mesh is None else self._distribute(value, jax.P())

    def _run(self, equation: Any, operands: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.call(
                params.get("jaxpr") or params.get("call_jaxpr") or params["call"], operands
            )
        if name in _SAME_ARRAY:
            return operands
        if name in ("empty_ref", "freeze", "new_ref"):
            aval = equation.outvars[0].aval
            empty = (
                None if operands else self._constant(np.zeros(aval.shape), _Atom(aval.inner_aval))
            )
            return [dataclasses.replace(empty or operands[0])]
        if name == "cond":
            return self.call(params["branches"][self._choice(operands[0])], operands[1:])
        if name == "while":
            return self._while(params, operands)
        if name == "scan":
            return self._scan(equation, operands)
        if name == "shard_map":
            return self._shard_map(params, operands)
        return self._apply(equation, operands)

    def _choice(self, value: Value) -> int:
        choices = np.unique(value.host)
        if len(choices) > 1:
            raise ExplanationError("its devices take different branches outside its kernels")
        return int(choices[0])

    def _while(self, params: Any, operands: list[Value]) -> list[Value]:
        tested, rest = operands[: params["cond_nconsts"]], operands[params["cond_nconsts"] :]
        fixed, carried = rest[: params["body_nconsts"]], rest[params["body_nconsts"] :]
        while self._choice(self.call(params["cond_jaxpr"], tested + carried)[0]):
            carried = self.call(params["body_jaxpr"], fixed + carried)
        return carried

    def _scan(self, equation: Any, operands: list[Value]) -> list[Value]:
        params, axis = equation.params, int(self.mesh is not None)
        body = params["jaxpr"]
        # What is scanned over has one more axis outside the body than in it.
        whole = sum(
            a.aval.ndim == b.ndim for a, b in zip(equation.invars, body.in_avals, strict=True)
        )
        carries = sum(
            a.aval.ndim == b.ndim for a, b in zip(equation.outvars, body.out_avals, strict=True)
        )
        fixed, carried = operands[: whole - carries], operands[whole - carries : whole]
        rows = []
        direction = -1 if params["reverse"] else 1
        for i in range(params["length"])[::direction]:
            taken = [equations.taken(each, i, axis) for each in operands[whole:]]
            results = self.call(body, fixed + carried + taken)
            carried = results[:carries]
            rows.append(results[carries:])
        if not rows:
            return self._apply(equation, operands)
        return carried + [equations.stacked(x, axis) for x in zip(*rows[::direction], strict=True)]

    def _on_devices(self, function: Any, in_specs: Any = None, out_specs: Any = None) -> Any:
        each = jax.P(self.mesh.axis_names)
        ins, outs = (each if specs is None else specs for specs in (in_specs, out_specs))
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=ins, out_specs=outs, check_vma=False
        )

    def _distribute(self, value: Value, spec: Any) -> Value:
        split = jax.jit(self._on_devices(lambda x: x[None], in_specs=spec))
        sharding = jax.NamedSharding(self.mesh, spec)
        return equations.moved(lambda x: split(jax.device_put(x, sharding)), value)

    def _collect(self, value: Value, spec: Any) -> Value:
        join = jax.jit(self._on_devices(lambda x: x[0], out_specs=spec))
        sharding = jax.NamedSharding(self.mesh, jax.P(self.mesh.axis_names))
        return equations.moved(lambda x: join(jax.device_put(x, sharding)), value)

    def _shard_map(self, params: Any, operands: list[Value]) -> list[Value]:
        mesh = params["mesh"] if isinstance(params["mesh"], jax.sharding.Mesh) else None
        shardings = (getattr(each.array, "sharding", None) for each in operands)
        meshes = [
            mesh,
            jax.sharding.get_mesh(),
            *(getattr(each, "mesh", None) for each in shardings),
        ]
        mesh = next((each for each in meshes if each and each.shape == params["mesh"].shape), None)
        manual = params.get("newly_manual_axes") or params.get("manual_axes")
        if (
            self.mesh is not None
            or mesh is None
            or set(manual or mesh.axis_names) != set(mesh.axis_names)
        ):
            raise ExplanationError("one of its shard_maps is over only a part of a mesh")
        self.mesh = mesh
        parts = list(map(self._distribute, operands, params["in_specs"]))
        results = list(map(self._collect, self.call(params["jaxpr"], parts), params["out_specs"]))
        self.mesh = None
        return results

    def _function_of(self, equation: Any) -> Callable[..., Any]:
        """It takes arrays for refs, and returns their last contents after the results."""

        def pure(*arrays: Any) -> list[Any]:
            pairs = list(zip(equation.invars, arrays, strict=True))
            operands = [jax.new_ref(array) if _is_ref(atom) else array for atom, array in pairs]
            results = equation.primitive.bind(*operands, **equation.params)
            refs = (ref for (atom, _), ref in zip(pairs, operands, strict=True) if _is_ref(atom))
            results = results if equation.primitive.multiple_results else [results]
            return [*results, *map(jax.freeze, refs)]

        if self.mesh is None:
            return pure
        on_each = jax.jit(
            self._on_devices(lambda *xs: [y[None] for y in pure(*(x[0] for x in xs))])
        )
        sharding = jax.NamedSharding(self.mesh, jax.P(self.mesh.axis_names))
        return lambda *arrays: on_each(*jax.device_put(arrays, sharding))

    def _apply(self, equation: Any, operands: list[Value]) -> list[Value]:
        if id(equation) not in self.functions:
            function = self._function_of(equation)
            has_kernel = _has_kernel(equation)
            function = capture.capturing(function) if has_kernel else function
            self.functions[id(equation)] = function, has_kernel, equation
        function, has_kernel, _ = self.functions[id(equation)]
        # A ref's value changes in place, and the nodes need it as it is now.
        before = list(map(copy_of, operands))
        arrays = function(*(each.array for each in before))
        if has_kernel:
            results = self._link_kernels(before, *arrays)
        else:
            results = [Value(array, None) for array in arrays]
            equations.link(equation, function, before, results, int(self.mesh is not None))
        for each in results:
            if each.node is not None:
                each.node.line = each.node.line or self.line
                self.graph.computed.append(copy_of(each))
        refs = (x for atom, x in zip(equation.invars, operands, strict=True) if _is_ref(atom))
        for ref, after in zip(refs, results[len(equation.outvars) :], strict=True):
            vars(ref).clear()
            vars(ref).update(vars(after))
        return results[: len(equation.outvars)]

    def _link_kernels(
        self, operands: list[Value], arrays: Sequence[Any], calls: Sequence[capture.Captured]
    ) -> list[Value]:
        """JAX's lowering may add, drop and reorder a kernel's arrays, so they are told by value."""

        def node_for(array: Any, among: list[Value]) -> Node | None:
            for i, each in enumerate(among):
                if each.is_array and _same_elements(each.host, array):
                    among.append(among.pop(i))  # Of equal arrays, the next takes the next.
                    return each.node
            return Untraced([array.size])

        if self.graph.calls and calls:
            first = self.graph.calls[0].order
            self.graph.between_kernels += [
                (calls[0].name, x) for x in operands if x.node and x.node.order > first
            ]
        known, made = list(operands), list[Value]()
        for name, source, inputs, outputs in calls:
            devices = 1 if self.mesh is None else self.mesh.size
            sources = [node_for(array[:devices], known) for array in inputs]
            each_device = [[array[device] for array in inputs] for device in range(devices)]
            sizes = [math.prod(array.shape[1:]) for array in outputs]
            call = KernelCall(name, source, each_device, sources, sizes)
            self.graph.calls.append(call)
            starts = np.cumsum([0, *sizes]) * devices
            for array, start in zip(outputs, starts, strict=False):
                locate = functools.partial(np.add, start)
                node = nodes.Move(array[:devices].shape, [(call, call.size)], locate)
                made.append(Value(array[:devices], node))
            known += made
        results = [Value(array, None) for array in arrays]
        for each in results:
            is_made = each.is_array and any(_same_elements(x.host, each.host) for x in made)
            each.node = node_for(each.host, made if is_made else known) if each.is_array else None
        return results


def copy_of(value: Value) -> Value:
    copy = Value(value.array, value.node)
    vars(copy).update(vars(value))
    return copy


@dataclasses.dataclass
class _Atom:
    aval: Any
