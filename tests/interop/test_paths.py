"""Folders as other tools leave them, and paths as people type them."""

import json
import os
import threading
import time
from datetime import datetime

import pyarrow as pa
import pytest
from conftest import SAMPLE, failure, output, rows_of, run, write


def answer(sql, *flags):
    """The last line of the result, and the warnings."""
    result = run("sql", sql, "--format", "csv", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().splitlines()[-1], result.stderr.decode()


def test_an_unfinished_upload_is_not_data(tmp_path):
    write(tmp_path / "a.arrow", {"n": [1]})
    (tmp_path / "new.arrow#1").write_bytes(SAMPLE.read_bytes()[:1000])
    assert answer(f"SELECT sum(n) FROM '{tmp_path}'") == ("1", "")


def test_a_hugging_face_folder_has_the_files_of_its_state(tmp_path):
    for name in "data-00000-of-00001.arrow", "cache-00aa.arrow":
        write(tmp_path / "train" / name, {"n": [1, 2]})
    state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    (tmp_path / "train/state.json").write_text(json.dumps(state))
    for folder in tmp_path, tmp_path / "train":
        assert answer(f"SELECT count(*) FROM '{folder}'")[0] == "2"


def test_what_looks_like_data_and_is_left_out_is_named(tmp_path):
    write(tmp_path / "_year=2020/a.arrow", {"n": [1]})
    assert f"{tmp_path}/_year=*" in failure("sql", f"SELECT * FROM '{tmp_path}'")
    assert rows_of("sql", f"SELECT n, _year FROM '{tmp_path}/_year=*'") == [(1, 2020)]
    write(tmp_path / "a.arrow", {"n": [1]})
    for name in "b.arrow.gz", "c.arrows.zst":
        (tmp_path / name).write_bytes(b"packed")
    count, warnings = answer(f"SELECT count(*) FROM '{tmp_path}'")
    assert count == "1" and all(name in warnings for name in ("b.arrow.gz", "c.arrows.zst", "_year=*"))


@pytest.mark.parametrize(
    ("values", "as_text", "inferred"),
    [
        (["1", "10", "2.5"], "2.5", 10.0),
        (["true", "false"], "true", True),
        (["2", "10", "NULL"], "NULL", 10),
        (["2024-03-09%2009%3A00%3A00.000000"], "2024-03-09 09:00:00.000000", datetime(2024, 3, 9, 9)),
    ],
)
def test_hive_values_stay_text_with_a_warning_until_they_are_inferred(tmp_path, values, as_text, inferred):
    for value in values:
        write(tmp_path / f"k={value}/a.arrow", {"n": [1]})
    sql = f"SELECT max(k) FROM '{tmp_path}'"
    greatest, warning = answer(sql)
    assert greatest == as_text and "--infer-hive-types" in warning
    cast = warning.split("--cast ")[1].split(" reads")[0].strip("'")
    for flags in ["--infer-hive-types"], ["--cast", cast]:
        assert rows_of("sql", sql, *flags) == [(inferred,)] and answer(sql, *flags)[1] == ""


def test_a_home_path_a_file_url_and_stdin_are_read(tmp_path):
    path = write(tmp_path / "a b.arrow", {"n": [1, 2]})
    stream = output("cat", path, "--format", "arrow")
    for name in "~/a b.arrow", path.as_uri(), "-", "/dev/stdin":
        options = {"input": stream, "env": os.environ | {"HOME": str(tmp_path)}}
        assert rows_of("sql", f"SELECT sum(n) FROM '{name}'", **options) == [(3,)]
        assert rows_of("sql", "SELECT sum(n) FROM t", "--table", f"t={name}", **options) == [(3,)]
        assert rows_of("cat", name, **options) == [(1,), (2,)]


def test_the_order_across_files_is_checked_before_a_limit_relies_on_it(tmp_path):
    for hour in 2, 10:
        write(tmp_path / f"hour={hour}/a.arrow", {"ts": range(hour * 100_000, hour * 100_000 + 100_000)})
    arguments = "sql", "SELECT ts FROM t ORDER BY ts LIMIT 1", "--table", f"t={tmp_path}", "--sorted-by", "ts"
    assert "hour=2" in failure(*arguments)
    (tmp_path / "hour=2").rename(tmp_path / "hour=02")
    assert rows_of(*arguments) == [(200_000,)]


def test_a_stream_that_grows_gives_its_whole_messages(tmp_path, start):
    batch, sink, done = pa.record_batch({"n": range(1000)}), pa.BufferOutputStream(), threading.Event()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    (path := tmp_path / "live.arrows").write_bytes(sink.getvalue().to_pybytes()[:-8])

    def append():
        message = batch.serialize().to_pybytes()
        with path.open("ab", buffering=0) as file:
            while not done.is_set():
                for part in message[:5], message[5:3000], message[3000:]:
                    file.write(part)
                    time.sleep(0.003)

    server, counts = start("serve", "--table", f"t={tmp_path}", "--append-only"), []
    (writing := threading.Thread(target=append)).start()
    try:
        for _ in range(30):
            [row] = server.ask("SELECT count(*) / 1000 AS batches, sum(n) AS total FROM t").to_pylist()
            assert row["total"] == row["batches"] * 499_500
            counts.append(row["batches"])
    finally:
        done.set()
        writing.join()
    assert counts == sorted(counts) and counts[0] < counts[-1]


def test_each_row_knows_its_file(tmp_path):
    paths = [write(tmp_path / f"{n}.arrow", {"n": [n, n]}) for n in range(3)]
    sql = f"SELECT input_file_name() AS f, sum(n) FROM '{tmp_path}' WHERE input_file_name() NOT LIKE '%0.arrow'"
    assert rows_of("sql", f"{sql} GROUP BY 1 ORDER BY 1") == [(str(paths[1]), 2), (str(paths[2]), 4)]
