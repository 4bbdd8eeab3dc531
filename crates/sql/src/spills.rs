//! Where sorts and aggregates spill to. DataFusion's own folder would stay for ever if the process were killed.
//!
//! ```text
//! ringscan-spill-XXXXXX.lock    a scratch file, which is made first and removed last
//! ringscan-spill-XXXXXX/        DataFusion's spill files
//! ```
//!
//! A session has such a pair for as long as it has any spill file. It removes those of dead processes when it starts,
//! and whenever it makes one.

use std::error::Error;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tempfile::{Builder, NamedTempFile};

use ringscan_writer::scratch;

const PREFIX: &str = "ringscan-spill-";
const FAILURE_START: &str = "cannot spill to ";
const FAILURE_END: &str = "; make room there, or set TMPDIR to another folder";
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
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        let folder = self.folder()?;
        if let Some(settings) = self.settings.get().and_then(Weak::upgrade) {
            folder.files.set_max_temp_directory_size(settings.max_temp_directory_size())?;
        }
        Ok(Arc::new(Spill {
            file: folder.files.create_tmp_file(description).map_err(|error| self.failure(&error))?,
            folder,
        }))
    }
}

/// One of DataFusion's spill files, which keeps its folder locked. It may outlive its session.
struct Spill {
    file: Arc<dyn SpillFile>,
    folder: Arc<Folder>,
}

impl SpillFile for Spill {
    fn path(&self) -> Option<&Path> {
        self.file.path()
    }

    fn size(&self) -> Option<u64> {
        self.file.size()
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.file.read_stream()
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let folder = self.folder.lock.path().parent().unwrap_or(Path::new("")).to_owned();
        let writer =
            self.file.open_writer().map_err(|error| exec_datafusion_err!("{}", cannot_spill(&folder, &error)))?;
        Ok(Box::new(Writer { writer, folder }))
    }
}

/// Names the folder in its errors.
struct Writer {
    writer: Box<dyn SpillWriter>,
    folder: PathBuf,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| {
            let causes = std::iter::successors(error.get_ref().map(|it| it as &dyn Error), |&cause| cause.source());
            let own = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).last().unwrap_or(&error);
            match own.raw_os_error() {
                Some(_) => io::Error::other(cannot_spill(&self.folder, own)),
                None => error,
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        self.writer.finish()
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
    /// Makes the files in the folder, and counts their bytes.
    files: Arc<DiskManager>,
    lock: NamedTempFile,
}

impl Folder {
    fn create(parent: &Path) -> Result<Self> {
        remove_abandoned(parent);
        let lock = scratch::create(Builder::new().prefix(PREFIX).suffix(LOCK_SUFFIX), parent)?;
        let path = folder_of(lock.path());
        DirBuilder::new().mode(0o700).create(&path)?;
        match DiskManager::builder().with_mode(DiskManagerMode::Directories(vec![path.clone()])).build() {
            Ok(files) => Ok(Self { files: Arc::new(files), lock }),
            Err(error) => {
                let _ = fs::remove_dir(path);
                Err(error)
            }
        }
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
