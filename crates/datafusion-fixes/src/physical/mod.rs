//! Corrections of physical plans.

mod added_nulls;
mod dictionary_keys;
mod filters;
mod offsets;
mod sorts;
mod yielding;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

pub use self::dictionary_keys::with_types;
pub use self::filters::names_lead_to;
use crate::rule_lists::position;

type Plan = Arc<dyn ExecutionPlan>;
type Rewrite = fn(Plan, &ConfigOptions) -> Result<Plan>;
type AnyRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(crate) fn rules() -> Vec<AnyRule> {
    let mut rules = vec![
        rule("ProtectSorts", |plan, _| sorts::protect(plan)),
        rule("GroupDictionariesAsText", |plan, _| dictionary_keys::as_text(plan)),
    ];
    rules.extend(PhysicalOptimizer::new().rules);
    let mut replace = |name, ours: &[AnyRule]| {
        let at = position(rules.iter().map(|rule| rule.name()), name);
        rules.splice(at..=at, ours.iter().cloned());
    };
    replace("FilterPushdown", &[rule("CarefulFilterPushdown", filters::push_down)]);
    replace("FilterPushdown(Post)", &[rule("CarefulDynamicFilterPushdown", filters::push_down_dynamic)]);
    replace(
        "EnsureRequirements",
        &[rule("HideAddedNulls", added_nulls::hide), rule("CarefulEnsureRequirements", offsets::ensure_requirements)],
    );
    replace("LimitAggregation", &[rule("CarefulLimitAggregation", sorts::limit_aggregates)]);
    rules.push(rule("YieldAfterJoins", |plan, _| yielding::after_joins(plan)));
    rules
}

/// A function as a physical rule that keeps the plan's schema.
pub fn rule(name: &'static str, rewrite: Rewrite) -> AnyRule {
    Arc::new(Rule(name, rewrite))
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
