"""How often each line and branch of the kernels ran, and its LCOV file."""

import collections
import dataclasses
import itertools
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from smalti import _native
from smalti._base import outputs, wording

Stack = tuple[tuple[str, int, int], ...]  # Files, lines and columns, the innermost first.

# JAX's own branches, as in emit_pipeline, stand at the line that called it. They do not count.
_WRITES_A_BRANCH = re.compile(r"\b(when|cond|switch|scf\.if)\b")
_MOST_FILES_SHOWN = 20


class Block(NamedTuple):
    """See CountedBlock in interp/machine/program.h."""

    parent: int
    branch: Stack
    stacks: Sequence[Stack]


@dataclasses.dataclass
class Coverage:
    # By file and line. Unlike `+`, a Counter's `update` keeps counts of zero.
    lines: collections.Counter[tuple[str, int]] = dataclasses.field(
        default_factory=collections.Counter
    )
    # By file, line, column and side: 0 where the condition held.
    branches: collections.Counter[tuple[str, int, int, int]] = dataclasses.field(
        default_factory=collections.Counter
    )

    def merge(self, other: "Coverage") -> None:
        self.lines.update(other.lines)
        self.branches.update(other.branches)

    def add_kernel(self, blocks: Sequence[Block], counts: Mapping[int, int]) -> None:
        # A line that calls a loop's body or a branch counts only in its outermost block.
        enclosed: list[frozenset[tuple[tuple[str, int], ...]]] = []
        for number, block in enumerate(blocks):
            stacks = {tuple(frame[:2] for frame in stack) for stack in block.stacks}
            own = {stack[depth:] for stack in stacks for depth in range(len(stack))}
            outer = enclosed[block.parent] if block.parent >= 0 else frozenset()
            enclosed.append(outer | own)
            for stack in own - outer:
                self.lines[stack[0]] += counts[number]
            if block.branch and _WRITES_A_BRANCH.search(linecache.getline(*block.branch[0][:2])):
                self.branches[(*block.branch[0], 0)] += counts[number]
                self.branches[(*block.branch[0], 1)] += counts[block.parent] - counts[number]

    def _by_file(self) -> dict[str, "Coverage"]:
        """A source that is in no file, such as that of `python -c`, cannot be shown."""
        files: dict[str, Coverage] = collections.defaultdict(Coverage)
        for line, count in sorted(self.lines.items()):
            files[line[0]].lines[line] = count
        for branch, count in sorted(self.branches.items()):
            files[branch[0]].branches[branch] = count
        return {
            name: each
            for name, each in files.items()
            if name.isprintable() and Path(name).is_file()
        }

    def write(self, path: Path) -> None:
        rows = []
        for file, own in self._by_file().items():
            rows += ["TN:", f"SF:{file}"]
            for (_, line, column, side), count in own.branches.items():
                was_reached = count or own.branches[file, line, column, 1 - side]
                rows.append(f"BRDA:{line},{column},{side},{count if was_reached else '-'}")
            rows += [f"BRF:{len(own.branches)}", f"BRH:{len(+own.branches)}"]
            rows += (f"DA:{line},{count}" for (_, line), count in own.lines.items())
            rows += [f"LF:{len(own.lines)}", f"LH:{len(+own.lines)}", "end_of_record"]
        outputs.write_text(path, "".join(f"{row}\n" for row in rows))

    @classmethod
    def read(cls, path: Path) -> Self:
        """What `write` has written."""
        coverage, file = cls(), ""
        for row in path.read_text(encoding="utf-8").splitlines():
            tag, _, rest = row.partition(":")
            if tag == "SF":
                file = rest
            elif tag == "DA":
                line, count = map(int, rest.split(","))
                coverage.lines[file, line] = count
            elif tag == "BRDA":
                line, column, side, count = map(int, rest.replace("-", "0").split(","))
                coverage.branches[file, line, column, side] = count
        return coverage

    def summary(self) -> Iterator[str]:
        """A line of totals, and one for each file in which something never ran."""
        files = self._by_file()

        def share(counters: Sequence[collections.Counter[Any]]) -> str:
            return f"{sum(len(+each) for each in counters)} of {sum(map(len, counters))}"

        lines = share([each.lines for each in files.values()])
        branches = share([each.branches for each in files.values()])
        yield f"kernel coverage: {lines} lines and {branches} branches ran"
        gaps = [(file, gap) for file, own in files.items() if (gap := own._gaps())]
        for file, gap in gaps[:_MOST_FILES_SHOWN]:
            yield f"  {wording.printable(wording.file(file))}: {gap}"
        if len(gaps) > _MOST_FILES_SHOWN:
            yield f"  and {wording.count(len(gaps) - _MOST_FILES_SHOWN, 'more file')}"

    def _gaps(self) -> str:
        """For one file, in order."""
        runs = itertools.groupby(self.lines.items(), key=lambda item: item[1] > 0)
        missed = ([line for (_, line), _ in run] for ran, run in runs if not ran)
        parts = {"never ran": [f"{x[0]}-{x[-1]}" if len(x) > 1 else str(x[0]) for x in missed]}
        for side, verdict in enumerate(("never true", "never false")):
            parts[verdict] = [
                str(line)
                for (file, line, column, which), count in self.branches.items()
                if which == side and not count and self.branches[file, line, column, 1 - side]
            ]
        return "; ".join(
            f"{what}: {', '.join(dict.fromkeys(at))}" for what, at in parts.items() if at
        )


@dataclasses.dataclass
class Counts:
    """What a process has counted, by the kernels' digests. It is cheap to pass to a parent."""

    blocks: dict[str, Sequence[Block]] = dataclasses.field(default_factory=dict)
    runs: collections.defaultdict[str, collections.Counter[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(collections.Counter)
    )

    def merge(self, other: "Counts") -> None:
        self.blocks |= other.blocks
        for digest, counts in other.runs.items():
            self.runs[digest].update(counts)


_counts = Counts()


def add_kernel(digest: str, source: str, origin: str, chip: _native.Chip) -> None:
    """For each that is lowered, so that one that never runs is listed too."""
    _counts.blocks[digest] = [
        Block(*row) for row in _native.blocks_of(digest, source, origin, chip)
    ]


def add(counts: Counts) -> None:
    _counts.merge(counts)


def take() -> Counts:
    """This process's, which forgets them."""
    taken = Counts(_counts.blocks, _counts.runs)
    vars(_counts).update(vars(Counts()))
    for digest, counts in _native.take_block_counts().items():
        taken.runs[digest].update(dict(enumerate(counts)))
    return taken


def so_far() -> Coverage:
    add(take())
    coverage = Coverage()
    for digest, blocks in _counts.blocks.items():
        coverage.add_kernel(blocks, _counts.runs[digest])
    return coverage
