//! The evaluator of boxed values: expressions compiled to closures, over one stack of frames.
//!
//! Work is charged by the call, by the turn of a loop and by the size of what a built-in reads, never by the node, so
//! that native code can keep the same count cheaply.

mod call;
mod direct;
mod expression;
mod fault;
mod footprint;
mod guess;
mod items;
mod operation;
mod output;
mod pattern;
mod survey;
mod tabular;

use language::ir::{Program, Slot};
use language::value::Value;

pub(crate) use call::Callee;
pub use call::MAX_CALL_DEPTH;
pub(crate) use expression::{Code, Test};
pub(crate) use fault::{Fault, FaultKind, Outcome};
pub(crate) use items::Items;
pub(crate) use operation::{ELEMENT_COST, LIST_COST, Operation};
pub(crate) use output::{BULK, Output};
pub(crate) use pattern::{Matcher, matches_alone, may_match};
pub(crate) use survey::Survey;
pub(crate) use tabular::is_tabular;

use crate::host::{Host, Meter, Poll};
use crate::machine::Machine;

/// Work between two polls of the host.
pub(crate) const POLL_INTERVAL: u64 = 100_000;
/// Stack that is free at each call: enough for the most deeply nested expression.
const RED_ZONE: usize = 1 << 20;
const STACK_SEGMENT: usize = 16 << 20;
/// Fills a slot that is not bound yet.
const UNBOUND: Value = Value::Bool(false);

/// Drops a value, without a call to its destructor if it owns nothing.
#[inline(always)]
fn discard(value: Value) {
    if matches!(value, Value::Bool(_) | Value::Int(_)) {
        std::mem::forget(value);
    }
}

/// The state of an evaluation.
pub(crate) struct Context<'a> {
    pub machine: &'a Machine,
    pub host: &'a mut dyn Host,
    pub work: u64,
    pub next_poll: u64,
    pub memory_cap: usize,
    /// Whether hot functions are compiled.
    pub native: bool,
    stack: Vec<Value>,
    /// Where the current frame starts.
    base: usize,
    depth: u32,
    /// The function that a call in tail position asks for; its arguments are on top of the stack.
    tail_call: Option<usize>,
}

impl<'a> Context<'a> {
    /// Runs `body` with a new context, and room on the thread's stack.
    pub fn run<T>(machine: &'a Machine, host: &'a mut dyn Host, body: impl FnOnce(&mut Self) -> T) -> T {
        let mut context = Self {
            machine,
            host,
            work: 0,
            next_poll: POLL_INTERVAL,
            memory_cap: usize::MAX,
            native: true,
            stack: Vec::new(),
            base: 0,
            depth: 0,
            tail_call: None,
        };
        stacker::maybe_grow(RED_ZONE + RED_ZONE / 4, STACK_SEGMENT, || body(&mut context))
    }

    pub fn resume_at(&mut self, work: u64) {
        (self.work, self.next_poll) = (work, work.saturating_add(POLL_INTERVAL));
    }

    #[inline]
    pub fn charge(&mut self, work: u64) -> Outcome<()> {
        self.work += work;
        if self.work >= self.next_poll { self.poll() } else { Ok(()) }
    }

    #[cold]
    pub fn poll(&mut self) -> Outcome<()> {
        self.resume_at(self.work);
        match self.host.poll(self.work) {
            Poll::Continue => Ok(()),
            Poll::Abandon => Err(Fault::interruption(FaultKind::Abandoned)),
        }
    }

    /// The calls that are under way.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// A constant for a compiler to build in. One that fails is left to the boxed code, which may never get to it.
    pub fn constant_if_sound(&mut self, index: usize, interruption: &mut Option<Box<Fault>>) -> Option<Value> {
        if interruption.is_some() {
            return None;
        }
        self.machine.force(index, self).map_err(|fault| *interruption = fault.interrupts().then_some(fault)).ok()
    }

    /// Makes sure that the current frame has this many slots.
    #[inline]
    pub fn reserve_frame(&mut self, slots: usize) {
        while self.stack.len() < self.base + slots {
            self.stack.push(UNBOUND);
        }
    }

    #[inline]
    pub fn local(&self, place: usize) -> &Value {
        &self.stack[self.base + place]
    }

    #[inline(always)]
    pub fn bind(&mut self, place: usize, value: Value) {
        match value {
            Value::Int(number) => self.bind_int(place, number),
            other => discard(std::mem::replace(&mut self.stack[self.base + place], other)),
        }
    }

    /// Writes only the number where it can. A whole value would be copied in one wide piece, and wait for its halves.
    #[inline(always)]
    fn bind_int(&mut self, place: usize, number: i64) {
        match &mut self.stack[self.base + place] {
            Value::Int(old) => *old = number,
            old => *old = Value::Int(number),
        }
    }

    #[inline]
    fn unwind_to(&mut self, len: usize) {
        while self.stack.len() > len {
            if let Some(Value::Bool(_) | Value::Int(_)) = self.stack.last() {
                std::mem::forget(self.stack.pop());
            } else {
                self.stack.truncate(self.stack.len() - 1);
            }
        }
    }
}

impl Meter for Context<'_> {
    fn memory_cap(&self) -> usize {
        self.memory_cap
    }
    fn spend(&mut self, work: u64) -> Poll {
        if self.charge(work).is_ok() { Poll::Continue } else { Poll::Abandon }
    }
}

/// Compiles the parts of one frame.
pub(crate) struct Scope<'p> {
    program: &'p Program,
    /// Where each slot lies in the frame.
    places: Vec<usize>,
    /// The slots that the patterns compiled so far bind.
    bound: Vec<bool>,
    /// Whether the code in hand runs only after a wrong guess.
    guessed: bool,
}

impl<'p> Scope<'p> {
    pub fn new(program: &'p Program, slots: usize) -> Self {
        Self { program, places: (0..slots).collect(), bound: vec![false; slots], guessed: false }
    }

    /// Makes patterns compare this slot and not bind it.
    pub fn mark_bound(&mut self, slot: Slot) {
        self.bound[slot] = true;
    }
}
