//! Searches by the library alone, which are the quickest and cannot be stopped.

use datafusion::error::Result;
use parking_lot::Mutex;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::captures::{Captures, GroupInfo};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, Span};
use regex_syntax::hir::{Dot, Hir, HirKind, Look};

use super::limits::{invalid, too_large};
use super::meter::checkpoint;

/// The library looks in a pattern for words that a match must have. In a huge one that takes many seconds, unless it is
/// only a list of words.
const WORD_SEEKING_WEIGHT_MAX: usize = 20_000;

#[derive(Debug)]
pub(super) struct Direct {
    whole: Regex,
    /// For a pattern `^start.*$`, that of `^start`. Groups are much slower to find than the end of a line.
    start: Option<Regex>,
    /// What earlier searches have worked out. The library's own pool would take a lock for each row.
    spare: Mutex<Vec<Scratch>>,
}

/// One thread's, for many rows.
#[derive(Debug)]
pub(super) struct Scratch {
    whole: Box<Cache>,
    start: Option<Box<Cache>>,
}

impl Direct {
    pub(super) fn new(tree: &Hir, weight: usize) -> Result<Self> {
        let seeks_words = weight <= WORD_SEEKING_WEIGHT_MAX || tree.properties().is_alternation_literal();
        let build = |tree: &Hir| {
            checkpoint()?;
            let built = Regex::builder().configure(Regex::config().auto_prefilter(seeks_words)).build_from_hir(tree);
            built.map_err(|error| error.size_limit().map_or_else(|| invalid(&error), too_large))
        };
        let start = without_rest_of_line(tree).as_ref().map(build).transpose()?;
        Ok(Self { whole: build(tree)?, start, spare: Mutex::default() })
    }

    pub(super) fn groups(&self) -> &GroupInfo {
        self.whole.group_info()
    }

    pub(super) fn bytes(&self) -> usize {
        self.whole.memory_usage() + self.start.as_ref().map_or(0, Regex::memory_usage)
    }

    pub(super) fn take_scratch(&self) -> Scratch {
        let spare = self.spare.lock().pop();
        spare.unwrap_or_else(|| Scratch {
            whole: self.whole.create_cache().into(),
            start: self.start.as_ref().map(|start| start.create_cache().into()),
        })
    }

    pub(super) fn give_back(&self, scratch: Scratch) {
        self.spare.lock().push(scratch);
    }

    pub(super) fn is_match(&self, text: &str, scratch: &mut Scratch) -> bool {
        self.whole.search_half_with(&mut scratch.whole, &Input::new(text).earliest(true)).is_some()
    }

    /// Sets `found` to the first match.
    pub(super) fn find(&self, input: &Input<'_>, found: &mut Captures, scratch: &mut Scratch) -> Option<Span> {
        if let (Some(start), Some(cache)) = (&self.start, &mut scratch.start) {
            start.search_captures_with(cache, input, found);
            let rest = &input.haystack()[found.get_group(0)?.end..];
            if !rest.contains(&b'\n') {
                found.slots_mut()[1] = NonMaxUsize::new(input.haystack().len());
                return found.get_group(0);
            }
        }
        self.whole.search_captures_with(&mut scratch.whole, input, found);
        found.get_group(0)
    }
}

fn without_rest_of_line(tree: &Hir) -> Option<Hir> {
    let HirKind::Concat(parts) = tree.kind() else { return None };
    let [start @ .., rest, end] = parts.as_slice() else { return None };
    let HirKind::Repetition(rest) = rest.kind() else { return None };
    let is_rest_of_line = rest.min == 0 && rest.max.is_none() && *rest.sub == Hir::dot(Dot::AnyCharExceptLF);
    let is_anchored = start.first() == Some(&Hir::look(Look::Start)) && *end == Hir::look(Look::End);
    (is_rest_of_line && is_anchored).then(|| Hir::concat(start.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rest_of_an_anchored_line_is_left_out() {
        let shortened = |source| without_rest_of_line(&regex_syntax::parse(source).unwrap());
        assert_eq!(shortened("^(a)b.*$"), regex_syntax::parse("^(a)b").ok());
        for source in "^(a)|b.*$ ^(a)(?s:.*)$ ^(a).+$ ^(a).*(?m:$) (?m:^)(a).*$ ^(a)(.*)$".split(' ') {
            assert_eq!(shortened(source), None, "{source}");
        }
    }
}
