//! Writes a packed copy, one group of rows after another. This blocks.

use std::io;
use std::path::PathBuf;

use ringscan_ipc_reader::{FileIndex, Segment};
use ringscan_packing::PackedArray;
use twox_hash::XxHash3_64;

use super::directory::{Directory, PLACE_BYTES, Place, UNIT_ALIGN_BYTES};
use super::file::{self, DIRECTORY_BYTES_MAX};
use crate::io::{Draft, OpenFile, real_path};

/// A packed array with its checksum.
pub(crate) struct SealedUnit {
    array: PackedArray,
    checksum: u64,
}

impl SealedUnit {
    pub(crate) fn new(array: PackedArray) -> Self {
        Self { checksum: XxHash3_64::oneshot(array.bytes()), array }
    }

    /// The most that it adds to a copy.
    pub(crate) fn bytes(&self) -> u64 {
        self.array.bytes().len() as u64 + UNIT_ALIGN_BYTES
    }
}

/// Nobody sees the copy before it is finished. Dropping this removes what has been written.
pub(crate) struct CopyWriter {
    draft: Draft,
    path: PathBuf,
    header: Vec<u8>,
    written_bytes: u64,
    unit_rows: u64,
    fields: Vec<(u32, Vec<Option<Place>>)>,
}

/// A copy that lacks only its directory.
pub(crate) struct Ending {
    writer: CopyWriter,
    bytes: Vec<u8>,
}

impl CopyWriter {
    pub(crate) fn new(path: PathBuf, source: &OpenFile, unit_rows: u64, fields: &[u32]) -> io::Result<Self> {
        let (mut draft, header) =
            (Draft::new(&path, &source.path)?, file::header(&source.identity, &real_path(&source.path)));
        draft.write(&header)?;
        let fields = fields.iter().map(|&field| (field, Vec::new())).collect();
        Ok(Self { draft, path, written_bytes: header.len() as u64, header, unit_rows, fields })
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Adds the next unit of every field. `None` leaves one out.
    pub(crate) fn add(&mut self, units: &[Option<SealedUnit>]) -> io::Result<()> {
        debug_assert_eq!(units.len(), self.fields.len());
        for (at, unit) in units.iter().enumerate() {
            let place = unit.as_ref().map(|unit| self.write_unit(unit)).transpose()?;
            self.fields[at].1.push(place);
        }
        self.draft.start_writeback();
        let places = self.fields.first().map_or(0, |(_, places)| places.len() * self.fields.len());
        if places as u64 * PLACE_BYTES > DIRECTORY_BYTES_MAX {
            return Err(too_many_units());
        }
        Ok(())
    }

    fn write_unit(&mut self, SealedUnit { array, checksum }: &SealedUnit) -> io::Result<Place> {
        let offset = self.written_bytes.next_multiple_of(UNIT_ALIGN_BYTES);
        self.draft.write(&[0; UNIT_ALIGN_BYTES as usize][..(offset - self.written_bytes) as usize])?;
        self.draft.write(array.bytes())?;
        self.written_bytes = offset + array.bytes().len() as u64;
        let (bytes, plain_bytes) = (array.bytes().len() as u32, array.plain_bytes() as u32);
        Ok(Place { offset, bytes, plain_bytes, encoding: array.encoding(), checksum: *checksum })
    }

    /// Call once all units have been added, and every run of the source has been counted.
    pub(crate) fn end(mut self, source: &FileIndex) -> io::Result<Ending> {
        let mut directory = Directory::new(self.unit_rows);
        for segment in source.segments() {
            let lengths = match segment {
                Segment::Batch { header, .. } => &[header.rows()],
                Segment::Run(run) => run.batch_rows().unwrap_or_default(),
            };
            for &rows in lengths {
                directory.add_batches(1, rows).ok_or_else(too_many_units)?;
            }
        }
        directory.fields = std::mem::take(&mut self.fields).into_iter().collect();
        let unit_count = directory.rows.div_ceil(self.unit_rows) as usize;
        if !directory.agrees_with(source) || directory.fields.values().any(|places| places.len() != unit_count) {
            return Err(io::Error::other("its units do not add up to the file's rows"));
        }
        let bytes = file::ending(&self.header, &directory);
        if bytes.len() as u64 > DIRECTORY_BYTES_MAX {
            return Err(too_many_units());
        }
        Ok(Ending { writer: self, bytes })
    }
}

impl Ending {
    /// The size that the whole copy will have.
    pub(crate) fn copy_bytes(&self) -> u64 {
        self.writer.written_bytes + self.bytes.len() as u64
    }

    /// Puts the copy in its place.
    pub(crate) fn finish(self) -> io::Result<()> {
        self.writer.draft.finish(&self.writer.path, &self.bytes)
    }
}

fn too_many_units() -> io::Error {
    io::Error::other("its directory would be larger than 256 MiB")
}
