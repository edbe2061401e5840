"""Compares the predicted order of a matmul's block sizes with an order measured on a v5e.

    python bench/rank_blocks.py SWEEP.csv

The rows whose `accumulate_in` is `f32_output` count. Each gives a square bf16 matmul's `size`, its
`bm`, `bk` and `bn`, and `host_ms`. The exit status is 1 if Spearman's correlation is under 0.95, or
the predicted best is over 5% slower than the measured best.
"""

import csv
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import scipy.stats

import smalti


def main(sweep: Path) -> int:
    smalti.enable(tpu="v5e")
    make = runpy.run_path(str(Path(__file__).parents[1] / "examples/blocked_matmul.py"))["make"]
    rows = csv.DictReader(sweep.read_text().splitlines())
    predicted, measured = [], []
    for row in (row for row in rows if row["accumulate_in"] == "f32_output"):
        x = jax.ShapeDtypeStruct((int(row["size"]),) * 2, jax.numpy.bfloat16)
        predicted.append(
            smalti.predict(make(*(int(row[b]) for b in ("bm", "bk", "bn"))), x, x).seconds
        )
        measured.append(float(row["host_ms"]))
    correlation = scipy.stats.spearmanr(predicted, measured).statistic
    loss = measured[np.argmin(predicted)] / min(measured) - 1
    print(f"rank correlation {correlation:.3f} over {len(measured)} rows")
    print(f"the predicted best was measured {loss:.1%} slower than the measured best")
    return int(correlation < 0.95 or loss > 0.05)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
