//! The rows of a column, plain or packed, and the two shapes in which kernels read them.

use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type, Int32Type, UInt8Type, UInt16Type, UInt32Type};
use arrow_array::{Array, ArrayRef, Int32Array, UInt32Array, new_null_array};
use arrow_buffer::{NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use arrow_select::take::take;
use ringscan_packing::{PackedArray, Rows};

use crate::error::{Error, Result};

/// A packed array's own dictionary is copied out only if it has no more than so many values for each wanted row.
const VALUES_PER_ROW_MAX: usize = 16;

/// Some columns with the same rows, by their positions.
pub trait Columns {
    /// Some rows of a column, as an array of its type.
    fn array(&self, column: usize, rows: &Rows<'_>) -> Result<ArrayRef>;

    /// The same rows, as codes where that is how they are stored.
    fn values(&self, column: usize, rows: &Rows<'_>) -> Result<Values>;

    /// The same rows as [`Column::narrow`] gives them, if it does.
    fn narrow(&self, column: usize, rows: &Rows<'_>) -> Option<Int32Array>;
}

impl Columns for Vec<Column> {
    fn array(&self, column: usize, rows: &Rows<'_>) -> Result<ArrayRef> {
        self[column].array(rows)
    }

    fn values(&self, column: usize, rows: &Rows<'_>) -> Result<Values> {
        self[column].values(rows)
    }

    fn narrow(&self, column: usize, rows: &Rows<'_>) -> Option<Int32Array> {
        self[column].narrow(rows)
    }
}

/// One column's rows.
#[derive(Debug)]
pub struct Column(Form);

#[derive(Debug)]
enum Form {
    Plain(ArrayRef),
    Packed {
        array: Arc<PackedArray>,
        first_row: usize,
        /// What the keys in the array refer to.
        dictionaries: Vec<ArrayRef>,
        /// The dictionary that packing gave the array, once it has been wanted.
        own_dictionary: OnceLock<ArrayRef>,
    },
}

impl Column {
    /// The rows of an array.
    pub fn plain(array: ArrayRef) -> Self {
        Self(Form::Plain(array))
    }

    /// The rows of a packed array from `first_row` on. `dictionaries` are those that unpacking takes.
    pub fn packed(array: Arc<PackedArray>, first_row: usize, dictionaries: Vec<ArrayRef>) -> Self {
        Self(Form::Packed { array, first_row, dictionaries, own_dictionary: OnceLock::new() })
    }

    /// Whether its rows are packed.
    pub fn is_packed(&self) -> bool {
        matches!(self.0, Form::Packed { .. })
    }

    /// The type of its arrays.
    pub fn data_type(&self) -> &DataType {
        match &self.0 {
            Form::Plain(array) => array.data_type(),
            Form::Packed { array, .. } => array.data_type(),
        }
    }

    /// Some of the rows. Neighbouring ones of a plain column are not copied.
    pub fn array(&self, rows: &Rows<'_>) -> Result<ArrayRef> {
        match &self.0 {
            Form::Plain(array) => Ok(rows.of_array(array)?),
            Form::Packed { array, first_row, dictionaries, .. } => {
                Ok(array.select(&rows.shifted(*first_row), dictionaries)?)
            }
        }
    }

    /// The integers behind a wide type's values, if they are packed and fit 32 bits. They have the values' ranks, take less time to
    /// unpack, and twice as many fit a vector.
    pub fn narrow(&self, rows: &Rows<'_>) -> Option<Int32Array> {
        let Form::Packed { array, first_row, .. } = &self.0 else { return None };
        array.select_narrow(&rows.shifted(*first_row))
    }

    /// The same rows, as codes where that is how they are stored.
    pub fn values(&self, rows: &Rows<'_>) -> Result<Values> {
        if let Form::Packed { array, first_row, own_dictionary, .. } = &self.0
            && let Some(len) = array.own_dictionary_len().filter(|&len| len > 0)
            && (len <= rows.len().saturating_mul(VALUES_PER_ROW_MAX) || own_dictionary.get().is_some())
        {
            let dictionary = match own_dictionary.get() {
                Some(dictionary) => Arc::clone(dictionary),
                None => array.own_dictionary()?,
            };
            let dictionary = Arc::clone(own_dictionary.get_or_init(|| dictionary));
            let (codes, nulls) = array.codes(&rows.shifted(*first_row))?;
            return Ok(Values(Shape::Coded(Coded { codes: codes.into(), nulls, dictionary, is_from_file: false })));
        }
        Values::of(self.array(rows)?)
    }
}

/// Some rows as kernels read them. Dictionary encoding is no part of their type.
#[derive(Debug, Clone)]
pub struct Values(pub(crate) Shape);

#[derive(Debug, Clone)]
pub(crate) enum Shape {
    Flat(ArrayRef),
    Coded(Coded),
}

#[derive(Debug, Clone)]
pub(crate) struct Coded {
    /// A code past the dictionary's end stands for its last value. Only nulls and damaged bytes have such codes.
    pub(crate) codes: ScalarBuffer<u32>,
    /// Also the rows whose value in the dictionary is null.
    pub(crate) nulls: Option<NullBuffer>,
    /// It has at least one value.
    pub(crate) dictionary: ArrayRef,
    /// A file's dictionary serves many chunks, and one from packing only its own.
    pub(crate) is_from_file: bool,
}

impl Values {
    /// The rows of an array.
    pub fn of(array: ArrayRef) -> Result<Self> {
        let Some(encoded) = array.as_any_dictionary_opt() else { return Ok(Self(Shape::Flat(array))) };
        let (keys, dictionary) = (encoded.keys(), Arc::clone(encoded.values()));
        if dictionary.is_empty() {
            return Ok(Self(Shape::Flat(new_null_array(dictionary.data_type(), array.len()))));
        }
        u32::try_from(dictionary.len()).map_err(|_| Error::unexpected(array.data_type()))?;
        let codes = match keys.data_type() {
            DataType::Int32 => keys.as_primitive::<Int32Type>().values().inner().clone().into(),
            DataType::UInt32 => keys.as_primitive::<UInt32Type>().values().clone(),
            DataType::Int8 => keys.as_primitive::<Int8Type>().values().iter().map(|&key| key as u32).collect(),
            DataType::Int16 => keys.as_primitive::<Int16Type>().values().iter().map(|&key| key as u32).collect(),
            DataType::UInt8 => keys.as_primitive::<UInt8Type>().values().iter().map(|&key| key.into()).collect(),
            DataType::UInt16 => keys.as_primitive::<UInt16Type>().values().iter().map(|&key| key.into()).collect(),
            _ => encoded.normalized_keys().into_iter().map(|key| key as u32).collect(),
        };
        Ok(Self(Shape::Coded(Coded { codes, nulls: array.logical_nulls(), dictionary, is_from_file: true })))
    }

    /// `None` if no row is null.
    pub(crate) fn nulls(&self) -> Option<NullBuffer> {
        let nulls = match &self.0 {
            Shape::Flat(array) => array.logical_nulls(),
            Shape::Coded(coded) => coded.nulls.clone(),
        };
        nulls.filter(|nulls| nulls.null_count() > 0)
    }

    /// Whether any row is null.
    pub fn has_nulls(&self) -> bool {
        self.nulls().is_some()
    }

    pub(crate) fn flatten(&self) -> Result<ArrayRef> {
        match &self.0 {
            Shape::Flat(array) => Ok(Arc::clone(array)),
            Shape::Coded(coded) => coded.flatten(),
        }
    }
}

impl Coded {
    pub(crate) fn last_code(&self) -> u32 {
        self.dictionary.len() as u32 - 1
    }

    pub(crate) fn flatten(&self) -> Result<ArrayRef> {
        let last = self.last_code();
        let places = UInt32Array::new(self.codes.iter().map(|&code| code.min(last)).collect(), self.nulls.clone());
        Ok(take(&self.dictionary, &places, None)?)
    }
}

/// The type without its dictionary encoding.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// The type of a column's values.
pub(crate) fn type_of(types: &[DataType], column: usize) -> Result<&DataType> {
    types.get(column).map(value_type).ok_or_else(|| Error::unsupported(None, format!("there is no column {column}")))
}
