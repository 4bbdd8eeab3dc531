//! Shares the query memory out, so that a sort or an aggregate spills or waits, and does not fail because others run.
//!
//! A request to DataFusion's pool succeeds or fails, and never waits. Refusing an operator that can spill makes it spill, and
//! refusing any other fails its query. So:
//!
//! - Operators that can spill get three quarters of their query's fair share. The rest is for merging what they have spilled.
//! - Small needs are met even from a full pool, up to a quarter over the limit, or further once a query has given rows.
//! - A query that is refused only because others hold memory is *crowded out*. It starts again when it has its
//!   [turn](Budget::wait_for_turn), and then all that it could have alone is kept for it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::common::resources_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use ringscan::internal::Size;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Tracked;

/// A query with less than this takes no share from the others.
const SHARING_BYTES_MIN: usize = 1 << 20;
/// What an aggregate needs to read its spills back, at most. It is within the formula's allowance for each core.
const REPLAY_BYTES_MAX: usize = 4 << 20;
/// How long a query whose turn it is waits for the others to make room. A paused one never would.
const ROOM_PATIENCE: Duration = Duration::from_secs(5);
const ROOM_POLL: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) bytes_max: usize,
    accounts: Mutex<HashMap<u64, Account>>,
    next_account: AtomicU64,
    turn: Arc<Semaphore>,
    /// A query has its tenant's turn before it waits for that one, so that tenants take turns.
    tenants_turns: Mutex<HashMap<String, Arc<Semaphore>>>,
}

pub(super) type Turn = [Option<OwnedSemaphorePermit>; 2];

#[derive(Debug, Default)]
struct Account {
    tenant: String,
    bytes: usize,
    /// The part of that which cannot be spilled.
    fixed_bytes: usize,
    spillers: usize,
    /// What is kept for it during its turn.
    claimed_bytes: usize,
    /// A refusal would fail its query.
    cannot_restart: bool,
}

/// What a query's rivals for one limit hold: all queries, or those of its tenant.
#[derive(Debug, Clone, Copy)]
struct Rivals {
    bytes_max: usize,
    bytes: usize,
    count: usize,
}

impl Budget {
    pub(crate) fn new(bytes_max: usize) -> Arc<Self> {
        let turn = Arc::new(Semaphore::new(1));
        Arc::new(Self {
            bytes_max,
            accounts: Mutex::default(),
            next_account: AtomicU64::new(0),
            turn,
            tenants_turns: Mutex::default(),
        })
    }

    /// The pool of one run of a query. With no query, it is for all that runs on the context directly.
    pub(crate) fn pool(self: &Arc<Self>, query: Option<&Arc<Tracked>>) -> Arc<QueryPool> {
        let id = self.next_account.fetch_add(1, Relaxed);
        let tenant = query.map_or("", |query| query.caller.tenant_name()).to_owned();
        self.accounts.lock().insert(id, Account { tenant, cannot_restart: query.is_none(), ..Account::default() });
        Arc::new(QueryPool {
            budget: Arc::clone(self),
            id,
            bytes_max: query.map_or(self.bytes_max, |query| query.memory_bytes_max),
            query: query.cloned(),
            is_crowded_out: false.into(),
        })
    }

    /// Whether `pool` draws on this budget. A `SET` of DataFusion's own limit puts another pool in its place.
    pub(crate) fn is_behind(self: &Arc<Self>, pool: &dyn MemoryPool) -> bool {
        pool.downcast_ref::<QueryPool>().is_some_and(|pool| Arc::ptr_eq(&pool.budget, self))
    }

    pub(super) async fn wait_for_turn(&self, tenant: &str) -> Turn {
        let own =
            Arc::clone(self.tenants_turns.lock().entry(tenant.into()).or_insert_with(|| Arc::new(Semaphore::new(1))));
        [own.acquire_owned().await.ok(), Arc::clone(&self.turn).acquire_owned().await.ok()]
    }
}

#[derive(Debug)]
pub(crate) struct QueryPool {
    budget: Arc<Budget>,
    id: u64,
    /// What the query could have alone.
    bytes_max: usize,
    query: Option<Arc<Tracked>>,
    is_crowded_out: AtomicBool,
}

impl QueryPool {
    /// Whether `error` is for want of memory that the query could have had alone.
    pub(super) fn has_crowded_out(&self, error: &DataFusionError) -> bool {
        matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) && self.is_crowded_out.load(Relaxed)
    }

    /// Keeps all that the query could have alone, and waits until the others have spilled, failed or finished.
    pub(super) async fn claim(&self) {
        self.change(|account| {
            if !account.cannot_restart {
                self.set_claim(account, self.bytes_max);
            }
        });
        let began = Instant::now();
        let has_room = || {
            let rivals = self.rivals(&self.budget.accounts.lock());
            rivals.iter().all(|rivals| rivals.bytes.saturating_add(self.bytes_max) <= with_overdraft(rivals.bytes_max))
        };
        while !has_room() && began.elapsed() < ROOM_PATIENCE {
            crate::threads::sleep(ROOM_POLL).await;
        }
    }

    /// The query cannot start again, as after its first row. That ends its turn.
    pub(super) fn note_no_restart(&self) {
        self.change(|account| {
            account.cannot_restart = true;
            self.set_claim(account, 0);
        });
    }

    fn set_claim(&self, account: &mut Account, bytes: usize) {
        account.claimed_bytes = bytes;
        if let Some(query) = &self.query {
            query.counts.has_turn.store(bytes > 0, Relaxed);
        }
    }

    /// The query has ended, so what it still holds crowds nobody out.
    pub(super) fn close(&self) {
        self.budget.accounts.lock().remove(&self.id);
    }

    fn change(&self, change: impl FnOnce(&mut Account)) {
        if let Some(account) = self.budget.accounts.lock().get_mut(&self.id) {
            change(account);
        }
    }

    fn add(&self, account: &mut Account, reservation: &MemoryReservation, bytes: isize) {
        account.bytes = account.bytes.saturating_add_signed(bytes);
        if !reservation.consumer().can_spill() {
            account.fixed_bytes = account.fixed_bytes.saturating_add_signed(bytes);
        }
        if let Some(query) = &self.query {
            // An earlier run of the query may still be giving its memory back.
            query.counts.reserved_bytes.fetch_add(bytes as u64, Relaxed);
            query.note_memory();
        }
    }

    fn rivals(&self, accounts: &HashMap<u64, Account>) -> [Rivals; 2] {
        let mut rivals =
            [self.budget.bytes_max, self.bytes_max].map(|bytes_max| Rivals { bytes_max, bytes: 0, count: 0 });
        let tenant = accounts.get(&self.id).map(|own| &own.tenant);
        for (_, other) in accounts.iter().filter(|(id, _)| **id != self.id) {
            let (bytes, limits) =
                (other.bytes.max(other.claimed_bytes), if Some(&other.tenant) == tenant { 2 } else { 1 });
            for rivals in &mut rivals[..limits] {
                rivals.bytes = rivals.bytes.saturating_add(bytes);
                rivals.count += usize::from(bytes >= SHARING_BYTES_MIN);
            }
        }
        rivals
    }

    /// Whether an operator may have `more` bytes, under one limit.
    fn allows(&self, own: &Account, rivals: Rivals, reservation: &MemoryReservation, more: usize) -> bool {
        let wanted = reservation.size().saturating_add(more);
        let own_bytes = own.bytes.saturating_add(more);
        let all_bytes = own_bytes.saturating_add(rivals.bytes);
        let spillers = own.spillers.max(1);
        if wanted <= self.bytes_max / 8 / spillers && all_bytes <= with_overdraft(rivals.bytes_max) {
            return true;
        }
        // As they give their rows, a sort's last merge and an aggregate that reads its spills back go on asking for a little.
        // That may be the only way to free the rest.
        let (cannot_restart, can_spill) = (own.cannot_restart, reservation.consumer().can_spill());
        let little = if can_spill { REPLAY_BYTES_MAX.min(self.bytes_max / 16) } else { self.bytes_max / 4 };
        if cannot_restart && self.query.is_some() && wanted <= little && own_bytes <= self.bytes_max {
            return true;
        }
        // An operator that holds nothing has nothing to spill.
        if can_spill && reservation.size() > 0 {
            let share = rivals.bytes_max / if cannot_restart { 1 } else { rivals.count + 1 };
            let allowance = share.saturating_sub(own.fixed_bytes) / 4 * 3 / spillers;
            return wanted <= allowance && all_bytes <= rivals.bytes_max;
        }
        own_bytes <= rivals.bytes_max
            && all_bytes <= if cannot_restart { with_overdraft(rivals.bytes_max) } else { rivals.bytes_max }
    }
}

fn with_overdraft(bytes: usize) -> usize {
    bytes.saturating_add(bytes / 4)
}

/// An exchange holds only a few batches, so it is no reason to give sorts and aggregates less.
fn is_spiller(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() && !consumer.name().starts_with("RepartitionExec")
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        "ringscan"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.change(|account| account.spillers += usize::from(is_spiller(consumer)));
        if let Some(query) = &self.query {
            query.counts.has_spillers.fetch_or(is_spiller(consumer), Relaxed);
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.change(|account| account.spillers -= usize::from(is_spiller(consumer)));
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.change(|account| self.add(account, reservation, bytes as isize));
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.change(|account| self.add(account, reservation, -(bytes as isize)));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut accounts = self.budget.accounts.lock();
        let rivals = self.rivals(&accounts);
        let Some(own) = accounts.get_mut(&self.id) else { return Ok(()) };
        let alone = Rivals { bytes_max: self.bytes_max, bytes: 0, count: 0 };
        let fits_alone = self.allows(own, alone, reservation, bytes);
        let fits = own.claimed_bytes > 0 || rivals.iter().all(|&rivals| self.allows(own, rivals, reservation, bytes));
        if fits_alone && fits {
            self.add(own, reservation, bytes as isize);
            return Ok(());
        }
        self.is_crowded_out.fetch_or(fits_alone, Relaxed);
        let [more, held, limit] = [bytes, own.bytes, self.bytes_max].map(|bytes| Size(bytes as u64));
        resources_err!(
            "{} needs {more} more, and the query has {held} of at most {limit}",
            reservation.consumer().name()
        )
    }

    fn reserved(&self) -> usize {
        self.budget.accounts.lock().values().map(|account| account.bytes).sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes_max)
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ringscan({})", Size(self.bytes_max as u64))
    }
}

impl Drop for QueryPool {
    fn drop(&mut self) {
        self.close();
    }
}
