//! One engine scan's usage, as the metrics that `EXPLAIN ANALYZE` shows.

use std::time::Duration;

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricValue, Time,
};
use parking_lot::Mutex;
use ringscan::Usage;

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

/// The scan's partitions share it, and each brings it up to date when it ends.
pub(crate) struct Meter(Mutex<([Count; COUNTS.len()], Time)>);

impl Meter {
    pub(crate) fn new(metrics: &ExecutionPlanMetricsSet) -> Self {
        let (builder, io_wait) = (|| MetricBuilder::new(metrics).with_type(MetricType::Summary), Time::new());
        builder().build(MetricValue::Time { name: "time_waiting_for_io".into(), time: io_wait.clone() });
        Self(Mutex::new((COUNTS.map(|(name, _)| builder().global_counter(name)), io_wait)))
    }

    pub(crate) fn update(&self, usage: &Usage) {
        let (counts, io_wait) = &*self.0.lock();
        for (count, (_, figure)) in counts.iter().zip(COUNTS) {
            count.add((figure(usage) as usize).saturating_sub(count.value()));
        }
        io_wait.add_duration(usage.io_wait.saturating_sub(Duration::from_nanos(io_wait.value() as u64)));
    }
}
