//! Lists, strings and tuples: reading them, making lists, and looping over them.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Pattern, Span};
use language::ops::MAX_ELEMENTS;
use language::value::Value;

use super::operation::Use;
use super::{Compiler, Ty, Val};
use crate::batch::Batch;
use crate::cost;
use crate::fault::{Fault, Outcome};
use crate::ir::{FRAME, Label, Op, Operand, WORK, Width};
use crate::vm::object::*;
use crate::vm::{Cell, Context, Operation};

/// Of a solution at least this large, `for` sorts only the shapes that can match.
const LARGE: usize = 64;
/// A longer list repays a call to the host.
const SHORT_SCAN: i64 = 64;

/// Is given each element of a loop, and where to go for the next.
pub(super) type Body<'b, 'a, 'c> = &'b mut dyn FnMut(&mut Compiler<'a, 'c>, &Val, Label);

/// Is given the number of elements, before a loop.
pub(super) type Start<'s> = &'s mut dyn FnMut(&mut Compiler, Operand);

/// The list or the solution that a site is given, or a map's pairs. `what` is the syntax that wants one.
pub(super) fn sequence(context: &mut Context, arguments: &[i64], what: &str, span: Span) -> Outcome<Cell> {
    let cell = Cell::new(arguments[0], arguments[1]);
    match cell.tag {
        LIST | SOLUTION => Ok(cell),
        _ if let Value::Map(map) = context.export(cell) => {
            context.charge(cost::MOLECULE * map.len() as u64);
            context.import(&Value::List(map.pairs().clone()))
        }
        _ => {
            Err(Fault::wrong_type(span, format!("{what} needs a list, a map or a solution, not {}", type_of(cell.tag))))
        }
    }
}

impl<'a, 'c> Compiler<'a, 'c> {
    pub(super) fn on_sequences(&mut self, given: Use) -> Option<Val> {
        use BinaryOp::{Greater, GreaterOrEqual, Less, LessOrEqual};
        match (given.operation, given.operands) {
            (Operation::Builtin(Builtin::Length), [Val::Fields(fields)]) => Some(Val::int(fields.len() as i64)),
            (Operation::Builtin(Builtin::Length), [Val::Word(Ty::STRING, text)]) => {
                Some(Val::int(self.measure(*text)[0]))
            }
            (Operation::Builtin(Builtin::Length), [Val::Word(known, object)])
                if matches!(known.tag()?, TUPLE | LIST | SOLUTION | MAP) =>
            {
                Some(Val::int(self.stored_length(*object)))
            }
            (Operation::Binary(BinaryOp::Index), [sequence, Val::Word(Ty::INT, place)]) => {
                self.index(sequence, *place, given)
            }
            (Operation::Binary(BinaryOp::Concat), [Val::Word(Ty::List(a), left), Val::Word(Ty::List(b), right)]) => {
                let known = Ty::list(a.join(b)).bounded();
                self.or_else(given, |this, other| Val::Word(known, this.join_single(*left, *right, other)))
            }
            (Operation::Builtin(Builtin::Contains), [Val::Word(Ty::STRING, text), Val::Word(Ty::STRING, part)]) => {
                self.or_else(given, |this, other| Val::bool(this.has_character(*text, *part, other)))
            }
            (Operation::Binary(op), [Val::Word(Ty::STRING, a), Val::Word(Ty::STRING, b)])
                if matches!(op, Less | LessOrEqual | Greater | GreaterOrEqual) =>
            {
                self.or_else(given, |this, other| this.compare_characters(op, *a, *b, other))
            }
            (Operation::Builtin(Builtin::Slice), _) => self.slice(given),
            (Operation::Builtin(Builtin::Sum), [Val::Word(Ty::List(element), list)])
                if matches!(**element, Ty::Any | Ty::INT) =>
            {
                self.or_else(given, |this, other| {
                    let total = this.mutable(0);
                    this.scan(*list, INT, other, |this, term| {
                        let (sum, overflows) = this.wide_sum(Op::Add, total, term);
                        this.jump_if(overflows, other);
                        this.set(total, sum);
                    });
                    Val::int(total)
                })
            }
            (
                Operation::Builtin(Builtin::Contains),
                [Val::Word(Ty::List(_), list), Val::Word(Ty::Tag(tag @ (INT | STRING | SYMBOL)), wanted)],
            ) => self.or_else(given, |this, other| {
                let is_found = this.mutable(0);
                this.scan(*list, *tag, other, |this, element| {
                    let is_same = this.apply(Op::Eq, element, *wanted);
                    this.update(is_found, Op::Or, is_same);
                });
                Val::bool(is_found)
            }),
            (
                Operation::Binary(BinaryOp::Add | BinaryOp::Concat),
                [Val::Word(Ty::STRING, a), Val::Word(Ty::STRING, b)],
            ) => {
                // The top byte of a pointer is more than any short text's length.
                let [first, second] = [*a, *b].map(|text| self.apply(Op::Shr, text, 56));
                let length = self.apply(Op::Add, first, second);
                let is_long = self.apply(Op::Lt, SHORT_TEXT as i64, length);
                self.unless(is_long, given, |this| {
                    let (count, bytes) = (this.apply(Op::Shl, second, 56), this.apply(Op::And, *b, (1 << 56) - 1));
                    let shift = this.apply(Op::Shl, first, 3);
                    let (shifted, longer) = (this.apply(Op::Shl, bytes, shift), this.apply(Op::Add, *a, count));
                    Some(Val::Word(Ty::STRING, this.apply(Op::Or, longer, shifted)))
                })
            }
            _ => None,
        }
    }

    /// Visits the elements of a short flat list with one tag, and charges what the host would. Any other goes to `other`.
    fn scan(&mut self, list: Operand, wanted: Tag, other: Label, visit: impl FnOnce(&mut Self, Operand)) {
        let (length, cell) = (self.stored_length(list), self.load(list, DATA));
        let (is_long, bytes) = (self.apply(Op::Lt, SHORT_SCAN, length), self.apply(Op::Mul, length, CELL));
        self.jump_if(is_long, other);
        self.jump_unless(cell, other);
        let (end, done, again) = (self.apply(Op::Add, cell, bytes), self.block(), self.repeat());
        let is_over = self.apply(Op::Eq, cell, end);
        self.jump_if(is_over, done);
        let (tag, word) = (self.load(cell, 0), self.load(cell, 8));
        let differs = self.apply(Op::Ne, tag, wanted);
        self.jump_if(differs, other);
        visit(self, word);
        self.update(cell, Op::Add, CELL);
        self.jump(again);
        self.end();
        self.end();
        let work = self.apply(Op::Mul, length, cost::ELEMENT as i64);
        self.update(Operand::Var(WORK), Op::Add, work);
        self.charge(cost::BOXED_CALL);
    }

    fn index(&mut self, sequence: &Val, place: Operand, given: Use) -> Option<Val> {
        match (sequence, place) {
            (Val::Fields(fields), Operand::Const(place)) => fields.get(place as usize).cloned(),
            (Val::Word(Ty::Tuple(fields), tuple), Operand::Const(place)) => {
                let known = fields.get(place as usize)?;
                self.load_cell(*tuple, FIELDS + CELL * place, known)
            }
            (Val::Word(Ty::STRING, text), _) => {
                let [characters, bytes] = self.measure(*text);
                let (is_inside, is_ascii) =
                    (self.apply(Op::LtUnsigned, place, characters), self.apply(Op::Eq, characters, bytes));
                let is_simple = self.apply(Op::And, is_inside, is_ascii);
                let is_odd = self.not(is_simple);
                self.unless(is_odd, given, |this| {
                    let shift = this.apply(Op::Shl, place, 3);
                    let shifted = this.apply(Op::Shr, *text, shift);
                    let (byte, is_long) = (this.apply(Op::And, shifted, 0xff), this.is_pointer(*text));
                    let byte = this.mutable(byte);
                    this.when(is_long);
                    let address = this.apply(Op::Add, *text, place);
                    let stored = this.load_as(Width::Byte, address, HEADER);
                    this.set(byte, stored);
                    this.end();
                    Some(Val::Word(Ty::STRING, this.apply(Op::Or, byte, 1 << 56)))
                })
            }
            (Val::Word(known, object), _) if matches!(known.tag()?, TUPLE | LIST) && known.element() != Ty::Never => {
                let is_list = known.tag() == Some(LIST);
                let length = self.load_as(Width::Half, *object, if is_list { FLAT_LENGTH } else { LENGTH });
                let is_inside = self.apply(Op::LtUnsigned, place, length);
                let is_odd = self.not(is_inside);
                self.unless(is_odd, given, |this| {
                    let (cells, offset) =
                        (if is_list { this.load(*object, DATA) } else { *object }, this.apply(Op::Mul, place, CELL));
                    let address = this.apply(Op::Add, cells, offset);
                    this.load_cell(address, if is_list { 0 } else { FIELDS }, &known.element())
                })
            }
            _ => None,
        }
    }

    /// A text's characters and bytes.
    pub(super) fn measure(&mut self, text: Operand) -> [Operand; 2] {
        let short = self.apply(Op::Shr, text, 56);
        let (counts, is_long) = ([self.mutable(short), self.mutable(short)], self.is_pointer(text));
        self.when(is_long);
        for (count, offset) in counts.into_iter().zip([LENGTH, TEXT_BYTES]) {
            let stored = self.load_as(Width::Half, text, offset);
            self.set(count, stored);
        }
        self.end();
        counts
    }

    /// A list without its first elements, which it has.
    pub(super) fn tail(&mut self, list: &Val, count: i64) -> Option<Val> {
        let [_, object] = self.boxed(list);
        let (data, mut merge) = (self.load(object, DATA), self.begin_merge());
        let is_boxed = self.not(data);
        self.rarely(is_boxed);
        let [_, rest] =
            self.host(&[object], move |context, it| context.slice(it[0], count as usize, usize::MAX).map(Cell::int));
        self.arm(&mut merge, Some(Val::Word(list.ty(), rest)));
        self.end();
        let rest = self.allocate(HEADER);
        for (offset, change) in
            [(SUMMARY, -count * summary::WEIGHT), (LENGTH, -(count | count << 32)), (DATA, count * CELL)]
        {
            let old = self.load(object, offset);
            let new = self.apply(Op::Add, old, change);
            self.store(rest, offset, new);
        }
        self.arm(&mut merge, Some(Val::Word(list.ty(), rest)));
        let rest = self.merged(merge)?;
        self.keep(&rest);
        Some(rest)
    }

    /// Loops over a range, a list, or those molecules of a solution that may match.
    pub(super) fn each(
        &mut self,
        source: &Expr,
        pattern: &Pattern,
        start: Start,
        body: Body<'_, 'a, 'c>,
    ) -> Option<()> {
        let ExprKind::Binary(BinaryOp::Range, first, last) = &source.kind else {
            let value = self.expression(source)?;
            let list = self.elements(&value, pattern, source.span)?;
            let [_, object] = self.boxed(&list);
            let count = self.stored_length(object);
            start(self, count);
            self.each_element(&list, body);
            return Some(());
        };
        let bounds = self.expressions([&**first, last])?;
        let ([first_tag, first], [last_tag, last]) = (self.boxed(&bounds[0]), self.boxed(&bounds[1]));
        let wrong = [first_tag, last_tag].map(|tag| self.apply(Op::Ne, tag, INT));
        let wrong = self.apply(Op::Or, wrong[0], wrong[1]);
        let given = Use { operation: Operation::Binary(BinaryOp::Range), operands: &bounds, span: source.span };
        self.unit.doubtful_calls += usize::from(wrong != 0.into());
        self.fails_if(wrong, given);
        let (done, is_empty, span) = (self.block(), self.apply(Op::Lt, last, first), self.apply(Op::Sub, last, first));
        let count = self.apply(Op::Add, span, 1);
        let count = self.select(is_empty, 0, count);
        start(self, count);
        self.jump_if(is_empty, done);
        let is_endless = self.apply(Op::LtUnsigned, MAX_ELEMENTS as i64 - 1, span);
        self.fails_if(is_endless, given);
        let number = self.mutable(first);
        let again = self.repeat();
        self.turn(&Val::int(number), body);
        let is_last = self.apply(Op::Eq, number, last);
        self.update(number, Op::Add, 1);
        self.jump_unless(is_last, again);
        self.end();
        self.end();
        Some(())
    }

    fn turn(&mut self, element: &Val, body: Body<'_, 'a, 'c>) {
        self.poll();
        let (depth, next) = (self.depth(), self.block());
        self.unit.loops += 1;
        body(self, element, next);
        self.unit.loops -= 1;
        self.end_to(depth);
    }

    /// What a `for` goes through.
    fn elements(&mut self, value: &Val, pattern: &Pattern, span: Span) -> Option<Val> {
        let (mut merge, other) = (self.begin_merge(), self.block());
        let list = self.narrow(value, LIST, other);
        self.arm(&mut merge, list);
        self.end();
        if value.tag() != Some(LIST) {
            let (cell, pattern) = (self.boxed(value), pattern.clone());
            let sorted = self.attempt(&cell, &Ty::list(Ty::Any), move |context, cell| {
                let cell = sequence(context, cell, "`for`", span)?;
                let Value::Solution(solution) = context.export(cell) else { return Ok(cell) };
                context.charge(cost::MOLECULE * solution.len() as u64);
                context.import(&Value::List(match solution.len() {
                    ..LARGE => solution.sorted().clone(),
                    _ => Batch::from_list(solution.molecules(), |shape| shape.admits(&pattern)).sorted_list(),
                }))
            });
            self.arm(&mut merge, sorted);
        }
        self.merged(merge)
    }

    /// A boxed list is read a piece at a time.
    pub(super) fn each_element(&mut self, list: &Val, body: Body<'_, 'a, 'c>) {
        let ([_, object], depth, slot) = (self.boxed(list), self.depth(), self.reserve_slot());
        let (length, read) = (self.stored_length(object), self.mutable(0));
        let (done, pieces) = (self.block(), self.repeat());
        let is_over = self.apply(Op::Eq, read, length);
        self.jump_if(is_over, done);
        let (piece, data) = (self.mutable(object), self.load(object, DATA));
        let is_boxed = self.not(data);
        let is_partial = self.apply(Op::Or, is_boxed, read);
        self.rarely(is_partial);
        let [_, next] = self.host(&[object, read], |context, it| context.piece(it[0], it[1] as usize).map(Cell::int));
        self.store(Operand::Var(FRAME), slot, next);
        self.set(piece, next);
        self.end();
        let (count, cell) = (self.stored_length(piece), self.load(piece, DATA));
        self.update(read, Op::Add, count);
        let bytes = self.apply(Op::Mul, count, CELL);
        let (end, again) = (self.apply(Op::Add, cell, bytes), self.repeat());
        if let Some(element) = self.load_cell(cell, 0, &list.ty().element()) {
            self.turn(&element, body);
        }
        self.update(cell, Op::Add, CELL);
        let goes_on = self.apply(Op::Ne, cell, end);
        self.jump_if(goes_on, again);
        self.jump(pieces);
        self.end_to(depth);
    }
}
