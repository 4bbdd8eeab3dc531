//! A scan taken apart and put together again, so that a worker in another process can run its share of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::exec_datafusion_err;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use ringscan::internal::ObjectVersion;
use ringscan::{Column, Engine, SortKey, Source};
use serde::{Deserialize, Serialize};

use super::{Opening, RingscanSource};
use crate::compute::{CallKind, Computed, ScanAggregate};
use crate::external;
use crate::running::Terms;
use crate::scan_filter::Filter;

/// An extension of the config of a session whose plans run on workers.
#[derive(Debug)]
pub struct Distributed {
    /// Gives a table, by its name, the types that can travel.
    pub adapt: fn(&str, Provider) -> Result<Provider>,
    /// Has the workers of one run of a query keep to these terms.
    pub brief_workers: fn(&mut SessionConfig, Terms) -> Result<()>,
    /// Whether a node stands for work that other processes do.
    pub is_remote: fn(&dyn ExecutionPlan) -> bool,
    /// The scan that a node has shared out among workers, or else the node itself.
    pub whole_scan: fn(&dyn ExecutionPlan) -> &dyn ExecutionPlan,
}

type Provider = Arc<dyn datafusion::catalog::TableProvider>;

/// A Ringscan scan in a physical plan.
#[derive(Debug, Clone, Copy)]
pub struct ScanNode<'a>(&'a RingscanSource);

/// All that a scan is made of.
#[derive(Debug)]
pub struct ScanParts {
    /// What serde can write.
    pub plain: PlainParts,
    /// The table's schema.
    pub stored: SchemaRef,
    /// The schema that the expressions refer to.
    pub scanned: SchemaRef,
    /// With the schema of its result.
    pub projection: Option<(ProjectionExprs, SchemaRef)>,
    /// For skipping.
    pub filters: Vec<Filter>,
    /// Set if the scan works something out itself. Its rows are wrong without that.
    pub computed: Option<ComputedParts>,
}

/// The expressions of what a scan works out itself.
#[derive(Debug)]
pub struct ComputedParts {
    /// Those that it applies.
    pub filters: Vec<Filter>,
    /// Those of its aggregate, with the schema of the states.
    pub aggregate: Option<(Vec<Filter>, SchemaRef)>,
}

/// The keys and values of Hive folders.
type Folders = Vec<(String, Option<String>)>;

/// The parts that are neither schemas nor expressions.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlainParts {
    /// Each with its folders.
    pub files: Vec<(PathBuf, Folders)>,
    versions: Vec<(u64, i64)>,
    #[serde(default)]
    objects: Vec<Option<ObjectVersion>>,
    is_checked: bool,
    #[serde(default)]
    cuts_dictionaries: bool,
    /// The functions of the scan's aggregate.
    #[serde(default)]
    calls: Vec<CallKind>,
    columns: Vec<Column>,
    limit: Option<usize>,
    /// Each key's name and column, whether it descends, and whether nulls come first.
    ordering: Vec<(String, Column, bool, bool)>,
    sorted_by: Option<(Column, bool)>,
    bytes: u64,
    partitions: usize,
}

impl<'a> ScanNode<'a> {
    /// `None` for any other node.
    pub fn of(plan: &'a dyn ExecutionPlan) -> Option<Self> {
        RingscanSource::of(plan).map(Self)
    }

    /// Where the scan was meant to run.
    pub fn home(self) -> Option<&'a str> {
        self.0.home.as_deref()
    }

    /// The same scan of only some of the files.
    pub fn share(self, home: &str, keeps: impl Fn(&Path) -> bool) -> Arc<dyn ExecutionPlan> {
        let (snapshot, home) = (self.0.snapshot.subset(keeps), Some(home.into()));
        DataSourceExec::from_data_source(RingscanSource {
            snapshot,
            home,
            null_counts: Arc::default(),
            ..self.0.clone()
        })
    }

    /// Takes it apart.
    pub fn parts(self) -> ScanParts {
        let RingscanSource {
            snapshot,
            columns,
            scanned,
            projector,
            limit,
            filters,
            ordering,
            sorted_by,
            bytes,
            partitions,
            is_checked,
            cuts_dictionaries,
            computed,
            ..
        } = self.0.clone();
        let key = |((column, options), (at, _)): ((Column, SortOptions), &(usize, _))| {
            (snapshot.schema().field(*at).name().clone(), column, options.descending, options.nulls_first)
        };
        let (ordering, limit) =
            (ordering.into_iter().zip(snapshot.sort_order()).map(key).collect(), limit.map(|limit| limit as usize));
        let (files, versions) = (snapshot.listing(), snapshot.versions());
        let calls = computed.aggregate.iter().flat_map(|aggregate| &aggregate.calls).map(|call| call.kind).collect();
        let plain = PlainParts {
            objects: snapshot.object_versions(),
            calls,
            files,
            versions,
            is_checked,
            cuts_dictionaries,
            columns,
            limit,
            ordering,
            sorted_by,
            bytes,
            partitions,
        };
        let projection =
            projector.map(|projector| (projector.projection().clone(), Arc::clone(projector.output_schema())));
        let aggregate = computed.aggregate.map(|it| (it.expressions().cloned().collect(), Arc::clone(&it.schema)));
        let computed = (aggregate.is_some() || !computed.filters.is_empty())
            .then_some(ComputedParts { filters: computed.filters, aggregate });
        ScanParts { plain, stored: Arc::clone(snapshot.schema()), scanned, projection, filters, computed }
    }
}

impl ComputedParts {
    fn assemble(self, calls: &[CallKind]) -> Result<Computed> {
        let aggregate = self.aggregate.map(|(expressions, schema)| {
            ScanAggregate::of_expressions(expressions, calls, schema)
                .ok_or_else(|| exec_datafusion_err!("the scan's aggregate lacks some of its arguments"))
        });
        Ok(Computed { filters: self.filters, aggregate: aggregate.transpose()? })
    }
}

impl ScanParts {
    /// A scan on `engine`, which opens its files when it is first polled.
    pub async fn assemble(self, engine: &Engine, index_dir: Option<&Path>) -> Result<Arc<dyn ExecutionPlan>> {
        let Self { plain, stored, scanned, projection, filters, computed } = self;
        let PlainParts {
            objects,
            calls,
            files,
            versions,
            is_checked,
            cuts_dictionaries,
            columns,
            limit,
            ordering,
            sorted_by,
            bytes,
            partitions,
        } = plain;
        let computed = computed.map(|computed| computed.assemble(&calls)).transpose()?.unwrap_or_default();
        let keys = ordering.iter().map(|(name, _, descending, nulls_first)| {
            if *descending { SortKey::descending(name) } else { SortKey::ascending(name) }
                .with_nulls_first(*nulls_first)
        });
        let table_of = |files| {
            let table = engine.table(files).with_schema(Arc::clone(&stored)).with_sort_order(keys.clone());
            index_dir.into_iter().fold(table, ringscan::Table::with_index_dir)
        };
        let snapshot = table_of(Source::listed(Vec::new())).snapshot().await.map_err(external)?;
        let opening = Some(Opening::new(table_of(Source::listed_with_versions(files, objects)), versions));
        let projector = projection
            .map(|(exprs, output)| exprs.make_projector_with_schema_metadata(&scanned, &output))
            .transpose()?;
        let ordering = ordering
            .into_iter()
            .map(|(_, column, descending, nulls_first)| (column, SortOptions { descending, nulls_first }));
        let blank = RingscanSource::new(snapshot, None, &[], scanned, limit, &SessionConfig::new());
        let (ordering, partitions) = (ordering.collect(), partitions.clamp(1, 1 << 16));
        Ok(DataSourceExec::from_data_source(RingscanSource {
            opening,
            columns,
            projector,
            filters,
            ordering,
            sorted_by,
            bytes,
            partitions,
            is_checked,
            cuts_dictionaries,
            computed,
            ..blank
        }))
    }
}
