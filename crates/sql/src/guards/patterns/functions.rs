//! The functions that take a regular expression. Each gives what the registered function of its name gives.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, LargeStringArray, LargeStringBuilder, ListBuilder};
use arrow::compute::cast;
use datafusion::common::{ScalarValue, exec_err, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use regex::Regex;

use super::columns::{Column, decoded, numbers, once_if_constant, texts};
use super::rows::Rows;
use super::searcher::Searcher;

/// The library reads on to a replacement's end for each `${` that no `}` follows.
const OPEN_BRACES_MAX: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::guards) enum Search {
    /// `(text, pattern, flags)`
    Like,
    /// `(text, pattern, flags)`
    Match,
    /// `(text, pattern, group)`
    Extract,
    /// `(text, pattern, start, flags)`
    Count,
    /// `(text, pattern, start, nth, flags, group)`
    Position,
    /// `(text, pattern, replacement, flags)`
    Replace,
}

pub(in crate::guards) const SEARCHES: [(&str, Search); 6] = [
    ("regexp_like", Search::Like),
    ("regexp_match", Search::Match),
    ("regexp_extract", Search::Extract),
    ("regexp_count", Search::Count),
    ("regexp_instr", Search::Position),
    ("regexp_replace", Search::Replace),
];

impl Search {
    pub(in crate::guards) fn invoke(self, name: &str, call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.return_type().is_null() {
            return Ok(ColumnarValue::Scalar(ScalarValue::Null));
        }
        let arguments: Vec<_> = call.args.iter().map(decoded).collect::<Result<_>>()?;
        once_if_constant(call, |count| {
            let answers = self.answers(&self.rows(name, &arguments, count)?, &arguments)?;
            Ok(cast(&answers, call.return_type())?)
        })
    }

    fn rows<'a>(self, name: &str, arguments: &'a [ColumnarValue], count: usize) -> Result<Rows<'a>> {
        let [text, pattern, ..] = arguments else { return internal_err!("{name} was given no pattern") };
        let flags = match self {
            Self::Like | Self::Match => arguments.get(2),
            Self::Extract => None,
            Self::Count | Self::Replace => arguments.get(3),
            Self::Position => arguments.get(4),
        };
        let mut flags = flags.map_or(Ok(Column::constant("")), texts)?;
        if self != Self::Replace && flags.0.iter().flatten().any(|flags| flags.contains('g')) {
            return plan_err!("{name} does not support the global flag, g");
        }
        // These two take null flags for none.
        if matches!(self, Self::Like | Self::Match) {
            flags = Column(flags.0.into_iter().map(|flags| flags.or(Some(""))).collect());
        }
        let wants_groups = match self {
            Self::Like | Self::Count => false,
            Self::Match => true,
            Self::Extract => arguments.len() > 2,
            Self::Position => arguments.len() > 5,
            Self::Replace => replacements(arguments)?.0.iter().flatten().any(|text| text.contains(['\\', '$'])),
        };
        Ok(Rows { count, texts: texts(text)?, patterns: texts(pattern)?, flags, wants_groups })
    }

    fn answers(self, rows: &Rows<'_>, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        match self {
            Self::Like => Ok(Arc::new(have_matches(rows)?)),
            Self::Match => groups(rows),
            Self::Extract => extracts(rows, &numbers(arguments.get(2), 0)?),
            Self::Count => counts(rows, &numbers(arguments.get(2), 1)?),
            Self::Position => positions(rows, arguments),
            Self::Replace => replaced(rows, &replacements(arguments)?),
        }
    }
}

pub(super) fn have_matches(rows: &Rows<'_>) -> Result<BooleanArray> {
    Ok(rows.answers(|_, text, searcher| searcher.is_match(text).map(Some))?.into())
}

/// The groups that took part in the first match, or all of it if the pattern has none.
fn groups(rows: &Rows<'_>) -> Result<ArrayRef> {
    let lists = rows.answers(|_, text, searcher| {
        if searcher.next_match(text, None)?.is_none() {
            return Ok(None);
        }
        let first = usize::from(searcher.found.group_len() > 1);
        Ok(Some(Vec::from_iter(searcher.found.iter().skip(first).flatten().map(|span| Some(&text[span])))))
    })?;
    let mut builder = ListBuilder::new(LargeStringBuilder::new());
    builder.extend(lists);
    Ok(Arc::new(builder.finish()))
}

fn extracts(rows: &Rows<'_>, groups: &Column<i64>) -> Result<ArrayRef> {
    let extracts = rows.answers(|row, text, searcher| {
        let Some(asked) = groups.at(row) else { return Ok(None) };
        let last = searcher.pattern.direct.groups().all_group_len() - 1;
        let Some(group) = usize::try_from(asked).ok().filter(|&group| group <= last) else {
            let pattern = rows.patterns.at(row).unwrap_or_default();
            return exec_err!("regexp_extract: '{pattern}' has the groups 0 to {last}, and not {asked}");
        };
        let span = searcher.next_match(text, None)?.and_then(|_| searcher.found.get_group(group));
        Ok(Some(span.map_or("", |span| &text[span])))
    })?;
    Ok(Arc::new(LargeStringArray::from(extracts)))
}

fn counts(rows: &Rows<'_>, starts: &Column<i64>) -> Result<ArrayRef> {
    let counts = rows.answers(|row, text, searcher| {
        let Some(start) = starts.at(row) else { return Ok(None) };
        let Some(rest) = from_character(text, start)? else { return Ok(Some(0)) };
        let (mut count, mut last) = (0, None);
        while let Some(span) = searcher.next_match(rest, last)? {
            (count, last) = (count + 1, Some(span));
        }
        Ok(Some(count))
    })?;
    Ok(Arc::new(Int64Array::from(counts)))
}

/// The character at which a match or a group starts, counted from 1, or 0 if there is none.
fn positions(rows: &Rows<'_>, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
    let (starts, nths) = (numbers(arguments.get(2), 1)?, numbers(arguments.get(3), 1)?);
    let groups = numbers(arguments.get(5), 0)?;
    let positions = rows.answers(|row, text, searcher| {
        let (Some(start), Some(nth), Some(group)) = (starts.at(row), nths.at(row), groups.at(row)) else {
            return Ok(None);
        };
        if nth < 1 {
            return exec_err!("regexp_instr counts matches from 1, and was asked for number {nth}");
        }
        let Some(rest) = from_character(text, start)? else { return Ok(Some(0)) };
        // DataFusion looks for a group in the first match, whichever was asked for.
        let (nth, group) = if group > 0 { (1, group as usize) } else { (nth, 0) };
        let mut last = None;
        for _ in 0..nth {
            last = searcher.next_match(rest, last)?;
            if last.is_none() {
                return Ok(Some(0));
            }
        }
        Ok(Some(searcher.found.get_group(group).map_or(0, |span| start + rest[..span.start].chars().count() as i64)))
    })?;
    Ok(Arc::new(Int64Array::from(positions)))
}

/// The text from a character on, counted from 1. It is empty just after the last one, and `None` if `start` is further on.
fn from_character(text: &str, start: i64) -> Result<Option<&str>> {
    if start < 1 {
        return exec_err!("a search starts at character 1 or later, and not at {start}");
    }
    let mut characters = text.chars();
    let is_long_enough = start == 1 || characters.nth(start as usize - 2).is_some();
    Ok(is_long_enough.then_some(characters.as_str()))
}

fn replacements(arguments: &[ColumnarValue]) -> Result<Column<&str>> {
    arguments.get(2).map_or(Ok(Column::constant("")), texts)
}

fn replaced(rows: &Rows<'_>, replacements: &Column<&str>) -> Result<ArrayRef> {
    let templates: Vec<_> = replacements.0.iter().map(|text| text.map(template).transpose()).collect::<Result<_>>()?;
    let templates = Column(templates.iter().map(Option::as_deref).collect());
    let texts = rows.answers(|row, text, searcher| {
        let replaces_all = rows.flags.at(row).is_some_and(|flags| flags.contains('g'));
        templates.at(row).map(|template| replace(text, template, replaces_all, searcher)).transpose()
    })?;
    Ok(Arc::new(LargeStringArray::from_iter(texts)))
}

/// Spells the groups `\1` and `\\1` as `${1}`, which the library fills in.
fn template(replacement: &str) -> Result<Cow<'_, str>> {
    static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\\\?(\d+)").expect("the pattern is valid"));
    let template = GROUP.replace_all(replacement, |group: &regex::Captures<'_>| format!("${{{}}}", &group[1]));
    let open_braces = template.rsplit('}').next().map_or(0, |tail| tail.matches("${").count());
    if open_braces > OPEN_BRACES_MAX {
        return exec_err!("the replacement has {open_braces} of ${{ with no }}, and may have {OPEN_BRACES_MAX}");
    }
    Ok(template)
}

fn replace<'a>(text: &'a str, template: &str, replaces_all: bool, searcher: &mut Searcher) -> Result<Cow<'a, str>> {
    let (mut result, mut copied, mut last) = (String::new(), 0, None);
    while let Some(span) = searcher.next_match(text, last)? {
        searcher.meter.spend(template.len())?;
        result.push_str(&text[copied..span.start]);
        searcher.found.interpolate_string_into(text, template, &mut result);
        (copied, last) = (span.end, Some(span));
        if !replaces_all {
            break;
        }
    }
    Ok(if last.is_some() { Cow::Owned(result + &text[copied..]) } else { Cow::Borrowed(text) })
}
