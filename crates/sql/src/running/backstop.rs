//! Ends the largest query when queries together hold more than they may, whatever their operators have accounted for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringscan::internal::{heap, limits};

use super::{Host, Stopped, Tracked};

/// The allowances of the formula in docs/operations.md. What these two leave of its 64 MiB is for growth between two looks.
const SPARE_BYTES: usize = 16 << 20;
const PROCESS_BYTES: usize = 24 << 20;
const BYTES_PER_CORE: usize = 8 << 20;
/// The process is close to the formula from this far below the point at which a query is evicted.
const CLOSE_BYTES: usize = 48 << 20;
/// A query with less than this holds no memory to speak of.
const NOTABLE_BYTES: usize = 1 << 20;
/// The process counts as near its limit from this many hundredths of it.
const NEAR_LIMIT_PERCENT: usize = 95;
/// How long a stopped query gets to give its memory back, before another is stopped for the same shortage.
const UNWINDING_TIME: Duration = Duration::from_millis(100);

/// The heap that one query may hold.
pub(super) fn heap_bytes_max(memory_bytes: usize, cores: usize) -> usize {
    memory_bytes.saturating_add(SPARE_BYTES + BYTES_PER_CORE * cores)
}

pub(super) struct Backstop {
    process_bytes_max: usize,
    rests_until: Instant,
    /// Whether the last look found the process close to the formula.
    pub(super) is_close: bool,
}

impl Backstop {
    /// For a process that may have so much memory.
    pub(super) fn new(memory_bytes: usize) -> Self {
        Self {
            process_bytes_max: memory_bytes / 100 * NEAR_LIMIT_PERCENT,
            rests_until: Instant::now(),
            is_close: false,
        }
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

        // Only a program that can trim its allocator is known to have little memory besides the pool and the queries'.
        let budget_bytes = host.pool_bytes.saturating_add(host.budget.bytes_max).min(self.process_bytes_max);
        let is_tight = heap::TRIM.get().is_some() && limits::anonymous_bytes() > budget_bytes;
        heap::IS_TIGHT.store(is_tight, Relaxed);
        if let Some(trim) = heap::TRIM.get() {
            // What was freed must not come on top of what the next query holds.
            trim(is_tight);
        }
        self.is_close = false;
        if is_tight {
            self.keep_to_formula(&queries, host);
        }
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

    /// An allocator rounds blocks up and leaves gaps between them, so a process may hold a third more than its queries do.
    fn keep_to_formula(&mut self, queries: &[&Tracked], host: &Host) {
        let usage = Usage::of(queries, host.cores);
        let bytes_max = host.budget.bytes_max.saturating_add(host.pool_bytes + allowance_bytes(queries, host.cores));
        let process_bytes = limits::anonymous_bytes();
        self.is_close = process_bytes.saturating_add(CLOSE_BYTES) > bytes_max;
        if usage.bytes > host.budget.bytes_max / 3 * 2
            && Instant::now() >= self.rests_until
            && process_bytes > bytes_max
            && usage.evict_worst(host.budget.bytes_max)
        {
            self.rests_until = Instant::now() + UNWINDING_TIME;
        }
    }
}

/// What the process may hold besides the pool and the query memory, before a query is evicted.
///
/// A small query's unused allowance is not lent to a large one, since it goes the moment that the small one ends.
pub(super) fn allowance_bytes(queries: &[&Tracked], cores: usize) -> usize {
    SPARE_BYTES + PROCESS_BYTES + 2 * Usage::of(queries, cores).allowed_bytes
}

pub(super) fn keep_within(queries: &[&Tracked], memory_bytes: usize, cores: usize) {
    let usage = Usage::of(queries, cores);
    if usage.bytes <= memory_bytes.saturating_add(SPARE_BYTES + usage.allowed_bytes) {
        return;
    }
    if usage.restartable.is_some() {
        usage.evict_worst(memory_bytes);
    } else {
        // A query in its turn may have all that it could have alone, which its own limit sees to.
        let others = Vec::from_iter(queries.iter().copied().filter(|query| !query.counts.has_turn.load(Relaxed)));
        Usage::of(&others, cores).evict_worst(memory_bytes);
    }
}

/// What some queries hold together.
#[derive(Default)]
struct Usage<'a> {
    bytes: usize,
    /// The part of that within half of each query's allowance. The other half is for what the allocator keeps.
    allowed_bytes: usize,
    /// The part which is neither reserved by an operator nor within a query's allowance.
    excess_bytes: usize,
    /// The query that has the most of that, and how much.
    worst: Option<(&'a Tracked, usize)>,
    /// The largest of those that hold some memory and can start again.
    restartable: Option<&'a Tracked>,
}

impl<'a> Usage<'a> {
    fn of(queries: &[&'a Tracked], cores: usize) -> Self {
        let mut usage = Self::default();
        for &query in queries.iter().filter(|query| query.check().is_ok()) {
            let (bytes, reserved_bytes) = (query.heap.bytes(), query.counts.reserved_bytes.load(Relaxed) as usize);
            let excess_bytes = bytes.saturating_sub(reserved_bytes).saturating_sub(BYTES_PER_CORE * cores);
            usage.bytes += bytes;
            usage.allowed_bytes += bytes.min(BYTES_PER_CORE * cores / 2);
            usage.excess_bytes += excess_bytes;
            if usage.worst.is_none_or(|(_, most)| excess_bytes > most) {
                usage.worst = Some((query, excess_bytes));
            }
            let largest_bytes = usage.restartable.map_or(NOTABLE_BYTES, |largest| largest.heap.bytes());
            if query.is_restartable() && bytes > largest_bytes {
                usage.restartable = Some(query);
            }
        }
        usage
    }

    /// What operators have reserved is kept in bounds already, by spilling. If that is most of it, no query is to blame.
    /// Returns whether one was.
    fn evict_worst(&self, memory_bytes: usize) -> bool {
        let Some((worst, _)) = self.worst.filter(|_| self.excess_bytes > memory_bytes / 4) else { return false };
        // A sort or an aggregate that is having its turn, or has given rows, must not fail while another could start again.
        let is_spared = worst.counts.has_spillers.load(Relaxed) && !worst.is_restartable();
        let query = self.restartable.filter(|_| is_spared).unwrap_or(worst);
        query.evict();
        true
    }
}
