//! One step of a solution: the active molecule looks for partners among those already searched, and either reacts or
//! joins them.

use super::Ledger;
use super::cursor::{Cursor, passes};
use super::plan::Plan;
use super::planner;
use super::pot::{Bench, Pot};
use super::react::Attempt;
use super::relaxation::Amendment;
use super::shortcut::Shortcut;
use crate::eval::{Context, Outcome};

const TURN_COST: u64 = 12;
const PLAN_COST: u64 = 5000;
/// A join is ordered anew each time that the work has grown by half, and by at least this.
const REPLAN_AFTER: u64 = 200_000;

impl Pot {
    /// Goes on until one reaction has happened, the active molecule has no role left to try, or a relaxation is tried.
    /// After a fault no molecule has moved.
    #[inline(never)]
    pub(super) fn step(&mut self, ledger: &mut Ledger, context: &mut Context) -> Outcome<()> {
        let (catalog, bench) = (&mut self.catalog, &mut self.bench);
        let mut mark = context.work;
        context.work += TURN_COST;

        if bench.turn.resume == 0 && bench.turn.tried == 0 {
            if !catalog.is_current(bench.turn.store, &bench.memory) {
                context.work += catalog.refresh(bench.turn.store, &bench.memory, context.machine.program());
            }
            bench.warm_if_due(bench.turn.store, catalog);
            bench.turn.first = ledger.first_role(&catalog.by_store[bench.turn.store]);
            if ledger.gathering_is_due() {
                (bench.gathering, bench.memory.untidy) = (true, true);
            }
        }
        loop {
            let (turn, list) = (self.bench.turn, &self.catalog.by_store[self.bench.turn.store].list);
            if turn.tried >= list.len() {
                break;
            }
            let place = turn.first + turn.tried;
            let place = list[if place < list.len() { place } else { place - list.len() }];
            let (role, stores) = (&self.catalog.roles[place], &self.bench.memory.stores);
            if turn.resume > 0 || role.partners.iter().all(|store| stores[*store as usize].len > 0) {
                let rule = role.meeting.rule;
                ledger.turn_to(rule);
                if turn.resume == 0 {
                    self.plan_if_due(place, ledger, context)?;
                    if self.catalog.roles[place].amends && context.work >= self.bench.relax_at {
                        return self.try_to_relax(ledger, context);
                    }
                }
                if let Some(plan) = &self.catalog.roles[place].plan {
                    let reacted = self.bench.search(plan, ledger, context);
                    ledger.tallies[rule].work += context.work - std::mem::replace(&mut mark, context.work);
                    if reacted? {
                        return Ok(());
                    }
                }
            }
            (self.bench.turn.tried, self.bench.turn.resume) = (turn.tried + 1, 0);
        }
        self.bench.retire(self.bench.turn.store, self.bench.turn.origin);
        self.bench.turn.over = true;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn plan_if_due(&mut self, place: usize, ledger: &mut Ledger, context: &mut Context) -> Outcome<()> {
        if context.work >= self.catalog.roles[place].plan_at { self.plan(place, ledger, context) } else { Ok(()) }
    }

    #[inline(never)]
    fn plan(&mut self, place: usize, ledger: &mut Ledger, context: &mut Context) -> Outcome<()> {
        let (role, Bench { memory, cursors, .. }) = (&mut self.catalog.roles[place], &mut self.bench);
        let (rule, holder) = (role.meeting.rule, role.meeting.stores[role.meeting.stores.len() - 1]);
        ledger.turn_to(rule);
        let (outline, tally) = (&self.catalog.outlines[&rule], &mut ledger.tallies[rule]);
        role.plan = planner::plan(&role.meeting, outline, memory, tally, context)?;
        role.shortcut = role.plan.as_ref().map(|plan| Shortcut::new(plan, holder, memory));
        role.amends = role.plan.as_ref().is_some_and(|plan| Amendment::may_suit(plan, memory));
        context.work += PLAN_COST;
        let levels = role.plan.as_ref().map_or(0, |plan| plan.levels.len());
        role.plan_at = if levels > 2 { context.work + REPLAN_AFTER.max(context.work / 2) } else { u64::MAX };
        cursors.all.resize(levels.max(cursors.all.len()), Cursor::default());
        Ok(())
    }
}

impl Bench {
    /// Looks for the plan's next match, and says whether it reacted.
    #[inline(always)]
    fn search(&mut self, plan: &Plan, ledger: &mut Ledger, context: &mut Context) -> Outcome<bool> {
        let mut depth = self.turn.resume;
        // Whether the level at `depth` holds a candidate that has passed its tests.
        let mut found = depth == 0 && {
            self.cursors.unsure = false;
            passes(&plan.levels[0], &mut self.memory.registers.0, &self.memory.heap, &mut self.cursors.unsure)
        };
        loop {
            if found {
                if let Some(level) = plan.levels.get(depth + 1) {
                    depth += 1;
                    self.cursors.open(depth, level, &mut self.memory, context)?;
                } else {
                    match self.attempt(plan, ledger, context)? {
                        Attempt::Reacted => return Ok(true),
                        Attempt::Rejected(level) => depth = level,
                    }
                }
            }
            if depth == 0 {
                return Ok(false);
            }
            found = self.cursors.advance(depth, &plan.levels[depth], &mut self.memory, context)?;
            depth -= usize::from(!found);
        }
    }
}
