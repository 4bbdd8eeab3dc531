//! Open files, under a cap.
//!
//! A snapshot keeps its files open, so that it can finish on them if they are deleted or replaced, and
//! snapshots share descriptors. An idle engine holds none. Files past the cap are opened again for each
//! read, and it is an error if they have changed by then.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use ringscan_buffer_pool::fork;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use ringscan_uring_sched::DiskFile;

use super::remote::RemoteFile;
use crate::chunk::Identity;
use crate::memory::{Admission, Permit};
use crate::runtime::Priority;
use crate::runtime::Workers;
use crate::{Error, ErrorKind, Result};

/// How files are opened.
pub(crate) struct DescriptorSettings {
    pub(crate) open_files_max: usize,
    pub(crate) direct_io: bool,
    /// Makes it an error to go without direct reads.
    pub(crate) strict: bool,
    pub(crate) align_bytes_min: u64,
}

pub(crate) struct Descriptors {
    kept: Mutex<HashMap<Identity, Weak<Descriptor>>>,
    kept_count: AtomicUsize,
    kept_max: usize,
    /// Counts the descriptors that are open for one read.
    passing: Admission<()>,
    direct: bool,
    strict: bool,
    align_bytes_min: u64,
    buffered_reason: OnceLock<&'static str>,
    /// Tells the process that made these from its children, in which the locks may be held for ever.
    generation: u64,
}

pub(crate) struct Descriptor {
    pub(crate) disk: Arc<DiskFile>,
    identity: Identity,
    links: u64,
    /// `None` if this is one of the kept ones.
    passing: Option<Permit<()>>,
    all: Arc<Descriptors>,
}

/// One version of a file, as a snapshot holds it.
pub(crate) struct OpenFile {
    pub(crate) path: PathBuf,
    pub(crate) identity: Identity,
    kept: Option<Arc<Descriptor>>,
    /// Set if the path is a URL.
    pub(crate) remote: Option<RemoteFile>,
    /// Set if its table is append-only, so that the bytes of this version stay as they are when the file grows.
    pub(crate) may_grow: bool,
}

impl OpenFile {
    pub(crate) fn of_object(remote: RemoteFile) -> Self {
        Self {
            path: remote.object.url.clone().into(),
            identity: Identity::of_object(&remote.object.url, &remote.object.version, remote.object.bytes),
            kept: None,
            remote: Some(remote),
            may_grow: false,
        }
    }

    pub(crate) fn growing(self, may_grow: bool) -> Self {
        Self { may_grow, ..self }
    }

    fn has_only_grown(&self, now: &fs::Metadata) -> bool {
        self.may_grow && self.identity.is_start_of(now)
    }
}

impl Descriptors {
    pub(crate) fn new(settings: &DescriptorSettings) -> Arc<Self> {
        let passing_max = (settings.open_files_max / 2).min(128);
        Arc::new(Self {
            kept: Mutex::default(),
            kept_count: AtomicUsize::new(0),
            kept_max: settings.open_files_max - passing_max,
            passing: Admission::new(passing_max),
            direct: settings.direct_io,
            strict: settings.strict,
            align_bytes_min: settings.align_bytes_min,
            buffered_reason: OnceLock::new(),
            generation: fork::generation(),
        })
    }

    pub(crate) fn open_count(&self) -> usize {
        self.kept_count.load(Relaxed) + self.passing.admitted()
    }

    pub(crate) fn buffered_reason(&self) -> Option<&'static str> {
        self.buffered_reason.get().copied()
    }

    /// Takes hold of the version of the file that is at `path` now. This blocks.
    pub(crate) fn hold(self: &Arc<Self>, path: PathBuf) -> Result<OpenFile> {
        self.hold_under(path, self.kept_max)
    }

    /// The same for a file that a query can do without, which leaves half the cap to the others.
    pub(crate) fn hold_spare(self: &Arc<Self>, path: PathBuf) -> Result<OpenFile> {
        self.hold_under(path, self.kept_max / 2)
    }

    fn hold_under(self: &Arc<Self>, path: PathBuf, kept_max: usize) -> Result<OpenFile> {
        let metadata = fs::metadata(&path).map_err(|error| Error::io(&path, error))?;
        if !metadata.is_file() {
            let message = "not a regular file; a pipe or a device must be saved to a file first";
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(&path));
        }
        let identity = Identity::of(&metadata);
        let shared = self.kept.lock().get(&identity).and_then(Weak::upgrade);
        let has_room =
            || self.kept_count.fetch_update(Relaxed, Relaxed, |count| (count < kept_max).then_some(count + 1)).is_ok();
        if shared.is_some() || !has_room() {
            return Ok(OpenFile { path, identity, kept: shared, remote: None, may_grow: false });
        }
        let opened = self.open(&path);
        if opened.is_err() {
            self.kept_count.fetch_sub(1, Relaxed);
        }
        let (disk, metadata) = opened?;
        let (identity, links) = (Identity::of(&metadata), metadata.nlink());
        let descriptor = Arc::new(Descriptor { disk, identity, links, passing: None, all: Arc::clone(self) });
        self.kept.lock().insert(identity, Arc::downgrade(&descriptor));
        Ok(OpenFile { path, identity, kept: Some(descriptor), remote: None, may_grow: false })
    }

    /// A descriptor for one read of `file`, or of the `copy` of an object.
    pub(crate) async fn get(
        self: &Arc<Self>,
        file: &Arc<OpenFile>,
        copy: Option<PathBuf>,
        threads: &Workers,
        priority: &Arc<Priority>,
    ) -> Result<Arc<Descriptor>> {
        if let Some(kept) = &file.kept {
            return Ok(Arc::clone(kept));
        }
        let (permit, all, file) = (self.passing.acquire(1, priority).await, Arc::clone(self), Arc::clone(file));
        let reopen = async move {
            match all.open(copy.as_ref().unwrap_or(&file.path)) {
                Ok((disk, metadata))
                    if copy.is_some() || Identity::of(&metadata) == file.identity || file.has_only_grown(&metadata) =>
                {
                    Ok(Arc::new(Descriptor {
                        disk,
                        identity: file.identity,
                        links: metadata.nlink(),
                        passing: Some(permit),
                        all,
                    }))
                }
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Err(changed(
                    &file.path,
                    "was deleted or replaced while the limit on open files kept the query from holding it",
                )),
            }
        };
        threads.spawn(reopen).await
    }

    fn open(&self, path: &Path) -> Result<(Arc<DiskFile>, fs::Metadata)> {
        let disk = DiskFile::open(path, self.direct).map_err(|error| Error::io(path, error))?;
        self.note_path(&disk, path)?;
        let metadata = disk.file().metadata().map_err(|error| Error::io(path, error))?;
        Ok((Arc::new(disk.with_align_bytes_min(self.align_bytes_min)), metadata))
    }

    /// Records that a file is read through the page cache, if it is.
    pub(crate) fn note_path(&self, disk: &DiskFile, path: &Path) -> Result<()> {
        let Some(reason) = disk.buffered_because() else { return Ok(()) };
        if self.strict && self.direct {
            return Err(Error::new(ErrorKind::Setup, format_args!("{reason}, and strict mode requires direct reads"))
                .in_file(path));
        }
        if self.buffered_reason.set(reason).is_ok() && self.direct {
            tracing::warn!(path = %path.display(), reason, "reading through the page cache");
        }
        Ok(())
    }
}

impl Descriptor {
    /// Call after a read. A write sets the times before it changes a byte, so what was read is then sound.
    pub(crate) fn check_unchanged(&self, file: &OpenFile) -> Result<()> {
        let now = self.disk.file().metadata().map_err(|error| Error::io(&file.path, error))?;
        if self.identity.still_describes(&now, self.links, &file.path) || file.has_only_grown(&now) {
            Ok(())
        } else if now.len() > self.identity.bytes {
            Err(changed(&file.path, "changed while it was being read (if it is only appended to, give --append-only)"))
        } else {
            Err(changed(&file.path, "changed while it was being read"))
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.passing.is_none() && self.all.generation == fork::generation() {
            let mut kept = self.all.kept.lock();
            if kept.get(&self.identity).is_some_and(|shared| shared.strong_count() == 0) {
                kept.remove(&self.identity);
            }
            self.all.kept_count.fetch_sub(1, Relaxed);
        }
    }
}

fn changed(path: &Path, how: &str) -> Error {
    Error::new(ErrorKind::Changed, format_args!("the file {how}; run the query again")).in_file(path)
}
