//! Drives the decoders over a file that is wholly in memory. This is for tests and fuzzing.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::{Buffer, MutableBuffer};

use crate::error::damaged;
use crate::{
    BatchHeader, Bookmark, Bytes, Column, Context, Cursor, Decompressor, Error, FileIndex, Need, Result, Segment,
    Writable,
};

/// Stands in for the engine's budget.
const LENT_BYTES_MAX: usize = 64 << 20;

/// An indexed file.
pub struct MemoryFile {
    bytes: Buffer,
    /// The index.
    pub index: FileIndex,
    /// The header of every batch.
    pub batches: Vec<Arc<BatchHeader>>,
}

/// Reads windows of one batch in order, as a scan does.
pub struct WindowReader<'a> {
    file: &'a MemoryFile,
    header: &'a BatchHeader,
    cursors: HashMap<Range<u64>, Cursor>,
    bookmarks: Vec<Bookmark>,
    /// How much compressed input a cursor is fed at a time.
    pub feed_bytes: u64,
    /// The bytes that cursors have decompressed.
    pub decompressed_bytes: u64,
    /// The bytes that decoders have asked for.
    pub asked_bytes: u64,
}

impl MemoryFile {
    /// Indexes `bytes`, and parses every header.
    pub fn open(bytes: &[u8], run_bytes_max: u64) -> Result<Self> {
        let bytes = Buffer::from(bytes);
        let serve = |need: &Need| slice(&bytes, &need.bytes).map(Bytes::Shared);
        let (index, _) = FileIndex::read(bytes.len() as u64, run_bytes_max)?.finish(serve)?;
        let mut batches = Vec::new();
        for segment in index.segments() {
            match segment {
                Segment::Batch { header, .. } => batches.push(Arc::clone(header)),
                Segment::Run(run) => {
                    batches
                        .extend(run.headers(index.schema(), &slice(&bytes, &run.bytes())?)?.into_iter().map(Arc::new));
                }
            }
        }
        Ok(Self { bytes, index, batches })
    }

    /// A reader for one of this file's batches.
    pub fn reader<'a>(&'a self, header: &'a BatchHeader) -> WindowReader<'a> {
        let (cursors, bookmarks) = (HashMap::new(), Vec::new());
        WindowReader { file: self, header, cursors, bookmarks, feed_bytes: 4096, decompressed_bytes: 0, asked_bytes: 0 }
    }

    fn dictionaries(&self, column: &Column<'_>, position: u64) -> Result<Vec<(i64, ArrayRef)>> {
        let mut dictionaries = Vec::new();
        for id in column.dictionary_ids() {
            if let Some((version, values)) = self.index.dictionary(id, position).zip(self.index.schema().dictionary(id))
            {
                let parts = version.parts.iter().map(|part| self.reader(part).read(&values, 0..part.rows()));
                dictionaries.push((id, crate::join(&parts.collect::<Result<Vec<_>>>()?)?));
            }
        }
        Ok(dictionaries)
    }
}

impl WindowReader<'_> {
    /// Decodes some rows. The whole batch is decompressed, and anything less goes through cursors.
    pub fn read(&mut self, column: &Column<'_>, rows: Range<u64>) -> Result<ArrayRef> {
        let dictionaries = self.file.dictionaries(column, self.header.position())?;
        let bookmarks = std::mem::take(&mut self.bookmarks);
        let context = Context { header: self.header, dictionaries: &dictionaries, bookmarks: &bookmarks };
        let (mut decompressor, whole, bytes) =
            (Decompressor::default(), rows == (0..self.header.rows()), &self.file.bytes);
        let (array, tally) = column.decode(&context, rows)?.finish(|need| {
            self.asked_bytes += need.bytes.end - need.bytes.start;
            match &need.compressed {
                None => slice(bytes, &need.bytes).map(Bytes::Shared),
                Some(compressed) if whole => {
                    decompressor.serve((need, compressed), &slice(bytes, &compressed.stored())?, lend)
                }
                Some(compressed) => self.stream(compressed, &need.bytes),
            }
        })?;
        self.bookmarks = tally.bookmarks;
        Ok(array)
    }

    fn stream(&mut self, compressed: &crate::CompressedBuffer, bytes: &Range<u64>) -> Result<Bytes> {
        let cursor = self.cursors.remove(&compressed.stored()).filter(|cursor| cursor.can_reach(bytes.start));
        let mut cursor = cursor.map_or_else(|| Cursor::new(compressed.clone()), Ok)?;
        let feed = |cursor: &mut Cursor| {
            let unfed = cursor.unfed();
            cursor.feed(slice(&self.file.bytes, &(unfed.start..unfed.end.min(unfed.start + self.feed_bytes)))?)
        };
        if !cursor.has_started() {
            feed(&mut cursor)?;
        }
        if let Some(raw) = cursor.locate(bytes)? {
            return slice(&self.file.bytes, &raw).map(Bytes::Shared);
        }
        let len = (bytes.end - bytes.start) as usize;
        let (mut memory, mut filled) = (lend(len)?, 0);
        loop {
            filled += cursor.read(bytes.start + filled as u64, &mut memory[filled..len])?;
            if filled == len {
                break;
            }
            feed(&mut cursor)?;
        }
        self.decompressed_bytes += cursor.take_produced_bytes();
        self.cursors.insert(compressed.stored(), cursor);
        Ok(Bytes::Owned(memory, 0..len))
    }
}

/// Decodes everything in `bytes`, whole and in windows, and panics if arrow finds a result invalid.
///
/// Any input may be an error here, and none may be a panic.
pub fn exercise(bytes: &[u8]) -> Result<()> {
    let file = MemoryFile::open(bytes, 4096)?;
    let mut first_error = Ok(());
    for header in file.batches.iter().take(64) {
        for column in
            (0..64).flat_map(|at| [vec![at], vec![at, 0]]).filter_map(|path| file.index.schema().column(&path))
        {
            let (rows, mut reader) = (header.rows().min(1 << 16), file.reader(header));
            let window = column.window_rows(header, 64).min(rows);
            for rows in [0..rows, 0..window, window..rows, rows / 3..rows / 2] {
                match reader.read(&column, rows.clone()) {
                    Ok(array) => {
                        assert_eq!(
                            (array.len() as u64, array.data_type()),
                            (rows.end - rows.start, column.data_type())
                        );
                        assert_sound(&array.to_data());
                    }
                    Err(error) => first_error = first_error.and(Err(error)),
                }
            }
        }
    }
    first_error
}

fn assert_sound(data: &arrow_data::ArrayData) {
    if let Err(error) = data.validate().and_then(|()| data.validate_values()) {
        panic!("a decoded array is not valid: {error}");
    }
    data.child_data().iter().for_each(assert_sound);
}

fn slice(bytes: &Buffer, range: &Range<u64>) -> Result<Buffer> {
    if range.end > bytes.len() as u64 {
        return Err(damaged!("bytes {range:?} are outside the file"));
    }
    Ok(bytes.slice_with_length(range.start as usize, (range.end - range.start) as usize))
}

fn lend(len: usize) -> Result<Box<dyn Writable>> {
    if len > LENT_BYTES_MAX {
        return Err(Error::Limit(format!("{len} bytes do not fit in memory")));
    }
    Ok(Box::new(MutableBuffer::from_len_zeroed(len)))
}
