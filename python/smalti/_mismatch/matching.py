"""Runs a function and its reference, and compares their results."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from smalti._base import wording
from smalti._mismatch import explanation
from smalti._mismatch.explanation import Mismatch
from smalti._session import session


def _default_tolerance(*dtypes: Any) -> float:
    """About half of the digits of the coarser type, and none for integers."""
    floats = [each for each in dtypes if jnp.issubdtype(each, jnp.inexact)]
    return max((math.sqrt(ml_dtypes.finfo(each).eps) / 4 for each in floats), default=0)  # type: ignore[no-untyped-call]


def _is_close(got: Any, expected: Any, *, rtol: float, atol: float) -> Any:
    if rtol == atol == 0 and got.dtype.kind in "biu" and expected.dtype.kind in "biu":
        return got == expected
    # NumPy does not compute with the narrow types, and its unsigned differences wrap.
    ours, theirs = (
        x
        if x.dtype.name in ("float32", "float64") or x.dtype.kind == "c"
        else x.astype("f8" if x.itemsize > 2 else "f4")
        for x in (got, expected)
    )
    return np.isclose(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)


def _parameter_names(functions: Sequence[Any], count: int) -> list[str]:
    for function in functions:
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            continue
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        if len(names) >= count:
            return names[:count]
    return [f"args[{i}]" for i in range(count)]


def _mismatch_of(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    leaf: int,
    name: str,
    results: tuple[Any, Any],
    close: Callable[[Any, Any], Any],
) -> Mismatch:
    paths, tree = jax.tree.flatten_with_path(tuple(args))
    parameters = _parameter_names([function, reference], len(args))
    arrays = {i: x for i, (_, x) in enumerate(paths) if isinstance(x, jax.Array | np.ndarray)}

    def flat(either: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any) -> list[Any]:
            leaves = dict(enumerate(x for _, x in paths)) | dict(zip(arrays, given, strict=True))
            return jax.tree.leaves(either(*jax.tree.unflatten(tree, leaves.values())))

        return call

    names = [parameters[paths[i][0][0].idx] + jax.tree_util.keystr(paths[i][0][1:]) for i in arrays]
    is_wrong = np.asarray(~close(*results))
    return Mismatch(
        flat(function),
        flat(reference),
        [*arrays.values()],
        names,
        leaf,
        name,
        *results,
        close,
        is_wrong,
    )


def cause_in_brief(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    leaf: int,
    results: tuple[Any, Any],
    tolerance: float,
) -> str:
    """On one line, for results that differ by more than that share of their size."""
    is_float = jnp.issubdtype(results[1].dtype, jnp.inexact)
    size = np.sqrt(np.mean(np.nan_to_num(np.abs(results[1]).astype("f8"), posinf=0) ** 2))
    close = functools.partial(_is_close, rtol=0, atol=tolerance * size * is_float)
    known = explanation.explain(
        _mismatch_of(function, reference, args, leaf, "out", results, close)
    )
    places = ", ".join(wording.location(*line) for line in explanation.cited(known))
    return " ".join(known.cause.split()) + f" See {places}" * bool(places)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(np.shape, tree)


def assert_matches(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    rtol: float | None,
    atol: float | None,
) -> None:
    __tracebackhide__ = True
    for option, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not value >= 0:
            raise ValueError(f"{option} must be at least 0, not {value}")
    # The reference is first, since the function may donate the arguments.
    expected = jax.block_until_ready(reference(*args))
    got = function(*args)
    ours, theirs = jax.tree.leaves_with_path(got), jax.tree.leaves_with_path(expected)
    # A list stands for a tuple, since kernels return either.
    if [(path, np.shape(x)) for path, x in ours] != [(path, np.shape(x)) for path, x in theirs]:
        raise AssertionError(
            f"the function's results have the shapes {_shapes(got)}, "
            f"and the reference's {_shapes(expected)}"
        )
    if not ours:
        raise ValueError("the function and the reference return no arrays to compare")
    wrong, summaries = [], []
    for leaf, ((path, a), (_, b)) in enumerate(zip(ours, theirs, strict=True)):
        results = np.asarray(a), np.asarray(b)
        default = _default_tolerance(results[0].dtype, results[1].dtype)
        relative, absolute = (default if each is None else each for each in (rtol, atol))
        close = functools.partial(_is_close, rtol=relative, atol=absolute)
        if count := np.count_nonzero(~close(*results)):
            name = "out" + jax.tree_util.keystr(path)
            wrong.append((leaf, name, results, close))
            summaries.append(
                f"{name} differs from the reference in {count:,} of {results[0].size:,} elements "
                f"(rtol={relative:.2g}, atol={absolute:.2g})."
            )
    if not wrong:
        return
    mismatch = _mismatch_of(function, reference, args, *wrong[0])
    if not session.is_enabled:
        known = explanation.Explanation(int(mismatch.is_wrong.argmax()))
        known.cause = "Smalti says why only under smalti.enable(), `smalti run` or pytest --smalti."
    else:
        known = explanation.explain(mismatch)
    lines = [summaries[0], *explanation.lines_of(mismatch, known)]
    raise AssertionError("\n".join(lines + [f"note: {each}" for each in summaries[1:]]))
