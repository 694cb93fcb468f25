//! Register code run on 64 rows at once, in loops that compile to vector instructions.
//!
//! A sieve only drops rows that the code would fail. Rows that it keeps are tested again one by one, so it may keep
//! whatever is awkward, and results do not depend on the processor.

use std::ops::Range;

use multiversion::multiversion;

use super::code::Instruction;
use super::{Code, Op, Register, float, word};

pub(crate) const LANES: usize = 64;
pub(crate) type Lanes = [i64; LANES];

#[derive(Clone, Copy)]
enum Source {
    Column(usize),
    Scratch(usize),
}

impl Source {
    #[inline(always)]
    fn lanes<'a>(self, columns: &'a [Vec<i64>], block: usize, scratch: &'a [Lanes]) -> &'a Lanes {
        match self {
            Self::Column(column) => &columns[column].as_chunks().0[block],
            Self::Scratch(place) => &scratch[place],
        }
    }
}

struct Step {
    op: Op,
    required: bool,
    operands: [Source; 3],
}

/// Scratch holds first the registers that are the same for every row, then each step's result.
pub(crate) struct Sieve {
    uniform: Vec<Register>,
    steps: Vec<Step>,
    outputs: Vec<Source>,
}

fn in_lanes(instruction: &Instruction) -> bool {
    !matches!(instruction.op, Op::General(_) | Op::Element(_) | Op::Pow | Op::MulMod | Op::Hash | Op::Random)
        && !instruction.op.makes_float_whole()
}

impl Sieve {
    /// `row` is where the code expects a row's fields. `None` if no test can be made in lanes.
    pub fn new(code: &Code, row: Range<Register>) -> Option<Self> {
        let usable = code.instructions.iter().take_while(|instruction| in_lanes(instruction)).count();
        Some(Self::of(
            &code.instructions[..=code.instructions[..usable].iter().rposition(|instruction| instruction.required)?],
            &Vec::from_iter(row),
            &[],
        ))
    }

    /// All of the code, with some registers to read afterwards. `None` if part of it cannot run in lanes.
    pub fn exact(code: &Code, row: impl Iterator<Item = Register>, outputs: &[Register]) -> Option<Self> {
        code.instructions.iter().all(in_lanes).then(|| Self::of(&code.instructions, &Vec::from_iter(row), outputs))
    }

    fn of(code: &[Instruction], row: &[Register], outputs: &[Register]) -> Self {
        let step_of = |register: Register| code.iter().position(|instruction| instruction.result as usize == register);
        let mut uniform: Vec<Register> = code.iter().flat_map(|one| one.operands.map(|at| at as usize)).collect();
        uniform.extend(outputs);
        uniform.retain(|register| !row.contains(register) && step_of(*register).is_none());
        uniform.sort_unstable();
        uniform.dedup();
        let source = |register: u32| match (uniform.binary_search(&(register as usize)), step_of(register as usize)) {
            (Ok(place), _) => Source::Scratch(place),
            (_, Some(step)) => Source::Scratch(uniform.len() + step),
            _ => Source::Column(row.iter().take_while(|field| **field != register as usize).count()),
        };
        let steps =
            code.iter().map(|one| Step { op: one.op, required: one.required, operands: one.operands.map(source) });
        Self {
            steps: steps.collect(),
            outputs: outputs.iter().map(|register| source(*register as u32)).collect(),
            uniform,
        }
    }

    /// Of some rows of one block, those that pass, and those for which neither that nor the outputs can be trusted.
    pub fn decide(
        &self,
        columns: &[Vec<i64>],
        block: usize,
        rows: u64,
        registers: &[i64],
        scratch: &mut Vec<Lanes>,
    ) -> (u64, u64) {
        self.first_block(columns, &[rows], block, registers, scratch)
            .map_or((0, 0), |(_, passing, unsure)| (passing, unsure))
    }

    pub fn outputs<'a>(&'a self, columns: &'a [Vec<i64>], scratch: &'a [Lanes]) -> impl Iterator<Item = &'a Lanes> {
        self.outputs.iter().map(|source| source.lanes(columns, 0, scratch))
    }

    /// Finds the first block in which a row may pass, the rows that do, and the rows that may. `alive` has a word for each
    /// block from `first` on.
    pub fn first_block(
        &self,
        columns: &[Vec<i64>],
        alive: &[u64],
        first: usize,
        registers: &[i64],
        scratch: &mut Vec<Lanes>,
    ) -> Option<(usize, u64, u64)> {
        if scratch.len() < self.uniform.len() + self.steps.len() {
            scratch.resize(self.uniform.len() + self.steps.len(), [0; LANES]);
        }
        sift(self, columns, alive, first, registers, scratch)
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl+avx2+fma", "x86_64+avx2+fma", "x86_64+sse4.2"))]
fn sift(
    sieve: &Sieve,
    columns: &[Vec<i64>],
    alive: &[u64],
    first: usize,
    registers: &[i64],
    scratch: &mut [Lanes],
) -> Option<(usize, u64, u64)> {
    for (lanes, register) in scratch.iter_mut().zip(&sieve.uniform) {
        *lanes = [registers[*register]; LANES];
    }
    for (block, alive) in (first..).zip(alive) {
        let (mut passing, mut unsure) = (*alive, 0);
        for (position, step) in sieve.steps.iter().enumerate() {
            if passing == 0 {
                break;
            }
            let (earlier, later) = scratch.split_at_mut(sieve.uniform.len() + position);
            let lanes = |source: Source| source.lanes(columns, block, earlier);
            let operands = [lanes(step.operands[0]), lanes(step.operands[1]), lanes(step.operands[2])];
            if step.required
                && let Some(holds) = compare(step.op, operands[0], operands[1])
            {
                passing &= holds;
                continue;
            }
            unsure |= passing & compute(step.op, operands, &mut later[0]);
            if step.required {
                passing &= bits(&later[0], &later[0], |truth, _| truth != 0);
            }
        }
        if passing | unsure != 0 {
            return Some((block, passing, unsure));
        }
    }
    None
}

#[inline(always)]
fn bits(a: &Lanes, b: &Lanes, holds: impl Fn(i64, i64) -> bool) -> u64 {
    let mut bits = 0;
    for lane in 0..LANES {
        bits |= u64::from(holds(a[lane], b[lane])) << lane;
    }
    bits
}

/// Calls `$each` with each of these operations as a constant, so that every one gets a loop of its own.
macro_rules! specialise {
    ($op:expr, $each:ident, [$($name:ident),*], $other:pat => $otherwise:expr) => {
        match $op {
            $(Op::$name => $each!(Op::$name),)*
            $other => $otherwise,
        }
    };
}

#[inline(always)]
fn compare(op: Op, a: &Lanes, b: &Lanes) -> Option<u64> {
    macro_rules! each {
        ($op:expr) => {
            Some(bits(a, b, |a, b| $op.apply(a, b, || 0) != Some(0)))
        };
    }
    // Seeing that no lane holds is cheaper than making a bit of each.
    if op == Op::Equal && !a.iter().zip(b).fold(false, |any, (a, b)| any | (a == b)) {
        return Some(0);
    }
    specialise!(op, each, [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual], _ => None)
}

/// Fills `out`, and returns the lanes whose result is not to be trusted.
#[inline(always)]
fn fill(a: &Lanes, b: &Lanes, out: &mut Lanes, apply: impl Fn(i64, i64) -> (i64, bool)) -> u64 {
    let mut has_doubts = false;
    for lane in 0..LANES {
        let (value, doubtful) = apply(a[lane], b[lane]);
        out[lane] = value;
        has_doubts |= doubtful;
    }
    if has_doubts { bits(a, b, |a, b| apply(a, b).1) } else { 0 }
}

/// Quotient and remainder by way of Floats, which is exact from 0 to 2^52. The flag says that the operands are not.
#[inline(always)]
fn divide(a: i64, b: i64) -> (i64, i64, bool) {
    const BIAS: f64 = (1u64 << 52) as f64;
    let (dividend, divisor) = (float(a | word(BIAS)) - BIAS, float(b | word(BIAS)) - BIAS);
    let quotient = (dividend / divisor).floor();
    let back = |number: f64| word(number + BIAS) ^ word(BIAS);
    (back(quotient), back(dividend - quotient * divisor), ((a | b) >> 52 != 0) | (b == 0))
}

#[inline(always)]
fn compute(op: Op, [a, b, c]: [&Lanes; 3], out: &mut Lanes) -> u64 {
    let beyond = |number: i64, bits: u32| number.wrapping_add(1 << bits) as u64 >> (bits + 1) != 0;
    macro_rules! each {
        ($op:expr) => {
            fill(a, b, out, |a, b| $op.apply(a, b, || 0).map_or((0, true), |value| (value, false)))
        };
    }
    specialise!(op, each, [
        Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Negate, Abs, Equal, NotEqual, Less, LessOrEqual, Greater,
        GreaterOrEqual, FloatAdd, FloatSubtract, FloatMultiply, FloatDivide, FloatNegate, FloatAbs, Sqrt, FloatEqual,
        FloatNotEqual, FloatLess, FloatLessOrEqual, FloatGreater, FloatGreaterOrEqual, ToFloat
    ], other => match other {
        Op::Add => fill(a, b, out, |a, b| (a.wrapping_add(b), beyond(a, 61) | beyond(b, 61))),
        Op::Subtract => fill(a, b, out, |a, b| (a.wrapping_sub(b), beyond(a, 61) | beyond(b, 61))),
        Op::Multiply => fill(a, b, out, |a, b| (a.wrapping_mul(b), beyond(a, 31) | beyond(b, 31))),
        Op::Divide => fill(a, b, out, |a, b| (divide(a, b).0, divide(a, b).2)),
        Op::Remainder | Op::Modulo => fill(a, b, out, |a, b| (divide(a, b).1, divide(a, b).2)),
        Op::Select => {
            (0..LANES).for_each(|lane| out[lane] = if c[lane] != 0 { a[lane] } else { b[lane] });
            0
        }
        _ => u64::MAX,
    })
}
