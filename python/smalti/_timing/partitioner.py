"""Finds the collectives that XLA's partitioner adds to a computation, by asking the CPU's."""

import math
import re
import tempfile
from pathlib import Path
from typing import Any

from smalti._timing import xla_cost
from smalti._timing.xla_cost import Fusion

_OPS = "|".join(name.replace("_", "-") for name in xla_cost.COLLECTIVES)
_COLLECTIVE = re.compile(rf"= (?P<types>[^=]*?) (?P<op>{_OPS})\((?P<rest>.*)")


def added_collectives(lowered: Any, devices: int) -> list[Fusion]:
    """One in a loop counts once."""
    with tempfile.TemporaryDirectory() as folder:
        # Later passes widen and split collectives in ways that only a CPU needs.
        lowered.compile({"xla_dump_to": folder, "xla_dump_hlo_pass_re": "spmd-partitioning"})
        dumps = sorted(Path(folder).glob("*after_spmd-partitioning*.txt"))
        text = dumps[0].read_text(encoding="utf-8") if dumps else ""
    found = (match for match in _COLLECTIVE.finditer(text) if "shard_map/" not in match["rest"])
    return [_fusion(match, devices) for match in found]


def _fusion(match: re.Match[str], devices: int) -> Fusion:
    name, group = match["op"].replace("-", "_"), _group_size(match["rest"]) or devices
    size = sum(
        math.prod(map(int, re.findall(r"\d+", shape))) * int(bits or 8) / 8
        for bits, shape in re.findall(r"[a-z]+(\d*)\w*\[([\d,]*)\]", match["types"])
    )
    return xla_cost.collective(name, size * (group if name == "reduce_scatter" else 1), group)


def _group_size(text: str) -> int | None:
    """HLO lists the groups, or gives their shape, or names axes of a mesh."""
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", text):
        return listed[1].count(",") + 1
    if shaped := re.search(r"replica_groups=\[\d+,(\d+)\]", text):
        return int(shaped[1])
    if named := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", text):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", named[1]))
        axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", named[2])
        return math.prod(int(part or sizes[axis]) for axis, part in axes)
    return None
