//! What a metrics recorder and a tracing subscriber are told.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Instrument;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::support::*;

/// No other test of this binary may install a recorder. Their engines report to this one too, in other groups.
#[tokio::test]
async fn a_prometheus_exporter_gets_each_groups_figures() {
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let fixture = Fixture::new(32);
    fixture.write_rows(1000);
    ask(&fixture.session().in_group("metered", 1), "SELECT sum(id) FROM t").await.unwrap();
    let (page, read_bytes) = (metrics.render(), fixture.engine.stats().groups["metered"].read_bytes);
    assert!(
        read_bytes >= 8000 && page.contains(&format!("ringscan_read_bytes_total{{group=\"metered\"}} {read_bytes}\n")),
        "{page}"
    );
    assert!(
        page.contains("ringscan_morsels_total{group=\"metered\"} 1\n") && page.contains("# HELP ringscan_cache_bytes")
    );
    assert!(page.contains("ringscan_scans_total{group=\"metered\",outcome=\"failed\"} 0\n"));

    // This scan's only morsel is its last, and fails.
    let session = fixture.session().in_group("metered", 1);
    session.register(
        "t",
        fixture.engine.table(fixture.folder.path()).with_sort_order([ringscan::SortKey::descending("id")]),
    );
    ask(&session, "SELECT id FROM t").await.unwrap_err();
    let failed_snapshots = || {
        let page = metrics.render();
        let count = page.lines().find_map(|line| line.strip_prefix("ringscan_failed_snapshots_total "));
        count.unwrap_or_else(|| panic!("the metric is missing from {page}")).parse::<u64>().unwrap()
    };
    let failed_before = failed_snapshots();
    fixture.engine.table("no/such/file").snapshot().await.unwrap_err();
    assert!(failed_snapshots() > failed_before);
    let ended = |outcome| format!("ringscan_scans_total{{group=\"metered\",outcome=\"{outcome}\"}} 1\n");
    let began = std::time::Instant::now();
    while !["finished", "failed"].iter().all(|outcome| metrics.render().contains(&ended(outcome))) {
        assert!(began.elapsed().as_secs() < 60, "{}", metrics.render());
        tokio::task::yield_now().await;
    }
}

/// The names on the way from the root to each span.
#[derive(Clone, Default)]
struct Lineages(Arc<Mutex<BTreeSet<String>>>);

impl Layer<Registry> for Lineages {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let names: Vec<_> = context.span_scope(id).unwrap().from_root().map(|span| span.name()).collect();
        self.0.lock().insert(names.join(" > "));
    }
}

/// No other test of this binary may install a subscriber. Their spans come to this one too, under other roots.
#[tokio::test(flavor = "multi_thread")]
async fn a_querys_spans_descend_from_its_callers() {
    let lineages = Lineages::default();
    tracing::subscriber::set_global_default(Registry::default().with(lineages.clone())).unwrap();
    for (root, sql) in [
        (tracing::info_span!("rows"), "SELECT id FROM t LIMIT 3"),
        (tracing::info_span!("groups"), "SELECT down % 3, count(*) FROM t GROUP BY 1"),
        (tracing::info_span!("join"), "SELECT count(*) FROM t a JOIN t b ON a.id = b.down"),
    ] {
        let (fixture, name) = (Fixture::new(32), root.metadata().unwrap().name());
        fixture.write_rows(100_000);
        ask(&fixture.session(), sql).instrument(root).await.unwrap();
        let seen = lineages.0.lock().clone();
        for below in ["ringscan.snapshot", "ringscan.query > ringscan.scan > ringscan.load"] {
            assert!(seen.contains(&format!("{name} > {below}")), "{name}: {seen:#?}");
        }
    }
}
