//! The values of a statement's parameters. `_parameters.py` has written each as text, with the name of its type.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::logical_expr::binary::type_union_resolution;
use datafusion::scalar::ScalarValue;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

#[derive(FromPyObject)]
pub(crate) enum Parameter {
    Bytes(PyBackedBytes),
    Typed(String, String),
    List(Vec<Parameter>),
}

/// `None` if there are no values.
pub(crate) fn bind(values: Vec<(String, Parameter)>) -> Result<Option<ParamValues>, String> {
    let named = |(name, value): (String, Parameter)| match scalar(value) {
        Ok(value) => Ok((name, value)),
        Err(error) => Err(format!("the parameter ${name}: {}", ringscan_sql::error_message(&error))),
    };
    let values: HashMap<_, _> = values.into_iter().map(named).collect::<Result<_, _>>()?;
    Ok((!values.is_empty()).then(|| values.into()))
}

fn scalar(parameter: Parameter) -> Result<ScalarValue> {
    match parameter {
        Parameter::Bytes(bytes) => Ok(ScalarValue::Binary(Some(bytes.to_vec()))),
        Parameter::Typed(data_type, text) => match data_type.parse()? {
            DataType::Null => Ok(ScalarValue::Null),
            duration @ DataType::Duration(_) => {
                ScalarValue::try_from_string(text, &DataType::Int64)?.cast_to(&duration)
            }
            other => ScalarValue::try_from_string(text, &other),
        },
        Parameter::List(items) => {
            let items = items.into_iter().map(scalar).collect::<Result<Vec<_>>>()?;
            let types: Vec<_> = items.iter().map(ScalarValue::data_type).filter(|it| !it.is_null()).collect();
            let common = type_union_resolution(&types).unwrap_or(DataType::Null);
            let items = items.iter().map(|item| item.cast_to(&common)).collect::<Result<Vec<_>>>()?;
            Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &common)))
        }
    }
}
