//! Files in object storage. Their metadata is read where it is, and their rows from a local copy.

use std::any::Any;
use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use futures_util::future::BoxFuture;
use ringscan_buffer_pool::sync::Mutex;

use super::left_out::{DATASET_STATE, DATASET_STATE_BYTES_MAX, LeftOut, dataset_files};
use super::listing::{Found, Listed, Object, has_wildcard, is_arrow_by_name, is_hidden, partitions_below};
use crate::{Error, ErrorKind, Result};

/// Lists objects and copies them to local disk. `ringscan_stage::Stage` is the one implementation.
///
/// Its futures run on the engine's threads, so they must not block or need a runtime. An error of kind
/// `StaleNetworkFileHandle` means that an object is no longer the version that was listed.
#[doc(hidden)]
pub trait Remote: fmt::Debug + Send + Sync {
    /// The object at a URL, or else all those below it.
    fn list(&self, url: &str) -> BoxFuture<'static, io::Result<Vec<Object>>>;

    /// Some bytes of exactly this version.
    fn read(&self, object: &Object, ranges: Vec<Range<u64>>) -> BoxFuture<'static, io::Result<Vec<Vec<u8>>>>;

    /// The local copy. Without `download`, it is `None` if there is none yet.
    fn copy(&self, object: &Object, download: bool) -> BoxFuture<'static, io::Result<Option<LocalCopy>>>;

    /// Where indexes go unless a table names a folder.
    fn index_dir(&self) -> PathBuf;
}

/// A whole copy of an object, which stays for as long as this is kept.
#[derive(Debug, Clone)]
pub struct LocalCopy {
    /// Where it is.
    pub path: PathBuf,
    /// What keeps it there.
    pub lease: Arc<dyn Any + Send + Sync>,
}

pub(crate) struct RemoteFile {
    pub(crate) store: Arc<dyn Remote>,
    pub(crate) object: Object,
    copy: Mutex<Weak<LocalCopy>>,
}

impl RemoteFile {
    pub(crate) fn new(store: Arc<dyn Remote>, object: Object) -> Self {
        Self { store, object, copy: Mutex::default() }
    }

    pub(crate) async fn copy(&self, download: bool) -> Result<Option<Arc<LocalCopy>>> {
        let held = self.copy.lock().upgrade();
        if held.is_some() {
            return Ok(held);
        }
        let copy = self.store.copy(&self.object, download).await.map_err(|error| failure(&self.object.url, error))?;
        let copy = copy.map(Arc::new);
        if let Some(copy) = &copy {
            *self.copy.lock() = Arc::downgrade(copy);
        }
        Ok(copy)
    }

    pub(crate) async fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Vec<u8>>> {
        self.store.read(&self.object, ranges).await.map_err(|error| failure(&self.object.url, error))
    }
}

/// Between its loads a scan holds only the last copy that it used, and none while it waits for a download.
/// So scans that share a small folder cannot wait for each other's room, or for their own.
#[derive(Debug, Default)]
pub(crate) struct LastCopy(Mutex<LastCopyState>);

#[derive(Debug, Default)]
struct LastCopyState {
    copy: Option<Arc<LocalCopy>>,
    /// The scan's loads that are waiting for a download.
    downloads: usize,
}

/// Counts as one of those loads for as long as it lives.
struct Downloading<'a>(&'a LastCopy);

impl Drop for Downloading<'_> {
    fn drop(&mut self) {
        let Self(last_copy) = self;
        last_copy.0.lock().downloads -= 1;
    }
}

impl LastCopy {
    /// The local copy of `file`, which is downloaded if there is none.
    pub(crate) async fn get(&self, file: &RemoteFile) -> Result<Option<Arc<LocalCopy>>> {
        let mut copy = file.copy(false).await?;
        if copy.is_none() {
            let _downloading = self.start_download();
            copy = file.copy(true).await?;
        }
        let mut state = self.0.lock();
        state.copy = if state.downloads == 0 { copy.clone() } else { None };
        Ok(copy)
    }

    pub(crate) fn release(&self) {
        self.0.lock().copy = None;
    }

    fn start_download(&self) -> Downloading<'_> {
        let mut state = self.0.lock();
        state.downloads += 1;
        state.copy = None;
        Downloading(self)
    }
}

fn failure(url: &str, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::StaleNetworkFileHandle => ErrorKind::Changed,
        io::ErrorKind::InvalidInput => ErrorKind::InvalidArgument,
        _ => ErrorKind::Io,
    };
    Error::new(kind, &error).in_file(url.as_ref()).with_source(error)
}

/// The text of a path such as `s3://bucket/key`.
pub fn as_url(path: &Path) -> Option<&str> {
    let is_scheme = |scheme: &str| !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    path.to_str().filter(|text| text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme)))
}

/// As [`list_path`](super::list_path), except that an object counts as Arrow only by its name.
pub(crate) async fn list_url(store: Option<&dyn Remote>, url: &str) -> Result<Found> {
    let is_glob = has_wildcard(url.as_ref());
    let root = url.split('/').take_while(|part| !has_wildcard(part.as_ref())).collect::<Vec<_>>().join("/");
    let (root, mut objects) = (root.trim_end_matches('/'), list(store, &root).await?);
    let pattern = is_glob.then(|| glob::Pattern::new(url)).transpose();
    let pattern = pattern
        .map_err(|error| Error::invalid(format_args!("not a valid glob: {}", error.msg)).in_file(url.as_ref()))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let names_extension = is_glob && Path::new(url).extension().is_some_and(|extension| !has_wildcard(extension));
    let names_hidden = Path::new(url).strip_prefix(root).is_ok_and(|below| below.iter().any(is_hidden));
    let (mut left_out, mut states) = (LeftOut::default(), Vec::new());
    objects.retain(|object| {
        let path = Path::new(&object.url);
        // A glob that matches a folder takes what is in it.
        let matched =
            pattern.as_ref().map(|pattern| path.ancestors().find(|it| pattern.matches_path_with(it, options)));
        let visible_from = matched.flatten().filter(|_| names_hidden).unwrap_or(root.as_ref());
        let is_arrow = names_extension || is_arrow_by_name(path) || (path.extension().is_none() && object.bytes > 0);
        match () {
            () if object.url == url => return true,
            () if matched == Some(None) => {}
            () if path.strip_prefix(visible_from).is_ok_and(|below| below.iter().any(is_hidden)) => {
                left_out.note_hidden(visible_from, path);
            }
            () if is_arrow => return true,
            () if path.ends_with(DATASET_STATE) && matched != Some(Some(path)) => states.push(object.clone()),
            () => left_out.files.push(path.into()),
        }
        false
    });
    for (state, store) in states.iter().filter_map(|state| Some((state, store?))) {
        keep_dataset_files(store, state, &mut objects).await?;
    }
    objects.sort_unstable_by(|one, other| one.url.cmp(&other.url));
    let listed = objects.into_iter().map(|object| {
        let path = PathBuf::from(&object.url);
        Listed { partitions: partitions_below(root.as_ref(), &path), path, discovered: false, object: Some(object) }
    });
    Ok(Found { listed: listed.collect(), left_out })
}

/// Drops the objects beside a dataset's state that it does not name.
async fn keep_dataset_files(store: &dyn Remote, state: &Object, objects: &mut Vec<Object>) -> Result<()> {
    if !(1..=DATASET_STATE_BYTES_MAX).contains(&state.bytes) {
        return Ok(());
    }
    let whole = 0..state.bytes;
    let bytes = store.read(state, vec![whole]).await.map_err(|error| failure(&state.url, error))?;
    let Some(names) = dataset_files(&bytes.concat()) else { return Ok(()) };
    let (folder, names) = (state.url.trim_end_matches(DATASET_STATE), HashSet::<_>::from_iter(names));
    objects
        .retain(|object| object.url.strip_prefix(folder).is_none_or(|name| name.contains('/') || names.contains(name)));
    Ok(())
}

/// The objects that a table at this URL has.
pub async fn list_objects(store: &dyn Remote, url: &str) -> Result<Vec<Object>> {
    let Found { listed, left_out } = list_url(Some(store), url).await?;
    if listed.is_empty() {
        return Err(left_out.nothing_in(url.as_ref()));
    }
    Ok(listed.into_iter().filter_map(|listed| listed.object).collect())
}

/// Finds the version of a listed file that is named by a URL.
pub(crate) async fn resolve(store: Option<&dyn Remote>, mut listed: Listed) -> Result<Listed> {
    if let Some(url) = as_url(&listed.path).filter(|_| listed.object.is_none() || store.is_none()) {
        let object = list(store, url).await?.into_iter().find(|object| object.url == url);
        listed.object =
            Some(object.ok_or_else(|| Error::new(ErrorKind::NotFound, "no such object").in_file(&listed.path))?);
    }
    Ok(listed)
}

async fn list(store: Option<&dyn Remote>, url: &str) -> Result<Vec<Object>> {
    let unset =
        || Error::new(ErrorKind::Setup, "this engine has no staging folder; give it one from the ringscan-stage crate");
    store.ok_or_else(|| unset().in_file(url.as_ref()))?.list(url).await.map_err(|error| failure(url, error))
}
