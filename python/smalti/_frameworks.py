"""Attaches Smalti to the PyTorch libraries that run Pallas kernels, when a program imports them."""

import functools
import importlib
import os
import sys
from pathlib import Path

from smalti import _on_import
from smalti._options import Options

LIBRARIES = ("torch", "torch_xla", "torchax", "helion")


def watch() -> None:
    # torch_xla imports this first, and then says which client it has chosen.
    _on_import.after_import("_XLAC", lambda: os.environ.update(PJRT_DEVICE="CPU"))
    _on_import.after_import("torch_xla", functools.partial(_install, "_xla"))
    _on_import.after_import("helion", functools.partial(_install, "_helion"))
    for library in LIBRARIES:
        hide = functools.partial(_hide_frames, library)
        _on_import.after_import(library, functools.partial(_on_import.after_import, "jax", hide))


def check_possible(options: Options) -> None:
    if "torch_xla" in sys.modules:
        importlib.import_module("smalti.torch._xla").check_possible(options)


def _install(module: str) -> None:
    importlib.import_module(f"smalti.torch.{module}").install()


def _hide_frames(library: str) -> None:
    """So that a kernel's call site is the program's own line."""
    from smalti._jax_compat import frames

    folder = Path(sys.modules[library].__path__[0])
    frames.hide_frames_in(folder, but=folder / "experimental" / "pallas_kernels")
