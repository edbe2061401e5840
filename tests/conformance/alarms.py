"""Asks the rules and memory limits about the kernels that `sample.py --kernels FOLDER` has saved.

    python tests/conformance/alarms.py FOLDER...

Prints each finding's test, and for each folder how many kernels had an error, or only warnings.
"""

import collections
import json
import sys
from pathlib import Path

from smalti import _native
from smalti._base import chips


def alarms_in(folder):
    """For each distinct kernel, the first test that lowered it and what the rules say."""
    rows = {}
    for row in map(json.loads, (folder / "index.jsonl").read_text().splitlines()):
        rows.setdefault(row["file"], row)
    for file, row in rows.items():
        source, chip = (folder / file).read_text(), chips.parse(row["tpu"])[0]
        fit = _native.memory_fit_of(file, source, file, chip, row["vmem"])
        yield row, [*_native.refusals_of(file, source, file, chip), *fit.of_buffers, *fit.of_values]


def main(folders):
    for folder in folders:
        counts, of_memory = collections.Counter(), 0
        for row, refusals in alarms_in(folder):
            errors = any(refusal.finding.is_error for refusal in refusals)
            counts["errors" if errors else "warnings" if refusals else "clean"] += 1
            of_memory += any(refusal.finding.kind == "memory-limit" for refusal in refusals)
            for refusal in refusals:
                found = refusal.finding
                at = "".join(f"{Path(x.file).name}:{x.line}" for x in found.labels[:1])
                test, problem = row["test"].rpartition("::")[2], found.message.split(": ", 1)[-1]
                print(
                    "E" if found.is_error else "W", refusal.rule, test, at, problem, row["file"][:8]
                )
        print(
            f"{folder.name}: {counts.total()} kernels, {counts['errors']} with errors, "
            f"{counts['warnings']} with only warnings; {of_memory} of these are about memory"
        )


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
