//! Compiles functions with Wasmtime, and carries calls between them and the host.

use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use wasmtime::{AsContextMut, Caller, Config, Engine, Func, Instance, Module, Trap, TypedFunc};

use super::address::SCRATCH;
use super::interpreter::Words;
use super::wasm::{self, REGISTER_ARGUMENTS};
use super::{Cell, Compilation, Context, Runtime, Site};
use crate::fault::{Fault, Outcome};
use crate::ir::FunctionId;

/// The stack that compiled code may use, and what the host needs beyond it.
const STACK: usize = 56 << 20;
const HEADROOM: usize = 8 << 20;
/// A program keeps so many modules for its later steps.
const MOST_MODULES: usize = 256;

/// Runs `body` with room for compiled code on the stack.
pub(crate) fn with_native_stack<T>(body: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK + HEADROOM, STACK + HEADROOM + (2 << 20), body)
}

pub(super) fn engine() -> Option<&'static Engine> {
    static ENGINE: OnceLock<Option<Engine>> = OnceLock::new();
    let configure = || {
        let mut config = Config::new();
        config.max_wasm_stack(STACK).async_stack_size(STACK + HEADROOM);
        config.wasm_wide_arithmetic(true).wasm_branch_hinting(true);
        config.wasm_backtrace_max_frames(None).generate_address_map(false);
        Engine::new(&config).ok()
    };
    ENGINE.get_or_init(configure).as_ref()
}

/// The compiled modules of one program, by their WebAssembly.
#[derive(Default)]
pub(crate) struct Modules(Mutex<HashMap<Vec<u8>, Module>>);

impl Modules {
    fn lock(&self) -> std::sync::MutexGuard<'_, HashMap<Vec<u8>, Module>> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn get(&self, wasm: Vec<u8>) -> wasmtime::Result<Module> {
        if let Some(module) = self.lock().get(&wasm) {
            return Ok(module.clone());
        }
        let module = Module::new(engine().ok_or(Trap::Interrupt)?, &wasm)?;
        let mut modules = self.lock();
        if modules.len() >= MOST_MODULES {
            modules.clear();
        }
        modules.insert(wasm, module.clone());
        Ok(module)
    }
}

/// A module's entry, and which of its functions to ask for.
#[derive(Clone)]
pub(super) struct Native(std::rc::Rc<TypedFunc<i32, ()>>, i32);

/// Ends all compiled code that is running.
fn unwind(context: &mut Context, fault: Box<Fault>) -> wasmtime::Error {
    context.fault = Some(fault);
    Trap::Interrupt.into()
}

#[inline(always)]
fn call_site(mut caller: Caller<Runtime>, site: u32, first: [i64; REGISTER_ARGUMENTS]) -> wasmtime::Result<(i64, i64)> {
    let context = &mut Context(caller.as_context_mut());
    let (site, count) = context.sites[site as usize].clone();
    let outcome = if count <= REGISTER_ARGUMENTS {
        context.call_site(&site, &first[..count])
    } else {
        context.call_site_from_scratch(&site, first, count)
    };
    outcome.map(|result| (result.tag, result.word)).map_err(|fault| unwind(context, fault))
}

/// Takes over a call that is too deep for the native stack.
fn interpret(mut caller: Caller<Runtime>, id: u32) -> wasmtime::Result<()> {
    let context = &mut Context(caller.as_context_mut());
    let arguments = context.memory.words(SCRATCH, context.routines[id as usize].function.parameters).collect();
    let compilation = std::mem::replace(&mut context.compilation, Compilation::Never);
    let results = context.interpret(id as usize, arguments);
    context.compilation = compilation;
    results.map(|results| context.write_scratch(&results)).map_err(|fault| unwind(context, fault))
}

impl Context<'_> {
    #[inline(never)]
    fn call_site_from_scratch(&mut self, site: &Site, first: [i64; REGISTER_ARGUMENTS], count: usize) -> Outcome<Cell> {
        let (mut few, mut many) = ([0; 32], Vec::new());
        let arguments = few.get_mut(..count).unwrap_or_else(|| {
            many.resize(count, 0);
            &mut many
        });
        arguments[..REGISTER_ARGUMENTS].copy_from_slice(&first);
        let later = self.memory.words(SCRATCH, count - REGISTER_ARGUMENTS);
        arguments[REGISTER_ARGUMENTS..].iter_mut().zip(later).for_each(|(argument, word)| *argument = word);
        self.call_site(site, arguments)
    }

    fn write_scratch(&mut self, words: &[i64]) {
        words.iter().zip(0..).for_each(|(word, place)| self.set(SCRATCH + 8 * place, *word));
    }

    /// A function and all that it may call.
    pub(super) fn reachable(&self, root: FunctionId) -> Vec<FunctionId> {
        let (mut found, mut seen, mut next) = (vec![root], foldhash::HashSet::from_iter([root]), 0);
        while let Some(id) = found.get(next) {
            found.extend(self.routines[*id].function.callees().filter(|callee| seen.insert(*callee)));
            next += 1;
        }
        found
    }

    /// Takes up the compiled code of a function at once, if an earlier step has paid for the very same.
    pub(super) fn compile_if_known(&mut self, root: FunctionId) {
        let write = || wasm::module(&self.routines, &self.reachable(root), None);
        let has_modules = !self.modules.lock().is_empty();
        if has_modules
            && let module = write()
            && self.modules.lock().contains_key(&module)
        {
            self.compile(root, None);
        }
    }

    /// Compiles what a function may call, with that function or with a version of it that starts at a loop.
    pub(super) fn compile(&mut self, root: FunctionId, at_loop: Option<usize>) {
        self.interpreted = 0;
        if self.compilation == Compilation::Never {
            return;
        }
        let routine = self.routines[root].clone();
        let mut members = self.reachable(root);
        let calls_root = |id: &FunctionId| self.routines[*id].function.callees().any(|callee| callee == root);
        if at_loop.is_some() && !members.iter().any(calls_root) {
            members.remove(0);
        }
        let module = wasm::module(&self.routines, &members, at_loop.map(|at| (root, at)));
        match self.instantiate(module) {
            Ok(entry) => {
                let entry = std::rc::Rc::new(entry);
                for (id, place) in members.iter().zip(0..) {
                    self.routines[*id].native.replace(Some(Native(entry.clone(), place)));
                }
                routine.resumptions.borrow_mut().extend(at_loop.map(|at| (at, Native(entry, members.len() as i32))));
            }
            // Where code is too large or cannot be made executable, the interpreter goes on alone.
            Err(error) => {
                assert!(self.compilation != Compilation::AtOnce, "{error:?}");
                self.compilation = Compilation::Never;
            }
        }
    }

    fn instantiate(&mut self, wasm: Vec<u8>) -> wasmtime::Result<TypedFunc<i32, ()>> {
        let (module, memory) = (self.modules.get(wasm)?, self.memory.handle.ok_or(Trap::Interrupt)?);
        let site = |caller: Caller<'_, Runtime>, site: u32, a: i64, b: i64, c: i64, d: i64, e: i64, f: i64| {
            call_site(caller, site, [a, b, c, d, e, f])
        };
        let imports = [Func::wrap(&mut self.0, site).into(), Func::wrap(&mut self.0, interpret).into(), memory.into()];
        Instance::new(&mut self.0, &module, &imports)?.get_typed_func(&mut self.0, "entry")
    }

    pub(super) fn enter(&mut self, native: &Native, words: &[i64], results: usize) -> Outcome<Words> {
        self.write_scratch(words);
        match native.0.call(&mut self.0, native.1) {
            Ok(()) => Ok(self.memory.words(SCRATCH, results).collect()),
            Err(error) => Err(match error.downcast_ref() {
                Some(Trap::Interrupt) => self.fault.take().expect("an interruption has a cause"),
                // Never the program's error, since another processor may have the room.
                Some(Trap::StackOverflow) => Fault::out_of_memory(),
                _ => panic!("compiled code is faulty: {error:?}"),
            }),
        }
    }
}
