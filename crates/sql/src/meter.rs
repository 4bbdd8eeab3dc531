//! One engine scan's usage, as the metrics that `EXPLAIN ANALYZE` shows, and in its query's record.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricValue, Time,
};
use parking_lot::Mutex;
use ringscan::Usage;

use crate::running::Tracked;

type Figure = (&'static str, fn(&Usage) -> u64);

const COUNTS: [Figure; 9] = [
    ("morsels", |usage| usage.morsels),
    ("morsels_skipped_by_zone_maps", |usage| usage.pruned_morsels),
    ("morsels_skipped_by_dynamic_filters", |usage| usage.dynamically_pruned_morsels),
    ("morsels_skipped_by_filter_first", |usage| usage.filtered_morsels),
    ("morsels_answered_by_zones", |usage| usage.totalled_morsels),
    ("bytes_from_disk", |usage| usage.read_bytes),
    ("bytes_from_cache", |usage| usage.cached_bytes + usage.shared_bytes),
    ("bytes_packed", |usage| usage.packed_bytes),
    ("bytes_unpacked", |usage| usage.unpacked_bytes),
];

/// The scan's partitions share it, and each brings it up to date now and then, and when it ends.
pub(crate) struct Meter {
    counts: [Count; COUNTS.len()],
    io_wait: Time,
    query: Option<Arc<Tracked>>,
    /// The bytes from disk and from the cache that the query has been told of.
    told: Mutex<[u64; 2]>,
}

impl Meter {
    pub(crate) fn new(metrics: &ExecutionPlanMetricsSet, context: &TaskContext) -> Self {
        let (builder, io_wait) = (|| MetricBuilder::new(metrics).with_type(MetricType::Summary), Time::new());
        builder().build(MetricValue::Time { name: "time_waiting_for_io".into(), time: io_wait.clone() });
        let (counts, query) =
            (COUNTS.map(|(name, _)| builder().global_counter(name)), context.session_config().get_extension());
        Self { counts, io_wait, query, told: Mutex::default() }
    }

    pub(crate) fn update(&self, usage: &Usage) {
        let mut told = self.told.lock();
        for (count, (_, figure)) in self.counts.iter().zip(COUNTS) {
            count.add((figure(usage) as usize).saturating_sub(count.value()));
        }
        self.io_wait.add_duration(usage.io_wait.saturating_sub(Duration::from_nanos(self.io_wait.value() as u64)));
        let Some(query) = &self.query else { return };
        let figures = [
            (&query.counts.read_bytes, usage.read_bytes),
            (&query.counts.cached_bytes, usage.cached_bytes + usage.shared_bytes),
        ];
        for (told, (total, bytes)) in told.iter_mut().zip(figures) {
            total.fetch_add(bytes.saturating_sub(*told), Relaxed);
            *told = bytes.max(*told);
        }
    }
}
