//! The result of `EXPLAIN`, whose lines would not fit a cell. That of `EXPLAIN ANALYZE` becomes a tree.

use std::io::Write;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::array_value_to_string;

use super::escape::printable;

const ANALYZED: &str = "Plan with Metrics";
const INDENT: &str = "  ";
const DEFAULT_WIDTH: usize = 120;
/// What each figure on an operator's first line is called, in their order. The others follow its details.
const HEADLINES: [(&str, &str); 10] = [
    ("output_rows", "rows"),
    ("bytes_from_disk", "from disk"),
    ("bytes_from_cache", "from cache"),
    ("files_skipped_unopened", "files skipped"),
    ("morsels_skipped_by_zone_maps", "morsels skipped by zones"),
    ("morsels_skipped_by_dynamic_filters", "morsels skipped by joins or top-k"),
    ("morsels_skipped_by_filter_first", "morsels skipped by filter"),
    ("morsels_answered_by_zones", "morsels answered by zones"),
    ("spilled_bytes", "spilled"),
    ("elapsed_compute", "of CPU"),
];
/// A scan's line has these even if they are zero.
const ALWAYS: [&str; 4] = ["output_rows", "bytes_from_disk", "bytes_from_cache", "morsels_skipped_by_zone_maps"];

/// Whether these are the columns of an `EXPLAIN`.
pub fn is_plan(schema: &Schema) -> bool {
    schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"])
}

/// Writes each plan under its title.
pub fn write_plans(
    out: &mut impl Write,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    width: Option<usize>,
) -> Result<()> {
    for batch in batches {
        let batch = batch?;
        for row in 0..batch.num_rows() {
            let [title, plan] = [0, 1].map(|column| array_value_to_string(batch.column(column), row));
            let (title, plan) = (title?, plan?);
            writeln!(out, "{}", printable(&title, false))?;
            match plan.lines().map(Operator::parse).collect::<Option<Vec<_>>>().filter(|_| title == ANALYZED) {
                Some(operators) => write_tree(out, &operators, width.unwrap_or(DEFAULT_WIDTH))?,
                None => plan.lines().try_for_each(|line| writeln!(out, "{INDENT}{}", printable(line, false)))?,
            }
        }
    }
    Ok(())
}

/// One line of DataFusion's: `Name: details, metrics=[name=value, ...]`, indented by its depth.
struct Operator<'a> {
    depth: usize,
    name: &'a str,
    details: &'a str,
    metrics: Vec<(&'a str, &'a str)>,
}

impl<'a> Operator<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches(' ');
        let (text, metrics) = text.strip_suffix(']')?.rsplit_once(", metrics=[")?;
        let (name, details) = text.split_once(": ").unwrap_or((text, ""));
        let (name, details) = details.strip_prefix("ringscan, ").map_or((name, details), |details| ("Scan", details));
        let metrics = metrics.split(", ").filter_map(|metric| metric.split_once('=')).collect();
        Some(Self { depth: (line.len() - line.trim_start_matches(' ').len()) / INDENT.len(), name, details, metrics })
    }

    fn headline(&self) -> String {
        let mut figures = Vec::new();
        for (name, label) in HEADLINES {
            let Some(&(_, value)) = self.metrics.iter().find(|metric| metric.0 == name) else { continue };
            if !is_zero(value) || ALWAYS.contains(&name) {
                figures.push(format!(
                    "{} {label}",
                    if name.starts_with("bytes_") { as_bytes(value) } else { value.into() }
                ));
            }
        }
        format!("{}: {}", self.name.trim_end_matches("Exec"), figures.join(", "))
    }

    fn other_metrics(&self) -> String {
        let others =
            self.metrics.iter().filter(|(name, value)| !is_zero(value) && HEADLINES.iter().all(|it| it.0 != *name));
        others.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
    }
}

fn is_zero(value: &str) -> bool {
    !value.contains(|digit: char| digit.is_ascii_digit() && digit != '0')
}

/// DataFusion writes a count as `512`, `1.50 K`, `1.50 M`, `1.50 B` or `1.50 T`.
fn as_bytes(count: &str) -> String {
    match count.split_once(' ') {
        Some((number, "B")) => format!("{number} GB"),
        Some((number, "K")) => format!("{number} kB"),
        Some((number, unit)) => format!("{number} {unit}B"),
        None => format!("{count} B"),
    }
}

fn write_tree(out: &mut impl Write, operators: &[Operator<'_>], width: usize) -> Result<()> {
    // What the lines below each of the current operator's ancestors start with.
    let mut margins: Vec<&str> = Vec::new();
    for (at, operator) in operators.iter().enumerate() {
        let mut later = operators[at + 1..].iter().map(|later| later.depth);
        let has_children = later.clone().next().is_some_and(|depth| depth > operator.depth);
        let has_sibling = later.find(|&depth| depth <= operator.depth) == Some(operator.depth);
        let (branch, margin) = match (operator.depth, has_sibling) {
            (0, _) => ("", ""),
            (_, true) => ("├─", "│ "),
            (_, false) => ("└─", "  "),
        };
        margins.truncate(operator.depth);
        let first = margins.concat() + branch;
        margins.push(margin);
        let rest = margins.concat() + if has_children { "│  " } else { "   " };
        write_wrapped(out, [&first, &rest], &operator.headline(), width)?;
        write_wrapped(out, [&rest, &rest], operator.details, width)?;
        write_wrapped(out, [&rest, &rest], &operator.other_metrics(), width)?;
    }
    Ok(())
}

/// Breaks lines at spaces. `margins` are those of the first line and of the others.
fn write_wrapped(out: &mut impl Write, [mut margin, later_margin]: [&str; 2], text: &str, width: usize) -> Result<()> {
    const ROOM_MIN: usize = 30;
    let (text, room) = (printable(text, false), width.saturating_sub(later_margin.chars().count()).max(ROOM_MIN));
    let mut line = String::new();
    for word in text.split_inclusive(' ') {
        if !line.is_empty() && line.chars().count() + word.trim_end().chars().count() > room {
            writeln!(out, "{margin}{}", std::mem::take(&mut line).trim_end())?;
            margin = later_margin;
        }
        line += word;
    }
    if !line.is_empty() {
        writeln!(out, "{margin}{line}")?;
    }
    Ok(())
}
