//! Tests of one ASCII character, which a program that reads a text makes for each of them. Any other string goes to `other`.

use language::ir::BinaryOp;

use super::{Compiler, Val};
use crate::cost;
use crate::ir::{Label, Op, Operand};
use crate::vm::object::SHORT_TEXT;

const ONES: i64 = 0x0101_0101_0101_0101;

impl Compiler<'_, '_> {
    fn demand_character(&mut self, text: Operand, other: Label) {
        let length = self.apply(Op::Shr, text, 56);
        let is_other = self.apply(Op::Ne, length, 1);
        self.jump_if(is_other, other);
    }

    pub(super) fn compare_characters(&mut self, op: BinaryOp, a: Operand, b: Operand, other: Label) -> Val {
        [a, b].into_iter().for_each(|text| self.demand_character(text, other));
        self.comparison(op, [Op::Eq, Op::Lt, Op::Le], a, b).expect("the operator compares")
    }

    /// Whether a text has a character. The members of a constant, such as `"aeiou"`, become a set of bits.
    pub(super) fn has_character(&mut self, text: Operand, character: Operand, other: Label) -> Operand {
        self.demand_character(character, other);
        self.charge(cost::ELEMENT);
        if let Operand::Const(word) = text {
            let members = self.context.with_text(word, |bytes| {
                bytes.iter().filter(|byte| byte.is_ascii()).fold(0u128, |set, byte| set | 1 << byte)
            });
            let is_high = self.apply(Op::And, character, 64);
            let half = self.select(is_high, (members >> 64) as i64, members as i64);
            let shifted = self.apply(Op::Shr, half, character);
            return self.apply(Op::And, shifted, 1);
        }
        let (length, byte) = (self.apply(Op::Shr, text, 56), self.apply(Op::And, character, 0x7f));
        let is_long = self.apply(Op::Lt, SHORT_TEXT as i64, length);
        self.jump_if(is_long, other);
        self.jump_unless(byte, other);
        // No byte has its top bit, so adding 127 sets that bit in just those which differ.
        let copies = self.apply(Op::Mul, byte, ONES);
        let differences = self.apply(Op::Xor, text, copies);
        let carried = self.apply(Op::Add, differences, 0x7f * ONES);
        let flags = self.apply(Op::And, carried, ONES << 7 & ((1 << 56) - 1));
        self.apply(Op::Ne, flags, ONES << 7 & ((1 << 56) - 1))
    }
}
