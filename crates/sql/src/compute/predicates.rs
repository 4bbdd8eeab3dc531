//! DataFusion's conditions as the kernels' predicates.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr};
use ringscan_kernels::{Comparison, Constant, Predicate};

use super::values::{column_of, constant_of, literal_of};
use crate::adapt::values;
use crate::scan_filter::{Filter, terms_of};

/// Conditions that are nested deeper, or have longer chains, stay with DataFusion, which guards its own recursion.
const DEPTH_MAX: usize = 16;
const CHAIN_TERMS_MAX: usize = 256;

/// `None` unless the predicate is true, false and null for just the same rows.
pub(crate) fn predicate_of(expr: &Filter, schema: &Schema) -> Option<Predicate> {
    translate(expr, schema, 0)
}

fn translate(expr: &Filter, schema: &Schema, depth: usize) -> Option<Predicate> {
    if depth > DEPTH_MAX {
        return None;
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let join = match binary.op() {
            Operator::And => Predicate::And,
            Operator::Or => Predicate::Or,
            _ => return comparison(binary, schema, depth),
        };
        let terms = Some(terms_of(expr, *binary.op())).filter(|terms| terms.len() <= CHAIN_TERMS_MAX)?;
        return terms.into_iter().map(|term| translate(term, schema, depth + 1)).collect::<Option<_>>().map(join);
    }
    if let Some(not) = expr.downcast_ref::<NotExpr>() {
        return Some(!translate(not.arg(), schema, depth + 1)?);
    }
    if let Some(is_null) = expr.downcast_ref::<IsNullExpr>() {
        return Some(Predicate::IsNull(column_of(is_null.arg(), schema)?));
    }
    if let Some(is_not_null) = expr.downcast_ref::<IsNotNullExpr>() {
        return Some(!Predicate::IsNull(column_of(is_not_null.arg(), schema)?));
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>() {
        return Some(negated_if(list.negated(), membership(list, schema)?));
    }
    if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        let (column, pattern) = (column_of(like.expr(), schema)?, literal_of(like.pattern())?.try_as_str()??.into());
        return Some(negated_if(
            like.negated(),
            Predicate::Like { column, pattern, ignores_case: like.case_insensitive() },
        ));
    }
    if let Some(ScalarValue::Boolean(value)) = literal_of(expr) {
        return Some(Predicate::Constant(*value));
    }
    let column = column_of(expr, schema)?;
    (*values(schema.field(column).data_type()) == DataType::Boolean).then_some(Predicate::Compare(
        column,
        Comparison::Equal,
        Constant::Boolean(true),
    ))
}

fn negated_if(is_negated: bool, predicate: Predicate) -> Predicate {
    if is_negated { !predicate } else { predicate }
}

fn comparison(binary: &BinaryExpr, schema: &Schema, depth: usize) -> Option<Predicate> {
    let (operand, operator, value) = match (literal_of(binary.left()), literal_of(binary.right())) {
        (_, Some(value)) => (binary.left(), *binary.op(), value),
        (Some(value), None) => (binary.right(), binary.op().swap()?, value),
        (None, None) => return None,
    };
    // This is how `IS TRUE` and its kin are planned.
    if let (Operator::IsNotDistinctFrom | Operator::IsDistinctFrom, ScalarValue::Boolean(Some(wanted))) =
        (operator, value)
    {
        let holds = Predicate::IsTrue(negated_if(!wanted, translate(operand, schema, depth + 1)?).into());
        return Some(negated_if(operator == Operator::IsDistinctFrom, holds));
    }
    let (column, data_type) = (column_of(operand, schema)?, operand.data_type(schema).ok()?);
    // DataFusion tells the two zeros apart in a dictionary of floats, and nowhere else.
    if *values(&data_type) != value.data_type() || (values(&data_type).is_floating() && !data_type.is_floating()) {
        return None;
    }
    let constant = constant_of(value)?;
    let compare = |comparison| Predicate::Compare(column, comparison, constant);
    Some(match operator {
        Operator::Eq => compare(Comparison::Equal),
        Operator::NotEq => !compare(Comparison::Equal),
        Operator::Lt => compare(Comparison::Less),
        Operator::LtEq => compare(Comparison::LessOrEqual),
        Operator::Gt => compare(Comparison::Greater),
        Operator::GtEq => compare(Comparison::GreaterOrEqual),
        Operator::IsNotDistinctFrom => Predicate::IsTrue(compare(Comparison::Equal).into()),
        Operator::IsDistinctFrom => !Predicate::IsTrue(compare(Comparison::Equal).into()),
        _ => return None,
    })
}

fn membership(list: &InListExpr, schema: &Schema) -> Option<Predicate> {
    let (column, data_type) = (column_of(list.expr(), schema)?, list.expr().data_type(schema).ok()?);
    // DataFusion's lists tell the two zeros apart.
    if values(&data_type).is_floating() || list.list().is_empty() {
        return None;
    }
    let (mut constants, mut has_null) = (Vec::new(), false);
    for item in list.list() {
        match literal_of(item)? {
            value if value.is_null() => has_null = true,
            value if value.data_type() == *values(&data_type) => constants.push(constant_of(value)?),
            _ => return None,
        }
    }
    let is_in = Predicate::In(column, constants);
    Some(if has_null { Predicate::Or(vec![is_in, Predicate::Constant(None)]) } else { is_in })
}
