"""Parses the names of chips and slices, and lays slices out. target/chips.cc has the facts."""

import copyreg
import functools
import itertools
import math
import os
import re
from collections.abc import Iterable

from smalti import _native
from smalti._native import Chip


def _bare(spelling: str) -> str:
    return re.sub(r"[\s_-]", "", spelling.lower()).removeprefix("tpu").removeprefix("v")


@functools.cache
def _by_spelling() -> dict[str, Chip]:
    return {
        _bare(spelling): chip
        for chip in _native.chips()
        for spelling in (chip.name, chip.device_kind, chip.product_name, chip.cloud_name)
        if spelling
    }


def parse(spelling: str) -> tuple[Chip, int | None]:
    """Returns the chip, and the number of devices if `spelling` names a slice such as v6e-8."""
    if chip := _by_spelling().get(_bare(spelling)):
        return chip, None
    name, _, size = spelling.strip().rpartition("-")
    chip = _by_spelling().get(_bare(name))
    if chip is None or not re.fullmatch("[0-9]+", size):
        known = ", ".join(chip.name for chip in _native.chips())
        raise ValueError(f"there is no TPU called {spelling!r}; choose from {known}")
    # The number counts TensorCores, of which a Megacore device has two.
    devices, spare = divmod(int(size), chip.cores_per_device)
    if devices == 0 or spare:
        raise ValueError(f"{spelling!r} is not a slice: {size} cores make no whole devices")
    return chip, devices


def _named(name: str) -> Chip:
    return parse(name)[0]


copyreg.pickle(Chip, lambda chip: (_named, (chip.name,)))  # Child processes get the options.


def devices_per_host(devices: int, hosts: int) -> int:
    if devices % hosts:
        raise ValueError(
            f"{hosts} hosts cannot share {devices} devices evenly; --devices counts all hosts'"
        )
    return devices // hosts


def accelerator_type(chip: Chip, devices: int) -> str:
    """The slice's name on Google Cloud."""
    name = chip.cloud_name or chip.name
    return f"{name if name.startswith('v') else 'tpu' + name}-{devices * chip.cores_per_device}"


def set_slice_variables(chip: Chip, devices: int) -> None:
    """Sets the environment variables without which TPU libraries ask a cloud's metadata server."""
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ["TPU_ACCELERATOR_TYPE"] = accelerator_type(chip, devices)
    os.environ.setdefault("TPU_NAME", "smalti")
    os.environ.setdefault("TPU_WORKER_ID", "0")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")


@functools.cache
def _most_even_box(volume: int, rank: int) -> tuple[int, ...]:
    if rank == 1:
        return (volume,)
    sides = (side for side in range(1, math.isqrt(volume) + 1) if volume % side == 0)
    return min(((side, *_most_even_box(volume // side, rank - 1)) for side in sides), key=sum)


def devices_per_chip(chip: Chip) -> int:
    return chip.cores_per_chip // chip.cores_per_device


def slice_shape(chip: Chip, devices: int) -> tuple[int, ...]:
    """How many chips lie along each axis of the most compact slice."""
    chips = -(-devices // devices_per_chip(chip))
    if chip.cores_per_chip == 1 or chip.generation < 4:
        return _most_even_box(chips, 2)
    return _most_even_box(chips, 3) if chips > 4 else (*_most_even_box(chips, 2), 1)


def ring_lengths(chip: Chip, devices: int) -> list[int]:
    """For each axis of the slice, its length if links join its ends, and otherwise 0."""
    shape = slice_shape(chip, devices)
    if len(shape) == 2:
        return [*(side if side == 16 else 0 for side in shape), 0]
    return list(shape) if all(side % 4 == 0 for side in shape) else [0, 0, 0]


def torus(chip: Chip, devices: int, ids: Iterable[int]) -> list[int]:
    """Where those of a slice's devices lie, as the timing model takes it."""
    coordinates = (position(chip, devices, each)[0] for each in ids)
    return [*ring_lengths(chip, devices), *itertools.chain(*coordinates)]


def position(chip: Chip, devices: int, device_id: int) -> tuple[list[int], int]:
    """Returns the coordinates of a device's chip within the slice, and its core on that chip."""
    width, height = slice_shape(chip, devices)[:2]
    at, core = divmod(device_id, devices_per_chip(chip))
    return [at % width, at // width % height, at // (width * height)], core


def ids_by_host(chip: Chip, devices: int, hosts: int) -> list[int]:
    """The devices' ids, host after host. Each host has a compact block of chips, say 2 x 2 x 1."""
    chips_per_host, spare = divmod(devices, hosts * devices_per_chip(chip))
    if spare:
        return list(range(devices))
    shape = (*slice_shape(chip, devices), 1)[:3]
    sides = ([side for side in range(1, n + 1) if n % side == 0] for n in shape)
    blocks = (each for each in itertools.product(*sides) if math.prod(each) == chips_per_host)
    block = min(blocks, key=lambda each: (sum(each), each[::-1]))

    def host_of(device_id: int) -> list[int]:
        coords, _ = position(chip, devices, device_id)
        return [at // side for at, side in zip(coords, block, strict=True)][::-1]

    return sorted(range(devices), key=host_of)


def scoped_vmem_bytes(chip: Chip, compiler_options: Iterable[tuple[str, object]]) -> int:
    """The VMEM that a kernel may use unless it sets a limit of its own."""
    flags = [os.getenv("LIBTPU_INIT_ARGS", ""), *(f"{name}={v}" for name, v in compiler_options)]
    values = re.findall(r"xla_tpu_scoped_vmem_limit_kib=(-?\d{1,12})\b", " ".join(flags))
    kib = int(values[-1]) if values else 0
    return kib * 1024 if kib > 0 else chip.default_scoped_vmem_bytes


def has_figures(chip: Chip) -> bool:
    return _native.figures_of(chip) is not None


def figures_of(chip: Chip) -> _native.Figures:
    """Raises ValueError for a chip that the timing model does not cover."""
    if figures := _native.figures_of(chip):
        return figures
    covered = ", ".join(each.name for each in _native.chips() if has_figures(each))
    raise ValueError(f"Smalti has no timing model for TPU {chip.name}, only for {covered}")
