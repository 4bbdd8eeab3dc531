//! The crate's front door: packing arrays, opening packed bytes, and unpacking rows.

use std::fmt;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int32Array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;

use crate::column::{self, Column, Shape};
use crate::error::{Result, ensure};
use crate::rows::Rows;
use crate::wire::{Reader, Writer};

/// A packed array stands for no more than this as Arrow, and no column in it has more rows than this.
pub const PLAIN_BYTES_MAX: usize = 128 << 20;

/// How an array's values are packed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    /// One value, or all null.
    Constant,
    /// A reference for each block, and bit-packed differences from it.
    BitPacked,
    /// The array's distinct values, and a bit-packed code for each row.
    Dictionary,
    /// Floats as integers that are scaled by a power of ten.
    Scaled,
    /// A struct or a list, each of whose leaves has an encoding of its own.
    Nested,
    /// The values as they are.
    Plain,
}

impl Encoding {
    /// In the order of their numbers, which packed copies store.
    pub const ALL: [Self; 6] =
        [Self::Constant, Self::BitPacked, Self::Dictionary, Self::Scaled, Self::Nested, Self::Plain];

    /// Its name for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::BitPacked => "bit-packed",
            Self::Dictionary => "dictionary",
            Self::Scaled => "scaled",
            Self::Nested => "nested",
            Self::Plain => "plain",
        }
    }
}

/// Whether arrays of a type can be packed. Those that have a union, a list view or run ends in them cannot.
pub fn can_pack(data_type: &DataType) -> bool {
    Shape::of(data_type).is_some_and(|shape| shape.children().iter().all(|field| can_pack(field.data_type())))
}

/// Packs the rows of some arrays, end to end.
///
/// `None` if they are not all of one type that [can be packed](can_pack), if they are larger than [`PLAIN_BYTES_MAX`],
/// or if the result would be larger than `bytes_max`. A sample tells the last quickly for values that do not pack.
pub fn pack(parts: &[ArrayRef], bytes_max: usize) -> Option<PackedArray> {
    let data_type = parts.first()?.data_type();
    if !can_pack(data_type) || parts.iter().any(|part| part.data_type() != data_type) {
        return None;
    }
    let mut writer = Writer::new(bytes_max);
    writer.word(parts.iter().map(|part| part.len() as u64).sum());
    column::write(parts, &mut writer)?;
    PackedArray::open(writer.finish()?, data_type).ok()
}

/// The values of an array's dictionaries, in the order that [`PackedArray::unpack`] takes them: depth first, and
/// without those that are inside another dictionary's values.
pub fn dictionaries_of(array: &dyn Array) -> Vec<ArrayRef> {
    match array.data_type() {
        DataType::Dictionary(..) => vec![array.as_any_dictionary().values().clone()],
        DataType::List(_) => dictionaries_of(array.as_list::<i32>().values()),
        DataType::LargeList(_) => dictionaries_of(array.as_list::<i64>().values()),
        DataType::FixedSizeList(..) => dictionaries_of(array.as_fixed_size_list().values()),
        DataType::Map(..) => dictionaries_of(array.as_map().entries()),
        DataType::Struct(_) => array.as_struct().columns().iter().flat_map(|field| dictionaries_of(field)).collect(),
        _ => Vec::new(),
    }
}

/// Packed bytes that have been checked. Clones share the bytes.
#[derive(Clone)]
pub struct PackedArray {
    bytes: Buffer,
    column: Column,
    plain_bytes: usize,
}

impl PackedArray {
    /// Checks bytes that [`pack`] wrote for a type. They are used in place, and must be aligned to 8.
    pub fn open(bytes: Buffer, data_type: &DataType) -> Result<Self> {
        let (mut reader, mut plain_bytes) = (Reader::new(bytes.clone())?, 0);
        let rows = reader.count()?;
        let column = Column::read(&mut reader, data_type, rows, &mut plain_bytes)?;
        reader.finish()?;
        Ok(Self { bytes, column, plain_bytes })
    }

    /// The packed bytes.
    pub fn bytes(&self) -> &Buffer {
        &self.bytes
    }

    /// The size of the same rows as Arrow, without the values of dictionaries.
    pub fn plain_bytes(&self) -> usize {
        self.plain_bytes
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.column.rows
    }

    /// The type that the rows unpack to.
    pub fn data_type(&self) -> &DataType {
        &self.column.data_type
    }

    /// How the values are packed.
    pub fn encoding(&self) -> Encoding {
        self.column.encoding()
    }

    /// Some rows, on the heap. `dictionaries` are those that [`dictionaries_of`] gave for these rows.
    pub fn unpack(&self, rows: Range<usize>, dictionaries: &[ArrayRef]) -> Result<ArrayRef> {
        self.select(&Rows::Range(rows), dictionaries)
    }

    /// The same for any rows. Where few are picked from a block, only those are unpacked.
    pub fn select(&self, rows: &Rows<'_>, dictionaries: &[ArrayRef]) -> Result<ArrayRef> {
        self.check(rows)?;
        self.column.unpack(rows, &mut dictionaries.iter())
    }

    /// The stored integers of a wide signed type, such as `Int64` or a decimal, in 32 bits. `None` if they are of another type
    /// or encoding, or may not fit.
    pub fn select_narrow(&self, rows: &Rows<'_>) -> Option<Int32Array> {
        self.column.unpack_narrow(Some(rows).filter(|rows| !rows.is_empty() && rows.fit(self.rows()))?)
    }

    /// How many values the array's own dictionary has, if packing gave it one.
    pub fn own_dictionary_len(&self) -> Option<usize> {
        self.column.own_dictionary().map(|(len, _)| len)
    }

    /// A copy of those values, in the array's type.
    pub fn own_dictionary(&self) -> Result<ArrayRef> {
        self.column.own_values()
    }

    /// For each row, the place of its value in the array's own dictionary, and which rows are null. Damaged bytes may give
    /// a place past the last value.
    pub fn codes(&self, rows: &Rows<'_>) -> Result<(Vec<u32>, Option<NullBuffer>)> {
        self.check(rows)?;
        let (_, codes) = self.column.own_dictionary().ok_or_else(column::no_dictionary)?;
        Ok((codes.unpack(rows), self.column.nulls(rows)))
    }

    fn check(&self, rows: &Rows<'_>) -> Result<()> {
        ensure(rows.fit(self.rows()), "the rows are out of order, or outside the array")
    }
}

impl fmt::Debug for PackedArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows of {} in {} bytes", self.rows(), self.data_type(), self.bytes.len())
    }
}
