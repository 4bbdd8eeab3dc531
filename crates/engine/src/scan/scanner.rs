//! What all the scans of one engine share.

use std::sync::Arc;

use ringscan_buffer_pool::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::gauges::Gauges;
use crate::runtime::{Accounts, Timer, Workers};
use crate::store::ChunkStore;
use crate::zones::ZoneBudget;

pub(crate) struct Scanner {
    pub(crate) store: Arc<ChunkStore>,
    pub(crate) accounts: Accounts,
    pub(crate) zone_budget: Arc<ZoneBudget>,
    pub(crate) gauges: Arc<Gauges>,
    pub(super) timer: Arc<Timer>,
    /// Scans that have started and not ended, which share the memory for reading ahead.
    running_scans: Arc<AtomicUsize>,
}

/// Counts as a running scan for as long as it lives.
pub(super) struct Running(Arc<AtomicUsize>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Scanner {
    pub(crate) fn new(store: ChunkStore, timer: Arc<Timer>) -> Arc<Self> {
        let (store, running_scans) = (Arc::new(store), Arc::new(AtomicUsize::new(0)));
        let zone_budget = ZoneBudget::new(&store.memory().pool);
        let gauges = Gauges::new(&store, &zone_budget, &running_scans, &timer);
        Arc::new(Self { store, accounts: Accounts::default(), zone_budget, gauges, timer, running_scans })
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.store.io.workers
    }

    pub(crate) fn file_threads(&self) -> &Workers {
        &self.store.io.file_threads
    }

    /// Whether this process is a fork of the one that started the engine. Its locks may then be held for ever.
    pub(super) fn is_inherited(&self) -> bool {
        self.workers().check_process().is_err()
    }

    pub(super) fn start_running(&self) -> Running {
        self.running_scans.fetch_add(1, Relaxed);
        Running(Arc::clone(&self.running_scans))
    }

    /// The most that one scan may read ahead, beside the others that are running.
    pub(super) fn read_ahead_share_bytes(&self) -> u64 {
        self.store.memory().read_ahead_bytes_max() / self.running_scans.load(Relaxed).max(1) as u64
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        if self.is_inherited() {
            // Stopping the engine would take its locks and wait for its threads, which stayed in the parent.
            std::mem::forget(Arc::clone(&self.gauges));
        }
    }
}
