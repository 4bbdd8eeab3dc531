//! Files of other shapes and sizes than the main query's.

use anyhow::Result;

use crate::bench::{Bench, the_query};
use crate::data::{Dataset, events};
use crate::input::Input;
use crate::reader::{Ours, Reader};
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::trial::{Start, Work};
use crate::{peers, search};

const EVERY_COLUMN: &str = "SELECT max(time), max(session_id), min(customer_id), sum(bitrate_kbps), max(buffer_ms), \
    sum(play_ms), sum(bytes_sent), sum(dropped_frames), max(rtt_ms), count(*) FILTER (WHERE event = 'exit'), \
    count(*) FILTER (WHERE country = 'DE'), max(asset) FROM t";

/// What is counted, the smaller count, the work, and the files for a count.
type Shape<'a> = (&'a str, u64, &'a Work, &'a dyn Fn(u64) -> Dataset);

fn in_256_mib() -> Reader {
    Reader::Ringscan(Ours { memory_bytes: Some(256 << 20), ..Ours::default() })
}

pub(super) fn memory(bench: &mut Bench<'_>) -> Result<()> {
    let (rows, work) = (bench.fixed(43_000_000), Work::Sql(EVERY_COLUMN.into(), 1));
    let input = Input { bytes: rows * events::ROW_BYTES, ..Dataset::Events { files: 1, rows }.prepare(&bench.dir)? };
    let readers =
        [("Ringscan, 256 MiB", in_256_mib()), ("mmap", search::mmap_for_the_query(bench, Start::NewProcess)?)];
    let contenders = readers.map(|(name, reader)| Contender::new(name, reader, &work, &input, Start::NewProcess));
    let series = bench.compare("Every column of one 5 GB batch", &contenders)?;
    bench.report.finding("Peak resident MiB", series[0].median("peak MiB"), AtMost(400.0));
    bench.report.finding("Cores kept busy", series[0].median("CPU s") / series[0].median("seconds"), None);
    Ok(())
}

pub(super) fn growth(bench: &mut Bench<'_>) -> Result<()> {
    let contender = |(name, rows)| {
        let input = Dataset::Events { files: 8, rows: bench.fixed(rows) }.prepare(&bench.dir)?;
        Ok(Contender::new(name, in_256_mib(), &the_query(), &input, Start::NewProcess))
    };
    let sizes = [("Ringscan, 0.6 GB", 1_600_000), ("Ringscan, 6 GB", 16_000_000)];
    let contenders = sizes.into_iter().map(contender).collect::<Result<Vec<_>>>()?;
    let series = bench.compare("The cold query in 256 MiB, at two sizes", &contenders)?;
    bench.report.finding("Time for ten times the data", series[1].time_over(&series[0]), AtMost(11.0));
    Ok(())
}

pub(super) fn scaling(bench: &mut Bench<'_>) -> Result<()> {
    let (sums, scan) = (Work::Sql("SELECT sum(c0), max(c3) FROM t WHERE c1 > 500".into(), 1), Work::Scan(Vec::new()));
    let grid = |files, batches, rows, columns| Dataset::Grid { files, batches, rows, columns };
    let blob_bytes = bench.fixed(100_000_000);
    let shapes: [Shape<'_>; 4] = [
        ("batches of 100 rows", bench.fixed(100_000), &sums, &|batches| grid(1, batches, 100, 4)),
        ("files of 1,000 rows, under ulimit -n 256", bench.fixed(1000), &sums, &|files| grid(files, 1, 1000, 4)),
        ("columns of 10,000 rows, all read", bench.fixed(1000), &scan, &|columns| grid(1, 1, 10_000, columns)),
        ("values of 100 MB", 2, &scan, &|values| Dataset::Blobs { values, bytes: blob_bytes }),
    ];
    for (what, count, work, dataset) in shapes {
        let mut contenders = Vec::new();
        for count in [count, count * 10] {
            let (input, ours) = (dataset(count).prepare(&bench.dir)?, Reader::Ringscan(Ours::default()));
            contenders.push(Contender::new(format!("Ringscan, {count}"), ours, work, &input, Start::NewProcess));
        }
        contenders.iter_mut().for_each(|contender| contender.trials[0].open_files_max = Some(256));
        if matches!(work, Work::Sql(..)) {
            let (name, input) = (format!("DataFusion's reader, {}", count * 10), &contenders[1].trials[0].input);
            contenders.push(Contender::new(name, Reader::DataFusion, work, input, Start::NewProcess));
        }
        let series = bench.compare(&format!("Cold: {what}"), &contenders)?;
        bench.report.finding(format!("Time for ten times the {what}"), series[1].time_over(&series[0]), AtMost(12.0));
    }
    Ok(())
}

pub(super) fn batched(bench: &mut Bench<'_>) -> Result<()> {
    let mut readers =
        vec![("Ringscan", Reader::Ringscan(Ours::default())), ("DataFusion's reader", Reader::DataFusion)];
    readers.extend(peers::on_arrow(bench).into_iter().filter(|(name, _)| *name == "Polars"));
    for (codec, lz4) in [("plain", false), ("LZ4", true)] {
        let input = Dataset::Batched { files: 4, rows: bench.rows(), lz4 }.prepare(&bench.dir)?;
        let contender = |(name, reader)| Contender::new(name, reader, &the_query(), &input, Start::NewProcess);
        let contenders: Vec<_> = readers.iter().cloned().map(contender).collect();
        let series = bench.compare(&format!("Cold: batches of 64Ki rows, {codec}"), &contenders)?;
        for rival in &series[1..] {
            bench.report.finding(format!("Times as fast as {}", rival.name), rival.time_over(&series[0]), AtLeast(1.0));
        }
    }
    Ok(())
}
