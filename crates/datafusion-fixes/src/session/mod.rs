//! Corrections whose plans call functions that DataFusion does not have.

mod aggregates;
mod arithmetic;
mod extension_types;
mod sums;
mod windows;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::ScalarUDF;

pub use self::sums::CheckedSum;
pub use self::windows::batch_windows_rule;
use crate::logical::Calendar;
use crate::physical::rule;
use crate::statements::SignedDifferences;

pub(crate) fn install(mut state: SessionStateBuilder) -> SessionStateBuilder {
    // A plan names its functions when it travels, so even those that only rules call are registered.
    let scalars =
        Calendar::all().map(ScalarUDF::from).chain(arithmetic::functions()).chain(extension_types::functions());
    state.scalar_functions().get_or_insert_default().extend(scalars.map(Arc::new));
    state.aggregate_functions().get_or_insert_default().extend(aggregates::functions().map(Arc::new));

    let extensions = Arc::new(extension_types::ExtensionTypes);
    state.expr_planners().get_or_insert_default().insert(0, extensions.clone());
    state.expr_planners().get_or_insert_default().insert(0, Arc::new(SignedDifferences));
    state.analyzer().get_or_insert_default().add_function_rewrite(extensions.clone());
    state
        .with_type_planner(extensions)
        .with_analyzer_rule(Arc::new(arithmetic::CheckedArithmetic))
        .with_analyzer_rule(Arc::new(aggregates::BetterAggregates))
        .with_physical_optimizer_rule(rule("GuardArithmetic", |plan, _| arithmetic::guard_in_filters(plan)))
}
