"""What `predict` and `tune` return."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from smalti._base import wording


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A function's predicted time on a chip. The rest of `seconds` is in XLA's own ops."""

    seconds: float
    kernel_seconds: float
    tpu: str

    def __str__(self) -> str:
        whole, part = map(wording.seconds, (self.seconds, self.kernel_seconds))
        return f"{whole} predicted on {self.tpu}, of which {part} in kernels"


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One point of a search. `seconds` is predicted, and `problem` says why it was dropped."""

    config: Mapping[str, Any]
    seconds: float | None
    problem: str | None


@dataclasses.dataclass(frozen=True)
class Tuning:
    """`candidates` has the quickest first, and those that were dropped last."""

    best: Mapping[str, Any]
    candidates: tuple[Candidate, ...]
    tpu: str

    def __str__(self) -> str:
        rows = [["candidate", f"predicted on {self.tpu}", ""]]
        for each in self.candidates:
            verdict = "best, and checked" if each.config is self.best else each.problem or ""
            seconds = "-" if each.seconds is None else wording.seconds(each.seconds)
            rows.append([wording.settings(each.config), seconds, verdict])
        return wording.columns(rows)
