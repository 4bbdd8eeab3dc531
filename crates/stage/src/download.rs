//! Copies one object, in ranges that are fetched side by side and kept out of the page cache.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use ringscan::internal::{LocalCopy, Object, Size};

use crate::Copier;
use crate::folder::{Claim, Part, Stamp};

pub(crate) const FILES_AT_ONCE: usize = 16;
/// For all files together. With [`RANGE_BYTES`], it bounds the memory.
pub(crate) const RANGES_AT_ONCE: usize = 16;
const RANGE_BYTES: u64 = 4 << 20;
const POLL: Duration = Duration::from_millis(25);
/// How long to wait for scans to let go of copies, while nothing is being downloaded.
const ROOM_PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait for another process whose download does not advance.
const STALL_PATIENCE: Duration = Duration::from_secs(120);

/// No more downloads than this are remembered as unfinished.
const UNFINISHED_MAX: usize = 1024;

/// A part that a failed download has left.
pub(crate) struct Unfinished {
    stamp: Stamp,
    /// The starts of the ranges that it has.
    done: HashSet<u64>,
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Copier {
    pub(crate) async fn copy(self: &Arc<Self>, object: &Object) -> io::Result<LocalCopy> {
        let _place = self.files.acquire().await;
        let (mut last_sign, mut since) = (None, Instant::now());
        let unfinished = self.unfinished.lock().remove(object);
        loop {
            let stamp = unfinished.as_ref().map(|unfinished| unfinished.stamp);
            let (this, its_object) = (Arc::clone(self), object.clone());
            let claim = blocking(move || match stamp.and_then(|stamp| this.folder.take_up(&its_object, stamp)) {
                Some(part) => Ok(Claim::Resumed(part)),
                None => this.folder.claim(&its_object),
            });
            let (last_write, patience, complaint) = match claim.await? {
                Claim::Ready(copy) => return Ok(copy),
                Claim::Mine(part) => return self.download(object, Arc::new(part), HashSet::new()).await,
                Claim::Resumed(part) => {
                    let done = unfinished.map(|unfinished| unfinished.done).unwrap_or_default();
                    return self.download(object, Arc::new(part), done).await;
                }
                Claim::Theirs { last_write } => {
                    (Some(last_write), STALL_PATIENCE, "another process began to copy it, and has stopped".into())
                }
                Claim::NoRoom { last_write } => {
                    let complaint = format!(
                        "there is no room for its {} in the staging folder, whose copies are in use; raise --stage-limit",
                        Size(object.bytes)
                    );
                    (last_write, if last_write.is_some() { STALL_PATIENCE } else { ROOM_PATIENCE }, complaint)
                }
            };
            if std::mem::replace(&mut last_sign, last_write) != last_write {
                since = Instant::now();
            } else if since.elapsed() > patience {
                return Err(io::Error::other(complaint));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn download(
        self: &Arc<Self>,
        object: &Object,
        part: Arc<Part>,
        mut done: HashSet<u64>,
    ) -> io::Result<LocalCopy> {
        let copy_range = |start: u64| {
            let (part, this) = (Arc::clone(&part), Arc::clone(self));
            async move {
                let _place = self.ranges.acquire().await;
                let bytes = self.buckets.read(object, start..object.bytes.min(start + RANGE_BYTES)).await?;
                blocking(move || {
                    // The kernel drops only pages that are clean.
                    part.file
                        .write_all_at(&bytes, start)
                        .and_then(|()| part.file.sync_data())
                        .map_err(|error| this.folder.failure(&error))?;
                    let _ = posix_fadvise(
                        &part.file,
                        start as i64,
                        RANGE_BYTES as i64,
                        PosixFadviseAdvice::POSIX_FADV_DONTNEED,
                    );
                    this.downloaded_bytes.fetch_add(bytes.len() as u64, Relaxed);
                    Ok(start)
                })
                .await
            }
        };
        let starts = (0..object.bytes).step_by(RANGE_BYTES as usize).filter(|start| !done.contains(start));
        let mut ranges = stream::iter(Vec::from_iter(starts)).map(copy_range).buffer_unordered(RANGES_AT_ONCE);
        let mut copied = Ok(());
        while copied.is_ok()
            && let Some(range) = ranges.next().await
        {
            copied = range.map(|start| _ = done.insert(start));
        }
        drop(ranges);

        let (this, object) = (Arc::clone(self), object.clone());
        blocking(move || match copied {
            Err(error) if !done.is_empty() && is_worth_resuming(&error) => {
                let mut unfinished = this.unfinished.lock();
                if unfinished.len() == UNFINISHED_MAX {
                    unfinished.clear();
                }
                unfinished.insert(object, Unfinished { stamp: part.leave()?, done });
                Err(error)
            }
            copied => this.folder.finish(&part, copied),
        })
        .await
    }
}

/// It is not if the object has changed, or the staging folder is what failed.
fn is_worth_resuming(error: &io::Error) -> bool {
    !matches!(error.kind(), io::ErrorKind::StaleNetworkFileHandle | io::ErrorKind::StorageFull)
}
