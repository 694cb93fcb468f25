//! Hot functions and conditions on numbers, compiled through WebAssembly to native code.
//!
//! Native code counts work and calls exactly as the evaluator does, and asks the language's own operators to explain a
//! failure, so nothing but the time shows which of the two ran.

mod arithmetic;
mod bounded;
mod circuit;
mod emit;
mod scan;
mod unit;

use std::cell::RefCell;
use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use language::value::{Type, Value};
use scoped_tls_hkt::scoped_thread_local;
use wasmtime::{Caller, Config, Engine, Func, Instance, Memory, Module, Store, Trap, TypedFunc};

pub(crate) use self::circuit::{Circuit, Move, Outlet, Queues, Seat, Station};
use self::emit::{ENTRY_WORDS, Entry, Site};
pub(crate) use self::scan::Scan;
use self::unit::Unit;
use crate::eval::{Context, Fault, FaultKind, MAX_CALL_DEPTH, Outcome, POLL_INTERVAL};
use crate::host::{Host, Poll};
use crate::machine::Machine;
use crate::scalar::{rebox, unbox};

/// The stack that native code may use: at first a part of what every call has, and if it recurses past that, enough
/// for the deepest recursion.
const STACKS: [usize; 2] = [512 << 10, 64 << 20];
/// What the host's functions need beyond that.
const HEADROOM: usize = 256 << 10;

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
    result: Type,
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
        Some(Self { store, entry, memory, result: unit.instances[0].result, stack })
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

    /// `None` if the stack ran out before the limit on calls was reached; then nothing has been charged.
    fn call(&mut self, words: [i64; ENTRY_WORDS], context: &mut Context) -> Option<Outcome<Value>> {
        self.store.data_mut().deadline = context.next_poll;
        let fuel = context.next_poll.wrapping_sub(context.work) as i64;
        let returned = self.enter(fuel, MAX_CALL_DEPTH - context.depth(), words, context.host);
        let shared = self.store.data_mut();
        let (outcome, fuel) = match returned {
            Ok((word, fuel)) => (Ok(rebox(word, self.result)), fuel),
            Err(_) => match shared.stopped.take()? {
                (Reason::Fault(fault), fuel) => (Err(fault), fuel),
                (Reason::TooDeep(function, span), fuel) => {
                    (Err(Fault::endless_recursion(context.machine.program(), function, span)), fuel)
                }
            },
        };
        (context.work, context.next_poll) = (shared.deadline.wrapping_sub(fuel as u64), shared.deadline);
        Some(outcome)
    }
}

/// One function's native code, for each list of argument types that it has been hot with.
#[derive(Default)]
pub(crate) struct Variants(RefCell<Vec<(Vec<Type>, Option<Loaded>)>>);

impl Variants {
    /// Calls the function on the first `arity` values of the frame. `None` leaves the call to the evaluator.
    #[inline(never)]
    pub fn call(&self, function: usize, arity: usize, context: &mut Context) -> Option<Outcome<Value>> {
        let (mut words, mut types) = ([0; ENTRY_WORDS], [Type::Int; ENTRY_WORDS]);
        for (place, (word, found)) in words.get_mut(..arity)?.iter_mut().zip(&mut types).enumerate() {
            (*word, *found) = (unbox(context.local(place))?, context.local(place).type_of());
        }
        // A constant that is evaluated while the function is being compiled may call it.
        let (types, mut variants) = (&types[..arity], self.0.try_borrow_mut().ok()?);
        let (mut place, mut stack) = (variants.iter().position(|(known, _)| known == types), 0);
        loop {
            if let Some(place) = place {
                let loaded = variants[place].1.as_mut()?;
                if let Some(outcome) = loaded.call(words, context) {
                    return Some(outcome);
                }
                stack = loaded.stack + 1;
                variants.swap_remove(place);
            }
            let unit = match Unit::new(function, types, context) {
                Ok(unit) => unit.filter(|_| stack < STACKS.len()),
                Err(interruption) => return Some(Err(interruption)),
            };
            variants
                .push((types.to_vec(), unit.and_then(|unit| Loaded::new(&unit, Entry::Call, stack, context.machine))));
            place = Some(variants.len() - 1);
        }
    }
}
