//! An array of any type: its validity, and then its values in an encoding that suits them.
//!
//! Structs and lists hold further columns, so their leaves are packed like any other. The bytes do not name the type.
//! Whoever opens them gives it, and [`Shape`] says what follows from it.

mod keys;
mod read;
mod unpack;
mod write;

use arrow_schema::{DataType, FieldRef, Fields, IntervalUnit};

pub(crate) use self::unpack::no_dictionary;
pub(crate) use self::write::write;
use crate::Encoding;
use crate::bits::Bits;
use crate::blocks::Blocks;
use crate::floats::ScaledFloats;
use crate::numbers::Numbers;
use crate::strings::Strings;

/// Floats and wide decimals have a word that says which of their two encodings follows.
const AS_THEY_ARE: u64 = 0;
const AS_INTEGERS: u64 = 1;

/// What matters of a type for packing it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Shape<'a> {
    Null,
    Boolean,
    /// Integers, times, narrow decimals and half floats.
    Integer {
        bytes: usize,
        is_unsigned: bool,
    },
    Float32,
    Float64,
    /// Decimals of 16 or 32 bytes.
    WideDecimal {
        bytes: usize,
    },
    /// Any other value of a fixed width.
    Opaque {
        bytes: usize,
    },
    /// Strings and bytes, with the size of a row's offset or view.
    Strings {
        row_bytes: usize,
    },
    /// A dictionary, with the type of its keys.
    Keys(&'a DataType),
    /// A list, a large list or a map.
    List(&'a FieldRef),
    FixedSizeList(&'a FieldRef, usize),
    Struct(&'a Fields),
}

impl<'a> Shape<'a> {
    /// `None` for unions, list views and run ends, which are not packed.
    pub(crate) fn of(data_type: &'a DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean,
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            DataType::Decimal128(..) => Self::WideDecimal { bytes: 16 },
            DataType::Decimal256(..) => Self::WideDecimal { bytes: 32 },
            DataType::Interval(IntervalUnit::DayTime) => Self::Opaque { bytes: 8 },
            DataType::Interval(IntervalUnit::MonthDayNano) => Self::Opaque { bytes: 16 },
            DataType::FixedSizeBinary(bytes) => Self::Opaque { bytes: usize::try_from(*bytes).ok()? },
            DataType::Utf8 | DataType::Binary => Self::Strings { row_bytes: 4 },
            DataType::LargeUtf8 | DataType::LargeBinary => Self::Strings { row_bytes: 8 },
            DataType::Utf8View | DataType::BinaryView => Self::Strings { row_bytes: 16 },
            DataType::Dictionary(keys, _) if keys.is_dictionary_key_type() => Self::Keys(keys),
            DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => Self::List(item),
            DataType::FixedSizeList(item, size) => Self::FixedSizeList(item, usize::try_from(*size).ok()?),
            DataType::Struct(fields) => Self::Struct(fields),
            other => Self::Integer { bytes: other.primitive_width()?, is_unsigned: other.is_unsigned_integer() },
        })
    }

    /// The fields of the columns that are inside this one.
    pub(crate) fn children(self) -> &'a [FieldRef] {
        match self {
            Self::List(item) | Self::FixedSizeList(item, _) => std::slice::from_ref(item),
            Self::Struct(fields) => fields,
            _ => &[],
        }
    }

    /// Whether a column of this shape needs no values when all its rows are null.
    fn is_leaf(self) -> bool {
        !matches!(self, Self::Keys(_) | Self::List(_) | Self::FixedSizeList(..) | Self::Struct(_))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) data_type: DataType,
    pub(crate) rows: usize,
    validity: Bits,
    values: Values,
}

#[derive(Debug, Clone)]
enum Values {
    /// Every row is null.
    None,
    Booleans(Bits),
    /// Integers, the bits of floats, or wide decimals that fit 64 bits.
    Numbers(Numbers),
    ScaledFloats(ScaledFloats),
    /// Strings and bytes, or values of a fixed width as bytes.
    Strings(Strings),
    Keys(Box<Column>),
    /// There is one offset more than there are rows.
    List {
        offsets: Blocks,
        items: Box<Column>,
    },
    FixedSizeList {
        size: usize,
        items: Box<Column>,
    },
    Struct(Vec<Column>),
}

impl Column {
    pub(crate) fn encoding(&self) -> Encoding {
        match &self.values {
            Values::None | Values::Booleans(Bits::All(_)) => Encoding::Constant,
            Values::Booleans(Bits::Bitmap(_)) => Encoding::Plain,
            Values::Numbers(numbers) => numbers.encoding(),
            Values::ScaledFloats(_) => Encoding::Scaled,
            Values::Strings(strings) => strings.encoding(),
            Values::Keys(keys) => keys.encoding(),
            Values::List { .. } | Values::FixedSizeList { .. } | Values::Struct(_) => Encoding::Nested,
        }
    }
}
