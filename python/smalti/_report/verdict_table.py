"""The table of the TPU compiler's verdicts: kernels and their call sites down, chips across."""

import collections
from collections.abc import Sequence

from smalti._base import wording
from smalti._report.report import Verdict


def render(verdicts: Sequence[Verdict], chips: Sequence[str]) -> str:
    rows = collections.defaultdict[tuple[str, str], list[Verdict]](list)
    for verdict in verdicts:
        at = verdict.location
        rows[verdict.kernel, wording.location(at.file, at.line) if at else "-"].append(verdict)
    chips = list(dict.fromkeys([*chips, *(verdict.tpu for verdict in verdicts)]))
    lines = [["kernel", "at", *(f"{chip} (VMEM)" for chip in chips)]]
    for names, row in rows.items():
        lines.append([*names, *(_cell([v for v in row if v.tpu == chip]) for chip in chips)])
    return wording.columns(lines)


def _cell(verdicts: Sequence[Verdict]) -> str:
    """One line may call a kernel with several shapes. The fullest one's VMEM is shown."""
    counts = collections.Counter(verdict.verdict.replace("-", " ") for verdict in verdicts)
    parts = [f"{n} {word}" if len(verdicts) > 1 else word for word, n in counts.items()]
    sizes = [(v.vmem_bytes or 0, v.vmem_limit_bytes) for v in verdicts if v.vmem_limit_bytes]
    if sizes:
        used, limit = max(sizes, key=lambda size: size[0] / size[1])
        parts.append(f"{'up to ' * (len(sizes) > 1)}{used / 2**20:.2f} of {limit / 2**20:.4g} MiB")
    return ", ".join(parts) or "not reached"
