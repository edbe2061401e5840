"""The lines that brought a wrong element in, or kept a right one out."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from smalti._mismatch import layout, nodes
from smalti._mismatch.differences import Difference
from smalti._mismatch.kernel_graph import Access, KernelCall, Read, Undefined, Write
from smalti._mismatch.slicing import Indices, Line, Node, Slices, Step, path


class Clue(NamedTuple):
    line: Line
    text: str


def region_of(access: Access) -> str:
    region, buffer = access.region, access.buffer
    if region.pitch:
        return f"a bitcast of {buffer.name}"
    offsets = region.offsets_of(np.arange(region.size))
    offsets = offsets[offsets >= 0]
    shape = buffer.shape[buffer.has_slots :]
    return layout.box(buffer.name, offsets % math.prod(shape), shape) if len(offsets) else "nothing"


def point_of(access: Access) -> str:
    event = access.event
    parts = [
        f"grid point {event.grid_point}" * bool(event.grid_point),
        f"pipeline point {event.pipeline_point}" * bool(event.pipeline_point),
        f"device {event.device}" * (len(access.tape.call.arrays) > 1),
    ]
    return ", ".join(filter(None, parts))


def _interleaved(lists: Iterable[Iterable[Clue]]) -> Iterator[Clue]:
    return (clue for row in itertools.zip_longest(*lists) for clue in row if clue)


class _Route:
    """One element's way to the wrong result. Each method gives its clues, the likeliest first."""

    def __init__(
        self, steps: Iterable[Step], store: Write | None, wanted: Indices | None = None
    ) -> None:
        self.steps = list(steps)
        self.store = store
        self.wanted = wanted  # The elements that should have come instead.
        self.accesses = [each.node for each in self.steps if isinstance(each.node, Access)]

    def clue(self, node: Node, text: str) -> Iterator[Clue]:
        if isinstance(node, Access):
            is_same_call = self.store is not None and node.tape.call is self.store.tape.call
            if point_of(node) and not (
                self.store and is_same_call and point_of(node) == point_of(self.store)
            ):
                text += f", at {point_of(node)}"
            if not is_same_call:
                text += f", in kernel `{node.tape.call.name}`"
        if node.line:
            yield Clue(node.line, text)

    def _places(self) -> Iterator[tuple[Node, str]]:
        """The ops that chose where the element is from, or where it went."""
        for step, after in itertools.pairwise(self.steps):
            node, user = step.node, after.node
            if isinstance(node, nodes.Move) and node.name:
                yield node, f"this {node.name} moved it"
            if not isinstance(node, Access) or self._brings_the_wanted(node):
                continue
            is_part = node.region.size < math.prod(node.buffer.shape[node.buffer.has_slots :])
            if isinstance(node, Write):
                if node.is_store and is_part:
                    yield node, f"this store put it in {region_of(node)}"
            elif not (isinstance(user, Write) and not user.is_store):
                if is_part:
                    yield node, f"this load read {region_of(node)}"
            elif node.event.window >= 0 or user.is_of_pipeline():
                is_fetch = node.buffer.operand >= 0 and user.buffer.result < 0
                verb, side = ("fetched", node) if is_fetch else ("put it in", user)
                yield node, f"this index map {verb} {region_of(side)}"
            else:
                yield node, f"this DMA copied {region_of(node)} to {region_of(user)}"

    def _brings_the_wanted(self, access: Access) -> bool:
        """Then the mistake is later on the way."""
        if self.wanted is None or not len(self.wanted) or access is not self.accesses[0]:
            return False
        before = itertools.takewhile(lambda step: step.node is not access, self.steps)
        is_reshaped = len({(step.node.size, step.element) for step in before}) == 1
        has_names = any(
            getattr(each.node, "name", "") for each in self.steps if each.node.order < access.order
        )
        found = access.region.elements_at(self.wanted)[0]
        return (
            is_reshaped
            and not has_names
            and not access.region.pitch
            and len(found) == len(self.wanted)
        )

    def places(self) -> Iterator[Clue]:
        # Plain JAX before a kernel is less likely to be wrong than the kernel's own fetch.
        first = self.accesses[0].order if self.accesses else (0, 0)
        before, within = ([x for x in self._places() if (x[0].order < first) == y] for y in (1, 0))
        for node, text in (*within[:1], *before[:1], *within[1:], *before[1:]):
            yield from self.clue(node, text)

    def indices(self) -> Iterator[Clue]:
        accesses = (node for node, _ in self._places() if isinstance(node, Access))
        return _interleaved(_computing(each.flow.address_lines, "an index") for each in accesses)

    def masks(self, verb: str) -> Iterator[Clue]:
        found: list[tuple[bool, Node, str, Sequence[Line]]] = []
        for step, after in itertools.pairwise(self.steps):
            node, blocks = after.node, step.certainty < after.certainty
            if isinstance(node, nodes.Elementwise) and (mask := node.mask()):
                what = "select" if node.op.startswith("select") else "mask"
                found.append((blocks, node, f"this {what} {verb}", mask.lines))
            elif isinstance(node, Write) and isinstance(step.node, Write):
                text = f"this overwrote {region_of(step.node)} before anything read it"
                found.append((True, node, text, ()))
            elif isinstance(node, Write) and node.event.has_values:
                found.append((blocks, node, f"this store's mask {verb}", node.flow.address_lines))
        found.sort(key=lambda each: not each[0])
        for _, node, text, lines in found:
            yield from self.clue(node, text)
            yield from itertools.islice(
                _computing([x for x in lines if x != node.line], "its mask"), 1
            )
        yield from _interleaved(_computing(lines, "the mask") for *_, lines in found)

    def conditions(self) -> Iterator[Clue]:
        lines = dict.fromkeys(tuple(each.flow.guard_lines) for each in self.accesses)
        text = "this condition or loop decides which steps take part"
        return _interleaved([Clue(line, text) for line in dict.fromkeys(each)] for each in lines)

    def carried(self) -> Iterator[Clue]:
        """Whether a buffer kept it while another block of the result was finished."""
        for step, after in itertools.pairwise(self.steps):
            write, read = step.node, after.node
            if not (isinstance(write, Write) and isinstance(read, Read) and write.is_store):
                continue
            outputs = (
                each
                for each in self.accesses
                if isinstance(each, Write) and each.tape is read.tape and each.number > read.number
                if each.buffer.result >= 0 or (self.store and each.line == self.store.line)
            )
            if any(
                read.tape.run.writes_elsewhere(x.number, write.number, read.number) for x in outputs
            ):
                origin = f" from {point_of(write)}" * bool(point_of(write))
                name = read.buffer.name
                text = f"`{name}` carried it in{origin}, in another block; it was read here"
                yield from self.clue(read, text)
                yield from self.resets([read])
                return

    def resets(self, accesses: Sequence[Access] = ()) -> Iterator[Clue]:
        """The other stores to its buffers that run only at some steps."""
        own = [each.flow for each in self.accesses]
        buffers = {(x.tape.call, x.buffer.name): x for x in accesses or self.accesses}
        for (call, name), access in buffers.items():
            for flow in call.flows.values():
                guards = [line for line in flow.guard_lines if line not in access.flow.guard_lines]
                if flow.buffer == name and flow not in own and guards:
                    yield Clue(guards[0], f"this condition decides when `{name}` is reset")
                    yield from (Clue(line, f"this resets `{name}`") for line in flow.lines)
                    yield from _computing(guards[1:], "that condition")


def _computing(lines: Iterable[Line], what: str) -> Iterator[Clue]:
    return (Clue(line, f"this computes {what}") for line in dict.fromkeys(lines))


def _nearest(indices: Indices, target: int) -> int:
    return int(indices[np.abs(indices - target).argmin()])


def _clues(difference: Difference, slices: Slices, store: Write | None) -> Iterator[Clue]:
    node, extra, missing = difference.pair.ours.node, difference.extra, difference.missing
    if node is None or node not in slices:
        return

    dropped = missing[np.isin(missing, slices[node].indices)]
    is_unreached = len(dropped) < len(missing) or (difference.misses_some and not len(dropped))

    def route(element: int) -> _Route:
        return _Route(path(slices, node, element), store, missing if is_unreached else None)

    if is_unreached or difference.is_reordered:
        reached = difference.used if len(difference.used) else slices[node].indices
        near = route(int(extra[0]) if len(extra) else _nearest(reached, int(missing[:1].sum())))
        places = near.places()
        if len(extra) or difference.is_reordered:
            yield from itertools.chain(places, near.indices())
        else:  # Other steps should have brought the rest.
            yield from itertools.islice(places, 1)
            yield from _interleaved([near.conditions(), places, near.resets(), near.indices()])
        yield from near.masks("chose it")
    elif len(dropped):
        # The mask may be right, and the data in the wrong place.
        out = route(int(dropped[-1]))
        yield from _interleaved([out.masks("dropped it"), out.places(), out.resets()])
    else:
        let_in = route(int(extra[0]))
        yield from let_in.carried()
        masks = let_in.masks("let it through")
        yield from _interleaved([masks, let_in.resets(), let_in.places(), let_in.conditions()])


def for_differences(
    differences: Sequence[Difference], slices: Slices, store: Write | None
) -> Iterator[Clue]:
    return _interleaved(_distinct(_clues(each, slices, store)) for each in differences)


def _distinct(clues: Iterable[Clue]) -> Iterator[Clue]:
    seen: set[Line] = set()
    for clue in clues:
        if clue.line not in seen:
            seen.add(clue.line)
            yield clue


def for_nothing_used(slices: Slices, store: Write) -> Iterator[Clue]:
    """The stores that the value came from instead."""
    stores = [node for node in slices if isinstance(node, Write) and node.is_store]
    for each in sorted(stores, key=lambda node: node.order)[:1]:
        route = _Route(path(slices, each, int(slices[each].indices[0])), store)
        yield from route.clue(each, "the value starts from this store")
        yield from _interleaved([route.conditions(), route.places(), route.resets()])


def for_undefined(slices: Slices, store: Write | None) -> tuple[str, list[Clue]] | None:
    """The cause and its clues, if the result comes from memory that nothing has written."""
    for node, part in slices.items():
        if not (isinstance(node, Undefined) and (part.certainty == 1).any()):
            continue
        route = _Route(path(slices, node, int(part.indices[part.certainty.argmax()])), store)
        reader = route.steps[1].node
        if isinstance(reader, KernelCall):
            lines = [line for result, _, at in reader.index_maps if result >= 0 for line in at[:1]]
            clues = [Clue(line, "this index map never comes to that block") for line in lines]
            for flow in reader.flows.values():
                if flow.op.endswith("dma_start") and not lines:
                    clues += [Clue(line, "this DMA may have been meant to") for line in flow.lines]
            return f"no step of kernel `{reader.name}` wrote it", clues[::-1]
        assert isinstance(reader, Read)
        name, call = reader.buffer.name, reader.tape.call
        stores = [flow for flow in call.flows.values() if flow.buffer == name]
        clues = [
            *route.clue(reader, f"this read {region_of(reader)}"),
            *itertools.islice(route.masks("let it through"), 2),
            *route.resets([reader]),
            *(Clue(line, f"this stores to `{name}`") for flow in stores for line in flow.lines),
            *_interleaved([route.indices(), route.conditions(), route.masks("let it through")]),
        ]
        return f"it is from a part of `{name}` to which nothing had been stored", clues
    return None
