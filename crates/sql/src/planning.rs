//! From a statement to its logical plan, with names as people type them, and errors that say what they may have meant.

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SQLOptions;
use datafusion::sql::parser::Statement;
use ringscan::internal::conflict_of;
use ringscan_datafusion_fixes::logical_plan;

use crate::formats::OtherTable;
use crate::identifiers::Spellings;
use crate::{RingscanTable, external, file_names};

pub(crate) const ONLY_QUERIES: &str = "only queries of the registered tables are allowed here";

pub(crate) async fn plan_statement(
    state: &SessionState,
    statement: Statement,
    must_be_query: bool,
) -> Result<LogicalPlan> {
    let plan = match logical_plan(state, statement.clone()).await {
        Err(error) if !matches!(error, DataFusionError::External(_)) => plan_again(state, statement, error).await?,
        result => result?,
    };
    // `SELECT INTO` is written as a query.
    let queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    if must_be_query && queries.verify_plan(&plan).is_err() {
        return plan_err!("{ONLY_QUERIES}");
    }
    file_names::resolve(plan)
}

/// Tries the spellings that the tables have for their columns.
async fn plan_again(state: &SessionState, statement: Statement, error: DataFusionError) -> Result<LogicalPlan> {
    let (mut spellings, mut better_error) = (Spellings::default(), None);
    for table in state.resolve_table_references(&statement)? {
        let Ok(tables) = state.schema_for_ref(table.clone()) else { continue };
        match tables.table(table.table()).await {
            Ok(Some(provider)) => {
                let schema = provider.schema();
                spellings.learn(schema.fields());
                let is_named = |name: &str| statement.to_string().to_lowercase().contains(&name.to_lowercase());
                let mut conflicts =
                    schema.fields().iter().filter_map(|field| conflict_of(field).filter(|_| is_named(field.name())));
                let has_files = provider.is::<RingscanTable>() || provider.is::<OtherTable>();
                if let Some(conflict) = conflicts.next().filter(|_| has_files) {
                    better_error = Some(external(conflict));
                } else if schema.fields().is_empty() && matches!(error.find_root(), DataFusionError::SchemaError(..)) {
                    let message = format!("the table {table} has no Arrow files yet, so its columns are not known");
                    better_error = Some(external(ringscan::Error::restated(ringscan::ErrorKind::NotFound, &message)));
                }
            }
            Ok(None) if error.to_string().contains(&format!("{}' not found", table.table())) => {
                return Err(with_suggestion(tables.table_names(), table.table(), error));
            }
            _ => {}
        }
    }
    let planned = match spellings.respell(statement) {
        Some(respelt) => logical_plan(state, respelt).await,
        None => Err(error),
    };
    planned.map_err(|error| better_error.unwrap_or(error))
}

/// Adds the most similar name to the error for a table that is not there.
fn with_suggestion(names: Vec<String>, missing: &str, error: DataFusionError) -> DataFusionError {
    /// Names that are much longer are no slips, and comparing them takes quadratic time.
    const NAME_BYTES_MAX: usize = 256;
    let names = names.into_iter().filter(|name| name.len().max(missing.len()) <= NAME_BYTES_MAX);
    let nearest = names.map(|name| (strsim::osa_distance(&name.to_lowercase(), &missing.to_lowercase()), name)).min();
    match nearest.filter(|(edits, _)| *edits <= (missing.chars().count() / 3).max(2)) {
        Some((_, name)) => DataFusionError::Plan(format!("{}; did you mean '{name}'?", error.find_root().message())),
        None => error,
    }
}
