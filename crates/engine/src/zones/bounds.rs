//! One zone: what is known of some rows of one column.
//!
//! Bounds are bytes that sort as their values do. So zones of any type are merged and stored alike.

use std::sync::Arc;

use arrow_arith::aggregate;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, StringArray, downcast_dictionary_array, make_array};
use arrow_buffer::{MutableBuffer, NullBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use arrow_select::{filter::filter, take::take};
use ringscan_kernels::Sum;
use smallvec::SmallVec;

use super::extremes::extremes;

/// Longer strings are cut, outwards.
const BOUND_BYTES_MAX: usize = 64;

/// A batch of a file, and a row of that batch. The end of a batch is written as the start of the next.
///
/// Addresses do not depend on how a file is cut into chunks, so an index serves engines of any budget.
pub(crate) type RowAddress = (u32, u64);

pub(super) type Bound = SmallVec<[u8; 16]>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Zone {
    pub(crate) rows: u64,
    pub(crate) nulls: u64,
    /// No value is less. `None` if that cannot be said, or if every row is null.
    pub(crate) min: Option<Bound>,
    pub(crate) max: Option<Bound>,
    /// Of the values that are not null. `None` unless they are numbers, and in an index of version 1.
    pub(crate) sum: Option<Sum>,
}

/// How a type's bounds are written. The number is the width in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    Signed(usize),
    Unsigned(usize),
    Float(usize),
    Text,
    Bytes,
}

/// The type without its encoding.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { value_type(values) } else { data_type }
}

impl Kind {
    /// `None` for types that have no zones.
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match value_type(data_type) {
            Boolean => Self::Boolean,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView => Self::Bytes,
            FixedSizeBinary(width) if *width as usize <= BOUND_BYTES_MAX => Self::Bytes,
            Interval(_) => return None,
            other if other.is_floating() => Self::Float(other.primitive_width()?),
            other if other.is_unsigned_integer() => Self::Unsigned(other.primitive_width()?),
            other => Self::Signed(other.primitive_width()?),
        })
    }

    /// Whether a bound is a value that some row has. Strings are cut, and a float's zero stands for both zeros.
    pub(crate) fn is_exact(self, bound: &Bound) -> bool {
        let is_zero =
            |first: u8, rest: u8| bound.first() == Some(&first) && bound[1..].iter().all(|&byte| byte == rest);
        match self {
            Self::Boolean | Self::Signed(_) | Self::Unsigned(_) => true,
            Self::Float(_) => !is_zero(0x80, 0) && !is_zero(0x7f, 0xff),
            Self::Text | Self::Bytes => false,
        }
    }

    /// Bounds as an array of `stored`'s values, or of plain strings or bytes. `None` if one is malformed.
    pub(crate) fn array<'a>(
        self,
        stored: &DataType,
        bounds: impl Iterator<Item = Option<&'a Bound>>,
    ) -> Option<ArrayRef> {
        let width = match self {
            Self::Boolean => {
                return Some(Arc::new(BooleanArray::from_iter(bounds.map(|it| it.map(|it| it[..] != [0])))));
            }
            Self::Bytes => return Some(Arc::new(BinaryArray::from_iter(bounds))),
            Self::Text => return Some(Arc::new(StringArray::try_from_binary(BinaryArray::from_iter(bounds)).ok()?)),
            Self::Signed(width) | Self::Unsigned(width) | Self::Float(width) => width,
        };
        let (mut values, mut valid) = (MutableBuffer::new(0), Vec::new());
        for bound in bounds {
            valid.push(bound.is_some());
            let mut bytes = bound.map_or_else(|| Bound::from_elem(0, width), Clone::clone);
            match self {
                _ if bytes.len() != width => return None,
                Self::Float(_) if bytes[0] < 0x80 => bytes.iter_mut().for_each(|byte| *byte = !*byte),
                Self::Float(_) | Self::Signed(_) => bytes[0] ^= 0x80,
                _ => {}
            }
            bytes.reverse();
            values.extend_from_slice(&bytes);
        }
        let data = ArrayData::builder(value_type(stored).clone()).len(valid.len()).add_buffer(values.into());
        Some(make_array(data.nulls(Some(NullBuffer::from(valid))).align_buffers(true).build().ok()?))
    }
}

impl Zone {
    /// `None` for types that have no zones.
    pub(crate) fn of(array: &ArrayRef) -> Option<Self> {
        let (min, max) = bounds(array, Kind::of(array.data_type())?);
        Some(Self { rows: array.len() as u64, nulls: array.logical_null_count() as u64, min, max, sum: Sum::of(array) })
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        if self.nulls == self.rows {
            (self.min, self.max) = (other.min.clone(), other.max.clone());
        } else if other.nulls < other.rows {
            self.min = self.min.as_ref().zip(other.min.as_ref()).map(|(one, other)| one.min(other).clone());
            self.max = self.max.as_ref().zip(other.max.as_ref()).map(|(one, other)| one.max(other).clone());
        }
        self.sum = self.sum.zip(other.sum).and_then(|(one, other)| one.plus(other));
        (self.rows, self.nulls) = (self.rows.saturating_add(other.rows), self.nulls.saturating_add(other.nulls));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.min.iter().chain(&self.max).filter(|bound| bound.spilled()).map(Bound::capacity).sum()
    }
}

fn bounds(array: &dyn Array, kind: Kind) -> (Option<Bound>, Option<Bound>) {
    let used = downcast_dictionary_array! {
        array => Some(match array.values().len() > array.len() {
            true => take(array.values(), array.keys(), None),
            false => filter(array.values(), &BooleanArray::new(array.occupancy(), None)),
        }),
        _ => None,
    };
    if let Some(used) = used {
        return used.map_or((None, None), |used| bounds(&used, kind));
    }
    macro_rules! integers {
        ($native:ty, $flip:literal) => {
            extremes(&array.to_data().buffer::<$native>(0)[..array.len()], array.nulls(), |value| value)
                .map(|pair| <[_; 2]>::from(pair).map(|value| flipped(&value.to_be_bytes(), $flip)))
        };
    }
    // Keys in IEEE's total order. Engines disagree on where NaN sorts and on whether the two zeros are equal,
    // so a zone with a NaN has no bounds, and one that touches zero includes both zeros.
    macro_rules! floats {
        ($bits:ty, $infinity:expr) => {{
            let key = |bits: $bits| bits ^ (bits >> (<$bits>::BITS - 1) & <$bits>::MAX);
            extremes(&array.to_data().buffer::<$bits>(0)[..array.len()], array.nulls(), key)
                .filter(|&(least, most)| least >= !$infinity && most <= $infinity)
                .map(|(least, most)| [if least == 0 { -1 } else { least }, if most == -1 { 0 } else { most }])
                .map(|pair| pair.map(|key| flipped(&key.to_be_bytes(), 0x80)))
        }};
    }
    let pair = match kind {
        Kind::Boolean => aggregate::min_boolean(array.as_boolean())
            .zip(aggregate::max_boolean(array.as_boolean()))
            .map(|pair| <[_; 2]>::from(pair).map(|value| Bound::from_slice(&[value.into()]))),
        Kind::Signed(1) => integers!(i8, 0x80),
        Kind::Signed(2) => integers!(i16, 0x80),
        Kind::Signed(4) => integers!(i32, 0x80),
        Kind::Signed(8) => integers!(i64, 0x80),
        Kind::Signed(16) => integers!(i128, 0x80),
        Kind::Signed(_) => integers!(i256, 0x80),
        Kind::Unsigned(1) => integers!(u8, 0),
        Kind::Unsigned(2) => integers!(u16, 0),
        Kind::Unsigned(4) => integers!(u32, 0),
        Kind::Unsigned(_) => integers!(u64, 0),
        Kind::Float(2) => floats!(i16, 0x7c00),
        Kind::Float(4) => floats!(i32, 0x7f80_0000),
        Kind::Float(_) => floats!(i64, 0x7ff0_0000_0000_0000),
        Kind::Text | Kind::Bytes => {
            let Some((least, most)) = byte_extremes(array) else { return (None, None) };
            return (Some(Bound::from_slice(prefix(least, kind))), upper_bound(most, kind));
        }
    };
    pair.map(|[min, max]| (min, max)).unzip()
}

fn flipped(big_endian: &[u8], flip: u8) -> Bound {
    let mut bound = Bound::from_slice(big_endian);
    bound[0] ^= flip;
    bound
}

fn byte_extremes(array: &dyn Array) -> Option<(&[u8], &[u8])> {
    fn of<'a, T: AsRef<[u8]> + ?Sized + 'a>(
        values: impl IntoIterator<Item = Option<&'a T>>,
    ) -> Option<(&'a [u8], &'a [u8])> {
        let mut values = values.into_iter().flatten().map(T::as_ref);
        let first = values.next()?;
        Some(values.fold(
            (first, first),
            |(least, most), value| if value < least { (value, most) } else { (least, most.max(value)) },
        ))
    }
    match array.data_type() {
        DataType::Utf8 => of(array.as_string::<i32>()),
        DataType::LargeUtf8 => of(array.as_string::<i64>()),
        DataType::Utf8View => of(array.as_string_view()),
        DataType::Binary => of(array.as_binary::<i32>()),
        DataType::LargeBinary => of(array.as_binary::<i64>()),
        DataType::BinaryView => of(array.as_binary_view()),
        _ => of(array.as_fixed_size_binary_opt()?),
    }
}

fn prefix(value: &[u8], kind: Kind) -> &[u8] {
    let is_inside_character = |at: usize| kind == Kind::Text && value.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    &value[..(0..=value.len().min(BOUND_BYTES_MAX)).rfind(|&at| !is_inside_character(at)).unwrap_or(0)]
}

/// The value itself, or something short that is greater. `None` if there is nothing.
fn upper_bound(value: &[u8], kind: Kind) -> Option<Bound> {
    let kept = prefix(value, kind);
    if kept.len() == value.len() {
        return Some(Bound::from_slice(value));
    }
    if kind == Kind::Bytes {
        let last = kept.iter().rposition(|&byte| byte < u8::MAX)?;
        return Some(kept[..last].iter().copied().chain([kept[last] + 1]).collect());
    }
    let mut characters = std::str::from_utf8(kept).ok()?.char_indices().rev();
    let (last, next) = characters.find_map(|(at, character)| Some((at, (character..=char::MAX).nth(1)?)))?;
    Some([&kept[..last], next.to_string().as_bytes()].concat().into())
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use arrow::array::*;
    use arrow::datatypes::Int8Type;
    use arrow::util::display::array_value_to_string;

    use super::*;

    /// The bounds after a trip through their bytes, with "" for none.
    fn bounds_of(array: impl Array) -> [String; 2] {
        let (zone, kind) = (Zone::of(&make_array(array.to_data())).unwrap(), Kind::of(array.data_type()).unwrap());
        let both = kind.array(array.data_type(), [zone.min.as_ref(), zone.max.as_ref()].into_iter()).unwrap();
        [0, 1].map(|at| array_value_to_string(&both, at).unwrap())
    }

    #[test]
    fn bounds_hold_every_value() {
        assert_eq!(bounds_of(Int8Array::from(vec![i8::MAX, -3, i8::MIN]).slice(0, 2)), ["-3", "127"]);
        assert_eq!(
            bounds_of(UInt64Array::from(vec![u64::MAX, 1 << 63])),
            ["9223372036854775808", "18446744073709551615"]
        );
        assert_eq!(
            bounds_of(Int64Array::from_iter((0..200).map(|at| (at % 3 == 1).then_some(at + 5))).slice(2, 195)),
            ["9", "201"]
        );
        assert_eq!(bounds_of(Int32Array::new_null(70)), ["", ""]);
        assert_eq!(
            bounds_of(Decimal128Array::from(vec![-15, 7]).with_precision_and_scale(5, 1).unwrap()),
            ["-1.5", "0.7"]
        );
        assert_eq!(bounds_of(Float64Array::from(vec![-2.5, f64::NEG_INFINITY, -0.0])), ["-inf", "0.0"]);
        assert_eq!(bounds_of(Float32Array::from(vec![0.0, f32::INFINITY])), ["-0.0", "inf"]);
        assert_eq!(bounds_of(Float32Array::from(vec![1.0, f32::NAN])), ["", ""]);
        assert_eq!(bounds_of(Float64Array::from(vec![1.0, -f64::NAN])), ["", ""]);
        assert_eq!(
            bounds_of(DictionaryArray::<Int8Type>::from_iter(["a", "z", "m", "n", "m", "n"]).slice(2, 4)),
            ["m", "n"]
        );
    }

    #[test]
    fn long_strings_are_cut_outwards() {
        let long = format!("a{}", "é".repeat(40));
        assert_eq!(bounds_of(StringArray::from(vec![&*long])), [long[..63].to_owned(), format!("{}ê", &long[..61])]);
        assert_eq!(bounds_of(StringViewArray::from(vec![format!("b{}", char::MAX.to_string().repeat(20))]))[1], "c");
        assert_eq!(bounds_of(BinaryArray::from(vec![&[0xff_u8; 65][..]]))[1], "");
    }
}
