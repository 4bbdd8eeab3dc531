//! The values of flags, as people type them.

use std::path::PathBuf;

use arrow::datatypes::DataType;
use ringscan::SortKey;
use ringscan_sql::datafusion::sql::sqlparser::ast::Expr;
use ringscan_sql::datafusion::sql::sqlparser::dialect::GenericDialect;
use ringscan_sql::datafusion::sql::sqlparser::parser::Parser;
use ringscan_sql::datafusion::sql::sqlparser::tokenizer::Token;

pub(super) fn parse_table(text: &str) -> Result<(String, PathBuf), String> {
    let (name, path) =
        text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty()).ok_or("expected NAME=PATH")?;
    // A shell does not expand a tilde that follows the equals sign.
    Ok((name.into(), in_home(path)))
}

/// Expands a leading `~/`.
pub(crate) fn in_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").and_then(|path| Some(std::env::home_dir()?.join(path))).unwrap_or_else(|| path.into())
}

pub(super) fn parse_rows(text: &str) -> Result<(u64, Option<u64>), String> {
    let (start, end) = text.split_once("..").ok_or("expected START..END, such as 0..100")?;
    let row = |text: &str| match text.trim() {
        "" => Ok(None),
        row if row.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_') && !row.starts_with('_') => {
            Ok(Some(row.replace('_', "").parse().unwrap_or(u64::MAX)))
        }
        other => Err(format!("{other:?} is not a row number")),
    };
    match (row(start)?.unwrap_or(0), row(end)?) {
        (start, Some(end)) if end < start => Err("the range ends before it starts".into()),
        rows => Ok(rows),
    }
}

pub(crate) fn parse_cast(text: &str) -> Result<(String, DataType), String> {
    let (name, data_type) = text.rsplit_once('=').ok_or("expected COLUMN=TYPE")?;
    Ok((name.into(), ringscan_sql::parse_type(data_type)?))
}

/// A declared order, for one table or for all.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SortedBy {
    pub(crate) table: Option<String>,
    pub(crate) keys: Vec<SortKey>,
}

/// The keys are written as after `ORDER BY`, and keep their case.
pub(crate) fn parse_sorted_by(text: &str) -> Result<SortedBy, String> {
    let named = text.split_once('=').filter(|(table, _)| !table.contains('"'));
    let (table, keys) = named.map_or((None, text), |(table, keys)| (Some(table.trim().to_owned()), keys));
    let invalid = || "expected columns as after ORDER BY, such as \"day, time DESC NULLS LAST\"".to_owned();
    let mut parser = Parser::new(&GenericDialect).try_with_sql(keys).map_err(|_| invalid())?;
    let keys = parser.parse_comma_separated(Parser::parse_order_by_expr).map_err(|_| invalid())?;
    parser.expect_token(&Token::EOF).map_err(|_| invalid())?;
    let keys = keys.into_iter().map(|key| {
        let Expr::Identifier(name) = key.expr else { return Err(invalid()) };
        let sorted = if key.options.asc == Some(false) {
            SortKey::descending(name.value)
        } else {
            SortKey::ascending(name.value)
        };
        Ok(key.options.nulls_first.into_iter().fold(sorted, SortKey::with_nulls_first))
    });
    Ok(SortedBy { table, keys: keys.collect::<Result<_, _>>()? })
}
