//! One scan's morsels between being claimed and being consumed. This is a plain state machine, with no lock and no I/O.
//!
//! ```text
//!           ┌─▶ Cached ─────────────────────┐
//! claimed ──┤                               ├─▶ Collecting ─▶ consumed
//!           └─▶ Idle ─▶ Loading ─▶ Loaded ──┘       │
//!                ▲                                  │ evicted or reclaimed meanwhile
//!                └──────────────────────────────────┘
//! ```
//!
//! Consumers take whichever slot is ready, or only the first if the scan is ordered. So none owns work that it might
//! never come back for. With `n` consumers waiting, the first `n` slots that need a load are *wanted*. Their loads are
//! urgent, and their results cannot be reclaimed, which guarantees progress when memory is short. The other loads are
//! read-ahead.

use std::collections::VecDeque;

use super::read_ahead::LoadEnd;

/// Cached morsels cost no read-ahead, so this is what bounds the look ahead through them.
const SLOTS_MAX: usize = 256;

/// What scheduling has to know of a morsel.
pub(super) trait Work: Clone {
    /// What it counts for in the window of read-ahead. At least one.
    fn read_ahead_bytes(&self) -> u64;

    /// Morsels with the same lane are parts of one compressed batch, and load one after another.
    fn lane(&self) -> Option<usize>;
}

/// What [`Slots::advance`] asks of the world outside.
pub(super) trait Supply<M, L> {
    /// The next morsel that probably has to be read, and whether it is cached after all.
    fn claim(&mut self) -> Option<(M, bool)>;

    fn start(&mut self, slot: SlotId, morsel: &M, is_wanted: bool) -> L;

    /// A load that began as read-ahead now has a consumer waiting for it.
    fn want(&mut self, load: &L);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotId(u64);

/// `M` is a morsel, `L` a running load, which stops when it is dropped, and `R` a load's result.
pub(super) struct Slots<M, L, R> {
    slots: VecDeque<Slot<M, L, R>>,
    next_id: u64,
    is_ordered: bool,
}

struct Slot<M, L, R> {
    id: SlotId,
    morsel: M,
    stage: Stage<L, R>,
}

enum Stage<L, R> {
    Idle,
    /// In the cache when last looked at, and not pinned there.
    Cached,
    Loading {
        load: L,
        is_wanted: bool,
    },
    Loaded(R),
    /// A consumer is getting its chunks, outside the scan's lock, and will say at once whether it found them.
    Collecting,
}

impl<L, R> Stage<L, R> {
    fn is_ready(&self) -> bool {
        matches!(self, Self::Cached | Self::Loaded(_))
    }

    fn needs_load(&self) -> bool {
        matches!(self, Self::Idle | Self::Loading { .. })
    }

    fn is_wanted(&self) -> bool {
        matches!(self, Self::Loading { is_wanted: true, .. })
    }
}

/// A slot that a consumer has taken, and has to report on with [`Slots::collected`] or [`Slots::missed`].
pub(super) struct Taken<M, R> {
    pub(super) slot: SlotId,
    pub(super) morsel: M,
    /// `None` if its chunks are to be found in the cache.
    pub(super) loaded: Option<R>,
}

/// How a load ended.
pub(super) enum Finished<M, R> {
    /// The morsel, now with its true size, and the result.
    Loaded(M, R),
    /// The morsel is too large. These cover the same rows.
    Split(Vec<M>),
    /// No row passes the scan's filter.
    Skipped,
}

/// What one call of [`Slots::advance`] has to provide for, and may spend.
#[derive(Debug, Clone, Copy)]
pub(super) struct Demand {
    pub(super) consumers: usize,
    pub(super) waiting_consumers: usize,
    /// The window of read-ahead.
    pub(super) window_bytes: u64,
    /// This scan's share of all memory for read-ahead. A morsel that is larger is loaded only once it is wanted.
    pub(super) share_bytes: u64,
}

impl<M: Work, L, R> Slots<M, L, R> {
    pub(super) fn new(is_ordered: bool) -> Self {
        Self { slots: VecDeque::new(), next_id: 0, is_ordered }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn running_loads(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot.stage, Stage::Loading { .. })).count()
    }

    pub(super) fn has_ready(&self) -> bool {
        self.first_ready().is_some()
    }

    fn first_ready(&self) -> Option<usize> {
        let candidates = if self.is_ordered { 1 } else { usize::MAX };
        self.slots.iter().take(candidates).position(|slot| slot.stage.is_ready())
    }

    /// How many of the waiting consumers to wake now.
    ///
    /// If a slot is ready, one is woken. But that one may never poll again, so each consumer that is left asleep needs
    /// a wanted load whose end will bring this question up again. Those beyond the number of such loads are woken too.
    pub(super) fn consumers_to_wake(&self, waiting_consumers: usize) -> usize {
        if waiting_consumers == 0 || !self.has_ready() {
            return 0;
        }
        let wanted_loads = self.slots.iter().filter(|slot| slot.stage.is_wanted()).count();
        waiting_consumers.saturating_sub(wanted_loads).max(1)
    }

    pub(super) fn take_ready(&mut self) -> Option<Taken<M, R>> {
        let at = self.first_ready()?;
        let slot = &mut self.slots[at];
        let loaded = match std::mem::replace(&mut slot.stage, Stage::Collecting) {
            Stage::Loaded(loaded) => Some(loaded),
            _ => None,
        };
        Some(Taken { slot: slot.id, morsel: slot.morsel.clone(), loaded })
    }

    /// Takes a cached morsel that has had no slot so far. Only an unordered scan can do that.
    pub(super) fn take_cached(&mut self, morsel: M) -> Taken<M, R> {
        debug_assert!(!self.is_ordered);
        let slot = self.insert(self.slots.len(), morsel.clone(), Stage::Collecting);
        Taken { slot, morsel, loaded: None }
    }

    /// The consumer has the slot's chunks.
    pub(super) fn collected(&mut self, slot: SlotId) {
        if let Some(at) = self.position_of_collecting(slot) {
            self.slots.remove(at);
        }
    }

    /// The slot's chunks were gone, and have to be loaded.
    pub(super) fn missed(&mut self, slot: SlotId) {
        if let Some(at) = self.position_of_collecting(slot) {
            self.slots[at].stage = Stage::Idle;
        }
    }

    fn position_of_collecting(&self, id: SlotId) -> Option<usize> {
        let at = self.slots.iter().position(|slot| slot.id == id && matches!(slot.stage, Stage::Collecting));
        debug_assert!(at.is_some(), "a consumer reports on a slot that it has not taken");
        at
    }

    /// Records the end of a load. `None` if its slot has been dropped meanwhile.
    pub(super) fn finish(&mut self, id: SlotId, finished: Finished<M, R>) -> Option<LoadEnd> {
        let at = self.slots.iter().position(|slot| slot.id == id)?;
        let slot = self.slots.remove(at)?;
        debug_assert!(matches!(slot.stage, Stage::Loading { .. }), "a load ends that was never started");
        let end = LoadEnd {
            morsel_bytes: slot.morsel.read_ahead_bytes(),
            was_wanted: slot.stage.is_wanted(),
            was_skipped: matches!(finished, Finished::Skipped),
        };
        match finished {
            Finished::Loaded(morsel, loaded) => {
                self.insert(at, morsel, Stage::Loaded(loaded));
            }
            Finished::Split(parts) => {
                for (offset, part) in parts.into_iter().enumerate() {
                    self.insert(at + offset, part, Stage::Idle);
                }
            }
            Finished::Skipped => {}
        }
        Some(end)
    }

    /// Drops the slots that `keeps` refuses, and counts them. One that a consumer is collecting stays. So does one in a
    /// lane, because cancelling its load would lose the cursors of its batch.
    pub(super) fn retain(&mut self, keeps: impl Fn(&M) -> bool) -> usize {
        let before = self.slots.len();
        self.slots.retain(|slot| {
            keeps(&slot.morsel) || slot.morsel.lane().is_some() || matches!(slot.stage, Stage::Collecting)
        });
        before - self.slots.len()
    }

    /// Claims morsels and starts loads, in order, until each waiting consumer has a wanted load and the window is full.
    pub(super) fn advance(&mut self, demand: Demand, supply: &mut impl Supply<M, L>) {
        let mut room_bytes = demand.window_bytes.min(demand.share_bytes);
        let mut unserved_consumers = demand.waiting_consumers;
        let mut busy_lanes = Vec::new();
        for at in 0..SLOTS_MAX.max(2 * demand.consumers) {
            if room_bytes == 0 && unserved_consumers == 0 {
                return;
            }
            if at == self.slots.len() {
                let Some((morsel, is_cached)) = supply.claim() else { return };
                self.insert(at, morsel, if is_cached { Stage::Cached } else { Stage::Idle });
            }
            let slot = &mut self.slots[at];
            if matches!(slot.stage, Stage::Cached | Stage::Collecting) {
                continue;
            }
            let bytes = slot.morsel.read_ahead_bytes();
            let is_behind_its_lane = slot.stage.needs_load() && !enter_lane(&mut busy_lanes, slot.morsel.lane());
            let can_load = slot.stage.needs_load() && !is_behind_its_lane;
            if can_load && unserved_consumers > 0 {
                unserved_consumers -= 1;
                slot.load_for_consumer(supply);
                continue;
            }
            if can_load && matches!(slot.stage, Stage::Idle) && bytes <= demand.share_bytes {
                slot.stage = Stage::Loading { load: supply.start(slot.id, &slot.morsel, false), is_wanted: false };
            }
            room_bytes = room_bytes.saturating_sub(bytes);
            if is_behind_its_lane && room_bytes == 0 {
                // Looking further for the other consumers would claim the whole batch, and start nothing.
                return;
            }
        }
    }

    fn insert(&mut self, at: usize, morsel: M, stage: Stage<L, R>) -> SlotId {
        self.next_id += 1;
        let id = SlotId(self.next_id);
        self.slots.insert(at, Slot { id, morsel, stage });
        id
    }
}

impl<M, L, R> Slot<M, L, R> {
    fn load_for_consumer(&mut self, supply: &mut impl Supply<M, L>) {
        match &mut self.stage {
            Stage::Loading { is_wanted: true, .. } => {}
            Stage::Loading { load, is_wanted } => {
                *is_wanted = true;
                supply.want(load);
            }
            stage => *stage = Stage::Loading { load: supply.start(self.id, &self.morsel, true), is_wanted: true },
        }
    }
}

/// Marks a lane as busy, and tells whether it was free. A morsel with no lane is always free to load.
fn enter_lane(busy_lanes: &mut Vec<usize>, lane: Option<usize>) -> bool {
    let Some(lane) = lane else { return true };
    let was_free = !busy_lanes.contains(&lane);
    if was_free {
        busy_lanes.push(lane);
    }
    was_free
}
