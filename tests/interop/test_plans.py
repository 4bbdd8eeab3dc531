"""Random nestings of operators, and casts in comparisons, against DuckDB. `RINGSCAN_SEEDS=a..b` runs other seeds."""

import os
import random

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from conftest import failure, output, run, table, write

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
@pytest.mark.parametrize("workers", [0, 2])
def test_nested_queries_give_duckdbs_answers(tmp_path, start, workers, seed):
    rng, ids, reference = random.Random(seed), np.arange(ROWS), duckdb.connect()
    t = pa.table({"id": ids, "k": pa.array(ids * 7919 % 50_000, mask=ids % 97 == 0)})
    u = pa.table({"id": ids[:2000] * 30, "k": ids[:2000] % 40})
    flags = ["--memory", "16MiB", "--format", "arrow", *(["--sorted-by", "id"] if seed % 2 else [])]
    for name, rows in ("t", t), ("u", u):
        reference.register(name, rows)
        step = rows.num_rows // (10 if workers else 1)
        for at in range(0, rows.num_rows, step):
            write(tmp_path / name / f"{at:05}.arrow", rows.slice(at, step))
        flags += ["--table", f"{name}={tmp_path / name}"]
    if workers:
        flags += ["--workers", ",".join(start("worker", "--root", tmp_path).url for _ in range(workers))]
    output("index", tmp_path / "t")
    output("index", tmp_path / "u")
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
    *(f"fine::DATE {op} DATE '2020-01-01'" for op in ["=", "<", "<=", ">", ">="]),
    *(f"s::TIMESTAMP::TIMESTAMP(3) {op} TIMESTAMP '{MOMENTS[3]}'" for op in ["=", "<", ">="]),
    "price::INT = ANY([5, 9])",
    f"s = ANY([TIMESTAMP '{CONSTANTS[2]}', TIMESTAMP '{MOMENTS[3]}'])",
    "CASE price::INT WHEN 5 THEN true ELSE false END",
]


def check_numbers(tmp_path, tables, queries):
    """Each query gives one column `n`, with no nulls."""
    reference, flags = duckdb.connect(), ["--format", "csv"]
    for name, rows in tables.items():
        reference.register(name, rows)
        flags += ["--table", f"{name}={write(tmp_path / f'{name}.arrow', rows)}"]
    output("index", tmp_path)
    queries = [f"SELECT n FROM ({sql}) ORDER BY n" for sql in queries]
    answers = output("sql", *flags, input="; ".join(queries).encode()).split(b"n\n")[1:]
    answers = {sql: [(int(n),) for n in answer.split()] for sql, answer in zip(queries, answers, strict=True)}
    assert [sql for sql, answer in answers.items() if answer != reference.sql(sql).fetchall()] == []


def test_a_comparison_keeps_the_meaning_of_its_casts(tmp_path):
    price = pa.array(["5.21", "5", "4.1", "6.3", None]).cast(pa.decimal128(9, 2))
    t = pa.table({"n": range(5), "s": pa.array(MOMENTS).cast(pa.timestamp("s")), "price": price})
    rows, forms = "(SELECT *, s::TIMESTAMP AS fine FROM t)", ["{}", "NOT ({})"]
    queries = [f"SELECT n FROM {rows} WHERE {form.format(test)}" for test in CASTS for form in forms]
    check_numbers(tmp_path, {"t": t}, queries)


def test_a_filter_on_a_year_takes_it_in_the_zone_that_it_names(tmp_path):
    path = write(tmp_path / "t.arrow", {"at": pa.array(["2019-12-31 20:00", "2020-01-01 03:00"]).cast("timestamp[ns]")})
    year = "extract(year FROM (at AT TIME ZONE 'Asia/Tokyo'))"
    years = table("sql", f"SELECT {year} FROM '{path}'").column(0).to_pylist()
    for wanted in 2019, 2020:
        assert table("sql", f"SELECT at FROM '{path}' WHERE {year} = {wanted}").num_rows == years.count(wanted)


COUNT = "SELECT count(*) FROM u WHERE u.id = t.id"
MEMBERSHIPS = [
    "t.id NOT IN (SELECT id FROM u)",
    "t.id NOT IN (SELECT id FROM u) OR t.id = 1",
    "t.n NOT IN (SELECT id FROM u) OR t.id = 1",
    "(t.n IN (SELECT id FROM u)) IS NULL",
    "9 NOT IN (SELECT id FROM u)",
]
COUNTS = [
    *(
        f"0 {op} ({COUNT}{having})"
        for op in ["IN", "NOT IN", "= ANY", "< ALL"]
        for having in ["", " HAVING count(*) < 2"]
    ),
    *(f"EXISTS ({COUNT}{having})" for having in ["", " HAVING count(*) = 0", " HAVING count(*) > 1"]),
    "t.id IN (SELECT max(id) FROM u WHERE u.id = t.n HAVING count(*) < 2)",
    f"EXISTS ({COUNT} HAVING count(*) < t.n - 2)",
    f"EXISTS ({COUNT} HAVING count(*) > 0 AND 4 / count(*) > 2)",
    f"EXISTS ({COUNT} HAVING count(*) > 1 LIMIT 1)",
    f"EXISTS ({COUNT} HAVING count(*) = 0 LIMIT 1)",
    "t.n NOT IN (SELECT 4 / count(*) FROM u WHERE u.id = t.id HAVING count(*) > 0)",
    "0 IN (SELECT DISTINCT count(*) FROM u WHERE u.id = t.id ORDER BY 1)",
    "EXISTS (SELECT * FROM u a JOIN u b ON a.id = b.id + 1 WHERE b.id = t.n)",
    "EXISTS (SELECT * FROM t a LEFT JOIN u USING (id) WHERE u.id = t.n)",
    "t.id IN (SELECT a.id FROM u a JOIN u b ON a.id = b.id + 1 WHERE b.id = t.n)",
    "t.id >= ANY (SELECT a.id FROM u a JOIN u b ON a.id = b.id + 1 WHERE b.id = t.n)",
    "t.n = (SELECT max(c) FROM u, LATERAL (SELECT count(*) AS c FROM u z WHERE z.id = u.id) l)",
    f"({COUNT} HAVING count(*) = 0 OR max(nullif(u.id, 2)) > 2) IS NULL",
    "EXISTS (SELECT 1 FROM (SELECT count(*) + 1 AS c FROM u WHERE u.id = t.id) a WHERE a.c <> 2)",
]


def test_a_subquery_keeps_its_nulls_and_its_counts_of_zero_wherever_it_stands(tmp_path):
    t, u = pa.table({"n": range(6), "id": [1, 2, 3, 4, None, 2]}), pa.table({"id": [1, 2, 2, 3, None, 7]})
    filters = ["SELECT n FROM t WHERE {}", "SELECT n FROM t WHERE NOT ({})"]
    moved = [
        "SELECT t.n FROM t JOIN t a ON a.n = t.n AND ({})",
        "SELECT t.n FROM t a LEFT JOIN t ON a.n = t.n AND ({}) WHERE coalesce(t.n, -1) >= 0",
        "SELECT n FROM (SELECT n, {} AS f FROM t) WHERE f OR n = 5",
        "SELECT n FROM (SELECT n, {} AS f FROM t) WHERE f IS NULL",
    ]
    queries = [form.format(test) for test in MEMBERSHIPS for form in filters + moved]
    check_numbers(tmp_path, {"t": t, "u": u}, queries + [form.format(test) for test in COUNTS for form in filters])
    tables = ["--table", f"t={tmp_path / 't.arrow'}", "--table", f"u={tmp_path / 'u.arrow'}"]
    for test, message in [
        (f"0 IN (SELECT max(c) FROM ({COUNT}) a(c))", "not its last step"),
        (f"0 IN ({COUNT} GROUP BY ROLLUP (u.id))", "under a ROLLUP"),
        ("EXISTS (SELECT 1 FROM u WHERE u.id = t.id OFFSET 1)", "under an OFFSET"),
        ("EXISTS (SELECT 1 FROM u WHERE u.id = t.id QUALIFY rank() OVER (ORDER BY u.id) = 1)", "under a window"),
        ("EXISTS (SELECT id FROM u EXCEPT SELECT id FROM u WHERE u.id = t.id)", "the right side of"),
        ("EXISTS (SELECT 1 FROM u a, u b WHERE a.id = t.id AND b.id = t.n)", "would mistake"),
    ]:
        assert message in failure("sql", f"SELECT n FROM t WHERE {test}", *tables)
    assert "under DISTINCT" in failure("sql", "FROM t, LATERAL (SELECT DISTINCT 1 FROM u WHERE u.id > t.n) l", *tables)
    once = f"EXPLAIN SELECT n FROM t WHERE EXISTS ({COUNT} HAVING count(*) > 1 AND sum(u.id) > 2)"
    assert output("sql", once, "--format", "csv", *tables).count(b"DataSourceExec") == 2


def test_a_key_of_using_comes_first_and_has_a_value_in_every_row():
    tables = "CREATE TABLE z (k INT, y INT); CREATE TABLE a (w INT, k BIGINT); CREATE TABLE m (k INT, v INT); "
    tables += "INSERT INTO z VALUES (1, 1), (2, 2); INSERT INTO a VALUES (10, 1), (70, 7); "
    tables += "INSERT INTO m VALUES (7, 5), (2, 6), (9, 9)"
    reference, queries = duckdb.connect().execute(tables), []
    for kind in "INNER", "LEFT", "RIGHT", "FULL":
        one = f"z {kind} JOIN a USING (k)"
        queries += [
            f"SELECT * FROM {one}",
            f"SELECT * FROM z NATURAL {kind} JOIN a ORDER BY k",
            f"SELECT k, z.k AS l, a.k AS r FROM {one}",
            f"SELECT a.* FROM {one}",
            f"SELECT k, count(*) FROM {one} GROUP BY k",
            f"SELECT * FROM {one} {kind} JOIN m USING (k)",
            f"SELECT * FROM m FULL JOIN ({one}) USING (k)",
            f"WITH c AS (SELECT * FROM {one}) SELECT c.k, v FROM c JOIN m ON c.k = m.k",
            f"SELECT v FROM m WHERE k IN (SELECT c.k FROM (SELECT * FROM {one}) c)",
        ]
    queries += ["SELECT z.k FROM z LEFT JOIN a USING (k) GROUP BY k"]
    answers = pa.BufferReader(output("sql", "; ".join([tables, *queries]), "--format", "arrow"))
    for sql in queries:
        rows = zip(*(column.to_pylist() for column in pa.ipc.open_stream(answers).read_all().columns), strict=True)
        assert sorted(rows, key=repr) == sorted(reference.sql(sql).fetchall(), key=repr), sql


def test_named_windows_and_rows_mean_what_sql_says_and_what_would_be_ignored_is_refused():
    rows = "WITH t (n, k) AS (VALUES (1, 1), (2, 1), (3, NULL), (4, 2))"

    def numbers(sql):
        return table("sql", f"{rows} {sql} ORDER BY t.n").column(0).to_pylist()

    windows = "FROM t WINDOW w AS (PARTITION BY k), v AS (W ORDER BY n DESC)"
    assert numbers(f"SELECT count(*) OVER (w) {windows}") == [2, 2, 1, 1]
    assert numbers(f"SELECT rank() OVER (w ORDER BY n) {windows}") == [1, 2, 1, 1]
    assert numbers(f"SELECT rank() OVER v {windows}") == [2, 1, 1, 1]
    assert numbers("SELECT (k, n) < (1, 2) FROM t") == [True, False, None, False]
    assert numbers("SELECT (k, n) >= (1, 2) FROM t") == [False, True, None, True]
    assert numbers("SELECT (k, n) = (k, 3) FROM t") == [False, False, None, False]
    assert numbers("SELECT (k, n) <> (1, 1) FROM t") == [False, True, True, True]
    for sql, message in [
        ("SELECT rank() OVER (x ORDER BY n) FROM t", "window x is not defined"),
        (f"SELECT rank() OVER (v ORDER BY k) {windows}", "cannot replace"),
        ("SELECT * FROM t TABLESAMPLE BERNOULLI (0)", "TABLESAMPLE"),
        ("SELECT * FROM t PARTITION (p)", "PARTITION"),
        ("SELECT * FROM t PREWHERE n = 1", "PREWHERE"),
        ("SELECT * FROM t CONNECT BY k = n", "CONNECT BY"),
        ("SELECT * ILIKE 'n' FROM t", "ILIKE"),
        ("SELECT k FROM t GROUP BY k WITH ROLLUP", "ROLLUP (...)"),
        ("SELECT k FROM t GROUP BY ROLLUP (1)", "no positions"),
        ("SELECT DISTINCT ON (1) k FROM t", "no positions"),
        ("SELECT 'a' SIMILAR TO 'a%'", "SIMILAR TO"),
    ]:
        assert message in failure("sql", f"{rows} {sql}")


def test_a_short_statement_with_a_huge_plan_is_refused():
    nested, doubled = "SELECT * FROM t0", "WITH t0 AS (SELECT * FROM (VALUES (1), (NULL)) v(x))"
    for _ in range(12):
        nested = f"SELECT x FROM t0 WHERE x NOT IN ({nested}) OR x = 1"
    assert "use EXISTS" in failure("sql", f"{doubled} {nested}")
    doubled += "".join(f", t{n + 1} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})" for n in range(40))
    assert "each WITH at each use" in failure("sql", f"{doubled} SELECT * FROM t40")
    apart = "SELECT * FROM (WITH b AS (SELECT x.n FROM b x JOIN b y ON x.n = y.n) SELECT n FROM b)"
    assert table("sql", "CREATE TABLE b AS SELECT 1 AS n; " + " UNION ALL ".join([apart] * 16)).num_rows == 16
    assert "more than 5000" in failure("sql", input=b"SELECT 1 UNION SELECT 1" + b" INTERSECT SELECT 1" * 6000)


def test_delete_and_update_change_only_the_rows_that_they_name():
    def after(change):
        script = f"CREATE TABLE m (x BIGINT) AS VALUES (1), (2), (3); {change}; SELECT sum(x) FROM m"
        result = run("sql", script, "--format", "csv")
        return int(result.stdout.split()[-1]) if result.returncode == 0 else result.stderr.decode()

    for change, expected in ("DELETE FROM m", 4), ("UPDATE m SET x = 10", 14):
        assert (after(f"{change} WHERE x = 2"), after(f"{change} WHERE 1 = 0")) == (expected, 6)
        assert after(f"{change} WHERE x = 1 AND x = 2") == 6
        assert "no subquery" in after(f"{change} WHERE x IN (SELECT 2)")
    assert "no subquery, join or limit" in after("DELETE FROM m LIMIT 1")
