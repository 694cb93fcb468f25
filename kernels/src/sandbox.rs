//! One instance of a module: its limits, and its account of work.

use wasmtime::{AsContextMut, Caller, Func, Global, Instance, Ref, ResourceLimiter, Store, Trap, Val};

use super::instrument::{FUEL, REFILL, START};
use super::module::{Compiled, Flavour};
use super::wasi::World;
use super::{Ending, Limits};
use crate::host::{ExternError, Meter, Poll};

/// The instructions between two reports to the meter: well under a millisecond.
const SLICE: i64 = 1 << 20;
/// About as many instructions take as long as one unit of the engine's work.
const INSTRUCTIONS_PER_WORK: u64 = 32;
/// What making an instance counts as.
const INSTANCE_INSTRUCTIONS: u64 = 100_000;
/// Stack for our own frames, around and under the kernel's.
const HOST_STACK_BYTES: usize = 256 << 10;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;

// Wasmtime's stores hold no borrowed data, so host functions find the caller's meter here.
scoped_tls_hkt::scoped_thread_local!(static mut METER: for<'a> &'a mut (dyn Meter + 'a));

/// Runs `call`, whose sandboxes report to `meter`, with enough stack for a kernel.
pub(super) fn enter<T>(flavour: Flavour, meter: &mut dyn Meter, call: impl FnOnce() -> T) -> T {
    let stack = flavour.stack_bytes() + HOST_STACK_BYTES;
    stacker::maybe_grow(stack, stack + HOST_STACK_BYTES, || METER.set(meter, call))
}

/// Why the host ends a call.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Stop {
    #[error("exited with status {0}")]
    Exit(u32),
    #[error("passed its limit of {0}")]
    Limit(String),
    #[error("was abandoned")]
    Abandoned,
    #[error("found this machine short of memory")]
    OutOfMemory,
}

impl Stop {
    pub fn size_limit(bytes: usize, what: &str) -> Self {
        Stop::Limit(format!("{} MiB of {what}", bytes as f64 / f64::from(1 << 20)))
    }
}

pub(super) struct Account {
    limits: Limits,
    instructions: u64,
    memory_bytes: usize,
    table_elements: usize,
}

impl Account {
    /// Counts instructions, and lets the host pause or abandon the call.
    pub fn spend(&mut self, instructions: u64) -> Result<(), Stop> {
        let before = self.instructions / INSTRUCTIONS_PER_WORK;
        self.instructions += instructions;
        if METER.with(|meter| meter.spend(self.instructions / INSTRUCTIONS_PER_WORK - before)) == Poll::Abandon {
            return Err(Stop::Abandoned);
        }
        if self.instructions > self.limits.instructions {
            return Err(Stop::Limit(format!("{} instructions", self.limits.instructions)));
        }
        Ok(())
    }

    /// Whether this machine lends the kernel's memory and this much beside it.
    pub fn check_room(&self, beside: usize) -> Result<(), Stop> {
        if self.memory_bytes + beside <= METER.with(|meter| meter.memory_cap()) {
            Ok(())
        } else {
            Err(Stop::OutOfMemory)
        }
    }
}

/// Growth past a limit ends the call. Were it only refused, a kernel that checks nothing would go on with wrong data.
impl ResourceLimiter for Account {
    fn memory_growing(&mut self, _: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired > self.limits.memory_bytes {
            return Err(Stop::size_limit(self.limits.memory_bytes, "memory").into());
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.memory_bytes = desired;
        self.check_room(0)?;
        Ok(true)
    }

    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Stop::OutOfMemory.into())
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.table_elements = self.table_elements.saturating_add(desired - current);
        if self.table_elements > MAX_TABLE_ELEMENTS {
            return Err(Stop::Limit(format!("{MAX_TABLE_ELEMENTS} table elements")).into());
        }
        Ok(true)
    }
}

pub(super) struct State {
    pub account: Account,
    pub world: World,
}

pub(super) struct Sandbox {
    store: Store<State>,
    instance: Instance,
    fuel: Global,
}

/// Charges what has been used of the slice in `fuel`, and starts another.
fn settle(mut store: impl AsContextMut<Data = State>, fuel: Global) -> wasmtime::Result<()> {
    let used = SLICE.saturating_sub(fuel.get(&mut store).unwrap_i64());
    fuel.set(&mut store, Val::I64(SLICE))?;
    Ok(store.as_context_mut().data_mut().account.spend(used as u64)?)
}

impl Sandbox {
    pub fn new(module: &Compiled, world: World, limits: Limits) -> Result<Self, ExternError> {
        let account = Account { limits, instructions: 0, memory_bytes: 0, table_elements: 0 };
        let mut store = Store::new(module.linked.module().engine(), State { account, world });
        store.limiter(|state| &mut state.account);
        let (instance, fuel) = Self::instantiate(module, &mut store).map_err(|error| explain(&error, store.data()))?;
        let mut sandbox = Sandbox { store, instance, fuel };
        for setup in [START, "_initialize"] {
            if let Some(setup) = sandbox.export(setup).filter(|setup| setup.typed::<(), ()>(&sandbox.store).is_ok()) {
                sandbox.run(setup, &[], &mut [])?;
            }
        }
        Ok(sandbox)
    }

    fn instantiate(module: &Compiled, store: &mut Store<State>) -> wasmtime::Result<(Instance, Global)> {
        store.data_mut().account.spend(INSTANCE_INSTRUCTIONS)?;
        let instance = module.linked.instantiate(&mut *store)?;
        let fuel = instance.get_global(&mut *store, FUEL).expect("instrumenting exports the fuel");
        let table = instance.get_table(&mut *store, REFILL).expect("instrumenting exports the table");
        let refill = Func::wrap(&mut *store, move |caller: Caller<'_, State>| settle(caller, fuel));
        table.set(&mut *store, 0, Ref::Func(Some(refill)))?;
        fuel.set(store, Val::I64(SLICE))?;
        Ok((instance, fuel))
    }

    pub fn export(&mut self, name: &str) -> Option<Func> {
        self.instance.get_func(&mut self.store, name)
    }

    /// Starts the count again, for an instance that serves another call.
    pub fn reset_account(&mut self) {
        self.store.data_mut().account.instructions = 0;
    }

    /// Calls `function`. Exiting with status 0 is a way to return nothing.
    pub fn run(&mut self, function: Func, arguments: &[Val], results: &mut [Val]) -> Result<(), ExternError> {
        self.call(function, arguments, results).map_err(|error| explain(&error, self.store.data()))
    }

    pub fn run_to_end(
        &mut self,
        function: Func,
        arguments: &[Val],
        results: &mut [Val],
    ) -> Result<Ending, ExternError> {
        self.call(function, arguments, results).map_or_else(|error| ending(&error), |()| Ok(Ending::Exit(0)))
    }

    fn call(&mut self, function: Func, arguments: &[Val], results: &mut [Val]) -> wasmtime::Result<()> {
        let outcome = match function.call(&mut self.store, arguments, results) {
            Err(error) if results.is_empty() && matches!(error.downcast_ref(), Some(Stop::Exit(0))) => Ok(()),
            Err(error) if matches!(error.downcast_ref(), Some(Stop::Abandoned)) => return Err(error),
            outcome => outcome,
        };
        settle(&mut self.store, self.fuel).and(outcome)
    }

    pub fn into_world(self) -> World {
        self.store.into_data().world
    }
}

fn ending(error: &wasmtime::Error) -> Result<Ending, ExternError> {
    let what = match (error.downcast_ref::<Stop>(), error.downcast_ref::<Trap>()) {
        (Some(Stop::Abandoned), _) => return Err(ExternError::Abandoned),
        // Short of a trap, Wasmtime fails only when the system refuses it memory.
        (Some(Stop::OutOfMemory), _) | (None, None) => return Err(ExternError::OutOfMemory),
        (Some(Stop::Exit(status)), _) => return Ok(Ending::Exit(*status)),
        (Some(Stop::Limit(limit)), _) => return Ok(Ending::Limit(limit.clone())),
        (_, Some(Trap::UnreachableCodeReached)) => "aborted".into(),
        (_, Some(Trap::StackOverflow)) => "recursed too deeply".into(),
        (_, Some(Trap::MemoryOutOfBounds)) => {
            "crashed: it reached outside its memory, through a bad pointer or too small a stack".into()
        }
        (_, Some(trap)) => format!("crashed: {}", trap.to_string().trim_start_matches("wasm trap: ")),
    };
    Ok(Ending::Crash(what))
}

fn explain(error: &wasmtime::Error, state: &State) -> ExternError {
    let what = match ending(error) {
        Ok(ending) => ending.to_string(),
        Err(error) => return error,
    };
    let complaint = state.world.complaint();
    ExternError::Failed(if complaint.is_empty() { what } else { format!("{what}: {complaint}") })
}
