"""A table, and the ways to read it without writing a query."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _ringscan
from ._definition import Definition, Files, size, upgraded
from ._errors import RingscanError, make, warn
from ._hints import quoted
from ._imports import import_datafusion, require
from ._result import Result

if TYPE_CHECKING:
    from ._engine import Engine

Rows = range | slice | tuple[int | None, int | None]

_ROWS_MAX = 2**64 - 1
_SQL_ROWS_MAX = 2**62


class Table:
    """Files that are read as one, or rows in memory. DataFusion's `register_table` takes a table of Arrow files."""

    def __init__(self, engine: Engine, definition: Definition) -> None:
        self._engine = engine
        self._definition = definition

    @property
    def schema(self) -> Any:
        """The names and types of the columns, as a `pyarrow.Schema`."""
        return self.scan().schema

    def scan(
        self, columns: Iterable[str | int] | None = None, rows: Rows | None = None, *, filter: str | None = None
    ) -> Result:
        """Some columns, by name or position, and some rows, in file order.

        The end of `rows` is exclusive, and is clamped. `filter` is a condition in SQL, such as "country = 'DE'", and
        keeps those of `rows` that pass it.
        """
        picks, (start, end) = _picks(columns), _bounds(rows)
        if filter is not None and not isinstance(filter, str):
            raise TypeError("filter must be a condition in SQL; lazy() and dataset() take Polars' and pyarrow's")
        with self._engine._working():
            native = self._native()
            if filter is None and isinstance(native, _ringscan.Table):
                try:
                    return Result(_ringscan.scan(native, picks, start, end), self._engine._working)
                except RingscanError as error:
                    if error.kind not in ("NotFound", "Unsupported", "Damaged", "Limit") or native.is_arrow():
                        raise
            select = "*" if picks is None else self._select_list(picks)
            return Result(self._query(select, filter, start, end), self._engine._working)

    def take(self, rows: Iterable[int], columns: Iterable[str | int] | None = None) -> Result:
        """Rows of Arrow files by their numbers, in the order asked. Only the sectors that hold them are read."""
        numbers = _row_numbers(rows)
        with self._engine._working():
            return Result(_ringscan.take(self._files("take"), numbers, _picks(columns)))

    def lazy(self) -> Any:
        """The table as a `polars.LazyFrame`. Its columns, filters and limits reach the scan."""
        require("polars", "lazy()")
        from ._polars import lazy_frame

        return lazy_frame(self)

    def dataset(self) -> Any:
        """The table as a `pyarrow.dataset.Dataset`, which DuckDB takes. Its columns and filters reach the scan."""
        require("pyarrow.dataset", "dataset()")
        from ._pyarrow import TableDataset

        return TableDataset(self)

    def build_index(self) -> int:
        """Stores zone maps for the files that are new or have changed, and returns how many those were."""
        with self._engine._working():
            return self._files("build_index").build_index()

    def pack(self, columns: Iterable[str] | None = None, *, disk_limit: str | int | None = None) -> int:
        """Stores packed copies and indexes for the files that are new or have changed, and returns how many those were.

        `columns` are added to those packed before. With `disk_limit`, only the newest files that fit it have copies.
        """
        names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        with self._engine._working():
            return self._files("pack").pack(names, size(disk_limit))

    def __datafusion_table_provider__(self, session: Any = None) -> object:
        import_datafusion()
        codec = getattr(session, "__datafusion_logical_extension_codec__", lambda: session)()
        return self._files("DataFusion").provider(codec)

    def __repr__(self) -> str:
        source = repr(self._definition.paths) if isinstance(self._definition, Files) else "rows in memory"
        return f"ringscan.Table({source})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_definition": upgraded(state["_definition"])}

    def _native(self) -> _ringscan.Table | _ringscan.Frame:
        definition = self._definition
        return self._engine._native().table(definition) if isinstance(definition, Files) else definition.frame

    def _files(self, user: str) -> _ringscan.Table:
        if not isinstance(native := self._native(), _ringscan.Table):
            raise make("Unsupported", f"{user} needs Arrow files, and these rows are in memory")
        return native

    def _query(self, select: str, condition: str | None, start: int = 0, end: int | None = None) -> _ringscan.Rows:
        """The rows from `start` to `end` that pass a condition, in file order."""
        start = min(start, _SQL_ROWS_MAX)
        if end is not None and end < start:
            raise make("InvalidArgument", f"the rows {start}..{end} end before they start")
        limit = "" if end is None else f" LIMIT {min(end, _SQL_ROWS_MAX) - start}"
        source = f"(SELECT * FROM t{limit} OFFSET {start}) t" if limit or start else "t"
        where = "" if condition is None else f" WHERE ({condition}\n)"
        return self._engine._native().query_of(self._native(), f"SELECT {select} FROM {source}{where}")

    def _select_list(self, picks: list[str | int]) -> str:
        names = [name for name, _ in self._query("*", None).columns()]

        def item(pick: str | int) -> str:
            if isinstance(pick, int):
                if pick >= len(names):
                    raise make("InvalidArgument", f"there is no column at position {pick}: the table has {len(names)}")
                return quoted(names[pick])
            if pick in names:
                return quoted(pick)
            if (path := pick.split("."))[0] not in names:
                raise make("InvalidArgument", f"there is no column {pick!r}; there are {', '.join(names)}")
            return f"t.{'.'.join(map(quoted, path))} AS {quoted(pick)}"

        return ", ".join(map(item, picks))


def _picks(columns: Iterable[str | int] | None) -> list[str | int] | None:
    picks: list[str | int] | None
    picks = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if any(isinstance(pick, int) and pick < 0 for pick in picks or []):
        raise make("InvalidArgument", "a column's position must not be negative")
    return picks


def _row_numbers(rows: Any) -> list[int]:
    plain = next((getattr(rows, name)() for name in ("tolist", "to_pylist", "to_list") if hasattr(rows, name)), rows)
    listed = list(plain) if isinstance(plain, Iterable) else None
    if listed is None or any(isinstance(row, bool) for row in listed):
        raise TypeError("rows must be a list of row numbers")
    numbers = list(map(operator.index, listed))
    if numbers and not 0 <= min(numbers) <= max(numbers) <= _ROWS_MAX:
        raise make("InvalidArgument", "rows are counted from 0, and must not be negative or past the last")
    return numbers


def _bounds(rows: Rows | None) -> tuple[int, int | None]:
    if rows is None:
        return 0, None
    if isinstance(rows, range | slice):
        if rows.step not in (None, 1):
            raise make("InvalidArgument", "rows must have a step of 1")
        rows = rows.start, rows.stop
    if not isinstance(rows, tuple | list) or len(rows) != 2:
        raise TypeError("rows must be a range, a slice or a pair (start, end); Table.take gives rows by number")
    start, end = rows
    if isinstance(rows, list):
        warn(f"rows={rows} is the range from {start} to {end}; Table.take gives rows by number, and a tuple a range")
    if min(start or 0, end or 0) < 0:
        raise make("InvalidArgument", "rows are counted from 0, and must not be negative")
    return min(start or 0, _ROWS_MAX), None if end is None else min(end, _ROWS_MAX)
