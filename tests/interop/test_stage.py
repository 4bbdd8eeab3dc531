"""Staging, against a real S3 server on loopback: SeaweedFS, from $WEED or the PATH."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pytest
import ringscan
from conftest import BINARY, eventually, failure, output, run

KEY, SECRET = "tester", "not-a-real-secret"
ROWS = 2_000_000
MB = 1_000_000


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The server's port, and a client."""
    weed = os.environ.get("WEED") or shutil.which("weed")
    if not weed:
        pytest.skip("SeaweedFS is not installed, so staging from S3 is not tested")
    folder, parts = tmp_path_factory.mktemp("weed"), ["s3", "master", "volume", "filer"]
    ports = dict(zip([f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")], free_ports(8), strict=True))
    flags = """server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=127.0.0.1 -master.telemetry=false
        -volume.max=100 -master.volumeSizeLimitMB=256 -s3.port.iceberg=0"""
    command = [weed, *flags.split(), f"-dir={folder}", *(f"-{name}={port}" for name, port in ports.items())]
    environment = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "HOME": str(folder)}
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
            client = pyarrow.fs.S3FileSystem(
                access_key=KEY,
                secret_key=SECRET,
                region="us-east-1",
                endpoint_override=f"http://127.0.0.1:{ports['s3.port']}",
                allow_bucket_creation=True,
            )

            def is_up():
                assert server.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(OSError):
                    client.create_dir("data")
                    return put(client, "ready", {"n": [0]})

            eventually(is_up)
            yield ports["s3.port"], client
        finally:
            server.kill()


def put(client, key, columns):
    rows = pa.table(columns)
    with client.open_output_stream(f"data/{key}") as stream, pa.ipc.new_file(stream, rows.schema) as writer:
        writer.write_table(rows)
    return f"s3://data/{key}"


class Relay:
    """Stands between Ringscan and the server. It counts what comes back, and can stall or cut it."""

    def __init__(self, port):
        self.socket, self.port = socket.create_server(("127.0.0.1", 0)), port
        self.bytes, self.stall_at, self.cut_at, self.resume = 0, None, None, threading.Event()
        self.cuts = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.socket.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                for pair in (near, far, False), (far, near, True):
                    threading.Thread(target=self.pump, args=pair, daemon=True).start()

    def pump(self, source, sink, is_answer):
        with contextlib.suppress(OSError), source:
            while chunk := source.recv(1 << 16):
                self.bytes += is_answer * len(chunk)
                if is_answer and self.stall_at and self.bytes > self.stall_at:
                    self.resume.wait()
                if is_answer and self.cut_at and self.bytes > self.cut_at:
                    self.cuts += 1
                    break
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(s3, monkeypatch, tmp_path):
    relay = Relay(s3[0])
    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    endpoint = f"http://127.0.0.1:{relay.socket.getsockname()[1]}"
    for name, value in {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "ENDPOINT_URL": endpoint}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield relay
    relay.resume.set()
    relay.socket.close()


@pytest.fixture(scope="module")
def days(s3):
    """Three objects of 16 MB, in which `n` is the day, and some that are no part of the table."""
    for day in 1, 2, 3:
        put(s3[1], f"days/day={day}/a b%2B.arrow", {"n": np.full(ROWS, day)})
    for other in "_tmp/a.arrow", ".a.arrow", "notes.json":
        put(s3[1], f"days/{other}", {"n": [100]})
    put(s3[1], "days2/a.arrow", {"n": [100]})
    return "s3://data/days"


def query(url, where=""):
    return ["sql", f"SELECT sum(n) AS s FROM '{url}' {where}", "--format", "csv"]


def total(*arguments):
    return int(output(*arguments).split()[1])


def files(tmp_path, kind):
    return list(tmp_path.glob(f"ringscan/ringscan-stage-1/*.{kind}"))


def test_objects_are_copied_once_when_their_rows_are_needed(relay, days, tmp_path):
    assert total("sql", f"SELECT count(*) FROM '{days}'", "--format", "csv") == 3 * ROWS and relay.bytes < MB
    assert total(*query(days, "WHERE day = 2")) == 2 * ROWS and len(files(tmp_path, "data")) == 1
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda url: total(*query(url)), [days, f"{days}/", f"{days}/*/*.arrow"])) == {6 * ROWS}
    assert 48 * MB < relay.bytes < 49 * MB
    if shutil.which("fincore") and b"page cache" not in run(*query(days), "--stats").stderr:
        assert subprocess.check_output(["fincore", "-nbo", "RES", *files(tmp_path, "data")]).split() == [b"0"] * 3
    assert pa.table(ringscan.Engine("32MiB").scan(f"{days}/day=3/a b%2B.arrow", rows=(5, 6)))["n"].to_pylist() == [3]
    assert "no Arrow files" in failure(*query("s3://data/nothing")) and "only s3://" in failure(*query("ftp://data/x"))


def test_stage_copies_ahead_and_a_table_larger_than_the_folder_passes_through_it(relay, days, tmp_path):
    assert "--stage-limit" in failure("stage", days, "--stage-limit", "40MB")
    assert total(*query(days), "--stage-limit", "20MB") == 6 * ROWS and len(files(tmp_path, "data")) == 1
    assert "--stage-limit" in failure(*query(days), "--stage-limit", "10MB")
    assert b"files staged: 3" in output("stage", days) and b"downloaded: 0 B" in output("stage", days)
    before = relay.bytes
    assert (
        b"indexed: 3" in output("index", days)
        and b"of 48, 48 by zone maps" in run(*query(days, "WHERE n > 3"), "--stats").stderr
    )
    assert total(*query(days)) == 6 * ROWS and relay.bytes - before < MB


def test_a_query_that_a_packed_copy_covers_stages_nothing(relay, s3, start, tmp_path):
    urls = [put(s3[1], f"packed/{day}.arrow", {"n": np.full(ROWS, day)}) for day in (1, 2)]
    assert b"files packed: 2" in output("pack", "s3://data/packed", "--stage-limit", "20MB")
    before = relay.bytes
    assert total(*query("s3://data/packed")) == 3 * ROWS and relay.bytes - before < MB
    output("pack", put(s3[1], "packed/_spare/9.arrow", {"n": [9]}))
    s3[1].delete_file("data/packed/1.arrow")
    assert b"files that are gone: 1" in output("pack", "s3://data/packed")
    assert len(list(tmp_path.rglob("*.packed"))) == 2

    folder = tmp_path / "worker"
    put(s3[1], "packed/3.arrow", {"n": [3]})
    output("stage", urls[1], "--stage-dir", folder)
    start("worker", "--root", "s3://data/packed", "--auto-pack", "--stage-dir", folder)
    eventually(lambda: list(folder.rglob("2.arrow-*.packed")))
    assert len(list(folder.rglob("*.packed"))) == 1


def test_a_changed_object_is_fetched_again_and_never_mixed(relay, s3):
    url = put(s3[1], "changing.arrow", {"n": np.full(12_000_000, 1)})
    relay.stall_at = 5 * MB
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, *query(url))
        eventually(lambda: relay.bytes > relay.stall_at)
        put(s3[1], "changing.arrow", {"n": np.full(12_000_000, 2)})
        relay.resume.set()
        assert b"replaced or deleted" in running.result().stderr
    assert total(*query(url)) == 24_000_000
    put(s3[1], "changing.arrow", {"n": [5]})
    assert total(*query(url)) == 5


def test_the_next_run_recovers_from_a_kill_and_a_full_disk_and_outlasts_cut_connections(relay, days, tmp_path):
    relay.stall_at = 20 * MB
    with subprocess.Popen([BINARY, "stage", days]) as process:
        eventually(lambda: relay.bytes > relay.stall_at)
        process.kill()
    assert files(tmp_path, "part")
    relay.resume.set()

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (MB, MB))

    assert "free some space" in failure(*query(days), preexec_fn=small_disk)
    relay.cut_at = relay.bytes + 5 * MB
    with ThreadPoolExecutor() as pool:
        running = pool.submit(total, *query(days))
        eventually(lambda: relay.cuts > 8)
        relay.cut_at = None
        assert running.result() == 6 * ROWS and not files(tmp_path, "part")


def test_the_empty_objects_that_mark_folders_are_no_files(relay, s3):
    s3[1].create_dir("data/marked/part.arrow")
    put(s3[1], "marked/part.arrow/0.arrow", {"n": [7]})
    assert [total(*query(f"s3://data/marked{end}")) for end in ("", "/", "/part.arrow")] == [7, 7, 7]


def test_a_listing_of_over_a_thousand_objects_is_whole(relay, s3):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: put(s3[1], f"many/{n}.arrow", {"n": [n]}), range(1100)))
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))}
    assert output(*query("s3://data/many"), **limited).split()[1] == b"604450"
