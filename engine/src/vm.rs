//! The virtual machine: a linear memory with a collected heap, the host's side of compiled code, and two back ends.
//!
//! Code starts in the interpreter. Once it has run about as long as compiling it would take, Wasmtime compiles it.

mod columns;
mod convert;
mod footprint;
mod heap;
mod intern;
mod interpreter;
mod list;
mod map;
mod memory;
mod modules;
pub(crate) mod object;
mod operation;
mod rows;
mod text;
mod wasm;
mod wasmtime_backend;

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;

use scoped_tls_hkt::scoped_thread_local;
use wasmtime::{AsContextMut, Store, StoreContextMut};

use self::heap::Heap;
pub(crate) use self::heap::{MAGIC, MOST_REMEMBERED, class_of};
pub use self::interpreter::MAX_CALL_DEPTH;
use self::interpreter::Routine;
pub(crate) use self::list::End;
use self::memory::Memory;
pub(crate) use self::modules::Modules;
pub(crate) use self::object::{Cell, Tag};
pub(crate) use self::operation::Operation;
use self::rows::Rows;
pub(crate) use self::rows::{BOTTOM, BULK, Head, Layout, LayoutId, NESTED, batch_of};
pub(crate) use self::wasmtime_backend::with_native_stack;
use crate::batch::Batch;
use crate::fault::{Fault, FaultKind, Outcome};
use crate::host::{Host, Meter, Poll};
use crate::ir::{Function, FunctionId, SiteId};

/// The fixed addresses. Writes to a row that is not there land below the first of them.
pub(crate) mod address {
    /// The work count, while the host runs.
    pub const WORK: i64 = 4096;
    /// The work counts at which code polls the host, and at which it takes no further turn.
    pub const POLL_AT: i64 = WORK + 8;
    pub const PAUSE_AT: i64 = WORK + 16;
    /// The molecule stack's top, start and end.
    pub const TOP: i64 = WORK + 24;
    pub const BASE: i64 = WORK + 32;
    pub const LIMIT: i64 = WORK + 40;
    /// The top, and the work count, when the last reaction or search ended.
    pub const COMMITTED_TOP: i64 = WORK + 48;
    pub const COMMITTED_WORK: i64 = WORK + 56;
    /// How deep a product may nest, in the solution that is reacting.
    pub const DEPTH_LEFT: i64 = WORK + 64;
    /// The rule that is being tried, counted from 1.
    pub const AT_WORK: i64 = WORK + 72;
    /// How much of `REMEMBERED` code has filled since the last poll.
    pub const REMEMBERED_BYTES: i64 = WORK + 80;
    /// For each size class, the next free address and the end of its run.
    pub const CURSORS: i64 = WORK + 128;
    /// For objects of fewer than so many granules, the address of the cursor and the size of their class, as half words.
    pub const CLASSES: i64 = WORK + 1024;
    pub const CLASSES_LISTED: i64 = 128;
    /// Holds the Floats that machine code has in registers, during a rare call to the host. No site runs code.
    pub const SAVED: i64 = WORK + 2048;
    /// Arguments and results on their way between a back end and the host.
    pub const SCRATCH: i64 = 8192;
    /// The slots that code has remembered for the collector, as half words.
    pub const REMEMBERED: i64 = 4 << 20;
    /// Holds the pointers that running functions need, for the collector to find.
    pub const SHADOW_STACK: i64 = REMEMBERED + 4 * super::MOST_REMEMBERED;
    pub const HEAP: i64 = 64 << 20;
}

/// Work between two polls of the host.
const POLL_INTERVAL: u64 = 200_000;

scoped_thread_local!(static mut HOST: for<'a> &'a mut (dyn Host + 'a));

/// Lends the host to all that `body` runs.
pub(crate) fn hosted<T>(host: &mut dyn Host, body: impl FnOnce() -> T) -> T {
    with_native_stack(|| interpreted(host, body))
}

/// The same for code that is never compiled, and so needs no large stack.
pub(crate) fn interpreted<T>(host: &mut dyn Host, body: impl FnOnce() -> T) -> T {
    HOST.set(host, body)
}

pub(crate) fn with_host<T>(body: impl FnOnce(&mut dyn Host) -> T) -> T {
    HOST.with(|host| body(host))
}

/// When code is compiled. It changes nothing but the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compilation {
    Never,
    #[default]
    WhenHot,
    /// After a few hundred instructions, so that the code is pruned too much and takes many side exits.
    Early,
    AtOnce,
}

/// What the host does for one call in the code.
pub(crate) type Site = Rc<dyn Fn(&mut Context, &[i64]) -> Outcome<Cell>>;

/// Molecules that wait outside the memory. Each is its layout, then its fields.
#[derive(Default)]
pub(crate) struct Queue {
    pub words: VecDeque<i64>,
    pub molecules: usize,
}

pub(crate) struct Runtime {
    pub memory: Memory,
    heap: Heap,
    rows: Rows,
    workspace: Option<Box<text::Workspace>>,
    /// The texts that were exported last, by the hash of their words, so that equal ones share a box.
    exported: Vec<Option<(i64, language::value::Text)>>,
    routines: Vec<Rc<Routine>>,
    /// Each with its number of arguments.
    sites: Vec<(Site, usize)>,
    modules: Arc<Modules>,
    compilation: Compilation,
    /// The instructions interpreted since the last compilation.
    interpreted: u64,
    /// The fault that code is passing to its handler.
    pub fault: Option<Box<Fault>>,
    /// Pointers that code holds as constants.
    pinned: Vec<i64>,
    pub queues: Vec<Queue>,
    /// The words of the entries of the dictionaries that were read last; 0 where that is not known.
    dictionaries: Vec<(Rc<Vec<language::value::Value>>, Vec<i64>)>,
    /// Products that are too many for the stack. The code pauses after their reaction, for the host to take them.
    pub bulk: Vec<Batch>,
    /// How many rules have been put on the stack.
    pub rules_made: u64,
    pub memory_cap: usize,
}

pub(crate) struct Vm(Store<Runtime>);

impl Vm {
    pub fn new(modules: Arc<Modules>, compilation: Compilation, memory_cap: usize) -> Outcome<Self> {
        let store = Memory::store(Runtime {
            memory: Memory::default(),
            heap: Heap::default(),
            rows: Rows::default(),
            workspace: None,
            exported: Vec::new(),
            routines: Vec::new(),
            sites: Vec::new(),
            modules,
            compilation,
            interpreted: 0,
            fault: None,
            pinned: Vec::new(),
            queues: Vec::new(),
            dictionaries: Vec::new(),
            bulk: Vec::new(),
            rules_made: 0,
            memory_cap,
        });
        let mut vm =
            Self(store.ok_or_else(|| Fault::of_host("the system refuses the address space that a step needs"))?);
        vm.context().start()?;
        Ok(vm)
    }

    pub fn context(&mut self) -> Context<'_> {
        Context(self.0.as_context_mut())
    }

    pub fn runtime(&self) -> &Runtime {
        self.0.data()
    }
}

/// A runtime with the right to grow its memory and to run code.
pub(crate) struct Context<'a>(StoreContextMut<'a, Runtime>);

impl Deref for Context<'_> {
    type Target = Runtime;

    #[inline(always)]
    fn deref(&self) -> &Runtime {
        self.0.data()
    }
}

impl DerefMut for Context<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Runtime {
        self.0.data_mut()
    }
}

impl Runtime {
    #[inline(always)]
    pub fn get(&self, address: i64) -> i64 {
        self.memory.get(address)
    }

    #[inline(always)]
    pub fn set(&mut self, address: i64, word: i64) {
        self.memory.set(address, word);
    }

    pub fn work(&self) -> u64 {
        self.get(address::WORK) as u64
    }

    pub fn charge(&mut self, work: u64) {
        self.set(address::WORK, self.work().saturating_add(work).min(1 << 62) as i64);
    }

    pub fn take_fault(&mut self) -> Box<Fault> {
        self.fault.take().expect("code has reported a fault")
    }

    pub fn pin(&mut self, word: i64) -> i64 {
        self.pinned.push(word);
        word
    }

    pub fn unpin(&mut self, word: i64) {
        if let Some(place) = self.pinned.iter().rposition(|pinned| *pinned == word) {
            self.pinned.swap_remove(place);
        }
    }

    pub fn add_site(&mut self, arguments: usize, site: Site) -> SiteId {
        self.sites.push((site, arguments));
        self.sites.len() as SiteId - 1
    }

    /// The number of a function that is yet to be defined.
    pub fn declare(&mut self) -> FunctionId {
        self.routines.push(Rc::default());
        self.routines.len() - 1
    }

    /// `too_deep` is the fault of a call to it past [`MAX_CALL_DEPTH`].
    pub fn define(&mut self, id: FunctionId, function: Function, too_deep: Option<Box<Fault>>) {
        self.routines[id] = Rc::new(Routine::new(function, too_deep));
    }
}

impl Context<'_> {
    fn start(&mut self) -> Outcome<()> {
        self.set(0, object::TAKEN);
        self.set(address::POLL_AT, POLL_INTERVAL as i64);
        self.list_classes();
        self.start_rows()
    }

    /// Collects garbage and asks the host whether to go on, as far as either is due. The shadow stack ends at `frame`.
    pub fn poll(&mut self, frame: i64) -> Outcome<()> {
        self.collect_if_due(frame)?;
        self.poll_host()
    }

    fn poll_host(&mut self) -> Outcome<()> {
        let work = self.work();
        if work < self.get(address::POLL_AT) as u64 {
            return Ok(());
        }
        self.set(address::POLL_AT, (work + POLL_INTERVAL) as i64);
        match with_host(|host| host.poll(work)) {
            Poll::Continue => Ok(()),
            Poll::Abandon => Err(Fault::interruption(FaultKind::Abandoned)),
        }
    }

    /// Runs a site. A fault that the program may handle is left in `fault`, and any other ends all running code.
    #[inline]
    fn call_site(&mut self, site: &Site, arguments: &[i64]) -> Outcome<Cell> {
        match site(self, arguments) {
            Err(fault) if !fault.interrupts() => {
                self.fault = Some(fault);
                Ok(Cell::NONE)
            }
            outcome => outcome,
        }
    }
}

impl Meter for Context<'_> {
    fn memory_cap(&self) -> usize {
        self.memory_cap
    }

    fn spend(&mut self, work: u64) -> Poll {
        self.charge(work);
        if work == 0 {
            self.set(address::POLL_AT, 0);
        }
        if self.poll_host().is_ok() { Poll::Continue } else { Poll::Abandon }
    }
}
