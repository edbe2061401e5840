"""What macOS lacks is taken away: /proc, /sys, prctl, namespaces and CPU affinity."""

from pathlib import Path

from projects import KERNELS

# Every process of the run imports this first.
NOT_LINUX = """
import ctypes, os, sys

def hide(event, args):
    if event in ("open", "os.scandir", "os.listdir") and str(args[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(2, "No such file or directory", args[0])
    if event == "ctypes.dlsym" and args[1] in ("prctl", "unshare"):
        raise AttributeError(args[1])

sys.addaudithook(hide)
del os.sched_getaffinity

import smalti._base.linux, types
smalti._base.linux.sys = types.SimpleNamespace(platform="darwin")
"""


def test_the_commands_work(project):
    project.write("sitecustomize.py", NOT_LINUX)
    project.prepend_to_path(Path.cwd())
    assert project.python("-c", "open('/proc/self/maps')").returncode == 1
    assert "CPU" in (doctor := project.python("-m", "smalti", "doctor")).stdout
    assert doctor.returncode == 0, doctor.stdout

    project.write("main.py", KERNELS + "clear_row(X, 8).block_until_ready()")
    done = project.run("--tpu=v5e,v6e", "main.py")
    assert done.returncode == 1 and "2 errors" in done.stdout, done.stdout
    assert done.stdout.count("a store writes outside") == 1

    ring = Path(__file__).parents[3] / "examples/ring_all_reduce.py"
    done = project.run("--hosts=2", "--devices=4", ring)
    assert done.returncode == 0 and "4 calls, 0 errors" in done.stdout, done.stdout

    confine = "from smalti._base import linux; linux.unshare_network(); linux.die_with_parent(0)"
    assert project.python("-c", confine).returncode == 0
