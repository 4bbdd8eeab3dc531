//! The disk's limit as `fio` finds it, replaying the columns' reads into huge pages.

use std::fmt::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::layout;
use crate::input::Input;
use crate::trial::{Measurement, Runner};

pub(super) fn prepare<'a>(input: &'a Input, columns: &[String], depth: usize) -> Result<Runner<'a>> {
    let folder = input.tables[0].path.as_ref().context("fio needs a folder")?;
    let mut log = "fio version 2 iolog\n".to_owned();
    for path in input.files() {
        let name = path.strip_prefix(folder)?.display();
        writeln!(log, "{name} add\n{name} open")?;
        for read in layout::reads(path, columns)? {
            writeln!(log, "{name} read {} {}", read.start, read.end - read.start)?;
        }
    }
    std::fs::write(folder.with_file_name("fio.log"), log)?;
    Ok(Box::new(move || {
        let output = Command::new("fio")
            .args(["--name=limit", "--readonly", "--read_iolog=../fio.log", "--replay_no_stall=1", "--direct=1"])
            .args(["--ioengine=io_uring", "--bs=1M", "--invalidate=0", "--output-format=json"])
            .arg(format!("--iodepth={depth}"))
            .env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
            .current_dir(folder)
            .output()?;
        ensure!(output.status.success(), "fio failed: {}", String::from_utf8_lossy(&output.stderr));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        let millis = report["jobs"][0]["read"]["runtime"].as_f64().context("fio gave no time")?;
        Ok(Measurement { figures: [("seconds".into(), millis / 1e3)].into(), ..Measurement::default() })
    }))
}
