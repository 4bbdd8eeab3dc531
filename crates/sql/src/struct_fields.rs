//! Reads the fields of a struct alone, where the plan uses nothing else of it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::expressions::{Column as ColumnExpr, Literal};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use ringscan::Column;

use crate::scan_filter::Filter;

/// A projection over narrower columns that gives the same result.
pub(crate) struct Narrowed {
    pub(crate) columns: Vec<Column>,
    pub(crate) schema: SchemaRef,
    pub(crate) projection: ProjectionExprs,
    pub(crate) filters: Vec<Filter>,
    /// Whether any struct's field is read alone.
    pub(crate) has_access: bool,
}

/// Replaces each access to a struct's field with a column of its own. Columns that only the filters use come last.
pub(crate) fn narrow(
    projection: &ProjectionExprs,
    filters: &[Filter],
    columns: &[Column],
    schema: &Schema,
) -> Result<Narrowed> {
    let (mut narrow_columns, mut fields, mut has_access) = (Vec::new(), Vec::new(), false);
    let mut rewrite = |expr: Filter| {
        let rewritten = expr.transform_down(|expr| {
            let Some((column, field)) = resolve(expr.as_ref(), columns, schema) else {
                return Ok(Transformed::no(expr));
            };
            has_access |= expr.downcast_ref::<ColumnExpr>().is_none();
            let at = narrow_columns.iter().position(|known| *known == column).unwrap_or(narrow_columns.len());
            let reference = Arc::new(ColumnExpr::new(field.name(), at));
            if at == narrow_columns.len() {
                narrow_columns.push(column);
                fields.push(field);
            }
            Ok(Transformed::new(reference, true, TreeNodeRecursion::Jump))
        });
        Ok(rewritten?.data)
    };
    let projection = projection.clone().try_map_exprs(&mut rewrite)?;
    let filters = filters.iter().cloned().map(rewrite).collect::<Result<_>>()?;
    let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
    Ok(Narrowed { columns: narrow_columns, schema, projection, filters, has_access })
}

fn resolve(expr: &dyn PhysicalExpr, columns: &[Column], schema: &Schema) -> Option<(Column, Field)> {
    if let Some(column) = expr.downcast_ref::<ColumnExpr>() {
        return Some((columns.get(column.index())?.clone(), Field::clone(schema.fields().get(column.index())?)));
    }
    let (base, names) = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr)?.args().split_first()?;
    names.iter().try_fold(resolve(base.as_ref(), columns, schema)?, |(column, parent), name| {
        let name = name.downcast_ref::<Literal>()?.value().try_as_str()??;
        let DataType::Struct(children) = parent.data_type() else { return None };
        let child = children.find(name)?.1;
        let nullable = parent.is_nullable() || child.is_nullable();
        Some((
            column.field(name),
            Field::clone(child).with_name(format!("{}.{name}", parent.name())).with_nullable(nullable),
        ))
    })
}
