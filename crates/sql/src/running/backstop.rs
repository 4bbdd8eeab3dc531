//! Ends the largest query when queries together hold more than they may, whatever their operators have accounted for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringscan::internal::{heap, limits};

use super::{Host, Stopped, Tracked};

/// The allowances of the formula in docs/operations.md. The rest of its 64 MiB is for the process itself.
const SPARE_BYTES: usize = 16 << 20;
const BYTES_PER_CORE: usize = 8 << 20;
/// The process counts as near its limit from this many hundredths of it.
const NEAR_LIMIT_PERCENT: usize = 95;
/// How long a stopped query gets to give its memory back, before another is stopped for the same shortage.
const UNWINDING_TIME: Duration = Duration::from_millis(500);

/// The heap that so many queries may hold together.
pub(super) fn heap_bytes_max(memory_bytes: usize, cores: usize, queries: usize) -> usize {
    memory_bytes.saturating_add(SPARE_BYTES + BYTES_PER_CORE * cores * queries)
}

pub(super) struct Backstop {
    process_bytes_max: usize,
    rests_until: Instant,
}

impl Backstop {
    pub(super) fn new() -> Self {
        Self { process_bytes_max: limits::memory_bytes() / 100 * NEAR_LIMIT_PERCENT, rests_until: Instant::now() }
    }

    /// Returns whether some stopped query still has blocks in files, whose pages must go on being released.
    pub(super) fn look(&mut self, queries: &[Arc<Tracked>], host: &Host) -> bool {
        let queries: Vec<_> = queries.iter().filter(|query| query.caller.is_isolated).map(|query| &**query).collect();
        let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
        for &query in &queries {
            by_tenant.entry(query.caller.tenant_name()).or_default().push(query);
        }
        for queries in by_tenant.values() {
            keep_within(queries, queries[0].memory_bytes_max, host.cores);
        }
        keep_within(&queries, host.budget.bytes_max, host.cores);

        // Stopping a query that holds next to nothing would help nobody.
        let largest = queries.iter().max_by_key(|query| query.note_memory());
        if let Some(largest) = largest.filter(|query| query.note_memory() > BYTES_PER_CORE as u64)
            && Instant::now() >= self.rests_until
            && limits::anonymous_bytes() > self.process_bytes_max
        {
            largest.stop(Stopped::OutOfMemory);
            self.rests_until = Instant::now() + UNWINDING_TIME;
        }
        heap::release_overflow_pages()
    }
}

/// What operators have reserved is kept in bounds already, by spilling. So the query that goes has the most besides.
fn keep_within(queries: &[&Tracked], memory_bytes: usize, cores: usize) {
    let unreserved =
        |query: &Tracked| query.heap.bytes().saturating_sub(query.counts.reserved_bytes.load(Relaxed) as usize);
    let working = queries.iter().filter(|query| query.heap.bytes() > 1 << 20 && query.check().is_ok());
    let (count, bytes) = working.clone().fold((0, 0), |(count, bytes), query| (count + 1, bytes + query.heap.bytes()));
    if bytes > heap_bytes_max(memory_bytes, cores, count)
        && let Some(largest) = working.max_by_key(|query| unreserved(query))
        && unreserved(largest) > BYTES_PER_CORE * cores
    {
        largest.stop(Stopped::OutOfMemory);
    }
}
