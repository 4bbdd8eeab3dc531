//! How the unordered scans of one file learn what the others have just put in the cache.
//!
//! A scan that takes those rows at once joins the others: every read then serves them all, wherever in the files each
//! of them is.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use ringscan_buffer_pool::sync::Mutex;

/// Older notices than this are of chunks that have probably been evicted.
const NOTICES_MAX: usize = 4096;

/// A scan's own number for a file, a batch of that file, and a row of that batch.
pub(crate) type ScanPosition = (usize, u32, u64);

/// The rows that other scans have loaded, oldest first, for one scan to pick up.
pub(crate) struct RecentlyLoaded {
    scan: u64,
    notices: Mutex<VecDeque<Range<ScanPosition>>>,
}

impl RecentlyLoaded {
    pub(crate) fn new(scan: u64) -> Arc<Self> {
        Arc::new(Self { scan, notices: Mutex::default() })
    }

    pub(crate) fn pop(&self) -> Option<Range<ScanPosition>> {
        self.notices.lock().pop_front()
    }

    fn push(&self, rows: Range<ScanPosition>) {
        let mut notices = self.notices.lock();
        if notices.len() == NOTICES_MAX {
            notices.pop_front();
        }
        notices.push_back(rows);
    }
}

/// The unordered scans of one file, each with its own number for that file.
#[derive(Default)]
pub(crate) struct SharedScans(Mutex<Vec<(Weak<RecentlyLoaded>, usize)>>);

impl SharedScans {
    pub(crate) fn subscribe(&self, recently_loaded: &Arc<RecentlyLoaded>, file: usize) {
        let mut scans = self.0.lock();
        scans.retain(|(scan, _)| scan.strong_count() > 0);
        scans.push((Arc::downgrade(recently_loaded), file));
    }

    /// Tells every scan but `loaded_by` that these rows have just been cached.
    pub(crate) fn notify(&self, loaded_by: u64, batch: u32, rows: &Range<u64>) {
        for (scan, file) in self.0.lock().iter() {
            if let Some(recently_loaded) = scan.upgrade()
                && recently_loaded.scan != loaded_by
            {
                recently_loaded.push((*file, batch, rows.start)..(*file, batch, rows.end));
            }
        }
    }
}
