//! The code that finds, adds and removes a store's rows. It does what [`Store`] does on the host.

use super::store::*;
use crate::compile::Compiler;
use crate::ir::{Label, Op, Operand, Width};
use crate::vm::Cell;

/// Puts a row into a chain, behind the link at the address `before`.
fn write_link(code: &mut Compiler, row: Operand, links: i64, before: Operand) {
    let (next, own) = (code.load_as(Width::Half, before, 0), code.apply(Op::Add, row, links));
    for (base, offset, half) in [(own, 0, next), (own, BACK, before), (before, 0, row), (next, links + BACK, own)] {
        code.store_as(Width::Half, base, offset, half);
    }
}

fn write_unlink(code: &mut Compiler, row: Operand, links: i64) {
    let (next, before) = (code.load_as(Width::Half, row, links), code.load_as(Width::Half, row, links + BACK));
    code.store_as(Width::Half, before, 0, next);
    code.store_as(Width::Half, next, links + BACK, before);
}

impl Store {
    /// Makes a row the first that scans find.
    pub fn write_promotion(&self, code: &mut Compiler, row: Operand) {
        if let Some(chain) = self.schema.chains.iter().position(|(key, _)| key.is_empty()) {
            write_unlink(code, row, Schema::links(chain));
            write_link(code, row, Schema::links(chain), (self.header + ENDS).into());
        }
    }

    /// The address of the bucket for a key.
    pub fn write_bucket(&self, code: &mut Compiler, chain: usize, parts: &[Operand]) -> Operand {
        let key = parts[1..].iter().fold(parts[0], |key, part| {
            let spread = code.apply(Op::Mul, key, KEY_FACTOR);
            code.apply(Op::Add, spread, *part)
        });
        let (bits, table) = (code.load(self.header, BITS), code.load_as(Width::Half, self.schema.chains[chain].1, 0));
        let (high, rest) = (code.apply(Op::Shr, key, bits), code.apply(Op::Sub, 64, bits));
        let mixed = code.apply(Op::Mul, high, KEY_FACTOR);
        let (shift, mask) = (code.apply(Op::ShrUnsigned, mixed, rest), code.apply(Op::ShrUnsigned, -1, rest));
        let sum = code.apply(Op::Add, key, shift);
        let bucket = code.apply(Op::And, sum, mask);
        let offset = code.apply(Op::Shl, bucket, 2);
        code.apply(Op::Add, table, offset)
    }

    /// Adds a searched row, or changes nothing and goes to `full`.
    pub fn write_insert(&self, code: &mut Compiler, fields: &[Operand], full: Label) {
        let (schema, header, mut words) = (&self.schema, self.header, fields.to_vec());
        if let Some(derive) = schema.derive {
            words.extend(code.call_function(derive, fields, &vec![false; schema.derived.len()]));
        }
        let (row, taken) = (code.load(header, FREE), code.block());
        code.when(row);
        let next_free = code.load_as(Width::Half, row, NEXT_FREE);
        code.store(header, FREE, next_free);
        code.jump(taken);
        code.end();
        let (extent, end) = (code.load(header, EXTENT), code.load(header, END));
        let (is_full, after) = (code.apply(Op::Eq, extent, end), code.apply(Op::Add, extent, schema.stride()));
        code.jump_if(is_full, full);
        code.store(header, EXTENT, after);
        code.set(row, extent);
        code.end();
        code.store(row, 0, SEARCHED);
        words.iter().zip(0..).for_each(|(word, column)| code.store(row, schema.field(column), *word));
        for (chain, (key, _)) in schema.chains.iter().enumerate() {
            let parts: Vec<_> =
                key.iter().map(|part| words[(schema.offset(part) - schema.field(0)) as usize / 8]).collect();
            let before = match key.is_empty() {
                true => code.load_as(Width::Half, header, ENDS + BACK),
                false => self.write_bucket(code, chain, &parts),
            };
            write_link(code, row, Schema::links(chain), before);
        }
        self.write_for_trees(code, row, RangeIndex::insert);
        code.increase(header + LEN, 1);
    }

    pub fn write_remove(&self, code: &mut Compiler, row: Operand) {
        (0..self.schema.chains.len()).for_each(|chain| write_unlink(code, row, Schema::links(chain)));
        self.write_for_trees(code, row, RangeIndex::remove);
        let free = code.load(self.header, FREE);
        code.store_as(Width::Half, row, 0, DEAD);
        code.store_as(Width::Half, row, NEXT_FREE, free);
        code.store(self.header, FREE, row);
        code.increase(self.header + LEN, -1);
    }

    fn write_for_trees(
        &self,
        code: &mut Compiler,
        row: Operand,
        change: fn(&mut RangeIndex, &crate::vm::Runtime, i64),
    ) {
        for tree in self.schema.trees.iter().map(|(_, tree)| tree.clone()) {
            code.host(&[row], move |context, row| {
                change(&mut tree.borrow_mut(), context, row[0]);
                Ok(Cell::DONE)
            });
        }
    }
}
