//! Who has a place to run, and who gets the next. This is a plain state machine: it has no clock and wakes nobody.
//!
//! There are two lines with the same number of places, so that short queries never wait behind long ones. In each, the next
//! place goes to the group that has had the least time there for its weight.
//!
//! A query that can be held at a checkpoint may also lose its place:
//!
//! - to a group that has had less time than its own, once it has had a time slice;
//! - to any new short query, if it was taken for short and is *overdue*. It then takes a place in either line.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

const OVERDUE_AFTER: Duration = Duration::from_millis(500);
const SHORT_SLICE: Duration = Duration::from_millis(50);
const LONG_SLICE: Duration = Duration::from_secs(1);
/// Questions about the queries themselves may wait even if the line is full, since they are how it gets cleared.
const INQUIRIES_WAITING_MAX: usize = 8;
/// For each tenant. A paused query has no place, but keeps its threads and its memory.
const PAUSED_MAX: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LineLimits {
    /// In each line.
    pub(crate) places: usize,
    /// For each tenant.
    pub(crate) waiting_max: usize,
    pub(crate) short_bytes_max: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Line {
    Short,
    Long,
}

/// What a query asks of the lines.
#[derive(Debug, Clone)]
pub(crate) struct Demand {
    pub(crate) tenant: String,
    pub(crate) tenant_queries_max: usize,
    pub(crate) group: String,
    pub(crate) weight: u32,
    pub(crate) is_short: bool,
    pub(crate) can_be_held: bool,
    /// It reads only system tables.
    pub(crate) is_inquiry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Standing {
    New,
    Placed(Line, Instant),
    /// It has lost its place, and still counts among its tenant's running queries.
    Displaced,
    Paused,
}

#[derive(Debug)]
struct Entry {
    demand: Demand,
    standing: Standing,
    ran: Duration,
}

impl Entry {
    fn is_overdue(&self) -> bool {
        self.demand.is_short && self.demand.can_be_held && self.ran >= OVERDUE_AFTER
    }

    fn is_waiting(&self) -> bool {
        matches!(self.standing, Standing::New | Standing::Displaced)
    }

    fn fits(&self, line: Line) -> bool {
        if line == Line::Short { self.demand.is_short } else { !self.demand.is_short || self.is_overdue() }
    }

    fn placed_since(&self, line: Line) -> Option<Instant> {
        match self.standing {
            Standing::Placed(own, since) if own == line => Some(since),
            _ => None,
        }
    }

    fn is_exempt_from_tenants_limit(&self) -> bool {
        self.demand.is_inquiry && !self.is_overdue()
    }
}

#[derive(Debug)]
pub(super) struct Lines {
    limits: LineLimits,
    /// By the queries' ids, which rise in the order of their arrival.
    entries: BTreeMap<u64, Entry>,
    /// The seconds of places that each group has had in each line, over its weight.
    spent: HashMap<(String, Line), f64>,
    now: Instant,
    /// The queries that have got (`true`) or lost a place, in order.
    pub(super) changes: Vec<(u64, bool)>,
}

impl Lines {
    pub(super) fn new(limits: LineLimits, now: Instant) -> Self {
        Self { limits, entries: BTreeMap::new(), spent: HashMap::new(), now, changes: Vec::new() }
    }

    /// Returns `false` if the query finds no place and no room to wait.
    pub(super) fn arrive(&mut self, id: u64, demand: Demand, now: Instant) -> bool {
        self.advance(now);
        let waiting_max =
            self.limits.waiting_max.saturating_add(if demand.is_inquiry { INQUIRIES_WAITING_MAX } else { 0 });
        let has_room = self.count_of(&demand.tenant, Entry::is_waiting) < waiting_max;
        self.catch_up(&demand.group);
        self.entries.insert(id, Entry { demand, standing: Standing::New, ran: Duration::ZERO });
        self.fill_places();
        if !has_room && self.entries[&id].is_waiting() {
            self.entries.remove(&id);
            return false;
        }
        self.share_out();
        true
    }

    pub(super) fn leave(&mut self, id: u64, now: Instant) {
        self.advance(now);
        self.entries.remove(&id);
        if self.entries.is_empty() {
            self.spent.clear();
        }
        self.fill_places();
    }

    /// Frees the place of a query that waits for its reader, or for memory. Returns `false` if its tenant has too many such.
    pub(super) fn pause(&mut self, id: u64, now: Instant) -> bool {
        self.advance(now);
        let Some(tenant) = self.entries.get(&id).map(|entry| &entry.demand.tenant) else { return true };
        if self.count_of(tenant, |entry| entry.standing == Standing::Paused) >= PAUSED_MAX {
            return false;
        }
        self.set(id, Standing::Paused);
        self.fill_places();
        true
    }

    pub(super) fn resume(&mut self, id: u64, now: Instant) {
        self.advance(now);
        let Some(group) = self.entries.get(&id).map(|entry| entry.demand.group.clone()) else { return };
        self.catch_up(&group);
        self.set(id, Standing::New);
        self.tick(now);
    }

    /// Ends the time slices that are over.
    pub(super) fn tick(&mut self, now: Instant) {
        self.advance(now);
        self.fill_places();
        self.share_out();
    }

    /// The queries that were taken for short, and are not.
    pub(super) fn overdue(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(|(_, entry)| entry.is_overdue()).map(|(&id, _)| id)
    }

    fn overdue_in_short_line(&self) -> Option<u64> {
        self.overdue().find(|id| self.entries[id].placed_since(Line::Short).is_some())
    }

    fn count_of(&self, tenant: &str, counts: impl Fn(&Entry) -> bool) -> usize {
        self.entries.values().filter(|entry| entry.demand.tenant == tenant && counts(entry)).count()
    }

    fn set(&mut self, id: u64, standing: Standing) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.standing = standing;
        }
    }

    fn spent_by(&self, entry: &Entry, line: Line) -> f64 {
        self.spent.get(&(entry.demand.group.clone(), line)).copied().unwrap_or(0.0)
    }

    fn advance(&mut self, now: Instant) {
        let passed = now.saturating_duration_since(self.now);
        self.now = self.now.max(now);
        for entry in self.entries.values_mut() {
            if let Standing::Placed(line, _) = entry.standing {
                entry.ran += passed;
                *self.spent.entry((entry.demand.group.clone(), line)).or_default() +=
                    passed.as_secs_f64() / f64::from(entry.demand.weight.max(1));
            }
        }
    }

    /// A group that has been away starts level with the others, so it cannot save time up.
    fn catch_up(&mut self, group: &str) {
        for line in [Line::Short, Line::Long] {
            let present = self
                .entries
                .values()
                .filter(|entry| entry.placed_since(line).is_some() || (entry.is_waiting() && entry.fits(line)));
            // If the group is present itself, the least is no more than its own.
            let least = present.map(|entry| self.spent_by(entry, line)).reduce(f64::min);
            let all = self.spent.iter().filter(|((_, its_line), _)| *its_line == line).map(|(_, &spent)| spent);
            let level = least.unwrap_or_else(|| all.fold(0.0, f64::max));
            let spent = self.spent.entry((group.into(), line)).or_default();
            *spent = spent.max(level);
        }
    }

    fn has_free_place(&self, line: Line) -> bool {
        self.entries.values().filter(|entry| entry.placed_since(line).is_some()).count() < self.limits.places
    }

    /// The waiting query that has the best claim to a place in a line.
    fn next_for(&self, line: Line) -> Option<u64> {
        let mut running = HashMap::<&str, usize>::new();
        for entry in self.entries.values().filter(|entry| !entry.is_exempt_from_tenants_limit()) {
            if matches!(entry.standing, Standing::Placed(..) | Standing::Displaced) {
                *running.entry(&entry.demand.tenant).or_default() += 1;
            }
        }
        let may_start = |entry: &Entry| {
            entry.standing == Standing::Displaced
                || entry.is_exempt_from_tenants_limit()
                || running.get(&*entry.demand.tenant).is_none_or(|&count| count < entry.demand.tenant_queries_max)
        };
        let waiting =
            self.entries.iter().filter(|(_, entry)| entry.is_waiting() && entry.fits(line) && may_start(entry));
        // A group that has just come is level with the others, and goes before those of them that have a place.
        let placed = self.entries.values().filter(|entry| entry.placed_since(line).is_some());
        let placed: HashSet<_> = placed.map(|entry| &entry.demand.group).collect();
        let ranked = waiting.map(|(&id, entry)| {
            let is_behind = line == Line::Short && entry.is_overdue();
            (is_behind, self.spent_by(entry, line), placed.contains(&entry.demand.group), id)
        });
        ranked.reduce(|best, other| if other < best { other } else { best }).map(|(.., id)| id)
    }

    fn place(&mut self, id: u64, line: Line) {
        self.set(id, Standing::Placed(line, self.now));
        self.changes.push((id, true));
    }

    fn fill_places(&mut self) {
        for line in [Line::Long, Line::Short] {
            while self.has_free_place(line)
                && let Some(id) = self.next_for(line)
            {
                self.place(id, line);
            }
        }
        // An overdue query moves to a free place in the long line only when its own is wanted.
        while self.has_free_place(Line::Long)
            && let Some(next) = self.next_for(Line::Short)
            && let Some(overdue) = self.overdue_in_short_line()
        {
            self.set(overdue, Standing::Placed(Line::Long, self.now));
            self.place(next, Line::Short);
        }
    }

    /// Takes places away for those who have a better claim. Nobody loses a place at the moment of getting it, so this ends.
    fn share_out(&mut self) {
        for line in [Line::Short, Line::Long] {
            while let Some(next) = self.next_for(line)
                && let Some(loser) = self.loser_to(&self.entries[&next], line)
            {
                self.set(loser, Standing::Displaced);
                self.changes.push((loser, false));
                self.place(next, line);
            }
        }
        // An overdue query that has lost its place may find one in the other line.
        self.fill_places();
    }

    fn loser_to(&self, next: &Entry, line: Line) -> Option<u64> {
        let placed = || self.entries.iter().filter_map(|(&id, entry)| Some((id, entry, entry.placed_since(line)?)));
        let has_place = placed().any(|(_, entry, _)| entry.demand.group == next.demand.group);
        let slice = match line {
            Line::Short if has_place => SHORT_SLICE,
            Line::Short => Duration::ZERO,
            Line::Long => LONG_SLICE,
        };
        let is_behind = |entry: &Entry| line == Line::Short && entry.is_overdue();
        let losers = placed().filter(|&(_, entry, since)| {
            let has_had_more =
                entry.demand.group != next.demand.group && self.spent_by(next, line) <= self.spent_by(entry, line);
            let loses = match (is_behind(entry), is_behind(next)) {
                (true, false) => true,
                (false, true) => false,
                (true, true) => has_had_more && self.now - since >= LONG_SLICE,
                (false, false) => has_had_more && self.now - since >= slice,
            };
            loses && entry.demand.can_be_held && since < self.now
        });
        let ranked = losers.map(|(id, entry, _)| (is_behind(entry), self.spent_by(entry, line), id));
        ranked.reduce(|worst, other| if other > worst { other } else { worst }).map(|(.., id)| id)
    }
}

#[cfg(test)]
#[path = "lines_tests.rs"]
mod tests;
