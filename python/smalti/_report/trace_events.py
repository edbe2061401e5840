"""Writes the predicted timelines in the Trace Event Format, which Perfetto opens."""

import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any

from smalti._base import wording
from smalti._report.kernel_profile import KernelProfile, Span

_GAP = 1.05  # Kernels follow one another on the time axis, with a little room between them.


def label(span: Span) -> str:
    if span.kind == "compute":
        return wording.location(*span.line)
    return f"{'wait for' if span.kind == 'stall' else span.kind} {span.ref}"


def tracks(spans: Sequence[Span]) -> dict[str, list[Span]]:
    """A core's own track, and enough more for each ref's DMAs that none overlap."""
    groups = collections.defaultdict[tuple[int, str], list[list[Span]]](list)
    for span in sorted(spans, key=lambda span: span.begin):
        group = groups[span.core, "" if span.kind in ("compute", "stall") else label(span)]
        free = next((row for row in group if row[-1].end <= span.begin), None)
        if free is None:
            group.append([span])
        else:
            free.append(span)
    has_cores = len({core for core, _ in groups}) > 1
    return {
        " ".join(
            [f"core {core}"] * (has_cores or not moves) + [moves, f"({n + 1})" * (n > 0)]
        ).strip(): row
        for (core, moves), group in sorted(groups.items())
        for n, row in enumerate(group)
    }


def _events(kernels: Sequence[KernelProfile]) -> Iterator[dict[str, Any]]:
    start, process, thread = 0.0, 0, 0
    for kernel in kernels:
        for device, spans in sorted(kernel.timelines.items()):
            process += 1
            cut = "" if kernel.has_all_spans else ", its start only"
            name = f"{kernel.name} on {kernel.chip.name} device {device} (predicted{cut})"
            yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
            for track, row in tracks(spans).items():
                thread += 1
                ids = {"pid": process, "tid": thread}
                yield {"ph": "M", "name": "thread_name", **ids, "args": {"name": track}}
                for span in row:
                    # Whole nanoseconds, so that rounding cannot make neighbours overlap.
                    begin, end = (round((start + time) * 1e9) for time in (span.begin, span.end))
                    times = {"ts": begin / 1e3, "dur": (end - begin) / 1e3}
                    details = {"grid step": span.step, "line": wording.location(*span.line)}
                    yield {
                        "ph": "X",
                        "name": label(span),
                        "cat": span.kind,
                        **ids,
                        **times,
                        "args": details,
                    }
        start += _GAP * max(
            (s.end for spans in kernel.timelines.values() for s in spans), default=0
        )


def render(kernels: Sequence[KernelProfile]) -> str:
    about = {"source": "Smalti's timing model: predicted, not measured"}
    trace = {"displayTimeUnit": "ns", "otherData": about, "traceEvents": list(_events(kernels))}
    return json.dumps(trace) + "\n"
