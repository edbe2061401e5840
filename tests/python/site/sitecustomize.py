"""Has the tests' child processes verify their exports too. conftest.py puts it on their path."""

import runpy
from pathlib import Path

# By its path, since some tests watch when Smalti is imported.
_hooks = runpy.run_path(str(Path(__file__).parents[3] / "python/smalti/_base/on_import.py"))
_hooks["after_import"]("smalti._emulation.lowering", lambda: __import__("mosaic_verifier"))
