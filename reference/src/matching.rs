//! Every way in which patterns match values.

use std::ops::ControlFlow;

use language::Value;
use language::ir::{Pattern, PatternKind, Reactants, Slot};

use crate::evaluate::{Frame, local};
use crate::{Fault, Reducer};

/// Is given the variables of a match and the positions of its molecules, and says whether to look for another.
pub(crate) type Visitor<'a> = dyn FnMut(&Frame, &[usize]) -> Result<ControlFlow<()>, Fault> + 'a;

/// `frame` with `slot` bound to `value`, unless it holds another value.
pub(crate) fn assign(mut frame: Frame, slot: Slot, value: Value) -> Option<Frame> {
    (*frame[slot].get_or_insert(value.clone()) == value).then_some(frame)
}

impl Reducer<'_> {
    /// `frame` with the pattern's variables, once for each way in which `value` matches.
    pub(crate) fn matches(&self, pattern: &Pattern, value: &Value, frame: &Frame) -> Result<Vec<Frame>, Fault> {
        let only_if = |holds: bool| if holds { vec![frame.clone()] } else { Vec::new() };
        Ok(match (&pattern.kind, value) {
            (PatternKind::Bind(_, filter), _) if !filter.accepts(value) => Vec::new(),
            (PatternKind::Bind(None, _), _) => only_if(true),
            (PatternKind::Bind(Some(slot), _), _) => assign(frame.clone(), *slot, value.clone()).into_iter().collect(),
            (PatternKind::Literal(literal), _) => only_if(literal.to_value() == *value),
            (PatternKind::Constant(index), _) => only_if(self.constant(*index)? == *value),
            (PatternKind::Local(slot), _) => only_if(local(frame, *slot) == *value),
            (PatternKind::Tuple(patterns), Value::Tuple(fields)) if patterns.len() == fields.len() => {
                self.in_turn(patterns, fields, frame)?
            }
            (PatternKind::List(patterns, None), Value::List(list)) if patterns.len() == list.len() => {
                self.in_turn(patterns, &list.to_vec(), frame)?
            }
            (PatternKind::List(patterns, Some(slot)), Value::List(list)) if patterns.len() <= list.len() => {
                let others = Value::list(list.iter().skip(patterns.len()));
                let frames = self.in_turn(patterns, &list.to_vec(), frame)?;
                frames.into_iter().filter_map(|frame| assign(frame, *slot, others.clone())).collect()
            }
            (PatternKind::Solution(reactants), Value::Solution(solution)) => {
                self.whole(reactants, &solution.sorted().to_vec(), frame)?
            }
            _ => Vec::new(),
        })
    }

    /// Matches each pattern against the value at its position.
    fn in_turn(&self, patterns: &[Pattern], values: &[Value], frame: &Frame) -> Result<Vec<Frame>, Fault> {
        let mut frames = vec![frame.clone()];
        for (pattern, value) in patterns.iter().zip(values) {
            let ways = frames.iter().map(|frame| self.matches(pattern, value, frame));
            frames = ways.collect::<Result<Vec<_>, _>>()?.concat();
        }
        Ok(frames)
    }

    /// Matches a solution pattern, which must account for all the `sorted` molecules.
    fn whole(&self, reactants: &Reactants, sorted: &[Value], frame: &Frame) -> Result<Vec<Frame>, Fault> {
        let Reactants { patterns, rests } = reactants;
        let mut frames = Vec::new();
        if rests.is_empty() && patterns.len() != sorted.len() {
            return Ok(frames);
        }
        _ = self.choose(patterns, sorted, &[], frame, &mut |frame, taken| {
            let left: Vec<Value> = without(sorted, taken);
            let share = left.len() / rests.len().max(1);
            frames.extend(rests.iter().enumerate().try_fold(frame.clone(), |frame, (number, slot)| {
                let end = if number + 1 == rests.len() { left.len() } else { (number + 1) * share };
                assign(frame, *slot, Value::solution(left[number * share..end].to_vec()))
            }));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(frames)
    }

    /// Visits every way to give each pattern a molecule of its own, apart from those already `taken`.
    pub(crate) fn choose(
        &self,
        patterns: &[Pattern],
        molecules: &[Value],
        taken: &[usize],
        frame: &Frame,
        visit: &mut Visitor,
    ) -> Result<ControlFlow<()>, Fault> {
        let Some((first, others)) = patterns.split_first() else { return visit(frame, taken) };
        for position in (0..molecules.len()).filter(|position| !taken.contains(position)) {
            for frame in self.matches(first, &molecules[position], frame)? {
                if self.choose(others, molecules, &[taken, &[position]].concat(), &frame, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// The molecules that are at none of these positions.
pub(crate) fn without(molecules: &[Value], positions: &[usize]) -> Vec<Value> {
    let kept = molecules.iter().enumerate().filter(|(position, _)| !positions.contains(position));
    kept.map(|(_, molecule)| molecule.clone()).collect()
}
