//! Keeps the workers of one run of a query in step with their coordinator, which alone has its place in line and its reader.
//!
//! While the query has no place, its stages are held. Before its first row goes out, each worker is told, so that none counts on
//! the query starting again after that.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::channel::oneshot;
use futures::future::{join, join_all};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Tracked;
use super::stages::crowded_out;

/// A worker that has stages of the run. Its [`Stages`](super::Stages) answers these calls.
#[async_trait]
pub trait Member: Send + Sync {
    /// Has it hold those stages until the sender of `released` is dropped.
    async fn hold(&self, released: oneshot::Receiver<()>);

    /// Tells it that the first row is about to go out.
    async fn announce_first_row(&self) -> Answer;
}

/// What a worker says to the first row of a run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    /// It will keep the run's memory for it.
    Agreed,
    /// It has given the run up already, so the query has to start again.
    CrowdedOut,
}

/// An extension of the config that the run has on its coordinator.
pub struct Crew {
    query: Arc<Tracked>,
    /// Unset if the run could never start again, which its [`Terms`](super::Terms) have told the workers.
    must_announce: bool,
    roll: Mutex<Roll>,
}

#[derive(Default)]
struct Roll {
    /// The workers by their addresses, each with its task of [`pass_holds_on`].
    members: HashMap<String, (Arc<dyn Member>, SpawnedTask<()>)>,
    has_announced: bool,
}

impl Crew {
    pub(crate) fn new(query: &Arc<Tracked>, can_restart: bool) -> Arc<Self> {
        Arc::new(Self { query: Arc::clone(query), must_announce: can_restart, roll: Mutex::default() })
    }

    /// Adds a worker that has begun a stage. `threads` must not be the query's own, since those stop while it is held.
    pub async fn enlist(&self, address: &str, member: Arc<dyn Member>, threads: &Handle) {
        let is_late = {
            let (mut roll, _entered) = (self.roll.lock(), threads.enter());
            if roll.members.contains_key(address) {
                return;
            }
            let task = SpawnedTask::spawn(pass_holds_on(Arc::clone(&self.query), Arc::clone(&member)));
            roll.members.insert(address.into(), (Arc::clone(&member), task));
            roll.has_announced
        };
        if is_late {
            // If it has given the run up, its stages say so.
            member.announce_first_row().await;
        }
    }

    /// The same batches. The first that has rows waits until all workers have agreed to it.
    pub(crate) fn announcing(
        self: Arc<Self>,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let announced = batches.and_then(move |batch| {
            let crew = Arc::clone(&self);
            async move {
                if batch.num_rows() > 0 && crew.must_announce {
                    crew.announce_once().await?;
                }
                Ok(batch)
            }
        });
        announced.boxed()
    }

    async fn announce_once(&self) -> Result<()> {
        let members: Vec<_> = {
            let mut roll = self.roll.lock();
            if std::mem::replace(&mut roll.has_announced, true) {
                return Ok(());
            }
            roll.members.values().map(|(member, _)| Arc::clone(member)).collect()
        };
        let answers = join_all(members.iter().map(|member| member.announce_first_row())).await;
        if answers.contains(&Answer::CrowdedOut) { Err(crowded_out()) } else { Ok(()) }
    }
}

/// A hold lasts only as long as its call, so no failure of the network or of the coordinator can leave a stage held.
async fn pass_holds_on(query: Arc<Tracked>, member: Arc<dyn Member>) {
    loop {
        query.until_held_is(true).await;
        let (release, released) = oneshot::channel();
        let releasing = async {
            query.until_held_is(false).await;
            drop(release);
        };
        join(member.hold(released), releasing).await;
    }
}
