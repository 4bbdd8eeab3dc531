//! The files that tables have opened, remembered so that the cache can forget those that have gone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringscan_buffer_pool::sync::Mutex;

use super::open::Opened;
use super::source::{Source, SourceKind};
use crate::Result;
use crate::chunk::Identity;
use crate::scan::Scanner;

const REMEMBERED_PATHS_MAX: usize = 1024;

/// The files that a table has opened, kept so that a later snapshot can tell which have gone.
#[derive(Clone, Default)]
pub(super) struct SeenFiles(Arc<Mutex<Vec<(PathBuf, Identity)>>>);

/// The files of recently used paths, so that a table made anew for each query notices deletions too.
#[derive(Default)]
pub(crate) struct SeenFilesByPath(Mutex<HashMap<PathBuf, SeenFiles>>);

impl SeenFilesByPath {
    pub(super) fn of(&self, source: &Source) -> SeenFiles {
        let SourceKind::Path(path) = &source.0 else { return SeenFiles::default() };
        let mut seen_files = self.0.lock();
        if seen_files.len() >= REMEMBERED_PATHS_MAX {
            seen_files.clear();
        }
        seen_files.entry(path.clone()).or_default().clone()
    }
}

impl SeenFiles {
    /// Frees the cache of files that have been deleted or replaced. Those in `unopened` are still listed.
    pub(super) async fn update(&self, scanner: &Scanner, opened: &[Opened], unopened: &HashSet<&Path>) -> Result<()> {
        let current: HashSet<_> = opened.iter().map(|(file, _)| file.identity).collect();
        let left: Vec<_> = {
            let mut listing = self.0.lock();
            let left = listing.extract_if(.., |(path, _)| !unopened.contains(path.as_path()));
            let left = left.filter(|(_, identity)| !current.contains(identity)).collect();
            listing.extend(opened.iter().map(|(file, _)| (file.path.clone(), file.identity)));
            left
        };
        if left.is_empty() {
            return Ok(());
        }
        let store = Arc::clone(&scanner.store);
        let purge = async move {
            let gone: HashSet<_> =
                left.into_iter().filter(|(path, identity)| !identity.is_at(path)).map(|file| file.1).collect();
            store.evict_files(&gone);
            Ok(())
        };
        scanner.file_threads().spawn(purge).await
    }
}
