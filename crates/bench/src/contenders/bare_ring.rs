//! The disk's limit: direct reads of the columns' bytes into recycled huge pages, and nothing else.
//!
//! It also measures what each optional feature of io_uring is worth.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Result, ensure};
use io_uring::{IoUring, opcode, squeue, types};
use memmap2::MmapMut;

use super::layout::{self, READ_BYTES};
use crate::input::Input;
use crate::reader::RingOptions;
use crate::trial::{Measurement, Runner};

pub(super) fn prepare(input: &Input, columns: &[String], options: RingOptions) -> Result<Runner<'static>> {
    let (mut files, mut reads, depth) = (Vec::new(), Vec::new(), options.depth);
    for path in input.files() {
        reads.extend(
            layout::reads(path, columns)?
                .into_iter()
                .map(|read| (files.len(), read.start, (read.end - read.start) as u32)),
        );
        files.push(File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?);
    }
    let slots = depth.max(options.memory_bytes / READ_BYTES);
    // Never freed, so that a read which an error leaves in flight has somewhere to land.
    let memory = Box::leak(Box::new(MmapMut::map_anon(slots * READ_BYTES + (2 << 20))?));
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory.fill(1);
    let skip = memory.as_ptr().align_offset(2 << 20);
    let memory = memory[skip..].as_mut_ptr();

    let mut builder = IoUring::<squeue::Entry>::builder();
    if !options.old_flags {
        builder.setup_single_issuer().setup_defer_taskrun();
    }
    let mut ring = builder.build(depth as u32)?;
    if options.registered_buffers {
        // SAFETY: the memory is never freed.
        unsafe {
            ring.submitter().register_buffers(&[libc::iovec { iov_base: memory.cast(), iov_len: slots * READ_BYTES }])
        }?;
    }
    if options.registered_files {
        ring.submitter().register_files(&files.iter().map(File::as_raw_fd).collect::<Vec<_>>())?;
    }
    Ok(Box::new(move || {
        let (mut reads, mut free) = (reads.iter().peekable(), VecDeque::from_iter(0..slots));
        while reads.peek().is_some() || free.len() < slots {
            while slots - free.len() < depth
                && let Some(&(file, offset, len)) = reads.next()
                && let Some(slot) = free.pop_front()
            {
                let into = memory.wrapping_add(slot * READ_BYTES);
                let (fd, flags) = match options.registered_files {
                    true => (types::Fd(file as i32), squeue::Flags::FIXED_FILE),
                    false => (types::Fd(files[file].as_raw_fd()), squeue::Flags::empty()),
                };
                let entry = match options.registered_buffers {
                    true => opcode::ReadFixed::new(fd, into, len, 0).offset(offset).build(),
                    false => opcode::Read::new(fd, into, len).offset(offset).build(),
                };
                // SAFETY: the slot is free, lies in memory that is never freed, and is read by nobody.
                unsafe { ring.submission().push(&entry.flags(flags).user_data(slot as u64)) }?;
            }
            ring.submit_and_wait(1)?;
            for entry in ring.completion() {
                ensure!(entry.result() > 0, "a read failed with {}", entry.result());
                free.push_back(entry.user_data() as usize);
            }
        }
        Ok(Measurement::default())
    }))
}
