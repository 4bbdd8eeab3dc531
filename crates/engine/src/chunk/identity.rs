//! One version of one file.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// The longest tick of the clock that stamps files, with some slack.
const TICK: Duration = Duration::from_millis(12);
const OBJECT_DEVICE: u64 = u64::MAX;

/// Equal identities mean equal contents, unless a writer's shared mapping has changed the file without moving its
/// times (see docs/files.md). The cache is keyed by this and never by a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    device: u64,
    inode: u64,
    pub(crate) bytes: u64,
    modified_nanos: i64,
    changed_nanos: i64,
}

impl Identity {
    #[cfg(test)]
    pub(crate) const ZERO: Self = Self { device: 0, inode: 0, bytes: 0, modified_nanos: 0, changed_nanos: 0 };

    pub(crate) fn of(metadata: &Metadata) -> Self {
        let nanos = |seconds: i64, nanos: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            bytes: metadata.size(),
            modified_nanos: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed_nanos: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// All but the device, whose number can change with each boot or mount.
    pub(crate) fn lasting_bytes(&self) -> [u8; 32] {
        let words = [self.inode, self.bytes, self.modified_nanos as u64, self.changed_nanos as u64];
        std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
    }

    /// The mtime of a local file. An object has none.
    pub(crate) fn modified_nanos(&self) -> Option<i64> {
        (self.device != OBJECT_DEVICE).then_some(self.modified_nanos)
    }

    /// What a copy on another host can keep: the size, and the mtime or the object's version.
    pub(crate) fn portable(&self) -> (u64, i64) {
        (self.bytes, self.modified_nanos)
    }

    /// The same on every host, and whether or not the object has been copied.
    pub(crate) fn of_object(url: &str, version: &str, bytes: u64) -> Self {
        let hash = twox_hash::XxHash3_128::oneshot(format!("{url}\0{version}").as_bytes());
        Self { device: OBJECT_DEVICE, inode: hash as u64, bytes, modified_nanos: (hash >> 64) as i64, changed_nanos: 0 }
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|metadata| Self::of(&metadata) == *self)
    }

    /// Whether an open file, which had this identity and `links` names, still has the same contents.
    ///
    /// Deleting, renaming or linking a file moves its ctime too. A new ctime with none of those to explain
    /// it may be a rewrite that put the old mtime back, and counts as a change.
    pub(crate) fn still_describes(&self, now: &Metadata, links: u64, path: &Path) -> bool {
        let current = Self::of(now);
        let is_moved = || now.nlink() != links || fs::metadata(path).map_or(true, |there| there.ino() != self.inode);
        current == *self || (Self { changed_nanos: self.changed_nanos, ..current } == *self && is_moved())
    }

    /// Whether this is the same file, and no shorter. A writer sets the times before the size, so it may be no longer.
    pub(crate) fn is_start_of(&self, now: &Metadata) -> bool {
        (now.dev(), now.ino()) == (self.device, self.inode) && now.size() >= self.bytes
    }

    /// How long until any further write is sure to give the file another identity. Before Linux 6.13, two
    /// writes in one tick of the clock leave the same times.
    pub(crate) fn time_to_settle(&self) -> Duration {
        let changed = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.changed_nanos.max(0) as u64);
        changed.elapsed().map_or(Duration::ZERO, |age| TICK.saturating_sub(age))
    }
}
