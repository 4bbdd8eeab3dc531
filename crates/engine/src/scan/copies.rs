//! Looks for the packed copies of a snapshot's files, once for each snapshot.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::try_join_all;
use ringscan_buffer_pool::Pool;

use super::file_set::TableFile;
use super::scanner::Scanner;
use crate::Result;
use crate::format::packed::PackedCopy;
use crate::io::Derived;

/// A few files are spread over this many tasks, since reading a directory waits for the disk.
const TASKS_MIN: usize = 4;
const FILES_PER_TASK_MAX: usize = 256;

/// Afterwards each file's [`copy`](TableFile::copy) is set.
pub(crate) async fn find_copies(scanner: &Scanner, files: &[TableFile], index_dir: Option<&Arc<Path>>) -> Result<()> {
    let unknown: Vec<_> = files.iter().filter(|file| file.copy.get().is_none()).collect();
    let mut tasks = Vec::new();
    for files in unknown.chunks(unknown.len().div_ceil(TASKS_MIN).clamp(1, FILES_PER_TASK_MAX)) {
        let files: Vec<_> = files.iter().copied().cloned().collect();
        let (index_dir, pool) = (index_dir.cloned(), scanner.store.memory().pool.clone());
        tasks.push(scanner.file_threads().spawn(async move {
            find_each(&files, index_dir.as_deref(), &pool);
            Ok(())
        }));
    }
    try_join_all(tasks).await?;
    Ok(())
}

fn find_each(files: &[TableFile], index_dir: Option<&Path>, pool: &Pool) {
    // Files come folder by folder, so a table with no copies costs one look for each folder.
    let (mut last_folder, mut folder_exists) = (PathBuf::new(), false);
    for file in files {
        let folder = Derived::folder_of(&file.open, index_dir);
        if folder != last_folder {
            folder_exists = folder.is_dir();
            last_folder = folder;
        }
        let copy = if folder_exists { PackedCopy::find(&file.open, &file.metadata, index_dir, pool) } else { None };
        file.copy.get_or_init(|| copy.map(Arc::new));
    }
}
