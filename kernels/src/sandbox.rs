//! One instance of a module, and how its run ended.

use model::Cut;
use wasmtime::{AsContextMut, Caller, Func, Global, Ref, Store, ThrownException, Trap, Val, WasmBacktrace};

use crate::account::{Account, METER, Stop, mebibytes};
use crate::instrument::{FUEL, REFILL, STACK, START};
use crate::module::{Compiled, Flavour};
use crate::wasi::World;
use crate::{Ending, ExternError, Meter, Outcome};

/// The instructions between two reports to the meter: well under a millisecond.
const SLICE: i64 = 1 << 20;
/// What making an instance counts as.
const INSTANCE_INSTRUCTIONS: u64 = 100_000;
/// Stack for our own frames, around and under the kernel's.
const HOST_STACK_BYTES: usize = 256 << 10;
/// Stack for the frames of whatever makes the calls.
const CALLER_STACK_BYTES: usize = 16 << 20;
/// How many functions a crash names, and how many characters of each name.
const FUNCTIONS_NAMED: usize = 8;
const NAME_CHARACTERS: usize = 100;

/// Runs `call`, whose sandboxes report to `meter`, with enough stack for a kernel.
pub(super) fn enter<T>(flavour: Flavour, meter: &mut dyn Meter, call: impl FnOnce() -> T) -> T {
    let stack = flavour.native_stack_bytes() + HOST_STACK_BYTES;
    stacker::maybe_grow(stack, stack + HOST_STACK_BYTES, || METER.set(meter, call))
}

/// Runs `work` on a stack that is large enough for a command, so that each of its calls need not map one.
pub fn with_stack_for_commands<T>(work: impl FnOnce() -> T) -> T {
    stacker::grow(Flavour::Command.native_stack_bytes() + CALLER_STACK_BYTES, work)
}

pub(super) struct State {
    pub account: Account,
    pub world: World,
}

pub(super) struct Sandbox {
    store: Store<State>,
    flavour: Flavour,
    /// `None` until [`Sandbox::start`] has succeeded.
    instance: Option<Running>,
}

#[derive(Clone, Copy)]
struct Running {
    fuel: Global,
    stack: Global,
}

/// Gives what has been used of the slice in `fuel`, and starts another.
fn refill(mut store: impl AsContextMut<Data = State>, fuel: Global) -> wasmtime::Result<u64> {
    let used = SLICE.saturating_sub(fuel.get(&mut store).unwrap_i64());
    fuel.set(&mut store, Val::I64(SLICE)).map(|()| used as u64)
}

impl Sandbox {
    pub fn new(module: &Compiled, world: World, account: Account) -> Self {
        let mut store = Store::new(module.linked.module().engine(), State { account, world });
        store.limiter(|state| &mut state.account);
        Sandbox { store, flavour: module.flavour, instance: None }
    }

    /// Makes the instance and sets it up, and gives its function `export`.
    pub fn start(&mut self, module: &Compiled, export: &str) -> wasmtime::Result<Func> {
        let store = &mut self.store;
        store.data_mut().account.spend(INSTANCE_INSTRUCTIONS)?;
        let instance = module.linked.instantiate(&mut *store)?;
        let [fuel, stack] =
            [FUEL, STACK].map(|name| instance.get_global(&mut *store, name).expect("instrumenting exports the global"));
        let table = instance.get_table(&mut *store, REFILL).expect("instrumenting exports the table");
        let settle = Func::wrap(&mut *store, move |mut caller: Caller<'_, State>| -> wasmtime::Result<()> {
            let used = refill(&mut caller, fuel)?;
            Ok(caller.data_mut().account.spend(used)?)
        });
        table.set(&mut *store, 0, Ref::Func(Some(settle)))?;
        fuel.set(store, Val::I64(SLICE))?;
        self.instance = Some(Running { fuel, stack });
        for setup in [START, "_initialize"] {
            let setup = instance.get_func(&mut self.store, setup);
            if let Some(setup) = setup.filter(|setup| setup.typed::<(), ()>(&self.store).is_ok()) {
                self.run(setup, &[], &mut [])?;
            }
        }
        Ok(instance.get_func(&mut self.store, export).expect("loading a kernel checks its export"))
    }

    pub fn account(&mut self) -> &mut Account {
        &mut self.store.data_mut().account
    }

    /// Calls a function of an instance that has started.
    pub fn run(&mut self, function: Func, arguments: &[Val], results: &mut [Val]) -> wasmtime::Result<()> {
        let Running { fuel, stack } = self.instance.expect("only a started sandbox has functions");
        stack.set(&mut self.store, Val::I32(self.flavour.stack_bytes() as i32))?;
        let outcome = function.call(&mut self.store, arguments, results);
        if !outcome.as_ref().is_err_and(|error| matches!(error.downcast_ref(), Some(Stop::Abandoned))) {
            let used = refill(&mut self.store, fuel)?;
            self.account().report(used)?;
        }
        outcome
    }

    /// What a run that ended so has left, and where the host cut it short.
    pub fn finish(mut self, run: wasmtime::Result<()>) -> Result<(Outcome, Option<Cut>), ExternError> {
        let stop = run.as_ref().err().and_then(|error| error.downcast_ref::<Stop>()).cloned();
        let ending = match (&stop, &run) {
            (Some(stop), _) => stop.clone().into_ending()?,
            (_, Err(error)) => self.crash(error)?,
            _ => Ending::Exit(0),
        };
        let is_runaway = matches!(stop, Some(Stop::OutputLimit(_) | Stop::Cut(Cut::Disk(_))));
        match self.store.into_data().world.finish(ending, is_runaway) {
            Ok(outcome) => Ok((outcome, if let Some(Stop::Cut(cut)) = stop { Some(cut) } else { None })),
            Err(stop) => Err(stop.into_ending().map_or_else(|error| error, |end| ExternError::Failed(end.to_string()))),
        }
    }

    fn crash(&mut self, error: &wasmtime::Error) -> Result<Ending, ExternError> {
        let is_too_deep = self.instance.is_some_and(|running| running.stack.get(&mut self.store).unwrap_i32() < 0);
        let what = match error.downcast_ref::<Trap>() {
            None if error.is::<ThrownException>() => "threw an exception that nothing caught".into(),
            // Short of a trap, Wasmtime fails only when the system refuses it memory.
            None => return Err(ExternError::OutOfMemory),
            // Where the native stack ends depends on the processor, so that must never be a job's result.
            Some(Trap::StackOverflow) => {
                return Err(ExternError::Host("a kernel needs more stack than it can have on this processor".into()));
            }
            Some(Trap::UnreachableCodeReached) if is_too_deep => "recursed too deeply".into(),
            Some(Trap::UnreachableCodeReached) => "aborted".into(),
            Some(Trap::MemoryOutOfBounds) => {
                "crashed: it reached outside its memory, through a bad pointer or too small a stack".into()
            }
            Some(trap) => format!("crashed: {}", trap.to_string().trim_start_matches("wasm trap: ")),
        };
        Ok(Ending::Crash(what + &error.downcast_ref().map(functions).unwrap_or_default()))
    }
}

/// The innermost functions that were running, if the module has their names.
fn functions(backtrace: &WasmBacktrace) -> String {
    let mut names: Vec<_> = backtrace.frames().iter().filter_map(|frame| frame.func_name()).collect();
    names.dedup();
    let printable = |name: &&str| name.chars().filter(|c| !c.is_control()).take(NAME_CHARACTERS).collect::<String>();
    let names: Vec<_> = names.iter().take(FUNCTIONS_NAMED).map(printable).collect();
    if names.is_empty() { String::new() } else { format!(" (in {})", names.join(", from ")) }
}

impl Stop {
    fn into_ending(self) -> Result<Ending, ExternError> {
        let lent = |bytes, what| Ending::Limit(mebibytes(bytes, what) + ", the most that a machine of the grid lends");
        Ok(match self {
            Stop::Exit(status) => Ending::Exit(status),
            Stop::Limit(limit) | Stop::OutputLimit(limit) => Ending::Limit(limit),
            Stop::Cut(Cut::Time(_)) => Ending::TimedOut,
            Stop::Cut(Cut::Memory(bytes)) => lent(bytes, "memory"),
            Stop::Cut(Cut::Disk(bytes)) => lent(bytes, "disk"),
            Stop::Abandoned => return Err(ExternError::Abandoned),
            Stop::OutOfMemory => return Err(ExternError::OutOfMemory),
            Stop::Host(why) => return Err(ExternError::Host(why)),
        })
    }
}
