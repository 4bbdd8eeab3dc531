//! What packing saves, and what it costs. The cases `query`, `suite` and `production` show what it gains in speed.

use std::fs;

use anyhow::Result;

use super::{suite, tpch};
use crate::bench::{Bench, the_query};
use crate::data::Dataset;
use crate::input::Input;
use crate::packed::Packed;
use crate::peers;
use crate::reader::{Ours, Reader};
use crate::report::Table;
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::trial::{Start, Work};

pub(super) const PARTS: [&str; 4] = ["sizes", "loop", "cost", "writing"];

const NOISE_QUERY: &str = "SELECT min(c0), max(c1), min(c2), max(c3) FROM t";

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    if bench.wants("sizes") && bench.run == 0 {
        sizes(bench)?;
    }
    if bench.wants("loop") {
        looping(bench)?;
    }
    if bench.wants("cost") {
        cost(bench)?;
    }
    if bench.wants("writing") {
        writing(bench)?;
    }
    Ok(())
}

fn sizes(bench: &mut Bench<'_>) -> Result<()> {
    let mut datasets = vec![("The suite's events", suite::input(bench)?), ("TPC-H", tpch::input(bench)?)];
    datasets.extend(peers::flights(bench)?.map(|flights| ("nycflights13", flights)));
    let (mut table, mut shares) = (Table::new("MB", ["Arrow", "Packed", "Parquet", "DuckDB's format"]), Vec::new());
    for (name, input) in datasets {
        let (arrow_bytes, packed_bytes) = (input.disk_bytes()?, Packed::prepare(bench, &input)?.disk_bytes);
        let mut sizes = vec![arrow_bytes as f64 / 1e6, packed_bytes as f64 / 1e6];
        for (_, _, copy) in peers::on_copies(bench, &input)? {
            sizes.push(copy.disk_bytes()? as f64 / 1e6);
        }
        sizes.resize(4, f64::NAN);
        table.row(name, sizes);
        shares.push(packed_bytes as f64 / arrow_bytes as f64);
    }
    bench.report.table("Sizes on disk", table);
    bench.report.headline("The suite's events, packed size over Arrow's", shares[0], AtMost(0.25));
    Ok(())
}

/// With packing, and then without.
fn on_and_off(ours: &Ours, work: &Work, input: &Input, start: Start) -> [Contender; 2] {
    [("Ringscan", false), ("Ringscan, packing off", true)].map(|(name, no_packing)| {
        Contender::new(name, Reader::Ringscan(Ours { no_packing, ..ours.clone() }), work, input, start)
    })
}

fn looping(bench: &mut Bench<'_>) -> Result<()> {
    let input = bench.events()?;
    let contenders = on_and_off(&Ours::service(input.bytes / 2), &the_query(), &input, Start::AfterRuns(2));
    let series = bench.compare("The third of a loop of queries over twice the pool, no copies", &contenders)?;
    bench.report.headline("Share that the cache serves", series[0].median("hit rate"), AtLeast(0.95));
    bench.report.finding("Times as fast as with packing off", series[1].time_over(&series[0]), None);
    Ok(())
}

/// Where packing has nothing to give.
fn cost(bench: &mut Bench<'_>) -> Result<()> {
    let events = bench.events()?;
    let contenders = on_and_off(&Ours::roomy(events.bytes), &the_query(), &events, Start::Resident);
    let series = bench.compare_closely("Data that fits", &contenders)?;
    bench.report.headline("Time over that with packing off", series[0].time_over(&series[1]), AtMost(1.05));

    let noise = Dataset::Noise { files: 8, rows: bench.rows() }.prepare(&bench.dir)?;
    let (noise, work) = (Input { bytes: noise.disk_bytes()?, ..noise }, Work::Sql(NOISE_QUERY.into(), 1));
    let contenders = on_and_off(&Ours::service(noise.bytes / 4), &work, &noise, Start::Resident);
    let series = bench.compare_closely("Random 64-bit data of four times the pool", &contenders)?;
    bench.report.headline("Time over that with packing off", series[0].time_over(&series[1]), AtMost(1.05));
    Ok(())
}

fn writing(bench: &mut Bench<'_>) -> Result<()> {
    let (input, folder) = (suite::input(bench)?, bench.dir.join("packing.scratch"));
    let input = Input { bytes: input.disk_bytes()?, ..input };
    let ours = Ours { memory_bytes: Some(256 << 20), ..Ours::default() };
    let packer = Reader::Ringscan(Ours { index_dir: Some(folder.clone()), ..ours.clone() });
    let contenders = [
        Contender::new("Ringscan, packing", packer, &Work::Pack, &input, Start::AfterRuns(0)),
        Contender::new(
            "Ringscan, scanning",
            // With packing, the scan would spend most of its time packing its cache.
            Reader::Ringscan(Ours { no_packing: true, ..ours }),
            &Work::Scan(Vec::new()),
            &input,
            Start::AfterRuns(0),
        ),
    ];
    let series = bench.compare("Packing the suite's events, cold, in 256 MiB", &contenders)?;
    fs::remove_dir_all(folder)?;
    bench.report.headline("Time over a scan's", series[0].time_over(&series[1]), AtMost(3.0));
    Ok(())
}
