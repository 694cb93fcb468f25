//! One step of a solution: the active molecule looks for partners among those already searched, and either reacts or
//! joins them.

use super::Ledger;

use super::cursor::{Cursor, passes};
use super::plan::Plan;
use super::planner;
use super::pot::Pot;
use super::react::Attempt;
use super::shortcut::Shortcut;
use crate::eval::{Context, Outcome};

const TURN_COST: u64 = 12;
const PLAN_COST: u64 = 5000;
/// A join is ordered anew each time that the work has grown by half, and by at least this.
const REPLAN_AFTER: u64 = 200_000;

impl Pot {
    /// Goes on until one reaction has happened, or the active molecule has no role left to try.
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
        let list = &catalog.by_store[bench.turn.store].list;
        while bench.turn.tried < list.len() {
            let place = bench.turn.first + bench.turn.tried;
            let role = &mut catalog.roles[list[if place < list.len() { place } else { place - list.len() }]];
            if bench.turn.resume > 0 || role.partners.iter().all(|store| bench.memory.stores[*store as usize].len > 0) {
                let rule = role.meeting.rule;
                ledger.turn_to(rule);
                if context.work >= role.plan_at && bench.turn.resume == 0 {
                    let (outline, tally) = (&catalog.outlines[&rule], &mut ledger.tallies[rule]);
                    role.plan = planner::plan(&role.meeting, outline, &mut bench.memory, tally, context)?;
                    let holder = role.meeting.stores[role.meeting.stores.len() - 1];
                    role.shortcut = role.plan.as_ref().map(|plan| Shortcut::new(plan, holder, &mut bench.memory));
                    context.work += PLAN_COST;
                    let levels = role.plan.as_ref().map_or(0, |plan| plan.levels.len());
                    role.plan_at =
                        if levels > 2 { context.work + REPLAN_AFTER.max(context.work / 2) } else { u64::MAX };
                    bench.cursors.all.resize(levels.max(bench.cursors.all.len()), Cursor::default());
                }
                if let Some(plan) = &role.plan {
                    let reacted = bench.search(plan, ledger, context);
                    ledger.tallies[rule].work += context.work - std::mem::replace(&mut mark, context.work);
                    if reacted? {
                        return Ok(());
                    }
                }
            }
            (bench.turn.tried, bench.turn.resume) = (bench.turn.tried + 1, 0);
        }
        bench.retire(bench.turn.store, bench.turn.origin);
        bench.turn.over = true;
        Ok(())
    }
}

impl super::pot::Bench {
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
