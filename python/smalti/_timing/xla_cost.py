"""The time of one of XLA's fusions or collectives on a TPU."""

import math
from typing import Any, NamedTuple

from smalti import _native
from smalti._base import chips
from smalti._timing import xla_layout

_LANES, _WORDS_PER_REGISTER = 128, 1024
_LEAST_SLICE_CYCLES = 12

# How many times the data passes round the devices, and what share of its larger side moves.
COLLECTIVES = {
    "all_gather": (1, 1.0),
    "all_reduce": (2, 2.0),
    "all_to_all": (1, 0.5),
    "collective_broadcast": (1, 1.0),
    "collective_permute": (0, 1.0),
    "reduce_scatter": (1, 1.0),
}


class Fusion(NamedTuple):
    name: str
    hbm_bytes: float
    flops: float = 0
    vector_cycles: float = 0
    devices: int = 1  # In each group, if it is one of COLLECTIVES.
    donatable: str = ""  # The argument whose donation would save it.

    def seconds(self, chip: _native.Chip, figures: _native.Figures) -> float:
        fitted, cores = figures.fitted, chip.cores_per_device
        return fitted.xla_op_seconds + max(
            self.hbm_bytes / (figures.hbm_bytes_per_second * fitted.xla_hbm_share),
            self.flops / (figures.flops_per_second * cores),
            self.vector_cycles / (figures.hertz * cores),
            self._seconds_on_links(chip, figures),
        )

    def _seconds_on_links(self, chip: _native.Chip, figures: _native.Figures) -> float:
        """The group is taken to be a compact box, with a ring along each of its axes."""
        if self.devices == 1:
            return 0
        passes, share = COLLECTIVES[self.name]
        size = share * self.hbm_bytes / 2
        # A step waits for its peer to be ready, sends, and waits for the data.
        step = figures.fitted.dma_seconds + 3 * _native.HOP_SECONDS
        if not passes:
            return step + size / figures.link_bytes_per_second
        sides = [side for side in chips.slice_shape(chip, self.devices) if side > 1] or [2]
        links = len(sides) + sum(map(bool, chips.ring_lengths(chip, self.devices)))
        sent = size * (self.devices - 1) / self.devices
        steps = passes * sum(side - 1 for side in sides)
        return steps * step + sent / (links * figures.link_bytes_per_second)


def collective(name: str, size: float, devices: int) -> Fusion:
    """`size` is the bytes of its operands or results on one device, whichever are more."""
    return Fusion(name, 2 * size, devices=devices)


def sort_cycles(costs: _native.Calibrated, type_: Any, axis: int, operands: int) -> float:
    levels = math.ceil(math.log2(max(type_.shape[axis], 1)))
    registers = math.ceil(math.prod(type_.shape) / _WORDS_PER_REGISTER)
    return float(costs.sort_cycles * operands * registers * levels * (levels + 1) / 2)


def slice_cycles(costs: _native.Calibrated, moved: Any, indices: Any, index_axis: int) -> float:
    """Of a gather or scatter, which takes its slices one by one and a row at a time."""
    elements = math.prod(moved.shape)
    slices = math.prod(size for axis, size in enumerate(indices.shape) if axis != index_axis)
    if not elements or not slices:
        return 0
    is_narrow = xla_layout.size_of(moved) < 4 * elements
    pieces = math.ceil(elements / slices / _LANES)
    return float(
        slices * max(pieces * (costs.narrow_row_cycles if is_narrow else 1), _LEAST_SLICE_CYCLES)
    )
