//! Frames as Arrow buffers.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock, Weak};

use arrow_buffer::Buffer;
use ringscan_buffer_pool::sync::atomic::AtomicUsize;
use ringscan_buffer_pool::{Charge, Frame};
use ringscan_ipc_reader::Writable;

/// Memory behind one or more chunks that is freed as a whole: a frame, or a charge for heap memory.
#[derive(Debug)]
pub(crate) struct Block {
    frame: OnceLock<Frame>,
    _charge: Option<Charge>,
    pub(crate) bytes: usize,
    /// How many leases to callers cover this block.
    pub(crate) leases: AtomicUsize,
}

impl RefUnwindSafe for Block {}

impl Block {
    pub(crate) fn is_frame(&self) -> bool {
        self.frame.get().is_some()
    }

    pub(crate) fn on_heap(charge: Charge) -> Arc<Self> {
        Arc::new(Self {
            frame: OnceLock::new(),
            bytes: charge.bytes(),
            _charge: Some(charge),
            leases: AtomicUsize::new(0),
        })
    }
}

/// A frame that a decoder may still write to. Freezing it moves it into its block.
pub(crate) struct WritableFrame {
    frame: Frame,
    block: Arc<Block>,
}

impl WritableFrame {
    /// Also returns the block, which stays alive only as long as some buffer points into the frame.
    pub(crate) fn new(frame: Frame) -> (Box<Self>, Weak<Block>) {
        let block =
            Block { frame: OnceLock::new(), _charge: None, bytes: frame.len_bytes(), leases: AtomicUsize::new(0) };
        let block = Arc::new(block);
        let weak = Arc::downgrade(&block);
        (Box::new(Self { frame, block }), weak)
    }
}

impl Deref for WritableFrame {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.frame
    }
}

impl DerefMut for WritableFrame {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.frame
    }
}

impl Writable for WritableFrame {
    fn freeze(self: Box<Self>) -> Buffer {
        let Self { frame, block } = *self;
        let bytes = NonNull::from(&**block.frame.get_or_init(|| frame));
        // SAFETY: the block now owns the frame, lends no mutable access to it, and lives as long as the buffer.
        unsafe { Buffer::from_custom_allocation(bytes.cast(), bytes.len(), block) }
    }
}
