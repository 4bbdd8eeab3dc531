"""`ringscan import` and `COPY`: every row exactly once, whatever happens on the way."""

import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import (
    BINARY,
    SAMPLE,
    assert_same,
    eventually,
    failure,
    files_up_to,
    full_read,
    output,
    rows_of,
    run,
    table,
    write,
)

ROWS = 300_000
TOTALS = [(ROWS, ROWS * (ROWS - 1) // 2)]


@pytest.fixture
def source(tmp_path):
    n = np.arange(ROWS)
    rows = pa.table({"n": n, "hour": n % 24, "key": n * 7919 % 1000})
    pq.write_table(rows, tmp_path / "in.parquet", row_group_size=10_000)
    return tmp_path / "in.parquet"


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "out"


def totals(path):
    return rows_of("sql", f"SELECT count(*), sum(n) FROM '{path}'")


def leftovers(folder):
    return [path for path in folder.rglob("*") if "staging" in path.name or "draft" in path.name]


def test_rows_keep_their_order_in_large_plain_batches_and_twice_is_once(source, dest):
    before = source.read_bytes(), source.stat().st_mtime_ns
    assert f"rows: {ROWS}" in output("import", source, dest).decode()
    assert_same(table("cat", dest), pq.read_table(source))
    files = sorted(dest.glob("*.arrow"))
    assert sum(pa.ipc.open_file(file).num_record_batches for file in files) <= 4
    assert sum(file.stat().st_size for file in files) > ROWS * 24
    assert b"files imported: 0" in output("import", source, source, dest)
    assert totals(dest) == TOTALS and (source.read_bytes(), source.stat().st_mtime_ns) == before


def test_sorted_partitions_read_in_order_and_are_packed(source, dest):
    output("import", source, dest, "--partition-by", "hour", "--sort-by", "key DESC, n", "--pack")
    assert sorted(path.name for path in dest.glob("hour=*")) == [f"hour={hour:02}" for hour in range(24)]
    expected = pq.read_table(source).sort_by([("hour", "ascending"), ("key", "descending"), ("n", "ascending")])
    assert_same(table("cat", dest, "--columns", "n,hour,key"), expected)
    assert len(list(dest.rglob("*.packed"))) == 24


@pytest.mark.parametrize(
    "values",
    [
        ["007", "7", "a/b", "", None, "NULL", "50%", "é =*", "2026-01-05"],
        ["1", "2"],
        [2.5, -0.0, 10.0, None],
        [True, False, None],
        [-3, 0, 1000, None],
        pa.array([0, 1_500, None], pa.timestamp("ms", "Europe/Berlin")),
    ],
)
def test_every_value_comes_back_from_its_folder(tmp_path, dest, values):
    source = write(tmp_path / "a.arrow", {"n": range(len(values)), "_k": values})
    output("import", source, dest, "--partition-by", "_k")
    assert_same(table("sql", f"SELECT n, _k FROM '{dest}' ORDER BY n"), full_read(source))


def test_a_partition_can_be_computed(dest):
    output("import", SAMPLE, dest, "--partition-by", "CAST(time AS DATE) AS day")
    assert rows_of("sql", f"SELECT count(*) FROM '{dest}' WHERE day = CAST(time AS DATE)") == [(1000,)]


def test_only_new_sources_are_added_and_a_changed_one_needs_replace(tmp_path, dest):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("n\n1\n2\n")
    output("import", folder, dest)
    (folder / "b.csv").write_text("n\n10\n")
    output("import", folder, dest)
    assert totals(dest) == [(3, 13)]
    (folder / "b.csv").write_text("n\n10\n20\n")
    assert "--replace" in failure("import", folder, dest)
    assert "--replace" in failure("import", folder / "a.csv", dest, "--sort-by", "n")
    output("import", folder, dest, "--replace")
    assert totals(dest) == [(4, 33)]
    for _ in range(2):
        output("import", "-", dest, "--input-format", "csv", input=b"n\n100\n")
    assert totals(dest) == [(5, 133)]


def test_sources_keep_their_folders_however_they_are_named(tmp_path):
    paths = [write(tmp_path / f"in/day={day}/a.arrow", {"n": [day * 10]}) for day in (1, 2)]
    for at, sources in enumerate([paths, [path.parent for path in paths], [tmp_path / "in"]]):
        output("import", *sources, tmp_path / f"out{at}")
        assert rows_of("cat", tmp_path / f"out{at}") == [(10, 1), (20, 2)]


def test_a_source_that_has_moved_is_known_and_one_that_looks_like_it_is_not(tmp_path, dest):
    for name, text in ("one", "n\n1\n"), ("moved", "n\n1\n"), ("other", "n\n2\n"):
        (folder := tmp_path / name).mkdir()
        (folder / "a.csv").write_text(text)
        os.utime(folder / "a.csv", (0, 0))
        output("import", folder, dest)
        shutil.rmtree(folder)
    assert totals(dest) == [(2, 3)]


def test_a_source_that_moves_and_then_changes_is_not_added_twice(tmp_path, dest):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("n\n1\n")
    output("import", folder, dest)
    output("import", folder := folder.rename(tmp_path / "moved"), dest)
    (folder / "a.csv").write_text("n\n1\n2\n")
    assert "--replace" in failure("import", folder, dest)
    output("import", folder, dest, "--replace")
    assert totals(dest) == [(2, 3)]


def test_imports_go_on_after_old_sources_and_their_folders_are_deleted(tmp_path, dest):
    command = "import", tmp_path / "in", dest, "--partition-by", "day"
    sources = [write(tmp_path / f"in/{day}.arrow", {"day": [day], "n": [day]}) for day in (1, 2)]
    output(*command)
    sources[0].unlink()
    shutil.rmtree(dest / "day=01")
    write(tmp_path / "in/3.arrow", {"day": [3], "n": [3]})
    assert b"have been deleted" in run(*command).stderr and totals(dest) == [(2, 5)]
    assert "give that source too" in failure(*command, "--replace")
    shutil.rmtree(dest / "day=02")
    output(*command)
    assert totals(dest) == [(2, 5)]


def test_the_cast_that_a_new_source_needs_leaves_the_earlier_ones_alone(tmp_path, dest):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("n\n1.5\n")
    output("import", folder, dest)
    (folder / "b.csv").write_text("n\n2\n")
    assert "--cast 'n=Float64'" in failure("import", folder, dest)
    assert b"files imported: 1;" in output("import", folder, dest, "--cast", "n=Float64")
    assert b"files imported: 0;" in output("import", folder, dest)
    assert "--replace" in failure("import", folder, dest, "--cast", "n=Float32")
    assert totals(dest) == [(2, 3.5)]


def test_sources_of_several_formats_keep_every_value(tmp_path, dest):
    arrow = write(tmp_path / "a.arrow", {"n": [2**53 + 1], "small": pa.array([1], pa.int8()), "s": ["a"]})
    pq.write_table(pa.table({"n": [0.5], "small": [1000]}), parquet := tmp_path / "b.parquet")
    (csv := tmp_path / "c.csv").write_text("s,small\nc,3\n")
    assert '"n" is Int64 in one source and Float64 in another' in failure("import", arrow, parquet, csv, dest)
    output("import", arrow, parquet, csv, dest, "--cast", "n=Utf8")
    assert rows_of("cat", dest) == [(str(2**53 + 1), 1, "a"), ("0.5", 1000, None), (None, 3, "c")]


@pytest.mark.parametrize(
    ("first", "second", "is_partitioned", "fits"),
    [
        ([1], ["A7", "1"], True, False),
        (["abc"], [1], False, False),
        ([1000], pa.array([1], pa.int8()), False, False),
        ([1000], pa.array([1], pa.int8()), True, True),
        (pa.array([None], pa.int64()), [1], True, True),
        (["abc"], ["007"], True, True),
    ],
)
def test_a_later_import_does_not_change_what_folders_give(tmp_path, dest, first, second, is_partitioned, fits):
    old, new = (write(tmp_path / f"{n}.arrow", {"k": k, "n": [n] * len(k)}) for n, k in enumerate([first, second]))
    output("import", old, dest, "--partition-by", "k")
    result = run("import", new, dest, *["--partition-by", "k"] * is_partitioned)
    if fits:
        assert result.returncode == 0
    else:
        assert b"--cast" in result.stderr
    expected = [value for source in [old, new][: 1 + fits] for value in full_read(source)["k"].to_pylist()]
    assert rows_of("sql", f"SELECT k FROM '{dest}' ORDER BY n") == [(value,) for value in expected]


def test_polars_opens_an_imported_table(source, dest):
    output("import", source, dest, "--partition-by", "hour", "--pack")
    assert pl.scan_ipc(dest / "**/*.arrow").select(pl.len(), pl.sum("n")).collect().rows() == TOTALS


def test_pandas_opens_imported_categories(tmp_path, dest):
    words = pa.array(["a", "b", "c"] * 3).dictionary_encode()
    pq.write_table(pa.table({"word": words}), tmp_path / "a.parquet", row_group_size=3)
    output("import", tmp_path / "a.parquet", dest)
    assert full_read(*dest.glob("*.arrow")).to_pandas()["word"].tolist() == words.to_pylist()


def test_mistakes_are_refused_and_change_nothing(source, dest, tmp_path):
    output("import", source, dest)
    (text := tmp_path / "t.csv").write_text("n\nword\n")
    for arguments, words in [
        ((text, dest), "--cast"),
        ((dest, dest), "twice"),
        ((text, source), "names a file"),
        ((text, dest, "--sort-by", "m"), "they have n"),
        ((tmp_path / "none.csv", dest), "none.csv"),
        ((source, tmp_path / "fine", "--partition-by", "n"), "folders"),
    ]:
        assert words in failure("import", *arguments)
    assert totals(dest) == TOTALS and not leftovers(tmp_path)


@pytest.mark.parametrize("flags", [[], ["--partition-by", "key", "--sort-by", "n"]])
def test_after_kills_at_any_time_a_rerun_gives_each_row_once(source, dest, flags):
    command, began, rng = [BINARY, "import", source, dest, *flags], time.monotonic(), random.Random(0)
    output(*command[1:])
    seconds = time.monotonic() - began
    for kills_the_move in False, True, False, True:
        shutil.rmtree(dest)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while kills_the_move and not (dest / ".ringscan-writes/000001.json").exists():
                assert process.poll() in (None, 0)
            time.sleep(0 if kills_the_move else rng.uniform(0, seconds))
            process.kill()
        output(*command[1:])
        assert totals(dest) == TOTALS and not leftovers(dest)


def test_after_a_full_disk_a_rerun_gives_each_row_once(source, dest):
    message = failure("import", source, dest, preexec_fn=files_up_to(1 << 20))
    assert str(dest) in message and "too large" in message and not list(dest.rglob("*.arrow"))
    output("import", source, dest)
    assert totals(dest) == TOTALS and not leftovers(dest)


def test_queries_beside_two_imports_see_whole_files(source, dest, start):
    write(dest / "hour=99/old.arrow", {"n": [0], "key": [0]})
    server, command = start("serve", "--table", f"t={dest}"), [BINARY, "import", source, dest, "--partition-by", "hour"]
    imports = [subprocess.Popen(command) for _ in range(2)]
    while any(process.poll() is None for process in imports):
        assert set(server.values("SELECT count(*) FROM t GROUP BY hour")) <= {1, ROWS // 24}
    assert server.values("SELECT count(*) FROM t") == [ROWS + 1]


@pytest.mark.parametrize("name", ["new.arrow", "new.parquet", "sub/"])
def test_a_copy_that_is_killed_leaves_the_old_rows(dest, name):
    write(dest / "old.arrow", {"n": [5]})
    rows = "SELECT value AS n FROM range(1000000000000000)"
    kind = "PARQUET" if "parquet" in name else "ARROW"
    with subprocess.Popen([BINARY, "sql", f"COPY ({rows}) TO '{dest}/{name}' STORED AS {kind}"]) as process:
        try:
            eventually(lambda: int(Path(f"/proc/{process.pid}/io").read_text().split()[3]) > 1 << 20)
            process.send_signal(signal.SIGSTOP)
            assert totals(dest) == [(1, 5)]
        finally:
            process.kill()
    assert totals(dest) == [(1, 5)] and not (dest / name).is_file()


def test_a_copy_keeps_its_compression_and_can_be_retried(dest):
    rows = "(SELECT value % 2 AS k, 7 AS n FROM range(100000))"
    for name in "uncompressed", "zstd":
        output("sql", f"COPY {rows} TO '{dest}/{name}.arrow' OPTIONS ('format.compression' '{name}')")
    assert (dest / "uncompressed.arrow").stat().st_size > 1_600_000 > 10 * (dest / "zstd.arrow").stat().st_size
    for kind in "ARROW", "PARQUET":
        for write_id in "monday", "monday", "tuesday":
            options = f"STORED AS {kind} PARTITIONED BY (k) OPTIONS (write_id '{write_id}')"
            output("sql", f"COPY {rows} TO '{dest}/{kind}/' {options}")
        assert totals(dest / kind) == [(200_000, 1_400_000)]


@pytest.mark.parametrize("name", ["x.arrow", "x.parquet", "x.csv"])
def test_a_full_disk_names_the_path_and_keeps_the_old_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    rows = "SELECT random() FROM range(300000)"
    for arguments in (rows, "--output", path), (f"COPY ({rows}) TO '{path}'",):
        message = failure("sql", *arguments, preexec_fn=files_up_to(1 << 20))
        assert str(path) in message and "too large" in message and "bug" not in message
        assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_full_disk_under_a_spill_names_the_folder(tmp_path):
    sort = "SELECT random() AS r FROM range(5000000) ORDER BY r"
    options = {"preexec_fn": files_up_to(1 << 16), "env": {"TMPDIR": str(tmp_path)}}
    message = run("sql", sort, "--query-memory", "32MiB", **options).stderr.decode()
    assert str(tmp_path) in message and "too large" in message and "bug" not in message
