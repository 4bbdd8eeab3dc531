//! From a source to open files with their metadata.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::source::{ObjectVersion, Source, SourceKind};
use crate::format::ipc::FileMetadata;
use crate::io::{
    Found, Listed, Object, OpenFile, Partitions, RemoteFile, as_url, list_files, list_path, list_url, resolve,
};
use crate::runtime::Account;
use crate::scan::Scanner;
use crate::{Error, ErrorKind, Result};

const FILES_PER_TASK: usize = 256;
const METADATA_READS_MAX: usize = 64;
const RESOLVING_FILES_MAX: usize = 16;

pub(super) type Opened = (Arc<OpenFile>, Partitions);

pub(super) async fn list(scanner: &Scanner, source: Source, may_be_empty: bool) -> Result<Vec<Listed>> {
    let listed = match source.0 {
        SourceKind::Path(path) => {
            let Found { listed, left_out } = find(scanner, path.clone(), false).await?;
            if listed.is_empty() && !may_be_empty {
                return Err(left_out.nothing_in(&path));
            }
            if !listed.is_empty() {
                left_out.warn(&path, &scanner.store.io.notices);
            }
            return Ok(listed);
        }
        SourceKind::Files(paths) => list_files(&paths),
        SourceKind::Partitioned(files) => files
            .iter()
            .cloned()
            .map(|(path, partitions)| Listed { path, partitions, discovered: false, object: None })
            .collect(),
        SourceKind::Versioned(files) => files.iter().cloned().map(with_version).collect(),
    };
    let resolving: Vec<_> =
        listed.into_iter().map(|listed| resolve(scanner.store.io.remote.as_deref(), listed)).collect();
    stream::iter(resolving).buffered(RESOLVING_FILES_MAX).try_collect().await
}

pub(super) async fn find(scanner: &Scanner, path: PathBuf, or_others: bool) -> Result<Found> {
    match as_url(&path) {
        Some(url) => list_url(scanner.store.io.remote.as_deref(), url).await,
        None => scanner.file_threads().spawn(async move { list_path(&path, or_others) }).await,
    }
}

fn with_version((path, partitions, version): (PathBuf, Partitions, Option<ObjectVersion>)) -> Listed {
    let object = as_url(&path).zip(version).map(|(url, (version, bytes))| Object { url: url.into(), version, bytes });
    Listed { path, partitions, discovered: false, object }
}

pub(super) async fn open(scanner: &Scanner, listed: Vec<Listed>, may_grow: bool) -> Result<Vec<Opened>> {
    let (descriptors, remote) = (Arc::clone(&scanner.store.io.descriptors), scanner.store.io.remote.clone());
    let hold = move |listed: Vec<Listed>| {
        let mut opened = Vec::with_capacity(listed.len());
        for Listed { path, partitions, discovered, object } in listed {
            let remote =
                remote.clone().zip(object).map(|(store, object)| OpenFile::of_object(RemoteFile::new(store, object)));
            match remote.map_or_else(|| descriptors.hold(path), Ok) {
                Err(error)
                    if discovered
                        && error.kind() == ErrorKind::NotFound
                        && !error.path().is_some_and(Path::is_symlink) => {}
                file => opened.push((Arc::new(file?.growing(may_grow)), partitions)),
            }
        }
        std::thread::sleep(opened.iter().map(|(file, _)| file.identity.time_to_settle()).max().unwrap_or_default());
        Ok(opened)
    };
    let mut listed = listed.into_iter();
    let mut tasks = Vec::new();
    while listed.len() > 0 {
        let (some, hold) = (listed.by_ref().take(FILES_PER_TASK).collect(), hold.clone());
        tasks.push(scanner.file_threads().spawn(async move { hold(some) }));
    }
    let mut opened = Vec::new();
    for task in tasks {
        opened.extend(task.await?);
    }
    Ok(opened)
}

/// The metadata of each file, in order. A growing stream has none until its schema has been written.
pub(super) async fn metadata(scanner: &Scanner, files: &[Opened]) -> Result<Vec<Option<Arc<FileMetadata>>>> {
    let account = scanner.accounts.open_ungrouped();
    let reads: Vec<_> = files.iter().map(|(file, _)| whole_metadata_of(scanner, file, &account)).collect();
    stream::iter(reads).buffered(METADATA_READS_MAX).try_collect().await
}

async fn whole_metadata_of(
    scanner: &Scanner,
    file: &Arc<OpenFile>,
    account: &Arc<Account>,
) -> Result<Option<Arc<FileMetadata>>> {
    let metadata = match metadata_of(scanner, file, account).await {
        Err(error) if error.is_unstarted() => return Ok(None),
        metadata => metadata?,
    };
    // The cache may have it from a table that is append-only.
    if !file.may_grow {
        metadata.ipc.check_whole().map_err(|error| Error::from_reader(&error).in_file(&file.path))?;
    }
    Ok(Some(metadata))
}

/// Metadata that is not cached is parsed in a task of its own, so that all workers take part.
async fn metadata_of(scanner: &Scanner, file: &Arc<OpenFile>, account: &Arc<Account>) -> Result<Arc<FileMetadata>> {
    if let Some(metadata) = scanner.store.cached_metadata(file, account) {
        return Ok(metadata);
    }
    let (store, file, account) = (Arc::clone(&scanner.store), Arc::clone(file), Arc::clone(account));
    scanner.workers().spawn(async move { store.metadata(&file, &account).await }).await
}
