//! Patterns on boxed values. A solution pattern can match in several ways, so matching backtracks.

use language::ir::{Filter, Pattern, PatternKind, Slot, Span};
use language::value::{Solution, Value, with_stack};

use super::{Context, Fault, Outcome, Scope};

/// What to try once a pattern has matched. False asks for the next way to match.
type Then<'t> = &'t mut dyn FnMut(&mut Context) -> Outcome<bool>;

const CANDIDATE_COST: u64 = 10;
const REST_COST: u64 = 100;

pub(crate) struct Matcher {
    form: Form,
    /// Whether there is a solution pattern in it.
    branches: bool,
    span: Span,
}

enum Form {
    Any(Filter),
    Bind(usize, Filter),
    Same(usize, Filter),
    Value(Value),
    Constant(usize),
    Tuple(Vec<Matcher>),
    /// With a tail, the last matcher is the tail's.
    List {
        parts: Vec<Matcher>,
        tail: bool,
    },
    /// `canonical` tries molecules in canonical order, so that identical solutions match alike.
    Solution {
        patterns: Vec<Matcher>,
        rests: Vec<Matcher>,
        canonical: bool,
    },
}

impl Scope<'_> {
    pub(super) fn matcher(&mut self, pattern: &Pattern) -> Matcher {
        self.compile_pattern(pattern, true)
    }

    /// For a rule, which may take any of the ways to match.
    pub fn reactant_matcher(&mut self, pattern: &Pattern) -> Matcher {
        self.compile_pattern(pattern, false)
    }

    pub fn variable(&mut self, slot: Slot, filter: Filter, span: Span) -> Matcher {
        let place = self.places[slot];
        let repeated = std::mem::replace(&mut self.bound[slot], true);
        let form = if repeated { Form::Same(place, filter) } else { Form::Bind(place, filter) };
        Matcher { form, branches: false, span }
    }

    fn compile_pattern(&mut self, pattern: &Pattern, canonical: bool) -> Matcher {
        let span = pattern.span;
        let mut all = |patterns: &[Pattern]| -> Vec<Matcher> {
            with_stack(|| patterns.iter().map(|pattern| self.compile_pattern(pattern, canonical)).collect())
        };
        let form = match &pattern.kind {
            PatternKind::Bind(Some(slot), filter) => return self.variable(*slot, filter.clone(), span),
            PatternKind::Bind(None, filter) => Form::Any(filter.clone()),
            PatternKind::Literal(literal) => Form::Value(literal.to_value()),
            PatternKind::Constant(index) => Form::Constant(*index),
            PatternKind::Local(slot) => Form::Same(self.places[*slot], Filter::Any),
            PatternKind::Tuple(fields) => Form::Tuple(all(fields)),
            PatternKind::List(first, others) => {
                let mut parts = all(first);
                parts.extend(others.map(|slot| self.variable(slot, Filter::Any, span)));
                Form::List { parts, tail: others.is_some() }
            }
            PatternKind::Solution(reactants) => {
                let patterns = all(&reactants.patterns);
                let rests = reactants.rests.iter().map(|slot| self.variable(*slot, Filter::Any, span)).collect();
                Form::Solution { canonical: canonical && !patterns.is_empty(), patterns, rests }
            }
        };
        let branches = match &form {
            Form::Tuple(parts) | Form::List { parts, .. } => parts.iter().any(|part| part.branches),
            other => matches!(other, Form::Solution { .. }),
        };
        Matcher { form, branches, span }
    }
}

impl Matcher {
    /// Binds the pattern's variables, or fails.
    #[inline(always)]
    pub(super) fn require(&self, value: Value, context: &mut Context) -> Outcome<()> {
        match self.form {
            Form::Bind(place, Filter::Any) => context.bind(place, value),
            _ if self.matches(&value, context)? => {}
            _ => return Err(Fault::mismatch(self.span, &value)),
        }
        Ok(())
    }

    /// Binds the pattern's variables in the first way that matches.
    #[inline(always)]
    pub(super) fn matches(&self, value: &Value, context: &mut Context) -> Outcome<bool> {
        match (&self.form, value) {
            (Form::Bind(place, Filter::Any), Value::Int(number)) => {
                context.bind_int(*place, *number);
                Ok(true)
            }
            _ => self.matches_slowly(value, context),
        }
    }

    /// Matches one value, or the fields of a tuple that was never boxed.
    #[inline(always)]
    pub(super) fn matches_cells(&self, cells: &[Value], context: &mut Context) -> Outcome<bool> {
        match (&self.form, cells) {
            (_, [whole]) => self.matches(whole, context),
            (Form::Tuple(parts), _) if !self.branches => Self::all_match(parts, cells, context),
            _ => self.matches(&crate::shape::assemble(cells), context),
        }
    }

    #[inline]
    fn all_match(parts: &[Self], fields: &[Value], context: &mut Context) -> Outcome<bool> {
        if parts.len() != fields.len() {
            return Ok(false);
        }
        for (part, field) in parts.iter().zip(fields) {
            if !part.matches(field, context)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(never)]
    fn matches_slowly(&self, value: &Value, context: &mut Context) -> Outcome<bool> {
        Ok(match (&self.form, value) {
            (Form::Any(filter), _) => filter.accepts(value),
            (Form::Bind(place, filter), _) => {
                context.bind(*place, value.clone());
                filter.accepts(value)
            }
            (Form::Same(place, filter), _) => filter.accepts(value) && context.local(*place) == value,
            (Form::Value(wanted), _) => wanted == value,
            (Form::Constant(index), _) => context.machine.force(*index, context)? == *value,
            (Form::Tuple(parts), Value::Tuple(fields)) if !self.branches => Self::all_match(parts, fields, context)?,
            _ => self.each_way_in(value, context, &mut |_| Ok(true))?,
        })
    }

    /// Matches each value with its matcher, in every way, until `then` accepts one.
    pub fn each_way(parts: &[Self], values: &[Value], context: &mut Context, then: Then) -> Outcome<bool> {
        for (position, (part, value)) in parts.iter().zip(values).enumerate() {
            if part.branches {
                let (parts, values) = (&parts[position + 1..], &values[position + 1..]);
                return part.each_way_in(value, context, &mut |context| Self::each_way(parts, values, context, then));
            }
            if !part.matches(value, context)? {
                return Ok(false);
            }
        }
        then(context)
    }

    fn each_way_in(&self, value: &Value, context: &mut Context, then: Then) -> Outcome<bool> {
        match (&self.form, value) {
            (Form::Tuple(parts), Value::Tuple(fields)) if parts.len() == fields.len() => {
                Self::each_way(parts, fields, context, then)
            }
            (Form::List { parts, tail }, Value::List(list)) => {
                let first = parts.len() - usize::from(*tail);
                if list.len() < first || (!tail && list.len() > first) {
                    return Ok(false);
                }
                let mut values: smallvec::SmallVec<[Value; 4]> = (0..first).filter_map(|at| list.get(at)).collect();
                values.extend(tail.then(|| Value::List(list.slice(first, list.len()))));
                Self::each_way(parts, &values, context, then)
            }
            (Form::Solution { patterns, rests, canonical }, Value::Solution(solution)) => {
                if solution.len() < patterns.len() || (rests.is_empty() && solution.len() > patterns.len()) {
                    return Ok(false);
                }
                let solution = if *canonical { solution.canonical() } else { solution.clone() };
                choose(patterns, rests, &solution, &mut Vec::new(), context, then)
            }
            _ => Ok(false),
        }
    }
}

/// Gives each pattern a molecule that is not `taken`, and the rests what is left.
fn choose(
    patterns: &[Matcher],
    rests: &[Matcher],
    solution: &Solution,
    taken: &mut Vec<usize>,
    context: &mut Context,
    then: Then,
) -> Outcome<bool> {
    let Some((first, later)) = patterns.split_at_checked(1) else {
        context.charge(REST_COST)?;
        return Matcher::each_way(rests, &share(solution, taken, rests.len()), context, then);
    };
    for (position, molecule) in solution.molecules().iter().enumerate() {
        context.charge(CANDIDATE_COST)?;
        if taken.contains(&position) {
            continue;
        }
        taken.push(position);
        let mut go_on = |context: &mut Context| with_stack(|| choose(later, rests, solution, taken, context, then));
        if Matcher::each_way(first, &[molecule], context, &mut go_on)? {
            return Ok(true);
        }
        taken.pop();
    }
    Ok(false)
}

fn share(solution: &Solution, taken: &[usize], among: usize) -> Vec<Value> {
    if among == 0 {
        return Vec::new();
    }
    let mut taken = taken.to_vec();
    taken.sort_unstable();
    let left = solution.without(&taken);
    if among == 1 {
        return vec![Value::Solution(left)];
    }
    let each = left.len() / among;
    let part = |index: usize| {
        let molecules =
            left.sorted().slice(index * each, if index + 1 == among { left.len() } else { (index + 1) * each });
        Value::Solution(if left.is_inert() {
            Solution::with_inertia(molecules, true)
        } else {
            Solution::new(molecules)
        })
    };
    (0..among).map(part).collect()
}

pub(crate) fn matches_alone(pattern: &Pattern, slots: usize, value: &Value, context: &mut Context) -> Outcome<bool> {
    context.reserve_frame(slots);
    Scope::new(context.machine.program(), slots).matcher(pattern).matches(value, context)
}

/// A quick look at a value's structure: false only if it cannot match.
pub(crate) fn may_match(pattern: &Pattern, value: &Value) -> bool {
    match (&pattern.kind, value) {
        (PatternKind::Bind(_, filter), _) => filter.accepts(value),
        (PatternKind::Literal(literal), _) => crate::shape::is_literal(literal, value),
        (PatternKind::Constant(_) | PatternKind::Local(_), _) => true,
        (PatternKind::Tuple(parts), Value::Tuple(fields)) => {
            parts.len() == fields.len() && parts.iter().zip(fields.iter()).all(|(part, field)| may_match(part, field))
        }
        (PatternKind::List(first, others), Value::List(list)) => {
            (list.len() == first.len() || (others.is_some() && list.len() > first.len()))
                && first.iter().zip(list.iter()).all(|(part, element)| may_match(part, &element))
        }
        (PatternKind::Solution(inner), Value::Solution(solution)) => {
            solution.len() == inner.patterns.len() || (!inner.rests.is_empty() && solution.len() > inner.patterns.len())
        }
        _ => false,
    }
}
