//! `CREATE EXTERNAL TABLE ... STORED AS ARROW`, served by an engine.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Fields;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{CreateExternalTable, Expr};
use datafusion::prelude::SessionContext;
use ringscan::{Engine, SortKey, Source, Table};

use crate::{RingscanTable, external};

/// Makes a [`RingscanTable`] for each `CREATE EXTERNAL TABLE ... STORED AS ARROW`.
///
/// Listed columns become the table's [schema](Table::with_schema), and `WITH ORDER` its
/// [sort order](Table::with_sort_order). The one option is `index_dir`.
///
/// ```
/// use ringscan_sql::RingscanTableFactory;
/// use ringscan_sql::datafusion::prelude::SessionContext;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
/// let context = SessionContext::new();
/// RingscanTableFactory::new(&ringscan::Engine::builder().build()?).register(&context);
/// context.sql(&format!("CREATE EXTERNAL TABLE events STORED AS ARROW WITH ORDER (time) LOCATION '{path}'")).await?;
/// assert_eq!(context.table("events").await?.count().await?, 1000);
/// # Ok(())
/// # }
/// ```
pub struct RingscanTableFactory {
    open: Box<dyn Fn(&str) -> Table + Send + Sync>,
}

impl RingscanTableFactory {
    /// A factory of tables on `engine`.
    pub fn new(engine: &Engine) -> Self {
        let engine = engine.clone();
        Self::with_opener(move |path| engine.table(path))
    }

    pub(crate) fn with_opener(open: impl Fn(&str) -> Table + Send + Sync + 'static) -> Self {
        Self { open: Box::new(open) }
    }

    /// Puts it in the place of DataFusion's own factory for Arrow files.
    pub fn register(self, context: &SessionContext) {
        context.state_ref().write().table_factories_mut().insert("ARROW".into(), Arc::new(self));
    }

    /// Several locations are listed once, and stand for the files that they have then.
    async fn table(&self, locations: &[String]) -> Result<Table> {
        let open = |location: &String| (self.open)(location);
        let Some(table) = locations.first().map(open) else { return plan_err!("an Arrow table needs a LOCATION") };
        if locations.len() > 1 {
            let mut files = Vec::new();
            for location in locations {
                files.extend(open(location).snapshot().await.map_err(external)?.paths().map(ToOwned::to_owned));
            }
            table.set_source(Source::files(files));
        }
        Ok(table)
    }
}

impl fmt::Debug for RingscanTableFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RingscanTableFactory").finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProviderFactory for RingscanTableFactory {
    async fn create(&self, _: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        if command.unbounded || command.order_exprs.len() > 1 {
            return plan_err!("an Arrow table cannot be UNBOUNDED, or have more than one WITH ORDER");
        }
        let (mut table, fields): (_, &Fields) = (self.table(&command.locations).await?, command.schema.fields());
        // With no list of columns, DataFusion still gives those that WITH ORDER names, with no type.
        if fields.iter().all(|field| command.table_partition_cols.contains(field.name()) || field.data_type().is_null())
        {
            let typed = fields.iter().filter(|field| !field.data_type().is_null());
            table = typed.fold(table, |table, field| table.with_column_type(field.name(), field.data_type().clone()));
        } else {
            table = table.with_schema(Arc::clone(command.schema.inner()));
        }
        let keys = command.order_exprs.iter().flatten().map(|sort| match &sort.expr {
            Expr::Column(column) if sort.asc => Ok(SortKey::ascending(&column.name).with_nulls_first(sort.nulls_first)),
            Expr::Column(column) => Ok(SortKey::descending(&column.name).with_nulls_first(sort.nulls_first)),
            other => plan_err!("WITH ORDER takes columns, and {other} is not one"),
        });
        table = table.with_sort_order(keys.collect::<Result<Vec<_>>>()?);
        for (name, value) in &command.options {
            match name.trim_start_matches("format.") {
                "index_dir" => table = table.with_index_dir(value),
                other => return plan_err!("an Arrow table has no option {other:?}; the one option is index_dir"),
            }
        }
        Ok(RingscanTable::open(table).await?)
    }
}
