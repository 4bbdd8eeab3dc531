//! Corrections that need a statement's SQL, or its plan as it comes straight from SQL.

mod changes;
mod literals;
mod messages;
mod multisets;
mod ranks;
mod syntax;
mod using;

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast;

pub(crate) use self::changes::{check_explained, checked};
pub use self::messages::{explain_syntax_error, in_plain_words};
pub(crate) use self::multisets::count_copies;
pub(crate) use self::ranks::{SignedDifferences, marker_field};
pub(crate) use self::syntax::spell_out;
pub(crate) use self::using::{MergedKeys, plan_with_merged_keys};

/// Walks the SQL inside any kind of statement.
pub fn visit_mut<V: ast::VisitorMut>(statement: &mut Statement, visitor: &mut V) -> ControlFlow<V::Break> {
    match statement {
        Statement::Statement(sql) => ast::VisitMut::visit(sql, visitor),
        Statement::Explain(explain) => visit_mut(&mut explain.statement, visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            ast::VisitMut::visit(query, visitor)
        }
        _ => ControlFlow::Continue(()),
    }
}
