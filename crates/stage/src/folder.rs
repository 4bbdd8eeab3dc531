//! The staging folder, which processes share through `flock`. The kernel frees a dead process's locks.
//!
//! ```text
//! ringscan-stage-1/    the number is the format's version
//!   ledger             locked around every change; holds an upper bound on the bytes in use
//!   HASH.part          being downloaded while it is locked, and rubbish once it is not
//!   HASH.data          whole and synced; held by a shared lock; its mtime is its last use
//!   index/             zone maps
//! ```
//!
//! HASH stands for an object's URL and version. No part of a name comes from the store, so none can lead
//! out of the folder, and a changed object can never be written into its old copy.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;
use ringscan::internal::{LocalCopy, Object, Size};
use twox_hash::XxHash3_128;

const FOLDER: &str = "ringscan-stage-1";
/// Making room frees this part of the limit besides, if that is idle, so that not every download lists the folder.
const SLACK_PARTS: u64 = 64;

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    asked_limit_bytes: Option<u64>,
    /// Set once the folder has been made and swept.
    limit_bytes: OnceLock<u64>,
}

pub(crate) enum Claim {
    Ready(LocalCopy),
    /// The caller downloads it, and then calls [`Folder::finish`].
    Mine(Part),
    /// The same, for a part that this process had left.
    Resumed(Part),
    Theirs {
        last_write: SystemTime,
    },
    /// With the last write of any download that is under way.
    NoRoom {
        last_write: Option<SystemTime>,
    },
}

pub(crate) struct Part {
    pub(crate) file: File,
    path: PathBuf,
}

/// Tells a part that this process has left from any that was made in its place since.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    inode: u64,
    modified: SystemTime,
}

impl Part {
    fn stamp(&self) -> io::Result<Stamp> {
        let metadata = self.file.metadata()?;
        Ok(Stamp { inode: metadata.ino(), modified: metadata.modified()? })
    }

    /// Leaves the part for [`Folder::take_up`]. Whoever needs its room may remove it meanwhile.
    pub(crate) fn leave(&self) -> io::Result<Stamp> {
        // A time that no write gives it, so that any later write shows.
        self.file.set_modified(SystemTime::now() - Duration::from_secs(1))?;
        self.stamp()
    }
}

/// The ledger, locked.
struct Ledger(File);

impl Ledger {
    fn used_bytes(&self) -> u64 {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, 0).map_or(u64::MAX, |()| u64::from_le_bytes(bytes))
    }

    fn set_used_bytes(&self, bytes: u64) -> io::Result<()> {
        self.0.write_all_at(&bytes.to_le_bytes(), 0)
    }
}

#[derive(Default)]
struct Contents {
    used_bytes: u64,
    /// Copies that nobody holds, with their last use and their size.
    idle: Vec<(SystemTime, u64, PathBuf)>,
    last_write: Option<SystemTime>,
}

impl Folder {
    pub(crate) fn new(parent: &Path, limit_bytes: Option<u64>) -> Self {
        let path = std::path::absolute(parent).unwrap_or_else(|_| parent.into()).join(FOLDER);
        Self { path, asked_limit_bytes: limit_bytes, limit_bytes: OnceLock::new() }
    }

    pub(crate) fn index_dir(&self) -> PathBuf {
        self.path.join("index")
    }

    pub(crate) fn limit_bytes(&self) -> io::Result<u64> {
        if let Some(&known) = self.limit_bytes.get() {
            return Ok(known);
        }
        self.locked(|ledger| {
            let (used_bytes, disk) = (self.sweep()?.used_bytes, statvfs(&self.path)?);
            ledger.set_used_bytes(used_bytes)?;
            let default = (disk.blocks_available() * disk.fragment_size() + used_bytes) / 5 * 4;
            Ok(*self.limit_bytes.get_or_init(|| self.asked_limit_bytes.unwrap_or(default)))
        })
    }

    pub(crate) fn find(&self, object: &Object) -> io::Result<Option<LocalCopy>> {
        if self.data_path(object).exists() { self.locked(|_| self.lease(object)) } else { Ok(None) }
    }

    pub(crate) fn claim(&self, object: &Object) -> io::Result<Claim> {
        let limit_bytes = self.limit_bytes()?;
        let claim = self.locked(|ledger| {
            if let Some(copy) = self.lease(object)? {
                return Ok(Some(Claim::Ready(copy)));
            }
            let path = self.data_path(object).with_extension("part");
            if path.exists() && is_held(&path)? {
                return Ok(Some(Claim::Theirs { last_write: fs::metadata(&path)?.modified()? }));
            }
            let Some(room_bytes) = limit_bytes.checked_sub(object.bytes) else { return Ok(None) };
            if ledger.used_bytes() > room_bytes {
                let contents = self.evict(room_bytes, limit_bytes / SLACK_PARTS)?;
                ledger.set_used_bytes(contents.used_bytes)?;
                if contents.used_bytes > room_bytes {
                    return Ok(Some(Claim::NoRoom { last_write: contents.last_write }));
                }
            }
            // The ledger goes first, so that a crash leaves it too high and never too low.
            ledger.set_used_bytes(ledger.used_bytes() + object.bytes)?;
            let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
            file.lock().and_then(|()| reserve(&file, object.bytes)).inspect_err(|_| _ = fs::remove_file(&path))?;
            Ok(Some(Claim::Mine(Part { file, path })))
        });
        let (size, limit) = (Size(object.bytes), Size(limit_bytes));
        claim?.ok_or_else(|| {
            io::Error::other(format!("it is {size}, and the staging folder may hold {limit}; raise --stage-limit"))
        })
    }

    /// The part that was [left](Part::leave) with this stamp, if nobody has touched it. The ledger still counts it.
    pub(crate) fn take_up(&self, object: &Object, stamp: Stamp) -> Option<Part> {
        let path = self.data_path(object).with_extension("part");
        let taken = self.locked(|_| {
            let part = Part { file: File::options().read(true).write(true).open(&path)?, path };
            Ok((part.file.try_lock().is_ok() && part.stamp()? == stamp).then_some(part))
        });
        taken.ok().flatten()
    }

    /// Publishes a part whose ranges are all synced, or removes one that failed.
    pub(crate) fn finish(&self, part: &Part, copied: io::Result<()>) -> io::Result<LocalCopy> {
        let path = part.path.with_extension("data");
        let publish = |_: &Ledger| {
            fs::rename(&part.path, &path)?;
            part.file.lock_shared()?;
            Ok(LocalCopy { lease: Arc::new(part.file.try_clone()?), path: path.clone() })
        };
        copied.and_then(|()| self.locked(publish)).inspect_err(|_| _ = self.locked(|_| fs::remove_file(&part.path)))
    }

    pub(crate) fn failure(&self, error: &io::Error) -> io::Error {
        let (folder, remedy) = (self.path.display(), "free some space or change --stage-dir");
        io::Error::new(
            io::ErrorKind::StorageFull,
            format!("the staging folder {folder} cannot be used: {error}; {remedy}"),
        )
    }

    fn locked<T>(&self, work: impl FnOnce(&Ledger) -> io::Result<T>) -> io::Result<T> {
        let locked = || {
            // Copies may be of objects that other users have no right to.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
            let ledger =
                File::options().read(true).write(true).create(true).truncate(false).open(self.path.join("ledger"))?;
            ledger.lock()?;
            let ledger = Ledger(ledger);
            let result = work(&ledger);
            // A forked child may have the descriptor too, so closing it might not unlock it.
            ledger.0.unlock().and(result)
        };
        locked().map_err(|error| self.failure(&error))
    }

    fn data_path(&self, Object { url, version, bytes }: &Object) -> PathBuf {
        let hash = XxHash3_128::oneshot(format!("{url}\0{version}\0{bytes}").as_bytes());
        self.path.join(format!("{hash:032x}.data"))
    }

    fn lease(&self, object: &Object) -> io::Result<Option<LocalCopy>> {
        let path = self.data_path(object);
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        if file.metadata()?.len() != object.bytes {
            return fs::remove_file(&path).map(|()| None);
        }
        file.lock_shared()?;
        // Only a file's owner may do this. For anybody else the order of eviction is a little off.
        let _ = file.set_modified(SystemTime::now());
        Ok(Some(LocalCopy { path, lease: Arc::new(file) }))
    }

    /// Lists the folder, and removes the parts that dead processes have left.
    fn sweep(&self) -> io::Result<Contents> {
        let mut contents = Contents::default();
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            let Some(kind @ ("part" | "data")) = path.extension().and_then(|extension| extension.to_str()) else {
                continue;
            };
            let metadata = fs::metadata(&path)?;
            match (kind, is_held(&path)?) {
                ("part", false) => {
                    fs::remove_file(&path)?;
                    continue;
                }
                ("part", true) => contents.last_write = contents.last_write.max(Some(metadata.modified()?)),
                (_, false) => contents.idle.push((metadata.modified()?, metadata.len(), path)),
                (_, true) => {}
            }
            contents.used_bytes += metadata.len();
        }
        Ok(contents)
    }

    /// Removes idle copies, least recently used first, if that can bring the use down to `used_bytes_max`.
    fn evict(&self, used_bytes_max: u64, slack_bytes: u64) -> io::Result<Contents> {
        let mut contents = self.sweep()?;
        let idle_bytes: u64 = contents.idle.iter().map(|copy| copy.1).sum();
        if contents.used_bytes > used_bytes_max && contents.used_bytes - idle_bytes <= used_bytes_max {
            contents.idle.sort_unstable();
            for (_, bytes, path) in std::mem::take(&mut contents.idle) {
                let is_slack = bytes <= slack_bytes && contents.used_bytes + slack_bytes > used_bytes_max;
                if contents.used_bytes <= used_bytes_max && !is_slack {
                    break;
                }
                fs::remove_file(path)?;
                contents.used_bytes -= bytes;
            }
        }
        Ok(contents)
    }
}

fn is_held(path: &Path) -> io::Result<bool> {
    // NFS gives an exclusive lock only on a file that is open to write. Another user's copy may only be open to read.
    let file = File::options().read(true).write(true).open(path).or_else(|_| File::open(path))?;
    match file.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// A disk that is too full fails here, before anything is downloaded.
fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), 0, i64::try_from(bytes).map_err(io::Error::other)?) {
        Err(Errno::EOPNOTSUPP | Errno::EINVAL) => file.set_len(bytes),
        reserved => Ok(reserved?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str) -> Object {
        Object { url: format!("s3://bucket/{name}"), version: "1".into(), bytes: 100 }
    }

    fn copy(folder: &Folder, name: &str) -> LocalCopy {
        let Claim::Mine(part) = folder.claim(&object(name)).unwrap() else { panic!("{name} was not claimed") };
        folder.finish(&part, Ok(())).unwrap()
    }

    #[test]
    fn the_least_recently_used_copy_that_nobody_holds_is_evicted() {
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::new(parent.path(), Some(300));
        let held = copy(&folder, "a");
        for (name, age) in [("b", 2), ("c", 1)] {
            let used = SystemTime::now() - Duration::from_secs(age);
            File::open(copy(&folder, name).path).unwrap().set_modified(used).unwrap();
        }
        File::open(&held.path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        drop(folder.find(&object("b")).unwrap());
        let _new = copy(&folder, "d");
        let found = ["a", "b", "c"].map(|name| folder.find(&object(name)).unwrap());
        assert_eq!(found.each_ref().map(Option::is_some), [true, true, false]);
        assert!(matches!(folder.claim(&object("e")), Ok(Claim::NoRoom { last_write: None })));
        assert!(folder.claim(&Object { bytes: 301, ..object("f") }).is_err());
    }

    #[test]
    fn a_part_is_never_found_and_an_abandoned_one_is_claimed_again() {
        let parent = tempfile::tempdir().unwrap();
        let [one, other] = [(); 2].map(|()| Folder::new(parent.path(), Some(100)));
        let abandoned = one.claim(&object("a")).unwrap();
        assert!(matches!((other.claim(&object("a")), other.find(&object("a"))), (Ok(Claim::Theirs { .. }), Ok(None))));
        drop(abandoned);
        let path = copy(&other, "a").path;
        assert!(one.find(&Object { version: "2".into(), ..object("a") }).unwrap().is_none());
        fs::write(path, "cut").unwrap();
        assert!(one.find(&object("a")).unwrap().is_none());
    }

    /// Users have folders like this. Other names need another version.
    #[test]
    fn version_1_names_a_copy_by_its_hash_alone() {
        let path = Folder::new("/stage".as_ref(), None).data_path(&object("../../etc/passwd"));
        assert_eq!(path, Path::new("/stage/ringscan-stage-1/ffb2a1896f3a624ea039bf2afe61e9e6.data"));
    }
}
