"""What a compiled computation takes and returns, as each of its devices holds them."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from jax.experimental.layout import Layout

from smalti._jax_compat import frames, names, stablehlo
from smalti._jax_compat.frames import Frame

_Settings = TypeVar("_Settings")


class Shard(NamedTuple):
    """One device's part of an argument or a result."""

    name: str  # As in `params['w']` or `result[0]`, or empty.
    shape: tuple[int, ...]
    dtype: Any  # For a PRNG key, that of its words, which add to the shape.
    layout: Layout | None  # If the user has fixed it.
    is_whole: bool
    is_donated: bool


class Program:
    """It reads little until it is asked, since most computations are small."""

    def __init__(self, lowered: Any, executable: Any) -> None:
        self._lowered, self._executable = lowered, executable
        self._given = lowered.compile_args
        self._info = self._given["all_args_info"].debug_info
        self.name = str(self._info.func_name)

    @functools.cached_property
    def cpu_memory(self) -> Any:
        """Of one device."""
        return self._executable.memory_analysis()

    def definition(self) -> Frame | None:
        return frames.definition_of(self._given["all_args_info"])

    def device_count(self) -> int:
        return int(self._given["num_devices"])

    def text(self) -> str:
        return str(self._lowered.stablehlo().operation.get_asm(large_elements_limit=0))

    def arguments(self) -> list[Shard]:
        """Those in HBM. JAX has dropped the unused ones, and added the refs that are captured."""
        kept = self._given["kept_var_idx"]
        return _shards(
            [name for i, name in enumerate(self._info.arg_names or ()) if i in kept],
            self._given["global_in_avals"],
            self._executable._in_shardings,
            self._given["in_layouts"],
            self._donations(),
        )

    def results(self) -> list[Shard]:
        """Those in HBM, with the shardings that XLA has chosen."""
        return _shards(
            self._info.result_paths or (),
            self._given["global_out_avals"],
            self._executable._out_shardings,
            self._given["out_layouts"],
            itertools.repeat(False),
        )

    def _donations(self) -> list[bool]:
        count = len(self._given["global_in_avals"])
        donated = stablehlo.donations(self._lowered.stablehlo())
        return donated[len(donated) - count :]  # Tokens come first.


def _shards(
    labels: Iterable[str],
    avals: Sequence[Any],
    shardings: Sequence[Any],
    layouts: Sequence[Any],
    donations: Iterable[bool],
) -> list[Shard]:
    shards = []
    labels = itertools.chain(labels, itertools.repeat(""))
    rows = zip(labels, avals, shardings, layouts, donations, strict=False)
    for label, aval, sharding, layout, is_donated in rows:
        if not isinstance(aval, jax.core.ShapedArray) or aval.dtype == jax.dtypes.float0:
            continue
        if "host" in str(sharding.memory_kind):
            continue
        physical = names.core.physical_aval(aval)
        shape = (*sharding.shard_shape(aval.shape), *physical.shape[aval.ndim :])
        fixed = layout if _is_users(layout) and physical.ndim == aval.ndim else None
        is_whole = shape == physical.shape
        shards.append(Shard(label, shape, physical.dtype, fixed, is_whole, is_donated))
    return shards


def _is_users(layout: Any) -> bool:
    """One with an empty tiling was read from an array on the CPU. A TPU's would be different."""
    return isinstance(layout, Layout) and layout.tiling != ()


def keep_fixed_layouts(when: Callable[[tuple[int, ...], Any, Layout], bool]) -> None:
    """JAX forgets a user's row-major layout, which is the CPU's default but not always a TPU's.

    `when` takes a shard's shape, its dtype and the layout.
    """
    original = names.pxla.is_default_layout

    @functools.wraps(original)
    def is_default_layout(layout: Any, sharding: Any, aval: Any) -> bool:
        is_default: bool = original(layout, sharding, aval)
        if not (is_default and _is_users(layout) and isinstance(sharding, jax.sharding.Sharding)):
            return is_default
        if jax.numpy.issubdtype(aval.dtype, jax.dtypes.extended):
            return is_default
        return not when(sharding.shard_shape(aval.shape), aval.dtype, layout)

    names.pxla.is_default_layout = is_default_layout


def after_compiling(
    settings: Callable[[], _Settings], check: Callable[[Program, _Settings], bool]
) -> None:
    """Calls `check` before a program can run, with what `settings` gave when it was lowered.

    `check` returns whether all is well, and then is not asked again about that executable: JAX
    comes here at every call of a function with ordered effects.
    """
    lowering = names.pxla.MeshComputation
    initialize, original = lowering.__init__, lowering.compile

    @functools.wraps(initialize)
    def initialize_and_note(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        self._smalti_settings, self._smalti_has_passed = settings(), False

    @functools.wraps(original)
    def compile(self: Any, *args: Any, **kwargs: Any) -> Any:
        executable = original(self, *args, **kwargs)
        if not hasattr(self, "_smalti_settings") or tuple(self._platforms) != ("cpu",):
            return executable
        if executable is not self._executable:  # It has options of its own, and is not kept.
            check(Program(self, executable), self._smalti_settings)
        elif not self._smalti_has_passed:
            self._smalti_has_passed = check(Program(self, executable), self._smalti_settings)
        return executable

    lowering.__init__, lowering.compile = initialize_and_note, compile
