//! `ringscan serve` and `ringscan worker`: run until SIGTERM or Ctrl-C, and then let running queries finish.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use ringscan::internal::limits;
use ringscan::{AutoPack, Engine, MemoryGrowth, Table};
use ringscan_server::{Listener, Security, Server, Worker};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{ServeArguments, ServiceArguments, WorkerArguments};
use crate::escape::printable;

const BUCKET_SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];
/// Samples of histograms pile up between scrapes unless they are folded in.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);

pub(crate) fn serve(arguments: &ServeArguments) -> Result<()> {
    let flags = &arguments.session;
    ensure!(!flags.tables.is_empty(), "a server needs at least one --table NAME=PATH");
    run(&arguments.service, async |engine, security, packing| {
        let queries_max = arguments.max_queries.map_or_else(limits::cores, usize::from);
        let limited = |it: ringscan_sql::SessionBuilder| {
            it.with_concurrent_queries_max(queries_max).with_waiting_queries_max(arguments.max_waiting)
        };
        let (session, mut schemas) = (flags.session(engine, security, limited)?, Vec::new());
        for (name, path) in &flags.tables {
            let table = flags.table(engine, Some(name), path);
            let snapshot = table.snapshot().await.with_context(|| format!("the table {name:?}"))?;
            schemas.push(snapshot.schema().clone());
            packing.iter().for_each(|packing| packing.watch(&table));
        }
        flags.casts.check(&schemas)?;
        let server = Server::new(&session).with_statement_bytes_max(arguments.max_statement_size);
        Ok(server.with_query_timeout(arguments.query_timeout).bind(arguments.listen, security).await?)
    })
}

pub(crate) fn work(arguments: &WorkerArguments) -> Result<()> {
    run(&arguments.service, async |engine, security, packing| {
        let worker = arguments.roots.iter().fold(Worker::new(engine), Worker::with_root);
        let worker = arguments.index_dir.iter().fold(worker, Worker::with_index_dir);
        let worker = arguments.query_memory.into_iter().fold(worker, Worker::with_query_memory_bytes);
        let listener = worker.bind(arguments.listen, security).await?;
        for root in &arguments.roots {
            let table = arguments.index_dir.iter().fold(engine.table(root), Table::with_index_dir);
            packing.iter().for_each(|packing| packing.watch_staged(&table));
        }
        Ok(listener)
    })
}

fn run(
    arguments: &ServiceArguments,
    bind: impl AsyncFnOnce(&Engine, &Security, Option<&AutoPack>) -> Result<Listener>,
) -> Result<()> {
    let (security, metrics) =
        (arguments.security()?, PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.install_recorder()?);
    let growth = if arguments.prefault { MemoryGrowth::AtStart } else { MemoryGrowth::OnDemand };
    arguments.engine.with_engine(growth, |engine| {
        let runtime = Builder::new_multi_thread().thread_stack_size(ringscan_sql::STACK_BYTES).enable_all().build()?;
        let page = metrics.clone();
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_PERIOD).await;
                metrics.run_upkeep();
            }
        });
        let packing = arguments.start_packing(engine)?;
        let served = runtime.block_on(async {
            let listener = bind(engine, &security, packing.as_ref()).await?.with_metrics(move || page.render());
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let stats = engine.stats();
            for reason in stats.io_fallback_reason.iter().chain(&stats.buffered_reason) {
                writeln!(io::stderr(), "warning: {}; see ringscan doctor", printable(reason, false))?;
            }
            writeln!(io::stderr(), "listening on {}", listener.url())?;
            let (stop, stopped) = tokio::sync::oneshot::channel();
            let signals = async {
                let mut next = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
                next().await;
                let _ = (writeln!(io::stderr(), "stopping when the running queries have ended"), stop.send(()));
                next().await;
            };
            tokio::select! {
                served = listener.serve(async { _ = stopped.await }) => Ok(served?),
                () = signals => Ok(()),
            }
        });
        runtime.shutdown_background();
        served
    })
}
