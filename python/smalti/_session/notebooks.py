"""What an IPython shell or a notebook needs beyond a script."""

import sys

from smalti import _native


def attach() -> None:
    """A warning is shown once in a program, but each run of a cell is like a program of its own."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        shell.events.register("pre_run_cell", lambda _: _native.show_warnings_again())
