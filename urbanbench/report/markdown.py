"""A report as Markdown that also reads well in a terminal."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from urbanbench.report.document import Block, Bullets, Heading, Paragraph, Table


def escape(text: str) -> str:
    """Users' text stays text: no markup, and no way out of a table's cell."""
    # An underscore between two letters or digits is no markup.
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int) -> str:
    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment if rows else None)


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"{'#' * level} {escape(text)}"
        case Paragraph(text, lead):
            return (f"**{escape(lead)}** " if lead else "") + escape(text)
        case Bullets(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Table(headers, rows, text_columns):
            return table([*map(escape, headers)], [[*map(escape, row)] for row in rows], text_columns)
