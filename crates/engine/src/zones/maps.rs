//! The zones and Bloom filters that are known of one file, and the share of the budget that all files' zones may take.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use ringscan_buffer_pool::{Charge, Pool};

use super::bloom::Bloom;
use super::bounds::{RowAddress, Zone};
use super::format::{Blooms, Holds};
use crate::chunk::Identity;

/// Past this share of the budget nothing more is learnt or loaded.
const BUDGET_PARTS: usize = 8;

/// What the zone maps of one engine take. It is charged to the pool too.
pub(crate) struct ZoneBudget {
    pool: Pool,
    bytes: AtomicUsize,
    has_warned: AtomicBool,
}

impl ZoneBudget {
    pub(crate) fn new(pool: &Pool) -> Arc<Self> {
        Arc::new(Self { pool: pool.clone(), bytes: AtomicUsize::new(0), has_warned: AtomicBool::new(false) })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.bytes() < self.pool.budget_bytes() / BUDGET_PARTS
    }

    /// Bloom filters are large, so they stop at three quarters of the share, and leave the rest to zones.
    pub(super) fn has_room_for(&self, holds: Holds) -> bool {
        match holds {
            Holds::Zones => self.has_room(),
            Holds::Blooms => self.bytes() < self.pool.budget_bytes() / BUDGET_PARTS / 4 * 3,
        }
    }

    /// Says, once for the engine, that an index could not be used in full.
    pub(super) fn warn_full(&self) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                target: "ringscan::index",
                "zone maps fill their eighth of the memory budget, so parts of some indexes are not used and \
                 queries skip less; raise the budget (--memory)"
            );
        }
    }
}

#[derive(Default)]
pub(crate) struct ZoneMaps(Mutex<Maps>);

#[derive(Default)]
struct Maps {
    zones: HashMap<u32, ByRows<Zone>>,
    blooms: HashMap<u32, ByRows<Bloom>>,
    /// For a section, the version of the index file that has nothing more to give of it.
    index_seen: HashMap<(u32, Holds), Identity>,
    /// The version of the index file that has been warned about.
    index_warned: Option<Identity>,
    /// The charge for all these zones, and the engine's total that it is part of.
    charged: Option<(Charge, Arc<ZoneBudget>)>,
}

/// What is known of one field's rows, by start, each with its end. They may overlap.
type ByRows<T> = BTreeMap<RowAddress, (RowAddress, T)>;

/// Entries that together include all these rows, each with its own rows. `None` unless there are such.
fn covering<T>(known: &ByRows<T>, rows: Range<RowAddress>) -> Option<Vec<(Range<RowAddress>, &T)>> {
    let (mut found, mut reached) = (Vec::new(), rows.start);
    while found.is_empty() || reached < rows.end {
        let (&start, (end, entry)) = known.range(..=reached).next_back().filter(|(_, (end, _))| *end > reached)?;
        found.push((start..*end, entry));
        reached = *end;
    }
    Some(found)
}

fn merged(zones: &[(Range<RowAddress>, &Zone)]) -> Option<Zone> {
    let ((_, first), rest) = zones.split_first()?;
    let mut zone = Zone::clone(first);
    for (_, next) in rest {
        zone.merge(next);
    }
    Some(zone)
}

impl Drop for Maps {
    fn drop(&mut self) {
        if let Some((charge, budget)) = &self.charged {
            budget.bytes.fetch_sub(charge.bytes(), Relaxed);
        }
    }
}

impl ZoneMaps {
    /// A zone that includes all these rows, and perhaps others. `None` unless every one of them is known.
    pub(crate) fn cover(&self, field: u32, rows: Range<RowAddress>) -> Option<Zone> {
        merged(&covering(self.0.lock().zones.get(&field)?, rows)?)
    }

    /// The zone of just these rows, if known zones have each of them once, and no other.
    pub(crate) fn exactly(&self, field: u32, rows: Range<RowAddress>) -> Option<Zone> {
        let maps = self.0.lock();
        let zones = covering(maps.zones.get(&field)?, rows.clone())?;
        let are_end_to_end = zones.windows(2).all(|pair| pair[0].0.end == pair[1].0.start);
        merged(&zones).filter(|_| are_end_to_end && (zones[0].0.start..zones[zones.len() - 1].0.end) == rows)
    }

    /// Whether a zone starts or ends at this row.
    pub(crate) fn has_edge_at(&self, field: u32, row: RowAddress) -> bool {
        let maps = self.0.lock();
        let last = maps.zones.get(&field).and_then(|zones| zones.range(..=row).next_back());
        last.is_some_and(|(start, (end, _))| *start == row || *end == row)
    }

    /// Whether some of these rows may have a value with one of these hashes. They may unless Bloom filters say not.
    pub(crate) fn may_have(&self, field: u32, rows: Range<RowAddress>, hashes: &[u64]) -> bool {
        let maps = self.0.lock();
        let blooms = maps.blooms.get(&field).and_then(|blooms| covering(blooms, rows));
        blooms.is_none_or(|blooms| blooms.iter().any(|(_, bloom)| hashes.iter().any(|&hash| bloom.may_have(hash))))
    }

    /// Adds zones for as long as the budget has room for them, and tells whether it had room for all.
    pub(crate) fn add(
        &self,
        field: u32,
        zones: impl IntoIterator<Item = (Range<RowAddress>, Zone)>,
        budget: &Arc<ZoneBudget>,
    ) -> bool {
        let Maps { zones: known, charged, .. } = &mut *self.0.lock();
        insert(known.entry(field).or_default(), zones, (Holds::Zones, Zone::heap_bytes), charged, budget)
    }

    /// The same for Bloom filters.
    pub(super) fn add_blooms(&self, field: u32, blooms: Blooms, budget: &Arc<ZoneBudget>) -> bool {
        let Maps { blooms: known, charged, .. } = &mut *self.0.lock();
        insert(known.entry(field).or_default(), blooms, (Holds::Blooms, |bloom| bloom.bytes().len()), charged, budget)
    }

    pub(super) fn has_seen(&self, field: u32, holds: Holds, index: Identity) -> bool {
        self.0.lock().index_seen.get(&(field, holds)) == Some(&index)
    }

    pub(super) fn note_seen(&self, field: u32, holds: Holds, index: Identity) {
        self.0.lock().index_seen.insert((field, holds), index);
    }

    /// Returns whether this is the first warning about this version of the index file.
    pub(super) fn note_warned(&self, index: Identity) -> bool {
        self.0.lock().index_warned.replace(index) != Some(index)
    }
}

/// Adds entries and their charge for as long as there is room, and tells whether there was room for all.
fn insert<T>(
    known: &mut ByRows<T>,
    entries: impl IntoIterator<Item = (Range<RowAddress>, T)>,
    (holds, heap_bytes): (Holds, fn(&T) -> usize),
    charged: &mut Option<(Charge, Arc<ZoneBudget>)>,
    budget: &Arc<ZoneBudget>,
) -> bool {
    let (mut bytes, mut all_fit) = (charged.as_ref().map_or(0, |(charge, _)| charge.bytes()), true);
    for (rows, entry) in entries {
        if !budget.has_room_for(holds) {
            all_fit = false;
            break;
        }
        // A tree's nodes are about half full.
        let added = 2 * size_of::<(RowAddress, RowAddress, T)>() + heap_bytes(&entry);
        if known.insert(rows.start, (rows.end, entry)).is_none() {
            budget.bytes.fetch_add(added, Relaxed);
            bytes += added;
        }
    }
    *charged = Some((budget.pool.charge(bytes), Arc::clone(budget)));
    all_fit
}
