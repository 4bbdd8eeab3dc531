//! The main query: a filter and five aggregates over six of twelve columns, in files of one batch.

use anyhow::Result;

use crate::bench::{Bench, the_query};
use crate::packed::Packed;
use crate::reader::{Ours, PortStep, Reader};
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::series::Series;
use crate::trial::Start;
use crate::{peers, search};

/// Ringscan, mmap and the disk's limit always run. `main-query` names them alone.
pub(super) const PARTS: [&str; 2] = ["main-query", "other-readers"];

/// How the names of the other readers begin, and how many times as fast Ringscan should be.
const OTHER_READERS: [(&str, Option<f64>); 4] =
    [("first port", Some(2.0)), ("DataFusion's reader", Some(5.0)), ("Polars", Some(3.0)), ("DuckDB", None)];

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    if bench.wants_cold() {
        cold(bench)?;
    }
    if bench.wants_warm(bench.events()?.bytes)? {
        warm(bench)?;
    }
    Ok(())
}

fn warm(bench: &mut Bench<'_>) -> Result<()> {
    let input = bench.events()?;
    let contender = |name, reader| Contender::new(name, reader, &the_query(), &input, Start::Resident);
    let mut contenders = vec![
        contender("Ringscan", Reader::Ringscan(Ours::roomy(input.bytes))),
        contender("mmap", search::mmap_for_the_query(bench, Start::Resident)?),
        contender("Ringscan from packed copies", Packed::prepare(bench, &input)?.reader(Ours::roomy(input.bytes))),
    ];
    for (name, reader) in peers::on_arrow(bench) {
        if name == "DuckDB" && bench.wants("other-readers") {
            contenders.push(contender(name, reader).optional());
        }
    }
    let series = bench.compare_closely("The main query, warm", &contenders)?;
    for (what, ours, target) in [("Plain files", &series[0], None), ("Packed copies", &series[2], Some(AtLeast(1.7)))] {
        bench.report.headline(format!("{what}, times as fast as mmap"), series[1].time_over(ours), target);
        if let Some(duckdb) = series.get(3) {
            bench.report.headline(format!("{what}, times as fast as DuckDB"), duckdb.time_over(ours), None);
        }
    }
    Ok(())
}

fn cold(bench: &mut Bench<'_>) -> Result<()> {
    let (input, mmap) = (bench.events()?, search::mmap_for_the_query(bench, Start::NewProcess)?);
    let packed = Packed::prepare(bench, &input)?;
    let new = |name, reader| Contender::new(name, reader, &the_query(), &input, Start::NewProcess);
    let running = |name, reader| Contender::new(name, reader, &the_query(), &input, Start::AfterRuns(0));
    let mut contenders = vec![
        new("Ringscan, new process", Reader::Ringscan(Ours::default())),
        running("Ringscan, running service", Reader::Ringscan(Ours::roomy(input.bytes))),
        new("mmap, new process", mmap.clone()),
        running("mmap, running service", mmap),
        new("Ringscan from packed copies, new process", packed.reader(Ours::default())),
        running("Ringscan from packed copies, running service", packed.reader(Ours::roomy(input.bytes))),
    ];
    if bench.wants("other-readers") {
        contenders
            .push(new("Ringscan on pread, new process", Reader::Ringscan(Ours { pread: true, ..Ours::default() })));
        let others = [
            ("first port: buffered, a copy", Reader::FirstPort(PortStep::Buffered)),
            ("first port: O_DIRECT, a copy", Reader::FirstPort(PortStep::Direct)),
            ("first port: O_DIRECT, no copy", Reader::FirstPort(PortStep::InPlace)),
            ("DataFusion's reader", Reader::DataFusion),
        ];
        for (name, reader) in others.into_iter().chain(peers::on_arrow(bench)) {
            contenders.push(new(name, reader).optional());
        }
    }
    contenders.extend(search::limits(bench)?);
    let series = bench.compare("The main query, cold", &contenders)?;

    let report = &mut bench.report;
    for (at, start) in ["New process", "Running service"].into_iter().enumerate() {
        let (ours, mmap, from_copies) = (&series[at], &series[2 + at], &series[4 + at]);
        report.headline(
            format!("{start}, packed copies, times as fast as mmap"),
            mmap.time_over(from_copies),
            AtLeast(3.0),
        );
        let mut least = mmap.time_over(ours);
        report.finding(format!("{start}, times as fast as mmap"), least, AtLeast(1.5));
        for (prefix, target) in OTHER_READERS {
            if let Some(rival) = fastest_named(&series, prefix) {
                report.finding(
                    format!("{start}, times as fast as {prefix}"),
                    rival.time_over(ours),
                    target.map(AtLeast),
                );
                least = least.min(rival.time_over(ours));
            }
        }
        report.headline(format!("{start}, times as fast as the strongest rival"), least, None);
        if let Some(limit) = fastest_named(&series, "the limit") {
            report.headline(format!("{start}, time over the limit's"), ours.time_over(limit), AtMost(1.1));
        }
    }
    if let Some(pread) = fastest_named(&series, "Ringscan on pread") {
        report.finding("pread's time over the ring's", pread.time_over(&series[0]), AtMost(1.25));
    }
    let gigabytes = input.bytes as f64 / 1e9;
    report.finding(
        "Bytes from disk over the columns' bytes",
        series[0].median("disk MB") / 1e3 / gigabytes,
        AtMost(1.03),
    );
    let share = series[4].median("disk MB") / 1e3 / gigabytes;
    report.finding("The same from packed copies", share, AtMost(0.35));
    report.finding("Megabytes left in the page cache", series[0].median("page cache MB"), AtMost(0.0));
    // Starting the process takes about 1,600, so the target is for the larger scales.
    let target = (gigabytes >= 6.0).then_some(AtMost(1000.0));
    report.finding("Minor faults for each GB, whole process", series[0].median("minor faults") / gigabytes, target);
    Ok(())
}

fn fastest_named<'a>(series: &'a [Series], prefix: &str) -> Option<&'a Series> {
    let named = series.iter().filter(|it| it.name.starts_with(prefix));
    named.min_by(|one, other| one.median("seconds").total_cmp(&other.median("seconds")))
}
