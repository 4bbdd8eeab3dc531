"""No query can take the memory of a server or a worker, or fail because another has."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import FILE_ROWS, cluster, eventually, failure, rows_of

MIB = 1 << 20
ALL_ROWS = "ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
EARLIER_ROWS = "ORDER BY -id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"
ONE_LONG_TEXT = "lpad(s, CASE id WHEN 0 THEN 9000 ELSE 1 END, 'x')"
ONE_LONG_LIST = "range(CASE id WHEN 0 THEN 99999 ELSE 1 END)"
COPIES_OF_ONE_TEXT = [
    f"first_value({ONE_LONG_TEXT}) OVER ({ALL_ROWS})",
    f"nth_value({ONE_LONG_TEXT}, 1) OVER (PARTITION BY id / 1000000 {ALL_ROWS})",
    f"max({ONE_LONG_TEXT}) OVER (PARTITION BY id / 1000000 {EARLIER_ROWS})",
]
GLUTTONS = [
    "SELECT max(r) FROM (SELECT n * 1.0 / sum(n) OVER () r FROM large)",
    "SELECT count(*) FROM (SELECT unnest(range(g * 20)) FROM t WHERE id < 5000)",
    "SELECT max(cardinality(a)) FROM (SELECT array_agg(k) OVER (PARTITION BY g % 10) a FROM t)",
    "SELECT max(cardinality(a)) FROM (SELECT array_agg(k) OVER (ORDER BY id) a FROM t)",
    "SELECT max(length(repeat(s, 10000))) FROM t WHERE id < 3000",
    "SELECT * FROM t WHERE length(repeat(s, 100000000)) = 1",
    "SELECT cardinality(range(500000000))",
    "SELECT length(repeat('x', 2000000000))",
    "SELECT cardinality(array_repeat(k, CASE WHEN id = 200000 THEN 1000000000 ELSE 1 END)) FROM t",
    "SELECT cardinality(generate_series(TIMESTAMP '1970-01-01', TIMESTAMP '2200-01-01', INTERVAL '1 second'))",
    "SELECT lpad(s, 60000) p FROM t ORDER BY p",
    "SELECT max(length(p || s)) FROM t, (SELECT repeat(min(s), 2000) p FROM t)",
    "SELECT max(length(f)) FROM (SELECT first_value(lpad(s, CASE id WHEN 0 THEN 900 ELSE 1 END)) OVER () f FROM t)",
    *(f"SELECT max(length(f)) FROM (SELECT {call} f FROM t WHERE id < 200000)" for call in COPIES_OF_ONE_TEXT),
    f"SELECT max(cardinality(f)) FROM (SELECT first_value({ONE_LONG_LIST}) OVER ({ALL_ROWS}) f FROM t)",
]


def test_a_query_that_multiplies_its_rows_answers_or_is_refused_within_the_formula(start, t, large):
    server = start("serve", t, large, "--query-memory", "128MiB", "--query-timeout", "5s")
    server.ask("SELECT max(s), max(k) FROM t")
    assert_holds_the_formula(server, server, GLUTTONS)
    server = start("serve", t, "--query-memory", "128MiB")
    assert server.values("SELECT max(r) FROM (SELECT g * 1.0 / max(g) OVER () r FROM t)") == [1]
    assert server.values("SELECT length(repeat('x', 10000000)) + cardinality(range(1000000))") == [11_000_000]
    assert "too long" in server.refusal("SELECT levenshtein(repeat('a', 1000000), repeat('b', 1000000))")


def test_a_worker_answers_or_refuses_such_a_query_within_the_formula(start, t):
    [worker], spread = cluster(start, t, "--query-memory", "128MiB", count=1)
    server = start("serve", t, *spread, "--query-memory", "128MiB", "--query-timeout", "5s")
    server.ask("SELECT max(s), max(k) FROM t")
    assert_holds_the_formula(worker, server, [sql for sql in GLUTTONS if "FROM t" in sql])


def assert_holds_the_formula(watched, server, queries):
    """`watched` has 64 MiB of pool and 128 MiB of query memory."""
    program_bytes = watched.status("RssFile") << 10

    def ask(sql):
        try:
            server.ask(sql)
        finally:
            # The client may hear of the end before the query's threads do.
            eventually(watched.is_idle)

    with ThreadPoolExecutor() as pool:
        for sql in queries:
            running, peak_bytes = pool.submit(ask, sql), 0
            while not running.done():
                peak_bytes = max(peak_bytes, watched.status("RssAnon") << 10)
                time.sleep(0.005)
            assert running.exception() is None or re.search("Exhausted|Deadline", str(running.exception())), sql
            # On a busy machine a query may grow for some time between two looks at it.
            assert peak_bytes < 1.5 * (64 + 128 + 64 + 8 * os.cpu_count()) * MIB, sql
    assert watched.status("VmHWM") << 10 < program_bytes + 1024 * MIB


def test_rows_from_parquet_count_for_their_own_query_on_threads_that_another_has_used(start, tmp_path):
    pq.write_table(pa.table({"s": ["x" * 1000] * 30_000}), tmp_path / "t.parquet")
    pq.write_table(pa.table({"n": [1]}), tmp_path / "small.parquet")
    server = start("serve", *(f"--table={name}={tmp_path / name}.parquet" for name in ("t", "small")))
    for _ in range(5):
        assert server.values("SELECT count(*) FROM (SELECT n FROM small UNION ALL SELECT n FROM small)") == [2]
        assert server.values("SELECT max(length(s) + n) FROM (SELECT s, count(*) OVER () n FROM t)") == [31_000]
    peaks = server.values("SELECT peak_memory_bytes FROM system.queries WHERE text LIKE '%OVER%t)' AND result_rows = 1")
    # The window holds the 30 MB that were read, and a copy of its own.
    assert len(peaks) == 5 and min(peaks) > 60_000_000


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT s FROM t WHERE id < 300000 ORDER BY s",
        "SELECT count(*), sum(n) FROM (SELECT s, count(*) n FROM t WHERE id < 200000 GROUP BY s)",
        "SELECT count(*), min(a.s) FROM t a JOIN t b ON a.k = b.k WHERE a.id < 60000 AND b.id < 200000",
    ],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_sorts_aggregates_and_joins_do_not_fail_because_others_run(start, t, sql, workers):
    _, spread = cluster(start, t, "--query-memory", "16MiB", count=workers)
    server = start("serve", t, *spread, "--query-memory", "16MiB", "--max-queries", 6)
    alone = server.ask(sql)
    with ThreadPoolExecutor(6) as pool:
        assert all(rows.equals(alone) for rows in pool.map(server.ask, [sql] * (18 if workers else 6)))


def test_aggregates_that_give_many_rows_from_two_workers_do_not_fail_because_others_run(start, t):
    server = start("serve", t, *cluster(start, t, "--query-memory", "16MiB")[1], "--max-queries", 4)
    with ThreadPoolExecutor(4) as pool:
        for rows in pool.map(server.ask, ["SELECT s, count(*) n, max(id) FROM t WHERE id % 3 = 0 GROUP BY s"] * 8):
            assert sorted(rows.column(2).to_pylist()) == list(range(0, 4 * FILE_ROWS, 3))


@pytest.mark.parametrize("has_worker", [False, True])
def test_a_tenant_of_any_name_is_held_to_its_memory_and_can_sort_in_it(start, t, tmp_path, has_worker):
    for name in "small", "large":
        (tmp_path / name).write_text(name)
    (tmp_path / "ringscan.toml").write_text(
        '[tenants."zürich"]\ntoken_file = "small"\ntables = ["t"]\nquery_memory = "16MiB"\n'
        '[tenants.acme]\ntoken_file = "large"\nadmin = true\n'
    )
    workers, spread = cluster(start, t, count=int(has_worker))
    server = start("serve", t, "--config", tmp_path / "ringscan.toml", *spread)
    join = "SELECT count(*), min(a.s < b.s) FROM t a JOIN t b ON a.k = b.k"
    assert "more memory" in server.with_token("small").refusal(join)
    assert server.with_token("large").values(join) == [4 * FILE_ROWS]
    in_order = server.with_token("small").values("SELECT s FROM t WHERE id < 600000 ORDER BY s")
    assert len(in_order) == 600_000 and in_order == sorted(in_order)
    paused = server.with_token("small").begin("SELECT * FROM t", "--format", "arrow")
    eventually(lambda: server.with_token("small").states("* FROM t") == ["paused"] and server.is_idle())
    assert pa.ipc.open_stream(paused.stdout).read_all().num_rows == 4 * FILE_ROWS
    assert 'group="zürich"' in [*workers, server][0].with_token("large").get("/metrics")


AS_WRITTEN = "SET datafusion.optimizer.join_reordering = false; SET datafusion.execution.target_partitions = 2"
FEW = "(SELECT id FROM t WHERE id % 300000 = 0) b"
CAN_SPILL = [
    f"t a JOIN {FEW} ON a.id > b.id",
    f"t a RIGHT JOIN {FEW} ON a.id > b.id + 200000",
]
MUST_FIT = [
    f"t a LEFT JOIN {FEW} ON a.id + b.id < 100",
    f"t a WHERE NOT EXISTS (SELECT 1 FROM {FEW} WHERE a.id + b.id < 100)",
    f"(SELECT s, count(*) id FROM t GROUP BY s) a JOIN {FEW} ON a.id > b.id",
]


@pytest.mark.parametrize("join", CAN_SPILL + MUST_FIT)
def test_a_nested_loop_that_does_not_fit_spills_rightly_or_is_refused(t, join):
    sql = f"{AS_WRITTEN}; SELECT count(*), max(a.s) FROM {join}"
    if join in CAN_SPILL:
        assert rows_of("sql", sql, t, "--query-memory", "16MiB") == rows_of("sql", sql, t, "--query-memory", "1GiB")
    else:
        assert "has to fit in memory" in failure("sql", sql, t, "--query-memory", "16MiB")


def test_a_table_is_not_made_from_a_nested_loop_that_would_repeat_its_rows(t):
    sql = f"{AS_WRITTEN}; CREATE TABLE made AS SELECT count(*), max(a.s) FROM {MUST_FIT[0]}; SELECT * FROM made"
    assert "has to fit in memory" in failure("sql", sql, t, "--query-memory", "16MiB")


def test_a_nested_loop_on_workers_that_does_not_fit_is_refused_in_plain_words(start, t):
    server = start("serve", t, *cluster(start, t, "--query-memory", "16MiB")[1], "--query-memory", "16MiB")
    few = "(SELECT value id FROM range(3000000) WHERE value % 1000000 = 0) b"
    assert "has to fit in memory" in server.refusal(f"SELECT count(*), max(a.s) FROM t a JOIN {few} ON a.g > b.id")


def test_spills_have_a_limit_whose_error_names_the_flag(start, t):
    limits = "--query-memory", "16MiB", "--spill-limit", "1MiB"
    worker = start("worker", "--root", t.rpartition("=")[2], *limits)
    for server in start("serve", t, *limits), start("serve", t, "--workers", worker.url):
        assert "--spill-limit" in server.refusal("SELECT s FROM t ORDER BY s")
