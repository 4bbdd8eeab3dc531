//! Goes through the rows of a call, each with a searcher for its pattern and flags.

use datafusion::error::Result;

use super::columns::Column;
use super::compiled::Pattern;
use super::meter::checkpoint;
use super::searcher::Searcher;

pub(super) struct Rows<'a> {
    pub(super) count: usize,
    pub(super) texts: Column<&'a str>,
    pub(super) patterns: Column<&'a str>,
    /// Letters such as `i`. The `g` of `regexp_replace` is passed over here.
    pub(super) flags: Column<&'a str>,
    pub(super) wants_groups: bool,
}

impl<'a> Rows<'a> {
    /// Gives `answer` each row's number, text and searcher. A row with a null text, pattern or flags gets a null.
    pub(super) fn answers<T>(
        &self,
        mut answer: impl FnMut(usize, &'a str, &mut Searcher) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let (mut answers, mut last) = (Vec::with_capacity(self.count), None::<(&str, &str, Searcher)>);
        for row in 0..self.count {
            let (Some(text), Some(pattern), Some(flags)) =
                (self.texts.at(row), self.patterns.at(row), self.flags.at(row))
            else {
                answers.push(None);
                continue;
            };
            let searcher = match &mut last {
                Some((its_pattern, its_flags, searcher))
                    if is_same(its_pattern, pattern) && is_same(its_flags, flags) =>
                {
                    searcher
                }
                other => &mut other.insert((pattern, flags, self.searcher(pattern, flags)?)).2,
            };
            answers.push(answer(row, text, searcher)?);
        }
        Ok(answers)
    }

    fn searcher(&self, pattern: &str, flags: &str) -> Result<Searcher> {
        // A new searcher has a new meter, so rows that each have their own pattern would pass no other checkpoint.
        checkpoint()?;
        let pattern = match flags.replace('g', "").as_str() {
            "" => Pattern::get(pattern)?,
            flags => Pattern::get(&format!("(?{flags}){pattern}"))?,
        };
        Ok(Searcher::new(pattern, self.wants_groups))
    }
}

/// A constant is not compared again for each row. That is slow if it is long, and on some processors if it is empty.
fn is_same(one: &str, other: &str) -> bool {
    std::ptr::eq(one, other) || one == other
}
