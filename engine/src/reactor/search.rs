//! The code of one role: a loop for each partner, with each part of the condition at the first level that can test it.
//!
//! Only tests that surely end are moved ahead. If one fails, its fault is put by, and counts only once the match is
//! whole and all that is written before the test holds. So no error is raised that evaluation in order would not raise.

use std::cell::RefCell;
use std::rc::Rc;

use language::ir::{Expr, ExprKind, PatternKind};

use super::bounds::float;
use super::outline::Outline;
use super::plan::{Level, Plan, Probe};
use super::range_index::{Bounds, Search};
use super::reaction::Participant;
use super::record::Record;
use super::store::{DEAD, ENDS, EXTENT, KeyPart, LEN, ROWS, Schema, Store, combine};
use super::turn::{CURSORS, FAILED, PASSED, RESUMES, ROLE, Turn, Turns};
use crate::compile::{Compiler, Ty, Val};
use crate::cost;
use crate::fault::{Fault, FaultKind};
use crate::ir::{Instruction, Label, Op, Operand, Width};
use crate::survey::Survey;
use crate::vm::Cell;
use crate::vm::object::STRING;

/// A range index pays once a scan passes over this many rows for each search, and for each row in range.
const BREAK_EVEN: (i64, i64) = (96, 24);
/// The offset, from a count of waste, of what each row that is passed over adds to it.
pub(super) const ROW_PRICE: i64 = 8;

/// A fault that was put by, and the variable that says whether there is one.
type Pending = (Operand, Rc<RefCell<Option<Box<Fault>>>>);

/// One role in the making.
struct Join<'j, 'a, 'p> {
    turns: &'j Turns<'a, 'p>,
    turn: &'j Turn,
    plan: &'j Plan<'p>,
    outline: &'j Outline<'p>,
    participants: Vec<Participant>,
    /// For each level, where to go for its next candidate.
    next: Vec<Label>,
    pending: Vec<Option<Pending>>,
    /// Whether some test may meet a wrong type.
    is_doubtful: bool,
}

/// How a loop steps from row to row.
enum Walk {
    /// The offset of the link, and the row at which the chain ends.
    Chain(i64, i64),
    /// Through the array of rows, given the store's header, its stride, and the count of dead rows.
    Rows(i64, i64, i64),
    Tree(Rc<dyn Fn(&crate::vm::Runtime) -> i64>),
}

impl Walk {
    fn write_step(&self, code: &mut Compiler, row: Operand) {
        let next = match self {
            Self::Chain(links, _) => code.load_as(Width::Half, row, *links),
            Self::Rows(header, stride, passed) => {
                let (extent, found, again) = (code.load(*header, EXTENT), code.block(), code.repeat());
                code.update(row, Op::Add, *stride);
                let is_end = code.apply(Op::Eq, row, extent);
                code.jump_if(is_end, found);
                let state = code.load_as(Width::Half, row, 0);
                code.jump_if(state, found);
                code.increase(*passed, 1);
                code.charge(1);
                code.jump(again);
                code.end();
                code.end();
                let is_end = code.apply(Op::Eq, row, extent);
                code.select(is_end, 0, row)
            }
            Self::Tree(next) => {
                let next = next.clone();
                code.host(&[], move |context, _| Ok(Cell::int(next(context))))[1]
            }
        };
        code.set(row, next);
    }
}

impl<'p> Turns<'_, 'p> {
    pub(super) fn write_role(&self, code: &mut Compiler, plan: &Plan<'p>, turn: &Turn) {
        let outline = self.outlines[plan.role.rule].as_ref().expect("every rule of a solution has an outline");
        let (depth, skipped) = (code.depth(), code.block());
        let is_past = code.apply(Op::Le, ROLE * (turn.role as i64 + 1), turn.start);
        code.jump_if(is_past, skipped);
        let exhausted = code.block();
        for (_, store) in plan.role.stores.iter().enumerate().filter(|(position, _)| *position != plan.role.active) {
            let len = code.load(self.stores[*store].header, LEN);
            code.jump_unless(len, exhausted);
        }
        code.store(crate::vm::address::AT_WORK, 0, plan.role.rule as i64 + 1);
        (code.unit.locals, code.unit.span) = (vec![None; outline.rule.slots], outline.rule.span);
        let (participants, next, pending) = (Vec::new(), vec![exhausted], vec![None; outline.conjuncts.len()]);
        let mut join = Join { turns: self, turn, plan, outline, participants, next, pending, is_doubtful: false };
        let mut ends = Vec::new();
        join.write(code, &mut ends);
        code.unit.deferred = None;
        for (depth, row, walk, again) in ends.into_iter().rev() {
            code.end_to(depth);
            code.update(turn.start, Op::And, !RESUMES);
            walk.write_step(code, row);
            code.jump(again);
        }
        if !join.is_doubtful {
            Record::note_always(code.context, self.record.right_types(plan.role.rule));
        }
        code.end_to(depth + 1);
        code.update(turn.start, Op::And, !RESUMES);
        turn.write_tally(code);
        code.end();
    }
}

impl Join<'_, '_, '_> {
    /// `ends` gets what each loop needs at its end.
    fn write(&mut self, code: &mut Compiler, ends: &mut Vec<(usize, Operand, Walk, Label)>) -> Option<()> {
        let mut solutions = Vec::new();
        for (number, level) in self.plan.levels.iter().enumerate() {
            let store = &self.turns.stores[level.store];
            code.unit.handler = self.next[self.next.len() - 1];
            let (row, mut words) =
                if number == 0 { (0.into(), self.turn.words.clone()) } else { self.open(code, number, ends)? };
            let next = self.next[number];
            (code.unit.handler, code.unit.deferred) = (next, Some(solutions));
            store.write_match(code, self.outline, level.position, &words, next)?;
            solutions = code.unit.deferred.take()?;
            // A product that repeats a variable then shows that it keeps the column, whichever reactant bound it.
            for (word, part) in
                words.iter_mut().zip(self.outline.parts(level.position, &store.layout).unwrap_or_default())
            {
                if let PatternKind::Bind(Some(slot), _) = part.kind
                    && let Val::Word(known, bound) = code.local(slot)
                    && known != Ty::FLOAT
                {
                    *word = bound;
                }
            }
            let is_consumed = self.outline.consumes(level.position);
            self.participants.push(Participant {
                position: level.position,
                store: level.store,
                row,
                words,
                is_consumed,
            });
            self.write_tests(code, level, next)?;
        }
        let (mut reject, failed) = (self.next[self.next.len() - 1], code.block());
        let (depth, rule) = (code.depth(), self.outline.rule);
        code.unit.handler = failed;
        let _ = (|| {
            for (pattern, solution) in &solutions {
                let PatternKind::Solution(inside) = &pattern.kind else { continue };
                code.match_solution(inside, solution, false, &mut reject)?;
            }
            for slot in &rule.reactants.rests {
                let empty = code.expression(&Expr { kind: ExprKind::Solution(Vec::new()), span: rule.span })?;
                code.bind(*slot, &empty, reject)?;
            }
            self.write_condition(code, reject)?;
            self.turns.write_reaction(code, self.plan, self.turn, &self.participants, reject)
        })();
        code.end_to(depth - 1);
        self.turns.write_cursors(code, &self.participants);
        code.give(&[(FAILED + self.turn.role as i64).into()])
    }

    /// Opens a level's loop, and gives its row with the words of its fields.
    fn open(
        &mut self,
        code: &mut Compiler,
        number: usize,
        ends: &mut Vec<(usize, Operand, Walk, Label)>,
    ) -> Option<(Operand, Vec<Operand>)> {
        let (level, outer) = (&self.plan.levels[number], self.next[number - 1]);
        let store = &self.turns.stores[level.store];
        let values: Vec<_> = level.probes.iter().map(|probe| write_probe(code, probe)).collect::<Option<_>>()?;
        let key: Vec<_> = values.iter().map(|value| code.key(value)).collect();
        code.charge(if level.index.ranges.is_empty() { cost::LOOKUP } else { cost::RANGE_SEARCH });
        self.count_waste(code, level, -BREAK_EVEN.0);
        let (row, opened) = (code.mutable(0), code.block());
        let fresh = code.block();
        let resumes = code.apply(Op::And, self.turn.start, RESUMES);
        code.rarely(resumes);
        code.jump(fresh);
        code.end();
        let walk = self.write_first(code, level, store, &key, row);
        code.jump(opened);
        code.end();
        let Some(walk) = walk else {
            code.end();
            return None;
        };
        let (saved, end) = (
            code.load(self.turns.shared, CURSORS + 8 * number as i64),
            if let Walk::Chain(_, end) = walk { end } else { 0 },
        );
        code.set(row, saved);
        let (passing, state) = (code.repeat(), code.load_as(Width::Half, row, 0));
        let (is_alive, is_end) = (code.apply(Op::Ne, state, DEAD), code.apply(Op::Eq, row, end));
        let stays = code.apply(Op::Or, is_alive, is_end);
        code.jump_if(stays, opened);
        code.update(self.turn.start, Op::And, !RESUMES);
        walk.write_step(code, row);
        code.jump(passing);
        code.end();
        code.end();

        let again = code.repeat();
        let is_end = code.apply(Op::Eq, row, end);
        code.jump_if(is_end, outer);
        ends.push((code.depth(), row, walk, again));
        let next = code.block();
        self.next.push(next);
        let differing =
            level.index.key.iter().zip(&key).map(|(part, word)| (code.load(row, store.schema.offset(part)), *word));
        for (found, wanted) in differing.collect::<Vec<_>>() {
            let differs = code.apply(Op::Ne, found, wanted);
            code.jump_if(differs, next);
        }
        for earlier in self.participants.iter().skip(1).filter(|earlier| earlier.store == level.store) {
            let is_taken = code.apply(Op::Eq, row, earlier.row);
            code.jump_if(is_taken, next);
        }
        code.charge(cost::CANDIDATE);
        if let Some(counter) = self.waste_counter(level) {
            let price = code.load(counter, ROW_PRICE);
            code.increase(counter, price);
        }
        // The last loop over plain numbers makes no garbage, and is no longer than its store.
        let is_plain = |store: &usize| self.turns.stores[*store].layout.tags.iter().all(|tag| *tag < STRING);
        let are_tests_plain = self.outline.conjuncts.iter().all(|(expr, _)| code.facts.is_plain(&Survey::of(expr)));
        if number + 1 < self.plan.levels.len() && level.index.key.is_empty()
            || !are_tests_plain
            || !self.plan.role.stores.iter().all(is_plain)
        {
            code.poll();
        }
        let mut words: Vec<_> =
            (0..store.layout.width()).map(|column| code.load(row, store.schema.field(column))).collect();
        for (part, value) in level.index.key.iter().zip(&values) {
            if let (KeyPart::Column(column), Val::Word(_, word)) = (part, value)
                && value.tag() == Some(store.layout.tags[*column])
            {
                words[*column] = *word;
            }
        }
        Some((row, words))
    }

    /// Sets `row` to a level's first candidate.
    fn write_first(
        &self,
        code: &mut Compiler,
        level: &Level,
        store: &Store,
        key: &[Operand],
        row: Operand,
    ) -> Option<Walk> {
        if level.index.ranges.is_empty() {
            let Some(chain) = store.schema.chains.iter().position(|(key, _)| *key == level.index.key) else {
                let (stride, first) = (store.schema.stride(), code.load_as(Width::Half, store.header, ROWS));
                let (walk, before) =
                    (Walk::Rows(store.header, stride, self.turns.shared + PASSED), code.apply(Op::Sub, first, stride));
                code.set(row, before);
                walk.write_step(code, row);
                return Some(walk);
            };
            let head = if key.is_empty() { (store.header + ENDS).into() } else { store.write_bucket(code, chain, key) };
            let first = code.load_as(Width::Half, head, 0);
            code.set(row, first);
            return Some(Walk::Chain(Schema::links(chain), if key.is_empty() { store.end_of_scan(chain) } else { 0 }));
        }
        let tree = store.schema.trees.iter().find(|(index, _)| *index == level.index)?.1.clone();
        let mut ends = [0, 1].map(|axis| [Bounds::ALL.low[axis], Bounds::ALL.high[axis]].map(float));
        for (column, constraint) in &level.constraints {
            let axis = usize::from(level.index.ranges[0] != *column);
            constraint.write_narrowing(code, store.layout.tags[*column], &mut ends[axis])?;
        }
        if level.index.ranges.len() == 1 {
            // Every row lies at 0 on the unused axis, and a closed box lets the search start low in the tree.
            ends[1] = [float(0.0); 2];
        }
        let search = Rc::new(RefCell::new(Search::default()));
        let state = search.clone();
        let next = Rc::new(move |runtime: &crate::vm::Runtime| {
            let (index, search) = (&mut *tree.borrow_mut(), &mut *state.borrow_mut());
            while let Some(row) = search.next(&mut index.tree).map(|number| index.row(runtime, number)) {
                if runtime.memory.half(row) != DEAD {
                    return row;
                }
            }
            0
        });
        let (arguments, first) = ([ends.as_flattened(), key].concat(), next.clone());
        let [_, found] = code.host(&arguments, move |context, arguments| {
            let [low, high] = [[0, 2], [1, 3]].map(|places| places.map(|at| f64::from_bits(arguments[at] as u64)));
            search.borrow_mut().start(combine(arguments[4..].iter().copied()), Bounds { low, high });
            Ok(Cell::int(first(context)))
        });
        code.set(row, found);
        Some(Walk::Tree(next))
    }

    /// The address of the count by which a scan is found to need a range index.
    fn waste_counter(&self, level: &Level) -> Option<i64> {
        let counter = self.turns.waste.get(&(self.plan.role.clone(), level.position));
        counter.copied().filter(|_| level.index.ranges.is_empty())
    }

    fn count_waste(&self, code: &mut Compiler, level: &Level, change: i64) {
        if let Some(counter) = self.waste_counter(level) {
            code.increase(counter, change);
        }
    }

    fn write_tests(&mut self, code: &mut Compiler, level: &Level, reject: Label) -> Option<()> {
        let in_range =
            level.tests.iter().filter(|place| level.constraints.iter().any(|(_, it)| it.conjunct == **place)).count();
        for (place, count) in level.tests.iter().zip(1..) {
            let pending = (code.mutable(0), Rc::default());
            if self.write_conjunct(code, *place, reject, Some(&pending))? {
                self.pending[*place] = Some(pending);
            }
            if count == in_range {
                self.count_waste(code, level, -BREAK_EVEN.1);
            }
        }
        Some(())
    }

    /// What is left of the condition once the match is whole, in written order.
    fn write_condition(&mut self, code: &mut Compiler, reject: Label) -> Option<()> {
        for place in 0..self.outline.conjuncts.len() {
            if let Some((is_pending, fault)) = self.pending[place].clone() {
                code.rarely(is_pending);
                code.attempt(&[], &Ty::Never, move |_, _| Err(fault.borrow().clone().expect("a fault was put by")));
                code.end();
            } else if self.plan.levels.iter().all(|level| !level.tests.contains(&place)) {
                // No other row of a deeper level can change what it read.
                self.write_conjunct(
                    code,
                    place,
                    self.plan.known_at[place].map_or(reject, |level| self.next[level]),
                    None,
                )?;
            }
        }
        if self.is_doubtful {
            self.turns.write_note(code, self.turns.record.right_types(self.plan.role.rule));
        }
        Some(())
    }

    /// Goes to `reject` if a conjunct is false or meets a wrong type. Says whether it may have another fault.
    fn write_conjunct(
        &mut self,
        code: &mut Compiler,
        place: usize,
        reject: Label,
        pending: Option<&Pending>,
    ) -> Option<bool> {
        let (expr, rule, record) = (self.outline.conjuncts[place].0, self.plan.role.rule, self.turns.record);
        let (doubtful, mistyped, start) =
            (code.unit.doubtful_calls, code.unit.mistyped_calls, code.function.code.len());
        code.charge(Survey::of(expr).cost() - 1);
        let (holds, handler, is_false) = (code.block(), code.block(), code.block());
        let outer = std::mem::replace(&mut code.unit.handler, handler);
        let goes_on = code.branch(expr, false, is_false);
        code.unit.handler = outer;
        code.jump(holds);
        code.end();
        let leads_to = |code: &Compiler, label: Label| {
            code.function.code[start..]
                .iter()
                .any(|it| matches!(it, Instruction::Jump(to) | Instruction::JumpIf(_, to) if *to == label))
        };
        let is_mistyped = code.unit.mistyped_calls > mistyped;
        if goes_on.is_none() && is_mistyped && !leads_to(code, is_false) {
            // The types show that this role never reacts.
            let depth = code.depth() - 2;
            code.rewind(start, depth);
            self.is_doubtful = true;
            self.turns.write_note(code, record.wrong_types(rule));
            code.jump(self.next[0]);
            return None;
        }
        if code.unit.doubtful_calls > doubtful || is_mistyped {
            self.is_doubtful = true;
            self.turns.write_note(code, record.right_types(rule));
        }
        code.jump(reject);
        code.end();
        let may_fail = leads_to(code, handler);
        if may_fail {
            let (wrong_types, slot) = (record.wrong_types(rule), pending.map(|pending| pending.1.clone()));
            let [_, is_wrong_type] = code.host(&[], move |context, _| {
                let is_wrong_type = context.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::WrongType);
                if is_wrong_type {
                    Record::note(context, wrong_types);
                } else if let Some(slot) = &slot {
                    slot.replace(context.fault.take());
                }
                Ok(Cell::bool(is_wrong_type))
            });
            code.jump_if(is_wrong_type, reject);
            match pending {
                Some((is_pending, _)) => code.set(*is_pending, 1),
                None => code.jump(outer),
            }
        }
        code.end();
        Some(may_fail)
    }
}

fn write_probe(code: &mut Compiler, probe: &Probe) -> Option<Val> {
    match probe {
        Probe::Variable(slot) => Some(code.local(*slot)),
        Probe::Expression(expr) => code.expression(expr),
        Probe::Pattern(pattern) => match &pattern.kind {
            PatternKind::Literal(literal) => Some(code.literal(literal)),
            PatternKind::Constant(index) => code.constant(*index),
            _ => None,
        },
    }
}
