//! A server with 48 clients of four tenants, for as long as asked. One tenant sends runaway queries, some clients pause in
//! large results or leave, and the configuration is reloaded all the while.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use rand::prelude::*;
use ringscan::internal::limits;
use ringscan_server::{Client, ErrorKind};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{EVENT_QUERIES, HANG, Settings, check_flat};
use crate::answer::Answer;
use crate::contenders::{Sql, datafusion_reader};
use crate::data::Dataset;
use crate::served::{self, Served};

const MEMORY_MIB: usize = 256;
const QUERY_MEMORY_MIB: usize = 256;
const CLIENTS_EACH: u64 = 12;
/// Among the clients of `exports`.
const PAUSING_CLIENTS: u64 = 4;
/// A tenant that gets no answer for this long is taken to be starved.
const STARVATION: Duration = Duration::from_secs(30);
/// A server keeps the threads of so many queries for later ones, and each set has this many descriptors.
const IDLE_LANES_MAX: usize = 4;
const LANE_DESCRIPTORS: usize = 4;
/// One of each starts with the first query that needs it, and stays.
const LATE_THREADS: [&str; 2] = ["ringscan-watch", "ringscan-timer"];

const TENANTS: [(&str, &str); 4] = [
    ("dashboards", "tables = [\"t\"]\nweight = 2"),
    ("germany", "tables = [\"de\"]"),
    ("exports", "tables = [\"t\"]\nmax_queries = 3"),
    ("rogue", "tables = [\"t\"]\nquery_timeout = \"5s\""),
];
const VIEW: &str = "SELECT * FROM t WHERE country = 'DE'";
const LARGE_QUERIES: [&str; 2] = [
    "SELECT count(*), max(n) FROM (SELECT asset, time, count(*) n FROM t WHERE bitrate_kbps > 7000 GROUP BY 1, 2)",
    "SELECT sum(n * play_ms) FROM (SELECT play_ms, row_number() OVER (ORDER BY asset, time) n FROM t WHERE rtt_ms % 8 = 0)",
];
const EXPORT: &str = "SELECT play_ms, asset FROM t WHERE dropped_frames % 2 = 0";
/// A query that has lost its place, or is paused, still has its memory.
const STARTED: &str =
    "SELECT id FROM system.queries WHERE cpu_seconds > 0 AND state IN ('running', 'waiting', 'paused')";
const RUNAWAYS: [&str; 7] = [
    "SELECT count(*) FROM range(300000) a, range(300000) b WHERE a.value + b.value = -7",
    "SELECT max(levenshtein(repeat(asset, 20), repeat(asset || 'x', 20))) FROM t",
    "SELECT max(r) FROM (SELECT value * 1.0 / sum(value) OVER () r FROM range(1000000000))",
    "SELECT max(cardinality(a)) FROM (SELECT array_agg(play_ms) OVER (PARTITION BY country) a FROM t)",
    "SELECT cardinality(range(500000000))",
    "SELECT lpad(asset, 60000) p FROM t ORDER BY p",
    "SELECT count(*) FROM (SELECT unnest(range(play_ms * 20)) FROM t)",
];

type Questions = Arc<[(String, Answer)]>;

/// For each tenant: how its queries have ended, when the last one did, and the longest that it has gone without.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<BTreeMap<&'static str, Progress>>>);

#[derive(Debug, Default)]
struct Progress {
    outcomes: BTreeMap<&'static str, u64>,
    last: Option<Instant>,
    longest_gap: Duration,
}

impl Tally {
    fn note(&self, tenant: &'static str, outcome: &'static str) {
        let mut tenants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let progress = tenants.entry(tenant).or_default();
        *progress.outcomes.entry(outcome).or_default() += 1;
        if outcome != "left" {
            let gap = progress.last.replace(Instant::now()).map_or(Duration::ZERO, |last| last.elapsed());
            progress.longest_gap = progress.longest_gap.max(gap);
        }
    }
}

pub(super) fn run(settings: &Settings) -> Result<()> {
    let (root, runtime) = (std::path::absolute(settings.dir.join("soak"))?, Runtime::new()?);
    let input = Dataset::Events { files: 12, rows: settings.rows }.prepare(&root)?;
    let reference = runtime.block_on(datafusion_reader(&input))?;
    let questions = |queries: &[&str], table: &str, its_rows: &str| -> Result<Questions> {
        let expected = |sql: &str| runtime.block_on(reference.answer(&on_table(sql, its_rows)));
        queries.iter().map(|sql| Ok((on_table(sql, table), expected(sql)?))).collect()
    };
    let of_all = questions(&[&EVENT_QUERIES[..], &LARGE_QUERIES].concat(), "t", "t")?;
    let of_view = questions(&EVENT_QUERIES, "de", &format!("({VIEW})"))?;
    let exported = runtime.block_on(reference.answer(&format!("SELECT count(*), sum(play_ms) FROM ({EXPORT})")))?;
    drop(reference);

    let mut config = format!("[tables.t]\npath = {:?}\n", input.tables[0].path.as_ref().context("no folder")?);
    config += &format!("[views.de]\nsql = {VIEW:?}\n");
    for (name, its_settings) in TENANTS {
        config += &served::tenant(&root, name, its_settings)?;
    }
    config += &served::tenant(&root, "ops", "admin = true")?;
    let flags = [format!("--memory={MEMORY_MIB}MiB"), format!("--query-memory={QUERY_MEMORY_MIB}MiB")];
    let (server, tally) = (Served::start(&root, &config, &flags)?, Tally::default());
    let at_start = (server.status("Threads")?, server.descriptors()?);
    let end = Instant::now() + Duration::from_secs(settings.seconds);

    let (samples, nearest) = runtime.block_on(async {
        let mut clients = JoinSet::new();
        for (seed, (tenant, _)) in (0..).zip(TENANTS.iter().flat_map(|tenant| [*tenant; CLIENTS_EACH as usize])) {
            let user = User {
                client: server.client(tenant).await?,
                tenant,
                tally: tally.clone(),
                rng: StdRng::seed_from_u64(seed),
                end,
            };
            match tenant {
                "rogue" => clients.spawn(user.run_away()),
                "exports" if seed % CLIENTS_EACH < PAUSING_CLIENTS => clients.spawn(user.export(exported.clone())),
                "germany" => clients.spawn(user.ask(Arc::clone(&of_view))),
                _ => clients.spawn(user.ask(Arc::clone(&of_all))),
            };
        }
        watch(&server, &config, clients).await
    })?;

    for (tenant, Progress { outcomes, longest_gap, .. }) in
        tally.0.lock().unwrap_or_else(PoisonError::into_inner).iter()
    {
        println!("{tenant}: {outcomes:?}, at most {longest_gap:.1?} without an answer");
        ensure!(*longest_gap < STARVATION, "the tenant {tenant} was starved");
    }
    let (reloads, peak_mib) = (server.reloads.load(Relaxed), server.status("VmHWM")? / 1024.0);
    println!(
        "{reloads} reloads; at most {peak_mib:.0} MiB resident, the program included; nearest to the formula at {:.0} MiB, where it \
         gives {} for {} queries",
        nearest.resident_mib,
        nearest.formula_mib(),
        nearest.queries
    );
    ensure!(reloads > 0, "the server has not reloaded");
    ensure!(nearest.share() <= 1.0, "the server has outgrown the formula");
    check_flat("resident MiB", &samples)?;
    check_at_rest(&server, at_start)
}

/// Threads and descriptors rise and fall with the queries that have started, so a leak shows only once the clients have gone.
fn check_at_rest(server: &Served, (threads_at_start, descriptors_at_start): (f64, usize)) -> Result<()> {
    let late_threads = LATE_THREADS.iter().filter(|name| server.has_thread(name)).count();
    let threads_max = threads_at_start + (late_threads + IDLE_LANES_MAX * limits::cores()) as f64;
    let descriptors_max = descriptors_at_start + IDLE_LANES_MAX * LANE_DESCRIPTORS;
    let began = Instant::now();
    loop {
        let (threads, descriptors) = (server.status("Threads")?, server.descriptors()?);
        let counts = format!(
            "{threads} threads and {descriptors} descriptors, and had {threads_at_start} and {descriptors_at_start} at its start"
        );
        if threads <= threads_max && descriptors <= descriptors_max {
            println!("at rest the server has {counts}");
            return Ok(());
        }
        ensure!(began.elapsed() < HANG, "the idle server still has {counts}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The same query of another table than `t`.
fn on_table(sql: &str, table: &str) -> String {
    sql.replace("FROM t", &format!("FROM {table}")).replace("JOIN t", &format!("JOIN {table}"))
}

/// The server's own memory at one moment, and the most queries that had started and not ended in the moments before.
#[derive(Default)]
struct Memory {
    resident_mib: f64,
    queries: usize,
}

impl Memory {
    fn formula_mib(&self) -> usize {
        MEMORY_MIB + QUERY_MEMORY_MIB + 64 + 8 * limits::cores() * self.queries
    }

    fn share(&self) -> f64 {
        self.resident_mib / self.formula_mib() as f64
    }
}

/// Keeps `most` at the greatest count of about the last second, since a query that has ended takes a moment to free its memory.
async fn count_started(client: Client, most: Arc<AtomicUsize>) -> Result<()> {
    let mut counts = [0; 4];
    for at in (0..counts.len()).cycle() {
        let batches: Vec<_> = client.sql(STARTED).await?.try_collect().await?;
        counts[at] = batches.iter().map(|batch| batch.num_rows()).sum();
        most.store(counts.into_iter().max().unwrap_or(0), Relaxed);
        sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// Reloads every two seconds, with a wrong file each third time, until the clients are done. Returns samples, and the moment at
/// which memory was nearest to the formula.
async fn watch(server: &Served, config: &str, mut clients: JoinSet<Result<()>>) -> Result<(Vec<f64>, Memory)> {
    let (mut samples, mut nearest, started) = (Vec::new(), Memory::default(), Arc::new(AtomicUsize::new(0)));
    let mut counting = JoinSet::new();
    counting.spawn(count_started(server.client("ops").await?, Arc::clone(&started)));
    for tick in 0_u64.. {
        std::iter::from_fn(|| clients.try_join_next()).try_for_each(|ended| ended?)?;
        if clients.is_empty() {
            break;
        }
        let resident_mib = server.status("RssAnon")? / 1024.0;
        counting.try_join_next().into_iter().try_for_each(|ended| ended?)?;
        let now = Memory { resident_mib, queries: started.load(Relaxed) };
        if now.share() > nearest.share() {
            nearest = now;
        }
        if tick % 25 == 0 {
            samples.push(resident_mib);
        }
        if tick % 200 == 0 {
            let column = if tick % 600 == 400 { "no_such_column" } else { "time" };
            server.reload(&format!("{config}[views.extra{tick}]\nsql = \"SELECT {column} FROM t\""))?;
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok((samples, nearest))
}

struct User {
    client: Client,
    tenant: &'static str,
    tally: Tally,
    rng: StdRng,
    end: Instant,
}

impl User {
    /// Every query must give its answer, unless this client leaves first.
    async fn ask(mut self, questions: Questions) -> Result<()> {
        let client = Sql::Server(self.client);
        while Instant::now() < self.end {
            let (sql, expected) = &questions[self.rng.random_range(0..questions.len())];
            let patience =
                if self.rng.random_bool(0.1) { Duration::from_millis(self.rng.random_range(0..500)) } else { 2 * HANG };
            match timeout(patience, client.answer(sql)).await {
                Err(_) if patience > HANG => bail!("this query hung: {sql}"),
                Err(_) => self.tally.note(self.tenant, "left"),
                Ok(Ok(answer)) if answer == *expected => self.tally.note(self.tenant, "right"),
                Ok(Ok(answer)) => bail!("{sql} gave {answer}, and not {expected}"),
                Ok(Err(error)) => return Err(error).context(sql.clone()),
            }
        }
        Ok(())
    }

    async fn export(mut self, expected: Answer) -> Result<()> {
        while Instant::now() < self.end {
            let (mut batches, mut rows, mut sum) = (self.client.sql(EXPORT).await?, 0, 0);
            while let Some(batch) =
                timeout(2 * HANG, batches.try_next()).await.context("an export hung")?.context(EXPORT)?
            {
                if rows == 0 {
                    sleep(Duration::from_millis(self.rng.random_range(0..10_000))).await;
                }
                rows += batch.num_rows();
                sum += batch.column(0).as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
            }
            let answer = Answer::of_row([rows.to_string(), sum.to_string()]);
            ensure!(answer == expected, "an export came to {answer}, and not {expected}");
            self.tally.note(self.tenant, "exported");
        }
        Ok(())
    }

    async fn run_away(mut self) -> Result<()> {
        while Instant::now() < self.end {
            let sql = RUNAWAYS[self.rng.random_range(0..RUNAWAYS.len())];
            let read = async { self.client.sql(sql).await?.try_for_each(async |_| Ok(())).await };
            let outcome = timeout(HANG, read).await.with_context(|| format!("this query hung: {sql}"))?;
            let cause = outcome.as_ref().err().and_then(ringscan_sql::find_cause::<ringscan_server::Error>);
            match cause.map(ringscan_server::Error::kind) {
                Some(ErrorKind::Deadline) => self.tally.note(self.tenant, "timed out"),
                Some(ErrorKind::Exhausted) => self.tally.note(self.tenant, "refused"),
                _ => self.tally.note(self.tenant, outcome.map(|()| "finished").context(sql)?),
            }
        }
        Ok(())
    }
}
