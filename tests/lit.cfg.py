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
config.substitutions += [
    ("%python", f"{sys.executable} -B"),
    ("%source", str(root.parent)),
    ("%mlir_include", params["mlir_include"]),
]
