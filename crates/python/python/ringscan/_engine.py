"""The engine, and the tables that have names in it."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

from . import _parameters, _progress, _ringscan
from ._definition import Definition, Files, Options, Order, Path, Source, absolute, define, size, upgraded
from ._errors import make, warn
from ._result import Result
from ._table import Rows, Table

if TYPE_CHECKING:
    from typing_extensions import Unpack

# By process, since a fork may copy a lock that is held.
_STARTING: dict[int, threading.RLock] = {}


class Engine:
    """A memory budget, a cache and an I/O scheduler, shared by any number of threads.

    `memory` is the budget, cache included: bytes, or text such as "8GiB" or "25%". `query_memory` limits sorts,
    joins and aggregates. `prefault` pays for all the memory now, as a service would. `strict` refuses to go
    without io_uring, O_DIRECT or huge pages. Objects at s3://, gs:// and az:// URLs are copied to `stage_dir`,
    which holds at most `stage_limit`. With `progress`, which can be set later too, long work shows a line on stderr.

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
        stage_dir: Path | None = None,
        stage_limit: str | int | None = None,
        progress: bool = False,
    ) -> None:
        stage = (None if stage_dir is None else absolute(stage_dir), size(stage_limit))
        self.progress = progress
        self._settings = (size(memory), size(query_memory), io, prefault, strict, stage)
        self._registered: dict[str, Definition] = {}
        self._set_statements: list[str] = []
        self._started: tuple[int, _ringscan.Engine] | None = (os.getpid(), _ringscan.Engine(*self._settings))

    def scan(
        self,
        path: Source,
        columns: Iterable[str | int] | None = None,
        rows: Rows | None = None,
        *,
        filter: str | None = None,
    ) -> Result:
        """Some columns and rows of a file, a folder, a glob or a list of files, in file order. See `Table.scan`."""
        return self.table(path).scan(columns, rows, filter=filter)

    def sql(self, query: str, params: _parameters.Parameters | None = None) -> Result:
        """Runs statements over the registered tables, or over `FROM 'path'`, and gives the result of the last.

        `params` is a list with a value for each `?`, or a dict with one for each `$name`.
        """
        statements, names = _ringscan.Engine.split(query)
        if not statements:
            raise make("InvalidArgument", "the query has no statement")
        values = _parameters.bind(names, params)
        with self._working():
            for statement in statements[:-1]:
                for _ in self._run(statement, values).batches():
                    pass
            return Result(self._run(statements[-1], values), self._working)

    def register(
        self,
        name: str,
        path: Source | Table,
        *,
        sorted_by: Order = (),
        index_dir: Path | None = None,
        **options: Unpack[Options],
    ) -> Table:
        """Gives a table a name in SQL. Each query sees its files as they are then.

        It takes what `table` does. Rows in memory are read now, with no copy where their library allows it.
        """
        table = self.table(path, sorted_by=sorted_by, index_dir=index_dir, **options)
        with self._working():
            native = table._native()
            if isinstance(native, _ringscan.Table):
                native.is_arrow()
        self._native().register(name, native)
        self._registered[name] = table._definition
        return table

    def unregister(self, name: str) -> None:
        """Takes away the table or view that has this name. Its files stay."""
        if not self._native().unregister(name):
            raise make("InvalidArgument", f"there is no table or view {name!r}")
        self._forget_dropped()

    def table(
        self, path: Source | Table, *, sorted_by: Order = (), index_dir: Path | None = None, **options: Unpack[Options]
    ) -> Table:
        """A table with no name: a file, a folder, a glob, a list of files, or anything with `__arrow_c_stream__`.

        `sorted_by` declares its order, and `index_dir` holds its indexes and copies. docs/python.md has the rest.
        """
        if isinstance(path, Table):
            if sorted_by or index_dir or options:
                raise make("InvalidArgument", "a table has its options already")
            return Table(self, path._definition)
        return Table(self, define(path, sorted_by, index_dir, options))

    def stats(self) -> dict[str, Any]:
        """What has been read, cached and skipped so far, and which I/O path is in use."""
        stats: dict[str, Any] = json.loads(self._native().stats())
        return stats

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_started": None, "_registered": dict(self._registered)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        registered = {name: upgraded(definition) for name, definition in state["_registered"].items()}
        self.__dict__ = {"progress": False} | state | {"_registered": registered}

    def _run(self, statement: str, values: list[tuple[str, object]]) -> _ringscan.Rows:
        rows, is_setting = self._native().sql(statement, values)
        if is_setting:
            self._set_statements = [*(earlier for earlier in self._set_statements if earlier != statement), statement]
        elif not rows.columns():
            self._forget_dropped()
        return rows

    def _forget_dropped(self) -> None:
        for name in [name for name in list(self._registered) if not self._native().is_registered(name)]:
            self._registered.pop(name, None)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Shows progress if that was asked for, and then any warnings about the files."""
        with _progress.shown(self.stats) if self.progress else nullcontext():
            yield
        for notice in self._native().take_notices():
            warn(notice)

    def _native(self) -> _ringscan.Engine:
        # Another engine may hold the lock for as long as it takes to fault its memory in.
        if (started := self._started) is not None and started[0] == os.getpid():
            return started[1]
        with _STARTING.setdefault(os.getpid(), threading.RLock()):
            if self._started is None or self._started[0] != os.getpid():
                native = _ringscan.Engine(*self._settings)
                for name, definition in self._registered.items():
                    native.register(
                        name, native.table(definition) if isinstance(definition, Files) else definition.frame
                    )
                for statement in self._set_statements:
                    native.sql(statement, [])
                self._started = (os.getpid(), native)
            return self._started[1]
