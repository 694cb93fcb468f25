//! One function, rewritten.
//!
//! A call costs the function's instructions outside its loops, and a turn of a loop those outside its inner loops.
//! Loops count in a local, which costs one register, and hand their count to the global fuel now and then.

use wasm_encoder::{BlockType, BranchHint, Function, InstructionSink, ValType};
use wasmparser::{FunctionBody, Operator, Result};

use super::nans::{self, Lanes};
use super::{Added, encoded_type};

/// A larger region is mostly branches that are not taken, as in an interpreter's loop.
const MAX_REGION_COST: i64 = 256;
/// A function this small, with no loop or call, is left to its caller's count.
const SMALL_LEAF_COST: i64 = 64;
const CALL_COST: i64 = 8;
/// How much a function's loops count before they tell the fuel.
const LOOP_ALLOWANCE: i32 = 1 << 16;

/// The locals that are added, in order.
const LOCALS: [ValType; 5] = [ValType::I32, ValType::I32, ValType::F32, ValType::F64, ValType::V128];
const ALLOWANCE: u32 = 0;
const LENGTH: u32 = 1;
const FLOAT: u32 = 2;
const DOUBLE: u32 = 3;
const VECTOR: u32 = 4;

pub(super) struct Rewritten {
    pub function: Function,
    pub hints: Vec<BranchHint>,
    /// The functions that it calls, unless it may change its instance.
    pub callees_if_pure: Option<Vec<u32>>,
}

/// The cost of the function's own region, and then of each loop's, in order.
fn region_costs(operators: &[Operator]) -> Vec<i64> {
    let (mut costs, mut region, mut enclosing) = (vec![0], 0, Vec::new());
    for operator in operators {
        costs[region] += if is_call(operator) { CALL_COST } else { 1 };
        match operator {
            Operator::Block { .. } | Operator::If { .. } => enclosing.push(region),
            Operator::Loop { .. } => {
                enclosing.push(std::mem::replace(&mut region, costs.len()));
                costs.push(0);
            }
            Operator::End => region = enclosing.pop().unwrap_or(0),
            _ => {}
        }
    }
    costs.into_iter().map(|cost| cost.min(MAX_REGION_COST)).collect()
}

fn is_call(operator: &Operator) -> bool {
    use Operator::*;
    matches!(operator, Call { .. } | CallIndirect { .. } | ReturnCall { .. } | ReturnCallIndirect { .. })
}

/// Whether its time grows with its last operand.
fn is_bulk(operator: &Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        MemoryCopy { .. }
            | MemoryFill { .. }
            | MemoryInit { .. }
            | TableCopy { .. }
            | TableFill { .. }
            | TableInit { .. }
    )
}

/// Whether it may change the instance, other than by calling a known function.
fn has_effect(operator: &Operator) -> bool {
    use Operator::*;
    is_bulk(operator)
        || matches!(
            operator,
            I32Store { .. }
                | I32Store8 { .. }
                | I32Store16 { .. }
                | I64Store { .. }
                | I64Store8 { .. }
                | I64Store16 { .. }
                | I64Store32 { .. }
                | F32Store { .. }
                | F64Store { .. }
                | V128Store { .. }
                | V128Store8Lane { .. }
                | V128Store16Lane { .. }
                | V128Store32Lane { .. }
                | V128Store64Lane { .. }
                | GlobalSet { .. }
                | TableSet { .. }
                | TableGrow { .. }
                | MemoryGrow { .. }
                | DataDrop { .. }
                | ElemDrop { .. }
                | CallIndirect { .. }
                | ReturnCallIndirect { .. }
        )
}

pub(super) fn rewrite(
    module: &[u8],
    body: &FunctionBody,
    parameters: u32,
    results: BlockType,
    added: Added,
) -> Result<Rewritten> {
    let locals = body.get_locals_reader()?.into_iter().collect::<Result<Vec<_>>>()?;
    let first_local = parameters + locals.iter().map(|(count, _)| count).sum::<u32>();
    let locals = locals.iter().map(|(count, ty)| (*count, encoded_type(ty))).chain(LOCALS.map(|ty| (1, ty)));
    let mut out =
        Emitter { function: Function::new(locals.collect::<Vec<_>>()), hints: Vec::new(), first_local, added };

    let (operators, mut offsets): (Vec<_>, Vec<_>) =
        body.get_operators_reader()?.into_iter_with_offsets().collect::<Result<_>>()?;
    offsets.push(body.range().end);
    let costs = region_costs(&operators);
    let has_loops = costs.len() > 1;
    if has_loops || costs[0] > SMALL_LEAF_COST || operators.iter().any(is_call) {
        out.charge(|code| _ = code.i64_const(costs[0]));
    }
    if has_loops {
        // A branch out of the function now lands at the end of this block, which the body's last `end` closes.
        out.code().i32_const(LOOP_ALLOWANCE).local_set(first_local + ALLOWANCE).block(results);
    }
    let mut loop_costs = costs[1..].iter();
    for ((operator, range), nan) in operators.iter().zip(offsets.windows(2)).zip(nans::to_canonicalise(&operators)) {
        match operator {
            Operator::Return | Operator::ReturnCall { .. } | Operator::ReturnCallIndirect { .. } if has_loops => {
                out.hand_over_loops()
            }
            _ if is_bulk(operator) => out.charge_length(),
            _ => {}
        }
        out.function.raw(module[range[0]..range[1]].iter().copied());
        if let Operator::Loop { .. } = operator {
            out.count_turn(loop_costs.next().map_or(1, |cost| *cost as i32));
        }
        nan.into_iter().for_each(|lanes| out.canonicalise(lanes));
    }
    if has_loops {
        out.hand_over_loops();
        out.code().end();
    }

    let callee = |operator: &Operator| match operator {
        Operator::Call { function_index } | Operator::ReturnCall { function_index } => Some(*function_index),
        _ => None,
    };
    let callees_if_pure = (!operators.iter().any(has_effect)).then(|| operators.iter().filter_map(callee).collect());
    Ok(Rewritten { function: out.function, hints: out.hints, callees_if_pure })
}

struct Emitter {
    function: Function,
    hints: Vec<BranchHint>,
    first_local: u32,
    added: Added,
}

impl Emitter {
    fn code(&mut self) -> InstructionSink<'_> {
        self.function.instructions()
    }

    /// An `if` whose branch is compiled out of the way.
    fn seldom(&mut self, then: impl FnOnce(&mut Self)) {
        self.hints.push(BranchHint { branch_func_offset: self.function.byte_len() as u32, branch_hint_value: 0 });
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
    fn charge(&mut self, amount: impl FnOnce(&mut InstructionSink)) {
        let Added { refill_type, refill_table, fuel } = self.added;
        self.take(amount);
        self.code().global_get(fuel).i64_const(0).i64_lt_s();
        self.seldom(|out| _ = out.code().i32_const(0).call_indirect(refill_table, refill_type));
    }

    /// One instruction for every four bytes or elements.
    fn charge_length(&mut self) {
        let length = self.first_local + LENGTH;
        self.code().local_tee(length);
        self.charge(|code| _ = code.local_get(length).i32_const(2).i32_shr_u().i64_extend_i32_u());
    }

    fn used_allowance(&self) -> impl FnOnce(&mut InstructionSink) + use<> {
        let allowance = self.first_local + ALLOWANCE;
        move |code| _ = code.i32_const(LOOP_ALLOWANCE).local_get(allowance).i32_sub().i64_extend_i32_u()
    }

    fn hand_over_loops(&mut self) {
        self.take(self.used_allowance());
    }

    fn count_turn(&mut self, cost: i32) {
        let allowance = self.first_local + ALLOWANCE;
        self.code().local_get(allowance).i32_const(cost).i32_sub().local_tee(allowance).i32_const(0).i32_lt_s();
        self.seldom(|out| {
            out.charge(out.used_allowance());
            out.code().i32_const(LOOP_ALLOWANCE).local_set(allowance);
        });
    }

    /// Replaces a NaN on top of the stack. A scalar is tested by a branch, which adds nothing to its latency.
    fn canonicalise(&mut self, lanes: Lanes) {
        const NAN_32: u32 = 0x7fc0_0000;
        const NAN_64: u64 = 0x7ff8_0000_0000_0000;
        let local = self.first_local
            + match lanes {
                Lanes::F32 => FLOAT,
                Lanes::F64 => DOUBLE,
                Lanes::F32x4 | Lanes::F64x2 => VECTOR,
            };
        self.code().local_tee(local);
        match lanes {
            Lanes::F32 => {
                self.code().local_get(local).f32_ne();
                self.seldom(|out| _ = out.code().i32_const(NAN_32 as i32).f32_reinterpret_i32().local_set(local));
                self.code().local_get(local);
            }
            Lanes::F64 => {
                self.code().local_get(local).f64_ne();
                self.seldom(|out| _ = out.code().i64_const(NAN_64 as i64).f64_reinterpret_i64().local_set(local));
                self.code().local_get(local);
            }
            Lanes::F32x4 => {
                _ = self
                    .code()
                    .i32_const(NAN_32 as i32)
                    .i32x4_splat()
                    .local_get(local)
                    .local_get(local)
                    .f32x4_eq()
                    .v128_bitselect()
            }
            Lanes::F64x2 => {
                _ = self
                    .code()
                    .i64_const(NAN_64 as i64)
                    .i64x2_splat()
                    .local_get(local)
                    .local_get(local)
                    .f64x2_eq()
                    .v128_bitselect()
            }
        }
    }
}
