"""Runs the built `ringscan` binary, and compares tables by value."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import adbc_driver_flightsql.dbapi as flight_sql
import pyarrow as pa
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("RINGSCAN", ROOT / "target/debug/ringscan")
SAMPLE = ROOT / "samples/events.arrow"


def pytest_configure():
    """Assembles the Python package from the workspace's debug build, unless RINGSCAN_INSTALLED is set."""
    # A job that a script starts in the background ignores SIGINT, and so would its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "RINGSCAN_INSTALLED" not in os.environ:
        site = ROOT / "target/python"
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


class Service:
    def __init__(self, *arguments, environment=None):
        command = [BINARY, *map(str, arguments), "--listen", "127.0.0.1:0"]
        command += [] if "--memory" in command else ["--memory", "64MiB"]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | (environment or {})
        )
        self.url = next(line for line in self.process.stderr if line.startswith("listening on")).split()[-1]

    def get(self, path, **headers):
        request = urllib.request.Request(self.url.replace("grpc", "http") + path, headers=headers)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).read().decode()

    def metric(self, name):
        return sum(map(float, re.findall(rf"^ringscan_{name}(?:{{.*}})? (\S+)$", self.get("/metrics"), re.MULTILINE)))

    def ask(self, sql, parameters=None, **options):
        with (
            flight_sql.connect(self.url, autocommit=True, db_kwargs=options) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute(sql, parameters)
            return cursor.fetch_arrow_table()

    def begin(self, sql):
        return subprocess.Popen(
            [BINARY, "sql", sql, "--connect", self.url], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )


@pytest.fixture
def start():
    services = []
    yield lambda *arguments, **options: services.append(Service(*arguments, **options)) or services[-1]
    for service in services:
        service.process.kill()
        service.process.communicate()


@pytest.fixture
def shared():
    folder = ROOT.parent / "shared/arrow-files"
    if not folder.is_dir():
        pytest.skip("../shared/arrow-files is absent")
    return folder
