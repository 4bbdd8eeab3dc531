//! Refuses a call of a function that would make more than its query may hold, or take minutes over one row.
//!
//! The [cost](super::growth) is worked out before anything is made. A search for a [pattern](super::patterns) gets checkpoints
//! instead. Outside a guarded query the functions are as they were.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, plan_err, resources_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::functions::unicode::strpos;
use datafusion::functions_nested::array_has::array_has_all_udf;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::prelude::SessionContext;
use ringscan::internal::Size;

use super::growth::{GROWTHS, Growth};
use super::pace::{SliceSize, in_slices};
use super::patterns::{SEARCHES, Search, StoppableOperators, guard_operator, operator_functions};
use crate::running::Tracked;

/// One call may make this part of the query memory. What it makes is copied at least once on its way.
const MEMORY_PARTS: usize = 2;
/// The most that a loose bound on one row's bytes may come to.
const LOOSE_BYTES_MAX: f64 = (1 << 30) as f64;

pub(crate) fn bound_functions(context: &SessionContext) -> Result<()> {
    let searches = SEARCHES.map(|(name, search)| (name, Bound::Search(search)));
    let growths = GROWTHS.map(|(name, growth)| (name, Bound::Growth(growth)));
    // `regexp_replace` has both, and its growth is checked first.
    for (name, bound) in searches.into_iter().chain(growths) {
        let inner = context.state_ref().read().scalar_functions().get(name).cloned();
        if let Some(inner) = inner {
            context.register_udf(Bounded { inner, bound }.into());
        }
    }
    for function in operator_functions() {
        context.register_udf(function);
    }
    context.add_analyzer_rule(Arc::new(StoppableOperators));
    context.state_ref().write().register_function_rewrite(Arc::new(BoundSyntax))
}

/// Bounds `@>`, `<@` and `POSITION`. DataFusion plans them as calls of its own functions, and not of those that are registered.
#[derive(Debug)]
struct BoundSyntax;

impl FunctionRewrite for BoundSyntax {
    fn name(&self) -> &str {
        "bound_syntax"
    }

    fn rewrite(&self, expression: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let Expr::ScalarFunction(mut call) = expression else { return Ok(Transformed::no(expression)) };
        let is_unbounded = [array_has_all_udf(), strpos()].contains(&call.func);
        if is_unbounded && let Some(&(_, growth)) = GROWTHS.iter().find(|(name, _)| *name == call.name()) {
            call.func = Arc::new(Bounded { inner: call.func, bound: Bound::Growth(growth) }.into());
        }
        Ok(Transformed::new_transformed(Expr::ScalarFunction(call), is_unbounded))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    bound: Bound,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Bound {
    Growth(Growth),
    Search(Search),
}

impl Bounded {
    fn invoke_within(&self, growth: Growth, call: ScalarFunctionArgs, query: &Tracked) -> Result<ColumnarValue> {
        query.checkpoint()?;
        self.check(growth, &call.args, query)?;
        let has_array = call.args.iter().any(|argument| matches!(argument, ColumnarValue::Array(_)));
        if growth != Growth::Compares || !has_array {
            return self.inner.invoke_with_args(call);
        }
        // An operator that is not paced, such as an exchange, calls it on a whole batch.
        let distances = in_slices(query, call.number_rows, &mut SliceSize::default(), |rows| {
            let args = call.args.iter().map(|argument| match argument {
                ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(rows.start, rows.len())),
                scalar => scalar.clone(),
            });
            let slice = ScalarFunctionArgs { args: args.collect(), number_rows: rows.len(), ..call.clone() };
            self.inner.invoke_with_args(slice)?.into_array(rows.len())
        });
        distances.map(ColumnarValue::Array)
    }

    fn check(&self, growth: Growth, arguments: &[ColumnarValue], query: &Tracked) -> Result<()> {
        let arguments = arguments.iter().map(|argument| match argument {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(value) => value.to_array(),
        });
        let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
        let Some([start, end, unit]) = growth.figures(&arguments) else { return Ok(()) };
        let rows = arguments.iter().map(|argument| argument.len()).max().unwrap_or(0);
        let costs = (0..rows).filter_map(|row| Some(((end.at(row)? - start.at(row)?) * unit.at(row)?).max(0.0)));
        let (total, greatest) =
            costs.fold((0.0, 0.0_f64), |(total, greatest), cost| (total + cost, greatest.max(cost)));
        let (name, bytes_max) = (self.name(), (query.memory_bytes_max / MEMORY_PARTS) as f64);
        if let Some(pairs_max) = growth.pairs_max() {
            if greatest > pairs_max as f64 {
                return plan_err!(
                    "{name} would take too long; the product of its arguments' lengths may be {pairs_max}"
                );
            }
            return Ok(());
        }
        let (bytes, bytes_max) = match growth {
            Growth::Inserts(_) => (greatest, bytes_max.max(LOOSE_BYTES_MAX)),
            _ => (total, bytes_max),
        };
        if bytes > bytes_max {
            return resources_err!("{name} would make {}, and may make {}", Size(bytes as u64), Size(bytes_max as u64));
        }
        Ok(())
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn is_strict(&self) -> bool {
        self.inner.inner().is_strict()
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.inner.simplify(arguments, context)? {
            // `regexp_like` becomes an operator.
            ExprSimplifyResult::Simplified(simpler) if Tracked::current().is_some() => {
                ExprSimplifyResult::Simplified(guard_operator(simpler).data)
            }
            other => other,
        })
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (Tracked::current(), self.bound) {
            (Some(_), Bound::Search(search)) => search.invoke(self.name(), &call),
            (Some(query), Bound::Growth(growth)) if !growth.is_harmless(&call.args) => {
                self.invoke_within(growth, call, &query)
            }
            _ => self.inner.invoke_with_args(call),
        }
    }
}
