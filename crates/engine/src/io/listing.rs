//! Which files a path stands for, and the Hive values that their folders give them. This blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::left_out::{DATASET_STATE, DATASET_STATE_BYTES_MAX, LeftOut, dataset_files};
use crate::{Error, Result};

const ARROW_EXTENSIONS: [&str; 6] = ["arrow", "arrows", "feather", "ipc", "arrow_file", "stream"];
/// Endings of unfinished and spare copies, which start like Arrow and are no part of a table.
const SCRATCH_EXTENSIONS: [&str; 12] = [
    "tmp",
    "temp",
    "part",
    "partial",
    "inprogress",
    "incomplete",
    "download",
    "crdownload",
    "bak",
    "old",
    "orig",
    "swp",
];

/// The keys and values of the `key=value` folders above a file.
pub(crate) type Partitions = Vec<(String, Option<String>)>;

/// One version of one object.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Object {
    /// With nothing escaped.
    pub url: String,
    /// Its ETag, or failing that its time.
    pub version: String,
    /// Its size.
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    /// From `key=value` folders, outermost first. `None` is Hive's null.
    pub(crate) partitions: Partitions,
    /// The file was found by looking, so it may be gone by now without that being an error.
    pub(crate) discovered: bool,
    /// Set if the path is a URL.
    pub(crate) object: Option<Object>,
}

/// Exactly these files, in this order. The `key=value` folders right above each are its partitions.
pub(crate) fn list_files(paths: &[PathBuf]) -> Vec<Listed> {
    let listed = paths.iter().map(|path| {
        let folders = path.parent().into_iter().flat_map(|parent| parent.iter().rev());
        let mut partitions: Vec<_> = folders.map_while(partition).collect();
        partitions.reverse();
        Listed { path: path.clone(), partitions, discovered: false, object: None }
    });
    listed.collect()
}

/// What a path stands for.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) listed: Vec<Listed>,
    pub(crate) left_out: LeftOut,
}

/// A file, the Arrow files under a folder, or those that a glob matches, in the order of their paths. With `or_others`,
/// files of other kinds are listed where there are no Arrow files.
pub(crate) fn list_path(path: &Path, or_others: bool) -> Result<Found> {
    let mut search = Search::default();
    let root = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => search.folder(path).map(|()| path.into())?,
        Ok(_) => {
            let file = Listed { path: path.into(), partitions: Vec::new(), discovered: false, object: None };
            return Ok(Found { listed: vec![file], ..Found::default() });
        }
        Err(_) if has_wildcard(path.as_os_str()) => search.glob(path)?,
        Err(error) => return Err(Error::io(path, error)),
    };
    if or_others && search.found.is_empty() {
        search.found = std::mem::take(&mut search.left_out.files);
        search.found.retain(|path| !is_scratch(path));
    }
    search.drop_repeats(&root);
    search.found.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    let listed = search.found.into_iter().map(|path| Listed {
        partitions: partitions_below(&root, &path),
        discovered: true,
        path,
        object: None,
    });
    Ok(Found { listed: listed.collect(), left_out: search.left_out })
}

/// A path as people write it, with a leading `~` or as a `file://` URL, as the file system takes it.
pub fn local_path(path: &Path) -> PathBuf {
    let url = path.to_str().and_then(|text| text.strip_prefix("file://"));
    if let Some(rest) = url.map(|rest| rest.strip_prefix("localhost").filter(|it| it.starts_with('/')).unwrap_or(rest))
    {
        // The names of Hive folders have escapes of their own.
        let is_literal = fs::exists(rest).unwrap_or(false);
        return if is_literal { rest.into() } else { OsString::from_vec(percent_decode_str(rest).collect()).into() };
    }
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(mut home)) if !fs::exists("~").unwrap_or(false) => {
            home.push(rest);
            home.extend((path.as_os_str().as_encoded_bytes().ends_with(b"/")).then_some(""));
            home
        }
        _ => path.into(),
    }
}

pub(super) fn partitions_below(root: &Path, path: &Path) -> Partitions {
    path.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten().filter_map(partition).collect()
}

pub(super) fn is_arrow_by_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ARROW_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

#[derive(Default)]
struct Search {
    found: Vec<PathBuf>,
    left_out: LeftOut,
}

impl Search {
    fn folder(&mut self, root: &Path) -> Result<()> {
        // Real folders go first, so that a link never lends a folder its name.
        let (mut folders, mut links) = (vec![root.to_path_buf()], Vec::new());
        // Links can lead to a folder twice, or round in a circle.
        let mut visited = HashSet::new();
        while let Some(folder) = folders.pop().or_else(|| links.pop()) {
            let failed = |error: io::Error| Error::io(&folder, error);
            let (metadata, entries) =
                match fs::metadata(&folder).and_then(|metadata| Ok((metadata, fs::read_dir(&folder)?))) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && folder != root => continue,
                    result => result.map_err(failed)?,
                };
            if !visited.insert((metadata.dev(), metadata.ino())) {
                continue;
            }
            let (first, mut has_state) = (self.found.len(), false);
            for entry in entries {
                let entry = entry.map_err(failed)?;
                let (path, kind) = (entry.path(), entry.file_type().map_err(failed)?);
                has_state |= entry.file_name() == DATASET_STATE;
                match () {
                    () if kind.is_dir() && is_underscored(&entry.file_name()) => self.left_out.folders.push(path),
                    () if is_hidden(&entry.file_name()) => {}
                    () if kind.is_dir() => folders.push(path),
                    () if kind.is_symlink() && path.is_dir() => links.push(path),
                    () => self.file(path)?,
                }
            }
            if has_state {
                self.keep_dataset_files(&folder, first)?;
            }
        }
        Ok(())
    }

    /// Of a folder's files, which were found from `first` on, keeps those that its state names, if it is a dataset's.
    fn keep_dataset_files(&mut self, folder: &Path, first: usize) -> Result<()> {
        let (path, mut state) = (folder.join(DATASET_STATE), Vec::new());
        if !path.is_file() {
            return Ok(());
        }
        // A file of this name that cannot be read is more likely somebody else's than a dataset's.
        let _ = File::open(&path).and_then(|file| file.take(DATASET_STATE_BYTES_MAX).read_to_end(&mut state));
        let Some(names) = dataset_files(&state) else { return Ok(()) };
        let there: HashSet<_> = self.found.drain(first..).collect();
        for named in names.iter().map(|name| folder.join(name)) {
            if !there.contains(&named) {
                return Err(
                    Error::invalid(format_args!("it names {}, which is not there", named.display())).in_file(&path)
                );
            }
            self.found.push(named);
        }
        Ok(())
    }

    /// Returns the part of the pattern before its first wildcard.
    fn glob(&mut self, pattern: &Path) -> Result<PathBuf> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::invalid(format_args!("no such file, and not a valid glob: {cause}")).in_file(pattern)
        };
        let mut pattern: PathBuf = pattern.components().filter(|part| *part != Component::CurDir).collect();
        // At the end, `**` would match only folders, and miss the files beside them.
        pattern.extend(pattern.ends_with("**").then_some("*"));
        let root: PathBuf = pattern.iter().take_while(|part| !has_wildcard(part)).collect();
        let text = pattern.to_str().ok_or_else(|| invalid(&"it is not UTF-8"))?;
        let names_hidden = pattern.iter().skip(root.iter().count()).any(is_hidden);
        let names_extension = pattern.extension().is_some_and(|extension| !has_wildcard(extension));
        for matched in glob::glob(text).map_err(|error| invalid(&error.msg))? {
            let path = matched.map_err(|error| {
                let unreadable = error.path().to_owned();
                Error::io(&unreadable, error.into())
            })?;
            match () {
                () if !names_hidden && path.strip_prefix(&root).is_ok_and(|below| below.iter().any(is_hidden)) => {
                    self.left_out.note_hidden(&root, &path);
                }
                () if path.is_dir() => self.folder(&path)?,
                () if names_extension => self.found.push(path),
                () => self.file(path)?,
            }
        }
        Ok(root)
    }

    /// A glob can reach a folder twice, or by a link too. Each of its files still counts once, and under its real
    /// folders if the glob has reached those, since their names may be columns.
    fn drop_repeats(&mut self, root: &Path) {
        let mut real_folders = HashMap::new();
        let described = self.found.drain(..).map(|path| {
            let folder = path.parent().unwrap_or(&path);
            let real = real_folders.entry(folder.to_path_buf()).or_insert_with_key(|folder| {
                fs::canonicalize(Path::new(".").join(folder)).unwrap_or_else(|_| folder.clone())
            });
            let is_linked = !folder.strip_prefix(root).is_ok_and(|below| real.ends_with(below));
            (real.join(path.file_name().unwrap_or_default()).into_os_string(), is_linked, path)
        });
        let mut described: Vec<_> = described.collect();
        described.sort_unstable();
        described.dedup_by(|later, first| later.0 == first.0);
        self.found.extend(described.into_iter().map(|(.., path)| path));
    }

    /// Takes a file that is Arrow by name, whatever is in it. One whose name does not say is taken if it
    /// starts like Arrow.
    fn file(&mut self, path: PathBuf) -> Result<()> {
        let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default().to_ascii_lowercase();
        let is_other = matches!(&*extension, "json" | "crc" | "md" | "txt" | "csv" | "parquet" | "gz");
        if is_arrow_by_name(&path) || (!is_scratch(&path) && !is_other && starts_like_arrow(&path)?) {
            self.found.push(path);
        } else {
            self.left_out.files.push(path);
        }
        Ok(())
    }
}

fn is_scratch(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default().to_ascii_lowercase();
    // DataFusion and other users of `object_store` write `new.arrow` as `new.arrow#1`.
    let is_upload = path.to_string_lossy().rsplit_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    SCRATCH_EXTENSIONS.contains(&&*extension) || extension.ends_with('~') || is_upload
}

fn starts_like_arrow(path: &Path) -> Result<bool> {
    if !path.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    match File::open(path).and_then(|file| file.take(8).read_to_end(&mut start)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io(path, error)),
        // Before Arrow 0.15, a stream began with its schema's length and a short offset.
        _ if matches!(start[..], [len, _, _, 0, 8 | 12 | 16 | 20 | 24, 0, 0, 0] if len % 8 == 4) => Ok(true),
        _ => Ok(start.starts_with(b"ARROW1") || start.starts_with(&[0xff; 4])),
    }
}

pub(crate) fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

pub(super) fn is_underscored(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"_")
}

pub(crate) fn has_wildcard(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

fn partition(folder: &OsStr) -> Option<(String, Option<String>)> {
    let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.into(), String::from);
    Some((decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value))))
}
