//! Clients that send SQL. They treat Ringscan and its rivals alike.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use futures::future::try_join_all;
use ringscan_sql::Session;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use crate::answer::Answer;
use crate::input::{Input, Table};
use crate::mix::{self, Request};
use crate::trial::{Measurement, Runner, Work};

const WARM_UP_QUERIES_EACH: usize = 2;

#[derive(Clone)]
pub(crate) enum Sql {
    Ringscan(Session),
    Server(ringscan_server::Client),
    Rival(SessionContext),
}

impl Sql {
    pub(crate) async fn answer(&self, sql: &str) -> Result<Answer> {
        Answer::of(&match self {
            Self::Ringscan(session) => session.sql(sql).await?.try_collect::<Vec<_>>().await?,
            Self::Server(client) => client.sql(sql).await?.try_collect::<Vec<_>>().await?,
            Self::Rival(context) => context.sql(sql).await?.collect().await?,
        })
    }

    /// The tables of [`tables_for`] must be registered.
    pub(super) fn runner<'a>(self, runtime: Runtime, input: &'a Input, work: &'a Work) -> Result<Runner<'a>> {
        let mut runs = 0;
        Ok(match work {
            Work::Sql(sql, clients) => Box::new(move || runtime.block_on(self.together(sql, *clients))),
            Work::InTurn(queries) => Box::new(move || {
                let mut all = Measurement::default();
                for sql in queries {
                    all.answers.extend(runtime.block_on(self.together(sql, 1))?.answers);
                }
                Ok(all)
            }),
            Work::Mix { clients, queries_each, running_max, seed } => Box::new(move || {
                // The first run only fills the caches.
                let count = if runs == 0 { (*queries_each).min(WARM_UP_QUERIES_EACH) } else { *queries_each };
                runs += 1;
                let lists = clients.clone().map(|client| mix::draw(seed << 16 | runs << 8 | client, count, input));
                runtime.block_on(self.mix(lists, *running_max))
            }),
            _ => bail!("this work is not SQL"),
        })
    }

    async fn together(&self, sql: &str, clients: usize) -> Result<Measurement> {
        let client = |_| {
            let (this, sql) = (self.clone(), sql.to_owned());
            tokio::spawn(async move { this.answer(&sql).await })
        };
        let mut measurement = Measurement::default();
        for answer in try_join_all((0..clients).map(client)).await? {
            measurement.answers.push((sql.into(), answer?));
        }
        Ok(measurement)
    }

    /// Each client sends its next query when the last is answered. Time in the waiting line counts.
    async fn mix(&self, lists: impl Iterator<Item = Vec<Request>>, running_max: usize) -> Result<Measurement> {
        let places = Arc::new(Semaphore::new(running_max));
        let client = |requests: Vec<Request>| {
            let (this, places) = (self.clone(), Arc::clone(&places));
            tokio::spawn(async move {
                let mut done = Vec::new();
                for request in requests {
                    let (began, _place) = (Instant::now(), places.acquire().await?);
                    let answer = this.answer(&request.sql).await?;
                    done.push((request, answer, began.elapsed().as_secs_f64()));
                }
                anyhow::Ok(done)
            })
        };
        let (mut measurement, mut bytes) = (Measurement::default(), 0);
        for done in try_join_all(lists.map(client)).await? {
            for (request, answer, seconds) in done? {
                measurement.answers.push((request.sql, answer));
                measurement.latencies.push(seconds);
                bytes += request.bytes;
            }
        }
        measurement.figures.insert("needed MB".into(), bytes as f64 / 1e6);
        Ok(measurement)
    }
}

/// The tables that the queries of `work` name.
pub(super) fn tables_for(input: &Input, work: &Work) -> Vec<Table> {
    if matches!(work, Work::Mix { .. }) { mix::tables(input) } else { input.tables.clone() }
}

/// With stacks as large as those of `ringscan serve`.
pub(super) fn runtime(threads: usize) -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    Ok(builder.worker_threads(threads).thread_stack_size(ringscan_sql::STACK_BYTES).enable_all().build()?)
}
