//! Makes integer arithmetic that overflows an error. DataFusion lets it wrap round.
//!
//! Its physical operators have a switch for this, but that is not set when constants are folded, and does not reach workers. So
//! each operator becomes a function.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::datum::apply;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use crate::expressions::replace_parts;

const OPERATORS: [Operator; 3] = [Operator::Plus, Operator::Minus, Operator::Multiply];

pub(super) fn functions() -> [ScalarUDF; 3] {
    OPERATORS.map(Checked::function)
}

#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let may_wrap = |expr: &Expr| match expr {
            Expr::BinaryExpr(binary) => OPERATORS.contains(&binary.op),
            other => matches!(other, Expr::Negative(_)),
        };
        replace_parts(plan, may_wrap, |expr, schema| match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if OPERATORS.contains(&op) && is_integer(&right, schema) && is_integer(&left, schema) =>
            {
                Ok(Transformed::yes(Checked::function(op).call(vec![*left, *right])))
            }
            Expr::Negative(value) if is_integer(&value, schema) => {
                let zero = lit(ScalarValue::new_zero(&value.get_type(schema)?)?);
                Ok(Transformed::yes(Checked::function(Operator::Minus).call(vec![zero, *value])))
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

fn is_integer(expr: &Expr, schema: &DFSchema) -> bool {
    // Asking for the type at each link of a long chain would take quadratic time.
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Checked>())
        || expr.get_type(schema).is_ok_and(|it| it.is_integer())
}

/// Has a filter do its arithmetic only for the rows that pass its other terms, as in `a >= b AND a - b > 5`.
pub(super) fn guard_in_filters(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let may_fail = |term: &Arc<dyn PhysicalExpr>| {
        term.exists(|part| Ok(ScalarFunctionExpr::try_downcast_func::<Checked>(part.as_ref()).is_some()))
            .unwrap_or(true)
    };
    let guarded = plan.transform_up(|node| {
        let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(Transformed::no(node)) };
        let (risky, mut safe): (Vec<_>, Vec<_>) =
            split_conjunction(filter.predicate()).into_iter().cloned().partition(may_fail);
        let guards = Vec::from_iter(safe.iter().filter(|term| !is_volatile(term)).cloned());
        if risky.is_empty() || guards.is_empty() {
            return Ok(Transformed::no(node));
        }
        // The guards also stay as terms, since the plan may count on what they say of the rows.
        safe.push(Arc::new(CaseExpr::try_new(None, vec![(conjunction(guards), conjunction(risky))], None)?));
        Ok(Transformed::yes(Arc::new(FilterExecBuilder::from(filter).with_predicate(conjunction(safe)).build()?)))
    });
    Ok(guarded?.data)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    signature: Signature,
}

impl Checked {
    fn function(op: Operator) -> ScalarUDF {
        Self { op, signature: Signature::user_defined(Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [left, right] if left.is_integer() && left == right => Ok(types.to_vec()),
            _ => datafusion::common::plan_err!("{} takes two integers of one type; write {}", self.name(), self.op),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), args.arg_fields[0].data_type().clone(), is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.op {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        apply(&args.args[0], &args.args[1], kernel).map_err(|error| explain(error, args.return_type()))
    }
}

fn explain(error: DataFusionError, data_type: &DataType) -> DataFusionError {
    let DataFusionError::ArrowError(cause, _) = &error else { return error };
    let ArrowError::ArithmeticOverflow(message) = &**cause else { return error };
    let operation = message.rsplit(": ").next().unwrap_or_default();
    let wider = if data_type.primitive_width() < Some(8) { "BIGINT" } else { "DECIMAL(38, 0)" };
    exec_datafusion_err!(
        "integer overflow: {operation} does not fit {data_type}; cast an operand first, as in CAST(x AS {wider})"
    )
}
