//! Removes the copies and indexes of files that are gone, and the drafts of runs that were killed. This blocks.
//!
//! A `.ringscan` folder belongs to the files beside it. An index folder may be shared with other tables, whose disks may
//! not even be mounted now. So a file there goes only if its source is known to have been in one of this table's folders.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use pollster::block_on;

use crate::format::packed::read_source_path;
use crate::io::{DERIVED_FOLDER, Derived, Remote, as_url, has_wildcard, is_hidden, real_path, remove_abandoned_drafts};

/// One run tries at most so many paths to find the sources of indexes that have no copy. The rest of those stay.
const GUESSES_MAX: usize = 1 << 20;

/// The places of one table.
pub(super) struct Tidying<'a> {
    /// Its folder, file, glob or URL, unless it is a list of files.
    pub(super) source: Option<&'a Path>,
    /// Its files as they are now, and their derived files.
    pub(super) files: Vec<(&'a Path, &'a Derived)>,
    pub(super) store: Option<&'a dyn Remote>,
    /// Set unless derived files go beside the data.
    pub(super) shared_folder: Option<&'a Path>,
}

impl Tidying<'_> {
    /// Returns for how many files something was removed.
    pub(super) fn run(&self) -> usize {
        let data_folders = self.data_folders();
        let mut orphans = Vec::new();
        if let Some(folder) = self.shared_folder {
            let (in_use, real_folders) = (self.in_use(), data_folders.iter().map(|folder| real_path(folder)).collect());
            let unused = derived_in(folder).into_iter().filter(|derived| !in_use.contains(derived));
            let mut guesses_left = GUESSES_MAX;
            orphans.extend(unused.filter(|derived| match read_source_path(&derived.copy()) {
                Ok(source) => self.has_lost(&source, &real_folders),
                Err(_) => {
                    guess_source(derived, &real_folders, &mut guesses_left).is_some_and(|source| is_gone(&source))
                }
            }));
        } else {
            orphans.extend(data_folders.iter().flat_map(|folder| orphans_beside(folder)));
        }
        orphans.iter().filter(|derived| remove(derived)).count()
    }

    fn in_use(&self) -> HashSet<&Derived> {
        self.files.iter().map(|(_, derived)| *derived).collect()
    }

    /// The local folders that have the table's files, or may have had some.
    fn data_folders(&self) -> BTreeSet<PathBuf> {
        let local_files = self.files.iter().filter(|(path, _)| as_url(path).is_none());
        let mut folders: BTreeSet<_> = local_files.filter_map(|(path, _)| Some(path.parent()?.to_owned())).collect();
        let mut unwalked: Vec<_> = self.source.filter(|path| path.is_dir()).map(Path::to_owned).into_iter().collect();
        if let Some(pattern) =
            self.source.filter(|path| !path.exists() && as_url(path).is_none()).and_then(Path::parent)
        {
            folders.insert(pattern.to_owned());
            folders
                .extend(pattern.to_str().and_then(|pattern| glob::glob(pattern).ok()).into_iter().flatten().flatten());
        }
        while let Some(folder) = unwalked.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if !is_hidden(&entry.file_name()) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    unwalked.push(entry.path());
                }
            }
            folders.insert(folder);
        }
        // The folder of a bare file name is empty.
        folders.into_iter().map(|folder| Path::new(".").join(folder)).filter(|folder| folder.is_dir()).collect()
    }

    /// Whether a file or an object was in one of this table's places, and is gone.
    fn has_lost(&self, source: &Path, real_folders: &BTreeSet<PathBuf>) -> bool {
        if let Some(url) = as_url(source) {
            let root = self.source.and_then(as_url).map(Path::new).into_iter().flatten();
            let root: PathBuf = root.take_while(|part| !has_wildcard(part)).collect();
            // A listing passes over some objects, so only the store can tell.
            let is_gone = |store: &dyn Remote| {
                block_on(store.list(url)).is_ok_and(|objects| objects.iter().all(|object| object.url != url))
            };
            return !root.as_os_str().is_empty() && source.starts_with(root) && self.store.is_some_and(is_gone);
        }
        // Whole folders below the table's own may have been deleted.
        let depth = if self.source.is_some_and(Path::is_dir) { usize::MAX } else { 1 };
        source.ancestors().skip(1).take(depth).any(|folder| real_folders.contains(folder)) && is_gone(source)
    }
}

/// An index does not name its source, but its own name has a hash of that path.
fn guess_source(derived: &Derived, real_folders: &BTreeSet<PathBuf>, guesses_left: &mut usize) -> Option<PathBuf> {
    *guesses_left = guesses_left.checked_sub(real_folders.len())?;
    let mut paths = real_folders.iter().map(|folder| folder.join(derived.data_name()));
    paths.find(|path| Derived::in_folder(derived.folder(), path) == *derived)
}

/// The derived files in a folder. Its abandoned drafts are removed on the way.
fn derived_in(folder: &Path) -> BTreeSet<Derived> {
    remove_abandoned_drafts(folder);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Derived::containing(&entry.path())).collect()
}

/// Those in the `.ringscan` folder of `data_folder` that belong to no file there.
fn orphans_beside(data_folder: &Path) -> BTreeSet<Derived> {
    // These are listed first, so that a file which arrives and is packed meanwhile keeps its copy.
    let mut orphans = derived_in(&data_folder.join(DERIVED_FOLDER));
    if orphans.is_empty() {
        return orphans;
    }
    let Ok(entries) = fs::read_dir(data_folder).and_then(Iterator::collect::<Result<Vec<_>, _>>) else {
        return BTreeSet::new();
    };
    for entry in entries {
        orphans.remove(&Derived::of_path(&entry.path(), None));
    }
    // The folder may be some other table's index folder too. Names there have the hash of a whole path.
    orphans.retain(|derived| {
        let source = read_source_path(&derived.copy()).unwrap_or_default();
        let names = [derived.data_name(), source.file_name().unwrap_or_default()];
        names.iter().any(|name| Derived::of_path(&data_folder.join(name), None) == *derived)
    });
    orphans
}

fn is_gone(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == NotFound)
}

/// Tells whether there was anything that could be removed.
fn remove(derived: &Derived) -> bool {
    let paths = [derived.index().to_owned(), derived.damage_mark(), derived.copy()];
    paths.map(fs::remove_file).iter().any(Result::is_ok)
}
