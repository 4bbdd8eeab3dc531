//! A service in miniature: one engine, shared by many Tokio tasks on behalf of two tenants, with metrics.
//!
//! `cargo run --example service -- [PATH]`, where PATH holds events like those in `samples/`.

use std::error::Error;
use std::time::Instant;

use futures::TryStreamExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use ringscan::{Engine, MemoryGrowth};
use ringscan_sql::Session;
use ringscan_sql::arrow::util::pretty::pretty_format_batches;
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const QUERIES: [&str; 3] = [
    "SELECT count(DISTINCT session_id) AS sessions FROM events",
    "SELECT round(avg(buffer_ms)) AS mean_buffer_ms FROM events WHERE bitrate_kbps > 3000",
    "SELECT country, count(*) AS events FROM events GROUP BY country ORDER BY events DESC, country LIMIT 2",
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    let path = std::env::args().nth(1).unwrap_or_else(|| sample.into());

    // Before the engine, so that its metrics have their descriptions. A real service serves `render` over HTTP.
    let metrics = PrometheusBuilder::new().set_buckets(&[0.01, 0.1, 1.0, 10.0])?.install_recorder()?;

    // One engine for the process. A service pays for its memory at start, and not during its first queries.
    let engine = Engine::builder().with_memory_bytes(256 << 20).with_memory_growth(MemoryGrowth::AtStart).build()?;
    let session = Session::builder(&engine).with_concurrent_queries_max(4).build()?;
    session.register("events", engine.table(path));

    let mut requests = JoinSet::new();
    for (tenant, weight) in [("paying", 3), ("free", 1)] {
        for sql in QUERIES {
            let session = session.restricted().in_group(tenant, weight);
            requests.spawn(async move {
                let started = Instant::now();
                let batches: Vec<_> = session.sql(sql).await?.try_collect().await?;
                println!("{tenant}, in {:.1?}: {sql}\n{}", started.elapsed(), pretty_format_batches(&batches)?);
                Ok::<(), ringscan_sql::datafusion::error::DataFusionError>(())
            });
        }
    }
    while let Some(answered) = requests.join_next().await {
        answered??;
    }

    println!("{}\n\n{}", engine.stats(), metrics.render());
    Ok(())
}
