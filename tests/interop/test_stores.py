"""What an object store can do wrong, from a mock of S3 on loopback that counts its requests."""

import contextlib
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import pyarrow as pa
import pytest
from conftest import SAMPLE, command, eventually, failure, field, output
from pyarrow import flight

MIB = 1 << 20


def arrow_file(values):
    sink, rows = pa.BufferOutputStream(), pa.table({"n": values})
    with pa.ipc.new_file(sink, rows.schema) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        store, url = self.server, urlsplit(self.path)
        key, query = unquote(url.path).removeprefix("/data").removeprefix("/"), parse_qs(url.query)
        start, end = map(int, re.findall(r"\d+", self.headers.get("Range", "0-0")))
        kind = "LIST" if "list-type" in query else self.command
        store.requests.append((kind, key, start, self.headers.get("Authorization", "")))
        if status := store.interfere(kind, start):
            self.answer(status, b"<Error><Code>Refused</Code><Message>not now</Message></Error>")
        elif kind == "LIST":
            version = "<LastModified>2026-01-01T00:00:00Z</LastModified><ETag>1</ETag>"
            entry = "<Contents><Key>{}</Key><Size>{}</Size>" + version + "</Contents>"
            found = [item for item in store.objects.items() if item[0].startswith(query["prefix"][0])]
            page = "".join(entry.format(escape(key), len(data)) for key, data in found)
            self.answer(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())
        elif key not in store.objects:
            self.answer(404, b"")
        elif kind == "HEAD":
            self.answer(200, store.objects[key])
        else:
            data = store.objects[key]
            self.answer(206, data[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(data)}"})

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        with contextlib.suppress(OSError):
            self.send_response(status)
            always = {"Content-Length": len(body), "ETag": "1", "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
            for name, value in (always | dict(headers)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


class Store(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.requests, self.interfere = {}, [], lambda kind, start: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """A client that has what it needs may hang up."""

    def count(self, kind):
        return sum(request[0] == kind for request in self.requests)


@pytest.fixture
def store(monkeypatch, tmp_path):
    store = Store()
    threading.Thread(target=store.serve_forever, daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": "tester", "SECRET_ACCESS_KEY": "not-real", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ENDPOINT_URL_S3": store.url, "METADATA_ENDPOINT": store.url}
    settings |= {"CONFIG_FILE": tmp_path / "config", "SHARED_CREDENTIALS_FILE": tmp_path / "credentials"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield store
    store.shutdown()
    store.server_close()


def total(url="s3://data/t"):
    return ["sql", f"SELECT sum(n) AS s FROM '{url}'", "--format", "csv"]


def test_staging_outlasts_throttling_and_a_hung_request(store, monkeypatch):
    store.objects["t/a.arrow"], refusals, hung = arrow_file(np.ones(2 * MIB, np.int64)), [], []

    def interfere(kind, start):
        if kind == "GET" and start == 4 * MIB and len(refusals) < 8:
            refusals.append(start)
            return 503
        if kind == "GET" and start == 8 * MIB and not hung:
            hung.append(start)
            time.sleep(10)
        return None

    store.interfere = interfere
    monkeypatch.setenv("AWS_TIMEOUT", "2s")
    assert output(*total()) == b"s\n2097152\n" and (len(refusals), len(hung)) == (8, 1)
    assert [request[2] for request in store.requests].count(12 * MIB) == 1


def test_staging_outlasts_a_minute_of_throttling(store):
    store.objects["t/a.arrow"], tries = arrow_file([7]), []

    def interfere(kind, start):
        if kind == "GET":
            tries.append(time.monotonic())
        return 503 if kind == "GET" and tries[-1] - tries[0] < 60 else None

    store.interfere = interfere
    assert output(*total()) == b"s\n7\n" and tries[-1] - tries[0] >= 60


def test_a_public_bucket_needs_no_keys_and_another_region_is_named_as_the_cause(store, monkeypatch):
    store.objects["t/a.arrow"] = arrow_file([7])
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert output(*total()) == b"s\n7\n" and {request[3] for request in store.requests} == {""}
    store.interfere = lambda kind, start: 301
    assert "another region; set AWS_REGION" in failure(*total())


def test_a_failed_download_keeps_the_ranges_that_it_has(store, start):
    store.objects["t/a.arrow"] = arrow_file(np.arange(2 * MIB))
    server = start("serve", "--table", "t=s3://data/t")
    store.interfere = lambda kind, start: (time.sleep(2) or 403) if start == 8 * MIB else None
    assert "not now" in server.refusal("SELECT sum(n) FROM t")
    store.interfere = lambda kind, start: None
    # The failed query may have begun one more try.
    eventually(lambda: server.begin("SELECT sum(n) FROM t").wait() == 0)
    assert server.values("SELECT sum(n) FROM t") == [MIB * (2 * MIB - 1)]
    starts = [request[2] for request in store.requests]
    assert (starts.count(4 * MIB), starts.count(12 * MIB)) == (1, 1) and starts.count(8 * MIB) > 1


def test_an_odd_key_fails_only_a_query_that_would_read_it(store):
    store.objects["t/a.arrow"] = arrow_file([7])
    for key in "t/_tmp//log.txt", "t//notes.txt", "t/./b.arrow", "t/../c.arrow", "t/new\nline.txt":
        store.objects[key] = b"x"
    assert output(*total()) == b"s\n7\n"
    store.objects["t/b//c.arrow"] = arrow_file([1])
    assert "rename it" in failure(*total()) and output(*total("s3://data/t/*.arrow")) == b"s\n7\n"
    store.interfere = lambda kind, start: None if kind == "LIST" else 403
    assert "privileges" in failure(*total("s3://data/t/a.arrow"))


def test_a_profile_gives_the_keys_and_the_region(store, monkeypatch, tmp_path):
    store.objects["t/a.arrow"] = arrow_file([7])
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY":
        monkeypatch.delenv(f"AWS_{name}")
    (tmp_path / "keys.json").write_text('{"Version": 1, "AccessKeyId": "from-process", "SecretAccessKey": "x"}')
    (tmp_path / "credentials").write_text("[default]\naws_access_key_id = from-file\naws_secret_access_key = x\n")
    (tmp_path / "config").write_text(
        "[default]\nregion = eu-north-1\n"
        f"[profile work]\nregion = us-west-2\ncredential_process = cat {tmp_path}/keys.json\n"
    )
    assert output(*total()) == b"s\n7\n" and re.search("from-file/.*/eu-north-1/", store.requests[-1][3])
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert output(*total()) == b"s\n7\n" and re.search("from-process/.*/us-west-2/", store.requests[-1][3])
    monkeypatch.setenv("AWS_PROFILE", "missing")
    assert 'profile "missing" cannot be used' in failure(*total())


def test_a_clients_query_lists_its_table_once_and_workers_ask_for_no_object(store, start, tmp_path):
    store.objects |= {f"t/{n}.arrow": arrow_file([n]) for n in range(200)}
    worker = start("worker", "--root", "s3://data/t", "--stage-dir", tmp_path / "worker")
    server = start("serve", "--table", "t=s3://data/t/", "--workers", worker.url)
    assert server.values("SELECT sum(n) FROM t") == [19_900]
    store.requests.clear()
    assert server.values("SELECT sum(n) FROM t WHERE n < ?", (100,)) == [4950]
    assert (store.count("LIST"), store.count("GET")) == (1, 0) and store.count("HEAD") <= 1
    store.objects["t/new.arrow"] = arrow_file([100])
    assert server.values("SELECT sum(n) FROM t") == [20_000]


def test_listing_tables_opens_only_those_asked_for_and_has_a_time_limit(store, start):
    store.objects["t/a.arrow"], with_columns = arrow_file([7]), bytes([5 << 3, 1])
    server = start("serve", "--table", "t=s3://data/t", "--table", f"events={SAMPLE}", "--query-timeout", "3s")
    client, lists_before = flight.connect(server.url), store.count("LIST")
    store.interfere = lambda kind, start: time.sleep(20)

    def tables(pattern):
        ticket = flight.Ticket(command("CommandGetTables", field(3, pattern) + with_columns))
        return client.do_get(ticket).read_all()["table_name"].to_pylist()

    assert tables("ev%") == ["events"] and store.count("LIST") == lists_before
    with pytest.raises(flight.FlightTimedOutError, match="listing the tables took longer"):
        tables("%")


def test_a_client_can_ask_for_each_rows_object(store, start):
    store.objects["t/a.arrow"] = arrow_file([1])
    server = start("serve", "--table", "t=s3://data/t/")
    assert server.values("SELECT n FROM t") == [1]
    assert server.values("SELECT input_file_name() FROM t WHERE n = ?", (1,)) == ["s3://data/t/a.arrow"]


def test_a_worker_may_take_longer_to_open_its_objects_than_a_plan_may_take_to_arrive(store, start, tmp_path):
    store.objects["t/a.arrow"] = arrow_file([7])
    worker = start("worker", "--root", "s3://data/t", "--stage-dir", tmp_path / "worker")
    server, delays = start("serve", "--table", "t=s3://data/t", "--workers", worker.url), [11]
    store.interfere = lambda kind, start: time.sleep(delays.pop()) if kind == "GET" and delays else None
    assert server.values("SELECT sum(n) FROM t") == [7] and not delays and not server.said("run again")
