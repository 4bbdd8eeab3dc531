"""Runs the built `ringscan` binary, and compares tables by value."""

import copy
import math
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import adbc_driver_flightsql.dbapi as flight_sql
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("RINGSCAN", ROOT / "target/debug/ringscan")
SAMPLE = ROOT / "samples/events.arrow"
FILE_ROWS = 1 << 18
ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"


def pytest_configure():
    """Assembles the Python package from the workspace's debug build, unless RINGSCAN_INSTALLED is set."""
    # A job that a script starts in the background ignores SIGINT, and so would its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "RINGSCAN_INSTALLED" not in os.environ:
        site = ROOT / "target/python"
        # The process that starts pytest's workers has done this for them.
        if "PYTEST_XDIST_WORKER" not in os.environ:
            shutil.rmtree(site, ignore_errors=True)
            shutil.copytree(ROOT / "crates/python/python", site)
            (site / "ringscan/_ringscan.abi3.so").symlink_to(ROOT / "target/debug/lib_ringscan.so")
        sys.path.insert(0, str(site))
        os.environ["PYTHONPATH"] = str(site)


def write(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = pa.table(rows)
    with pa.ipc.new_file(path, rows.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(rows)
    return path


def run(*arguments, **options):
    return subprocess.run([BINARY, *map(str, arguments)], capture_output=True, timeout=120, check=False, **options)


def output(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def table(*arguments, **options):
    return pa.ipc.open_stream(output(*arguments, "--format", "arrow", **options)).read_all()


def rows_of(*arguments, **options):
    return [tuple(row.values()) for row in table(*arguments, **options).to_pylist()]


def files_up_to(size):
    """For `preexec_fn`. A file that grows past this fails as on a full disk."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


def failure(*arguments, **options):
    result = run(*arguments, **options)
    assert (result.returncode, b"panicked" in result.stderr) == (1, False), result
    return result.stderr.decode()


def value(scalar):
    """A Python value that equals another exactly when the Arrow values are the same, however encoded."""
    kind = scalar.type
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return value(scalar.value) if scalar.is_valid else None
    if not scalar.is_valid:
        return None
    if pa.types.is_union(kind):
        return scalar.type_code, value(scalar.value)
    if pa.types.is_struct(kind):
        return [value(scalar[at]) for at in range(kind.num_fields)]
    if pa.types.is_nested(kind):
        return [value(item) for item in scalar.values]
    if pa.types.is_floating(kind):
        return "NaN" if math.isnan(scalar.as_py()) else repr(scalar.as_py())
    return scalar.value if pa.types.is_temporal(kind) else scalar.as_py()


def assert_same(ours, theirs):
    assert (ours.num_columns, ours.num_rows) == (theirs.num_columns, theirs.num_rows)
    for name, mine, expected in zip(theirs.column_names, ours.columns, theirs.columns, strict=True):
        assert mine.equals(expected) or list(map(value, mine)) == list(map(value, expected)), name


def full_read(path):
    data = Path(path).read_bytes()
    return (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()


def field(number, value):
    """One field of a protobuf message, of bytes or text."""
    value, length = value.encode() if isinstance(value, str) else value, b""
    for shift in range(0, max(len(value).bit_length(), 1), 7):
        length += bytes([len(value) >> shift & 127 | (128 if len(value) >> shift > 127 else 0)])
    return bytes([number << 3 | 2]) + length + value


def command(name, body=b""):
    """A message of Flight SQL, as its clients wrap it."""
    return field(1, f"type.googleapis.com/arrow.flight.protocol.sql.{name}") + field(2, body)


def query_command(sql):
    return flight.FlightDescriptor.for_command(command("CommandStatementQuery", field(1, sql)))


class Service:
    def __init__(self, *arguments, environment=None, **options):
        command = [BINARY, *map(str, arguments), "--listen", "127.0.0.1:0"]
        command += [] if "--memory" in command else ["--memory", "64MiB"]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | (environment or {}), **options
        )
        self.log, self.clients, self.token = [], [], None
        self.reader = threading.Thread(target=lambda: [self.log.append(line) for line in self.process.stderr])
        self.reader.start()
        eventually(lambda: self.said("listening on") or not self.reader.is_alive())
        assert self.said("listening on"), self.log
        self.url = self.said("listening on")[0].split()[-1]

    def said(self, words):
        return [line for line in self.log if words in line]

    def with_token(self, token):
        """The same service, for a caller who has this token."""
        caller = copy.copy(self)
        caller.token = token
        return caller

    def reload(self):
        """Returns the line with which it answers SIGHUP."""

        def answers():
            return [line for line in self.log if line.startswith(("reloaded", "error"))]

        before = len(answers())
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(answers()) > before)
        return answers()[before]

    def status(self, name):
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def cpu_seconds(self):
        ticks = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")")[-1].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def is_idle(self):
        before = self.cpu_seconds()
        time.sleep(0.3)
        return self.cpu_seconds() - before < 0.05

    def get(self, path, **headers):
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        request = urllib.request.Request(self.url.replace("grpc", "http") + path, headers=headers)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).read().decode()

    def metric(self, name):
        return sum(map(float, re.findall(rf"^ringscan_{name}(?:{{.*}})? (\S+)$", self.get("/metrics"), re.MULTILINE)))

    def connect(self, **options):
        options |= {"adbc.flight.sql.authorization_header": f"Bearer {self.token}"} if self.token else {}
        return flight_sql.connect(self.url, autocommit=True, db_kwargs=options)

    def ask(self, sql, parameters=None, **options):
        with self.connect(**options) as connection, connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetch_arrow_table()

    def values(self, sql, parameters=None):
        return self.ask(sql, parameters).column(0).to_pylist()

    def refusal(self, sql, parameters=None):
        with pytest.raises((flight_sql.Error, pa.ArrowException, OSError)) as raised:
            self.ask(sql, parameters)
        return str(raised.value)

    def states(self, words):
        """Those of the queries that have these words, oldest first."""
        return self.values("SELECT state FROM system.queries WHERE contains(text, ?) ORDER BY id", (words,))

    def begin(self, sql, *flags):
        """A client that reads no more of the result than its pipe holds."""
        environment = os.environ | ({"RINGSCAN_TOKEN": self.token} if self.token else {})
        command = [BINARY, "sql", sql, "--connect", self.url, *flags]
        client = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment)
        self.clients.append(client)
        return client


@pytest.fixture
def start():
    services = []
    yield lambda *arguments, **options: services.append(Service(*arguments, **options)) or services[-1]
    for service in services:
        for process in *service.clients, service.process:
            process.kill()
            process.wait()
        service.reader.join()
        print(*service.log[-50:], sep="")


def cluster(start, t, *flags, count=2):
    """Workers for the table `t` that have these flags, and the flags that name them."""
    workers = [start("worker", "--root", t.rpartition("=")[2], *flags) for _ in range(count)]
    return workers, ["--workers", ",".join(worker.url for worker in workers)] if workers else []


def assert_is_ended_in_time(server, sql, workers=()):
    client = server.begin(sql)
    eventually(lambda: server.metric("server_active_queries") == 1 or client.poll())
    assert server.values("SELECT 7") == [7] and server.get("/healthz") == "ok\n"
    assert b"limit of 2s" in client.communicate()[1]
    assert_comes_to_rest(server, *workers)


def assert_comes_to_rest(*services):
    """Left to run, any of these queries would take many minutes."""

    def cpu_seconds():
        return sum(service.cpu_seconds() for service in services)

    limit = cpu_seconds() + 10
    eventually(lambda: cpu_seconds() >= limit or all(service.is_idle() for service in services))
    assert cpu_seconds() < limit


@pytest.fixture(scope="session")
def t(tmp_path_factory):
    """The flag for a table of a million rows, in which `k` is random, `g` is small and `s` is `k` as text."""
    folder, random = tmp_path_factory.mktemp("t"), np.random.default_rng(1)
    for file in range(4):
        k = random.integers(0, 1 << 60, FILE_ROWS)
        columns = {
            "id": np.arange(FILE_ROWS) + file * FILE_ROWS,
            "k": k,
            "g": k % 1000,
            "s": pa.array(k).cast(pa.string()),
        }
        write(folder / f"{file}.arrow", columns)
    return f"--table=t={folder}"


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """A table that is too large for a query of all its rows to count as short."""
    folder = tmp_path_factory.mktemp("large")
    for file in range(4):
        write(folder / f"{file}.arrow", {"n": np.arange(10_000_000) + file * 10_000_000})
    output("index", folder)
    return f"--table=large={folder}"


@pytest.fixture
def shared():
    folder = ROOT.parent / "shared/arrow-files"
    if not folder.is_dir():
        pytest.skip("../shared/arrow-files is absent")
    return folder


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
