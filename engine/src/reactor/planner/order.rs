//! The order of a join: at each level, the participant that promises the fewest candidates.

use language::ir::{BinaryOp, ExprKind, Pattern, PatternKind, Slot};

use super::super::heap::is_boxed;
use super::super::store::Store;
use super::Planner;
use crate::eval::Survey;

const SAMPLE: usize = 48;
/// What a scan costs beyond its rows, which keeps a lookup ahead while the stores are still small.
const SCAN_HANDICAP: usize = 8;

/// How many rows share a typical row's word in a column, judged from evenly spread rows.
fn rows_per_key(store: &Store, column: usize) -> usize {
    let rows =
        (0..store.extent as u32).step_by(store.extent.div_ceil(SAMPLE).max(1)).filter(|row| store.is_alive(*row));
    let mut words: Vec<i64> = rows.map(|row| store.columns[column][row as usize]).collect();
    words.sort_unstable();
    let pairs = |count: usize| count * count.saturating_sub(1) / 2;
    let equal: usize = words.chunk_by(i64::eq).map(|run| pairs(run.len())).sum();
    1 + store.len * equal / pairs(words.len()).max(1)
}

impl Planner<'_, '_> {
    fn is_key(&self, part: &Pattern) -> bool {
        match &part.kind {
            PatternKind::Bind(Some(slot), _) | PatternKind::Local(slot) => self.bindings[*slot].is_some(),
            PatternKind::Literal(_) | PatternKind::Constant(_) => true,
            PatternKind::Tuple(parts) | PatternKind::List(parts, _) => parts.iter().any(|part| self.is_key(part)),
            PatternKind::Bind(None, _) | PatternKind::Solution(_) => false,
        }
    }

    /// The candidates to expect if this participant comes next.
    pub(super) fn fan_out(&self, position: usize, store: usize) -> usize {
        let store = &self.resources.memory.stores[store];
        let (mut own, mut estimate) = (Survey::default(), store.len + store.queued + SCAN_HANDICAP);
        match self.rule.reactants.patterns.get(position) {
            None => own.reads.extend(&self.rule.captures),
            Some(pattern) => {
                own.pattern(pattern);
                let shape = &store.layout.shape;
                let parts = shape.parts(pattern).filter(|_| store.layout.rule.is_none()).unwrap_or_default();
                for (column, part) in parts.iter().skip(usize::from(shape.tag.is_some())).enumerate() {
                    if self.is_key(part) {
                        estimate =
                            estimate.min(if is_boxed(shape.fields[column]) { 2 } else { rows_per_key(store, column) });
                    }
                }
            }
        }
        let is_new = |slot: &Slot| self.bindings[*slot].is_none() && self.is_outer(*slot);
        for condition in &self.conditions {
            let mut new = condition.survey.reads.iter().filter(|slot| is_new(slot)).peekable();
            if new.peek().is_some() && new.all(|slot| own.reads.contains(slot)) {
                let equality = matches!(condition.expr.kind, ExprKind::Binary(BinaryOp::Equal, ..));
                estimate = if equality { estimate.min(2) } else { estimate - estimate / 3 };
            }
        }
        estimate
    }
}
