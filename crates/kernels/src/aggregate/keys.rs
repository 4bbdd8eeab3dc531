//! One key: an id for each of its distinct values.
//!
//! A hash table has the last word on which value has which id. Where rows are codes, or integers in a small range, an array
//! of shortcuts stands before it, so that each distinct value is hashed only once.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, LargeBinaryArray, LargeStringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;

use super::interners::{Texts, UNKNOWN, Words};
use super::plan::{Key, KeyFunction};
use super::shortcuts::{self, Recent};
use crate::column::{Coded, Shape, Values, type_of};
use crate::error::{Error, Result};
use crate::memo::Memo;
use crate::numbers::{Native, Number, array_of_ranks, natives, with_native};
use crate::step::Step;
use crate::strings::{is_bytes, with_byte_rows};
use crate::vector;

/// Integers get shortcuts if those of a step are no further apart than this.
const SPREAD_MAX: i128 = 1 << 20;
/// Making shortcuts anew takes time, so their spread is also at most this for each row since they were last made.
const SPREAD_PER_ROW_MAX: i128 = 8;

pub(super) struct KeyIds {
    key: Key,
    data_type: DataType,
    seen: Seen,
    /// The length of the last rows' dictionary, if that was their file's.
    pub(super) file_dictionary_len: Option<usize>,
}

#[derive(Default)]
struct Seen {
    tables: Tables,
    null_id: Option<u32>,
    /// Shortcuts for the codes of a dictionary.
    by_code: Memo<Vec<u32>>,
    /// Shortcuts for the integers from `first_integer` on.
    by_integer: Vec<u32>,
    first_integer: i128,
    rows_since_made: usize,
    /// Shortcuts for short texts that have no codes.
    recent: Option<Recent>,
}

/// One of the two is used, as the key's type demands.
#[derive(Default)]
struct Tables {
    words: Words,
    texts: Texts,
}

impl KeyIds {
    pub(super) fn new(key: &Key, types: &[DataType]) -> Result<Self> {
        let stored = type_of(types, key.column)?;
        let data_type = key.function.as_ref().map_or(stored, |function| &function.data_type);
        let is_word = |data_type| Native::of(data_type).is_some_and(|it| !it.is_float() && it != Native::I128);
        let is_supported = match key.function {
            Some(_) => is_word(stored) && is_word(data_type),
            None => is_word(stored) || is_bytes(stored) || *stored == DataType::Boolean,
        };
        if !is_supported {
            return Err(Error::unsupported(key.column, format!("rows are not grouped by values of type {stored}")));
        }
        Ok(Self { key: key.clone(), data_type: data_type.clone(), seen: Seen::default(), file_dictionary_len: None })
    }

    /// How many ids there are.
    pub(super) fn len(&self) -> usize {
        self.seen.tables.words.words.len() + self.seen.tables.texts.values.ends.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let Seen { tables: Tables { words, texts }, by_code, by_integer, .. } = &self.seen;
        let shortcuts = by_code.held_table().map_or(0, Vec::capacity) + by_integer.capacity();
        words.bytes() + texts.bytes() + shortcuts * size_of::<u32>()
    }

    /// The key of each row of a step, with no codes.
    pub(super) fn array(&self, step: &mut Step<'_>) -> Result<ArrayRef> {
        let array = step.flat(self.key.column)?;
        self.key.function.as_ref().map_or(Ok(array.clone()), |function| (function.apply)(array))
    }

    /// Replaces `ids` with the id of each row of a step.
    pub(super) fn assign(&mut self, step: &mut Step<'_>, ids: &mut Vec<u32>) -> Result<()> {
        let values = match &self.key.function {
            None => step.narrow(self.key.column).map_or_else(|| step.values(self.key.column), Values::of)?,
            Some(function) => match common_result(function, &step.flat(self.key.column)?)? {
                Some(result) => {
                    self.seen.assign_flat(&result, ids)?;
                    ids.resize(step.len(), ids[0]);
                    return Ok(());
                }
                None => Values::of(self.array(step)?)?,
            },
        };
        self.file_dictionary_len = match &values.0 {
            Shape::Coded(coded) if coded.is_from_file => Some(coded.dictionary.len()),
            _ => None,
        };
        match &values.0 {
            Shape::Flat(array) => self.seen.assign_flat(array, ids)?,
            Shape::Coded(coded) => self.seen.assign_coded(coded, ids)?,
        }
        if let Some(nulls) = values.nulls() {
            let Seen { tables: Tables { words, texts }, null_id, .. } = &mut self.seen;
            let is_text = is_bytes(&self.data_type);
            let null_id = *null_id.get_or_insert_with(|| if is_text { texts.spare_id() } else { words.spare_id() });
            for row in (!nulls.inner()).set_indices() {
                ids[row] = null_id;
            }
        }
        Ok(())
    }

    /// The value of each id, after which all are forgotten.
    pub(super) fn take_values(&mut self) -> Result<ArrayRef> {
        let (len, Seen { tables: Tables { words, texts }, null_id, .. }) = (self.len(), std::mem::take(&mut self.seen));
        let nulls = null_id.map(|id| NullBuffer::new(BooleanBuffer::collect_bool(len, |at| at != id as usize)));
        if is_bytes(&self.data_type) {
            let offsets = OffsetBuffer::new([0].into_iter().chain(texts.values.ends).map(|end| end as i64).collect());
            let bytes = LargeBinaryArray::try_new(offsets, texts.values.data.into(), nulls)?;
            let large: ArrayRef = if self.data_type.is_string() {
                Arc::new(LargeStringArray::try_from_binary(bytes)?)
            } else {
                Arc::new(bytes)
            };
            return Ok(cast_with_options(
                &large,
                &self.data_type,
                &CastOptions { safe: false, ..CastOptions::default() },
            )?);
        }
        if self.data_type == DataType::Boolean {
            return Ok(Arc::new(BooleanArray::new(words.words.iter().map(|&word| word == 1).collect(), nulls)));
        }
        let is_unsigned = self.data_type.is_unsigned_integer();
        let ranks = words.words.iter().map(|&word| if is_unsigned { word.into() } else { (word as i64).into() });
        array_of_ranks(ranks, nulls, &self.data_type).ok_or_else(|| Error::unexpected(&self.data_type))
    }
}

/// The function's one result for all these rows, as an array of one row, if their extremes show that they have only one.
fn common_result(function: &KeyFunction, array: &ArrayRef) -> Result<Option<ArrayRef>> {
    if !function.keeps_order || array.null_count() > 0 || array.is_empty() {
        return Ok(None);
    }
    let ends: [i128; 2] = with_native!(Native::of_array(array)?, T => wide_extremes(&natives::<T>(array))).into();
    let ends = array_of_ranks(ends.into_iter(), None, array.data_type());
    let results = (function.apply)(ends.ok_or_else(|| Error::unexpected(array.data_type()))?)?;
    let (first, last) = (results.slice(0, 1), results.slice(1, 1));
    Ok((results.null_count() == 0 && *first == *last).then_some(first))
}

fn wide_extremes<T: Number>(values: &[T]) -> (i128, i128) {
    let (least, greatest) = vector::extremes(values, None);
    (least.into(), greatest.into())
}

/// These leave any id at a null row, and give no id to what lies under it.
impl Seen {
    fn assign_flat(&mut self, array: &ArrayRef, ids: &mut Vec<u32>) -> Result<()> {
        if is_bytes(array.data_type()) {
            let recent = self.recent.get_or_insert_with(Recent::new);
            return with_byte_rows!(array, texts => recent.assign(texts, ids, |rows| self.tables.texts.ids_of(texts, rows)));
        }
        let places = match array.as_boolean_opt() {
            Some(booleans) => self.places_of(&Vec::from_iter(booleans.values().iter().map(u8::from))),
            None => with_native!(Native::of_array(array)?, T => self.places_of(&natives::<T>(array))),
        };
        let look_up = |rows: &[u32]| self.tables.ids_of(array, rows);
        match places {
            Some(places) => shortcuts::by_place(&mut self.by_integer, (&places, array.nulls()), ids, look_up),
            None => shortcuts::none((array.len(), array.nulls()), ids, look_up),
        }
    }

    /// The place of each integer among the shortcuts, which are made anew if need be. `None` if they are too far apart.
    fn places_of<T: Number>(&mut self, values: &[T]) -> Option<Vec<u32>> {
        let (least, greatest) = wide_extremes(values);
        self.rows_since_made += values.len();
        if least < self.first_integer || greatest >= self.first_integer + self.by_integer.len() as i128 {
            let spread_max = SPREAD_MAX.min(self.rows_since_made as i128 * SPREAD_PER_ROW_MAX);
            let spread = Some(greatest - least + 1).filter(|spread| (1..=spread_max).contains(spread))?;
            self.rows_since_made = 0;
            // Most of the room to spare is above, since ids and times rise.
            self.first_integer = least - spread / 4;
            self.by_integer.clear();
            self.by_integer.resize(spread as usize * 2, UNKNOWN);
        }
        let first = self.first_integer as u32;
        Some(values.iter().map(|value| (value.wide_rank() as u32).wrapping_sub(first)).collect())
    }

    fn assign_coded(&mut self, coded: &Coded, ids: &mut Vec<u32>) -> Result<()> {
        let Some(by_code) = self.by_code.table(coded, || Ok(vec![UNKNOWN; coded.dictionary.len()]))? else {
            return self.assign_flat(&coded.flatten()?, ids);
        };
        shortcuts::by_place(by_code, (&coded.codes, coded.nulls.as_ref()), ids, |rows| {
            let last = coded.last_code();
            let codes = Vec::from_iter(rows.iter().map(|&row| coded.codes[row as usize].min(last)));
            self.tables.ids_of(&coded.dictionary, &codes)
        })
    }
}

impl Tables {
    /// The ids of some rows of an array that has no codes. None of them is null.
    fn ids_of(&mut self, array: &ArrayRef, rows: &[u32]) -> Result<Vec<u32>> {
        if let Some(native) = Native::of(array.data_type()) {
            return Ok(with_native!(native, T => {
                let values = natives::<T>(array);
                self.words.ids_of(rows.iter().map(|&row| values[row as usize].wide_rank() as u64))
            }));
        }
        match array.as_boolean_opt() {
            Some(booleans) => Ok(self.words.ids_of(rows.iter().map(|&row| booleans.value(row as usize).into()))),
            None => with_byte_rows!(array, texts => self.texts.ids_of(texts, rows)),
        }
    }
}
