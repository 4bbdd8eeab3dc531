//! Where sorts and aggregates spill to. DataFusion's own folder would stay for ever if the process were killed.
//!
//! ```text
//! ringscan-spill-XXXXXX.lock    a scratch file, which is made first and removed last
//! ringscan-spill-XXXXXX/        the spill files
//! ```
//!
//! A session has such a pair for as long as it has any spill file. It removes those of dead processes when it starts,
//! and whenever it makes one.

mod file;

use std::error::Error;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SpillFile, TempFileFactory};
use parking_lot::Mutex;
use ringscan_writer::scratch;
use tempfile::{Builder, NamedTempFile};

use self::file::Spill;

const PREFIX: &str = "ringscan-spill-";
const FAILURE_START: &str = "cannot spill to ";
const FAILURE_END: &str = "; make room there, or set TMPDIR to another folder";
/// DataFusion's own spill files fail with these words too.
pub(crate) const PAST_LIMIT: &str = "spilling process has exceeded";
const LOCK_SUFFIX: &str = ".lock";

/// The same runtime, whose spills go to a locked folder. That is in the folder, and has the limits, that were set.
pub(crate) fn with_locked_spills(runtime: &RuntimeEnv) -> Result<Arc<RuntimeEnv>> {
    let plain = &runtime.disk_manager;
    // DataFusion has made a folder of its own in any that `SET datafusion.runtime.temp_directory` names.
    let parent = match plain.temp_dir_paths().first().and_then(|own| own.parent()) {
        Some(named) => named.to_owned(),
        None => std::env::temp_dir(),
    };
    remove_abandoned(&parent);
    let spills = Arc::new(Spills { parent, settings: OnceLock::new(), folder: Mutex::default() });
    let manager = DiskManager::builder()
        .with_max_temp_directory_size(plain.max_temp_directory_size())
        .with_max_spill_merge_fan_in(plain.max_spill_merge_fan_in())
        .with_temp_file_factory(spills.clone());
    let disk_manager = Arc::new(manager.build()?);
    spills.settings.get_or_init(|| Arc::downgrade(&disk_manager));
    Ok(Arc::new(RuntimeEnv { disk_manager, ..runtime.clone() }))
}

/// A manager for one query, which has the session's files and limits, and merges no more than so many spills at once.
pub(crate) fn merging_at_most(spills_max: usize, session: &Arc<DiskManager>) -> Result<Arc<DiskManager>> {
    struct SessionFiles(Arc<DiskManager>);
    impl TempFileFactory for SessionFiles {
        fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
            self.0.create_tmp_file(description)
        }
    }
    // Zero is no limit.
    if (1..=spills_max).contains(&session.max_spill_merge_fan_in()) {
        return Ok(Arc::clone(session));
    }
    let manager = DiskManager::builder().with_max_spill_merge_fan_in(spills_max);
    Ok(Arc::new(manager.with_temp_file_factory(Arc::new(SessionFiles(Arc::clone(session)))).build()?))
}

struct Spills {
    parent: PathBuf,
    /// The manager that this serves, on which callers set the limit on bytes.
    settings: OnceLock<Weak<DiskManager>>,
    folder: Mutex<Weak<Folder>>,
}

impl Spills {
    fn failure(&self, cause: &dyn Error) -> DataFusionError {
        exec_datafusion_err!("{}", cannot_spill(&self.parent, cause))
    }

    fn folder(&self) -> Result<Arc<Folder>> {
        let mut current = self.folder.lock();
        if let Some(folder) = current.upgrade() {
            return Ok(folder);
        }
        let folder = Arc::new(Folder::create(&self.parent).map_err(|error| self.failure(&error))?);
        *current = Arc::downgrade(&folder);
        Ok(folder)
    }
}

impl TempFileFactory for Spills {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let settings = self.settings.get().and_then(Weak::upgrade);
        let bytes_max = settings.map_or(u64::MAX, |settings| settings.max_temp_directory_size());
        Ok(Arc::new(Spill::create(self.folder()?, bytes_max).map_err(|error| self.failure(&error))?))
    }
}

fn cannot_spill(folder: &Path, cause: &dyn Error) -> String {
    format!("{FAILURE_START}{}: {cause}{FAILURE_END}", folder.display())
}

/// Finds the message of a failed spill in what DataFusion and arrow have made of it.
pub(crate) fn failure_in(message: &str) -> Option<&str> {
    let failure = &message[message.find(FAILURE_START)?..];
    Some(&failure[..failure.find(FAILURE_END)? + FAILURE_END.len()])
}

struct Folder {
    lock: NamedTempFile,
    files_made: AtomicU64,
    /// In the files that are there now.
    bytes: AtomicU64,
}

impl Folder {
    fn create(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let lock = scratch::create(Builder::new().prefix(PREFIX).suffix(LOCK_SUFFIX), parent)?;
        DirBuilder::new().mode(0o700).create(folder_of(lock.path()))?;
        Ok(Self { lock, files_made: AtomicU64::new(0), bytes: AtomicU64::new(0) })
    }

    fn path(&self) -> PathBuf {
        folder_of(self.lock.path())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // A lock file that stays has a later session try again.
        let is_removed = remove_folder_of(self.lock.path());
        self.lock.disable_cleanup(!is_removed);
    }
}

fn folder_of(lock: &Path) -> PathBuf {
    lock.with_extension("")
}

/// Returns whether the folder is gone.
fn remove_folder_of(lock: &Path) -> bool {
    match fs::remove_dir_all(folder_of(lock)) {
        Ok(()) => true,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

fn remove_abandoned(parent: &Path) {
    for (lock, _held) in scratch::abandoned(parent, PREFIX) {
        if lock.to_string_lossy().ends_with(LOCK_SUFFIX) && remove_folder_of(&lock) {
            let _ = fs::remove_file(lock);
        }
    }
}
