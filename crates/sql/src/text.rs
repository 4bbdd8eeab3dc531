//! Work on the text of SQL, by its tokens.

use std::collections::{BTreeSet, HashSet};

use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

/// Each can add a level to the syntax tree, which is walked by recursion. Lists of values add none.
const NESTING_TOKENS_MAX: usize = 10_000;

fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
    Ok(Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(ParserError::from)?)
}

/// Splits the text at tokens of one character. Tokens cannot be printed back, since some strings lose their escapes.
fn split<'a>(sql: &'a str, tokens: &[TokenWithSpan], is_cut: impl Fn(&Token) -> bool) -> Vec<&'a str> {
    let cuts: HashSet<_> = tokens.iter().filter(|it| is_cut(&it.token)).map(|it| it.span.start).collect();
    let mut at = Location::new(1, 1);
    let is_at_cut = |character| {
        let (line, column) = if character == '\n' { (at.line + 1, 1) } else { (at.line, at.column + 1) };
        cuts.contains(&std::mem::replace(&mut at, Location::new(line, column)))
    };
    sql.split(is_at_cut).collect()
}

/// The text of each statement of a script.
pub fn split_statements(script: &str) -> Result<Vec<String>> {
    let script = script.trim_start_matches('\u{feff}');
    let (tokens, is_end) = (tokens(script)?, |token: &Token| *token == Token::SemiColon);
    let statements = split(script, &tokens, is_end).into_iter().zip(tokens.split(|it| is_end(&it.token)));
    let statements = statements.filter(|(_, tokens)| tokens.iter().any(|it| !matches!(it.token, Token::Whitespace(_))));
    Ok(statements.map(|(text, _)| text.into()).collect())
}

/// A client's statement, with each `?` as `$1`, `$2` and so on.
pub fn from_client(sql: &str) -> Result<String> {
    let sql = sql.trim_start_matches('\u{feff}');
    let tokens = tokens(sql)?;
    let is_flat = |token: &Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|it| !is_flat(&it.token)).count() > NESTING_TOKENS_MAX {
        return plan_err!("the statement has more than {NESTING_TOKENS_MAX} words and operators");
    }
    Ok(number_marks(sql, &tokens))
}

/// The same, with no limit on its size.
pub fn with_numbered_marks(sql: &str) -> Result<String> {
    Ok(number_marks(sql, &tokens(sql)?))
}

/// The parameters that a script has, without their `$`.
pub fn parameter_names(sql: &str) -> Result<BTreeSet<String>> {
    let name = |token: TokenWithSpan| match token.token {
        Token::Placeholder(mark) => Some(mark.strip_prefix('$')?.to_owned()),
        _ => None,
    };
    Ok(tokens(sql)?.into_iter().filter_map(name).collect())
}

/// An Arrow type as people type it.
pub fn parse_type(data_type: &str) -> Result<DataType, String> {
    let plain = [
        "Boolean", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64", "Float32", "Float64",
        "Utf8", "Date32",
    ];
    let spelt = match data_type.trim().to_ascii_lowercase().as_str() {
        "string" | "str" => "Utf8",
        "bool" => "Boolean",
        "double" => "Float64",
        other => plain.into_iter().find(|known| known.eq_ignore_ascii_case(other)).unwrap_or(data_type),
    };
    let unknown =
        |_| format!("{data_type:?} is not an Arrow type; try Int64, Float64, Utf8, Decimal128(18, 2) or Timestamp(ms)");
    spelt.parse().map_err(unknown)
}

fn number_marks(sql: &str, tokens: &[TokenWithSpan]) -> String {
    let is_mark = |token: &Token| *token == Token::Question || matches!(token, Token::Placeholder(mark) if mark == "?");
    let pieces = split(sql, tokens, is_mark).into_iter().enumerate();
    pieces.map(|(at, piece)| if at == 0 { piece.into() } else { format!("${at}{piece}") }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_names_and_comments_stay_as_they_are() {
        let first = "SELECT E'é\\\\d\\';',\r\n'it''s; ?' AS \"a\"\"?\" /* ; */ -- ;?\n";
        assert_eq!(split_statements(&format!("{first}; ;SELECT 2;\n")).unwrap(), [first, "SELECT 2"]);
        assert_eq!(from_client(&format!("{first}, ?+?")).unwrap(), format!("{first}, $1+$2"));
    }
}
