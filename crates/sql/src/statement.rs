//! What is asked of a statement before it may run.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::ptr;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, SetExpr, Visit, Visitor};

use crate::views::Explaining;

/// Parts of DataFusion recurse as deep as a chain of `OR` or `UNION` is long.
const DEPTH_MAX: usize = 5000;
const READS_MAX: usize = 4 * DEPTH_MAX;

pub(crate) fn is_query(statement: &Statement) -> bool {
    use ast::Statement::{ExplainTable, Query, ShowColumns, ShowTables};
    match statement {
        Statement::Explain(explain) => is_query(&explain.statement),
        Statement::Statement(sql) => {
            matches!(**sql, Query(_) | ExplainTable { .. } | ShowTables { .. } | ShowColumns { .. })
        }
        _ => false,
    }
}

pub(crate) fn is_select(statement: &Statement) -> bool {
    matches!(statement, Statement::Statement(sql) if matches!(**sql, ast::Statement::Query(_)))
}

/// The id in `KILL QUERY id`.
pub fn query_to_kill(statement: &Statement) -> Option<u64> {
    let Statement::Statement(sql) = statement else { return None };
    match **sql {
        ast::Statement::Kill { modifier: None | Some(ast::KillType::Query), id } => Some(id),
        _ => None,
    }
}

pub(crate) fn explaining(statement: &Statement) -> Explaining {
    let is_analyzed = match statement {
        Statement::Explain(explain) => explain.options.analyze,
        Statement::Statement(sql) if let ast::Statement::Explain { analyze, .. } = **sql => analyze,
        _ => return Explaining::No,
    };
    if is_analyzed { Explaining::Analyze } else { Explaining::Plan }
}

pub(crate) fn check_size(statement: &Statement) -> Result<()> {
    fn check(sql: &impl Visit) -> Result<()> {
        if sql.visit(&mut Depth(0)).is_break() {
            return plan_err!(
                "the statement chains more than {DEPTH_MAX} operators or unions; use IN, or join a table"
            );
        }
        if sql.visit(&mut Reads::default()).is_break() {
            return plan_err!(
                "the statement has more than {READS_MAX} queries and tables, counting each WITH at each use"
            );
        }
        Ok(())
    }
    match statement {
        Statement::Statement(sql) => check(sql),
        Statement::Explain(explain) => check_size(&explain.statement),
        Statement::CopyTo(copy) if let CopyToSource::Query(query) = &copy.source => check(query),
        _ => Ok(()),
    }
}

struct Depth(usize);

impl Depth {
    fn descend(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 += levels;
        if self.0 > DEPTH_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn ascend(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 -= levels;
        ControlFlow::Continue(())
    }
}

/// The depth of a query's tree of set operations. `INTERSECT` binds more tightly, so a chain may hang on the right.
fn set_operations(query: &ast::Query) -> usize {
    let (mut deepest, mut unseen) = (0, vec![(&*query.body, 1)]);
    while let Some((body, depth)) = unseen.pop() {
        deepest = depth.max(deepest);
        if let SetExpr::SetOperation { left, right, .. } = body {
            unseen.extend([(&**left, depth + 1), (&**right, depth + 1)]);
        }
    }
    deepest
}

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.descend(1)
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.ascend(1)
    }

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        self.descend(set_operations(query))
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        self.ascend(set_operations(query))
    }
}

/// Counts what a statement reads. A `WITH` query is planned anew at each use, so a few can double a plan many times.
#[derive(Default)]
struct Reads {
    /// So far, in each query that the walk is in.
    counts: Vec<usize>,
    /// Each `WITH` query's name, by its address.
    names: HashMap<usize, String>,
    /// And its count by its name, for each `WITH` that the walk is in.
    scopes: Vec<HashMap<String, usize>>,
}

impl Reads {
    fn add(&mut self, reads: usize) -> ControlFlow<()> {
        let Some(count) = self.counts.last_mut() else { return ControlFlow::Continue(()) };
        *count += reads;
        if *count > READS_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Reads {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(ptr::from_ref(&*cte.query).addr(), cte.alias.name.value.to_lowercase());
        }
        self.scopes.extend(query.with.as_ref().map(|_| HashMap::new()));
        self.counts.push(1);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ast::ObjectName) -> ControlFlow<()> {
        let name = name.0.last().and_then(ast::ObjectNamePart::as_ident).map(|name| name.value.to_lowercase());
        self.add(name.and_then(|name| self.scopes.iter().rev().find_map(|it| it.get(&name).copied())).unwrap_or(1))
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let count = self.counts.pop().unwrap_or_default();
        self.scopes.pop_if(|_| query.with.is_some());
        let name = self.names.remove(&ptr::from_ref(query).addr());
        let Some((name, scope)) = name.zip(self.scopes.last_mut()) else { return self.add(count) };
        scope.insert(name, count);
        ControlFlow::Continue(())
    }
}
