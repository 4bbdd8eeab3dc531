//! What a session adds to DataFusion's planning. Most of it steers round faults that would give wrong answers.

mod added_nulls;
mod casts;
mod correlation;
mod decimals;
mod empty_groups;
mod filters;
mod membership;
mod multisets;
mod offsets;
mod projections;
mod sorts;
mod subqueries;
mod syntax;
mod using;
mod yielding;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

use self::casts::FaithfulCasts;
use self::decimals::ExactDecimals;
pub(crate) use self::multisets::count_copies;
use self::projections::DistinctProjections;
use self::subqueries::SoundSubqueries;
pub(crate) use self::syntax::spell_out;
pub(crate) use self::using::{MergedKeys, plan_with_merged_keys};

type Plan = Arc<dyn ExecutionPlan>;
type Rewrite = fn(Plan, &ConfigOptions) -> Result<Plan>;

/// Gives a context of your own the planning rules that a [`Session`](crate::Session) has.
///
/// They keep DataFusion from some wrong answers, and compare decimals with a literal as it was written. They also
/// check where each dynamic filter goes. Without that, scans skip nothing by those of joins or of most top-ks.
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
    state
        .with_analyzer_rule(Arc::new(ExactDecimals))
        .with_analyzer_rule(Arc::new(SoundSubqueries))
        .with_optimizer_rules(logical())
        .with_physical_optimizer_rules(physical())
}

fn logical() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Vec::<Arc<dyn OptimizerRule + Send + Sync>>::new();
    for rule in Optimizer::new().rules {
        match rule.name() {
            "simplify_expressions" => rules.push(Arc::new(FaithfulCasts)),
            "optimize_projections" => rules.push(Arc::new(DistinctProjections)),
            _ => {}
        }
        rules.push(rule);
    }
    rules
}

fn physical() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let ours = |name, rewrite: Rewrite| Arc::new(Rule(name, rewrite)) as _;
    let mut rules = vec![ours("ProtectSorts", |plan, _| sorts::protect(plan))];
    for rule in PhysicalOptimizer::new().rules {
        match rule.name() {
            "FilterPushdown" => rules.push(ours("CarefulFilterPushdown", filters::push_down)),
            "FilterPushdown(Post)" => rules.push(ours("CarefulDynamicFilterPushdown", filters::push_down_dynamic)),
            "EnsureRequirements" => rules.extend([
                ours("HideAddedNulls", added_nulls::hide),
                ours("CarefulEnsureRequirements", offsets::ensure_requirements),
            ]),
            "LimitAggregation" => rules.push(ours("CarefulLimitAggregation", sorts::limit_aggregates)),
            _ => rules.push(rule),
        }
    }
    rules.push(ours("CheckDynamicFilters", |plan, _| filters::check_dynamic(plan, &[])));
    rules.push(ours("YieldAfterJoins", |plan, _| yielding::after_joins(plan)));
    rules
}

#[derive(Debug)]
struct Rule(&'static str, Rewrite);

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.1(plan, config)
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}
