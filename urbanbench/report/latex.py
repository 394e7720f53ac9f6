"""A report as a whole LaTeX document, whose tables can also be copied out one by one."""

import re
from collections.abc import Iterable

from urbanbench.report.document import Block, Bullets, Heading, Paragraph, Table

PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,booktabs,graphicx}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\begin{document}"""
ROWS_PER_PAGE = 45
COMMANDS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# What pdfLaTeX can set in T1. Any other character is spelt as its code point, where it would stop the compiler.
UNSETTABLE = re.compile(r"[^ -~¡-¬®-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž–—†‡]")  # noqa: RUF001


def escape(text: str) -> str:
    text = UNSETTABLE.sub(lambda found: f"(U+{ord(found[0]):04X})", " ".join(text.split()))
    text = re.sub(r"[\\~^&%$#_{}]", lambda found: COMMANDS.get(found[0], f"\\{found[0]}"), text)
    # Braces part ligatures such as -- and <<, and keep a row's end from reading [ or * as its own.
    return re.sub(r"[\[\]*`]|([-<>,'])(?=\1)", r"{\g<0>}", text)


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join([PREAMBLE, *map(_block, blocks), r"\end{document}"]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(level, text):
            return rf"\{'sub' * max(level - 2, 0)}section*{{{escape(text)}}}"
        case Paragraph(text, lead):
            return (rf"\textbf{{{escape(lead)}}} " if lead else "") + escape(text)
        case Bullets(items):
            return "\n".join([r"\begin{itemize}", *(rf"\item {escape(item)}" for item in items), r"\end{itemize}"])
        case Table():
            return "\n\n".join(_table(block, start) for start in range(0, len(block.rows), ROWS_PER_PAGE))


def _table(table: Table, start: int) -> str:
    alignment = "l" * table.text_columns + "r" * (len(table.headers) - table.text_columns)
    shown = [table.headers, *table.rows[start : start + ROWS_PER_PAGE]]
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in shown)
    return "\n".join(
        [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
            r"\end{tabular}}",
        ]
    )
