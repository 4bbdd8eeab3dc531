//! Ringscan, through its public API.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use datafusion::execution::SessionStateBuilder;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::prelude::SessionConfig;
use ringscan::internal::sync::hold_times;
use ringscan::{Engine, IoBackend, MemoryGrowth, PackOptions, ScanOptions, Snapshot, Source};
use ringscan_server::{Security, Server};
use ringscan_sql::Session;

use super::clients::{Sql, runtime, tables_for};
use super::pattern;
use crate::data::events::{QUERY_COLUMNS, noise};
use crate::input::{Input, Table};
use crate::reader::{Growth, Ours};
use crate::trial::{Measurement, Runner, Work};

/// How the pool grows by default in the Python package, `ringscan serve` and `ringscan worker`. It must follow them.
const SERVER_GROWTH: MemoryGrowth = MemoryGrowth::OnDemand;

const SHORT_SCANS: usize = 100;
const SHORT_SCAN_ROWS: u64 = 1 << 20;
const TRACE_STEP: Duration = Duration::from_millis(4);

fn build_engine(ours: &Ours) -> Result<Engine> {
    let growth = match ours.growth {
        Growth::LibraryDefault => MemoryGrowth::default(),
        Growth::ServerDefault => SERVER_GROWTH,
        Growth::Prefaulted => MemoryGrowth::AtStart,
    };
    let mut builder = Engine::builder().with_memory_growth(growth).with_packing(!ours.no_packing);
    if ours.pread {
        builder = builder.with_io_backend(IoBackend::Pread);
    }
    if let Some(bytes) = ours.memory_bytes {
        builder = builder.with_memory_bytes(bytes);
    }
    if let Some(bytes) = ours.in_flight_bytes {
        builder = builder.with_in_flight_bytes_max(bytes);
    }
    Ok(builder.build()?)
}

/// With the limits that `ringscan serve` has by default.
pub(super) fn serve(ours: &Ours, input: &Input, work: &Work, address: SocketAddr) -> Result<Runner<'static>> {
    let (engine, runtime) = (build_engine(ours)?, runtime(thread::available_parallelism()?.get())?);
    let session =
        Session::builder(&engine).with_concurrent_queries_max(thread::available_parallelism()?.get()).build()?;
    for table in tables_for(input, work) {
        session.register(&table.name, engine.table(Source::files(&table.files)));
    }
    let listener = runtime.block_on(Server::new(&session).bind(address, &Security::new()))?;
    runtime.spawn(listener.serve(std::future::pending()));
    Ok(Box::new(move || {
        let _serving = &runtime;
        Ok(Measurement::default())
    }))
}

pub(super) fn prepare<'a>(ours: &'a Ours, input: &'a Input, work: &'a Work) -> Result<Runner<'a>> {
    let engine = build_engine(ours)?;
    let mut run = runner(ours, engine.clone(), input, work)?;
    Ok(Box::new(move || {
        let copied_bytes = engine.stats().usage.copied_bytes;
        if ours.timed_locks {
            hold_times::start();
        }
        let began = Instant::now();
        let mut measurement = if ours.traced { traced(&engine, &mut run) } else { run() }?;
        let figures = &mut measurement.figures;
        figures.entry("seconds".into()).or_insert(began.elapsed().as_secs_f64());
        for (lock, held) in hold_times::stop() {
            figures.insert(format!("lock {lock}"), held.as_secs_f64());
        }
        figures.insert("copied MB".into(), (engine.stats().usage.copied_bytes - copied_bytes) as f64 / 1e6);
        Ok(measurement)
    }))
}

fn runner<'a>(ours: &Ours, engine: Engine, input: &'a Input, work: &'a Work) -> Result<Runner<'a>> {
    let open = |table: &Table| {
        let table = engine.table(table.path.as_ref().map_or_else(|| Source::files(&table.files), Into::into));
        match &ours.index_dir {
            Some(folder) => table.with_index_dir(folder),
            None => table,
        }
    };
    let table = open(&input.tables[0]);
    let count = |count| Ok(Measurement::of_count(count));
    Ok(match work {
        Work::Sql(..) | Work::InTurn(_) | Work::Mix { .. } => {
            let switches = |config: SessionConfig| {
                config
                    .set_bool("ringscan.zone_maps", !ours.no_zone_maps)
                    .set_bool("ringscan.filter_first", !ours.no_filter_first)
                    .set_bool("ringscan.compute_in_scan", !ours.no_computing)
            };
            let mut session = Session::builder(&engine).with_config(switches);
            if let Some(bytes) = ours.query_memory_bytes {
                session = session.with_query_memory_bytes(bytes);
            }
            if ours.no_overflow_checks {
                session = session.with_state(without_overflow_checks);
            }
            let session = session.build()?;
            for table in tables_for(input, work) {
                session.register(&table.name, open(&table));
            }
            return Sql::Ringscan(session).runner(runtime(thread::available_parallelism()?.get())?, input, work);
        }
        Work::Scan(columns) => {
            let options = ScanOptions::new().with_ordered(false);
            let options = if columns.is_empty() { options } else { options.with_columns(columns) };
            Box::new(move || count(drain(&table.snapshot().wait()?, &options)?))
        }
        Work::Pack => {
            let folder = ours.index_dir.as_ref().context("packing needs a folder of its own")?;
            if folder.exists() {
                std::fs::remove_dir_all(folder)?;
            }
            Box::new(move || Ok(table.pack(&PackOptions::new()).wait().map(|_| Measurement::default())?))
        }
        Work::Translated { .. } => anyhow::bail!("only a peer takes a translated query"),
        Work::Pattern => Box::new(move || count(pattern::count_matches(&engine, &table.snapshot().wait()?)?)),
        Work::ShortScans { beside } => Box::new(move || {
            let p95 = short_scans(&table.snapshot().wait()?, *beside)?;
            Ok(Measurement { figures: [("seconds".into(), p95.as_secs_f64())].into(), ..Measurement::default() })
        }),
    })
}

fn without_overflow_checks(mut state: SessionStateBuilder) -> SessionStateBuilder {
    let rules = state.analyzer_rules().get_or_insert_default();
    let all = rules.len();
    rules.retain(|rule| !matches!(rule.name(), "checked_arithmetic" | "better_aggregates"));
    assert_eq!(rules.len() + 2, all, "the rules that check for overflows have other names");
    state.aggregate_functions().get_or_insert_default().push(sum_udaf());
    state
}

fn traced(engine: &Engine, run: &mut Runner<'_>) -> Result<Measurement> {
    let (stop, began) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let sample = || {
                thread::sleep(TRACE_STEP);
                (!stop.load(Relaxed)).then(|| (began.elapsed().as_secs_f64(), engine.stats().in_flight_reads as f64))
            };
            std::iter::from_fn(sample).collect()
        });
        let measurement = run();
        stop.store(true, Relaxed);
        Ok(Measurement { trace: sampler.join().map_err(|_| anyhow!("the sampler panicked"))?, ..measurement? })
    })
}

fn drain(snapshot: &Snapshot, options: &ScanOptions) -> Result<usize> {
    snapshot.scan(options)?.into_iter().map(|batch| Ok(batch?.num_rows())).sum()
}

/// The 95th percentile. No scan uses the cache, so every one of them needs the disk.
fn short_scans(snapshot: &Snapshot, beside: usize) -> Result<Duration> {
    let (uncached, stop) = (ScanOptions::new().with_caching(false), AtomicBool::new(false));
    let last_start = snapshot.num_rows().unwrap_or(0).saturating_sub(SHORT_SCAN_ROWS);
    let saturate = || {
        while !stop.load(Relaxed) {
            snapshot
                .scan(&uncached.clone().with_columns(QUERY_COLUMNS))?
                .into_iter()
                .take_while(|_| !stop.load(Relaxed))
                .try_for_each(|batch| batch.map(drop))?;
        }
        anyhow::Ok(())
    };
    let short = |round: usize| {
        thread::sleep(Duration::from_millis(20));
        let (start, began) = (noise(round as u64, 0) % (last_start + 1), Instant::now());
        drain(snapshot, &uncached.clone().with_columns(["session_id"]).with_rows(start..start + SHORT_SCAN_ROWS))
            .map(|_| began.elapsed())
    };
    thread::scope(|scope| {
        let long: Vec<_> = (0..beside).map(|_| scope.spawn(saturate)).collect();
        let times = (0..SHORT_SCANS).map(short).collect::<Result<Vec<_>>>();
        stop.store(true, Relaxed);
        long.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a long scan panicked"))?)?;
        Ok(*times?.select_nth_unstable(SHORT_SCANS * 95 / 100 - 1).1)
    })
}
