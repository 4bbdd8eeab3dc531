//! The copy of one file, from a scan's batches to the finished file. This blocks.
//!
//! Rows are gathered into groups of one unit's length. Each field of a group is packed by a task of its own, while the
//! next group is gathered. So two groups are in memory at once.

use std::io;
use std::path::PathBuf;

use arrow_array::{Array, ArrayRef};
use ringscan_ipc_reader::Segment;
use ringscan_packing::dictionaries_of;

use super::space::Turn;
use crate::api::index_builder::unwritable;
use crate::api::stored_fields::StoredField;
use crate::format::packed::{CopyWriter, SealedUnit};
use crate::io::Derived;
use crate::runtime::{Task, Workers};
use crate::scan::TableFile;
use crate::store::ChunkStore;
use crate::{Error, Result};

const UNIT_ROWS_MAX: u64 = 128 << 10;
/// A file with wide rows gets shorter units, so that a group takes about this much as Arrow.
const GROUP_BYTES: u64 = 32 << 20;
/// A group that turns out to take more than this is left out of the copy.
const GROUP_BYTES_MAX: usize = 256 << 20;
/// A unit that stands for less than this is kept even if it saves nothing, since a morsel that needs only the copy is
/// simpler to read.
const SMALL_UNIT_BYTES: usize = 64 << 10;

/// Why a copy has not been finished.
pub(super) enum Unfinished {
    /// It takes about this much, and the limit on disk space does not allow that.
    NoRoom {
        needed_bytes: u64,
    },
    Failed(Error),
}

impl From<Error> for Unfinished {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct CopyBuilder<'a, 'space> {
    writer: CopyWriter,
    place: Place<'a, 'space>,
    tasks: &'a Workers,
    unit_rows: usize,
    /// Whether units that save little are kept too.
    keeps_all: bool,
    /// How many groups the file has, if its rows are known, and how many have been written.
    group_count: Option<u64>,
    written_groups: u64,
    gathering: Group,
    /// A task for each field of the group before that one.
    packing: Option<Vec<Task<Option<SealedUnit>>>>,
}

/// Where the copy goes.
struct Place<'a, 'space> {
    path: PathBuf,
    space: Option<&'a mut Turn<'space>>,
}

struct Group {
    /// The arrays of each field. They are dropped if the group gets too large.
    fields: Vec<Vec<ArrayRef>>,
    rows: usize,
    bytes: usize,
}

impl<'a, 'space> CopyBuilder<'a, 'space> {
    /// The file's first rows must have been counted.
    pub(super) fn begin(
        file: &TableFile,
        derived: &Derived,
        fields: &[StoredField],
        (tasks, space): (&'a Workers, Option<&'a mut Turn<'space>>),
        store: &ChunkStore,
    ) -> Result<Self> {
        let place = Place { path: derived.copy(), space };
        let unit_rows = store.unit_rows.unwrap_or_else(|| unit_rows(file, fields));
        let ids: Vec<_> = fields.iter().map(|field| field.id).collect();
        let writer =
            CopyWriter::new(derived.copy(), &file.open, unit_rows, &ids).map_err(|error| place.failure(error))?;
        let file_rows = file.metadata.ipc.segments().iter().try_fold(0_u64, |rows, it| rows.checked_add(it.rows()?));
        Ok(Self {
            writer,
            place,
            tasks,
            unit_rows: unit_rows as usize,
            keeps_all: store.packs_everything || !reads_single_columns_cheaply(file),
            group_count: file_rows.map(|rows| rows.div_ceil(unit_rows)),
            written_groups: 0,
            gathering: Group::new(fields.len()),
            packing: None,
        })
    }

    /// Takes the file's next rows, as an array for each field.
    pub(super) fn add(&mut self, arrays: &[ArrayRef]) -> Result<(), Unfinished> {
        let (rows, mut start) = (arrays.first().map_or(0, |array| array.len()), 0);
        while start < rows {
            let len = (rows - start).min(self.unit_rows - self.gathering.rows);
            self.gathering.add(arrays, start, len);
            start += len;
            if self.gathering.rows == self.unit_rows {
                self.end_group()?;
            }
        }
        Ok(())
    }

    /// Starts packing the group that has been gathered, and writes the one before it.
    fn end_group(&mut self) -> Result<(), Unfinished> {
        let (next, keeps_all) = (Group::new(self.gathering.fields.len()), self.keeps_all);
        let fields = std::mem::replace(&mut self.gathering, next).fields.into_iter();
        let tasks = fields.map(|arrays| self.tasks.spawn(async move { Ok(pack_unit(&arrays, keeps_all)) })).collect();
        self.packing.replace(tasks).map_or(Ok(()), |earlier| self.write(earlier))
    }

    fn write(&mut self, tasks: Vec<Task<Option<SealedUnit>>>) -> Result<(), Unfinished> {
        let units = tasks.into_iter().map(pollster::block_on).collect::<Result<Vec<_>>>()?;
        let draft_bytes = self.writer.written_bytes() + units.iter().flatten().map(SealedUnit::bytes).sum::<u64>();
        self.written_groups += 1;
        let expected_bytes = (draft_bytes / self.written_groups).saturating_mul(self.group_count.unwrap_or(0));
        self.place.grow_to(draft_bytes, expected_bytes)?;
        Ok(self.writer.add(&units).map_err(|error| self.place.failure(error))?)
    }

    /// Every run of the file must have been counted. Returns the size of the copy.
    pub(super) fn finish(mut self, file: &TableFile) -> Result<u64, Unfinished> {
        if self.gathering.rows > 0 {
            self.end_group()?;
        }
        if let Some(last) = self.packing.take() {
            self.write(last)?;
        }
        let ending = self.writer.end(&file.metadata.ipc).map_err(|error| self.place.failure(error))?;
        let copy_bytes = ending.copy_bytes();
        self.place.grow_to(copy_bytes, copy_bytes)?;
        ending.finish().map_err(|error| self.place.failure(error))?;
        Ok(copy_bytes)
    }
}

impl Place<'_, '_> {
    /// A copy that is expected not to fit by a good margin is given up at once, before it costs others theirs.
    fn grow_to(&mut self, draft_bytes: u64, expected_bytes: u64) -> Result<(), Unfinished> {
        let Some(space) = &mut self.space else { return Ok(()) };
        if expected_bytes / 5 * 4 <= space.room_bytes() && space.make_room(draft_bytes) {
            return Ok(());
        }
        Err(Unfinished::NoRoom { needed_bytes: draft_bytes.max(expected_bytes) })
    }

    fn failure(&self, error: io::Error) -> Error {
        unwritable("packed copy", error).in_file(&self.path)
    }
}

impl Group {
    fn new(fields: usize) -> Self {
        Self { fields: vec![Vec::new(); fields], rows: 0, bytes: 0 }
    }

    fn add(&mut self, arrays: &[ArrayRef], start: usize, len: usize) {
        for (gathered, array) in self.fields.iter_mut().zip(arrays) {
            self.bytes += added_bytes(array, len, gathered.last());
            gathered.push(array.slice(start, len));
        }
        self.rows += len;
        if self.bytes > GROUP_BYTES_MAX {
            self.fields.fill(Vec::new());
        }
    }
}

/// About how much more memory a group keeps alive with `len` rows of an array. `previous` is its last of that field.
fn added_bytes(array: &ArrayRef, len: usize, previous: Option<&ArrayRef>) -> usize {
    let (dictionaries, earlier) = (dictionaries_of(array), dictionaries_of(previous.unwrap_or(array)));
    let mut own_bytes = array.get_array_memory_size();
    let mut new_dictionary_bytes = 0;
    for (values, earlier) in dictionaries.iter().zip(earlier) {
        own_bytes = own_bytes.saturating_sub(values.get_array_memory_size());
        if !values.to_data().ptr_eq(&earlier.to_data()) {
            new_dictionary_bytes += values.get_array_memory_size();
        }
    }
    own_bytes / array.len().div_ceil(len) + new_dictionary_bytes
}

/// `None` leaves the unit out of the copy.
fn pack_unit(arrays: &[ArrayRef], keeps_all: bool) -> Option<SealedUnit> {
    let array = ringscan_packing::pack(arrays, ringscan_packing::PLAIN_BYTES_MAX)?;
    let saves_a_fifth = array.bytes().len() <= array.plain_bytes() / 5 * 4;
    (keeps_all || saves_a_fifth || array.plain_bytes() <= SMALL_UNIT_BYTES).then(|| SealedUnit::new(array))
}

/// If not, a query that lacks one unit has to stage an object, decompress a buffer or read all the columns of a run.
fn reads_single_columns_cheaply(file: &TableFile) -> bool {
    let is_plain_batch =
        |segment: &Segment| matches!(segment, Segment::Batch { header, .. } if !header.is_compressed());
    file.open.remote.is_none() && file.metadata.ipc.segments().iter().all(is_plain_batch)
}

/// Judged by the batches whose length is known.
fn unit_rows(file: &TableFile, fields: &[StoredField]) -> u64 {
    let ipc = &file.metadata.ipc;
    let columns: Vec<_> = fields.iter().filter_map(|field| ipc.schema().column(&field.path)).collect();
    let (mut rows, mut bytes) = (0_u128, 1_u128);
    for segment in ipc.segments() {
        let Some(segment_rows) = segment.rows() else { continue };
        rows += u128::from(segment_rows);
        bytes += match segment {
            Segment::Batch { header, .. } => columns.iter().map(|column| u128::from(column.bytes(header))).sum(),
            Segment::Run(run) => u128::from(run.bytes().end - run.bytes().start),
        };
    }
    1 << (rows * u128::from(GROUP_BYTES) / bytes).clamp(1, UNIT_ROWS_MAX.into()).ilog2()
}
