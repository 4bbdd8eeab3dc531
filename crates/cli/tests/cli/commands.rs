//! The binary, as a user runs it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::FileWriter;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use tempfile::TempDir;

use crate::SAMPLE;

fn awkward_values() -> RecordBatch {
    let columns: [(_, ArrayRef); 4] = [
        ("id", Arc::new(Int32Array::from(vec![1, 2, 3]))),
        ("a, b", Arc::new(StringArray::from(vec![Some("say \"hi\"\n\x1b[2J"), Some(""), None]))),
        ("real", Arc::new(Float64Array::from(vec![0.1 + 0.2, f64::NAN, f64::NEG_INFINITY]))),
        (
            "items",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([
                Some(vec![Some(1), None]),
                Some(vec![]),
                None,
            ])),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// A folder that holds `v.arrow`.
fn folder() -> TempDir {
    let (folder, batch) = (TempDir::new().unwrap(), awkward_values());
    let mut writer =
        FileWriter::try_new(File::create(folder.path().join("v.arrow")).unwrap(), &batch.schema()).unwrap();
    writer.write(&batch).and_then(|()| writer.finish()).unwrap();
    folder
}

fn ringscan(folder: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_ringscan")).current_dir(folder).args(arguments).output().unwrap()
}

#[track_caller]
fn check(arguments: &[&str], expected: &str) {
    let output = ringscan(folder().path(), arguments);
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!((&*stdout, &*stderr, output.status.code()), (expected, "", Some(0)));
}

#[track_caller]
fn check_failure(arguments: &[&str], expected: &str) {
    let output = ringscan(folder().path(), arguments);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.starts_with("error: ") && stderr.contains(expected), "{stderr}");
    assert_eq!((output.stdout.len(), output.status.code()), (0, Some(1)));
}

#[test]
fn every_format_keeps_every_value() {
    let csv = "id,\"a, b\",real,items\n1,\"say \"\"hi\"\"\n\x1b[2J\",0.30000000000000004,\"[1,null]\"\n2,\"\",NaN,[]\n3,,-inf,\n";
    check(&["cat", "v.arrow", "--format", "csv"], csv);
    let json = r#"{"id":1,"a, b":"say \"hi\"\n\u001b[2J","real":0.30000000000000004,"items":[1,null]}
{"id":2,"a, b":"","real":"NaN","items":[]}
{"id":3,"a, b":null,"real":"-Infinity","items":null}
"#;
    check(&["cat", "v.arrow", "--format", "json"], json);
    let table = r#"+----+---------------------+
| id | a, b                |
+----+---------------------+
| 1  | say "hi"\n\u{1b}[2J |
| 2  |                     |
| 3  | NULL                |
+----+---------------------+
"#;
    check(&["cat", "v.arrow", "--columns", "id, \"a, b\""], table);
    let stream = ringscan(folder().path(), &["cat", ".", "--format", "arrow"]).stdout;
    assert_eq!(StreamReader::try_new(&stream[..], None).unwrap().next().unwrap().unwrap(), awkward_values());
}

#[test]
fn rows_are_clamped_and_either_end_may_be_left_out() {
    for (rows, expected) in
        [("1..2", "id\n2\n"), ("1..99", "id\n2\n3\n"), ("2..", "id\n3\n"), ("..1", "id\n1\n"), ("7..9", "id\n")]
    {
        check(&["cat", "v.arrow", "--columns", "id", "--rows", rows, "--format", "csv"], expected);
    }
}

#[test]
fn statements_run_in_order_over_names_paths_and_globs() {
    let script = "\u{feff}-- a comment; not a statement\r\nCREATE VIEW big AS SELECT id FROM t WHERE id > 1;\r\n\
                  SELECT sum(id) AS n, ';' AS s FROM big; SELECT count(*) AS n FROM '*.arrow' JOIN 'v.arrow' b USING (id);";
    check(
        &["sql", script, "--table", "t=.", "--format", "csv", "--memory", "16MiB", "--io", "pread"],
        "n,s\n5,;\nn\n3\n",
    );
}

#[test]
fn a_failure_is_one_message_and_status_one() {
    check_failure(&["cat", "nothing.arrow"], "nothing.arrow: no such file or folder");
    check_failure(&["cat", "v.arrow", "--columns", "reel"], "did you mean \"real\"?");
    check_failure(&["cat", "v.arrow", "--rows", "5..2"], "ends before it starts");
    check_failure(&["cat", "v.arrow", "--memory", "lots"], "256MiB");
    check_failure(&["cat", "v.arrow", "--memory", "1KiB"], "4.0 MiB");
    check_failure(&["cat", "v.arrow", "--cast", "real=Int64", "--format", "csv"], "v.arrow: column \"real\"");
    check_failure(&["cat", "v.arrow", "--output", "no/folder.csv"], "its folder does not exist");
    check_failure(&["sql", "SELEKT 1"], "SELEKT");
    check_failure(&["sql", "--formt", "csv", "SELECT 1"], "'--format'");
    check_failure(&["sql", " ; "], "no statement");
    check_failure(&["sql", "SELECT * FROM missing"], "missing");
    check_failure(&["sql", "SELECT nope FROM 'v.arrow'"], "nope");
    check_failure(&["sql", "SELECT 1 / (id - 3) FROM 'v.arrow'"], "zero");
    check_failure(&["sql", "SELECT 1", "--table", "v.arrow"], "NAME=PATH");
    check_failure(&["sql", "SELECT * FROM t", "--table", "t=/dev/null"], "not a regular file");
}

#[test]
fn an_output_file_appears_whole_or_not_at_all_and_never_replaces_an_input() {
    let folder = folder();
    let (path, input) = (folder.path(), fs::read(folder.path().join("v.arrow")).unwrap());
    assert!(ringscan(path, &["sql", "SELECT max(id) AS n FROM 'v.arrow'", "--output", "out.csv"]).status.success());
    assert!(!ringscan(path, &["sql", "SELECT 1; SELECT 1 / 0", "--output", "out.csv"]).status.success());
    assert!(!ringscan(path, &["sql", "SELECT * FROM '.'", "--output", "./v.arrow"]).status.success());
    assert_eq!(fs::read_to_string(path.join("out.csv")).unwrap(), "n\n3\n");
    assert_eq!((fs::read(path.join("v.arrow")).unwrap(), fs::read_dir(path).unwrap().count()), (input, 2));
}

#[test]
fn a_closed_pipe_ends_every_format_quietly() {
    for format in ["table", "csv", "json", "arrow"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringscan"));
        let command = command.args(["sql", "SELECT * FROM range(1000000)", "--format", format]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert_eq!((String::from_utf8_lossy(&output.stderr), output.status.code()), ("".into(), Some(0)), "{format}");
    }
}

#[test]
fn little_locked_memory_and_few_descriptors_are_enough() {
    let script = "ulimit -l 64 && ulimit -n 32 && exec \"$0\" sql \"SELECT count(asset) AS n FROM '$1'\" --format csv";
    let output = Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_ringscan"), SAMPLE]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "n\n1000\n", "{output:?}");
}

/// A filter binds only the thread that installs it and that thread's children.
#[test]
fn under_a_seccomp_filter_auto_falls_back_aloud_and_uring_refuses() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        let filtered = std::thread::spawn(move || {
            let (denied, architecture) =
                (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into().unwrap());
            let filter =
                SeccompFilter::new(BTreeMap::from([(call, Vec::new())]), SeccompAction::Allow, denied, architecture);
            if let Err(error) = seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()) {
                return drop(writeln!(std::io::stderr(), "SKIPPED: seccomp, since {error}"));
            }
            let output =
                ringscan(folder().path(), &["cat", "v.arrow", "--columns", "id", "--format", "csv", "--stats"]);
            assert_eq!(output.stdout, b"id\n1\n2\n3\n");
            assert!(String::from_utf8_lossy(&output.stderr).contains("pread (io_uring is not available"));
            check_failure(&["cat", "v.arrow", "--io", "uring"], "io_uring is not available");
            check_failure(&["cat", "v.arrow", "--strict"], "io_uring is not available");
        });
        filtered.join().unwrap();
    }
}

/// A seccomp filter stands in for a file system, such as NFS, that cannot make a file with no name.
#[test]
fn the_next_output_removes_the_draft_of_a_killed_process_and_not_of_a_live_one() {
    let filtered = std::thread::spawn(|| {
        let unnamed = libc::O_TMPFILE as u64;
        let flags = SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(unnamed), unnamed);
        let rules = BTreeMap::from([(libc::SYS_openat, vec![SeccompRule::new(vec![flags.unwrap()]).unwrap()])]);
        let (denied, architecture) =
            (SeccompAction::Errno(libc::EOPNOTSUPP as u32), std::env::consts::ARCH.try_into().unwrap());
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, denied, architecture).unwrap();
        if let Err(error) = seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()) {
            return drop(writeln!(std::io::stderr(), "SKIPPED: seccomp, since {error}"));
        }
        let folder = TempDir::new().unwrap();
        let entries = || fs::read_dir(folder.path()).unwrap().count();
        let write_another = || assert!(ringscan(folder.path(), &["sql", "SELECT 1", "-o", "a.csv"]).status.success());

        // The process prints its tables once it has made its draft, and then waits for more of its script.
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringscan"));
        let command = command.current_dir(&folder).args(["sql", "--table", &format!("t={SAMPLE}"), "-o", "b.csv"]);
        let mut writer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writer.stdin.as_ref().unwrap().write_all(b".tables\n").unwrap();
        writer.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
        write_another();
        let entries_while_alive = entries();
        writer.kill().and_then(|()| writer.wait()).unwrap();
        write_another();
        assert_eq!((entries_while_alive, entries()), (2, 1));
    });
    filtered.join().unwrap();
}
