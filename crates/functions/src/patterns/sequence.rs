//! Counts the matches of a sequence in one pass over a group's events.
//!
//! There is no backtracking. For each step, the search keeps the times at which the steps up to it have matched, for as long as
//! the next step could still follow. The match that ends first is counted, and the search starts afresh after it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::events::Event;

#[derive(Debug)]
pub(super) struct Sequence(pub(super) Vec<Step>);

#[derive(Debug, PartialEq)]
pub(super) struct Step {
    /// How the event stands to that of the step before. The first step may match anywhere.
    pub(super) gap: Gap,
    /// The event has to meet one of these conditions.
    pub(super) conditions: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Gap {
    /// It is the very next event.
    None,
    /// It is any later event whose time is so many ticks on.
    Ticks(RangeInclusive<u64>),
}

impl Gap {
    pub(super) const ANY: Self = Self::Ticks(0..=u64::MAX);

    /// Whether an event at `time` may follow one of the matches of the step before, which are `waiting`.
    fn admits(&self, waiting: &mut VecDeque<i64>, time: i64) -> bool {
        let Self::Ticks(allowed) = self else { return waiting.pop_front().is_some() };
        while waiting.front().is_some_and(|then| time.abs_diff(*then) > *allowed.end()) {
            waiting.pop_front();
        }
        waiting.front().is_some_and(|then| time.abs_diff(*then) >= *allowed.start())
    }

    /// Notes a match of the step before. With only one bound, a single match is as good as all.
    fn remember(&self, waiting: &mut VecDeque<i64>, time: i64) {
        match self {
            Self::Ticks(allowed) if *allowed.end() == u64::MAX && !waiting.is_empty() => return,
            Self::Ticks(allowed) if *allowed.start() == 0 => waiting.clear(),
            _ => {}
        }
        waiting.push_back(time);
    }
}

impl Sequence {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts up to `count_max`. `events` are in order, and `waiting` is only memory to work in.
    pub(super) fn count(&self, events: &[Event], count_max: usize, waiting: &mut Vec<VecDeque<i64>>) -> usize {
        if self.is_empty() {
            return events.len().min(count_max);
        }
        waiting.resize_with(self.0.len(), VecDeque::new);
        let (mut count, mut is_fresh) = (0, true);
        for event in events {
            if is_fresh {
                for times in waiting.iter_mut() {
                    times.clear();
                }
            }
            is_fresh = self.completes(*event, waiting);
            count += usize::from(is_fresh);
            if count == count_max {
                break;
            }
        }
        count
    }

    /// The steps are tried from the last, so that the event serves only one of them in any match.
    fn completes(&self, event: Event, waiting: &mut [VecDeque<i64>]) -> bool {
        for (at, step) in self.0.iter().enumerate().rev() {
            let may_follow = at == 0 || step.gap.admits(&mut waiting[at], event.time);
            if may_follow && event.met & step.conditions != 0 {
                let Some(next) = self.0.get(at + 1) else { return true };
                next.gap.remember(&mut waiting[at + 1], event.time);
            }
        }
        false
    }
}
