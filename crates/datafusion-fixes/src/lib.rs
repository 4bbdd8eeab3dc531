//! Corrections of DataFusion 55, for any table. This crate is a part of `ringscan-sql`, and promises no interface of its own.
//!
//! `tests/faults/table.rs` lists each fault with a query and its right answer. Its test also checks that DataFusion alone is still
//! wrong, so after an upgrade it names the modules that can be deleted.
//!
//! | Module | Works on | Installed by |
//! | --- | --- | --- |
//! | `logical`, `physical` | Plans | [`with_planning_rules`] |
//! | `session` | Plans, which then call functions of ours | [`with_session_rules`] and [`batch_windows_rule`] |
//! | `statements` | SQL, before and after DataFusion plans it | [`logical_plan`] and [`physical_plan`] |
#![forbid(unsafe_code)]

mod expressions;
mod logical;
mod physical;
mod rule_lists;
mod session;
mod statements;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement;

pub use self::session::batch_windows_rule;
#[doc(hidden)]
pub use self::{
    expressions::replace_parts,
    logical::Calendar,
    physical::{names_lead_to, rule, with_types},
    session::CheckedSum,
    statements::{explain_syntax_error, in_plain_words, visit_mut},
};

/// Sets the lists of optimizer rules to DataFusion's own, with the corrections whose plans any DataFusion 55 can run.
pub fn with_planning_rules(state: SessionStateBuilder) -> SessionStateBuilder {
    let state = logical::analyzer_rules().into_iter().fold(state, SessionStateBuilder::with_analyzer_rule);
    state.with_optimizer_rules(logical::optimizer_rules()).with_physical_optimizer_rules(physical::rules())
}

/// Adds the other corrections to a state that has its default features and the planning rules. Whoever runs its plans needs the
/// functions that this registers.
pub fn with_session_rules(state: SessionStateBuilder) -> SessionStateBuilder {
    session::install(state).with_relation_planners(vec![Arc::new(statements::MergedKeys)])
}

/// Plans a statement on a state that has the session's rules.
pub async fn logical_plan(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    let planned = statements::plan_with_merged_keys(state, statements::spell_out(statement)?).await;
    let plan = statements::count_copies(planned.map_err(statements::in_plain_words)?)?;
    statements::check_explained(&plan)?;
    Ok(plan)
}

/// Optimises the result of [`logical_plan`], and makes a plan that can run.
pub async fn physical_plan(state: &SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let checked = statements::checked(plan, state)?;
    state.create_physical_plan(checked.as_ref().unwrap_or(plan)).await.map_err(statements::in_plain_words)
}
