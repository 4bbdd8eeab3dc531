//! Room on the stack for walking a filter.
//!
//! DataFusion evaluates, prunes by, compares and drops an expression by recursion, and a statement may nest one
//! thousands of levels deep. The engine calls a filter on its own workers and on its callers' threads, whose stacks are
//! not ours to size, and an overflow ends the process. So the depth is measured once, and each walk runs on a
//! stack that is large enough for them.

use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;

use super::{Filter, IN_LIST_MAX};

/// Several times what a level of the costliest walk takes in a debug build.
const LEVEL_BYTES: usize = 16 << 10;
/// Pruning spells a list out as a chain of `OR`, and a balanced chain has a level for each doubling of its terms.
const ADDED_LEVELS: usize = IN_LIST_MAX + 32;

/// The stack that the walks of some filters need.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    bytes: usize,
}

impl Stack {
    pub(super) fn for_filters(filters: &[&Filter]) -> Self {
        let levels = filters.iter().map(|filter| depth(filter)).max().unwrap_or(0) + ADDED_LEVELS;
        Self { bytes: levels.saturating_mul(LEVEL_BYTES) }
    }

    /// Runs `walk` on this thread. If the thread's stack has too little left, it gets another for that time, of which
    /// only the part that is used takes memory.
    pub(super) fn run<T>(self, walk: impl FnOnce() -> T) -> T {
        stacker::maybe_grow(self.bytes, self.bytes, walk)
    }
}

/// The most levels that a filter has or may come to have. This does not recurse.
fn depth(filter: &Filter) -> usize {
    let (mut deepest, mut unseen) = (0, vec![(filter, 1)]);
    while let Some((expr, level)) = unseen.pop() {
        deepest = deepest.max(level);
        let children = expr.children();
        // A dynamic filter's children are its keys. A top-k makes of them a chain of `OR` over chains of `AND`.
        let step = if expr.is::<DynamicFilterPhysicalExpr>() { 2 * children.len() + 1 } else { 1 };
        unseen.extend(children.into_iter().map(|child| (child, level + step)));
    }
    deepest
}
