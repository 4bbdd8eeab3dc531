//! Random columns in every form, random predicates, and what those mean for one row.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, like, nullif, take};
use arrow::datatypes::*;
use rand::prelude::*;
use ringscan_kernels::{Column, Comparison, Constant, Predicate};

/// One value. Floats are their bits.
pub(crate) type Cell = Option<Constant>;

pub(crate) fn types() -> Vec<DataType> {
    use DataType::*;
    let dictionary = |keys, values| Dictionary(Box::new(keys), Box::new(values));
    let mut types = vec![Int8, Int32, Int64, UInt16, UInt64, Decimal128(38, 0), Timestamp(TimeUnit::Second, None)];
    types.extend([Float32, Float64, Boolean, Utf8, LargeBinary, Utf8View]);
    types.extend([dictionary(Int32, Utf8), dictionary(UInt16, Int64)]);
    types
}

pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// A constant that suits a type. Some are outside it, or between its values.
pub(crate) fn constant(data_type: &DataType, rng: &mut StdRng) -> Constant {
    match value_type(data_type) {
        DataType::Boolean => Constant::Boolean(rng.random()),
        DataType::Float32 | DataType::Float64 => {
            let special = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.1, 1e300, -1e-300];
            let special = *special.choose(rng).unwrap();
            Constant::float(if rng.random_bool(0.2) { special } else { f64::from(rng.random_range(-40..40)) / 4.0 })
        }
        other if other.is_string() || other.is_binary() => {
            let (stem, number) =
                (["", "a", "é", "twelve bytes", "eleven byte"].choose(rng).unwrap(), rng.random_range(0..60));
            Constant::Bytes(if number < 20 { stem.to_string() } else { format!("{stem}{}", number - 20) }.into())
        }
        _ => match rng.random_range(0..20) {
            0 => Constant::Fraction(rng.random_range(-3..3)),
            1 => {
                let ends = [i64::MIN.into(), i64::MAX.into(), u64::MAX.into(), 1 << 63, -128, 127, 1 << 100, i128::MIN];
                Constant::Integer(*ends.choose(rng).unwrap())
            }
            2 => Constant::Integer(rng.random_range(-100_000..100_000)),
            _ => Constant::Integer(rng.random_range(-50..50)),
        },
    }
}

/// A few or many distinct values, with no nulls, some or all, and other values under the nulls.
pub(crate) fn array(data_type: &DataType, len: usize, rng: &mut StdRng) -> ArrayRef {
    let constants = Vec::from_iter((0..*[1, 3, 40, 400].choose(rng).unwrap()).map(|_| constant(data_type, rng)));
    let values: ArrayRef = match constants[0] {
        Constant::Boolean(_) => {
            Arc::new(BooleanArray::from_iter(constants.iter().map(|it| Some(*it == Constant::Boolean(true)))))
        }
        Constant::Float(_) => Arc::new(Float64Array::from_iter_values(constants.iter().map(float_of))),
        Constant::Bytes(_) => Arc::new(BinaryArray::from_iter_values(constants.iter().map(bytes_of))),
        _ => {
            let integers =
                Decimal128Array::from_iter_values(constants.iter().map(|it| integer_of(it).max(-(1 << 100))));
            let integers = integers.with_precision_and_scale(38, 0).unwrap();
            if data_type.is_temporal() { cast(&integers, &DataType::Int64).unwrap() } else { Arc::new(integers) }
        }
    };
    // Values that do not fit become nulls.
    let values = cast(&values, value_type(data_type)).unwrap();
    let picks = Int32Array::from_iter_values((0..len).map(|_| rng.random_range(0..values.len() as i32)));
    let null_share = *[0.0, 0.0, 0.1, 0.9, 1.0].choose(rng).unwrap();
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(len, |_| !rng.random_bool(null_share)));
    match data_type {
        DataType::Dictionary(keys, _) => {
            let keys = cast(&Int32Array::new(picks.values().clone(), Some(valid)), keys).unwrap().to_data();
            make_array(
                keys.into_builder().data_type(data_type.clone()).child_data(vec![values.to_data()]).build().unwrap(),
            )
        }
        _ => nullif(&take(&values, &picks, None).unwrap(), &BooleanArray::new(!valid.inner(), None)).unwrap(),
    }
}

/// `len` rows of each type, as columns that are plain or packed and start anywhere in their arrays, and as arrays.
pub(crate) fn columns(len: usize, rng: &mut StdRng) -> (Vec<Column>, Vec<ArrayRef>) {
    let one = |data_type: DataType| {
        let skipped = *[0, 3, 1030].choose(rng).unwrap();
        let array = array(&data_type, skipped + len, rng);
        let packed = ringscan_packing::pack(std::slice::from_ref(&array), usize::MAX).unwrap();
        let column = match rng.random() {
            true => Column::packed(Arc::new(packed), skipped, ringscan_packing::dictionaries_of(&array)),
            false => Column::plain(array.slice(skipped, len)),
        };
        (column, array.slice(skipped, len))
    };
    types().into_iter().map(one).unzip()
}

pub(crate) fn cells(array: &ArrayRef) -> Vec<Cell> {
    let data_type = value_type(array.data_type());
    let values = cast(array, data_type).unwrap();
    let as_type = |to| cast(&values, &to).unwrap();
    match data_type {
        DataType::Boolean => values.as_boolean().iter().map(|it| it.map(Constant::Boolean)).collect(),
        _ if data_type.is_floating() => {
            as_type(DataType::Float64).as_primitive::<Float64Type>().iter().map(|it| it.map(Constant::float)).collect()
        }
        _ if data_type.is_string() || data_type.is_binary() => {
            as_type(DataType::Binary).as_binary::<i32>().iter().map(|it| Some(Constant::Bytes(it?.into()))).collect()
        }
        _ if data_type.is_temporal() => cells(&as_type(DataType::Int64)),
        _ => {
            let integers = as_type(DataType::Decimal128(38, 0));
            integers.as_primitive::<Decimal128Type>().iter().map(|it| it.map(Constant::Integer)).collect()
        }
    }
}

pub(crate) fn integer_of(constant: &Constant) -> i128 {
    let (Constant::Integer(integer) | Constant::Fraction(integer)) = constant else { panic!("{constant:?}") };
    *integer
}

pub(crate) fn float_of(constant: &Constant) -> f64 {
    if let Constant::Float(bits) = constant { f64::from_bits(*bits) } else { integer_of(constant) as f64 }
}

fn bytes_of(constant: &Constant) -> &[u8] {
    let Constant::Bytes(bytes) = constant else { panic!("{constant:?}") };
    bytes
}

pub(crate) fn compare(value: &Constant, constant: &Constant) -> Ordering {
    match (value, constant) {
        (Constant::Integer(value), Constant::Integer(other)) => value.cmp(other),
        (Constant::Integer(value), Constant::Fraction(below)) => value.cmp(below).then(Ordering::Less),
        (Constant::Boolean(value), Constant::Boolean(other)) => value.cmp(other),
        (Constant::Bytes(value), Constant::Bytes(other)) => value.cmp(other),
        _ if float_of(value) == float_of(constant) => Ordering::Equal,
        _ => float_of(value).total_cmp(&float_of(constant)),
    }
}

pub(crate) fn predicate(depth: u32, rng: &mut StdRng) -> Predicate {
    let (types, mut terms) = (types(), Vec::new());
    if depth > 0 && rng.random_bool(0.7) {
        terms.extend((0..rng.random_range(0..4)).map(|_| predicate(depth - 1, rng)));
        return match rng.random_range(0..7) {
            0 => !predicate(depth - 1, rng),
            1 => Predicate::IsTrue(predicate(depth - 1, rng).into()),
            2 | 3 => Predicate::Or(terms),
            _ => Predicate::And(terms),
        };
    }
    // Terms often share a column, so that they are joined.
    let column = if rng.random_bool(0.3) { 1 } else { rng.random_range(0..types.len()) };
    let comparisons =
        [Comparison::Equal, Comparison::Less, Comparison::LessOrEqual, Comparison::Greater, Comparison::GreaterOrEqual];
    match rng.random_range(0..12) {
        0 => Predicate::IsNull(column),
        1 if rng.random_bool(0.3) => Predicate::Constant(*[None, Some(false), Some(true)].choose(rng).unwrap()),
        2 | 3 => {
            let len = *[0, 1, 3, 30].choose(rng).unwrap();
            Predicate::In(column, (0..len).map(|_| constant(&types[column], rng)).collect())
        }
        4..8 if value_type(&types[column]).is_string() => {
            let pattern = [
                "a%",
                "%1",
                "_",
                "%e b%",
                "é_",
                "%",
                "a1%",
                "twelve b%",
                "eleven byte1%",
                "twelve byte1%",
                "xwelve bytes%",
            ]
            .choose(rng)
            .unwrap()
            .to_string();
            Predicate::Like { column, pattern, ignores_case: false }
        }
        _ => Predicate::Compare(column, *comparisons.choose(rng).unwrap(), constant(&types[column], rng)),
    }
}

/// A predicate's value at each row. `cells` has a list for each column.
pub(crate) fn truths(predicate: &Predicate, cells: &[Vec<Cell>]) -> Vec<Option<bool>> {
    let rows = cells[0].len();
    let each = |column: usize, holds: &dyn Fn(&Constant) -> bool| {
        cells[column].iter().map(|it| it.as_ref().map(holds)).collect()
    };
    let junction = |terms: &[Predicate], settling: bool| {
        let terms = Vec::from_iter(terms.iter().map(|term| truths(term, cells)));
        let at = |row: usize| match terms.iter().any(|term| term[row] == Some(settling)) {
            true => Some(settling),
            false => terms.iter().all(|term| term[row].is_some()).then_some(!settling),
        };
        (0..rows).map(at).collect()
    };
    match predicate {
        Predicate::Constant(value) => vec![*value; rows],
        Predicate::Compare(column, comparison, constant) => each(*column, &|value| match comparison {
            Comparison::Equal => compare(value, constant).is_eq(),
            Comparison::Less => compare(value, constant).is_lt(),
            Comparison::LessOrEqual => compare(value, constant).is_le(),
            Comparison::Greater => compare(value, constant).is_gt(),
            Comparison::GreaterOrEqual => compare(value, constant).is_ge(),
        }),
        Predicate::In(column, constants) => {
            each(*column, &|value| constants.iter().any(|it| compare(value, it).is_eq()))
        }
        Predicate::Like { column, pattern, .. } => {
            let texts = cells[*column].iter().map(|cell| Some(str::from_utf8(bytes_of(cell.as_ref()?)).unwrap()));
            like(&StringArray::from_iter(texts), &StringArray::new_scalar(pattern)).unwrap().iter().collect()
        }
        Predicate::IsNull(column) => cells[*column].iter().map(|cell| Some(cell.is_none())).collect(),
        Predicate::IsTrue(inner) => truths(inner, cells).into_iter().map(|it| Some(it == Some(true))).collect(),
        Predicate::Not(inner) => truths(inner, cells).into_iter().map(|it| it.map(|it| !it)).collect(),
        Predicate::And(terms) => junction(terms, false),
        Predicate::Or(terms) => junction(terms, true),
    }
}
