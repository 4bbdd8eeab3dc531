"""Random nestings of operators, and casts in comparisons, against DuckDB. `RINGSCAN_SEEDS=a..b` runs other seeds."""

import os
import random

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from conftest import output, write

# Enough for a scan to have several partitions.
ROWS = 70_000
QUERIES_PER_SEED = 12
SEEDS = range(*map(int, os.environ.get("RINGSCAN_SEEDS", "0..2").split("..")))


def relation(rng, depth):
    """A query of two integer columns, `id` and `k`. Every order is total, so it has one right answer."""
    if depth == 0:
        return rng.choice(["SELECT id, k FROM t", "SELECT id, k FROM t", "SELECT id, k FROM u"])
    one, other = (f"({relation(rng, below)})" for below in (depth - 1, rng.randrange(depth)))
    order = rng.choice(["id, k", "id DESC, k", "k, id", "k DESC, id DESC"]).replace(",", " NULLS LAST,") + " NULLS LAST"
    count, (key, rest) = rng.choice([1, 7, 900, 40_000]), rng.sample(["id", "k"], 2)
    test = rng.choice(
        [
            f"{key} < {count}",
            f"{key} > {count}",
            f"{key} % 3 = 1",
            f"{key} = {count}",
            "id = k",
            f"{key} IS NULL OR {rest} = {count}",
        ]
    )
    over = rng.choice(["", "PARTITION BY k % 2", f"ORDER BY {order} ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING"])
    join = rng.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
    # Its keys are unique, so a join stays small.
    keyed = f"(SELECT {key}, max({rest}) AS {rest} FROM {other} GROUP BY 1)"
    pair = ", ".join(f"{rng.choice('ab')}.{rng.choice(['id', 'k'])} AS {name}" for name in ("id", "k"))
    exists = f"{rng.choice(['', 'NOT'])} EXISTS (SELECT 1 FROM {keyed} b WHERE b.{key} = a.id AND b.{rest} <> a.k)"
    members = f"SELECT b.{key} FROM {other} b" + rng.choice(["", f" WHERE b.{rest} < {count}", " WHERE b.id = a.k"])
    member = f"{rng.choice(['a.id', 'a.k', count])} {rng.choice(['IN', 'NOT IN'])} ({members})"
    member = rng.choice([member, f"{member} OR a.id < {count}", f"({member}) IS NULL", f"NOT ({member} AND a.k > 5)"])
    derived = rng.choice([count, count, "coalesce(k, 0)", "-k", "id", "CASE WHEN k < 900 THEN id END"])
    operation = rng.choice(["EXCEPT", "INTERSECT"]) + rng.choice(["", " ALL", " ALL"])
    return rng.choice(
        [
            f"SELECT id, k FROM {one} a WHERE {member}",
            f"SELECT id % 50 AS id, k % 3 AS k FROM {one} {operation} SELECT id % 40 AS id, k % 4 AS k FROM {other}",
            f"SELECT id, k FROM {one} WHERE {test}",
            f"SELECT k AS id, id AS k FROM {one}",
            f"SELECT id, {derived} AS k FROM {one}",
            f"SELECT id, k FROM {one} ORDER BY {order} LIMIT {count}",
            f"SELECT id, k FROM {one} ORDER BY {order} LIMIT 900 OFFSET {count}",
            f"SELECT id, id % 5 AS k FROM (SELECT id FROM {one} ORDER BY {order} OFFSET {count})",
            f"SELECT id, id AS k FROM (SELECT id FROM {one} ORDER BY {order} LIMIT {count} OFFSET 3)",
            f"SELECT id, max(k) OVER ({over}) AS k FROM {one}",
            f"SELECT id, count(*) OVER ({over}) AS k FROM {one}",
            f"SELECT {key}, max({rest}) AS {rest} FROM {one} GROUP BY 1",
            f"SELECT DISTINCT id, k % 7 AS k FROM {one}",
            f"SELECT id, k FROM {one} UNION ALL SELECT k, id FROM {other}",
            f"SELECT {pair} FROM {one} a {join} {keyed} b ON a.{rng.choice(['id', 'k'])} = b.{key}",
            f"SELECT {pair} FROM {one} a {join} {keyed} b ON a.id = b.{key} WHERE a.k IS NULL OR b.id < {count}",
            f"SELECT id, k FROM {one} a WHERE {exists}",
        ]
    )


def query(rng):
    rows = relation(rng, rng.randint(2, 4))
    top = f"SELECT id, k FROM ({rows}) ORDER BY {rng.choice(['id, k', 'k DESC NULLS LAST, id'])} LIMIT 5"
    return rng.choice([top, f"SELECT count(*) AS n, sum(id) AS i, sum(id % 1009 * k) AS m FROM ({rows})"])


@pytest.mark.parametrize("seed", SEEDS)
def test_nested_queries_give_duckdbs_answers(tmp_path, seed):
    rng, ids, reference = random.Random(seed), np.arange(ROWS), duckdb.connect()
    t = pa.table({"id": ids, "k": pa.array(ids * 7919 % 50_000, mask=ids % 97 == 0)})
    u = pa.table({"id": ids[:2000] * 30, "k": ids[:2000] % 40})
    flags = ["--memory", "16MiB", "--format", "arrow", *(["--sorted-by", "id"] if seed % 2 else [])]
    for name, rows in ("t", t), ("u", u):
        reference.register(name, rows)
        flags += ["--table", f"{name}={write(tmp_path / f'{name}.arrow', rows)}"]
    output("index", tmp_path)
    for sql in (query(rng) for _ in range(QUERIES_PER_SEED)):
        answer = pa.ipc.open_stream(output("sql", sql, *flags)).read_all()
        assert [tuple(row.values()) for row in answer.to_pylist()] == reference.sql(sql).fetchall(), sql


MOMENTS = ["1969-12-31 23:59:59", "1970-01-01 00:00:00", "2020-01-01 00:00:00", "2020-01-01 00:00:01", None]
CONSTANTS = ["1969-12-31 23:59:59.5", "2020-01-01 00:00:00", "2020-01-01 00:00:00.5"]
CASTS = [
    *(f"s {op} TIMESTAMP '{at}'" for op in ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"] for at in CONSTANTS),
    *(f"TIMESTAMP '{at}' {op} s" for op in ["<", "<="] for at in CONSTANTS),
    f"s BETWEEN TIMESTAMP '{CONSTANTS[0]}' AND TIMESTAMP '{CONSTANTS[2]}'",
    "s IN (" + ", ".join(f"TIMESTAMP '{at}'" for at in [CONSTANTS[0], CONSTANTS[2], MOMENTS[3], MOMENTS[3]]) + ")",
    f"fine >= TIMESTAMP '{CONSTANTS[2]}'",
    "s::TIMESTAMP AT TIME ZONE 'Asia/Tokyo' = '2020-01-01 00:00:00+09:00'",
    "s::TIMESTAMP AT TIME ZONE 'America/Lima' > '2020-01-01 03:00:00+00:00'",
    "price::INT = 5",
    "price::INT::BIGINT IN (5, 6, 7, 8, 9)",
    "price::DECIMAL(9, 1) <= 5.2::DECIMAL(9, 1)",
    "TRY_CAST(n * 100 AS TINYINT) > 5",
]


def test_a_comparison_keeps_the_meaning_of_its_casts(tmp_path):
    price = pa.array(["5.21", "5", "4.1", "6.3", None]).cast(pa.decimal128(9, 2))
    t = pa.table({"n": range(5), "s": pa.array(MOMENTS).cast(pa.timestamp("s")), "price": price})
    path, reference = write(tmp_path / "t.arrow", t), duckdb.connect()
    reference.register("t", t)
    output("index", path)
    rows = "(SELECT *, s::TIMESTAMP AS fine FROM t)"
    queries = [
        f"SELECT n FROM {rows} WHERE {form.format(test)} ORDER BY n" for test in CASTS for form in ("{}", "NOT ({})")
    ]
    answers = output("sql", "; ".join(queries), "--table", f"t={path}", "--format", "csv").split(b"n\n")[1:]
    for sql, answer in zip(queries, answers, strict=True):
        assert [(int(n),) for n in answer.split()] == reference.sql(sql).fetchall(), sql
