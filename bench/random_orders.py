"""Compares the default run with an exhaustive search of the orders of random protocols.

    python bench/random_orders.py [--programs 2000] [--first 0]

Exits with 1 if under 99% of the racy ones are found, or if a safe one has any finding.
"""

import argparse
import collections
import contextlib
import sys
from pathlib import Path

import smalti
from smalti._base.options import Options
from smalti._session import session


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    args = parser.parse_args()
    session.start(Options().updated(tpu="v6e", devices=6), report_at_exit=False)
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
    import jax

    import random_protocols

    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for seed in range(args.first, args.first + args.programs):
        protocol = random_protocols.generate(seed)
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.device_get(random_protocols.run(protocol))
        verdict, outcome = random_protocols.verdict(protocol), outcome_of(smalti.findings())
        counts[verdict, outcome] += 1
        if (verdict == "racy" and "error" not in outcome) or (
            verdict == "safe" and outcome != "silent"
        ):
            print(f"seed {seed} is {verdict}: {outcome}", flush=True)
        session.forget()
    for (verdict, outcome), count in sorted(counts.items()):
        print(f"{verdict:11} {outcome:24} {count:5}")
    racy = {outcome: count for (verdict, outcome), count in counts.items() if verdict == "racy"}
    found = sum(count for outcome, count in racy.items() if "error" in outcome)
    is_accused = any(verdict == "safe" and outcome != "silent" for verdict, outcome in counts)
    return int(found < 0.99 * sum(racy.values()) or is_accused)


def outcome_of(findings: list[smalti.Finding]) -> str:
    errors = [each for each in findings if (each.kind, each.severity) == ("race", "error")]
    if not errors:
        return ", ".join(sorted({f"other: {each.kind}" for each in findings})) or "silent"
    return "error, by the search" if "if the wrong" in errors[0].message else "error, in the run"


if __name__ == "__main__":
    sys.exit(main())
