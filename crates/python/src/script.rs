//! The statements of `Engine.sql`.

use std::sync::Arc;

use datafusion::common::{ParamValues, plan_err};
use datafusion::error::Result;
use datafusion::physical_plan::common::collect;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use ringscan_sql::{Session, parameter_names, split_statements, with_numbered_marks};

use crate::rows::Rows;

/// The statements, and the names of their parameters. A mistake of syntax in any is found before one has run.
pub(crate) async fn split(script: String) -> Result<(Vec<String>, Vec<String>)> {
    let count = Session::parse(&script)?.len();
    let script = with_numbered_marks(script.trim_start_matches('\u{feff}'))?;
    let names = Vec::from_iter(parameter_names(&script)?);
    Ok((if count == 1 { vec![script] } else { split_statements(&script)? }, names))
}

/// The result, and whether the statement changed a setting.
pub(crate) async fn run(session: Session, statement: String, values: Option<ParamValues>) -> Result<(Rows, bool)> {
    let Ok([statement]) = <[_; 1]>::try_from(Session::parse(&statement)?) else {
        return plan_err!("expected exactly one statement");
    };
    let is_setting = match &statement {
        Statement::Statement(sql) => matches!(**sql, ast::Statement::Set(_)),
        other => matches!(other, Statement::Reset(_)),
    };
    let prepared = match &values {
        Some(values) => session.prepare_with(statement, values).await?,
        None => session.prepare(statement).await?,
    };
    let query = prepared.query().await?;
    let schema = query.schema();
    // What writes happens now and once, whoever reads its count.
    let rows = match prepared.writes() {
        true => Rows::of_batches(schema, collect(query.run().await?).await?),
        false => Rows::of_query(schema, Arc::new(prepared)),
    };
    Ok((rows, is_setting))
}
