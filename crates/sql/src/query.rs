//! A statement on its way from a logical plan to its rows. The CLI, the server and Python use these steps.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ParamValues, plan_err};
use datafusion::datasource::TableProvider;
use datafusion::datasource::listing::ListingTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use futures::{StreamExt, stream};
use tracing::{Instrument, Span};

use crate::batch_size::{PlanShape, SizeFilterBatches, fit_sorts};
use crate::early_states::with_early_states;
use crate::formats::{OtherSource, OtherTable};
use crate::running::{Begun, Crew, Demand, Execution, Host, QueryPool, QueryStream, Terms, Tracked};
use crate::source::{Distributed, RingscanSource, after_travel, lost_worker};
use crate::system::SystemTable;
use crate::table::{QueryListing, RingscanTable};
use crate::tenant::Caller;
use crate::views::{Planner, conceal, conceal_metadata, has_barrier};
use crate::{copy, guards, nested_loops, spills};

const PANDAS: &str = "pandas";

/// A logical plan over one version of its tables. It can be run any number of times.
#[derive(Debug, Clone)]
pub struct Prepared {
    pub(crate) state: Arc<SessionState>,
    pub(crate) logical: LogicalPlan,
    /// For the record of a run that has not [begun](crate::Session::begin) with its own.
    pub(crate) text: Arc<str>,
    /// Keeps each run on the same version of the files.
    pub(crate) _listings: Vec<QueryListing>,
    pub(crate) tables: Vec<Arc<dyn TableProvider>>,
    pub(crate) input_schemas: Vec<SchemaRef>,
    pub(crate) is_kill: bool,
    pub(crate) host: Arc<Host>,
    pub(crate) caller: Caller,
}

impl Prepared {
    /// The plan, which may have parameters.
    pub fn logical(&self) -> &LogicalPlan {
        &self.logical
    }

    /// The schema of the result, as far as it is known before the parameters are.
    pub fn schema(&self) -> SchemaRef {
        self.result_schema(Arc::clone(self.logical.schema().inner()))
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
            paths.extend(table.downcast_ref::<OtherTable>().into_iter().flat_map(OtherTable::paths).map(PathBuf::from));
            let urls = table.downcast_ref::<ListingTable>().map_or(&[][..], |table| table.table_paths());
            for url in urls.iter().filter(|url| url.scheme() == "file") {
                let store = self.state.runtime_env().object_store(url)?;
                // What is not there cannot be overwritten.
                let Ok(files) = url.list_all_files(self.state.as_ref(), store.as_ref(), "").await else { continue };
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
        if has_barrier(&self.logical) {
            return conceal_metadata(&planned);
        }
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
                target = copy::local_target(copy)?.and_then(|(path, _)| file(&path));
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

    /// Puts values in the place of `$1`, `$2` and so on, or of `$name`.
    pub fn bind(self, values: impl Into<ParamValues>) -> Result<Self> {
        let (wanted, values) = (self.logical.get_parameter_names()?.len(), values.into());
        if let ParamValues::List(given) = &values
            && given.len() != wanted
        {
            return plan_err!("the statement has {wanted} parameters, and {} values were given", given.len());
        }
        Ok(Self { logical: self.logical.with_param_values(values)?, ..self })
    }

    /// Whether it is a `KILL`, or reads system tables and no others.
    fn is_inquiry(&self) -> bool {
        self.is_kill || !self.tables.is_empty() && self.tables.iter().all(|table| table.is::<SystemTable>())
    }

    /// Whether it reads a table that workers cannot: one of another format, or one whose files are growing.
    fn has_local_tables(&self) -> bool {
        self.tables.iter().any(|table| {
            table.is::<OtherTable>()
                || table.downcast_ref::<RingscanTable>().is_some_and(|it| it.table.is_append_only())
        })
    }

    /// What a user is told of an error. The engine's errors name files and values, which may be behind a view.
    fn explainer(&self) -> impl Fn(DataFusionError) -> DataFusionError + Send + Clone + use<> {
        let is_distributed = self.state.config().get_extension::<Distributed>().is_some();
        let has_barrier = has_barrier(&self.logical);
        move |mut error| {
            if is_distributed {
                error = after_travel(error);
                if let Some(lost) = lost_worker(&error) {
                    error = lost.into();
                }
            }
            if has_barrier && crate::engine_error(&error).is_some() { conceal(error) } else { with_remedy(error) }
        }
    }

    async fn physical_plan(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let has_workers = self.state.config().get_extension::<Distributed>().is_some();
        // An inquiry has to be answered even if no worker is up.
        let is_distributed = has_workers && !self.is_inquiry() && !self.has_local_tables();
        let mut state = Arc::clone(&self.state);
        if has_workers && !is_distributed {
            let local = SessionStateBuilder::from(SessionState::clone(&state)).with_query_planner(Arc::new(Planner));
            state = Arc::new(local.build());
        }
        let logical = copy::made_atomic(self.logical.clone())?;
        let plan = ringscan_datafusion_fixes::physical_plan(&state, &logical).await?;
        let memory_bytes = self.caller.memory_bytes_max();
        if memory_bytes < self.host.budget.bytes_max && !is_distributed {
            return SizeFilterBatches { memory_bytes }.optimize(plan, self.state.config_options());
        }
        Ok(plan)
    }

    /// Makes a physical plan.
    pub async fn query(&self) -> Result<Query> {
        self.check_copies().await?;
        let span = tracing::info_span!("ringscan.query");
        let plan = self.physical_plan().instrument(span.clone()).await.map_err(self.explainer())?;
        Ok(Query { schema: self.result_schema(plan.schema()), plan, prepared: self.clone(), span })
    }
}

/// A physical plan, which runs once.
#[derive(Debug)]
#[must_use = "a query reads nothing until it is run"]
pub struct Query {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    prepared: Prepared,
    span: Span,
}

impl Query {
    /// The schema of the result.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    pub(crate) fn prepared(&self) -> &Prepared {
        &self.prepared
    }

    /// Waits for a place among the running queries, and starts.
    pub async fn run(self) -> Result<SendableRecordBatchStream> {
        let begun = Begun::new(&self.prepared.host, &self.prepared.caller, &self.prepared.text, None)?;
        Ok(Box::pin(self.run_as(begun).await?))
    }

    /// The same, for a query whose clock is running already.
    pub async fn run_as(self, begun: Begun) -> Result<QueryStream> {
        let span = self.span.clone();
        Execution::start(self, begun).instrument(span).await
    }

    /// Starts each partition of the plan by itself, outside the line. It is for a plan that only picks rows and columns.
    pub fn into_partitions(self) -> Result<Vec<SendableRecordBatchStream>> {
        execute_stream_partitioned(self.plan, self.prepared.state.task_ctx())
    }

    pub(crate) async fn demand(&self) -> Demand {
        let Prepared { state, host, caller, .. } = &self.prepared;
        let scans = RingscanSource::all_in(self.plan.as_ref(), state.config().get_extension().as_deref());
        let mut bytes = scans.iter().map(|scan| scan.bytes).fold(0, u64::saturating_add);
        if bytes > host.limits.short_bytes_max && host.limits.places < usize::MAX {
            bytes = 0;
            for scan in scans {
                bytes = scan.bytes_to_read(state.config()).await.saturating_add(bytes);
            }
        }
        let bytes =
            OtherSource::all_in(self.plan.as_ref()).iter().map(|scan| scan.bytes()).fold(bytes, u64::saturating_add);
        let (group, weight) = caller.group.clone().unwrap_or_default();
        Demand {
            tenant: caller.tenant_name().into(),
            tenant_queries_max: caller.tenant.as_ref().map_or(usize::MAX, |tenant| tenant.queries_max),
            group,
            weight,
            is_short: bytes <= host.limits.short_bytes_max,
            can_be_held: caller.is_isolated,
            is_inquiry: self.prepared.is_inquiry(),
        }
    }

    /// `pool` takes the place of the session's own.
    fn context(&self, query: &Arc<Tracked>, pool: Arc<QueryPool>, can_restart: bool) -> Result<TaskContext> {
        let state = self.prepared.state.as_ref();
        let distributed = state.config().get_extension::<Distributed>();
        let shape = PlanShape::of(&self.plan, state.config_options(), distributed.as_deref())?;
        let size = shape.batch_size(state.config_options(), query.memory_bytes_max);
        let mut config = state.config().clone().with_batch_size(size.rows).with_extension(Arc::clone(query));
        fit_sorts(config.options_mut(), query.caller.memory_bytes_max());
        if let Some(distributed) = distributed {
            (distributed.brief_workers)(&mut config, Terms::of(query, shape, size.rows, can_restart))?;
            config.set_extension(Crew::new(query, can_restart));
        }
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        if self.prepared.host.budget.is_behind(runtime.memory_pool.as_ref()) {
            runtime.memory_pool = pool;
            runtime.disk_manager = spills::merging_at_most(size.merged_spills_max, &runtime.disk_manager)?;
        }
        with_early_states(
            TaskContext::from(state).with_session_config(config).with_runtime(Arc::new(runtime)),
            &self.plan,
        )
    }

    pub(crate) fn execute(
        self,
        query: &Arc<Tracked>,
        pool: Arc<QueryPool>,
        can_restart: bool,
    ) -> Result<SendableRecordBatchStream> {
        let (context, explain) = (Arc::new(self.context(query, pool, can_restart)?), self.prepared.explainer());
        let Self { mut plan, schema, span, .. } = self;
        let distributed = context.session_config().get_extension::<Distributed>();
        if query.is_guarded {
            plan = guards::guard(plan, query, distributed.as_deref())?;
        }
        // The planner's own protection is lost wherever a later step has replaced a join's left side.
        let plan = nested_loops::protect(plan, distributed.as_deref())?;
        let crew = context.session_config().get_extension::<Crew>();
        let mut batches = span.in_scope(|| execute_stream(plan, context)).map_err(explain.clone())?.boxed();
        if let Some(crew) = crew {
            batches = crew.announcing(batches);
        }
        let labels = Arc::clone(&schema);
        let batches = stream::poll_fn(move |context| span.in_scope(|| batches.poll_next_unpin(context)));
        let batches = batches.map(move |batch| relabel(batch.map_err(&explain)?, &labels));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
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
        root if let Some(failure) = spills::failure_in(&root.to_string()) => DataFusionError::Execution(failure.into()),
        root if root.message().contains(spills::PAST_LIMIT) => DataFusionError::ResourcesExhausted(
            "queries have spilled as much to disk as they may; raise --spill-limit, which is with_spill_bytes_max in Rust and datafusion.runtime.max_temp_directory_size in SET".into(),
        ),
        DataFusionError::ResourcesExhausted(cause) => DataFusionError::ResourcesExhausted(format!(
            "the query needs more memory than it may have; raise --query-memory, which is query_memory for a tenant and in Python, and with_query_memory_bytes in Rust ({})",
            cause.lines().next().unwrap_or_default()
        )),
        DataFusionError::External(_) => error,
        _ => ringscan_datafusion_fixes::in_plain_words(error),
    }
}
