//! Queries that need only a few rows, cold, and what skipping costs those that need them all.
//!
//! A service on mmap knows each file's range of times, and opens only the files that a query can need. So the mmap
//! contender is given only those files, and pays nothing for choosing them.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use ringscan::Engine;

use crate::bench::{Bench, the_query};
use crate::data::events::{QUERY, time_of};
use crate::input::{Input, Table};
use crate::reader::{Ours, Reader};
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::search;
use crate::trial::{Start, Work};

pub(super) const PARTS: [&str; 4] = ["time-range", "latest", "count", "overhead"];

const LATEST: &str =
    "SELECT time, session_id, bitrate_kbps, buffer_ms, play_ms, bytes_sent FROM t ORDER BY time DESC LIMIT 100";

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let (events, rows, index_dir) = (bench.events()?, 8 * bench.rows(), bench.dir.join("index"));
    let table = Engine::builder().build()?.table(ringscan::Source::files(events.files()));
    table.with_index_dir(&index_dir).snapshot().wait()?.build_index().wait()?;
    // GB/s and a hit rate would mean little for a query that skips most of its bytes.
    let files = Files { input: Input { bytes: 0, ..events.clone() }, index_dir };
    let (time_mb, others_mb) = (rows as f64 * 8.0 / 1e6, events.bytes as f64 / 1e6);

    if bench.wants("time-range") {
        let range = rows * 43 / 100..rows * 44 / 100;
        let sql = format!("{QUERY} AND time >= {} AND time < {}", time_of(range.start), time_of(range.end));
        let contenders = files.contenders(bench, "the time range", &sql, range)?;
        let series = bench.compare("A time range of 1% of the rows, cold", &contenders)?;
        let (report, read) = (&mut bench.report, |at: usize| series[at].median("disk MB"));
        report.finding("Indexed, share of the projected bytes read", read(0) / (time_mb + others_mb), AtMost(0.03));
        report.finding("No index, share of the other columns read", (read(2) - time_mb) / others_mb, AtMost(0.03));
        report.headline("Indexed, new process, times as fast as mmap", series[3].time_over(&series[0]), AtLeast(10.0));
        report.headline(
            "Indexed, running service, times as fast as mmap",
            series[4].time_over(&series[1]),
            AtLeast(10.0),
        );
        report.headline("No index, new process, times as fast as mmap", series[3].time_over(&series[2]), None);
    }
    if bench.wants("latest") {
        let contenders = files.contenders(bench, "the latest events", LATEST, rows - 100..rows)?;
        let series = bench.compare("The latest 100 events, cold", &contenders)?;
        let (report, read) = (&mut bench.report, series[0].median("disk MB"));
        report.finding("Indexed, share of the projected bytes read", read / others_mb, AtMost(0.03));
        report.headline("Indexed, new process, times as fast as mmap", series[3].time_over(&series[0]), None);
    }
    if bench.wants("count") {
        let contenders = files.contenders(bench, "count(*)", "SELECT count(*) FROM t", 0..rows)?;
        let series = bench.compare("count(*), cold", &contenders[2..4])?;
        bench.report.finding("Megabytes read", series[0].median("disk MB"), AtMost(1.0));
    }
    if bench.wants("overhead") {
        overhead(bench, &events)?;
    }
    Ok(())
}

/// The files of events, and where their indexes are.
struct Files {
    input: Input,
    index_dir: PathBuf,
}

impl Files {
    /// `rows` are those in the query's range of times.
    fn contenders(&self, bench: &mut Bench<'_>, what: &str, sql: &str, rows: Range<u64>) -> Result<[Contender; 5]> {
        let (work, table) = (Work::Sql(sql.into(), 1), &self.input.tables[0]);
        let overlapping = (rows.start / bench.rows()) as usize..rows.end.div_ceil(bench.rows()) as usize;
        let table = Table { name: table.name.clone(), path: None, files: table.files[overlapping].into() };
        let needed = Input { tables: vec![table], ..self.input.clone() };
        let mmap = search::mmap_for(bench, what, &work, &needed, Start::NewProcess)?;

        let indexed = |ours| Ours { index_dir: Some(self.index_dir.clone()), ..ours };
        let ours = |name, ours, start| Contender::new(name, Reader::Ringscan(ours), &work, &self.input, start);
        let service = Ours::service(bench.fixed(256 << 20));
        Ok([
            ours("Ringscan, indexed, new process", indexed(Ours::default()), Start::NewProcess),
            ours("Ringscan, indexed, running service", indexed(service), Start::AfterRuns(0)),
            ours("Ringscan, no index, new process", Ours::default(), Start::NewProcess),
            Contender::new("mmap, new process", mmap.clone(), &work, &needed, Start::NewProcess),
            Contender::new("mmap, running service", mmap, &work, &needed, Start::AfterRuns(0)),
        ])
    }
}

/// Half the rows of every morsel pass the main query's filter, so neither kind of skipping can gain.
fn overhead(bench: &mut Bench<'_>, input: &Input) -> Result<()> {
    let contender = |(name, no_zone_maps, no_filter_first)| {
        let ours = Reader::Ringscan(Ours { no_zone_maps, no_filter_first, ..Ours::default() });
        Contender::new(name, ours, &the_query(), input, Start::NewProcess)
    };
    let choices = [
        ("Ringscan, neither", true, true),
        ("Ringscan, learning zones", false, true),
        ("Ringscan, filter first", true, false),
    ];
    let series = bench.compare_closely("The cold query, which can skip nothing", &choices.map(contender))?;
    bench.report.finding("Time with learning", series[1].time_over(&series[0]), AtMost(1.05));
    bench.report.finding("Time with filter first", series[2].time_over(&series[0]), AtMost(1.05));
    Ok(())
}
