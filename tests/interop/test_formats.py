"""Tables of Parquet, CSV and JSON lines."""

import gzip
import json
import random
from datetime import date, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import SAMPLE, assert_same, failure, full_read, output, rows_of, run, table, write

CLEAN = "plan,price,since\nbasic,7.5,2026-01-05\ncafé,,2026-02-01\npro,20,2026-03-09\n"
PLANS = [("basic", 7.5, date(2026, 1, 5)), ("café", None, date(2026, 2, 1)), ("pro", 20.0, date(2026, 3, 9))]
NAMES = {"country": ["DE", "US"], "name": ["Germany", "United States"]}


def write_names(path):
    text = "country,name\nDE,Germany\nUS,United States\n"
    if "json" in path.name:
        text = "".join(json.dumps(row) + "\n" for row in pa.table(NAMES).to_pylist())
    if path.suffix == ".parquet":
        pq.write_table(pa.table(NAMES), path)
    else:
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


@pytest.mark.parametrize("name", ["n.parquet", "n.csv", "n.csv.gz", "n.jsonl", "n.ndjson.gz"])
def test_a_dimension_joins_by_path_by_name_and_in_a_server(tmp_path, start, name):
    path, countries = write_names(tmp_path / name), full_read(SAMPLE)["country"].to_pylist()
    expected = [(name, countries.count(code)) for code, name in zip(*NAMES.values(), strict=True)]
    sql = "SELECT name, count(*) FROM e JOIN {} n ON e.country = n.country GROUP BY 1 ORDER BY 1"
    tables = ["--table", f"e={SAMPLE}", "--table", f"names={path}"]
    assert rows_of("sql", sql.format(f"'{path}'"), *tables) == expected
    assert rows_of("sql", sql.format("names"), *tables) == expected
    assert rows_of("sql", sql.format("names"), "--connect", start("serve", *tables).url) == expected


def test_a_server_sees_a_dimension_that_is_replaced(tmp_path, start):
    path = write_names(tmp_path / "n.parquet")
    server = start("serve", "--table", f"names={path}")
    assert server.values("SELECT count(*) FROM names") == [2]
    pq.write_table(pa.table(NAMES).slice(1), tmp_path / "new")
    (tmp_path / "new").rename(path)
    assert server.values("SELECT name FROM names") == ["United States"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace("\ncafé", "\n\n,,\ncafé").encode() + b",,\n\n",
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace(",", ", ").encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_a_csv_as_people_save_it_gives_the_clean_rows(tmp_path, saved):
    (path := tmp_path / "p.csv").write_bytes(saved)
    assert rows_of("sql", f"SELECT plan, price, since FROM '{path}'") == PLANS


@pytest.mark.parametrize(
    ("saved", "flags"),
    [
        (f"Plans of 2026\n{CLEAN}".encode(), ["--csv-skip-rows", "1"]),
        (f"Plans of 2026,,\n,,\n{CLEAN}".encode(), ["--csv-skip-rows", "2"]),
        (CLEAN.encode("cp1252"), ["--csv-encoding", "windows-1252"]),
    ],
)
def test_a_csv_that_needs_an_option_names_it(tmp_path, saved, flags):
    (path := tmp_path / "p.csv").write_bytes(saved)
    message = failure("sql", f"SELECT * FROM '{path}'")
    assert flags[0] in message and str(path) in message
    assert rows_of("sql", f"SELECT * FROM '{path}'", *flags) == PLANS


def test_no_value_of_a_csv_is_changed(tmp_path):
    (path := tmp_path / "p.csv").write_text("zip,id\n01234,12345678901234567890\n99999,2\n")
    assert rows_of("sql", f"SELECT * FROM '{path}'") == [("01234", "12345678901234567890"), ("99999", "2")]
    path.write_text("seats;price\n1.200;7,5\n40;20\n")
    assert rows_of("sql", f"SELECT * FROM '{path}'") == [("1.200", "7,5"), ("40", "20")]
    path.write_text("n,note\n" + f"1,{'x' * 1000}\n" * 20_000 + "2.5,late\n")
    assert "--cast" in failure("sql", f"SELECT sum(n) FROM '{path}'")
    assert rows_of("sql", f"SELECT sum(n) FROM '{path}'", "--cast", "n=Float64") == [(20_002.5,)]


@pytest.mark.parametrize(
    ("kind", "texts", "cast", "kept"),
    [
        ("csv", ["n\n-9007199254740993\n", "n\n1.5\n"], "Utf8", "-9007199254740993"),
        ("jsonl", ['{"n": 18446744073709551615}\n{"n": 1}'], "UInt64", 2**64 - 1),
    ],
)
def test_a_long_integer_is_not_rounded_to_a_float(tmp_path, kind, texts, cast, kept):
    for at, text in enumerate(texts):
        (tmp_path / f"{at}.{kind}").write_text(text)
    assert str(kept) in failure("sql", f"SELECT n FROM '{tmp_path}'")
    assert (kept,) in rows_of("sql", f"SELECT n FROM '{tmp_path}'", "--cast", f"n={cast}")


def test_a_column_of_two_types_fails_only_the_queries_that_use_it(start, tmp_path):
    for id, rate in enumerate([800, "high", 1.5]):
        pq.write_table(pa.table({"id": [id], "rate": [rate]}), tmp_path / f"{id}.parquet")
    server = start("serve", "--table", f"t={tmp_path}")
    assert server.said("queries that use this will fail") and server.values("SELECT sum(id) FROM t") == [3]
    for sql in "SELECT * FROM t", "SELECT id FROM t WHERE rate IS NULL", "SELECT lower(rate) FROM t":
        assert "0.parquet and Utf8 in" in server.refusal(sql), sql


def test_a_quote_that_is_never_closed_is_an_error(tmp_path):
    (path := tmp_path / "p.csv").write_text('id,t\n1,"abc\n2,x\n3,y\n')
    assert "never closed" in failure("sql", f"SELECT count(*) FROM '{path}'")


@pytest.mark.parametrize("has_schema", [True, False])
def test_far_times_in_int96_do_not_wrap_round(tmp_path, has_schema):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1)]
    rows, path = pa.table({"t": times, "in_list": [times, None]}), tmp_path / "a.parquet"
    pq.write_table(rows, path, use_deprecated_int96_timestamps=True, store_schema=has_schema)
    assert rows_of("sql", f"SELECT * FROM '{path}'") == [(times[0], times), (times[1], None)]


def test_a_folder_has_all_its_json_and_none_of_its_spare_copies(tmp_path):
    for name in "today.json", "old.json.gz", "today.json.bak":
        write_names(tmp_path / name)
    assert rows_of("sql", f"SELECT count(*) FROM '{tmp_path}'", "--input-format", "json") == [(4,)]


@pytest.mark.parametrize(
    ("read", "unread"),
    [("a.csv", "b.json"), ("a.parquet", "b.orc"), ("a.parquet", "b.arrow.gz"), ("a.arrow", "b.json.gz")],
)
def test_a_warning_names_the_data_that_a_folder_leaves_out(tmp_path, read, unread):
    write(tmp_path / read, NAMES) if read == "a.arrow" else write_names(tmp_path / read)
    for name in unread, "metadata.json", "README.md":
        (tmp_path / name).write_text("{}")
    result = run("sql", f"SELECT input_file_name() AS f FROM '{tmp_path}'", "--format", "csv")
    assert result.stdout.decode().split() == ["f", str(tmp_path / read), str(tmp_path / read)]
    assert unread.encode() in result.stderr and b"metadata" not in result.stderr and b"README" not in result.stderr


def test_parquet_in_an_archive_is_told_from_parquet_that_is_named_for_its_codec(tmp_path):
    pq.write_table(pa.table(NAMES), path := tmp_path / "a.parquet.gz", compression="gzip")
    assert rows_of("sql", f"SELECT count(*) FROM '{path}'") == [(2,)]
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert "unpack it first" in failure("sql", f"SELECT count(*) FROM '{path}'")


@pytest.mark.parametrize("name", ["n.parquet", "n.csv.gz", "n.ndjson.gz"])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, name):
    path = write_names(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-12])
    assert name in failure("sql", f"SELECT * FROM '{path}'")


def test_a_folder_of_parquet_has_hive_columns_and_one_with_arrow_is_read_as_arrow(tmp_path):
    pq.write_to_dataset(pa.table({"day": [1, 1, 2], "n": [5, 6, 7]}), tmp_path, ["day"])
    assert rows_of("sql", f"SELECT day, sum(n) FROM '{tmp_path}' GROUP BY 1 ORDER BY 1") == [(1, 11), (2, 7)]
    write(tmp_path / "day=3/a.arrow", {"n": [100]})
    result = run("sql", f"SELECT sum(n) AS n FROM '{tmp_path}'", "--format", "csv")
    assert result.stdout == b"n\n100\n" and b".parquet" in result.stderr


def test_skipping_row_groups_changes_no_answer(tmp_path):
    rng, count = random.Random(1), 4000

    def some(values):
        return [None if rng.random() < 0.05 else value for value in values]

    columns = {
        "i": some(range(-2000, 2000)),
        "u": pa.array(some(2**63 + at - 2000 for at in range(count)), pa.uint64()),
        "f": some(float("nan") if at % 997 == 0 else at / 4 for at in range(count)),
        "s": some(f"{'aé'[at // 2000]}{at:04}" for at in range(count)),
        "t": pa.array(some(range(0, count * 1000, 1000)), pa.timestamp("ms")),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=200)
    write(tmp_path / "t.arrow", columns)

    def term():
        at = rng.randrange(count)
        time = f"'1970-01-01 00:{at % 60:02}:00'"
        values = {"i": at - 2000, "u": 2**63 + at - 2000, "f": at / 4, "s": f"'é{at:04}'", "t": time}
        column, operator = rng.choice(list(values)), rng.choice(["<", "<=", "=", "<>", ">=", ">", "IS NULL"])
        return f"{column} {operator} {'' if operator == 'IS NULL' else values[column]}"

    filters = [rng.choice(["{}", "{} AND {}", "{} OR {}", "NOT ({})"]).format(term(), term()) for _ in range(150)]
    script = "".join(f"SELECT count(*) AS n, sum(i) AS s FROM t WHERE {one};\n" for one in filters).encode()
    tables = (f"t={tmp_path}/t.{kind}" for kind in ("parquet", "arrow"))
    ours, theirs = (output("sql", "--table", one, "--format", "json", input=script).splitlines() for one in tables)
    assert list(zip(filters, ours, strict=True)) == list(zip(filters, theirs, strict=True))


def test_parquet_output_opens_elsewhere(tmp_path):
    output("sql", f"SELECT * FROM '{SAMPLE}' ORDER BY time", "--output", path := tmp_path / "e.parquet")
    assert_same(pq.read_table(path), full_read(SAMPLE))
    assert_same(table("sql", f"SELECT * FROM '{path}' ORDER BY time"), full_read(SAMPLE))
    assert duckdb.sql(f"SELECT count(*) FROM '{path}'").fetchall() == [(1000,)]


@pytest.mark.parametrize("way", ["output", "copy", "import"])
def test_polars_opens_what_was_written_from_different_dictionaries(tmp_path, way):
    source, target = tmp_path / "in", tmp_path / "out.arrow"
    for name, words in ("a", ["x", "y", None]), ("b", ["z", "x"]):
        write(source / f"{name}.arrow", {"word": pa.array(words).dictionary_encode()})
    if way == "output":
        output("cat", source, "--output", target)
    elif way == "copy":
        output("sql", f"COPY (SELECT * FROM '{source}') TO '{target}'")
    else:
        output("import", source, tmp_path / "out")
        target = tmp_path / "out/*.arrow"
    assert sorted(pl.read_ipc(target)["word"].to_list(), key=str) == [None, "x", "x", "y", "z"]
