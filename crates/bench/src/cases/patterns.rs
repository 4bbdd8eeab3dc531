//! The questions that event data is kept for, warm, on the suite's events, against the peer that is made for each.

use anyhow::Result;

use super::query_set::{PACKED, PLAIN};
use super::suite;
use crate::bench::Bench;
use crate::input::Input;
use crate::packed::Packed;
use crate::peers::{self, CHDB_ON_PARQUET, DUCKDB_ON_ITS_FORMAT};
use crate::reader::{Ours, Reader};
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::series::Series;
use crate::trial::{Start, Work};

pub(super) const PARTS: [&str; 4] = ["funnel", "sessions", "array-agg", "string-agg"];

const SMALL_QUERY_MEMORY_BYTES: usize = 256 << 20;
const STEPS: &str = "event = 'playing', event = 'buffering', event = 'exit'";

const SESSIONS: &str = "SELECT count(*) FROM (\
    SELECT time, lag(time) OVER (PARTITION BY user_id ORDER BY time) AS before FROM t) \
    WHERE before IS NULL OR time > before + INTERVAL '30 minutes'";

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let input = suite::input(bench)?;
    if bench.wants("funnel") {
        funnel(bench, &input)?;
    }
    if bench.wants("sessions") {
        cpu_against_duckdb(bench, "Sessions by lag", &input, SESSIONS, 1.5)?;
    }
    // The first day has an eighth of the rows.
    let paths = |path: &str| {
        format!(
            "SELECT count(DISTINCT path) FROM (SELECT {path} AS path FROM t WHERE time < '2026-01-02' GROUP BY session_id)"
        )
    };
    if bench.wants("array-agg") {
        let sql = paths("array_agg(event ORDER BY time)");
        cpu_against_duckdb(bench, "A day's paths as lists", &input, &sql, 2.0)?;
    }
    if bench.wants("string-agg") {
        let sql = paths("string_agg(event, '>' ORDER BY time)");
        cpu_against_duckdb(bench, "A day's paths as text", &input, &sql, 2.0)?;
    }
    Ok(())
}

fn funnel(bench: &mut Bench<'_>, input: &Input) -> Result<()> {
    let levels = |funnel: String| {
        format!("SELECT level, count(*) FROM (SELECT {funnel} AS level FROM t GROUP BY session_id) GROUP BY 1")
    };
    let sql = levels(format!("window_funnel(INTERVAL '30 seconds', time, {STEPS})"));
    let theirs = levels(format!("windowFunnel(30000)(toUInt64(toUnixTimestamp64Milli(time)), {STEPS})"));
    let mut contenders = ours(bench, input, &sql)?;
    let small = Ours { query_memory_bytes: Some(SMALL_QUERY_MEMORY_BYTES), ..Ours::server_default() };
    let (small, work) = (Packed::prepare(bench, input)?.reader(small), Work::Sql(sql.clone(), 1));
    contenders.push(Contender::new("The same in 256 MiB of query memory", small, &work, input, Start::Resident));
    contenders.extend(peer(bench, input, CHDB_ON_PARQUET, &Work::Translated { sql, translation: theirs })?);

    let series = bench.compare("A funnel of three steps, warm", &contenders)?;
    bench.report.headline("Time in 256 MiB over that with no limit", series[2].time_over(&series[1]), None);
    if let Some(rival) = named(&series, CHDB_ON_PARQUET) {
        for side in &series[..2] {
            let what = format!("{}, times as fast as {}", side.name, rival.name);
            bench.report.headline(what, rival.time_over(side), AtLeast(2.0));
        }
    }
    Ok(())
}

fn cpu_against_duckdb(bench: &mut Bench<'_>, title: &str, input: &Input, sql: &str, ratio_max: f64) -> Result<()> {
    let mut contenders = ours(bench, input, sql)?;
    contenders.extend(peer(bench, input, DUCKDB_ON_ITS_FORMAT, &Work::Sql(sql.into(), 1))?);
    let series = bench.compare(&format!("{title}, warm"), &contenders)?;
    if let Some(rival) = named(&series, DUCKDB_ON_ITS_FORMAT) {
        for side in &series[..2] {
            let what = format!("{}, CPU time over that of {}", side.name, rival.name);
            bench.report.headline(what, side.over(rival, "CPU s"), AtMost(ratio_max));
        }
    }
    Ok(())
}

/// On the Arrow files, and then on packed copies.
fn ours(bench: &mut Bench<'_>, input: &Input, sql: &str) -> Result<Vec<Contender>> {
    let packed = Packed::prepare(bench, input)?.reader(Ours::server_default());
    let sides = [(PLAIN, Reader::Ringscan(Ours::server_default())), (PACKED, packed)];
    let work = Work::Sql(sql.into(), 1);
    Ok(sides.map(|(name, reader)| Contender::new(name, reader, &work, input, Start::Resident)).into())
}

/// `None` unless peers were asked for.
fn peer(bench: &Bench<'_>, input: &Input, wanted: &str, work: &Work) -> Result<Option<Contender>> {
    let found = peers::on_copies(bench, input)?.into_iter().find(|(name, ..)| *name == wanted);
    Ok(found.map(|(name, reader, copy)| Contender::new(name, reader, work, &copy, Start::Resident)))
}

fn named<'a>(series: &'a [Series], name: &str) -> Option<&'a Series> {
    series.iter().find(|series| series.name == name)
}
