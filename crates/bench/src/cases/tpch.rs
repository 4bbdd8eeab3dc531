//! TPC-H's 22 queries at scale factor 1. This is not an audited result.
//!
//! The parameters are those of the specification's validation run, but for the container in query 17, which would
//! leave no rows at the tiny scale.

use anyhow::{Context, Result};

use super::query_set::QuerySet;
use crate::bench::Bench;
use crate::data::Dataset;
use crate::data::tpch::TABLES;
use crate::input::Input;

/// Each query's name, its parameters, and what follows its `ORDER BY`: the specification's limit on the rows, after
/// a key that breaks ties.
const QUERIES: [(&str, &str, &str); 22] = [
    ("q1", "90", ""),
    ("q2", "15,BRASS,EUROPE", " limit 100"),
    ("q3", "BUILDING,1995-03-15", ", l_orderkey limit 10"),
    ("q4", "1993-07-01", ""),
    ("q5", "ASIA,1994-01-01", ""),
    ("q6", "1994-01-01,0.06,24", ""),
    ("q7", "FRANCE,GERMANY", ""),
    ("q8", "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL", ""),
    ("q9", "green", ""),
    ("q10", "1993-10-01", ", c_custkey limit 20"),
    ("q11", "GERMANY,0.0001", ""),
    ("q12", "MAIL,SHIP,1994-01-01", ""),
    ("q13", "special,requests", ""),
    ("q14", "1995-09-01", ""),
    ("q15", "1996-01-01", ""),
    ("q16", "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9", ""),
    ("q17", "Brand#23,LG BOX", ""),
    ("q18", "300", ", o_orderkey limit 100"),
    ("q19", "Brand#12,Brand#23,Brand#34,1,10,20", ""),
    ("q20", "forest,1994-01-01,CANADA", ""),
    ("q21", "SAUDI ARABIA", " limit 100"),
    ("q22", "13,31,23,29,30,18,17", ""),
];

/// Changes that make each query one statement, with one meaning in every engine.
const RESPELLINGS: [(&str, &str); 5] = [
    ("day (3)", "day"),
    // Engines that read these as floats would get 0.0699..., and lose the rows at 0.07.
    ("0.06 - 0.01 and 0.06 + 0.01", "0.05 and 0.07"),
    ("create view revenue (supplier_no, total_revenue) as", "with revenue (supplier_no, total_revenue) as ("),
    ("group by l_suppkey;", "group by l_suppkey)"),
    ("; drop view revenue", ""),
];

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    QuerySet { title: "TPC-H", input: input(bench)?, queries: queries()?, cold_targets: &[], warm_targets: &[] }
        .run(bench)
}

pub(super) fn input(bench: &Bench<'_>) -> Result<Input> {
    let hundredths = if bench.is_tiny() { 1 } else { 100 };
    let mut input = Input { dataset: format!("tpch-{hundredths}"), tables: Vec::new(), bytes: 0 };
    for table in TABLES {
        input.tables.extend(Dataset::Tpch { table, hundredths }.prepare(&bench.dir)?.tables);
    }
    Ok(input)
}

pub(super) fn parts() -> Vec<&'static str> {
    QUERIES.map(|(name, ..)| name).into()
}

pub(super) fn queries() -> Result<Vec<(&'static str, String)>> {
    let mut queries = Vec::new();
    for (number, (name, parameters, ending)) in (1..).zip(QUERIES) {
        let template = tpchgen::q_and_a::queries::query(number).context("tpchgen lacks a query")?;
        let mut sql = template.replace(":s", "").split_whitespace().collect::<Vec<_>>().join(" ");
        // The last comes first, so that `:10` is not taken for `:1`.
        let parameters: Vec<_> = parameters.split(',').collect();
        for (at, value) in parameters.iter().enumerate().rev() {
            sql = sql.replace(&format!(":{}", at + 1), value);
        }
        for (from, to) in RESPELLINGS {
            sql = sql.replace(from, to);
        }
        queries.push((name, format!("{}{ending}", sql.trim_end_matches(';'))));
    }
    Ok(queries)
}
