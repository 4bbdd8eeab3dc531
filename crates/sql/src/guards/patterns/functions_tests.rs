use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use datafusion::prelude::SessionContext;

use super::functions::{SEARCHES, Search};

/// Columns that have every combination of these values.
fn combinations(choices: &[ArrayRef]) -> Vec<ColumnarValue> {
    let (rows, mut run) = (choices.iter().map(|values| values.len()).product::<usize>(), 1);
    let mut columns = Vec::new();
    for values in choices {
        let picks = Int64Array::from_iter_values((0..rows).map(|row| (row / run % values.len()) as i64));
        columns.push(ColumnarValue::Array(arrow::compute::take(values, &picks, None).unwrap()));
        run *= values.len();
    }
    columns
}

#[test]
fn each_function_gives_what_the_registered_one_gives() {
    let words = |all: &[&str]| -> ArrayRef {
        let all = StringArray::from_iter(all.iter().map(Some).chain([None]));
        cast(&all, &DataType::Utf8View).unwrap()
    };
    let numbers =
        |all: &[i64]| -> ArrayRef { Arc::new(Int64Array::from_iter(all.iter().map(|&n| Some(n)).chain([None]))) };
    let text = words(&["", "a", "éaAb ab\naab 日"]);
    let grouped = words(&["(a)(b)?", "(x)|(b)", r"(?<first>\S)(a*)"]);
    let pattern = words(&["", "a*", "^.", r"\bab", "(a)(b)?", "(x)|(b)", r"(?<first>\S)(a*)"]);
    let (start, nth, flags) = (numbers(&[1, 2, 3, 13, 14, 99]), numbers(&[1, 2, 9]), words(&["i", "ms"]));
    let replacement = words(&["", "é", r"<\2\\1\0>", r"$first$1a${1}$$\x\9"]);
    let (group, known_group) = (numbers(&[-1, 0, 1, 2, 7]), numbers(&[0, 1, 2]));
    let replace_flags = words(&["i", "g", "gi"]);

    let context = SessionContext::new();
    crate::register_functions(&context).unwrap();
    for (name, search) in SEARCHES {
        let (choices, least) = match search {
            Search::Like | Search::Match => (vec![&text, &pattern, &flags], 2),
            Search::Extract => (vec![&text, &grouped, &known_group], 2),
            Search::Count => (vec![&text, &pattern, &start, &flags], 2),
            Search::Position => (vec![&text, &pattern, &start, &nth, &flags, &group], 2),
            Search::Replace => (vec![&text, &pattern, &replacement, &replace_flags], 3),
        };
        for given in least..=choices.len() {
            let args = combinations(&Vec::from_iter(choices[..given].iter().map(|&values| Arc::clone(values))));
            let types = Vec::from_iter(args.iter().map(ColumnarValue::data_type));
            let function = context.udf(name).unwrap();
            let rows = choices[..given].iter().map(|values| values.len()).product();
            let call = ScalarFunctionArgs {
                args,
                arg_fields: types.iter().map(|it| Arc::new(Field::new("", it.clone(), true))).collect(),
                number_rows: rows,
                return_field: Arc::new(Field::new("", function.return_type(&types).unwrap(), true)),
                config_options: Arc::default(),
            };
            let ours = search.invoke(name, &call).unwrap().into_array(rows).unwrap();
            let theirs = function.invoke_with_args(call).unwrap().into_array(rows).unwrap();
            assert_eq!(&ours, &theirs, "{name} with {given} arguments");
        }
    }
}
