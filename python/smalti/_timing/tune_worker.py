"""The tasks of a search. Each may be the first thing that its process does with Smalti."""

import contextlib
import dataclasses
import functools
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from smalti import _native
from smalti._base.options import Options, current_options, override_options
from smalti._results import Candidate
from smalti._session import session

_start_lock = threading.Lock()


class Search(NamedTuple):
    tpu: str
    devices: int | None
    numerics: str
    accept: tuple[str, ...]
    compiler: bool
    tolerance: float
    payload: bytes  # The factory, the reference and the arguments. Loading it may start JAX.
    process: int  # The id of the one that tunes.


class Failure(NamedTuple):
    """An exception as text, since not every exception can be pickled."""

    why: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        line = str(error).strip().partition("\n")[0]
        _, marker, finding = line.partition(": error[")
        return cls(f"error[{finding}" if marker else f"{type(error).__name__}: {line}"[:300])


@contextlib.contextmanager
def _emulating(search: Search) -> Iterator[tuple[Any, Any, tuple[Any, ...]]]:
    options = Options().updated(tpu=search.tpu, devices=search.devices, numerics=search.numerics)
    options = dataclasses.replace(options, accept=search.accept, plain_children=True)
    with _start_lock:
        # A worker does not report a faulty candidate to its parent.
        if not session.is_enabled or (session.is_child and search.process != os.getpid()):
            session.start(options, report_at_exit=False)
        import jax  # noqa: F401 (Smalti attaches itself now)
    with override_options(options):
        yield pickle.loads(search.payload)


def _task(function: Callable[..., Any]) -> Callable[[Search, bytes], Any]:
    @functools.wraps(function)
    def task(search: Search, packed: bytes) -> Any:
        try:
            with _emulating(search) as parts:
                return function(search, *parts, *pickle.loads(packed))
        except (Exception, SystemExit) as error:
            return Failure.of(error)

    return task


@_task
def predict(search: Search, factory: Any, _: Any, args: Any, config: Any) -> Candidate:
    """The result has no config, which may not be fit to be pickled."""
    from smalti._timing import predictor

    work = predictor.workload(factory(**config), args)
    candidate = _assess(work, by_rules=not search.compiler)
    if candidate.problem:
        return candidate
    prediction = predictor.time_of(work, compiler=search.compiler, must_fit=True)
    return dataclasses.replace(candidate, seconds=prediction.seconds)


def _assess(work: Any, *, by_rules: bool) -> Candidate:
    """With the VMEM of the fullest kernel, and the first error and warning."""
    from smalti._emulation import target_rules
    from smalti._timing.dry_module import Kernel

    options = current_options()
    kernels = dict.fromkeys(probe for probe, _ in work.probes if isinstance(probe, Kernel))
    assessed = [target_rules.assess(k.digest, k.source, k.origin, options, {}) for k in kernels]
    findings = [refusal.finding for each in assessed for refusal in each.refusals if by_rules]
    first: dict[str, str] = {}
    for finding in findings:
        if not _native.is_accepted(finding, "\n".join(options.accept)):
            severity = "error" if finding.is_error else "warning"
            first.setdefault(severity, f"{severity}[{finding.kind}]: {finding.message}")
    sizes = [(a.vmem_bytes or 0, a.vmem_limit_bytes) for a in assessed if a.vmem_limit_bytes]
    vmem = max(sizes, key=lambda size: size[0] / size[1]) if sizes else (None, None)
    return Candidate({}, None, first.get("error"), first.get("warning"), *vmem)


def _filled(args: Any) -> Any:
    import jax
    import numpy as np

    random = np.random.default_rng(0)

    def filled(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        # Integers may be indices, for which only the smallest are sure to be in range.
        is_float = jax.numpy.issubdtype(leaf.dtype, np.floating)
        values = (
            random.standard_normal(leaf.shape, np.float32)
            if is_float
            else random.integers(2, size=leaf.shape)
        )
        return jax.device_put(values.astype(leaf.dtype), leaf.sharding)

    return jax.tree.map(filled, args)


def _results(function: Callable[..., Any], args: Any) -> list[Any]:
    import jax
    import numpy as np

    return [np.asarray(result) for result in jax.tree.leaves(function(*_filled(args)))]


@_task
def evaluate(_: Search, factory: Any, reference: Any, args: Any, config: Any) -> list[Any]:
    """The reference's results, if there is no config."""
    return _results(reference if config is None else factory(**config), args)


@_task
def compare(
    search: Search,
    factory: Any,
    reference: Any,
    args: Any,
    config: Any,
    expected: Any,
    slowest: Any,
) -> Any:
    """`expected` is from the reference, or else from the config `slowest`."""
    from smalti._mismatch import matching
    from smalti._timing import comparison

    function = factory(**config)
    results = _results(function, args)
    whose = "the slowest candidate's" if reference is None else "the reference's"
    if [each.shape for each in results] != [each.shape for each in expected]:
        return Failure(f"its results have other shapes than {whose}")
    for leaf, (got, want) in enumerate(zip(results, expected, strict=True)):
        difference = comparison.between(got, want)
        if difference.undefined or not difference.is_within(search.tolerance):
            sides = function, reference or factory(**slowest)
            cause = matching.cause_in_brief(
                *sides, _filled(args), leaf, (got, want), search.tolerance
            )
            return Failure(f"its result is not {whose}: {difference}; {cause}")
    return None
