//! The packed copy of one file, as one snapshot has found it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::{Charge, Pool};

use super::directory::Directory;
use super::file::read_directory;
use crate::chunk::Identity;
use crate::format::ipc::FileMetadata;
use crate::io::{Derived, Io, OpenFile};
use crate::{Error, ErrorKind, Result};

pub(crate) struct PackedCopy {
    derived: Derived,
    loaded: Arc<LoadedDirectory>,
    /// Opened by the first read, since a scan may well skip all of the file.
    file: OnceLock<Arc<OpenFile>>,
    /// It has been deleted or replaced since it was found.
    is_gone: AtomicBool,
}

/// The directory of one version of a copy, shared by all snapshots.
struct LoadedDirectory {
    directory: Directory,
    copy: Identity,
    is_damaged: AtomicBool,
    _charge: Charge,
}

/// What was last found in the place of a file's copy. It lives with the file's cached metadata.
#[derive(Default)]
pub(crate) struct LastDirectory(Mutex<Option<Found>>);

/// One version of a copy, with its directory unless it is of no use.
type Found = (Identity, Option<Arc<LoadedDirectory>>);

impl PackedCopy {
    /// The copy of `source`, if it has a sound one. This blocks.
    pub(crate) fn find(
        source: &OpenFile,
        metadata: &FileMetadata,
        index_dir: Option<&Path>,
        pool: &Pool,
    ) -> Option<Self> {
        let derived = Derived::of(source, index_dir);
        let path = derived.copy();
        let version = Identity::of(&fs::metadata(&path).ok()?);
        let known = metadata.last_directory.0.lock().clone().filter(|(known, _)| *known == version);
        let (_, loaded) = match known {
            Some(found) => found,
            // Directories stay for as long as a snapshot does, so they must leave room for reading.
            None if pool.stats().charged_bytes > pool.budget_bytes() / 2 => return None,
            None => {
                let found = load(&path, version, source, metadata, pool);
                *metadata.last_directory.0.lock() = Some(found.clone());
                found
            }
        };
        Some(Self { derived, loaded: loaded?, file: OnceLock::new(), is_gone: AtomicBool::new(false) })
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.loaded.directory
    }

    /// The size of the whole copy.
    pub(crate) fn bytes(&self) -> u64 {
        self.loaded.copy.bytes
    }

    /// Whether a scan that is being planned should count on it.
    pub(crate) fn is_usable(&self) -> bool {
        !self.is_gone.load(Relaxed) && !self.loaded.is_damaged.load(Relaxed)
    }

    pub(super) async fn open(&self, io: &Io) -> Result<Arc<OpenFile>> {
        if let Some(file) = self.file.get() {
            return Ok(Arc::clone(file));
        }
        let (descriptors, path) = (Arc::clone(&io.descriptors), self.derived.copy());
        let file = io.file_threads.spawn(async move { descriptors.hold_spare(path) }).await?;
        if file.identity != self.loaded.copy {
            return Err(Error::new(ErrorKind::Changed, "the copy has been replaced"));
        }
        Ok(Arc::clone(self.file.get_or_init(|| Arc::new(file))))
    }

    /// Takes note that a read of the copy has failed, so that later scans do not try it.
    pub(crate) async fn note_failure(&self, error: &Error, io: &Io) {
        if matches!(error.kind(), ErrorKind::Changed | ErrorKind::NotFound) {
            // Whatever is in its place now is judged when the next snapshot finds it.
            self.is_gone.store(true, Relaxed);
            return;
        }
        if self.loaded.is_damaged.swap(true, Relaxed) {
            return;
        }
        warn(&self.derived.copy(), error.message());
        let mark = self.derived.damage_mark();
        // A process that may only read the folder cannot leave a mark. The warning then has to do.
        let _ = io.file_threads.spawn(async move { Ok(File::create_new(mark).is_ok()) }).await;
    }
}

fn load(path: &Path, version: Identity, source: &OpenFile, metadata: &FileMetadata, pool: &Pool) -> Found {
    match read_directory(path, &source.identity, &metadata.ipc) {
        Ok((directory, copy)) => {
            let (_charge, is_damaged) = (pool.charge(directory.heap_bytes()), AtomicBool::new(false));
            (copy, Some(Arc::new(LoadedDirectory { directory, copy, is_damaged, _charge })))
        }
        Err(cause) => {
            if cause.kind() != io::ErrorKind::NotFound {
                warn(path, cause);
            }
            (version, None)
        }
    }
}

fn warn(path: &Path, cause: impl Display) {
    tracing::warn!(
        target: "ringscan::index",
        "the packed copy {} is ignored: {cause}; run `ringscan pack` again",
        path.display()
    );
}
