//! Translates functions to a WebAssembly module, instruction by instruction.

use std::rc::Rc;

use wasm_encoder::Instruction::*;
use wasm_encoder::{
    BlockType, BranchHint, BranchHints, CodeSection, EntityType, ExportKind, ExportSection, FunctionSection,
    ImportSection, Instruction as Wasm, MemArg, MemoryType, Module, TypeSection, ValType,
};

use super::address::{HEAP, SCRATCH};
use super::interpreter::Routine;
use crate::ir::{FRAME, Function, FunctionId, Instruction, Label, Op, Operand, Var, Width};

/// A site's other arguments go through the scratch area.
pub(super) const REGISTER_ARGUMENTS: usize = 6;
/// The imported functions.
const CALL_SITE: u32 = 0;
const INTERPRET: u32 = 1;
const IMPORTS: u32 = 2;
/// Names the loop around a whole function, which a tail call to itself jumps to.
const START: Label = Label::MAX;
const UNNAMED: Label = Label::MAX - 1;

fn at(offset: i64) -> MemArg {
    MemArg { offset: offset as u64, align: 0, memory_index: 0 }
}

/// A module of these functions, and last of one that resumes a function at a loop with its variables from the scratch
/// area. Its entry calls any of them by its place, with the arguments and results in the scratch area.
pub(super) fn module(routines: &[Rc<Routine>], members: &[FunctionId], resume: Option<(FunctionId, usize)>) -> Vec<u8> {
    let (mut types, mut functions) = (TypeSection::new(), FunctionSection::new());
    let words = |count: usize| vec![ValType::I64; count];
    types.ty().function([ValType::I32].into_iter().chain(words(REGISTER_ARGUMENTS)).collect::<Vec<_>>(), words(2));
    types.ty().function([ValType::I32], []);
    let (mut code, mut hints) = (CodeSection::new(), BranchHints::new());
    let mut entry = wasm_encoder::Function::new([(2, ValType::I64)]);
    let all = members.iter().map(|id| (*id, None)).chain(resume.map(|(id, at)| (id, Some(at))));
    for ((id, at_loop), place) in all.zip(0..) {
        let function = &routines[id].function;
        let parameters = if at_loop.is_some() { 0 } else { function.parameters };
        functions.function(types.len());
        types.ty().function(words(parameters), words(function.results));
        let floats = function.floats.iter().map(|float| if *float { ValType::F64 } else { ValType::I64 });
        let body = wasm_encoder::Function::new_with_locals_types(floats.chain([ValType::I32, ValType::I64]));
        let (open, rare) = Default::default();
        let mut emitter = Emitter { function, members, id, first: parameters as u32, body, open, rare };
        emitter.function(routines[id].native_depth(), at_loop);
        hints.function_hints(IMPORTS + place, emitter.rare);
        code.function(&emitter.body);

        let arguments = (0..parameters as i64).flat_map(|place| [I32Const(0), I64Load(at(SCRATCH + 8 * place))]);
        let results = (0..function.results as i64).rev();
        let results =
            results.flat_map(|place| [LocalSet(1), I32Const(0), LocalGet(1), I64Store(at(SCRATCH + 8 * place))]);
        let test = [LocalGet(0), I32Const(place as i32), I32Eq, If(BlockType::Empty)];
        for instruction in test.into_iter().chain(arguments).chain([Call(IMPORTS + place)]).chain(results).chain([End])
        {
            entry.instruction(&instruction);
        }
    }
    let (mut imports, mut exports) = (ImportSection::new(), ExportSection::new());
    exports.export("entry", ExportKind::Func, IMPORTS + code.len());
    functions.function(1);
    code.function(entry.instruction(&End));
    let minimum = HEAP as u64 >> 16;
    imports.import("", "site", EntityType::Function(0)).import("", "interpret", EntityType::Function(1));
    imports.import(
        "",
        "memory",
        MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None },
    );
    let mut module = Module::new();
    module.section(&types).section(&imports).section(&functions).section(&exports).section(&hints).section(&code);
    module.finish()
}

struct Emitter<'a> {
    function: &'a Function,
    members: &'a [FunctionId],
    id: FunctionId,
    /// The local of the first variable. Two follow the last: whether a loop is being resumed, and a spare word.
    first: u32,
    body: wasm_encoder::Function,
    open: Vec<Label>,
    rare: Vec<BranchHint>,
}

impl Emitter<'_> {
    fn emit<const N: usize>(&mut self, instructions: [Wasm; N]) {
        instructions.iter().for_each(|instruction| _ = self.body.instruction(instruction));
    }

    fn get_as(&mut self, operand: Operand, float: bool) {
        match operand {
            Operand::Const(word) if float => self.emit([F64Const(f64::from_bits(word as u64).into())]),
            Operand::Const(word) => self.emit([I64Const(word)]),
            Operand::Var(var) => {
                self.emit([LocalGet(self.first + var)]);
                self.convert(self.function.floats[var as usize], float);
            }
        }
    }

    fn get(&mut self, operands: &[Operand]) {
        operands.iter().for_each(|operand| self.get_as(*operand, false));
    }

    fn convert(&mut self, is_float: bool, wants_float: bool) {
        if is_float != wants_float {
            self.emit([if is_float { I64ReinterpretF64 } else { F64ReinterpretI64 }]);
        }
    }

    fn set(&mut self, var: Var, is_float: bool) {
        self.convert(is_float, self.function.floats[var as usize]);
        self.emit([LocalSet(self.first + var)]);
    }

    fn address(&mut self, operand: Operand) {
        match operand {
            Operand::Const(word) => self.emit([I32Const(word as i32)]),
            Operand::Var(_) => {
                self.get(&[operand]);
                self.emit([I32WrapI64]);
            }
        }
    }

    fn condition(&mut self, operand: Operand) {
        self.get(&[operand]);
        self.emit([I64Const(0), I64Ne]);
    }

    fn begin(&mut self, label: Label, instruction: Wasm) {
        self.open.push(label);
        self.emit([instruction]);
    }

    fn begin_rare(&mut self, label: Label) {
        self.rare.push(BranchHint { branch_func_offset: self.body.byte_len() as u32, branch_hint_value: 0 });
        self.begin(label, If(BlockType::Empty));
    }

    fn end(&mut self) {
        self.open.pop();
        self.emit([End]);
    }

    fn distance(&self, label: Label) -> u32 {
        self.open.iter().rev().position(|open| *open == label).expect("a jump leaves an open block") as u32
    }

    fn callee(&self, id: FunctionId) -> u32 {
        IMPORTS + self.members.iter().position(|member| *member == id).expect("a module has all callees") as u32
    }

    fn store_scratch(&mut self, operands: impl Iterator<Item = Operand>) {
        for (operand, place) in operands.zip(0..) {
            self.emit([I32Const(0)]);
            self.get(&[operand]);
            self.emit([I64Store(at(SCRATCH + 8 * place))]);
        }
    }

    fn function(&mut self, native_depth: i64, at_loop: Option<usize>) {
        let (function, resuming) = (self.function, self.first + self.function.floats.len() as u32);
        for var in 0..if at_loop.is_some() { function.floats.len() } else { function.parameters } as u32 {
            match at_loop {
                Some(_) => self.emit([I32Const(0), I64Load(at(SCRATCH + 8 * i64::from(var)))]),
                None => self.emit([LocalGet(var)]),
            }
            self.set(var, false);
        }
        if at_loop.is_none() && function.code.iter().any(|instruction| matches!(instruction, Instruction::Call(..))) {
            self.leave_deep_calls(native_depth);
        }
        // On the way to the loop, each stretch of code between the blocks around it is skipped.
        let mut around = Vec::new();
        for (place, instruction) in function.code.iter().enumerate().take(at_loop.map_or(0, |at| at + 1)) {
            match instruction {
                Instruction::Block(_) | Instruction::Loop(_) | Instruction::If { .. } => around.push(place),
                Instruction::End => _ = around.pop(),
                _ => {}
            }
        }
        self.emit([I32Const(at_loop.is_some().into()), LocalSet(resuming)]);
        self.begin(START, Loop(BlockType::Empty));
        let mut next = 0;
        for place in around {
            self.emit([LocalGet(resuming), I32Eqz]);
            self.begin(UNNAMED, If(BlockType::Empty));
            function.code[next..place].iter().for_each(|instruction| self.instruction(instruction));
            self.end();
            match function.code[place] {
                Instruction::If { label, condition, .. } => {
                    self.condition(condition);
                    self.emit([LocalGet(resuming), I32Or]);
                    self.begin(label, If(BlockType::Empty));
                }
                ref other if Some(place) == at_loop => {
                    self.emit([I32Const(0), LocalSet(resuming)]);
                    self.instruction(other);
                }
                ref other => self.instruction(other),
            }
            next = place + 1;
        }
        function.code[next..].iter().for_each(|instruction| self.instruction(instruction));
        self.emit([End, Unreachable, End]);
    }

    /// Hands the call to the interpreter if either stack is deep already.
    fn leave_deep_calls(&mut self, native_depth: i64) {
        self.emit([LocalGet(FRAME), I64Const(native_depth << 32), I64GeS]);
        self.emit([LocalGet(FRAME), I32WrapI64, I32Const(HEAP as i32 - (4 << 20)), I32GtU, I32Or]);
        self.begin_rare(UNNAMED);
        self.store_scratch((0..self.function.parameters as Var).map(Operand::Var));
        self.emit([I32Const(self.id as i32), Call(INTERPRET)]);
        (0..self.function.results as i64).for_each(|place| self.emit([I32Const(0), I64Load(at(SCRATCH + 8 * place))]));
        self.emit([Return]);
        self.end();
    }

    fn instruction(&mut self, instruction: &Instruction) {
        match *instruction {
            Instruction::Set(var, operand) => {
                let float = self.function.floats[var as usize];
                self.get_as(operand, float);
                self.set(var, float);
            }
            Instruction::Apply(var, op, a, b) => {
                self.apply(op, a, b);
                self.set(var, op.gives_float());
            }
            Instruction::Select(var, [condition, then, otherwise]) => {
                self.get(&[then, otherwise]);
                self.condition(condition);
                self.emit([Select]);
                self.set(var, false);
            }
            Instruction::Load(var, width, base, offset) => {
                self.address(base);
                self.emit([[I64Load8U, I64Load32U, I64Load][width as usize](at(offset.into()))]);
                self.set(var, false);
            }
            Instruction::Store(width, base, offset, value) => {
                self.address(base);
                self.get(&[value]);
                self.emit([match width {
                    Width::Byte => I64Store8,
                    Width::Half => I64Store32,
                    Width::Word => I64Store,
                }(at(offset.into()))]);
            }
            Instruction::Block(label) => self.begin(label, Block(BlockType::Empty)),
            Instruction::Loop(label) => self.begin(label, Loop(BlockType::Empty)),
            Instruction::If { label, condition, rare } => {
                self.condition(condition);
                if rare { self.begin_rare(label) } else { self.begin(label, If(BlockType::Empty)) }
            }
            Instruction::End => self.end(),
            Instruction::Jump(label) => self.emit([Br(self.distance(label))]),
            Instruction::JumpIf(condition, label) => {
                self.condition(condition);
                self.emit([BrIf(self.distance(label))]);
            }
            Instruction::Call(id, ref arguments, ref results) => {
                self.get(arguments);
                self.emit([Call(self.callee(id))]);
                results.iter().rev().for_each(|result| self.set(*result, false));
            }
            Instruction::TailCall(id, ref arguments) if id == self.id => {
                let floats = &self.function.floats;
                arguments.iter().zip(floats).for_each(|(argument, float)| self.get_as(*argument, *float));
                (0..arguments.len()).rev().for_each(|var| self.set(var as Var, floats[var]));
                self.emit([Br(self.distance(START))]);
            }
            Instruction::TailCall(id, ref arguments) => {
                self.get(arguments);
                self.emit([ReturnCall(self.callee(id))]);
            }
            Instruction::Return(ref results) => {
                self.get(results);
                self.emit([Return]);
            }
            Instruction::Host(site, ref arguments, [tag, word]) => {
                self.store_scratch(arguments.iter().skip(REGISTER_ARGUMENTS).copied());
                self.emit([I32Const(site as i32)]);
                (0..REGISTER_ARGUMENTS)
                    .for_each(|at| self.get(&[arguments.get(at).copied().unwrap_or(Operand::Const(0))]));
                self.emit([Call(CALL_SITE)]);
                [word, tag].into_iter().for_each(|var| self.set(var, false));
            }
        }
    }

    fn apply(&mut self, op: Op, a: Operand, b: Operand) {
        // Each with whether it takes Floats, has two operands, and compares.
        let (instruction, floats, binary, compares) = match op {
            Op::MulHigh => {
                let spare = self.first + self.function.floats.len() as u32 + 1;
                self.get(&[a, b]);
                return self.emit([I64MulWideS, LocalSet(spare), Drop, LocalGet(spare)]);
            }
            Op::Add => (I64Add, false, true, false),
            Op::Sub => (I64Sub, false, true, false),
            Op::Mul => (I64Mul, false, true, false),
            Op::Div => (I64DivS, false, true, false),
            Op::Rem => (I64RemS, false, true, false),
            Op::And => (I64And, false, true, false),
            Op::Or => (I64Or, false, true, false),
            Op::Xor => (I64Xor, false, true, false),
            Op::Shl => (I64Shl, false, true, false),
            Op::Shr => (I64ShrS, false, true, false),
            Op::ShrUnsigned => (I64ShrU, false, true, false),
            Op::Eq => (I64Eq, false, true, true),
            Op::Ne => (I64Ne, false, true, true),
            Op::Lt => (I64LtS, false, true, true),
            Op::Le => (I64LeS, false, true, true),
            Op::LtUnsigned => (I64LtU, false, true, true),
            Op::FloatAdd => (F64Add, true, true, false),
            Op::FloatSub => (F64Sub, true, true, false),
            Op::FloatMul => (F64Mul, true, true, false),
            Op::FloatDiv => (F64Div, true, true, false),
            Op::FloatEq => (F64Eq, true, true, true),
            Op::FloatLt => (F64Lt, true, true, true),
            Op::FloatLe => (F64Le, true, true, true),
            Op::Sqrt => (F64Sqrt, true, false, false),
            Op::Floor => (F64Floor, true, false, false),
            Op::Ceil => (F64Ceil, true, false, false),
            Op::ToFloat => (F64ConvertI64S, false, false, false),
            Op::ToInt => (I64TruncSatF64S, true, false, false),
        };
        self.get_as(a, floats);
        if binary {
            self.get_as(b, floats);
        }
        self.emit([instruction]);
        if compares {
            self.emit([I64ExtendI32U]);
        }
    }
}
