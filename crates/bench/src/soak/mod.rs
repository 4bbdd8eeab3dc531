//! Mixed queries, cancellations and faults on one engine, for as long as asked.
//!
//! The pool is too small for the data, so the cache packs. Half the queries also have packed copies, which are being
//! written, damaged and deleted all the while.

mod server;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use rand::prelude::*;
use ringscan::internal::{Fault, Hooks};
use ringscan::{Engine, ErrorKind, IoBackend, PackOptions, Table};
use ringscan_sql::Session;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::answer::Answer;
use crate::contenders::{Sql, datafusion_reader};
use crate::data::{Dataset, events};
use crate::process;

const CLIENTS: u64 = 8;
const MEMORY_MIB: [usize; 3] = [16, 32, 64];
/// A query that takes this long is taken to have hung.
const HANG: Duration = Duration::from_secs(120);

const EVENT_QUERIES: [&str; 5] = [
    events::QUERY,
    "SELECT country, event, count(*), max(asset) FROM t GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT time, asset FROM t ORDER BY bytes_sent DESC, time LIMIT 5",
    "SELECT count(*), sum(b.play_ms) FROM t a JOIN t b ON a.time = b.time WHERE a.dropped_frames = 7",
    "SELECT count(*) FROM (SELECT asset FROM t LIMIT 70000) WHERE asset LIKE 'show/%'",
];
const GRID_QUERIES: [&str; 1] = ["SELECT sum(c0), max(c3), count(*) FROM t WHERE c1 > 500"];

#[derive(Args)]
pub(crate) struct Settings {
    /// How long to run
    #[arg(long, default_value = "600")]
    seconds: u64,
    /// Where the files are kept
    #[arg(long, default_value = "bench-data")]
    dir: PathBuf,
    /// The rows in each file of events
    #[arg(long, default_value = "600000")]
    rows: u64,
    /// Read with pread threads
    #[arg(long)]
    pread: bool,
    /// Soak `ringscan serve` instead, with tenants, runaway queries, paused clients and reloads
    #[arg(long)]
    server: bool,
}

/// A query, and DataFusion's own reader's answer to it.
struct Question {
    session: Session,
    sql: &'static str,
    expected: Answer,
}

#[derive(Debug, Default)]
struct Outcomes {
    right: AtomicU64,
    cancelled: AtomicU64,
    injected_errors: AtomicU64,
    packed_files: AtomicU64,
    spoiled_copies: AtomicU64,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    if settings.server {
        return server::run(settings);
    }
    let (runtime, reads) = (Runtime::new()?, AtomicU64::new(0));
    let faults = move |_| match events::noise(reads.fetch_add(1, Relaxed), 0) % 20_000 {
        0 => Some(Fault::Errno(libc::EIO)),
        1..200 => Some(Fault::Errno(libc::EINTR)),
        200..400 => Some(Fault::Errno(libc::EAGAIN)),
        len @ 400..800 => Some(Fault::Short(len as usize * 7)),
        _ => None,
    };
    let builder = Engine::builder()
        .with_memory_bytes(MEMORY_MIB[1] << 20)
        .with_hooks(Hooks { faults: Some(Arc::new(faults)), ..Hooks::default() });
    let engine = builder.with_io_backend(if settings.pread { IoBackend::Pread } else { IoBackend::Auto }).build()?;

    let (root, rows) = (std::path::absolute(settings.dir.join("soak"))?, settings.rows);
    let datasets = [
        (Dataset::Events { files: 2, rows }, &EVENT_QUERIES[..]),
        (Dataset::Batched { files: 2, rows, lz4: true }, &EVENT_QUERIES),
        (Dataset::Grid { files: 20, batches: rows / 3000 + 1, rows: 100, columns: 4 }, &GRID_QUERIES),
    ];
    let (mut questions, mut files, mut packed_tables) = (Vec::new(), Vec::new(), Vec::new());
    let copies = root.join("copies");
    for (dataset, queries) in datasets {
        let input = dataset.prepare(&root)?;
        files.extend(input.files().cloned());
        let table = engine.table(input.tables[0].path.as_ref().context("no folder")?);
        packed_tables.push(table.clone().with_index_dir(&copies));
        let reference = runtime.block_on(datafusion_reader(&input))?;
        for table in [table.clone(), table.with_index_dir(&copies)] {
            let session = Session::builder(&engine).with_concurrent_queries_max(6).build()?;
            session.register("t", table);
            for &sql in queries {
                let expected = runtime.block_on(reference.answer(sql))?;
                questions.push(Question { session: session.clone(), sql, expected });
            }
        }
    }

    let (questions, outcomes) = (Arc::<[Question]>::from(questions), Arc::new(Outcomes::default()));
    let end = Instant::now() + Duration::from_secs(settings.seconds);
    let samples = runtime.block_on(async {
        let mut clients: JoinSet<_> =
            (0..CLIENTS).map(|seed| client(seed, questions.clone(), outcomes.clone(), end)).collect();
        clients.spawn(packer(packed_tables, copies, outcomes.clone(), end));
        let (mut rng, mut samples) = (StdRng::seed_from_u64(CLIENTS), Vec::new());
        while !clients.is_empty() {
            sleep(Duration::from_millis(250)).await;
            std::iter::from_fn(|| clients.try_join_next()).try_for_each(|ended| ended?)?;
            engine.resize(MEMORY_MIB[rng.random_range(0..MEMORY_MIB.len())] << 20)?;
            replace(&files[rng.random_range(0..files.len())], &root)?;
            samples.push([
                process::status("VmRSS")? / 1024.0,
                process::status("Threads")?,
                fs::read_dir("/proc/self/fd")?.count() as f64,
            ]);
        }
        anyhow::Ok(samples)
    })?;
    println!("{outcomes:?}\n{}", engine.stats());
    ensure!(outcomes.right.load(Relaxed) > 0, "no query finished");
    for (at, name) in ["resident MiB", "threads", "descriptors"].into_iter().enumerate() {
        check_flat(name, &Vec::from_iter(samples.iter().map(|sample| sample[at])))?;
    }
    check_idle(&engine)
}

async fn client(seed: u64, questions: Arc<[Question]>, outcomes: Arc<Outcomes>, end: Instant) -> Result<()> {
    let mut rng = StdRng::seed_from_u64(seed);
    while Instant::now() < end {
        let Question { session, sql, expected } = &questions[rng.random_range(0..questions.len())];
        let patience = if rng.random_bool(0.3) { Duration::from_micros(rng.random_range(0..50_000)) } else { HANG };
        let session = Sql::Ringscan(session.in_group(format!("tenant {}", seed % 3), 1 + seed as u32 % 3));
        let outcome = match timeout(patience, session.answer(sql)).await {
            Err(_) if patience == HANG => bail!("this query hung: {sql}"),
            Err(_) => &outcomes.cancelled,
            Ok(Ok(answer)) if answer == *expected => &outcomes.right,
            Ok(Ok(answer)) => bail!("{sql} gave {answer}, and not {expected}"),
            Ok(Err(error)) if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_injected) => {
                &outcomes.injected_errors
            }
            Ok(Err(error)) => return Err(error).context(*sql),
        };
        outcome.fetch_add(1, Relaxed);
    }
    Ok(())
}

/// Packs the tables again and again, and spoils a copy after each time.
async fn packer(tables: Vec<Table>, copies: PathBuf, outcomes: Arc<Outcomes>, end: Instant) -> Result<()> {
    let mut rng = StdRng::seed_from_u64(CLIENTS + 1);
    while Instant::now() < end {
        let patience = if rng.random_bool(0.2) { Duration::from_micros(rng.random_range(0..200_000)) } else { HANG };
        match timeout(patience, tables[rng.random_range(0..tables.len())].pack(&PackOptions::new())).await {
            Err(_) if patience == HANG => bail!("packing hung"),
            Ok(Ok(report)) => _ = outcomes.packed_files.fetch_add(report.packed_files as u64, Relaxed),
            Ok(Err(error)) if !is_injected(&error) => return Err(error).context("packing"),
            _ => {}
        }
        if spoil_one(&copies, &mut rng).is_some() {
            outcomes.spoiled_copies.fetch_add(1, Relaxed);
        }
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Deletes a copy, cuts it or overwrites one of its bytes. `None` if there was none.
fn spoil_one(copies: &Path, rng: &mut StdRng) -> Option<()> {
    let paths = fs::read_dir(copies).ok()?.flatten().map(|entry| entry.path());
    let path = paths.filter(|path| path.extension().is_some_and(|extension| extension == "packed")).choose(rng)?;
    let copy = fs::File::options().write(true).open(&path).ok()?;
    let place = rng.random_range(0..=copy.metadata().ok()?.len());
    match rng.random_range(0..4) {
        0 => fs::remove_file(path).ok(),
        1 => copy.set_len(place).ok(),
        _ => copy.write_all_at(&[rng.random()], place).ok(),
    }
}

fn is_injected(error: &ringscan::Error) -> bool {
    error.kind() == ErrorKind::Io
        && error.to_string().contains(&std::io::Error::from_raw_os_error(libc::EIO).to_string())
}

/// Puts a copy in a file's place, as a service that rewrites its files would.
fn replace(path: &Path, scratch: &Path) -> Result<()> {
    let copy = scratch.join("copy");
    fs::copy(path, &copy)?;
    Ok(fs::rename(copy, path)?)
}

/// Compares the last quarter of the run with the second, once the first has warmed things up.
fn check_flat(name: &str, samples: &[f64]) -> Result<()> {
    let quarter = samples.len().div_ceil(4);
    let means: Vec<_> = samples.chunks(quarter).map(|part| part.iter().sum::<f64>() / part.len() as f64).collect();
    println!("{name}, mean of each quarter: {means:.0?}");
    // A run of a few seconds is all warm-up.
    ensure!(quarter < 60 || means[3] <= means[1] * 1.15 + 2.0, "{name} kept growing");
    Ok(())
}

fn check_idle(engine: &Engine) -> Result<()> {
    let began = Instant::now();
    while Some(engine.stats())
        .is_some_and(|stats| stats.reserved_bytes + stats.held_bytes + stats.in_flight_reads + stats.open_files > 0)
    {
        ensure!(began.elapsed() < HANG, "the idle engine still holds something: {:?}", engine.stats());
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
