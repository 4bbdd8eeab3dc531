"""The rows of a scan or a query."""

from __future__ import annotations

import html
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from . import _ringscan
from ._errors import make
from ._imports import require

_SHOWN_ROWS = 20
_HTML_CHARACTERS_MAX = 200


class Result:
    """Rows that have not been read yet, for anything that takes an Arrow PyCapsule stream.

    Each consumer gets all the rows, from the same version of the files, which stay open until this is dropped.
    """

    def __init__(self, rows: _ringscan.Rows, working: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._rows = rows
        self._working = working

    @property
    def schema(self) -> Any:
        """The names and types of the columns, as a `pyarrow.Schema`."""
        return require("pyarrow", "schema").schema(self)

    def to_arrow(self) -> Any:
        """All the rows, as a `pyarrow.Table`."""
        return require("pyarrow", "to_arrow()").table(self._collected())

    def to_pandas(self) -> Any:
        """All the rows, as a `pandas.DataFrame`."""
        require("pandas", "to_pandas()")
        return require("pyarrow", "to_pandas()").table(self._collected()).to_pandas()

    def to_polars(self) -> Any:
        """All the rows, as a `polars.DataFrame`."""
        return require("polars", "to_polars()").DataFrame(self._collected())

    def fetchall(self) -> list[tuple[Any, ...]]:
        """All the rows, as tuples of Python's own values."""
        with self._working():
            return self._rows.tuples()

    def show(self, rows: int = _SHOWN_ROWS, width: int | None = None) -> None:
        """Prints the first rows. `width` is that of the terminal by default, and 0 is no limit."""
        if rows < 0 or (width or 0) < 0:
            raise make("InvalidArgument", "rows and width must not be negative")
        print(self._text(rows, width))

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        with self._working():
            return self._rows.stream()

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a result cannot be pickled; pickle its engine, or its rows as a pyarrow.table")

    def __repr__(self) -> str:
        """It runs nothing, since debuggers and tracebacks call it."""
        return f"ringscan.Result({', '.join(f'{name!r}: {kind}' for name, kind in self._rows.columns())})"

    def __str__(self) -> str:
        return self._text(_SHOWN_ROWS, None)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        with self._working():
            shown = self._rows.cells(_SHOWN_ROWS)
        if shown is None:
            return f"<pre>{html.escape(str(self))}</pre>"
        (header, *rows), has_more = shown
        head, body = _html_row("th", header), "".join(_html_row("td", row) for row in rows)
        note = f"<p>{_note(len(rows))}</p>" if has_more else ""
        # The classes keep a notebook from typesetting what stands between two dollar signs.
        table = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{table}<thead>{head}</thead><tbody>{body}</tbody></table>{note}"

    def _text(self, rows: int, width: int | None) -> str:
        width = shutil.get_terminal_size((120, 24)).columns if width is None else width
        with self._working():
            text, has_more = self._rows.text(rows, width or None)
        if not self._rows.columns():
            return "(no columns)"
        return f"{text}\n{_note(rows)}" if has_more else text

    def _collected(self) -> Result:
        with self._working():
            return Result(self._rows.collect())


def _note(rows: int) -> str:
    return f"the first {rows} rows; there are more"


def _html_row(tag: str, cells: list[str]) -> str:
    texts = (cell if len(cell) <= _HTML_CHARACTERS_MAX else cell[:_HTML_CHARACTERS_MAX] + "…" for cell in cells)
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"
