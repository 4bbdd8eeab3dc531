"""No query and no client can take a server's threads or places."""

import gzip
import os
import resource
import socket
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import FILE_ROWS, assert_comes_to_rest, assert_is_ended_in_time, cluster, eventually, table, write

# Each row has a pattern of its own, which is slow to compile.
SLOW_MATCH = "s ~ ('(' || s || '|a){900}')"
LATER_ROWS = "ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"
HOGS = [
    "SELECT count(*) FROM t a, t b WHERE a.g + b.g = -7",
    "SELECT count(*) FROM t a JOIN t b ON a.k BETWEEN b.k AND b.k + 1 AND (a.g = -1 OR b.g = -1 OR a.s < b.s)",
    "SELECT count(*) FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE a.g % 2 = b.g % 2 AND a.g + b.g = -7)",
    "SELECT max(levenshtein(repeat(s, 50), repeat(s || 'x', 50))) FROM t",
    "SELECT id FROM t WHERE id < 40000 ORDER BY levenshtein(repeat(s, 20), repeat(s || 'x', 20))",
    f"SELECT count(*) FROM t WHERE {SLOW_MATCH}",
    "SELECT * FROM t WHERE levenshtein(repeat(s, 80), repeat(s || 'x', 80)) = 0",
    "SELECT max(m) FROM (SELECT median(k) OVER (ORDER BY id) m FROM t)",
    f"SELECT max(m) FROM (SELECT median(k) OVER (PARTITION BY g % 2 {LATER_ROWS}) m FROM t)",
    f"SELECT count(f) FROM (SELECT last_value(nullif(g, g)) IGNORE NULLS OVER ({LATER_ROWS}) f FROM t)",
    f"SELECT id FROM t ORDER BY {SLOW_MATCH}",
    f"SELECT count(f) FROM (SELECT first_value({SLOW_MATCH}) OVER () f FROM t)",
    f"SELECT count(f) FROM (SELECT sum(g) OVER (PARTITION BY {SLOW_MATCH}) f FROM t)",
    f"SELECT array_agg(DISTINCT {SLOW_MATCH} ORDER BY {SLOW_MATCH}), nth_value(id, 2 ORDER BY {SLOW_MATCH}) FROM t",
    f"SELECT nth_value(id, 2 ORDER BY {SLOW_MATCH}) FILTER (WHERE g > 5) FROM t",
    f"SELECT id FROM t ORDER BY arrow_cast(({SLOW_MATCH})::INT, 'Dictionary(Int8, Int32)')",
    "SELECT count(*) FROM t a JOIN t b ON a.g % 9 = b.g % 9 AND a.s ~ ('(' || b.s || '|\\w){150}') WHERE a.id < 99999",
]
# A cluster refuses this one.
RECURSION = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r"


@pytest.mark.parametrize("sql", [*HOGS, RECURSION])
def test_a_deadline_ends_any_query_and_frees_its_processor(start, t, sql):
    server = start("serve", t, "--query-timeout", "2s", "--max-queries", 1)
    assert_is_ended_in_time(server, sql)


@pytest.mark.parametrize("sql", HOGS)
def test_a_deadline_frees_the_processors_of_workers(start, t, sql):
    workers, spread = cluster(start, t)
    assert_is_ended_in_time(start("serve", t, *spread, "--query-timeout", "2s"), sql, workers)


TEXT, NUMBERS = "repeat('a', 1000000)", "range(300000 + id)"
ONE_SLOW_CALL = [
    f"array_has_all({NUMBERS}, {NUMBERS})",
    f"array_has_any({NUMBERS}, range(-300000, id))",
    "range(300000) @> range(300000)",
    *(f"{side}trim({TEXT}, repeat('b', 500000) || 'a') = ''" for side in "blr"),
    f"trim(BOTH repeat('b', 500000) || 'a' FROM {TEXT}) = ''",
    f"strpos({TEXT}, repeat('a', 500000) || 'b') > 0",
    f"position(repeat('a', 500000 + id) || 'b' IN {TEXT}) > 0",
]


@pytest.mark.parametrize("count", [0, 1])
def test_a_call_that_would_take_minutes_over_one_row_is_refused(start, t, count):
    server = start("serve", t, *cluster(start, t, count=count)[1], "--query-timeout", "20s")
    for call in ONE_SLOW_CALL:
        assert "would take too long" in server.refusal(f"SELECT {call} FROM t WHERE id < 1"), call
    quick = f"""{NUMBERS} @> [1, 2] AND array_has_any({NUMBERS}, range(299999, 400000))
        AND position('b' IN {TEXT} || s || 'b') > 0 AND strpos({TEXT} || s, s) > 0 AND rtrim({TEXT} || s, s) = {TEXT}"""
    assert server.values(f"SELECT {quick} AS a FROM t WHERE id < 1") == [True]


def test_a_worker_serves_others_beside_hogs_and_stops_those_whose_coordinator_dies(start, t):
    [worker], spread = cluster(start, t, count=1)
    doomed, other = start("serve", t, *spread), start("serve", t, *spread)
    for sql in HOGS[0], HOGS[4]:
        doomed.begin(sql)
    eventually(lambda: worker.cpu_seconds() > 3)
    assert (
        other.values("SELECT count(*) FROM t WHERE id % 2 = 0") == [2 * FILE_ROWS] and worker.get("/healthz") == "ok\n"
    )
    assert doomed.metric("server_active_queries") == 2
    doomed.process.kill()
    assert_comes_to_rest(worker)


def thread_ticks(service, name):
    """The user time of each thread that has this in its name."""
    stats = [path.read_text().rsplit(")") for path in Path(f"/proc/{service.process.pid}/task").glob("*/stat")]
    return {title: int(figures.split()[11]) for title, figures in stats if name in title}


def test_a_query_that_loses_its_place_is_held_on_its_workers_until_it_has_one_again(start, t):
    def ticks():
        return thread_ticks(worker, "ringscan-lane")

    def busy_threads():
        before = ticks()
        time.sleep(1)
        return {thread for thread, count in ticks().items() if count > before.get(thread, count)}

    [worker], spread = cluster(start, t, count=1)
    server = start("serve", t, *spread, "--max-queries", 1)
    # Each new query is taken for short, and takes an older one's place. There is one place in each of the two lines.
    for count in range(1, 5):
        server.begin(HOGS[3])
        eventually(lambda count=count: server.metric("server_active_queries") == count and busy_threads())
    started = {thread for thread, count in ticks().items() if count > 0}
    eventually(lambda: 0 < len(busy_threads()) <= len(started) / 2)
    running = "SELECT id FROM system.queries WHERE text LIKE 'SELECT max(lev%' AND state = 'running'"
    placed = busy_threads()
    for query in server.values(running):
        server.ask(f"KILL QUERY {query}")
    eventually(lambda: server.metric("server_active_queries") < 4)
    eventually(lambda: len(ticks()) < len(started) and (busy_threads() & started) - placed)


def test_stages_that_feed_other_workers_stay_off_the_threads_that_answer_calls(start, t):
    def ticks(name):
        return sum(sum(thread_ticks(worker, name).values()) for worker in workers)

    workers, spread = cluster(start, t, count=3)
    server = start("serve", t, *spread, "--max-queries", 8)
    for _ in range(4):
        server.begin("SELECT g, sum(levenshtein(repeat(s, 50), repeat(s || 'x', 50))) FROM t GROUP BY g")
    eventually(lambda: sum(worker.cpu_seconds() for worker in workers) > 6)
    assert ticks("ringscan-lane") > 10 * ticks("tokio")


def test_a_deadline_ends_a_window_that_a_cluster_runs_on_its_coordinator(start, tmp_path):
    pq.write_table(
        pa.table({"id": np.arange(4 * FILE_ROWS), "k": np.arange(4 * FILE_ROWS) % 1000}), tmp_path / "t.parquet"
    )
    workers = "--workers", start("worker", "--root", tmp_path).url
    server = start("serve", f"--table=t={tmp_path}", *workers, "--query-timeout", "2s")
    frame = "ORDER BY id ROWS BETWEEN 500000 PRECEDING AND UNBOUNDED FOLLOWING"
    assert_is_ended_in_time(server, f"SELECT max(m) FROM (SELECT median(k) OVER ({frame}) m FROM t)")


def test_a_deadline_ends_the_search_for_a_files_columns(start, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}')
    server = start("serve", f"--table=t={tmp_path}", "--query-timeout", "2s")
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n' * 1_000_000) * 500)
    assert_is_ended_in_time(server, "SELECT n FROM t LIMIT 1")


def test_a_deadline_ends_a_costly_filter_on_folders(start, tmp_path):
    for day in range(2000):
        write(tmp_path / f"day=the day number {day}/0.arrow", {"n": [day]})
    server = start("serve", f"--table=t={tmp_path}", "--query-timeout", "2s")
    assert_is_ended_in_time(server, "SELECT n FROM t WHERE day ~ ('(' || day || '|\\w){150}')")


def test_short_queries_and_kill_are_served_beside_more_hogs_than_places(start, t):
    server = start("serve", t, "--max-queries", 1)
    clients = [server.begin(HOGS[0]) for _ in range(4)]
    eventually(lambda: server.metric("server_active_queries") == 4)
    assert server.values("SELECT count(*) FROM t WHERE id % 2 = 0") == [2 * FILE_ROWS]
    clients.pop().kill()
    eventually(lambda: server.metric("server_active_queries") == 3)
    for id in server.values("SELECT id FROM system.queries WHERE text LIKE '%-7' AND error IS NULL"):
        assert server.values(f"KILL QUERY {id}") == [id]
    assert all(b"cancelled" in client.communicate()[1] for client in clients)
    eventually(server.is_idle)


def test_kill_may_be_sent_as_an_update(start, t):
    server = start("serve", t)
    client = server.begin(HOGS[0])
    eventually(lambda: server.states("t a, t b") == ["running"])
    [query] = server.values("SELECT min(id) FROM system.queries WHERE text LIKE 'SELECT count%'")
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.adbc_statement.set_sql_query(f"KILL QUERY {query}")
        assert cursor.adbc_statement.execute_update() == 1
    assert b"cancelled" in client.communicate()[1]


def test_costly_keys_and_guarded_windows_give_the_rows_of_an_unguarded_query(start, t):
    text = "reverse(s || 'x')"
    narrow = "arrow_cast(concat(id / 500 % 120, 'x'), 'Dictionary(Int8, Utf8)')"
    few = "WITH few AS (SELECT * FROM t WHERE id % 500 = 0)"
    queries = [
        f"SELECT id, s __key_1 FROM few ORDER BY {text} DESC, id LIMIT 700 OFFSET 3",
        "SELECT a.id, b.id b FROM few a JOIN few b ON a.g = b.g AND a.s || 'x' < b.s ORDER BY a.s || b.s",
        f"""SELECT id, lag({text}, 2, 'none') OVER w a, max({text}) OVER w b, rank() OVER w c, median(k % 9) OVER w d
            FROM few WINDOW w AS (PARTITION BY left({text}, 2) ORDER BY {text}) ORDER BY id""",
        f"""SELECT id, last_value({text}) OVER (PARTITION BY g % 7 {LATER_ROWS}) a, min(s) OVER (PARTITION BY g % 7) b,
            count(DISTINCT g) OVER (PARTITION BY g % 3) c, ntile(3) OVER (PARTITION BY g % 7 ORDER BY id) d
            FROM few ORDER BY id""",
        """SELECT id, max(s) FILTER (WHERE s ~ '1$') OVER (ORDER BY id) a, first_value(s) OVER (ORDER BY id DESC) b
            FROM few ORDER BY id""",
        f"""SELECT g % 5 a, string_agg(DISTINCT left({text}, 3), ',' ORDER BY left({text}, 3)) b,
            first_value(id ORDER BY {text}) c FROM few GROUP BY ROLLUP (g % 5) ORDER BY 1""",
        """SELECT unnest(array_agg(id ORDER BY replace(CASE WHEN g > 99 THEN s ELSE 'none' END, ',', '')::BIGINT)
            FILTER (WHERE g > 99)) FROM few""",
        f"SELECT id FROM few ORDER BY {narrow}, id",
        f"SELECT id, count({narrow}) OVER (PARTITION BY {narrow} ORDER BY id) a FROM few ORDER BY id",
        f"""SELECT g % 7 a, nth_value(id, 1 ORDER BY {text}) FILTER (WHERE g > 500) b, max({text}) c,
            nth_value({text}, 2 ORDER BY {text}) FILTER (WHERE g < 200 AND random() < 2) d,
            count(*) FILTER (WHERE {text} > 'x5') e FROM few GROUP BY 1 ORDER BY 1""",
    ]
    servers = start("serve", t), start("serve", t, *cluster(start, t)[1])
    for sql in queries:
        expected = table("sql", f"{few} {sql}", t)
        for server in servers:
            assert expected.num_rows > 5 and server.ask(f"{few} {sql}").to_pylist() == expected.to_pylist(), sql


def test_a_query_that_an_index_makes_small_does_not_wait_behind_a_long_one(start, large):
    server = start("serve", large, "--max-queries", 1)
    server.begin("SELECT sum(n % 7 * value) FROM large, range(100000)")
    eventually(lambda: server.states("range(") == ["running"])
    assert server.values("SELECT sum(n % 2) FROM large WHERE n BETWEEN 1000 AND 1999") == [500]
    server.begin("SELECT sum(n % 3) FROM large")
    eventually(lambda: server.states("n % 3") == ["waiting"])


def test_paused_clients_hold_no_place_and_go_on_when_they_read(start, large):
    server = start("serve", large, "--max-queries", 1)
    clients = [server.begin("SELECT n FROM large", "--format", "arrow") for _ in range(2)]
    eventually(lambda: server.states("SELECT n FROM") == ["paused"] * 2)
    assert server.values("SELECT max(n + 1) FROM large") == [40_000_000]
    rows = pa.ipc.open_stream(clients[0].stdout).read_all()["n"].to_numpy()
    assert (len(rows), rows.sum()) == (40_000_000, 39_999_999 * 20_000_000)


def test_a_paused_clients_query_ends_at_its_deadline_and_lets_go_of_its_files(start, large):
    server = start("serve", large, "--query-timeout", "3s")
    client = server.begin("SELECT n FROM large", "--format", "arrow")
    eventually(lambda: server.states("SELECT n FROM") == ["timed_out"])
    eventually(lambda: server.metric("running_scans") + server.metric("server_active_queries") == 0)
    assert b"limit of 3s" in client.communicate()[1]


def test_a_result_that_is_made_and_not_read_is_still_under_its_deadline(start, t):
    server = start("serve", t, "--query-timeout", "3s")
    server.begin("SELECT lpad('x', 6000000) FROM range(16)", "--format", "arrow")
    eventually(lambda: server.states("lpad") == ["timed_out"])


def test_an_empty_folder_is_a_table_that_fills(start, tmp_path):
    server = start("serve", "--table", f"t={tmp_path}", "--sorted-by", "n", "--cast", "n=Int64")
    assert server.values("SELECT count(*) FROM t") == [0] and "no Arrow files yet" in server.refusal("SELECT n FROM t")
    write(tmp_path / "a.arrow", {"n": [5]})
    assert server.values("SELECT n FROM t") == [5]


def test_a_column_whose_types_conflict_fails_only_the_queries_that_use_it(start, tmp_path):
    for day, bitrate in enumerate([[300], ["high"], [500]]):
        write(tmp_path / f"day={day}/a.arrow", {"id": [day], "bitrate": bitrate})
    server = start("serve", "--table", f"t={tmp_path}")
    assert server.said("bitrate")
    for _ in range(2):
        assert server.values("SELECT sum(id) FROM t") == [3] and server.values("SELECT id FROM t WHERE day = 1") == [1]
        for use in "*", "sum(bitrate)", "count(bitrate)", "upper(bitrate)", "id, bitrate IS NULL", "bitrate.x":
            assert "day=1/a.arrow" in server.refusal(f"SELECT {use} FROM t"), use
        assert "--cast" in server.refusal("SELECT id FROM t WHERE bitrate > 1")


def test_a_server_with_no_descriptor_left_waits_and_recovers(start, t):
    server = start("serve", t, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    sockets = [socket.create_connection(("127.0.0.1", server.url.rsplit(":")[-1])) for _ in range(100)]
    eventually(lambda: server.said("cannot take a connection"))
    eventually(server.is_idle)
    for connection in sockets:
        connection.close()
    eventually(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 30)
    assert server.values("SELECT count(*) FROM t") == [4 * FILE_ROWS]


def test_failures_are_logged_on_one_line_each_and_rust_log_works(start, t):
    quiet, verbose = start("serve", t), start("serve", t, environment={"RUST_LOG": "ringscan=debug"})
    for server in quiet, verbose:
        server.ask("SELECT 1")
        server.refusal("SELECT CAST(s || chr(10) || 'forged' AS INT) FROM t")
        eventually(lambda server=server: server.said("a query failed"))
        assert "\\nforged" in server.said("a query failed")[0]
    assert verbose.said("DEBUG ringscan::query: a query ended") and not quiet.said("a query ended")
    assert quiet.metric("server_query_seconds_count") == 2 and 'le="300"' in quiet.get("/metrics")
    assert "# HELP ringscan_server_active_queries" in quiet.get("/metrics")
