//! Making lists, and adding an element at either end.

use language::ir::{BinaryOp, Expr, ExprKind, Item, Span};
use language::ops::MAX_ELEMENTS;

use super::operation::Use;
use super::{Compiler, Sink, Ty, Val};
use crate::cost;
use crate::fault::Fault;
use crate::ir::{FRAME, Instruction, Op, Operand, Width};
use crate::vm::object::*;
use crate::vm::{Cell, End, Operation, address, class_of};

/// The free cells of a new list that is empty or about to be spread into, and of one that a loop of unknown length fills.
const ROOM: i64 = 5;
const LOOP_ROOM: i64 = 13;
/// No loop gets more room ahead, since it may fail or yield nothing.
const MOST_ROOM: i64 = 1 << 22;

/// The `x` of `[x]`.
pub(super) fn only_element(list: &Expr) -> Option<&Expr> {
    let ExprKind::List(items) = &list.kind else { return None };
    if let [Item::One(element)] = &items[..] { Some(element) } else { None }
}

impl Compiler<'_, '_> {
    pub(super) fn list(&mut self, items: &[Item], span: Span) -> Option<Val> {
        fn single(item: &Item) -> Option<&Expr> {
            if let Item::One(expr) = item { Some(expr) } else { None }
        }
        let first = self.expressions(items.iter().map_while(single))?;
        self.unit.span = span;
        match &items[first.len()..] {
            [] => Some(self.list_of(&first, if first.is_empty() { ROOM } else { 0 }, true)),
            [Item::Spread(rest)] if !first.is_empty() && matches!(rest.kind, ExprKind::Local(_)) => {
                let value = self.expression(rest)?;
                self.prepend(&first, &value, span, |this| this.fill_list(&first, &items[first.len()..]))
            }
            [item @ Item::For { filter, body, .. }] if first.is_empty() && matches!(body[..], [Item::One(_)]) => {
                self.comprehension(item, if filter.is_some() { LOOP_ROOM } else { MOST_ROOM })
            }
            later => self.fill_list(&first, later),
        }
    }

    /// The list of a loop that yields at most one element for each that it reads, and so knows how much room it needs.
    fn comprehension(&mut self, item: &Item, most: i64) -> Option<Val> {
        let (list, room, slot) = (self.mutable(0), self.mutable(0), self.reserve_slot());
        let mut sink = Sink::List(list, slot, Ty::Never);
        self.for_item(item, &mut sink, &mut |this, count| {
            let is_few = this.apply(Op::LtUnsigned, count, most);
            let wanted = this.select(is_few, count, most);
            let empty = this.empty_list(wanted);
            this.set(room, wanted);
            this.set(list, empty);
            this.store(Operand::Var(FRAME), slot, empty);
        })?;
        if most > LOOP_ROOM {
            // A pattern that few elements match would leave a short list in a long buffer.
            let length = self.stored_length(list);
            let twice = self.apply(Op::Mul, length, 2);
            let fair = self.apply(Op::Add, twice, LOOP_ROOM);
            let is_sparse = self.apply(Op::Lt, fair, room);
            self.rarely(is_sparse);
            let [_, copy] = self.host(&[list], |context, list| context.shrunk(list[0]).map(Cell::int));
            self.set(list, copy);
            self.store(Operand::Var(FRAME), slot, copy);
            self.end();
        }
        sink.into_list()
    }

    fn fill_list(&mut self, first: &[Val], later: &[Item]) -> Option<Val> {
        let has_loop = later.iter().any(|item| matches!(item, Item::For { .. }));
        let start = self.list_of(first, if has_loop { LOOP_ROOM } else { ROOM }, false);
        let [_, list] = self.boxed(&start);
        let mut sink = Sink::List(self.mutable(list), self.reserve_slot(), start.ty().element());
        self.items(later, &mut sink)?;
        sink.into_list()
    }

    /// A new list with at least so many free cells after it, which is yet to be kept.
    fn empty_list(&mut self, room: Operand) -> Operand {
        let (list, done, other) = (self.mutable(0), self.block(), self.block());
        let granules = self.apply(Op::Add, room, HEADER / CELL + 1);
        let is_long = self.apply(Op::Le, address::CLASSES_LISTED, granules);
        self.jump_if(is_long, other);
        let entry = self.apply(Op::Shl, granules, 3);
        let [cursor, size] = [0, 4].map(|offset| self.load_as(Width::Half, entry, address::CLASSES + offset));
        let (object, end) = (self.load(cursor, 0), self.load(cursor, 8));
        let (is_full, next) = (self.apply(Op::Eq, object, end), self.apply(Op::Add, object, size));
        self.jump_if(is_full, other);
        let (data, edge) = (self.apply(Op::Add, object, HEADER), self.apply(Op::Sub, next, CELL));
        self.store(cursor, 0, next);
        self.store(object, SUMMARY, summary::EMPTY);
        self.store(object, DATA, data);
        self.store(edge, 0, EDGE);
        self.set(list, object);
        self.jump(done);
        self.end();
        self.rarely(1.into());
        let [_, object] = self.host(&[room], |context, room| context.empty_list(room[0] as usize).map(Cell::int));
        self.set(list, object);
        self.end();
        self.end();
        list
    }

    /// Some elements before a list. Where that is no list, `otherwise` writes the code.
    pub(super) fn prepend(
        &mut self,
        first: &[Val],
        rest: &Val,
        span: Span,
        otherwise: impl FnOnce(&mut Self) -> Option<Val>,
    ) -> Option<Val> {
        self.unit.span = span;
        let (mut merge, other) = (self.begin_merge(), self.block());
        if let Some(Val::Word(known, list)) = self.narrow(rest, LIST, other) {
            let longer =
                first.iter().rev().enumerate().fold(list, |list, (at, it)| self.push(list, it, End::Front, at > 0));
            let element = first.iter().fold(known.element(), |all, element| all.join(&element.ty()));
            self.keep(&Val::Word(known, longer));
            self.arm(&mut merge, Some(Val::Word(Ty::list(element).bounded(), longer)));
        }
        self.end();
        if rest.tag() != Some(LIST) {
            self.emit(Instruction::Guess);
            let other = otherwise(self);
            self.arm(&mut merge, other);
        }
        self.merged(merge)
    }

    /// A list of these values, with at least so many free cells after them. Unless it `is_final`, its header is new.
    pub(super) fn list_of(&mut self, elements: &[Val], room: i64, is_final: bool) -> Val {
        let (cells, count) = (self.all_boxed(elements), elements.len() as i64);
        let known = Ty::list(elements.iter().fold(Ty::Never, |all, element| all.join(&element.ty())));
        if is_final
            && count > 1
            && let Some(list) = self.made_once(&cells, |context, cells| context.list_of(cells))
        {
            return Val::Word(known, list);
        }
        let bytes = HEADER + CELL * (count + room + 1);
        let list = self.allocate(bytes);
        let data = self.apply(Op::Add, list, HEADER);
        self.store(list, LENGTH, count | count << 32);
        self.store(list, DATA, data);
        self.store(list, class_of(bytes as usize).map_or(bytes, |(_, size)| size as i64) - CELL, EDGE);
        self.fill(LIST, list, HEADER, &cells);
        Val::Word(known, list)
    }

    /// `list @ [element]`.
    pub(super) fn append(&mut self, list: &Val, element: &Val, span: Span) -> Option<Val> {
        self.unit.span = span;
        let (mut merge, other) = (self.begin_merge(), self.block());
        if let Some(Val::Word(known, list)) = self.narrow(list, LIST, other) {
            let longer = self.push(list, element, End::Back, false);
            self.arm(&mut merge, Some(Val::Word(Ty::list(known.element().join(&element.ty())), longer)));
        }
        self.end();
        if list.tag() != Some(LIST) {
            let operands = [list.clone(), self.list_of(std::slice::from_ref(element), 0, true)];
            self.unit.doubtful_calls += 1;
            self.call_host(
                Use { operation: Operation::Binary(BinaryOp::Concat), operands: &operands, span },
                &Ty::Never,
            );
        }
        let longer = self.merged(merge)?;
        self.keep(&longer);
        Some(longer)
    }

    /// A list with one more element, which is yet to be kept. If no one else has the header, it is used again.
    pub(super) fn push(&mut self, list: Operand, element: &Val, end: End, is_own: bool) -> Operand {
        self.charge(cost::PUSH);
        let (cell, span, result) = (self.boxed(element), self.unit.span, self.mutable(list));
        let (length, data) = (self.load_as(Width::Half, list, FLAT_LENGTH), self.load(list, DATA));
        let done = self.block();
        // Without cells this is address 0, which is never free.
        let tip = if end == End::Back {
            let offset = self.apply(Op::Mul, length, CELL);
            self.apply(Op::Add, data, offset)
        } else {
            let before = self.apply(Op::Sub, data, CELL);
            self.select(data, before, 0)
        };
        let mut neighbour = self.load(tip, 0);
        if end == End::Front {
            // A stack often gets back the very element that it has lost.
            let word = self.load(tip, 8);
            let [tags, words] = [(neighbour, cell[0]), (word, cell[1])].map(|(old, new)| self.apply(Op::Xor, old, new));
            let differs = self.apply(Op::Or, tags, words);
            neighbour = self.select(differs, neighbour, 0);
        }
        self.rarely(neighbour);
        let longer = self.attempt(&[cell[0], cell[1], list], &Ty::list(Ty::Any), move |context, arguments| {
            if context.length(Cell::new(LIST, arguments[2])) == MAX_ELEMENTS {
                return Err(Fault::too_many(span));
            }
            let longer = context.add_element(arguments[2], Cell::new(arguments[0], arguments[1]), end)?;
            context.check_limits(Cell::new(LIST, longer), span)
        });
        if let Some(Val::Word(_, longer)) = longer {
            self.set(result, longer);
        }
        self.jump(done);
        self.end();
        self.store_tip(tip, cell);
        let (before, lengths) = (self.load(list, SUMMARY), self.load(list, LENGTH));
        let (after, lengths) = (self.include(before, cell), self.apply(Op::Add, lengths, 1 + (1 << 32)));
        if !is_own {
            let header = self.allocate(HEADER);
            self.set(result, header);
        }
        if !is_own || end == End::Front {
            self.store(result, DATA, if end == End::Back { data } else { tip });
        }
        self.store(result, SUMMARY, after);
        self.store(result, LENGTH, lengths);
        if !matches!(cell[0], Operand::Const(..STRING)) {
            self.check_limits(LIST, result, after);
        }
        self.end();
        result
    }
}
