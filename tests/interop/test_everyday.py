"""The functions that analysts reach for, and ordinary queries that DataFusion alone gets wrong, against DuckDB."""

import itertools
import re
import uuid

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from conftest import ROOT, failure, output, write


def rows_of(answer):
    return list(zip(*(column.to_pylist() for column in answer.columns), strict=True))


def answers(queries, *flags, setup=""):
    stream = pa.BufferReader(output("sql", "--format", "arrow", *flags, input=(setup + "; ".join(queries)).encode()))
    return [rows_of(pa.ipc.open_stream(stream).read_all()) for _ in queries]


def check(tmp_path, rows, queries, *flags, files=1, setup=""):
    """A query is text that both engines take, or ours and DuckDB's."""
    step = -(-rows.num_rows // files)
    for at in range(0, rows.num_rows, step):
        write(tmp_path / "t" / f"{at:06}.arrow", rows.slice(at, step))
    output("index", tmp_path / "t")
    reference = duckdb.connect().execute("SET TimeZone = 'UTC'")
    reference.register("t", rows)
    pairs = [(query, query) if isinstance(query, str) else query for query in queries]
    ours = answers([query for query, _ in pairs], "--table", f"t={tmp_path / 't'}", *flags, setup=setup)
    wrong = [pair[0] for pair, mine in zip(pairs, ours, strict=True) if mine != reference.sql(pair[1]).fetchall()]
    assert wrong == []


@pytest.mark.parametrize("workers", [0, 2])
def test_aggregates_are_duckdbs(tmp_path, start, workers):
    rng, count = np.random.default_rng(1), 6000

    def with_nulls(values, kind=None):
        return pa.array(values, kind, mask=rng.random(count) < 0.1)

    words = [f"word {'x' * (n % 200)}{n}" for n in rng.integers(0, 300, count)]
    rows = {"id": rng.permutation(count), "g": rng.integers(0, 900, count), "s": with_nulls(words)}
    rows |= {"k": with_nulls(rng.integers(-9, 9, count)), "f": with_nulls(rng.normal(size=count))}
    rows |= {"d": with_nulls(rng.choice(["a", "b", "c"], count)).dictionary_encode()}
    calls = [
        "count_if(k > 0 AND k IS NOT NULL)",
        "arg_max(s, id)",
        "arg_min(d, f)",
        "max_by(id, s || id) FILTER (WHERE k > 0)",
        "arg_max([k, g], id)",
        "percentile_disc(0.5) WITHIN GROUP (ORDER BY k)",
        "percentile_disc(0.25) WITHIN GROUP (ORDER BY f DESC)",
        "percentile_disc(1) WITHIN GROUP (ORDER BY s)",
        "quantile_disc(id, 0.07)",
        "array_agg(s ORDER BY k DESC NULLS FIRST, id)",
        "array_agg(d ORDER BY id) FILTER (WHERE k > 5)",
        "string_agg(s, '; ' ORDER BY d NULLS LAST, id DESC)",
        "count(DISTINCT (k, d))",
        "count(DISTINCT (k % 2, g))",
        "count(DISTINCT [k, g]) FILTER (WHERE f > 0)",
        "sum(DISTINCT k)",
        "sum(k * id - 1) FILTER (WHERE f > 0)",
    ]
    ours = ", ".join([*calls, "count(DISTINCT k, s)"])
    theirs = ", ".join([*calls, "count(DISTINCT (k, s)) FILTER (WHERE k IS NOT NULL AND s IS NOT NULL)"])
    ends = ["", "GROUP BY g ORDER BY g", "GROUP BY g % 2 ORDER BY g % 2", "GROUP BY id ORDER BY id"]
    queries = [(f"SELECT {ours} FROM t {end}", f"SELECT {theirs} FROM t {end}") for end in ends]
    frame = "OVER (PARTITION BY g ORDER BY id ROWS 2 PRECEDING)"
    running = "OVER (PARTITION BY g ORDER BY id)"
    queries += [f"SELECT sum(k) {frame}, count_if(id > 99) {frame}, arg_min(s, f) {running} FROM t ORDER BY id"]
    flags = ["--workers", ",".join(start("worker", "--root", tmp_path).url for _ in range(workers))] if workers else []
    check(tmp_path, pa.table(rows), queries, *flags, files=5)


MOMENTS = ["0001-01-01", "1600-02-29 12:00", "1969-12-31 23:59:59.5", "2020-05-05", "2021-01-03 00:00:01", "9999-12-31"]


def times():
    micros = pa.array([*MOMENTS, None]).cast(pa.timestamp("us"))
    nanos = pa.array(["1995-01-01", "2020-05-05"] * 3 + [None]).cast(pa.timestamp("ns"))
    days = pa.array([moment[:10] for moment in MOMENTS] + [None]).cast(pa.date32())
    return pa.table(
        {"n": range(7), "us": micros, "utc": micros.cast(pa.timestamp("us", "UTC")), "d": days, "ns": nanos}
    )


def test_times_of_any_year_are_compared(tmp_path):
    constants = ["TIMESTAMP '9999-12-31'", "TIMESTAMP '2020-05-05'", "DATE '0001-01-01'", "'9999-12-31'"]
    constants += ["TIMESTAMP '1969-12-31 23:59:59.7'", "now() - INTERVAL '1 day'"]
    operators = ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"]
    tests = [" ".join(parts) for parts in itertools.product(["us", "utc", "d"], operators, constants)]
    tests += [f"{constant} {op} us" for constant in constants for op in ["<", ">="]]
    tests += [f"us {op} d" for op in operators]
    tests += ["us IN ('9999-12-31', '2020-05-05')", "us NOT IN ('9999-12-30', '2020-05-05')", "now() BETWEEN us AND d"]
    tests += ["us NOT BETWEEN '2020-01-01' AND '9999-12-30'", "date_trunc('month', us) > '2024-01-01'"]
    tests += ["date_trunc('year', d) > '2024-01-01'", "coalesce(us, TIMESTAMP '9999-12-31') > now()"]
    tests += ["us IN ('9999-12-31', NULL)", "us NOT IN ('9999-12-31', NULL)", "CASE us WHEN '9999-12-31' THEN true END"]
    # DuckDB has the same limit on nanoseconds, so it gets microseconds.
    fine = [f"ns {op} {other}" for op in operators for other in [*constants, "us", "d"]]
    fine += [f"extract(year FROM ns) {test}" for test in ["< 9999", "BETWEEN 2000 AND 3000", "> 1000", "<> 2262"]]
    fine += ["extract(year FROM ns) IN (1, 1995)", "extract(year FROM ns) NOT IN (2020, 9999)"]
    query = "SELECT n FROM t WHERE {} ORDER BY n".format
    queries = [query(test) for test in tests] + [
        (query(test), query(test.replace("ns", "ns::timestamp"))) for test in fine
    ]
    check(tmp_path, times(), queries)


def test_times_of_any_year_are_rounded_and_subtracted(tmp_path):
    units = ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"]
    queries = [f"SELECT date_trunc('{unit}', us)::timestamp(6) FROM t WHERE n > 0 ORDER BY n" for unit in units]
    queries += ["SELECT date_trunc('month', us)::date, count(*) FROM t GROUP BY date_trunc('month', us) ORDER BY 1"]
    for step in "7 hours", "3 months":
        rest = f"(INTERVAL '{step}', us, TIMESTAMP '2000-01-01') FROM t WHERE n > 0 ORDER BY n"
        queries.append((f"SELECT date_bin{rest}", f"SELECT time_bucket{rest}"))
    pairs = "FROM t a, t b ORDER BY a.n, b.n"
    queries += [f"SELECT date_diff('{unit}', a.us, b.us), date_diff('{unit}', a.d, b.us) {pairs}" for unit in units]
    queries += [f"SELECT extract(epoch FROM a.us - b.us) {pairs}"]
    check(tmp_path, times(), queries)


def test_a_zone_decides_where_days_and_months_begin(tmp_path):
    moments = pa.array(["2026-03-08 04:30", "2026-03-08 07:10", "9999-12-01 02:00"]).cast(pa.timestamp("s"))
    path = write(tmp_path / "t.arrow", {"at": moments.cast(pa.timestamp("s", "America/New_York"))})
    counts = "SELECT date_diff('day', min(at), max(at)), date_diff('hour', min(at), max(at))"
    counts += f" FROM '{path}' WHERE at < '3000-01-01'"
    month = f"SELECT date_trunc('month', at)::text FROM '{path}' ORDER BY at"
    assert answers([counts, month]) == [
        [(1, 3)],
        [("2026-03-01T00:00:00-05:00",)] * 2 + [("9999-11-01T00:00:00-05:00",)],
    ]


def test_text_functions_hashes_and_json(tmp_path):
    rows = {"n": range(3), "s": ["/a/12/é", "none", None], "j": ['{"a": {"b": [1, 2]}, "k": "v"}', '{"k": "w"}', None]}
    calls = [r"regexp_extract(s, '\d+')", r"regexp_extract(s, '(\d+)/(.)', 2)", "md5(s)", "j ->> 'k'"]
    queries = [f"SELECT {call} FROM t ORDER BY n" for call in calls]
    queries += [f"SELECT n FROM t WHERE {test}" for test in ["j ->> 'k' = 'v'", "j ->> 'k' IN ('w', 'x')"]]
    queries += ["SELECT (j -> 'a' -> 'b' ->> 1)::int FROM t ORDER BY n"]
    for test in ["'v' = (j ->> 'k')", "(j ->> 'k') > (j -> 'a' -> 'b' ->> 0)"]:
        queries.append((f"SELECT n FROM t WHERE {re.sub('[()]', '', test)}", f"SELECT n FROM t WHERE {test}"))
    check(tmp_path, pa.table(rows), queries)
    # XXH3's own test vector. Users store these hashes.
    hashes = "SELECT hash(''), hash(1::tinyint) = hash(1::bigint), hash(NULL), length(encode(sha256('a'), 'hex'))"
    assert answers([hashes]) == [[(0x2D06800538D394C2, True, None, 64)]]


@pytest.mark.parametrize("workers", [0, 2])
def test_integers_never_wrap(tmp_path, start, workers):
    large = 1_700_000_000_000_000_000
    for part in range(3):
        rows = {"price": pa.array([70_000, None], pa.int32()), "qty": pa.array([40_000, 1], pa.int32())}
        rows |= {"ns": [large + part, large - 1 - part], "sign": [1 - part] * 2, "u": pa.array([0, 1], pa.uint8())}
        rows |= {"cents": pa.array([9_000_000, 0], pa.int32()).cast(pa.decimal128(12, 2)).cast(pa.decimal32(9, 2))}
        write(tmp_path / f"{part}.arrow", rows)
    flags = ["--table", f"t={tmp_path}"]
    if workers:
        flags += ["--workers", ",".join(start("worker", "--root", tmp_path).url for _ in range(workers))]
    for sql, remedy in [
        ("SELECT sum(price * qty) FROM t", "CAST(x AS BIGINT)"),
        ("SELECT count(*) FROM t WHERE ns * 6 > 0", "DECIMAL(38, 0)"),
        (
            "SELECT u - qty::tinyint unsigned FROM t WHERE qty = 1 UNION ALL SELECT u - 1::tinyint unsigned FROM t",
            "UInt8",
        ),
        ("SELECT -(sign - 9223372036854775807) FROM t", "Int64"),
        ("SELECT sum(ns) FROM t", "sum(CAST(x AS DECIMAL(38, 0)))"),
        ("SELECT sum(ns + 0) FROM t GROUP BY sign > 5", "DECIMAL(38, 0)"),
        ("SELECT sum(DISTINCT ns), count(*) FROM t", "DECIMAL(38, 0)"),
        ("SELECT sum(ns) OVER (ORDER BY ns) FROM t", "DECIMAL(38, 0)"),
        ("SELECT sum(cents) FROM t", "DECIMAL(38, 2)"),
    ]:
        error = failure("sql", sql, *flags)
        assert ("overflow" in error, remedy in error) == (True, True), (sql, error)
    fitting = [
        "SELECT sum(price::bigint * qty), sum(ns::decimal(38, 0)) FROM t",
        "SELECT sum(ns * sign * 5) FROM t",
        "SELECT max(s) FROM (SELECT sum(ns) OVER (ORDER BY ns ROWS 1 PRECEDING) AS s FROM t)",
        "SELECT max(CASE WHEN qty = 1 THEN qty * qty * qty END) FROM t",
    ]
    assert answers(fitting, *flags) == [[(8_400_000_000, 6 * large - 3)], [(0,)], [(2 * large + 3,)], [(1,)]]


def test_distinct_rows_take_memory_only_for_themselves(tmp_path):
    ids = np.arange(600_000)
    path = write(tmp_path / "t.arrow", {"ts": pa.array(ids % 111_000, pa.timestamp("ms")), "s": ids % 1000})
    queries = [f"SELECT count(DISTINCT {row}), count(*) FROM '{path}'" for row in ["(ts, s)", "ts, s"]]
    queries += [f"SELECT max(n) FROM (SELECT count(DISTINCT (ts, s)) AS n FROM '{path}' GROUP BY s)"]
    assert answers(queries, "--query-memory", "64MiB") == [[(111_000, 600_000)]] * 2 + [[(111,)]]


def test_uuids_and_small_booleans_are_what_they_stand_for(tmp_path):
    ids = [uuid.UUID(int=0x0123456789ABCDEF0123456789ABCDEF * n) for n in (1, 2)]
    rows = {"n": [1, 2], "u": pa.array([it.bytes for it in ids], pa.uuid()), "b": pa.array([1, 0], pa.bool8())}
    flags = ["--table", f"t={write(tmp_path / 't.arrow', rows)}"]
    shown = output("sql", "SELECT u, b AS flag FROM t ORDER BY n", "--format", "table", *flags).decode()
    assert re.findall(r"\| (\S+) +\| (\w+) +\|", shown)[1:] == [(str(ids[0]), "true"), (str(ids[1]), "false")]
    tests = [f"u = '{ids[1]}'", f"'{str(ids[0]).upper()}' < u", f"u IN ('{ids[1]}', '{uuid.UUID(int=0)}')"]
    tests += [f"u = '{ids[1]}'::uuid", "u::text LIKE '02468acf-%'", "b = false", "b IS FALSE", "NOT (b AND n > 0)"]
    assert answers([f"SELECT n FROM t WHERE {test}" for test in tests], *flags) == [[(2,)]] * len(tests)
    assert '"02468acf" is not a UUID' in failure("sql", "SELECT n FROM t WHERE u = '02468acf'", *flags)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM events a ASOF JOIN events b ON a.n >= b.n", "arg_max"),
        ("SELECT * FROM events a ASOF LEFT JOIN events b ON a.n >= b.n", "arg_max"),
        ("SELECT * FROM events a ASOF JOIN events b MATCH_CONDITION (a.n >= b.n)", "arg_max"),
        ("SELECT * FROM events MATCH_RECOGNIZE (ORDER BY n PATTERN (a) DEFINE a AS n > 0)", "sequence_match"),
        ("SELECT * FROM events PIVOT (sum(n) FOR n IN (1, 2))", "FILTER"),
        ("SELECT n IN (SELECT 1) FROM events", "LEFT JOIN"),
        ("SELECT EXISTS (SELECT 1 FROM events b WHERE b.n = a.n) FROM events a", "LEFT JOIN"),
        ("SELECT 'a' COLLATE \"de\"", "(Collate) is not supported"),
        ("SELECT * FROM evnets", "did you mean 'events'?"),
        ("SELECT DATE '9999-12-31'::timestamp", "TIMESTAMP(6)"),
        ("SELECT percentile_disc(2) WITHIN GROUP (ORDER BY n) FROM events", "from 0 to 1"),
        ("SELECT date_diff('fortnight', now(), now())", "no unit 'fortnight'"),
        ("SELECT regexp_extract('a', 'a', 1)", "groups 0 to 0"),
    ],
)
def test_what_cannot_run_gets_one_line_that_says_what_to_write(sql, message):
    error = failure("sql", f"CREATE TABLE events (n INT) AS VALUES (1); {sql}")
    assert (message in error, error.count("\n"), len(error) < 300) == (True, 1, True), error


def test_each_recipe_gives_the_table_that_is_printed_below_it():
    page = (ROOT / "docs/recipes.md").read_text()
    setup, *recipes = re.findall(r"```sql\n(.*?)```\n(?:\n```text\n(.*?)```)?", page, re.DOTALL)
    assert len(recipes) >= 7
    for sql, printed in recipes:
        assert output("sql", setup[0] + sql, "--format", "table").decode() == printed, sql


@pytest.mark.parametrize(("batch_rows", "nullable"), [(1, True), (7, False), (7, True), (32768, True)])
def test_windows_that_are_computed_a_batch_at_a_time_are_duckdbs(tmp_path, batch_rows, nullable):
    rng, count = np.random.default_rng(batch_rows), 400

    def column(values, kind):
        return pa.array(rng.choice(np.array(values, object), count), kind, mask=(rng.random(count) < 0.1) & nullable)

    rows = {"id": pa.array(rng.permutation(count)), "v": column([-5, 0, 7], pa.int64())}
    rows |= {"g": column([-(2**63), -1, 0, 2**63 - 1], pa.int64()), "u": column([0, 2**63, 2**64 - 1], pa.uint64())}
    rows |= {"b": column([-128, 0, 127], pa.int8()), "ts": column(range(-20, 20), pa.timestamp("ms"))}
    rows |= {"s": column(["a", "a text that a view does not hold"], pa.string())}
    rows = pa.table(rows, pa.schema(pa.field(name, it.type, nullable) for name, it in rows.items()))
    shifts = ["lag(v)", "lag(s, 9, 'none')", "lead(ts, 3)", "lead(v, 1, 99)", "lag(v, 500)", "row_number()"]
    running = ["sum(v)", "count(*)", "count(s)", "count_if(id > 99)"]
    queries = []
    for partition in ["", "PARTITION BY g", "PARTITION BY b, u", "PARTITION BY s", "PARTITION BY id"]:
        for order in ["ts NULLS FIRST", "g DESC NULLS LAST", "u DESC NULLS FIRST, b NULLS LAST"]:
            window = f"{partition} ORDER BY {order}"
            by_rows = [f"{call} OVER ({window}, id ROWS UNBOUNDED PRECEDING)" for call in shifts + running]
            for calls in by_rows, [f"{call} OVER ({window})" for call in running]:
                queries.append(f"SELECT {', '.join(calls)} FROM t ORDER BY id")
    ours = len(queries)
    # DataFusion turns one of two opposite windows round. The others are left to it.
    queries += ["SELECT lag(v, 2) OVER (ORDER BY id), lag(v, 2) OVER (ORDER BY id DESC) FROM t ORDER BY id"]
    others = ["lag(v IGNORE NULLS)", "lead(v IGNORE NULLS)", "lag(v, 0)", "lag(v, -1)", "sum(v) FILTER (WHERE b > 0)"]
    queries += [f"SELECT {call} OVER (PARTITION BY g ORDER BY id) FROM t ORDER BY id" for call in others]
    check(tmp_path, rows, queries, setup=f"SET datafusion.execution.batch_size = {batch_rows}; ")
    for plan in answers([f"EXPLAIN {query}" for query in queries[:ours]], "--table", f"t={tmp_path / 't'}"):
        assert ("BatchWindowExec" in str(plan), "BoundedWindowAggExec" in str(plan)) == (True, False)


def test_queries_whose_answers_fit_still_give_them(tmp_path):
    rows = {"n": range(6), "g": list("abaabb"), "f": [0.5] * 6, "x": [1, 2, 3, 4, 5, 9_000_000_000]}
    rows |= {"a": pa.array([9, 1, 9, 9, 9, 9], pa.uint32()), "b": pa.array([1, 9, 8, 1, 1, 1], pa.uint32())}
    rows |= {"took": pa.array([4 * 10**18 + 2000 * n for n in range(6)], pa.duration("ns"))}
    ranks = "row_number() OVER (PARTITION BY g ORDER BY n)", "row_number() OVER (ORDER BY n)"
    ranked = f"(SELECT *, {ranks[0]} AS f, {ranks[1]} AS rn FROM (SELECT n, g FROM t))"
    mean = "arrow_cast(avg(took) {}, 'Int64')"
    queries = [
        f"SELECT {ranks[0]} - {ranks[1]} FROM t ORDER BY n",
        f"SELECT g, f - rn, count(*) FROM {ranked} GROUP BY g, f - rn ORDER BY 1, 2",
        f"SELECT f - lag(f) OVER (ORDER BY n) FROM {ranked} ORDER BY n",
        # Here `f` is both a rank and a column of floats.
        f"SELECT t.f - r.rn FROM t JOIN {ranked} r USING (n) ORDER BY t.n",
        "SELECT n FROM t WHERE a >= b AND a - b > 5 ORDER BY n",
        ("SELECT n FROM t WHERE x % 1000 > 0 AND x * x > 3 ORDER BY n", "SELECT unnest(range(1, 5))"),
        (f"SELECT {mean.format('')} FROM t GROUP BY ROLLUP (f)", "SELECT 4000000000000005000 FROM range(2)"),
        (f"SELECT {mean.format('OVER ()')} FROM t", "SELECT 4000000000000005000 FROM range(6)"),
    ]
    check(tmp_path, pa.table(rows), queries)
