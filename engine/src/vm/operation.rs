//! Operators and built-ins, as the host does them for compiled code.
//!
//! The language defines them all on boxed values. A few are also done where their operands lie, because boxing those
//! would cost more than the operation. These never fail: they leave every error to the language to explain.

use std::cmp::Ordering;

use language::ir::{BinaryOp, Builtin, Span, UnaryOp};
use language::ops::{MAX_BOXED_ELEMENTS, MAX_ELEMENTS};
use language::value::{List, Value};
use language::{builtin, ops};
use smallvec::SmallVec;

use super::Context;
use super::object::*;
use crate::batch::Batch;
use crate::cost;
use crate::fault::{Fault, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Builtin(Builtin),
}

/// Whether a list is long enough, and flat enough, to sort faster as a batch.
fn sorts_in_columns(list: &List) -> bool {
    (256..=MAX_BOXED_ELEMENTS).contains(&list.len()) && list.contents().depth <= 1 && !list.contents().has_odd_float()
}

impl Operation {
    fn apply(self, operands: &[Value], span: Span) -> Outcome<Value> {
        match (self, operands) {
            (Self::Builtin(Builtin::Sort), [Value::List(list)]) if sorts_in_columns(list) => {
                Ok(Value::List(Batch::from_list(list, |_| true).sorted_list()))
            }
            (Self::Unary(op), _) => ops::unary(op, &operands[0]),
            (Self::Binary(op), _) => ops::binary(op, &operands[0], &operands[1]),
            (Self::Builtin(builtin), _) => builtin::call(builtin, operands),
        }
        .map_err(|error| Fault::from_operator(error, span))
    }
}

impl Context<'_> {
    /// Applies an operation, charges for it, and holds the result to the limits. Each operand is a tag and a word.
    ///
    /// Operands are passed on one by one. A copy of several at once would read in one piece what was just written in
    /// two, and the processor's wait for that took a fifth of a map's look-up.
    #[inline(always)]
    pub fn operate(&mut self, operation: Operation, operands: &[i64], span: Span) -> Outcome<Cell> {
        let result = match self.operate_in_place(operation, operands)? {
            Cell::NONE => self.operate_boxed(operation, operands, span)?,
            result => self.check_limits(result, span)?,
        };
        let work = self.cost(operation, operands, result);
        self.charge(work);
        Ok(result)
    }

    #[inline(never)]
    fn operate_boxed(&mut self, operation: Operation, operands: &[i64], span: Span) -> Outcome<Cell> {
        let values: SmallVec<[Value; 3]> = Cell::all(operands).map(|operand| self.export(operand)).collect();
        if !operation.fits(&values, self.memory_cap) {
            return Err(Fault::out_of_memory());
        }
        self.import(&Fault::check_limits(operation.apply(&values, span)?, span)?)
    }

    /// The work of reading a value through.
    #[inline]
    fn size(&self, cell: Cell) -> u64 {
        match cell.tag {
            STRING => cost::of_text(self.length(cell)),
            TUPLE | LIST => cost::ELEMENT * self.length(cell) as u64,
            SOLUTION => cost::MOLECULE * self.length(cell) as u64,
            _ => 0,
        }
    }

    /// What code may also do by itself, depending on how a list is stored, costs nothing here.
    #[inline(always)]
    fn cost(&self, operation: Operation, operands: &[i64], result: Cell) -> u64 {
        use Operation::{Binary, Builtin as Call, Unary};
        let (first, sizes) = (Cell::at(operands, 0), Cell::all(operands).map(|operand| self.size(operand)));
        cost::BOXED_CALL
            + match operation {
                Call(Builtin::Length) | Binary(BinaryOp::Index) => return 0,
                // A text that was only looked up may lie outside the cache, so its length is not read.
                Call(Builtin::Slice) if result.tag == STRING => {
                    let to = if operands.len() > 4 { Cell::at(operands, 2).word as usize } else { usize::MAX };
                    cost::of_text(to.min(self.length(first)).saturating_sub(Cell::at(operands, 1).word as usize))
                }
                Call(Builtin::Slice) | Binary(BinaryOp::Concat | BinaryOp::Range | BinaryOp::Add) => {
                    if result.tag == LIST { cost::LIST } else { self.size(result) }
                }
                Call(Builtin::Get | Builtin::Contains) if first.tag == MAP => cost::LOOKUP,
                Call(Builtin::Put | Builtin::Remove) => cost::MAP_CHANGE,
                Call(Builtin::Contains) if first.tag == LIST => self.size(first),
                Unary(_) | Binary(_) => sizes.min().unwrap_or(0),
                Call(Builtin::Sort | Builtin::Split | Builtin::Words | Builtin::List) => {
                    cost::REARRANGING * self.size(result)
                }
                Call(_) => sizes.sum::<u64>() + self.size(result),
            }
    }

    /// Gives [`Cell::NONE`] where it leaves the operation to the language.
    #[inline(always)]
    fn operate_in_place(&mut self, operation: Operation, operands: &[i64]) -> Outcome<Cell> {
        use BinaryOp::*;
        use Operation::{Binary, Builtin as Call};
        let (a, b, c) = (Cell::at(operands, 0), Cell::at(operands, 1), Cell::at(operands, 2));
        let are_ordered = a.tag == b.tag && matches!(a.tag, STRING | TUPLE | LIST);
        Ok(match (operation, a.tag, b.tag) {
            (Binary(Concat), LIST, LIST) if self.length(a) + self.length(b) <= MAX_ELEMENTS => {
                Cell::new(LIST, self.concat(a.word, b.word)?)
            }
            (Binary(Index), LIST, INT) if (b.word as usize) < self.length(a) => {
                self.element(a.word, b.word as usize)?
            }
            (Binary(Index), TUPLE, INT) if (b.word as usize) < self.length(a) => {
                self.cell(a.word + FIELDS + CELL * b.word)
            }
            (Binary(op @ (Equal | NotEqual)), ..) if a.tag > FLOAT || b.tag > FLOAT => {
                Cell::bool(self.identical(a, b)? == (op == Equal))
            }
            (Binary(Less), ..) if are_ordered => Cell::bool(self.compare(a, b)?.is_lt()),
            (Binary(LessOrEqual), ..) if are_ordered => Cell::bool(self.compare(a, b)?.is_le()),
            (Binary(Greater), ..) if are_ordered => Cell::bool(self.compare(a, b)?.is_gt()),
            (Binary(GreaterOrEqual), ..) if are_ordered => Cell::bool(self.compare(a, b)?.is_ge()),
            (Call(which @ (Builtin::Min | Builtin::Max)), ..) => self.extreme(which, operands)?.unwrap_or(Cell::NONE),
            (Call(Builtin::Length), STRING | TUPLE | LIST | SOLUTION | MAP, _) => Cell::int(self.length(a) as i64),
            (Call(Builtin::Slice), LIST, INT) if b.word >= 0 && c.word >= 0 && matches!(c.tag, 0 | INT) => {
                let (from, to) = (b.word as usize, if c.tag == INT { c.word as usize } else { usize::MAX });
                Cell::new(LIST, self.slice(a.word, from, to)?)
            }
            (Call(Builtin::Sum), LIST, _) => self.sum(a)?.unwrap_or(Cell::NONE),
            (Call(Builtin::Contains), LIST, _) => self.find(a, b)?.map_or(Cell::NONE, |place| Cell::bool(place >= 0)),
            (Call(Builtin::Find), LIST, _) => self.find(a, b)?.map_or(Cell::NONE, Cell::int),
            (Call(Builtin::Reverse), LIST, _) => self.reverse(a)?.unwrap_or(Cell::NONE),
            (Call(Builtin::Zip), LIST, LIST) => self.zip_lists(operands)?.unwrap_or(Cell::NONE),
            (Call(builtin), MAP, _) => self.operate_on_map(builtin, a, b, c)?,
            (Call(Builtin::Sort), LIST, _) => self.sort(a)?.unwrap_or(Cell::NONE),
            (_, STRING, _) | (_, _, STRING) | (Call(Builtin::Str), INT, _) => {
                self.operate_on_text(operation, a, b, c)?
            }
            _ => Cell::NONE,
        })
    }

    /// A short list, or any of Ints or of short strings. A long one of other values sorts faster in columns.
    #[inline(never)]
    fn sort(&mut self, list: Cell) -> Outcome<Option<Cell>> {
        let length = self.length(list);
        let Some(data) = self.cells_to_read(list.word, length)? else { return Ok(None) };
        let (mut cells, mut fault) = (self.cells(data, length).collect::<SmallVec<[Cell; 16]>>(), None);
        if cells.iter().all(|cell| cell.tag == INT) {
            cells.sort_unstable_by_key(|cell| cell.word);
        } else if cells.iter().all(|cell| cell.tag == STRING && !cell.is_pointer()) {
            cells.sort_unstable_by_key(|cell| cell.short_text_order());
        } else if length < 256 {
            cells.sort_by(|a, b| {
                self.compare(*a, *b).unwrap_or_else(|error| {
                    fault = Some(error);
                    self.export(*a).cmp(&self.export(*b))
                })
            });
        } else {
            return Ok(None);
        }
        fault.map_or_else(|| Ok(Some(Cell::new(LIST, self.list_of(&cells)?))), Err)
    }

    #[inline(never)]
    fn sum(&mut self, list: Cell) -> Outcome<Option<Cell>> {
        let length = self.length(list);
        let Some(data) = self.cells_to_read(list.word, length)? else {
            return Ok(builtin::sum_of_ints(&self.export_list(list.word)).map(Cell::int));
        };
        let ints = |total: i64, term: Cell| total.checked_add(term.word).filter(|_| term.tag == INT);
        let floats = |total: f64, term: Cell| (term.tag == FLOAT).then(|| total + term.float());
        let mut terms = self.cells(data, length);
        let total = terms.clone().try_fold(0, ints).map(Cell::int);
        Ok(total.or_else(|| Some(Cell::new(FLOAT, terms.try_fold(0.0, floats)?.to_bits() as i64))))
    }

    #[inline(never)]
    fn zip_lists(&mut self, operands: &[i64]) -> Outcome<Option<Cell>> {
        let (mut lists, mut length) = (SmallVec::<[i64; 4]>::new(), usize::MAX);
        for list in Cell::all(operands) {
            let data = if list.tag == LIST { self.cells_to_read(list.word, self.length(list))? } else { None };
            let Some(data) = data else { return Ok(None) };
            lists.push(data);
            length = length.min(self.length(list));
        }
        (length <= MAX_BOXED_ELEMENTS).then(|| Ok(Cell::new(LIST, self.zip(&lists, length)?))).transpose()
    }

    #[inline(never)]
    fn reverse(&mut self, list: Cell) -> Outcome<Option<Cell>> {
        let length = self.length(list);
        let Some(data) = self.cells_to_read(list.word, length)? else { return Ok(None) };
        let mut cells: SmallVec<[Cell; 16]> = self.cells(data, length).collect();
        cells.reverse();
        Ok(Some(Cell::new(LIST, self.list_of(&cells)?)))
    }

    /// The first position of an element, or -1. Floats are left to the language, since they are `==` to Ints.
    #[inline(never)]
    fn find(&mut self, list: Cell, wanted: Cell) -> Outcome<Option<i64>> {
        let length = self.length(list);
        let Some(data) = self.cells_to_read(list.word, length)?.filter(|_| wanted.tag != FLOAT) else {
            return Ok(None);
        };
        if wanted.tag <= SYMBOL {
            let mut cells = self.cells(data, length).zip(0..);
            let found = cells.find(|(element, _)| *element == wanted || element.tag == FLOAT);
            return Ok(found.map_or(Some(-1), |(element, place)| (element == wanted).then_some(place)));
        }
        for place in 0..length as i64 {
            if self.identical(self.cell(data + CELL * place), wanted)? {
                return Ok(Some(place));
            }
        }
        Ok(Some(-1))
    }

    /// Of values of one type that is ordered, Floats apart.
    #[inline(never)]
    fn extreme(&mut self, which: Builtin, operands: &[i64]) -> Outcome<Option<Cell>> {
        let (data, count) = match *operands {
            [LIST, list] => match self.cells_to_read(list, self.list_length(list))? {
                Some(data) => (Some(data), self.list_length(list)),
                None => return Ok(None),
            },
            [_, _] => return Ok(None),
            _ => (None, operands.len() / 2),
        };
        let (mut best, better) = (None, if which == Builtin::Min { Ordering::Less } else { Ordering::Greater });
        for place in 0..count as i64 {
            let next = data.map_or_else(|| Cell::at(operands, place as usize), |data| self.cell(data + CELL * place));
            let so_far = *best.get_or_insert(next);
            if next.tag != so_far.tag || !matches!(next.tag, INT | STRING | TUPLE | LIST) {
                return Ok(None);
            }
            if (if next.tag == INT { next.word.cmp(&so_far.word) } else { self.compare(next, so_far)? }) == better {
                best = Some(next);
            }
        }
        Ok(best)
    }
}
