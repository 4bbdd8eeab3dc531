//! A scan, or the top of a view, as bytes in a plan.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::{exec_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost::Message;
use ringscan::internal::as_url;
use ringscan_sql::{ComputedParts, ScanNode, ScanParts, ViewExec};

use super::Worker;

/// It can decode only on a worker.
#[derive(Debug, Default)]
pub(super) struct Codec(pub(super) Option<Arc<Worker>>);

#[derive(Message)]
struct Wire {
    /// JSON, unless the scan computes.
    #[prost(bytes = "vec", tag = "1")]
    plain: Vec<u8>,
    /// IPC streams with no batch: the table's schema, the scan's, and the projection's if there is one.
    #[prost(bytes = "vec", repeated, tag = "2")]
    schemas: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "3")]
    projection: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "4")]
    filters: Vec<PhysicalExprNode>,
    #[prost(message, optional, tag = "5")]
    computed: Option<ComputedWire>,
    /// Set, with nothing else, if the node is no scan but the top of this view.
    #[prost(string, optional, tag = "6")]
    view: Option<String>,
}

#[derive(Message)]
struct ComputedWire {
    /// The scan's JSON is here, so that a worker which does not know this part refuses the scan, and gives no wrong rows.
    #[prost(bytes = "vec", tag = "1")]
    plain: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    aggregate: Vec<PhysicalExprNode>,
    /// The schema of the aggregate's states, if there is one.
    #[prost(bytes = "vec", optional, tag = "4")]
    states: Option<Vec<u8>>,
}

fn encode_schema(schema: &SchemaRef) -> Result<Vec<u8>> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?)
}

fn decode_schema(bytes: &[u8]) -> Result<SchemaRef> {
    Ok(StreamReader::try_new(bytes, None)?.schema())
}

/// A file's name as other processes know it.
pub(super) fn shared_name(path: &Path) -> PathBuf {
    if as_url(path).is_some() { path.into() } else { std::path::absolute(path).unwrap_or_else(|_| path.into()) }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(top) = node.downcast_ref::<ViewExec>() {
            bytes.extend(Wire { view: Some(top.view().into()), ..Wire::default() }.encode_to_vec());
            return Ok(());
        }
        let Some(scan) = ScanNode::of(node.as_ref()) else {
            return not_impl_err!("{} cannot be sent to a worker", node.name());
        };
        let ScanParts { mut plain, stored, scanned, projection, filters, computed } = scan.parts();
        plain.files.iter_mut().for_each(|(path, _)| *path = shared_name(path));
        let schemas = [&stored, &scanned].into_iter().chain(projection.iter().map(|(_, output)| output));
        let projected = projection.iter().flat_map(|(exprs, _)| exprs.iter());
        let mut wire = Wire {
            plain: serde_json::to_vec(&plain)
                .map_err(|error| exec_datafusion_err!("the scan cannot be sent to a worker: {error}"))?,
            schemas: schemas.map(encode_schema).collect::<Result<_>>()?,
            projection: projected.map(|it| converter.physical_expr_to_proto(&it.expr, self)).collect::<Result<_>>()?,
            // A filter that cannot travel only means that less is skipped.
            filters: filters.iter().filter_map(|filter| converter.physical_expr_to_proto(filter, self).ok()).collect(),
            computed: None,
            view: None,
        };
        if let Some(ComputedParts { filters, aggregate }) = computed {
            let encode =
                |exprs: &[_]| exprs.iter().map(|it| converter.physical_expr_to_proto(it, self)).collect::<Result<_>>();
            wire.computed = Some(ComputedWire {
                plain: std::mem::take(&mut wire.plain),
                filters: encode(&filters)?,
                aggregate: encode(aggregate.as_ref().map_or(&[], |(exprs, _)| exprs))?,
                states: aggregate.as_ref().map(|(_, schema)| encode_schema(schema)).transpose()?,
            });
        }
        bytes.extend(wire.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let malformed = || exec_datafusion_err!("this is not a scan that this worker knows");
        let (worker, wire) = self.0.as_ref().zip(Wire::decode(bytes).ok()).ok_or_else(malformed)?;
        if let (Some(view), [input]) = (&wire.view, inputs) {
            return Ok(ViewExec::above(Arc::clone(input), view));
        }
        let schemas = wire.schemas.iter().map(|bytes| decode_schema(bytes)).collect::<Result<Vec<_>>>()?;
        let [stored, scanned, output @ ..] = &schemas[..] else { return Err(malformed()) };
        let context = PhysicalPlanDecodeContext::new(context, self);
        let expressions = |nodes: &[PhysicalExprNode]| {
            nodes
                .iter()
                .map(|node| converter.proto_to_physical_expr(node, scanned, &context))
                .collect::<Result<Vec<_>>>()
        };
        let named = |output: &Schema| {
            let named = expressions(&wire.projection)?.into_iter().zip(output.fields());
            Result::<_>::Ok(ProjectionExprs::new(named.map(|(expr, field)| ProjectionExpr::new(expr, field.name()))))
        };
        let computed_parts = |computed: &ComputedWire| {
            let states = computed.states.as_deref().map(decode_schema).transpose()?;
            let aggregate = Some(expressions(&computed.aggregate)?).zip(states);
            Result::<_>::Ok(ComputedParts { filters: expressions(&computed.filters)?, aggregate })
        };
        let plain = wire.computed.as_ref().map_or(&wire.plain, |computed| &computed.plain);
        worker.assemble(ScanParts {
            computed: wire.computed.as_ref().map(computed_parts).transpose()?,
            plain: serde_json::from_slice(plain).map_err(|_| malformed())?,
            stored: Arc::clone(stored),
            scanned: Arc::clone(scanned),
            projection: output
                .first()
                .map(|output| named(output).map(|exprs| (exprs, Arc::clone(output))))
                .transpose()?,
            filters: expressions(&wire.filters)?,
        })
    }
}
