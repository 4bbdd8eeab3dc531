//! Groups and their states.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use rand::prelude::*;
use ringscan_kernels::*;

use crate::model::*;

fn of_column(function: Function, column: usize, data_type: DataType) -> Aggregate {
    Aggregate {
        function,
        filter: None,
        branches: vec![Branch { condition: None, operand: Operand::Column(column) }],
        data_type,
    }
}

fn aggregate(rng: &mut StdRng) -> Aggregate {
    let function = *[Function::Count, Function::Sum, Function::Mean, Function::Min, Function::Max].choose(rng).unwrap();
    let is_number = |&column: &usize| function == Function::Count || value_type(&types()[column]).is_numeric();
    let column = (0..types().len()).filter(is_number).choose(rng).unwrap();
    let stored = value_type(&types()[column]).clone();
    let data_type = match function {
        Function::Count => DataType::Int64,
        Function::Min | Function::Max => stored.clone(),
        Function::Sum | Function::Mean if stored.is_floating() => DataType::Float64,
        Function::Sum | Function::Mean => DataType::Decimal128(38, 0),
    };
    let mut aggregate = of_column(function, column, data_type);
    aggregate.filter = rng.random_bool(0.3).then(|| predicate(1, rng));
    for _ in 0..rng.random_range(0..5_u32).saturating_sub(2) {
        let operand = match rng.random_range(0..4) {
            0 => Operand::Null,
            1 | 2 if stored == DataType::Float64 => Operand::Constant(Constant::float(rng.random_range(0..3).into())),
            1 | 2 if !stored.is_floating() => Operand::Constant(Constant::Integer(rng.random_range(0..3))),
            _ => Operand::Column(column),
        };
        aggregate.branches.insert(0, Branch { condition: Some(predicate(1, rng)), operand });
    }
    if rng.random_bool(0.1) {
        aggregate.branches.pop();
    }
    aggregate
}

/// The value that each row gives an aggregate.
fn values(aggregate: &Aggregate, cells: &[Vec<Cell>]) -> Vec<Cell> {
    let holds =
        |condition: &Option<Predicate>| truths(condition.as_ref().unwrap_or(&Predicate::Constant(Some(true))), cells);
    let (passes, taken) =
        (holds(&aggregate.filter), Vec::from_iter(aggregate.branches.iter().map(|it| holds(&it.condition))));
    let at = |row: usize| {
        let branch = taken.iter().position(|taken| taken[row] == Some(true)).filter(|_| passes[row] == Some(true))?;
        match &aggregate.branches[branch].operand {
            Operand::Column(column) => cells[*column][row].clone(),
            Operand::Constant(constant) => Some(constant.clone()),
            Operand::Null => None,
        }
    };
    (0..passes.len()).map(at).collect()
}

/// Takes one row's value, or one lot's state, into a state.
fn merge(function: Function, state: &mut Cell, value: Cell) {
    let (Some(known), Some(value)) = (state.clone(), value.clone()) else {
        *state = state.take().or(value);
        return;
    };
    let is_float = matches!(value, Constant::Float(_));
    let order = if is_float { float_of(&value).total_cmp(&float_of(&known)) } else { compare(&value, &known) };
    *state = Some(match function {
        Function::Min if order.is_lt() => value,
        Function::Max if order.is_gt() => value,
        Function::Min | Function::Max => known,
        _ if is_float => Constant::float(float_of(&known) + float_of(&value)),
        _ => Constant::Integer(integer_of(&known) + integer_of(&value)),
    });
}

/// How each column of states is merged.
fn merges(aggregation: &Aggregation) -> Vec<Function> {
    let of = |it: &Aggregate| vec![it.function; if it.function == Function::Mean { 2 } else { 1 }];
    aggregation.aggregates.iter().flat_map(of).collect()
}

/// The states of each group, by the text of its keys.
#[derive(Debug, Default)]
struct Groups(BTreeMap<String, Vec<Cell>>);

impl Groups {
    fn add(&mut self, aggregation: &Aggregation, keys: Vec<&Cell>, states: Vec<Cell>) {
        let known = self.0.entry(format!("{keys:?}")).or_insert(vec![None; states.len()]);
        for ((function, known), state) in merges(aggregation).into_iter().zip(known).zip(states) {
            merge(function, known, state);
        }
    }

    fn add_rows(&mut self, aggregation: &Aggregation, cells: &[Vec<Cell>]) {
        let passes = truths(aggregation.filter.as_ref().unwrap_or(&Predicate::Constant(Some(true))), cells);
        let values = Vec::from_iter(aggregation.aggregates.iter().map(|it| values(it, cells)));
        // With no keys there is a group even if no row passes.
        for row in (0..passes.len()).filter(|&row| passes[row] == Some(true) || aggregation.keys.is_empty()) {
            let states = aggregation.aggregates.iter().zip(&values).flat_map(|(aggregate, values)| {
                let value = values[row].clone().filter(|_| passes[row] == Some(true));
                match aggregate.function {
                    Function::Count => vec![Some(Constant::Integer(value.is_some().into()))],
                    Function::Mean => vec![value.as_ref().map(|_| Constant::Integer(1)), value],
                    _ => vec![value],
                }
            });
            self.add(
                aggregation,
                aggregation.keys.iter().map(|key| &cells[key.column][row]).collect(),
                states.collect(),
            );
        }
    }

    fn add_states(&mut self, aggregation: &Aggregation, aggregator: &mut Aggregator) {
        let columns = Vec::from_iter(aggregator.take_states().unwrap().iter().map(cells));
        let (keys, states) = columns.split_at(aggregation.keys.len());
        for row in 0..columns[0].len() {
            self.add(
                aggregation,
                keys.iter().map(|it| &it[row]).collect(),
                states.iter().map(|it| it[row].clone()).collect(),
            );
        }
    }
}

fn are_alike(function: Function, one: &Cell, other: &Cell) -> bool {
    match (function, one, other) {
        (Function::Sum | Function::Mean, Some(one @ Constant::Float(_)), Some(other)) => {
            let (one, other) = (float_of(one), float_of(other));
            one == other || (one.is_nan() && other.is_nan()) || (one - other).abs() <= 1e-6 * one.abs().max(1.0)
        }
        _ => one == other,
    }
}

#[test]
fn merged_states_are_those_of_the_rows() {
    for seed in 0..400 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let is_key = |&column: &usize| !types()[column].is_floating() && !types()[column].is_decimal();
        let key_count = rng.random_range(0..4);
        let keys = (0..types().len()).filter(is_key).choose_multiple(rng, key_count);
        let aggregation = Aggregation {
            filter: rng.random_bool(0.6).then(|| predicate(1, rng)),
            keys: keys.into_iter().map(|column| Key { column, function: None }).collect(),
            aggregates: (0..3).map(|_| aggregate(rng)).collect(),
        };
        let mut aggregator = Aggregator::new(&aggregation, &types()).unwrap();
        let (mut found, mut expected) = (Groups::default(), Groups::default());
        for len in [3, 600, 130] {
            let (columns, arrays) = columns(len, rng);
            expected.add_rows(&aggregation, &Vec::from_iter(arrays.iter().map(cells)));
            let cut = rng.random_range(1..len);
            for rows in [0..cut, cut..len] {
                aggregator.update(&columns, rows).unwrap();
                if rng.random_bool(0.1) {
                    found.add_states(&aggregation, &mut aggregator);
                }
            }
        }
        found.add_states(&aggregation, &mut aggregator);
        assert!(found.0.keys().eq(expected.0.keys()), "seed {seed}: {aggregation:?}");
        for ((keys, found), expected) in found.0.iter().zip(expected.0.values()) {
            let are_alike =
                merges(&aggregation).into_iter().enumerate().all(|(at, how)| are_alike(how, &found[at], &expected[at]));
            assert!(are_alike, "seed {seed}: {aggregation:?}\n{keys}: {found:?} for {expected:?}");
        }
    }
}

fn sum_of(array: ArrayRef, data_type: DataType, is_grouped: bool) -> Result<Vec<Cell>> {
    let keys = Vec::from_iter(is_grouped.then_some(Key { column: 1, function: None }));
    let aggregation = Aggregation { filter: None, keys, aggregates: vec![of_column(Function::Sum, 0, data_type)] };
    let mut aggregator = Aggregator::new(&aggregation, &[array.data_type().clone(), DataType::Int64])?;
    // The last row is a group of its own.
    let (len, groups) =
        (array.len(), Int64Array::from_iter_values((1..=array.len()).map(|row| (row / array.len()) as i64)));
    aggregator.update(&vec![Column::plain(array), Column::plain(Arc::new(groups))], 0..len)?;
    Ok(cells(aggregator.take_states()?.last().unwrap())[..1].into())
}

#[test]
fn a_sum_is_exact_or_an_error() {
    let (wide, largest) = (DataType::Decimal128(38, 0), 10_i128.pow(38) - 1);
    let decimals = |values: Vec<i128>| Arc::new(Decimal128Array::from(values).with_data_type(wide.clone()));
    for is_grouped in [false, true] {
        let there_and_back = Arc::new(Int64Array::from(vec![i64::MAX, i64::MAX, i64::MIN, 0]));
        let sum = sum_of(there_and_back, DataType::Int64, is_grouped).unwrap();
        assert_eq!(sum, [Some(Constant::Integer((i64::MAX - 1).into()))]);
        let too_large: [(ArrayRef, _); 4] = [
            (Arc::new(Int64Array::from(vec![i64::MAX, 1, 0])), DataType::Int64),
            (Arc::new(Int64Array::from(vec![i64::MIN, -1, 0])), DataType::Int64),
            (decimals(vec![largest, 1, 0]), wide.clone()),
            (decimals(vec![largest, largest, largest, 0]), wide.clone()),
        ];
        for (array, data_type) in too_large {
            assert!(matches!(sum_of(array, data_type, is_grouped), Err(Error::Overflow { aggregate: 0, .. })));
        }
    }
}

/// Counts rows by a key, and returns the count of each key and the most states that were taken at once.
fn count_by(rows: i64, key_of: fn(i64) -> i64) -> (BTreeMap<i64, i64>, usize) {
    let keys = vec![Key { column: 0, function: None }];
    let aggregation =
        Aggregation { filter: None, keys, aggregates: vec![of_column(Function::Count, 0, DataType::Int64)] };
    let mut aggregator = Aggregator::new(&aggregation, &[DataType::Int64]).unwrap();
    let columns = vec![Column::plain(Arc::new(Int64Array::from_iter_values((0..rows).map(key_of))))];
    let (mut counts, mut states_max) = (BTreeMap::new(), 0);
    for start in (0..rows as usize).step_by(STEP_ROWS) {
        let end = (start + STEP_ROWS).min(rows as usize);
        aggregator.update(&columns, start..end).unwrap();
        if aggregator.is_full() || end == rows as usize {
            assert!(aggregator.bytes() > 0);
            let states = aggregator.take_states().unwrap();
            let [keys, found] = [0, 1].map(|at| states[at].as_primitive::<Int64Type>().values());
            keys.iter().zip(found).for_each(|(key, found)| *counts.entry(*key).or_default() += found);
            states_max = states_max.max(keys.len());
        }
    }
    (counts, states_max)
}

#[test]
fn many_groups_are_handed_on_early_and_rows_that_do_not_group_are_passed_through() {
    let (counts, states_max) = count_by(1_200_000, |row| row / 2);
    assert!(counts.into_iter().eq((0..600_000).map(|key| (key, 2))) && (500_000..510_000).contains(&states_max));
    let (counts, states_max) = count_by(400_000, |row| row % 200_000 * 1000);
    assert!(counts.into_iter().eq((0..200_000).map(|key| (key * 1000, 2))) && states_max < 110_000, "{states_max}");
}
