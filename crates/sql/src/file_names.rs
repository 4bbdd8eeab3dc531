//! `input_file_name()`. The table below the call gets one more column, which is carried up to it and no further.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, plan_err};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableScan};

use crate::RingscanTable;
use crate::formats::OtherTable;
use crate::table::providers_in;

pub(crate) const FILE_COLUMN: &str = "__ringscan_file";

pub(crate) fn with_column(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().cloned().chain([Field::new(FILE_COLUMN, DataType::Utf8, true).into()]);
    Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone()))
}

fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "input_file_name")
}

fn has_call(node: &LogicalPlan) -> Result<bool> {
    let search = node.apply_expressions(|expr| {
        Ok(if expr.exists(|it| Ok(is_call(it)))? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// The same plan, with a column in the place of each call.
pub(crate) fn resolve(plan: LogicalPlan) -> Result<LogicalPlan> {
    let resolved = plan.transform_up_with_subqueries(|node| {
        // DataFusion answers for its own tables.
        if !has_call(&node)? || providers_in(&node).iter().any(|table| table.is::<ListingTable>()) {
            return Ok(Transformed::no(node));
        }
        let (columns, names) = (node.schema().columns(), NamePreserver::new(&node));
        let node = with_carrying_input(node)?;
        let file = file_column(&node)?;
        let replaced = node.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = expr
                .transform_up(|it| Ok(if is_call(&it) { Transformed::yes(file.clone()) } else { Transformed::no(it) }));
            Ok(expr?.update_data(|expr| name.restore(expr)))
        });
        let node = replaced?.data.recompute_schema()?;
        if node.schema().fields().len() == columns.len() {
            return Ok(Transformed::yes(node));
        }
        let own = Projection::try_new(columns.into_iter().map(Expr::Column).collect(), Arc::new(node))?;
        Ok(Transformed::yes(LogicalPlan::Projection(own)))
    });
    Ok(resolved?.data)
}

fn with_carrying_input(node: LogicalPlan) -> Result<LogicalPlan> {
    if node.inputs().len() != 1 {
        return refusal();
    }
    Ok(node.map_children(|input| carrying(input).map(Transformed::yes))?.data)
}

/// The column, as a node's input has it.
fn file_column(node: &LogicalPlan) -> Result<Expr> {
    let Some(input) = node.inputs().pop() else { return refusal() };
    Ok(Expr::Column(Column::from(input.schema().qualified_field_with_unqualified_name(FILE_COLUMN)?)))
}

/// The same rows, with the column.
fn carrying(plan: LogicalPlan) -> Result<LogicalPlan> {
    if plan.schema().has_column_with_unqualified_name(FILE_COLUMN) {
        return Ok(plan);
    }
    match plan {
        LogicalPlan::TableScan(scan) => scan_with_column(scan),
        LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
            let input = carrying(Arc::unwrap_or_clone(input))?;
            expr.push(Expr::Column(Column::from(input.schema().qualified_field_with_unqualified_name(FILE_COLUMN)?)));
            Ok(LogicalPlan::Projection(Projection::try_new(expr, Arc::new(input))?))
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_) => with_carrying_input(plan)?.recompute_schema(),
        _ => refusal(),
    }
}

fn scan_with_column(scan: TableScan) -> Result<LogicalPlan> {
    let table = source_as_provider(&scan.source)?;
    let named: Arc<dyn TableProvider> =
        match (table.downcast_ref::<RingscanTable>(), table.downcast_ref::<OtherTable>()) {
            (Some(arrow), _) => Arc::new(arrow.with_file_names()),
            (_, Some(other)) => Arc::new(other.with_file_names()),
            // This stands for a table in object storage while a statement is only described.
            _ if table.is::<EmptyTable>() => Arc::new(EmptyTable::new(with_column(&table.schema()))),
            _ => return refusal(),
        };
    let columns = scan.projection.map(|columns| [columns, vec![table.schema().fields().len()]].concat());
    LogicalPlanBuilder::scan_with_filters_fetch(
        scan.table_name,
        provider_as_source(named),
        columns,
        scan.filters,
        scan.fetch,
    )?
    .build()
}

fn refusal<T>() -> Result<T> {
    plan_err!(
        "input_file_name() needs the rows of one table of files; select it in a subquery below any join, union or grouping"
    )
}
