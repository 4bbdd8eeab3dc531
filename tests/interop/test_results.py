"""Python as in a notebook: results, parameters, rows in memory and rows by number."""

import pickle
import random
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringscan
from conftest import SAMPLE, assert_same, full_read, write

VALUES = [
    None,
    True,
    -(2**63),
    2**64 - 1,
    0.1,
    "it's ? $x \\ '; DROP TABLE t; --",
    b"\0\xff",
    Decimal("-12.340"),
    date(9999, 12, 31),
    datetime(1, 2, 3, 4, 5, 6, 7),
    datetime(2026, 1, 5, tzinfo=UTC),
    time(23, 59, 59, 1),
    timedelta(days=-3, microseconds=1),
    [1, None, 3],
]


@pytest.fixture
def engine():
    return ringscan.Engine(memory="64MiB")


def test_a_result_converts_to_each_library(engine):
    result = engine.sql("SELECT * FROM (VALUES (1, 'a'), (2, NULL)) v(n, s)")
    assert result.schema.names == ["n", "s"]
    assert result.fetchall() == result.to_polars().rows() == [(1, "a"), (2, None)]
    assert result.to_arrow().to_pydict() == {"n": [1, 2], "s": ["a", None]}
    assert result.to_pandas()["n"].tolist() == [1, 2]


def test_fetchall_gives_what_pyarrow_does(engine):
    nested = {
        "list": [[1, None], None],
        "struct": [{"a": 1, "b": ["x"]}, None],
        "word": pa.array(["x", None]).dictionary_encode(),
        "id": pa.array([uuid.UUID(int=5).bytes, None], pa.uuid()),
        "zoned": pa.array([10**9, None], pa.timestamp("s", "Asia/Kolkata")),
    }
    for rows in full_read(SAMPLE), pa.table(nested):
        assert engine.table(rows).scan().fetchall() == [tuple(row.values()) for row in rows.to_pylist()]


def test_a_result_shows_its_first_rows_as_text(engine, capsys):
    result = engine.sql("SELECT value, '<script>\x1b' AS \"<b>\" FROM range(1000000000000000)")
    result.show(3)
    shown, page = capsys.readouterr().out, result._repr_html_()
    assert shown.count("<script>") == 3 and "more" in shown and "\x1b" not in shown
    assert str(result).count("<script>") == page.count("&lt;script&gt;") == 20
    assert "<script>" not in page and "<b>" not in page


def test_no_other_library_is_needed_or_imported():
    code = f"""
import ringscan, sys
result = ringscan.Engine().sql("SELECT count(*), min(time) FROM '{SAMPLE}' WHERE play_ms > ? OR true", [5])
print(result, result.fetchall()[0][0])
assert not {{"pyarrow", "pandas", "polars", "numpy"}} & set(sys.modules)
sys.modules["polars"] = None
result.to_polars()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.stdout.endswith(" 1000\n") and "pip install polars" in result.stderr


def test_progress_shows_only_on_request(engine, capsys):
    engine.progress, rows = True, 500_000
    while "from disk" not in capsys.readouterr().err:
        assert (rows := rows * 2) < 10**11
        (result := engine.sql(f"SELECT sum(value % 7) FROM range({rows})")).fetchall()
    engine.progress = False
    result.fetchall()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_parameter_comes_back_as_it_went(engine, value):
    assert engine.sql("SELECT ?, '?' AS mark", [value]).fetchall() == [(value, "?")]
    assert engine.sql("SELECT $x AS a, $x AS b", {"x": value}).fetchall() == [(value, value)]


def test_parameters_filter_and_limit_across_statements(engine):
    engine.register("e", SAMPLE)
    script = "CREATE TABLE de AS SELECT * FROM e WHERE country = ?; SELECT time FROM de WHERE time > ? LIMIT ?;"
    assert len(engine.sql(script, ["DE", datetime(2000, 1, 1, tzinfo=UTC), 3]).fetchall()) == 3
    assert engine.sql("SELECT DISTINCT country FROM de").fetchall() == [("DE",)]
    for sql, params in ("SELECT ?, ?", [1]), ("SELECT $a", {"b": 1}), ("SELECT $a", [1]):
        with pytest.raises(ValueError):
            engine.sql(sql, params)
    with pytest.raises(ringscan.RingscanError):
        engine.sql("DROP TABLE de; SELECT FROM (")
    assert engine.sql("SELECT count(*) > 0 FROM de").fetchall() == [(True,)]


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, pd.DataFrame, lambda rows: pa.table(rows).to_reader()])
def test_rows_in_memory_are_a_table_until_they_are_unregistered(engine, make):
    engine.register("df", make({"n": [1, 2, 3], "s": ["a", "b", "a"]}))
    for one in engine, engine, pickle.loads(pickle.dumps(engine)):
        assert one.sql("SELECT sum(n) FROM df WHERE s = 'a'").fetchall() == [(4,)]
    engine.unregister("df")
    for one in engine, pickle.loads(pickle.dumps(engine)):
        with pytest.raises(ringscan.RingscanError, match="df"):
            one.sql("SELECT * FROM df")


def test_other_formats_are_registered_and_scanned(engine, tmp_path):
    pq.write_table(pa.table({"n": range(10)}), tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text("Title\nn;s\n3;x\n")
    engine.register("b", tmp_path / "b.csv", csv_skip_rows=1)
    assert engine.register("a", tmp_path / "a.parquet").scan(["n"], range(4, 6)).fetchall() == [(4,), (5,)]
    assert engine.sql("SELECT s FROM a JOIN b USING (n)").fetchall() == [("x",)]


def test_a_scan_filters_its_rows_in_file_order(engine, tmp_path):
    for file in range(4):
        write(tmp_path / f"{file}.arrow", {"n": range(file * 200_000, (file + 1) * 200_000)})
    result = engine.table(tmp_path).scan(rows=range(5, 700_000), filter="n % 1000 = 1")
    assert result.to_arrow()["n"].to_pylist() == list(range(1001, 700_000, 1000))


def test_a_list_of_rows_is_a_range_with_a_warning_and_left_out_files_warn(engine, tmp_path):
    with pytest.warns(ringscan.RingscanWarning, match="take"):
        assert engine.scan(SAMPLE, rows=[5, 99]).to_arrow().num_rows == 94
    write(tmp_path / "a.arrow", {"n": [1]})
    (tmp_path / "b.arrow.gz").write_bytes(b"x")
    with pytest.warns(ringscan.RingscanWarning, match="b.arrow.gz"):
        engine.sql(f"SELECT * FROM '{tmp_path}'").fetchall()


def test_take_gives_rows_in_the_order_asked_and_reads_little(engine, tmp_path):
    rows = pa.table({"n": range(2_000_000), "s": pa.array(range(2_000_000)).cast(pa.string())})
    table, wanted = engine.table(write(tmp_path / "a.arrow", rows)), random.Random(0).choices(range(2_000_000), k=50)
    assert_same(table.take(wanted * 2, ["s", "n"]).to_arrow(), rows.select(["s", "n"]).take(wanted * 2))
    assert engine.stats()["read_bytes"] < 50 * 3 * 8192 + 200_000
    assert table.take([]).to_arrow().num_rows == 0
    for bad in [2_000_000], [-1]:
        with pytest.raises(ValueError, match="row"):
            table.take(bad)


def test_taken_categories_open_in_pandas(engine, tmp_path):
    for name, words in ("a", ["x", "y"]), ("b", ["y", "z"]):
        write(tmp_path / f"{name}.arrow", {"word": pa.array(words * 200_000).dictionary_encode()})
    for rows, words in ([301, 0], ["y", "x"]), ([400_001, 0, 1, 400_000], ["z", "x", "y", "y"]):
        assert engine.table(tmp_path).take(rows).to_pandas()["word"].tolist() == words
