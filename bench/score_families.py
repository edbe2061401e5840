"""Scores the timing model on published times, leaving out one family of kernels at a time.

    python bench/score_families.py ROWS.csv

Each row has a `name`, `family`, `chip` and `measured_us`, and says what that time `covers`: the
`function`, its `kernel`, or one `repeat` of the work. `kernels.py`, beside the rows, has a function
of each name that gives a function and its arguments.
"""

import collections
import csv
import runpy
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import measuring

import smalti
from smalti._base import chips

Row = dict[str, str]

# The constants that each family's times have set, with the values that they would have without.
WITHOUT_FAMILY: dict[str, dict[str, float]] = {
    "pipeline": {"step_latencies": 0},
    "random": {"random_cycles": 4},
    "collective": {"later_hop_seconds": 0.6e-6},
    "sparsecore": {"sparse_launch_seconds": 1e-6},
    "xla": {"sort_cycles": 0, "narrow_row_cycles": 1},
}


class Score(NamedTuple):
    error: float
    error_with_family: float
    is_in_range: bool


def times_of(build: Callable[..., Any], covers: str) -> tuple[float, float, float]:
    """The predicted time, and the two ends of its range."""

    def predict(**settings: int) -> smalti.Prediction:
        function, args = build(**settings)
        return smalti.predict(function, *args)

    if covers == "repeat":
        whole = predict(repeats=8)
        seconds = (whole.seconds - predict(repeats=4).seconds) / 4
    else:
        whole = predict()
        seconds = whole.kernel_seconds if covers == "kernel" else whole.seconds
    share = seconds / whole.seconds
    return seconds, share * whole.low_seconds, share * whole.high_seconds


def score(tpu: str, rows: Sequence[Row], kernels: Path) -> list[Score]:
    smalti.enable(tpu=tpu)
    builds, scores = runpy.run_path(str(kernels)), []
    for row in rows:
        measured = 1e-6 * float(row["measured_us"])
        with_family = times_of(builds[row["name"]], row["covers"])[0]
        figures = chips.figures_of(chips.parse(tpu)[0])
        for constant, value in WITHOUT_FAMILY.get(row["family"], {}).items():
            setattr(figures.calibrated, constant, value)
        with mock.patch.object(chips, "figures_of", return_value=figures):
            seconds, low, high = times_of(builds[row["name"]], row["covers"])
        errors = (abs(each / measured - 1) for each in (seconds, with_family))
        scores.append(Score(next(errors), next(errors), low <= measured <= high))
    return scores


def main(path: Path) -> None:
    rows = list(csv.DictReader(path.read_text().splitlines()))
    by_family = collections.defaultdict[str, list[Score]](list)
    for tpu in sorted({row["chip"] for row in rows}):
        own = [row for row in rows if row["chip"] == tpu]
        scores = measuring.in_new_process(score, tpu, own, path.with_name("kernels.py"))
        for row, one in zip(own, scores, strict=True):
            by_family[row["family"]].append(one)
    every = [one for scores in by_family.values() for one in scores]
    print(
        "| Family | Times | Median error | Worst | In the range | Median with its own constants |"
    )
    print("|---|---:|---:|---:|---:|---:|")
    for family, scores in [*sorted(by_family.items()), ("All", every)]:
        errors, with_family, in_range = zip(*scores, strict=True)
        print(
            f"| {family} | {len(scores)} | {statistics.median(errors):.1%} | {max(errors):.0%} | "
            f"{sum(in_range)} | {statistics.median(with_family):.1%} |"
        )
    high = statistics.quantiles([one.error for one in every], n=10, method="inclusive")[-1]
    print(f"90th percentile {high:.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
