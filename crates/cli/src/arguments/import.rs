//! The flags of `ringscan import`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use ringscan_sql::datafusion::sql::sqlparser::ast::{Expr, Ident, OrderByExpr, SelectItem};
use ringscan_sql::datafusion::sql::sqlparser::dialect::GenericDialect;
use ringscan_sql::datafusion::sql::sqlparser::parser::{Parser, ParserError};
use ringscan_sql::datafusion::sql::sqlparser::tokenizer::Token;

use super::engine::EngineArguments;
use super::reading::{Formats, Reading};

#[derive(Args)]
pub(crate) struct ImportArguments {
    /// Files, folders or globs. - is stdin
    #[arg(required = true, value_name = "SOURCE")]
    pub(crate) sources: Vec<PathBuf>,
    /// The table's folder, which may have earlier imports
    #[arg(value_name = "DEST", value_hint = ValueHint::DirPath)]
    pub(crate) dest: PathBuf,
    /// Sort the rows, such as "tenant, time DESC"
    #[arg(long, value_name = "KEYS", value_parser = parse_order)]
    sort_by: Vec<Vec<OrderByExpr>>,
    /// Make a folder for each value of these columns, such as country or "CAST(time AS DATE) AS day"
    #[arg(long, value_name = "COLUMNS", value_parser = parse_partitions)]
    partition_by: Vec<Vec<PartitionKey>>,
    /// Store packed copies and indexes too
    #[arg(long)]
    pub(crate) pack: bool,
    /// Replace the rows that an earlier import took from these sources
    #[arg(long)]
    pub(crate) replace: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
    #[command(flatten)]
    pub(crate) formats: Formats,
    #[command(flatten)]
    pub(crate) engine: EngineArguments,
}

#[derive(Clone)]
pub(crate) struct PartitionKey {
    pub(crate) name: String,
    /// Set if the sources have no such column.
    pub(crate) value: Option<Expr>,
}

impl ImportArguments {
    pub(crate) fn sort_keys(&self) -> impl Iterator<Item = &OrderByExpr> {
        self.sort_by.iter().flatten()
    }

    pub(crate) fn partition_keys(&self) -> impl Iterator<Item = &PartitionKey> {
        self.partition_by.iter().flatten()
    }
}

fn parse_list<T>(text: &str, item: fn(&mut Parser<'_>) -> Result<T, ParserError>) -> Option<Vec<T>> {
    let mut parser = Parser::new(&GenericDialect).try_with_sql(text).ok()?;
    let items = parser.parse_comma_separated(item).ok()?;
    parser.expect_token(&Token::EOF).ok().map(|_| items)
}

fn parse_order(text: &str) -> Result<Vec<OrderByExpr>, String> {
    parse_list(text, |parser| parser.parse_order_by_expr())
        .ok_or_else(|| "expected columns as after ORDER BY, such as \"tenant, time DESC\"".into())
}

fn parse_partitions(text: &str) -> Result<Vec<PartitionKey>, String> {
    let key = |item: SelectItem| match item {
        SelectItem::UnnamedExpr(Expr::Identifier(Ident { value, .. })) => {
            Some(PartitionKey { name: value, value: None })
        }
        SelectItem::ExprWithAlias { expr, alias } if text.to_ascii_uppercase().contains(" AS ") => {
            Some(PartitionKey { name: alias.value, value: Some(expr) })
        }
        _ => None,
    };
    let keys =
        parse_list(text, |parser| parser.parse_select_item()).and_then(|items| items.into_iter().map(key).collect());
    keys.ok_or_else(|| {
        "expected columns, or expressions with names, such as \"country, CAST(time AS DATE) AS day\"".into()
    })
}
