"""What `predict` and `tune` return."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from smalti._base import html_table, wording


@dataclasses.dataclass(frozen=True)
class Advice:
    """A change, and the share of the time that it is predicted to save."""

    text: str
    gain: float

    def __str__(self) -> str:
        return f"help: {wording.printable(self.text)}: about {self.gain:.0%} less time"


@dataclasses.dataclass(frozen=True)
class KernelTime:
    """One kernel with one set of shapes. `seconds` is for one call, without its launch."""

    name: str
    calls: int
    seconds: float
    bound: str
    advice: tuple[Advice, ...]
    _profile: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self._profile


@dataclasses.dataclass(frozen=True)
class OtherOp:
    """All the runs of one kind of XLA's ops, or the launches of the kernels."""

    name: str
    runs: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A function's predicted time on a chip. The rest of `seconds` is in `other_ops`.

    The real time is expected between `low_seconds` and `high_seconds`. `advice` is about the
    function; each kernel has its own. `caveats` says what the model has left out or not tested.
    """

    seconds: float
    kernel_seconds: float
    tpu: str
    low_seconds: float = 0
    high_seconds: float = 0
    kernels: tuple[KernelTime, ...] = ()
    other_ops: tuple[OtherOp, ...] = ()
    advice: tuple[Advice, ...] = ()
    caveats: tuple[str, ...] = ()

    def __str__(self) -> str:
        whole, part = map(wording.seconds, (self.seconds, self.kernel_seconds))
        expected = f"; expect {self._range()}" if self.high_seconds else ""
        return f"{whole} predicted on {self.tpu}, of which {part} in kernels{expected}"

    def _range(self) -> str:
        return " to ".join(wording.seconds(x, 2) for x in (self.low_seconds, self.high_seconds))

    def _repr_html_(self) -> str:
        times = self.seconds, self.kernel_seconds, self.seconds - self.kernel_seconds
        heading = ["whole", "in kernels", "in XLA's ops", "range"]
        rows = [heading, [*map(wording.seconds, times), self._range()]]
        return html_table.render(rows, f"predicted on {self.tpu}")


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One point of a search. `seconds` is predicted, and `problem` says why it was dropped.

    `warning` says why the TPU compiler may refuse it. `vmem_bytes` is an estimate, for the kernel
    that comes nearest to its limit.
    """

    config: Mapping[str, Any]
    seconds: float | None
    problem: str | None
    warning: str | None = None
    vmem_bytes: int | None = None
    vmem_limit_bytes: int | None = None


@dataclasses.dataclass(frozen=True)
class Tuning:
    """`candidates` has the quickest first, then any with a warning, then any that were dropped."""

    best: Mapping[str, Any]
    candidates: tuple[Candidate, ...]
    tpu: str
    compiler: bool = False  # Whether libtpu was asked about each candidate.

    def __str__(self) -> str:
        return f"{wording.columns(self._rows())}\n\n{self._caveat()}"

    def _repr_html_(self) -> str:
        return html_table.render(self._rows(), self._caveat())

    def _rows(self) -> list[list[str]]:
        rows = [["candidate", f"predicted on {self.tpu}", "VMEM", ""]]
        for each in self.candidates:
            verdicts = [
                "best, and checked" * (each.config is self.best),
                each.problem or each.warning,
            ]
            seconds = "-" if each.seconds is None else wording.seconds(each.seconds)
            limit = each.vmem_limit_bytes
            vmem = wording.share_of_vmem(each.vmem_bytes or 0, limit) if limit else "-"
            rows.append(
                [wording.settings(each.config), seconds, vmem, "; ".join(filter(None, verdicts))]
            )
        return rows

    def _caveat(self) -> str:
        judge = (
            "the TPU compiler was asked about each candidate"
            if self.compiler
            else "checked by built-in rules; the TPU compiler was not asked"
        )
        return f"VMEM is an estimate; {judge}"
