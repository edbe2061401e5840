"""The table of the TPU compiler's verdicts: kernels and their call sites down, chips across."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path

from smalti._report import Location, Verdict


def render(verdicts: Sequence[Verdict], chips: Sequence[str]) -> str:
    rows = collections.defaultdict[tuple[str, str], list[Verdict]](list)
    for verdict in verdicts:
        rows[verdict.kernel, _place(verdict.location)].append(verdict)
    chips = list(dict.fromkeys([*chips, *(verdict.tpu for verdict in verdicts)]))
    lines = [["kernel", "at", *(f"{chip} (VMEM)" for chip in chips)]]
    for names, row in rows.items():
        lines.append([*names, *(_cell([v for v in row if v.tpu == chip]) for chip in chips)])
    # A name with a line end or an escape sequence in it stays within its cell.
    lines = [[cell if cell.isprintable() else ascii(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _place(location: Location | None) -> str:
    if location is None:
        return "-"
    file = Path(location.file)
    here = Path(os.path.realpath("."))
    return f"{file.relative_to(here) if file.is_relative_to(here) else file.name}:{location.line}"


def _cell(verdicts: Sequence[Verdict]) -> str:
    """One line may call a kernel with several shapes. The fullest one's VMEM is shown."""
    counts = collections.Counter(verdict.verdict.replace("-", " ") for verdict in verdicts)
    parts = [f"{n} {word}" if len(verdicts) > 1 else word for word, n in counts.items()]
    sizes = [(v.vmem_bytes or 0, v.vmem_limit_bytes) for v in verdicts if v.vmem_limit_bytes]
    if sizes:
        used, limit = max(sizes, key=lambda size: size[0] / size[1])
        parts.append(f"{'up to ' * (len(sizes) > 1)}{used / 2**20:.2f} of {limit / 2**20:.4g} MiB")
    return ", ".join(parts) or "not reached"
