//! Which rows pass a predicate.
//!
//! A filter only ever asks where something is true. `compile` pushes each `NOT` down to the terms, so one mask is enough
//! for three-valued logic: a null row passes neither a term nor its negation.

mod check;
mod compile;
mod zones;

use arrow_buffer::{BooleanBuffer, MutableBuffer, bit_util};
use arrow_schema::DataType;

use self::check::Check;
pub use self::zones::{Bounds, Verdict};
use crate::column::{Coded, Shape, Values};
use crate::error::Result;
use crate::memo::Memo;
use crate::predicate::Predicate;
use crate::step::Step;
use crate::vector::{self, append_set_rows, mask_of};

/// The parts of an `AND` or an `OR` are put in order again after so many steps.
const STEPS_PER_SORT: u32 = 8;
/// What it costs to pick a row out and put its answer back, in the units of [`Check::cost`].
const PICKING_COST: usize = 12;

/// A predicate that is ready for columns of certain types. It learns as it goes, so each thread has a clone.
#[derive(Debug, Clone)]
pub struct Filter(Node);

#[derive(Debug, Clone)]
enum Node {
    Constant(bool),
    Term(Term),
    IsNull {
        column: usize,
        is_negated: bool,
    },
    /// The rows that do not pass the node.
    Others(Box<Node>),
    /// An `AND` if `needs_all` is set, and else an `OR`.
    Junction {
        needs_all: bool,
        parts: Vec<Part>,
        steps: u32,
    },
}

/// The rows that are not null, and pass a check or, if it is negated, fail it.
#[derive(Debug)]
struct Term {
    column: usize,
    check: Check,
    is_negated: bool,
    /// Whether each value of a dictionary passes the check.
    memo: Memo<Vec<bool>>,
    /// Whether the last rows were codes, which cost the same whatever the check.
    was_coded: bool,
}

#[derive(Debug, Clone)]
struct Part {
    node: Node,
    /// The open rows that it was asked about, and those of them that it settled. Older steps count for less.
    asked_rows: usize,
    settled_rows: usize,
}

impl Filter {
    /// Fails if the predicate does something with a column that the kernels do not do with its type.
    pub fn new(predicate: &Predicate, types: &[DataType]) -> Result<Self> {
        compile::compile(predicate, true, types).map(Self)
    }

    /// A bit for each row of the step, which is set if the row passes.
    pub fn evaluate(&mut self, step: &mut Step<'_>) -> Result<BooleanBuffer> {
        self.0.evaluate(step)
    }
}

impl Node {
    fn evaluate(&mut self, step: &mut Step<'_>) -> Result<BooleanBuffer> {
        match self {
            Self::Constant(passes) => Ok(uniform(*passes, step.len())),
            Self::Term(term) => term.evaluate(step),
            Self::IsNull { column, is_negated } => {
                let valid =
                    step.values(*column)?.nulls().map_or_else(|| uniform(true, step.len()), |it| it.into_inner());
                Ok(if *is_negated { valid } else { !&valid })
            }
            Self::Others(node) => Ok(!&node.evaluate(step)?),
            Self::Junction { needs_all, parts, steps } => {
                if steps.is_multiple_of(STEPS_PER_SORT) || *steps == 1 {
                    sort(parts);
                }
                *steps = steps.wrapping_add(1);
                let open = open_rows(parts, *needs_all, step)?;
                Ok(if *needs_all { open } else { !&open })
            }
        }
    }

    fn cost(&self) -> usize {
        match self {
            Self::Constant(_) | Self::IsNull { .. } => 1,
            Self::Term(term) if term.was_coded => 2,
            Self::Term(term) => term.check.cost(),
            Self::Others(node) => node.cost(),
            Self::Junction { parts, .. } => parts.iter().map(|part| part.node.cost()).sum(),
        }
    }

    /// Whether it is quicker to pick out the `open` rows than to evaluate all the step's.
    fn is_worth_narrowing(&self, open: usize, step: &Step<'_>) -> bool {
        let is_unpacked = matches!(self, Self::Term(term) if step.has_unpacked(term.column));
        let cost = self.cost();
        open * (cost + PICKING_COST) * if is_unpacked { 2 } else { 1 } < step.len() * cost
    }
}

/// The rows that no part settles. A part settles a row of an `AND` by failing it, and one of an `OR` by passing it.
fn open_rows(parts: &mut [Part], needs_all: bool, step: &mut Step<'_>) -> Result<BooleanBuffer> {
    let (mut open, mut open_count) = (uniform(true, step.len()), step.len());
    for part in parts {
        if open_count == 0 {
            break;
        }
        if part.node.is_worth_narrowing(open_count, step) {
            let mut positions = Vec::new();
            append_set_rows(&open, 0, &mut positions);
            let passes = step.narrowed(&positions, |narrow| part.node.evaluate(narrow))?;
            open = spread(&if needs_all { passes } else { !&passes }, &positions, step.len());
        } else {
            let passes = part.node.evaluate(step)?;
            open = &open & &if needs_all { passes } else { !&passes };
        }
        let still_open = open.count_set_bits();
        part.asked_rows += open_count;
        part.settled_rows += open_count - still_open;
        open_count = still_open;
    }
    Ok(open)
}

/// Puts first the parts that settle most rows for their cost.
fn sort(parts: &mut [Part]) {
    // A part that has not been asked yet is taken to settle half its rows.
    let cost_per_settled_row =
        |part: &Part| part.node.cost() as f64 * (part.asked_rows as f64 + 2.0) / (part.settled_rows as f64 + 1.0);
    parts.sort_by(|one, other| cost_per_settled_row(one).total_cmp(&cost_per_settled_row(other)));
    for part in parts {
        part.asked_rows /= 2;
        part.settled_rows /= 2;
    }
}

/// A mask of `len` rows, which has each bit of `bits` at its position, and no other set.
fn spread(bits: &BooleanBuffer, positions: &[u32], len: usize) -> BooleanBuffer {
    let mut bytes = MutableBuffer::new_null(len);
    for at in bits.set_indices() {
        bit_util::set_bit(&mut bytes, positions[at] as usize);
    }
    BooleanBuffer::new(bytes.into(), 0, len)
}

fn uniform(is_set: bool, len: usize) -> BooleanBuffer {
    if is_set { BooleanBuffer::new_set(len) } else { BooleanBuffer::new_unset(len) }
}

impl Term {
    fn new(column: usize, check: Check, is_negated: bool) -> Self {
        Self { column, check, is_negated, memo: Memo::default(), was_coded: false }
    }

    fn evaluate(&mut self, step: &mut Step<'_>) -> Result<BooleanBuffer> {
        let narrow = matches!(self.check, Check::Ranges(_) | Check::Ranks(_)).then(|| step.narrow(self.column));
        let values = narrow.flatten().map_or_else(|| step.values(self.column), Values::of)?;
        self.was_coded = matches!(values.0, Shape::Coded(_));
        let holds = match &values.0 {
            Shape::Flat(array) => self.check.evaluate(array)?,
            Shape::Coded(coded) => self.evaluate_codes(coded)?,
        };
        let passes = if self.is_negated { !&holds } else { holds };
        Ok(match values.nulls() {
            Some(nulls) => &passes & nulls.inner(),
            None => passes,
        })
    }

    /// A check cannot fail, so it does no harm that it also sees values which no row has.
    fn evaluate_codes(&mut self, coded: &Coded) -> Result<BooleanBuffer> {
        let check = &self.check;
        let Some(table) = self.memo.table(coded, || Ok(check.evaluate(&coded.dictionary)?.iter().collect()))? else {
            return check.evaluate(&coded.flatten()?);
        };
        let last = coded.last_code();
        if table.len() <= 64 {
            let bits = table.iter().rev().fold(0, |bits, &passes| bits << 1 | u64::from(passes));
            return Ok(vector::among_first_64(&coded.codes, last, bits));
        }
        let table = &table[..=last as usize];
        Ok(mask_of(&coded.codes, |code| table[code.min(last) as usize]))
    }
}

impl Clone for Term {
    fn clone(&self) -> Self {
        Self::new(self.column, self.check.clone(), self.is_negated)
    }
}
