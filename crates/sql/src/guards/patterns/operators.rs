//! Turns `LIKE`, `~` and their kin into functions with checkpoints, unless the pattern is a plain constant.
//!
//! That happens before the optimizer, which works out whatever has become constant. Plain patterns stay as operators, since
//! scans skip rows by those.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Like, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, binary_expr, lit,
};
use datafusion::optimizer::AnalyzerRule;
use ringscan_datafusion_fixes::replace_parts;

use super::columns::{Column, decoded, once_if_constant, texts};
use super::functions::have_matches;
use super::like::{self, PLAIN_BYTES_MAX};
use super::rows::Rows;
use crate::running::Tracked;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Syntax {
    Like,
    Regex,
}

/// A plan names its functions when it travels, so these are registered.
pub(in crate::guards) fn operator_functions() -> impl Iterator<Item = ScalarUDF> {
    let both = |syntax| [false, true].map(|ignores_case| Stoppable::new(syntax, ignores_case).into());
    [Syntax::Like, Syntax::Regex].into_iter().flat_map(both)
}

/// It runs after DataFusion's own rules, so the operands have the types that the operator needs.
#[derive(Debug)]
pub(in crate::guards) struct StoppableOperators;

impl AnalyzerRule for StoppableOperators {
    fn name(&self) -> &str {
        "stoppable_operators"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if Tracked::current().is_none() {
            return Ok(plan);
        }
        replace_parts(plan, |part| Operation::needing_guard(part).is_some(), |part, _| Ok(guard_operator(part)))
    }
}

pub(in crate::guards) fn guard_operator(expression: Expr) -> Transformed<Expr> {
    let Some(Operation { function, is_negated, text, pattern }) = Operation::needing_guard(&expression) else {
        return Transformed::no(expression);
    };
    let start = function.test_of_start(text, pattern);
    let mut call = ScalarUDF::from(function).call(vec![text.clone(), pattern.clone()]);
    if let Some(start) = start {
        call = start.and(call);
    }
    Transformed::yes(if is_negated { !call } else { call })
}

struct Operation<'a> {
    function: Stoppable,
    is_negated: bool,
    text: &'a Expr,
    pattern: &'a Expr,
}

impl<'a> Operation<'a> {
    fn needing_guard(expression: &'a Expr) -> Option<Self> {
        let ((syntax, ignores_case, is_negated), text, pattern) = match expression {
            // DataFusion refuses any other escape character.
            Expr::Like(like) if matches!(like.escape_char, None | Some('\\')) => {
                ((Syntax::Like, like.case_insensitive, like.negated), &like.expr, &like.pattern)
            }
            Expr::BinaryExpr(binary) => (meaning(binary.op)?, &binary.left, &binary.right),
            _ => return None,
        };
        let function = Stoppable::new(syntax, ignores_case);
        (!function.is_plain(pattern)).then_some(Self { function, is_negated, text, pattern })
    }
}

/// An operator's syntax, whether it ignores case, and whether it is negated.
fn meaning(operator: Operator) -> Option<(Syntax, bool, bool)> {
    Some(match operator {
        Operator::LikeMatch => (Syntax::Like, false, false),
        Operator::NotLikeMatch => (Syntax::Like, false, true),
        Operator::ILikeMatch => (Syntax::Like, true, false),
        Operator::NotILikeMatch => (Syntax::Like, true, true),
        Operator::RegexMatch => (Syntax::Regex, false, false),
        Operator::RegexNotMatch => (Syntax::Regex, false, true),
        Operator::RegexIMatch => (Syntax::Regex, true, false),
        Operator::RegexNotIMatch => (Syntax::Regex, true, true),
        _ => return None,
    })
}

/// Whether a regular expression is only a few words and anchors, such as `^(get|put)$`. DataFusion turns many of those into
/// `LIKE` or `=`.
fn is_plain_regex(pattern: &str) -> bool {
    if pattern.len() > PLAIN_BYTES_MAX || pattern.matches('(').count() > 1 {
        return false;
    }
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let is_plain = match character {
            '\\' => characters.next().is_some_and(regex_syntax::is_escapeable_character),
            other => !".*+?{[".contains(other),
        };
        if !is_plain {
            return false;
        }
    }
    true
}

/// A struct's field counts too.
fn is_column(text: &Expr) -> bool {
    match text {
        Expr::Cast(cast) => is_column(&cast.expr),
        Expr::ScalarFunction(call) if call.name() == "get_field" => call.args.first().is_some_and(is_column),
        other => matches!(other, Expr::Column(_)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Stoppable {
    syntax: Syntax,
    ignores_case: bool,
    signature: Signature,
}

impl Stoppable {
    fn new(syntax: Syntax, ignores_case: bool) -> Self {
        Self { syntax, ignores_case, signature: Signature::any(2, Volatility::Immutable) }
    }

    fn is_plain(&self, pattern: &Expr) -> bool {
        match pattern {
            Expr::Cast(cast) if cast.field.data_type().is_string() => self.is_plain(&cast.expr),
            Expr::Literal(value, _) => match (value.try_as_str().flatten(), self.syntax) {
                (Some(pattern), Syntax::Like) => like::is_plain(pattern, self.ignores_case),
                (Some(pattern), Syntax::Regex) => is_plain_regex(pattern),
                (None, _) => value.is_null(),
            },
            _ => false,
        }
    }

    /// `text LIKE 'start%'` for a pattern such as `start%__:__:__.___`. A scan can skip rows by that.
    fn test_of_start(&self, text: &Expr, pattern: &Expr) -> Option<Expr> {
        if self.syntax != Syntax::Like || self.ignores_case || !is_column(text) {
            return None;
        }
        let (value, its_type) = match pattern {
            Expr::Literal(value, _) => (value, value.data_type()),
            Expr::Cast(cast) => (cast.expr.as_literal()?, cast.field.data_type().clone()),
            _ => return None,
        };
        let start = ScalarValue::from(like::start_of(value.try_as_str()??)?).cast_to(&its_type).ok()?;
        Some(text.clone().like(lit(start)))
    }

    fn matches(&self, text: &ColumnarValue, pattern: &ColumnarValue, count: usize) -> Result<ArrayRef> {
        if self.syntax == Syntax::Like {
            return like::are_like(text, pattern, self.ignores_case, count);
        }
        let (text, pattern) = (decoded(text)?, decoded(pattern)?);
        let flags = Column::constant(if self.ignores_case { "i" } else { "" });
        let rows = Rows { count, texts: texts(&text)?, patterns: texts(&pattern)?, flags, wants_groups: false };
        Ok(Arc::new(have_matches(&rows)?))
    }
}

impl ScalarUDFImpl for Stoppable {
    fn name(&self) -> &str {
        match (self.syntax, self.ignores_case) {
            (Syntax::Like, false) => "stoppable_like",
            (Syntax::Like, true) => "stoppable_ilike",
            (Syntax::Regex, false) => "stoppable_regex",
            (Syntax::Regex, true) => "stoppable_iregex",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), DataType::Boolean, is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    /// A pattern such as `'%' || $1` turns out to be plain only once it has been worked out.
    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let [text, pattern] = take_function_args(self.name(), arguments)?;
        if !self.is_plain(&pattern) {
            return Ok(ExprSimplifyResult::Original(vec![text, pattern]));
        }
        Ok(ExprSimplifyResult::Simplified(match self.syntax {
            Syntax::Like => Expr::Like(Like::new(false, text.into(), pattern.into(), None, self.ignores_case)),
            Syntax::Regex if self.ignores_case => binary_expr(text, Operator::RegexIMatch, pattern),
            Syntax::Regex => binary_expr(text, Operator::RegexMatch, pattern),
        }))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [text, pattern] = take_function_args(self.name(), &call.args)?;
        if let (ColumnarValue::Array(texts), ColumnarValue::Scalar(_)) = (text, pattern)
            && let Some(dictionary) = texts.as_any_dictionary_opt().filter(|it| it.values().len() < texts.len())
        {
            let count = dictionary.values().len();
            let answers = self.matches(&ColumnarValue::Array(Arc::clone(dictionary.values())), pattern, count)?;
            return Ok(ColumnarValue::Array(take(&answers, dictionary.keys(), None)?));
        }
        once_if_constant(&call, |count| self.matches(text, pattern, count))
    }
}
