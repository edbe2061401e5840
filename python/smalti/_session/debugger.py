"""--break: opens pdb at a kernel's line, with its refs as NumPy arrays."""

import pdb
import re
import sys
import threading
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from smalti._base.tpu_call import DTYPES

Ref = tuple[str, str, Sequence[int], bytes]  # Its name, element type, shape and contents.

# Each device's kernel stops on its own thread, and they share one terminal.
_terminal_lock = threading.Lock()


class _Debugger(pdb.Pdb):
    """There are no Python lines to step through: every command that goes on is `continue`."""

    quit_asked = False

    def set_quit(self) -> None:
        self.quit_asked = True
        self.set_continue()

    def do_quit(self, arg: str) -> bool:
        self.set_quit()
        return True

    def do_continue(self, arg: str) -> bool:
        self.set_continue()
        return True

    do_q = do_exit = do_EOF = do_quit
    do_c = do_cont = do_n = do_next = do_s = do_step = do_r = do_return = do_continue
    do_unt = do_until = do_continue


def _variables(refs: Sequence[Ref]) -> dict[str, Any]:
    """A ref within a pytree has a name such as `refs[0]`, which becomes `refs_0`."""
    variables: dict[str, Any] = {}
    for name, element_type, shape, data in refs:
        variable = re.sub(r"\W+", "_", name.rstrip("]'\""))
        while variable in variables:
            variable += "_"
        variables[variable] = np.frombuffer(data, jnp.dtype(DTYPES[element_type])).reshape(shape)
    return variables


def pause(kernel: str, file: str, line: int, point: tuple[int, ...], refs: Sequence[Ref]) -> None:
    """Raises KeyboardInterrupt if the user quits."""
    variables = _variables(refs)
    # A statement of our own at the user's line gives pdb a frame from which to list their source.
    code = compile("\n" * (line - 1) + "pass", file, "exec").replace(co_name=kernel)
    with _terminal_lock:
        where = f", grid point {point}" if point else ""
        print(f"smalti: stopped in kernel `{kernel}`{where}", file=sys.stderr)
        print(f"smalti: refs: {', '.join(variables) or 'none'}", file=sys.stderr, flush=True)
        debugger = _Debugger(nosigint=True)
        debugger.run(code, {"np": np, "grid_point": point}, variables)
    if debugger.quit_asked:
        raise KeyboardInterrupt
