"""For tests that run a small project in processes of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

KERNELS = "import jax\nfrom sample_kernels import *\n"


class Project:
    """The fixture `project` makes one in a new working folder."""

    def __init__(self, folder, monkeypatch):
        monkeypatch.chdir(folder)
        self._monkeypatch = monkeypatch
        self.prepend_to_path(Path(__file__).parent)
        for name in ("XLA_FLAGS", "CI", "PYTEST_XDIST_WORKER"):
            monkeypatch.delenv(name, raising=False)

    def prepend_to_path(self, folder):
        self._monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    def write(self, name, source):
        Path(name).write_text(textwrap.dedent(source))
        return name

    def python(self, *args):
        """Its `stdout` has stderr too."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([sys.executable, *args], **pipes, text=True, timeout=200, check=False)

    def run(self, *args):
        return self.python("-m", "smalti", "run", *args)

    def pytest(self, *args):
        plugins = ["-p", "no:hypothesispytest", "-p", "no:cacheprovider"]
        return self.python("-m", "pytest", "-q", *plugins, "--smalti=v6e", *args)

    def json(self, name):
        return json.loads(Path(name).read_text())


def failed_tests(done):
    lines = (line for line in done.stdout.splitlines() if line.startswith(("FAILED ", "ERROR ")))
    return {line.split("::")[1].split()[0] for line in lines}
