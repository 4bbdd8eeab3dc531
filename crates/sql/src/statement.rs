//! What is asked of a statement before it may run.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, SetExpr, Visit, Visitor};

/// Parts of DataFusion recurse as deep as a chain of `OR` or `UNION` is long.
const DEPTH_MAX: usize = 5000;

/// A stack that is enough for the deepest statement. It is only touched as far as it is used.
pub const STACK_BYTES: usize = 256 << 20;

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

/// DataFusion changes the rows while it plans these.
pub(crate) fn check_explained(plan: &LogicalPlan) -> Result<()> {
    match plan {
        LogicalPlan::Explain(explain) if matches!(&*explain.plan, LogicalPlan::Dml(dml) if !matches!(dml.op, WriteOp::Insert(_))) =>
        {
            plan_err!("explaining this statement would carry it out; explain a SELECT with the same filter")
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_depth(statement: &Statement) -> Result<()> {
    let walk = match statement {
        Statement::Statement(sql) => sql.visit(&mut Depth(0)),
        Statement::Explain(explain) => return check_depth(&explain.statement),
        Statement::CopyTo(copy) if let CopyToSource::Query(query) = &copy.source => query.visit(&mut Depth(0)),
        _ => ControlFlow::Continue(()),
    };
    if walk.is_break() {
        return plan_err!("the statement chains more than {DEPTH_MAX} operators or unions; use IN, or join a table");
    }
    Ok(())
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

fn set_operations(query: &ast::Query) -> usize {
    let chain = std::iter::successors(Some(&*query.body), |body| match body {
        SetExpr::SetOperation { left, .. } => Some(left),
        _ => None,
    });
    chain.count()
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
