"""The calls that JDBC drivers and BI tools make, as their sources make them. No JDBC driver is run."""

import ssl
import urllib.request
from datetime import datetime
from decimal import Decimal

import adbc_driver_flightsql.dbapi as flight_sql
import numpy as np
import pyarrow as pa
import pytest
from conftest import SAMPLE, command, field, query_command, write
from pyarrow import flight

EVENTS = ["--table", f"events={SAMPLE}"]


def fields_of(message):
    """The fields of a protobuf message that has only bytes and texts, by their numbers."""
    fields, at = {}, 0
    while at < len(message):
        number, length, shift, at = message[at] >> 3, 0, 0, at + 1
        while True:
            length, shift, at = length | (message[at] & 127) << shift, shift + 7, at + 1
            if message[at - 1] < 128:
                break
        fields[number], at = message[at : at + length], at + length
    return fields


def fetch(client, message, options=None):
    info = client.get_flight_info(flight.FlightDescriptor.for_command(message), options)
    rows = client.do_get(info.endpoints[0].ticket, options).read_all()
    assert rows.schema == info.schema
    return rows


def prepare(client, sql):
    """The command that runs the statement, and the schema of its parameters."""
    request = command("ActionCreatePreparedStatementRequest", field(1, sql))
    [result] = client.do_action(("CreatePreparedStatement", request))
    prepared = fields_of(fields_of(result.body.to_pybytes())[2])
    return command("CommandPreparedStatementQuery", field(1, prepared[1])), pa.ipc.read_schema(
        pa.py_buffer(prepared[3])
    )


def test_parameters_have_types_that_jdbc_can_fill_and_hold_for_the_first_handle(start):
    client = flight.connect(start("serve", *EVENTS).url)
    for sql, types, values, expected in [
        ("SELECT DISTINCT country FROM events WHERE country = ?", [pa.string()], ["DE"], ["DE"]),
        ("SELECT value FROM range(9) LIMIT ? OFFSET ?", [pa.int64()] * 2, [2, 3], [3, 4]),
        ("SELECT date_part('year', CAST(? AS TIMESTAMP))", [pa.timestamp("ns")], [datetime(2026, 1, 1)], [2026]),
        ("SELECT lower(?)", [pa.string()], ["AB"], ["ab"]),
        ("SELECT CAST(? AS VARCHAR)", [pa.string()], ["a"], ["a"]),
        ("SELECT starts_with('abc', ?) AND ? IS NULL", [pa.string()] * 2, ["a", None], [True]),
    ]:
        statement, schema = prepare(client, sql)
        assert schema.types == types, sql
        writer, answers = client.do_put(flight.FlightDescriptor.for_command(statement), schema)
        writer.write_batch(pa.record_batch([[value] for value in values], schema=schema))
        writer.done_writing()
        answers.read()
        writer.close()
        info = client.get_flight_info(flight.FlightDescriptor.for_command(statement))
        assert client.do_get(info.endpoints[0].ticket).read_all().column(0).to_pylist() == expected
        with pytest.raises(pa.ArrowInvalid, match="0 values were given"):
            fetch(client, prepare(client, sql)[0])


def test_plain_types_are_sent_only_when_they_are_asked_for(start, tmp_path):
    columns = {
        "view": (["a long text that is not inlined", None], pa.string_view(), pa.string()),
        "large": (["a", "b"], pa.large_string(), pa.string()),
        "bytes": ([b"a", None], pa.binary_view(), pa.binary()),
        "half": ([np.float16(1.5), None], pa.float16(), pa.float32()),
        "money": ([Decimal("1.25"), None], pa.decimal32(5, 2), pa.decimal128(5, 2)),
        "list": ([["a"], []], pa.list_view(pa.string_view()), pa.list_(pa.string())),
    }
    rows = pa.table({name: pa.array(values, own) for name, (values, own, _) in columns.items()})
    flags, plain = ["--table", f"t={write(tmp_path / 't.arrow', rows)}"], [it[2] for it in columns.values()]
    usual = start("serve", *flags)
    assert usual.ask("SELECT * FROM t").schema.types == rows.schema.types
    header = {"adbc.flight.sql.rpc.call_header.ringscan-plain-types": "true"}
    for server, options in (usual, header), (start("serve", *flags, "--plain-types"), {}):
        sent = server.ask("SELECT * FROM t", **options)
        assert (sent.schema.types, sent.to_pylist()) == (plain, rows.to_pylist())
        with server.connect(**options) as connection:
            assert connection.adbc_get_table_schema("t").types == plain


def test_the_catalog_calls_are_answered(start):
    client = flight.connect(start("serve", *EVENTS).url)
    grafana = command("CommandGetTables", field(4, "BASE TABLE") + field(4, "table"))
    assert fetch(client, grafana)["table_name"].to_pylist() == ["events"]
    assert fetch(client, command("CommandGetTables", field(3, "ev_nt"))).num_rows == 0
    assert fetch(client, command("CommandGetPrimaryKeys", field(3, "events"))).shape == (0, 6)
    for call in "ImportedKeys", "ExportedKeys", "CrossReference":
        assert fetch(client, command(f"CommandGet{call}", field(3, "events"))).shape == (0, 13)
    assert "VARCHAR" in fetch(client, command("CommandGetXdbcTypeInfo"))["type_name"].to_pylist()
    facts = {fact["info_name"]: fact["value"] for fact in fetch(client, command("CommandGetSqlInfo")).to_pylist()}
    assert facts.keys() >= set(range(500, 577)) and "ABS" in facts[509]
    group_by, outer_joins, unions, transactions = (facts[code] for code in (522, 528, 540, 563))
    assert (group_by, outer_joins, unions, transactions) == (3, 6, 3, False)


def test_a_call_with_a_huge_pattern_list_or_option_is_refused(start):
    client = flight.connect(start("serve", *EVENTS).url)
    long_pattern = command("CommandGetTables", field(3, "%" * 4000 + "e_ents"))
    assert fetch(client, long_pattern)["table_name"].to_pylist() == ["events"]
    for call, number, value in [("Tables", 3, "%_"), ("DbSchemas", 2, "%_"), ("SqlInfo", 1, "\0\1")]:
        with pytest.raises(pa.ArrowInvalid, match="may have 4096"):
            fetch(client, command(f"CommandGet{call}", field(number, value * 2_000_000)))
    with pytest.raises(pa.ArrowInvalid, match="may have 4096"):
        list(client.do_action(("SetSessionOptions", field(1, field(1, "x" * 5000)))))


def test_a_password_a_catalog_and_polling_work(start):
    for token in "", "open-sesame":
        server = start("serve", *EVENTS, environment={"RINGSCAN_TOKEN": token})
        assert server.ask("SELECT 1", username="anybody", password="open-sesame").num_rows == 1
    with pytest.raises(flight_sql.Error, match="missing or wrong"):
        server.ask("SELECT 1", username="open-sesame", password="x")
    with server.with_token(token).connect() as connection, connection.cursor() as cursor:
        connection.adbc_connection.set_options(**{"adbc.flight.sql.session.option.catalog": "datafusion"})
        assert connection.adbc_connection.get_option("adbc.flight.sql.session.option.schema") == "public"
        with pytest.raises(flight_sql.Error, match="catalog"):
            connection.adbc_connection.set_options(**{"adbc.flight.sql.session.option.catalog": "other"})
        cursor.adbc_statement.set_options(**{"adbc.statement.exec.incremental": "true"})
        [partition], _ = cursor.adbc_execute_partitions("SELECT count(*) FROM events")
        cursor.adbc_read_partition(partition)
        assert cursor.fetchall() == [(1000,)]


def test_no_message_of_very_many_columns_passes_a_clients_limit(start, tmp_path):
    flags = pa.table({f"c{at}": np.arange(32_768) % (at + 2) == 0 for at in range(500)})
    server = start("serve", "--table", f"t={write(tmp_path / 't.arrow', flags)}")
    client = flight.connect(server.url, generic_options=[("grpc.max_receive_message_length", 3 << 20)])
    assert fetch(client, query_command("SELECT * FROM t").command).equals(flags)


def test_probes_and_scrapers_reach_a_server_that_speaks_tls(start, tls):
    server = start("serve", *EVENTS, *tls[0], "--health-listen", "127.0.0.1:0")
    context = ssl.create_default_context(cafile=tls[1][1])
    context.set_alpn_protocols(["http/1.1"])
    web = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    assert b"ringscan_" in web.open(server.url.replace("grpc+tls", "https") + "/metrics").read()
    health = server.said("health checks are on")[0].split()[-1]
    assert web.open(f"{health}/healthz").read() == b"ok\n"
    with pytest.raises(pa.ArrowException):
        flight.connect(health.replace("http", "grpc")).get_flight_info(query_command("SELECT 1"))
