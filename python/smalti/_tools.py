"""The commands that are native programs.

They are entry points, since the scripts that auditwheel would make fail in a path with a space.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _exec(name: str) -> NoReturn:
    program = Path(__file__).with_name("_bin") / name
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    try:
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: cannot run {program}: {error.strerror}")


def opt() -> NoReturn:
    _exec("smalti-opt")


def interp() -> NoReturn:
    _exec("smalti-interp")
