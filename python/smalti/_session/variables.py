"""Gives a stopped kernel's values the author's names, from their positions and the syntax tree.

An op has the position of the expression that made it, in each of its frames. A name whose value
cannot be told for sure is left out.
"""

import ast
import functools
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from smalti import _native
from smalti._base.tpu_call import DTYPES

Position = tuple[str, int, int, int]  # A file, a line, and columns from 1 that may be 0.
Stack = tuple[Position, ...]  # The outermost first.
Function = ast.FunctionDef | ast.Lambda

_COUNTER, _CARRY = 1, 2  # DebugValue's roles.
_LOOPS = ("fori_loop", "loop", "parallel_loop")


class _UnknownError(Exception):
    """The expression has no value, or it exists only while JAX traces the kernel."""


class _Value(NamedTuple):
    number: int
    stack: Stack
    role: int
    is_used_elsewhere: bool
    picks_slot_of: str


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # It is MLIR, or has changed.
        return ast.Module([], [])


def _holds(node: ast.AST, at: Position) -> bool:
    if not isinstance(node, ast.expr | ast.stmt):
        return False
    first = next(iter(getattr(node, "decorator_list", ())), node)
    start, end = (first.lineno, first.col_offset), (node.end_lineno, node.end_col_offset)
    return start <= (at[1], at[2] - 1) < end if at[2] else start[0] <= at[1] <= (end[0] or 0)


def _is_at(node: ast.expr | ast.stmt, at: Position) -> bool:
    """Python starts a method's call or an attribute at its name, if that is on a later line."""
    attribute = node.func if isinstance(node, ast.Call) else node
    start = node.lineno, node.col_offset
    if isinstance(attribute, ast.Attribute) and attribute.end_lineno != node.lineno:
        start = attribute.end_lineno or 0, (attribute.end_col_offset or 0) - len(attribute.attr)
    end = (node.end_col_offset or 0) + 1 if node.end_lineno == start[0] else 0
    return (start[0], start[1] + 1, end) == at[1:]


def _tree(at: Position) -> ast.AST:
    return _parse("".join(linecache.getlines(at[0])))


def functions_around(at: Position) -> list[Function]:
    """The outermost first."""
    return [
        node
        for node in ast.walk(_tree(at))
        if isinstance(node, Function)
        and any(_holds(x, at) for x in (node.body if isinstance(node.body, list) else [node.body]))
    ]


def _statements(body: Any, *, is_sure: bool = True) -> Iterator[tuple[ast.stmt, bool]]:
    """With whether each one runs, whatever Python's own branches and loops do."""
    for node in body if isinstance(body, list) else ():
        yield node, is_sure
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            for field in ("body", "orelse", "finalbody"):
                inner = getattr(node, field, None)
                yield from _statements(inner, is_sure=is_sure and isinstance(node, ast.With))


def _targets(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    has_target = isinstance(node, ast.AugAssign | ast.AnnAssign | ast.For)
    return [node.target] if has_target else []  # type: ignore[attr-defined]


def _assigned(node: ast.stmt) -> set[str]:
    names = (x for each in _targets(node) for x in ast.walk(each) if isinstance(x, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _route_to(name: str, target: ast.expr) -> list[int] | None:
    """The indices that pick the name's part out of what is assigned."""
    if isinstance(target, ast.Name):
        return [] if target.id == name else None
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    for i, part in enumerate(parts):
        if (rest := _route_to(name, part)) is not None:
            is_after_star = any(isinstance(each, ast.Starred) for each in parts[:i])
            return [i - len(parts) * is_after_star, *rest]
    return None


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def array_of(contents: tuple[str, Sequence[int], bytes]) -> Any:
    element_type, shape, data = contents
    return np.frombuffer(data, jnp.dtype(DTYPES[element_type])).reshape(shape)[()]


class _Frame:
    """One function's variables, once the values before `end` have been computed."""

    def __init__(self, state: "State", stack: Stack, end: int, *, is_running: bool) -> None:
        self.state, self.stack, self.end = state, stack, end
        self.depth = len(stack) - 1
        functions = functions_around(stack[-1])
        self.enclosing, self.function = functions[:-1], functions[-1] if functions else None
        self.statements = list(_statements(getattr(self.function, "body", None)))
        self.line = stack[-1][1]
        # The statement that is running has assigned nothing yet.
        simple = (x for x, _ in self.statements if _targets(x) and not isinstance(x, ast.For))
        running = next((x for x in simple if _holds(x, stack[-1]) and is_running), None)
        if running:
            self.line = running.lineno
            self.end = self._start_of(running, end)

    def _is_within(self, i: int, node: ast.AST) -> bool:
        stack = self.state.values[i].stack
        is_ours = stack[: self.depth] == self.stack[:-1] and len(stack) > self.depth
        return (
            is_ours
            and stack[self.depth][0] == self.stack[-1][0]
            and _holds(node, stack[self.depth])
        )

    def _last_within(self, node: ast.AST, end: int) -> int:
        return next((i for i in reversed(range(end)) if self._is_within(i, node)), -1)

    def _start_of(self, node: ast.AST, end: int) -> int:
        """Where the run of the node's values that ends at `end` begins. In a loop of Python's that
        has only this statement, a run ends with each value of the whole expression."""
        whole = node if isinstance(node, ast.AugAssign) else getattr(node, "value", None) or node
        while end > 0 and self._is_within(end - 1, node):
            stack = self.state.values[end - 1].stack
            if len(stack) == self.depth + 1 and _is_at(whole, stack[-1]) and self._is_in_loop(node):  # type: ignore[arg-type]
                break
            end -= 1
        return end

    def _is_in_loop(self, node: ast.AST) -> bool:
        loops = (x for x, _ in self.statements if isinstance(x, ast.For | ast.While))
        return any(node in ast.walk(each) for each in loops)

    def names(self) -> list[str]:
        outer = [name for frame in self._outer()[:1] for name in frame.names()]
        assigned = [name for node, _ in self.statements for name in sorted(_assigned(node))]
        return list(dict.fromkeys([*outer, *self._parameters(), *assigned]))

    def _parameters(self) -> list[str]:
        if self.function is None:
            return []
        args = self.function.args
        return [each.arg for each in (*args.posonlyargs, *args.args, *args.kwonlyargs)]

    def _caller(self, depth: int) -> "_Frame":
        return _Frame(self.state, self.stack[: depth + 1], self.end, is_running=True)

    def _outer(self) -> list["_Frame"]:
        """The frames of the functions that this one is defined in, the nearest first."""
        callers = map(self._caller, reversed(range(self.depth)))
        return [each for each in callers if each.function and each.function in self.enclosing]

    def lookup(self, name: str, line: int | None = None, end: int | None = None) -> Any:
        line, end = self.line if line is None else line, self.end if end is None else end
        assignments = [(node, sure) for node, sure in self.statements if name in _assigned(node)]
        run = [
            (self._last_within(node.iter if isinstance(node, ast.For) else node, end), node)
            for node, _ in assignments
            if node.lineno < line or self._is_in_loop(node)
        ]
        last, chosen = max(run, key=lambda each: (each[0], each[1].lineno), default=(-1, None))
        since = chosen.lineno if chosen and last >= 0 else 0
        # An assignment without ops leaves no sign of whether it has run.
        silent = [node for at, node in run if at < 0 and since < node.lineno < line]
        if silent:
            chosen, last = silent[-1], end - 1
            is_sure = dict(assignments)[chosen] or self._shares_block(chosen, line)
            if not is_sure or isinstance(chosen, ast.For):
                raise _UnknownError
        elif last < 0:
            return self._unassigned(name, is_local=bool(assignments))
        assert chosen is not None
        expression = chosen if isinstance(chosen, ast.AugAssign) else getattr(chosen, "value", None)
        route = next(
            r
            for t in _targets(chosen)
            if (r := _route_to(name, t)) is not None or t is _targets(chosen)[-1]
        )
        if route is None or expression is None:
            raise _UnknownError
        return self._evaluate(expression, route, chosen.lineno, last + 1)

    def _shares_block(self, node: ast.stmt, line: int) -> bool:
        """Whether the line is later in the block that has the statement."""
        blocks = (getattr(x, field, []) for x, _ in self.statements for field in ("body", "orelse"))
        return any(node in block and line <= block[-1].end_lineno for block in blocks)

    def _evaluate(self, node: Any, route: Sequence[int], line: int, end: int) -> Any:
        """`route` picks a part of a tuple."""
        if isinstance(node, ast.Tuple | ast.List) and not any(
            isinstance(x, ast.Starred) for x in node.elts
        ):
            if route:
                return self._evaluate(node.elts[route[0]], route[1:], line, end)
            return tuple(self._evaluate(each, (), line, end) for each in node.elts)
        last = self._last_within(node, end)
        stack = self.state.values[last].stack if last >= 0 else ()
        if stack and _is_at(node, stack[self.depth]):
            if len(stack) > self.depth + 1 and self.state.values[last].role == 0:
                return self._returned(stack[: self.depth + 2], route, last + 1)
            return _picked(self._results(last), route)
        return _picked(self._without_ops(node, line, end), route)

    def _returned(self, stack: Stack, route: Sequence[int], end: int) -> Any:
        callee = _Frame(self.state, stack, end, is_running=False)
        body = getattr(callee.function, "body", None)
        returns = [x for x, _ in callee.statements if isinstance(x, ast.Return)]
        taken = [x for x in returns if _holds(x, stack[-1])] or returns
        if isinstance(body, ast.expr):
            return callee._evaluate(body, route, body.lineno, end)
        # A function that is only passed to a JAX function need not give that one's result.
        if len(taken) != 1 or not callee._call():
            raise _UnknownError
        return callee._evaluate(taken[0].value, route, taken[0].lineno, end)

    def _results(self, last: int) -> Any:
        """One expression may have several ops. Those that only feed the others are left out."""
        values, first = self.state.values, last
        while first > 0 and values[first - 1].stack == values[last].stack:
            first -= 1
        results = [x for x in values[first:last] if x.is_used_elsewhere] + [values[last]]
        arrays = tuple(self.state.array(each) for each in results)
        return arrays[0] if len(arrays) == 1 else arrays

    def _without_ops(self, node: Any, line: int, end: int) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.lookup(node.id, line, self._start_of(node, end))
        if isinstance(node, ast.Call) and _callee(node) == "astype":  # To the type that it has.
            return self._evaluate(node.func.value, (), line, end)  # type: ignore[attr-defined]
        if isinstance(node, ast.Call) and _callee(node) in ("program_id", "num_programs"):
            given = [*node.args, *(each.value for each in node.keywords)]
            pause = self.state.pause
            is_inner = bool(pause.pipeline_point) and self.state.is_in_pipeline(self.stack)
            sizes = [] if is_inner else pause.grid
            point = pause.pipeline_point if is_inner else pause.grid_point
            along = tuple(map(np.int32, point if _callee(node) == "program_id" else sizes))
            return _picked(along, [self._evaluate(given[0], (), line, end)])
        raise _UnknownError

    def _calls(self) -> list[ast.Call]:
        at = self.stack[-2] if self.depth else None
        found = (x for x in ast.walk(_tree(at)) if isinstance(x, ast.Call)) if at else ()
        return [each for each in found if at and _is_at(each, at)]

    def _call(self) -> ast.Call | None:
        """The caller's, if it calls this function by name."""
        name = getattr(self.function, "name", None)
        return next(
            (
                each
                for each in self._calls()
                if isinstance(each.func, ast.Name) and each.func.id == name
            ),
            None,
        )

    def _unassigned(self, name: str, *, is_local: bool) -> Any:
        parameters = self._parameters()
        if name not in parameters:
            outer = [] if is_local else self._outer()
            if not outer:
                raise _UnknownError
            return outer[0].lookup(name)
        position = parameters.index(name)
        if any(_callee(each) in _LOOPS for each in self._calls()):
            return self._loop_parameter(position)
        if call := self._call():
            given = dict(zip(parameters, call.args, strict=False))
            given |= {each.arg or "": each.value for each in call.keywords}
            if name in given and not any(isinstance(each, ast.Starred) for each in call.args):
                caller = _Frame(self.state, self.stack[:-1], self.end, is_running=False)
                return caller._evaluate(given[name], (), call.lineno, self._entry())
        elif name in self.state.refs:
            return self.state.refs[name]
        raise _UnknownError

    def _entry(self) -> int:
        """The first of this call's own values."""
        values, start = self.state.values, self.end
        while (
            start > 0
            and len(values[start - 1].stack) > self.depth
            and values[start - 1].stack[: self.depth] == self.stack[:-1]
        ):
            start -= 1
        return start

    def _loop_parameter(self, position: int) -> Any:
        """The counter is the last integer that the loop's own ops give before its body."""
        values, own = self.state.values, []
        for value in reversed(values[: self._entry()]):
            if value.stack != self.stack[:-1]:
                break
            own.append(value)
            if value.role == _COUNTER:
                break
        carries = tuple(self.state.array(x) for x in reversed(own) if x.role == _CARRY)
        if carries and own[-1].role != _COUNTER:  # It has become a while loop.
            raise _UnknownError
        counters = (self.state.array(x) for x in own if x.role != _CARRY)
        if position == 0:
            return _picked(tuple(x for x in counters if x.dtype == np.int32 and not x.ndim), [0])
        if position > 1 or not carries:
            raise _UnknownError
        return carries[0] if len(carries) == 1 else carries


def _picked(value: Any, route: Sequence[int]) -> Any:
    for index in route:
        if not isinstance(value, tuple) or not -len(value) <= index < len(value):
            raise _UnknownError
        value = value[index]
    return value


class State:
    """What a stopped kernel holds."""

    def __init__(self, pause: _native.Pause) -> None:
        self.pause = pause
        self.values = [_Value(*fields) for fields in pause.values()]
        self.refs: dict[str, Any] = {}
        self.blocks: dict[str, str] = {}  # Which one each window holds.
        slots = {each.picks_slot_of: each for each in self.values}
        for name, contents, has_slots, index, fetched in pause.refs():
            # A ref within a pytree has a name such as `refs[0]`, which becomes `refs_0`.
            variable = re.sub(r"\W+", "_", name.rstrip("]'\""))
            while variable in self.refs and not has_slots:
                variable += "_"
            self.refs[variable] = array = array_of(contents)
            if index is not None:
                self.blocks[variable] = f"block {tuple(index)}"
            if has_slots and (name in slots or len(array) == 1):
                slot = int(self.array(slots[name])) if name in slots else 0
                self.refs[variable] = array[slot]
                if fetched and fetched[slot]:
                    self.blocks[variable] = fetched[slot]

    def array(self, value: _Value) -> Any:
        return array_of(self.pause.value(value.number))

    def is_in_pipeline(self, stack: Stack) -> bool:
        """Whether the last frame is at or below the body of the pipeline that is running."""
        slots = [each.stack for each in self.values if each.picks_slot_of]
        return not slots or len(stack) > len(slots[-1])

    def variables(self, stack: Stack) -> Mapping[str, Any]:
        """Those of the last frame of `stack`, with which the kernel's own begins."""
        frame, variables = _Frame(self, stack, len(self.values), is_running=True), dict(self.refs)
        for name in frame.names():
            try:
                variables[name] = frame.lookup(name)
            except _UnknownError:
                continue
        return variables
