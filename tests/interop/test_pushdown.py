"""Polars, pyarrow and DuckDB hand their columns, filters and limits to the scan, and still get their own answers."""

import operator
import random
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
import ringscan
from conftest import write

ROWS, FILTERS, START = 600, 200, datetime(2026, 1, 5)
OPERATORS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
FLOATS = [float("nan"), -float("nan"), float("inf"), -float("inf"), 0.0, -0.0, 0.1, 2.5, -7.0]
WORDS = ["", "a", "A", "it's", "é", "a\\b", "%", "zz"]
# Each column's type, and its value in a row.
COLUMNS = {
    "i": (pa.int16(), lambda at: at - 300),
    "u": (pa.uint64(), lambda at: 2**63 - 300 + at),
    "f": (pa.float64(), lambda at: FLOATS[at * len(FLOATS) // ROWS]),
    "odd name": (pa.string(), lambda at: WORDS[at * len(WORDS) // ROWS]),
    "b": (pa.bool_(), lambda at: at > 400),
    "d": (pa.date32(), lambda at: date(2026, 1, 1) + timedelta(days=at // 20)),
    "t": (pa.timestamp("ms"), lambda at: START + timedelta(seconds=at)),
    "z": (pa.timestamp("us", "UTC"), lambda at: START.replace(tzinfo=UTC) + timedelta(microseconds=at)),
}


@pytest.fixture
def both(tmp_path):
    """The same rows as an indexed table of many files, and in memory."""
    rng, columns = random.Random(0), {"n": range(ROWS)}
    for name, (kind, value) in COLUMNS.items():
        columns[name] = pa.array([None if rng.random() < 0.1 else value(at) for at in range(ROWS)], kind)
    rows = pa.table(columns)
    for start in range(0, ROWS, 50):
        write(tmp_path / f"{start:03}.arrow", rows.slice(start, 50))
    table = ringscan.Engine(memory="64MiB").table(tmp_path)
    table.build_index()
    return table, rows


def random_filter(rng, term, combine, depth=2):
    if depth and (way := rng.choice(["and", "or", "not", None, None])):
        return combine(way, *(random_filter(rng, term, combine, depth - 1) for _ in range(2)))
    name = rng.choice(list(COLUMNS))
    values = [COLUMNS[name][1](rng.randrange(ROWS)) for _ in range(2)]
    return term(name, rng.choice([*OPERATORS, *OPERATORS, "in", "null"]), values)


def combine_expressions(way, one, other):
    return ~one if way == "not" else one & other if way == "and" else one | other


def test_polars_gets_its_own_answers(both):
    (table, rows), rng = both, random.Random(1)
    lazy, frame = table.lazy(), pl.DataFrame(rows)

    def term(name, way, values):
        if way == "in":
            return pl.col(name).is_in(pl.Series(values, dtype=frame.schema[name]).implode())
        return pl.col(name).is_null() if way == "null" else getattr(operator, OPERATORS[way])(pl.col(name), values[0])

    for _ in range(FILTERS):
        test, limit = random_filter(rng, term, combine_expressions), rng.randrange(ROWS)
        shapes = [
            lambda it, test=test: it.filter(test),
            lambda it, test=test, limit=limit: it.filter(test).head(limit),
            lambda it, test=test, limit=limit: it.head(limit).filter(test),
        ]
        shape = rng.choice(shapes)
        assert shape(lazy).select("n").collect()["n"].to_list() == shape(frame)["n"].to_list(), test
    assert lazy.filter(pl.col("n").is_in(pl.lit(None, pl.List(pl.Int64)))).collect().height == 0
    assert lazy.select(pl.len()).collect().item() == ROWS


def test_pyarrow_gets_its_own_answers(both):
    (table, rows), rng = both, random.Random(2)
    ours, theirs = table.dataset(), ds.dataset(rows)

    def term(name, way, values):
        field, values = pc.field(name), pa.array(values, COLUMNS[name][0])
        if way == "in":
            return field.isin(values)
        return field.is_null() if way == "null" else getattr(operator, OPERATORS[way])(field, values[0])

    for _ in range(FILTERS):
        test = random_filter(rng, term, combine_expressions)
        assert ours.to_table(["n"], test).equals(theirs.to_table(["n"], test)), test
    assert ours.count_rows() == ROWS and ours.head(3, ["n"]).equals(theirs.head(3, ["n"]))


def test_duckdb_gets_its_own_answers(both):
    (table, rows), rng = both, random.Random(3)
    connection = duckdb.connect().register("ours", table.dataset()).register("theirs", ds.dataset(rows))

    def term(name, way, values):
        one, other = ("'" + str(value).replace("'", "''") + "'" for value in values)
        return f'"{name}" ' + {"in": f"IN ({one}, {other})", "null": "IS NULL"}.get(way, f"{way} {one}")

    def combine(way, one, other):
        return f"NOT ({one})" if way == "not" else f"({one} {way} {other})"

    for _ in range(FILTERS):
        sql = f"SELECT n FROM {{}} WHERE {random_filter(rng, term, combine)} ORDER BY n"
        assert connection.sql(sql.format("ours")).fetchall() == connection.sql(sql.format("theirs")).fetchall(), sql
    join = "SELECT count(*) FROM ours a JOIN ours b USING (n) WHERE b.n < 9"
    assert connection.sql(join).fetchall() == [(9,)]


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_time_range_and_a_limit_read_as_little_as_in_sql(tmp_path, zone):
    seconds = np.arange(2_000_000)
    times = pa.array(seconds * 1000).cast(pa.timestamp("ms", zone))
    ringscan.Engine().table(write(tmp_path / "a.arrow", {"time": times, "n": seconds, "unused": seconds})).build_index()
    low, high = (times[at].as_py() for at in (1_000_000, 1_000_600))
    sql, expected = f"SELECT sum(n) FROM t WHERE time >= '{low}' AND time < '{high}'", sum(range(1_000_000, 1_000_600))

    def read_bytes(ask, expected=expected):
        engine = ringscan.Engine(memory="64MiB")
        assert ask(engine, engine.register("t", tmp_path)) == expected
        return engine.stats()["read_bytes"]

    own = read_bytes(lambda engine, _: engine.sql(sql).fetchall()[0][0])
    in_range = (pl.col("time") >= low) & (pl.col("time") < high)
    assert own < 8 << 20
    assert read_bytes(lambda _, t: duckdb.connect().register("t", t.dataset()).sql(sql).fetchall()[0][0]) <= 1.5 * own
    assert read_bytes(lambda _, t: t.lazy().filter(in_range).select(pl.sum("n")).collect().item()) <= 1.5 * own
    assert read_bytes(lambda _, t: t.lazy().select("n").head(3).collect()["n"].sum(), 3) <= 1.5 * own
