//! `regexp_extract(text, pattern [, group])`: the first match or one of its groups, or `''` if there is none.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringViewBuilder};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use regex::{CaptureLocations, Regex};

use crate::arguments::values;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct RegexpExtract(Signature);

impl RegexpExtract {
    pub(crate) fn new() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for RegexpExtract {
    fn name(&self) -> &str {
        "regexp_extract"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let is_text = |it: &DataType| values(it).is_string() || it.is_null();
        let is_number = |it: &DataType| it.is_integer() || it.is_null();
        match types {
            [text, pattern] if is_text(text) && is_text(pattern) => Ok(vec![DataType::Utf8View; 2]),
            [text, pattern, group] if is_text(text) && is_text(pattern) && is_number(group) => {
                Ok(vec![DataType::Utf8View, DataType::Utf8View, DataType::Int64])
            }
            _ => plan_err!("write regexp_extract(text, pattern), or regexp_extract(text, pattern, group number)"),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = ColumnarValue::values_to_arrays(&args.args)?;
        let (texts, patterns) = (columns[0].as_string_view(), columns[1].as_string_view());
        let groups = columns.get(2).map(AsArray::as_primitive::<Int64Type>);
        let (mut extracts, mut last) = (StringViewBuilder::with_capacity(texts.len()), None::<Extractor>);
        for row in 0..texts.len() {
            if columns.iter().any(|column| column.is_null(row)) {
                extracts.append_null();
                continue;
            }
            let pattern = patterns.value(row);
            let extractor = match &mut last {
                Some(last) if last.regex.as_str() == pattern => last,
                last => last.insert(Extractor::new(pattern)?),
            };
            extracts.append_value(extractor.extract(texts.value(row), groups.map_or(0, |groups| groups.value(row)))?);
        }
        Ok(ColumnarValue::Array(Arc::new(extracts.finish())))
    }
}

struct Extractor {
    regex: Regex,
    places: CaptureLocations,
}

impl Extractor {
    fn new(pattern: &str) -> Result<Self> {
        let regex = Regex::new(pattern).map_err(|error| exec_datafusion_err!("regexp_extract: {error}"))?;
        Ok(Self { places: regex.capture_locations(), regex })
    }

    fn extract<'a>(&mut self, text: &'a str, group: i64) -> Result<&'a str> {
        let last_group = self.places.len() - 1;
        match usize::try_from(group) {
            Ok(0) => Ok(self.regex.find(text).map_or("", |found| found.as_str())),
            Ok(group) if group <= last_group => {
                let place = self.regex.captures_read(&mut self.places, text).and_then(|_| self.places.get(group));
                Ok(place.map_or("", |(start, end)| &text[start..end]))
            }
            _ => exec_err!("regexp_extract: '{}' has the groups 0 to {last_group}, and not {group}", self.regex),
        }
    }
}
