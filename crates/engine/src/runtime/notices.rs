//! Warnings about a table's files. Each query would find the same things again, so each is given once.

use foldhash::HashSet;
use ringscan_buffer_pool::sync::Mutex;

const REMEMBERED_MAX: usize = 1024;

#[derive(Default)]
pub(crate) struct Notices(Mutex<State>);

#[derive(Default)]
struct State {
    topics: HashSet<String>,
    untaken: Vec<String>,
}

impl Notices {
    /// Logs `message`, unless there has been one on this topic.
    pub(crate) fn warn(&self, topic: String, message: String) {
        let mut state = self.0.lock();
        if state.topics.len() >= REMEMBERED_MAX {
            *state = State::default();
        }
        if state.topics.insert(topic) {
            state.untaken.push(message.clone());
            drop(state);
            tracing::warn!(target: "ringscan::files", "{message}");
        }
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().untaken)
    }
}
