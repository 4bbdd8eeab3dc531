//! A thread that runs actions at set times: it ends scans at their deadlines, even ones that nobody is polling,
//! reclaims stale read-ahead, and keeps gauges current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use ringscan_buffer_pool::sync::{Condvar, Mutex};

type Action = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    alarms: BTreeMap<(Instant, u64), Action>,
    next_id: u64,
    started: bool,
    stop: bool,
}

/// Its thread starts with the first alarm.
#[derive(Default)]
pub(crate) struct Timer(Arc<Shared>);

/// Dropping this cancels the action.
pub(crate) struct Alarm(Arc<Shared>, (Instant, u64));

impl Timer {
    pub(crate) fn at(&self, time: Instant, action: impl FnOnce() + Send + 'static) -> io::Result<Alarm> {
        let mut state = self.0.state.lock();
        if !state.started {
            let shared = Arc::clone(&self.0);
            thread::Builder::new().name("ringscan-timer".into()).spawn(move || run(&shared))?;
            state.started = true;
        }
        state.next_id += 1;
        let key = (time, state.next_id);
        state.alarms.insert(key, Box::new(action));
        self.0.changed.notify_one();
        Ok(Alarm(Arc::clone(&self.0), key))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.state.lock().stop = true;
        self.0.changed.notify_one();
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _action = self.0.state.lock().alarms.remove(&self.1);
    }
}

fn run(shared: &Shared) {
    loop {
        let mut state = shared.state.lock();
        match state.alarms.keys().next().map(|(time, _)| time.saturating_duration_since(Instant::now())) {
            _ if state.stop => return,
            None => state = shared.changed.wait(state),
            Some(left) if !left.is_zero() => state = shared.changed.wait_for(state, left),
            Some(_) => {
                let due = state.alarms.pop_first();
                drop(state);
                if let Some((_, action)) = due {
                    action();
                }
            }
        }
    }
}
