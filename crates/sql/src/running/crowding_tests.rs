//! Who gives way to whom, on queries that do nothing but hold memory.

use std::alloc::System;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::{ArrayRef, Int8Array, RecordBatch};
use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionConfig;
use futures::channel::oneshot;
use futures::{StreamExt, stream};
use tokio::runtime::Handle;

use super::backstop::{Backstop, allowance_bytes, keep_within};
use super::stages::CROWDED_OUT;
use super::*;
use crate::batch_size::PlanShape;
use crate::{MeteredAllocator, RingscanOptions, Session, Tenant};

#[global_allocator]
static ALLOCATOR: MeteredAllocator<System> = MeteredAllocator::new(System);

const MIB: usize = 1 << 20;
const MEMORY_BYTES: usize = 64 * MIB;
const RUN: u64 = 7;

fn session() -> Session {
    let engine = ringscan::Engine::builder().build().unwrap();
    Session::builder(&engine).with_query_memory_bytes(MEMORY_BYTES).build().unwrap().isolated()
}

/// A sort with so much heap, of which it has reserved a part. No watch knows of it.
fn holding(host: &Arc<Host>, like: &Tracked, mib: usize, reserved_mib: usize) -> (Arc<Tracked>, Vec<u8>) {
    let query = Arc::new(Tracked::new(host, 99, &like.caller, "", None));
    query.counts.reserved_bytes.store((reserved_mib * MIB) as u64, SeqCst);
    query.counts.has_spillers.store(true, SeqCst);
    let block = query.within(|| std::hint::black_box(Vec::with_capacity(mib * MIB)));
    (query, block)
}

#[test]
fn the_backstop_spares_a_query_in_its_turn_and_no_other_offender() {
    let begun = session().begin("", None).unwrap();
    let (in_turn, _block) = holding(&begun.host, &begun.query, 70, 20);
    in_turn.counts.has_turn.store(true, SeqCst);

    let (innocent, block) = holding(&begun.host, &begun.query, 30, 30);
    keep_within(&[&in_turn, &innocent], MEMORY_BYTES, 1);
    assert_eq!([in_turn.check().is_ok(), innocent.check().is_ok()], [true, true]);

    innocent.set_can_start_again(true);
    keep_within(&[&in_turn, &innocent], MEMORY_BYTES, 1);
    assert!(in_turn.check().is_ok() && innocent.must_start_again.load(SeqCst));
    drop(block);

    let (offender, _block) = holding(&begun.host, &begun.query, 30, 0);
    keep_within(&[&in_turn, &offender], MEMORY_BYTES, 1);
    assert_eq!([in_turn.check().is_ok(), offender.check().is_ok()], [true, false]);
}

#[test]
fn a_process_near_its_limit_loses_its_largest_query_and_no_small_one() {
    let begun = session().begin("", None).unwrap();
    let [(tiny, _a), (large, _b), (middling, _c)] = [2, 30, 20].map(|mib| holding(&begun.host, &begun.query, mib, mib));
    let queries = [tiny, large, middling];
    let are_running = || queries.each_ref().map(|query| query.check().is_ok());
    Backstop::new(usize::MAX).look(&queries, &begun.host);
    Backstop::new(MIB).look(&queries[..1], &begun.host);
    assert_eq!(are_running(), [true; 3]);
    Backstop::new(MIB).look(&queries, &begun.host);
    assert_eq!(are_running(), [true, false, true]);
}

#[test]
fn a_small_query_lends_no_allowance_to_a_large_one() {
    let begun = session().begin("", None).unwrap();
    let [(small, _a), (large, _b)] = [2, 60].map(|mib| holding(&begun.host, &begun.query, mib, 0));
    let allowance_mib = |queries: &[&Tracked]| allowance_bytes(queries, 4) / MIB;
    assert_eq!([allowance_mib(&[]), allowance_mib(&[&large]), allowance_mib(&[&large, &small])], [40, 72, 76]);
}

#[tokio::test]
async fn a_tenants_weight_reaches_the_line_and_its_scans() {
    let tenant = session().for_tenant(Tenant::new("acme").with_weight(3));
    let prepared = tenant.prepare(Session::parse("SELECT 1").unwrap().remove(0)).await.unwrap();
    let demand = prepared.query().await.unwrap().demand().await;
    let scans = prepared.state.config_options().extensions.get::<RingscanOptions>().unwrap();
    assert_eq!([(&*demand.group, demand.weight), (&*scans.group, scans.group_weight)], [("acme", 3); 2]);
}

/// A worker in this process, with one stage of a run that can start again.
struct Worker {
    session: Session,
    stages: Stages,
    stage: Arc<Stage>,
}

#[async_trait]
impl Member for Worker {
    async fn hold(&self, released: oneshot::Receiver<()>) {
        let _hold = self.stages.hold(RUN);
        let _ = released.await;
    }

    async fn announce_first_row(&self) -> Answer {
        self.stages.note_first_row(RUN)
    }
}

fn one_row() -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int8Array::from(vec![1])) as ArrayRef)]).unwrap()
}

impl Worker {
    fn of(query: &Tracked) -> Arc<Self> {
        let shape = PlanShape::of(&(Arc::new(EmptyExec::new(one_row().schema())) as _), &Default::default(), None);
        let session = session();
        let stages = Stages::new(&session);
        let stage = stages.begin(RUN, &Terms::of(query, shape.unwrap(), 8192, true)).unwrap();
        Arc::new(Self { session, stages, stage })
    }

    fn pool(&self) -> Arc<dyn MemoryPool> {
        Arc::clone(&self.stage.fit(&mut SessionConfig::new(), &RuntimeEnv::default()).unwrap().memory_pool)
    }

    async fn give_first_row(self: &Arc<Self>, query: &Arc<Tracked>) -> Result<RecordBatch> {
        let crew = Crew::new(query, true);
        crew.enlist("worker", self.clone(), &Handle::current()).await;
        crew.announcing(stream::iter([Ok(one_row())]).boxed()).next().await.unwrap()
    }
}

#[tokio::test]
async fn a_worker_that_others_have_filled_lets_an_aggregate_finish_once_another_has_given_a_row() {
    let begun = session().begin("", None).unwrap();
    let worker = Worker::of(&begun.query);
    let others = MemoryConsumer::new("others").register(&worker.session.context().runtime_env().memory_pool);
    others.grow(2 * MEMORY_BYTES);
    let aggregate = MemoryConsumer::new("aggregate").with_can_spill(true).register(&worker.pool());
    assert!(aggregate.try_grow(MIB).is_err());

    worker.give_first_row(&begun.query).await.unwrap();
    aggregate.try_grow(MIB).unwrap();
}

#[tokio::test]
async fn no_row_goes_out_of_a_run_that_a_worker_has_evicted() {
    let begun = session().begin("", None).unwrap();
    let worker = Worker::of(&begun.query);
    let _sort = MemoryConsumer::new("sort").with_can_spill(true).register(&worker.pool());
    let on_worker = worker.session.begin("", None).unwrap().host.registry.running();
    on_worker[0].evict();

    let error = worker.give_first_row(&begun.query).await.unwrap_err();
    assert!(error.to_string().contains(CROWDED_OUT), "{error}");
}
