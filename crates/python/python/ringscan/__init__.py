"""Scans large Arrow IPC files from local disks with io_uring, O_DIRECT and a cache of its own.

>>> import pyarrow, ringscan
>>> engine = ringscan.Engine(memory="256MiB")
>>> pyarrow.table(engine.scan("samples/events.arrow", columns=["country"], rows=range(10))).num_rows
10
"""

from __future__ import annotations

import glob
import json
import os
import threading
from collections.abc import Iterable
from typing import Any, Literal, NoReturn

from . import _ringscan
from ._errors import InvalidArgumentError, NotFoundError, RingscanError, make
from ._ringscan import __version__

__all__ = [
    "Engine",
    "InvalidArgumentError",
    "NotFoundError",
    "Result",
    "RingscanError",
    "Table",
    "__version__",
    "register_functions",
]

_Path = str | os.PathLike[str]
_Source = _Path | Iterable[_Path]
_Rows = range | slice | tuple[int | None, int | None]
_Order = str | Iterable[str | tuple[str, Literal["ascending", "descending"]]]
_Definition = tuple[str | list[str], list[tuple[str, bool]], str | None]

_ROWS_MAX = 2**64 - 1
_DIRECTIONS = ("ascending", "descending")
# By process, since a fork may copy a lock that is held.
_STARTING: dict[int, threading.RLock] = {}


class Engine:
    """A memory budget, a cache and an I/O scheduler, shared by any number of threads.

    `memory` is the budget, cache included: bytes, or text such as "8GiB" or "25%". `query_memory` limits sorts,
    joins and aggregates. `prefault` pays for all the memory now, as a service would. `strict` refuses to go
    without io_uring, O_DIRECT or huge pages. Objects at s3://, gs:// and az:// URLs are copied to `stage_dir`,
    which holds at most `stage_limit`.

    In a forked child, or after pickling, it is a new engine with the same settings and registered tables.
    Views and tables that SQL has created are not carried over.
    """

    def __init__(
        self,
        memory: str | int | None = None,
        *,
        query_memory: str | int | None = None,
        io: Literal["auto", "uring", "pread"] = "auto",
        prefault: bool = False,
        strict: bool = False,
        stage_dir: _Path | None = None,
        stage_limit: str | int | None = None,
    ) -> None:
        stage = (None if stage_dir is None else _absolute(stage_dir), _size(stage_limit))
        self._settings = (_size(memory), _size(query_memory), io, prefault, strict, stage)
        self._registered: dict[str, _Definition] = {}
        self._set_statements: list[str] = []
        self._started: tuple[int, _ringscan.Engine] | None = (os.getpid(), _ringscan.Engine(*self._settings))

    def scan(self, path: _Source, columns: Iterable[str | int] | None = None, rows: _Rows | None = None) -> Result:
        """Some columns and rows of a file, a folder, a glob or a list of files, in file order."""
        return self.table(path).scan(columns, rows)

    def sql(self, query: str) -> Result:
        """Plans one statement over the registered tables, or over `FROM 'path'`."""
        native = self._native()
        rows, is_setting = native.sql(query)
        if is_setting:
            self._set_statements = [*(earlier for earlier in self._set_statements if earlier != query), query]
        elif not rows.columns():
            for name in [name for name in list(self._registered) if not native.is_registered(name)]:
                self._registered.pop(name, None)
        return Result(rows)

    def register(self, name: str, path: _Source, *, sorted_by: _Order = (), index_dir: _Path | None = None) -> Table:
        """Gives a table a name in SQL. Each query sees its files as they are then."""
        table = self.table(path, sorted_by=sorted_by, index_dir=index_dir)
        native = table._native()
        native.check()
        self._native().register(name, native)
        self._registered[name] = table._definition
        return table

    def table(self, path: _Source, *, sorted_by: _Order = (), index_dir: _Path | None = None) -> Table:
        """A table with no name. `sorted_by` declares its order, and `index_dir` holds its indexes and copies."""
        paths = _anchored(path) if isinstance(path, str | bytes | os.PathLike) else [_absolute(one) for one in path]
        return Table(self, (paths, _sort_keys(sorted_by), None if index_dir is None else _absolute(index_dir)))

    def stats(self) -> dict[str, Any]:
        """What has been read, cached and skipped so far, and which I/O path is in use."""
        stats: dict[str, Any] = json.loads(self._native().stats())
        return stats

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_started": None, "_registered": dict(self._registered)}

    def _native(self) -> _ringscan.Engine:
        # Another engine may hold the lock for as long as it takes to fault its memory in.
        if (started := self._started) is not None and started[0] == os.getpid():
            return started[1]
        with _STARTING.setdefault(os.getpid(), threading.RLock()):
            if self._started is None or self._started[0] != os.getpid():
                native = _ringscan.Engine(*self._settings)
                for name, definition in self._registered.items():
                    native.register(name, native.table(*definition))
                for statement in self._set_statements:
                    native.sql(statement)
                self._started = (os.getpid(), native)
            return self._started[1]


class Table:
    """Arrow files that are read as one. DataFusion's `SessionContext.register_table` takes it."""

    def __init__(self, engine: Engine, definition: _Definition) -> None:
        self._engine = engine
        self._definition = definition

    def scan(self, columns: Iterable[str | int] | None = None, rows: _Rows | None = None) -> Result:
        """Some columns, by name or position, and some rows. The end of `rows` is exclusive, and is clamped."""
        picks: list[str | int] | None
        picks = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        if any(isinstance(pick, int) and pick < 0 for pick in picks or []):
            raise make("InvalidArgument", "a column's position must not be negative")
        return Result(_ringscan.scan(self._native(), picks, *_bounds(rows)))

    def build_index(self) -> int:
        """Stores zone maps for the files that are new or have changed, and returns how many those were."""
        return self._native().build_index()

    def pack(self, columns: Iterable[str] | None = None, *, disk_limit: str | int | None = None) -> int:
        """Stores packed copies and indexes for the files that are new or have changed, and returns how many those were.

        `columns` are added to those packed before. With `disk_limit`, only the newest files that fit it have copies.
        """
        names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        return self._native().pack(names, _size(disk_limit))

    def __datafusion_table_provider__(self, session: Any = None) -> object:
        _import_datafusion()
        codec = getattr(session, "__datafusion_logical_extension_codec__", lambda: session)()
        return self._native().provider(codec)

    def __repr__(self) -> str:
        return f"ringscan.Table({self._definition[0]!r})"

    def _native(self) -> _ringscan.Table:
        return self._engine._native().table(*self._definition)


class Result:
    """Rows that have not been read yet, for anything that takes an Arrow PyCapsule stream.

    Each consumer gets all the rows, from the same version of the files, which stay open until this is dropped.
    """

    def __init__(self, rows: _ringscan.Rows) -> None:
        self._rows = rows

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._rows.stream()

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a result cannot be pickled; pickle its engine, or its rows as a pyarrow.table")

    def __repr__(self) -> str:
        return f"ringscan.Result({', '.join(f'{name!r}: {kind}' for name, kind in self._rows.columns())})"


def _size(size: str | int | None) -> str | None:
    return None if size is None else str(size)


def _absolute(path: _Path) -> str:
    """So that a table outlives a change of the working folder. Links and `..` stay as they are."""
    text = os.fsdecode(path)
    if not text:
        raise make("InvalidArgument", "the path is empty")
    text = os.path.expanduser(text)
    return text if "://" in text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _anchored(path: _Path) -> str:
    """Likewise for what may be a glob, in which the working folder's name has to stand for itself."""
    text, whole = os.fsdecode(path), _absolute(path)
    if whole == os.path.expanduser(text) or os.path.lexists(whole):
        return whole
    return os.path.join(glob.escape(os.getcwd()), text)


def _sort_keys(order: _Order) -> list[tuple[str, bool]]:
    keys = [order] if isinstance(order, str) else list(order)
    if len(keys) == 2 and isinstance(keys[0], str) and keys[1] in _DIRECTIONS:
        return [(keys[0], keys[1] == "descending")]
    return [_sort_key(key) for key in keys]


def _sort_key(key: str | tuple[str, str]) -> tuple[str, bool]:
    name, direction = (key, "ascending") if isinstance(key, str) else key
    if direction not in _DIRECTIONS:
        raise make("InvalidArgument", f"a sort key is 'ascending' or 'descending', not {direction!r}")
    return name, direction == "descending"


def _bounds(rows: _Rows | None) -> tuple[int, int | None]:
    if rows is None:
        return 0, None
    if isinstance(rows, range | slice):
        if rows.step not in (None, 1):
            raise make("InvalidArgument", "rows must have a step of 1")
        rows = rows.start, rows.stop
    if not isinstance(rows, tuple | list) or len(rows) != 2:
        raise TypeError("rows must be a range, a slice or a pair (start, end)")
    start, end = rows
    if min(start or 0, end or 0) < 0:
        raise make("InvalidArgument", "rows are counted from 0, and must not be negative")
    return min(start or 0, _ROWS_MAX), None if end is None else min(end, _ROWS_MAX)


def register_functions(context: Any) -> None:
    """Adds `window_funnel` and Ringscan's other SQL functions to a `datafusion.SessionContext`.

    `Engine.sql` has them already. The JSON functions are not among those that are added.
    """
    datafusion = _import_datafusion()
    for capsule in _ringscan.scalar_functions():
        context.register_udf(datafusion.udf(capsule))
    for capsule in _ringscan.aggregate_functions():
        context.register_udaf(datafusion.udaf(capsule))


def _import_datafusion() -> Any:
    """What is passed to it has a layout that is fixed only within a major version."""
    import datafusion

    ours, theirs = (version.split(".")[0] for version in (_ringscan.DATAFUSION_VERSION, datafusion.__version__))
    if ours != theirs:
        message = f"this Ringscan works with datafusion {ours}, and {theirs} is installed; "
        raise make("Setup", message + f"run pip install 'datafusion=={ours}.*'")
    return datafusion
