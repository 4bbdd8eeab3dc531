//! The planning rules that know of Ringscan's scans. Corrections of DataFusion itself are in `ringscan-datafusion-fixes`.

mod aggregates;
mod dictionaries;
mod dynamic_filters;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use ringscan_datafusion_fixes::rule;

type Plan = Arc<dyn ExecutionPlan>;

/// Gives a context of your own the planning rules that a [`Session`](crate::Session) has.
///
/// They keep DataFusion from some wrong answers, and compare decimals with a literal as it was written. They also
/// check where each dynamic filter goes. Without that, scans skip nothing by those of joins or of most top-ks. And they move
/// simple aggregates into the scans.
///
/// This sets the lists of logical and physical optimizer rules to DataFusion's own, with those changes. Add yours with
/// `with_optimizer_rule` and `with_physical_optimizer_rule`.
///
/// ```
/// use ringscan_sql::datafusion::execution::SessionStateBuilder;
/// use ringscan_sql::datafusion::prelude::SessionContext;
///
/// let state = ringscan_sql::with_planning_rules(SessionStateBuilder::new_with_default_features());
/// let context = SessionContext::new_with_state(state.build());
/// ```
pub fn with_planning_rules(state: SessionStateBuilder) -> SessionStateBuilder {
    let mut state = ringscan_datafusion_fixes::with_planning_rules(state);
    state.physical_optimizers().get_or_insert_default().rules.extend([
        rule("CheckDynamicFilters", |plan, _| dynamic_filters::check(plan, &[])),
        rule("AggregateInScans", aggregates::into_scans),
        rule("AllowCuttingDictionaries", |plan, _| dictionaries::allow_cutting(plan, true)),
    ]);
    state
}
