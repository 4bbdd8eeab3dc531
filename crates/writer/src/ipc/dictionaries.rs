//! An Arrow file has one dictionary for each column, which may grow and never change. Batches from different
//! files have different ones, so their keys are moved to one that has all values so far.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, UInt64Array, make_array};
use arrow::compute::{CastOptions, cast_with_options, concat, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

/// By the path of children that leads to each.
#[derive(Default)]
pub(super) struct Dictionaries(HashMap<Vec<usize>, Written>);

struct Written {
    values: ArrayRef,
    has_grown: bool,
    /// The first dictionary, or the last that was not that, and its values' places in `values`.
    last: (ArrayData, Option<UInt64Array>),
    /// Made when a second dictionary turns up.
    places: Option<(RowConverter, Places)>,
}

/// By a value in the row format.
type Places = HashMap<Box<[u8]>, u64>;

impl Dictionaries {
    pub(super) fn unify(&mut self, column: usize, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(self.changed(&[column], &array.to_data())?.map_or_else(|| array.clone(), make_array))
    }

    pub(super) fn have_grown(&self) -> bool {
        self.0.values().any(|written| written.has_grown)
    }

    /// `None` if the array can be written as it is.
    fn changed(&mut self, path: &[usize], data: &ArrayData) -> Result<Option<ArrayData>> {
        if let DataType::Dictionary(..) = data.data_type() {
            let array = make_array(data.clone());
            let first = || Written::new(array.as_any_dictionary().values());
            return self.0.entry(path.into()).or_insert_with(first).rekey(&array);
        }
        let children =
            data.child_data().iter().enumerate().map(|(at, child)| self.changed(&[path, &[at]].concat(), child));
        let children = children.collect::<Result<Vec<_>>>()?;
        if children.iter().all(Option::is_none) {
            return Ok(None);
        }
        let children = children
            .into_iter()
            .zip(data.child_data())
            .map(|(changed, child)| changed.unwrap_or_else(|| child.clone()));
        Ok(Some(data.clone().into_builder().child_data(children.collect()).build()?))
    }
}

impl Written {
    /// Batches that were joined have each one's values, and pandas refuses a dictionary that repeats any.
    fn new(values: &ArrayRef) -> Self {
        let of = |held| Self { values: held, has_grown: false, last: (values.to_data(), None), places: None };
        let mut distinct = of(values.slice(0, 0));
        match distinct.add(values) {
            Ok(places) if distinct.values.len() < values.len() => {
                Self { has_grown: false, last: (values.to_data(), Some(places)), ..distinct }
            }
            _ => of(values.clone()),
        }
    }

    fn rekey(&mut self, array: &ArrayRef) -> Result<Option<ArrayData>> {
        let (keys, values) = (array.as_any_dictionary().keys(), array.as_any_dictionary().values());
        if !self.last.0.ptr_eq(&values.to_data()) && self.last.0 != values.to_data() {
            self.last = (values.to_data(), Some(self.add(values)?));
        }
        let Some(places) = &self.last.1 else { return Ok(None) };
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let keys = cast_with_options(&take(places, keys, None)?, keys.data_type(), &exact).ok().context(
            "its dictionaries together have more values than its keys can count; write a stream (.arrows), or use ringscan sql, which widens keys",
        )?;
        Ok(Some(
            keys.to_data()
                .into_builder()
                .data_type(array.data_type().clone())
                .child_data(vec![self.values.to_data()])
                .build()?,
        ))
    }

    /// Appends the values that are new, and returns the place of each.
    fn add(&mut self, values: &ArrayRef) -> Result<UInt64Array> {
        let (converter, places) = match &mut self.places {
            Some(known) => known,
            None => {
                let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
                let rows = converter.convert_columns(std::slice::from_ref(&self.values))?;
                let places = rows.iter().map(|row| row.data().into()).zip(0..).collect();
                self.places.insert((converter, places))
            }
        };
        let (rows, mut fresh) = (converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let place = |(row, at): (arrow::row::Row<'_>, u64)| match places.entry(row.data().into()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => {
                fresh.push(at);
                *place.insert((self.values.len() + fresh.len() - 1) as u64)
            }
        };
        let places = UInt64Array::from_iter_values(rows.iter().zip(0..).map(place));
        if !fresh.is_empty() {
            self.has_grown = true;
            self.values = concat(&[&self.values, &take(values, &UInt64Array::from(fresh), None)?])?;
        }
        Ok(places)
    }
}
