//! A table of awkward values in files of every layout, and random filters on it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat_batches, take};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use arrow::ipc::CompressionType;
use rand::prelude::*;

use crate::support::*;

/// The default, unless `RINGSCAN_SEEDS=a..b` asks for others.
pub(crate) fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("RINGSCAN_SEEDS") else { return default };
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// A column's name, the values that it draws from in about their order, and SQL for things to compare it with.
pub(crate) struct Domain {
    pub(crate) name: &'static str,
    values: ArrayRef,
    constants: Vec<String>,
    /// Expressions of it, with `#` for its name. The constants can be compared with these too.
    forms: &'static [&'static str],
}

pub(crate) fn domains() -> Vec<Domain> {
    let words = |text: &str| text.split(" | ").map(String::from).collect();
    let domain = |name, values: ArrayRef, constants, forms| Domain { name, values, constants, forms };
    let (long, high) = ("é".repeat(40), char::MAX.to_string().repeat(20));
    let strings =
        ["", "%", "a", "a\\b", "ab", "b", &format!("b{long}a"), &format!("b{long}z"), "z", "é", "日本", &high];
    let quoted: Vec<_> =
        strings.iter().chain(&[&*format!("b{long}"), "aa", "10"]).map(|it| format!("'{it}'")).collect();
    let texts = Arc::new(StringArray::from(strings.to_vec())) as ArrayRef;
    let floats = Float64Array::from(vec![
        -f64::NAN,
        f64::NEG_INFINITY,
        -1.5,
        -0.0,
        0.0,
        5e-324,
        1.5,
        2.0,
        f64::INFINITY,
        f64::NAN,
    ]);
    let float_constants: Vec<_> =
        words("0.0 | -0.0 | 1.5 | -1 | 2 | 'NaN'::double | -'NaN'::double | 'inf'::double | '-inf'::double");
    // Around the night on which Berlin's clocks go back.
    let instants = TimestampSecondArray::from_iter_values((-4..8).map(|step| 1_792_888_200 + step * 1800));
    let times: Vec<_> = words(
        "'2026-10-25T00:30:00Z' | '2026-10-25T01:00:00Z' | '2026-10-25T02:15:00+01:00' | '2026-10-25T03:30:00' | '2026-10-25'::date | TIMESTAMP '2026-10-25 00:00:00.5'",
    );
    let decimals =
        Decimal128Array::from(vec![-99_999, -150, -1, 0, 1, 149, 150, 99_999]).with_precision_and_scale(5, 2).unwrap();
    let numeric = &[
        "-#",
        "CAST(# AS TINYINT)",
        "TRY_CAST(# AS TINYINT)",
        "CAST(# AS DOUBLE)",
        "CAST(# AS FLOAT)",
        "CAST(# AS VARCHAR)",
        "CAST(CAST(# AS BOOLEAN) AS INT)",
        "# + 1",
        "abs(#)",
        "coalesce(#, 0)",
    ];
    vec![
        domain(
            "i",
            Arc::new(Int32Array::from(vec![i32::MIN, -200, -1, 0, 1, 2, 9, 10, 200, i32::MAX])),
            words("-1 | 0 | 1 | 9 | 10 | 1.5 | 200 | -2147483648 | 2147483647 | 3000000000 | '9'"),
            numeric,
        ),
        domain(
            "u",
            Arc::new(UInt64Array::from(vec![0, 1, 255, (1 << 63) - 1, 1 << 63, u64::MAX - 1, u64::MAX])),
            words("0 | -1 | 255 | 9223372036854775807 | 9223372036854775808 | 18446744073709551615 | 1e19"),
            numeric,
        ),
        domain("f", Arc::new(floats.clone()), float_constants.clone(), numeric),
        domain("g", cast(&floats, &DataType::Float32).unwrap(), float_constants, numeric),
        domain(
            "d",
            Arc::new(decimals),
            words("0 | 1.5 | 1.495 | -999.99 | 1000 | 1.49::decimal(9, 4) | -0.01::decimal(5, 2)"),
            numeric,
        ),
        domain(
            "s",
            texts.clone(),
            quoted.clone(),
            &["upper(#)", "arrow_cast(#, 'Utf8View')", "TRY_CAST(# AS INT)", "arrow_cast(#, 'Binary')"],
        ),
        domain("v", cast(&texts, &DataType::Utf8View).unwrap(), quoted.clone(), &["substr(#, 2)"]),
        domain(
            "k",
            Arc::new(DictionaryArray::<Int32Type>::new((0..texts.len() as i32).collect(), texts)),
            quoted,
            &["CAST(# AS VARCHAR)"],
        ),
        domain(
            "z",
            Arc::new(instants.clone().with_timezone("Europe/Berlin")),
            times.clone(),
            &["CAST(# AS DATE)", "CAST(# AS TIMESTAMP)", "to_local_time(#)"],
        ),
        domain("n", Arc::new(instants), times, &["CAST(# AS DATE)", "# AT TIME ZONE 'America/New_York'"]),
        domain("b", Arc::new(BooleanArray::from(vec![false, true])), words("true | false"), &["(NOT #)"]),
    ]
}

/// Stretches of a few neighbouring values, with no nulls, some or only nulls, so that zones differ.
fn column(domain: &Domain, rows: usize, rng: &mut StdRng) -> ArrayRef {
    let (mut picks, count) = (Vec::new(), domain.values.len() as u32);
    while picks.len() < rows {
        let (first, spread, nulls) =
            (rng.random_range(0..count), rng.random_range(1..4), *[0.0, 0.0, 0.0, 0.01, 0.5, 1.0].choose(rng).unwrap());
        for _ in 0..rng.random_range(1..700) {
            picks.push((!rng.random_bool(nulls)).then(|| (first + rng.random_range(0..spread)).min(count - 1)));
        }
    }
    take(&domain.values, &UInt32Array::from(picks).slice(0, rows), None).unwrap()
}

pub(crate) fn filter(domains: &[Domain], depth: u32, rng: &mut StdRng) -> String {
    if depth > 0 && rng.random_bool(0.5) {
        let (left, right) = (filter(domains, depth - 1, rng), filter(domains, depth - 1, rng));
        return [
            format!("({left} AND {right})"),
            format!("({left} OR {right})"),
            format!("NOT ({left})"),
            format!("({left}) IS NOT TRUE"),
            format!("CASE WHEN {left} THEN {right} END"),
        ]
        .choose(rng)
        .unwrap()
        .clone();
    }
    let domain = domains.choose(rng).unwrap();
    let value = if rng.random_bool(0.3) {
        domain.forms.choose(rng).unwrap().replace('#', domain.name)
    } else {
        domain.name.into()
    };
    let constant =
        |rng: &mut StdRng| if rng.random_bool(0.03) { "NULL" } else { domain.constants.choose(rng).unwrap() };
    let not = if rng.random() { "NOT " } else { "" };
    match rng.random_range(0..12) {
        0 => format!("{value} IS {not}NULL"),
        1 => format!(
            "{value} {not}IN ({})",
            Vec::from_iter((0..rng.random_range(1..7)).map(|_| constant(rng))).join(", ")
        ),
        2 => format!("{value} {not}BETWEEN {} AND {}", constant(rng), constant(rng)),
        3 => format!("{value} IS {not}DISTINCT FROM {}", constant(rng)),
        4 => {
            let pattern = ["a%", "a_", "%b", "bé%z", "\\%", "a\\\\%", "日%", "A%", "é"].choose(rng).unwrap();
            format!(
                "{} {not}{} '{pattern}'",
                ["s", "v", "k"].choose(rng).unwrap(),
                ["LIKE", "LIKE", "ILIKE"].choose(rng).unwrap()
            )
        }
        5 => ["b", "NOT b", "part = 1", "part IS NULL", "part > 1", "id > 9000", "id % 2500 = 7"]
            .choose(rng)
            .unwrap()
            .to_string(),
        _ => format!("{value} {} {}", ["=", "<>", "<", "<=", ">", ">="].choose(rng).unwrap(), constant(rng)),
    }
}

/// Writes files of different layouts, and returns all their rows.
pub(crate) fn write(fixture: &Fixture, domains: &[Domain], rng: &mut StdRng) -> RecordBatch {
    let mut tables = Vec::new();
    let layouts =
        [(3000, None), (70, None), (3000, Some(CompressionType::LZ4_FRAME)), (900, Some(CompressionType::ZSTD))];
    for (file, (batch_rows, codec)) in (0..).zip(layouts) {
        let ids = file * 3000..(file + 1) * 3000;
        let pad = Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("{id:040}"))));
        let mut stored = vec![("id", ints(ids), true), ("pad", pad as _, true)];
        let mut read = stored.clone();
        for domain in domains {
            let (values, is_missing) = (column(domain, 3000, rng), file > 0 && rng.random_bool(0.15));
            // The table has `i` as the wider of the two.
            let wide = if domain.name == "i" { cast(&values, &DataType::Int64).unwrap() } else { values.clone() };
            read.push((
                domain.name,
                if is_missing { new_null_array(wide.data_type(), 3000) } else { wide.clone() },
                true,
            ));
            stored.extend((!is_missing).then_some((domain.name, if file == 0 { wide } else { values }, true)));
        }
        read.push(("part", Arc::new(Int64Array::from(vec![(file < 3).then_some(file); 3000])), true));
        tables.push(RecordBatch::try_from_iter_with_nullable(read).unwrap());
        let stored = RecordBatch::try_from_iter_with_nullable(stored).unwrap();
        let batches = Vec::from_iter(
            (0..3000).step_by(batch_rows).map(|start| stored.slice(start, batch_rows.min(3000 - start))),
        );
        let part = if file < 3 { file.to_string() } else { "__HIVE_DEFAULT_PARTITION__".into() };
        fixture.write_batches(&format!("part={part}/a.arrow"), &batches, codec);
    }
    let schema = Schema::new(Vec::from_iter(tables[0].schema().fields().iter().map(|field| Field::clone(field))));
    concat_batches(&schema.into(), &tables).unwrap()
}
