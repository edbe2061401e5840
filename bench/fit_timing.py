"""Fits the timing model's constants to times that tokamax's authors measured on TPUs.

    python bench/fit_timing.py ROWS.jsonl [--held-out N] [--plot FILE.svg]

It needs tokamax 0.0.17 and libtpu. Each row is an entry of tokamax's tuning caches: its `id`,
`chip`, `op`, `impl` (the op's class in snake case), `args`, `config` and `ms`. The first N by the
SHA-1 of their ids are never fitted. With --plot it fits nothing, and draws those rows.
"""

import argparse
import collections
import functools
import hashlib
import importlib
import json
import math
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import measuring
import numpy as np
import scipy.optimize

import smalti
from smalti._base import chips
from smalti._base.options import Options, current_options
from smalti._libtpu import compiled_cycles
from smalti._session import session

Row = dict[str, Any]

# Each constant starts from a prior, towards which the fit is regularised.
GUESSES = {
    "hbm_share": 0.8,
    "dma_seconds": 450e-9,
    "overlap": 3,
    "model_scale": 1,
    "schedule_scale": 1,
    "xla_hbm_share": 0.75,
    "xla_op_seconds": 1e-6,
}
PULL = 0.12
ROWS_OF_EACH_OP = 30
SCHEDULED_OF_EACH_OP = 8


def rebuild(row: Row) -> tuple[Callable[..., Any], Any]:
    """The function that was timed, and its argument."""
    tokamax = importlib.import_module("tokamax._src.benchmarking")
    cache = importlib.import_module("tokamax._src.autotuning.cache")
    root = Path(tokamax.__file__ or "").parents[2]
    name = row["impl"].title().replace("_", "")
    files = root.glob("tokamax/_src/ops/**/pallas_mosaic_tpu*.py")
    file = next(f for f in files if re.search(rf"^class {name}\b", f.read_text(), re.MULTILINE))
    op = getattr(
        importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts)), name
    )()
    timing = {"compile_time_ms": 0, "lower_time_ms": 0, "evaluation_times_ms": [1], "metadata": {}}
    entry = json.dumps({json.dumps(row["args"]): {json.dumps(row["config"]): timing}})
    ((args, data),) = cache._get_cache_adapter(op).validate_json(entry).items()
    op = op.replace(config=data.fastest_config, bypass_device_check=True)
    bound = op.bind(**args)
    return tokamax.standardize_function(op, *bound.args, kwargs=bound.kwargs, seed=None)  # type: ignore[no-any-return]


def emulate(chip: str) -> None:
    session.start(Options().updated(tpu=chip), report_at_exit=False)
    importlib.import_module("absl.flags").FLAGS(["fit"])


def first_of_each_op(rows: Sequence[Row], count: int) -> list[Row]:
    seen = collections.Counter[str]()
    return [row for row in rows if seen.update([row["op"]]) or seen[row["op"]] <= count]


def summary(ratios: Sequence[float]) -> str:
    errors = [abs(ratio - 1) for ratio in ratios]
    median, high = statistics.median(errors), statistics.quantiles(errors, n=10)[-1]
    return f"median error {median:.1%}, 90th percentile {high:.1%}, on {len(errors)} rows"


def fit(chip_name: str, rows: Sequence[Row]) -> str:
    emulate(chip_name)
    from smalti._timing import predictor

    options = current_options()
    figures = chips.figures_of(options.chip)
    rows = first_of_each_op(rows, ROWS_OF_EACH_OP)
    workloads = {}
    for row in rows:
        function, argument = rebuild(row)
        workloads[row["id"]] = predictor.workload(function, [argument])

    @functools.cache
    def schedule_of(kernel: Any) -> Sequence[int]:
        return compiled_cycles.schedule_of(kernel.source, kernel.origin, options, kernel.devices)

    def ratios(logs: Any) -> tuple[list[float], list[float]]:
        for (name, guess), log in zip(GUESSES.items(), logs, strict=True):
            setattr(figures.fitted, name, guess * math.exp(log))

        def ratio(row: Row, cycles: Callable[[Any], Sequence[int]]) -> float:
            _, predicted = predictor.add_up(workloads[row["id"]], options.chip, figures, cycles)
            return float(1e3 * predicted.seconds / row["ms"])

        scheduled = first_of_each_op(rows, SCHEDULED_OF_EACH_OP)
        return [ratio(row, lambda _: ()) for row in rows], [
            ratio(row, schedule_of) for row in scheduled
        ]

    def residuals(logs: Any) -> Any:
        return np.concatenate([*map(np.log, ratios(logs)), PULL * logs])

    start = np.zeros(len(GUESSES))
    found = scipy.optimize.least_squares(
        residuals,
        start,
        lambda x: scipy.optimize.approx_fprime(x, residuals, 0.01),
        loss="soft_l1",
        f_scale=0.04,
        max_nfev=10,
    )
    from_ops, from_schedules = ratios(found.x)
    constants = ", ".join(f"{getattr(figures.fitted, name):.3g}" for name in GUESSES)
    errors = f"  ops: {summary(from_ops)}\n  schedules: {summary(from_schedules)}"
    return f"{chip_name}: {{{constants}}}\n{errors}"


def predict(chip: str, rows: Sequence[Row]) -> list[float]:
    """In milliseconds."""
    emulate(chip)
    return [1e3 * smalti.predict(*rebuild(row)).seconds for row in rows]


def plot(points: dict[str, list[tuple[float, float]]]) -> str:
    """Each chip's measured and predicted milliseconds, on logarithmic axes from 0.1 to 100."""

    def at(measured: float, predicted: float) -> tuple[float, float]:
        return round(170 + 110 * math.log10(measured), 1), round(
            240 - 110 * math.log10(predicted), 1
        )

    def line(start: tuple[float, float], end: tuple[float, float], color: str) -> str:
        return f'<path d="M{start[0]} {start[1]}L{end[0]} {end[1]}" stroke="{color}"/>'

    parts = [
        '<rect width="420" height="400" fill="white"/>',
        line(at(0.1, 0.1), at(100, 100), "#444"),
    ]
    for ms in (0.1, 1, 10, 100):
        parts += [line(at(ms, 0.1), at(ms, 100), "#ddd"), line(at(0.1, ms), at(100, ms), "#ddd")]
        parts.append(f'<text x="{at(ms, 1)[0]}" y="367" text-anchor="middle">{ms}</text>')
        parts.append(f'<text x="53" y="{at(1, ms)[1] + 4}" text-anchor="end">{ms}</text>')
    colors = ("#2f7ed8", "#d9534f", "#2f9e6e", "#c98a1b", "#8e63ce")
    for i, ((chip, pairs), color) in enumerate(zip(points.items(), colors, strict=False)):
        parts.append(f'<text x="72" y="{40 + 16 * i}" fill="{color}">&#9679; {chip}</text>')
        parts += [
            f'<circle cx="{x}" cy="{y}" r="3" fill="{color}"/>'
            for x, y in (at(*pair) for pair in pairs)
        ]
    parts.append('<text x="225" y="388" text-anchor="middle">measured by tokamax, ms</text>')
    parts.append(
        '<text transform="translate(18 185) rotate(-90)" text-anchor="middle">predicted, ms</text>'
    )
    frame = 'width="420" height="400" font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=Path)
    parser.add_argument("--held-out", type=int, default=60, metavar="N")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.rows.read_text().splitlines()]
    rows.sort(key=lambda row: hashlib.sha1(row["id"].encode()).digest())
    by_chip = collections.defaultdict(list)
    for row in rows[: args.held_out] if args.plot else rows[args.held_out :]:
        by_chip[row["chip"]].append(row)
    points = {}
    for chip, own in sorted(by_chip.items()):
        if args.plot:
            predicted = measuring.in_new_process(predict, chip, own)
            points[chip] = [(row["ms"], ms) for row, ms in zip(own, predicted, strict=True)]
        else:
            print(measuring.in_new_process(fit, chip, own), flush=True)
    if args.plot:
        args.plot.write_text(plot(points))
        print(summary([ms / measured for pairs in points.values() for measured, ms in pairs]))


if __name__ == "__main__":
    main()
