//! A circuit as WebAssembly. It takes the most turns, and returns how many are left.

use foldhash::HashMap;
use language::value::Type;
use wasm_encoder::BlockType;
use wasm_encoder::Instruction::{self, *};

use super::super::emit::{Emitter, store_at, word_at};
use super::{COUNTS, Design, ENDS, HEADS, LIMIT, Move, NEAR_TURNS, Outlet, STARTS, Station};
use crate::scalar::{Code, Op, Register};

/// The local with the entry's first argument.
const LEFT: u32 = 2;
/// The queues, as the local `source` names them.
const STACK: usize = 0;
const NEAR: usize = 1;
const OUTER: usize = 2;

/// A block, as the number of those that are open around it.
type Label = u32;

struct Writer<'w, 'e> {
    emitter: &'w mut Emitter<'e>,
    design: &'w Design<'w>,
    open: u32,
    /// The locals that stand for registers. Any other register is a constant.
    locals: HashMap<Register, u32>,
    /// Locals with addresses: the end of each queue, its head, and the active molecule's fields.
    ends: [u32; 3],
    heads: [u32; 3],
    fields: u32,
    /// Locals with the active molecule's queue, and its size in bytes.
    source: u32,
    size: u32,
    /// Where a turn goes when it is done, and when it has to be put back.
    done: Label,
    undo: Label,
    /// The place of the next outlet's count.
    count: usize,
}

impl Design<'_> {
    pub fn emit(&self, emitter: &mut Emitter) {
        let [top, near_end, outer_end, near, outer, fields, source, size] = [(); 8].map(|()| emitter.local(Type::Bool));
        let (ends, heads, count) = ([top, near_end, outer_end], [top, near, outer], COUNTS + self.stations.len());
        let locals = HashMap::default();
        Writer { emitter, design: self, open: 0, locals, ends, heads, fields, source, size, done: 0, undo: 0, count }
            .turns();
    }
}

impl Writer<'_, '_> {
    fn emit<const N: usize>(&mut self, instructions: [Instruction; N]) {
        self.emitter.emit(instructions);
    }

    fn begin(&mut self, block: fn(BlockType) -> Instruction<'static>) -> Label {
        self.emit([block(BlockType::Empty)]);
        self.open += 1;
        self.open - 1
    }

    fn end(&mut self) {
        self.emit([End]);
        self.open -= 1;
    }

    fn jump(&mut self, label: Label) {
        self.emit([Br(self.open - 1 - label)]);
    }

    fn jump_if(&mut self, label: Label) {
        self.emit([BrIf(self.open - 1 - label)]);
    }

    fn read(&self, register: Register) -> Instruction<'static> {
        self.locals.get(&register).map_or(I64Const(self.design.registers.0[register]), |local| LocalGet(*local))
    }

    fn write(&mut self, register: Register) {
        let local = self.emitter.local(Type::Int);
        self.locals.insert(register, local);
        self.emit([LocalSet(local)]);
    }

    fn add_to(&mut self, local: u32, amount: Instruction) {
        self.emit([LocalGet(local), amount, I32Add, LocalSet(local)]);
    }

    /// Writes a branch for each queue, of which the active molecule's is taken.
    fn by_source(&mut self, mut branch: impl FnMut(&mut Self, usize)) {
        for queue in [STACK, NEAR] {
            self.emit([LocalGet(self.source), I32Const(queue as i32), I32Eq]);
            self.begin(If);
            branch(self, queue);
            self.emit([Else]);
        }
        branch(self, OUTER);
        (0..2).for_each(|_| self.end());
    }

    fn turns(&mut self) {
        let kept = self.ends.into_iter().zip(ENDS..).chain(self.heads[NEAR..].iter().copied().zip(HEADS..));
        let (kept, [near_turns, number]) = (Vec::from_iter(kept), [(); 2].map(|()| self.emitter.local(Type::Int)));
        kept.iter().for_each(|(local, place)| self.emit([I32Const(0), word_at(*place), I32WrapI64, LocalSet(*local)]));
        self.emit([I32Const(0), word_at(NEAR_TURNS), LocalSet(near_turns)]);
        let exit = self.begin(Block);
        self.undo = self.begin(Block);
        let again = self.begin(Loop);
        self.emit([LocalGet(LEFT), I64Eqz]);
        self.jump_if(exit);
        self.choose(number, exit);
        self.done = self.begin(Block);
        for (place, station) in self.design.stations.iter().enumerate() {
            self.emit([LocalGet(number), I64Const(station.number as i64), I64Eq]);
            self.begin(If);
            self.station(place, station, exit);
            self.end();
        }
        self.jump(exit);
        self.end();
        self.emit([I64Const(0), LocalGet(near_turns), I64Const(1), I64Add]);
        self.emit([LocalGet(self.source), I32Const(OUTER as i32), I32Eq, Select, LocalSet(near_turns)]);
        self.emit([LocalGet(LEFT), I64Const(1), I64Sub, LocalSet(LEFT)]);
        self.jump(again);
        (0..2).for_each(|_| self.end());
        self.by_source(|this, queue| {
            let back = if queue == STACK { I32Add } else { I32Sub };
            this.emit([LocalGet(this.heads[queue]), LocalGet(this.size), back, LocalSet(this.heads[queue])]);
        });
        self.end();
        kept.iter()
            .for_each(|(local, place)| self.emit([I32Const(0), LocalGet(*local), I64ExtendI32U, store_at(*place)]));
        self.emit([I32Const(0), LocalGet(near_turns), store_at(NEAR_TURNS), LocalGet(LEFT), I64Const(0)]);
    }

    /// Finds the next molecule's queue and number.
    fn choose(&mut self, number: u32, exit: Label) {
        let take = |this: &mut Self, queue: usize, offset: i32| {
            this.emit([LocalGet(this.heads[queue]), I32Const(offset), I32Add, word_at(0), LocalSet(number)]);
            this.emit([I32Const(queue as i32), LocalSet(this.source)]);
        };
        self.emit([LocalGet(self.heads[NEAR]), LocalGet(self.ends[NEAR]), I32Ne]);
        self.begin(If);
        take(self, NEAR, 0);
        self.emit([Else, LocalGet(self.ends[STACK]), I32Const(8 * STARTS[STACK] as i32), I32Ne]);
        self.begin(If);
        take(self, STACK, -8);
        self.emit([Else, LocalGet(self.heads[OUTER]), LocalGet(self.ends[OUTER]), I32Eq]);
        self.jump_if(exit);
        take(self, OUTER, 0);
        (0..2).for_each(|_| self.end());
    }

    fn station(&mut self, place: usize, station: &Station, exit: Label) {
        let (size, seat) = (8 * (1 + station.fields.len() as i32), self.design.seats[place].start);
        self.emit([I32Const(size), LocalSet(self.size)]);
        self.by_source(|this, queue| {
            let head = this.heads[queue];
            if queue == OUTER {
                this.emit([LocalGet(head), I32Const(size), I32Add, I32Const(0), word_at(LIMIT), I32WrapI64, I32GtU]);
                this.jump_if(exit);
            }
            this.emit([
                LocalGet(head),
                I32Const(if queue == STACK { -size } else { 8 }),
                I32Add,
                LocalSet(this.fields),
            ]);
            this.add_to(head, I32Const(if queue == STACK { -size } else { size }));
        });
        for (column, register) in station.fields.clone().enumerate() {
            self.emit([LocalGet(self.fields), word_at(column)]);
            self.write(register);
        }
        station.moves.iter().for_each(|one| self.attempt(one));
        if !(station.is_complete && station.has_seat) {
            return self.jump(self.undo);
        }
        self.emit([I32Const(0), word_at(seat), I32WrapI64]);
        self.jump_if(self.undo);
        self.emit([I32Const(0), I64Const(1), store_at(seat)]);
        self.store_all(I32Const(0), seat + 1, station.fields.clone());
        self.finish_turn(COUNTS + place);
    }

    fn store_all(&mut self, address: Instruction, offset: usize, registers: impl Iterator<Item = Register>) {
        registers
            .zip(offset..)
            .for_each(|(register, at)| self.emit([address.clone(), self.read(register), store_at(at)]));
    }

    fn finish_turn(&mut self, count: usize) {
        self.emit([I32Const(0), I32Const(0), word_at(count), I64Const(1), I64Add, store_at(count)]);
        self.jump(self.done);
    }

    fn attempt(&mut self, one: &Move) {
        let next = self.begin(Block);
        self.code(one.guard, next);
        let seat = one.seat.as_ref().map(|partner| (partner, self.design.seats[partner.station].clone()));
        if let Some((partner, seat)) = &seat {
            self.emit([I32Const(0), word_at(seat.start), I64Eqz]);
            self.jump_if(next);
            for (place, register) in seat.clone().skip(1).zip(partner.base..) {
                self.emit([I32Const(0), word_at(place)]);
                self.write(register);
            }
            self.code(partner.tests, next);
        }
        let consumed = seat.filter(|(partner, _)| partner.consumed).map(|(_, seat)| seat.start);
        one.outlets.iter().for_each(|outlet| self.outlet(outlet, consumed));
        self.jump(self.undo);
        self.end();
    }

    /// `consumed` is the seat of a partner that the reaction takes.
    fn outlet(&mut self, outlet: &Outlet, consumed: Option<usize>) {
        let next = self.begin(Block);
        self.code(outlet.code, next);
        let append = |this: &mut Self, queue: usize| {
            this.store_all(LocalGet(this.ends[queue]), 0, outlet.words.iter().copied());
            this.add_to(this.ends[queue], I32Const(8 * outlet.words.len() as i32));
        };
        if let Some((seat, fields)) = consumed.zip(outlet.merged) {
            self.store_all(I32Const(0), seat + 1, fields.iter().copied());
        } else {
            consumed.into_iter().for_each(|seat| self.emit([I32Const(0), I64Const(0), store_at(seat)]));
            if outlet.waits_in_line {
                self.emit([LocalGet(self.source), I32Const(OUTER as i32), I32Eq]);
                self.begin(If);
                append(self, OUTER);
                self.emit([Else]);
                append(self, NEAR);
                self.end();
            } else {
                append(self, STACK);
            }
        }
        self.count += 1;
        self.finish_turn(self.count - 1);
        self.end();
    }

    /// Goes to `otherwise` where the code fails, and puts the turn back where an operation needs the host.
    fn code(&mut self, code: &Code, otherwise: Label) {
        for instruction in &code.instructions {
            let operands = instruction.operands.map(|register| self.read(register as usize));
            if instruction.op == Op::Select {
                let [then, other, truth] = operands;
                self.emit([then, other, truth, I32WrapI64, Select]);
            } else {
                self.emitter.operation_or_leave(instruction.op, operands, self.open - 1 - self.undo);
            }
            if instruction.required {
                self.emit([I64Eqz]);
                self.jump_if(otherwise);
            } else {
                self.write(instruction.result as usize);
            }
        }
    }
}
