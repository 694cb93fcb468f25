//! The code of a turn: the molecule on top of the stack tries its roles, and reacts or joins its store.
//!
//! A turn ends at its first reaction. If the molecule is still there, it goes back on top of the stack, and its next
//! turn takes up the search at the rows where this one ended.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use language::ir::{BinaryOp, ExprKind, PatternKind};

use super::agenda::StaleRows;
use super::outline::Outline;
use super::plan::{Plan, Role};
use super::prefetch::Lookups;
use super::record::Record;
use super::store::{ACTIVE, KeyPart, Schema, Store};
use crate::compile::{Compiler, Ty, Val};
use crate::cost;
use crate::ir::{FunctionId, Label, Op, Operand, WORK};
use crate::vm::address::{COMMITTED_TOP, COMMITTED_WORK, PAUSE_AT, TOP};
use crate::vm::object::{RULE, SYMBOL};
use crate::vm::{Cell, Head};

/// The words that a solution's code shares with the host. `START` is 0, or says how the next turn starts: at which
/// role, whether at the rows in `CURSORS`, and whether the roles before that one are still to be tried.
pub(super) const START: i64 = 0;
pub(super) const RESUMES: i64 = 1;
pub(super) const WRAPS: i64 = 2;
pub(super) const ROLE: i64 = 4;
/// The store of the molecule that is having its turn.
pub(super) const CURRENT: i64 = 8;
/// How many dead rows the scans without a chain have passed over.
pub(super) const PASSED: i64 = 16;
/// For each level the row at which the last search ended.
pub(super) const CURSORS: i64 = 24;

/// Why the code returned: the next turn is not its own or not yet due, or the molecule in hand has been searched and
/// its store is full. From `FAILED` up, that role of the molecule in hand has failed.
pub(super) const PAUSED: i64 = 0;
pub(super) const FULL: i64 = 1;
pub(super) const FAILED: i64 = 2;

/// What the code of a solution's turns is written from.
pub(super) struct Turns<'a, 'p> {
    pub stores: &'a [Store],
    pub outlines: &'a [Option<Outline<'p>>],
    /// For each store and column, whether its value can decide if some rule reacts.
    pub tested: Vec<Vec<bool>>,
    pub shared: i64,
    pub depth: usize,
    pub record: &'a Rc<Record>,
    pub stale: &'a Rc<RefCell<StaleRows>>,
    pub queue: usize,
    pub lookups: &'a Rc<Lookups>,
    /// The addresses at which scans count what a range index would have spared them.
    pub waste: &'a HashMap<(Role, usize), i64>,
}

/// The variables and labels of the turn in the making.
pub(super) struct Turn {
    pub words: Vec<Operand>,
    /// What `START` was. Its `RESUMES` is cleared as soon as a level moves on.
    pub start: Operand,
    /// The place of the role in the making.
    pub role: usize,
    /// Where code goes after a reaction.
    pub reacted: Label,
    /// The work count when the role began, and the work of its rule in this turn.
    pub mark: Operand,
    pub spent: Operand,
}

impl Turn {
    pub fn write_tally(&self, code: &mut Compiler) {
        let work = code.apply(Op::Sub, Operand::Var(WORK), self.mark);
        code.update(self.spent, Op::Add, work);
        code.set(self.mark, Operand::Var(WORK));
    }
}

impl Store {
    /// Matches a participant's pattern with a molecule of this store, given by column.
    pub fn write_match(
        &self,
        code: &mut Compiler,
        outline: &Outline,
        position: usize,
        words: &[Operand],
        fail: Label,
    ) -> Option<()> {
        let fields = self.layout.tags.iter().zip(words).map(|(tag, word)| Val::Word(Ty::of_tag(*tag), *word));
        let (id, pattern) = (self.id, outline.pattern(position));
        let rule = |code: &mut Compiler| {
            code.attempt(words, &Ty::Tag(RULE), move |context, words| context.assemble(id, words))
        };
        let whole = match (self.layout.head, pattern.map(|pattern| &pattern.kind)) {
            (_, None) => {
                outline
                    .rule
                    .captures
                    .iter()
                    .zip(fields)
                    .try_for_each(|(slot, field)| code.bind(*slot, &field, fail))?;
                return outline
                    .rule
                    .this
                    .map_or(Some(()), |slot| rule(code).and_then(|rule| code.bind(slot, &rule, fail)));
            }
            (_, Some(PatternKind::Bind(None, _))) => return Some(()),
            (Head::Rule(_), _) => rule(code)?,
            (head, _) => {
                let symbol =
                    if let Head::Symbol(word) = head { Some(Val::Word(Ty::Tag(SYMBOL), word.into())) } else { None };
                let parts: Vec<_> = symbol.into_iter().chain(fields).collect();
                if let [only] = &parts[..] { only.clone() } else { Val::Fields(parts.into()) }
            }
        };
        code.matches(pattern?, &whole, &mut fail.clone())
    }

    /// A function from a molecule's fields to its derived keys. The key is 0 where a molecule can never match by it.
    pub fn write_derive(&self, code: &mut Compiler, schema: &Schema, outlines: &[Option<Outline>]) -> FunctionId {
        code.define(self.layout.width(), schema.derived.len(), 0, |code, words| {
            let keys: Vec<_> = schema.derived.iter().map(|_| code.mutable(0)).collect();
            for (part, key) in schema.derived.iter().zip(&keys) {
                let fail = code.block();
                (code.unit.handler, code.unit.deferred) = (fail, Some(Vec::new()));
                if let Some(value) = self.write_part(code, part, words, outlines, fail) {
                    let word = code.key(&value);
                    code.set(*key, word);
                }
                code.end();
            }
            code.give(&keys)
        })
    }

    fn write_part(
        &self,
        code: &mut Compiler,
        part: &KeyPart,
        words: &[Operand],
        outlines: &[Option<Outline>],
        fail: Label,
    ) -> Option<Val> {
        let (rule, position) = match *part {
            KeyPart::Column(at) | KeyPart::Hash(at) => {
                return Some(Val::Word(Ty::of_tag(self.layout.tags[at]), words[at]));
            }
            KeyPart::Variable { rule, position, .. } | KeyPart::Formula { rule, position, .. } => (rule, position),
        };
        let outline = outlines[rule].as_ref()?;
        code.unit.locals = vec![None; outline.rule.slots];
        self.write_match(code, outline, position, words, fail)?;
        code.unit.deferred = None;
        match *part {
            KeyPart::Variable { slot, .. } => Some(code.local(slot)),
            KeyPart::Formula { conjunct, is_left, .. } => {
                let ExprKind::Binary(BinaryOp::Equal, left, right) = &outline.conjuncts[conjunct].0.kind else {
                    return None;
                };
                code.expression(if is_left { left } else { right })
            }
            _ => None,
        }
    }
}

impl Turns<'_, '_> {
    /// A function that takes turns for as long as the molecule on top belongs to one of these stores.
    pub fn write(&self, code: &mut Compiler, stores: &[(usize, &[Plan])]) -> FunctionId {
        let id = code.context.declare();
        code.define_as(id, 0, 1, 0, |code, _| {
            let (top, pause_at, paused) = (code.load(TOP, 0), code.load(PAUSE_AT, 0), code.block());
            let is_due = code.apply(Op::Le, pause_at, Operand::Var(WORK));
            code.jump_if(is_due, paused);
            code.store(COMMITTED_TOP, 0, top);
            code.store(COMMITTED_WORK, 0, Operand::Var(WORK));
            let below = code.apply(Op::Sub, top, 8);
            let (layout, start) = (code.load(below, 0), code.load(self.shared, START));
            for (store, plans) in stores {
                let is_its_turn = code.apply(Op::Eq, layout, self.stores[*store].id as i64);
                code.when(is_its_turn);
                self.write_turn(code, *store, plans, top, start);
                code.tail_call(id, &[]);
                code.end();
            }
            code.end();
            code.give(&[PAUSED.into()])
        });
        id
    }

    fn write_turn(&self, code: &mut Compiler, number: usize, plans: &[Plan], top: Operand, start: Operand) {
        let (store, handler) = (&self.stores[number], code.unit.handler);
        let row = code.apply(Op::Sub, top, store.layout.bytes());
        let words: Vec<_> = (0..store.layout.width() as i64).map(|column| code.load(row, 8 * column)).collect();
        words.iter().zip(0..).for_each(|(word, column)| code.store(store.header, ACTIVE + 8 * column, *word));
        code.store(self.shared, CURRENT, number as i64);
        code.store(self.shared, START, 0);
        let mut rules: Vec<_> = plans.iter().map(|plan| plan.role.rule).collect();
        rules.sort_unstable();
        rules.dedup();
        let spent: Vec<_> = rules.iter().map(|_| code.mutable(0)).collect();
        let (mark, outcome) = (code.mutable(Operand::Var(WORK)), code.mutable(PAUSED));
        code.charge(cost::TURN);
        let (reacted, again) = (code.block(), code.repeat());
        let mut turn = Turn { words, start, role: 0, reacted, mark, spent: mark };
        for (role, plan) in plans.iter().enumerate() {
            (turn.role, turn.spent) = (role, spent[rules.partition_point(|rule| *rule < plan.role.rule)]);
            self.write_role(code, plan, &turn);
        }
        if plans.len() > 1 {
            let wraps = code.apply(Op::And, start, WRAPS);
            code.set(start, 0);
            code.jump_if(wraps, again);
        }
        code.end();
        code.unit.handler = handler;
        let (settled, full) = (code.block(), code.block());
        store.write_insert(code, &turn.words, full);
        code.jump(settled);
        code.end();
        code.set(outcome, FULL);
        code.end();
        code.increase(TOP, -store.layout.bytes());
        code.end();
        rules.iter().zip(spent).for_each(|(rule, work)| code.increase(self.record.work(*rule), work));
        code.rarely(outcome);
        code.give(&[outcome]);
        code.end();
    }

    /// Notes that a rule's condition has met values of the right types, or of wrong ones.
    pub(super) fn write_note(&self, code: &mut Compiler, flag: i64) {
        let noted = code.load(flag, 0);
        let is_first = code.not(noted);
        code.rarely(is_first);
        code.host(&[], move |context, _| {
            Record::note(context, flag);
            Ok(Cell::DONE)
        });
        code.end();
    }
}
