//! The files that a contender is given.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Input {
    /// The name of the data. Inputs of one name must give the same answers, whatever the format of their files.
    pub(crate) dataset: String,
    pub(crate) tables: Vec<Table>,
    /// The size of the columns that the work needs, or zero if that is not known.
    pub(crate) bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) name: String,
    /// What the files were listed from, if they were.
    pub(crate) path: Option<PathBuf>,
    pub(crate) files: Vec<PathBuf>,
}

impl Input {
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.tables.iter().flat_map(|table| &table.files)
    }

    /// The size of the files. One that several tables share counts once.
    pub(crate) fn disk_bytes(&self) -> std::io::Result<u64> {
        let mut files: Vec<_> = self.files().collect();
        files.sort();
        files.dedup();
        files.into_iter().map(|path| Ok(path.metadata()?.len())).sum()
    }
}

impl Table {
    /// The files of a folder whose names end in `extension`, in the order of their names.
    pub(crate) fn listed(name: &str, folder: PathBuf, extension: &str) -> std::io::Result<Self> {
        let mut files = Vec::new();
        for entry in std::fs::read_dir(&folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == extension) {
                files.push(path);
            }
        }
        files.sort();
        Ok(Self { name: name.into(), path: Some(folder), files })
    }
}
