"""Packed copies, as users of the command, the server and the Python package meet them."""

import json
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pyarrow as pa
import pytest
import ringscan
from conftest import BINARY, assert_same, eventually, failure, full_read, output, run, table, write

ROWS = 300_000
TOTAL = f"s\n{ROWS * (ROWS - 1) // 2}\n".encode()


def events(path, rows=ROWS):
    ids = np.arange(rows)
    return write(path, {"n": ids, "price": ids % 1000 / 100, "word": pa.array(["a", "bb", None] * (rows // 3))})


def total(path, *flags):
    """The index has the sum of a bare column, so this asks for one that needs the rows."""
    return run("sql", f"SELECT sum(abs(n)) AS s FROM '{path}'", "--format", "csv", *flags)


def copies(folder):
    return sorted(folder.rglob("*.packed"))


def test_pack_writes_what_inspect_shows_and_queries_use(tmp_path):
    first = events(tmp_path / "a.arrow")
    assert b"files packed: 1, from " in output("pack", tmp_path, "--columns", "n,price")
    if shutil.which("fincore") and b"page cache" not in total(first, "--stats").stderr:
        cached = subprocess.check_output(["fincore", "-nbo", "RES", *(tmp_path / ".ringscan").iterdir()])
        assert cached.split() == [b"0", b"0"]
    assert_same(table("cat", first), full_read(first))
    plan = output("sql", f"EXPLAIN ANALYZE SELECT sum(abs(n)) FROM '{first}'")
    assert b"bytes_unpacked=2.40" in plan and b"bytes_packed=0" not in plan
    unpacked = f"SET ringscan.packing = false; EXPLAIN ANALYZE FROM '{first}'"
    assert b"bytes_unpacked=0" in output("sql", unpacked, "--format", "csv")

    events(tmp_path / "b.arrow")
    shown = json.loads(output("inspect", tmp_path, "--json"))
    assert [list(column["encodings"]) for column in shown["columns"]] == [["bit-packed"], ["scaled"], []]
    assert [(file["indexed"], file["packed"]) for file in shown["paths"]] == [(True, True), (False, False)]
    assert shown["packed_bytes"] == copies(tmp_path)[0].stat().st_size
    text = output("inspect", tmp_path).decode()
    assert "packed:      1 of 2 files" in text and "bit-packed" in text and "b.arrow" in text

    first.unlink()
    assert b"files that are gone: 1" in output("pack", tmp_path)
    assert output("pack", tmp_path) == b"files packed: 0; up to date: 1\n"
    assert 'did you mean "price"' in failure("pack", tmp_path, "--columns", "prize")
    (tmp_path / "empty").mkdir()
    assert "no Arrow files" in failure("pack", tmp_path / "empty")


@pytest.mark.parametrize("harm", ["flip", "cut", "new source"])
def test_a_bad_copy_gives_the_right_answer_and_one_warning(tmp_path, harm):
    path = write(tmp_path / "a.arrow", {"n": np.arange(ROWS)})
    output("pack", path)
    [copy] = copies(tmp_path)
    data = bytearray(copy.read_bytes())
    if harm == "new source":
        write(path, {"n": np.arange(ROWS)[::-1]})
    else:
        data[len(data) // 2] ^= 1
        copy.write_bytes(data if harm == "flip" else data[:-100])
    result = total(path)
    assert result.stdout == TOTAL and result.stderr.count(b"warning: the packed copy") == 1
    assert b"files packed: 1" in output("pack", path) and total(path).stderr == b""


def test_a_kill_or_a_full_disk_leaves_no_copy_and_the_next_run_makes_one(tmp_path):
    path, derived = events(tmp_path / "a.arrow", 6_000_000), tmp_path / ".ringscan"
    with subprocess.Popen([BINARY, "pack", path]) as packing:
        eventually(lambda: any(draft.stat().st_size > 100_000 for draft in derived.glob(".draft-*")))
        packing.kill()
    assert not copies(tmp_path)

    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "the packed copy cannot be written" in failure("pack", path, preexec_fn=little_room)
    assert os.listdir(derived) == []
    assert b"files packed: 1" in output("pack", path) and len(os.listdir(derived)) == 2


def test_a_server_and_a_worker_pack_files_as_they_arrive(start, tmp_path):
    events(tmp_path / "served/a.arrow")
    server = start("serve", "--table", f"t={tmp_path / 'served'}", "--auto-pack")
    events(tmp_path / "served/b.arrow")
    eventually(lambda: len(copies(tmp_path / "served")) == 2)
    assert server.ask("SELECT count(*) AS c FROM t WHERE word > ''")["c"].to_pylist() == [ROWS * 4 // 3]
    assert 0 < server.metric("packed_cache_bytes") < server.metric("packed_cache_arrow_bytes")
    cached = "SELECT packed_bytes FROM system.cache WHERE table_name = 't' AND column_name = 'word'"
    assert 0 < server.values(cached)[0] <= server.metric("packed_cache_bytes")
    assert 0 < server.metric("packed_bytes_total") < server.metric("unpacked_bytes_total")

    room = copies(tmp_path)[0].stat().st_size * 3 // 2
    events(tmp_path / "root/day=1/old.arrow")
    start("worker", "--root", tmp_path / "root", "--auto-pack", "--pack-limit", room)
    eventually(lambda: copies(tmp_path / "root/day=1"))
    events(tmp_path / "root/day=2/new.arrow")
    eventually(lambda: copies(tmp_path / "root/day=2"))
    assert not copies(tmp_path / "root/day=1")


def test_python_packs_a_table(tmp_path):
    path, engine = events(tmp_path / "data/a.arrow"), ringscan.Engine("64MiB")
    events_table = engine.table(path.parent, index_dir=tmp_path / "index")
    assert [events_table.pack("n"), events_table.pack(["n"]), events_table.pack()] == [1, 0, 1]
    assert_same(pa.table(events_table.scan()), full_read(path))
    assert 0 < engine.stats()["packed_bytes"] * 3 < engine.stats()["unpacked_bytes"]
    assert events_table.pack(disk_limit="1KiB") == 0 and not copies(tmp_path)
    with pytest.raises(ValueError, match="nope"):
        events_table.pack(["nope"])
