//! Which of a table's files are data, and in which format. This blocks.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ringscan::internal::as_url;

use super::{FileFormat, Folders, ReadOptions};

const ARROW_EXTENSIONS: [&str; 4] = ["arrow", "arrows", "feather", "ipc"];
const UNREAD_ARCHIVES: [&str; 6] = ["zst", "zstd", "lz4", "bz2", "xz", "zip"];

pub(super) type Chosen = (PathBuf, Folders, FileFormat);

/// Nothing if the table is not of another format. Each file of a list has to be. A folder's other files are passed over.
pub(super) fn choose(files: Vec<(PathBuf, Folders)>, is_list: bool, options: &ReadOptions) -> Result<Vec<Chosen>> {
    let mut chosen = Vec::new();
    for (path, folders) in files {
        if as_url(&path).is_some() || ARROW_EXTENSIONS.contains(&&*extension(&path)) {
            return Ok(Vec::new());
        }
        match format_of(&path, options)? {
            Some(format) => chosen.push((path, folders, format)),
            None if is_list => return Ok(Vec::new()),
            None => {}
        }
    }
    if is_list {
        return Ok(chosen);
    }
    // Beside data of another kind, these describe it.
    if chosen.iter().any(|(.., format)| *format != FileFormat::Json) {
        chosen.retain(|(path, ..)| extension(path) != "json");
    }
    if let Some(pair) = chosen.windows(2).find(|pair| pair[0].2 != pair[1].2) {
        let (one, other) = (&pair[0].0, &pair[1].0);
        bail!(
            "{} and {} are of different formats; give a glob such as '*.{}'",
            one.display(),
            other.display(),
            extension(one)
        );
    }
    if let [(path, _, FileFormat::Parquet), _, ..] = &chosen[..] {
        check_not_versioned(path)?;
    }
    Ok(chosen)
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().and_then(OsStr::to_str).unwrap_or_default().to_ascii_lowercase()
}

fn format_of(path: &Path, options: &ReadOptions) -> Result<Option<FileFormat>> {
    let (last, inner) = (extension(path), extension(&path.with_extension("")).parse::<FileFormat>().ok());
    if inner.is_some() && UNREAD_ARCHIVES.contains(&&*last) {
        bail!("{}: of archives, only gzip is read; unpack it first", path.display());
    }
    let named = if last == "gz" { inner } else { last.parse().ok() };
    let starts_as_parquet = || {
        let mut start = [0; 4];
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"PAR1"
    };
    Ok(named.or_else(|| (last.is_empty() && starts_as_parquet()).then_some(FileFormat::Parquet)).or(options.format))
}

/// Delta Lake and Iceberg keep the files of old versions beside those of the current one.
fn check_not_versioned(file: &Path) -> Result<()> {
    let is_iceberg = |folder: &Path| {
        let mut entries = fs::read_dir(folder.join("metadata")).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().as_encoded_bytes().ends_with(b".metadata.json"))
    };
    let mut above = file
        .ancestors()
        .skip(1)
        .skip_while(|folder| folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'=')));
    let Some(folder) = above.next() else { return Ok(()) };
    if folder.join("_delta_log").is_dir() || (folder.ends_with("data") && folder.parent().is_some_and(is_iceberg)) {
        bail!(
            "{} belongs to a Delta Lake or Iceberg table, whose folder has deleted rows too; export it as plain Parquet first",
            file.display()
        );
    }
    Ok(())
}
