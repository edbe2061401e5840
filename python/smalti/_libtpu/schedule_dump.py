"""Reads the cycles of each segment out of libtpu's schedule for a kernel.

The schedule is a list of bundles, one for each cycle. Its instructions carry the locations that
`_native.label_segments` gave their ops, but a few carry that of an address which they share with
another op. So majorities decide: first of each basic block, for its stretch of straight-line code
in the kernel, and then of each bundle, for its segment within that stretch.
"""

import collections
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

_BUNDLE = re.compile(r"^ *(?:0x[0-9a-f]+|0) +([A-Z]{2})?: *(>*) *\{", re.MULTILINE)
_LOCATION = re.compile(r'loc\("segment":(\d+):(\d+)')
_BRANCH = " = sbr.rel "
_DELAY_SLOTS = 4  # Bundles that still run after a branch.
_LEAST_LOCATED = 0.2  # A block with a smaller share of located instructions is the pipeline's.


def flags(folder: str) -> str:
    """For LIBTPU_INIT_ARGS."""
    return (
        f"--xla_jf_dump_to={folder} --xla_jf_dump_llo_text=true "
        "--xla_jf_dump_llo_pass_label_regex=packed-bundles-post-ra "
        "--xla_mosaic_enable_llo_source_annotations=true"
    )


def take(folder: str, kernel: str) -> list[int]:
    """As `cycles`, for the call of that name; empty if there is no schedule. Empties the folder."""
    found: list[int] = []
    for file in Path(folder).iterdir():
        if re.search(rf"-{kernel}(\.\d+)?-\d+-packed-bundles", file.name):
            found = cycles(file.read_text(errors="replace"))
        if file.is_file():
            file.unlink()
    return found


@dataclasses.dataclass
class _BasicBlock:
    # For each bundle, the segment and stretch of each instruction that names them.
    bundles: list[list[tuple[str, str]]] = dataclasses.field(default_factory=list)
    instructions: int = 0
    is_in_loop: bool = False

    def stretch(self) -> str | None:
        votes = collections.Counter(stretch for bundle in self.bundles for _, stretch in bundle)
        return (
            max(votes, key=votes.__getitem__)
            if votes.total() > _LEAST_LOCATED * self.instructions
            else None
        )


def _blocks(text: str) -> Iterator[_BasicBlock]:
    block, left_after_branch = _BasicBlock(), -1
    parts = _BUNDLE.split(text)
    for label, depth, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if label or left_after_branch == 0:
            yield block
            block, left_after_branch = _BasicBlock(is_in_loop=block.is_in_loop), -1
        left_after_branch = _DELAY_SLOTS if _BRANCH in body else left_after_branch - 1
        if not body.startswith("}"):
            block.is_in_loop = bool(depth)
            block.instructions += body.count(";;") + 1
        block.bundles.append(_LOCATION.findall(body))
    yield block


def cycles(text: str) -> list[int]:
    """The cycles of overhead for a call, and for a grid step, and then those of each segment."""
    has_grid_loop = "iteration index" in text
    blocks = [
        (b, b.stretch() if b.is_in_loop or not has_grid_loop else None) for b in _blocks(text)
    ]
    last_of_body = max((i for i, (_, stretch) in enumerate(blocks) if stretch), default=-1)
    totals = collections.Counter({0: 0, 1: 0})
    index = None  # A segment's line counts from 1, and its index in the result from 2.
    for i, (block, stretch) in enumerate(blocks):
        if stretch is None:
            pipeline = int(block.is_in_loop)
            totals[index if index and i < last_of_body else pipeline] += len(block.bundles)
            continue
        voters = [[line for line, its in bundle if its == stretch] for bundle in block.bundles]
        index = int(next(filter(None, voters))[0]) + 1
        for lines in voters:
            index = int(max(lines, key=lines.count)) + 1 if lines else index
            totals[index] += 1
    return [totals[index] for index in range(max(totals) + 1)]
