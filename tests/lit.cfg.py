"""Runs each .mlir file under tests/ that has RUN lines. CMakeLists.txt sets the parameters."""

import os
import sys
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parent
params = lit_config.params
has_run_lines = {path: b"RUN:" in path.read_bytes() for path in root.rglob("*.mlir")}

config.name = "smalti"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
# lit excludes by name alone, and a name that a test shares must not hide the test.
config.excludes = {path.name for path in has_run_lines} - {
    path.name for path, runs in has_run_lines.items() if runs
}
config.test_source_root = str(root)
config.test_exec_root = params["output"]
config.environment["PATH"] = os.pathsep.join([params["bin"], params["llvm"], os.environ["PATH"]])
# Paths are quoted, lit's own too, because a checkout's may have a space in it.
config.substitutions += [
    ("%python", f'"{sys.executable}" -B'),
    ("%source", f'"{root.parent}"'),
    ("%mlir_include", f'"{params["mlir_include"]}"'),
    *((rf"{name}\b", f'"{name}"') for name in ("%s", "%S", "%t")),
]
