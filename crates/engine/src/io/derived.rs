//! Where the files that are derived from an Arrow file go: its index and its packed copy. This blocks.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use twox_hash::XxHash64;

use super::descriptors::OpenFile;

/// The folder beside the Arrow files, for tables that name no other.
pub(crate) const DERIVED_FOLDER: &str = ".ringscan";
const NAME_BYTES_MAX: usize = 100;
/// A dash and the hash.
const SUFFIX_BYTES: usize = 17;

/// The paths of the files that are derived from one Arrow file. They differ only in their extensions.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Derived(PathBuf);

impl Derived {
    const INDEX: &str = "zones";
    const COPY: &str = "packed";
    const DAMAGE_MARK: &str = "damaged";

    pub(crate) fn of(file: &OpenFile, index_dir: Option<&Path>) -> Self {
        Self::of_path(&file.path, Self::shared_folder(file, index_dir).as_deref())
    }

    /// `shared_folder` is set unless the files go beside the data.
    pub(crate) fn of_path(data: &Path, shared_folder: Option<&Path>) -> Self {
        match shared_folder {
            Some(folder) => Self::in_folder(folder, &real_path(data)),
            None => {
                Self::in_folder(&data.with_file_name(DERIVED_FOLDER), data.file_name().unwrap_or_default().as_ref())
            }
        }
    }

    /// The hash of `key` keeps long names, and equal names in different folders, apart.
    pub(crate) fn in_folder(folder: &Path, key: &Path) -> Self {
        let name = key.file_name().unwrap_or_default().to_string_lossy();
        let hash = XxHash64::oneshot(0, key.as_os_str().as_bytes());
        Self(folder.join(format!("{}-{hash:016x}.{}", &name[..name.floor_char_boundary(NAME_BYTES_MAX)], Self::INDEX)))
    }

    /// The set that `path` belongs to, if it is named as a derived file is.
    pub(crate) fn containing(path: &Path) -> Option<Self> {
        let is_ours = [Self::INDEX, Self::COPY, Self::DAMAGE_MARK].contains(&path.extension()?.to_str()?);
        let (_, hash) = path.file_stem()?.to_str()?.rsplit_once('-')?;
        let has_hash = hash.len() == SUFFIX_BYTES - 1 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
        (is_ours && has_hash).then(|| Self(path.with_extension(Self::INDEX)))
    }

    /// The folder that a file's derived files are in. This does not block.
    pub(crate) fn folder_of(file: &OpenFile, index_dir: Option<&Path>) -> PathBuf {
        Self::shared_folder(file, index_dir).unwrap_or_else(|| file.path.with_file_name(DERIVED_FOLDER))
    }

    fn shared_folder(file: &OpenFile, index_dir: Option<&Path>) -> Option<PathBuf> {
        index_dir.map(Path::to_owned).or_else(|| Some(file.remote.as_ref()?.store.index_dir()))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(Path::new(""))
    }

    /// The name of the Arrow file, unless it is too long to be kept whole.
    pub(crate) fn data_name(&self) -> &OsStr {
        let stem = self.0.file_stem().unwrap_or_default().as_bytes();
        OsStr::from_bytes(&stem[..stem.len().saturating_sub(SUFFIX_BYTES)])
    }

    pub(crate) fn index(&self) -> &Path {
        &self.0
    }

    pub(crate) fn copy(&self) -> PathBuf {
        self.0.with_extension(Self::COPY)
    }

    /// An empty file, which a query leaves when it meets damage in the copy. The next packing then replaces the copy.
    pub(crate) fn damage_mark(&self) -> PathBuf {
        self.0.with_extension(Self::DAMAGE_MARK)
    }
}

/// The same for every way of naming a local file. A URL stays as it is.
pub(crate) fn real_path(data: &Path) -> PathBuf {
    fs::canonicalize(data).unwrap_or_else(|_| data.into())
}
