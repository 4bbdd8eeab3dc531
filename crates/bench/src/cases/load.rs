//! The scheduler and the cache, under load.

use anyhow::Result;

use crate::bench::{Bench, bare_scan, the_query};
use crate::data::events::QUERY;
use crate::input::Input;
use crate::reader::{Ours, Reader, RingOptions};
use crate::report::Curve;
use crate::report::Target::{AtLeast, AtMost};
use crate::rounds::Contender;
use crate::search;
use crate::series::fastest;
use crate::trial::{Start, Work};

const FIXED_MIB: [usize; 6] = [2, 4, 8, 16, 32, 64];
/// The locks that all scans share, by a word in the type that each guards.
const SHARED_LOCKS: [(&str, &str); 6] = [
    ("cache::Slot", "the cache's 256 shards, together"),
    ("Policy", "the eviction policy"),
    ("pool::", "the pool"),
    ("admission::", "admission"),
    ("queue::State", "one scan's queue"),
    ("descriptors::", "the table of descriptors"),
];

pub(super) fn scan(bench: &mut Bench<'_>) -> Result<()> {
    let (input, tuned) = (bench.events()?, Ours::service(bench.fixed(256 << 20)));
    let scan = |name: &str, ours, runs| {
        Contender::new(name, Reader::Ringscan(ours), &bare_scan(), &input, Start::AfterRuns(runs))
    };
    let mut contenders =
        vec![scan("Ringscan", tuned.clone(), 0), scan("Ringscan on pread", Ours { pread: true, ..tuned.clone() }, 0)];
    let fixed = |mib: usize| Ours { in_flight_bytes: Some(mib << 20), ..tuned.clone() };
    contenders.extend(FIXED_MIB.map(|mib| scan(&format!("Ringscan, fixed at {mib} MiB"), fixed(mib), 0)));
    contenders.push(scan("Ringscan, second pass", tuned.clone(), 1));
    let limits = search::limits(bench)?;
    // A virtual disk is a copy on the host, which is faster into a few buffers that stay in the processor's cache.
    let spread = limits.iter().find_map(|limit| match limit.trials[0].reader {
        Reader::BareRing(ring) => Some(Reader::BareRing(RingOptions { memory_bytes: 256 << 20, ..ring })),
        _ => None,
    });
    let (limit_count, name) = (limits.len(), "bare ring, into 256 MiB");
    contenders.extend(limits);
    contenders.extend(spread.map(|ring| Contender::new(name, ring, &bare_scan(), &input, Start::AfterRuns(0))));
    let series = bench.compare("Cold scan with no SQL, in 256 MiB", &contenders)?;

    let (fixed, rest) = series[2..].split_at(FIXED_MIB.len());
    let (report, steady, (limits, spread)) = (&mut bench.report, &rest[0], rest[1..].split_at(limit_count));
    if !limits.is_empty() {
        report.finding("Share of the limit", fastest(limits).time_over(&series[0]), AtLeast(0.9));
    }
    if let Some(spread) = spread.first() {
        report.finding("Share of a bare ring that fills as much memory", spread.time_over(&series[0]), None);
    }
    report.finding("Tuned time over the best fixed budget's", series[0].time_over(fastest(fixed)), AtMost(1.1));
    report.finding("pread's time over the ring's", series[1].time_over(&series[0]), AtMost(1.25));
    let for_each_gb = |figure| steady.median(figure) / steady.median("disk MB") * 1e3;
    report.finding("Second pass: minor faults for each GB", for_each_gb("minor faults"), AtMost(100.0));
    report.finding("Second pass: megabytes copied", steady.median("copied MB"), AtMost(0.0));
    report.finding("Second pass: submission CPU seconds for each GB", for_each_gb("submission CPU s"), AtMost(0.02));
    let points = FIXED_MIB.iter().zip(fixed).map(|(mib, series)| (*mib as f64, series.median("GB/s"))).collect();
    report.curve(Curve { title: "Throughput against the budget", x: "MiB in flight", y: "GB/s", points });

    let traced = bench.measure("Tracing", &[scan("Ringscan", Ours { traced: true, ..tuned.clone() }, 0)], 1)?;
    let points = traced[0].trace.clone();
    bench.report.curve(Curve { title: "Reads in flight during a cold scan", x: "seconds", y: "reads", points });
    Ok(())
}

pub(super) fn ring(bench: &mut Bench<'_>) -> Result<()> {
    let (input, plain) = (bench.events()?, RingOptions { depth: 16, ..RingOptions::default() });
    let rings = [
        ("bare ring", plain),
        ("registered buffers", RingOptions { registered_buffers: true, ..plain }),
        ("registered files", RingOptions { registered_files: true, ..plain }),
        ("no deferred task work", RingOptions { old_flags: true, ..plain }),
    ];
    let contender =
        |(name, ring)| Contender::new(name, Reader::BareRing(ring), &bare_scan(), &input, Start::AfterRuns(0));
    let series = bench.compare("io_uring's optional features", &rings.map(contender))?;
    for other in &series[1..] {
        bench.report.finding(format!("Time with {}", other.name), other.time_over(&series[0]), None);
        bench.report.finding(format!("CPU with {}", other.name), other.over(&series[0], "CPU s"), None);
    }
    Ok(())
}

pub(super) fn latency(bench: &mut Bench<'_>) -> Result<()> {
    let (input, ours) = (Input { bytes: 0, ..bench.events()? }, Reader::Ringscan(Ours::service(bench.fixed(1 << 30))));
    let beside = |beside| {
        Contender::new(
            format!("Ringscan, beside {beside} long scans"),
            ours.clone(),
            &Work::ShortScans { beside },
            &input,
            Start::AfterRuns(0),
        )
    };
    let series = bench.compare("The p95 of a cold 8 MiB scan", &[0, 4].map(beside))?;
    bench.report.finding("Loaded p95 over idle p95", series[1].time_over(&series[0]), AtMost(4.0));
    Ok(())
}

pub(super) fn sharing(bench: &mut Bench<'_>) -> Result<()> {
    let input = bench.events()?;
    let (name, ours) = ("Ringscan, 8 at once, memory for a quarter", Reader::Ringscan(Ours::service(input.bytes / 4)));
    let contender = Contender::new(name, ours, &Work::Sql(QUERY.into(), 8), &input, Start::AfterRuns(0));
    let series = bench.compare("The query over more data than memory", &[contender])?;
    let read = series[0].median("disk MB") * 1e6 / input.bytes as f64;
    bench.report.finding("Bytes that eight read, over one query's", read, AtMost(1.25));
    Ok(())
}

pub(super) fn locks(bench: &mut Bench<'_>) -> Result<()> {
    let input = bench.events()?;
    let timed = |name, ours, runs| {
        Contender::new(
            name,
            Reader::Ringscan(Ours { timed_locks: true, ..ours }),
            &the_query(),
            &input,
            Start::AfterRuns(runs),
        )
    };
    let contenders = [
        timed("Ringscan, misses", Ours::service(bench.fixed(256 << 20)), 0),
        timed("Ringscan, hits", Ours::roomy(input.bytes), 1),
    ];
    for series in bench.compare("The query with every lock timed", &contenders)? {
        let nanos_each = |word: &str| {
            let locks = series.rounds[0].keys().filter(|name| name.starts_with("lock ") && name.contains(word));
            locks.map(|name| series.median(name)).sum::<f64>().abs() * 1e9 / (input.bytes as f64 / f64::from(1 << 20))
        };
        for (word, lock) in SHARED_LOCKS.into_iter().chain([("", "all locks")]) {
            bench.report.finding(format!("{}: nanoseconds a chunk in {lock}", series.name), nanos_each(word), None);
        }
    }
    Ok(())
}
