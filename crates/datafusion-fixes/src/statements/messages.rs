//! Says in one line what to write, where DataFusion would print its own data structures.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

pub(super) const NO_ASOF_JOIN: &str = "ASOF JOIN is not supported; use JOIN ... ON b.time <= a.time, and pick the latest row \
                                       with arg_max(b.value, b.time) and GROUP BY";

/// The parser knows only one vendor's `ASOF JOIN`, and stumbles over the others'.
pub fn explain_syntax_error(sql: &str, error: DataFusionError) -> DataFusionError {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    let keywords = Vec::from_iter(tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(word.keyword),
        Token::Whitespace(_) => None,
        _ => Some(Keyword::NoKeyword),
    }));
    let is_asof = |pair: &[Keyword]| {
        matches!(pair, [Keyword::ASOF, Keyword::JOIN | Keyword::LEFT | Keyword::RIGHT | Keyword::FULL | Keyword::INNER])
    };
    if keywords.windows(2).any(is_asof) { DataFusionError::NotImplemented(NO_ASOF_JOIN.into()) } else { error }
}

/// Rewords an error from planning or running a statement, if it is one of those that tell a user nothing.
pub fn in_plain_words(error: DataFusionError) -> DataFusionError {
    let message = error.find_root().message();
    if let Some(dump) = message.strip_prefix("Physical plan does not support logical expression ") {
        return DataFusionError::NotImplemented(misplaced(first_word(dump)));
    }
    if let Some(reason) = bad_arguments(&message) {
        return DataFusionError::Plan(reason);
    }
    match error.find_root() {
        DataFusionError::NotImplemented(_) | DataFusionError::Plan(_)
            if message.contains("Span(Location(") || message.starts_with("Unsupported ast node") =>
        {
            // A dump starts with the name of the construct, and then a bracket.
            let before = message.split(['{', '(']).next().unwrap_or_default();
            let construct = before.split_whitespace().last().unwrap_or_default();
            DataFusionError::NotImplemented(format!(
                "this kind of SQL ({construct}) is not supported; write the query without it"
            ))
        }
        _ if message.contains("to Timestamp(ns") && message.ends_with("exceeds the representable i64 range") => {
            DataFusionError::Execution(format!(
                "{message}; nanoseconds reach only from 1677 to 2262, so cast each time there, now() too, to TIMESTAMP(6)"
            ))
        }
        _ => error,
    }
}

/// A function's own reason for refusing its arguments, which DataFusion buries in three lines of its own.
fn bad_arguments(message: &str) -> Option<String> {
    let (function, rest) = message.split_once("' user-defined coercion failed with: Error during planning: ")?;
    let (reason, _) = rest.split_once(". No function matches")?;
    Some(format!("{}: {reason}", function.rsplit('\'').next()?))
}

fn first_word(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default()
}

fn misplaced(construct: &str) -> String {
    match construct {
        "InSubquery" | "Exists" | "SetComparison" => {
            "IN (subquery), EXISTS, ANY and ALL work only in WHERE and HAVING; here, LEFT JOIN the subquery's DISTINCT keys, \
             and test its key with IS NOT NULL"
                .into()
        }
        "ScalarSubquery" | "OuterReferenceColumn" => {
            "this subquery cannot use the outer query's columns there; group it by those keys, and LEFT JOIN it".into()
        }
        "AggregateFunction" | "WindowFunction" => {
            "an aggregate or a window function cannot stand there; compute it in a subquery, and use its column".into()
        }
        other => format!("this kind of expression ({other}) cannot stand there; compute it in a subquery"),
    }
}
