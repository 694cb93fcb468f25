//! Tuples and lists as WebAssembly. Where an operation fails or room runs out the code traps, and the evaluator takes
//! the whole call again.

use language::value::{Type, with_stack};
use wasm_encoder::BlockType::Empty;
use wasm_encoder::Instruction::{self, *};

use super::arena::{END, PILE_TOP, START, TOP};
use super::emit::{Emitter, store_at, word_at};
use crate::eval::{ELEMENT_COST, LIST_COST};
use crate::scalar::{Compound, Over, Term, Typed, Yield};

/// A longer list is joined faster as a rope.
const LONGEST_JOIN: i64 = 512;

type Instructions<const N: usize> = [Instruction<'static>; N];

/// The word that lies this many after the address in a local.
fn load(address: u32, words: usize) -> Instructions<3> {
    [LocalGet(address), I32WrapI64, word_at(words)]
}

fn add_to(local: u32, amount: i64) -> Instructions<4> {
    [LocalGet(local), I64Const(amount), I64Add, LocalSet(local)]
}

impl Emitter<'_> {
    fn give_up_if(&mut self, test: impl IntoIterator<Item = Instruction<'static>>) {
        self.emit(test);
        self.rarely(Empty);
        self.emit([Unreachable, End]);
    }

    /// Notes the arena's top, if what is built from now on cannot outlive the next [`Self::release_arena`].
    pub(super) fn mark_arena(&mut self, is_transient: bool) -> Option<u32> {
        (is_transient && self.unit.builds()).then(|| self.take([I32Const(0), word_at(TOP)]))
    }

    pub(super) fn release_arena(&mut self, mark: Option<u32>) {
        mark.into_iter().for_each(|mark| self.emit([I32Const(0), LocalGet(mark), store_at(TOP)]));
    }

    /// Takes bytes from the arena or the pile, whichever has this top and this end. Gives a local with their address.
    fn allocate(&mut self, (top, end): (usize, usize), bytes: Instruction<'static>) -> u32 {
        let start = self.take([I32Const(0), word_at(top)]);
        let after = self.take([LocalGet(start), bytes, I64Add]);
        self.give_up_if([LocalGet(after), I64Const(8 * end as i64), I64GtU]);
        self.emit([I32Const(0), LocalGet(after), store_at(top)]);
        start
    }

    /// Runs `body` with a local that goes from `first` by `step` while it is below `end`.
    fn repeat(
        &mut self,
        first: impl IntoIterator<Item = Instruction<'static>>,
        end: u32,
        step: i64,
        body: impl FnOnce(&mut Self, u32),
    ) {
        let at = self.take(first);
        self.emit([Block(Empty), Loop(Empty), LocalGet(at), LocalGet(end), I64GeS, BrIf(1)]);
        body(self, at);
        self.emit(add_to(at, step).into_iter().chain([Br(0), End, End]));
    }

    /// Runs `body` with each element of a list, as a word on the stack.
    fn each_element(&mut self, list: u32, body: impl FnOnce(&mut Self)) {
        let end = self.take(load(list, 0).into_iter().chain([I64Const(8), I64Mul, LocalGet(list), I64Add]));
        self.repeat([LocalGet(list)], end, 8, |this, at| {
            this.emit(load(at, 1));
            body(this);
        });
    }

    fn charge_for_reading(&mut self, list: u32) {
        self.charge(load(list, 0).into_iter().chain([I64Const(ELEMENT_COST as i64), I64Mul]));
    }

    /// Makes a list of the length in a local. Gives locals with its address, and with where to [`Self::append`].
    fn new_list(&mut self, length: u32) -> (u32, u32) {
        let bytes = self.take([LocalGet(length), I64Const(8), I64Mul, I64Const(8), I64Add]);
        let list = self.allocate((TOP, END), LocalGet(bytes));
        self.emit([LocalGet(list), I32WrapI64, LocalGet(length), store_at(0)]);
        (list, self.take([LocalGet(list)]))
    }

    /// Takes the word on the stack.
    fn append(&mut self, cursor: u32) {
        let word = self.take([]);
        self.emit([LocalGet(cursor), I32WrapI64, LocalGet(word), store_at(1)].into_iter().chain(add_to(cursor, 8)));
    }

    fn hold_word(&mut self, Typed(term, found): &Typed) -> u32 {
        self.term(term, *found);
        self.pack(*found);
        self.take([])
    }

    fn hold_both(&mut self, terms: &[Term; 2]) -> [u32; 2] {
        terms.each_ref().map(|term| self.hold(term, Type::Int))
    }

    pub(super) fn compound(&mut self, compound: &Compound, found: Type) {
        match compound {
            Compound::Same(term) => self.term(term, found),
            Compound::Tuple(fields) => {
                let words: Vec<_> = fields.iter().map(|field| self.hold_word(field)).collect();
                let tuple = self.allocate((TOP, END), I64Const(8 * words.len() as i64));
                words
                    .iter()
                    .zip(0..)
                    .for_each(|(word, at)| self.emit([LocalGet(tuple), I32WrapI64, LocalGet(*word), store_at(at)]));
                self.emit([LocalGet(tuple)]);
            }
            Compound::List(yields) => self.list(yields),
            Compound::Field(tuple, position) => {
                self.term(tuple, Type::Tuple);
                self.emit([I32WrapI64, word_at(*position)]);
                self.unpack(found);
            }
            Compound::Element(operands) => {
                let [list, index] = self.hold_both(operands);
                self.give_up_if(load(list, 0).into_iter().chain([LocalGet(index), I64LeU]));
                self.emit([LocalGet(index), I64Const(8), I64Mul, LocalGet(list), I64Add, I32WrapI64, word_at(1)]);
                self.unpack(found);
            }
            Compound::Length(list) => {
                self.term(list, Type::List);
                self.emit([I32WrapI64, word_at(0)]);
            }
            Compound::Sum(list) => self.sum(list),
            Compound::Contains(operands) => {
                let ([list, wanted], is_there) = (self.hold_both(operands), self.take([I64Const(0)]));
                self.each_element(list, |this| {
                    this.emit([LocalGet(wanted), I64Eq, I64ExtendI32U, LocalGet(is_there), I64Or, LocalSet(is_there)])
                });
                self.charge_for_reading(list);
                self.emit([LocalGet(is_there), I32WrapI64]);
            }
            Compound::Concat(operands) => {
                let lists = self.hold_both(operands);
                let length = self.take(lists.into_iter().flat_map(|list| load(list, 0)).chain([I64Add]));
                self.give_up_if([LocalGet(length), I64Const(LONGEST_JOIN), I64GtU]);
                let (joined, cursor) = self.new_list(length);
                lists.into_iter().for_each(|list| self.each_element(list, |this| this.append(cursor)));
                self.charge([I64Const(LIST_COST as i64)]);
                self.emit([LocalGet(joined)]);
            }
        }
    }

    fn sum(&mut self, list: &Term) {
        let (list, total) = (self.hold(list, Type::List), self.take([I64Const(0)]));
        self.each_element(list, |this| {
            let term = this.take([]);
            let next = this.take([LocalGet(total), LocalGet(term), I64Add]);
            this.give_up_if([LocalGet(next), LocalGet(total), I64LtS, LocalGet(term), I64Const(0), I64LtS, I32Ne]);
            this.emit([LocalGet(next), LocalSet(total)]);
        });
        self.charge_for_reading(list);
        self.emit([LocalGet(total)]);
    }

    /// The elements wait on the pile, since what they are made of takes room in the arena meanwhile.
    fn list(&mut self, yields: &[Yield]) {
        let bottom = self.take([I32Const(0), word_at(PILE_TOP)]);
        self.yields(yields);
        let top = self.take([I32Const(0), word_at(PILE_TOP)]);
        let length = self.take([LocalGet(top), LocalGet(bottom), I64Sub, I64Const(3), I64ShrU]);
        let (list, cursor) = self.new_list(length);
        self.repeat([LocalGet(bottom)], top, 8, |this, at| {
            this.emit(load(at, 0));
            this.append(cursor);
        });
        self.emit([I32Const(0), LocalGet(bottom), store_at(PILE_TOP), LocalGet(list)]);
    }

    fn yields(&mut self, yields: &[Yield]) {
        with_stack(|| yields.iter().for_each(|one| self.one_yield(one)));
    }

    fn one_yield(&mut self, one: &Yield) {
        match one {
            Yield::One(element) => {
                let (word, place) = (self.hold_word(element), self.allocate((PILE_TOP, START), I64Const(8)));
                self.emit([LocalGet(place), I32WrapI64, LocalGet(word), store_at(0)]);
            }
            Yield::If(condition, then, otherwise) => {
                self.term(condition, Type::Bool);
                self.emit([If(Empty)]);
                self.yields(then);
                self.emit([Else]);
                self.yields(otherwise);
                self.emit([End]);
            }
            Yield::Let(variable, value) => self.assign(*variable, value),
            Yield::For { over, variable, cost, body } => {
                let turn = |this: &mut Self| {
                    let found = this.unit.variables[variable];
                    let local = this.local(found);
                    this.variables.insert(*variable, local);
                    this.unpack(found);
                    this.emit([LocalSet(local)]);
                    this.charge([I64Const(*cost as i64)]);
                    this.yields(body);
                };
                match over {
                    Over::List(list) => {
                        let list = self.hold(list, Type::List);
                        self.each_element(list, turn);
                    }
                    Over::Range(bounds) => self.range(bounds, turn),
                }
            }
        }
    }

    fn range(&mut self, bounds: &[Term; 2], turn: impl FnOnce(&mut Self)) {
        let [first, last] = self.hold_both(bounds);
        let end = self.take([LocalGet(last), I64Const(1), I64Add]);
        // A range that is too long is an error, and one to the greatest Int has no end to compare with.
        let is_long = [LocalGet(last), LocalGet(first), I64Sub, I64Const(i32::MAX.into()), I64GtU];
        let has_elements = [LocalGet(first), LocalGet(last), I64LeS, I32And];
        self.give_up_if(is_long.into_iter().chain(has_elements).chain([LocalGet(end), LocalGet(last), I64LtS, I32Or]));
        self.repeat([LocalGet(first)], end, 1, |this, at| {
            this.emit([LocalGet(at)]);
            turn(this);
        });
    }
}
