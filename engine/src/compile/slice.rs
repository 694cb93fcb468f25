//! Taking part of a list or a string, and joining lists, in the cases that need little or nothing of the host.

use language::ir::{BinaryOp, Span};
use language::ops::MAX_ELEMENTS;

use super::operation::Use;
use super::{Compiler, Ty, Val};
use crate::cost;
use crate::fault::Fault;
use crate::ir::{Label, Op, Operand, Width};
use crate::vm::object::*;
use crate::vm::{Cell, Operation};

impl Compiler<'_, '_> {
    pub(super) fn slice(&mut self, given: Use) -> Option<Val> {
        let (whole, from, to) = match given.operands {
            [whole, Val::Word(Ty::INT, from)] => (whole, *from, i64::MAX.into()),
            [whole, Val::Word(Ty::INT, from), Val::Word(Ty::INT, to)] => (whole, *from, *to),
            _ => return None,
        };
        match whole {
            Val::Word(known @ Ty::List(_), list) => {
                self.or_else(given, |this, other| Val::Word(known.clone(), this.slice_list(*list, from, to, other)))
            }
            Val::Word(Ty::STRING, text) => {
                self.or_else(given, |this, other| Val::Word(Ty::STRING, this.slice_text(*text, from, to, other)))
            }
            _ => None,
        }
    }

    /// How many elements lie between two positions. Goes to `other` unless `from` is at most `to` and the length.
    fn span_within(&mut self, from: Operand, to: Operand, length: Operand, other: Label) -> Operand {
        let is_inside = self.apply(Op::Lt, to, length);
        let end = self.select(is_inside, to, length);
        let (is_negative, is_reversed) = (self.apply(Op::Lt, from, 0), self.apply(Op::Lt, end, from));
        let is_odd = self.apply(Op::Or, is_negative, is_reversed);
        self.jump_if(is_odd, other);
        self.apply(Op::Sub, end, from)
    }

    /// A new header for a part of a flat list of plain words. It charges what the host would for any other list.
    fn slice_list(&mut self, list: Operand, from: Operand, to: Operand, other: Label) -> Operand {
        let (length, data, bound) = (self.stored_length(list), self.load(list, DATA), self.load(list, SUMMARY));
        self.jump_unless(data, other);
        let plain_summary = |this: &mut Self, length: Operand| {
            let weight = this.apply(Op::Mul, length, summary::WEIGHT);
            this.apply(Op::Add, weight, summary::EMPTY)
        };
        let expected = plain_summary(self, length);
        let holds_more = self.apply(Op::Ne, bound, expected);
        self.jump_if(holds_more, other);
        let count = self.span_within(from, to, length, other);
        let (part, offset) = (self.allocate(HEADER), self.apply(Op::Mul, from, CELL));
        let (bound, lengths, start) =
            (plain_summary(self, count), self.apply(Op::Mul, count, 1 + (1 << 32)), self.apply(Op::Add, data, offset));
        for (field, word) in [(SUMMARY, bound), (LENGTH, lengths), (DATA, start)] {
            self.store(part, field, word);
        }
        self.keep(&Val::Word(Ty::list(Ty::Any), part));
        self.charge(cost::BOXED_CALL + cost::LIST);
        part
    }

    /// A part of an ASCII string that is short enough to lie in a word.
    fn slice_text(&mut self, text: Operand, from: Operand, to: Operand, other: Label) -> Operand {
        let [characters, bytes] = self.measure(text);
        let is_wide = self.apply(Op::Ne, characters, bytes);
        self.jump_if(is_wide, other);
        let count = self.span_within(from, to, characters, other);
        let is_long = self.apply(Op::Lt, SHORT_TEXT as i64, count);
        self.jump_if(is_long, other);
        let skipped = self.apply(Op::Shl, from, 3);
        let (shifted, is_stored) = (self.apply(Op::Shr, text, skipped), self.is_pointer(text));
        let word = self.mutable(shifted);
        self.when(is_stored);
        // The word may reach past the text, but not past the memory, which always has slack after the heap.
        let address = self.apply(Op::Add, text, from);
        let stored = self.load_as(Width::Word, address, HEADER);
        self.set(word, stored);
        self.end();
        let bits = self.apply(Op::Shl, count, 3);
        let unwanted = self.apply(Op::Shl, -1, bits);
        let mask = self.apply(Op::Xor, unwanted, -1);
        let (kept, top) = (self.apply(Op::And, word, mask), self.apply(Op::Shl, count, 56));
        self.charge(cost::ELEMENT);
        self.apply(Op::Or, kept, top)
    }

    /// Joins two flat lists of which one has a single element, where the other's neighbouring cell is free. Rules that
    /// gather values into lists do little else. It charges what the host would for any other pair.
    pub(super) fn join_single(&mut self, left: Operand, right: Operand, other: Label) -> Operand {
        let [first, second] = [left, right].map(|list| self.load_as(Width::Half, list, FLAT_LENGTH));
        let [a, b] = [left, right].map(|list| self.load(list, DATA));
        let grows_back = self.apply(Op::Eq, second, 1);
        let (single, many) = (self.select(grows_back, second, first), self.select(grows_back, first, second));
        let is_longer = self.apply(Op::Ne, single, 1);
        self.jump_if(is_longer, other);
        self.jump_unless(many, other);
        let bytes = self.apply(Op::Mul, first, CELL);
        let (after, before) = (self.apply(Op::Add, a, bytes), self.apply(Op::Sub, b, CELL));
        let (tip, source) = (self.select(grows_back, after, before), self.select(grows_back, b, a));
        let neighbour = self.load(tip, 0);
        self.jump_if(neighbour, other);
        let cell = [self.load(source, 0), self.load(source, 8)];
        let grown = self.select(grows_back, left, right);
        let (old, lengths) = (self.load(grown, SUMMARY), self.load(grown, LENGTH));
        let (bound, lengths) = (self.include(old, cell), self.apply(Op::Add, lengths, 1 + (1 << 32)));
        // The host says whether a list that is this heavy breaks a limit. No deeper list than its parts is made here.
        let is_heavy = self.apply(Op::Le, summary::WEIGHT << 30, bound);
        self.jump_if(is_heavy, other);
        self.store_tip(tip, cell);
        let (header, start) = (self.allocate(HEADER), self.select(grows_back, a, before));
        for (field, word) in [(SUMMARY, bound), (LENGTH, lengths), (DATA, start)] {
            self.store(header, field, word);
        }
        self.keep(&Val::Word(Ty::list(Ty::Any), header));
        self.charge(cost::BOXED_CALL + cost::LIST);
        header
    }

    /// `left @ [middle] @ right`, where `left` is known to be a list.
    pub(super) fn splice(&mut self, [left, middle, right]: [Val; 3], span: Span) -> Option<Val> {
        let known = Ty::list(left.ty().element().join(&middle.ty()).join(&right.ty().element())).bounded();
        let arguments = self.all_boxed(&[left, middle, right]);
        self.attempt(&arguments, &known, move |context, words| {
            let [left, middle, right] = [0, 2, 4].map(|place| Cell::new(words[place], words[place + 1]));
            if right.tag != LIST {
                return context.operate(
                    Operation::Binary(BinaryOp::Concat),
                    &[left.tag, left.word, right.tag, right.word],
                    span,
                );
            }
            if context.length(left) + context.length(right) >= MAX_ELEMENTS {
                return Err(Fault::too_many(span));
            }
            context.charge(cost::BOXED_CALL + cost::LIST);
            let list = context.splice(left.word, middle, right.word)?;
            context.check_limits(Cell::new(LIST, list), span)
        })
    }
}
