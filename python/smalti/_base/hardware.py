"""What Linux says of this machine's cores and TPUs. It needs neither libtpu nor the network."""

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

from smalti import _native

_GOOGLE = "0x1ae0"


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
            with contextlib.suppress(OSError):
                is_googles = (folder / "vendor").read_text().strip() == _GOOGLE
                if is_googles and (name := _chip_name((folder / "device").read_text().strip())):
                    found[folder] = name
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


def _chip_name(pci_device_id: str) -> str:
    """Empty for a device that is no TPU. Some chips share their id."""
    known = (chip for chip in _native.chips() if chip.pci_device_id)
    return " or ".join(c.name for c in known if f"{c.pci_device_id:#06x}" == pci_device_id)


def _target(link: Path) -> str:
    with contextlib.suppress(OSError):  # It may have been closed since.
        return os.readlink(link)
    return ""
