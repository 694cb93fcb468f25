//! Hot functions and conditions on numbers, tuples and lists, compiled through WebAssembly to native code.
//!
//! Native code counts work and calls exactly as the evaluator does, and asks the language's own operators to explain a
//! failure, so nothing but the time shows which of the two ran.

mod arena;
mod arithmetic;
mod bounded;
mod choice;
mod circuit;
mod compound;
mod emit;
mod scan;
mod unit;

use std::cell::RefCell;
use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use language::value::Value;
use scoped_tls_hkt::scoped_thread_local;
use wasmtime::{Caller, Config, Engine, Func, Instance, Memory, Module, Store, Trap, TypedFunc};

use self::arena::Arena;
pub(crate) use self::circuit::{Circuit, Move, Outlet, Queues, Seat, Station};
use self::emit::{ENTRY_WORDS, Entry, Site};
pub(crate) use self::scan::Scan;
use self::unit::Unit;
use crate::eval::{Context, Fault, FaultKind, MAX_CALL_DEPTH, Outcome, POLL_INTERVAL, Survey};
use crate::host::{Host, Poll};
use crate::machine::Machine;
use crate::scalar::Kind;

/// The stack that native code may use: at first a part of what every call has, and if it recurses past that, enough
/// for the deepest recursion.
const STACKS: [usize; 2] = [512 << 10, 64 << 20];
/// What the host's functions need beyond that.
const HEADROOM: usize = 256 << 10;
const MOST_VARIANTS: usize = 8;

scoped_thread_local!(static mut HOST: for<'a> &'a mut (dyn Host + 'a));

/// The compiled modules of one program, by stack and by their WebAssembly.
#[derive(Default)]
pub(crate) struct Modules(Mutex<HashMap<(usize, Vec<u8>), Module>>);

fn engine(stack: usize) -> Option<&'static Engine> {
    static ENGINES: [OnceLock<Option<Engine>>; 2] = [const { OnceLock::new() }; 2];
    let configure = || {
        let mut config = Config::new();
        config.max_wasm_stack(STACKS[stack]).async_stack_size(STACKS[stack] + HEADROOM);
        config.wasm_wide_arithmetic(true).wasm_branch_hinting(true);
        // Memories never grow and are often tiny, so they reserve no address space.
        config.memory_reservation(0).memory_reservation_for_growth(0).memory_guard_size(0);
        config.wasm_backtrace_max_frames(None).generate_address_map(false);
        Engine::new(&config).ok()
    };
    ENGINES[stack].get_or_init(configure).as_ref()
}

impl Modules {
    fn get(&self, stack: usize, wasm: Vec<u8>) -> Option<Module> {
        let (mut modules, key) = (self.0.lock().ok()?, (stack, wasm));
        if !modules.contains_key(&key) {
            let module = Module::new(engine(stack)?, &key.1);
            // Where code cannot be made executable, the evaluator goes on alone.
            assert!(!cfg!(test) || module.is_ok(), "{module:?}");
            modules.insert(key.clone(), module.ok()?);
        }
        modules.get(&key).cloned()
    }
}

/// What native code shares with the functions that it imports. It counts `fuel` down: the work is `deadline - fuel`.
struct Shared {
    sites: Vec<Site>,
    deadline: u64,
    /// Why it was stopped, and the fuel left then.
    stopped: Option<(Reason, i64)>,
}

enum Reason {
    Fault(Box<Fault>),
    TooDeep(usize, language::ir::Span),
}

impl Shared {
    fn stop(&mut self, reason: Reason, fuel: i64) -> wasmtime::Error {
        self.stopped = Some((reason, fuel));
        Trap::Interrupt.into()
    }
}

fn poll(mut caller: Caller<Shared>, fuel: i64) -> wasmtime::Result<i64> {
    let shared = caller.data_mut();
    let work = shared.deadline.wrapping_sub(fuel as u64);
    if HOST.with(|host| host.poll(work)) == Poll::Abandon {
        return Err(shared.stop(Reason::Fault(Fault::interruption(FaultKind::Abandoned)), fuel));
    }
    shared.deadline = work + POLL_INTERVAL;
    Ok(POLL_INTERVAL as i64)
}

/// Does what native code has no instructions for, failures among them.
fn assist(mut caller: Caller<Shared>, site: u32, fuel: i64, a: i64, b: i64, c: i64) -> wasmtime::Result<i64> {
    let shared = caller.data_mut();
    let outcome = match shared.sites[site as usize] {
        Site::Operation(op, signature, span) => {
            op.apply(a, b, || c).map_or_else(|| signature.apply([a, b, c], span), Ok).map_err(Reason::Fault)
        }
        Site::Element(ref grid, spans) => grid.index([a, b], spans).map(|_| 0).map_err(Reason::Fault),
        Site::Call(function, span) => Err(Reason::TooDeep(function, span)),
    };
    outcome.map_err(|reason| shared.stop(reason, fuel))
}

/// Fuel, calls left, and the arguments.
type Arguments = (i64, i32, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64);

struct Loaded {
    store: Store<Shared>,
    entry: TypedFunc<Arguments, (i64, i64)>,
    memory: Memory,
    result: Kind,
    builds: bool,
    stack: usize,
}

impl Loaded {
    #[inline(never)]
    fn new(unit: &Unit, entry: Entry, stack: usize, machine: &Machine) -> Option<Self> {
        let (wasm, needs) = emit::module(unit, &entry);
        let module = machine.compiled().modules.get(stack, wasm)?;
        let mut store = Store::new(module.engine(), Shared { sites: needs.sites, deadline: 0, stopped: None });
        let imports = [Func::wrap(&mut store, poll).into(), Func::wrap(&mut store, assist).into()];
        let instance = Instance::new(&mut store, &module, &imports).ok()?;
        let (entry, memory) =
            (instance.get_typed_func(&mut store, "entry").ok()?, instance.get_memory(&mut store, "memory")?);
        for (grid, start) in needs.grids {
            let cells = &mut memory.data_mut(&mut store).as_chunks_mut().0[start..];
            cells.iter_mut().zip(&grid.words).for_each(|(cell, word)| *cell = word.to_le_bytes());
        }
        Some(Self { store, entry, memory, result: unit.instances[0].result.clone(), builds: unit.builds(), stack })
    }

    /// Gives the result's word and the fuel left.
    #[inline]
    fn enter(
        &mut self,
        fuel: i64,
        calls: u32,
        words: [i64; ENTRY_WORDS],
        host: &mut dyn Host,
    ) -> wasmtime::Result<(i64, i64)> {
        let ([a, b, c, d, e, f, g, h, i, j], room) = (words, STACKS[self.stack] + HEADROOM);
        let arguments = (fuel, calls as i32, a, b, c, d, e, f, g, h, i, j);
        stacker::maybe_grow(room, 2 * room, || HOST.set(host, || self.entry.call(&mut self.store, arguments)))
    }

    /// The words of the arguments in the frame, if they are of these kinds and small.
    #[inline]
    fn arguments(&mut self, kinds: &[Kind], context: &Context) -> Option<[i64; ENTRY_WORDS]> {
        let mut arena = Arena::new(if self.builds { self.memory.data_mut(&mut self.store) } else { &mut [] });
        let mut words = [0; ENTRY_WORDS];
        for (place, (word, kind)) in words.iter_mut().zip(kinds).enumerate() {
            *word = arena.put(context.local(place), kind)?;
        }
        if self.builds {
            arena.open();
        }
        Some(words)
    }

    /// Nothing has been charged for a call that is declined.
    #[inline]
    fn call(&mut self, words: [i64; ENTRY_WORDS], context: &mut Context) -> Result<Outcome<Value>, Declined> {
        self.store.data_mut().deadline = context.next_poll;
        let fuel = context.next_poll.wrapping_sub(context.work) as i64;
        let (outcome, fuel) = match self.enter(fuel, MAX_CALL_DEPTH - context.depth(), words, context.host) {
            Ok((word, fuel)) => {
                let memory = if self.result.is_word() { &mut [] } else { self.memory.data_mut(&mut self.store) };
                (Ok(Arena::new(memory).get(word, &self.result).ok_or(Declined::Unfit)?), fuel)
            }
            Err(error) => match self.store.data_mut().stopped.take() {
                Some((Reason::Fault(fault), fuel)) => (Err(fault), fuel),
                Some((Reason::TooDeep(function, span), fuel)) => {
                    (Err(Fault::endless_recursion(context.machine.program(), function, span)), fuel)
                }
                None if error.downcast_ref() == Some(&Trap::StackOverflow) => return Err(Declined::OutOfStack),
                None => return Err(Declined::Unfit),
            },
        };
        let deadline = self.store.data().deadline;
        (context.work, context.next_poll) = (deadline.wrapping_sub(fuel as u64), deadline);
        Ok(outcome)
    }
}

enum Declined {
    /// Before the limit on calls was reached.
    OutOfStack,
    /// A list was too long, or an operation on one failed.
    Unfit,
}

/// One function's native code, for each list of argument kinds that it has been hot with.
#[derive(Default)]
pub(crate) struct Variants(RefCell<Vec<(Vec<Kind>, Option<Loaded>)>>);

impl Variants {
    #[cfg(test)]
    pub fn has_code(&self) -> bool {
        self.0.borrow().iter().any(|(_, code)| code.is_some())
    }

    /// Calls the function on the first `arity` values of the frame. `None` leaves the call to the evaluator.
    #[inline(never)]
    pub fn call(&self, function: usize, arity: usize, context: &mut Context) -> Option<Outcome<Value>> {
        // A constant that is evaluated while the function is being compiled may call it.
        let mut variants = self.0.try_borrow_mut().ok()?;
        loop {
            let fitting = variants
                .iter_mut()
                .find_map(|(kinds, code)| Some((code.as_mut()?.arguments(kinds, context)?, kinds, code)));
            let (kinds, code, stack) = match fitting {
                Some((words, kinds, code)) => match code.as_mut()?.call(words, context) {
                    Ok(outcome) => return Some(outcome),
                    Err(Declined::Unfit) => return code.take().and(None),
                    Err(Declined::OutOfStack) => {
                        let stack = Some(code.take()?.stack + 1).filter(|stack| *stack < STACKS.len())?;
                        (kinds, code, stack)
                    }
                },
                None => {
                    let kinds: Vec<_> =
                        (0..arity).map(|place| Kind::of(context.local(place))).collect::<Option<_>>()?;
                    let is_new = variants.len() < MOST_VARIANTS && variants.iter().all(|(known, _)| *known != kinds);
                    if !(is_new && arity <= ENTRY_WORDS && is_worth_copying(&kinds, function, context)) {
                        return None;
                    }
                    variants.push((kinds, None));
                    let (kinds, code) = variants.last_mut()?;
                    (kinds, code, 0)
                }
            };
            match Unit::new(function, kinds, context) {
                Ok(unit) => *code = Loaded::new(&unit?, Entry::Call, stack, context.machine),
                Err(interruption) => return Some(Err(interruption)),
            }
        }
    }
}

/// A function with no loop and no call does too little to repay copying tuples or lists to it.
fn is_worth_copying(arguments: &[Kind], function: usize, context: &Context) -> bool {
    let survey = Survey::of(&context.machine.program().functions[function].body.expr);
    survey.calls || survey.has_items || arguments.iter().all(Kind::is_word)
}
