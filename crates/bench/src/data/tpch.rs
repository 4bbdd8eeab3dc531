//! TPC-H's tables, from `tpchgen`.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use tpchgen::distribution::Distributions;
use tpchgen::generators::*;
use tpchgen::text::TextPool;
use tpchgen_arrow::*;

pub(crate) const TABLES: [Table; 8] = [
    Table { name: "customer", files: 1, bytes: 35_000_000 },
    Table { name: "lineitem", files: 8, bytes: 1_300_000_000 },
    Table { name: "nation", files: 1, bytes: 4000 },
    Table { name: "orders", files: 4, bytes: 270_000_000 },
    Table { name: "part", files: 1, bytes: 40_000_000 },
    Table { name: "partsupp", files: 2, bytes: 140_000_000 },
    Table { name: "region", files: 1, bytes: 2000 },
    Table { name: "supplier", files: 1, bytes: 2_200_000 },
];

/// Comments are cut from a pool of text. The standard one has 300 MiB, which takes too long to make for a test.
static SMALL_TEXT_POOL: LazyLock<TextPool> = LazyLock::new(|| TextPool::new(1 << 20, Distributions::static_default()));

#[derive(Debug, Clone, Copy)]
pub(crate) struct Table {
    pub(super) name: &'static str,
    pub(super) files: u64,
    /// About its size at scale factor 1.
    pub(super) bytes: u64,
}

impl Table {
    /// The rows of one of its files.
    pub(super) fn part(self, hundredths: u64, file: u64) -> Result<RecordBatch> {
        let (scale, part, parts) = (hundredths as f64 / 100.0, file as i32 + 1, self.files as i32);
        let words = Distributions::static_default();
        let text = if hundredths < 100 { &SMALL_TEXT_POOL } else { TextPool::get_or_init_default() };
        match self.name {
            "customer" => one_batch(CustomerArrow::new(CustomerGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            ))),
            "lineitem" => one_batch(LineItemArrow::new(LineItemGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            ))),
            "nation" => one_batch(NationArrow::new(NationGenerator::new_with_distributions_and_text_pool(words, text))),
            "orders" => one_batch(OrderArrow::new(OrderGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            ))),
            "part" => one_batch(PartArrow::new(PartGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            ))),
            "partsupp" => {
                one_batch(PartSuppArrow::new(PartSuppGenerator::new_with_text_pool(scale, part, parts, text)))
            }
            "region" => one_batch(RegionArrow::new(RegionGenerator::new_with_distributions_and_text_pool(words, text))),
            "supplier" => one_batch(SupplierArrow::new(SupplierGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            ))),
            name => bail!("TPC-H has no table {name}"),
        }
    }
}

fn one_batch(batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>) -> Result<RecordBatch> {
    let batches = batches.collect::<Result<Vec<_>, _>>()?;
    let whole = concat_batches(batches.first().context("a file has no rows")?.schema_ref(), &batches)?;
    // Joined views would keep the hundreds of small buffers that they came with.
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(views) => Arc::new(views.gc()),
        None => Arc::clone(column),
    };
    Ok(RecordBatch::try_new(whole.schema(), whole.columns().iter().map(compact).collect())?)
}
