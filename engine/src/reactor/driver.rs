//! Runs the code of the turns, and does between two of them what that leaves to the host.
//!
//! All such work is done before the budget is looked at, and none of it depends on whether the code has paused. So the
//! state at a given work count is the same however a run is sliced.

use std::rc::Rc;

use foldhash::HashMap;
use language::value::{Solution as Molecules, Value, mix};

use super::reaction::Whereabouts;
use super::record::Record;
use super::solution::Solution;
use super::store::{ACTIVE, SEARCHED};
use super::turn::{CURRENT, CURSORS, FAILED, FULL, PAUSED, ROLE, START, WRAPS};
use super::{Options, Stop, nest};
use crate::batch::Batch;
use crate::compile::Library;
use crate::cost;
use crate::fault::Outcome;
use crate::host::Failure;
use crate::vm::address::{self, BASE, COMMITTED_TOP, COMMITTED_WORK, PAUSE_AT, POLL_AT, TOP};
use crate::vm::{BOTTOM, BULK, Context, Head, NESTED};

/// The least and the most work between two reviews.
const REVIEW_INTERVAL: (u64, u64) = (400, 100_000);
/// After molecules were gathered, so many turns in a row start at a random role, while those molecules can meet.
const SHUFFLES: u32 = 8;
/// A turn that starts at a random role may search long in vain, so the next waits until this many times its work is done.
const SHUFFLE_REST: u64 = 32;

pub(super) struct Driver {
    library: Library,
    keep_going: bool,
    pub record: Rc<Record>,
    pub solutions: Vec<Solution>,
    /// By depth and by the rules that they began with.
    by_rules: HashMap<(usize, Vec<usize>), usize>,
    /// The reactor's own solution, then the one that is reacting inside its top molecule, and so on.
    pub path: Vec<usize>,
    most_levels: usize,
    random: u64,
    review_at: u64,
    shuffles: u32,
    /// The work count at which the turn in hand started at a random role, and that from which the next one may.
    shuffled_at: Option<u64>,
    shuffle_from: u64,
    pub failures: Vec<Failure>,
    pub interrupted: Option<usize>,
}

impl Driver {
    pub fn new(context: &mut Context, library: Library, seed: u64, options: &Options) -> Outcome<Self> {
        let rules = &library.environment.program().rules;
        let most_levels = 1 + rules.iter().map(|rule| rule.reactants.patterns.len()).max().unwrap_or(0);
        let record = Rc::new(Record::new(context, rules.len(), options.log)?);
        let mut own = Solution::new(context, 0, most_levels)?;
        context.push_row(BOTTOM, &[])?;
        context.set_nesting(0);
        own.floor = context.get(TOP) - context.get(BASE);
        Ok(Self {
            library,
            keep_going: options.keep_going,
            record,
            solutions: vec![own],
            by_rules: HashMap::default(),
            path: vec![0],
            most_levels,
            random: seed,
            review_at: mix(seed, 0) % REVIEW_INTERVAL.0,
            shuffles: 0,
            shuffled_at: None,
            shuffle_from: 0,
            failures: Vec::new(),
            interrupted: None,
        })
    }

    /// Puts a batch, and the `replace` rules that wait, into the stores without a search.
    pub fn prime(&mut self, context: &mut Context, batch: Batch) -> Outcome<()> {
        let (own, rules) = (&mut self.solutions[0], &self.library.environment.program().rules);
        let (mut unsearched, waiting) = (Batch::default(), std::mem::take(&mut own.agenda.rules));
        let groups =
            waiting.into_iter().map(|group| (group, false)).chain(batch.into_groups().into_iter().map(|it| (it, true)));
        for (group, is_inert) in groups {
            for start in (0..group.table.rows).step_by(1024) {
                context.push_group(&group, start..group.table.rows.min(start + 1024))?;
                while let top = context.get(TOP)
                    && let id = context.layout_below(top)
                    && id != BOTTOM
                {
                    let (is_one_shot, row) = (
                        matches!(context.layout(id).head, Head::Rule(it) if rules[it].one_shot),
                        top - context.layout(id).bytes(),
                    );
                    if id == NESTED || (is_one_shot && !is_inert) {
                        unsearched.push(&context.molecule_at(id, row));
                        context.set(TOP, row);
                    } else {
                        own.settle_top(context, SEARCHED)?;
                    }
                }
            }
        }
        own.agenda.feed(unsearched);
        Ok(())
    }

    fn innermost(&mut self) -> &mut Solution {
        &mut self.solutions[self.path[self.path.len() - 1]]
    }

    pub fn run(&mut self, context: &mut Context, until_work: u64, max_reactions: u64) -> Outcome<Stop> {
        loop {
            let store = self.get_ready(context)?;
            let (work, top) = (context.work(), context.layout_below(context.get(TOP)));
            if top == BOTTOM && self.path.len() == 1 {
                return Ok(Stop::Inert);
            }
            let reactions = if max_reactions < u64::MAX { self.record.all_reactions(context) } else { 0 };
            if work >= until_work || reactions >= max_reactions {
                return Ok(Stop::Budget);
            }
            context.poll(address::SHADOW_STACK)?;
            let Some(store) = store else {
                if top == BOTTOM { self.ascend(context) } else { self.descend(context) }?;
                continue;
            };
            let reactions_end = work.saturating_add((max_reactions - reactions).saturating_mul(cost::REACTION));
            let pause_at = until_work.min(self.review_at).min(reactions_end).min(context.get(POLL_AT) as u64);
            let pause_at = self.shuffled_at.unwrap_or(pause_at);
            context.set(PAUSE_AT, pause_at.max(work + 1) as i64);
            if let Some(failure) = self.take_turns(context, store)? {
                return Ok(Stop::Failed(failure));
            }
        }
    }

    /// Gets the next molecule on top of the stack, with code for its turn. Gives its store, if it has one.
    fn get_ready(&mut self, context: &mut Context) -> Outcome<Option<usize>> {
        let (solution, work) = (&mut self.solutions[self.path[self.path.len() - 1]], context.work());
        context.bulk.drain(..).for_each(|batch| solution.agenda.feed(batch));
        if let Some(start) = self.shuffled_at.take_if(|start| *start < work) {
            self.shuffle_from = work.saturating_add((work - start).saturating_mul(SHUFFLE_REST));
        }
        let is_review = work >= self.review_at;
        if is_review {
            self.shuffles =
                if solution.review(context, &self.library)? { SHUFFLES } else { self.shuffles.saturating_sub(1) };
            self.random = mix(self.random, work).wrapping_add(1);
            let interval = (REVIEW_INTERVAL.0 + work / 8).min(REVIEW_INTERVAL.1);
            self.review_at = work + 1 + if self.shuffles > 0 { 0 } else { interval / 2 + self.random % interval };
        }
        if context.layout_below(context.get(TOP)) == BOTTOM {
            solution.refill(context)?;
        }
        let top = context.layout_below(context.get(TOP));
        if top == BOTTOM || top == NESTED {
            return Ok(None);
        }
        let store = solution.store_for(context, top)?;
        solution.prepare(context, &mut self.library, &self.record, is_review)?;
        // Now and then a turn starts at any of its roles, so that no rule starves.
        let roles = solution.roles[store].len() as u64;
        let (first, is_due) = ((self.random >> 32) % roles.max(1), self.shuffles > 0 || work >= self.shuffle_from);
        if is_review && is_due && first > 0 && context.get(solution.shared + START) == 0 {
            context.set(solution.shared + START, ROLE * first as i64 + WRAPS);
            self.shuffled_at = Some(work);
        }
        Ok(Some(store))
    }

    /// Gives the failure that ends the run, if there is one.
    fn take_turns(&mut self, context: &mut Context, store: usize) -> Outcome<Option<Failure>> {
        let (function, shared) = (self.innermost().functions[store], self.innermost().shared);
        let outcome = context.call(function, &[]).and_then(|results| match results[..] {
            [0, exit] => Ok(exit),
            _ => Err(context.take_fault()),
        });
        if outcome.as_ref().is_ok_and(|exit| *exit == PAUSED) {
            return Ok(None);
        }
        let solution = &mut self.solutions[self.path[self.path.len() - 1]];
        let (current, work) = (context.get(shared + CURRENT) as usize, context.work());
        let active = &solution.stores[current];
        context.roll_back(active.id, active.header + ACTIVE);
        let exit = match outcome {
            Ok(FULL) => return solution.settle_top(context, SEARCHED).map(|()| None),
            Ok(exit) => exit,
            Err(fault) => {
                self.interrupted = Record::at_work(context);
                let committed = context.get(COMMITTED_WORK);
                context.set(address::WORK, committed);
                return Err(fault);
            }
        };
        let (role, levels) = &solution.roles[current][(exit - FAILED) as usize];
        let all = levels
            .iter()
            .enumerate()
            .map(|(level, (position, _))| (level, *position, &solution.stores[role.stores[*position]]));
        let mut reactants: Vec<_> = all.clone().filter(|(_, position, _)| position + 1 < role.stores.len()).collect();
        reactants.sort_by_key(|(_, position, _)| *position);
        let molecules =
            reactants.iter().map(|(level, at, store)| Whereabouts::new(store, *at, *level, shared).molecule(context));
        let molecules: Vec<Value> = molecules.collect();
        let (failure, committed) =
            (context.take_fault().into_failure(Some(role.rule), molecules), context.get(COMMITTED_WORK));
        if !self.keep_going {
            self.interrupted = Some(role.rule);
            context.set(address::WORK, committed);
            return Ok(Some(failure));
        }
        // Going on takes the molecules out, or the rule if there are none.
        for (level, _, store) in if reactants.is_empty() { all.collect() } else { reactants } {
            let (row, below) =
                (context.get(shared + CURSORS + 8 * level as i64), context.get(COMMITTED_TOP) - store.layout.bytes());
            if level == 0 { context.set(TOP, below) } else { store.remove(context, row) }
        }
        let so_far = context.get(self.record.work(role.rule));
        context.set(self.record.work(role.rule), so_far + work as i64 - committed);
        self.failures.push(failure);
        Ok(None)
    }

    /// The molecule that holds a reacting solution, given the end of its row.
    pub fn holder(context: &mut Context, end: i64) -> Value {
        let row = end - context.layout(NESTED).bytes();
        context.molecule_at(NESTED, row)
    }

    /// Starts on the first unreacted solution in the top molecule.
    fn descend(&mut self, context: &mut Context) -> Outcome<()> {
        let top = context.get(TOP);
        let holder = Self::holder(context, top);
        let (inner, around) = nest::first_active(&holder);
        let (batch, depth, nesting) = (
            crate::vm::batch_of(inner.molecules(), context.memory_cap)?,
            self.path.len(),
            self.innermost().nesting + around,
        );
        let key = (depth, batch.rule_definitions());
        if !self.by_rules.contains_key(&key) {
            self.solutions.push(Solution::new(context, depth, self.most_levels)?);
            self.by_rules.insert(key.clone(), self.solutions.len() - 1);
        }
        // The holder lets go of a large solution, so that each part of it is freed once it has been taken in.
        let emptied = || nest::replace_first_active(&holder, Molecules::with_inertia(Default::default(), false));
        let emptied = (inner.len() >= BULK).then(emptied).map(|holder| context.import(&holder)).transpose()?;
        context.push_row(BOTTOM, &[])?;
        if let Some(cell) = emptied {
            let row = context.get(TOP) - context.layout(BOTTOM).bytes() - context.layout(NESTED).bytes();
            context.set_cell(row, cell);
            context.account(32 * inner.len());
        }
        context.set_nesting(nesting);
        context.charge(cost::NESTING + cost::MOLECULE * inner.len() as u64);
        self.path.push(self.by_rules[&key]);
        let solution = self.innermost();
        (solution.nesting, solution.floor) = (nesting, context.get(TOP) - context.get(BASE));
        solution.agenda.feed(batch);
        solution.refill(context).map(drop)
    }

    /// Puts an inert inner solution back in its molecule.
    fn ascend(&mut self, context: &mut Context) -> Outcome<()> {
        let (mut batch, end) = (Batch::default(), context.get(TOP) - context.layout(BOTTOM).bytes());
        self.innermost().export(context, SEARCHED, &mut batch);
        let (count, height) = (batch.len(), end - context.get(BASE));
        let molecule = nest::replace_first_active(&Self::holder(context, end), batch.into_solution(true));
        // The new row is made above the old ones, so that a fault loses nothing.
        context.push_value(&molecule)?;
        let (top, start) = (context.get(TOP), context.get(BASE) + height - context.layout(NESTED).bytes());
        let bytes = context.layout(context.layout_below(top)).bytes();
        context.memory.copy(top - bytes, start, bytes as usize);
        context.set(TOP, start + bytes);
        context.charge(cost::NESTING + cost::MOLECULE * count as u64);
        context.account(32 * count);
        self.innermost().clear(context);
        self.path.pop();
        context.set_nesting(self.innermost().nesting);
        Ok(())
    }
}
