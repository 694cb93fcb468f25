//! Translates functions to a WebAssembly module, instruction by instruction.

use std::collections::BTreeMap;

use wasm_encoder::Instruction::*;
use wasm_encoder::{
    BlockType, BranchHint, BranchHints, CodeSection, ConstExpr, EntityType, ExportKind, ExportSection, FunctionSection,
    GlobalSection, GlobalType, ImportSection, Instruction as Wasm, MemArg, MemoryType, Module, TypeSection, ValType,
};

use super::address::{HEAP, SAVED, SCRATCH};
use super::interpreter::native_depth;
use crate::ir::{FRAME, Function, FunctionId, Instruction, Label, Op, Operand, Pruned, Var, Width};

/// A site's other arguments go through the scratch area.
pub(super) const REGISTER_ARGUMENTS: usize = 6;
/// The imported functions.
const CALL_SITE: u32 = 0;
const INTERPRET: u32 = 1;
const SIDE_EXIT: u32 = 2;
const IMPORTS: u32 = 3;
/// With more live Floats than this, most are in memory anyway.
const MOST_SAVED: usize = 24;
/// Names the loop around a whole function, which a tail call to itself jumps to.
const START: Label = Label::MAX;
const UNNAMED: Label = Label::MAX - 1;

fn at(offset: i64) -> MemArg {
    MemArg { offset: offset as u64, align: 0, memory_index: 0 }
}

/// A module of these functions, and last of one that resumes a function at a loop with its variables from the scratch
/// area. Its entry calls any of them by its place, with the arguments and results in the scratch area.
pub(super) fn module(
    source: &[Function],
    relocations: u32,
    callees: &BTreeMap<FunctionId, Pruned>,
    resume: Option<(FunctionId, usize, Pruned)>,
) -> Vec<u8> {
    let members = &Vec::from_iter(callees.keys().copied());
    let (mut types, mut functions) = (TypeSection::new(), FunctionSection::new());
    let words = |count: usize| vec![ValType::I64; count];
    types.ty().function([ValType::I32].into_iter().chain(words(REGISTER_ARGUMENTS)).collect::<Vec<_>>(), words(2));
    types.ty().function([ValType::I32], []);
    let (mut code, mut hints) = (CodeSection::new(), BranchHints::new());
    let mut entry = wasm_encoder::Function::new([(2, ValType::I64)]);
    types.ty().function([ValType::I32; 2], [ValType::I32]);
    let all = callees.iter().map(|(id, pruned)| (*id, None, pruned));
    let all = all.chain(resume.as_ref().map(|(id, at, pruned)| (*id, Some(*at), pruned)));
    let has_exits = all.clone().any(|(.., pruned)| !pruned.exits.is_empty());
    for ((id, at_loop, pruned), place) in all.zip(0..) {
        let function = &source[id];
        let parameters = if at_loop.is_some() { 0 } else { function.parameters };
        functions.function(types.len());
        types.ty().function(words(parameters), words(function.results));
        let floats = function.floats.iter().map(|float| if *float { ValType::F64 } else { ValType::I64 });
        let body = wasm_encoder::Function::new_with_locals_types(floats.chain([ValType::I32, ValType::I64]));
        let (open, rare) = Default::default();
        let follows_call =
            |place: usize| matches!(pruned.code[place.max(1) - 1], Some(Instruction::Host(..) | Instruction::Call(..)));
        let live = function.live_variables(|at| Some(at) == at_loop || follows_call(at) || pruned.exits.contains(&at));
        let mut emitter = Emitter {
            function,
            pruned,
            has_exits,
            is_outdated: relocations,
            members,
            id,
            first: parameters as u32,
            body,
            open,
            rare,
            live,
            rare_from: None,
        };
        emitter.function(native_depth(function), at_loop);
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
    imports.import("", "exit", EntityType::Function(2));
    let mut globals = GlobalSection::new();
    globals.global(GlobalType { val_type: ValType::I32, mutable: true, shared: false }, &ConstExpr::i32_const(0));
    imports.import(
        "",
        "memory",
        MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None },
    );
    for _ in 0..relocations {
        imports.import("", "distance", GlobalType { val_type: ValType::I64, mutable: false, shared: false });
    }
    let mut module = Module::new();
    module.section(&types).section(&imports).section(&functions).section(&globals);
    module.section(&exports).section(&hints).section(&code);
    module.finish()
}

struct Emitter<'a> {
    function: &'a Function,
    pruned: &'a Pruned,
    /// Whether any function of the module has a side exit.
    has_exits: bool,
    /// A global that is set once the module is outdated. Its callers that are under way then take side exits too. The
    /// globals before it are the distances of the relocations.
    is_outdated: u32,
    members: &'a [FunctionId],
    id: FunctionId,
    /// The local of the first variable. Two follow the last: whether a loop is being resumed, and a spare word.
    first: u32,
    body: wasm_encoder::Function,
    open: Vec<Label>,
    rare: Vec<BranchHint>,
    live: foldhash::HashMap<usize, Vec<Var>>,
    /// Within a rare block, how many blocks lie around the outermost such.
    rare_from: Option<usize>,
}

impl Emitter<'_> {
    fn emit<const N: usize>(&mut self, instructions: [Wasm; N]) {
        instructions.iter().for_each(|instruction| _ = self.body.instruction(instruction));
    }

    fn get_as(&mut self, operand: Operand, float: bool) {
        match operand {
            Operand::Const(word) if float => self.emit([F64Const(f64::from_bits(word as u64).into())]),
            Operand::Const(word) => self.emit([I64Const(word)]),
            Operand::Relocated(group, word) => {
                self.emit([GlobalGet(group), I64Const(word), I64Add]);
                self.convert(false, float);
            }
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
            _ => {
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
        self.rare_from.get_or_insert(self.open.len());
        self.rare.push(BranchHint { branch_func_offset: self.body.byte_len() as u32, branch_hint_value: 0 });
        self.begin(label, If(BlockType::Empty));
    }

    fn end(&mut self) {
        self.open.pop();
        self.rare_from.take_if(|depth| *depth == self.open.len());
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
        for var in at_loop.map_or_else(|| (0..function.parameters as Var).collect(), |at| self.live[&at].clone()) {
            match at_loop {
                Some(_) => self.emit([I32Const(0), I64Load(at(SCRATCH + 8 * i64::from(var)))]),
                None => self.emit([LocalGet(var)]),
            }
            self.set(var, false);
        }
        if at_loop.is_none() && self.pruned.code.iter().any(|it| matches!(it, Some(Instruction::Call(..)))) {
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
            (next..place).for_each(|place| self.instruction(place));
            self.end();
            match self.pruned.code[place] {
                Some(Instruction::If { label, condition, .. }) => {
                    self.condition(condition);
                    self.emit([LocalGet(resuming), I32Or]);
                    self.begin(label, If(BlockType::Empty));
                }
                _ if Some(place) == at_loop => {
                    self.emit([I32Const(0), LocalSet(resuming)]);
                    self.instruction(place);
                }
                _ => self.instruction(place),
            }
            next = place + 1;
        }
        (next..function.code.len()).for_each(|place| self.instruction(place));
        self.emit([End, Unreachable, End]);
    }

    /// Hands the call to the interpreter if either stack is deep already.
    fn leave_deep_calls(&mut self, native_depth: i64) {
        self.emit([LocalGet(FRAME), I64Const(native_depth << 32), I64GeS]);
        self.emit([LocalGet(FRAME), I32WrapI64, I32Const(HEAP as i32 - (4 << 20)), I32GtU, I32Or]);
        self.begin_rare(UNNAMED);
        self.store_scratch((0..self.function.parameters as Var).map(Operand::Var));
        self.emit([I32Const(self.id as i32), Call(INTERPRET)]);
        self.return_from_scratch();
        self.end();
    }

    fn return_from_scratch(&mut self) {
        (0..self.function.results as i64).for_each(|place| self.emit([I32Const(0), I64Load(at(SCRATCH + 8 * place))]));
        self.emit([Return]);
    }

    /// If the condition on the stack holds, hands the rest of the call to the interpreter.
    fn side_exit(&mut self, place: usize) {
        self.begin_rare(UNNAMED);
        for var in self.live[&place].clone() {
            self.emit([I32Const(0)]);
            self.get(&[Operand::Var(var)]);
            self.emit([I64Store(at(SCRATCH + 8 * i64::from(var)))]);
        }
        self.emit([I32Const(self.id as i32), I32Const(place as i32), Call(SIDE_EXIT), GlobalSet(self.is_outdated)]);
        self.return_from_scratch();
        self.end();
    }

    /// Calls a site. No call preserves a floating-point register, so Cranelift would keep every live Float in memory on
    /// the usual path too, unless a rare call saves them itself.
    fn call_site(&mut self, site: Operand, arguments: &[Operand], mut saved: Vec<Var>) {
        saved.retain(|var| self.rare_from.is_some() && self.function.floats[*var as usize]);
        saved.truncate(MOST_SAVED);
        for (var, offset) in saved.iter().zip((SAVED..).step_by(8)) {
            self.emit([I32Const(0), LocalGet(self.first + var), F64Store(at(offset))]);
        }
        self.store_scratch(arguments.iter().skip(REGISTER_ARGUMENTS).copied());
        self.address(site);
        (0..REGISTER_ARGUMENTS).for_each(|at| self.get(&[arguments.get(at).copied().unwrap_or(Operand::Const(0))]));
        self.emit([Call(CALL_SITE)]);
        for (var, offset) in saved.iter().zip((SAVED..).step_by(8)) {
            self.emit([I32Const(0), F64Load(at(offset)), LocalSet(self.first + var)]);
        }
    }

    fn instruction(&mut self, place: usize) {
        if self.pruned.exits.binary_search(&place).is_ok() {
            self.emit([I32Const(1)]);
            self.side_exit(place);
            self.emit([Unreachable]);
        }
        let Some(instruction) = &self.pruned.code[place] else { return };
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
            Instruction::If { label, condition: Operand::Const(1), rare: false } => {
                self.begin(label, Block(BlockType::Empty))
            }
            Instruction::If { label, condition, rare } => {
                self.condition(condition);
                if rare { self.begin_rare(label) } else { self.begin(label, If(BlockType::Empty)) }
            }
            Instruction::End => self.end(),
            Instruction::Guess => {}
            Instruction::Jump(label) => self.emit([Br(self.distance(label))]),
            Instruction::JumpIf(condition, label) => {
                self.condition(condition);
                self.emit([BrIf(self.distance(label))]);
            }
            Instruction::Call(id, ref arguments, ref results) => {
                self.get(arguments);
                self.emit([Call(self.callee(id))]);
                results.iter().rev().for_each(|result| self.set(*result, false));
                if self.has_exits {
                    self.emit([GlobalGet(self.is_outdated)]);
                    self.side_exit(place + 1);
                }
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
                self.call_site(site, arguments, self.live[&(place + 1)].clone());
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
