//! A typed unit as a WebAssembly module. Each function takes the fuel and the calls left before its own arguments, and
//! returns the fuel after its result.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use language::ir::Span;
use language::value::{Type, with_stack};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{
    BlockType, BranchHint, BranchHints, CodeSection, Encode, EntityType, ExportKind, ExportSection, Function,
    FunctionSection, ImportSection, MemArg, MemorySection, MemoryType, Module, TypeSection, ValType,
};

use super::arena;
use super::choice::is_short;
use super::circuit::Design;
use super::unit::Unit;
use crate::scalar::{Compound, Grid, Kind, LANES, Op, Register, Signature, Term, float};

/// The arguments that the module's entry takes, used or not.
pub(super) const ENTRY_WORDS: usize = 10;
const POLL: u32 = 0;
const ASSIST: u32 = 1;
const IMPORTS: u32 = 2;
const FUEL: u32 = 0;
const CALLS_LEFT: u32 = 1;

/// A place at which native code calls on the host.
#[derive(Clone)]
pub(super) enum Site {
    /// Indexes that are out of range.
    Element(Rc<Grid>, [Span; 2]),
    Operation(Op, Signature, Span),
    /// A call of this function that would be one too deep.
    Call(usize, Span),
}

/// What the module's one export does with the unit's first function.
pub(super) enum Entry<'a> {
    Call,
    /// Takes a set of rows, and gives those for which it is true. The memory starts with a block for each parameter:
    /// a word for each row if the parameter is one of these registers, and otherwise one word.
    Scan(Range<Register>),
    /// Makes no use of the unit.
    Circuit(Design<'a>),
}

/// What a module needs of its host.
#[derive(Default)]
pub(super) struct Needs {
    pub sites: Vec<Site>,
    /// Tables, and the words of memory at which they are to start.
    pub grids: Vec<(Rc<Grid>, usize)>,
    words: usize,
}

pub(super) fn word_at(words: usize) -> Instruction<'static> {
    I64Load(MemArg { offset: 8 * words as u64, align: 3, memory_index: 0 })
}

pub(super) fn store_at(words: usize) -> Instruction<'static> {
    I64Store(MemArg { offset: 8 * words as u64, align: 3, memory_index: 0 })
}

pub(super) fn value_type(found: Type) -> ValType {
    match found {
        Type::Bool => ValType::I32,
        Type::Float => ValType::F64,
        _ => ValType::I64,
    }
}

pub(super) struct Emitter<'a> {
    pub unit: &'a Unit,
    instance: usize,
    needs: &'a mut Needs,
    code: Vec<u8>,
    /// Where in the code the branches lie that are seldom taken.
    rare: Vec<usize>,
    locals: Vec<ValType>,
    pub variables: HashMap<Register, u32>,
    /// While both arms of a choice are evaluated: the local that says that an operation needs the slow way.
    pub doubt: Option<u32>,
    /// Whether an arm that is not taken fails as it does in register code, which charges for the row that it then keeps.
    pub is_strict: bool,
}

pub(super) fn module(unit: &Unit, entry: &Entry) -> (Vec<u8>, Needs) {
    let (mut types, mut imports, mut functions) = (TypeSection::new(), ImportSection::new(), FunctionSection::new());
    types.ty().function([ValType::I64], [ValType::I64]);
    types.ty().function([ValType::I32, ValType::I64, ValType::I64, ValType::I64, ValType::I64], [ValType::I64]);
    imports.import("", "poll", EntityType::Function(POLL)).import("", "assist", EntityType::Function(ASSIST));
    let (mut code, mut hints) = (CodeSection::new(), BranchHints::new());
    let mut needs = Needs { words: LANES * unit.instances[0].parameters.len(), ..Needs::default() };
    if unit.builds() {
        needs.words = arena::END;
    }
    for instance in 0..=unit.instances.len() {
        let (arguments, result) = match unit.instances.get(instance) {
            Some(typed) => (typed.arguments.iter().map(Kind::outer).collect(), typed.result.outer()),
            None => (vec![Type::Int; ENTRY_WORDS], Type::Int),
        };
        let locals: Vec<_> =
            [ValType::I64, ValType::I32].into_iter().chain(arguments.iter().copied().map(value_type)).collect();
        types.ty().function(locals.clone(), [value_type(result), ValType::I64]);
        functions.function(IMPORTS + instance as u32);
        let (variables, needs) = (HashMap::default(), &mut needs);
        let mut emitter = Emitter {
            unit,
            instance,
            needs,
            code: Vec::new(),
            rare: Vec::new(),
            locals,
            variables,
            doubt: None,
            is_strict: matches!(entry, Entry::Scan(_)),
        };
        match entry {
            _ if instance < unit.instances.len() => emitter.function(),
            Entry::Call => emitter.entry(),
            Entry::Scan(row) => emitter.scan(row),
            Entry::Circuit(design) => {
                emitter.needs.words = design.words();
                design.emit(&mut emitter);
            }
        }
        let mut function = Function::new_with_locals_types(emitter.locals.split_off(2 + arguments.len()));
        let hint =
            |at: &usize| BranchHint { branch_func_offset: (function.byte_len() + at) as u32, branch_hint_value: 0 };
        hints.function_hints(IMPORTS + instance as u32, emitter.rare.iter().map(hint).collect::<Vec<_>>());
        code.function(function.raw(emitter.code).instruction(&End));
    }
    let (mut exports, mut module) = (ExportSection::new(), Module::new());
    exports.export("entry", ExportKind::Func, IMPORTS + unit.instances.len() as u32);
    let (mut memories, pages) = (MemorySection::new(), (8 * needs.words as u64).div_ceil(1 << 16));
    memories.memory(MemoryType {
        minimum: pages,
        maximum: Some(pages),
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    exports.export("memory", ExportKind::Memory, 0);
    module
        .section(&types)
        .section(&imports)
        .section(&functions)
        .section(&memories)
        .section(&exports)
        .section(&hints)
        .section(&code);
    (module.finish(), needs)
}

impl Emitter<'_> {
    pub fn emit<'i>(&mut self, instructions: impl IntoIterator<Item = Instruction<'i>>) {
        instructions.into_iter().for_each(|instruction| instruction.encode(&mut self.code));
    }

    pub fn local(&mut self, found: Type) -> u32 {
        self.locals.push(value_type(found));
        self.locals.len() as u32 - 1
    }

    /// Opens an `if` that is seldom taken.
    pub fn rarely(&mut self, block: BlockType) {
        self.rare.push(self.code.len());
        self.emit([If(block)]);
    }

    pub fn pack(&mut self, found: Type) {
        self.emit(
            (found == Type::Float).then_some(I64ReinterpretF64).or((found == Type::Bool).then_some(I64ExtendI32U)),
        );
    }

    pub fn unpack(&mut self, found: Type) {
        self.emit((found == Type::Float).then_some(F64ReinterpretI64).or((found == Type::Bool).then_some(I32WrapI64)));
    }

    /// Has the host do the work of a site, on operands that these instructions give. Leaves a word.
    pub fn assist(&mut self, site: Site, operands: &[(Instruction, Type)]) {
        self.emit([I32Const(self.needs.sites.len() as i32), LocalGet(FUEL)]);
        self.needs.sites.push(site);
        for (operand, found) in operands {
            self.emit([operand.clone()]);
            self.pack(*found);
        }
        self.emit(std::iter::repeat_n(I64Const(0), 3 - operands.len()).chain([Call(ASSIST)]));
    }

    fn entry(&mut self) {
        let first = &self.unit.instances[0];
        self.emit([LocalGet(FUEL), LocalGet(CALLS_LEFT)]);
        for (local, found) in (2..).zip(&first.arguments) {
            self.emit([LocalGet(local)]);
            self.unpack(found.outer());
        }
        self.emit([Call(IMPORTS), LocalSet(FUEL)]);
        self.pack(first.result.outer());
        self.emit([LocalGet(FUEL)]);
    }

    fn scan(&mut self, row: &Range<Register>) {
        let (first, left, [lane, passing]) =
            (&self.unit.instances[0], 2, [self.local(Type::Int), self.local(Type::Int)]);
        self.emit([
            Loop(BlockType::Empty),
            LocalGet(left),
            I64Ctz,
            LocalSet(lane),
            LocalGet(FUEL),
            LocalGet(CALLS_LEFT),
        ]);
        for (place, (register, found)) in first.parameters.iter().zip(&first.arguments).enumerate() {
            let stride = if row.contains(register) { 8 } else { 0 };
            self.emit([LocalGet(lane), I32WrapI64, I32Const(stride), I32Mul, word_at(LANES * place)]);
            self.unpack(found.outer());
        }
        self.emit([
            Call(IMPORTS),
            Drop,
            I64ExtendI32U,
            LocalGet(lane),
            I64Shl,
            LocalGet(passing),
            I64Or,
            LocalSet(passing),
        ]);
        self.emit([
            LocalGet(left),
            LocalGet(left),
            I64Const(1),
            I64Sub,
            I64And,
            LocalTee(left),
            I64Const(0),
            I64Ne,
            BrIf(0),
        ]);
        self.emit([End, LocalGet(passing), LocalGet(FUEL)]);
    }

    fn element(&mut self, grid: &Rc<Grid>, indexes: &[Term; 2], spans: [Span; 2], found: Type) {
        let known = self.needs.grids.iter().find(|(known, _)| Rc::ptr_eq(known, grid)).map(|(_, start)| *start);
        let start = known.unwrap_or(self.needs.words);
        if known.is_none() {
            self.needs.grids.push((grid.clone(), start));
            self.needs.words += grid.words.len();
        }
        let [row, column] = indexes.each_ref().map(|index| LocalGet(self.hold(index, Type::Int)));
        let width = I64Const(grid.types.len() as i64);
        self.emit([row.clone(), I64Const(grid.rows as i64), I64GeU, column.clone(), width.clone(), I64GeU, I32Or]);
        self.rarely(BlockType::Empty);
        self.assist(Site::Element(grid.clone(), spans), &[(row.clone(), Type::Int), (column.clone(), Type::Int)]);
        self.emit([
            Unreachable,
            End,
            row,
            width,
            I64Mul,
            column,
            I64Add,
            I32WrapI64,
            I32Const(8),
            I32Mul,
            word_at(start),
        ]);
        self.unpack(found);
    }

    /// Counts the work that these instructions give, and polls the host if that is due.
    pub fn charge<'i>(&mut self, work: impl IntoIterator<Item = Instruction<'i>>) {
        self.emit([LocalGet(FUEL)].into_iter().chain(work).chain([I64Sub, LocalTee(FUEL), I64Const(0), I64LeS]));
        self.rarely(BlockType::Empty);
        self.emit([LocalGet(FUEL), Call(POLL), LocalSet(FUEL), End]);
    }

    fn function(&mut self) {
        let instance = &self.unit.instances[self.instance];
        self.variables.extend(instance.parameters.iter().copied().zip(2..));
        let mark = self.mark_arena(instance.arguments.iter().all(Kind::is_word));
        self.emit([Loop(BlockType::Empty)]);
        self.release_arena(mark);
        self.charge([I64Const(instance.cost as i64)]);
        self.tail(&instance.body, 0);
        self.emit([End, Unreachable]);
    }

    /// Ends the function with a term's value; `blocks` are open inside its loop.
    fn tail(&mut self, term: &Term, blocks: u32) {
        with_stack(|| match term {
            Term::If(parts) if !is_short(parts) => {
                self.term(&parts[0], Type::Bool);
                self.emit([If(BlockType::Empty)]);
                self.tail(&parts[1], blocks + 1);
                self.emit([End]);
                self.tail(&parts[2], blocks);
            }
            Term::Let(variable, parts) => {
                self.assign(*variable, &parts[0]);
                self.tail(&parts[1], blocks);
            }
            Term::Compound(compound, _) if let Compound::Same(inner) = &**compound => self.tail(inner, blocks),
            Term::Call(callee, arguments, _) => {
                let held = self.arguments(*callee, arguments);
                if *callee == self.instance {
                    held.into_iter().zip(2..).for_each(|(from, to)| self.emit([LocalGet(from), LocalSet(to)]));
                    self.emit([Br(blocks)]);
                } else {
                    self.emit([FUEL, CALLS_LEFT].into_iter().chain(held).map(LocalGet));
                    self.emit([ReturnCall(IMPORTS + *callee as u32)]);
                }
            }
            _ => {
                self.term(term, self.unit.instances[self.instance].result.outer());
                self.emit([LocalGet(FUEL), Return]);
            }
        });
    }

    /// Evaluates a term into a new local.
    pub fn hold(&mut self, term: &Term, found: Type) -> u32 {
        self.term(term, found);
        let local = self.local(found);
        self.emit([LocalSet(local)]);
        local
    }

    pub fn assign(&mut self, variable: Register, value: &Term) {
        let local = self.hold(value, self.unit.variables[&variable]);
        self.variables.insert(variable, local);
    }

    fn arguments(&mut self, callee: usize, arguments: &[Term]) -> Vec<u32> {
        arguments
            .iter()
            .zip(&self.unit.instances[callee].arguments)
            .map(|(term, kind)| self.hold(term, kind.outer()))
            .collect()
    }

    /// Leaves a term's value, which has this type.
    pub fn term(&mut self, term: &Term, found: Type) {
        with_stack(|| match term {
            Term::Word(word) => self.emit([match found {
                Type::Bool => I32Const(*word as i32),
                Type::Float => F64Const(float(*word).into()),
                _ => I64Const(*word),
            }]),
            Term::Variable(variable) => self.emit([LocalGet(self.variables[variable])]),
            Term::Apply(op, operands, signature, span) => self.operation(*op, operands, *signature, *span, found),
            Term::If(parts) => self.choice(parts, found),
            Term::Element(grid, indexes, spans) => self.element(grid, indexes, *spans, found),
            Term::Let(variable, parts) => {
                self.assign(*variable, &parts[0]);
                self.term(&parts[1], found);
            }
            Term::Compound(compound, _) => self.compound(compound, found),
            Term::Call(callee, arguments, span) => {
                let mark = self.mark_arena(self.unit.instances[*callee].result.is_word());
                let held = self.arguments(*callee, arguments);
                self.emit([LocalGet(CALLS_LEFT), I32Eqz]);
                self.rarely(BlockType::Empty);
                self.assist(Site::Call(self.unit.instances[*callee].function, *span), &[]);
                self.emit([Unreachable, End, LocalGet(FUEL), LocalGet(CALLS_LEFT), I32Const(1), I32Sub]);
                self.emit(held.into_iter().map(LocalGet).chain([Call(IMPORTS + *callee as u32), LocalSet(FUEL)]));
                self.release_arena(mark);
            }
        });
    }
}
