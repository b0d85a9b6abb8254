"""Tables for a terminal and for a notebook."""

from __future__ import annotations

from collections.abc import Sequence

CELL_CHARACTERS = 100

Cells = Sequence[Sequence[object]]


def as_text(caption: str, header: Sequence[str], rows: Cells) -> str:
    lines = [[_shown(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join([caption, *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)])


def as_html(caption: str, header: Sequence[str], rows: Cells) -> str:
    from html import escape

    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(_shown(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    # The classes keep a notebook from taking `$` for the start of a formula.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
        f"<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    )


def _shown(cell: object) -> str:
    text = "null" if cell is None else str(cell)
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text[:CELL_CHARACTERS])
    return shown + ("…" if len(text) > CELL_CHARACTERS else "")
