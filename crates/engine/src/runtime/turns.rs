//! Whose task a worker runs next. Groups get the workers' time by their weights, and a group's tasks keep their order.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

/// The group that a task works for. The default is for work that belongs to none.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Share {
    pub(super) group: Option<u64>,
    pub(super) weight: u32,
}

struct Line<T> {
    tasks: VecDeque<(Share, T)>,
    /// The nanoseconds that the group's tasks have run, over its weight.
    spent: u64,
}

pub(super) struct Turns<T> {
    lines: HashMap<Option<u64>, Line<T>>,
    /// What the group of the last task had spent. A group that was idle starts from here, so it cannot save time up.
    spent_floor: u64,
}

impl<T> Turns<T> {
    pub(super) fn new() -> Self {
        Self { lines: HashMap::default(), spent_floor: 0 }
    }

    pub(super) fn push(&mut self, share: Share, task: T) {
        let line = self.lines.entry(share.group).or_insert_with(|| Line { tasks: VecDeque::new(), spent: 0 });
        if line.tasks.is_empty() {
            line.spent = line.spent.max(self.spent_floor);
        }
        line.tasks.push_back((share, task));
    }

    pub(super) fn pop(&mut self) -> Option<(Share, T)> {
        let floor = self.spent_floor;
        self.lines.retain(|_, line| !line.tasks.is_empty() || line.spent >= floor);
        let line = self.lines.values_mut().filter(|line| !line.tasks.is_empty()).min_by_key(|line| line.spent)?;
        self.spent_floor = floor.max(line.spent);
        line.tasks.pop_front()
    }

    /// Notes how long a task has run.
    pub(super) fn charge(&mut self, share: Share, time: Duration) {
        if let Some(line) = self.lines.get_mut(&share.group) {
            line.spent += time.as_nanos() as u64 / u64::from(share.weight.max(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs some tasks, each of which is its own length in milliseconds, and returns how many each group had.
    fn run(turns: &mut Turns<u64>, count: usize) -> [usize; 2] {
        let mut counts = [0; 2];
        for _ in 0..count {
            let (share, millis) = turns.pop().unwrap();
            turns.charge(share, Duration::from_millis(millis));
            counts[share.group.unwrap() as usize] += 1;
        }
        counts
    }

    fn fill(turns: &mut Turns<u64>, group: u64, weight: u32, millis: u64) {
        (0..1000).for_each(|_| turns.push(Share { group: Some(group), weight }, millis));
    }

    #[test]
    fn groups_get_time_by_weight_and_cannot_save_it_up() {
        let mut turns = Turns::new();
        fill(&mut turns, 0, 1, 2);
        assert_eq!(run(&mut turns, 500), [500, 0]);
        fill(&mut turns, 1, 3, 1);
        let [first, second] = run(&mut turns, 700);
        assert!((98..=101).contains(&first), "{first} and {second}");
    }
}
