//! `COPY ... TO` a local path, which appears whole or not at all.
//!
//! Arrow is written by Ringscan's own writer. Parquet, CSV and JSON are written by DataFusion's, with all their options,
//! to a staging folder. The statement is planned as an `INSERT` into a table that does those things.

mod sink;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::datasource::file_format::file_type_to_format;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::provider_as_source;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use ringscan::internal::local_path;
use ringscan_writer::Compression;

use self::sink::{CopySink, Encoding};

/// Where a copy goes, and whether that was written as a folder. `None` unless it is local.
pub(crate) fn local_target(copy: &CopyTo) -> Result<Option<(PathBuf, bool)>> {
    let text = &copy.output_url;
    let path = match text.contains("://") {
        true => ListingTableUrl::parse(text)?.get_url().to_file_path().ok().filter(|_| text.starts_with("file:")),
        false => Some(std::path::absolute(local_path(text.as_ref()))?),
    };
    Ok(path.map(|path| (path.clone(), text.ends_with('/') || path.is_dir())))
}

/// The same plan, with its copy going through a staging folder.
pub(crate) fn made_atomic(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Analyze(_) => Ok(plan.map_children(|input| made_atomic(input).map(Transformed::yes))?.data),
        LogicalPlan::Copy(copy) if matches!(&*copy.file_type.get_ext(), "arrow" | "parquet" | "csv" | "json") => {
            let Some((path, is_folder)) = local_target(&copy)? else { return Ok(LogicalPlan::Copy(copy)) };
            let input = LogicalPlan::clone(&copy.input);
            let target = provider_as_source(Arc::new(Target { copy, path, is_folder }));
            LogicalPlanBuilder::insert_into(input, "copy", target, InsertOp::Append)?.build()
        }
        other => Ok(other),
    }
}

#[derive(Debug)]
struct Target {
    copy: CopyTo,
    path: PathBuf,
    is_folder: bool,
}

fn flag(name: &str, value: Option<String>) -> Result<Option<bool>> {
    match value.as_deref().map(str::trim) {
        None => Ok(None),
        Some("true") => Ok(Some(true)),
        Some("false") => Ok(Some(false)),
        Some(other) => plan_err!("the option {name} is true or false, not {other:?}"),
    }
}

fn arrow_compression(name: Option<&String>) -> Result<Compression> {
    match name.map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        None | Some("" | "uncompressed" | "none") => Ok(Compression::None),
        Some("lz4" | "lz4_frame") => Ok(Compression::Lz4),
        Some(zstd) if zstd == "zstd" || zstd.starts_with("zstd(") => Ok(Compression::Zstd),
        Some(other) => plan_err!("Arrow has no compression {other:?}; it has uncompressed, lz4 and zstd"),
    }
}

#[async_trait]
impl TableProvider for Target {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.copy.input.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("the target of a COPY cannot be read")
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        const KEEPS_KEYS: &str = "execution.keep_partition_by_columns";
        let (mut options, partition_by) = (self.copy.options.clone(), self.copy.partition_by.clone());
        let write_id = options.remove("format.write_id");
        let is_one_file = options.remove("format.single_file_output").or(options.remove("single_file_output"));
        let is_one_file =
            flag("single_file_output", is_one_file)?.unwrap_or(!self.is_folder && self.path.extension().is_some());
        let keeps_keys = flag(KEEPS_KEYS, options.remove(KEEPS_KEYS))?;
        let encoding = if self.copy.file_type.get_ext() == "arrow" {
            Encoding::Arrow(arrow_compression(options.get("format.compression"))?)
        } else {
            let own_state = state.as_any().downcast_ref::<SessionState>();
            let own_state = own_state.ok_or_else(|| internal_datafusion_err!("a COPY is planned outside a session"))?;
            let format = file_type_to_format(&self.copy.file_type)?.create(state, &options)?;
            Encoding::Other(format, Box::new(own_state.clone()))
        };
        let sink = CopySink {
            schema: input.schema(),
            path: self.path.clone(),
            is_one_file: is_one_file && partition_by.is_empty(),
            partition_by,
            keeps_keys: keeps_keys.unwrap_or(state.config_options().execution.keep_partition_by_columns),
            write_id,
            encoding,
        };
        let order = input.properties().output_ordering().cloned();
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), order.map(Into::into))))
    }
}
