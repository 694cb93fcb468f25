//! The interpreter: it runs code until that has proved hot, and recursion too deep for the native stack.
//!
//! Its frames lie on the heap, so how deep calls may go depends on [`MAX_CALL_DEPTH`] alone.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;

use super::wasmtime_backend::Native;
use super::{Compilation, Context, address};
use crate::fault::{Fault, Outcome};
use crate::ir::{Function, FunctionId, Instruction, Operand, Width};

/// How many calls may be under way at once, those in tail position apart.
pub const MAX_CALL_DEPTH: u32 = 250_000;

/// Interpreting this many instructions earns the compilation of an empty module, and of each instruction in it. That
/// is about a quarter of the time that compiling takes, since code that has run so long mostly runs much longer.
const COMPILE_COST: (u64, u64) = (60_000, 250);
/// What a call into compiled code costs, in instructions.
const CROSSING: u64 = 30;

pub(super) type Words = SmallVec<[i64; 8]>;

#[derive(Default)]
pub(super) struct Routine {
    pub function: Function,
    /// For each label, the instruction that a jump leads to.
    targets: Vec<u32>,
    too_deep: Option<Box<Fault>>,
    /// For each instruction, whether it has been interpreted.
    pub has_run: Vec<Cell<bool>>,
    pub native: RefCell<Option<Native>>,
    /// Versions that take over at the start of a loop, by its place in the code.
    pub resumptions: RefCell<Vec<(usize, Native)>>,
    /// What compiling it with all that it calls would cost, once that is known.
    price: Cell<u64>,
    was_looked_up: Cell<bool>,
}

impl Routine {
    pub fn new(function: Function, too_deep: Option<Box<Fault>>) -> Self {
        let (mut targets, mut open) = (vec![0; function.labels as usize], Vec::new());
        for (instruction, next) in function.code.iter().zip(1..) {
            match instruction {
                Instruction::Loop(label) => {
                    targets[*label as usize] = next - 1;
                    open.push(None);
                }
                Instruction::Block(label) | Instruction::If { label, .. } => open.push(Some(*label)),
                Instruction::End => open.pop().flatten().into_iter().for_each(|label| targets[label as usize] = next),
                _ => {}
            }
        }
        Self { has_run: vec![Cell::new(false); function.code.len()], function, targets, too_deep, ..Self::default() }
    }
}

/// Compiled code runs a function only with fewer calls under way. The native stack has room for any frames that pass.
pub(super) fn native_depth(function: &Function) -> i64 {
    ((24 << 20) / (128 + 8 * function.floats.len() as i64)).min(i64::from(MAX_CALL_DEPTH) / 2)
}

struct Frame {
    id: FunctionId,
    routine: Rc<Routine>,
    base: usize,
    next: usize,
    /// The instructions that this call has run.
    heat: u64,
}

enum Exit {
    Call(FunctionId),
    TailCall(FunctionId),
    Return,
    /// A loop is about to go round again, and has run long.
    Hot,
}

impl Context<'_> {
    /// Calls a function with the work count and these arguments, and gives its status and its results.
    pub fn call(&mut self, id: FunctionId, arguments: &[i64]) -> Outcome<Words> {
        let mut words = Words::from_slice(&[address::SHADOW_STACK, self.get(address::WORK)]);
        words.extend_from_slice(arguments);
        let mut results = self.interpret(id, words)?;
        let work = results.remove(1);
        self.set(address::WORK, work);
        Ok(results)
    }

    pub(super) fn price(&mut self, id: FunctionId) -> u64 {
        let routine = self.routines[id].clone();
        if routine.price.get() == 0 {
            let size: usize = self.reachable(id).iter().map(|id| self.routines[*id].function.code.len()).sum();
            routine.price.set(match self.compilation {
                Compilation::Never => u64::MAX,
                Compilation::WhenHot => COMPILE_COST.0 + COMPILE_COST.1 * size as u64,
                Compilation::Early => 400,
                Compilation::AtOnce => 1,
            });
        }
        routine.price.get()
    }

    /// Runs a call in compiled code, if there is some or it is time to make it. `root` is the outermost function.
    fn call_native(&mut self, id: FunctionId, root: FunctionId, words: &[i64]) -> Option<Outcome<Words>> {
        let routine = self.routines[id].clone();
        if words[0] >> 32 >= native_depth(&routine.function) {
            return None;
        }
        if routine.native.borrow().is_none() {
            let price = self.price(root);
            if self.interpreted + 1 >= price {
                self.compile(root, None);
                // Another step's module may have been pruned of this function.
                if routine.native.borrow().is_none() {
                    self.compile(id, None);
                }
            } else if self.interpreted >= price / 32 && !self.routines[root].was_looked_up.replace(true) {
                self.compile_if_known(root);
            }
        }
        let native = routine.native.borrow().clone()?;
        self.interpreted += CROSSING;
        Some(self.enter(&native, words, routine.function.results))
    }

    /// Hands a long loop over to compiled code, which finishes the call.
    fn resume_native(&mut self, frame: &Frame, variables: &[i64]) -> Option<Outcome<Words>> {
        let find =
            || frame.routine.resumptions.borrow().iter().find(|(at, _)| *at == frame.next).map(|it| it.1.clone());
        if variables[0] >> 32 >= native_depth(&frame.routine.function) {
            return None;
        }
        if find().is_none() {
            self.compile(frame.id, Some(frame.next));
        }
        Some(self.enter(&find()?, variables, frame.routine.function.results))
    }

    pub(super) fn interpret(&mut self, root: FunctionId, words: Words) -> Outcome<Words> {
        self.run_frames(root, Vec::new(), Vec::new(), words)
    }

    /// Finishes a call that compiled code has left at a place. `root` is the function that it was compiled for.
    pub(super) fn take_over(&mut self, root: FunctionId, id: FunctionId, place: usize) -> Outcome<Words> {
        let routine = self.routines[id].clone();
        let registers = self.memory.words(address::SCRATCH, routine.function.floats.len()).collect();
        self.run_frames(root, vec![Frame { id, routine, base: 0, next: place, heat: 0 }], registers, Words::new())
    }

    /// Goes on with some frames or, if there are none, calls `root` with these words.
    fn run_frames(
        &mut self,
        root: FunctionId,
        mut frames: Vec<Frame>,
        mut registers: Vec<i64>,
        mut words: Words,
    ) -> Outcome<Words> {
        let mut callee = frames.is_empty().then_some(root);
        loop {
            if let Some(id) = callee.take() {
                let routine = self.routines[id].clone();
                if words[0] >> 32 > MAX_CALL_DEPTH.into() && routine.too_deep.is_some() {
                    self.fault = routine.too_deep.clone();
                    words[0] = 1;
                    words.resize(routine.function.results, 0);
                } else if i64::from(words[0] as u32) > address::HEAP - (4 << 20) {
                    return Err(Fault::out_of_memory());
                } else if let Some(results) = self.call_native(id, root, &words) {
                    words = results?;
                } else {
                    let base = registers.len();
                    registers.extend_from_slice(&words);
                    registers.resize(base + routine.function.floats.len(), 0);
                    frames.push(Frame { id, routine, base, next: 0, heat: 0 });
                    words.clear();
                }
            }
            let Some(frame) = frames.last_mut() else { return Ok(words) };
            let variables = &mut registers[frame.base..];
            if let Some(Instruction::Call(_, _, results)) = frame.routine.function.code.get(frame.next.wrapping_sub(1))
            {
                results.iter().zip(&words).for_each(|(result, word)| variables[*result as usize] = *word);
            }
            let patience = self.price(frame.id);
            match self.run(frame, variables, &mut words, patience)? {
                Exit::Call(id) => {
                    callee = Some(id);
                    continue;
                }
                Exit::TailCall(id) => callee = Some(id),
                Exit::Return => {}
                Exit::Hot => match self.resume_native(frame, variables) {
                    Some(results) => words = results?,
                    None => {
                        frame.heat = 0;
                        words.clear();
                        continue;
                    }
                },
            }
            registers.truncate(frame.base);
            frames.pop();
        }
    }

    /// Runs a frame until it leaves, with its arguments or results in `words`.
    fn run(&mut self, frame: &mut Frame, variables: &mut [i64], words: &mut Words, patience: u64) -> Outcome<Exit> {
        let (routine, mut next, mut count) = (&*frame.routine, frame.next, 0);
        let exit = loop {
            let read = |operand: &Operand| match operand {
                Operand::Var(var) => variables[*var as usize],
                Operand::Const(word) | Operand::Relocated(_, word) => *word,
            };
            let mut pass = |operands: &[Operand]| {
                words.clear();
                words.extend(operands.iter().map(read));
            };
            let instruction = &routine.function.code[next];
            routine.has_run[next].set(true);
            (next, count) = (next + 1, count + 1);
            let label = match instruction {
                Instruction::Set(var, operand) => {
                    variables[*var as usize] = read(operand);
                    continue;
                }
                Instruction::Apply(var, op, a, b) => {
                    variables[*var as usize] = op.apply(read(a), read(b));
                    continue;
                }
                Instruction::Select(var, [condition, then, otherwise]) => {
                    variables[*var as usize] = read(if read(condition) != 0 { then } else { otherwise });
                    continue;
                }
                Instruction::Load(var, width, base, offset) => {
                    let address = read(base) + i64::from(*offset);
                    variables[*var as usize] = match width {
                        Width::Byte => self.memory.slice(address, 1)[0].into(),
                        Width::Half => self.memory.half(address),
                        Width::Word => self.get(address),
                    };
                    continue;
                }
                Instruction::Store(width, base, offset, value) => {
                    let address = read(base) + i64::from(*offset);
                    match width {
                        Width::Byte => self.memory.slice_mut(address, 1)[0] = read(value) as u8,
                        Width::Half => self.memory.set_half(address, read(value)),
                        Width::Word => self.set(address, read(value)),
                    }
                    continue;
                }
                Instruction::Host(site, arguments, [tag, word]) => {
                    pass(arguments);
                    let site = self.sites[read(site) as usize].0.clone();
                    let result = self.call_site(&site, words)?;
                    (variables[*tag as usize], variables[*word as usize]) = (result.tag, result.word);
                    continue;
                }
                Instruction::Call(id, arguments, _) => {
                    pass(arguments);
                    break Exit::Call(*id);
                }
                Instruction::TailCall(id, arguments) => {
                    pass(arguments);
                    break Exit::TailCall(*id);
                }
                Instruction::Return(results) => {
                    pass(results);
                    break Exit::Return;
                }
                Instruction::If { label, condition, .. } if read(condition) == 0 => label,
                Instruction::JumpIf(condition, label) if read(condition) != 0 => label,
                Instruction::Jump(label) => label,
                _ => continue,
            };
            let target = routine.targets[*label as usize] as usize;
            if std::mem::replace(&mut next, target) > target && frame.heat + count >= patience {
                break Exit::Hot;
            }
        };
        (frame.next, frame.heat) = (next, frame.heat + count);
        self.interpreted += count;
        Ok(exit)
    }
}
