//! Filters of every deep shape, used and dropped on a thread whose stack could not hold a walk of them.

use std::sync::Arc;
use std::thread;

use arrow::array::{ArrayRef, Int64Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::Operator::{self, And, Eq, Gt, Or, Plus};
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, in_list, lit};
use ringscan::internal::{ColumnZones, ScanFilter, ZoneTable};

use super::{ExpressionFilter, Filter, IN_LIST_MAX};
use crate::{RingscanOptions, STACK_BYTES};

const SMALL_STACK_BYTES: usize = 64 << 10;
const TERMS: i64 = 1000;

fn schema() -> Schema {
    Schema::new(vec![Field::new("a", DataType::Int64, true)])
}

fn a() -> Filter {
    Arc::new(Column::new("a", 0))
}

fn binary(left: Filter, operator: Operator, right: Filter) -> Filter {
    Arc::new(BinaryExpr::new(left, operator, right))
}

fn above(bound: i64) -> Filter {
    binary(a(), Gt, lit(bound))
}

fn chain(operator: Operator, terms: impl Iterator<Item = Filter>) -> Filter {
    terms.reduce(|left, right| binary(left, operator, right)).unwrap()
}

fn case(branches: impl Iterator<Item = (Filter, Filter)>, otherwise: Filter) -> Filter {
    Arc::new(CaseExpr::try_new(None, branches.collect(), Some(otherwise)).unwrap())
}

fn dynamic(keys: Vec<Filter>, now: Filter) -> Filter {
    Arc::new(DynamicFilterPhysicalExpr::new(keys, now))
}

fn ints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

/// Each filter passes 5,000 and not -5,000. `prunes` says whether zones can tell so too.
#[track_caller]
fn check(make: fn() -> Filter, prunes: bool) {
    let plan = move || ExpressionFilter::new([make()].iter(), &schema(), None, true, &RingscanOptions::default());
    let scan_filter =
        thread::Builder::new().stack_size(STACK_BYTES).spawn(plan).unwrap().join().unwrap().unwrap().unwrap();
    let scan = move || {
        let (values, nulls) = (ints(&[-5000, 5000]), UInt64Array::from(vec![0, 0]));
        let zones =
            ZoneTable { morsels: 2, columns: vec![ColumnZones { column: 0, min: values.clone(), max: values, nulls }] };
        let kept = if scan_filter.is_dynamic() { scan_filter.prune_dynamic(&zones) } else { scan_filter.prune(&zones) };
        scan_filter.best_first();
        (kept, [-5000, 5000].map(|value| scan_filter.any_passes(0, vec![ints(&[value])], 1)))
    };
    let verdicts = thread::Builder::new().stack_size(SMALL_STACK_BYTES).spawn(scan).unwrap().join().unwrap();
    assert_eq!(verdicts, (prunes.then(|| vec![false, true]), [false, true]));
}

#[test]
fn long_chains_still_skip() {
    check(|| chain(Or, (0..TERMS).map(above)), true);
    check(|| chain(And, (0..TERMS).map(above)), true);
}

#[test]
fn lists_and_branches_still_skip() {
    check(|| in_list(a(), (5000..).take(IN_LIST_MAX).map(lit::<i64>).collect(), &false, &schema()).unwrap(), true);
    check(|| case((0..TERMS).map(|n| (binary(a(), Eq, lit(n)), above(n))), above(0)), true);
}

#[test]
fn deep_nests_are_evaluated() {
    check(|| binary(chain(Plus, (0..TERMS).map(|_| a())), Gt, lit(0_i64)), false);
    check(|| (0..200).fold(above(0), |inner, n| binary(inner, if n % 2 == 0 { Or } else { And }, above(n))), true);
    check(|| (0..200).fold(above(0), |inner, n| case([(binary(a(), Eq, lit(n)), above(n))].into_iter(), inner)), true);
}

#[test]
fn dynamic_filters_may_have_many_keys_or_a_deep_one() {
    check(|| dynamic(vec![a(); 300], chain(Or, (0..300).map(above))), true);
    let deep_key = || {
        let key = chain(Plus, (0..300).map(|_| a()));
        dynamic(vec![key.clone()], binary(key, Gt, lit(0_i64)))
    };
    check(deep_key, false);
}
