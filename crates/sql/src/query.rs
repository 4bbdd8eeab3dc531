//! A statement on its way from a logical plan to its rows. The CLI, the server and Python use these steps.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::TableProvider;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, stream};
use tracing::{Instrument, Span};

use crate::batch_size::batch_rows;
use crate::early_states::with_early_states;
use crate::gate::Gate;
use crate::source::Distributed;
use crate::table::{QueryListing, RingscanTable};

const PANDAS: &str = "pandas";

/// A logical plan over one version of its tables. It can be run any number of times.
#[derive(Debug)]
pub struct Prepared {
    pub(crate) state: SessionState,
    pub(crate) logical: LogicalPlan,
    /// Keeps each run on the same version of the files.
    pub(crate) _listings: Vec<QueryListing>,
    pub(crate) tables: Vec<Arc<dyn TableProvider>>,
    pub(crate) input_schemas: Vec<SchemaRef>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) memory_bytes: usize,
}

impl Prepared {
    /// The plan, which may have parameters.
    pub fn logical(&self) -> &LogicalPlan {
        &self.logical
    }

    /// The schemas of the tables that the statement names.
    pub fn input_schemas(&self) -> &[SchemaRef] {
        &self.input_schemas
    }

    /// Lists all files of the tables that it reads, whether or not it will need their rows.
    pub async fn input_paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for table in &self.tables {
            if let Some(RingscanTable { table, .. }) = table.downcast_ref() {
                paths.extend(table.listing().await.map_err(crate::external)?.paths().into_iter().map(PathBuf::from));
            }
            let urls = table.downcast_ref::<ListingTable>().map_or(&[][..], |table| table.table_paths());
            for url in urls.iter().filter(|url| url.scheme() == "file") {
                let store = self.state.runtime_env().object_store(url)?;
                // What is not there cannot be overwritten.
                let Ok(files) = url.list_all_files(&self.state, store.as_ref(), "").await else { continue };
                let files: Vec<_> = files.collect().await;
                paths.extend(files.into_iter().flatten().map(|file| Path::new("/").join(file.location.as_ref())));
            }
        }
        Ok(paths)
    }

    /// Whether running it changes a table or a file.
    pub fn writes(&self) -> bool {
        self.logical.exists(|node| Ok(matches!(node, LogicalPlan::Copy(_) | LogicalPlan::Dml(_)))).unwrap_or(true)
    }

    /// pandas casts columns to the types that its metadata has for their names, so that holds only for a whole table.
    fn result_schema(&self, planned: SchemaRef) -> SchemaRef {
        let is_whole = |input: &SchemaRef| {
            input.metadata().get(PANDAS) == planned.metadata().get(PANDAS)
                && input
                    .fields()
                    .iter()
                    .map(|field| crate::adapt::sql_field(field))
                    .eq(planned.fields().iter().map(|field| field.as_ref().clone()))
        };
        if !planned.metadata().contains_key(PANDAS) || self.input_schemas.iter().any(is_whole) {
            return planned;
        }
        let mut schema = Arc::unwrap_or_clone(planned);
        schema.metadata.remove(PANDAS);
        Arc::new(schema)
    }

    /// `COPY ... TO` must not replace a file that it reads.
    async fn check_copies(&self) -> Result<()> {
        let file = |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let mut target = None;
        self.logical.apply(|node| {
            if let LogicalPlan::Copy(copy) = node {
                let url = ListingTableUrl::parse(&copy.output_url)?;
                target = url.get_url().to_file_path().ok().and_then(|path| file(&path));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if target.is_some()
            && let Some(input) = self.input_paths().await?.iter().find(|input| file(input) == target)
        {
            return plan_err!("COPY would overwrite the input {}", input.display());
        }
        Ok(())
    }

    /// Puts values in the place of `$1`, `$2` and so on.
    pub fn bind(self, values: Vec<ScalarValue>) -> Result<Self> {
        let (wanted, given) = (self.logical.get_parameter_names()?.len(), values.len());
        if wanted != given {
            return plan_err!("the statement has {wanted} parameters, and {given} values were given");
        }
        Ok(Self { logical: self.logical.with_param_values(values)?, ..self })
    }

    /// Makes a physical plan.
    pub async fn query(&self) -> Result<Query> {
        self.check_copies().await?;
        let span = tracing::info_span!("ringscan.query");
        let planning = ringscan_datafusion_fixes::physical_plan(&self.state, &self.logical);
        let plan = planning.instrument(span.clone()).await.map_err(with_remedy)?;
        let rows = batch_rows(&plan, self.state.config_options(), self.memory_bytes)?;
        let mut config = self.state.config().clone().with_batch_size(rows);
        if let Some(distributed) = config.get_extension::<Distributed>() {
            (distributed.send_batch_rows)(config.options_mut(), rows);
        }
        let context = with_early_states(TaskContext::from(&self.state).with_session_config(config), &plan)?;

        Ok(Query {
            schema: self.result_schema(plan.schema()),
            plan,
            context: Arc::new(context),
            gate: Arc::clone(&self.gate),
            span,
        })
    }
}

/// A physical plan, which runs once.
#[derive(Debug)]
#[must_use = "a query reads nothing until it is run"]
pub struct Query {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    context: Arc<TaskContext>,
    gate: Arc<Gate>,
    span: Span,
}

impl Query {
    /// The schema of the result.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// Waits for a place among the running queries, and starts.
    pub async fn run(self) -> Result<SendableRecordBatchStream> {
        let Self { plan, schema, context, gate, span } = self;
        let place = gate.enter(plan.as_ref()).instrument(span.clone()).await?;
        let explain = context
            .session_config()
            .get_extension::<Distributed>()
            .map_or(std::convert::identity as _, |it| it.explain);
        let batches = span.in_scope(|| execute_stream(plan, context)).map_err(with_remedy)?;
        let labels = Arc::clone(&schema);
        let batches = batches.map(move |batch| relabel(batch?, &labels));
        // The state is dropped with the last batch or the first error, and the place with it.
        let batches = stream::try_unfold((batches, place, span), move |(mut batches, place, span)| async move {
            let batch =
                batches.next().instrument(span.clone()).await.transpose().map_err(explain).map_err(with_remedy)?;
            Ok(batch.map(|batch| (batch, (batches, place, span))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.fuse())))
    }
}

fn relabel(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref().metadata() == schema.metadata() {
        return Ok(batch);
    }
    let (own, columns, rows) = batch.into_parts();
    let schema = Arc::new(Schema::new_with_metadata(own.fields().clone(), schema.metadata().clone()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

pub(crate) fn with_remedy(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => DataFusionError::ResourcesExhausted(format!(
            "the query needs more memory than it may have; raise --query-memory, which is query_memory in Python and with_query_memory_bytes in Rust ({})",
            cause.lines().next().unwrap_or_default()
        )),
        DataFusionError::External(_) => error,
        _ => ringscan_datafusion_fixes::in_plain_words(error),
    }
}
