//! What has been learnt of files. Finding the columns of a text file takes reading much of it, so not every query does that.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use datafusion::error::Result;
use parking_lot::Mutex;

use super::ReadOptions;
use super::file::{Contents, Version};

const BYTES_MAX: usize = 8 << 20;
/// About what an entry takes besides its path and its contents.
const ENTRY_BYTES: usize = 256;

/// The lock is never waited for, since a fork may have copied it while it was held.
static REMEMBERED: LazyLock<Mutex<Remembered>> = LazyLock::new(Mutex::default);

type Key = (PathBuf, ReadOptions);
/// A version, and the ctime.
type Stamp = (Version, [i64; 2]);

#[derive(Default)]
struct Remembered {
    files: HashMap<Key, Entry>,
    bytes: usize,
}

struct Entry {
    stamp: Stamp,
    contents: Arc<dyn Contents>,
    bytes: usize,
}

pub(super) fn or_read(
    key: Key,
    stamp: Stamp,
    read: impl FnOnce() -> Result<Arc<dyn Contents>>,
) -> Result<Arc<dyn Contents>> {
    if let Some(remembered) = REMEMBERED.try_lock()
        && let Some(entry) = remembered.files.get(&key).filter(|entry| entry.stamp == stamp)
    {
        return Ok(Arc::clone(&entry.contents));
    }
    let contents = read()?;
    let bytes = ENTRY_BYTES + key.0.as_os_str().len() + contents.memory_bytes();
    if let Some(mut remembered) = REMEMBERED.try_lock().filter(|_| bytes <= BYTES_MAX / 2) {
        remembered.insert(key, Entry { stamp, contents: Arc::clone(&contents), bytes });
    }
    Ok(contents)
}

impl Remembered {
    /// Arbitrary entries make room. If the oldest did, a table of slightly too many files would never find any of its own.
    fn insert(&mut self, key: Key, entry: Entry) {
        self.bytes -= self.files.remove(&key).map_or(0, |old| old.bytes);
        let mut others = self.files.extract_if(|_, _| true);
        while self.bytes + entry.bytes > BYTES_MAX
            && let Some((_, other)) = others.next()
        {
            self.bytes -= other.bytes;
        }
        drop(others);
        self.bytes += entry.bytes;
        self.files.insert(key, entry);
    }
}
