//! A filter as callers write it: plain data that can be serialised.

use serde::{Deserialize, Serialize};

use super::options::Column;

/// `and` and `or` may be nested this deep. A chain of one of them counts once, however long it is.
pub(super) const DEPTH_MAX: usize = 32;

/// A condition on a row, for [`ScanOptions::with_filter`](crate::ScanOptions::with_filter).
///
/// It follows SQL: a comparison with a null is neither true nor false, and neither is its negation, so such a row passes
/// neither. Floats compare as in DataFusion: the two zeros are equal, and a NaN equals itself and lies beyond the infinity
/// of its own sign.
///
/// ```
/// use ringscan::{Engine, Predicate, ScanOptions};
///
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
/// let filter = Predicate::is_in("country", ["DE", "FR"]).and(!Predicate::less("bitrate_kbps", 2000));
/// let options = ScanOptions::new().with_columns(["session_id"]).with_filter(filter);
/// let mut rows = 0;
/// for batch in Engine::builder().build()?.scan(path, &options)? {
///     rows += batch?.num_rows();
/// }
/// assert!(0 < rows && rows < 1000);
/// # Ok::<(), ringscan::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct Predicate(pub(super) Node);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Node {
    Less(Column, Value),
    LessOrEqual(Column, Value),
    In(Column, Vec<Value>),
    Like(Column, String),
    IsNull(Column),
    Not(Box<Node>),
    /// The first number is how deep it is.
    And(usize, Vec<Node>),
    Or(usize, Vec<Node>),
    /// Stands for a predicate past [`DEPTH_MAX`], which could not even be dropped safely if it went on growing.
    TooDeep,
}

impl Predicate {
    /// `column = value`
    pub fn equal(column: impl Into<Column>, value: impl Into<Value>) -> Self {
        Self::is_in(column, [value])
    }

    /// `column <> value`
    pub fn not_equal(column: impl Into<Column>, value: impl Into<Value>) -> Self {
        !Self::equal(column, value)
    }

    /// `column < value`
    pub fn less(column: impl Into<Column>, value: impl Into<Value>) -> Self {
        Self(Node::Less(column.into(), value.into()))
    }

    /// `column <= value`
    pub fn less_or_equal(column: impl Into<Column>, value: impl Into<Value>) -> Self {
        Self(Node::LessOrEqual(column.into(), value.into()))
    }

    /// `column > value`
    pub fn greater(column: impl Into<Column>, value: impl Into<Value>) -> Self {
        !Self::less_or_equal(column, value)
    }

    /// `column >= value`
    pub fn greater_or_equal(column: impl Into<Column>, value: impl Into<Value>) -> Self {
        !Self::less(column, value)
    }

    /// `column BETWEEN least AND greatest`, which includes both.
    pub fn between(column: impl Into<Column>, least: impl Into<Value>, greatest: impl Into<Value>) -> Self {
        let column = column.into();
        Self::greater_or_equal(&column, least).and(Self::less_or_equal(column, greatest))
    }

    /// `column IN (values)`
    pub fn is_in(column: impl Into<Column>, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self(Node::In(column.into(), values.into_iter().map(Into::into).collect()))
    }

    /// `column LIKE pattern`, where `%` is any text, `_` is one character, and a backslash makes either stand for itself.
    pub fn like(column: impl Into<Column>, pattern: impl Into<String>) -> Self {
        Self(Node::Like(column.into(), pattern.into()))
    }

    /// `column IS NULL`
    pub fn is_null(column: impl Into<Column>) -> Self {
        Self(Node::IsNull(column.into()))
    }

    /// `self AND other`
    pub fn and(self, other: Self) -> Self {
        self.join(other, true)
    }

    /// `self OR other`
    pub fn or(self, other: Self) -> Self {
        self.join(other, false)
    }

    fn join(self, other: Self, is_and: bool) -> Self {
        let into_terms = |node: Node| match node {
            Node::And(depth, terms) if is_and => (depth, terms),
            Node::Or(depth, terms) if !is_and => (depth, terms),
            node => (node.depth().saturating_add(1), vec![node]),
        };
        let ((depth, mut terms), (other_depth, other_terms)) = (into_terms(self.0), into_terms(other.0));
        terms.extend(other_terms);
        Self(match depth.max(other_depth) {
            depth if depth > DEPTH_MAX => Node::TooDeep,
            depth if is_and => Node::And(depth, terms),
            depth => Node::Or(depth, terms),
        })
    }
}

impl std::ops::Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        Self(match self.0 {
            Node::Not(inner) => *inner,
            node => Node::Not(node.into()),
        })
    }
}

impl Node {
    fn depth(&self) -> usize {
        match self {
            Self::And(depth, _) | Self::Or(depth, _) => *depth,
            Self::Not(inner) => inner.depth(),
            _ => 0,
        }
    }
}

/// What a [`Predicate`] compares a column with. It is compared exactly, even if the column's type cannot hold it.
///
/// | Column | Values |
/// | --- | --- |
/// | Integers | Numbers |
/// | Floats | Floats, and integers that an `f64` holds exactly |
/// | Decimals | Numbers, or text such as `"19.99"` |
/// | Timestamps, dates and times | Text such as `"2026-01-05 06:00:00"`, in the column's time zone unless it names one; or an integer, in the column's own unit |
/// | Durations | An integer, in the column's own unit |
/// | Strings and bytes | Text or bytes |
/// | Booleans | Booleans |
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Value(pub(super) Literal);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Literal {
    Boolean(bool),
    Integer(i128),
    /// The bits of an `f64`.
    Float(u64),
    Text(String),
    Bytes(Vec<u8>),
}

macro_rules! value_from {
    ($($variant:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self(Literal::$variant(value.into()))
            }
        }
    )*)*};
}

value_from! {
    Boolean: bool;
    Integer: i8, i16, i32, i64, i128, u8, u16, u32, u64;
    Text: &str, &String, String;
    Bytes: &[u8], Vec<u8>;
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self(Literal::Float(value.to_bits()))
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Self {
        f64::from(value).into()
    }
}
