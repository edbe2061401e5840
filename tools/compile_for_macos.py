"""Compiles the product's C++ for macOS on Arm: `compile_for_macos.py BUILD JOBS`.

Zig brings macOS's C headers and libc++, and this machine the libraries' own. Nothing is linked.
"""

import concurrent.futures
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

# The rest of /usr/include is glibc's.
LIBRARIES = ("absl", "cereal", "hwy", "zmq.h", "zmq.hpp", "zmq_addon.hpp", "zmq_utils.h")
COMPILER = (sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.13.3")
KEPT = re.compile(r"-(I|D|W|std=|f[fv]|isystem)")


def flags_of(command: str) -> list[str]:
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    return [word for word in words if KEPT.match(word)]


def main(build: str, jobs: str) -> int:
    units = json.loads(Path(build, "compile_commands.json").read_text())
    others = re.compile(r"^(\.\./\.\./)?(tests|bench)/|old_glibc")
    units = [unit for unit in units if not others.search(unit["command"].rpartition(" -o ")[2])]
    with tempfile.TemporaryDirectory() as folder:
        for name in LIBRARIES:
            Path(folder, name).symlink_to(Path("/usr/include", name))

        def compile_one(number: int) -> int:
            unit, output = units[number], f"{folder}/{number}.o"
            flags = [*flags_of(unit["command"]), f"-isystem{folder}", "-O0", "-g0"]
            command = [
                *COMPILER,
                *flags,
                "-fno-sanitize=undefined",
                "-c",
                unit["file"],
                "-o",
                output,
            ]
            return subprocess.run(command, cwd=unit["directory"], check=False).returncode

        with concurrent.futures.ThreadPoolExecutor(int(jobs)) as pool:
            failures = sum(map(bool, pool.map(compile_one, range(len(units)))))
    print(f"{len(units) - failures} of {len(units)} translation units compile for macOS on Arm")
    return int(failures > 0 or not units)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
