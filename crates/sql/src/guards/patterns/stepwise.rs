//! Finds a match by giving the library's lazy DFAs one byte at a time: forwards to its end, and then backwards to its start.

use datafusion::error::Result;
use parking_lot::Mutex;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, MatchKind, Span};
use regex_syntax::hir::Hir;

use super::limits::{invalid, too_large};
use super::meter::{Meter, checkpoint};
use super::simulation::Simulation;

/// The library's own limit is lower, but it makes no NFA for a list of words, and those may be a megabyte long.
const NFA_BYTES_MAX: usize = 128 << 20;

#[derive(Debug)]
pub(super) struct Stepwise {
    forwards: DFA,
    backwards: DFA,
    /// The steps to charge for a byte. It may lead to a state that the DFA has to work out first.
    weight: usize,
    /// What earlier searches have worked out. A thread takes one while it searches.
    spare: Mutex<Vec<Scratch>>,
}

#[derive(Debug)]
struct Scratch {
    forwards: Cache,
    backwards: Cache,
    simulation: Simulation,
}

pub(super) enum Outcome<T> {
    Match(T),
    NoMatch,
    /// A DFA cannot tell a word's boundary beside a character that is not ASCII.
    Unknown,
}

impl Stepwise {
    pub(super) fn new(tree: &Hir, weight: usize) -> Result<Self> {
        let build = |automaton: thompson::Config, kind: MatchKind| {
            checkpoint()?;
            let built = NFA::compiler().configure(automaton.nfa_size_limit(Some(NFA_BYTES_MAX))).build_from_hir(tree);
            let automaton = built.map_err(|error| error.size_limit().map_or_else(|| invalid(&error), too_large))?;
            let settings = DFA::config().match_kind(kind).unicode_word_boundary(true).skip_cache_capacity_check(true);
            DFA::builder().configure(settings).build_from_nfa(automaton).map_err(invalid)
        };
        Ok(Self {
            forwards: build(NFA::config(), MatchKind::LeftmostFirst)?,
            backwards: build(NFA::config().reverse(true).which_captures(WhichCaptures::None), MatchKind::All)?,
            weight,
            spare: Mutex::default(),
        })
    }

    /// Where the first match at or after `from` is.
    pub(super) fn find(&self, text: &str, from: usize, meter: &mut Meter) -> Result<Outcome<Span>> {
        self.with_scratch(|scratch| {
            let bytes = text.as_bytes();
            let input = Input::new(text).range(from..);
            let first = self.forwards.start_state_forward(&mut scratch.forwards, &input).ok();
            let places = (from..bytes.len() + 1).map(|at| (at, bytes.get(at).copied()));
            let end = match self.last_match(&self.forwards, &mut scratch.forwards, first, places, meter)? {
                Outcome::Match(end) => end,
                Outcome::NoMatch => return Ok(Outcome::NoMatch),
                Outcome::Unknown => return Ok(Outcome::Unknown),
            };

            let input = input.range(from..end).anchored(Anchored::Yes);
            let first = self.backwards.start_state_reverse(&mut scratch.backwards, &input).ok();
            let places = (from..end + 1).rev().map(|at| (at, bytes[..at].last().copied()));
            Ok(match self.last_match(&self.backwards, &mut scratch.backwards, first, places, meter)? {
                Outcome::Match(start) => Outcome::Match(Span { start, end }),
                Outcome::NoMatch | Outcome::Unknown => Outcome::Unknown,
            })
        })
    }

    /// Like [`find`](Self::find), but slower. It always knows, and finds groups too.
    pub(super) fn simulate(&self, text: &str, from: usize, found: &mut Captures, meter: &mut Meter) -> Result<()> {
        self.with_scratch(|scratch| scratch.simulation.search(text, from, found, meter))
    }

    /// `places` has each place with the byte that comes next, or none at the text's edge. A DFA tells of a match one byte late.
    fn last_match(
        &self,
        dfa: &DFA,
        cache: &mut Cache,
        first: Option<LazyStateID>,
        places: impl Iterator<Item = (usize, Option<u8>)>,
        meter: &mut Meter,
    ) -> Result<Outcome<usize>> {
        let Some(mut state) = first else { return Ok(Outcome::Unknown) };
        let mut last = Outcome::NoMatch;
        for (at, byte) in places {
            meter.spend(self.weight)?;
            let next = match byte {
                Some(byte) => dfa.next_state(cache, state, byte),
                None => dfa.next_eoi_state(cache, state),
            };
            match next {
                Ok(next) if !next.is_quit() => state = next,
                _ => return Ok(Outcome::Unknown),
            }
            if state.is_match() {
                last = Outcome::Match(at);
            } else if state.is_dead() {
                break;
            }
        }
        Ok(last)
    }

    fn with_scratch<T>(&self, search: impl FnOnce(&mut Scratch) -> T) -> T {
        let spare = self.spare.lock().pop();
        let mut scratch = spare.unwrap_or_else(|| Scratch {
            forwards: self.forwards.create_cache(),
            backwards: self.backwards.create_cache(),
            simulation: Simulation::new(self.forwards.get_nfa().clone()),
        });
        let outcome = search(&mut scratch);
        self.spare.lock().push(scratch);
        outcome
    }
}
