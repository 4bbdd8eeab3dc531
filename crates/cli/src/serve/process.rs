//! What a server and a worker have alike: they publish metrics, run until SIGTERM or Ctrl-C, and let running queries finish.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringscan::{Engine, MemoryGrowth};
use ringscan_server::Listener;
use ringscan_sql::STACK_BYTES;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::ServiceArguments;
use crate::log;

const BUCKET_SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 300.0, 1800.0];
/// Samples of histograms pile up between scrapes unless they are folded in.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Process<'a> {
    arguments: &'a ServiceArguments,
    metrics: PrometheusHandle,
    /// The tenants that a reload has removed, whose series are no longer published.
    former_tenants: Arc<Mutex<BTreeSet<String>>>,
}

impl<'a> Process<'a> {
    /// Starts an engine and a runtime, and runs `work` on a stack that is deep enough to plan on.
    pub(super) fn run(
        arguments: &'a ServiceArguments,
        work: impl AsyncFnOnce(&Self, &Engine) -> Result<()>,
    ) -> Result<()> {
        let metrics = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.install_recorder()?;
        let this = Self { arguments, metrics: metrics.clone(), former_tenants: Arc::default() };
        let growth = if arguments.prefault { MemoryGrowth::AtStart } else { MemoryGrowth::OnDemand };
        log::write_in_background()?;
        crate::allocator::tighten();
        arguments.engine.with_engine(growth, |engine| {
            let runtime = Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
            runtime.spawn(async move {
                loop {
                    tokio::time::sleep(UPKEEP_PERIOD).await;
                    metrics.run_upkeep();
                }
            });
            let served = ringscan_sql::with_deep_stack(|| runtime.block_on(work(&this, engine)));
            runtime.shutdown_background();
            log::flush();
            served
        })
    }

    pub(super) fn note_tenants(&self, before: &BTreeSet<String>, now: &BTreeSet<String>) {
        let mut former = self.former_tenants.lock().unwrap_or_else(PoisonError::into_inner);
        *former = &(&*former | before) - now;
    }

    pub(super) async fn serve(&self, listener: Listener, engine: &Engine) -> Result<()> {
        let (metrics, former_tenants) = (self.metrics.clone(), Arc::clone(&self.former_tenants));
        let page = move || {
            without_series_of(&former_tenants.lock().unwrap_or_else(PoisonError::into_inner), &metrics.render())
        };
        let mut listener = listener.with_metrics(page);
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stats = engine.stats();
        for reason in stats.io_fallback_reason.iter().chain(&stats.buffered_reason) {
            log::say(&format!("warning: {reason}; see ringscan doctor"));
        }
        if let Some(address) = self.arguments.health_listen {
            log::say(&format!("health checks are on http://{}", listener.add_health_port(address).await?));
        }
        log::say(&format!("listening on {}", listener.url()));
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let signals = async {
            let mut next = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
            next().await;
            log::say("stopping when the running queries have ended");
            let _ = stop.send(());
            next().await;
        };
        // On a task of its own, it goes on taking connections while a reload plans its views.
        let served = tokio::spawn(listener.serve(async { _ = stopped.await }));
        tokio::select! {
            served = served => Ok(served??),
            () = signals => Ok(()),
        }
    }
}

fn without_series_of(tenants: &BTreeSet<String>, page: &str) -> String {
    let is_theirs = |line: &str| {
        let names = ["group=\"", "tenant=\""].map(|label| line.split_once(label)?.1.split('"').next());
        names.into_iter().flatten().any(|name| tenants.contains(name))
    };
    page.split_inclusive('\n').filter(|line| !is_theirs(line)).collect()
}
