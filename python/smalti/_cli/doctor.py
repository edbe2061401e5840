"""`smalti doctor`: what is installed, what will run where, and what to do about it."""

import collections
import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from smalti import _native
from smalti._base import wording
from smalti._base.hardware import Machine, usable_cores
from smalti._libtpu import tpu_compiler

_INSTRUCTION_SETS = {
    "AVX3_BF16": "AVX-512 with bf16",
    "AVX3": "AVX-512",
    "AVX2": "AVX2",
    "NEON": "NEON",
}


class Item(NamedTuple):
    subject: str
    state: str
    remedy: str = ""
    is_fatal: bool = False  # Smalti cannot emulate anything.


def _jax() -> Item:
    try:
        import jax

        from smalti._jax_compat import names

        names.require()
    except Exception as error:
        state = f"unusable: {str(error).splitlines()[0]}"
        return Item(
            "JAX", state, "reinstall Smalti, which brings a JAX that suits it", is_fatal=True
        )
    state = f"{jax.__version__}, with jaxlib {importlib.metadata.version('jaxlib')}"
    if names.is_supported(jax.__version__):
        return Item("JAX", state)
    return Item("JAX", f"{state}, which is untested", f"install one of {', '.join(names.TESTED)}")


def _processor() -> Item:
    name = _native.instruction_set()
    known = next((text for key, text in _INSTRUCTION_SETS.items() if name.startswith(key)), None)
    cores = wording.count(usable_cores(), "usable core")
    remedy = (
        "" if known else "emulation is slow without AVX2 or NEON; a virtual machine may hide them"
    )
    return Item("CPU", f"{platform.machine()} with {known or name}, {cores}", remedy)


def _libtpu() -> Item:
    if version := tpu_compiler.libtpu_version():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            # TPU_LIBRARY_PATH may name the installed package's own file.
            own = importlib.metadata.distribution("libtpu")
            version = own.version if version.startswith(str(own.locate_file("libtpu"))) else version
        return Item("libtpu", f"{version}, so `smalti compile` and --compiler are available")
    remedy = f"{tpu_compiler.INSTALL_LIBTPU}, on Linux and x86-64; it needs no TPU"
    return Item(
        "libtpu", "not installed, so `smalti compile` and --compiler are not available", remedy
    )


def why_jax_lacks_the_tpu(
    machine: Machine, environment: Mapping[str, str]
) -> tuple[str, str] | None:
    """The cause and its remedy, or None if JAX would use the TPU."""
    if not machine.chips():
        return "this machine has no TPU", "run the program with `smalti run`, which emulates one"
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if environment.get(name, "").split(",")[0].strip() not in ("", "tpu"):
            return f"{name} is {environment[name]!r}", f"unset {name}"
    if tpu_compiler.libtpu_version() is None:
        return "libtpu is not installed", tpu_compiler.INSTALL_LIBTPU
    files = machine.device_files()
    if not files:
        remedy = "load its driver, or pass /dev/accel* or /dev/vfio into the container"
        return "the TPU has no device file", remedy
    if closed := [file for file in files if not os.access(file, os.R_OK | os.W_OK)]:
        return f"this user may not open {closed[0]}", "join the group that owns it"
    if holders := machine.holders():
        return f"process {holders[0].pid} holds the TPU", "end that process, or wait for it"
    return None


def _tpu(machine: Machine, environment: Mapping[str, str]) -> Iterator[Item]:
    chips = collections.Counter(machine.chips())
    present = ", ".join(wording.count(number, f"{name} chip") for name, number in chips.items())
    yield Item("real TPU", present or "none")
    if obstacle := why_jax_lacks_the_tpu(machine, environment):
        # JAX falls back in silence only if it was not told to use the TPU, and does not find one.
        is_told = "tpu" in environment.get("JAX_PLATFORMS", "").split(",")[0]
        is_found = chips and tpu_compiler.libtpu_version() and not obstacle[0].startswith("JAX_")
        outcome = "would fail to start" if is_told or is_found else "would fall back to the CPU"
        yield Item("plain JAX", f"{outcome}: {obstacle[0]}", obstacle[1])
    else:
        yield Item("plain JAX", "would use the TPU")
    if chips:
        holders = "; ".join(f"process {pid}, {command[:80]}" for pid, command in machine.holders())
        others = "" if os.geteuid() == 0 else "run this as root to see other users' processes too"
        yield Item(
            "held by", holders or "no process that this user can see", "" if holders else others
        )


def examine(machine: Machine, environment: Mapping[str, str]) -> list[Item]:
    ours = f"{importlib.metadata.version('smalti')}, on Python {platform.python_version()}"
    return [Item("Smalti", ours), _jax(), _processor(), _libtpu(), *_tpu(machine, environment)]


def run() -> int:
    items = examine(Machine(), os.environ)
    rows = []
    for item in items:
        rows += [[item.subject, item.state]] + [["", f"remedy: {item.remedy}"]] * bool(item.remedy)
    print(wording.columns(rows))
    return int(any(item.is_fatal for item in items))
