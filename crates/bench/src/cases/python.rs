//! Getting data in, and out to Python, against pyarrow. `peers.py` has the contenders, and what their queries mean.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rand::prelude::*;
use serde_json::json;

use super::suite;
use crate::bench::Bench;
use crate::input::Input;
use crate::packed::Packed;
use crate::peers;
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::series::fastest;
use crate::trial::{Start, Work};

pub(super) const PARTS: [&str; 4] = ["import", "sorted-import", "take", "duckdb"];

const IMPORT_MIB_MAX: f64 = 1024.0;
const TAKEN_ROWS: usize = 500;
const TEN_MINUTES: &str = "SELECT device, count(*), sum(bytes_sent) FROM t \
    WHERE time >= '2026-01-05 06:00:00' AND time < '2026-01-05 06:10:00' GROUP BY device";

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let (python, events) = (peers::install_ringscan(bench)?, suite::input(bench)?);
    if bench.wants("import") || bench.wants("sorted-import") {
        import(bench, &python, &events)?;
    }
    if bench.wants("take") {
        take(bench, &python, &events)?;
    }
    if bench.wants("duckdb") {
        filter_from_duckdb(bench, &python, &events)?;
    }
    Ok(())
}

/// Each starts on cold files, once it is set up.
fn contenders(python: &Path, names: &[&str], query: String, input: &Input) -> Vec<Contender> {
    let work = Work::Sql(query, 1);
    names
        .iter()
        .map(|&name| Contender::new(name, peers::reader(python, name), &work, input, Start::AfterRuns(0)))
        .collect()
}

fn import(bench: &mut Bench<'_>, python: &Path, events: &Input) -> Result<()> {
    let (_, _, parquet) = peers::on_copies(bench, events)?.into_iter().next().context("there is no Parquet")?;
    let folder = bench.dir.join("import.scratch");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let of = |names: &[&str]| contenders(python, names, folder.display().to_string(), &parquet);
    if bench.wants("import") {
        let names = ["ringscan import", "pyarrow's write_dataset", "pyarrow's write_dataset, synced"];
        let series = bench.compare("The suite's events from Parquet to Arrow", &of(&names))?;
        bench.report.headline("Times as fast as pyarrow", series[1].time_over(&series[0]), AtLeast(1.0));
        bench.report.finding("Times as fast as pyarrow, if that syncs too", series[2].time_over(&series[0]), None);
        bench.report.headline("Peak MiB", series[0].spread("peak MiB").1, AtMost(IMPORT_MIB_MAX));
    }
    if bench.wants("sorted-import") {
        let sorting = of(&["ringscan import, sorted"]);
        let series = bench.compare("The suite's events from Parquet, by tenant and time", &sorting)?;
        bench.report.headline("Peak MiB", series[0].spread("peak MiB").1, AtMost(IMPORT_MIB_MAX));
    }
    Ok(())
}

fn take(bench: &mut Bench<'_>, python: &Path, events: &Input) -> Result<()> {
    let (all, mut rng) = (suite::rows(bench), StdRng::seed_from_u64(bench.run.into()));
    let rows: Vec<_> = (0..TAKEN_ROWS).map(|_| rng.random_range(0..all)).collect();
    let query = json!({ "rows": rows, "columns": ["user_id", "bytes_sent", "url"] }).to_string();
    let names = ["Ringscan's take", "pyarrow's take on mmap", "pyarrow's take on mmap, no read-ahead"];
    let series =
        bench.compare_closely("500 random rows of 3 columns, cold", &contenders(python, &names, query, events))?;
    bench.report.headline(
        "Times as fast as pyarrow at its best",
        fastest(&series[1..]).time_over(&series[0]),
        AtLeast(2.0),
    );
    Ok(())
}

fn filter_from_duckdb(bench: &mut Bench<'_>, python: &Path, events: &Input) -> Result<()> {
    let packed = Packed::prepare(bench, events)?;
    for (title, index_dir) in [("with no index", None), ("with copies", Some(&packed.folder))] {
        let query = json!({ "sql": TEN_MINUTES, "index_dir": index_dir }).to_string();
        let both = contenders(python, &["Ringscan's SQL", "DuckDB on Ringscan"], query, events);
        let series = bench.compare(&format!("Ten minutes of events, cold, {title}"), &both)?;
        bench.report.headline(
            "DuckDB's bytes over those of our SQL",
            series[1].over(&series[0], "scanned MB"),
            AtMost(1.5),
        );
    }
    Ok(())
}
