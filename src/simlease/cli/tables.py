"""Tables and lines for people: coloured at a terminal, plain columns anywhere else.

Every cell is made printable and handed to rich as `Text`, so none is read as markup.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from simlease.cli import output

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.segment import Segment
    from rich.table import Table

NOTE = "NOTE"
"""The heading of a column whose text explains itself."""

_GAP = 2
_INDENT = 4
_NARROWEST = 10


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
    headings: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    *,
    no_wrap: Sequence[int] = (0,),
    essential: int | None = None,
) -> None:
    """Empty columns are left out. Those in `no_wrap` stay on one line, for copying.

    With `essential`, columns that do not fit the terminal go on a line under each row. Text is
    wrapped to keep that many in the table.
    """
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

    shown = columns
    if essential is not None:
        shown = _fitting(headings, cells, columns, essential, no_wrap)
    rest = columns[len(shown) :]
    grid = Table(box=None, pad_edge=False, show_header=any(headings), header_style="bold dim")
    for n in shown:
        grid.add_column(headings[n], overflow="fold", no_wrap=n in no_wrap)
    for row in cells:
        grid.add_row(*(Text(*row[n]) for n in shown))
    if rest:
        _render(_with_details(grid, [[(headings[n], row[n].text) for n in rest] for row in cells]))
    else:
        _render(grid)


def _fitting(
    headings: Sequence[str],
    rows: list[list[Styled]],
    columns: list[int],
    essential: int,
    no_wrap: Sequence[int],
) -> list[int]:
    """The first few columns that fit the terminal. Text is wrapped only for an essential one."""
    from rich.cells import cell_len

    whole = least = -_GAP
    for count, n in enumerate(columns):
        width = max(len(headings[n]), *(cell_len(row[n].text) for row in rows))
        whole += width + _GAP
        least += (width if n in no_wrap else min(width, _NARROWEST)) + _GAP
        if count and (least if n < essential else whole) > _console().width:
            return columns[:count]
    return columns


def _with_details(grid: Table, details: list[list[tuple[str, str]]]) -> RenderableType:
    """Puts each row's (heading, text) pairs under it. rich has no cell that spans columns."""
    from rich.segment import SegmentLines
    from rich.style import Style

    # A row may take several lines, so each is marked with a style that has no appearance.
    for index, row in enumerate(grid.rows):
        row.style = Style(meta={"row": index})
    lines = []
    for number, group in itertools.groupby(_console().render_lines(grid, pad=False), _row_of):
        lines += [*group, *([] if number is None else _detail_lines(details[number]))]
    return SegmentLines(lines, new_lines=True)


def _row_of(segments: list[Segment]) -> int | None:
    """None for the headings."""
    style = segments[0].style
    return style.meta.get("row") if style else None


def _detail_lines(pairs: list[tuple[str, str]]) -> list[list[Segment]]:
    from rich.padding import Padding
    from rich.text import Text

    facts = [
        Text.assemble((f"{heading.lower()} ", "dim"), text)
        for heading, text in pairs
        if text and heading != NOTE
    ]
    lines: list[Text] = []
    for fact in facts:
        if lines and lines[-1].cell_len + _GAP + fact.cell_len <= _console().width - _INDENT:
            lines[-1].append(" " * _GAP).append(fact)
        else:
            lines.append(fact)
    lines += [Text(text) for heading, text in pairs if text and heading == NOTE]
    indented = (Padding(line, (0, 0, 0, _INDENT), expand=False) for line in lines)
    return [part for line in indented for part in _console().render_lines(line, pad=False)]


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
