"""Sentences and tables that print as aligned text, and show as HTML in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

from convexml.notation.console import console_safe

Block = str | Sequence[Sequence[str]]
"""A sentence, or a table whose first row holds the headings."""


class Report(ABC):
    """Something that displays as a run of blocks."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """What to display, in order."""

    def __repr__(self) -> str:
        return "\n".join(map(_text, self.blocks()))

    def _repr_html_(self) -> str:
        return "\n".join(map(_html, self.blocks()))


def _text(block: Block) -> str:
    if isinstance(block, str):
        return console_safe(block)
    # Spelling a sign out changes its width, so that comes before the alignment.
    rows = [[console_safe(cell) for cell in row] for row in block]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{_inert(block)}</p>"
    head, body = _html_row(block[0], "th"), "".join(_html_row(row, "td") for row in block[1:])
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _html_row(row: Sequence[str], tag: str) -> str:
    cells = "".join(f'<{tag} style="text-align: left">{_inert(cell)}</{tag}>' for cell in row)
    return f"<tr>{cells}</tr>"


def _inert(text: str) -> str:
    """A notebook sets $...$ as mathematics, unless each sign is in an element of its own."""
    return escape(text).replace("$", "<span>$</span>")
