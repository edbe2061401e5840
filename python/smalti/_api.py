"""The functions that programs call."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from smalti._base.mlir_file import MlirKernel
from smalti._base.options import DEFAULT_TOLERANCE
from smalti._report.report import Finding, Findings, Report
from smalti._results import Prediction, Tuning
from smalti._session import session

if TYPE_CHECKING:
    from concurrent.futures import Executor


def enable(
    *,
    tpu: str | None = None,
    devices: int | None = None,
    checks: str | Iterable[str] | None = None,
    accept: str | Iterable[str] | None = None,
    break_at: str | Iterable[str] | None = None,
    strict: bool | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    numerics: str | None = None,
    threads: int | None = None,
    keep_interpret: bool | None = None,
    report: str | os.PathLike[str] | None = None,
    dump: str | os.PathLike[str] | None = None,
    keep_going: bool | None = None,
    baseline: str | os.PathLike[str] | None = None,
    write_baseline: str | os.PathLike[str] | None = None,
    sarif: str | os.PathLike[str] | None = None,
    coverage: str | os.PathLike[str] | None = None,
    time_limit: float | None = None,
    plain_children: bool | None = None,
) -> None:
    """Turns JAX's CPU devices into emulated TPUs for the rest of the process.

    The options are those of `smalti run`. One that is left out keeps its default, or its value if
    Smalti is already enabled. Call this before JAX first uses a device, unless JAX already has the
    right number of CPU devices.
    """
    session.enable(
        tpu=tpu,
        devices=devices,
        checks=checks,
        accept=accept,
        break_at=break_at,
        strict=strict,
        seed=seed,
        timeout=timeout,
        numerics=numerics,
        threads=threads,
        keep_interpret=keep_interpret,
        report=report,
        dump=dump,
        keep_going=keep_going,
        baseline=baseline,
        write_baseline=write_baseline,
        sarif=sarif,
        coverage=coverage,
        time_limit=time_limit,
        plain_children=plain_children,
    )


def options(
    *,
    checks: str | Iterable[str] | None = None,
    accept: str | Iterable[str] | None = None,
    break_at: str | Iterable[str] | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    numerics: str | None = None,
    threads: int | None = None,
    keep_interpret: bool | None = None,
    dump: str | os.PathLike[str] | None = None,
    keep_going: bool | None = None,
    time_limit: float | None = None,
    plain_children: bool | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Changes options for this thread within a `with` block, also for functions already jitted."""
    return session.scoped_options(
        checks=checks,
        accept=accept,
        break_at=break_at,
        seed=seed,
        timeout=timeout,
        numerics=numerics,
        threads=threads,
        keep_interpret=keep_interpret,
        dump=dump,
        keep_going=keep_going,
        time_limit=time_limit,
        plain_children=plain_children,
    )


def load(path_or_text: str | os.PathLike[str]) -> Callable[..., Any]:
    """Makes a kernel of the dialect a jitted JAX function: interpreted on a CPU, Mosaic on a TPU.

    A string is the kernel's text if it has a line break, or has a brace and does not end in .mlir.
    Raises OSError if the file cannot be read, and ValueError for a mistake in the kernel.
    """
    if not isinstance(path_or_text, str | os.PathLike):
        raise TypeError(f"load takes a path or a kernel's text, not {type(path_or_text).__name__}")
    if isinstance(path_or_text, str) and _is_text(path_or_text):
        kernel = MlirKernel.parse(path_or_text, "<string>")
    else:
        kernel = MlirKernel.read(path_or_text)
    from smalti._emulation import loaded_kernel

    session.prepare_for_loaded_kernel()
    return loaded_kernel.as_function(kernel)


def _is_text(string: str) -> bool:
    return not string or "\n" in string or ("{" in string and not string.endswith(".mlir"))


def findings() -> list[Finding]:
    """Waits for the kernels that this thread has launched, and returns the findings so far.

    Under `pytest --smalti`, those are the present test's.
    """
    session.settle()
    return Findings(Report.so_far().findings)


def assert_matches(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raises AssertionError, with the cause, unless `function(*args)` is near `reference(*args)`.

    The tolerances are those of `numpy.isclose`. By default they suit each result's type, and are 0
    for integers.
    """
    __tracebackhide__ = True
    from smalti._mismatch import matching

    matching.assert_matches(function, reference, args, rtol, atol)


def predict(function: Callable[..., Any], /, *args: Any, compiler: bool = False) -> Prediction:
    """Predicts how long `jax.jit(function)(*args)` takes on the emulated chip.

    An array may be a `jax.ShapeDtypeStruct`, unless its values decide a grid, a block index, a
    branch or a loop: then this raises ValueError, which names it. With `compiler`, the cycles of
    compute are those of libtpu's schedule.
    """
    session.prepare_for_prediction("predict")
    from smalti._timing import predictor

    return predictor.predict(function, args, compiler=compiler)


def tune(
    factory: Callable[..., Callable[..., Any]],
    space: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    /,
    *args: Any,
    reference: Callable[..., Any] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    compiler: bool = False,
    executor: "Executor | None" = None,
    progress: bool = True,
) -> Tuning:
    """Finds the config in `space` for which `factory(**config)(*args)` is predicted to be quickest.

    `space` maps names to their values, or lists whole configs. The best must also run without an
    error, and agree with `reference(*args)`, or else with the slowest candidate. The work goes to
    `executor`, or to local processes. Raises RuntimeError if no candidate works.
    """
    session.prepare_for_prediction("tune")
    from smalti._timing import tuner

    return tuner.tune(
        factory,
        space,
        args,
        reference=reference,
        tolerance=tolerance,
        compiler=compiler,
        executor=executor,
        progress=progress,
    )
