"""The table of the TPU compiler's verdicts: kernels and their call sites down, chips across."""

import collections
from collections.abc import Container, Sequence

from smalti._base import wording
from smalti._report.report import Verdict


def render(asked: Sequence[Verdict], by_rules: Sequence[Verdict], chips: Sequence[str]) -> str:
    """The VMEM in the rules' verdicts is an estimate, and is marked as one."""
    verdicts, exact = [*asked, *by_rules], set(asked)
    rows = collections.defaultdict[tuple[str, str], list[Verdict]](list)
    for verdict in verdicts:
        at = verdict.location
        rows[verdict.kernel, wording.location(at.file, at.line) if at else "-"].append(verdict)
    chips = list(dict.fromkeys([*chips, *(verdict.tpu for verdict in verdicts)]))
    lines = [["kernel", "at", *(f"{chip} (VMEM)" for chip in chips)]]
    for names, row in rows.items():
        cells = (_cell([v for v in row if v.tpu == chip], exact) for chip in chips)
        lines.append([*names, *cells])
    return wording.columns(lines)


def _cell(verdicts: Sequence[Verdict], exact: Container[Verdict]) -> str:
    """One line may call a kernel with several shapes. The fullest one's VMEM is shown."""
    counts = collections.Counter(verdict.verdict.replace("-", " ") for verdict in verdicts)
    parts = [f"{n} {word}" if len(verdicts) > 1 else word for word, n in counts.items()]
    sizes = [(v.vmem_bytes or 0, v.vmem_limit_bytes, v) for v in verdicts if v.vmem_limit_bytes]
    if sizes:
        used, limit, fullest = max(sizes, key=lambda size: size[0] / size[1])
        hedge = "up to " * (len(sizes) > 1) + "about " * (fullest not in exact)
        parts.append(hedge + wording.share_of_vmem(used, limit))
    return ", ".join(parts) or "not reached"
