"""`ringscan worker` as real processes on loopback, under `sql` and under `serve`."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from conftest import ENDLESS, assert_same, eventually, failure, output, query_command, run, table, write
from pyarrow import flight

TOKEN = {"RINGSCAN_TOKEN": "open-sesame"}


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


def kill_a_reader(workers):
    """Takes it off the list. The ports decide where the files go, and one time in 40 one of three workers gets none."""

    def readers():
        return [worker for worker in workers if worker.metric("read_bytes_total") > 100_000]

    eventually(lambda: len(readers()) >= 2)
    workers.pop(workers.index(readers()[0])).process.kill()


def test_a_query_whose_worker_is_killed_runs_again_on_the_rest(start, data):
    workers = [start("worker", "--root", data) for _ in range(3)]
    local = ["sql", "--table", f"t={data}", "--format", "csv"]
    command = [*local, "--workers", ",".join(worker.url for worker in workers)]
    sql = "SELECT sum(a.id * b.key % 7) FROM t a, t b WHERE b.id % 4000 = 1"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, *command, sql)
        kill_a_reader(workers)
        result = running.result()
    assert (result.returncode, result.stdout) == (0, output(*local, sql)) and b"is being run again" in result.stderr
    for alive, worker in enumerate(workers):
        result = run(*command, "SELECT sum(id) AS s FROM t")
        assert result.stdout == b"s\n115199760000\n" and result.stderr.count(b"is left out") == alive + 1
        worker.process.kill()
    assert re.search("no worker answers.*: the connection failed: [^(]*", failure(*command, "SELECT sum(id) FROM t"))


@pytest.mark.parametrize("sql", ["SELECT sum(n) AS s FROM v", "SELECT sum(n) AS s FROM v GROUP BY n < 0"])
def test_a_tenants_query_runs_again_when_a_worker_dies_below_its_view(start, data, sql):
    workers = [start("worker", "--root", data) for _ in range(3)]
    view = "SELECT a.key, sum(a.id * b.key % 7) AS n FROM t a, t b WHERE b.id % 4000 = 1 GROUP BY a.key"
    (data.parent / "token").write_text("a")
    (config := data.parent / "server.toml").write_text(
        f'[views.v]\nsql = "{view}"\n[tenants.a]\ntoken_file = "token"\ntables = ["v"]'
    )
    urls = ",".join(worker.url for worker in workers)
    server = start("serve", "--table", f"t={data}", "--workers", urls, "--config", config)
    running = server.with_token("a").begin(sql, "--format", "csv")
    kill_a_reader(workers)
    rows, error = running.communicate()
    assert rows == output("sql", f"WITH v AS ({view}) {sql}", "--table", f"t={data}", "--format", "csv"), error
    assert server.said("being run again")


def test_a_client_is_told_to_try_again_while_no_worker_answers(start, data):
    worker = start("worker", "--root", data)
    server = start("serve", "--table", f"t={data}", "--workers", worker.url)
    worker.process.kill()
    worker.process.wait()
    assert "Unavailable" in server.refusal("SELECT sum(id) FROM t")


def test_a_value_that_reads_like_a_lost_worker_is_only_a_bad_value(start, tmp_path):
    write(tmp_path / "t.arrow", {"s": ["""code: 'x', message: "y\""""]})
    server = start("serve", "--table", f"t={tmp_path}", "--workers", start("worker", "--root", tmp_path).url)
    assert "stopped answering" not in server.refusal("SELECT CAST(s AS INT) FROM t")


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
    (data.parent / "token").write_text("a")
    (config := data.parent / "server.toml").write_text(
        '[tenants.a]\ntoken_file = "token"\nadmin = true\nmax_queries = 1'
    )
    server = start("serve", "--table", f"t={data}", "--workers", worker.url, "--config", config).with_token("a")
    blocker = server.begin(ENDLESS)
    eventually(lambda: server.states("range(1") == ["running"])
    waiting = server.begin("SELECT sum(id * value) FROM t, range(2)")
    eventually(lambda: server.states("range(2") == ["waiting"])
    write(data / "new", {"id": [1]}).rename(data / "day=0/00.arrow")
    blocker.kill()
    rows, error = waiting.communicate()
    assert rows == b"" and b"00.arrow: the file is not the version that was planned" in error


def test_a_workers_error_keeps_its_kind(start, tmp_path):
    for file in range(4):
        write(tmp_path / f"{file}.arrow", {"k": np.arange(300_000), "word": ["x"] * 300_000})
    worker = start("worker", "--root", tmp_path, "--query-memory", "32MiB")
    server = start("serve", "--table", f"t={tmp_path}", "--workers", worker.url)
    window = "SELECT last_value(p) OVER (PARTITION BY word) f FROM (SELECT word, lpad(word, 200) p FROM t)"
    assert re.search("cannot spill.*ResourceExhausted", server.refusal(f"SELECT max(length(f)) FROM ({window})"))
    client = flight.connect(server.url)
    [endpoint] = client.get_flight_info(query_command("SELECT sum(k * 2) FROM t")).endpoints
    write(tmp_path / "new", {"k": [1]}).rename(tmp_path / "0.arrow")
    with pytest.raises(pa.ArrowException, match="(?i)aborted.*0.arrow: the file is not the version"):
        client.do_get(endpoint.ticket).read_all()


def test_a_paused_client_stalls_nobody_else(start, tmp_path):
    for file in range(4):
        write(tmp_path / f"{file}.arrow", {"n": np.arange(10_000_000)})
    workers = [start("worker", "--root", tmp_path) for _ in range(2)]
    spread = ["--workers", ",".join(worker.url for worker in workers)]
    server = start("serve", "--table", f"t={tmp_path}", *spread, "--max-queries", 1)
    paused = server.begin("SELECT n FROM t", "--format", "arrow")
    eventually(lambda: server.states("SELECT n FROM") == ["paused"])
    eventually(lambda: all(worker.is_idle() for worker in workers))
    assert server.values("SELECT max(n) FROM t WHERE n <> 5") == [9_999_999]
    assert not server.said("left out") and pa.ipc.open_stream(paused.stdout).read_all().num_rows == 40_000_000


def test_on_workers_a_long_query_is_known_for_one(start, tmp_path):
    for file in range(4):
        write(tmp_path / f"t/{file}.arrow", {"n": np.arange(10_000_000)})
    worker = start("worker", "--root", tmp_path)
    server = start("serve", "--table", f"t={tmp_path}/t", "--workers", worker.url, "--max-queries", 1)
    for states in ["running"], ["running", "waiting"]:
        server.begin("SELECT sum(n % 7 * value) FROM t, range(100000)")
        eventually(lambda states=states: server.states("range(") == states)
    time.sleep(1)
    assert server.states("range(") == ["running", "waiting"]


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
