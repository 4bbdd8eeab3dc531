//! Writes rows as the Arrow files of a table, in large batches and in bounded memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::partitions::{self, Names, Values};
use super::staging::{Staged, Staging};
use crate::batches::Gathered;
use crate::{Compression, IpcWriter};

const BATCH_ROWS: usize = 1 << 20;
const BATCH_BYTES: usize = 32 << 20;
/// For all folders together. Past it, the folder that has the most gets a shorter batch.
const GATHERED_BYTES_MAX: usize = 192 << 20;
const FILE_BYTES: u64 = 1 << 30;

/// How rows are laid out in files and folders.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The columns that name Hive folders, outermost first.
    pub partition_by: Vec<String>,
    /// Whether the files always have those columns too.
    pub keeps_keys: bool,
    /// Whether integers in folders' names are padded so that they sort, and the files keep any value that a name would not
    /// give back.
    pub is_exact: bool,
    /// More folders than this are an error.
    pub folders_max: Option<usize>,
    /// Of the files' buffers.
    pub compression: Compression,
}

/// Several may write to one staging folder, each with a number of its own.
pub struct TableWriter {
    layout: Layout,
    schema: SchemaRef,
    /// The positions of the columns that name folders.
    keys: Vec<usize>,
    /// What the paths of its files start with.
    prefix: PathBuf,
    table: PathBuf,
    folders: BTreeMap<Values, Folder>,
    gathered_bytes: usize,
    /// In the order in which they were started.
    files: Vec<(PathBuf, Values)>,
}

struct Folder {
    /// The columns that its files have.
    columns: Vec<usize>,
    gathered: Gathered,
    file: Option<IpcWriter<Reopened>>,
}

impl TableWriter {
    /// Checks the layout against the schema, and writes nothing yet.
    pub fn new(staging: &Staging, number: usize, schema: SchemaRef, layout: Layout) -> Result<Self> {
        let mut keys = Vec::new();
        for name in &layout.partition_by {
            let Some((at, field)) = schema.fields().find(name) else {
                bail!("there is no column {name:?} to partition by")
            };
            ensure!(
                !field.data_type().is_nested(),
                "{name:?} is of type {}, which cannot name a folder",
                field.data_type()
            );
            ensure!(!keys.contains(&at), "the rows are partitioned by {name:?} twice");
            keys.push(at);
        }
        let (prefix, table) = (staging.path().join(number.to_string()), staging.table().to_owned());
        Ok(Self { layout, schema, keys, prefix, table, folders: BTreeMap::new(), gathered_bytes: 0, files: Vec::new() })
    }

    /// Adds rows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        for (values, mut rows) in partitions::split(batch, &self.keys)? {
            if !self.keys.is_empty() {
                rows = partitions::without_unused_values(&rows)?;
            }
            let folder = self.folder(&values)?;
            let before = folder.gathered.bytes;
            folder.gathered.push(&rows.project(&folder.columns)?)?;
            let (rows, bytes) = (folder.gathered.rows, folder.gathered.bytes);
            self.gathered_bytes += bytes - before;
            if rows >= BATCH_ROWS || bytes >= BATCH_BYTES {
                self.flush(&values)?;
            }
        }
        if self.gathered_bytes > GATHERED_BYTES_MAX {
            let mut sizes: Vec<_> =
                self.folders.iter().map(|(values, it)| (it.gathered.bytes, values.clone())).collect();
            sizes.sort_unstable();
            while self.gathered_bytes > GATHERED_BYTES_MAX / 4 * 3
                && let Some((_, values)) = sizes.pop()
            {
                self.flush(&values)?;
            }
        }
        Ok(())
    }

    fn folder(&mut self, values: &Values) -> Result<&mut Folder> {
        if let Some(limit) = self.layout.folders_max.filter(|&limit| self.folders.len() >= limit) {
            ensure!(
                self.folders.contains_key(values),
                "there would be more than {limit} folders; partition by something coarser, such as a day"
            );
        }
        let is_dropped = |at: &usize| match self.keys.iter().position(|key| key == at) {
            Some(key) if self.layout.is_exact => {
                partitions::is_told_by_name(self.schema.field(*at), values[key].as_deref())
            }
            key => key.is_some() && !self.layout.keeps_keys,
        };
        let new = || {
            let all = 0..self.schema.fields().len();
            let kept: Vec<_> = all.clone().filter(|at| !is_dropped(at)).collect();
            Folder {
                columns: if kept.is_empty() { all.collect() } else { kept },
                gathered: Gathered::default(),
                file: None,
            }
        };
        Ok(self.folders.entry(values.clone()).or_insert_with(new))
    }

    /// Writes what a folder has gathered as one batch.
    fn flush(&mut self, values: &Values) -> Result<()> {
        let Some(folder) = self.folders.get_mut(values) else { return Ok(()) };
        self.gathered_bytes -= folder.gathered.bytes;
        let Some(batch) = folder.gathered.take()? else { return Ok(()) };
        let cannot_write = || format!("cannot write {}", self.table.display());
        let mut file = match folder.file.take() {
            Some(file) => file,
            None => {
                let path = self.prefix.with_extension(self.files.len().to_string());
                self.files.push((path.clone(), values.clone()));
                IpcWriter::file(Reopened::new(path), batch.schema_ref(), self.layout.compression)
                    .with_context(cannot_write)?
            }
        };
        file.write_whole(&batch).with_context(cannot_write)?;
        if file.out().bytes >= FILE_BYTES {
            return finish_file(file).with_context(cannot_write);
        }
        file.out().close(false).with_context(cannot_write)?;
        folder.file = Some(file);
        Ok(())
    }

    /// Ends the files, and gives them in the order of their rows. The text is a warning about the folders' names.
    pub fn finish(mut self) -> Result<(Vec<Staged>, Option<String>)> {
        for values in Vec::from_iter(self.folders.keys().cloned()) {
            self.flush(&values)?;
            let file = self.folders.get_mut(&values).and_then(|folder| folder.file.take());
            file.map_or(Ok(()), finish_file).with_context(|| format!("cannot write {}", self.table.display()))?;
        }
        let (keys, all) =
            (self.keys.iter().map(|&at| self.schema.field(at)).collect(), Vec::from_iter(self.folders.keys()));
        let names = if self.layout.is_exact { Names::sorting(keys, &all, &self.table) } else { Names::plain(keys) };
        let warning = names.unsorted_key(&all).map(|key| {
            format!("the folders of {key:?} do not sort as its values do, since some are negative or longer than those of an earlier import")
        });
        let staged = |(path, values): &(PathBuf, Values)| {
            Ok(Staged { path: path.clone(), folder: names.folder(values)?, extension: "arrow".into() })
        };
        Ok((self.files.iter().map(staged).collect::<Result<_>>()?, warning))
    }

    /// A file of no rows, which tells the table's columns.
    pub fn empty_file(staging: &Staging, schema: &SchemaRef) -> Result<Staged> {
        let path = staging.path().join("empty");
        let written = IpcWriter::file(Reopened::new(path.clone()), schema, Compression::None).and_then(finish_file);
        written.with_context(|| format!("cannot write {}", staging.table().display()))?;
        Ok(Staged { path, folder: PathBuf::new(), extension: "arrow".into() })
    }
}

fn finish_file(mut file: IpcWriter<Reopened>) -> Result<()> {
    file.finish()?;
    Ok(file.out().close(true)?)
}

/// A file that is open only while a batch is written to it, so that any number can be under way.
struct Reopened {
    path: PathBuf,
    open: Option<BufWriter<File>>,
    bytes: u64,
}

impl Reopened {
    fn new(path: PathBuf) -> Self {
        Self { path, open: None, bytes: 0 }
    }

    fn close(&mut self, is_complete: bool) -> io::Result<()> {
        let Some(file) = self.open.take() else { return Ok(()) };
        let file = file.into_inner()?;
        if is_complete {
            file.sync_all()?;
        }
        // This sends the new pages on their way to the disk, and frees those that have arrived. The engine would not use them.
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        Ok(())
    }
}

fn open(path: &Path, is_new: bool) -> io::Result<BufWriter<File>> {
    Ok(BufWriter::with_capacity(64 << 10, File::options().create(is_new).append(true).open(path)?))
}

impl Write for Reopened {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = match &mut self.open {
            Some(file) => file,
            None => self.open.insert(open(&self.path, self.bytes == 0)?),
        };
        file.write(bytes).inspect(|&written| self.bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.open.as_mut().map_or(Ok(()), Write::flush)
    }
}
