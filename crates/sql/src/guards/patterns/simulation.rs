//! Finds a match and its groups by following every way through the library's NFA at once, one byte at a time.

use std::rc::Rc;

use datafusion::error::Result;
use regex_automata::PatternID;
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::captures::Captures;
use regex_automata::util::primitives::{NonMaxUsize, StateID};

use super::meter::Meter;

/// The start and the end of each group, as far as a way has passed them. Ways share these until they differ.
type Marks = Rc<[Option<NonMaxUsize>]>;

#[derive(Debug)]
pub(super) struct Simulation {
    automaton: NFA,
    /// The round in which each state was last reached. Only the first way to reach it in a round goes on.
    reached_in: Vec<u64>,
    round: u64,
}

impl Simulation {
    pub(super) fn new(automaton: NFA) -> Self {
        Self { reached_in: vec![0; automaton.states().len()], automaton, round: 0 }
    }

    /// Sets `found` to the first match at or after `from`. Of those that start there, it is the one that the pattern prefers.
    pub(super) fn search(&mut self, text: &str, from: usize, found: &mut Captures, meter: &mut Meter) -> Result<()> {
        let no_marks: Marks = vec![None; found.slots().len()].into();
        found.set_pattern(None);
        // The ways that have taken the last byte, the most preferred first, and a stack of those still to follow.
        let (mut ways, mut pending) = (Vec::new(), Vec::new());
        for at in from..=text.len() {
            if !found.is_match() && text.is_char_boundary(at) {
                ways.push((self.automaton.start_anchored(), Rc::clone(&no_marks)));
            }
            if found.is_match() && ways.is_empty() {
                break;
            }
            pending.extend(ways.drain(..).rev());
            if let Some(marks) = self.take_byte(text.as_bytes(), at, &mut pending, &mut ways, meter)? {
                found.set_pattern(Some(PatternID::ZERO));
                found.slots_mut().copy_from_slice(&marks);
            }
        }
        Ok(())
    }

    /// Empties `pending`, and puts the ways that take the byte at `at` in `ways`. Returns the marks of a match that ends before it.
    fn take_byte(
        &mut self,
        text: &[u8],
        at: usize,
        pending: &mut Vec<(StateID, Marks)>,
        ways: &mut Vec<(StateID, Marks)>,
        meter: &mut Meter,
    ) -> Result<Option<Marks>> {
        self.round += 1;
        while let Some((state, mut marks)) = pending.pop() {
            meter.spend(1)?;
            if std::mem::replace(&mut self.reached_in[state], self.round) == self.round {
                continue;
            }
            match self.automaton.state(state) {
                State::ByteRange { trans } if trans.matches(text, at) => ways.push((trans.next, marks)),
                State::Sparse(ranges) if let Some(next) = ranges.matches(text, at) => ways.push((next, marks)),
                State::Dense(table) if let Some(next) = table.matches(text, at) => ways.push((next, marks)),
                State::Look { look, next } if self.automaton.look_matcher().matches(*look, text, at) => {
                    pending.push((*next, marks));
                }
                State::Union { alternates } => {
                    pending.extend(alternates.iter().rev().map(|&next| (next, Rc::clone(&marks))));
                }
                State::BinaryUnion { alt1, alt2 } => pending.extend([(*alt2, Rc::clone(&marks)), (*alt1, marks)]),
                State::Capture { next, slot, .. } => {
                    if slot.as_usize() < marks.len() {
                        meter.spend(marks.len())?;
                        Rc::make_mut(&mut marks)[slot.as_usize()] = NonMaxUsize::new(at);
                    }
                    pending.push((*next, marks));
                }
                State::Match { .. } => {
                    // The pattern prefers this match to whatever the remaining ways would find.
                    pending.clear();
                    return Ok(Some(marks));
                }
                State::ByteRange { .. } | State::Sparse(_) | State::Dense(_) | State::Look { .. } | State::Fail => {}
            }
        }
        Ok(None)
    }
}
