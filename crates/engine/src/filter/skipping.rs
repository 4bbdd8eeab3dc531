//! One scan's filter, and the load of a span under it.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::filter_first::FilterFirst;
use super::pruning::Pruning;
use super::scan_filter::ScanFilter;
use crate::memory::Stop;
use crate::store::{Attempt, SpanLoad};
use crate::zones::ZoneBudget;

pub(crate) struct Skipping {
    pub(crate) pruning: Pruning,
    filter_first: FilterFirst,
}

impl Skipping {
    /// `schema` is that of the scan.
    pub(crate) fn new(filter: Arc<dyn ScanFilter>, schema: &SchemaRef, zone_budget: &Arc<ZoneBudget>) -> Self {
        Self {
            pruning: Pruning::new(Arc::clone(&filter), Arc::clone(schema), Arc::clone(zone_budget)),
            filter_first: FilterFirst::new(filter, Arc::clone(schema)),
        }
    }

    /// Gets a span's chunks, the filter's first if that is worthwhile. Returns whether some row may pass the filter, in
    /// which case the attempt has all the chunks.
    pub(crate) async fn load_filter_first(&self, load: &SpanLoad<'_>, attempt: &mut Attempt) -> Result<bool, Stop> {
        let probes = self.filter_first.probes(load.span());
        for probe in &probes {
            load.get(attempt, |at| probe.columns.contains(&at)).await?;
            if !self.filter_first.test(probe.term, load.span(), &attempt.chunks) {
                self.pruning.note_useful();
                return Ok(false);
            }
        }
        load.get(attempt, |_| true).await?;
        if probes.is_empty() && !self.filter_first.test_sample(load.span(), &attempt.chunks) {
            self.pruning.note_useful();
            return Ok(false);
        }
        Ok(true)
    }
}
