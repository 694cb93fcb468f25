//! The code that is put between a function's own instructions.

use wasm_encoder::{BlockType, BranchHint, Function, InstructionSink, ValType};

use super::nans::Lanes;
use super::{Added, PARKED_TYPES, PARKING_PLACES};

/// How much a function's loops count before they tell the fuel.
const LOOP_ALLOWANCE: i32 = 1 << 16;
/// How many labels [`Emitter::open_loop`] puts around a loop.
pub(super) const LABELS_AROUND_LOOP: u32 = 3;

/// The locals that are added, in order.
const LOCALS: [ValType; 6] = [ValType::I32, ValType::I32, ValType::F32, ValType::F64, ValType::V128, ValType::I32];
const ALLOWANCE: u32 = 0;
const LENGTH: u32 = 1;
const FLOAT: u32 = 2;
const DOUBLE: u32 = 3;
const VECTOR: u32 = 4;
const STACK_LEFT: u32 = 5;

/// A frame's return address and the registers that it saves take no more on any processor that Wasmtime supports.
const FRAME_BYTES: usize = 192;
/// A frame is also taken to hold a byte of temporary values for each instruction, up to this many.
const MOST_TEMPORARY_BYTES: usize = 4096;

pub(super) struct Emitter {
    pub function: Function,
    pub hints: Vec<BranchHint>,
    /// The types of the function's own parameters and locals.
    types: Vec<ValType>,
    first_local: u32,
    added: Added,
}

impl Emitter {
    pub fn new(parameters: impl Iterator<Item = ValType>, locals: &[(u32, ValType)], added: Added) -> Self {
        let declared = locals.iter().flat_map(|(count, ty)| std::iter::repeat_n(*ty, *count as usize));
        let types: Vec<_> = parameters.chain(declared).collect();
        let function = Function::new([locals, &LOCALS.map(|ty| (1, ty))].concat());
        Emitter { function, hints: Vec::new(), first_local: types.len() as u32, types, added }
    }

    pub fn code(&mut self) -> InstructionSink<'_> {
        self.function.instructions()
    }

    /// Says which way the next instruction usually branches, so that the other is compiled out of the way.
    fn hint(&mut self, taken: bool) {
        self.hints
            .push(BranchHint { branch_func_offset: self.function.byte_len() as u32, branch_hint_value: taken.into() });
    }

    fn seldom(&mut self, then: impl FnOnce(&mut Self)) {
        self.hint(false);
        self.code().if_(BlockType::Empty);
        then(self);
        self.code().end();
    }

    /// Takes from the fuel the i64 that `amount` pushes.
    fn take(&mut self, amount: impl FnOnce(&mut InstructionSink)) {
        let fuel = self.added.fuel;
        amount(self.code().global_get(fuel));
        self.code().i64_sub().global_set(fuel);
    }

    /// Also calls the host when the fuel has run out.
    pub fn charge(&mut self, amount: impl FnOnce(&mut InstructionSink)) {
        let Added { fuel, refill, .. } = self.added;
        self.take(amount);
        self.code().global_get(fuel).i64_const(0).i64_lt_s();
        self.seldom(|out| _ = out.code().call(refill));
    }

    /// The stack that a function of so many instructions counts as, on every processor.
    pub fn frame_bytes(&self, instructions: usize) -> i32 {
        let locals: usize = self.types.iter().map(|ty| if *ty == ValType::V128 { 16 } else { 8 }).sum();
        (FRAME_BYTES + locals + instructions.min(MOST_TEMPORARY_BYTES)) as i32
    }

    /// Takes the function's frame from the stack that its caller left, and traps if that is too little.
    pub fn enter_frame(&mut self, bytes: i32) {
        let (stack, left) = (self.added.stack, self.first_local + STACK_LEFT);
        self.code().global_get(stack).i32_const(bytes).i32_sub().local_tee(left).i32_const(0).i32_lt_s();
        self.seldom(|out| _ = out.code().local_get(left).global_set(stack).unreachable());
    }

    /// Tells the next callee what is left, with `freed` bytes more. Each call is told anew, so nothing has to be put
    /// back when a function returns or an exception passes through it.
    pub fn pass_stack(&mut self, freed: i32) {
        let (stack, left) = (self.added.stack, self.first_local + STACK_LEFT);
        self.code().local_get(left).i32_const(freed).i32_add().global_set(stack);
    }

    /// One instruction for every four bytes or elements.
    pub fn charge_length(&mut self) {
        let length = self.first_local + LENGTH;
        self.code().local_tee(length);
        self.charge(|code| _ = code.local_get(length).i32_const(2).i32_shr_u().i64_extend_i32_u());
    }

    /// Takes from the fuel what the loops have used of their allowance.
    pub fn hand_over_loops(&mut self) {
        let allowance = self.first_local + ALLOWANCE;
        self.take(|code| _ = code.i32_const(LOOP_ALLOWANCE).local_get(allowance).i32_sub().i64_extend_i32_u());
    }

    pub fn renew_allowance(&mut self) {
        let allowance = self.first_local + ALLOWANCE;
        self.code().i32_const(LOOP_ALLOWANCE).local_set(allowance);
    }

    /// Counts a turn of a loop, and pushes whether the allowance is spent.
    fn count_turn(&mut self, cost: i32) {
        let allowance = self.first_local + ALLOWANCE;
        self.code().local_get(allowance).i32_const(cost).i32_sub().local_tee(allowance).i32_const(0).i32_lt_s();
    }

    /// Opens a loop that is left when the allowance is spent, and entered again after the host has been called. A call
    /// inside it, however rare, would keep its values on the stack, which can double its time.
    pub fn open_loop(&mut self, results: BlockType, cost: i32) {
        self.code().loop_(results).block(results).block(BlockType::Empty).loop_(results);
        self.count_turn(cost);
        self.hint(false);
        self.code().br_if(1);
    }

    /// Follows the `end` of a loop that [`Self::open_loop`] opened.
    pub fn close_loop(&mut self, carried: &[u32]) {
        self.code().br(1).end();
        self.refill(carried);
        self.code().br(1).end().end();
    }

    /// Counts a turn of a loop that may have parameters, which leaving it would lose.
    pub fn count_in_place(&mut self, cost: i32, carried: &[u32]) {
        self.count_turn(cost);
        self.seldom(|out| out.refill(carried));
    }

    /// The locals that a loop carries wait in globals, so that none of them lives across the call.
    fn refill(&mut self, carried: &[u32]) {
        let (Added { fuel, refill, .. }, types) = (self.added, &self.types);
        let of_type = |(ty, first): (ValType, u32)| {
            carried.iter().copied().filter(move |local| types[*local as usize] == ty).zip(first..first + PARKING_PLACES)
        };
        let parked: Vec<_> =
            PARKED_TYPES.into_iter().zip((fuel + 1..).step_by(PARKING_PLACES as usize)).flat_map(of_type).collect();
        parked.iter().for_each(|(local, global)| _ = self.code().local_get(*local).global_set(*global));
        self.hand_over_loops();
        self.code().call(refill);
        self.renew_allowance();
        parked.iter().for_each(|(local, global)| _ = self.code().global_get(*global).local_set(*local));
    }

    /// Replaces a NaN on top of the stack. A scalar is tested by a branch, which adds nothing to its latency.
    pub fn canonicalise(&mut self, lanes: Lanes) {
        const NAN_32: i32 = 0x7fc0_0000;
        const NAN_64: i64 = 0x7ff8_0000_0000_0000;
        let [float, double, vector] = [FLOAT, DOUBLE, VECTOR].map(|local| self.first_local + local);
        match lanes {
            Lanes::F32 => self.unless_number(
                float,
                |code| _ = code.f32_ge(),
                |code| _ = code.i32_const(NAN_32).f32_reinterpret_i32(),
            ),
            Lanes::F64 => self.unless_number(
                double,
                |code| _ = code.f64_ge(),
                |code| _ = code.i64_const(NAN_64).f64_reinterpret_i64(),
            ),
            Lanes::F32x4 => {
                self.code().local_tee(vector).i32_const(NAN_32).i32x4_splat();
                self.code().local_get(vector).local_get(vector).f32x4_eq().v128_bitselect();
            }
            Lanes::F64x2 => {
                self.code().local_tee(vector).i64_const(NAN_64).i64x2_splat();
                self.code().local_get(vector).local_get(vector).f64x2_eq().v128_bitselect();
            }
        }
    }

    /// Only a NaN is not `at_least` itself. On x86-64 that test is one jump, where `!=` is two.
    fn unless_number(&mut self, local: u32, at_least: fn(&mut InstructionSink), nan: fn(&mut InstructionSink)) {
        at_least(self.code().local_set(local).block(BlockType::Empty).local_get(local).local_get(local));
        self.hint(true);
        nan(self.code().br_if(0));
        self.code().local_set(local).end().local_get(local);
    }
}
