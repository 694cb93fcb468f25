//! Rewrites a valid module so that it counts its instructions and its stack, and shows only one NaN.
//!
//! Wasmtime's fuel cannot call the host without an asynchronous runtime, and its NaN canonicalisation lengthens every
//! chain of float operations. Our own count also stays the same from one version of Wasmtime to the next.
//!
//! Everything is appended, so the module's own indices keep their meaning.

mod body;
mod emitter;
mod loops;
mod nans;

use std::collections::BTreeMap;

use wasm_encoder::{
    AbstractHeapType, BlockType, BranchHints, CodeSection, ConstExpr, CustomSection, Encode, ExportKind, Function,
    GlobalType, RawSection, RefType, SectionId, TableType, ValType,
};
use wasmparser::{ExternalKind, FuncType, FunctionBody, Parser, Payload, Result, TypeRef};

pub(super) const PREFIX: &str = "brownian:";
/// The exported global that counts down the instructions of a slice.
pub(super) const FUEL: &str = "brownian:fuel";
/// The exported table whose one function is called when the fuel is below zero.
pub(super) const REFILL: &str = "brownian:refill";
/// The exported global in which a caller leaves the bytes of stack that remain. It is below zero after an overflow.
pub(super) const STACK: &str = "brownian:stack";
/// The module's start function, which must wait until that table is filled.
pub(super) const START: &str = "brownian:start";

/// The sections that are kept, in the order that a module must have them.
const SECTIONS: [SectionId; 12] = {
    use SectionId::*;
    [Type, Import, Function, Table, Memory, Tag, Global, Export, Element, DataCount, Code, Data]
};

/// There are this many globals of each of these types, for locals to wait in while the host is called.
const PARKING_PLACES: u32 = 12;
const PARKED_TYPES: [ValType; 5] = [ValType::I32, ValType::I64, ValType::F32, ValType::F64, ValType::V128];

pub(super) struct Instrumented {
    pub bytes: Vec<u8>,
    /// The exported functions that change nothing in their instance, in a module that needs no setting up.
    pub pure_exports: Vec<String>,
}

/// The indices of what is added.
#[derive(Clone, Copy)]
struct Added {
    /// The function that calls the host if the fuel is below zero.
    refill: u32,
    stack: u32,
    /// The global. The parking places follow it.
    fuel: u32,
}

#[derive(Default)]
struct Outline<'a> {
    sections: BTreeMap<u8, &'a [u8]>,
    types: Vec<FuncType>,
    imported_functions: u32,
    /// The type of each function that has a body.
    functions: Vec<u32>,
    bodies: Vec<FunctionBody<'a>>,
    tables: u32,
    globals: u32,
    exports: Vec<(&'a str, u32)>,
    start: Option<u32>,
    /// The section with the functions' names, for the message of a crash.
    names: Option<&'a [u8]>,
}

impl<'a> Outline<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut outline = Outline::default();
        for payload in Parser::new(0).parse_all(bytes) {
            let payload = payload?;
            if let Some((id, range)) = payload.as_section() {
                outline.sections.insert(id, &bytes[range]);
            }
            match payload {
                Payload::TypeSection(types) => {
                    outline.types = types.into_iter_err_on_gc_types().collect::<Result<_>>()?
                }
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        match import?.ty {
                            TypeRef::Func(_) => outline.imported_functions += 1,
                            TypeRef::Table(_) => outline.tables += 1,
                            TypeRef::Global(_) => outline.globals += 1,
                            _ => {}
                        }
                    }
                }
                Payload::FunctionSection(functions) => {
                    outline.functions = functions.into_iter().collect::<Result<_>>()?
                }
                Payload::TableSection(tables) => outline.tables += tables.count(),
                Payload::GlobalSection(globals) => outline.globals += globals.count(),
                Payload::ExportSection(exports) => {
                    let exports = exports.into_iter().collect::<Result<Vec<_>>>()?.into_iter();
                    outline.exports =
                        exports.filter(|e| e.kind == ExternalKind::Func).map(|e| (e.name, e.index)).collect();
                }
                Payload::CustomSection(section) if section.name() == "name" => outline.names = Some(section.data()),
                Payload::StartSection { func, .. } => outline.start = Some(func),
                Payload::CodeSectionEntry(body) => outline.bodies.push(body),
                _ => {}
            }
        }
        Ok(outline)
    }
}

/// The entries to add to each section.
#[derive(Default)]
struct Additions(BTreeMap<u8, (u32, Vec<u8>)>);

impl Additions {
    /// Starts an entry, and gives its place among the additions and the bytes to write it to.
    fn entry(&mut self, section: SectionId) -> (u32, &mut Vec<u8>) {
        let (count, bytes) = self.0.entry(section as u8).or_default();
        *count += 1;
        (*count - 1, bytes)
    }

    /// Adds the type of a function with no parameters.
    fn result_type(&mut self, outline: &Outline, results: &[ValType]) -> u32 {
        let (place, bytes) = self.entry(SectionId::Type);
        bytes.extend([0x60, 0]);
        results.encode(bytes);
        outline.types.len() as u32 + place
    }

    fn export(&mut self, name: &str, kind: ExportKind, index: u32) {
        let (_, bytes) = self.entry(SectionId::Export);
        name.encode(bytes);
        kind.encode(bytes);
        index.encode(bytes);
    }

    fn global(&mut self, val_type: ValType) {
        let (_, bytes) = self.entry(SectionId::Global);
        GlobalType { val_type, mutable: true, shared: false }.encode(bytes);
        let zero = match val_type {
            ValType::I32 => ConstExpr::i32_const(0),
            ValType::F32 => ConstExpr::f32_const(0.0.into()),
            ValType::F64 => ConstExpr::f64_const(0.0.into()),
            ValType::V128 => ConstExpr::v128_const(0),
            _ => ConstExpr::i64_const(0),
        };
        zero.encode(bytes);
    }

    /// Adds all that counting needs, and gives the body of the function that goes last.
    fn meter(&mut self, outline: &Outline) -> (Added, Function) {
        let added = Added {
            refill: outline.imported_functions + outline.functions.len() as u32,
            stack: outline.globals,
            fuel: outline.globals + 1,
        };
        let ty = self.result_type(outline, &[]);
        ty.encode(self.entry(SectionId::Function).1);
        let table =
            TableType { element_type: RefType::FUNCREF, table64: false, minimum: 1, maximum: Some(1), shared: false };
        table.encode(self.entry(SectionId::Table).1);
        self.global(ValType::I32);
        self.global(ValType::I64);
        PARKED_TYPES.into_iter().for_each(|ty| (0..PARKING_PLACES).for_each(|_| self.global(ty)));
        self.export(REFILL, ExportKind::Table, outline.tables);
        self.export(STACK, ExportKind::Global, added.stack);
        self.export(FUEL, ExportKind::Global, added.fuel);
        outline.start.iter().for_each(|start| self.export(START, ExportKind::Func, *start));
        let mut refill = Function::new([]);
        refill
            .instructions()
            .global_get(added.fuel)
            .i64_const(0)
            .i64_ge_s()
            .br_if(0)
            .i32_const(0)
            .call_indirect(outline.tables, ty)
            .end();
        (added, refill)
    }

    /// The contents of a section with its additions, if there is either.
    fn extend(&self, id: u8, original: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let Some((count, added)) = self.0.get(&id) else { return Ok(original.map(<[u8]>::to_vec)) };
        let original = original.unwrap_or(&[0]);
        let mut reader = wasmparser::BinaryReader::new(original, 0);
        let mut contents = Vec::new();
        (reader.read_var_u32()? + count).encode(&mut contents);
        contents.extend([&original[reader.current_position()..], added].concat());
        Ok(Some(contents))
    }
}

fn encoded_type(ty: &wasmparser::ValType) -> ValType {
    match ty {
        wasmparser::ValType::I32 => ValType::I32,
        wasmparser::ValType::I64 => ValType::I64,
        wasmparser::ValType::F32 => ValType::F32,
        wasmparser::ValType::F64 => ValType::F64,
        wasmparser::ValType::V128 => ValType::V128,
        wasmparser::ValType::Ref(reference) => {
            use wasmparser::AbstractHeapType::{Exn, Extern, NoExn};
            let ty = match reference.heap_type() {
                wasmparser::HeapType::Abstract { ty: Exn, .. } => AbstractHeapType::Exn,
                wasmparser::HeapType::Abstract { ty: NoExn, .. } => AbstractHeapType::NoExn,
                wasmparser::HeapType::Abstract { ty: Extern, .. } => AbstractHeapType::Extern,
                _ => AbstractHeapType::Func,
            };
            ValType::Ref(RefType::new_abstract(ty, reference.is_nullable(), false))
        }
    }
}

pub(super) fn rewrite(bytes: &[u8]) -> Result<Instrumented> {
    let outline = Outline::read(bytes)?;
    let mut additions = Additions::default();
    let (added, refill) = additions.meter(&outline);
    let (mut code, mut hints, mut effects) = (CodeSection::new(), BranchHints::new(), Vec::new());
    for ((body, ty), index) in outline.bodies.iter().zip(&outline.functions).zip(outline.imported_functions..) {
        let ty = &outline.types[*ty as usize];
        let results = match &ty.results().iter().map(encoded_type).collect::<Vec<_>>()[..] {
            [] => BlockType::Empty,
            [result] => BlockType::Result(*result),
            several => BlockType::FunctionType(additions.result_type(&outline, several)),
        };
        let rewritten = body::rewrite(bytes, body, ty.params(), results, added)?;
        code.function(&rewritten.function);
        hints.function_hints(index, rewritten.hints);
        effects.push(rewritten.callees_if_pure);
    }
    code.function(&refill);

    let mut module = wasm_encoder::Module::new();
    for id in SECTIONS.map(|id| id as u8) {
        if id == SectionId::Code as u8 {
            module.section(&hints).section(&code);
        } else if let Some(data) = additions.extend(id, outline.sections.get(&id).copied())? {
            module.section(&RawSection { id, data: &data });
        }
    }
    if let Some(names) = outline.names {
        module.section(&CustomSection { name: "name".into(), data: names.into() });
    }
    Ok(Instrumented { bytes: module.finish(), pure_exports: pure_exports(&outline, &effects) })
}

/// `effects` has, for each body that changes nothing itself, the functions that it calls.
fn pure_exports(outline: &Outline, effects: &[Option<Vec<u32>>]) -> Vec<String> {
    if outline.start.is_some() || outline.exports.iter().any(|(name, _)| *name == "_initialize") {
        return Vec::new();
    }
    let imported = outline.imported_functions as usize;
    let mut callers = vec![Vec::new(); imported + effects.len()];
    let mut spreading: Vec<usize> = (0..imported).collect();
    for (callees, function) in effects.iter().zip(imported..) {
        match callees {
            Some(callees) => callees.iter().for_each(|callee| callers[*callee as usize].push(function)),
            None => spreading.push(function),
        }
    }
    let mut is_pure = vec![true; callers.len()];
    while let Some(function) = spreading.pop() {
        is_pure[function] = false;
        spreading.append(&mut callers[function]);
    }
    outline.exports.iter().filter(|(_, index)| is_pure[*index as usize]).map(|(name, _)| String::from(*name)).collect()
}
