//! Other kinds of work than the main query, each cold and warm, against mmap at its best for that work.

use anyhow::Result;

use crate::bench::{Bench, bare_scan, the_query};
use crate::data::Dataset;
use crate::input::Input;
use crate::reader::{Ours, Reader};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::rounds::Contender;
use crate::search;
use crate::trial::{Start, Work};

pub(super) const PARTS: [&str; 5] = ["bare-scan", "group-by", "strings", "lz4", "pattern"];

const GROUP_BY: &str = "SELECT customer_id, count(*), sum(play_ms), max(bitrate_kbps) FROM t GROUP BY customer_id";
const STRINGS: &str = "SELECT count(*), sum(play_ms) FROM t WHERE asset LIKE 'show/77%'";

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let (events, rows) = (bench.events()?, 8 * bench.rows());
    let reading = |row_bytes: u64| Input { bytes: rows * row_bytes, ..events.clone() };
    if bench.wants("bare-scan") {
        Workload::new("Bare scan", bare_scan(), events.clone()).run(bench)?;
    }
    if bench.wants("group-by") {
        Workload::new("Group by", Work::Sql(GROUP_BY.into(), 1), reading(24)).run(bench)?;
    }
    if bench.wants("strings") {
        let strings = Workload::new("Strings", Work::Sql(STRINGS.into(), 1), reading(51));
        Workload { warm_target: Some(AtMost(1.05)), ..strings }.run(bench)?;
    }
    if bench.wants("lz4") {
        let lz4 = Dataset::Batched { files: 4, rows: rows / 8, lz4: true }.prepare(&bench.dir)?;
        Workload::new("LZ4", the_query(), Input { bytes: events.bytes / 2, ..lz4 }).run(bench)?;
    }
    if bench.wants("pattern") {
        let pattern = Workload::new("Pattern match", Work::Pattern, reading(9));
        Workload { cold_target: Some(AtLeast(1.1)), ..pattern }.run(bench)?;
    }
    Ok(())
}

struct Workload {
    title: &'static str,
    work: Work,
    input: Input,
    /// For the speed over mmap's.
    cold_target: Option<Target>,
    /// For the time over mmap's.
    warm_target: Option<Target>,
}

impl Workload {
    fn new(title: &'static str, work: Work, input: Input) -> Self {
        Self { title, work, input, cold_target: None, warm_target: None }
    }

    fn run(self, bench: &mut Bench<'_>) -> Result<()> {
        let Self { title, work, input, cold_target, warm_target } = self;
        let contender = |name, reader, start| Contender::new(name, reader, &work, &input, start);
        let service = Reader::Ringscan(Ours::roomy(input.bytes));
        if bench.wants_cold() {
            let mmap = search::mmap_for(bench, title, &work, &input, Start::NewProcess)?;
            let contenders = [
                contender("Ringscan, new process", Reader::Ringscan(Ours::default()), Start::NewProcess),
                contender("mmap, new process", mmap.clone(), Start::NewProcess),
                contender("Ringscan, running service", service.clone(), Start::AfterRuns(0)),
                contender("mmap, running service", mmap, Start::AfterRuns(0)),
            ];
            let series = bench.compare(&format!("{title}, cold"), &contenders)?;
            let report = &mut bench.report;
            report.headline("New process, times as fast as mmap", series[1].time_over(&series[0]), cold_target);
            report.headline("Running service, times as fast as mmap", series[3].time_over(&series[2]), cold_target);
        }
        if bench.wants_warm(input.bytes)? {
            let mmap = search::mmap_for(bench, title, &work, &input, Start::Resident)?;
            let contenders =
                [contender("Ringscan", service, Start::Resident), contender("mmap", mmap, Start::Resident)];
            let series = bench.compare_closely(&format!("{title}, warm"), &contenders)?;
            bench.report.headline("Time over mmap's", series[0].time_over(&series[1]), warm_target);
        }
        Ok(())
    }
}
