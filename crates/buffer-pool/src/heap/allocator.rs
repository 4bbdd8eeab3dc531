//! The allocator that keeps the accounts. A small block has its account's tag behind it, and a large one in a table.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{CURRENT, IS_TIGHT, Tag, count, overflow, slot_of};

/// Smaller blocks are always given. The query sees at its next checkpoint whether they have passed its limit.
/// Arrow builds a column of string views in blocks of 2 MiB, with no checkpoint between them.
const CHECKED_BYTES_MIN: usize = 1 << 20;
/// Large blocks are often a power of two in size. Room for a tag would take them to the next size class, a quarter larger.
const LARGE_SHIFT: u32 = 16;
const LARGE_BYTES_MIN: usize = 1 << LARGE_SHIFT;

/// The tags of large blocks, each beside the block's address over [`LARGE_BYTES_MIN`]. Two blocks can want the same entry only
/// if they are 64 GiB apart, and the later one is then not counted.
static LARGE_TAGS: [AtomicU64; 1 << 20] = [const { AtomicU64::new(0) }; 1 << 20];

/// Wraps a program's allocator, so that an isolated session can see all the heap that each query holds.
///
/// Without it, a session knows only what DataFusion's operators account for. It costs a few bytes for each allocation.
#[derive(Debug)]
pub struct MeteredAllocator<A>(A);

impl<A> MeteredAllocator<A> {
    /// `inner` provides the memory.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

/// The layout to ask for. A size that was a multiple of the alignment stays one, which allocators prefer.
#[inline]
fn with_tag(layout: Layout) -> Option<Layout> {
    let room = if layout.size() < LARGE_BYTES_MIN { layout.align().max(size_of::<Tag>()) } else { 0 };
    Layout::from_size_align(layout.size() + room, layout.align()).ok()
}

/// A large block's entry, and the half of it that tells whose it is.
fn entry_of(block: *mut u8) -> (&'static AtomicU64, u64) {
    let place = block.addr() >> LARGE_SHIFT;
    (&LARGE_TAGS[place % LARGE_TAGS.len()], (place as u64) << Tag::BITS)
}

/// Whether growing by `more_bytes` takes this thread's account past its limit. If so, the account is marked.
#[inline]
fn overflows(more_bytes: usize) -> bool {
    if more_bytes < CHECKED_BYTES_MIN {
        return false;
    }
    let Some(slot) = slot_of(CURRENT.get()).filter(|slot| slot.is_too_full_for(more_bytes)) else { return false };
    slot.has_overflowed.store(true, Relaxed);
    true
}

/// Tags a block, and counts it.
///
/// # Safety
///
/// `block` is null, or was allocated [`with_tag`] for `bytes`.
#[inline]
unsafe fn charge(block: *mut u8, bytes: usize, tag: Tag) -> *mut u8 {
    if block.is_null() {
        return block;
    }
    if bytes < LARGE_BYTES_MIN {
        // SAFETY: the caller promises the room.
        unsafe { block.add(bytes).cast::<Tag>().write_unaligned(tag) };
    } else {
        let (entry, owner) = entry_of(block);
        if tag == 0 || entry.compare_exchange(0, owner | u64::from(tag), Relaxed, Relaxed).is_err() {
            return block;
        }
    }
    count(tag, bytes as isize);
    block
}

/// Takes a block off its account, and returns the tag that it had.
///
/// # Safety
///
/// `block` has been [charged](charge) with these `bytes`, and has not been freed.
#[inline]
unsafe fn discharge(block: *mut u8, bytes: usize) -> Tag {
    let tag = if bytes < LARGE_BYTES_MIN {
        // SAFETY: the tag was written there, beyond the bytes that the block's owner may write.
        unsafe { block.add(bytes).cast::<Tag>().read_unaligned() }
    } else {
        let (entry, owner) = entry_of(block);
        let known = entry.load(Relaxed);
        if known != 0 && known >> Tag::BITS == owner >> Tag::BITS { entry.swap(0, Relaxed) as Tag } else { 0 }
    };
    count(tag, -(bytes as isize));
    tag
}

/// `from_heap` must give null, or a block of the layout that it is given.
#[inline]
fn allocate(layout: Layout, from_heap: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let Some(tagged) = with_tag(layout) else { return ptr::null_mut() };
    let in_file = if overflows(layout.size()) { overflow::map(tagged) } else { None };
    // SAFETY: either way the block has the tagged layout.
    unsafe { charge(in_file.unwrap_or_else(|| from_heap(tagged)), layout.size(), CURRENT.get()) }
}

#[inline]
fn is_in_file(block: *mut u8, bytes: usize) -> bool {
    bytes >= CHECKED_BYTES_MIN && overflow::is_mapped(block)
}

#[inline]
fn is_given_back(bytes: usize) -> bool {
    bytes >= LARGE_BYTES_MIN && IS_TIGHT.load(Relaxed)
}

/// Gives the kernel the pages that lie wholly inside a block.
///
/// # Safety
///
/// The caller owns `bytes` at `block`, and has no more use for what is in them.
unsafe fn discard_pages(block: *mut u8, bytes: usize) {
    // SAFETY: the first call takes no pointers. The range lies inside the block, and reads as zeros afterwards.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE).max(1) as usize;
        let skipped = block.addr().next_multiple_of(page) - block.addr();
        let len = bytes.saturating_sub(skipped) / page * page;
        libc::madvise(block.wrapping_add(skipped).cast(), len, libc::MADV_DONTNEED);
    }
}

// SAFETY: every block comes from the inner allocator or from a fresh mapping, with the alignment that was asked for and
// at least the size, and goes back to where it came from with the same layout. Nothing here allocates or unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for MeteredAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is no smaller than the caller's, which is not empty.
        allocate(layout, |tagged| unsafe { self.0.alloc(tagged) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise. A block in a new file is zero too.
        allocate(layout, |tagged| unsafe { self.0.alloc_zeroed(tagged) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(tagged) = with_tag(layout) else { return };
        // SAFETY: the caller got the block from us with this layout, and it goes back to where we got it.
        unsafe {
            discharge(block, layout.size());
            if is_in_file(block, layout.size()) {
                overflow::unmap(block, tagged.size())
            } else {
                if is_given_back(layout.size()) {
                    discard_pages(block, layout.size());
                }
                self.0.dealloc(block, tagged)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        let Ok(new_layout) = Layout::from_size_align(bytes, layout.align()) else { return ptr::null_mut() };
        let (Some(tagged), Some(new_tagged)) = (with_tag(layout), with_tag(new_layout)) else { return ptr::null_mut() };
        // SAFETY: the caller got the block from us with `layout`, and keeps it if there is no new one. A new block does not
        // overlap it, and both have room for the bytes that are copied.
        unsafe {
            let is_plain = !is_in_file(block, layout.size()) && !is_given_back(layout.size());
            if is_plain && !overflows(bytes.saturating_sub(layout.size())) {
                let tag = discharge(block, layout.size());
                let moved = self.0.realloc(block, tagged, new_tagged.size());
                if moved.is_null() {
                    charge(block, layout.size(), tag);
                }
                return charge(moved, bytes, CURRENT.get());
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(bytes));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
