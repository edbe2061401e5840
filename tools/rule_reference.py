"""Rewrites the list of rules at the end of a page: python tools/rule_reference.py docs/rules.md"""

import re
import sys
from pathlib import Path

from smalti import _native

HEADING = "## The rules\n"


def where(rule: _native.Rule) -> str:
    if rule.is_for_sparse_core:
        return "on a SparseCore"
    is_general = len(rule.chips) == len(_native.chips())
    return "on every chip" if is_general else f"on {', '.join(rule.chips)}"


def with_variables(text: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda fact: fact[1].upper(), text)


def section(rule: _native.Rule) -> str:
    confidence = "Certain" if rule.is_certain else "Probable"
    seen = f" Last seen with libtpu {rule.last_libtpu}." if rule.last_libtpu else ""
    message = f"`{with_variables(rule.message)}`" if rule.message else "nobody has quoted it"
    return (
        f"\n### {rule.name}\n\n{confidence}, {where(rule)}. {rule.condition}\n\n"
        f"- Message: {message}\n"
        f"- Remedy: {with_variables(rule.remedy).replace('UNITs', 'UNITS')}.\n"
        f"- Evidence: {rule.evidence}.{seen}\n"
    )


if __name__ == "__main__":
    page = Path(sys.argv[1])
    introduction = page.read_text(encoding="utf-8").partition(HEADING)[0]
    note = "\n`tools/rule_reference.py` writes this part from the table in `dialect/rules/`.\n"
    rules = "".join(map(section, _native.rules()))
    page.write_text(introduction + HEADING + note + rules, encoding="utf-8")
