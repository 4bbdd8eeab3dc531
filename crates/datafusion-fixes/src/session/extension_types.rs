//! Lets SQL treat `arrow.uuid` columns as UUIDs, and `arrow.bool8` ones as booleans. DataFusion sees only their bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, StringViewArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use uuid::Uuid;

use crate::expressions::values;
use crate::statements::marker_field;

const UUID: &str = "arrow.uuid";
const BOOL8: &str = "arrow.bool8";
const UUID_BYTES: DataType = DataType::FixedSizeBinary(16);

pub(super) fn functions() -> [ScalarUDF; 2] {
    [Conversion::to_bytes(), Conversion::to_text()]
}

fn uuid_field(name: &str) -> FieldRef {
    Field::new(name, UUID_BYTES, true).with_metadata([("ARROW:extension:name".into(), UUID.into())].into()).into()
}

#[derive(Debug)]
pub(super) struct ExtensionTypes;

/// An operator's result has no extension type, and asking along a chain of them would take quadratic time.
fn field_of(expr: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    if matches!(expr, Expr::BinaryExpr(_)) { None } else { Some(expr.to_field(schema).ok()?.1) }
}

fn is_uuid(expr: &Expr, schema: &DFSchema) -> bool {
    field_of(expr, schema).is_some_and(|it| it.extension_type_name() == Some(UUID) && *it.data_type() == UUID_BYTES)
}

fn is_text(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|it| values(&it).is_string())
}

/// Makes text a UUID, and tells whether it was text.
fn read_as_uuid(expr: &mut Expr, schema: &DFSchema) -> bool {
    let applies = is_text(expr, schema);
    if applies {
        *expr = Conversion::to_bytes().call(vec![std::mem::take(expr)]);
    }
    applies
}

fn read_as_boolean(expr: &mut Expr, schema: &DFSchema) -> bool {
    let applies =
        field_of(expr, schema).is_some_and(|it| it.extension_type_name() == Some(BOOL8) && it.data_type().is_integer());
    if applies {
        *expr = cast(std::mem::take(expr), DataType::Boolean);
    }
    applies
}

/// Converts whichever of the two keeps them from being compared.
fn make_comparable(one: &mut Expr, other: &mut Expr, schema: &DFSchema) -> bool {
    let is_boolean = |expr: &Expr| field_of(expr, schema).is_some_and(|it| *it.data_type() == DataType::Boolean);
    (is_uuid(one, schema) && read_as_uuid(other, schema)) || (is_boolean(other) && read_as_boolean(one, schema))
}

impl ExprPlanner for ExtensionTypes {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let RawBinaryExpr { op, left, right } = &mut expr;
        match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq => {
                make_comparable(left, right, schema);
                make_comparable(right, left, schema);
            }
            And | Or => {
                read_as_boolean(left, schema);
                read_as_boolean(right, schema);
            }
            _ => {}
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// A state has only one planner of types, so this one also knows the type that marks ranks.
impl TypePlanner for ExtensionTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok((*sql_type == ast::DataType::Uuid).then(|| uuid_field("")).or_else(|| marker_field(sql_type)))
    }
}

/// This has what the planner offers no hook for.
impl FunctionRewrite for ExtensionTypes {
    fn name(&self) -> &str {
        "extension_types"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let is_changed = match &mut expr {
            Expr::InList(it) if is_uuid(&it.expr, schema) => {
                it.list.iter_mut().fold(false, |is_changed, item| read_as_uuid(item, schema) | is_changed)
            }
            Expr::Between(it) if is_uuid(&it.expr, schema) => {
                read_as_uuid(&mut it.low, schema) | read_as_uuid(&mut it.high, schema)
            }
            Expr::IsTrue(value) | Expr::IsFalse(value) => read_as_boolean(value, schema),
            Expr::Cast(Cast { expr, field }) if field.extension_type_name() == Some(UUID) => read_as_uuid(expr, schema),
            Expr::Cast(Cast { expr, field }) if field.data_type().is_string() && is_uuid(expr, schema) => {
                **expr = Conversion::to_text().call(vec![std::mem::take(expr)]);
                true
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, is_changed))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Conversion {
    gives_text: bool,
    signature: Signature,
}

impl Conversion {
    fn to_bytes() -> ScalarUDF {
        Self { gives_text: false, signature: Signature::exact(vec![DataType::Utf8View], Volatility::Immutable) }.into()
    }

    fn to_text() -> ScalarUDF {
        Self { gives_text: true, signature: Signature::exact(vec![UUID_BYTES], Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        if self.gives_text { "uuid_to_text" } else { "uuid_from_text" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.gives_text { DataType::Utf8View } else { UUID_BYTES })
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(if self.gives_text {
            Field::new(self.name(), DataType::Utf8View, true).into()
        } else {
            uuid_field(self.name())
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let column = args.args[0].to_array(args.number_rows)?;
        Ok(ColumnarValue::Array(if self.gives_text { texts(&column) } else { uuids(&column)? }))
    }
}

fn texts(uuids: &ArrayRef) -> ArrayRef {
    let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
    Arc::new(StringViewArray::from_iter(uuids.as_fixed_size_binary().iter().map(text)))
}

fn uuids(texts: &ArrayRef) -> Result<ArrayRef> {
    let parse =
        |text: &str| Uuid::parse_str(text).map_err(|error| exec_datafusion_err!("{text:?} is not a UUID: {error}"));
    let uuids = texts.as_string_view().iter().map(|text| text.map(parse).transpose()).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
}
