//! Corrections of logical plans.

mod calendar;
mod casts;
mod correlation;
mod decimals;
mod empty_groups;
mod far_times;
mod means;
mod membership;
mod projections;
mod subqueries;

use std::sync::Arc;

use datafusion::optimizer::{AnalyzerRule, Optimizer, OptimizerRule};

pub use self::calendar::Calendar;
use crate::rule_lists::position;

/// These run after DataFusion's own, so the casts that types need are in place.
pub(crate) fn analyzer_rules() -> [Arc<dyn AnalyzerRule + Send + Sync>; 4] {
    [
        Arc::new(decimals::ExactDecimals),
        Arc::new(subqueries::SoundSubqueries),
        Arc::new(calendar::WholeCalendar),
        Arc::new(means::WideMeans),
    ]
}

pub(crate) fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Optimizer::new().rules;
    let mut insert_before = |name, ours| rules.insert(position(rules.iter().map(|rule| rule.name()), name), ours);
    insert_before("simplify_expressions", Arc::new(far_times::FarTimes));
    insert_before("simplify_expressions", Arc::new(casts::FaithfulCasts));
    insert_before("optimize_projections", Arc::new(projections::DistinctProjections));
    rules
}
