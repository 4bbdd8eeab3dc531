//! `LIKE` and `ILIKE`. Arrow gets the patterns that it is always quick with, and the others become regular expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, LargeStringArray};
use arrow::compute::kernels::comparison::{ilike, like};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply_cmp;

use super::columns::{Column, decoded, texts};
use super::functions::have_matches;
use super::meter::checkpoint;
use super::rows::Rows;

pub(super) const PLAIN_BYTES_MAX: usize = 256;
/// Each `_` after a `%` may double the states of the pattern's DFA.
const PLAIN_UNDERSCORES_MAX: usize = 6;

/// Whether arrow takes about as long as reading the text, whatever is in it.
pub(super) fn is_plain(pattern: &str, ignores_case: bool) -> bool {
    let inner = pattern.strip_prefix('%').unwrap_or(pattern);
    let inner = inner.strip_suffix('%').unwrap_or(inner);
    if !ignores_case && !inner.contains(['%', '_', '\\']) {
        return true;
    }
    let floating = pattern.split_once('%').map_or("", |(_, rest)| rest);
    pattern.len() <= PLAIN_BYTES_MAX && floating.matches('_').count() <= PLAIN_UNDERSCORES_MAX
}

/// A plain pattern for the literal start of this one, if it has such a start.
pub(super) fn start_of(pattern: &str) -> Option<String> {
    let start = pattern.split(['%', '_', '\\']).next().filter(|start| !start.is_empty())?;
    Some(format!("{start}%"))
}

pub(super) fn are_like(
    text: &ColumnarValue,
    pattern: &ColumnarValue,
    ignores_case: bool,
    count: usize,
) -> Result<ArrayRef> {
    let decoded_pattern = decoded(pattern)?;
    let patterns = texts(&decoded_pattern)?;
    if patterns.0.iter().flatten().all(|pattern| is_plain(pattern, ignores_case)) {
        let operator = if ignores_case { Operator::ILikeMatch } else { Operator::LikeMatch };
        return apply_cmp(operator, text, pattern)?.into_array(count);
    }

    let decoded_text = decoded(text)?;
    let is_hard = |pattern: &&str| !is_plain(pattern, ignores_case);
    let sources = Vec::from_iter(patterns.0.iter().map(|pattern| pattern.filter(is_hard).map(as_regex)));
    let rows = Rows {
        count,
        texts: texts(&decoded_text)?,
        patterns: Column(sources.iter().map(Option::as_deref).collect()),
        flags: Column::constant(if ignores_case { "si" } else { "s" }),
        wants_groups: false,
    };
    let answers = have_matches(&rows)?;
    // The rows with plain patterns have no answer yet.
    let answers =
        answers.iter().enumerate().map(|(row, answer)| match (answer, rows.texts.at(row), patterns.at(row)) {
            (None, Some(text), Some(pattern)) => is_like(text, pattern, ignores_case).map(Some),
            _ => Ok(answer),
        });
    Ok(Arc::new(answers.collect::<Result<BooleanArray>>()?))
}

fn is_like(text: &str, pattern: &str, ignores_case: bool) -> Result<bool> {
    checkpoint()?;
    let (text, pattern) = (LargeStringArray::new_scalar(text), LargeStringArray::new_scalar(pattern));
    let answers = if ignores_case { ilike(&text, &pattern)? } else { like(&text, &pattern)? };
    Ok(answers.value(0))
}

/// A backslash makes the next character literal. At the end it is itself.
fn as_regex(pattern: &str) -> String {
    let (mut source, mut characters) = (String::from("^"), pattern.chars());
    while let Some(character) = characters.next() {
        let literal = match character {
            '%' => {
                source.push_str(".*");
                continue;
            }
            '_' => {
                source.push('.');
                continue;
            }
            '\\' => characters.next().unwrap_or('\\'),
            other => other,
        };
        regex_syntax::escape_into(literal.encode_utf8(&mut [0; 4]), &mut source);
    }
    // With no `^.*` in front the search can skip to where a match may start, and with no `.*` behind it can end there.
    let source = source.strip_prefix("^.*").unwrap_or(&source);
    source.strip_suffix(".*").map_or_else(|| format!("{source}$"), String::from)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, AsArray, StringArray};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn hard_patterns_among_plain_ones_match_what_arrow_matches() {
        let mut random = StdRng::seed_from_u64(1);
        let mut column = |parts: &[&str], parts_max: usize| {
            let mut value = || {
                let value =
                    (0..random.random_range(0..parts_max)).map(|_| *parts.choose(&mut random).unwrap()).collect();
                Some::<String>(value).filter(|_| random.random_ratio(19, 20))
            };
            StringArray::from_iter((0..1500).map(|_| value()))
        };
        let texts = column(&["a", "É", "\n", ".", "*", "%", "\\"], 16);
        let patterns = column(&["%", "%", "%_______", "%_______", "_", "a", "é", ".", "*", "\\"], 5);
        let [text, pattern] = [&texts, &patterns].map(|column| ColumnarValue::Array(Arc::new(column.clone())));
        for (ignores_case, expected) in [(false, like(&texts, &patterns)), (true, ilike(&texts, &patterns))] {
            let answers = are_like(&text, &pattern, ignores_case, texts.len()).unwrap();
            assert_eq!(answers.as_boolean(), &expected.unwrap());
        }
    }
}
