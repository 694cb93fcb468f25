//! Reacts one solution, and the solutions inside it, in turns that can stop anywhere between two reactions.
//!
//! Molecules take turns ([`agenda`]). The active one is searched against those that had their turn ([`store`]), by a
//! [`plan`] for each role that it can play. If it finds no partners it joins them, so the stores are always inert and
//! only new molecules are ever searched. The plans are compiled whole ([`turn`], [`search`], [`reaction`]), and the
//! [`driver`] runs that code.

mod agenda;
mod bounds;
mod driver;
mod nest;
mod outline;
mod plan;
mod prefetch;
mod range_index;
mod reaction;
mod record;
mod search;
mod solution;
mod storage;
mod store;
mod turn;

use language::value::Value;

use self::driver::Driver;
use self::store::{SEARCHED, STALE};
use crate::batch::Batch;
use crate::fault::{FaultKind, Outcome};
use crate::host::{Failure, Host};
use crate::machine::Machine;
use crate::vm::address::{BASE, TOP};
use crate::vm::{Compilation, Head, Runtime, Vm, hosted};

/// Of a higher stack only so many molecules are counted, and the rest are estimated.
const COUNTED: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Sets a failed reaction's molecules aside, and goes on.
    pub keep_going: bool,
    pub log: bool,
    /// In bytes, against an estimate.
    pub memory_cap: Option<usize>,
    pub compilation: Compilation,
}

/// Why [`Reactor::run`] returned. It may be called again only after `Budget`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Inert,
    Budget,
    Abandoned,
    /// The host's trouble, not the job's.
    OutOfMemory,
    /// Any other trouble of this machine, such as a full disk.
    Host(String),
    Failed(Failure),
}

/// What one rule has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub reactions: u64,
    /// Searching included.
    pub work: u64,
    /// Whether its condition met values of the right types, and whether of wrong ones.
    pub right_types: bool,
    pub wrong_types: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reaction {
    pub rule: usize,
    /// The reactants in the rule's order, those that it gives back too.
    pub consumed: Vec<Value>,
    pub produced: Vec<Value>,
    /// How many solutions deep it happened; 0 in the reactor's own.
    pub depth: usize,
}

/// The outcome depends on the batches, the seed and the final work count alone.
pub struct Reactor {
    machine: Machine,
    /// Or why this machine could not take the molecules in.
    state: Result<(Vm, Driver), Stop>,
    is_primed: bool,
    /// The last count of the rules, with how many had been made and how many reactions had failed by then.
    rule_count: Option<((u64, usize), usize)>,
}

/// About how many molecules lie between two addresses of the stack.
fn stacked(runtime: &Runtime, start: i64, end: i64) -> usize {
    match runtime.rows_between(start, end).take(COUNTED).zip(1..).last() {
        Some(((_, row), count)) => (count * (end - start) / (end - row)) as usize,
        None => 0,
    }
}

/// Where the part of the stack that belongs to the solution at this depth starts and ends.
fn stack_of(runtime: &Runtime, driver: &Driver, depth: usize) -> (i64, i64) {
    let floor = |depth: usize| driver.path.get(depth).map(|number| runtime.get(BASE) + driver.solutions[*number].floor);
    (floor(depth).unwrap_or_default(), floor(depth + 1).map_or(runtime.get(TOP), |inner| inner - 8))
}

impl Reactor {
    pub fn new(machine: &Machine, seed: u64, options: Options) -> Self {
        let start = || -> Outcome<_> {
            let (mut vm, library) = machine.start(options.compilation, options.memory_cap.unwrap_or(usize::MAX))?;
            let driver = Driver::new(&mut vm.context(), library, seed, &options)?;
            Ok((vm, driver))
        };
        let state = start().map_err(|fault| Stop::Host(fault.message));
        Self { machine: machine.clone(), state, is_primed: false, rule_count: None }
    }

    fn read<T: Default>(&self, read: impl FnOnce(&Runtime, &Driver) -> T) -> T {
        self.state.as_ref().map_or_else(|_| T::default(), |(vm, driver)| read(vm.runtime(), driver))
    }

    /// Adds molecules, before the first run. Earlier batches are searched first.
    pub fn add(&mut self, batch: Batch) {
        if let Ok((_, driver)) = &mut self.state {
            driver.solutions[0].agenda.feed(batch);
        }
    }

    /// Adds a batch that is inert together with the `replace` rules added before. The first such needs no search.
    pub fn add_inert(&mut self, batch: Batch) {
        if std::mem::replace(&mut self.is_primed, true) {
            self.add(batch);
        } else if let Ok((vm, driver)) = &mut self.state
            && driver.prime(&mut vm.context(), batch).is_err()
        {
            self.state = Err(Stop::OutOfMemory);
        }
    }

    /// Reacts until inertia, or until the work or the reactions reach these totals.
    pub fn run(&mut self, until_work: u64, max_reactions: u64, host: &mut dyn Host) -> Stop {
        let (vm, driver) = match &mut self.state {
            Ok(state) => state,
            Err(stop) => return stop.clone(),
        };
        hosted(host, || driver.run(&mut vm.context(), until_work, max_reactions)).unwrap_or_else(|fault| {
            match fault.kind {
                FaultKind::Abandoned => Stop::Abandoned,
                FaultKind::OutOfMemory => {
                    driver.interrupted = driver.interrupted.or_else(|| record::Record::at_work(vm.runtime()));
                    Stop::OutOfMemory
                }
                FaultKind::Host => Stop::Host(fault.message),
                _ => Stop::Failed(fault.into_failure(driver.interrupted, Vec::new())),
            }
        })
    }

    /// Whether a rule with no key finds its partners by a range index. Its search is then far from quadratic, so
    /// cutting its molecules into buckets that must meet in pairs would only multiply the work.
    pub(crate) fn searches_by_range_alone(&self) -> bool {
        self.read(|_, driver| {
            let stores = driver.path.iter().flat_map(|number| &driver.solutions[*number].stores);
            stores.flat_map(|store| &store.schema.trees).any(|(index, _)| index.key.is_empty())
        })
    }

    /// The work up to the last turn that was completed.
    pub fn work(&self) -> u64 {
        self.read(|runtime, _| runtime.work())
    }

    pub fn reactions(&self) -> u64 {
        self.read(|runtime, driver| driver.record.all_reactions(runtime))
    }

    /// About how many molecules the solution at this depth has outside its stores.
    fn waiting(runtime: &Runtime, driver: &Driver, depth: usize) -> usize {
        let (start, end) = stack_of(runtime, driver, depth);
        stacked(runtime, start, end) + driver.solutions[driver.path[depth]].agenda.len(runtime)
    }

    /// About how many molecules there are in the reactor's own solution, and in the inner ones that are reacting now.
    pub fn in_hand(&self) -> usize {
        self.read(|runtime, driver| {
            let all = driver.path.iter().enumerate();
            all.map(|(depth, it)| driver.solutions[*it].stored(runtime) + Self::waiting(runtime, driver, depth)).sum()
        })
    }

    /// About how many molecules of the reactor's own solution are yet to be searched.
    pub fn pending(&self) -> usize {
        self.read(|runtime, driver| {
            let own = &driver.solutions[0];
            Self::waiting(runtime, driver, 0) + own.agenda.stale.borrow().len().min(own.stored(runtime))
        })
    }

    /// Whether the reactor's own solution has all these molecules, as often as they are listed.
    pub fn contains_all(&mut self, molecules: &[Value]) -> bool {
        let Ok((vm, driver)) = &mut self.state else { return false };
        let (mut sorted, (_, end)) = (Vec::from_iter(molecules), stack_of(vm.runtime(), driver, 0));
        sorted.sort();
        let mut kinds = sorted.chunk_by(|a, b| a == b);
        kinds.all(|copies| driver.solutions[0].contains(&mut vm.context(), end, copies[0], copies.len()))
    }

    /// The `replace` rules in the reactor's own solution.
    pub fn rule_count(&mut self) -> usize {
        let Ok((vm, driver)) = &self.state else { return 0 };
        let (runtime, own, rules) = (vm.runtime(), &driver.solutions[0], &self.machine.program().rules);
        let is_rule = |store: &usize| matches!(own.stores[*store].layout.head, Head::Rule(_));
        let are_taken =
            own.roles.iter().flatten().any(|(role, _)| role.stores[..role.stores.len() - 1].iter().any(is_rule));
        let version = (runtime.rules_made, driver.failures.len());
        if let Some((_, count)) = self.rule_count.filter(|(counted_at, _)| *counted_at == version && !are_taken) {
            return count;
        }
        let lasts = |id| matches!(runtime.layout(id).head, Head::Rule(rule) if !rules[rule].one_shot);
        let (start, end) = stack_of(runtime, driver, 0);
        let waiting = runtime.rows_between(start, end).map(|it| it.0).chain(own.agenda.queue(runtime).map(|it| it.0));
        let unread = own.agenda.rules.iter().flat_map(|group| (0..group.table.rows).map(|row| group.table.get(row)));
        let count = own.stores.iter().filter(|store| lasts(store.id)).map(|store| store.len(runtime)).sum::<usize>()
            + waiting.filter(|id| lasts(*id)).count()
            + unread.filter(|it| matches!(it, Value::Rule(rule) if !rules[rule.definition()].one_shot)).count();
        self.rule_count = Some((version, count));
        count
    }

    /// By place in `Program::rules`.
    pub fn tallies(&self) -> Vec<Tally> {
        self.read(|runtime, driver| driver.record.tallies(runtime))
    }

    /// The rule that was at work when the run was abandoned, failed or ran out of memory.
    pub fn interrupted(&self) -> Option<usize> {
        self.read(|_, driver| driver.interrupted)
    }

    /// The failures that were set aside since the last call.
    pub fn take_failures(&mut self) -> Vec<Failure> {
        self.rule_count = None;
        self.state.as_mut().map(|(_, driver)| std::mem::take(&mut driver.failures)).unwrap_or_default()
    }

    /// The reactions that were logged since the last call.
    pub fn take_log(&mut self) -> Vec<Reaction> {
        self.read(|_, driver| driver.record.log.as_ref().map(|log| log.take()).unwrap_or_default())
    }

    /// The molecules that have been searched, which are inert together, and the others.
    pub fn finish(self) -> (Batch, Batch) {
        let Ok((mut vm, driver)) = self.state else { return Default::default() };
        let (context, mut inner) = (&mut vm.context(), None);
        for (depth, number) in driver.path.iter().enumerate().rev() {
            let (solution, (start, mut end)) = (&driver.solutions[*number], stack_of(context, &driver, depth));
            let (mut searched, mut unsearched) = (Batch::default(), Batch::default());
            if let Some(inner) = inner.take() {
                unsearched.push(&nest::replace_first_active(&Driver::holder(context, end), inner));
                end -= context.layout(crate::vm::NESTED).bytes();
            }
            context.export_stack(start, end, false, &mut unsearched);
            solution.export(context, STALE, &mut unsearched);
            solution.agenda.export(context, &mut unsearched);
            solution.export(context, SEARCHED, &mut searched);
            if depth == 0 {
                return (searched, unsearched);
            }
            let is_inert = unsearched.is_empty();
            unsearched.append(searched);
            inner = Some(unsearched.into_solution(is_inert));
        }
        unreachable!("the path starts at the reactor's own solution")
    }
}
