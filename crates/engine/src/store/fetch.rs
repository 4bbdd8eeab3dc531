//! Hit, join or claim: how chunks, dictionaries and metadata are each loaded once for all who ask.
//!
//! ```text
//! let mut fetch = Fetch::new(..);
//! while let Some(claimed) = fetch.next_claimed().await {
//!     fetch.publish(load(claimed).await?, ..);
//! }
//! fetch.into_values()
//! ```
//!
//! Dropping a fetch gives up its claims. Those who had joined them then claim the keys themselves.

use std::any::Any;
use std::sync::Arc;

use crate::cache::{Cache, CacheHint, Claim, Joined, Lookup};
use crate::chunk::Key;
use crate::io::RangeReader;
use crate::{Error, Result};

/// How a value was got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Cache,
    SharedRead,
    OwnRead,
}

pub(super) struct Fetch<'a, T> {
    cache: &'a Cache,
    /// Has the account and the priority of the load.
    reader: &'a RangeReader,
    keys: Vec<Key>,
    /// One for each key.
    values: Vec<Option<(Arc<T>, Origin)>>,
    /// These two are by index into the keys.
    claims: Vec<(usize, Claim<'a>)>,
    joins: Vec<(usize, Joined)>,
}

impl<'a, T: Any + Send + Sync> Fetch<'a, T> {
    pub(super) fn new(cache: &'a Cache, reader: &'a RangeReader, keys: Vec<Key>) -> Self {
        let values = keys.iter().map(|_| None).collect();
        Self { cache, reader, keys, values, claims: Vec::new(), joins: Vec::new() }
    }

    pub(super) fn key(&self, index: usize) -> &Key {
        &self.keys[index]
    }

    /// The keys that the caller has to load and [`publish`](Self::publish) now, by index. `None` once all values are here.
    pub(super) async fn next_claimed(&mut self) -> Option<Vec<usize>> {
        debug_assert!(self.claims.is_empty(), "a load waits for others while they may be waiting for its claims");
        loop {
            for (at, joined) in std::mem::take(&mut self.joins) {
                self.values[at] = joined.value().await.map(|value| (value, Origin::SharedRead));
            }
            self.look_up_missing();
            if !self.claims.is_empty() {
                return Some(self.claims.iter().map(|(at, _)| *at).collect());
            }
            if self.joins.is_empty() {
                return None;
            }
        }
    }

    fn look_up_missing(&mut self) {
        for (at, (key, value)) in self.keys.iter().zip(&mut self.values).enumerate() {
            if value.is_some() {
                continue;
            }
            match self.cache.lookup(*key, self.reader.account.id, &self.reader.priority) {
                Lookup::Hit(hit) => *value = Some((hit, Origin::Cache)),
                Lookup::Join(their_priority, joined) => {
                    self.reader.priority.wait_for(&their_priority);
                    self.joins.push((at, joined));
                }
                Lookup::Miss(claim) => self.claims.push((at, claim)),
            }
        }
    }

    /// Takes a value for each claimed key, in order.
    pub(super) fn publish(&mut self, loaded: Vec<Arc<T>>, bytes: impl Fn(&T) -> usize, hint: CacheHint) {
        debug_assert_eq!(loaded.len(), self.claims.len(), "a load has not given one value for each claim");
        let memory = self.reader.memory();
        for ((at, claim), value) in self.claims.drain(..).zip(loaded) {
            claim.publish(value.clone(), bytes(&value), self.reader.account.id, hint, memory.pressure());
            self.values[at] = Some((value, Origin::OwnRead));
        }
        memory.evict_to_budget();
    }

    pub(super) fn into_values(self) -> Result<Vec<(Arc<T>, Origin)>> {
        self.values
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::broken("a fetch ended with a value missing"))
    }

    /// The value of a fetch of one key.
    pub(super) fn into_value(self) -> Result<Arc<T>> {
        let (value, _) = self.into_values()?.pop().ok_or_else(|| Error::broken("a fetch has no key"))?;
        Ok(value)
    }
}
