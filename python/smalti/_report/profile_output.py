"""What `smalti profile` and `smalti predict` print and write."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from smalti._base import outputs, wording
from smalti._base.options import Profiling, current_options
from smalti._report import account, html_page, kernel_profile, trace_events
from smalti._report.kernel_profile import KernelProfile
from smalti._results import Prediction

_MOST_OPS = 8

ops_so_far: Callable[[], Sequence[account.OpTime]] = list


def show(profiling: Profiling) -> bool:
    """For the program that has run. Returns whether its files could be written."""
    kernels, devices = kernel_profile.kernels(), max(kernel_profile.device_count(), 1)
    left_out = ["the total leaves out the collectives that XLA's partitioner adds"] * (devices > 1)
    total = account.prediction(current_options().chip, kernels, ops_so_far(), left_out, devices)
    return write(kernels, total, profiling, sys.stderr)


def write(
    kernels: Sequence[KernelProfile], total: Prediction, profiling: Profiling, stream: TextIO
) -> bool:
    for kernel in total.kernels:
        print(f"{kernel}\n", file=stream)
    if total.seconds:
        print(f"total: {total}", file=stream)
        rows = [["", "outside kernels", "runs", "time"]]
        rows += [["", op.name, str(op.runs), wording.seconds(op.seconds)] for op in total.other_ops]
        notes = (f"note: {wording.printable(caveat)}" for caveat in total.caveats)
        print(wording.columns(rows[: _MOST_OPS + 1]), *notes, *total.advice, sep="\n", file=stream)
        source = "libtpu's schedule" if profiling.uses_compiler else "the kernels' ops"
        print(f"smalti: these figures come from {source}; none was measured", file=stream)
    is_written = True
    for path, render in (
        (profiling.trace, functools.partial(trace_events.render, kernels)),
        (profiling.page, functools.partial(html_page.render, kernels, total)),
    ):
        try:
            if path:
                mode = "a" if outputs.is_stream(path) else "w"
                with path.open(mode, encoding="utf-8", errors="replace") as file:
                    file.write(render())
        except OSError as error:
            print(f"smalti: cannot write the profile: {error}", file=sys.stderr)
            is_written = False
    return is_written
