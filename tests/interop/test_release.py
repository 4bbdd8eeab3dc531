"""The Python package, and the defaults of the command, as version 0.1.0 had them. They may only grow."""

import inspect
import os
import pty
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import ringscan
from conftest import SAMPLE, run


class Engine:
    def __init__(
        self,
        memory: Any = None,
        *,
        query_memory: Any = None,
        io: Any = "auto",
        prefault: Any = False,
        strict: Any = False,
        stage_dir: Any = None,
        stage_limit: Any = None,
    ) -> None: ...
    def scan(self, path: Any, columns: Any = None, rows: Any = None) -> Any: ...
    def sql(self, query: Any) -> Any: ...
    def register(self, name: Any, path: Any, *, sorted_by: Any = (), index_dir: Any = None) -> Any: ...
    def table(self, path: Any, *, sorted_by: Any = (), index_dir: Any = None) -> Any: ...
    def stats(self) -> Any: ...


class Table:
    def scan(self, columns: Any = None, rows: Any = None) -> Any: ...
    def build_index(self) -> Any: ...
    def __datafusion_table_provider__(self, session: Any = None) -> Any: ...


class Result:
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...
    def __arrow_c_schema__(self) -> Any: ...


METHODS = [it for kind in (Engine, Table, Result) for it in vars(kind).values() if inspect.isfunction(it)]
COUNTS = """read_bytes cached_bytes shared_bytes copied_bytes decompressed_bytes morsels pruned_morsels
    dynamically_pruned_morsels filtered_morsels in_flight_reads budget_bytes resident_bytes cache_bytes held_bytes
    open_files"""


@pytest.mark.parametrize("released", METHODS, ids=lambda method: method.__qualname__)
def test_every_released_call_means_what_it_did(released: Callable[..., Any]) -> None:
    kind, method = released.__qualname__.split(".")
    before = inspect.signature(released).parameters
    now = inspect.signature(getattr(getattr(ringscan, kind), method)).parameters
    for position, (name, old) in enumerate(before.items()):
        assert old.default is old.empty or now[name].default == old.default, name
        if old.kind is old.KEYWORD_ONLY:
            assert now[name].kind in (old.KEYWORD_ONLY, old.POSITIONAL_OR_KEYWORD), name
        else:
            assert (list(now).index(name), now[name].kind) == (position, old.kind), name
    for name in now.keys() - before.keys():
        new = now[name]
        assert new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD), name


def test_the_names_the_results_and_the_figures_keep_their_types(tmp_path: Path) -> None:
    names = {"Engine", "InvalidArgumentError", "NotFoundError", "Result", "RingscanError", "Table", "__version__"}
    assert names <= set(ringscan.__all__) and isinstance(ringscan.__version__, str)
    engine = ringscan.Engine()
    tables = [engine.register("t", SAMPLE), engine.table(SAMPLE, index_dir=tmp_path)]
    results = [engine.scan(SAMPLE), engine.sql("SELECT 1"), tables[0].scan()]
    assert all(isinstance(table, ringscan.Table) for table in tables)
    assert all(isinstance(result, ringscan.Result) for result in results)
    assert [tables[1].build_index(), tables[1].build_index()] == [1, 0]
    types = dict.fromkeys(COUNTS.split(), int) | {
        "io_wait_seconds": float,
        "memory_wait_seconds": float,
        "io_backend": str,
        "io_fallback_reason": str | None,
        "buffered_reason": str | None,
        "huge_pages": bool,
    }
    stats = engine.stats()
    assert [name for name, kind in types.items() if not isinstance(stats[name], kind)] == []


def test_the_exceptions_keep_their_bases_and_kinds() -> None:
    engine = ringscan.Engine()
    failures: list[tuple[Callable[[], Any], type, type[Exception], str]] = [
        (lambda: engine.scan("no/such/file"), ringscan.NotFoundError, FileNotFoundError, "NotFound"),
        (lambda: engine.scan(SAMPLE, ["nope"]), ringscan.InvalidArgumentError, ValueError, "InvalidArgument"),
        (lambda: engine.sql("SELECT nope"), ringscan.RingscanError, Exception, "Query"),
    ]
    for call, ours, builtin, kind in failures:
        with pytest.raises(ringscan.RingscanError) as caught:
            call()
        assert isinstance(caught.value, ours) and isinstance(caught.value, builtin) and caught.value.kind == kind


def test_the_default_budget_is_a_quarter_everywhere() -> None:
    quarter = ringscan.Engine("25%").stats()["budget_bytes"]
    assert ringscan.Engine().stats()["budget_bytes"] == quarter
    reports = [run("sql", "SELECT 1", "--stats", *flags).stderr for flags in ([], ["--memory", quarter])]
    default, given = (report.splitlines()[-1].split(b" of ")[1] for report in reports)
    assert default == given


def test_the_shell_keeps_its_history_under_xdg_state_home(tmp_path: Path) -> None:
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"SELECT 41 + 1;\n.quit\n")
    run("sql", stdin=terminal, env=os.environ | {"XDG_STATE_HOME": str(tmp_path), "TERM": "dumb"})
    os.close(keyboard)
    os.close(terminal)
    assert "SELECT 41 + 1;" in (tmp_path / "ringscan/history").read_text()
