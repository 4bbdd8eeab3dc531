//! The allocator that keeps the accounts. Each block has its account's tag behind it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::{CURRENT, TAG_MASK, Tag, count, overflow, slot_of};

/// Smaller blocks are always given. The query sees at its next checkpoint whether they have passed its limit.
const CHECKED_BYTES_MIN: usize = 16 << 20;
/// Set in the tag of a block from [`overflow::map`].
const IS_IN_FILE: Tag = !TAG_MASK;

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

/// The layout with room for a tag. A size that was a multiple of the alignment stays one, which allocators prefer.
#[inline]
fn with_tag(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size() + layout.align().max(size_of::<Tag>()), layout.align()).ok()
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

/// Tags a new block, and counts it.
///
/// # Safety
///
/// `block` is null, or has room for `bytes` and a tag.
#[inline]
unsafe fn hand_out(block: *mut u8, bytes: usize, flags: Tag) -> *mut u8 {
    if !block.is_null() {
        let tag = CURRENT.get();
        // SAFETY: the caller promises the room.
        unsafe { block.add(bytes).cast::<Tag>().write_unaligned(tag | flags) };
        count(tag, bytes as isize);
    }
    block
}

/// # Safety
///
/// `block` came from [`hand_out`] with these `bytes`, and has not been freed.
#[inline]
unsafe fn tag_of(block: *mut u8, bytes: usize) -> Tag {
    // SAFETY: the tag was written there, beyond the bytes that the block's owner may write.
    unsafe { block.add(bytes).cast::<Tag>().read_unaligned() }
}

/// `from_heap` must give null, or a block of the layout that it is given.
#[inline]
fn allocate(layout: Layout, from_heap: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let Some(tagged) = with_tag(layout) else { return ptr::null_mut() };
    let in_file = if overflows(layout.size()) { overflow::map(tagged) } else { None };
    let (block, flags) = match in_file {
        Some(block) => (block, IS_IN_FILE),
        None => (from_heap(tagged), 0),
    };
    // SAFETY: either way the block has the tagged layout.
    unsafe { hand_out(block, layout.size(), flags) }
}

// SAFETY: every block comes from the inner allocator or from a fresh mapping, with the alignment that was asked for and
// at least the size, and goes back to where it came from with the same layout. Nothing here allocates or unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for MeteredAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a tagged layout is never empty.
        allocate(layout, |tagged| unsafe { self.0.alloc(tagged) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a tagged layout is never empty. A block in a new file is zero too.
        allocate(layout, |tagged| unsafe { self.0.alloc_zeroed(tagged) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(tagged) = with_tag(layout) else { return };
        // SAFETY: the caller got the block from us with this layout, and the tag says where we got it.
        unsafe {
            let tag = tag_of(block, layout.size());
            count(tag & TAG_MASK, -(layout.size() as isize));
            if tag & IS_IN_FILE == 0 { self.0.dealloc(block, tagged) } else { overflow::unmap(block, tagged.size()) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        let Ok(new_layout) = Layout::from_size_align(bytes, layout.align()) else { return ptr::null_mut() };
        let (Some(tagged), Some(new_tagged)) = (with_tag(layout), with_tag(new_layout)) else { return ptr::null_mut() };
        // SAFETY: the caller got the block from us with `layout`. A new block does not overlap it, and both have room
        // for the bytes that are copied.
        unsafe {
            let tag = tag_of(block, layout.size());
            if tag & IS_IN_FILE == 0 && !overflows(bytes.saturating_sub(layout.size())) {
                let moved = self.0.realloc(block, tagged, new_tagged.size());
                if !moved.is_null() {
                    count(tag, -(layout.size() as isize));
                }
                return hand_out(moved, bytes, 0);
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
