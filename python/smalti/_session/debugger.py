"""--break: opens pdb at a kernel's line or error, with its variables as NumPy arrays.

No Python runs the kernel, so pdb gets frames that stand for its own, and the interpreter steps.
"""

import bdb
import functools
import linecache
import os
import pdb
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from smalti import _native
from smalti._base import wording
from smalti._session import variables
from smalti._session.variables import Stack

# Each device's kernel stops on its own thread, and they share one terminal.
_terminal_lock = threading.Lock()


def _in_frames(
    stack: Stack, scopes: Sequence[Mapping[str, Any]], kernel: str, action: Callable[[Any], None]
) -> None:
    """Calls `action` with the last of some frames that are at the stack's lines."""
    file, line, *_ = stack[0]
    functions = variables.functions_around(stack[0])
    name = getattr(functions[-1], "name", "<lambda>") if functions else kernel
    code = compile("\n" * (line - 1) + "__enter__()", file, "exec").replace(co_name=name)

    def enter() -> None:
        if len(stack) > 1:
            return _in_frames(stack[1:], scopes[1:], kernel, action)
        return action(sys._getframe(1))

    modules = (vars(each) for each in list(sys.modules.values()) if hasattr(each, "__dict__"))
    module = next((each for each in modules if each.get("__file__") == file), {})
    # Comprehensions see only the globals.
    exec(code, {"np": np, **module, **scopes[0], "__enter__": enter}, dict(scopes[0]))


class _Debugger(pdb.Pdb):
    def __init__(self) -> None:
        super().__init__(nosigint=True, readrc=False)
        self.quit_asked = False
        self.deepest = 0  # The deepest frame at whose next line it stops; 0 if it is not stepping.
        self.core: tuple[int, str] | None = None  # The one that is stepping.
        self.lines: set[tuple[str, int]] = set()  # At which the stopped kernel has ops.
        self.reset()

    def get_stack(self, f: FrameType | None, t: Any) -> tuple[list[tuple[FrameType, int]], int]:
        frames = [each for each in super().get_stack(f, t)[0] if "__enter__" in each[0].f_globals]
        return frames, len(frames) - 1

    def _go_on(self, deepest: int) -> bool:
        self.deepest = deepest
        return True

    def do_continue(self, arg: str) -> bool:
        return self._go_on(0)

    def do_step(self, arg: str) -> bool:
        return self._go_on(sys.maxsize)

    def do_next(self, arg: str) -> bool:
        return self._go_on(self.curindex + 1)

    def do_return(self, arg: str) -> bool:
        return self._go_on(max(self.curindex, 1))

    def do_quit(self, arg: str) -> bool:
        self.quit_asked = True
        return self._go_on(0)

    def do_jump(self, arg: str) -> None:
        self.error("a kernel's lines run in order")

    do_c = do_cont = do_continue
    do_s = do_step
    do_n = do_unt = do_until = do_next
    do_r = do_return
    do_q = do_exit = do_EOF = do_quit
    do_j = do_debug = do_run = do_restart = do_jump

    def set_break(self, filename: str, lineno: int, *args: Any, **kwargs: Any) -> str | None:
        """pdb's own keeps the numbers, conditions and counts. Its check is of Python's code."""
        file = self.canonic(filename)
        own = [line for name, line in self.lines if self.canonic(name) == file]
        if own and min(own) <= lineno <= max(own) and lineno not in own:
            return f"this kernel has no op at line {lineno}, so it would never stop there"
        return super().set_break(filename, lineno, *args, **kwargs)

    def has_break_at(self, at: variables.Position) -> bool:
        return bool(self.breaks) and at[1] in self.breaks.get(self.canonic(at[0]), ())


@functools.cache
def _debugger() -> _Debugger:
    return _Debugger()


def _depth_to_stop_at(debugger: _Debugger, pause: _native.Pause, stack: Stack) -> tuple[int, bool]:
    """How many frames to show, or 0; and whether it is for one of pdb's own breakpoints."""
    if pause.error is not None:
        return len(stack), False
    fresh = range(len(stack) - pause.fresh_frames, len(stack))
    for place in pause.breakpoints:
        file, _, line = place.rpartition(":")
        number, name = int(line.partition("@")[0]), os.path.basename(file)
        matching = (i for i in fresh if stack[i][1] == number and stack[i][0].endswith(name))
        return next(matching, len(stack) - 1) + 1, False
    if fresh and fresh[0] < debugger.deepest and debugger.core == (pause.device, pause.core):
        return min(len(stack), debugger.deepest), False
    return next((i + 1 for i in fresh if debugger.has_break_at(stack[i])), 0), True


def _announce(pause: _native.Pause, state: variables.State, names: Mapping[str, Any]) -> None:
    where = [
        f"kernel `{pause.kernel}`",
        f"grid point {tuple(pause.grid_point)}" * bool(pause.grid_point),
        f"pipeline point {tuple(pause.pipeline_point)}" * bool(pause.pipeline_point),
        f"on {pause.core}" * bool(pause.core),
    ]
    refs = (f"{x} at {state.blocks[x]}" if x in state.blocks else x for x in state.refs)
    own = [name for name in names if name not in state.refs]
    lines = [f"stopped in {', '.join(filter(None, where))}", f"refs: {', '.join(refs) or 'none'}"]
    if pause.error is not None:
        print(pause.error.render(False), file=sys.stderr)
    for line in lines + [f"variables: {', '.join(own)}"] * bool(own):
        print(f"smalti: {wording.printable(line)}", file=sys.stderr, flush=True)


def on_pause(pause: _native.Pause) -> None:
    """Raises KeyboardInterrupt if the user quits."""
    with _terminal_lock:
        debugger = _debugger()
        stack = pause.stack or ((f"<kernel {pause.kernel}>", 1, 0, 0),)
        depth, is_pdbs = _depth_to_stop_at(debugger, pause, stack)
        if not depth:
            return
        linecache.checkcache()
        state = variables.State(pause)
        named = [state.variables(stack[: i + 1]) for i in range(depth)]
        points = {
            "grid_point": tuple(pause.grid_point),
            "pipeline_point": tuple(pause.pipeline_point),
        }

        def interact(frame: FrameType) -> None:
            file, line, *_ = stack[depth - 1]
            if is_pdbs:
                fired, may_clear = bdb.effective(debugger.canonic(file), line, frame)
                if fired is None:
                    return
                if fired.temporary and may_clear:
                    debugger.do_clear(str(fired.number))
            _announce(pause, state, named[-1])
            debugger.lines, debugger.core = pause.lines(), (pause.device, pause.core)
            debugger.stdin, debugger.stdout = sys.stdin, sys.stdout
            debugger.interaction(frame, None)

        _in_frames(stack[:depth], [points | dict(each) for each in named], pause.kernel, interact)
        _native.stop_at_every_line(bool(debugger.deepest or debugger.breaks))
        if debugger.quit_asked:
            debugger.quit_asked = False
            raise KeyboardInterrupt
