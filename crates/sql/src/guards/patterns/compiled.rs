//! A compiled regular expression, and those that a query keeps for its next rows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use parking_lot::Mutex;
use regex_syntax::hir::translate::Translator;
use regex_syntax::hir::{Hir, HirKind};

use super::direct::Direct;
use super::limits::{invalid, parse_within_limits};
use super::meter::checkpoint;
use super::stepwise::Stepwise;
use crate::running::Tracked;

/// A query's patterns may take this part of its memory, up to a limit.
const MEMORY_PARTS: usize = 8;
const KEPT_BYTES_MAX: usize = 64 << 20;
/// About what a pattern's searches add to it.
const SCRATCH_BYTES: usize = 32 << 10;
const TABLE_BYTES_MAX: usize = 256 << 20;

#[derive(Debug)]
pub(super) struct Pattern {
    pub(super) direct: Direct,
    /// The most steps that a search takes for each byte.
    pub(super) weight: usize,
    /// Whether the library would fill a huge table before its first step, with a cell for each group in each state.
    pub(super) has_huge_table: bool,
    source: Arc<str>,
    stepwise: OnceLock<Stepwise>,
}

impl Pattern {
    /// Compiles a pattern, unless this thread's query has it already.
    pub(super) fn get(source: &str) -> Result<Arc<Self>> {
        let query = Tracked::current();
        if let Some(kept) = query.as_ref().and_then(|query| query.patterns.get(source)) {
            return Ok(kept);
        }
        let pattern = Arc::new(Self::compile(source)?);
        if let Some(query) = query {
            query.patterns.keep(&pattern, KEPT_BYTES_MAX.min(query.memory_bytes_max / MEMORY_PARTS));
        }
        Ok(pattern)
    }

    pub(super) fn compile(source: &str) -> Result<Self> {
        checkpoint()?;
        let tree = translate(source)?;
        let weight = weight(&tree);
        let direct = Direct::new(&tree, weight)?;
        Ok(Self {
            weight,
            has_huge_table: direct.groups().all_group_len().saturating_mul(direct.bytes()) > TABLE_BYTES_MAX,
            direct,
            source: source.into(),
            stepwise: OnceLock::new(),
        })
    }

    /// Few patterns meet a text that needs these automata, so they are made on demand.
    pub(super) fn stepwise(&self) -> Result<&Stepwise> {
        if let Some(stepwise) = self.stepwise.get() {
            return Ok(stepwise);
        }
        let stepwise = Stepwise::new(&translate(&self.source)?, self.weight)?;
        Ok(self.stepwise.get_or_init(|| stepwise))
    }
}

fn translate(source: &str) -> Result<Hir> {
    Translator::new().translate(source, &parse_within_limits(source)?).map_err(|error| invalid(error.kind()))
}

/// At worst a search is at every place of the pattern at once. The parser has limited the depth.
fn weight(part: &Hir) -> usize {
    let inner = match part.kind() {
        HirKind::Empty | HirKind::Look(_) => 0,
        HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => weight(&group.sub).saturating_add(1),
        HirKind::Repetition(repeated) => {
            let copies = repeated.max.unwrap_or(repeated.min).max(1);
            weight(&repeated.sub).saturating_mul(copies as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => parts.iter().map(weight).fold(0, usize::saturating_add),
    };
    inner.saturating_add(1)
}

/// The patterns that one query has compiled. When they grow too large, all are dropped.
#[derive(Debug, Default)]
pub(crate) struct PatternCache(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    by_source: HashMap<Arc<str>, Arc<Pattern>>,
    bytes: usize,
}

impl PatternCache {
    fn get(&self, source: &str) -> Option<Arc<Pattern>> {
        self.0.lock().by_source.get(source).cloned()
    }

    /// A few are kept whatever their size, since one expression may use them in turn.
    fn keep(&self, pattern: &Arc<Pattern>, bytes_max: usize) {
        const ALWAYS_KEPT: usize = 8;
        let mut kept = self.0.lock();
        if kept.bytes > bytes_max && kept.by_source.len() >= ALWAYS_KEPT {
            *kept = Kept::default();
        }
        if kept.by_source.insert(Arc::clone(&pattern.source), Arc::clone(pattern)).is_none() {
            kept.bytes += pattern.direct.bytes() + pattern.source.len() + SCRATCH_BYTES;
        }
    }
}
