"""Runs a script or a module in this process, as the `python` command would."""

import builtins
import dataclasses
import functools
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
import types
from pathlib import Path

from smalti._base import exit_status
from smalti._base.frame_stack import call_in_large_chunk
from smalti._cli import tracebacks
from smalti._session import session


class _NotFoundError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Program:
    name: str
    args: list[str]
    is_module: bool

    def run(self) -> int:
        """Returns the exit status, unless the program raises SystemExit."""
        sys.argv[:] = [self.name, *self.args]
        try:
            run = _run_module if self.is_module else _run_script
            call_in_large_chunk(functools.partial(run, self.name))
        except SystemExit as request:
            code = request.code or 0
            session.program_status = code if isinstance(code, int) else exit_status.EXCEPTION
            raise
        except _NotFoundError as error:
            print(f"smalti: error: {error}", file=sys.stderr)
            session.keeps_program_status = True
            return exit_status.USAGE
        except BaseException as error:
            uncaught = error
        else:
            return 0
        return _report_uncaught(uncaught)


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _execute(code: types.CodeType, **attributes: object) -> None:
    # runpy would take the module away again, before the program's threads and exit handlers end.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(attributes, __builtins__=builtins)
    exec(code, vars(main))


def _run_script(name: str) -> None:
    path = os.path.abspath(name)
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        runpy.run_path(name, run_name="__main__")
        return
    _search_first(os.path.dirname(os.path.realpath(path)))
    code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    _execute(code, __file__=path, __loader__=importlib.machinery.SourceFileLoader("__main__", path))


def _find(name: str) -> importlib.machinery.ModuleSpec:
    try:
        spec = None if name.startswith(".") or not name else importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # A parent package exists, and one of its own imports failed.
        spec = None
    if spec is None:
        raise _NotFoundError(f"there is no module named {name!r}")
    return spec if spec.submodule_search_locations is None else _find(f"{name}.__main__")


def _run_module(name: str) -> None:
    _search_first(os.getcwd())
    spec = _find(name)
    code = getattr(spec.loader, "get_code", lambda _: None)(spec.name)
    if code is None:
        raise _NotFoundError(f"the module {name!r} has no Python code to run")
    sys.argv[0] = spec.origin or name
    _execute(
        code, __file__=spec.origin, __loader__=spec.loader, __package__=spec.parent, __spec__=spec
    )


def _report_uncaught(error: BaseException) -> int:
    """Prints the traceback, and returns the exit status."""
    status = exit_status.EXCEPTION
    if isinstance(error, KeyboardInterrupt):
        status = exit_status.INTERRUPTED
    # An exception that the program raised while it handled ours is the program's own.
    elif "unsupported" in tracebacks.kinds_in(error) | tracebacks.kinds_in(error.__cause__):
        status = exit_status.UNSUPPORTED
        session.keeps_program_status = True
    tracebacks.tidy(error)
    sys.last_value = error
    session.program_status = status
    shown = tracebacks.as_shown(error)
    sys.excepthook(type(shown), shown, shown.__traceback__)
    return status
