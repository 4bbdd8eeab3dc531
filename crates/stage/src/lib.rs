//! Copies objects from S3, Google Cloud Storage and Azure to a local folder, where Ringscan scans them.
//!
//! An object is copied when a scan first needs its rows. The folder has a size limit, and any number of
//! processes may share it. Credentials come from each cloud's usual environment variables, or from an AWS profile.
//!
//! ```
//! use ringscan::{Engine, ScanOptions};
//! use ringscan_stage::Stage;
//! # use ringscan_stage::object_store::{ObjectStoreExt, memory::InMemory};
//! # let (folder, bucket) = (tempfile::tempdir()?, std::sync::Arc::new(InMemory::new()));
//! # let sample = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow"))?;
//! # futures::executor::block_on(bucket.put(&"events/day=1/a.arrow".into(), sample.into()))?;
//!
//! let stage = Stage::builder(&folder).with_limit_bytes(100 << 30).with_store("s3://logs", bucket).build();
//! let engine = Engine::builder().with_stage(stage).build()?;
//! let batch = engine.scan("s3://logs/events", &ScanOptions::new().with_columns(["day", "time"]))?.into_iter().next();
//! assert_eq!(batch.transpose()?.map(|batch| batch.num_rows()), Some(1000));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod buckets;
mod clients;
mod download;
mod folder;
mod profiles;
mod transport;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
pub use object_store;
use object_store::ObjectStore;
use parking_lot::Mutex;
use ringscan::internal::{LocalCopy, Object, Remote};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use self::buckets::Buckets;
use self::folder::Folder;

/// Builds a [`Stage`].
#[must_use]
#[derive(Debug)]
pub struct StageBuilder {
    folder: PathBuf,
    limit_bytes: Option<u64>,
    buckets: Buckets,
}

impl StageBuilder {
    /// The most that the copies may take. The default is four fifths of the space that they could have.
    pub fn with_limit_bytes(self, bytes: u64) -> Self {
        Self { limit_bytes: Some(bytes), ..self }
    }

    /// Reaches a bucket, such as `s3://logs`, through this client and not one made from the environment.
    pub fn with_store(self, bucket: &str, store: Arc<dyn ObjectStore>) -> Self {
        self.buckets.insert(bucket, store);
        self
    }

    /// Makes the stage. It starts no thread and touches no folder until a URL is used.
    pub fn build(self) -> Stage {
        let copier = Copier {
            folder: Folder::new(&self.folder, self.limit_bytes),
            buckets: self.buckets,
            downloads: Mutex::default(),
            unfinished: Mutex::default(),
            files: Semaphore::new(download::FILES_AT_ONCE),
            ranges: Semaphore::new(download::RANGES_AT_ONCE),
            downloaded_bytes: AtomicU64::new(0),
        };
        Stage { copier: Arc::new(copier), runtime: Arc::default() }
    }
}

/// A staging folder, for [`EngineBuilder::with_stage`](ringscan::EngineBuilder::with_stage). Clones share it.
#[derive(Clone)]
pub struct Stage {
    copier: Arc<Copier>,
    runtime: Arc<LazyRuntime>,
}

type Download = Shared<BoxFuture<'static, Result<LocalCopy, Arc<io::Error>>>>;

struct Copier {
    folder: Folder,
    buckets: Buckets,
    /// Those under way in this process.
    downloads: Mutex<HashMap<Object, Download>>,
    /// Those that the store has failed, to be taken up where they stopped.
    unfinished: Mutex<HashMap<Object, download::Unfinished>>,
    files: Semaphore,
    ranges: Semaphore,
    downloaded_bytes: AtomicU64,
}

#[derive(Default)]
struct LazyRuntime(Mutex<Option<Runtime>>);

impl Drop for LazyRuntime {
    fn drop(&mut self) {
        self.0.get_mut().take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Stage {
    /// The default settings. Everything that the stage writes is in one folder of its own inside `folder`.
    pub fn builder(folder: impl AsRef<Path>) -> StageBuilder {
        StageBuilder { folder: folder.as_ref().into(), limit_bytes: None, buckets: Buckets::default() }
    }

    /// `ringscan` in the user's cache folder, or failing that in `/var/tmp`.
    pub fn default_folder() -> PathBuf {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        cache
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .unwrap_or_else(|| "/var/tmp".into())
            .join("ringscan")
    }

    /// What this process has copied so far.
    pub fn downloaded_bytes(&self) -> u64 {
        self.copier.downloaded_bytes.load(Relaxed)
    }

    /// The most that the copies may take. This makes the folder if it is not there.
    pub fn limit_bytes(&self) -> io::Result<u64> {
        self.copier.folder.limit_bytes()
    }

    /// Runs `work` on the stage's own threads. It goes on if the future is dropped.
    fn spawn<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Copier>) -> F,
    ) -> BoxFuture<'static, io::Result<T>> {
        let mut runtime = self.runtime.0.lock();
        let start = || {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(4)
                .thread_name("ringscan-stage")
                .enable_all()
                .build()
        };
        let task = runtime
            .take()
            .map_or_else(start, Ok)
            .map(|started| runtime.insert(started).spawn(work(Arc::clone(&self.copier))));
        async { task?.await? }.boxed()
    }
}

impl Remote for Stage {
    fn list(&self, url: &str) -> BoxFuture<'static, io::Result<Vec<Object>>> {
        let url = url.to_owned();
        self.spawn(async move |copier| copier.buckets.list(&url).await)
    }

    fn read(&self, object: &Object, ranges: Vec<Range<u64>>) -> BoxFuture<'static, io::Result<Vec<Vec<u8>>>> {
        let object = object.clone();
        self.spawn(async move |copier| copier.buckets.read_all(&object, ranges).await)
    }

    fn copy(&self, object: &Object, download: bool) -> BoxFuture<'static, io::Result<Option<LocalCopy>>> {
        let object = object.clone();
        if !download {
            return self.spawn(|copier| download::blocking(move || copier.folder.find(&object)));
        }
        let mut downloads = self.copier.downloads.lock();
        let download = downloads.entry(object.clone()).or_insert_with(|| {
            let task = self.spawn(async move |copier| {
                let copy = copier.copy(&object).await;
                copier.downloads.lock().remove(&object);
                copy
            });
            task.map(|copy| copy.map_err(Arc::new)).boxed().shared()
        });
        download.clone().map(|copy| copy.map(Some).map_err(|error| io::Error::new(error.kind(), error))).boxed()
    }

    fn index_dir(&self) -> PathBuf {
        self.copier.folder.index_dir()
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stage").field(&self.copier.folder).finish()
    }
}
