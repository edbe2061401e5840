"""Tables for a notebook."""

import html
from collections.abc import Sequence


def render(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """The first row is the heading. A cell of several lines keeps its layout."""

    def cell(tag: str, text: str) -> str:
        escaped = html.escape(text)
        inner = f"<pre>{escaped}</pre>" if "\n" in text else escaped
        return f'<{tag} style="text-align: left; vertical-align: top">{inner}</{tag}>'

    lines = ("".join(cell("td" if i else "th", text) for text in row) for i, row in enumerate(rows))
    title = f"<caption>{html.escape(caption)}</caption>" * bool(caption)
    return f"<table>{title}{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
