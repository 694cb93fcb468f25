//! The code that finds, adds and removes a store's rows. It does what [`Store`] does on the host.

use super::store::*;
use crate::compile::Compiler;
use crate::ir::{Label, Op, Operand, Width};
use crate::vm::Cell;
use crate::vm::object::{CELL, DATA, HEADER, LENGTH, LIST, STRING, SUMMARY, TWIN};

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
        let (high, rest) = (code.apply(Op::Shr, key, bits), code.load(self.header, OTHER_BITS));
        let mixed = code.apply(Op::Mul, high, KEY_FACTOR);
        let (shift, mask) = (code.apply(Op::ShrUnsigned, mixed, rest), code.load(self.header, MASK));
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
        // A derived key may be the address of a text.
        for ((word, tag), column) in
            words.iter().zip(self.layout.tags.iter().chain(std::iter::repeat(&STRING))).zip(0..)
        {
            code.store_remembered(row, schema.field(column), [(*tag).into(), *word]);
        }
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

    /// Gives a row another list in a column that no rule passes on as it is. The row keeps a header of its own, and
    /// overwrites that, so gathering values into long-lived lists leaves only young garbage.
    pub fn write_owned_list(&self, code: &mut Compiler, row: Operand, column: usize, list: Operand) {
        let (field, bit) = (self.schema.field(column), 1 << column);
        let (flags, header, done) = (code.load_as(Width::Half, row, OWNED), code.load(row, field), code.block());
        let (owns, twins) = (code.apply(Op::And, flags, bit), [header, list].map(|it| code.load(it, TWIN)));
        let (is_shared, has_twin) = (code.not(owns), code.apply(Op::Or, twins[0], twins[1]));
        let needs_header = code.apply(Op::Or, is_shared, has_twin);
        code.when(needs_header);
        let boxed = code.block();
        code.jump_unless(twins[1], boxed);
        let without = code.apply(Op::And, flags, !bit);
        code.store_as(Width::Half, row, OWNED, without);
        code.store_remembered(row, field, [LIST.into(), list]);
        code.jump(done);
        code.end();
        let (own, with) = (code.allocate(HEADER), code.apply(Op::Or, flags, bit));
        code.store_as(Width::Half, row, OWNED, with);
        code.store_remembered(row, field, [LIST.into(), own]);
        code.set(header, own);
        code.end();

        let (old, new) =
            (code.load(header, DATA), [SUMMARY, LENGTH, DATA].map(|offset| (offset, code.load(list, offset))));
        new.into_iter().for_each(|(offset, word)| code.store(header, offset, word));
        // Cells that start where the old ones did, or one before, lie in the same buffer.
        let moved = code.apply(Op::Sub, old, new[2].1);
        let is_elsewhere = code.apply(Op::LtUnsigned, CELL, moved);
        code.when(is_elsewhere);
        code.store_remembered(header, DATA, [LIST.into(), new[2].1]);
        code.end();
        code.end();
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
