//! Values of a fixed width, as generic code sees them: integers, times, decimals and floats.
//!
//! Each value has a rank, an integer that sorts as the value does. An integer is its own rank. Floats are in IEEE's total
//! order, where -0.0 is just below 0.0, and NaNs lie outside the infinities, on the side of their sign.

use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::error::{Error, Result};

/// How a type's values are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Native {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
}

impl Native {
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Int8 => Self::I8,
            Int16 => Self::I16,
            Int32 | Date32 | Time32(_) | Decimal32(..) => Self::I32,
            Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => Self::I64,
            Decimal128(..) => Self::I128,
            UInt8 => Self::U8,
            UInt16 => Self::U16,
            UInt32 => Self::U32,
            UInt64 => Self::U64,
            Float32 => Self::F32,
            Float64 => Self::F64,
            _ => return None,
        })
    }

    pub(crate) fn of_array(array: &dyn Array) -> Result<Self> {
        Self::of(array.data_type()).ok_or_else(|| Error::unexpected(array.data_type()))
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

/// Evaluates an expression with a name bound to the Rust type of a [`Native`].
macro_rules! with_native {
    ($native:expr, $name:ident => $body:expr) => {
        with_native!(@arms $native, $name, $body, I8 i8, I16 i16, I32 i32, I64 i64, I128 i128, U8 u8, U16 u16, U32 u32,
            U64 u64, F32 f32, F64 f64)
    };
    (@arms $native:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $native {$(
            $crate::numbers::Native::$variant => {
                type $name = $type;
                $body
            }
        )*}
    };
}
pub(crate) use with_native;

pub(crate) trait Number: ArrowNativeType {
    type Rank: Copy + Ord + Into<i128> + TryFrom<i128>;
    const LEAST: Self::Rank;
    const GREATEST: Self::Rank;

    fn rank(self) -> Self::Rank;
    fn of_rank(rank: Self::Rank) -> Self;
    fn to_f64(self) -> f64;

    #[inline(always)]
    fn wide_rank(self) -> i128 {
        self.rank().into()
    }

    /// The rank without its low 32 bits, for a type of at most 64. No step of this is wider, so it can be vectorised.
    #[inline(always)]
    fn high_half(self) -> i64 {
        let rank = self.wide_rank();
        if Self::LEAST.into() < 0 { rank as i64 >> 32 } else { (rank as u64 >> 32) as i64 }
    }
}

macro_rules! impl_integer {
    ($($type:ty),*) => {$(
        impl Number for $type {
            type Rank = Self;
            const LEAST: Self = Self::MIN;
            const GREATEST: Self = Self::MAX;

            #[inline(always)]
            fn rank(self) -> Self {
                self
            }

            #[inline(always)]
            fn of_rank(rank: Self) -> Self {
                rank
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

impl_integer!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

macro_rules! impl_float {
    ($($type:ty, $rank:ty);*) => {$(
        impl Number for $type {
            type Rank = $rank;
            const LEAST: $rank = <$rank>::MIN;
            const GREATEST: $rank = <$rank>::MAX;

            #[inline(always)]
            fn rank(self) -> $rank {
                let bits = self.to_bits() as $rank;
                bits ^ (bits >> (<$rank>::BITS - 1) & <$rank>::MAX)
            }

            #[inline(always)]
            fn of_rank(rank: $rank) -> Self {
                Self::from_bits((rank ^ (rank >> (<$rank>::BITS - 1) & <$rank>::MAX)) as _)
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}

impl_float!(f32, i32; f64, i64);

/// The values of an array whose [`Native`] is `T`, with whatever lies under its nulls.
pub(crate) fn natives<T: Number>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// The rank of each row. `None` stands for a null.
pub(crate) fn ranks_of(array: &dyn Array) -> Result<Vec<Option<i128>>> {
    Ok(with_native!(Native::of_array(array)?, T => {
        natives::<T>(array).iter().enumerate().map(|(row, value)| array.is_valid(row).then(|| value.wide_rank())).collect()
    }))
}

/// An array of the values with these ranks. `None` if one of them does not fit the type.
pub(crate) fn array_of_ranks(
    ranks: impl ExactSizeIterator<Item = i128>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Option<ArrayRef> {
    let len = ranks.len();
    let values = with_native!(Native::of(data_type)?, T => buffer_of_ranks::<T>(ranks)?);
    Some(make_array(ArrayData::builder(data_type.clone()).len(len).nulls(nulls).add_buffer(values).build().ok()?))
}

fn buffer_of_ranks<T: Number>(ranks: impl ExactSizeIterator<Item = i128>) -> Option<Buffer> {
    let mut values = Vec::with_capacity(ranks.len());
    for rank in ranks {
        values.push(T::of_rank(rank.try_into().ok()?));
    }
    Some(Buffer::from_vec(values))
}
