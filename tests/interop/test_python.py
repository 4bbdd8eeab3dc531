"""The Python package, with the libraries that take its results."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time

import datafusion
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import ringscan
from conftest import ROOT, SAMPLE, assert_same, full_read, write

ROWS = 1_000_000
TOTAL = ROWS * (ROWS - 1) // 2
ENDLESS = "SELECT sum(a.n * b.n % 7) FROM t a, t b"


@pytest.fixture
def engine(tmp_path):
    engine = ringscan.Engine(memory="64 MiB")
    engine.register("t", write(tmp_path / "n.arrow", {"n": np.arange(ROWS), "m": -np.arange(ROWS)}))
    return engine


def total(result):
    return int(pa.table(result)["n"].to_numpy().sum())


@pytest.mark.parametrize("rows", [range(10, 20), slice(10, 20), (10, 20)])
def test_a_scan_gives_the_columns_and_rows_asked_for(engine, rows):
    expected = full_read(SAMPLE).select(["country", "time"]).slice(10, 10)
    assert_same(pa.table(engine.scan(SAMPLE, columns=["country", 0], rows=rows)), expected)


def test_every_library_gets_all_the_rows_of_one_result(engine, tmp_path):
    for result in engine.scan(tmp_path), engine.sql("SELECT n, m FROM t"):
        assert total(result) == pl.DataFrame(result)["n"].sum() == pd.DataFrame.from_arrow(result)["n"].sum() == TOTAL
        assert duckdb.sql("SELECT count(*), sum(a.n + b.m) FROM result a JOIN result b USING (n)").fetchall() == [
            (ROWS, 0)
        ]
        readers = [pa.RecordBatchReader.from_stream(result) for _ in range(2)]
        counts = [sum(batch.num_rows for batch in pair) for pair in zip(*readers, strict=True)]
        assert sum(counts) == 2 * ROWS


def test_a_result_keeps_its_version_of_the_files(engine, tmp_path):
    engine.sql("CREATE VIEW v AS SELECT n FROM t")
    engine.sql(f"CREATE EXTERNAL TABLE e STORED AS ARROW LOCATION '{tmp_path}'")
    results = [engine.sql(f"SELECT n FROM {name}") for name in "tve"]
    write(tmp_path / "new", {"n": [7], "m": [7]}).rename(tmp_path / "n.arrow")
    assert [total(result) for result in results * 2] == [TOTAL] * 6
    assert [total(engine.sql(f"SELECT n FROM {name}")) for name in "tve"] == [7] * 3


def test_batches_are_not_copied_and_outlive_the_engine(tmp_path):
    engine, before = ringscan.Engine(memory=256 << 20), pa.total_allocated_bytes()
    table = pa.table(engine.scan(write(tmp_path / "n.arrow", {"n": np.arange(ROWS)})))
    stats = engine.stats()
    assert stats["copied_bytes"] == 0 and stats["held_bytes"] >= 8 * ROWS
    assert pa.total_allocated_bytes() - before < ROWS
    del engine
    gc.collect()
    assert total(table) == TOTAL


def test_datafusion_takes_a_table_of_its_own_major_version(engine, tmp_path, monkeypatch):
    context, table = datafusion.SessionContext(), engine.table(tmp_path)
    context.register_table("t", table)
    assert context.sql("SELECT sum(n) AS n FROM t").to_pydict() == {"n": [TOTAL]}
    assert context.sql("SELECT m FROM t WHERE n > 5 ORDER BY n LIMIT 2").to_pydict() == {"m": [-6, -7]}
    assert context.sql("SELECT count(*) AS c FROM t a JOIN t b ON a.n = -b.m WHERE a.n < 9").to_pydict() == {"c": [9]}
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(ringscan.RingscanError, match=r"datafusion==55\.\*"):
        table.__datafusion_table_provider__(context.ctx)


def test_errors_have_types_and_say_what_is_wrong(engine, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        engine.register("u", tmp_path / "nowhere")
    with pytest.raises(ValueError, match='did you mean "country"'):
        engine.scan(SAMPLE, columns=["contry"])
    with pytest.raises(ValueError, match="8 gigs"):
        ringscan.Engine(memory="8 gigs")
    for call in (
        lambda: ringscan.Engine(io="x"),
        lambda: ringscan.Engine(query_memory=0),
        lambda: engine.sql("-- no statement"),
        lambda: engine.scan(""),
    ):
        with pytest.raises(ringscan.InvalidArgumentError):
            call()
    for rows in (5, 2), (-1, None), range(0, 9, 2):
        with pytest.raises(ValueError):
            engine.scan(SAMPLE, rows=rows)
    with pytest.raises(ringscan.RingscanError, match="Divide by zero"):
        pa.table(engine.sql("SELECT sum(1 / n) FROM t"))
    engine.register("down", tmp_path, sorted_by=("n", "descending"))
    with pytest.raises(ringscan.RingscanError) as caught:
        pa.table(engine.sql("SELECT n FROM down"))
    assert pickle.loads(pickle.dumps(caught.value)).kind == "Unsorted"


def test_what_writes_runs_at_once_and_once(engine, tmp_path):
    engine.sql(f"COPY (SELECT 1 AS n) TO '{tmp_path}/o.csv'")
    assert (tmp_path / "o.csv").read_text() == "n\n1\n"
    engine.sql("CREATE TABLE u (n BIGINT)")
    inserted = engine.sql("INSERT INTO u VALUES (5)")
    assert pa.table(inserted).to_pylist() == pa.table(inserted).to_pylist() == [{"count": 1}]
    engine.sql("EXPLAIN ANALYZE INSERT INTO u VALUES (6)")
    assert total(engine.sql("SELECT n FROM u")) == 11


def test_a_long_statement_does_not_overflow_the_stack(engine):
    terms = " OR ".join(f"(n = {n} AND m = {-n})" for n in range(1000))
    assert total(engine.sql(f"SELECT n FROM (SELECT * FROM t LIMIT 10) WHERE {terms}")) == 45


def test_the_working_folder_is_never_taken_for_a_glob(engine, tmp_path, monkeypatch):
    for name, n in ("run[1]/a", 1), ("run1/a", 2), ("run1/b", 2):
        write(tmp_path / f"{name}.arrow", {"n": [n]})
    monkeypatch.chdir(tmp_path / "run[1]")
    assert total(engine.scan("*.arrow")) == total(engine.scan("a.arrow")) == 1
    with pytest.raises(FileNotFoundError):
        engine.scan("b.arrow")


def test_a_copy_of_an_engine_has_its_settings_and_no_table_that_sql_has_replaced(engine):
    engine.sql("SET datafusion.execution.time_zone = '+09:00'")
    engine.sql("CREATE OR REPLACE VIEW t AS SELECT n FROM t WHERE n < 3")
    copy = pickle.loads(pickle.dumps(engine))
    assert pa.schema(copy.sql("SELECT now()"))[0].type.tz == "+09:00"
    with pytest.raises(ringscan.RingscanError, match="not found"):
        copy.sql("SELECT n FROM t")


def test_pandas_metadata_stays_only_where_it_is_true(engine, tmp_path):
    frame = pd.DataFrame({"n": pd.array([1, 2, None], dtype="Int64"), "g": ["a", "a", "b"]})
    frame.to_feather(path := tmp_path / "p.feather")
    pd.testing.assert_frame_equal(pd.DataFrame.from_arrow(engine.sql(f"SELECT * FROM '{path}'")), frame)
    changed = pd.DataFrame.from_arrow(engine.sql(f"SELECT avg(n) AS n, 5 AS g FROM '{path}'"))
    assert changed.to_dict("records") == [{"n": 1.5, "g": 5}]


def test_the_snippets_of_the_manual_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    printed = [subprocess.check_output([sys.executable, "-c", snippet], text=True) for snippet in snippets]
    germans = pa.ipc.open_file(ROOT / "samples/events.arrow").read_all()["country"].to_pylist().count("DE")
    assert "| playing " in printed[0] and printed[1] == "1000\n"
    assert printed[2].count(str(germans)) == 3
    assert printed[3].startswith("NotFound") and "bitrate_kbps" in printed[4]


def test_an_index_lets_a_new_engine_skip(engine, tmp_path):
    assert (engine.table(tmp_path).build_index(), engine.table(tmp_path).build_index()) == (1, 0)
    fresh = pickle.loads(pickle.dumps(engine))
    assert total(fresh.sql("SELECT n FROM t WHERE n = 5")) == 5
    assert fresh.stats()["read_bytes"] < ROWS


@pytest.mark.parametrize("consume", [pa.table, pl.DataFrame])
def test_other_threads_run_during_a_query_and_ctrl_c_ends_it(engine, consume):
    def interrupt():
        while engine.stats()["morsels"] == 0:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        consume(engine.sql(ENDLESS))
    assert total(engine.sql("SELECT n FROM t")) == TOTAL


def test_what_a_signal_handler_raises_after_the_first_batch_is_not_lost(engine):
    reader = pa.RecordBatchReader.from_stream(engine.sql(f"SELECT 1 AS n UNION ALL {ENDLESS}"))
    reader.read_next_batch()
    before = signal.signal(signal.SIGALRM, lambda *_: sys.exit(3))
    with pytest.raises(SystemExit):
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with contextlib.suppress(pa.ArrowException):
            reader.read_all()
    signal.signal(signal.SIGALRM, before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_new_engine_and_keeps_old_batches(engine, tmp_path):
    result, stop = engine.scan(tmp_path), threading.Event()
    held, reader = [pa.table(result)], pa.RecordBatchReader.from_stream(result)
    totals, context = set(), datafusion.SessionContext()
    context.register_table("t", engine.table(tmp_path))

    def child():
        assert total(held.pop()) == total(engine.sql("SELECT n FROM t")) == TOTAL
        with pytest.raises(ringscan.RingscanError, match="forked"):
            pa.table(result)
        with pytest.raises(pa.ArrowException, match="forked"):
            reader.read_all()
        reader.close()
        with pytest.raises(Exception, match="forked"):
            context.sql("SELECT n FROM t LIMIT 1").collect()

    def keep_reading():
        small = ringscan.Engine(memory="4MiB")
        while not stop.is_set():
            totals.add(total(small.scan(tmp_path)))

    busy = threading.Thread(target=keep_reading)
    busy.start()
    try:
        for _ in range(5):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(120)
            assert process.exitcode == 0
    finally:
        stop.set()
        busy.join()
    assert totals == {TOTAL} and total(reader.read_all()) == TOTAL
