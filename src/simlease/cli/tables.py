"""Tables and lines for people: coloured at a terminal, plain columns anywhere else.

Every cell is made printable and handed to rich as `Text`, so none is read as markup.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from simlease.cli import output

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | Styled


def line(*cells: Cell) -> None:
    parts = [_clean(cell) for cell in cells]
    if not output.is_terminal(output.STDOUT):
        output.text("".join(part.text for part in parts))
        return
    from rich.text import Text

    _render(Text.assemble(*parts))


def table(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], *, no_wrap: Sequence[int] = (0,)
) -> None:
    """Empty columns are left out. Those in `no_wrap` stay on one line, for copying."""
    cells = [[_clean(cell) for cell in row] for row in rows]
    columns = [n for n in range(len(headings)) if any(row[n].text for row in cells)]
    if not output.is_terminal(output.STDOUT):
        texts = [list(headings), *([cell.text or "-" for cell in row] for row in cells)]
        widths = {n: max(len(row[n]) for row in texts) for n in columns}
        lines = ("  ".join(row[n].ljust(widths[n]) for n in columns).rstrip() for row in texts)
        output.text("\n".join(lines))
        return
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(headings), header_style="bold dim")
    for n in columns:
        grid.add_column(headings[n], overflow="fold", no_wrap=n in no_wrap)
    for row in cells:
        grid.add_row(*(Text(*row[n]) for n in columns))
    _render(grid)


def _clean(cell: Cell) -> Styled:
    text, style = cell if isinstance(cell, Styled) else (cell, "")
    return Styled(output.printable(text), style)


def _render(what: RenderableType) -> None:
    with _console().capture() as capture:
        _console().print(what)
    output.text(capture.get().removesuffix("\n"))


@functools.cache
def _console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)
