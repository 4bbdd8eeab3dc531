//! Reads the pattern of `sequence_match` and `sequence_count`.

use std::ops::RangeInclusive;

use datafusion::common::plan_datafusion_err;
use datafusion::error::{DataFusionError, Result};

use super::sequence::{Gap, Sequence, Step};

/// Each event is tried against each step.
const STEPS_MAX: usize = 256;
/// An error quotes so many characters from its place on.
const QUOTED_MAX: usize = 24;

enum Element {
    /// `(?N)` or `.`, as the conditions that it accepts.
    Event(u32),
    Star,
    TimeTest(RangeInclusive<u64>),
}

/// A time test's numbers are multiplied by `unit_ticks`.
pub(super) fn parse(pattern: &str, condition_count: usize, unit_ticks: u64) -> Result<Sequence> {
    let mut reader = Reader { pattern, rest: pattern.trim_start(), condition_count, unit_ticks };
    if reader.rest.is_empty() {
        return Err(plan_datafusion_err!("the pattern is empty; write one such as '(?1).*(?2)'"));
    }
    let (mut steps, mut gap, mut open_test) = (Vec::new(), Gap::None, None);
    let mut is_after_star = false;
    while !reader.rest.is_empty() {
        let place = reader.rest;
        let refuse = |reason: &str| Err(error_at(pattern, place, reason));
        let element = reader.element()?;
        match (&element, &gap) {
            (Element::Event(_), _) if steps.len() == STEPS_MAX => {
                return refuse(&format!("a pattern has at most {STEPS_MAX} events"));
            }
            (Element::Event(conditions), _) => {
                steps.push(Step { gap: std::mem::replace(&mut gap, Gap::None), conditions: *conditions });
                open_test = None;
            }
            (Element::Star, Gap::None) => gap = Gap::ANY,
            (Element::Star, Gap::Ticks(allowed)) if *allowed.end() == u64::MAX => {}
            (Element::Star, Gap::Ticks(_)) => return refuse(STAR_BESIDE_TEST),
            (Element::TimeTest(_), _) if steps.is_empty() => return refuse("a time test needs an event before it"),
            (Element::TimeTest(_), _) if is_after_star => return refuse(STAR_BESIDE_TEST),
            (Element::TimeTest(own), Gap::None) => (gap, open_test) = (Gap::Ticks(own.clone()), Some(place)),
            (Element::TimeTest(own), Gap::Ticks(other)) => {
                gap = Gap::Ticks(*own.start().max(other.start())..=*own.end().min(other.end()));
            }
        }
        is_after_star = matches!(element, Element::Star);
    }
    match open_test {
        Some(place) => Err(error_at(pattern, place, "a time test needs an event after it")),
        None => Ok(Sequence(steps)),
    }
}

const STAR_BESIDE_TEST: &str =
    "a time test cannot stand beside .*; it skips events by itself, so leave .* out, as in (?1)(?t<=5)(?2)";

/// `place` is an end of `pattern`.
fn error_at(pattern: &str, place: &str, reason: &str) -> DataFusionError {
    let position = pattern.chars().count() - place.chars().count() + 1;
    match place {
        "" => plan_datafusion_err!("at the end of the pattern, position {position}: {reason}"),
        _ => {
            let quoted = String::from_iter(place.chars().take(QUOTED_MAX));
            plan_datafusion_err!("at position {position} of the pattern, {quoted:?}: {reason}")
        }
    }
}

struct Reader<'a> {
    pattern: &'a str,
    /// What has not been read. It never starts with a space.
    rest: &'a str,
    condition_count: usize,
    unit_ticks: u64,
}

impl Reader<'_> {
    fn element(&mut self) -> Result<Element> {
        let element = if self.skip(".*") {
            return Ok(Element::Star);
        } else if self.skip(".") {
            return Ok(Element::Event(u32::MAX));
        } else if self.skip("(?t") {
            Element::TimeTest(self.time_test()?)
        } else if self.skip("(?") {
            Element::Event(1 << self.condition()?)
        } else {
            return Err(self.expected("(?N), . or .*, or a time test such as (?t<=5)"));
        };
        if self.skip(")") { Ok(element) } else { Err(self.expected("a closing parenthesis")) }
    }

    fn condition(&mut self) -> Result<usize> {
        let (place, count) = (self.rest, self.condition_count);
        match usize::try_from(self.number()?) {
            Ok(number) if (1..=count).contains(&number) => Ok(number - 1),
            _ => Err(error_at(self.pattern, place, &format!("the call has the conditions 1 to {count}"))),
        }
    }

    /// The distances in ticks that pass the test.
    fn time_test(&mut self) -> Result<RangeInclusive<u64>> {
        let Some(operator) = ["<=", "<", ">=", ">", "=="].into_iter().find(|operator| self.skip(operator)) else {
            return Err(self.expected("<, <=, >, >= or =="));
        };
        let ticks = i128::from(self.number()?) * i128::from(self.unit_ticks);
        let (least, most) = match operator {
            "<=" => (0, ticks),
            "<" => (0, ticks - 1),
            ">=" => (ticks, i128::MAX),
            ">" => (ticks + 1, i128::MAX),
            _ => (ticks, ticks),
        };
        Ok(match (u64::try_from(least), u64::try_from(most.min(u64::MAX.into()))) {
            (Ok(least), Ok(most)) => least..=most,
            // No distance passes.
            _ => RangeInclusive::new(1, 0),
        })
    }

    fn number(&mut self) -> Result<u64> {
        let digits = &self.rest[..self.rest.bytes().take_while(u8::is_ascii_digit).count()];
        let number = digits.parse().map_err(|_| self.expected("a whole number of up to 19 digits"))?;
        self.skip(digits);
        Ok(number)
    }

    fn skip(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest.trim_start();
        true
    }

    fn expected(&self, what: &str) -> DataFusionError {
        error_at(self.pattern, self.rest, &format!("expected {what}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_in_a_row_make_one_range() {
        let Sequence(steps) = parse(" (?2) (?t > 1)(?t<=5) .", 2, 1000).unwrap();
        let last = Step { gap: Gap::Ticks(1001..=5000), conditions: u32::MAX };
        assert_eq!(steps, [Step { gap: Gap::None, conditions: 2 }, last]);
    }

    #[test]
    fn a_bad_pattern_is_refused_at_its_place() {
        for (pattern, message) in [
            ("", "the pattern is empty"),
            ("(?1)é", "position 5 of the pattern, \"é\": expected (?N)"),
            ("(?1)(?3)", "position 7 of the pattern, \"3)\": the call has the conditions 1 to 2"),
            ("(?0)", "the conditions 1 to 2"),
            ("(?1", "at the end of the pattern, position 4: expected a closing"),
            ("(?1)(?t=5)(?2)", "position 8 of the pattern, \"=5)(?2)\": expected <"),
            ("(?1)(?t<1.5)(?2)", "position 10"),
            ("(?1)(?t<99999999999999999999)(?2)", "a whole number"),
            ("(?1).*(?t<=5)(?2)", "position 7 of the pattern, \"(?t<=5)(?2)\": a time test cannot stand beside .*"),
            ("(?1)(?t<=5).*(?2)", "position 12"),
            ("(?t<5)(?1)", "needs an event before it"),
            ("(?1)(?t<5)", "position 5 of the pattern, \"(?t<5)\": a time test needs an event after it"),
            (&".".repeat(257), "at most 256"),
        ] {
            let error = parse(pattern, 2, 1).unwrap_err().to_string();
            assert!(error.contains(message), "{pattern}: {error}");
        }
    }
}
