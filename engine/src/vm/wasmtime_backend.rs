//! Compiles functions with Wasmtime, and carries calls between them and the host.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use wasmtime::{
    AsContextMut, Caller, Config, Engine, Func, Global, GlobalType, Instance, Mutability, Trap, TypedFunc, ValType,
};

use super::address::SCRATCH;
use super::interpreter::Words;
use super::modules::{Module, Profile, Relocations, Source};
use super::wasm::{self, REGISTER_ARGUMENTS};
use super::{Cell, Compilation, Context, Runtime, Site};
use crate::fault::{Fault, Outcome};
use crate::ir::{FunctionId, Instruction};

/// The stack that compiled code may use, and what the host needs beyond it.
const STACK: usize = 56 << 20;
const HEADROOM: usize = 8 << 20;
/// What a side exit costs beyond the instructions that are interpreted.
const EXIT_COST: u64 = 150;
/// A call that takes a side exit stays on the stack until it ends, so a module with so many such calls is outdated.
const MOST_OPEN_EXITS: u32 = 32;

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

/// A module in one virtual machine.
struct Loaded {
    entry: TypedFunc<i32, ()>,
    module: Arc<Module>,
    /// The numbers here of the functions of its source.
    ids: Vec<FunctionId>,
}

/// A module, and which of its functions to ask its entry for.
#[derive(Clone)]
pub(super) struct Native(Rc<Loaded>, i32);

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
fn interpret(mut caller: Caller<Runtime>, id: FunctionId) -> wasmtime::Result<()> {
    let context = &mut Context(caller.as_context_mut());
    let arguments = context.memory.words(SCRATCH, context.routines[id].function.parameters).collect();
    let compilation = std::mem::replace(&mut context.compilation, Compilation::Never);
    let results = context.interpret(id, arguments);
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
            found.extend(
                self.routines[*id]
                    .function
                    .code
                    .iter()
                    .filter_map(Instruction::callee)
                    .filter(|callee| seen.insert(*callee)),
            );
            next += 1;
        }
        found
    }

    /// The source of a function with its constants, and the numbers of the functions in it.
    fn source(&self, root: FunctionId, at_loop: Option<usize>) -> ((Source, Vec<i64>), Vec<FunctionId>) {
        let ids = self.reachable(root);
        (Source::new(&ids, ids.iter().map(|id| self.routines[*id].function.clone()).collect(), at_loop), ids)
    }

    /// Takes up the compiled code of a function at once, if an earlier step has paid for it.
    pub(super) fn compile_if_known(&mut self, root: FunctionId) {
        if !self.modules.is_empty()
            && let ((source, constants), ids) = self.source(root, None)
            && let Some(module) = self.modules.get(&source)
            && let Some(distances) = module.fit(&constants)
        {
            let loaded = self.load(module, &distances, ids);
            self.install(loaded, None);
        }
    }

    /// Compiles what a function may call, with that function or with a version of it that starts at a loop.
    pub(super) fn compile(&mut self, root: FunctionId, at_loop: Option<usize>) {
        self.interpreted = 0;
        if self.compilation == Compilation::Never {
            return;
        }
        let ((source, constants), ids) = self.source(root, at_loop);
        let loaded =
            self.module(source, &constants, &ids).and_then(|(module, distances)| self.load(module, &distances, ids));
        self.install(loaded, at_loop);
    }

    fn install(&mut self, loaded: wasmtime::Result<Rc<Loaded>>, at_loop: Option<usize>) {
        self.interpreted = 0;
        match loaded {
            Ok(loaded) => {
                for (member, place) in loaded.module.members.iter().zip(0..) {
                    self.routines[loaded.ids[*member]].native.replace(Some(Native(loaded.clone(), place)));
                }
                let last = Native(loaded.clone(), loaded.module.members.len() as i32);
                self.routines[loaded.ids[0]].resumptions.borrow_mut().extend(at_loop.map(|at| (at, last)));
            }
            // Where code is too large or cannot be made executable, the interpreter goes on alone.
            Err(error) => {
                assert!(self.compilation == Compilation::WhenHot, "{error:?}");
                self.compilation = Compilation::Never;
            }
        }
    }

    /// A module that is fit, with its distances. A new one keeps what has run here, and what the one before it had.
    fn module(
        &mut self,
        source: Source,
        constants: &[i64],
        ids: &[FunctionId],
    ) -> wasmtime::Result<(Arc<Module>, Vec<i64>)> {
        let (mut profile, relocations) = match self.modules.get(&source) {
            Some(module) if let Some(distances) = module.fit(constants) => return Ok((module, distances)),
            Some(old) => {
                let failures = old.profile.failures + u32::from(old.is_outdated.load(Relaxed));
                (Profile { failures, ..old.profile.clone() }, old.relocations.widened(constants))
            }
            None => (Profile::empty(&source), Relocations::none(constants)),
        };
        ids.iter()
            .zip(0..)
            .for_each(|(id, place)| profile.add(place, self.routines[*id].has_run.iter().map(|it| it.get())));
        let functions = source.with_constants(&relocations);
        let prune = |place: usize, at_loop| functions[place].pruned(&profile.has_run[place], at_loop);
        let callees =
            |code: &[Option<Instruction>]| Vec::from_iter(code.iter().flatten().filter_map(Instruction::callee));
        let resume = source.at_loop.map(|at| (0, at, prune(0, Some(at))));
        let (mut members, mut wanted) = (BTreeMap::new(), resume.as_ref().map_or(vec![0], |it| callees(&it.2.code)));
        while let Some(id) = wanted.pop() {
            members.entry(id).or_insert_with(|| {
                let pruned = prune(id, None);
                wanted.extend(callees(&pruned.code));
                pruned
            });
        }
        let wasm = wasm::module(&functions, relocations.groups, &members, resume);
        let start = Instant::now();
        let code = wasmtime::Module::new(engine().ok_or(Trap::Interrupt)?, &wasm)?;
        let (members, patience) = (members.into_keys().collect(), self.price(ids[0]));
        let distances = relocations.distances(constants).expect("the relocations were made for these constants");
        let module = Arc::new(Module {
            code,
            members,
            relocations,
            profile,
            patience,
            wasted: 0.into(),
            is_outdated: false.into(),
        });
        self.modules.insert(source, module.clone(), start.elapsed());
        Ok((module, distances))
    }

    fn load(&mut self, module: Arc<Module>, distances: &[i64], ids: Vec<FunctionId>) -> wasmtime::Result<Rc<Loaded>> {
        let site = |caller: Caller<'_, Runtime>, site: u32, a: i64, b: i64, c: i64, d: i64, e: i64, f: i64| {
            call_site(caller, site, [a, b, c, d, e, f])
        };
        let numbers = ids.clone();
        let interpret = move |caller: Caller<'_, Runtime>, function: u32| interpret(caller, numbers[function as usize]);
        let (own, numbers, open) = (module.clone(), ids.clone(), AtomicU32::new(0));
        let exit = move |mut caller: Caller<'_, Runtime>, function: u32, place: u32| {
            let context = &mut Context(caller.as_context_mut());
            let is_deep = open.fetch_add(1, Relaxed) >= MOST_OPEN_EXITS;
            if own.waste(if is_deep { own.patience } else { EXIT_COST }) {
                context.unload(&own, &numbers);
            }
            let before = context.interpreted;
            let results = context.take_over(numbers[0], numbers[function as usize], place as usize);
            open.fetch_sub(1, Relaxed);
            let results = results.map_err(|fault| unwind(context, fault))?;
            context.write_scratch(&results);
            wasmtime::Result::Ok(u32::from(own.waste(context.interpreted.saturating_sub(before))))
        };
        let functions =
            [Func::wrap(&mut self.0, site), Func::wrap(&mut self.0, interpret), Func::wrap(&mut self.0, exit)];
        let memory = self.memory.handle.ok_or(Trap::Interrupt)?;
        let mut imports = Vec::from_iter(functions.map(Into::into).into_iter().chain([memory.into()]));
        for distance in distances {
            imports.push(
                Global::new(&mut self.0, GlobalType::new(ValType::I64, Mutability::Const), (*distance).into())?.into(),
            );
        }
        let entry = Instance::new(&mut self.0, &module.code, &imports)?.get_typed_func(&mut self.0, "entry")?;
        Ok(Rc::new(Loaded { entry, module, ids }))
    }

    /// Sends the functions of an outdated module back to the interpreter, which learns what they do now.
    fn unload(&mut self, module: &Arc<Module>, ids: &[FunctionId]) {
        let is_its = |native: &Native| Arc::ptr_eq(&native.0.module, module);
        for id in ids {
            let routine = self.routines[*id].clone();
            let was_loaded = routine.native.borrow_mut().take_if(|native| is_its(native)).is_some();
            routine.resumptions.borrow_mut().retain(|(_, native)| !is_its(native));
            self.interpreted *= u64::from(!was_loaded);
        }
    }

    pub(super) fn enter(&mut self, native: &Native, words: &[i64], results: usize) -> Outcome<Words> {
        self.write_scratch(words);
        match native.0.entry.call(&mut self.0, native.1) {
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
