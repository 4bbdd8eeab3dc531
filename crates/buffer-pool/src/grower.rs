//! The thread that faults memory in, so that no read has to wait for it.
//!
//! First touch can be slower than the disk, and takes a core from the queries. So while the pool is in
//! use and nothing suggests that a larger cache would be hit, the thread mostly sleeps.
//!
//! The same thread repairs what a fork does. While a child is alive, the kernel splits each transparent huge page
//! that the parent writes to, and direct reads into the pieces are several times slower.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{io, mem};

use crate::sync::{Condvar, Mutex};
use crate::{HUGE_PAGE_BYTES, Pool};

/// At a gentle pace, the thread rests this many times as long as it works.
const REST_PER_WORK: u32 = 31;

/// How soon memory is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// With a small part of one core while frames are being taken, and at full speed after that.
    Gentle,
    /// At full speed.
    Full,
}

/// Grows a pool in the background. Dropping it stops the thread.
#[derive(Debug)]
pub struct Grower {
    shared: Arc<Shared>,
    pool: Pool,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    orders: Mutex<Orders>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Orders {
    gentle_bytes: usize,
    full_bytes: usize,
    /// The address that a pass to restore huge pages has reached, while one is under way.
    restore_from: Option<usize>,
    stop: bool,
}

impl Grower {
    /// Starts the thread, which sleeps until memory is wanted.
    pub fn spawn(pool: Pool) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let (theirs, their_pool) = (Arc::clone(&shared), pool.clone());
        let thread = thread::Builder::new().name("ringscan-grow".into()).spawn(move || run(&their_pool, &theirs))?;
        Ok(Self { shared, pool, thread: Some(thread) })
    }

    /// Asks for `bytes` more than has been asked for so far, as far as the budget allows.
    pub fn want(&self, bytes: usize, pace: Pace) {
        let mut orders = self.shared.orders.lock();
        let asleep = orders.full_bytes == 0 && (pace == Pace::Full || orders.gentle_bytes == 0);
        match pace {
            Pace::Gentle => orders.gentle_bytes = orders.gentle_bytes.saturating_add(bytes),
            Pace::Full => {
                orders.gentle_bytes = orders.gentle_bytes.saturating_sub(bytes);
                orders.full_bytes = orders.full_bytes.saturating_add(bytes);
            }
        }
        if asleep {
            self.shared.changed.notify_one();
        }
    }

    /// Has the thread make whole again the huge pages that a fork has split. Call it whenever the pool is seen to
    /// have small pages. It does nothing in a process that has not forked.
    pub fn restore_huge_pages(&self) {
        if !self.pool.is_inherited() && self.pool.may_have_split_pages() {
            self.shared.orders.lock().restore_from.get_or_insert(0);
            self.shared.changed.notify_one();
        }
    }
}

impl Drop for Grower {
    fn drop(&mut self) {
        if self.pool.is_inherited() {
            // The thread stayed in the parent, perhaps with the lock held. Its handle may now name another thread.
            return mem::forget(self.thread.take());
        }
        self.shared.orders.lock().stop = true;
        self.shared.changed.notify_one();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn run(pool: &Pool, shared: &Shared) {
    let (mut frames_taken, mut last_use) = (0, Instant::now());
    loop {
        let mut orders = shared.orders.lock();
        while !orders.stop && orders.gentle_bytes == 0 && orders.full_bytes == 0 && orders.restore_from.is_none() {
            orders = shared.changed.wait(orders);
        }
        if orders.stop {
            return;
        }
        if let Some(from) = orders.restore_from.filter(|_| orders.full_bytes == 0) {
            drop(orders);
            let next = pool.restore_huge_page(from);
            shared.orders.lock().restore_from = next;
            continue;
        }
        let order = if orders.full_bytes > 0 { &mut orders.full_bytes } else { &mut orders.gentle_bytes };
        *order = order.saturating_sub(HUGE_PAGE_BYTES);
        drop(orders);

        let started = Instant::now();
        let grown = pool.grow(HUGE_PAGE_BYTES).unwrap_or(false);
        let rest = started.elapsed() * REST_PER_WORK;
        let taken = pool.stats().frames_taken;
        if mem::replace(&mut frames_taken, taken) != taken {
            last_use = Instant::now();
        }

        let mut orders = shared.orders.lock();
        if !grown {
            (orders.gentle_bytes, orders.full_bytes) = (0, 0);
        } else if !orders.stop && orders.full_bytes == 0 && last_use.elapsed().as_millis() < 100 {
            drop(shared.changed.wait_for(orders, rest));
        }
    }
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use super::*;

    #[test]
    fn grows_to_the_budget_and_no_further() {
        let pool = Pool::new(4 * HUGE_PAGE_BYTES, true);
        let grower = Grower::spawn(pool.clone()).unwrap();
        grower.want(usize::MAX, Pace::Gentle);
        while grower.shared.orders.lock().gentle_bytes > 0 {
            thread::yield_now();
        }
        assert_eq!(pool.stats().resident_bytes, 4 * HUGE_PAGE_BYTES);
    }
}
