//! Address space for the pool, and the system calls that put pages behind it or take them away.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io, ptr};

use crate::{FRAME_ALIGN_BYTES, limits};

/// `MADV_COLLAPSE`, which the libc crate has only for glibc.
const COLLAPSE: libc::c_int = 25;

static MAPPED_RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The reserved huge pages that this process's pools have mapped, which the host no longer counts as free.
pub(crate) fn mapped_reserved_bytes() -> usize {
    MAPPED_RESERVED_BYTES.load(Relaxed)
}

/// The pages that a region asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Backing {
    pub(crate) huge_pages: bool,
    pub(crate) may_reserve: bool,
    /// The size of a transparent huge page. The kernel puts one only at a multiple of its size.
    pub(crate) align_bytes: usize,
}

/// One anonymous mapping, unmapped on drop.
#[derive(Debug)]
pub(crate) struct Region {
    mapping: Range<usize>,
    usable: Range<usize>,
    is_reserved: bool,
}

impl Region {
    /// Maps between `len_min` and `len_max` bytes: reserved huge pages if they may be used and the host has
    /// that many free, and otherwise memory that asks for transparent ones.
    pub(crate) fn map(len_min: usize, len_max: usize, backing: Backing) -> io::Result<Self> {
        let Backing { huge_pages, may_reserve, align_bytes } = backing;
        let reserved = if huge_pages && may_reserve { limits::free_reserved_bytes().min(len_max) } else { 0 };
        if reserved >= len_min
            && let Ok(mapping) = map_anonymous(reserved, libc::MAP_HUGETLB | libc::MAP_HUGE_2MB)
        {
            MAPPED_RESERVED_BYTES.fetch_add(mapping.len(), Relaxed);
            return Ok(Self { usable: mapping.clone(), mapping, is_reserved: true });
        }
        let padded = |len: usize| map_anonymous(len.saturating_add(align_bytes), libc::MAP_NORESERVE);
        let mapping = padded(len_max).or_else(|_| padded(len_min))?;
        let start = mapping.start.next_multiple_of(align_bytes);
        let usable = start..start + mapping.len() - align_bytes;
        let advice = if huge_pages { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: the range was just mapped, and this advice changes no contents. A kernel that
        // refuses it gives small pages, which `PageReport` shows.
        let _ = unsafe { advise(&usable, advice) };
        Ok(Self { mapping, usable, is_reserved: false })
    }

    pub(crate) fn has_reserved_pages_in(&self, pages: &Range<usize>) -> bool {
        self.is_reserved && self.usable.start < pages.end && pages.start < self.usable.end
    }

    pub(crate) fn usable(&self) -> Range<usize> {
        self.usable.clone()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the pool owns its regions and every frame keeps the pool alive, so nothing points here.
        unsafe { libc::munmap(pointer(self.mapping.start), self.mapping.len()) };
        if self.is_reserved {
            MAPPED_RESERVED_BYTES.fetch_sub(self.mapping.len(), Relaxed);
        }
    }
}

/// Faults `pages` in.
///
/// # Safety
/// `pages` lies in live regions, and no frame covers any of it.
pub(crate) unsafe fn populate(pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: the caller vouches for the range, and populating changes no contents.
    match unsafe { advise(pages, libc::MADV_POPULATE_WRITE) } {
        // Sandboxes that emulate Linux may not know this advice.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            for address in pages.clone().step_by(FRAME_ALIGN_BYTES) {
                // SAFETY: the address is mapped writable, and nobody else uses it.
                unsafe { pointer(address).cast::<u8>().write_volatile(0) };
            }
            Ok(())
        }
        result => result,
    }
}

/// Gives `pages` back to the kernel.
///
/// # Safety
/// As for [`populate`].
pub(crate) unsafe fn release(pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: the caller vouches that nobody can see the contents vanish.
    unsafe { advise(pages, libc::MADV_DONTNEED) }
}

/// Puts `pages` on one transparent huge page, unless they are on one already. This needs Linux 6.1.
pub(crate) fn collapse(pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: this advice changes no contents, whatever is mapped there. The kernel holds back other threads'
    // accesses while it copies, and leaves alone a page that a direct read has pinned.
    unsafe { advise(pages, COLLAPSE) }
}

unsafe fn advise(range: &Range<usize>, advice: libc::c_int) -> io::Result<()> {
    // SAFETY: each caller gives the reason why its advice is harmless.
    match unsafe { libc::madvise(pointer(range.start), range.len(), advice) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn map_anonymous(len: usize, flags: libc::c_int) -> io::Result<Range<usize>> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping at an address that the kernel picks aliases nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let start = start.expose_provenance();
    Ok(start..start + len)
}

fn pointer(address: usize) -> *mut libc::c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// What the kernel really put behind the pool. Transparent huge pages are only a request.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct PageReport {
    /// Bytes in reserved huge pages.
    pub hugetlb_bytes: usize,
    /// Bytes in transparent huge pages.
    pub transparent_bytes: usize,
    /// Bytes in base pages, which are 4 KiB on x86-64.
    pub small_bytes: usize,
}

impl PageReport {
    pub(crate) fn of(regions: &[Range<usize>]) -> Self {
        Self::parse(&fs::read_to_string("/proc/self/smaps").unwrap_or_default(), regions)
    }

    fn parse(smaps: &str, regions: &[Range<usize>]) -> Self {
        let (mut report, mut resident_bytes, mut ours) = (Self::default(), 0, false);
        for line in smaps.lines() {
            let mut words = line.split_whitespace();
            let name = words.next().unwrap_or_default();
            if let Some((start, end)) = name.split_once('-') {
                let address = |hex| usize::from_str_radix(hex, 16).unwrap_or(0);
                ours = regions.iter().any(|region| region.start < address(end) && address(start) < region.end);
            } else if ours {
                let bytes = words.next().and_then(|kib| kib.parse::<usize>().ok()).unwrap_or(0) * 1024;
                match name {
                    "Rss:" => resident_bytes += bytes,
                    "AnonHugePages:" => report.transparent_bytes += bytes,
                    // Pages count as shared for as long as a forked child has them too.
                    "Private_Hugetlb:" | "Shared_Hugetlb:" => report.hugetlb_bytes += bytes,
                    _ => {}
                }
            }
        }
        report.small_bytes = resident_bytes.saturating_sub(report.transparent_bytes);
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_starts_where_the_kernel_can_put_a_huge_page() {
        for align_bytes in [2 << 20, 32 << 20, 512 << 20] {
            let backing = Backing { huge_pages: true, may_reserve: false, align_bytes };
            for region in [6 << 20, 10 << 20].map(|len| Region::map(len, len, backing).unwrap()) {
                assert_eq!(region.usable.start % align_bytes, 0);
                assert!([6 << 20, 10 << 20].contains(&region.usable.len()) && region.usable.end <= region.mapping.end);
            }
        }
    }

    #[test]
    fn only_the_pools_mappings_are_reported() {
        let smaps = "1000-2000 rw-p 0 0:0 0\nRss: 99 kB\nAnonHugePages: 99 kB\n\
                     2000-4000 rw-p 0 0:0 0\nRss: 2052 kB\nAnonHugePages: 2048 kB\n\
                     8000-9000 rw-p 0 0:0 0\nRss: 0 kB\nShared_Hugetlb: 2048 kB\nPrivate_Hugetlb: 2048 kB\n";
        let report = PageReport::parse(smaps, &[0x2000..0x3000, 0x8000..0x9000]);
        assert_eq!(report, PageReport { hugetlb_bytes: 4 << 20, transparent_bytes: 2 << 20, small_bytes: 4096 });
    }
}
