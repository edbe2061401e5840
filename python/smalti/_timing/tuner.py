"""Ranks a kernel's settings by predicted time, and checks the result of the best."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import cloudpickle
import loky
import rich.console
import rich.progress

from smalti._base import chips, wording
from smalti._base.hardware import usable_cores
from smalti._base.options import current_options
from smalti._libtpu import tpu_compiler
from smalti._results import Candidate, Tuning
from smalti._timing import tune_worker
from smalti._timing.tune_worker import Failure, Search

Config = Mapping[str, Any]
_MOST_CANDIDATES = 100_000
_MOST_LISTED = 10


def configs_in(space: Mapping[str, Iterable[Any]] | Iterable[Config]) -> list[Config]:
    if isinstance(space, Mapping):
        for name, values in space.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(
                    f"the space must have a list of values for {name!r}, not {values!r}"
                )
        names, points = list(space), itertools.product(*space.values())
        space = (dict(zip(names, point, strict=True)) for point in points)
    configs = list(itertools.islice(space, _MOST_CANDIDATES + 1))
    if not all(isinstance(config, Mapping) for config in configs):
        raise TypeError("the space must map names to lists of values, or be a list of mappings")
    if not 0 < len(configs) <= _MOST_CANDIDATES:
        raise ValueError(f"the space must have from 1 to {_MOST_CANDIDATES:,} candidates")
    return [dict(config) for config in configs]


class _Workers:
    """Runs tasks on the caller's executor, or else on local processes, which may die."""

    def __init__(self, search: Search, executor: Executor | None) -> None:
        self._search = search
        self._given = executor
        self._own: Executor | None = None

    def close(self) -> None:
        if self._own:
            self._own.shutdown(kill_workers=True)  # type: ignore[call-arg]
        self._own = None

    def _submit(self, task: Callable[..., Any], *args: Any) -> concurrent.futures.Future[Any]:
        if not self._given and not self._own:
            self._own = loky.ProcessPoolExecutor(usable_cores())
        executor = self._given or self._own
        assert executor is not None
        try:
            return executor.submit(task, self._search, cloudpickle.dumps(args))
        except concurrent.futures.BrokenExecutor as error:
            failed = concurrent.futures.Future[Any]()
            failed.set_exception(error)
            return failed

    def run(self, task: Callable[..., Any], *args: Any) -> Any:
        """Its result, or a Failure."""
        future = self._submit(task, *args)
        if isinstance(future.exception(), concurrent.futures.BrokenExecutor):
            self.close()
            return Failure("its worker process died")
        return Failure.of(error) if (error := future.exception()) else future.result()

    def run_each(
        self, task: Callable[..., Any], configs: Sequence[Config]
    ) -> Iterator[tuple[int, Any]]:
        """Yields each one's index with its result, or with a Failure."""
        left = list(range(len(configs)))
        while left:
            futures = {self._submit(task, configs[i]): i for i in left}
            try:
                for future in concurrent.futures.as_completed(futures):
                    error = future.exception()
                    if self._given or not isinstance(error, concurrent.futures.BrokenExecutor):
                        left.remove(futures[future])
                        yield futures[future], Failure.of(error) if error else future.result()
            finally:
                for future in futures:
                    future.cancel()
            # A worker's crash fails every task. Those that may have been running are retried alone.
            suspects, left = (
                left[: usable_cores() + 1],
                left[usable_cores() + 1 :],
            )
            if suspects:
                self.close()
            yield from ((i, self.run(task, configs[i])) for i in suspects)


def _rank(
    workers: _Workers, configs: Sequence[Config], advance: Callable[[], None]
) -> list[Candidate]:
    outcomes: dict[int, Any] = {}
    for index, outcome in workers.run_each(tune_worker.predict, configs):
        outcomes[index] = outcome
        advance()
    return [
        Candidate(config, None, outcome.why)
        if isinstance(outcome, Failure)
        else dataclasses.replace(outcome, config=config)
        for config, outcome in ((configs[i], outcomes[i]) for i in range(len(configs)))
    ]


def _order(candidate: Candidate) -> tuple[bool, bool, float]:
    is_dropped = candidate.problem is not None
    is_doubtful = candidate.warning is not None and not is_dropped
    return is_dropped, is_doubtful, candidate.seconds or float("inf")


def _check(workers: _Workers, candidates: list[Candidate], *, has_reference: bool) -> None:
    """Drops candidates, from the quickest on, until one gives the expected result."""

    def drop(candidate: Candidate, failure: Failure) -> None:
        index = next(i for i, each in enumerate(candidates) if each is candidate)
        candidates[index] = dataclasses.replace(candidate, problem=failure.why)

    def remaining() -> list[Candidate]:
        return sorted((each for each in candidates if each.problem is None), key=_order)

    if not remaining():
        return
    expected = workers.run(tune_worker.evaluate, None) if has_reference else None
    if isinstance(expected, Failure):
        raise RuntimeError(f"the reference fails: {expected.why}")
    # A faulty candidate mostly leaves work out, so the slowest is the likeliest to be right.
    by_time = sorted(remaining(), key=lambda each: each.seconds or 0)
    basis = None
    for slowest in [] if has_reference else reversed(by_time):
        expected, basis = workers.run(tune_worker.evaluate, slowest.config), slowest.config
        if not isinstance(expected, Failure):
            break
        drop(slowest, expected)
    for quickest in remaining():
        failure = workers.run(tune_worker.compare, quickest.config, expected, basis)
        if failure is None:
            return
        drop(quickest, failure)


def tune(
    factory: Callable[..., Callable[..., Any]],
    space: Mapping[str, Iterable[Any]] | Iterable[Config],
    args: Sequence[Any],
    *,
    reference: Callable[..., Any] | None,
    tolerance: float,
    compiler: bool,
    executor: Executor | None,
    progress: bool,
) -> Tuning:
    options = current_options()
    chips.figures_of(options.chip)
    if compiler:
        tpu_compiler.check_available(options.chip.name)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be at least 0, not {tolerance}")
    configs = configs_in(space)
    try:
        payload = cloudpickle.dumps((factory, reference, tuple(args)))
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"the factory and its arguments cannot be sent to a worker: {error}"
        ) from error
    search = Search(
        options.chip.name,
        options.devices,
        options.numerics,
        options.accept,
        compiler,
        tolerance,
        payload,
        os.getpid(),
    )
    bar = rich.progress.Progress(
        *rich.progress.Progress.get_default_columns(),
        rich.progress.MofNCompleteColumn(),
        console=rich.console.Console(stderr=True),
        disable=not progress,
    )
    with contextlib.closing(_Workers(search, executor)) as workers, bar:
        ranking = bar.add_task("predicting", total=len(configs))
        candidates = _rank(workers, configs, lambda: bar.advance(ranking))
        checking = bar.add_task("checking the best", total=1)
        _check(workers, candidates, has_reference=reference is not None)
        bar.advance(checking)
    candidates.sort(key=_order)
    if candidates[0].problem is not None:
        rows = [[wording.settings(c.config), c.problem or ""] for c in candidates[:_MOST_LISTED]]
        raise RuntimeError(f"none of the {len(configs)} candidates works:\n{wording.columns(rows)}")
    return Tuning(candidates[0].config, tuple(candidates), options.chip.name, compiler)
