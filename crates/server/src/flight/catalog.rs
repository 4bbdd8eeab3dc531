//! Answers to a client's questions about the server and its tables.

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::like;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::{Command, CommandGetTables};
use datafusion::logical_expr::TableType;
use futures::{StreamExt, stream};
use ringscan_sql::Session;
use tonic::Status;

use super::facts;
use super::types::Types;

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";
const TABLES_OPENED_AT_ONCE: usize = 8;

/// The one catalog and the one schema that clients see.
pub(super) fn names(session: &Session) -> (String, String) {
    let state = session.context().state_ref();
    let names = state.read().config_options().catalog.clone();
    (names.default_catalog, names.default_schema)
}

/// Without `types`, only the answer's schema is wanted, and no table is opened.
pub(super) async fn answer(session: &Session, command: Command, types: Option<Types>) -> Result<RecordBatch, Status> {
    let (catalog, schema) = names(session);
    Ok(match command {
        Command::CommandGetSqlInfo(asked) => asked.into_builder(&facts::of_server(session)?).build()?,
        Command::CommandGetXdbcTypeInfo(asked) => asked.into_builder(&facts::of_types()?).build()?,
        Command::CommandGetCatalogs(asked) => {
            let mut rows = asked.into_builder();
            rows.append(catalog);
            rows.build()?
        }
        Command::CommandGetDbSchemas(asked) => {
            let mut rows = asked.into_builder();
            rows.append(catalog, schema);
            rows.build()?
        }
        Command::CommandGetTableTypes(asked) => {
            let (mut rows, has_views) =
                (asked.into_builder(), kinds(session).await.iter().any(|(_, kind)| *kind == VIEW));
            rows.append(TABLE);
            if has_views {
                rows.append(VIEW);
            }
            rows.build()?
        }
        Command::CommandGetTables(asked) => match types {
            Some(types) => tables(session, asked, types).await?,
            None => RecordBatch::new_empty(asked.into_builder().schema()),
        },
        Command::CommandGetPrimaryKeys(_) => no_rows(&PRIMARY_KEYS),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => no_rows(&FOREIGN_KEYS),
        other => return Err(Status::unimplemented(format!("this server does not answer {}", other.type_url()))),
    })
}

/// Each name that the session sees, and whether it is a table or a view.
async fn kinds(session: &Session) -> Vec<(String, &'static str)> {
    let (tables, mut kinds) = (session.visible_tables(), Vec::new());
    for name in tables.table_names() {
        // A view that SQL has made has always been listed as a table.
        let is_view =
            session.is_registered(&name) && matches!(tables.table_type(&name).await, Ok(Some(TableType::View)));
        kinds.push((name, if is_view { VIEW } else { TABLE }));
    }
    kinds
}

async fn tables(session: &Session, mut asked: CommandGetTables, types: Types) -> Result<RecordBatch, Status> {
    for kind in &mut asked.table_types {
        kind.make_ascii_uppercase();
        // That is the name in `information_schema`.
        if kind == "BASE TABLE" {
            *kind = TABLE.into();
        }
    }
    let kinds = kinds(session).await;
    // The pattern is compiled once, for all the names.
    let pattern = StringArray::new_scalar(asked.table_name_filter_pattern.as_deref().unwrap_or("%"));
    let table_names = StringArray::from_iter_values(kinds.iter().map(|(name, _)| name));
    let matches = like(&table_names, &pattern).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let mut wanted = Vec::new();
    for ((name, kind), is_match) in kinds.into_iter().zip(matches.values()) {
        if is_match && (asked.table_types.is_empty() || asked.table_types.iter().any(|asked| asked == kind)) {
            wanted.push((name, kind));
        }
    }
    let has_columns = asked.include_schema;
    let described: Vec<_> = wanted.iter().map(|(name, _)| columns_of(session, name, has_columns)).collect();
    let described: Vec<_> = stream::iter(described).buffered(TABLES_OPENED_AT_ONCE).collect().await;
    let (mut rows, (catalog, schema)) = (asked.into_builder(), names(session));
    for ((name, kind), columns) in wanted.iter().zip(described) {
        rows.append(&catalog, &schema, name, kind, &types.as_sent(columns))?;
    }
    Ok(rows.build()?)
}

/// A table whose files cannot be read now is listed with no columns, and does not hide the others.
async fn columns_of(session: &Session, name: &str, is_wanted: bool) -> SchemaRef {
    let columns = if is_wanted { session.table_schema(name).await.ok().flatten() } else { None };
    columns.unwrap_or_else(|| Schema::empty().into())
}

/// A name, a type, and whether it may be null. These are as in the protocol's definition.
type Column = (&'static str, DataType, bool);

const PRIMARY_KEYS: [Column; 6] = [
    ("catalog_name", DataType::Utf8, true),
    ("db_schema_name", DataType::Utf8, true),
    ("table_name", DataType::Utf8, false),
    ("column_name", DataType::Utf8, false),
    ("key_sequence", DataType::Int32, false),
    ("key_name", DataType::Utf8, true),
];

const FOREIGN_KEYS: [Column; 13] = [
    ("pk_catalog_name", DataType::Utf8, true),
    ("pk_db_schema_name", DataType::Utf8, true),
    ("pk_table_name", DataType::Utf8, false),
    ("pk_column_name", DataType::Utf8, false),
    ("fk_catalog_name", DataType::Utf8, true),
    ("fk_db_schema_name", DataType::Utf8, true),
    ("fk_table_name", DataType::Utf8, false),
    ("fk_column_name", DataType::Utf8, false),
    ("key_sequence", DataType::Int32, false),
    ("fk_key_name", DataType::Utf8, true),
    ("pk_key_name", DataType::Utf8, true),
    ("update_rule", DataType::UInt8, false),
    ("delete_rule", DataType::UInt8, false),
];

/// Arrow files have no keys.
fn no_rows(columns: &[Column]) -> RecordBatch {
    let fields =
        columns.iter().map(|(name, data_type, is_nullable)| Field::new(*name, data_type.clone(), *is_nullable));
    RecordBatch::new_empty(Schema::new(Vec::from_iter(fields)).into())
}
