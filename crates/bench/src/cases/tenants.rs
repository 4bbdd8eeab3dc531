//! One tenant's short queries, on a server that is idle and on one that another tenant floods.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::prelude::*;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::answer::Answer;
use crate::bench::Bench;
use crate::contenders::Sql;
use crate::data::events;
use crate::report::Target::AtMost;
use crate::series::percentile;
use crate::served::{self, Served};

const FLOODING_CLIENTS: usize = 16;
const SHORT_QUERIES: usize = 100;

/// Each is what all the flooding clients send, again and again.
const FLOODS: [(&str, &str); 3] = [
    ("scans from disk", "SELECT count(*), max(rtt_ms), sum(bytes_sent) FROM t WHERE asset LIKE '%7%7%7%'"),
    ("large groups", "SELECT max(n) FROM (SELECT session_id, sum(play_ms * buffer_ms) n FROM t GROUP BY 1)"),
    ("endless joins", "SELECT count(*) FROM range(300000) a, range(300000) b WHERE a.value + b.value = -7"),
];

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let (input, folder) = (bench.events()?, bench.dir.join("tenants"));
    let mut config = format!("[tables.t]\npath = {:?}\n", input.tables[0].path.as_ref().context("no folder")?);
    for name in ["calm", "flood"] {
        config += &served::tenant(&folder, name, "tables = [\"t\"]")?;
    }
    let server = Served::start(&folder, &config, &["--memory=512MiB".into(), "--prefault".into()])?;
    // A dashboard's panels, each over a hundredth of the rows.
    let (rows, mut rng) = (8 * bench.rows(), StdRng::seed_from_u64(0));
    let panels: Vec<_> = (0..10).map(|_| panel(rng.random_range(0..rows - rows / 100), rows / 100)).collect();
    let count = if bench.is_tiny() { 3 } else { SHORT_QUERIES };

    Runtime::new()?.block_on(async {
        let (calm, mut expected) = (Sql::Server(server.client("calm").await?), Vec::new());
        for sql in panels {
            expected.push((calm.answer(&sql).await?, sql));
        }
        for (name, sql) in FLOODS {
            let (mut idle, mut flooded, finished) = (Vec::new(), Vec::new(), Arc::new(AtomicU64::new(0)));
            for _ in 0..bench.settings.rounds {
                idle.push(latencies(&calm, &expected, count).await?);
                let mut flood = JoinSet::new();
                for _ in 0..FLOODING_CLIENTS {
                    flood.spawn(send_for_ever(Sql::Server(server.client("flood").await?), sql, Arc::clone(&finished)));
                }
                flooded.push(latencies(&calm, &expected, count).await?);
                if let Some(ended) = flood.try_join_next() {
                    ended??;
                }
                flood.shutdown().await;
                sleep(Duration::from_millis(300)).await;
            }
            let at =
                |rounds: &[Vec<f64>], rank| Vec::from_iter(rounds.iter().map(|round| percentile(round.clone(), rank)));
            let ratios = |idle_rank| {
                at(&flooded, 95).iter().zip(at(&idle, idle_rank)).map(|(flooded, idle)| flooded / idle).collect()
            };
            let report = &mut bench.report;
            report.finding(
                format!("Idle before {name}, p95 in milliseconds"),
                1e3 * percentile(at(&idle, 95), 50),
                None,
            );
            report.finding(format!("Beside {name}, p95 in milliseconds"), 1e3 * percentile(at(&flooded, 95), 50), None);
            report.finding(format!("Beside {name}, the flood's finished queries"), finished.load(Relaxed) as f64, None);
            report.finding(format!("Beside {name}, p95 over the idle p95"), percentile(ratios(95), 50), None);
            report.headline(
                format!("Beside {name}, p95 over the idle median"),
                percentile(ratios(50), 50),
                AtMost(3.0),
            );
        }
        Ok(())
    })
}

fn panel(first_row: u64, rows: u64) -> String {
    let (from, to) = (events::time_of(first_row), events::time_of(first_row + rows));
    format!("SELECT country, count(*), sum(play_ms) FROM t WHERE time >= {from} AND time < {to} GROUP BY 1 ORDER BY 1")
}

async fn latencies(client: &Sql, expected: &[(Answer, String)], count: usize) -> Result<Vec<f64>> {
    let mut seconds = Vec::new();
    for (answer, sql) in expected.iter().cycle().take(count) {
        sleep(Duration::from_millis(20)).await;
        let began = Instant::now();
        let given = client.answer(sql).await?;
        seconds.push(began.elapsed().as_secs_f64());
        ensure!(given == *answer, "{sql} gave {given}, and not {answer}");
    }
    Ok(seconds)
}

async fn send_for_ever(client: Sql, sql: &str, finished: Arc<AtomicU64>) -> Result<()> {
    loop {
        client.answer(sql).await.context("the flood has failed")?;
        finished.fetch_add(1, Relaxed);
    }
}
