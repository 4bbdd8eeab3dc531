//! What to evict: LIRS, in a form where a hit only stores a timestamp.
//!
//! ```text
//! new ─▶ probation (FIFO, small) ─▶ evicted, and remembered as a ghost
//!            │ used again    ▲ coldest          │ read again
//!            ▼               │                  │
//!        protected (LRU) ◀──────────────────────┘
//! ```
//!
//! A chunk that comes back as a ghost is protected only if its previous use is more recent than the last
//! use of the coldest protected chunk. In a loop larger than the cache that never holds, so the protected
//! part stays put and keeps hitting. A one-off scan has no previous use, and passes through probation. A new
//! hot set qualifies on its second pass.
//!
//! While the cache is filling, chunks are protected with no second use. Those count as colder than any that
//! has had one. The protected order is lazy: a chunk is filed under the rank that it had when last looked
//! at, and moved when it turns up at the cold end with a higher one.
//!
//! Protected chunks are packed, coldest first, before anything is evicted. Those on probation are not: while there is
//! room to be won by packing, nothing leaves probation, so it overflows and new chunks are protected. After that, a
//! chunk that only passes through is not worth the work.
//!
//! Pinned entries cannot be evicted, and a query of many files pins the metadata of them all. Searches that passed over
//! those again and again would take quadratic time, so they are [set aside](SetAside) and looked at only now and then.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use ringscan_buffer_pool::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::set_aside::SetAside;
use crate::memory::Pressure;

/// Ghosts cover this many budgets' worth of evictions. A cache that is packed stands for several budgets itself.
const GHOST_BUDGETS: usize = 8;
/// A ghost costs about 50 bytes, so there is at most one for this much of the budget.
const BUDGET_BYTES_PER_GHOST: usize = 8 << 10;
/// How many pinned chunks one search of probation sends to its back. Read-ahead is pinned there only briefly, and is
/// best left in order. Any more than this are set aside.
const SKIPS_MAX: usize = 256;

/// Whether a chunk is proven, and its last use. The least is the coldest.
type Rank = (bool, u64);
/// Where a protected chunk is filed: under a rank, and a number that tells equal ranks apart.
type Place = (Rank, u64);

/// When an entry was used.
#[derive(Debug)]
pub(super) struct Recency {
    last: AtomicU64,
    /// A second scan has used it.
    proven: AtomicBool,
    scan: AtomicU64,
}

impl Recency {
    pub(super) fn new(now: u64, scan: u64) -> Self {
        Self { last: AtomicU64::new(now), proven: AtomicBool::new(false), scan: AtomicU64::new(scan) }
    }

    /// One scan uses a long chunk for several morsels. That is one use.
    pub(super) fn touch(&self, now: u64, scan: u64) {
        if self.scan.load(Relaxed) != scan {
            self.proven.store(true, Relaxed);
        }
        self.first_use(now, scan);
    }

    pub(super) fn first_use(&self, now: u64, scan: u64) {
        self.scan.store(scan, Relaxed);
        self.refresh(now);
    }

    pub(super) fn refresh(&self, now: u64) {
        self.last.store(now, Relaxed);
    }

    /// The same history, for an entry that takes this one's place.
    pub(super) fn duplicate(&self) -> Self {
        let (proven, last) = self.rank();
        Self {
            last: AtomicU64::new(last),
            proven: AtomicBool::new(proven),
            scan: AtomicU64::new(self.scan.load(Relaxed)),
        }
    }

    fn rank(&self) -> Rank {
        (self.proven.load(Relaxed), self.last.load(Relaxed))
    }
}

pub(super) trait Resident {
    /// Stands for the key among ghosts. A collision costs one wrong guess.
    fn fingerprint(&self) -> u64;
    fn bytes(&self) -> usize;
    fn recency(&self) -> &Recency;
    fn is_pinned(&self) -> bool;
    /// It was prefetched, and has not had its first use.
    fn is_awaiting_use(&self) -> bool;
    /// It is plain, and packing it has not been tried.
    fn is_packable(&self) -> bool;
}

#[derive(Clone, Copy)]
enum Class {
    Probation,
    Protected,
}

pub(super) struct Policy<T> {
    /// The bytes of an entry that is set aside still count in its class.
    set_aside: SetAside<(Class, T)>,
    probation: VecDeque<T>,
    probation_bytes: usize,
    protected: BTreeMap<Place, T>,
    /// The places of the protected chunks that are packable.
    packable: BTreeSet<Place>,
    protected_bytes: usize,
    filings: u64,
    /// The recent peak of unused and loading bytes together.
    working_peak_bytes: usize,
    /// The last use of evicted chunks.
    ghosts: HashMap<u64, u64>,
    ghost_order: VecDeque<(u64, u64, usize)>,
    ghost_bytes: usize,
}

impl<T> Default for Policy<T> {
    fn default() -> Self {
        Self {
            set_aside: SetAside::default(),
            probation: VecDeque::new(),
            probation_bytes: 0,
            protected: BTreeMap::new(),
            packable: BTreeSet::new(),
            protected_bytes: 0,
            filings: 0,
            working_peak_bytes: 0,
            ghosts: HashMap::default(),
            ghost_order: VecDeque::new(),
            ghost_bytes: 0,
        }
    }
}

impl<T: Resident> Policy<T> {
    pub(super) fn bytes(&self) -> usize {
        self.probation_bytes + self.protected_bytes
    }

    pub(super) fn remembers(&self, fingerprint: u64) -> bool {
        self.ghosts.contains_key(&fingerprint)
    }

    pub(super) fn admit(&mut self, item: T, needed: bool, pressure: Pressure) {
        self.set_aside.note_admitted(item.bytes());
        let previous_use = self.ghosts.remove(&item.fingerprint());
        let proven = needed || previous_use.is_some_and(|time| self.yields_to(time));
        item.recency().proven.store(proven, Relaxed);
        // Probation overflows only while the cache is filling. What comes then is the loop's fixed part.
        let working_bytes = pressure.unused_bytes + pressure.loading_bytes;
        self.working_peak_bytes = working_bytes.max(self.working_peak_bytes.saturating_sub(item.bytes() / 16));
        if proven || self.probation_bytes + pressure.loading_bytes > self.working_peak_bytes + self.bytes() / 16 {
            self.protect(item);
        } else {
            self.put_on_probation(item);
        }
    }

    pub(super) fn evict(&mut self, pressure: Pressure, now: u64) -> Option<T> {
        if self.set_aside.is_due(pressure.budget_bytes) {
            self.recall_unpinned(now);
        }
        let victim =
            if pressure.spare_only { self.take_oldest(true) } else { self.take_any(pressure.unused_bytes, now) };
        match &victim {
            Some(victim) => self.add_ghost(victim, pressure.budget_bytes),
            None => self.set_aside.note_failed_search(),
        }
        victim
    }

    /// Takes out the coldest chunk that is worth packing. Give it, or its packed form, to [`protect`](Self::protect).
    pub(super) fn take_packable(&mut self, budget_bytes: usize, now: u64) -> Option<T> {
        if self.packable.is_empty() && self.set_aside.has_packable() && self.set_aside.is_due(budget_bytes) {
            self.recall_unpinned(now);
        }
        loop {
            let place = self.packable.pop_first()?;
            let item = self.protected.get(&place)?;
            if item.recency().rank() > place.0 {
                self.refile(place);
                continue;
            }
            if item.is_awaiting_use() {
                // Its first use raises its rank, and it is packable again when it is next filed.
                continue;
            }
            let item = self.protected.remove(&place)?;
            if !item.is_pinned() {
                self.protected_bytes -= item.bytes();
                return Some(item);
            }
            self.set_aside(Class::Protected, item, now);
        }
    }

    pub(super) fn remove_where(&mut self, matches: impl Fn(&T) -> bool) -> Vec<T> {
        for (class, item) in self.set_aside.take_all() {
            self.put_back(class, item);
        }
        let mut removed: Vec<T> =
            self.protected.extract_if(.., |_, item| matches(item)).map(|(_, item)| item).collect();
        self.protected_bytes -= removed.iter().map(T::bytes).sum::<usize>();
        self.packable.retain(|place| self.protected.contains_key(place));
        self.probation_bytes = 0;
        for item in std::mem::take(&mut self.probation) {
            if matches(&item) { removed.push(item) } else { self.put_on_probation(item) }
        }
        removed
    }

    /// Demotes protected chunks until probation has its share, and then takes the best victim of either class.
    fn take_any(&mut self, unused_bytes: usize, now: u64) -> Option<T> {
        while self.probation_bytes < unused_bytes + self.bytes() / 32
            && let Some(item) = self.take_coldest(now)
        {
            self.put_on_probation(item);
        }
        self.take_oldest(false).or_else(|| self.take_coldest(now))
    }

    /// The oldest chunk on probation that may go. Those that have had a second use are protected on the way.
    fn take_oldest(&mut self, spare_only: bool) -> Option<T> {
        let mut skips = 0;
        while skips < self.probation.len() {
            let item = self.probation.pop_front()?;
            if item.recency().proven.load(Relaxed) {
                self.probation_bytes -= item.bytes();
                self.protect(item);
                continue;
            }
            let must_stay = item.is_pinned() || (spare_only && item.is_awaiting_use());
            if !must_stay {
                self.probation_bytes -= item.bytes();
                return Some(item);
            }
            if skips < SKIPS_MAX {
                self.probation.push_back(item);
                skips += 1;
            } else if spare_only {
                self.probation.push_back(item);
                break;
            } else {
                self.set_aside.push(item.bytes(), false, (Class::Probation, item));
            }
        }
        None
    }

    /// The coldest protected chunk that is not pinned. It loses its proof, as it is about to be demoted or evicted.
    fn take_coldest(&mut self, now: u64) -> Option<T> {
        loop {
            let place = self.coldest(false)?;
            let item = self.unfile(place)?;
            if !item.is_pinned() {
                self.protected_bytes -= item.bytes();
                item.recency().proven.store(false, Relaxed);
                return Some(item);
            }
            self.set_aside(Class::Protected, item, now);
        }
    }

    /// For an entry that is pinned, and so counts as recent.
    fn set_aside(&mut self, class: Class, item: T, now: u64) {
        item.recency().refresh(now);
        self.set_aside.push(item.bytes(), item.is_packable(), (class, item));
    }

    /// Brings back the entries that were set aside and are no longer pinned.
    pub(super) fn recall_unpinned(&mut self, now: u64) {
        for (class, item) in self.set_aside.take_all() {
            if item.is_pinned() {
                self.set_aside(class, item, now);
            } else {
                self.put_back(class, item);
            }
        }
    }

    fn put_back(&mut self, class: Class, item: T) {
        match class {
            Class::Probation => self.probation.push_front(item),
            Class::Protected => {
                self.protected_bytes -= item.bytes();
                self.protect(item);
            }
        }
    }

    /// Whether some protected chunk was last used before `time`. It is then the next to be demoted.
    fn yields_to(&mut self, time: u64) -> bool {
        if self.coldest(false).is_none_or(|((_, last), _)| last < time) {
            return true;
        }
        // A few recent chunks that are not proven yet must not shield a proven set that has gone stale.
        let Some(stale) = self.coldest(true).filter(|((_, last), _)| *last < time) else { return false };
        self.protected[&stale].recency().proven.store(false, Relaxed);
        self.refile(stale);
        true
    }

    /// The place of the coldest protected chunk, or of the coldest proven one.
    fn coldest(&mut self, proven: bool) -> Option<Place> {
        loop {
            let (&place, item) = self.protected.range(((proven, 0), 0)..).next()?;
            if item.recency().rank() <= place.0 {
                return Some(place);
            }
            self.refile(place);
        }
    }

    /// Takes a chunk out of the protected order. Its bytes still count there.
    fn unfile(&mut self, place: Place) -> Option<T> {
        self.packable.remove(&place);
        self.protected.remove(&place)
    }

    fn refile(&mut self, place: Place) {
        if let Some(item) = self.unfile(place) {
            self.protected_bytes -= item.bytes();
            self.protect(item);
        }
    }

    pub(super) fn protect(&mut self, item: T) {
        self.filings += 1;
        self.protected_bytes += item.bytes();
        let place = (item.recency().rank(), self.filings);
        if item.is_packable() {
            self.packable.insert(place);
        }
        self.protected.insert(place, item);
    }

    fn put_on_probation(&mut self, item: T) {
        self.probation_bytes += item.bytes();
        self.probation.push_back(item);
    }

    fn add_ghost(&mut self, item: &T, budget_bytes: usize) {
        let last = item.recency().last.load(Relaxed);
        self.ghosts.insert(item.fingerprint(), last);
        self.ghost_order.push_back((item.fingerprint(), last, item.bytes()));
        self.ghost_bytes += item.bytes();
        while (self.ghost_bytes > budget_bytes * GHOST_BUDGETS
            || self.ghost_order.len() > budget_bytes / BUDGET_BYTES_PER_GHOST)
            && let Some((fingerprint, last, bytes)) = self.ghost_order.pop_front()
        {
            self.ghost_bytes -= bytes;
            if self.ghosts.get(&fingerprint) == Some(&last) {
                self.ghosts.remove(&fingerprint);
            }
        }
    }
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;

    const PRESSURE: Pressure = Pressure { budget_bytes: 100, unused_bytes: 0, loading_bytes: 0, spare_only: false };

    /// What a test knows of a group of entries.
    #[derive(Default)]
    struct Group {
        is_pinned: Cell<bool>,
        is_awaiting_use: bool,
        is_packable: bool,
        /// How often the policy has asked whether one of them is pinned.
        checks: Cell<usize>,
    }

    struct Item(Recency, Rc<Group>);

    impl Resident for Item {
        fn fingerprint(&self) -> u64 {
            0
        }

        fn bytes(&self) -> usize {
            1
        }

        fn recency(&self) -> &Recency {
            &self.0
        }

        fn is_pinned(&self) -> bool {
            self.1.checks.update(|checks| checks + 1);
            self.1.is_pinned.get()
        }

        fn is_awaiting_use(&self) -> bool {
            self.1.is_awaiting_use
        }

        fn is_packable(&self) -> bool {
            self.1.is_packable
        }
    }

    fn pinned() -> Rc<Group> {
        Rc::new(Group { is_pinned: true.into(), ..Group::default() })
    }

    fn item(group: &Rc<Group>) -> Item {
        Item(Recency::new(1, 1), Rc::clone(group))
    }

    /// With nothing to evict, the pool would grow past its budget.
    #[test]
    fn pinned_chunks_that_are_not_proven_hide_no_proven_one() {
        let (mut policy, idle, pinned) = (Policy::default(), item(&Rc::default()), pinned());
        idle.0.touch(2, 2);
        policy.protect(idle);
        (0..3000).for_each(|_| policy.protect(item(&pinned)));
        assert_eq!([4, 5].map(|now| policy.evict(PRESSURE, now).map(|item| item.is_pinned())), [Some(false), None]);
    }

    /// A query pins each file's metadata as it goes, and each of its allocations then looks for something to evict.
    #[test]
    fn pinned_entries_that_outgrow_the_budget_cost_linear_time_and_go_once_they_are_released() {
        for (files, is_needed) in [(2000, true), (20_000, true), (20_000, false)] {
            let (mut policy, metadata) = (Policy::default(), pinned());
            for now in 0..files {
                policy.admit(item(&metadata), is_needed, PRESSURE);
                policy.admit(item(&Rc::default()), false, PRESSURE);
                assert!(policy.evict(PRESSURE, now).is_some_and(|victim| !Rc::ptr_eq(&victim.1, &metadata)));
                assert!(policy.evict(PRESSURE, now).is_none());
            }
            let checks_per_file = metadata.checks.get() / files as usize;
            assert!(checks_per_file <= if is_needed { 150 } else { 1000 }, "{checks_per_file} for each of {files}");
            metadata.is_pinned.set(false);
            let failures = (0..2 * files).filter(|&now| policy.bytes() > 0 && policy.evict(PRESSURE, now).is_none());
            assert!(failures.count() <= files as usize / 50);
            assert_eq!(policy.bytes(), 0);
        }
    }

    #[test]
    fn chunks_are_packed_coldest_first_and_a_pinned_one_once_it_is_released() {
        let packable =
            |is_pinned: bool| Rc::new(Group { is_packable: true, is_pinned: is_pinned.into(), ..Group::default() });
        let (mut policy, groups) = (Policy::default(), [packable(true), packable(false), packable(false)]);
        let items = groups.each_ref().map(item);
        items[1].0.touch(2, 2);
        policy.protect(item(&Rc::default()));
        policy.put_on_probation(item(&packable(false)));
        for item in items {
            policy.protect(item);
        }
        let mut next = || {
            let item = policy.take_packable(100, 3)?;
            groups.iter().position(|group| Rc::ptr_eq(group, &item.1)).or(Some(usize::MAX))
        };
        assert_eq!([next(), next(), next()], [Some(2), Some(1), None]);
        groups[0].is_pinned.set(false);
        assert_eq!([next(), next()], [Some(0), None]);
        assert_eq!(policy.bytes(), 2);
    }

    #[test]
    fn a_prefetched_chunk_is_not_spare_but_can_be_evicted() {
        let mut policy = Policy::default();
        policy.put_on_probation(item(&Rc::new(Group { is_awaiting_use: true, ..Group::default() })));
        policy.put_on_probation(item(&Rc::default()));
        let mut evict =
            |spare_only| policy.evict(Pressure { spare_only, ..PRESSURE }, 2).map(|item| item.is_awaiting_use());
        assert_eq!([evict(true), evict(true), evict(false)], [Some(false), None, Some(true)]);
    }
}
