//! Which rows pass, and what zones say of that.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow::compute::{cast, sort};
use arrow::datatypes::DataType;
use rand::prelude::*;
use ringscan_kernels::{Bounds, Column, Comparison, Constant, Error, Filter, Predicate, Rows, Step, Verdict};

use crate::model::*;

#[test]
fn a_row_passes_just_where_the_predicate_is_true() {
    let mut shares = [0; 3];
    for seed in 0..60 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let predicates = Vec::from_iter((0..25).map(|_| predicate(3, rng)));
        let mut filters = Vec::from_iter(predicates.iter().map(|it| Filter::new(it, &types()).unwrap()));
        // The same filters meet other dictionaries and other forms.
        for len in [1500, 70] {
            let (columns, arrays) = columns(len, rng);
            let cells = Vec::from_iter(arrays.iter().map(cells));
            for (predicate, filter) in predicates.iter().zip(&mut filters) {
                let expected = Vec::from_iter(truths(predicate, &cells).into_iter().map(|it| it == Some(true)));
                let (cut, picked) =
                    (rng.random_range(0..=len), Vec::from_iter((0..len as u32).filter(|_| rng.random_bool(0.3))));
                let mut passes = |rows| Vec::from_iter(&filter.evaluate(&mut Step::new(&columns, rows)).unwrap());
                assert!(
                    [passes(Rows::Range(0..cut)), passes(Rows::Range(cut..len))].concat() == expected,
                    "seed {seed}: {predicate:?}"
                );
                let of_picked = passes(Rows::Picked { first: 0, distances: &picked });
                assert!(
                    of_picked.into_iter().eq(picked.iter().map(|&row| expected[row as usize])),
                    "seed {seed}: {predicate:?}"
                );
                shares[usize::from(expected.contains(&true)) + usize::from(!expected.contains(&false))] += 1;
            }
        }
    }
    assert!(shares.iter().all(|&count| count > 300), "{shares:?}");
}

fn bounds_of(array: &ArrayRef) -> Bounds {
    let sorted = sort(&cast(array, value_type(array.data_type())).unwrap(), None).unwrap();
    let (nulls, last) = (sorted.null_count(), sorted.len() - 1);
    let verdict =
        [Verdict::NoRows, Verdict::Perhaps, Verdict::AllRows][usize::from(nulls > 0) + usize::from(nulls > last)];
    Bounds { min: sorted.slice(nulls.min(last), 1), max: sorted.slice(last, 1), nulls: vec![verdict] }
}

#[test]
fn zones_and_required_values_never_contradict_the_rows() {
    let mut verdicts = [0; 3];
    for seed in 0..300 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let arrays = Vec::from_iter(types().iter().map(|data_type| array(data_type, 6, rng)));
        let (cells, bounds) = (Vec::from_iter(arrays.iter().map(cells)), Vec::from_iter(arrays.iter().map(bounds_of)));
        for predicate in (0..40).map(|_| predicate(2, rng)) {
            let (filter, truths) = (Filter::new(&predicate, &types()).unwrap(), truths(&predicate, &cells));
            let passing = Vec::from_iter((0..6).filter(|&row| truths[row] == Some(true)));
            let verdict = filter.judge(1, &|column| bounds.get(column))[0];
            assert!(verdict == Verdict::Perhaps || passing.len() == verdict as usize * 3, "seed {seed}: {predicate:?}");
            verdicts[verdict as usize] += 1;
            for (column, values) in filter.required_values() {
                let is_plain = !types()[column].is_floating() && types()[column] != DataType::Boolean;
                let is_listed = |&row: &usize| values.contains(cells[column][row].as_ref().unwrap());
                assert!(!is_plain || passing.iter().all(is_listed), "seed {seed}: {predicate:?}");
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 1000), "{verdicts:?}");
}

#[test]
fn keys_under_nulls_may_be_anything_and_a_dictionary_may_be_empty() {
    for words in [vec!["a"], vec![]] {
        let keys = Int32Array::new(vec![-7, 1 << 30].into(), Some(vec![false, false].into()));
        let array: ArrayRef = Arc::new(DictionaryArray::new(keys, Arc::new(StringArray::from(words))));
        let predicate = Predicate::Like { column: 0, pattern: "%".into(), ignores_case: true };
        let mut filter = Filter::new(&predicate, &[array.data_type().clone()]).unwrap();
        assert!(!filter.evaluate(&mut Step::new(&vec![Column::plain(array)], Rows::Range(0..2))).unwrap().has_true());
    }
}

#[test]
fn a_predicate_that_does_not_suit_its_column_is_refused_at_once() {
    let one = Constant::Integer(1);
    for (predicate, data_type) in [
        (Predicate::Compare(0, Comparison::Less, one.clone()), DataType::Utf8),
        (Predicate::Compare(0, Comparison::Equal, one.clone()), DataType::Float64),
        (Predicate::In(0, Vec::new()), DataType::new_list(DataType::Int8, true)),
        (Predicate::Like { column: 0, pattern: "%".into(), ignores_case: false }, DataType::Binary),
        (Predicate::IsNull(1), DataType::Int8),
    ] {
        assert!(matches!(Filter::new(&predicate, &[data_type]), Err(Error::Unsupported { .. })), "{predicate:?}");
    }
}
