//! Which files a path stands for, and the Hive values that their folders give them. This blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::{Error, ErrorKind, Result};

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

/// A file, the Arrow files under a folder, or those that a glob matches, in the order of their paths.
pub(crate) fn list_path(path: &Path, may_be_empty: bool) -> Result<Vec<Listed>> {
    let mut search = Search::default();
    let root = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => search.folder(path).map(|()| path.into())?,
        Ok(_) => {
            return Ok(vec![Listed { path: path.into(), partitions: Vec::new(), discovered: false, object: None }]);
        }
        Err(_) if has_wildcard(path.as_os_str()) => search.glob(path)?,
        Err(error) => return Err(Error::io(path, error)),
    };
    if search.found.is_empty() && !may_be_empty {
        let passed = search.passed_over.map(|other| format!(", only others such as {}", other.display()));
        let message = format!("there are no Arrow files here{}", passed.unwrap_or_default());
        return Err(Error::new(ErrorKind::NotFound, message).in_file(path));
    }
    search.drop_repeats(&root);
    search.found.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    let listed = search.found.into_iter().map(|path| Listed {
        partitions: partitions_below(&root, &path),
        discovered: true,
        path,
        object: None,
    });
    Ok(listed.collect())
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
    passed_over: Option<PathBuf>,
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
            for entry in entries {
                let entry = entry.map_err(failed)?;
                let (path, kind) = (entry.path(), entry.file_type().map_err(failed)?);
                match () {
                    () if is_hidden(&entry.file_name()) => {}
                    () if kind.is_dir() => folders.push(path),
                    () if kind.is_symlink() && path.is_dir() => links.push(path),
                    () => self.file(path)?,
                }
            }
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
                () if !names_hidden && path.strip_prefix(&root).is_ok_and(|below| below.iter().any(is_hidden)) => {}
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
        let is_scratch = SCRATCH_EXTENSIONS.contains(&&*extension) || extension.ends_with('~');
        let is_other = matches!(&*extension, "json" | "crc" | "md" | "txt" | "csv" | "parquet" | "gz");
        if is_arrow_by_name(&path) || (!is_scratch && !is_other && starts_like_arrow(&path)?) {
            self.found.push(path);
        } else {
            self.passed_over.get_or_insert(path);
        }
        Ok(())
    }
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

pub(crate) fn has_wildcard(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

fn partition(folder: &OsStr) -> Option<(String, Option<String>)> {
    let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.into(), String::from);
    Some((decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value))))
}
