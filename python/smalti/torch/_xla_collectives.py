"""torch-xla's collectives between the replicas of a launch, on data that has been read.

Its CPU client cannot match the collectives of graphs that different threads compiled, and aborts.
Each function here takes the replicas, and then what its namesake in xla_model does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from smalti.torch import _xla_replay
from smalti.torch._xla_replicas import Replicas

_Groups = Sequence[Sequence[int]] | None

_REDUCTIONS = {
    "sum": torch.add,
    "mul": torch.mul,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "min": torch.minimum,
    "max": torch.maximum,
}


def _collect(
    replicas: Replicas,
    call: str,
    value: Any,
    groups: _Groups,
    combine: Callable[[Sequence[torch.Tensor], int], torch.Tensor],
    output: Any = None,
) -> Any:
    """`value` is a tensor or a list. `combine` takes a group's tensors and the caller's index."""
    is_single = isinstance(value, torch.Tensor)
    tensors = [value] if is_single else list(value)
    if not tensors:
        return tensors
    device = tensors[0].device
    members = next((g for g in groups or [range(replicas.count)] if device.index in g), None)
    if members is None:
        raise ValueError(f"replica {device.index} is in none of the groups {groups}")
    call += f" of {', '.join(f'{t.dtype}{list(t.shape)}' for t in tensors)}"
    theirs = replicas.exchange(device.index, members, call, _xla_replay.read(tensors))
    index = list(members).index(device.index)
    results = [combine(column, index).to(device) for column in zip(*theirs, strict=True)]
    if output is None:
        return results[0] if is_single else results
    with torch.no_grad():
        for target, result in zip([output] if is_single else output, results, strict=True):
            target.copy_(result)
    return output


def _reduced(reduce_type: str, tensors: Sequence[torch.Tensor], scale: float) -> torch.Tensor:
    if reduce_type not in _REDUCTIONS:
        raise ValueError(
            f"reduce_type must be one of {', '.join(_REDUCTIONS)}, not {reduce_type!r}"
        )
    total = functools.reduce(_REDUCTIONS[reduce_type], tensors)
    return total if scale == 1 else (total * scale).to(total.dtype)


def _piece(tensor: torch.Tensor, count: int, index: int, dim: int) -> torch.Tensor:
    if tensor.shape[dim] % count:
        raise ValueError(f"{count} replicas cannot share dimension {dim} of {list(tensor.shape)}")
    return tensor.tensor_split(count, dim)[index]


def all_reduce(
    replicas: Replicas,
    reduce_type: str,
    inputs: Any,
    scale: float = 1.0,
    groups: _Groups = None,
    pin_layout: bool = True,
) -> Any:
    def combine(tensors: Sequence[torch.Tensor], _: int) -> torch.Tensor:
        return _reduced(reduce_type, tensors, scale)

    output = None if isinstance(inputs, torch.Tensor) else inputs
    return _collect(replicas, f"all_reduce({reduce_type})", inputs, groups, combine, output)


def all_gather(
    replicas: Replicas,
    value: Any,
    dim: int = 0,
    groups: _Groups = None,
    output: Any = None,
    *_: Any,
    **__: Any,
) -> Any:
    def combine(tensors: Sequence[torch.Tensor], _: int) -> torch.Tensor:
        return torch.cat(torch.atleast_1d(tensors), dim)

    return _collect(replicas, "all_gather", value, groups, combine, output)


def reduce_scatter(
    replicas: Replicas,
    reduce_type: str,
    input: Any,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: _Groups = None,
    output: Any = None,
    *_: Any,
    **__: Any,
) -> Any:
    def combine(tensors: Sequence[torch.Tensor], index: int) -> torch.Tensor:
        _check_count("shard_count", shard_count, tensors)
        pieces = [_piece(tensor, shard_count, index, scatter_dim) for tensor in tensors]
        return _reduced(reduce_type, pieces, scale)

    return _collect(replicas, f"reduce_scatter({reduce_type})", input, groups, combine, output)


def all_to_all(
    replicas: Replicas,
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: _Groups = None,
    pin_layout: bool = True,
) -> Any:
    def combine(tensors: Sequence[torch.Tensor], index: int) -> torch.Tensor:
        _check_count("split_count", split_count, tensors)
        pieces = [_piece(tensor, split_count, index, split_dimension) for tensor in tensors]
        return torch.cat(pieces, concat_dimension)

    return _collect(replicas, "all_to_all", value, groups, combine)


def collective_permute(
    replicas: Replicas, value: torch.Tensor, pairs: Sequence[Sequence[int]]
) -> Any:
    members = sorted({rank for pair in pairs for rank in pair})
    sources = {members.index(target): members.index(source) for source, target in pairs}
    if value.device.index not in members:
        return torch.zeros_like(value)

    def combine(tensors: Sequence[torch.Tensor], index: int) -> torch.Tensor:
        return tensors[sources[index]] if index in sources else torch.zeros_like(tensors[index])

    return _collect(replicas, "collective_permute", value, [members], combine)


def _check_count(name: str, count: int, group: Sequence[torch.Tensor]) -> None:
    if count != len(group):
        raise ValueError(f"{name} is {count}, but the group has {len(group)} replicas")


def send(*_: Any, **__: Any) -> None:
    _xla_replay.raise_unsupported(
        "torch-xla's send and recv are not emulated", "use collective_permute"
    )


BY_NAME: dict[str, Callable[..., Any]] = {"recv": send} | {
    each.__name__: each
    for each in (all_reduce, all_gather, reduce_scatter, all_to_all, collective_permute, send)
}


def functional_ops(replicas: Replicas) -> dict[str, Callable[..., Any]]:
    """Those of `_c10d_functional`, which torch-xla runs over all replicas whatever the group."""
    count = replicas.count
    return {
        "all_reduce": lambda x, op, _: all_reduce(replicas, op, x),
        "all_gather_into_tensor": lambda x, *_: all_gather(replicas, x),
        "reduce_scatter_tensor": lambda x, op, *_: reduce_scatter(replicas, op, x, 1, 0, count),
        "all_to_all_single": lambda x, *_: all_to_all(replicas, x, 0, 0, count),
    }
