//! What a listing has passed over that looks like data, and what to tell the user of it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::listing::{is_arrow_by_name, is_underscored};
use crate::runtime::Notices;
use crate::{Error, ErrorKind};

/// Hugging Face's `datasets` names a folder's data files in this one, and keeps the results of `map` beside them.
pub(super) const DATASET_STATE: &str = "state.json";
pub(super) const DATASET_STATE_BYTES_MAX: u64 = 16 << 20;

const ARCHIVE_EXTENSIONS: [&str; 7] = ["gz", "zst", "zstd", "lz4", "bz2", "xz", "zip"];
const DATA_EXTENSIONS: [&str; 7] = ["parquet", "pq", "csv", "tsv", "jsonl", "ndjson", "orc"];
/// A JSON file with one of these in its name is taken to describe the data beside it.
const DESCRIBING_WORDS: [&str; 6] = ["config", "info", "manifest", "meta", "schema", "state"];
const NAMED_MAX: usize = 3;

/// The names of the data files, if `state` is the [`DATASET_STATE`] of a dataset.
pub(super) fn dataset_files(state: &[u8]) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct State {
        #[serde(rename = "_data_files")]
        files: Vec<DataFile>,
    }
    #[derive(Deserialize)]
    struct DataFile {
        filename: String,
    }
    Some(serde_json::from_slice::<State>(state).ok()?.files.into_iter().map(|file| file.filename).collect())
}

#[derive(Default)]
pub(crate) struct LeftOut {
    /// Files that are neither Arrow nor hidden.
    pub(crate) files: Vec<PathBuf>,
    /// Folders whose names start with `_`.
    pub(crate) folders: Vec<PathBuf>,
}

impl LeftOut {
    /// Takes note of a path that has a hidden name somewhere below `root`.
    pub(super) fn note_hidden(&mut self, root: &Path, path: &Path) {
        let below = path.ancestors().take_while(|above| *above != root);
        let hidden = below.filter(|it| it.file_name().is_some_and(is_underscored) && key_of(it).is_some()).last();
        if let Some(folder) = hidden.filter(|folder| self.folders.last().is_none_or(|last| last != folder)) {
            self.folders.push(folder.into());
        }
    }

    /// The error for a table in which nothing was found.
    pub(crate) fn nothing_in(&self, path: &Path) -> Error {
        let mut message = "there are no Arrow files here".to_owned();
        let data = self.files.iter().filter(|file| is_data(file)).min();
        if let Some(file) = data.or_else(|| self.files.iter().min()) {
            message += &format!(", only others such as {}{}", file.display(), remedy(file));
        }
        if let Some(folder) = self.folders.iter().min_by_key(|folder| (key_of(folder).is_none(), *folder)) {
            message += &format!("; {}", skipped(folder));
        }
        Error::new(ErrorKind::NotFound, message).in_file(path)
    }

    /// Warns of what a table at `path` may be thought to have.
    pub(crate) fn warn(&self, path: &Path, notices: &Notices) {
        if let Some((first, names)) = self.data_files() {
            let message = format!("only Arrow files are read, which leaves out {names}");
            notices.warn(format!("files in {}", path.display()), message + remedy(first));
        }
        if let Some(folder) = self.folders.iter().filter(|folder| key_of(folder).is_some()).min() {
            notices.warn(format!("folders in {}", path.display()), skipped(folder));
        }
    }

    /// The first file that looks like data, and the names of a few.
    pub(crate) fn data_files(&self) -> Option<(&Path, String)> {
        let mut data: Vec<_> = self.files.iter().filter(|file| is_data(file)).collect();
        data.sort_unstable();
        let named: Vec<_> = data.iter().take(NAMED_MAX).map(|file| file.display().to_string()).collect();
        let more = data.len() - named.len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        data.first().map(|first| (first.as_path(), named.join(", ") + &more))
    }
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|extension| known.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// The name that a file has once it is unpacked.
fn unpacked(path: &Path) -> PathBuf {
    if has_extension(path, &ARCHIVE_EXTENSIONS) { path.with_extension("") } else { path.into() }
}

fn is_archived_arrow(path: &Path) -> bool {
    has_extension(path, &ARCHIVE_EXTENSIONS) && is_arrow_by_name(&unpacked(path))
}

fn is_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_json = has_extension(&unpacked(path), &["json"]) && !DESCRIBING_WORDS.iter().any(|word| name.contains(word));
    is_json || is_archived_arrow(path) || has_extension(&unpacked(path), &DATA_EXTENSIONS)
}

fn remedy(path: &Path) -> &'static str {
    match (is_archived_arrow(path), is_data(path)) {
        (true, _) => "; an archive has to be unpacked first",
        (false, true) => "; `ringscan import` converts Parquet, CSV and JSON lines",
        (false, false) => "",
    }
}

fn key_of(folder: &Path) -> Option<&str> {
    Some(folder.file_name().and_then(OsStr::to_str)?.split_once('=')?.0)
}

fn skipped(folder: &Path) -> String {
    let pattern = key_of(folder).map_or_else(|| folder.into(), |key| folder.with_file_name(format!("{key}=*")));
    format!("names that start with _ are skipped, such as {}, which '{}' reads", folder.display(), pattern.display())
}
