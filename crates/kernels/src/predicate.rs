//! What a filter asks of each row, as plain data. Columns are positions.

/// A condition in SQL's three-valued logic. A row passes if it is true, and not if it is false or null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Predicate {
    /// The same for every row.
    Constant(Option<bool>),
    /// A column's value, on the left, against a constant.
    Compare(usize, Comparison, Constant),
    /// Whether a column's value equals one of these.
    In(usize, Vec<Constant>),
    /// Whether a column's text matches a pattern of SQL's `LIKE`, whose escape character is the backslash.
    Like {
        /// A column of strings.
        column: usize,
        /// With `%` for any text, and `_` for one character.
        pattern: String,
        /// As `ILIKE` does.
        ignores_case: bool,
    },
    /// This is never null itself.
    IsNull(usize),
    /// False where the predicate is null.
    IsTrue(Box<Predicate>),
    /// Null where the predicate is.
    Not(Box<Predicate>),
    /// True if there are no terms.
    And(Vec<Predicate>),
    /// False if there are no terms.
    Or(Vec<Predicate>),
}

/// How a value has to stand to a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A value that is not null. It need not fit the type of the column that it is compared with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Constant {
    /// For integers, times and decimals, as the column stores them.
    Integer(i128),
    /// For the same columns: something between this integer and the next.
    Fraction(i128),
    /// For floats: the bits of an `f64`. The two zeros are equal. Otherwise they are in IEEE's total order.
    Float(u64),
    /// For strings and bytes, which compare byte by byte.
    Bytes(Vec<u8>),
    /// False is below true.
    Boolean(bool),
}

impl Constant {
    /// A float.
    pub fn float(value: f64) -> Self {
        Self::Float(value.to_bits())
    }
}

impl Predicate {
    /// The columns that it reads, each once, in order.
    pub fn columns(&self) -> Vec<usize> {
        let (mut columns, mut unseen) = (Vec::new(), vec![self]);
        while let Some(predicate) = unseen.pop() {
            match predicate {
                Self::Constant(_) => {}
                Self::Compare(column, ..) | Self::In(column, _) | Self::Like { column, .. } | Self::IsNull(column) => {
                    columns.push(*column);
                }
                Self::IsTrue(inner) | Self::Not(inner) => unseen.push(inner),
                Self::And(terms) | Self::Or(terms) => unseen.extend(terms),
            }
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

impl std::ops::Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Not(inner) => *inner,
            other => Self::Not(other.into()),
        }
    }
}
