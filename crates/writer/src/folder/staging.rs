//! A hidden folder, in which a write's files are made before any is seen.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile};

use super::journal::{self, Entry, Journal};
use crate::scratch;

pub(super) const STAGING_PREFIX: &str = "staging-";
pub(super) const LOCK_SUFFIX: &str = ".lock";
/// For a staging folder that holds one file, and so needs no journal.
const LONE_PREFIX: &str = ".ringscan-staging-";

/// A complete file in a staging folder.
#[derive(Debug)]
pub struct Staged {
    /// Where it is.
    pub path: PathBuf,
    /// The folder that it belongs in, relative to the table's.
    pub folder: PathBuf,
    /// What its name ends in, such as `arrow` or `csv.gz`.
    pub extension: String,
}

/// Dropping it removes the folder, with whatever has not been published.
pub struct Staging {
    /// The table's folder, or that of the one file.
    table: PathBuf,
    path: PathBuf,
    lock: NamedTempFile,
    /// Set while the journal counts on the files.
    is_needed: bool,
}

impl Staging {
    /// For files that are to be [published](Self::publish) in a table's folder.
    pub fn in_table(table: &Path) -> Result<Self> {
        let _journal = Journal::open(table)?;
        Self::create(table, &table.join(journal::FOLDER), STAGING_PREFIX)
            .with_context(|| format!("cannot write {}", table.display()))
    }

    /// For [one file](Self::publish_one) in a folder, if its writer wants a path and so cannot use a draft.
    pub fn beside(folder: &Path) -> io::Result<Self> {
        for (lock, _held) in scratch::abandoned(folder, LONE_PREFIX) {
            let _ = fs::remove_dir_all(lock.with_extension(""));
            let _ = fs::remove_file(lock);
        }
        Self::create(folder, folder, LONE_PREFIX)
    }

    fn create(table: &Path, parent: &Path, prefix: &str) -> io::Result<Self> {
        let lock = scratch::create(Builder::new().prefix(prefix).suffix(LOCK_SUFFIX), parent)?;
        let path = lock.path().with_extension("");
        fs::create_dir(&path)?;
        Ok(Self { table: table.into(), path, lock, is_needed: false })
    }

    /// The folder to write in.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The table's folder.
    pub fn table(&self) -> &Path {
        &self.table
    }

    /// All files in the folder, for a writer that has laid them out as they are to be in the table.
    pub fn files(&self) -> io::Result<Vec<Staged>> {
        let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.path.join(&folder))? {
                let (entry, folder) = (entry?, folder.clone());
                let name = entry.file_name().to_string_lossy().into_owned();
                if entry.file_type()?.is_dir() {
                    folders.push(folder.join(name));
                } else {
                    journal::sync(&entry.path())?;
                    let extension = name.split_once('.').map_or("", |(_, extension)| extension).into();
                    files.push(Staged { path: entry.path(), folder, extension });
                }
            }
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }

    /// Puts a staged file in the place of any at `target`.
    pub fn publish_one(self, staged: &Path, target: &Path) -> io::Result<()> {
        journal::sync(staged)?;
        fs::rename(staged, target)
    }

    /// Moves files into the table, under names that sort in their order and after those of earlier writes. The files of
    /// the entries in `replaces` are removed. `journal` is the table's.
    pub fn publish(
        mut self,
        journal: &mut Journal,
        entry: Entry,
        files: &[Staged],
        replaces: Vec<u64>,
    ) -> Result<Entry> {
        let table = self.table.clone();
        self.try_publish(journal, entry, files, replaces).with_context(|| format!("cannot write {}", table.display()))
    }

    fn try_publish(
        &mut self,
        journal: &mut Journal,
        mut entry: Entry,
        files: &[Staged],
        replaces: Vec<u64>,
    ) -> Result<Entry> {
        entry.number = journal.next_number().max(self.number_after_files(files));
        let name = |(at, file): (usize, &Staged)| {
            file.folder.join(format!("part-{:06}-{at:06}.{}", entry.number, file.extension))
        };
        entry.files = files.iter().enumerate().map(name).collect();
        let parent = self.path.parent().unwrap_or(&self.path);
        let staged = files.iter().map(|file| Ok(file.path.strip_prefix(parent)?.to_owned())).collect::<Result<_>>()?;
        journal::sync(&self.path)?;
        let entry = journal.record(entry, staged, replaces)?;
        self.is_needed = true;
        journal.move_in(entry.clone())?;
        self.is_needed = false;
        Ok(entry)
    }

    /// A number that no file in these files' folders has. The journal does not know of all: some writes leave no entry.
    fn number_after_files(&self, files: &[Staged]) -> u64 {
        let folders = std::collections::BTreeSet::from_iter(files.iter().map(|file| self.table.join(&file.folder)));
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let number = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix("part-")?.split_once('-')?.0.parse::<u32>().ok()
        };
        entries.filter_map(number).max().map_or(1, |last| u64::from(last) + 1)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // A lock file that stays has the next write try again.
        let is_removed = !self.is_needed && fs::remove_dir_all(&self.path).is_ok();
        self.lock.disable_cleanup(!is_removed);
    }
}
