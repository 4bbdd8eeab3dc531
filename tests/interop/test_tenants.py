"""`ringscan serve --config`: what tenants see and get, and what a reload changes."""

import json
import shutil
import urllib.error
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ENDLESS, command, eventually, failure, field, full_read, query_command, write
from pyarrow import flight

CONFIG = """
[tables.events]
path = "events"
warm = ["ts", "tenant"]

[tables.payroll]
path = "payroll.arrow"

[views.acme_events]
sql = "SELECT * FROM events WHERE tenant = 17"

[views.odd_events]
sql = "SELECT * FROM events WHERE tenant % 2 = 1"

[tenants.acme]
token_file = "acme.token"
tables = ["acme_events", "odd_events"]

[tenants.bolt]
token_file = "bolt.token"
tables = ["payroll"]
max_queries = 1

[tenants.ops]
token_file = "ops.token"
admin = true
"""
ROWS = 200_000


@pytest.fixture
def config(tmp_path):
    """Tenant 17's texts are all numbers. The others', which are hidden from it, all say "secret"."""
    for file in range(2):
        ids = np.arange(ROWS) + file * ROWS
        tenants = np.where(ids % 3 == 0, 17, 18)
        texts = pa.array(np.where(tenants == 17, (ids % 50).astype(str), "secret"))
        columns = {
            "id": ids,
            "ts": pa.array(np.where(tenants == 17, ids, 1 << 60), pa.timestamp("s")),
            "tenant": tenants,
            "text": texts,
            "word": texts.dictionary_encode(),
            "view": texts.cast(pa.string_view()),
            "words": pa.ListArray.from_arrays(np.arange(ROWS + 1, dtype=np.int32), texts.dictionary_encode()),
            "inner": pa.StructArray.from_arrays([texts.dictionary_encode()], ["word"]),
        }
        write(tmp_path / f"events/secret-{file}.arrow", columns)
    write(tmp_path / "payroll.arrow", {"salary": [1]})
    for name in "acme", "bolt", "ops":
        (tmp_path / f"{name}.token").write_text(f"{name}-token\n")
    (tmp_path / "server.toml").write_text(CONFIG)
    return tmp_path / "server.toml"


def callers(server):
    return [server.with_token(f"{name}-token") for name in ("acme", "bolt", "ops")]


def test_a_tenant_sees_only_its_own_tables(start, config):
    server = start("serve", "--config", config)
    acme, bolt, ops = callers(server)
    assert "token is missing or wrong" in server.refusal("SELECT 1")
    for caller, names in [
        (acme, ["acme_events", "odd_events"]),
        (bolt, ["payroll"]),
        (ops, ["acme_events", "events", "odd_events", "payroll"]),
    ]:
        with caller.connect() as connection:
            [catalog] = connection.adbc_get_objects(depth="all").read_all().to_pylist()
        assert [table["table_name"] for table in catalog["catalog_db_schemas"][0]["db_schema_tables"]] == names
        for listing in "tables", "columns":
            sql = (
                f"SELECT DISTINCT table_name FROM information_schema.{listing} WHERE table_schema = 'public' ORDER BY 1"
            )
            assert caller.values(sql) == names
    told = str([acme.ask(sql).to_pylist() for sql in ("SHOW TABLES", "SELECT * FROM information_schema.views")])
    assert "payroll" not in told and "tenant = 17" not in told

    for sql in "SELECT * FROM {}", "DESCRIBE {}", "SHOW COLUMNS FROM {}", "EXPLAIN SELECT * FROM datafusion.public.{}":
        hidden, missing = (acme.refusal(sql.format(name)).replace(name, "?") for name in ("payroll", "payrolx"))
        assert hidden == missing and "payroll" not in missing
    assert acme.values("SELECT count(*) FROM system.cache") == [0]
    assert bolt.values("SELECT DISTINCT table_name FROM system.cache") == ["payroll"]
    with pytest.raises(urllib.error.HTTPError, match="403"):
        acme.get("/metrics")


def test_explain_shows_nothing_of_what_is_below_a_view(start, config):
    acme, _, ops = callers(start("serve", "--config", config))
    sql = "SELECT word, count(*) FROM acme_events WHERE id > 5 GROUP BY 1"
    for explain in "EXPLAIN", "EXPLAIN VERBOSE", "EXPLAIN FORMAT tree":
        plan = str(acme.ask(f"{explain} {sql}").to_pylist())
        assert "acme_events" in plan and not any(word in plan for word in ("Int64(17)", "= 17", ": events", "files="))
    assert "use EXPLAIN" in acme.refusal(f"EXPLAIN ANALYZE {sql}")
    assert "use EXPLAIN" in acme.refusal(f"EXPLAIN (ANALYZE) {sql}")
    assert "files=2" in str(ops.ask(f"EXPLAIN ANALYZE {sql}").to_pylist())


@pytest.mark.parametrize("is_on_workers", [False, True])
def test_no_hidden_row_can_raise_an_error(start, config, is_on_workers):
    workers = ["--workers", start("worker", "--root", config.parent).url] if is_on_workers else []
    acme, _, ops = callers(start("serve", "--config", config, *workers))
    visible = (2 * ROWS + 2) // 3
    assert "secret" in ops.refusal("SELECT CAST(word AS INT) FROM events")
    for view in "acme_events", "odd_events":
        for sql in [
            *(f"SELECT count(*) FROM {view} WHERE CAST({it} AS INT) >= 0" for it in ("text", "word", "view")),
            *(f"SELECT count(CAST({it} AS INT)) FROM {view}" for it in ("word", '"inner".word', "words[1]")),
            f"SELECT count(CAST(words AS INT[])) FROM {view}",
            f"SELECT count(*) FROM {view} WHERE 1 / (tenant - 18) = -1 AND id >= 0",
            f"SELECT count(*) FROM {view} WHERE tenant * 512409557603043101 > 0",
            f"SELECT count(*) FROM {view} JOIN range(50) ON CAST(word AS BIGINT) = value",
            f"SELECT count(*) FROM {view} WHERE CAST(text AS INT) IN (SELECT value FROM range(50))",
            f"SELECT count(*) FROM (SELECT id FROM {view} ORDER BY CAST(word AS INT) LIMIT 200000)",
            f"SELECT sum(n) FROM (SELECT count(*) n FROM {view} GROUP BY date_trunc('month', ts))",
            f"SELECT sum(n) FROM (SELECT count(*) n FROM {view} GROUP BY word HAVING CAST(word AS INT) >= 0)",
        ]:
            assert acme.values(sql) == [visible], sql
    assert not has_secret(acme.ask("SELECT * FROM acme_events WHERE id < 1000"))


def has_secret(rows):
    buffers = [buffer for column in rows.columns for chunk in column.chunks for buffer in chunk.buffers() if buffer]
    return (
        any(b"secret" in buffer.to_pybytes() for buffer in buffers) or b"secret" in rows.schema.serialize().to_pybytes()
    )


def test_views_that_join_or_mask_give_nothing_away(start, config):
    masked = "SELECT id, CASE WHEN tenant = 17 THEN text END a, nullif(view, 'secret') b FROM events"
    joined = "SELECT * FROM events WHERE tenant - 16 IN (SELECT salary FROM payroll)"
    text = CONFIG.replace("SELECT * FROM events WHERE tenant = 17", joined)
    config.write_text(text.replace("SELECT * FROM events WHERE tenant % 2 = 1", masked))
    acme, _, ops = callers(start("serve", "--config", config))
    for failing in "1 / 0 = 1", "1 / CAST(floor(random()) AS INT) = 1":
        assert acme.values(f"SELECT id FROM acme_events WHERE text = 'secret' AND {failing}") == []
        assert "zero" in acme.refusal(f"SELECT id FROM acme_events WHERE text = '3' AND {failing}")
    sql = "SELECT * FROM odd_events ORDER BY id LIMIT 1000"
    assert acme.ask(sql).equals(ops.ask(sql)) and not has_secret(acme.ask("SELECT * FROM odd_events"))

    write(config.parent / "events/secret-2.arrow", {"id": ["x"]})
    with acme.connect() as connection, connection.cursor() as cursor:
        described = cursor.adbc_execute_schema("SELECT * FROM acme_events WHERE text = ?")
        for schema in described, connection.adbc_get_table_schema("acme_events"):
            assert "id" in schema.names and not has_secret(schema.empty_table())


def test_a_views_own_errors_go_to_the_log_and_not_to_the_tenant(start, config):
    config.write_text(CONFIG.replace("tenant % 2 = 1", "CAST(text AS INT) > 0"))
    server = start("serve", "--config", config)
    acme, _, _ = callers(server)
    assert "secret" not in acme.refusal("SELECT * FROM odd_events")
    write(config.parent / "events/secret-2.arrow", {"id": ["x"]})
    assert "secret" not in acme.refusal("SELECT id FROM acme_events")
    (config.parent / "events/secret-2.arrow").write_bytes(b"ARROW1")
    assert "the server's log has the cause" in acme.refusal("SELECT 1 FROM acme_events")
    eventually(lambda: len({line for line in server.said("a view could not be read") if "secret" in line}) >= 3)


def test_a_worker_that_lacks_a_views_file_names_it_only_in_the_log(start, config):
    (elsewhere := config.parent / "elsewhere").mkdir()
    server = start("serve", "--config", config, "--workers", start("worker", "--root", elsewhere).url)
    acme, _, ops = callers(server)
    for sql in "SELECT id FROM {}", "SELECT text, count(*) FROM {} GROUP BY 1":
        assert "secret" not in acme.refusal(sql.format("acme_events"))
        assert ".arrow: this worker has no such file under its roots (--root)" in ops.refusal(sql.format("events"))
    eventually(lambda: any("secret" in line for line in server.said("a view could not be read")))


def test_a_view_of_parquet_gives_nothing_away(start, config):
    for path in list(config.parent.glob("events/*.arrow")):
        pq.write_table(full_read(path).select(["id", "tenant", "text", "word"]), path.with_suffix(".parquet"))
        path.unlink()
    config.write_text(CONFIG.replace('warm = ["ts", "tenant"]', ""))
    acme, _, _ = callers(start("serve", "--config", config))
    for column in "text", "word":
        sql = f"SELECT count(*) FROM acme_events WHERE CAST({column} AS INT) >= 0"
        assert acme.values(sql) == [(2 * ROWS + 2) // 3]
    assert not has_secret(acme.ask("SELECT * FROM acme_events"))
    assert "secret" not in acme.refusal("SELECT input_file_name() FROM acme_events")
    (config.parent / "events/secret-2.parquet").write_bytes(b"PAR1")
    assert "secret" not in acme.refusal("SELECT id FROM acme_events")


def test_a_view_skips_rows_and_aggregates_in_its_scan_as_its_table_does(start, config):
    acme, _, ops = callers(start("serve", "--config", config))
    for sql in [
        "SELECT word, count(*), sum(id) FROM acme_events WHERE id BETWEEN 10 AND 99999 GROUP BY 1 ORDER BY 1",
        "SELECT id, text FROM acme_events ORDER BY id DESC LIMIT 3",
        "SELECT a.id, b.word FROM acme_events a JOIN odd_events b ON a.id = b.id + 3 WHERE a.id < 20 ORDER BY 1",
    ]:
        assert acme.ask(sql).equals(ops.ask(sql))
    for sql in "SELECT count(text) FROM acme_events", "SELECT count(text) FROM acme_events WHERE id < 10":
        acme.ask(sql)
    whole, few = acme.values(
        "SELECT bytes_from_disk + bytes_from_cache FROM system.queries WHERE text LIKE 'SELECT count%'"
    )
    assert 0 < few < whole / 2


def test_another_tenants_ticket_or_handle_opens_nothing(start, config):
    client = flight.connect(start("serve", "--config", config).url)
    acme, bolt = (
        flight.FlightCallOptions(headers=[(b"authorization", b"Bearer %s-token" % name)]) for name in (b"acme", b"bolt")
    )
    [endpoint] = client.get_flight_info(query_command("SELECT * FROM payroll"), bolt).endpoints
    with pytest.raises(pa.ArrowInvalid, match="not found"):
        client.do_get(endpoint.ticket, acme).read_all()
    assert client.do_get(endpoint.ticket, bolt).read_all().num_rows == 1
    handle = command("CommandPreparedStatementQuery", field(1, field(1, "SELECT * FROM payroll")))
    assert client.get_flight_info(flight.FlightDescriptor.for_command(handle), bolt).schema.names == ["salary"]
    with pytest.raises(pa.ArrowInvalid, match="not found"):
        client.get_flight_info(flight.FlightDescriptor.for_command(handle), acme)


def test_tenants_see_and_kill_their_own_queries_and_an_admin_all(start, config):
    acme, bolt, ops = callers(start("serve", "--config", config))
    clients = [bolt.begin(ENDLESS), acme.begin(ENDLESS)]
    eventually(lambda: ops.states("range(") == ["running"] * 2)
    third = bolt.begin("SELECT max(salary) FROM payroll")
    eventually(lambda: bolt.states("salary") == ["waiting"])
    running = "SELECT id FROM system.queries WHERE text LIKE 'SELECT sum%' ORDER BY tenant"
    acmes, bolts = ops.values(running)
    assert (acme.values(running), bolt.values(running)) == ([acmes], [bolts])
    assert acme.refusal(f"KILL QUERY {bolts}").replace(str(bolts), "999999") == acme.refusal("KILL QUERY 999999")
    assert bolt.values(f"KILL QUERY {bolts}") == [bolts] and ops.values(f"KILL QUERY {acmes}") == [acmes]
    assert all(b"cancelled" in client.communicate()[1] for client in clients) and third.wait() == 0
    assert ops.states("range(") == ["cancelled"] * 2
    assert ops.values("SELECT state FROM system.queries WHERE text LIKE '%itself%'") == ["running"]
    assert 'ringscan_server_queries_total{outcome="cancelled",tenant="acme"} 1' in ops.get("/metrics")


def test_a_tenants_own_limits_hold(start, config):
    config.write_text(CONFIG.replace('"odd_events"]', '"odd_events"]\nquery_timeout = "2s"\nquery_memory = "8MiB"'))
    acme, _, ops = callers(start("serve", "--config", config))
    assert "limit of 2s" in acme.refusal(ENDLESS)
    sql = "SELECT count(*) FROM range(1000000) a JOIN (SELECT value + 1 v FROM range(1000000)) ON value = v"
    assert "ResourceExhausted" in acme.refusal(sql) and ops.values(sql) == [999_999]


def test_the_system_tables_and_the_log_tell_what_queries_used_and_no_secret(start, config):
    log = config.parent / "queries.jsonl"
    server = start("serve", "--config", config, "--query-log", log)
    acme, _, ops = callers(server)
    cached = "SELECT column_name FROM system.cache WHERE plain_bytes + packed_bytes > 0 ORDER BY 1"
    eventually(lambda: ops.values(cached) == ["tenant", "ts"])
    sql = "SELECT id, text FROM acme_events WHERE text <> ? ORDER BY text"
    rows = acme.ask(sql, ("hunter2",)).num_rows
    assert "hunter2" in acme.refusal("SELECT CAST(? || text AS INT) FROM acme_events", ("hunter2",))
    acme.refusal("SELECT nothing")

    [seen] = ops.ask("SELECT * FROM system.queries WHERE text = ?", (sql,)).to_pylist()
    assert (seen["tenant"], seen["state"], seen["result_rows"], seen["memory_bytes"]) == ("acme", "finished", rows, 0)
    used = "elapsed_seconds", "cpu_seconds", "peak_memory_bytes", "bytes_from_disk", "bytes_from_cache"
    assert all(seen[figure] > 0 for figure in used), seen
    lines = [line for line in map(json.loads, log.read_text().splitlines()) if line["tenant"] == "acme"]
    assert [line["state"] for line in lines] == ["finished", "invalid", "invalid"] and "nothing" in lines[2]["error"]
    assert datetime.fromisoformat(lines[0].pop("started_at")) == seen["started_at"] and lines[0].items() <= seen.items()
    everything = log.read_text() + "".join(server.log) + str(ops.ask("SELECT * FROM system.queries").to_pylist())
    assert "hunter2" not in everything and "-token" not in everything

    log.rename(log.with_suffix(".1"))
    server.reload()
    acme.ask("SELECT 5")
    assert json.loads(log.read_text())["text"] == "SELECT 5"


def test_a_reload_keeps_the_cache_and_the_running_queries(start, config):
    server = start("serve", "--config", config)
    acme, bolt, ops = callers(server)
    total = "SELECT sum(id % 5) FROM acme_events"
    acme.ask(total)
    bolt.begin(ENDLESS)
    eventually(lambda: ops.states("range(") == ["running"])
    read_bytes = ops.metric("read_bytes_total")
    assert 'tenant="bolt"' in ops.get("/metrics") and 'group="acme"' in ops.get("/metrics")

    (config.parent / "acme.token").write_text("new-token")
    without_bolt = CONFIG[: CONFIG.index("[tenants.bolt]")] + CONFIG[CONFIG.index("[tenants.ops]") :]
    config.write_text(without_bolt.replace("= 17", "= 18") + '[tables.later]\npath = "payroll.arrow"')
    assert server.reload().startswith("reloaded")
    assert all("token is missing or wrong" in caller.refusal("SELECT 1") for caller in (acme, bolt))
    assert server.with_token("new-token").values("SELECT DISTINCT tenant FROM acme_events") == [18]
    server.with_token("new-token").ask(total)
    assert ops.metric("read_bytes_total") == read_bytes and 'tenant="bolt"' not in ops.get("/metrics")
    assert ops.states("range(") == ["running"] and ops.values("SELECT * FROM later") == [1]

    # A table that has gone bad does not keep a token from being taken away.
    shutil.rmtree(config.parent / "events")
    (config.parent / "acme.token").write_text("newer-token")
    assert server.reload().startswith("reloaded")
    config.write_text(CONFIG[: CONFIG.index("[tenants")])
    assert "anybody could call" in server.reload() and "token is missing" in server.refusal("SELECT 1")


MISTAKES = [
    ('path = "events"', 'path = "events', ""),
    ('path = "events"', 'paths = "events"', "unknown field `paths`"),
    ('path = "payroll.arrow"', 'path = "nowhere"', "no such file"),
    ('warm = ["ts", "tenant"]', 'warm = ["tss"]', '"tss"'),
    ('warm = ["ts", "tenant"]', 'sorted_by = "tss"', "tss"),
    ('warm = ["ts", "tenant"]', 'cast = { id = "Integral" }', "not an Arrow type"),
    ('"SELECT * FROM events WHERE tenant = 17"', '"SELEC 1"', "SELEC"),
    ('"SELECT * FROM events WHERE tenant = 17"', '"SELECT tenat FROM events"', "tenat"),
    ('"SELECT * FROM events WHERE tenant = 17"', '"SELECT * FROM acme_events"', "defined by itself"),
    ('"SELECT * FROM events WHERE tenant = 17"', '"DROP TABLE events"', "one query"),
    ("[views.odd_events]", "[views.payroll]", "has the name"),
    ('tables = ["payroll"]', 'tables = ["payrol"]', "no table or view"),
    ('"bolt.token"', '"acme.token"', "same token"),
    ('"bolt.token"', '"missing.token"', "cannot read"),
    ("max_queries = 1", "weight = 0", "nonzero"),
    ("max_queries = 1", 'query_memory = "lots"', "size"),
    ("max_queries = 1", "query_timeout = -1", "expected a time"),
]


def test_a_bad_file_gives_its_line_and_changes_nothing(start, config):
    server = start("serve", "--config", config)
    for right, wrong, cause in MISTAKES:
        config.write_text(CONFIG.replace(right, wrong).replace("% 2 = 1", "% 2 = 0"))
        line = CONFIG[: CONFIG.index(right)].count("\n") + 1
        answer = server.reload()
        assert f"server.toml, line {line}: " in answer and cause in answer and "nothing has changed" in answer, wrong
    assert callers(server)[0].values("SELECT DISTINCT tenant FROM odd_events") == [17]
    assert f"line {line}: " in failure("serve", "--config", config)
    config.write_text(CONFIG)
    line = CONFIG[: CONFIG.index('"bolt.token"')].count("\n") + 1
    own_token = "--token-file", config.parent / "bolt.token"
    assert f"line {line}: this is the server's own" in failure("serve", "--config", config, *own_token)


def test_flags_and_the_single_token_go_with_a_file_as_people_save_it(start, config):
    settings = 'sorted_by = "id"\ncast = { tenant = "Float64" }\nindex_dir = "derived"\nauto_pack = true'
    text = CONFIG.replace('warm = ["ts", "tenant"]', settings).replace('["payroll"]', '["flagged"]')
    config.write_text("\ufeff" + text, newline="\r\n")
    flags = ["--config", config, "--table", f"flagged={config.parent}/payroll.arrow"]
    server = start("serve", *flags, environment={"RINGSCAN_TOKEN": "single"})
    single = server.with_token("single")
    assert callers(server)[1].values("SELECT * FROM flagged") == [1] and single.states("flagged") == ["finished"]
    assert single.ask("SELECT tenant FROM events LIMIT 1").schema.types == [pa.float64()]
    assert "SortExec" not in str(single.ask("EXPLAIN SELECT id FROM events ORDER BY id").to_pylist())
    eventually(lambda: len(list(config.parent.glob("derived/*.packed"))) == 2)
    assert not (config.parent / ".ringscan").exists()
