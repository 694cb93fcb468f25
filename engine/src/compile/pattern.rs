//! Patterns. A solution pattern can match in several ways, so it opens loops, and failing later tries the next way.

use language::ir::{BinaryOp, Filter, Pattern, PatternKind, Reactants, Slot};
use language::value::{Leaf, Solution, Value, with_stack};

use super::{Compiler, Ty, Val};
use crate::cost;
use crate::fault::Fault;
use crate::ir::{Instruction, Label, Op, Operand};
use crate::shape::{Shape, TYPES, may_match};
use crate::vm::object::*;
use crate::vm::{Cell, Context, Operation};

fn solution_at(context: &mut Context, word: i64) -> Solution {
    let Value::Solution(solution) = context.export(Cell::new(SOLUTION, word)) else { unreachable!("it is a solution") };
    solution
}

/// The first position, from this one on, whose molecule may match and is not taken.
fn find(solution: &Solution, pattern: &Pattern, from: usize, taken: &[i64]) -> Option<usize> {
    let (later, mut position) = (solution.molecules().slice(from, usize::MAX), from);
    for leaf in later.leaves() {
        // The rows of a table differ in shape only by a symbol that comes first, so most tables are passed over whole.
        if let Leaf::Rows(table, rows) = &leaf
            && crate::batch::common_shape(table, rows).is_some_and(|shape: Shape| !shape.admits(pattern))
        {
            position += rows.len();
            continue;
        }
        for molecule in leaf {
            if may_match(pattern, &molecule) && !taken.contains(&(position as i64)) {
                return Some(position);
            }
            position += 1;
        }
    }
    None
}

/// One of several equal shares of the molecules that are not taken.
fn share(solution: &Solution, taken: &[i64], index: usize, among: usize) -> Solution {
    let mut taken: Vec<_> = taken.iter().map(|position| *position as usize).collect();
    taken.sort_unstable();
    let left = solution.without(&taken);
    if among == 1 {
        return left;
    }
    let each = left.len() / among;
    let molecules = left.sorted().slice(index * each, if index + 1 == among { left.len() } else { (index + 1) * each });
    if left.is_inert() { Solution::with_inertia(molecules, true) } else { Solution::new(molecules) }
}

impl Compiler<'_, '_> {
    /// Makes a pattern's variables new, since its code may be written more than once.
    pub(super) fn unbind(&mut self, pattern: &Pattern) {
        let (inner, slots): (&[Pattern], &[Slot]) = match &pattern.kind {
            PatternKind::Bind(slot, _) => (&[], slot.as_slice()),
            PatternKind::Tuple(fields) => (fields, &[]),
            PatternKind::List(first, others) => (first, others.as_slice()),
            PatternKind::Solution(reactants) => (&reactants.patterns, &reactants.rests),
            _ => return,
        };
        slots.iter().for_each(|slot| self.unit.locals[*slot] = None);
        with_stack(|| inner.iter().for_each(|pattern| self.unbind(pattern)));
    }

    /// Binds a pattern's variables in the first way that matches, or fails.
    pub(super) fn require(&mut self, pattern: &Pattern, value: &Val) -> Option<()> {
        if let PatternKind::Bind(Some(slot), Filter::Any) = pattern.kind
            && self.unit.locals[slot].is_none()
        {
            self.unit.locals[slot] = Some(value.clone());
            return Some(());
        }
        let (depth, start, span) = (self.depth(), self.function.code.len(), pattern.span);
        let (matched, fail) = (self.block(), self.block());
        let outcome = self.matches(pattern, value, &mut fail.clone());
        let fails = |it: &Instruction| matches!(it, Instruction::Jump(to) | Instruction::JumpIf(_, to) if *to == fail);
        if self.function.code[start..].iter().any(fails) {
            self.jump(matched);
            self.end_to(depth + 1);
            let cell = self.boxed(value);
            self.attempt(&cell, &Ty::Never, move |context, it| {
                Err(Fault::mismatch(span, &context.export(Cell::new(it[0], it[1]))))
            });
        }
        self.end_to(depth);
        outcome
    }

    /// Whether a filter accepts a value.
    pub(super) fn accepts(&mut self, filter: &Filter, value: &Val) -> Operand {
        if let Filter::Named(_) = filter {
            let (filter, cell) = (filter.clone(), self.boxed(value));
            return self.host(&cell, move |context, it| {
                Ok(Cell::bool(it[0] == RULE && filter.accepts(&context.export(Cell::new(RULE, it[1])))))
            })[1];
        }
        let tags = TYPES
            .iter()
            .zip(1..)
            .filter(|(found, _)| filter.admits(**found))
            .fold(0i64, |set, (_, tag)| set | 1 << tag);
        let tag = if let Val::Any(tag, _) = value { *tag } else { value.tag().unwrap_or_default().into() };
        if *filter == Filter::Any {
            return 1.into();
        }
        let shifted = self.apply(Op::Shr, tags, tag);
        self.apply(Op::And, shifted, 1)
    }

    /// Whether two values are identical.
    pub fn identical(&mut self, a: &Val, b: &Val) -> Operand {
        let tag = match (a.tag(), b.tag()) {
            (Some(first), Some(second)) if first != second => return 0.into(),
            (first, second) => first.or(second),
        };
        let arity = |value: &Val| match value {
            Val::Fields(fields) => Some(fields.len()),
            Val::Word(Ty::Tuple(fields), _) => Some(fields.len()),
            _ => None,
        };
        if let Some((first, second)) = arity(a).zip(arity(b)) {
            let pairs = self.fields(a, first).into_iter().zip(self.fields(b, second));
            return pairs.fold(i64::from(first == second).into(), |all, (a, b)| {
                let same = with_stack(|| self.identical(&a, &b));
                self.apply(Op::And, all, same)
            });
        }
        let ([a_tag, a_word], [b_tag, b_word]) = (self.boxed(a), self.boxed(b));
        let (same_tag, same_word) = (self.apply(Op::Eq, a_tag, b_tag), self.apply(Op::Eq, a_word, b_word));
        let same = if same_tag == 1.into() { same_word } else { self.apply(Op::And, same_tag, same_word) };
        if matches!(tag, Some(BOOL | INT | STRING | SYMBOL)) {
            return same;
        }
        if tag == Some(FLOAT) {
            let numbers =
                [(a_word, a_word), (b_word, b_word), (a_word, b_word)].map(|(a, b)| self.apply(Op::FloatEq, a, b));
            let has_number = self.apply(Op::Or, numbers[0], numbers[1]);
            let agree = self.apply(Op::Eq, has_number, numbers[2]);
            return self.apply(Op::And, same_tag, agree);
        }
        // Equal words are identical values, and for some tags different words may be too.
        let (result, differs) = (self.mutable(same), self.not(same_word));
        let by_contents = self.apply(Op::Shr, !(1 << BOOL | 1 << INT | 1 << STRING | 1 << SYMBOL), a_tag);
        let is_open = self.apply(Op::And, same_tag, differs);
        let is_open = self.apply(Op::And, is_open, by_contents);
        self.when(is_open);
        let [_, verdict] = self.host(&[a_tag, a_word, b_word], |context, it| {
            context.identical(Cell::new(it[0], it[1]), Cell::new(it[0], it[2])).map(Cell::bool)
        });
        self.set(result, verdict);
        self.end();
        result
    }

    /// A word that is the same for values that are `==`, as the runtime's `key`.
    pub fn key(&mut self, value: &Val) -> Operand {
        let [tag, word] = self.boxed(value);
        let by_contents = self.apply(Op::Shr, !(1 << BOOL | 1 << INT | 1 << STRING | 1 << SYMBOL), tag);
        let by_contents = self.apply(Op::And, by_contents, 1);
        if by_contents == 0.into() {
            return word;
        }
        let result = self.mutable(word);
        self.when(by_contents);
        let [_, key] = self.host(&[tag, word], |context, it| context.key(Cell::new(it[0], it[1])).map(Cell::int));
        self.set(result, key);
        self.end();
        result
    }

    fn demand(&mut self, condition: Operand, fail: Label) -> Option<()> {
        self.jump_unless(condition, fail);
        (condition != 0.into()).then_some(())
    }

    /// Binds a variable, or compares the value with the one that it has.
    pub fn bind(&mut self, slot: Slot, value: &Val, fail: Label) -> Option<()> {
        match self.unit.locals[slot].clone() {
            Some(earlier) => {
                let same = self.identical(&earlier, value);
                self.demand(same, fail)
            }
            None => {
                self.unit.locals[slot] = Some(value.clone());
                Some(())
            }
        }
    }

    /// Goes on with the variables bound, or goes to `fail`. The caller ends any blocks that are left open.
    pub fn matches(&mut self, pattern: &Pattern, value: &Val, fail: &mut Label) -> Option<()> {
        let wanted = match &pattern.kind {
            PatternKind::Bind(slot, filter) => {
                let value = match filter {
                    Filter::Type(wanted) => self.narrow(value, tag_of(*wanted), *fail)?,
                    _ => {
                        let accepted = self.accepts(filter, value);
                        self.demand(accepted, *fail).map(|()| value.clone())?
                    }
                };
                return slot.map_or(Some(()), |slot| self.bind(slot, &value, *fail));
            }
            PatternKind::Local(slot) => return self.bind(*slot, value, *fail),
            PatternKind::Literal(literal) => self.literal(literal),
            PatternKind::Constant(index) => self.constant(*index)?,
            PatternKind::Tuple(parts) => return with_stack(|| self.match_tuple(parts, value, fail)),
            PatternKind::List(first, others) => {
                return with_stack(|| self.match_list(pattern, first, *others, value, fail));
            }
            PatternKind::Solution(inside) => {
                let solution = self.narrow(value, SOLUTION, *fail)?;
                self.match_length(&solution, inside.patterns.len(), !inside.rests.is_empty(), *fail);
                if let Some(deferred) = &mut self.unit.deferred {
                    deferred.push((pattern.clone(), solution));
                    return Some(());
                }
                return with_stack(|| self.match_solution(inside, &solution, true, fail));
            }
        };
        let same = self.identical(&wanted, value);
        self.demand(same, *fail)
    }

    fn match_length(&mut self, value: &Val, wanted: usize, or_more: bool, fail: Label) {
        let [_, object] = self.boxed(value);
        let length = self.stored_length(object);
        let is_wrong = self.apply(if or_more { Op::Lt } else { Op::Ne }, length, wanted as i64);
        self.jump_if(is_wrong, fail);
    }

    fn match_tuple(&mut self, parts: &[Pattern], value: &Val, fail: &mut Label) -> Option<()> {
        let tuple = self.narrow(value, TUPLE, *fail)?;
        if let Val::Word(Ty::Tag(_), _) = tuple {
            self.match_length(&tuple, parts.len(), false, *fail);
        }
        let fields = self.fields(&tuple, parts.len());
        self.demand(i64::from(fields.len() == parts.len()).into(), *fail)?;
        parts.iter().zip(&fields).try_for_each(|(part, field)| self.matches(part, field, fail))
    }

    fn match_list(
        &mut self,
        whole: &Pattern,
        first: &[Pattern],
        others: Option<Slot>,
        value: &Val,
        fail: &mut Label,
    ) -> Option<()> {
        let list = self.narrow(value, LIST, *fail)?;
        self.match_length(&list, first.len(), others.is_some(), *fail);
        for (part, place) in first.iter().zip(0..) {
            let element =
                self.operate(Operation::Binary(BinaryOp::Index), &[list.clone(), Val::int(place)], whole.span)?;
            self.matches(part, &element, fail)?;
        }
        others.map_or(Some(()), |slot| {
            let rest = self.tail(&list, first.len() as i64)?;
            self.bind(slot, &rest, *fail)
        })
    }

    /// `canonical` tries molecules in canonical order, so that identical solutions match alike. A rule may take any way.
    pub fn match_solution(
        &mut self,
        inside: &Reactants,
        solution: &Val,
        canonical: bool,
        fail: &mut Label,
    ) -> Option<()> {
        self.charge(cost::SOLUTION);
        let mut arguments = vec![self.boxed(solution)[1]];
        if canonical && !inside.patterns.is_empty() {
            let sorted = self.attempt(&arguments, &Ty::SOLUTION, |context, it| {
                let sorted = solution_at(context, it[0]).canonical();
                context.import(&Value::Solution(sorted))
            })?;
            arguments[0] = self.boxed(&sorted)[1];
        }
        for pattern in &inside.patterns {
            let (position, wanted) = (self.mutable(-1), pattern.clone());
            let again = self.repeat();
            self.poll();
            arguments.push(position);
            let found = self.attempt(&arguments, &Ty::INT, move |context, it| {
                let (solution, from) = (solution_at(context, it[0]), (it[it.len() - 1] + 1) as usize);
                let found = find(&solution, &wanted, from, &it[1..]);
                context.charge(cost::MOLECULE * (4 + found.unwrap_or(solution.len()) - from) as u64);
                Ok(Cell::int(found.map_or(-1, |position| position as i64)))
            })?;
            let [_, found] = self.boxed(&found);
            self.set(position, found);
            let is_over = self.apply(Op::Lt, position, 0);
            self.jump_if(is_over, std::mem::replace(fail, again));
            let molecule = self.attempt(&[arguments[0], position], &Ty::Any, |context, it| {
                let molecule = solution_at(context, it[0]).molecules().get(it[1] as usize).expect("it was found there");
                context.import(&molecule)
            })?;
            match (&pattern.kind, canonical) {
                (PatternKind::Solution(deeper), false) => {
                    let inner = self.narrow(&molecule, SOLUTION, *fail)?;
                    self.match_length(&inner, deeper.patterns.len(), !deeper.rests.is_empty(), *fail);
                    with_stack(|| self.match_solution(deeper, &inner, false, fail))?;
                }
                _ => self.matches(pattern, &molecule, fail)?,
            }
        }
        let among = inside.rests.len();
        inside.rests.iter().enumerate().try_for_each(|(index, slot)| {
            if inside.patterns.is_empty() && among == 1 {
                return self.bind(*slot, solution, *fail);
            }
            let rest = self.attempt(&arguments, &Ty::SOLUTION, move |context, it| {
                let rest = share(&solution_at(context, it[0]), &it[1..], index, among);
                context.import(&Value::Solution(rest))
            })?;
            self.bind(*slot, &rest, *fail)
        })
    }
}
