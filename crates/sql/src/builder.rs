//! The settings of a session, and the DataFusion context that is made from them.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use ringscan::internal::limits;
use ringscan::{Engine, Table};
use ringscan_datafusion_fixes::{batch_windows_rule, with_session_rules};

use crate::batch_size::{SizeFilterBatches, fit_sorts};
use crate::catalog::PathTables;
use crate::guards::{PlanningCheckpoint, bound_functions};
use crate::nested_loops::Protecting;
use crate::running::{Budget, Host, LineLimits, QueryLog};
use crate::spills::with_locked_spills;
use crate::views::{Planner, PushSafeFilters};
use crate::{
    Distributed, QueryRecord, RingscanOptions, RingscanTableFactory, Session, register_functions, with_planning_rules,
};

/// Larger than DataFusion's 8,192, since what each batch costs is a large part of a fast scan.
const BATCH_ROWS: usize = 32 << 10;

const QUERY_MEMORY_BYTES_MIN: usize = 256 << 20;

/// Builds a [`Session`].
#[must_use]
pub struct SessionBuilder {
    engine: Engine,
    config: SessionConfig,
    query_memory_bytes: Option<usize>,
    spill_bytes_max: Option<u64>,
    lines: LineLimits,
    log: Option<QueryLog>,
    change_state: Box<dyn FnOnce(SessionStateBuilder) -> SessionStateBuilder + Send>,
    paths: PathTables,
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").finish_non_exhaustive()
    }
}

impl SessionBuilder {
    pub(crate) fn new(engine: &Engine) -> Self {
        let mut config = SessionConfig::new().with_batch_size(BATCH_ROWS).with_information_schema(true);
        // These filters are unsound, and a table of another kind would use them.
        config.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        // An exchange that keeps its spill files open can wait on one for a batch that went to another, for ever.
        config = config.set_usize("datafusion.execution.max_spill_file_size_bytes", 1);
        Self {
            engine: engine.clone(),
            config: config.with_option_extension(RingscanOptions::default()),
            query_memory_bytes: None,
            spill_bytes_max: None,
            lines: LineLimits { places: usize::MAX, waiting_max: usize::MAX, short_bytes_max: 256 << 20 },
            log: None,
            change_state: Box::new(|state| state),
            paths: Arc::new(|_| None),
        }
    }

    /// Changes DataFusion's settings, starting from the session's defaults.
    pub fn with_config(self, change: impl FnOnce(SessionConfig) -> SessionConfig) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// The memory for the operators of all running queries. Sorts and aggregates spill to the temporary
    /// folder past it. The default is two thirds of what the engine's budget leaves of the process's limit.
    pub fn with_query_memory_bytes(self, bytes: usize) -> Self {
        Self { query_memory_bytes: Some(bytes), ..self }
    }

    /// The most that all running queries may have spilled at once. The default is 100 GiB.
    pub fn with_spill_bytes_max(self, bytes: u64) -> Self {
        Self { spill_bytes_max: Some(bytes), ..self }
    }

    /// Calls `log` with each query as it ends, on whichever thread ends it. It should be quick.
    pub fn with_query_log(self, log: impl Fn(&QueryRecord) + Send + Sync + 'static) -> Self {
        Self { log: Some(Box::new(log)), ..self }
    }

    /// Runs at most this many long queries at once, and as many short ones beside them. Others wait in line.
    pub fn with_concurrent_queries_max(self, queries_max: usize) -> Self {
        Self { lines: LineLimits { places: queries_max, ..self.lines }, ..self }
    }

    /// Refuses a query with [`Overloaded`](crate::Overloaded) once this many of its tenant's are waiting in line.
    pub fn with_waiting_queries_max(self, waiting_max: usize) -> Self {
        Self { lines: LineLimits { waiting_max, ..self.lines }, ..self }
    }

    /// Changes DataFusion's state before it is built, after the changes of earlier calls.
    #[doc(hidden)]
    pub fn with_state(self, change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder + Send + 'static) -> Self {
        let earlier = self.change_state;
        Self { change_state: Box::new(move |state| change(earlier(state))), ..self }
    }

    /// A query is short if it scans at most this much, after what its zones and indexes rule out. The default is 256 MiB.
    pub fn with_short_query_bytes_max(self, short_bytes_max: u64) -> Self {
        Self { lines: LineLimits { short_bytes_max, ..self.lines }, ..self }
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
        if self.lines.places == 0 || self.query_memory_bytes == Some(0) {
            return Err(config_datafusion_err!(
                "the limits on concurrent queries and on their memory must not be zero"
            ));
        }
        let stats = self.engine.stats();
        let spare_bytes = limits::spare_bytes(stats.budget_bytes, stats.page_size == ringscan::PageSize::ReservedHuge);
        let memory_bytes = self.query_memory_bytes.unwrap_or((spare_bytes / 3 * 2).max(QUERY_MEMORY_BYTES_MIN));
        let budget = Budget::new(memory_bytes);
        let mut runtime = RuntimeEnvBuilder::new().with_memory_pool(budget.pool(None));
        if let Some(bytes) = self.spill_bytes_max {
            runtime = runtime.with_max_temp_directory_size(bytes);
        }
        let runtime = with_locked_spills(&runtime.build()?)?;
        let mut config = self.config;
        if config.options().extensions.get::<RingscanOptions>().is_none() {
            config = config.with_option_extension(RingscanOptions::default());
        }
        fit_sorts(config.options_mut(), memory_bytes);

        let distributed = config.get_extension::<Distributed>();
        let state = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let mut state = with_session_rules(with_planning_rules(state))
            .with_query_planner(Arc::new(Planner))
            .with_physical_optimizer_rule(Arc::new(SizeFilterBatches { memory_bytes }));
        let rules = &mut state.optimizer().get_or_insert_default().rules;
        let filters_at = rules.iter().position(|rule| rule.name() == "push_down_filter");
        let filters_at =
            filters_at.ok_or_else(|| config_datafusion_err!("DataFusion has no rule that moves filters"))?;
        rules[filters_at] = Arc::new(PushSafeFilters(Arc::clone(&rules[filters_at])));
        rules.insert(filters_at, Arc::new(PlanningCheckpoint));
        if distributed.is_none() {
            state = state.with_physical_optimizer_rule(batch_windows_rule());
        }
        let mut state = (self.change_state)(state);
        let planner = state.query_planner();
        *planner = planner.take().map(|planner| Arc::new(Protecting(planner)) as _);
        let context = SessionContext::new_with_state(state.build());
        register_functions(&context)?;
        bound_functions(&context)?;
        let paths = Arc::clone(&self.paths);
        let open = move |path: &str| (self.paths)(path).unwrap_or_else(|| self.engine.table(path));
        RingscanTableFactory::with_opener(open).register(&context);
        Session::on(context, paths, Host::new(self.lines, budget, stats.budget_bytes, self.log))
    }
}
