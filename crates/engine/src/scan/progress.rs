//! Whether a prefetch is reading, is paused or has ended, for the caller that waits for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use ringscan_buffer_pool::sync::Mutex;

use crate::Result;

#[derive(Default)]
pub(crate) struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    /// Loads that have room, or are asking for it with nobody in line before them.
    reading_loads: usize,
    /// Loads that are waiting for prefetched chunks to be used.
    paused_loads: usize,
    outcome: Option<Result<()>>,
    waker: Option<Waker>,
}

impl State {
    fn loads(&mut self, are_paused: bool) -> &mut usize {
        if are_paused { &mut self.paused_loads } else { &mut self.reading_loads }
    }

    /// `None` while it is reading.
    fn rest(&self) -> Option<Result<()>> {
        let is_paused = self.paused_loads > 0 && self.reading_loads == 0;
        self.outcome.clone().or(is_paused.then_some(Ok(())))
    }
}

impl Progress {
    /// Whether it has ended or is paused.
    pub(super) fn is_at_rest(&self) -> bool {
        self.0.lock().rest().is_some()
    }

    pub(super) fn poll_rest(&self, context: &Context<'_>) -> Poll<Result<()>> {
        let mut state = self.0.lock();
        if let Some(outcome) = state.rest() {
            return Poll::Ready(outcome);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }

    /// Counts a load from now until the result is dropped. Room is given in turn, so a load that comes after a paused one is
    /// paused too.
    pub(super) fn begin_load(self: &Arc<Self>) -> LoadProgress {
        let mut is_paused = false;
        self.change(|state| {
            is_paused = state.paused_loads > 0;
            *state.loads(is_paused) += 1;
        });
        let state = Mutex::new(LoadState { is_paused: Some(is_paused), was_woken: false, waker: None });
        LoadProgress(Arc::new(Load { progress: Arc::clone(self), state }))
    }

    pub(super) fn end(&self, outcome: Result<()>) {
        self.change(|state| state.outcome = Some(outcome));
    }

    fn change(&self, apply: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        apply(&mut state);
        let waker = if state.rest().is_some() { state.waker.take() } else { None };
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// One load's part in its prefetch's progress.
pub(super) struct LoadProgress(Arc<Load>);

struct Load {
    progress: Arc<Progress>,
    state: Mutex<LoadState>,
}

struct LoadState {
    /// `None` once the load has ended.
    is_paused: Option<bool>,
    was_woken: bool,
    waker: Option<Waker>,
}

impl LoadProgress {
    /// Polls the load's request for room, and calls `pause` if it has to wait.
    ///
    /// The load counts as reading from the moment that it is woken. If it did so only once it ran again, the prefetch would
    /// seem to be at rest in between.
    pub(super) fn poll_room<T>(
        &self,
        room: Pin<&mut impl Future<Output = T>>,
        context: &Context<'_>,
        pause: impl Fn(),
    ) -> Poll<T> {
        {
            let mut state = self.0.state.lock();
            (state.was_woken, state.waker) = (false, Some(context.waker().clone()));
        }
        let polled = room.poll(&mut Context::from_waker(&Arc::clone(&self.0).into()));
        if polled.is_pending() {
            pause();
        }
        let mut state = self.0.state.lock();
        let is_paused = polled.is_pending() && !state.was_woken;
        self.0.count_as(&mut state, Some(is_paused));
        drop(state);
        if is_paused {
            // Another load may have ended since the first call, and not known that this one was about to pause.
            pause();
        }
        polled
    }

    /// Whether the prefetch will be paused once this load, which is reading, has ended.
    pub(super) fn is_last_before_pause(&self) -> bool {
        let state = self.0.progress.0.lock();
        state.paused_loads > 0 && state.reading_loads == 1
    }
}

impl Drop for LoadProgress {
    fn drop(&mut self) {
        self.0.count_as(&mut self.0.state.lock(), None);
    }
}

impl Load {
    fn count_as(&self, load: &mut LoadState, is_paused: Option<bool>) {
        let Some(was_paused) = load.is_paused else { return };
        load.is_paused = is_paused;
        self.progress.change(|state| {
            *state.loads(was_paused) -= 1;
            if let Some(is_paused) = is_paused {
                *state.loads(is_paused) += 1;
            }
        });
    }
}

impl Wake for Load {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.was_woken = true;
        self.count_as(&mut state, Some(false));
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
