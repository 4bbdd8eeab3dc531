"""`ringscan serve` and `ringscan worker` as real processes on loopback, with the ADBC driver and the CLI."""

import os
import re
import signal
import subprocess
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import adbc_driver_flightsql.dbapi as flight_sql
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from conftest import BINARY, SAMPLE, assert_same, eventually, failure, full_read, output, run, table, write

ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"
EVENTS = ["--table", f"events={SAMPLE}"]
TOKEN = {"RINGSCAN_TOKEN": "open-sesame"}


@pytest.fixture
def tls(tmp_path):
    """The flags of a server, and those of a client that trusts it."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(
        [*request.split(), *extensions.split(), "-keyout", key, "-out", cert], capture_output=True, check=True
    )
    return ["--tls-cert", cert, "--tls-key", key], ["--tls-ca", cert]


def test_adbc_lists_tables_and_runs_plain_and_prepared_queries(start):
    server = start("serve", *EVENTS)
    assert_same(server.ask("SELECT * FROM events"), full_read(SAMPLE))
    with flight_sql.connect(server.url, autocommit=True) as connection, connection.cursor() as cursor:
        [catalog] = connection.adbc_get_objects(depth="all").read_all().to_pylist()
        assert [table["table_name"] for table in catalog["catalog_db_schemas"][0]["db_schema_tables"]] == ["events"]
        assert connection.adbc_get_table_schema("events").names == full_read(SAMPLE).schema.names
        assert connection.adbc_get_info()["vendor_name"] == "Ringscan"
        for marks in ("?", "?"), ("$1", "$2"):
            for session in 3, 4:
                cursor.execute(
                    "SELECT count(*), min(session_id) FROM events WHERE session_id = {} AND event <> {}".format(*marks),
                    (session, "exit"),
                )
                assert cursor.fetchall() == [(19, session)]
    assert server.ask("SELECT ? + 1 AS n, ? AS s", (41, "it's")).to_pylist() == [{"n": 42, "s": "it's"}]
    for values in None, (1, 2):
        with pytest.raises(flight_sql.ProgrammingError, match="has 1 parameters"):
            server.ask("SELECT ?", values)
    assert server.ask("SELECT time FROM events WHERE false").num_rows == 0
    assert server.get("/healthz") == "ok\n" and server.metric("cached_bytes_total") > 0


def test_gauges_rise_with_a_query_and_fall_back_after_it(start, tmp_path):
    server = start("serve", "--table", f"t={write(tmp_path / 't.arrow', {'id': np.arange(500_000)})}")
    assert server.metric("budget_bytes") == 64 << 20
    client = server.begin("SELECT sum(id % 7 * value) FROM t, range(1000000000000)")
    eventually(lambda: server.metric("open_files") == 1 and server.metric("cache_bytes") > 0)
    client.kill()
    client.communicate()
    eventually(lambda: not any(map(server.metric, ["open_files", "held_bytes", "running_scans", "in_flight_reads"])))
    assert 0 < server.metric("cache_bytes") <= server.metric("resident_bytes") <= 64 << 20


def test_the_cli_gets_the_same_rows_from_a_server(start, tmp_path):
    path = write(tmp_path / "v.arrow", {"v": pa.array([f"{row:0200}" for row in range(100_000)], pa.string_view())})
    server, sql = start("serve", "--table", f"t={path}"), "SELECT v FROM t ORDER BY v"
    assert_same(table("sql", sql, "--connect", server.url), full_read(path))
    assert server.ask(sql).get_total_buffer_size() < 2 * path.stat().st_size
    script = b".tables\nSELECT ';' AS a; SELECT 2 AS b;\n.schema t"
    assert (
        output("sql", "--connect", server.url, "--format", "csv", input=script) == b"t\na\n;\nb\n2\nt\n  v Utf8View\n"
    )
    assert "Did you mean" in failure("sql", "SELECT vv FROM t", "--connect", server.url)
    escaped = r"SELECT E'C:\\new it\'s' AS a, 'é' AS b"
    assert table("sql", escaped, "--connect", server.url).to_pylist() == [{"a": "C:\\new it's", "b": "é"}]
    assert server.ask(f"{escaped}, ? AS c", (1,)).to_pylist() == [{"a": "C:\\new it's", "b": "é", "c": 1}]


def test_clients_can_only_query_the_registered_tables(start, tmp_path):
    server, target = start("serve", *EVENTS), tmp_path / "out.csv"
    for sql in [
        f"COPY events TO '{target}'",
        f"EXPLAIN ANALYZE COPY events TO '{target}'",
        f"CREATE EXTERNAL TABLE x STORED AS ARROW LOCATION '{SAMPLE}'",
        "CREATE VIEW v AS SELECT 1",
        "SELECT 1 AS a INTO x",
        "EXPLAIN ANALYZE SELECT 1 AS a INTO x",
        "DROP TABLE events",
        "INSERT INTO events SELECT * FROM events",
        "SET datafusion.execution.batch_size = 1",
        "RESET datafusion.execution.batch_size",
        "PREPARE p AS SELECT 1",
    ]:
        assert "only queries" in failure("sql", sql, "--connect", server.url), sql
    for sql in f"SELECT * FROM '{SAMPLE}'", f"DESCRIBE '{SAMPLE}'", f"SELECT (SELECT count(*) FROM '{SAMPLE}')":
        assert "not found" in failure("sql", sql, "--connect", server.url), sql
    with pytest.raises(flight_sql.Error, match="exactly one"):
        server.ask("SELECT 1; DROP TABLE events")
    assert not target.exists() and output("sql", "--connect", server.url, input=b".tables") == b"events\n"


def test_each_limit_gives_a_clear_refusal(start):
    server = start("serve", *EVENTS, "--max-queries", 1, "--max-waiting", 1, "--max-statement-size", "100KB")
    assert "limit is 100000" in failure("sql", f"SELECT '{'x' * 100_000}'", "--connect", server.url)
    assert "words and operators" in failure("sql", "SELECT 1" + "+1" * 40_000, "--connect", server.url)
    clients = [server.begin(ENDLESS) for _ in range(2)]
    eventually(lambda: server.metric("server_active_queries") == 2)
    time.sleep(1)
    with pytest.raises(flight_sql.Error, match="too many queries"):
        server.ask("SELECT 1")
    for client in clients:
        client.kill()
        client.communicate()
    eventually(lambda: server.metric("server_active_queries") == 0)
    assert server.ask("SELECT 1" + "+1" * 300).column(0).to_pylist() == [301]
    hasty = start("serve", *EVENTS, "--query-timeout", "2s")
    assert "limit of 2s" in failure("sql", ENDLESS, "--connect", hasty.url)


def test_a_statement_that_is_slow_to_plan_keeps_no_other_from_running(start):
    server = start("serve", *EVENTS, "--query-timeout", "5s", environment={"TOKIO_WORKER_THREADS": "1"})
    slow = f"{ENDLESS} WHERE " + " OR ".join(f"value < {n}" for n in range(3000))
    assert "limit of 5s" in failure("sql", slow, "--connect", server.url)
    assert server.ask("SELECT 7").column(0).to_pylist() == [7]


def test_a_client_that_stops_reading_holds_the_scan_back_and_one_that_leaves_ends_it(start, tmp_path):
    path = write(tmp_path / "n.arrow", {"n": np.arange(30_000_000)})
    server = start("serve", "--table", f"t={path}")
    with subprocess.Popen(
        [BINARY, "sql", "SELECT n FROM t", "--connect", server.url, "--format", "arrow"], stdout=subprocess.PIPE
    ) as client:
        client.stdout.read(1000)
        time.sleep(3)
        assert server.metric("read_bytes_total") < path.stat().st_size / 2
    eventually(lambda: server.metric("running_scans") + server.metric("server_active_queries") == 0)


def test_sigterm_lets_a_running_query_finish(start):
    server = start("serve", *EVENTS)
    client = server.begin("SELECT count(value * 2) FROM range(100000000)")
    eventually(lambda: server.metric("server_active_queries") == 1)
    server.process.send_signal(signal.SIGTERM)
    assert b"100000000" in client.communicate()[0] and server.process.wait(60) == 0


def test_other_addresses_need_a_token_and_the_token_and_tls_are_checked(start, tls, tmp_path):
    for command in ["serve", *EVENTS], ["worker", "--root", tmp_path]:
        assert "needs a token" in failure(*command, "--listen", "192.0.2.1:0")
    (token := tmp_path / "token").write_text("open-sesame\r\n")
    plain, secure = start("serve", *EVENTS, environment=TOKEN), start("serve", *EVENTS, "--token-file", token, *tls[0])
    for environment in {}, {"RINGSCAN_TOKEN": "open-sesam"}:
        assert "token is missing or wrong" in failure(
            "sql", "SELECT 1", "--connect", plain.url, env=os.environ | environment
        )
    with pytest.raises(urllib.error.HTTPError, match="401"):
        plain.get("/metrics")
    assert plain.get("/healthz") == "ok\n" and "ringscan_" in plain.get("/metrics", Authorization="Bearer open-sesame")

    query = ["sql", "SELECT 6 * 7", "--connect", secure.url, "--token-file", token]
    assert b"42" in output(*query, *tls[1]) and "certificate" in failure(*query)
    options = {
        "adbc.flight.sql.authorization_header": "Bearer open-sesame",
        "adbc.flight.sql.client_option.tls_root_certs": tls[1][1].read_text(),
    }
    assert secure.ask("SELECT 1", **options).num_rows == 1


@pytest.fixture
def data(tmp_path):
    for file in range(12):
        ids = np.arange(file * 40_000, (file + 1) * 40_000)
        words = pa.array(np.array(["a", "b", f"f{file}"])[ids % 3]).dictionary_encode()
        inner = pa.StructArray.from_arrays([pa.array(ids % 11), pa.array(ids)], ["x", "y"])
        write(
            tmp_path / f"data/day={file // 4}/{file:02}.arrow",
            {"id": ids, "key": ids * 7919 % 1000, "word": words, "s": inner},
        )
    return tmp_path / "data"


def test_three_workers_give_the_answers_of_one_process_mostly_from_their_caches(start, data):
    workers = [start("worker", "--root", data) for _ in range(3)]
    local, spread = (
        ["sql", "--table", f"t={data}", "--sorted-by", "t=id"],
        ["--workers", ",".join(worker.url for worker in workers)],
    )
    for k in range(6):
        write(data / f"_few/{k}.arrow", {"k": [k, k + 10]})
    few = f"'{data}/_few'"
    queries = [
        "SELECT day, word, count(*), sum(id), count(DISTINCT key) FROM t GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT count(*), sum(a.id - b.key) FROM t a JOIN t b ON a.key * 401 = b.id",
        "SELECT count(*), sum(b.id) FROM (SELECT id FROM t WHERE id < 5) a JOIN t b ON a.id = b.key",
        "SELECT id, key, word FROM t ORDER BY key DESC, id LIMIT 7",
        "SELECT id, s.x FROM t WHERE key = 3 AND day > 0 ORDER BY id",
        "SELECT sum(n) FROM (SELECT key AS n FROM t UNION ALL SELECT s.y FROM t WHERE id > (SELECT avg(id) FROM t))",
        "SELECT id, max(key) FROM t GROUP BY 1 ORDER BY 1 LIMIT 9",
        "SELECT id, count(*) OVER (PARTITION BY id) FROM t ORDER BY id LIMIT 9",
        "SELECT sum(r * id) FROM (SELECT id, rank() OVER (PARTITION BY key ORDER BY id) r FROM t WHERE key = 3)",
        "SELECT count(*) FROM (SELECT key FROM t WHERE key = 3 EXCEPT ALL SELECT 3)",
        "SELECT count(*), count(key + 1) FROM (SELECT key FROM t LIMIT 200000)",
        "SELECT count(*) FROM t a JOIN (SELECT id FROM t ORDER BY id LIMIT 5) b USING (id)",
        f"SELECT count(*) FROM t WHERE key = (SELECT max(k) FROM {few})",
        f"SELECT sum(r) FROM t JOIN (SELECT k, row_number() OVER (ORDER BY k) r FROM {few}) ON key = k",
        f"SELECT count(id + 1) FROM (SELECT id FROM t UNION ALL SELECT max(k) FROM {few})",
        f"SET datafusion.execution.target_partitions = 1; SELECT sum(id) FROM t WHERE key = (SELECT max(k) FROM {few})",
    ]
    for sql in queries:
        assert_same(table(*local, sql, *spread), table(*local, sql))

    def total(name):
        return [worker.metric(name) for worker in workers]

    read, cached = total("read_bytes_total"), total("cached_bytes_total")
    output(*local, queries[0], *spread)
    assert total("read_bytes_total") == read and sum(total("cached_bytes_total")) - sum(cached) > 7_000_000
    assert sum(read) < 1.2 * sum(path.stat().st_size for path in data.rglob("*.arrow"))
    assert start("serve", *local[1:], *spread).ask("SELECT max(key * 2) AS m FROM t").to_pylist() == [{"m": 1998}]


def test_workers_filter_and_aggregate_inside_their_scans(start, data):
    local = ["sql", "--table", f"t={data}"]
    spread = ["--workers", ",".join(start("worker", "--root", data).url for _ in range(2))]
    output("index", data)
    for sql in [
        "SELECT count(*), sum(id), avg(key), max(id) FROM t WHERE id BETWEEN 30000 AND 400000",
        "SELECT word, day, count(*) FILTER (WHERE key < 9), sum(s.x) FROM t WHERE word LIKE 'f1%' GROUP BY 1, 2",
        "SELECT key, sum(CASE WHEN word IN ('a', 'f3') THEN id END) FROM t WHERE key < 5 OR key = 999 GROUP BY 1",
    ]:
        plan = output(*local, f"EXPLAIN ANALYZE {sql}", *spread)
        assert b"aggregates=[" in plan and b"Network" in plan and b"FilterExec" not in plan, sql
        off = table(*local, f"SET ringscan.compute_in_scan = false; {sql} ORDER BY 1, 2")
        assert_same(table(*local, f"{sql} ORDER BY 1, 2", *spread), off)


def test_what_a_plan_would_lose_on_its_way_to_a_worker_is_kept(start, data):
    local = ["sql", "--table", f"t={data}"]
    spread = ["--workers", ",".join(start("worker", "--root", data).url for _ in range(3))]
    by_id, few = "PARTITION BY id / 1000 ORDER BY id", "FROM t WHERE id % 40000 < 4"
    windows = [
        f"count(*) FILTER (WHERE id % 2 = 0) OVER ({by_id}) AS a",
        f"lag(nullif(id % 4, 1)) IGNORE NULLS OVER ({by_id}) AS a",
        f"lag(id) OVER ({by_id}) + 1000000 * row_number() OVER ({by_id} DESC) AS a",
    ]
    for sql in [
        *(f"SELECT id, {window} {few} ORDER BY id" for window in windows),
        *(f"SELECT a, count(*) FROM (SELECT {window} {few}) GROUP BY a ORDER BY a" for window in windows),
        "SELECT count(*) FROM (SELECT id FROM t WHERE id % 3 = 0 LIMIT 10) a JOIN t b ON a.id = b.id",
        f"SELECT id, arrow_cast(1.5, 'Float16') {few} ORDER BY id",
        "SELECT count(key + 1) FROM t GROUP BY GROUPING SETS (())",
        "SELECT day, count(*) FROM t CROSS JOIN (SELECT * FROM generate_series(1, 30) LIMIT 4) GROUP BY 1 ORDER BY 1",
    ]:
        assert table(*local, sql, *spread).equals(table(*local, sql)), sql
    assert b"NetworkShuffleExec" in output(*local, f"EXPLAIN ANALYZE SELECT {windows[0]} {few}", *spread)
    assert "leave LIMIT out" in failure(*local, f"SELECT id {few} LIMIT 4294967295 OFFSET 5", *spread)


def test_every_type_comes_back_whole_from_workers_and_from_a_server(start, shared):
    paths = [*shared.glob("**/cpp-21*/*.arrow_file"), *shared.glob("**/*polars*.arrow")]
    assert len(paths) > 30
    spread = ["--workers", ",".join(start("worker", "--root", shared).url for _ in range(2))]
    server = start("serve", *(f"--table=t{at}={path}" for at, path in enumerate(paths)))
    for at, path in enumerate(paths):
        local, ours = (output("sql", f"SELECT * FROM '{path}'", "--format", "json", *flags) for flags in ([], spread))
        assert sorted(ours.splitlines()) == sorted(local.splitlines()), path
        served = output("sql", f"SELECT * FROM t{at}", "--format", "json", "--connect", server.url)
        assert sorted(served.splitlines()) == sorted(local.splitlines()), path


def test_views_are_sent_and_written_with_only_their_own_bytes(start, tmp_path):
    texts = [f"{row:06}" * (100_000 if row < 20 else 100) for row in range(20_000)]
    frame = pl.DataFrame({"id": range(20_000), "text": texts})
    frame = frame.with_columns(s=pl.struct("text"), l=pl.concat_list("text"), c=pl.col("text").cast(pl.Categorical))
    frame.write_ipc(tmp_path / "t.arrow")
    server = start("serve", "--table", f"t={tmp_path}/t.arrow", "--memory", "256MiB")
    for column in "text", "s", "l", "c":
        for step in 1, 100:
            sql, size = f"SELECT {column} FROM t WHERE id % {step} = 0 ORDER BY id", sum(map(len, texts[::step]))
            sent = server.ask(sql, **{"adbc.flight.sql.client_option.with_max_msg_size": str(4 << 20)})
            assert sent[0].to_pylist() == frame[column][::step].to_list() and sent.get_total_buffer_size() < 1.2 * size
    written = output("cat", tmp_path / "t.arrow", "--columns", "s,l", "--format", "arrow", "--batch-rows", "100")
    assert len(written) < 2.2 * sum(map(len, texts))


def test_large_lists_cross_between_workers_and_what_cannot_is_refused(start, tmp_path):
    for file in range(4):
        tags = pa.array([["a", str(file)], None, []] * 3, pa.large_list(pa.string()))
        nested = pa.StructArray.from_arrays([tags], ["in"])
        write(tmp_path / f"{file}.arrow", {"id": range(file * 9, file * 9 + 9), "a.B": tags, "s": nested})
    workers = [start("worker", "--root", tmp_path).url for _ in range(2)]
    local, spread = ["sql", "--table", f"t={tmp_path}"], ["--workers", ",".join(workers)]
    for sql in "SELECT * FROM t ORDER BY id", 'SELECT a."a.B", b.s FROM t a JOIN t b ON a.id = b.id + 1 ORDER BY a.id':
        assert table(*local, sql, *spread).to_pylist() == table(*local, sql).to_pylist()
    assert "cast it to a List" in failure(*local, "SELECT arrow_cast([id], 'LargeList(Int64)') FROM t", *spread)
    recursive = "WITH RECURSIVE x(n) AS (SELECT 0 UNION ALL SELECT id FROM x JOIN t ON id = n + 1) SELECT * FROM x"
    assert "cannot run on workers" in failure(*local, recursive, *spread)
    assert "or have LIMIT 1" in failure(*local, "SELECT count(*) FROM t WHERE id >= (SELECT id FROM t)", *spread)
    assert "CROSS JOIN" in failure(*local, "SELECT sum(id + (SELECT max(id) FROM t)) FROM t", *spread)
    last = "SELECT id FROM t WHERE id = (SELECT id FROM t ORDER BY id DESC LIMIT 1)"
    assert table(*local, last, *spread).to_pylist() == [{"id": 35}]
    assert "--connect takes a server" in failure("sql", "SELECT 1", "--connect", workers[0])


def test_a_killed_worker_fails_its_query_and_the_next_runs_on_the_rest(start, data):
    workers = [start("worker", "--root", data) for _ in range(3)]
    command = [
        "sql",
        "--table",
        f"t={data}",
        "--format",
        "csv",
        "--workers",
        ",".join(worker.url for worker in workers),
    ]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, *command, "SELECT sum(a.id * b.key % 7) FROM t a, t b")
        eventually(lambda: any(worker.metric("read_bytes_total") > 100_000 for worker in workers))
        workers[0].process.kill()
        result = running.result()
    assert (result.returncode, result.stdout) == (1, b"") and b"a worker stopped answering" in result.stderr
    for alive, worker in enumerate(workers[1:]):
        result = run(*command, "SELECT sum(id) AS s FROM t")
        assert result.stdout == b"s\n115199760000\n" and result.stderr.count(b"is left out") == alive + 1
        worker.process.kill()
    assert re.search("no worker answers.*: the connection failed: [^(]*", failure(*command, "SELECT sum(id) FROM t"))


def test_a_worker_that_was_frozen_is_asked_again_when_there_is_no_other(start, data):
    worker = start("worker", "--root", data)
    server = start("serve", "--table", f"t={data}", "--workers", worker.url)
    command = ["sql", "SELECT max(id) AS m FROM t", "--format", "csv", "--connect", server.url]
    worker.process.send_signal(signal.SIGSTOP)
    assert "no worker answers" in failure(*command)
    worker.process.send_signal(signal.SIGCONT)
    assert output(*command) == b"m\n479999\n"


def test_a_file_that_is_replaced_after_planning_fails_the_query_on_workers(start, data):
    worker = start("worker", "--root", data)
    server = start("serve", "--table", f"t={data}", "--workers", worker.url, "--max-queries", 1)
    blocker = server.begin(ENDLESS)
    eventually(lambda: server.metric("server_active_queries") == 1)
    waiting = server.begin("SELECT sum(id * value) FROM t, range(2)")
    eventually(lambda: server.metric("server_active_queries") == 2)
    time.sleep(2)
    write(data / "new", {"id": [1]}).rename(data / "day=0/00.arrow")
    blocker.kill()
    blocker.communicate()
    rows, error = waiting.communicate()
    assert rows == b"" and b"00.arrow: the file is not the version that was planned" in error


def test_workers_take_the_token_and_tls_and_read_only_under_their_roots(start, data, tls, tmp_path):
    workers = [start("worker", "--root", data / "day=0", *tls[0], *tls[1], environment=TOKEN) for _ in range(2)]
    command, trusted = (
        ["sql", "--workers", ",".join(worker.url for worker in workers), *tls[1]],
        {"env": os.environ | TOKEN},
    )
    sql = "SELECT key, sum(id) FROM '{}' GROUP BY key"
    assert table(*command, sql.format(data / "day=0"), **trusted).num_rows == 1000
    assert "token is missing or wrong" in failure(*command, sql.format(data / "day=0"))
    (data / "day=0/.link").symlink_to(data / "day=1")
    for outside in "day=1", "day=0/../day=1", "day=0/.link":
        assert "under its roots" in failure(*command, sql.format(data / outside), **trusted)
    (tmp_path / "secret.csv").write_text("a\n" + "1\n" * 6_000_000)
    other_reader = f"""CREATE EXTERNAL TABLE c STORED AS CSV LOCATION '{tmp_path}/secret.csv';
        SET distributed.file_scan_config_bytes_per_partition = 1000; SELECT sum(a) FROM c"""
    assert "object store" in failure(*command, other_reader, **trusted)
