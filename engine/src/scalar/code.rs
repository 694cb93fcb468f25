//! Straight-line register code. It evaluates both arms of a choice, so a failure only says that the boxed evaluator
//! must have the last word.

use std::rc::Rc;

use language::value::with_stack;

use super::{Grid, Op, Term};

pub(crate) type Register = usize;

#[derive(Default)]
pub(crate) struct Registers(pub Vec<i64>);

impl Registers {
    /// The first of `count` new registers.
    pub fn reserve(&mut self, count: usize) -> Register {
        self.0.resize(self.0.len() + count, 0);
        self.0.len() - count
    }

    pub fn holding(&mut self, word: i64) -> Register {
        self.0.push(word);
        self.0.len() - 1
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub op: Op,
    /// Whether a result of false ends the code.
    pub required: bool,
    pub operands: [u32; 3],
    pub result: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Holds,
    Fails,
    /// An operation failed.
    Unsure,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Code {
    pub instructions: Vec<Instruction>,
    grids: Vec<Rc<Grid>>,
}

impl Code {
    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    /// The registers that it reads, each once.
    pub fn operands(&self) -> Vec<Register> {
        let mut all: Vec<_> = self.instructions.iter().flat_map(|one| one.operands.map(|at| at as usize)).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    fn element_of(&mut self, grid: &Rc<Grid>) -> Op {
        let place = self.grids.iter().position(|known| Rc::ptr_eq(known, grid)).unwrap_or_else(|| {
            self.grids.push(grid.clone());
            self.grids.len() - 1
        });
        Op::Element(place as u32)
    }

    pub fn append(&mut self, other: &Self) {
        for instruction in &other.instructions {
            let op = if let Op::Element(place) = instruction.op {
                self.element_of(&other.grids[place as usize])
            } else {
                instruction.op
            };
            self.instructions.push(Instruction { op, ..*instruction });
        }
    }

    /// Drops the tests of two registers' being equal, which the caller makes itself.
    pub fn waive_equal(&mut self, a: Register, b: Register) {
        let compares =
            |one: &Instruction| [[a, b], [b, a]].contains(&[one.operands[0] as usize, one.operands[1] as usize]);
        self.instructions.retain(|one| !(one.op == Op::Equal && one.required && compares(one)));
    }

    fn push(&mut self, op: Op, operands: &[Register], result: Register, required: bool) -> Register {
        let operands = std::array::from_fn(|at| *operands.get(at).unwrap_or(&operands[0]) as u32);
        self.instructions.push(Instruction { op, required, operands, result: result as u32 });
        result
    }

    /// Adds the code of a term that calls no function, and says where its value will be.
    pub fn compute(&mut self, term: &Term, registers: &mut Registers) -> Register {
        with_stack(|| match term {
            Term::Word(word) => registers.holding(*word),
            Term::Variable(register) => *register,
            Term::Apply(op, operands, ..) => {
                let operands: Vec<_> = operands.iter().map(|operand| self.compute(operand, registers)).collect();
                self.push(*op, &operands, registers.reserve(1), false)
            }
            Term::If(parts) => {
                let [condition, then, otherwise] = parts.each_ref().map(|part| self.compute(part, registers));
                self.push(Op::Select, &[then, otherwise, condition], registers.reserve(1), false)
            }
            Term::Let(register, parts) => {
                self.assign(*register, &parts[0], registers);
                self.compute(&parts[1], registers)
            }
            Term::Element(grid, indexes, _) => {
                let (indexes, op) =
                    (indexes.each_ref().map(|index| self.compute(index, registers)), self.element_of(grid));
                self.push(op, &indexes, registers.reserve(1), false)
            }
            Term::Call(..) | Term::Compound(..) => unreachable!("only native code calls functions and builds lists"),
        })
    }

    pub fn assign(&mut self, register: Register, term: &Term, registers: &mut Registers) {
        let value = self.compute(term, registers);
        match (term, self.instructions.last_mut()) {
            (Term::Apply(..) | Term::If(_) | Term::Element(..), Some(last)) => last.result = register as u32,
            _ => drop(self.push(Op::Or, &[value], register, false)),
        }
    }

    /// Makes the code fail unless the term is true.
    pub fn require(&mut self, term: &Term, registers: &mut Registers) {
        let truth = self.compute(term, registers);
        match (term, self.instructions.last_mut()) {
            (Term::Apply(..) | Term::If(_), Some(last)) => last.required = true,
            _ => drop(self.push(Op::Or, &[truth], registers.reserve(1), true)),
        }
    }

    /// Makes the code fail unless a Bool has this value.
    pub fn require_truth(&mut self, truth: Register, wanted: bool, registers: &mut Registers) {
        let wanted = registers.holding(wanted.into());
        self.require_equal(truth, wanted, registers);
    }

    pub fn require_equal(&mut self, a: Register, b: Register, registers: &mut Registers) {
        self.push(Op::Equal, &[a, b], registers.reserve(1), true);
    }

    /// Makes the code fail if the registers are equal in every pair.
    pub fn require_difference(&mut self, pairs: impl Iterator<Item = (Register, Register)>, registers: &mut Registers) {
        let differences: Vec<_> = pairs
            .filter(|(a, b)| a != b)
            .map(|(a, b)| self.push(Op::NotEqual, &[a, b], registers.reserve(1), false))
            .collect();
        match differences
            .into_iter()
            .reduce(|a, b| self.push(Op::Or, &[a, b], registers.reserve(1), false))
            .and(self.instructions.last_mut())
        {
            Some(last) => last.required = true,
            None => self.require(&Term::Word(0), registers),
        }
    }

    /// Adds code that turns `-0.0` into `0.0`, and fails on a NaN.
    pub fn release_float(&mut self, number: Register, registers: &mut Registers) -> Register {
        self.push(Op::FloatEqual, &[number], registers.reserve(1), true);
        self.push(Op::FloatAdd, &[number, registers.holding(0)], registers.reserve(1), false)
    }

    #[inline(always)]
    pub fn run(&self, registers: &mut [i64]) -> Verdict {
        for &Instruction { op, required, operands: [a, b, c], result } in &self.instructions {
            let (a, b) = (registers[a as usize], registers[b as usize]);
            let value = match op {
                Op::Element(grid) => self.grids[grid as usize].get(a, b),
                _ => op.apply(a, b, || registers[c as usize]),
            };
            let Some(value) = value else { return Verdict::Unsure };
            if !required {
                registers[result as usize] = value;
            } else if value == 0 {
                return Verdict::Fails;
            }
        }
        Verdict::Holds
    }
}
