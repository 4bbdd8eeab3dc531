//! Keeps the copies of some files under a limit on disk space. The files take their turns newest first, and make room
//! by removing the copies of the oldest. This blocks.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use nix::sys::statvfs::statvfs;

const FREE_BYTES_MIN: u64 = 1 << 30;
/// Of a small disk, this part is left free instead.
const FREE_PARTS: u64 = 20;

pub(super) struct Space {
    bytes_max: u64,
    /// The copies of the files that have had their turn.
    kept_bytes: u64,
    /// The copies of the files whose turn has not begun, newest first.
    older: VecDeque<Copy>,
    /// Their size, by device.
    older_bytes: HashMap<u64, u64>,
}

struct Copy {
    path: PathBuf,
    bytes: u64,
    device: u64,
}

/// One file's use of the space.
pub(super) struct Turn<'a> {
    space: &'a mut Space,
    copy: PathBuf,
    /// The copy that the file has now, which stays until a new one is finished.
    present_bytes: u64,
    /// Found when it is first needed.
    disk: Option<Disk>,
}

#[derive(Clone, Copy)]
struct Disk {
    device: u64,
    /// What could be written when the turn began, and what has been freed since. It is negative if too little is free.
    spare_bytes: i128,
}

impl Space {
    /// `copies` are where each file's copy would be, newest first.
    pub(super) fn new(bytes_max: u64, copies: impl Iterator<Item = PathBuf>) -> Self {
        let mut this = Self { bytes_max, kept_bytes: 0, older: VecDeque::new(), older_bytes: HashMap::default() };
        for path in copies {
            let Ok(metadata) = fs::metadata(&path) else { continue };
            *this.older_bytes.entry(metadata.dev()).or_default() += metadata.len();
            this.older.push_back(Copy { path, bytes: metadata.len(), device: metadata.dev() });
        }
        this
    }

    /// Call for each of the copies, in order.
    pub(super) fn begin_turn(&mut self, copy: PathBuf) -> Turn<'_> {
        let has_copy = self.older.front().is_some_and(|first| first.path == copy);
        let present_bytes = if has_copy { self.take(0).map_or(0, |present| present.bytes) } else { 0 };
        Turn { space: self, copy, present_bytes, disk: None }
    }

    fn take(&mut self, at: usize) -> Option<Copy> {
        let copy = self.older.remove(at)?;
        *self.older_bytes.entry(copy.device).or_default() -= copy.bytes;
        Some(copy)
    }
}

impl Turn<'_> {
    /// The most that a new copy can take, once those of all older files are gone.
    pub(super) fn room_bytes(&mut self) -> u64 {
        let Disk { device, spare_bytes } = self.disk();
        let on_disk = spare_bytes + i128::from(self.space.older_bytes.get(&device).copied().unwrap_or(0));
        let under_limit = self.space.bytes_max.saturating_sub(self.space.kept_bytes + self.present_bytes);
        on_disk.clamp(0, under_limit.into()) as u64
    }

    /// Makes room for a draft of this size, and tells whether it could.
    pub(super) fn make_room(&mut self, draft_bytes: u64) -> bool {
        if draft_bytes > self.room_bytes() {
            return false;
        }
        loop {
            let (mut disk, space) = (self.disk(), &mut *self.space);
            let total_bytes = space.kept_bytes + self.present_bytes + space.older_bytes.values().sum::<u64>();
            let oldest = if total_bytes + draft_bytes > space.bytes_max {
                space.older.len().checked_sub(1)
            } else if i128::from(draft_bytes) > disk.spare_bytes {
                space.older.iter().rposition(|copy| copy.device == disk.device)
            } else {
                return true;
            };
            let Some(oldest) = oldest.and_then(|at| space.take(at)) else { return false };
            if fs::remove_file(oldest.path).is_ok() && oldest.device == disk.device {
                disk.spare_bytes += i128::from(oldest.bytes);
                self.disk = Some(disk);
            }
        }
    }

    /// The file's copy is removed if it does not fit beside those of newer files, and then this is false.
    pub(super) fn end(self) -> bool {
        let bytes = fs::metadata(&self.copy).map_or(0, |metadata| metadata.len());
        if self.space.kept_bytes + bytes > self.space.bytes_max && fs::remove_file(&self.copy).is_ok() {
            return false;
        }
        self.space.kept_bytes += bytes;
        true
    }

    /// The copy that the file had was of no use, and has been removed.
    pub(super) fn note_removed(&mut self) {
        (self.present_bytes, self.disk) = (0, None);
    }

    fn disk(&mut self) -> Disk {
        // The copy's own folder may not have been made yet.
        let find = || self.copy.ancestors().skip(1).find_map(|folder| disk_of(&Path::new(".").join(folder)));
        *self.disk.get_or_insert_with(|| find().unwrap_or(Disk { device: 0, spare_bytes: u64::MAX.into() }))
    }
}

/// `None` also for a file system that gives no figures.
fn disk_of(folder: &Path) -> Option<Disk> {
    let figures = statvfs(folder).ok().filter(|figures| figures.blocks() > 0)?;
    let bytes = |blocks: u64| blocks.saturating_mul(figures.fragment_size());
    let free_bytes_min = FREE_BYTES_MIN.min(bytes(figures.blocks()) / FREE_PARTS);
    let spare_bytes = i128::from(bytes(figures.blocks_available())) - i128::from(free_bytes_min);
    Some(Disk { device: fs::metadata(folder).ok()?.dev(), spare_bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_is_short_loses_its_oldest_copies_first() {
        let folder = tempfile::tempdir().unwrap();
        let copies = ["new", "middle", "old"].map(|name| folder.path().join(name));
        for copy in &copies[1..] {
            fs::write(copy, [0; 1000]).unwrap();
        }
        let mut space = Space::new(u64::MAX / 2, copies.iter().cloned());
        let mut turn = space.begin_turn(copies[0].clone());
        turn.disk = Some(Disk { spare_bytes: -100, ..turn.disk() });
        assert_eq!(turn.room_bytes(), 1900);
        assert!(!turn.make_room(1901) && copies[2].exists());
        assert!(turn.make_room(900) && copies[1].exists() && !copies[2].exists());
    }
}
