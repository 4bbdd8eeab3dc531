"""The shell, scripts, Arrow output and the small commands, as a user runs them."""

import csv
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pexpect
import pyarrow as pa
import pytest
from conftest import BINARY, SAMPLE, assert_same, failure, full_read, output, run, write

ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"
SCRIPT = "-- first; a comment\nSELECT 'a;\n.b' AS \"x;\"; /* ; */\n\nSELECT 2 AS y -- ;\n;\n.tables\nSELECT 'é' AS z"


def terminal(*arguments, home):
    environment = os.environ | {"HOME": str(home), "XDG_STATE_HOME": "", "TERM": "xterm"}
    return pexpect.spawn(str(BINARY), [*map(str, arguments)], env=environment, encoding="utf-8", timeout=120)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_script_runs_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "q.sql").write_bytes(script := SCRIPT.replace("\n", line_end).encode(encoding))
    common = ["sql", "--format", "csv", "--table", f"e={SAMPLE}"]
    expected = 'x;\n"a;\n.b"\ny\n2\ne\nz\né\n'.encode()
    assert output(*common, "-f", tmp_path / "q.sql") == output(*common, input=script) == expected


@pytest.mark.parametrize("end", [";", "; ", "; -- a;b", "; /* a */", "; /* a\n b */", "\n;"])
def test_a_statement_ends_at_its_semicolon_whatever_follows(end):
    script = f"SELECT * FROM (VALUES\n('a;b'),\n('c;--/'),\n('d;\n')) t(x){end}\n.mode json\nSELECT 1 AS y"
    assert output("sql", "--format", "csv", input=script.encode()) == b'x\na;b\nc;--/\n"d;\n"\n{"y":1}\n'


def test_a_script_stops_at_its_first_error_and_names_the_line():
    result = run("sql", "--format", "csv", input=b"SELECT 1 AS a;\n\nSELECT FROM WHERE (;\nSELECT 2;")
    assert (result.returncode, result.stdout) == (1, b"a\n1\n") and b"Line: 3" in result.stderr
    assert "stdin:2: " in failure("sql", input=b"SELECT 1;\nSELECT 1 / 0;\nSELECT 2;")
    assert "line 2 of stdin" in failure("sql", input=b"\nSELECT '\xe9'")
    assert "bitrate_kbps" in failure("sql", f"SELECT bitrate_kpbs FROM '{SAMPLE}'").split("Did you mean")[1]


def test_the_shell_survives_errors_and_ctrl_c_and_remembers(tmp_path):
    shell = terminal("sql", "--table", f"e={SAMPLE}", home=tmp_path)
    for line, expected in [
        (".schema e", "bitrate_kbps Int64"),
        ("SELECT nothing;", "error: "),
        ("SELECT max(play_ms) * 0 + 41 + 1\nFROM e;", r"\| 42 .*1 row in \d"),
        ("SELECT max(play_ms) FROM e;\n.stats", r"from cache: +\d+\.\d KiB"),
        ("SELECT time FROM e;", "1000 rows, 40 shown"),
    ]:
        shell.expect("ringscan> ")
        shell.sendline(line)
        shell.expect(expected)
    shell.expect("ringscan> ")
    shell.sendline(ENDLESS + ";")
    shell.expect(r"\d\.\d s  ")
    shell.sendintr()
    shell.expect("cancelled.*ringscan> ")
    shell.sendline("SELECT 6 * 7;")
    shell.expect(r"\| 42 .*ringscan> ")
    shell.sendeof()
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0

    shell = terminal("sql", home=tmp_path)
    shell.expect("ringscan> ")
    shell.sendline("\x1b[A")
    shell.expect(r"\| 42 ")
    shell.close()


def test_the_shell_fits_the_terminal_and_completes_words(tmp_path):
    shell = terminal("sql", "--table", f"events={SAMPLE}", home=tmp_path)
    shell.setwinsize(24, 60)
    shell.expect("ringscan> ")
    shell.sendline("SELECT * FROM events LIMIT 3;")
    shell.expect(r"\+-.*-\+")
    assert 40 < max(map(len, shell.after.splitlines())) <= 60
    shell.expect("ringscan> ")
    shell.sendline("sel\t max(bitr\t) + 1000000 AS m FROM eve\t;")
    shell.expect(rf"{max(full_read(SAMPLE)['bitrate_kbps'].to_pylist()) + 1000000}.*ringscan> ")
    shell.sendline("exit")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


def test_a_script_can_change_the_mode_read_another_and_leave(tmp_path):
    (inner := tmp_path / "in ner.sql").write_text(".mode json\nSELECT 2 AS b;")
    script = f".mode csv\nSELECT 1 AS a;\n.read {inner}\nSELECT 3 AS c;\nexit\nSELECT 4;"
    assert output("sql", input=script.encode()) == b'a\n1\n{"b":2}\n{"c":3}\n'
    inner.write_text(f".read {inner}")
    assert "deep" in failure("sql", "-f", inner)


def test_an_analysed_plan_is_a_tree_that_starts_each_scan_with_its_figures():
    lines = output("sql", f"EXPLAIN ANALYZE SELECT country FROM '{SAMPLE}' ORDER BY play_ms").decode().splitlines()
    [scan] = [line for line in lines if "─Scan: " in line]
    assert "1.00 K rows" in scan and "from disk" in scan and "skipped" in scan and max(map(len, lines)) <= 120


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_control_characters_never_reach_a_terminal(tmp_path, form):
    path = write(tmp_path / "c.arrow", {"\x1b[1m": ["\x1b[2J\x9b\x07\x7f\u202e"]})
    for arguments in ("cat", path, "--format", form), ("inspect", path, "--format", form.replace("csv", "table")):
        shown = terminal(*arguments, home=tmp_path).read().rpartition("\x1b[2K")[2]
        assert "[1m" in shown and not set(shown) & set("\x1b\x9b\x07\x7f\u202e")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_output_file(tmp_path, ending):
    if ending == signal.SIGKILL:
        try:
            os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            pytest.skip("this file system has no files without a name")
    command = [BINARY, "sql", "-o", tmp_path / "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(".help", ENDLESS + ";", sep="\n", file=process.stdin, flush=True)
        process.stdout.readline()
        process.send_signal(ending)
        assert process.wait(120) in (-ending, 130) and not any(tmp_path.iterdir())


def test_formulas_are_guarded_only_on_request_and_numbers_never():
    query = ["sql", "SELECT '=1+1' AS \"@a\", -5 AS b, '-5' AS c", "--format", "csv"]
    assert output(*query) == b"@a,b,c\n=1+1,-5,-5\n"
    assert output(*query, "--csv-escape-formulas") == b"'@a,b,c\n'=1+1,-5,'-5\n"


@pytest.mark.parametrize("command", ["cat", "sql"])
def test_an_arrow_file_holds_rows_whose_dictionaries_differ(tmp_path, command):
    parts = []
    for name, words in ("a", ["x", "y", None]), ("b", ["z", "x", "w"]), ("c", ["x", "y", "y"]):
        column = pa.array(words).dictionary_encode()
        parts.append(pa.table({"d": column, "l": pa.ListArray.from_arrays([0, 2, 2, 3], column)}))
        write(tmp_path / f"in/{name}.arrow", parts[-1])
    source = tmp_path / "in" if command == "cat" else f"SELECT * FROM '{tmp_path}/in'"
    for flags, batches in ([], 3), (["--batch-rows", 2], 5):
        output(command, source, "-o", tmp_path / "out.arrow", *flags)
        assert pa.ipc.open_file(tmp_path / "out.arrow").num_record_batches == batches
        assert_same(full_read(tmp_path / "out.arrow"), pa.concat_tables(parts))


def test_inspect_tells_how_output_was_stored(tmp_path):
    path, out = write(tmp_path / "n.arrow", {"n": np.zeros(100_000, "int64")}), tmp_path / "out.arrow"
    for flags, compression in ([], "none"), (["--compression", "zstd"], "zstd"):
        output("cat", path, "-o", out, "--batch-rows", 100, *flags)
        report = json.loads(output("inspect", out, "--json"))
        assert (report["rows"], report["batches"], report["compression"]) == (100_000, 1000, [compression])
        assert (report["columns"][0]["bytes"] >= 800_000) == (compression == "none")
    assert b"| n      | Int64 |" in output("inspect", path)
    assert "--format" in failure("cat", path, "-o", tmp_path / "out.xlsx")
    for create in "VIEW v AS SELECT * FROM", "TABLE v AS SELECT * FROM", "EXTERNAL TABLE v STORED AS ARROW LOCATION":
        assert "overwrite" in failure("sql", f"CREATE {create} '{path}'; SELECT count(*) FROM v", "-o", path)


def test_an_index_is_used_from_its_folder_and_a_stale_one_is_warned_of(tmp_path):
    path = write(tmp_path / "data/n.arrow", {"n": np.arange(1_000_000)})
    before, index = path.read_bytes(), ["--index-dir", tmp_path / "index"]
    assert b"indexed: 1" in output("index", path.parent, *index) and b"up to date: 1" in output("index", path, *index)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["n.arrow"]
    query = ["sql", "SELECT n FROM t WHERE n = 5", "--table", f"t={path}", "--format", "csv", "--stats", *index]
    assert b"of 8, 7 by zone maps" in run(*query).stderr
    write(path, {"n": np.arange(1_000_000)[::-1]})
    result = run(*query)
    assert result.stdout == b"n\n5\n" and result.stderr.count(b"warning: the index") == 1


def test_a_declared_order_is_used_and_checked():
    query = ["sql", "--table", f"e={SAMPLE}"]
    assert b"SortExec" not in output(*query, "EXPLAIN SELECT time FROM e ORDER BY time", "--sorted-by", "time")
    assert "declared order" in failure(*query, "SELECT time FROM e", "--sorted-by", "e=time desc")
    assert "did you mean" in failure(*query, "SELECT time FROM e", "--sorted-by", "tiem")


def test_doctor_reports_on_everything_and_leaves_nothing(tmp_path):
    report = output("doctor", tmp_path).decode()
    assert all(word in report for word in ["io_uring", "O_DIRECT", "huge pages", "locked memory", "cgroup", "GB/s"])
    assert report.count("[!!]") == report.count("fix:") and not any(tmp_path.iterdir())
    assert "cannot examine" in failure("doctor", tmp_path / "nowhere")


def test_completions_load_in_bash():
    script = (
        output("completions", "bash")
        + b'\nCOMP_WORDS=(ringscan sql --sor); COMP_CWORD=2; _ringscan ringscan --sor sql; echo "$COMPREPLY"'
    )
    assert subprocess.run(["bash"], input=script, capture_output=True, check=True).stdout == b"--sorted-by\n"


def test_a_plan_is_printed_line_by_line():
    lines = output("sql", f"EXPLAIN SELECT max(play_ms) FROM '{SAMPLE}' WHERE rtt_ms > 1").decode().splitlines()
    assert lines[lines.index("physical_plan") + 1].startswith("  AggregateExec") and "ringscan" in lines[-1]


def test_a_dot_command_may_be_the_argument():
    assert output("sql", ".tables", "--table", f"e={SAMPLE}") == b"e\n"


def test_no_file_is_lost_or_left_unreadable(tmp_path):
    path = write(tmp_path / "kept.arrow", {"n": [1, 2]})
    (tmp_path / "link.arrow").symlink_to(path)
    assert "was not written" in failure("sql", "CREATE VIEW v AS SELECT 1", "--output", path)
    for sql in "COPY (SELECT 1 FROM 'kept.arrow') TO 'link.arrow'", f"EXPLAIN ANALYZE COPY 'kept.arrow' TO '{path}'":
        assert "overwrite the input" in failure("sql", sql, cwd=tmp_path)
    for name in "two.arrows", "two.csv":
        assert "holds one result" in failure("sql", "SELECT 1; SELECT 2", "--output", tmp_path / name)
    assert "overwrite the input" in failure("sql", "SELECT 1", "--table", f"unused={path}", "--output", path)
    assert "--output needs a query" in terminal("sql", "--output", path, home=tmp_path).read()
    assert sorted(os.listdir(tmp_path)) == ["kept.arrow", "link.arrow"] and full_read(path).num_rows == 2
    output("sql", "COPY 'kept.arrow' TO 'copy.arrow'", cwd=tmp_path)
    assert_same(full_read(tmp_path / "copy.arrow"), full_read(path))


def test_only_a_name_in_quotes_is_a_path(tmp_path):
    write(tmp_path / "t/a.arrow", {"n": [1]})
    for sql, value in [
        ("SELECT * FROM 't'", 1),
        ("CREATE VIEW v AS SELECT * FROM 't'; SELECT * FROM v", 1),
        ("CREATE TABLE IF NOT EXISTS t AS SELECT 2 AS n; SELECT * FROM t", 2),
        ('CREATE VIEW "t" AS SELECT 3 AS n; SELECT * FROM t', 3),
    ]:
        assert output("sql", sql, "--format", "csv", cwd=tmp_path) == b"n\n%d\n" % value
    assert b"Int64" in output("sql", "DESCRIBE 't'", cwd=tmp_path)
    assert "not found" in failure("sql", "SELECT * FROM t", cwd=tmp_path)


def test_an_input_of_another_format_is_not_overwritten_either(tmp_path):
    (path := tmp_path / "in put.csv").write_text("a,b\n1,2\n")
    for location in path, tmp_path:
        create = f"CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{location}'; "
        assert "overwrite the input" in failure("sql", create + "SELECT a FROM t", "-o", path)
        assert "overwrite the input" in failure("sql", create + f"COPY (SELECT a FROM t) TO '{path}'")
    assert path.read_text() == "a,b\n1,2\n"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="/dev/shm cannot be written")
def test_a_link_under_dev_is_like_any_other_and_a_descriptor_is_written_in_place(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path, link = write(Path(folder) / "a.arrow", {"a": [1, 2]}), Path(folder) / "latest.arrow"
        link.symlink_to(path)
        assert "input" in failure("sql", f"SELECT * FROM '{path}'", "-o", link)
        output("sql", "SELECT 7 AS a", "-o", link)
        assert full_read(path).to_pylist() == [{"a": 7}]
    for descriptor in "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1":
        with (tmp_path / "log").open("w+b") as log:
            subprocess.run(
                [BINARY, "sql", "SELECT 7 AS a", "--format", "csv", "-o", descriptor], stdout=log, check=True
            )
            assert log.read() == b"a\n7\n"


def test_an_output_file_has_only_rows_and_keeps_its_mode_and_its_link(tmp_path):
    (link := tmp_path / "link.csv").symlink_to("next")
    (tmp_path / "next").symlink_to("out.csv")
    script = "CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2); SELECT * FROM t"
    assert run("sql", script, "-o", link).stderr == b"rows written: 2\n"
    link.chmod(0o666)
    output("sql", script, "-o", link)
    assert (tmp_path / "out.csv").read_text() == "a\n1\n2\n" and link.stat().st_mode & 0o777 == 0o666


def test_a_script_that_a_closed_pipe_cuts_short_does_not_claim_success():
    command = [BINARY, "sql", "SELECT * FROM range(1000000); SELECT 1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(120)) == (b"", 141)


def test_text_keeps_nested_values_and_odd_times_exact(tmp_path):
    lists = [["a, b"], ["a", "b"], ["null", None], None]
    seconds = [-1_200_000_000, 8_210_266_876_799, 0, None]
    times = {zone: pa.array(seconds, pa.timestamp("s", zone)) for zone in ["Africa/Monrovia", "Asia/Tokyo"]}
    shown = output("cat", write(tmp_path / "v.arrow", {"l": lists, **times}), "--format", "csv").decode()
    rows = list(csv.DictReader(shown.splitlines()))
    assert [json.loads(row["l"] or "null") for row in rows] == lists
    assert rows[0]["Africa/Monrovia"] == "1931-12-23T02:40:00Z"
    assert [row["Asia/Tokyo"] for row in rows[1:]] == ["+262142-12-31T23:59:59Z", "1970-01-01T09:00:00+09:00", ""]


def test_a_long_statement_runs_or_is_refused_and_never_crashes():
    unions = "SELECT sum(x) AS n FROM (" + " UNION ALL ".join(["SELECT 1 AS x"] * 1000) + ")"
    assert output("sql", "--format", "csv", input=unions.encode()) == b"n\n1000\n"
    assert "chains more than 5000" in failure("sql", input=b"SELECT 1" + b" + 1" * 100_000)


def test_several_files_may_be_given_and_schemas_are_found_as_sql_finds_them(tmp_path):
    paths = [write(tmp_path / f"{n}.arrow", {"n": [n]}) for n in (2, 1)]
    assert output("cat", *paths, "--format", "csv") == b"n\n2\n1\n"
    script = b"CREATE TABLE Foo (a INT); CREATE SCHEMA s; CREATE TABLE s.t (b INT);\n.schema Foo\n.schema s.t\n.schema"
    assert output("sql", input=script) == b"foo\n  a Int32\ns.t\n  b Int32\n" * 2
