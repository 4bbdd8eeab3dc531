//! Regular expressions and `LIKE` for guarded queries, with checkpoints inside the search of one text.
//!
//! The cost of a search does not follow from the lengths of its arguments, so a limit on those would refuse searches that are
//! quick. DataFusion's functions also compile their pattern at each call, which [pacing](super::pace) would make each row.
//!
//! | Module | Job |
//! | --- | --- |
//! | `operators`, `like`, `functions` | Give SQL's operators and functions the results that DataFusion gives them |
//! | `columns`, `rows` | Read their arguments |
//! | `searcher` | Chooses how to search one text |
//! | `direct` | Leaves it to the `regex` library, if it is sure to be short |
//! | `stepwise`, `simulation` | Run that library's automata a byte at a time, if it is not |
//! | `meter` | Spaces the checkpoints |
//! | `compiled`, `limits` | Compile a pattern once for a query, unless that alone would take long |

mod columns;
mod compiled;
mod direct;
mod functions;
#[cfg(test)]
mod functions_tests;
mod like;
mod limits;
mod meter;
mod operators;
mod rows;
mod searcher;
mod simulation;
mod stepwise;

pub(crate) use self::compiled::PatternCache;
pub(super) use self::functions::{SEARCHES, Search};
pub(super) use self::operators::{StoppableOperators, guard_operator, operator_functions};
