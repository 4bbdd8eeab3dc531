//! Which of a scan's morsels is claimed next. This is a plain state machine.
//!
//! An ordered scan takes them in file order. An unordered one has three sources: what was cached when it started, what
//! other scans have loaded since, and the rest, which is cold.

use std::collections::VecDeque;
use std::sync::Arc;

use super::slots::Work;
use crate::cache::{RecentlyLoaded, ScanPosition};

pub(super) struct Order<M> {
    /// In file order. `None` once claimed. The three lists below are indexes into this.
    morsels: Vec<Option<M>>,
    unclaimed: usize,
    cold: VecDeque<usize>,
    cached: VecDeque<usize>,
    loaded_by_others: VecDeque<usize>,
    subscription: Option<Subscription>,
}

/// How an unordered scan hears what the other scans of its files load.
pub(super) struct Subscription {
    pub(super) recently_loaded: Arc<RecentlyLoaded>,
    /// Where each morsel starts.
    pub(super) starts: Vec<ScanPosition>,
}

impl<M: Work> Order<M> {
    pub(super) fn in_file_order(morsels: Vec<M>) -> Self {
        Self {
            unclaimed: morsels.len(),
            cold: (0..morsels.len()).collect(),
            morsels: morsels.into_iter().map(Some).collect(),
            cached: VecDeque::new(),
            loaded_by_others: VecDeque::new(),
            subscription: None,
        }
    }

    /// `lanes` is how many compressed batches are streamed side by side.
    pub(super) fn unordered(
        morsels: Vec<M>,
        is_cached: impl Fn(&M) -> bool,
        lanes: usize,
        subscription: Option<Subscription>,
    ) -> Self {
        let (cached, cold): (Vec<_>, Vec<_>) = (0..morsels.len()).partition(|&at| is_cached(&morsels[at]));
        let cold = interleave(&cold, &morsels, lanes);
        Self { cold, cached: cached.into(), subscription, ..Self::in_file_order(morsels) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unclaimed == 0
    }

    /// Drops the unclaimed morsels that `keeps` refuses, and counts them.
    pub(super) fn retain(&mut self, keeps: impl Fn(&M) -> bool) -> usize {
        let before = self.unclaimed;
        for morsel in &mut self.morsels {
            if morsel.as_ref().is_some_and(|morsel| !keeps(morsel)) {
                *morsel = None;
                self.unclaimed -= 1;
            }
        }
        before - self.unclaimed
    }

    /// Puts morsels in the order of their ranks, lowest first. Those of one lane stay together, in file order.
    pub(super) fn rank(&mut self, rank: impl Fn(&M) -> Option<i64>) {
        let morsels = &self.morsels;
        let lane = |at: usize| morsels[at].as_ref()?.lane();
        for list in [&mut self.cold, &mut self.cached] {
            let mut unclaimed: Vec<_> = list.iter().copied().filter(|&at| morsels[at].is_some()).collect();
            unclaimed.sort_unstable();
            let mut groups: Vec<_> =
                unclaimed.chunk_by(|&one, &other| lane(one).is_some() && lane(one) == lane(other)).collect();
            groups.sort_by_cached_key(|group| group.iter().map(|&at| rank(morsels[at].as_ref()?)).min());
            *list = groups.concat().into();
        }
    }

    /// A morsel that probably has to be read.
    pub(super) fn next_cold(&mut self) -> Option<M> {
        while let Some(at) = self.cold.pop_front() {
            if self.morsels[at].is_some() {
                return self.claim(at);
            }
        }
        None
    }

    /// A morsel that was cached at the start, and still is. Those that no longer are become cold.
    pub(super) fn next_cached(&mut self, is_cached: impl Fn(&M) -> bool) -> Option<M> {
        while let Some(at) = self.cached.pop_front() {
            match &self.morsels[at] {
                Some(morsel) if is_cached(morsel) => return self.claim(at),
                Some(_) => self.cold.push_back(at),
                None => {}
            }
        }
        None
    }

    /// A morsel that is cached because another scan has loaded it since the start.
    pub(super) fn next_loaded_by_others(&mut self, is_cached: impl Fn(&M) -> bool) -> Option<M> {
        loop {
            while let Some(at) = self.loaded_by_others.pop_front() {
                if self.morsels[at].as_ref().is_some_and(&is_cached) {
                    return self.claim(at);
                }
            }
            let Subscription { recently_loaded, starts } = self.subscription.as_ref()?;
            let rows = recently_loaded.pop()?;
            let first = starts.partition_point(|start| *start <= rows.start).saturating_sub(1);
            self.loaded_by_others.extend(first..starts.partition_point(|start| *start < rows.end));
        }
    }

    fn claim(&mut self, at: usize) -> Option<M> {
        let morsel = self.morsels[at].take()?;
        self.unclaimed -= 1;
        Some(morsel)
    }
}

/// The morsels of one lane load one after another, so this deals out those of several lanes in turn.
fn interleave(cold: &[usize], morsels: &[impl Work], lanes: usize) -> VecDeque<usize> {
    let lane = |at: usize| morsels[at].lane();
    let mut groups = cold.chunk_by(|&one, &other| lane(one).is_some() && lane(one) == lane(other));
    let mut turns: VecDeque<_> = groups.by_ref().take(lanes).collect();
    let mut order = VecDeque::with_capacity(cold.len());
    while let Some([first, rest @ ..]) = turns.pop_front() {
        order.push_back(*first);
        turns.extend(if rest.is_empty() { groups.next() } else { Some(rest) });
    }
    order
}
