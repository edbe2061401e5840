"""Adds up one device's kernels and XLA's ops, and says how far to trust the sum."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from smalti import _native
from smalti._report.advice import LEAST_GAIN
from smalti._report.kernel_profile import KernelProfile
from smalti._results import Advice, KernelTime, OtherOp, Prediction

# The real time is expected within these factors. docs/timing.md gives the errors behind them.
_FITTED, _STREAMING, _OTHER = 1.25, 1.15, 1.5
# The chips on which some published time has tested each kind of work.
_TESTED_ON = {
    "matmuls": ("v5e", "v5p", "v6e", "7x"),
    "streaming through HBM": ("v4", "v5e", "v6e"),
    "vector and scalar work": ("v4", "v5e", "v6e"),
    "SparseCores": ("v6e",),
    "links": ("v4", "v5e"),
    "XLA's sorts": ("v6e",),
    "XLA's gathers": ("v5e",),
    "XLA's scatters": (),
}
_KIND_OF_OP = {"sort": "XLA's sorts", "top_k": "XLA's sorts", "gather": "XLA's gathers"}
_KIND_OF_OP |= {"scatter": "XLA's scatters", "dot_general": "matmuls"}
_NOT_MODELLED = ("convolution", "custom_call", "fft", "reduce_window", "select_and_scatter")


class OpTime(NamedTuple):
    """All the runs of one of XLA's ops."""

    name: str
    runs: int
    seconds: float
    uses_links: bool = False
    donatable: str = ""


def _kind_of(kernel: KernelProfile) -> str:
    if kernel.is_sparse:
        return "SparseCores"
    if kernel.mean("peer_stall_seconds") > kernel.seconds / 4:
        return "links"
    if kernel.mean(("working", "matrix")) > kernel.seconds / 10:
        return "matmuls"
    is_streaming = kernel.mean("hbm_seconds") > 0.75 * kernel.seconds
    return "streaming through HBM" if is_streaming else "vector and scalar work"


def _factor(kind: str, chip: _native.Chip) -> float:
    if chip.name not in _TESTED_ON[kind]:
        return _OTHER
    return {"matmuls": _FITTED, "streaming through HBM": _STREAMING}.get(kind, _OTHER)


def _caveats(
    chip: _native.Chip,
    kinds: Sequence[str],
    kernels: Sequence[KernelProfile],
    ops: Sequence[OpTime],
) -> Iterator[str]:
    for kind in kinds:
        if chip.name not in _TESTED_ON[kind]:
            yield f"the model of {kind} has not been compared with any time on {chip.name}"
    for name in dict.fromkeys(op.name for op in ops if op.name in _NOT_MODELLED):
        yield f"XLA's {name} counts only as a pass over memory, and as its multiplications"
    for kernel in kernels:
        if kernel.most_hops > 2:
            yield f"`{kernel.name}` has long routes, which share only their first and last links"
    if any(op.uses_links for op in ops):
        yield "XLA's collectives count in full, though XLA may overlap them with other work"


def prediction(
    chip: _native.Chip,
    kernels: Sequence[KernelProfile],
    ops: Sequence[OpTime],
    caveats: Sequence[str] = (),
    devices: int = 1,
) -> Prediction:
    """The kernels' calls are shared among `devices`."""
    launches = [
        OpTime("launching kernels", k.calls // devices, k.calls * k.launch_seconds / devices)
        for k in kernels
    ]
    by_kind = collections.defaultdict[str, float](float)
    for kernel, launch in zip(kernels, launches, strict=True):
        by_kind[_kind_of(kernel)] += kernel.calls * kernel.seconds / devices + launch.seconds
    for op in ops:
        # Starting a small op is most of its time, and that is not streaming.
        plain = "streaming through HBM" if op.seconds > 1e-5 * op.runs else "vector and scalar work"
        by_kind["links" if op.uses_links else _KIND_OF_OP.get(op.name, plain)] += op.seconds
    seconds = sum(by_kind.values())
    by_name: dict[str, OtherOp] = {}
    for op in (*launches, *ops):
        known = by_name.get(op.name, OtherOp(op.name, 0, 0))
        by_name[op.name] = OtherOp(op.name, known.runs + op.runs, known.seconds + op.seconds)
    weighty = [kind for kind, own in by_kind.items() if own >= LEAST_GAIN * seconds]
    return Prediction(
        seconds=seconds,
        kernel_seconds=sum(kernel.calls * kernel.seconds for kernel in kernels) / devices,
        tpu=chip.name,
        low_seconds=sum(own / _factor(kind, chip) for kind, own in by_kind.items()),
        high_seconds=sum(own * _factor(kind, chip) for kind, own in by_kind.items()),
        kernels=tuple(
            KernelTime(k.name, k.calls, k.seconds, k.bound(), tuple(k.advice()), k.render())
            for k in kernels
        ),
        other_ops=tuple(sorted(by_name.values(), key=lambda op: -op.seconds)),
        advice=tuple(
            Advice(f"donate {op.donatable}, which XLA copies before it is overwritten", gain)
            for op in ops
            if op.donatable and (gain := op.seconds / seconds) >= LEAST_GAIN
        ),
        caveats=(*_caveats(chip, weighty, kernels, ops), *caveats),
    )
