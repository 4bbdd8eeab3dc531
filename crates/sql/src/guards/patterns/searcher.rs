//! Searches texts for one pattern. The library does each search that is sure to be short, and the others go step by step.

use std::sync::Arc;

use datafusion::error::Result;
use regex_automata::util::captures::Captures;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input, PatternID, Span};

use super::compiled::Pattern;
use super::direct::Scratch;
use super::meter::{Meter, UNCHECKED_STEPS_MAX};
use super::stepwise::Outcome;

/// Copying so many starts and ends of groups takes about one step.
const MARKS_PER_STEP: usize = 16;

pub(super) struct Searcher {
    pub(super) pattern: Arc<Pattern>,
    /// The last match, with its groups if they were asked for.
    pub(super) found: Captures,
    pub(super) meter: Meter,
    /// Taken from the pattern at the first direct search.
    scratch: Option<Scratch>,
}

impl Drop for Searcher {
    fn drop(&mut self) {
        if let Some(scratch) = self.scratch.take() {
            self.pattern.direct.give_back(scratch);
        }
    }
}

impl Searcher {
    pub(super) fn new(pattern: Arc<Pattern>, wants_groups: bool) -> Self {
        let groups = pattern.direct.groups().clone();
        let found = if wants_groups { Captures::all(groups) } else { Captures::matches(groups) };
        Self { pattern, found, meter: Meter::default(), scratch: None }
    }

    pub(super) fn is_match(&mut self, text: &str) -> Result<bool> {
        if self.may_go_unchecked(text.len())? {
            let direct = &self.pattern.direct;
            return Ok(direct.is_match(text, self.scratch.get_or_insert_with(|| direct.take_scratch())));
        }
        Ok(self.find(text, 0)?.is_some())
    }

    /// The match that follows `last`, or the first one. An empty match right at the end of the last does not count.
    pub(super) fn next_match(&mut self, text: &str, last: Option<Span>) -> Result<Option<Span>> {
        let Some(last) = last else { return self.find(text, 0) };
        match self.find(text, last.end)? {
            Some(next) if next.end > last.end => Ok(Some(next)),
            Some(_) if last.end < text.len() => self.find(text, text.ceil_char_boundary(last.end + 1)),
            _ => Ok(None),
        }
    }

    fn find(&mut self, text: &str, from: usize) -> Result<Option<Span>> {
        if self.may_go_unchecked(text.len() - from)? {
            return Ok(self.find_directly(&Input::new(text).range(from..)));
        }
        let start = match self.pattern.stepwise()?.find(text, from, &mut self.meter)? {
            Outcome::NoMatch => return Ok(None),
            // A DFA may find an empty match inside a character, which does not count.
            Outcome::Match(span) if text.is_char_boundary(span.start) => return self.find_groups(text, span),
            Outcome::Match(span) => span.start,
            Outcome::Unknown => from,
        };
        self.simulate(text, start)
    }

    fn find_directly(&mut self, input: &Input<'_>) -> Option<Span> {
        let direct = &self.pattern.direct;
        direct.find(input, &mut self.found, self.scratch.get_or_insert_with(|| direct.take_scratch()))
    }

    /// Sets `found` to a match whose place is known.
    fn find_groups(&mut self, text: &str, span: Span) -> Result<Option<Span>> {
        if let [start, end] = self.found.slots_mut() {
            (*start, *end) = (NonMaxUsize::new(span.start), NonMaxUsize::new(span.end));
            self.found.set_pattern(Some(PatternID::ZERO));
        } else if self.may_go_unchecked(span.len())? {
            self.find_directly(&Input::new(text).span(span).anchored(Anchored::Yes));
        } else {
            return self.simulate(text, span.start);
        }
        Ok(Some(span))
    }

    fn simulate(&mut self, text: &str, from: usize) -> Result<Option<Span>> {
        self.pattern.stepwise()?.simulate(text, from, &mut self.found, &mut self.meter)?;
        Ok(self.found.get_group(0))
    }

    /// Whether the library may search so many bytes. If so, its worst case is charged.
    fn may_go_unchecked(&mut self, bytes: usize) -> Result<bool> {
        let copying = 1 + self.found.slots().len() / MARKS_PER_STEP;
        let steps = (bytes + 1).saturating_mul(self.pattern.weight).saturating_mul(copying);
        if steps > UNCHECKED_STEPS_MAX || self.pattern.has_huge_table {
            return Ok(false);
        }
        self.meter.spend(steps)?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    const ATOMS: &str = r"a b ab é 日 \n . (?s:.) [ab] [^a] (?i:É) \s ^ $ (?m:^) (?m:$) \b \B (?-u:\b) \b{start} (?:)";
    const REPEATS: [&str; 8] = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0,2}"];

    fn random_pattern(random: &mut StdRng, depth: u32) -> String {
        if depth == 0 {
            return Vec::from_iter(ATOMS.split(' ')).choose(random).unwrap().to_string();
        }
        let (one, other) = (random_pattern(random, depth - 1), random_pattern(random, depth - 1));
        match random.random_range(0..6) {
            0 => one,
            1 => format!("({one})"),
            2 => format!("(?:{one}|{other})"),
            3 => format!("(?:{one}){}", REPEATS.choose(random).unwrap()),
            _ => format!("{one}{other}"),
        }
    }

    fn all_matches(searcher: &mut Searcher, text: &str) -> Vec<Vec<Option<Span>>> {
        let (mut matches, mut last) = (Vec::new(), None);
        while let Some(span) = searcher.next_match(text, last).unwrap() {
            matches.push(searcher.found.iter().collect());
            last = Some(span);
        }
        matches
    }

    fn assert_finds_what_the_library_finds(source: &str, pattern: Pattern, random: &mut StdRng) {
        let (pattern, library) = (Arc::new(pattern), regex_automata::meta::Regex::new(source).unwrap());
        for letters in [&["a", "b", " ", "\n"][..], &["a", "b", " ", "é", "É", "日"]].repeat(4) {
            let text: String = (0..random.random_range(0..14)).map(|_| *letters.choose(random).unwrap()).collect();
            let expected = Vec::from_iter(library.captures_iter(&text).map(|it| Vec::from_iter(it.iter())));
            let mut searcher = Searcher::new(Arc::clone(&pattern), true);
            assert_eq!(all_matches(&mut searcher, &text), expected, "{source} in {text:?}");

            let mut searcher = Searcher::new(Arc::clone(&pattern), false);
            let spans = Vec::from_iter(all_matches(&mut searcher, &text).iter().map(|groups| groups[0]));
            assert_eq!(spans, Vec::from_iter(expected.iter().map(|groups| groups[0])), "{source} in {text:?}");
            assert_eq!(searcher.is_match(&text).unwrap(), !expected.is_empty(), "{source} in {text:?}");
        }
    }

    #[test]
    fn a_search_step_by_step_finds_what_the_library_finds() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..1500 {
            let source = random_pattern(&mut random, 4);
            let mut pattern = Pattern::compile(&source).unwrap();
            // The library is then given no more than a few bytes, so one text meets every way of searching.
            pattern.weight = UNCHECKED_STEPS_MAX / random.random_range(1..4) + 1;
            assert_finds_what_the_library_finds(&source, pattern, &mut random);
        }
    }

    #[test]
    fn a_direct_search_finds_the_same_though_it_leaves_out_the_rest_of_a_line() {
        let mut random = StdRng::seed_from_u64(1);
        for (before, after) in [("^", ".*$"), ("", "")].repeat(300) {
            let source = format!("{before}{}{after}", random_pattern(&mut random, 3));
            let pattern = Pattern::compile(&source).unwrap();
            assert_finds_what_the_library_finds(&source, pattern, &mut random);
        }
    }
}
