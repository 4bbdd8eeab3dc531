"""Statements that are very deep, tables that are very wide, and processes that are killed while they spill."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from conftest import BINARY, Service, eventually, output, table, write

Start = Callable[..., Service]

SMALL_STACKS = {"RUST_MIN_STACK": "262144"}
ROWS = 400_000
DEEP_FILTERS = {
    "or": (" OR ".join(f"a > {300_000 + n}" for n in range(400)), 99_999),
    "and": (" AND ".join(f"a % {1000 + n} < {1000 + n}" for n in range(400)) + " AND a < 7", 7),
    "sum": ("a" + " + a" * 300 + " < 301", 1),
    "in": (f"a IN ({', '.join(str(n * 3) for n in range(64))})", 64),
    "case": (f"CASE {' '.join(f'WHEN a = {n} THEN a >= {n}' for n in range(400))} ELSE a < 0 END", 400),
}

LIMITS = ["--memory", "64MiB", "--query-memory", "64MiB"]
# docs/operations.md has the formula. Each process is told to use two cores.
GROWTH_MIB_MAX = 64 + 64 + 64 + 2 * 8
TWO_CORES = "SET datafusion.execution.target_partitions = 2"
WIDE_QUERIES = [
    (1200, "SELECT * FROM t WHERE c1 > 5", 95),
    (300, "SELECT * FROM t WHERE c1 > 5 ORDER BY c2 LIMIT 1", 1),
]
WIDE_JOIN = (300, "SELECT * FROM t a JOIN t b ON a.c1 = b.c2 ORDER BY a.c3 LIMIT 2", 2)


def python(script: str, *arguments: object) -> str:
    result = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def peak_mib(process: int) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kib) / 1024


@pytest.fixture(scope="module")
def numbers(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("numbers") / "t.arrow"
    write(path, {"a": np.arange(ROWS), "b": np.ones(ROWS, np.int64)})
    return path


@pytest.mark.parametrize("shape", DEEP_FILTERS)
def test_a_deep_filter_is_answered_on_small_stacks(numbers: Path, shape: str) -> None:
    condition, rows = DEEP_FILTERS[shape]
    script = f"SELECT sum(b) AS n FROM '{numbers}' WHERE {condition}".encode()
    assert output("sql", "--format", "csv", input=script, env=os.environ | SMALL_STACKS) == b"n\n%d\n" % rows


def test_a_server_outlives_a_deep_filter_and_skips_by_it(numbers: Path, start: Start) -> None:
    server, (condition, rows) = start("serve", "--table", f"t={numbers}", environment=SMALL_STACKS), DEEP_FILTERS["or"]
    for _ in range(2):
        assert server.ask(f"SELECT sum(b) FROM t WHERE {condition}").column(0).to_pylist() == [rows]
    assert re.search(r"skipped_morsels_total\{[^}]*zone[^}]*\} [1-9]", server.get("/metrics"))


def test_python_drops_a_deep_plan_on_a_small_stack() -> None:
    script = """if True:
        import ringscan, threading
        engine = ringscan.Engine("16MiB")
        kept = [engine.sql("SELECT value" + " + value" * 300 + " AS n FROM range(3)")]
        kept.append(kept[0].__arrow_c_stream__())
        threading.stack_size(32 << 10)
        thread = threading.Thread(target=kept.clear)
        thread.start()
        thread.join()
        print(kept)"""
    assert python(script) == "[]\n"


def wide_table(folder: Path, columns: int) -> Path:
    return Path(write(folder / "wide.arrow", {f"c{n}": np.arange(100) + n for n in range(columns)}))


@pytest.mark.parametrize(("columns", "sql", "rows"), WIDE_QUERIES)
def test_a_wide_table_stays_within_the_commands_memory(tmp_path: Path, columns: int, sql: str, rows: int) -> None:
    flags = ["--table", f"t={wide_table(tmp_path, columns)}", "--format", "csv", *LIMITS]
    with subprocess.Popen([BINARY, "sql", *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:

        def peak_after(statement: str, lines: int) -> float:
            assert shell.stdin and shell.stdout
            print(f"{statement};", file=shell.stdin, flush=True)
            assert all(shell.stdout.readline() for _ in range(lines))
            return peak_mib(shell.pid)

        # The code of a debug build is not in the formula.
        before = peak_after(f"{TWO_CORES}; SELECT 1", 2)
        assert peak_after(sql, rows + 1) - before < GROWTH_MIB_MAX


@pytest.mark.parametrize(("columns", "sql", "rows"), WIDE_QUERIES)
def test_a_wide_table_stays_within_pythons_memory(tmp_path: Path, columns: int, sql: str, rows: int) -> None:
    script = f"""if True:
        import pyarrow, re, ringscan, sys
        peak = lambda: int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) // 1024
        engine = ringscan.Engine("64MiB", query_memory="64MiB")
        engine.register("t", sys.argv[1])
        engine.sql("{TWO_CORES}")
        before = peak()
        print(pyarrow.table(engine.sql(sys.argv[2])).num_rows, peak() - before)"""
    found_rows, growth_mib = map(int, python(script, wide_table(tmp_path, columns), sql).split())
    assert found_rows == rows and growth_mib < GROWTH_MIB_MAX


@pytest.mark.parametrize(("columns", "sql", "rows"), [*WIDE_QUERIES, WIDE_JOIN])
def test_a_wide_table_stays_within_a_servers_and_a_workers_memory(
    tmp_path: Path, start: Start, columns: int, sql: str, rows: int
) -> None:
    flags = ["--table", f"t={wide_table(tmp_path, columns)}", *LIMITS]
    server, worker = start("serve", *flags), start("worker", "--root", tmp_path, *LIMITS)
    for service, route in (server, ["--connect", server.url]), (worker, ["--workers", worker.url, *flags]):
        before = peak_mib(service.process.pid)
        assert table("sql", sql, *route).num_rows == rows
        assert peak_mib(service.process.pid) - before < GROWTH_MIB_MAX + 8 * len(os.sched_getaffinity(0))


@pytest.mark.parametrize("setting", ["", "SET datafusion.runtime.max_temp_directory_size = '9G';"])
def test_the_next_run_removes_the_spills_of_a_killed_process_only(tmp_path: Path, setting: str) -> None:
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    sort = f"SET datafusion.execution.target_partitions = 1; {setting} SELECT * FROM range(1500000) ORDER BY -value"
    command = [BINARY, "sql", sort, "--query-memory", "16MiB", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as sorter:
        # Nobody reads its rows, so it waits with its spills on disk.
        assert sorter.stdout and sorter.stdout.readline() == b"value\n"
        eventually(lambda: any(path.is_file() and path.stat().st_size for path in tmp_path.rglob("*")))
        spills = set(tmp_path.iterdir())
        output("sql", "SELECT 1", env=environment)
        assert set(tmp_path.iterdir()) == spills
        sorter.kill()
    output("sql", "SELECT 1", env=environment)
    assert list(tmp_path.iterdir()) == []


def test_a_join_whose_exchange_spills_does_not_hang():
    settings = {
        "execution.target_partitions": 2,
        "execution.batch_size": 1024,
        "optimizer.hash_join_single_partition_threshold": 0,
        "optimizer.hash_join_single_partition_threshold_rows": 0,
    }
    wide = "SELECT value % 3000 AS k, repeat('x', 1500) || value AS s FROM range(12000)"
    join = f"SELECT count(*), max(length(s)) FROM range(2000) a JOIN ({wide}) b ON a.value = b.k;"
    script = "".join(f"SET datafusion.{name} = {value};" for name, value in settings.items()) + join * 150
    assert output("sql", script, "--query-memory", "2MiB", "--format", "csv").count(b"8000,1505") == 150
