//! The types in which a result is sent.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow_flight::encode::FlightDataEncoderBuilder;
use futures::stream;
use ringscan_sql::map_children;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Types {
    /// The query's own, except that Flight sends dictionaries as their values, and large lists as lists.
    Own,
    /// Only those that Arrow has had for long, since older JDBC drivers and BI tools refuse the others.
    Plain,
}

impl Types {
    pub(super) fn as_sent(self, schema: SchemaRef) -> SchemaRef {
        let encoder = FlightDataEncoderBuilder::new().with_schema(Arc::clone(&schema)).build(stream::empty());
        let sent = encoder.known_schema().unwrap_or(schema);
        if self == Self::Own {
            return sent;
        }
        let fields: Fields = sent.fields().iter().map(|field| plain_field(field)).collect();
        Arc::new(Schema::new_with_metadata(fields, sent.metadata().clone()))
    }
}

fn plain_field(field: &Field) -> Field {
    use DataType::*;
    field.clone().with_data_type(match map_children(field.data_type(), plain_field) {
        Utf8View | LargeUtf8 => Utf8,
        BinaryView | LargeBinary => Binary,
        Float16 => Float32,
        Decimal32(digits, scale) | Decimal64(digits, scale) => Decimal128(digits, scale),
        ListView(item) | LargeListView(item) | LargeList(item) => List(item),
        Dictionary(_, values) => *values,
        // A union's members cannot be cast.
        Union(..) => field.data_type().clone(),
        other => other,
    })
}
