"""Puts fake_libtpu into the compiler's child process, and does nothing in any other."""

import importlib.machinery
import os
import runpy
import sys

# Python runs only the first module of this name on its path.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if _next := importlib.machinery.PathFinder.find_spec("sitecustomize", _others):
    runpy.run_path(_next.origin, run_name="sitecustomize")

if "smalti._libtpu.compiler_child" in sys.orig_argv:
    from smalti._base import on_import

    # Not yet: the child confines itself before it imports JAX.
    on_import.after_import("jax.experimental.topologies", lambda: __import__("fake_libtpu"))
