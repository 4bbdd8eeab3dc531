//! One spill file. It is open only while it is written or read, since an exchange makes one for each batch that it spills.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, SpillWriter};
use futures::stream::{self, BoxStream, StreamExt};

use super::{Folder, PAST_LIMIT, cannot_spill};
use crate::threads::blocking;

const READ_BYTES: usize = 128 << 10;

/// It keeps its folder locked, and may outlive its session.
#[derive(Clone)]
pub(super) struct Spill(Arc<Stored>);

struct Stored {
    path: PathBuf,
    bytes: AtomicU64,
    /// For all the files of the folder together.
    bytes_max: u64,
    folder: Arc<Folder>,
}

impl Spill {
    pub(super) fn create(folder: Arc<Folder>, bytes_max: u64) -> io::Result<Self> {
        let path = folder.path().join(folder.files_made.fetch_add(1, Relaxed).to_string());
        File::create_new(&path)?;
        Ok(Self(Arc::new(Stored { path, bytes: AtomicU64::new(0), bytes_max, folder })))
    }

    fn failure(&self, cause: &io::Error) -> io::Error {
        io::Error::other(cannot_spill(self.0.folder.lock.path().parent().unwrap_or(Path::new("")), cause))
    }

    /// The next bytes, and the file to go on with. `None` at the end.
    fn read_more(&self, file: Option<File>) -> io::Result<Option<(Bytes, Option<File>)>> {
        let (file, mut bytes) = (file.map_or_else(|| File::open(&self.0.path), Ok)?, Vec::with_capacity(READ_BYTES));
        (&file).take(READ_BYTES as u64).read_to_end(&mut bytes)?;
        Ok((!bytes.is_empty()).then(|| (bytes.into(), Some(file))))
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.folder.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

impl SpillFile for Spill {
    fn path(&self) -> Option<&Path> {
        Some(&self.0.path)
    }

    fn size(&self) -> Option<u64> {
        Some(self.0.bytes.load(Relaxed))
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let this = self.clone();
        let pieces = stream::try_unfold(None, move |file| {
            let this = this.clone();
            async move { blocking(move || Ok(this.read_more(file)?)).await.map_err(io::Error::from)? }
        });
        Ok(pieces.boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let file = File::options().append(true).open(&self.0.path).map_err(|error| self.failure(&error))?;
        Ok(Box::new(Writer { file, spill: self.clone() }))
    }
}

struct Writer {
    file: File,
    spill: Spill,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (stored, len) = (&self.spill.0, bytes.len() as u64);
        stored.bytes.fetch_add(len, Relaxed);
        if stored.folder.bytes.fetch_add(len, Relaxed) + len > stored.bytes_max {
            return Err(io::Error::other(format!("the {PAST_LIMIT} datafusion.runtime.max_temp_directory_size")));
        }
        self.file.write_all(bytes).map_err(|error| self.spill.failure(&error))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
