"""Refuses a program whose arguments and results exceed a device's HBM, before XLA allocates them.

Each array counts for the least that a TPU could give it. Temporaries are known only as XLA plans
them for the CPU, so they can only cause a warning. It misses constants, code, and the arrays that
are alive beside the program.
"""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental.layout import Layout

from smalti import _native
from smalti._base import wording
from smalti._base.options import Options, current_options
from smalti._emulation import hbm, refusals
from smalti._emulation.padding import LANES, SUBLANES, padded_bytes, unpadded_bytes
from smalti._jax_compat import frames, programs
from smalti._jax_compat.programs import Program, Shard

_KIND = "memory-limit"
_MOST_LISTED = 3
_NOTABLE_SHARE = 1 / 20  # Of the total. Less than this is not worth a mention.

# The parameter, or `result`, to which a leaf of a pytree belongs.
_ROOT = re.compile(r"(kw)?args\[[^]]*\]|\w*")
_NARROW_TYPE = re.compile(r"\dx(bf16|f16|f[468]E\w+|u?i(2|4|8|16))>")


class _Array(NamedTuple):
    shard: Shard
    size: int  # In bytes, with its padding.

    @property
    def root(self) -> str:
        found = _ROOT.match(self.shard.name)
        return found[0] if found else ""

    @property
    def unpadded(self) -> int:
        return unpadded_bytes(self.shard.shape, self.shard.dtype)


class _Footprint(NamedTuple):
    arguments: list[_Array]
    results: list[_Array]  # Without those that take the place of a donated argument.
    returned: list[_Array]  # With them.

    @property
    def arrays(self) -> list[_Array]:
        return self.arguments + self.results


def install() -> None:
    programs.keep_fixed_layouts(_pads_more)
    programs.after_compiling(current_options, _check)


def _pads_more(shape: Sequence[int], dtype: Any, layout: Layout) -> bool:
    return padded_bytes(shape, dtype, layout) > padded_bytes(shape, dtype)


def _check(program: Program, options: Options) -> bool:
    """Whether there is nothing to say."""
    if not options.has_check(_KIND):
        return True
    limit, cpu = options.chip.usable_hbm_bytes, program.cpu_memory
    # At worst, each element has a tile to itself.
    most = (cpu.argument_size_in_bytes + cpu.output_size_in_bytes) * SUBLANES * LANES
    if most + cpu.temp_size_in_bytes <= limit:
        return True
    footprint = _footprint(program)
    used = _total(footprint.arrays)
    if used > limit:
        error = _error(program, footprint, options.chip)
        hbm.raise_unless_accepted(error, used, options)
        return False
    if used + cpu.temp_size_in_bytes <= limit:
        return True
    temporaries = _likely_temporaries(program, footprint)
    if used + temporaries <= limit:
        return True
    refusals.record_unless_accepted(
        _warning(program, footprint, temporaries, options.chip), options
    )
    return False


def _total(arrays: Iterable[_Array]) -> int:
    return sum(array.size for array in arrays)


def _footprint(program: Program) -> _Footprint:
    arguments, returned = (
        [_Array(shard, padded_bytes(shard.shape, shard.dtype, shard.layout)) for shard in shards]
        for shards in (program.arguments(), program.results())
    )
    # XLA gives a donated buffer to a result of the same size, whatever its shape.
    donated = collections.Counter(each.unpadded for each in arguments if each.shard.is_donated)
    results = []
    for result in returned:
        if donated[result.unpadded]:
            donated[result.unpadded] -= 1
        else:
            results.append(result)
    return _Footprint(arguments, results, returned)


def _likely_temporaries(program: Program, footprint: _Footprint) -> int:
    """A low guess from the CPU's figure. The factors are margins, and were not fitted to a TPU."""
    text = program.text()
    if "pinned_host" in text:  # The CPU's figure includes what is offloaded.
        return 0
    # The CPU copies whole arrays to widen them to 32 bits, where a TPU uses them as they are.
    widened = sum(
        unpadded_bytes(array.shard.shape, "float32")
        for array in footprint.arguments + footprint.returned
        if jax.dtypes.itemsize_bits(array.shard.dtype) < 32
    )
    rest: int = max(0, program.cpu_memory.temp_size_in_bytes - widened)
    # A half, since a TPU fuses more and recomputes when it is short; a half again for narrow types.
    return rest // (4 if _NARROW_TYPE.search(text) else 2)


def _error(program: Program, footprint: _Footprint, chip: _native.Chip) -> _native.Finding:
    used = _total(footprint.arrays)
    largest = _largest(footprint.arrays, used)
    message = (
        f"the arguments and results of `{program.name}` take {wording.size(used)} of HBM"
        f"{_on_each_device(program)}, and {_capacity(chip)}"
        + (f": {'; '.join(map(_describe, largest))}" if largest else "")
    )
    fixes = [
        *_donation_fix(footprint, used),
        *_padding_fix(footprint.arrays, used),
        _sharding_fix(program, largest),
    ]
    return _finding(program, True, message, fixes)


def _warning(
    program: Program, footprint: _Footprint, temporaries: int, chip: _native.Chip
) -> _native.Finding:
    used = _total(footprint.arrays)
    message = (
        f"`{program.name}` may run out of HBM: its arguments and results take {wording.size(used)}"
        f"{_on_each_device(program)}, its temporaries perhaps {wording.size(temporaries)} or more, "
        f"and {_capacity(chip)}. That is a guess from the "
        f"{wording.size(program.cpu_memory.temp_size_in_bytes)} of temporaries that XLA plans for "
        "a CPU; for a TPU it may fuse or recompute them"
    )
    fixes = [
        *_donation_fix(footprint, used + temporaries),
        "work on a part of the batch at a time",
        "under `jax.grad`, keep fewer values with `jax.checkpoint`",
        "shard over more devices",
    ]
    return _finding(program, False, message, fixes)


def _finding(
    program: Program, is_error: bool, message: str, fixes: Sequence[str]
) -> _native.Finding:
    places = [
        (program.definition(), "the function is defined here"),
        (frames.call_site(), "it is compiled here"),
    ]
    labels = [_native.Label(_native.Frame(*frame), text) for frame, text in places if frame]
    return _native.make_finding(_KIND, is_error, program.name, message, labels, "; or ".join(fixes))


def _on_each_device(program: Program) -> str:
    return f" on each of {program.device_count()} devices" if program.device_count() > 1 else ""


def _capacity(chip: _native.Chip) -> str:
    return f"{chip.name} has {wording.size(chip.usable_hbm_bytes)} for a program"


def _largest(arrays: Iterable[_Array], total: int) -> list[list[_Array]]:
    """The notable ones, grouped by their root, since a model's weights are many small arrays."""
    groups = collections.defaultdict(list)
    for array in arrays:
        groups[array.root].append(array)
    ranked = sorted(groups.values(), key=_total, reverse=True)[:_MOST_LISTED]
    return [group for group in ranked if _total(group) >= total * _NOTABLE_SHARE]


def _name(group: Sequence[_Array]) -> str:
    name = group[0].shard.name if len(group) == 1 else group[0].root
    return f"`{name}`" if name else "what it captures"


def _type(shard: Shard) -> str:
    return f"{shard.dtype}[{','.join(map(str, shard.shape))}]"


def _describe(group: Sequence[_Array]) -> str:
    form = f"as {_type(group[0].shard)}" if len(group) == 1 else f"in {len(group)} arrays"
    size, unpadded = _total(group), sum(array.unpadded for array in group)
    is_padded = size - unpadded >= size * _NOTABLE_SHARE
    padding = f", padded from {wording.size(unpadded)}" if is_padded else ""
    return f"{_name(group)} takes {wording.size(size)} {form}{padding}"


def _donation_fix(footprint: _Footprint, total: int) -> list[str]:
    wanted = collections.Counter(_type(result.shard) for result in footprint.results)
    donors = []
    for argument in footprint.arguments:
        if argument.root and not argument.shard.is_donated and wanted[_type(argument.shard)]:
            wanted[_type(argument.shard)] -= 1
            donors.append(argument)
    if not (groups := _largest(donors, total)):
        return []
    which = " and ".join(f"`{group[0].root}`" for group in groups)
    saved = wording.size(sum(map(_total, groups)))
    return [f"donate {which} with `jax.jit(..., donate_argnums=...)`, which would save {saved}"]


def _padding_fix(arrays: Sequence[_Array], total: int) -> list[str]:
    if sum(array.size - array.unpadded for array in arrays) < total * _NOTABLE_SHARE:
        return []
    worst = max(arrays, key=lambda array: array.size - array.unpadded)
    shard, name = worst.shard, _name([worst])
    if shard.layout and (saved := worst.size - padded_bytes(shard.shape, shard.dtype)) > 0:
        return [f"leave the layout of {name} to XLA, which could save {wording.size(saved)}"]
    return [
        f"reshape {name} so that one axis is a multiple of {LANES} and another of {SUBLANES}, "
        f"which would save {wording.size(worst.size - worst.unpadded)} of padding"
    ]


def _sharding_fix(program: Program, largest: Sequence[Sequence[_Array]]) -> str:
    whole = [group for group in largest if all(array.shard.is_whole for array in group)]
    if whole and program.device_count() > 1:
        return f"shard {' and '.join(map(_name, whole))}, of which each device holds a whole copy"
    return "shard the arrays over more devices"
