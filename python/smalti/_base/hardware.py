"""What Linux says of this machine's cores and TPUs. It needs neither libtpu nor the network."""

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

_GOOGLE = "0x1ae0"
_CHIPS = {
    "0x0027": "v2 or v3",
    "0x0056": "v4i",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
    "0x0083": "8i",
    "0x007c": "8t",
}


@functools.cache
def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # A container's share, if it has a limit.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


class Holder(NamedTuple):
    pid: int
    command: str


class Machine(NamedTuple):
    root: Path = Path("/")

    def _functions(self) -> dict[Path, str]:
        """Each chip's name, by its folder in sysfs. A chip is function 0 of a PCI device."""
        found = {}
        for folder in sorted(self.root.glob("sys/bus/pci/devices/*.0")):
            with contextlib.suppress(OSError, KeyError):
                if (folder / "vendor").read_text().strip() == _GOOGLE:
                    found[folder] = _CHIPS[(folder / "device").read_text().strip()]
        return found

    def chips(self) -> list[str]:
        return list(self._functions().values())

    def device_files(self) -> list[Path]:
        """Up to v4 a chip has a driver of its own. Later ones go through VFIO."""
        if not self.chips():
            return []
        groups = ((folder / "iommu_group").resolve().name for folder in self._functions())
        files = (*self.root.glob("dev/accel[0-9]*"), *(self.root / "dev/vfio" / g for g in groups))
        return sorted(file for file in files if file.exists())

    def holders(self) -> list[Holder]:
        """The processes that have a TPU open, among those that this user may inspect."""
        files = {str(file) for file in self.device_files()}
        found = []
        for process in self.root.glob("proc/[0-9]*") if files else ():
            with contextlib.suppress(OSError):
                if files.intersection(map(_target, (process / "fd").iterdir())):
                    words = (process / "cmdline").read_bytes().replace(b"\0", b" ")
                    found.append(Holder(int(process.name), words.decode(errors="replace").strip()))
        return sorted(found)


def _target(link: Path) -> str:
    with contextlib.suppress(OSError):  # It may have been closed since.
        return os.readlink(link)
    return ""
