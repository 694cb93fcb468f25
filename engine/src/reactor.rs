//! Reacts one solution, and the solutions inside it, in steps that can stop anywhere between two reactions.
//!
//! Molecules take turns ([`agenda`]). The active one is searched against those that had their turn ([`store`]), by
//! plans ([`plan`]) for each role that it can play ([`catalog`]). If it finds no partners it joins them, so the stores
//! are always inert and only new molecules are ever searched.

mod agenda;
mod catalog;
mod circuit;
mod cursor;
mod fold;
mod heap;
mod index;
mod lanes;
mod ledger;
mod line;
mod memory;
mod nest;
mod outline;
mod plan;
mod planner;
mod pot;
mod react;
mod relaxation;
mod search;
mod shortcut;
mod store;
mod streak;
#[cfg(test)]
mod tests;
mod warm;

use language::value::Value;

use self::ledger::Ledger;
use self::memory::{NESTED, REMINDER};
use self::pot::Pot;
use crate::batch::Batch;
use crate::eval::{Context, Fault, FaultKind, Outcome};
use crate::host::{Failure, Host};
use crate::machine::Machine;

/// Work between two looks at the memory in use.
const MEMORY_INTERVAL: u64 = 50_000;
/// The work of moving a solution into a pot or out of it, and of each of its molecules.
const POUR_COST: (u64, u64) = (300, 4);

#[derive(Clone, Debug)]
pub struct Options {
    /// Sets a failed reaction's molecules aside, and goes on.
    pub keep_going: bool,
    pub log: bool,
    /// In bytes, against an estimate.
    pub memory_cap: Option<usize>,
    /// Neither of these changes the outcome or the work count.
    pub native: bool,
    pub vectors: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { keep_going: false, log: false, memory_cap: None, native: true, vectors: true }
    }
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
    options: Options,
    /// The reactor's own solution, then the one that is reacting inside its active molecule, and so on.
    pots: Vec<Pot>,
    /// The innermost pot in use.
    depth: usize,
    ledger: Ledger,
    work: u64,
    interrupted: Option<usize>,
}

impl Reactor {
    pub fn new(machine: &Machine, seed: u64, options: Options) -> Self {
        let ledger = Ledger::new(machine.program().rules.len(), seed, &options);
        let pots = vec![Pot::new(0, options.vectors)];
        Self { machine: machine.clone(), options, pots, depth: 0, ledger, work: 0, interrupted: None }
    }

    /// Adds molecules, before the first run. Earlier batches are searched first.
    pub fn add(&mut self, batch: Batch) {
        self.pots[0].add(batch);
    }

    /// Adds a batch that is inert together with the `replace` rules added before the first such batch.
    pub fn add_inert(&mut self, batch: Batch) {
        self.pots[0].add_inert(batch, self.machine.program());
    }

    /// Reacts until inertia, or until the work or the reactions reach these totals.
    pub fn run(&mut self, until_work: u64, max_reactions: u64, host: &mut dyn Host) -> Stop {
        let machine = self.machine.clone();
        let outcome = Context::run(&machine, host, |context| {
            context.resume_at(self.work);
            context.native = self.options.native;
            context.memory_cap = self.options.memory_cap.unwrap_or(usize::MAX);
            context.reserve_frame(machine.program().rules.iter().map(|rule| rule.slots).max().unwrap_or(0));
            self.take_steps(until_work, max_reactions, context)
        });
        outcome.unwrap_or_else(|fault| {
            self.interrupted = self.ledger.roll_back();
            match fault.kind {
                FaultKind::Abandoned => Stop::Abandoned,
                FaultKind::OutOfMemory => Stop::OutOfMemory,
                FaultKind::Host => Stop::Host(fault.message),
                _ => Stop::Failed(
                    self.ledger.fatal.take().unwrap_or_else(|| fault.into_failure(self.interrupted, Vec::new())),
                ),
            }
        })
    }

    /// Between two steps the next molecule is already active, so a step that fails leaves what a stop before it would.
    fn take_steps(&mut self, until_work: u64, max_reactions: u64, context: &mut Context) -> Outcome<Stop> {
        let mut check_memory_at = self.work;
        loop {
            let pot = &mut self.pots[self.depth];
            let pause_at = until_work.min(check_memory_at).min(context.next_poll);
            loop {
                if pot.bench.relaxation.is_some() {
                    pot.relax(&mut context.work, pause_at, max_reactions, &mut self.ledger);
                }
                if pot.bench.turn.over && pot.bench.relaxation.is_none() {
                    pot.bench.next_turn();
                }
                self.work = context.work;
                let turn = &pot.bench.turn;
                if turn.over || turn.store == NESTED || self.work >= pause_at || self.ledger.reactions >= max_reactions
                {
                    break;
                }
                let fresh = turn.tried == 0 && turn.resume == 0;
                if !fresh || pot.sprint(context, pause_at, max_reactions, &mut self.ledger) {
                    self.work = context.work;
                    pot.step(&mut self.ledger, context)?;
                    self.ledger.before.clear();
                }
            }
            let (turn, is_relaxing) = (pot.bench.turn, pot.bench.relaxation.is_some());
            if turn.over && !is_relaxing && self.depth == 0 {
                return Ok(Stop::Inert);
            }
            if self.work >= until_work || self.ledger.reactions >= max_reactions {
                return Ok(Stop::Budget);
            }
            context.charge(0)?;
            if self.work >= check_memory_at {
                check_memory_at = self.work + MEMORY_INTERVAL + 100 * self.depth as u64;
                self.check_memory(context.memory_cap)?;
            }
            if turn.over && !is_relaxing {
                context.work += self.ascend();
            } else if !turn.over && turn.store == NESTED {
                context.work += self.descend();
            }
        }
    }

    fn check_memory(&self, cap: usize) -> Outcome<()> {
        let pots = &self.pots[..=self.depth];
        let crowded = pots[self.depth].bench.memory.stores.iter().any(|store| store.extent > index::MAX_ROWS);
        if crowded || (cap < usize::MAX && pots.iter().map(|pot| pot.bench.bytes()).sum::<usize>() > cap) {
            return Err(Fault::interruption(FaultKind::OutOfMemory));
        }
        Ok(())
    }

    /// Starts on the first unreacted solution in the active molecule. Returns the work that took.
    fn descend(&mut self) -> u64 {
        let outer = &self.pots[self.depth].bench;
        let (solution, around) = nest::first_active(&outer.memory.active_molecule(NESTED));
        let nesting = outer.nesting + around;
        self.depth += 1;
        if self.depth == self.pots.len() {
            self.pots.push(Pot::new(self.depth, self.options.vectors));
        }
        self.pots[self.depth].bench.nesting = nesting;
        self.pots[self.depth].add_solution(&solution);
        POUR_COST.0 + POUR_COST.1 * solution.len() as u64
    }

    /// Puts an inert inner solution back in its molecule. Returns the work that took.
    fn ascend(&mut self) -> u64 {
        let solution = self.pots[self.depth].take_solution();
        let work = POUR_COST.0 + POUR_COST.1 * solution.len() as u64;
        self.depth -= 1;
        let outer = &mut self.pots[self.depth].bench;
        let molecule = nest::replace_first_active(&outer.memory.active_molecule(NESTED), solution);
        outer.memory.heap.release(outer.memory.active_words(NESTED)[0]);
        outer.push(&molecule);
        outer.turn.over = true;
        work
    }

    /// The work up to the last step that was completed.
    pub fn work(&self) -> u64 {
        self.work
    }

    pub fn reactions(&self) -> u64 {
        self.ledger.reactions
    }

    /// The molecules of the reactor's own solution.
    pub fn len(&self) -> usize {
        self.pots[0].bench.count(|_| true) + self.pots[0].bench.unread()
    }

    /// Those, and the molecules of the inner solutions that are reacting now.
    pub fn in_hand(&self) -> usize {
        self.pots[..=self.depth].iter().map(|pot| pot.bench.count(|_| true) + pot.bench.unread()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how many of those are yet to be searched.
    pub fn pending(&self) -> usize {
        let bench = &self.pots[0].bench;
        let searched: usize =
            bench.memory.stores[REMINDER..].iter().map(|store| store.len - store.unfinished.len()).sum();
        self.len() - searched.saturating_sub(bench.relaxation.as_ref().map_or(0, |relaxation| relaxation.stale()))
    }

    /// Whether the reactor's own solution has all these molecules, as often as they are listed.
    pub fn contains_all(&self, molecules: &[Value]) -> bool {
        let mut sorted: Vec<&Value> = molecules.iter().collect();
        sorted.sort();
        sorted.chunk_by(|a, b| a == b).all(|copies| self.pots[0].bench.contains(copies[0], copies.len()))
    }

    /// The `replace` rules in the reactor's own solution.
    pub fn rule_count(&self) -> usize {
        let rules = &self.machine.program().rules;
        self.pots[0].bench.count(|layout| layout.rule.as_ref().is_some_and(|(rule, _)| !rules[*rule].one_shot))
    }

    /// By place in `Program::rules`.
    pub fn tallies(&self) -> &[Tally] {
        &self.ledger.tallies
    }

    /// The rule that was at work when the run was abandoned or failed.
    pub fn interrupted(&self) -> Option<usize> {
        self.interrupted
    }

    /// The failures that were set aside since the last call.
    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.ledger.failures)
    }

    /// The reactions that were logged since the last call.
    pub fn take_log(&mut self) -> Vec<Reaction> {
        self.ledger.log.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The molecules that have been searched, which are inert together, and the others.
    pub fn finish(mut self) -> (Batch, Batch) {
        let innermost = &mut self.pots[self.depth].bench;
        innermost.end_relaxation();
        if innermost.turn.over {
            innermost.next_turn();
        }
        let mut active = innermost.active();
        for depth in (1..=self.depth).rev() {
            let inner = &mut self.pots[depth].bench;
            let mut molecules = inner.unsearched(active);
            let inert = molecules.is_empty();
            molecules.append(inner.take_searched());
            let outer = &self.pots[depth - 1].bench;
            active =
                Some(nest::replace_first_active(&outer.memory.active_molecule(NESTED), molecules.into_solution(inert)));
        }
        let unsearched = self.pots[0].bench.unsearched(active);
        (self.pots[0].bench.take_searched(), unsearched)
    }
}
