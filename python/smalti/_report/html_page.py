"""Writes the profile as one HTML page, which has no script and loads nothing."""

import importlib.resources
import itertools
import linecache
import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from smalti._base import wording
from smalti._report import trace_events
from smalti._report.kernel_profile import Cost, KernelProfile, Span
from smalti._results import Prediction

_MOST_SPANS = 3000
_ZOOMS = (1, 4, 16, 64)  # The style sheet has them too.
_MOST_DEVICES = 4
_MOST_TRACKS = 24
_CONTEXT_LINES = 2
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _table(rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    head, *body = rows
    return f"<table>{row(head, 'th')}{''.join(row(cells, 'td') for cells in body)}</table>"


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _roofline(kernel: KernelProfile) -> str:
    """Both axes are logarithmic, and span four decades."""
    flops, bandwidth = kernel.peaks()
    done, moved = kernel.mean("flops"), kernel.mean("hbm_bytes")
    if not done or not moved:
        return "<p>There is no roofline, since the kernel has no matmul or moves no data.</p>"
    left, top, width, height = 62, 22, 340, 170
    highest = math.ceil(math.log10(flops * 1.01))
    lowest = min(math.floor(math.log10(done / kernel.seconds)), highest - 3)
    first = min(math.floor(math.log10(done / moved)), math.floor(lowest - math.log10(bandwidth)))
    last = math.ceil(math.log10(max(done / moved, 4 * flops / bandwidth)))

    def at(intensity: float, rate: float) -> tuple[float, float]:
        across = (math.log10(intensity) - first) / (last - first)
        down = (highest - math.log10(rate)) / (highest - lowest)
        return round(left + width * across, 1), round(top + height * down, 1)

    parts = [_text(0, 10, "TFLOP/s", "start")]
    for power in range(first, last + 1):
        x = at(10**power, flops)[0]
        parts.append(f'<line x1="{x}" x2="{x}" y1="{top}" y2="{top + height}"/>')
        parts.append(_text(x, top + height + 14, f"{10**power:g}"))
    for power in range(lowest, highest + 1):
        y = at(1, 10**power)[1]
        parts.append(f'<line x1="{left}" x2="{left + width}" y1="{y}" y2="{y}"/>')
        parts.append(_text(left - 6, y + 4, f"{10 ** (power - 12):g}", "end"))
    corners = (
        at(10**lowest / bandwidth, 10**lowest),
        at(flops / bandwidth, flops),
        at(10**last, flops),
    )
    parts.append(f'<polyline class="roof" points="{" ".join(f"{x},{y}" for x, y in corners)}"/>')
    x, y = at(done / moved, done / kernel.seconds)
    parts.append(f'<circle class="compute" cx="{x}" cy="{y}" r="5"/>')
    parts.append(_text(x, y + 18, f"{done / kernel.seconds / 1e12:.3g} TFLOP/s"))
    parts.append(_text(left + width / 2, top + height + 30, "FLOP for each byte of HBM"))
    return f'<svg role="img" aria-label="Roofline" width="430" height="230">{"".join(parts)}</svg>'


def _timeline(spans: Sequence[Span], name: str) -> str:
    """Places are shares of the width, so the style sheet alone can zoom. `name` is unique."""
    spans = sorted(spans, key=lambda span: span.begin)
    until = spans[_MOST_SPANS].begin if len(spans) > _MOST_SPANS else 0
    until = until or max(span.end for span in spans)
    tracks = list(trace_events.tracks([span for span in spans if span.begin < until]).items())
    names, rows = [], []
    for track_name, track in tracks[:_MOST_TRACKS]:
        names.append(f'<div title="{escape(track_name)}">{escape(track_name)}</div>')
        boxes = (
            f'<i class="{span.kind}" style="left:{span.begin / until:.4%};'
            f'width:{(min(span.end, until) - span.begin) / until:.4%}" '
            f'title="{escape(trace_events.label(span))}: {wording.seconds(span.end - span.begin)}">'
            "</i>"
            for span in track
        )
        rows.append(f"<div>{''.join(boxes)}</div>")
    buttons = "".join(
        f'<label><input type="radio" name="{name}" value="{zoom}"{" checked" * (zoom == 1)}>'
        f"{zoom}&times;</label>"
        for zoom in _ZOOMS
    )
    axes = "".join(f'<div class="ticks at-{zoom}">{_ticks(until, zoom)}</div>' for zoom in _ZOOMS)
    return (
        f'<div class="timeline"><p>Zoom {buttons}</p><div class="names">{"".join(names)}</div>'
        f'<div class="wide"><div class="tracks">{"".join(rows)}{axes}</div></div></div>'
    )


def _ticks(until: float, zoom: int) -> str:
    """At round times, about eight to a screen."""
    wanted = until / zoom / 8
    decade = 10 ** math.floor(math.log10(wanted))
    step = next(decade * times for times in (1, 2, 5, 10) if decade * times >= wanted)
    times = (step * i for i in range(math.ceil(until / step - 0.5)))
    return "".join(f'<b style="left:{t / until:.4%}">{wording.seconds(t, 5)}</b>' for t in times)


def _source(file: str, costs: Sequence[Cost], seconds: float) -> Iterator[str]:
    by_line = {cost.line[1]: cost for cost in costs}
    near = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    shown = sorted({line + step for line in by_line for step in near if line + step > 0})
    yield f"<h4>{escape(file or 'Without a source line')}</h4>"
    yield '<div class="wide"><table class="source">'
    yield "<tr><th>busy</th><th>stall</th><th>line</th><th></th></tr>"
    for before, line in itertools.pairwise([shown[0] - 1, *shown]):
        if line > before + 1:
            yield "<tr><td></td><td></td><td>&hellip;</td><td></td></tr>"
        _, busy, stalled = by_line.get(line, (None, 0.0, 0.0))
        times = "".join(f"<td>{wording.seconds(t) if t else ''}</td>" for t in (busy, stalled))
        text = escape(linecache.getline(file, line).rstrip())
        heat = 0.6 * math.sqrt(min((busy + stalled) / seconds, 1))
        yield f'<tr style="--heat:{heat:.2f}">{times}<td>{line}</td><td>{text}</td></tr>'
    yield "</table></div>"


def _section(kernel: KernelProfile, number: int) -> Iterator[str]:
    yield f"<h2>{escape(kernel.title())}</h2>"
    facts = "".join(f"<tr><th>{escape(a)}</th><td>{escape(b)}</td></tr>" for a, b in kernel.facts())
    yield f'<div class="beside"><table>{facts}</table>{_roofline(kernel)}</div>'
    yield from (f'<p class="help">{escape(str(each))}</p>' for each in kernel.advice())
    kinds = ("compute", "stall", "fetch", "write", "send")
    legend = " ".join(f'<span class="{kind}">&#9632; {kind}</span>' for kind in kinds)
    for device, spans in sorted(kernel.timelines.items())[:_MOST_DEVICES]:
        yield f"<h3>Timeline of the first call, on device {device}</h3>"
        part = " This is its start; --trace writes more." * (len(spans) > _MOST_SPANS)
        yield f"<p>{legend}{part}</p>{_timeline(spans, f'zoom-{number}-{device}')}"
    if kernel.traffic():
        yield f"<h3>Traffic with HBM</h3>{_table(kernel.traffic_rows())}"
    yield "<h3>Source</h3>"
    costs = kernel.costs()
    for file in dict.fromkeys(cost.line[0] for cost in costs):
        yield from _source(file, [cost for cost in costs if cost.line[0] == file], kernel.seconds)


def render(kernels: Sequence[KernelProfile], total: Prediction) -> str:
    style = (
        importlib.resources.files("smalti._report")
        .joinpath("html_page.css")
        .read_text(encoding="utf-8")
    )
    overview = [["kernel", "chip", "calls", "time a call", "bound"]] + [
        [k.name, k.chip.name, str(k.calls), wording.seconds(k.seconds), k.bound()] for k in kernels
    ]
    others = [["outside kernels", "runs", "time"]]
    others += [[op.name, str(op.runs), wording.seconds(op.seconds)] for op in total.other_ops]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Smalti profile</title><style>{style}</style></head><body>",
            "<h1>Smalti profile</h1>",
            f"<p>{escape(str(total))}. Every figure is a model's; none was measured on a TPU.</p>",
            _table(overview) if kernels else "<p>No kernel ran to its end.</p>",
            _table(others) if total.other_ops else "",
            *(f"<p>note: {escape(caveat)}</p>" for caveat in total.caveats),
            *(f'<p class="help">{escape(str(each))}</p>' for each in total.advice),
            *(part for i, kernel in enumerate(kernels) for part in _section(kernel, i)),
            "</body></html>\n",
        ]
    )
