//! What has been written to a table's folder. docs/formats.md has the format.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::staging::{LOCK_SUFFIX, STAGING_PREFIX};
use crate::{Draft, scratch};

pub(super) const FOLDER: &str = ".ringscan-writes";
const VERSION: u32 = 1;

/// Something that a write has read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// A file's real path, or a name for what is no file.
    pub name: String,
    /// Changes when its contents do.
    pub version: String,
}

/// One write.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    version: u32,
    /// Later writes have higher numbers.
    pub number: u64,
    /// An entry with none is removed once its files are in place.
    pub inputs: Vec<Input>,
    /// What else decided its files, such as their order.
    pub settings: String,
    /// In all its files.
    pub rows: u64,
    /// Relative to the table's folder.
    pub files: Vec<PathBuf>,
    /// Set until its files are in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    moving: Option<Moving>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Moving {
    /// Where each of the entry's files is until it is moved, relative to the journal's folder.
    staged: Vec<PathBuf>,
    /// The numbers of the entries that go, with their files.
    replaces: Vec<u64>,
}

impl Entry {
    /// An entry that has no files yet.
    pub fn new(inputs: Vec<Input>, settings: String) -> Self {
        Self { version: VERSION, inputs, settings, ..Self::default() }
    }
}

/// A folder's journal, which no other process can change for as long as this is kept.
pub struct Journal {
    table: PathBuf,
    /// Oldest first.
    pub entries: Vec<Entry>,
    _lock: File,
}

impl Journal {
    /// Makes the folder if need be, and finishes or removes what dead processes have left in it.
    pub fn open(table: &Path) -> Result<Self> {
        Self::recover(table).with_context(|| format!("cannot write {}", table.display()))
    }

    fn recover(table: &Path) -> Result<Self> {
        let folder = table.join(FOLDER);
        ensure!(!table.is_file(), "it is a file, and a folder is needed");
        fs::create_dir_all(&folder)?;
        let lock = File::options().create(true).append(true).open(folder.join("lock"))?;
        // Where the file system has no locks, only one write may run at a time.
        let _ = lock.lock();
        let mut this = Self { table: table.into(), entries: Vec::new(), _lock: lock };
        for file in fs::read_dir(&folder)? {
            let path = file?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                this.entries.push(read_entry(&path).with_context(|| path.display().to_string())?);
            }
        }
        this.entries.sort_by_key(|entry| entry.number);
        while let Some(unfinished) = this.entries.iter().find(|entry| entry.moving.is_some()) {
            this.move_in(unfinished.clone())?;
        }
        for (lock, _held) in scratch::abandoned(&folder, STAGING_PREFIX) {
            if lock.to_string_lossy().ends_with(LOCK_SUFFIX) {
                if_there(fs::remove_dir_all(lock.with_extension("")))?;
                if_there(fs::remove_file(lock))?;
            }
        }
        Ok(this)
    }

    /// Whether all of an entry's files are still in the table.
    pub fn is_whole(&self, entry: &Entry) -> bool {
        self.paths_of(entry).all(|path| path.exists())
    }

    /// An entry's files, below the path that the table was opened by.
    pub fn paths_of(&self, entry: &Entry) -> impl Iterator<Item = PathBuf> {
        entry.files.iter().map(|file| self.table.join(file))
    }

    /// Gives inputs other names. `new_names` is by the old ones.
    pub fn rename_inputs(&mut self, new_names: &HashMap<String, String>) -> Result<()> {
        for at in 0..self.entries.len() {
            let mut is_changed = false;
            for input in &mut self.entries[at].inputs {
                if let Some(name) = new_names.get(&input.name) {
                    (input.name, is_changed) = (name.clone(), true);
                }
            }
            if is_changed {
                self.save(&self.entries[at]).with_context(|| format!("cannot write {}", self.table.display()))?;
            }
        }
        Ok(())
    }

    pub(super) fn next_number(&self) -> u64 {
        self.entries.last().map_or(1, |last| last.number.saturating_add(1))
    }

    /// Makes a write take effect. Once this has succeeded, its staged files must stay until they are [moved](Self::move_in).
    pub(super) fn record(&mut self, mut entry: Entry, staged: Vec<PathBuf>, replaces: Vec<u64>) -> Result<Entry> {
        entry.moving = Some(Moving { staged, replaces });
        self.save(&entry)?;
        self.entries.push(entry.clone());
        Ok(entry)
    }

    /// Every step can be taken twice. Old files go before new ones come, so that no query sees a row in both.
    pub(super) fn move_in(&mut self, mut entry: Entry) -> Result<()> {
        let Some(Moving { staged, replaces }) = entry.moving.take() else { return Ok(()) };
        let (folder, mut changed) = (self.table.join(FOLDER), BTreeSet::new());
        for file in self.entries.iter().filter(|old| replaces.contains(&old.number)).flat_map(|old| &old.files) {
            if_there(fs::remove_file(self.table.join(file)))?;
            changed.extend(file.ancestors().skip(1).map(|above| self.table.join(above)));
        }
        for (staged, file) in staged.iter().zip(&entry.files) {
            let target = self.table.join(file);
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            if_there(fs::rename(folder.join(staged), &target))?;
            changed.extend(file.ancestors().skip(1).map(|above| self.table.join(above)));
        }
        changed.iter().try_for_each(|folder| if_there(sync(folder)))?;
        for &number in &replaces {
            if_there(fs::remove_file(self.path_of(number)))?;
        }
        self.entries.retain(|old| old.number != entry.number && !replaces.contains(&old.number));
        if entry.inputs.is_empty() {
            return Ok(fs::remove_file(self.path_of(entry.number))?);
        }
        self.save(&entry)?;
        self.entries.insert(self.entries.partition_point(|old| old.number < entry.number), entry);
        Ok(())
    }

    fn path_of(&self, number: u64) -> PathBuf {
        self.table.join(FOLDER).join(format!("{number:06}.json"))
    }

    fn save(&self, entry: &Entry) -> Result<()> {
        let folder = self.table.join(FOLDER);
        let mut draft = Draft::create(&folder)?;
        draft.file.write_all(&serde_json::to_vec_pretty(entry)?)?;
        draft.publish(&self.path_of(entry.number))?;
        // The entry has taken effect, so a failure here must not make its writer remove the staged files.
        let _ = sync(&folder);
        Ok(())
    }
}

fn read_entry(path: &Path) -> Result<Entry> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let bytes = fs::read(path)?;
    let Versioned { version } = serde_json::from_slice(&bytes).context("it is damaged")?;
    ensure!(version == VERSION, "it has version {version}, and so needs a later Ringscan");
    let entry: Entry = serde_json::from_slice(&bytes).context("it is damaged")?;
    let mut paths = entry.files.iter().chain(entry.moving.iter().flat_map(|moving| &moving.staged));
    let is_inside = |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(paths.all(is_inside), "it is damaged: it names a file outside the table");
    Ok(entry)
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn if_there(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A journal of version 1 whose second write was killed while it replaced the first.
    #[test]
    fn a_write_that_was_killed_while_moving_its_files_is_finished() {
        let table = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = table.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write(".ringscan-writes/000001.json", include_str!("../../tests/golden/journal-v1/000001.json"));
        write(".ringscan-writes/000002.json", include_str!("../../tests/golden/journal-v1/000002.json"));
        write(".ringscan-writes/staging-abc123.lock", "");
        write(".ringscan-writes/staging-abc123/0-1", "new");
        write("day=01/part-000001-000000.arrow", "old");
        write("day=01/part-000002-000000.arrow", "new");

        let journal = Journal::open(table.path()).unwrap();
        let [entry] = &journal.entries[..] else { panic!("{:?}", journal.entries) };
        assert_eq!((entry.number, entry.rows, &*entry.inputs[0].name), (2, 20, "/exports/events.parquet"));
        assert!(journal.is_whole(entry) && entry.moving.is_none());
        assert!(!table.path().join("day=01/part-000001-000000.arrow").exists());
        assert_eq!(fs::read_dir(table.path().join(FOLDER)).unwrap().count(), 2);
    }
}
