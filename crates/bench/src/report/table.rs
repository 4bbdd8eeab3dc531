//! A table of numbers, for results that span several measurements.

use std::fmt;

use serde::Serialize;

use super::text::Number;

#[derive(Debug, Serialize)]
pub(crate) struct Table {
    /// The first is that of the rows' names.
    pub(super) headings: Vec<String>,
    /// NaN is an empty cell.
    pub(super) rows: Vec<(String, Vec<f64>)>,
}

impl Table {
    pub(crate) fn new<'a>(corner: &'a str, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { headings: [corner].into_iter().chain(columns).map(Into::into).collect(), rows: Vec::new() }
    }

    pub(crate) fn row(&mut self, name: impl Into<String>, values: impl IntoIterator<Item = f64>) {
        self.rows.push((name.into(), values.into_iter().collect()));
    }
}

/// As Markdown.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |\n| --- |{}", self.headings.join(" | "), " ---: |".repeat(self.headings.len() - 1))?;
        for (name, values) in &self.rows {
            let cells: Vec<_> = values.iter().map(|&value| Number(value).to_string()).collect();
            writeln!(f, "| {name} | {} |", cells.join(" | "))?;
        }
        Ok(())
    }
}
