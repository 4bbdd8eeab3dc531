//! How many steps of a funnel one group has reached.
//!
//! The events are taken a moment at a time, where a moment is those with the same time. Within it they are taken by step, so
//! one row may serve several steps, and rows of one moment serve steps in whichever order works.

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::events::{CONDITIONS_MAX, Event};

#[derive(Debug)]
pub(super) struct Funnel {
    /// In the unit of the times.
    pub(super) window: u64,
    pub(super) steps: usize,
    pub(super) modes: Modes,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(super) struct Modes {
    strict_increase: bool,
    strict_deduplication: bool,
    pub(super) strict_order: bool,
    allow_reentry: bool,
    strict_once: bool,
}

impl Modes {
    pub(super) fn named(names: &[String]) -> Result<Self> {
        let mut modes = Self::default();
        // One argument may name several, as in 'strict_order, strict_once'.
        for name in names.iter().flat_map(|names| names.split(',')) {
            match name.trim().to_lowercase().as_str() {
                "strict_increase" => modes.strict_increase = true,
                "strict_deduplication" => modes.strict_deduplication = true,
                "strict_order" => modes.strict_order = true,
                "allow_reentry" => modes.allow_reentry = true,
                "strict_once" => modes.strict_once = true,
                _ => {
                    return plan_err!(
                        "window_funnel has no mode '{name}'; it has strict_increase, strict_deduplication, \
                         strict_order, allow_reentry and strict_once"
                    );
                }
            }
        }
        if modes.allow_reentry && !modes.strict_order {
            return plan_err!("the mode allow_reentry of window_funnel needs strict_order too");
        }
        Ok(modes)
    }
}

/// The chain that has reached a step. Of several, this is the one that started last, which has the most time left.
#[derive(Clone, Copy, Default)]
struct Chain {
    start: i64,
    last: i64,
}

/// A chain for each of the first `reached` steps.
#[derive(Clone, Copy, Default)]
struct Levels {
    chains: [Chain; CONDITIONS_MAX],
    reached: usize,
}

impl Levels {
    fn chain(&self, step: usize) -> Option<Chain> {
        self.chains[..self.reached].get(step).copied()
    }
}

impl Funnel {
    /// `events` are in order.
    pub(super) fn level(&self, events: &[Event]) -> usize {
        let mut levels = Levels::default();
        if self.modes == Modes::default() {
            return self.plain_level(events, &mut levels);
        }
        for moment in events.chunk_by(|one, next| one.time == next.time) {
            if !self.advance(&mut levels, moment) {
                break;
            }
        }
        levels.reached
    }

    /// What [`advance`](Self::advance) comes to with no modes, where it makes no difference how many rows of a moment meet a step.
    fn plain_level(&self, events: &[Event], levels: &mut Levels) -> usize {
        let mut met = 0;
        for (at, event) in events.iter().enumerate() {
            met |= event.met;
            if events.get(at + 1).is_some_and(|next| next.time == event.time) {
                continue;
            }
            while met != 0 {
                let step = met.trailing_zeros() as usize;
                met &= met - 1;
                if let Some(start) = self.start_before(levels, step, event.time) {
                    levels.chains[step].start = start;
                    levels.reached = levels.reached.max(step + 1);
                }
            }
        }
        levels.reached
    }

    /// Returns whether the search goes on.
    fn advance(&self, levels: &mut Levels, moment: &[Event]) -> bool {
        let (modes, time) = (self.modes, moment[0].time);
        if modes.strict_order && levels.reached > 0 && moment.iter().any(|event| event.met == 0) {
            return false;
        }
        let mut once = modes.strict_once.then(|| Box::new(OneStepEach::new(*levels)));
        let mut steps_left = moment.iter().fold(0, |met, event| met | event.met);
        while steps_left != 0 {
            let step = steps_left.trailing_zeros() as usize;
            steps_left &= steps_left - 1;
            // A chain uses fewer rows than there are steps, so one of so many is free, and further rows add nothing.
            for row in (0..moment.len()).filter(|&row| moment[row].meets(step)).take(self.steps) {
                if modes.strict_deduplication && (1..levels.reached).contains(&step) {
                    return false;
                }
                if step > levels.reached {
                    if modes.strict_order && !modes.allow_reentry && levels.reached > 0 {
                        return false;
                    }
                    continue;
                }
                let start = match &mut once {
                    Some(once) => once.start_with(self, step, row, time),
                    None => self.start_before(levels, step, time),
                };
                if let Some(start) = start {
                    let start = levels.chain(step).map_or(start, |known| known.start.max(start));
                    levels.chains[step] = Chain { start, last: time };
                    levels.reached = levels.reached.max(step + 1);
                }
                if levels.reached == self.steps {
                    return false;
                }
            }
        }
        true
    }

    /// The start of the chain that `step` would take over at this time, if it can.
    #[inline]
    fn start_before(&self, levels: &Levels, step: usize, time: i64) -> Option<i64> {
        let Some(step_before) = step.checked_sub(1) else { return Some(time) };
        let chain = levels.chain(step_before)?;
        let is_in_time = time.abs_diff(chain.start) <= self.window;
        (is_in_time && (!self.modes.strict_increase || chain.last < time)).then_some(chain.start)
    }
}

/// One moment under `strict_once`, where each step of a chain needs a row of its own.
///
/// Rows of earlier moments are different rows anyway. So a chain is one from before this moment, and then a run of steps
/// that are matched to different rows of this one.
struct OneStepEach {
    before: Levels,
    /// The rows of the moment that meet each step so far.
    rows: [Vec<usize>; CONDITIONS_MAX],
}

impl OneStepEach {
    fn new(before: Levels) -> Self {
        Self { before, rows: Default::default() }
    }

    /// The latest start of a chain that has `row` for `step`.
    fn start_with(&mut self, funnel: &Funnel, step: usize, row: usize, time: i64) -> Option<i64> {
        self.rows[step].push(row);
        let mut start = funnel.start_before(&self.before, step, time);
        if funnel.modes.strict_increase {
            return start;
        }
        let mut served = Vec::new();
        for first in (0..step).rev() {
            if !self.find_row(first, &mut served, &mut vec![row]) {
                break;
            }
            start = start.max(funnel.start_before(&self.before, first, time));
        }
        start
    }

    /// Gives `step` a row that is not `barred`, moving other steps to other rows if it must. `served` has rows and their steps.
    fn find_row(&self, step: usize, served: &mut Vec<(usize, usize)>, barred: &mut Vec<usize>) -> bool {
        let is_free = |row: &&usize| !barred.contains(row) && served.iter().all(|(taken, _)| taken != *row);
        if let Some(&row) = self.rows[step].iter().find(is_free) {
            served.push((row, step));
            return true;
        }
        for at in 0..served.len() {
            let (row, other_step) = served[at];
            if self.rows[step].contains(&row) && !barred.contains(&row) {
                barred.push(row);
                if self.find_row(other_step, served, barred) {
                    served[at] = (row, step);
                    return true;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// The longest chain that goes on from `chain`, by trying every row for every step.
    fn longest(funnel: &Funnel, events: &[Event], chain: &mut Vec<usize>) -> usize {
        let mut best = chain.len();
        for (row, event) in events.iter().enumerate() {
            let fits = chain.first().zip(chain.last()).is_none_or(|(&first, &last)| {
                let gap_min = i64::from(funnel.modes.strict_increase);
                event.time - events[last].time >= gap_min && event.time - events[first].time <= funnel.window as i64
            });
            if fits && chain.len() < funnel.steps && event.meets(chain.len()) && !chain.contains(&row) {
                chain.push(row);
                best = best.max(longest(funnel, events, chain));
                chain.pop();
            }
        }
        best
    }

    #[test]
    fn with_one_step_for_each_row_the_longest_chain_is_found() {
        for seed in 0..20_000 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let modes = Modes { strict_once: true, strict_increase: rng.random_bool(0.2), ..Modes::default() };
            let funnel = Funnel { window: rng.random_range(0..3), steps: 5, modes };
            let mut events = Vec::from_iter(
                (0..rng.random_range(0..8))
                    .map(|_| Event { time: rng.random_range(0..3), met: rng.random_range(0..32) }),
            );
            events.sort_by_key(|event| event.time);
            assert_eq!(funnel.level(&events), longest(&funnel, &events, &mut Vec::new()), "seed {seed}");
        }
    }

    #[test]
    fn times_at_the_ends_of_their_range_do_not_wrap() {
        let events = [Event { time: i64::MIN, met: 1 }, Event { time: i64::MAX, met: 2 }];
        let level = |window| Funnel { window, steps: 2, modes: Modes::default() }.level(&events);
        assert_eq!((level(u64::MAX - 1), level(u64::MAX)), (1, 2));
    }
}
