"""`ringscan serve` as a real process on loopback, with the ADBC driver and the CLI."""

import os
import signal
import subprocess
import time
import urllib.error

import adbc_driver_flightsql.dbapi as flight_sql
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from conftest import BINARY, ENDLESS, SAMPLE, assert_same, eventually, failure, full_read, output, table, write

EVENTS = ["--table", f"events={SAMPLE}"]
TOKEN = {"RINGSCAN_TOKEN": "open-sesame"}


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
    clients = []
    # Asking for the queries' states would take the place of one of them.
    with pytest.raises(flight_sql.Error, match="too many queries"):
        while len(clients) < 20:
            clients.append(server.begin(ENDLESS))
            time.sleep(0.7)
            server.ask("SELECT 1")
    assert len(clients) > 1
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
