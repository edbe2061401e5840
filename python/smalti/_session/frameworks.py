"""Attaches Smalti to the PyTorch libraries that run Pallas kernels, when a program imports them.

Test suites that do without PyTorch give those names to stubs and mocks, which are left alone.
The adapters are plug-ins in `smalti.torch`, a higher layer, so they are imported by name.
"""

import functools
import importlib
import importlib.machinery
import os
import sys
from pathlib import Path

from smalti._base import on_import
from smalti._base.options import Options

LIBRARIES = ("torch", "torch_xla", "torchax", "helion")


def watch() -> None:
    # torch_xla imports this first, and then says which client it has chosen.
    on_import.after_import("_XLAC", lambda: os.environ.update(PJRT_DEVICE="CPU"))
    on_import.after_import("torch_xla", _attach_to_torch_xla)
    on_import.after_import("helion", _attach_to_helion)
    for library in LIBRARIES:
        hide = functools.partial(_hide_frames, library)
        on_import.after_import(library, functools.partial(on_import.after_import, "jax", hide))


def check_possible(options: Options) -> None:
    if _has_real_torch_xla():
        importlib.import_module("smalti.torch._xla").check_possible(options)


def _file_of(module: str) -> Path | None:
    # Not by getattr: a stub may answer to every name, or raise anything.
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) else None


def folder_of(package: str) -> Path | None:
    """None unless a package of that name has been imported from a folder of its own."""
    file = _file_of(package)
    return file.parent if file and file.stem == "__init__" else None


def _is_compiled(module: str) -> bool:
    file = _file_of(module)
    return file is not None and file.name.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))


def _has_real_torch_xla() -> bool:
    return folder_of("torch_xla") is not None and _is_compiled("_XLAC")


def _attach_to_torch_xla() -> None:
    if _has_real_torch_xla():
        importlib.import_module("smalti.torch._xla").install()


def _attach_to_helion() -> None:
    folder = folder_of("helion")
    if folder and (folder / "runtime" / "pallas").is_dir() and _is_compiled("torch._C"):
        importlib.import_module("smalti.torch._helion").install()


def _hide_frames(library: str) -> None:
    """So that a kernel's call site is the program's own line."""
    from smalti._jax_compat import frames

    if folder := folder_of(library):
        frames.hide_frames_in(folder, but=folder / "experimental" / "pallas_kernels")
