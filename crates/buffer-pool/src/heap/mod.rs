//! Counts the heap that each query holds, whether or not its operators account for it.
//!
//! A thread that works for a query [enters](HeapAccount::enter) the query's account. The allocator gives each block that
//! account's tag, so the block is taken off the right account on whichever thread it is freed.

mod allocator;
mod overflow;

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize, Ordering::Relaxed};

pub use self::allocator::MeteredAllocator;
pub use self::overflow::release_overflow_pages;

/// A tag has the number of a slot in its low bits, and above them the count of the slot's uses. Zero is no account.
type Tag = u32;

const SLOT_COUNT: Tag = 1 << 12;
/// A thread adds to its account in steps of this size, so that threads seldom write to the same counter.
const STEP_BYTES: isize = 256 << 10;

#[repr(align(64))]
struct Slot {
    is_taken: AtomicBool,
    tag: AtomicU32,
    bytes: AtomicIsize,
    bytes_max: AtomicUsize,
    has_overflowed: AtomicBool,
}

static SLOTS: [Slot; SLOT_COUNT as usize] = [const {
    Slot {
        is_taken: AtomicBool::new(false),
        tag: AtomicU32::new(0),
        bytes: AtomicIsize::new(0),
        bytes_max: AtomicUsize::new(0),
        has_overflowed: AtomicBool::new(false),
    }
}; SLOT_COUNT as usize];

/// A program may set this. It is called at each look at the memory, with whether that is tight. If so, the program's allocator
/// should give the kernel what it keeps for later.
pub static TRIM: OnceLock<fn(bool)> = OnceLock::new();

/// While this is set, a large block's pages go back to the kernel as it is freed. An allocator would keep them for the thread
/// that had them, which comes to some 10 MiB for each thread.
pub static IS_TIGHT: AtomicBool = AtomicBool::new(false);

thread_local! {
    // The allocator reads these, so they must have no destructor.
    static CURRENT: Cell<Tag> = const { Cell::new(0) };
    static UNREPORTED_BYTES: Cell<isize> = const { Cell::new(0) };
}

/// `None` if the tag is zero, or its slot has gone to another account.
fn slot_of(tag: Tag) -> Option<&'static Slot> {
    Some(&SLOTS[(tag % SLOT_COUNT) as usize]).filter(|slot| tag != 0 && slot.tag.load(Relaxed) == tag)
}

fn report(tag: Tag, bytes: isize) {
    if let Some(slot) = slot_of(tag) {
        slot.bytes.fetch_add(bytes, Relaxed);
    }
}

#[inline]
fn count(tag: Tag, bytes: isize) {
    if tag == 0 {
        return;
    }
    if tag != CURRENT.get() {
        return report(tag, bytes);
    }
    let unreported = UNREPORTED_BYTES.get().wrapping_add(bytes);
    if unreported.unsigned_abs() < STEP_BYTES as usize {
        UNREPORTED_BYTES.set(unreported);
    } else {
        UNREPORTED_BYTES.set(0);
        report(tag, unreported);
    }
}

/// Returns the tag that the thread had.
fn switch_to(tag: Tag) -> Tag {
    report(CURRENT.get(), UNREPORTED_BYTES.replace(0));
    CURRENT.replace(tag)
}

/// The heap of one query. It stays at zero unless the program's allocator is a [`MeteredAllocator`].
#[derive(Debug)]
pub struct HeapAccount(Tag);

impl HeapAccount {
    /// Opens an account that [overflows](Self::has_overflowed) past `bytes_max`. With over 4,095 open, it counts nothing.
    pub fn open(bytes_max: usize) -> Self {
        overflow::prepare();
        let is_won = |&at: &Tag| {
            let is_taken = &SLOTS[at as usize].is_taken;
            !is_taken.load(Relaxed) && !is_taken.swap(true, Relaxed)
        };
        let Some(at) = (1..SLOT_COUNT).find(is_won) else { return Self(0) };
        let slot = &SLOTS[at as usize];
        let tag = slot.tag.load(Relaxed).wrapping_add(SLOT_COUNT) | at;
        slot.tag.store(tag, Relaxed);
        slot.bytes.store(0, Relaxed);
        slot.bytes_max.store(bytes_max, Relaxed);
        slot.has_overflowed.store(false, Relaxed);
        Self(tag)
    }

    /// Charges what this thread allocates to the account, until the guard is dropped.
    pub fn enter(&self) -> EnteredAccount {
        EnteredAccount { outer: switch_to(self.0), _on_one_thread: PhantomData }
    }

    /// The same for good, or until another account takes the thread.
    pub fn take_thread(&self) {
        switch_to(self.0);
    }

    /// What has been allocated and not freed.
    pub fn bytes(&self) -> usize {
        slot_of(self.0).map_or(0, Slot::bytes)
    }

    /// Whether the account holds more than its limit, or has asked for a block that would take it past that.
    pub fn has_overflowed(&self) -> bool {
        slot_of(self.0).is_some_and(|slot| slot.has_overflowed.load(Relaxed) || slot.is_too_full_for(0))
    }
}

impl Slot {
    fn bytes(&self) -> usize {
        self.bytes.load(Relaxed).max(0) as usize
    }

    fn is_too_full_for(&self, more_bytes: usize) -> bool {
        self.bytes().saturating_add(more_bytes) > self.bytes_max.load(Relaxed)
    }
}

impl Drop for HeapAccount {
    fn drop(&mut self) {
        if let Some(slot) = slot_of(self.0) {
            slot.is_taken.store(false, Relaxed);
        }
    }
}

/// See [`HeapAccount::enter`].
#[derive(Debug)]
#[must_use]
pub struct EnteredAccount {
    outer: Tag,
    _on_one_thread: PhantomData<*const ()>,
}

impl Drop for EnteredAccount {
    fn drop(&mut self) {
        switch_to(self.outer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: MeteredAllocator<std::alloc::System> = MeteredAllocator::new(std::alloc::System);

    const MIB: usize = 1 << 20;

    fn on<T>(account: &HeapAccount, work: impl FnOnce() -> T) -> T {
        let _entered = account.enter();
        work()
    }

    #[test]
    fn a_block_is_taken_off_the_account_that_allocated_it_wherever_it_is_freed() {
        let (one, other) = (HeapAccount::open(usize::MAX), HeapAccount::open(usize::MAX));
        let (mut large, small) = on(&one, || (vec![7_u8; MIB], Vec::from_iter((0..1000_u64).map(Box::new))));
        assert_eq!((one.bytes(), other.bytes()), (MIB + 16_000, 0));
        on(&other, || large.reserve_exact(MIB));
        assert_eq!((one.bytes(), other.bytes()), (16_000, 2 * MIB));
        assert!(large.iter().all(|&byte| byte == 7));
        std::thread::spawn(move || drop((large, small))).join().unwrap();
        assert_eq!((one.bytes(), other.bytes()), (0, 0));
    }

    #[test]
    fn a_block_that_outlives_its_account_is_charged_to_no_later_one() {
        let left = on(&HeapAccount::open(usize::MAX), || vec![0_u8; MIB]);
        let later = HeapAccount::open(usize::MAX);
        let _own = on(&later, || vec![0_u8; MIB]);
        drop(left);
        assert_eq!(later.bytes(), MIB);
    }

    #[test]
    fn giving_pages_back_spares_the_blocks_beside_them() {
        IS_TIGHT.store(true, Relaxed);
        let mut blocks: Vec<_> = (0..40).map(|at| vec![7_u8; 66_000 + at * 100]).collect();
        blocks.retain(|block| block.len() % 200 == 0);
        blocks.iter_mut().step_by(2).for_each(|block| block.resize(100_000, 7));
        assert!(blocks.iter().flatten().all(|&byte| byte == 7));
    }

    #[test]
    fn a_block_past_the_limit_works_but_is_in_a_file() {
        let account = HeapAccount::open(20 * MIB);
        let mut block = on(&account, || vec![1_u8; 16 * MIB]);
        assert!(!account.has_overflowed());
        on(&account, || block.resize(64 * MIB, 2));
        assert!(release_overflow_pages());
        let start = format!("{:x}-", block.as_ptr().addr());
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(maps.lines().any(|line| line.starts_with(&start) && line.contains("rw-s")));
        assert_eq!((block[16 * MIB - 1], block[16 * MIB], block[64 * MIB - 1]), (1, 2, 2));
        block.truncate(3);
        block.shrink_to_fit();
        assert!(block == [1, 1, 1] && account.has_overflowed() && account.bytes() == 0);
    }
}
