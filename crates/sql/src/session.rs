//! A DataFusion context that is set up for serving Ringscan tables.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{config_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};

use ringscan::internal::limits;
use ringscan::{Engine, Table};
use ringscan_datafusion_fixes::{batch_windows_rule, explain_syntax_error, logical_plan, with_session_rules};

use crate::batch_size::SizeFilterBatches;
use crate::catalog::{NAMED, Named, PATHS, PathTables, Tables, quoted_names};
use crate::gate::Gate;
use crate::identifiers::Spellings;
use crate::query::{Prepared, with_remedy};
use crate::spills::with_locked_spills;
use crate::table::providers_in;
use crate::{
    Distributed, RingscanOptions, RingscanTable, RingscanTableFactory, register_functions, statement,
    with_planning_rules,
};

/// Larger than DataFusion's 8,192, since what each batch costs is a large part of a fast scan.
const BATCH_ROWS: usize = 32 << 10;

const QUERY_MEMORY_BYTES_MIN: usize = 256 << 20;

const ONLY_QUERIES: &str = "only queries of the registered tables are allowed here";

/// Builds a [`Session`].
#[must_use]
pub struct SessionBuilder {
    engine: Engine,
    config: SessionConfig,
    query_memory_bytes: Option<usize>,
    queries_max: usize,
    waiting_max: usize,
    short_bytes_max: u64,
    change_state: Box<dyn FnOnce(SessionStateBuilder) -> SessionStateBuilder + Send>,
    paths: PathTables,
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").finish_non_exhaustive()
    }
}

impl SessionBuilder {
    /// Changes DataFusion's settings, starting from the session's defaults.
    pub fn with_config(self, change: impl FnOnce(SessionConfig) -> SessionConfig) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// The memory for the operators of all running queries. Sorts and aggregates spill to the temporary
    /// folder past it. The default is two thirds of what the engine's budget leaves of the process's limit.
    pub fn with_query_memory_bytes(self, bytes: usize) -> Self {
        Self { query_memory_bytes: Some(bytes), ..self }
    }

    /// Runs at most this many long queries at once, and as many short ones beside them. Others wait in line.
    pub fn with_concurrent_queries_max(self, queries_max: usize) -> Self {
        Self { queries_max, ..self }
    }

    /// Refuses a query with [`Overloaded`](crate::Overloaded) once this many are waiting in line.
    pub fn with_waiting_queries_max(self, waiting_max: usize) -> Self {
        Self { waiting_max, ..self }
    }

    /// Changes DataFusion's state before it is built, after the changes of earlier calls.
    #[doc(hidden)]
    pub fn with_state(self, change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder + Send + 'static) -> Self {
        let earlier = self.change_state;
        Self { change_state: Box::new(move |state| change(earlier(state))), ..self }
    }

    /// A query is short if it scans at most this much. The default is 256 MiB.
    pub fn with_short_query_bytes_max(self, short_bytes_max: u64) -> Self {
        Self { short_bytes_max, ..self }
    }

    /// Allows `FROM 'path'`, for the paths that `open` gives a table for. By default it is refused. This does not
    /// limit `CREATE EXTERNAL TABLE` or `COPY`; [`Session::restricted`] does.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let engine = ringscan::Engine::builder().build()?;
    /// let builder = ringscan_sql::Session::builder(&engine);
    /// let session = builder.with_path_tables(move |path| Some(engine.table(path))).build()?;
    /// assert_eq!(session.sql(&format!("SELECT time, country FROM '{path}'")).await?.schema().fields().len(), 2);
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_path_tables(self, open: impl Fn(&str) -> Option<Table> + Send + Sync + 'static) -> Self {
        Self { paths: Arc::new(open), ..self }
    }

    /// Makes the session.
    pub fn build(self) -> Result<Session> {
        if self.queries_max == 0 || self.query_memory_bytes == Some(0) {
            return Err(config_datafusion_err!(
                "the limits on concurrent queries and on their memory must not be zero"
            ));
        }
        let stats = self.engine.stats();
        let spare_bytes = limits::spare_bytes(stats.budget_bytes, stats.page_size == ringscan::PageSize::ReservedHuge);
        let memory_bytes = self.query_memory_bytes.unwrap_or((spare_bytes / 3 * 2).max(QUERY_MEMORY_BYTES_MIN));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes))).build()?;
        let runtime = with_locked_spills(&runtime)?;
        let mut config = self.config;
        if config.options().extensions.get::<RingscanOptions>().is_none() {
            config = config.with_option_extension(RingscanOptions::default());
        }
        // Each partition of a sort sets this much aside before it starts.
        let reserved = memory_bytes / 8 / config.target_partitions();
        let execution = &mut config.options_mut().execution;
        execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(reserved);

        let (names, distributed) = (config.options().catalog.clone(), config.get_extension::<Distributed>());
        let state = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let mut state = with_session_rules(with_planning_rules(state))
            .with_physical_optimizer_rule(Arc::new(SizeFilterBatches { memory_bytes }));
        if distributed.is_none() {
            state = state.with_physical_optimizer_rule(batch_windows_rule());
        }
        let context = SessionContext::new_with_state((self.change_state)(state).build());
        register_functions(&context)?;
        let catalog = context.catalog(&names.default_catalog);
        let tables = Arc::new(Tables::new(Arc::clone(&self.paths), distributed));
        let open = move |path: &str| (self.paths)(path).unwrap_or_else(|| self.engine.table(path));
        RingscanTableFactory::with_opener(open).register(&context);
        catalog
            .ok_or_else(|| config_datafusion_err!("a session needs the default catalog"))?
            .register_schema(&names.default_schema, tables.clone())?;
        Ok(Session {
            context,
            tables,
            gate: Arc::new(Gate::new(self.queries_max, self.waiting_max, self.short_bytes_max)),
            memory_bytes,
            group: None,
            is_restricted: false,
        })
    }
}

/// Runs SQL over Ringscan tables. Clones share tables, settings and limits.
///
/// ```
/// use futures::TryStreamExt;
/// use ringscan::Engine;
/// use ringscan_sql::Session;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
/// let engine = Engine::builder().build()?;
/// let session = Session::builder(&engine).with_concurrent_queries_max(4).build()?;
/// session.register("events", engine.table(path));
///
/// let rows = session.in_group("acme", 1).sql("SELECT max(bitrate_kbps) FROM events").await?;
/// assert_eq!(rows.try_collect::<Vec<_>>().await?[0].num_rows(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Session {
    context: SessionContext,
    tables: Arc<Tables>,
    gate: Arc<Gate>,
    memory_bytes: usize,
    group: Option<(String, u32)>,
    is_restricted: bool,
}

impl Session {
    /// The default settings, on `engine`.
    pub fn builder(engine: &Engine) -> SessionBuilder {
        let mut config = SessionConfig::new().with_batch_size(BATCH_ROWS).with_information_schema(true);
        // These filters are unsound, and a table of another kind would use them.
        config.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        SessionBuilder {
            engine: engine.clone(),
            config: config.with_option_extension(RingscanOptions::default()),
            query_memory_bytes: None,
            queries_max: usize::MAX,
            waiting_max: usize::MAX,
            short_bytes_max: 256 << 20,
            change_state: Box::new(|state| state),
            paths: Arc::new(|_| None),
        }
    }

    /// Gives a table a name, in place of any that had it. Nothing is read until a statement uses it.
    ///
    /// SQL finds `Events` without quotes too, so that name also replaces a table or view that SQL created as `events`.
    pub fn register(&self, name: impl Into<String>, table: Table) {
        self.tables.register(name.into(), table);
    }

    /// The same session, with its scans in a [group](ringscan::ScanOptions::with_group).
    #[must_use]
    pub fn in_group(&self, name: impl Into<String>, weight: u32) -> Self {
        Self { group: Some((name.into(), weight)), ..self.clone() }
    }

    /// Whether SQL has left this name to the table that was registered under it.
    #[doc(hidden)]
    pub fn is_registered(&self, name: &str) -> bool {
        self.tables.is_registered(name)
    }

    /// The same session, for SQL that you did not write. It only queries the tables that have names: no paths,
    /// DDL, `INSERT`, `COPY` or `SET`.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let session = ringscan_sql::Session::builder(&ringscan::Engine::builder().build()?).build()?;
    /// let tenant = session.restricted().in_group("acme", 1);
    /// assert!(tenant.sql("SELECT 1").await.is_ok() && tenant.sql("SET ringscan.caching = false").await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn restricted(&self) -> Self {
        Self { is_restricted: true, ..self.clone() }
    }

    /// The context underneath, for registering functions. Queries run on it directly skip the waiting line.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Runs one statement. It keeps its place among the running queries until the stream ends or is dropped.
    ///
    /// Unless the session is [`restricted`](Self::restricted), that may be any statement. `SET` and `CREATE` hold for
    /// all clones, `COPY` writes wherever the process can, and `CREATE TABLE AS` runs outside the line and the group.
    pub async fn sql(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        let state = self.context.state();
        let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect);
        self.prepare(statement.map_err(|error| explain_syntax_error(sql, error))?).await?.query().await?.run().await
    }

    /// Splits a script into statements for [`prepare`](Self::prepare).
    #[doc(hidden)]
    pub fn parse(script: &str) -> Result<Vec<Statement>> {
        let script = script.trim_start_matches('\u{feff}');
        Ok(DFParser::parse_sql(script).map_err(|error| explain_syntax_error(script, error))?.into())
    }

    /// Lists the files of the tables that a statement names, and plans it. `SET` and `CREATE` take effect here.
    #[doc(hidden)]
    pub async fn prepare(&self, statement: Statement) -> Result<Prepared> {
        if self.is_restricted && !statement::is_query(&statement) {
            return plan_err!("{ONLY_QUERIES}");
        }
        statement::check_size(&statement)?;
        let (named, paths) = (Named::default(), if self.is_restricted { Vec::new() } else { quoted_names(&statement) });
        let planning = async {
            let logical = self.logical_plan(&self.context.state(), statement).await?;
            // `SELECT INTO` is written as a query.
            let queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
            if self.is_restricted && queries.verify_plan(&logical).is_err() {
                return plan_err!("{ONLY_QUERIES}");
            }
            Ok((providers_in(&logical), self.execute(logical).await?))
        };
        let (tables, planned) =
            NAMED.scope(Arc::clone(&named), PATHS.scope(paths, planning)).await.map_err(with_remedy)?;
        let (mut state, logical) = planned.into_parts();
        if let (Some(group), Some(options)) =
            (&self.group, state.config_mut().options_mut().extensions.get_mut::<RingscanOptions>())
        {
            (options.group, options.group_weight) = group.clone();
        }
        // A view that this statement has made would go on using these files for as long as they are kept.
        let has_rows = !logical.schema().fields().is_empty();
        let input_schemas =
            named.lock().values().filter_map(|(_, listing)| Some(Arc::clone(listing.get()?.schema()))).collect();
        let ours = tables.iter().filter(|_| has_rows).filter_map(|table| table.downcast_ref::<RingscanTable>());
        let mut listings: Vec<_> = ours.map(|table| table.query_listing(&state)).collect();
        listings.extend(named.lock().values().filter(|_| has_rows).map(|(_, listing)| Arc::clone(listing)));
        Ok(Prepared {
            state,
            logical,
            _listings: listings,
            tables,
            input_schemas,
            gate: Arc::clone(&self.gate),
            memory_bytes: self.memory_bytes,
        })
    }

    /// A `SET` or `RESET` of where or how much to spill makes DataFusion go back to spill folders of its own.
    async fn execute(&self, logical: LogicalPlan) -> Result<DataFrame> {
        let is_setting = matches!(logical, LogicalPlan::Statement(_));
        let before = self.context.runtime_env();
        let planned = self.context.execute_logical_plan(logical).await?;
        let after = self.context.runtime_env();
        if is_setting && !Arc::ptr_eq(&before.disk_manager, &after.disk_manager) {
            let (runtime, state) = (with_locked_spills(&after)?, self.context.state_ref());
            let mut state = state.write();
            *state = SessionStateBuilder::from(state.clone()).with_runtime_env(runtime).build();
        }
        Ok(planned)
    }

    async fn logical_plan(&self, state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
        let error = match logical_plan(state, statement.clone()).await {
            Err(error) if !matches!(error, DataFusionError::External(_)) => error,
            result => return result,
        };
        let mut spellings = Spellings::default();
        for table in state.resolve_table_references(&statement)? {
            match self.context.table_provider(table.clone()).await {
                Ok(provider) => spellings.learn(provider.schema().fields()),
                Err(_) if error.to_string().contains(&format!("{}' not found", table.table())) => {
                    return Err(self.tables.with_suggestion(table.table(), error));
                }
                Err(_) => {}
            }
        }
        logical_plan(state, spellings.respell(statement).ok_or(error)?).await
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("tables", &self.tables).finish_non_exhaustive()
    }
}
