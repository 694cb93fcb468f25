//! Relaxations: rules that only change some fields of the molecules that they take, such as shortest paths.
//!
//! No molecule comes or goes, so all can lie in their stores from the start, and change where they lie. A row that has
//! yet to be searched is *stale*, and every match holds a stale row. They are searched in waves ([`wave`]), the changed
//! ones oldest first. Whatever is unusual, an error above all, ends the relaxation, and the stale rows then take
//! ordinary turns.

mod amendment;
mod wave;

use std::collections::VecDeque;

use self::amendment::Amended;
pub(super) use self::amendment::Amendment;
use self::wave::Join;
use super::Ledger;
use super::agenda::Origin;
use super::catalog::Catalog;
use super::line::Line;
use super::memory::{Memory, REMINDER};
use super::pot::{Bench, Pot};
use crate::eval::{Context, Outcome};

/// Fewer waiting molecules than this take ordinary turns. Tests relax nearly at once.
const ENOUGH: usize = if cfg!(test) { 4 } else { 512 };
const WAVE: usize = 64;
const WAVE_COST: u64 = 100;
const MATCH_COST: u64 = 10;
/// The work of taking a molecule in, and the most that it may then cost while others wait.
const ROW_COST: (u64, u64) = (4, 2000);
/// The ordinary work until the next attempt: after too few molecules waited, and at least after one that failed.
const PAUSES: (u64, u64) = (5000, 200_000);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Searched,
    /// Stale from the start.
    InBacklog,
    /// Stale since it changed.
    InLine,
}

/// A store and one of its rows.
type Place = (u32, u32);

pub(super) struct Relaxation {
    amendments: Vec<Amendment>,
    /// One of those that need not be searched, for as long as each reaction spoils its own match.
    dormant: Option<usize>,
    /// By store and row.
    marks: Vec<Vec<Mark>>,
    /// The last goes first. An entry counts only while its row has that mark.
    backlog: Vec<Place>,
    line: VecDeque<Place>,
    /// How many rows have a mark other than `Searched`.
    waiting: usize,
    /// How many rows of the backlog the next wave may take. It starts small, since the first may change all the others.
    seeds: usize,
    is_sorted: bool,
    /// The rows whose matches are being tried.
    wave: Vec<Place>,
    /// Each is a place in `amendments` and a row for each level. Those before `tried` are done with.
    matches: Vec<u32>,
    tried: usize,
    join: Join,
    rows: u64,
    deadline: u64,
}

impl Pot {
    /// Starts a relaxation with the active molecule, if enough others wait and no other kind of rule wants them.
    #[inline(never)]
    pub(super) fn try_to_relax(&mut self, ledger: &mut Ledger, context: &mut Context) -> Outcome<()> {
        // Its list of roles may change, so the active molecule starts over.
        self.bench.turn.tried = 0;
        let bench = &self.bench;
        let waiting = bench.unread() + bench.memory.stores.iter().map(|store| store.queued).sum::<usize>();
        if waiting < ENOUGH || bench.turn.origin == Origin::Crossing {
            self.bench.relax_at = context.work + PAUSES.0;
            return Ok(());
        }
        let Some((family, amendments)) = self.find_family(ledger, context)? else {
            self.bench.put_relaxing_off(context.work);
            return Ok(());
        };
        let rows = self.bench.take_in(&family);
        context.work += ROW_COST.0 * rows;
        let deadline = context.work + context.work.max(ROW_COST.1 * rows);
        let mut relaxation = Relaxation::new(amendments, &self.catalog, rows, deadline);
        relaxation.mark_all_stale(&self.bench.memory, &self.catalog);
        self.bench.relaxation = Some(Box::new(relaxation));
        Ok(())
    }

    /// The stores that the active molecule's is tied to by rules, and their roles, if those all amend.
    fn find_family(
        &mut self,
        ledger: &mut Ledger,
        context: &mut Context,
    ) -> Outcome<Option<(Vec<usize>, Vec<Amendment>)>> {
        let (mut family, mut amendments) = (vec![self.bench.turn.store], Vec::new());
        self.bench.memory.mark_used(family[0]);
        let mut done = 0;
        while let Some(&store) = family.get(done) {
            done += 1;
            if !self.catalog.is_current(store, &self.bench.memory) {
                context.work += self.catalog.refresh(store, &self.bench.memory, context.machine.program());
            }
            for place in self.catalog.by_store[store].list.clone() {
                let meeting = &self.catalog.roles[place].meeting;
                let (reactants, holder) = meeting.stores.split_at(meeting.stores.len() - 1);
                if self.bench.memory.stores[holder[0]].len == 0 {
                    continue;
                }
                reactants.iter().for_each(|store| family.extend((!family.contains(store)).then_some(*store)));
                self.plan_if_due(place, ledger, context)?;
                let Some(plan) = &self.catalog.roles[place].plan else { continue };
                let Some(amendment) = Amendment::new(place, plan, &self.bench.memory) else { return Ok(None) };
                amendments.push(amendment);
            }
        }
        let keeps_keys = |amendment: &Amendment| amendment.keeps_keys(&self.catalog, &self.bench.memory);
        Ok(amendments.iter().all(keeps_keys).then_some((family, amendments)))
    }

    /// Takes steps of the relaxation until it ends, or the work or the reactions reach these totals.
    #[inline(never)]
    pub(super) fn relax(&mut self, work: &mut u64, until_work: u64, max_reactions: u64, ledger: &mut Ledger) {
        let Some(mut relaxation) = self.bench.relaxation.take() else { return };
        while *work < until_work && ledger.reactions < max_reactions {
            let goes_on = if relaxation.tried < relaxation.matches.len() {
                *work += MATCH_COST;
                relaxation.try_match(&mut self.bench, &self.catalog, ledger)
            } else {
                *work += WAVE_COST;
                relaxation.wave.clear();
                let others_starve =
                    *work > relaxation.deadline && !(relaxation.backlog.is_empty() && self.bench.agenda.is_empty());
                !others_starve && relaxation.next_wave(&mut self.bench, &self.catalog, work, ledger)
            };
            if !goes_on {
                self.bench.relax_at = *work + ROW_COST.0 * relaxation.rows;
                if relaxation.stale() > 0 {
                    self.bench.put_relaxing_off(*work);
                }
                return relaxation.dissolve(&mut self.bench);
            }
        }
        self.bench.relaxation = Some(relaxation);
    }
}

impl Bench {
    fn put_relaxing_off(&mut self, work: u64) {
        self.relax_at = work + PAUSES.1.max(work / 2);
    }

    /// Puts the active molecule and all that wait in their stores, if those are of the family. Says how many rows the
    /// family has, and how many others wait.
    fn take_in(&mut self, family: &[usize]) -> u64 {
        let Self { memory, agenda, .. } = self;
        let mut indexes = Vec::new();
        indexes.resize_with(memory.stores.len(), || None);
        for store in family {
            let shape = &memory.stores[*store].layout.shape;
            let unread =
                agenda.feed.waiting().filter(|(group, _)| group.shape == *shape).map(|(_, rows)| rows.len()).sum();
            memory.stores[*store].reserve(unread);
            memory.stores[*store].orders.clear();
            indexes[*store] = Some(std::mem::take(&mut memory.stores[*store].indexes));
        }
        let (mut next, mut others, mut rows) = (Some(self.turn.store), Line::default(), 0);
        while let Some(store) = next {
            if store > REMINDER && indexes.get(store).is_some_and(Option::is_some) {
                memory.settle(store);
            } else {
                others.push(store, memory.active_words(store));
                memory.stores[store].queued += 1;
                rows += 1;
            }
            next = agenda.next(memory).map(|(store, _)| store);
        }
        (agenda.far, self.turn.over) = (others, true);
        for (store, indexes) in memory.stores.iter_mut().zip(indexes) {
            if let Some(indexes) = indexes {
                store.indexes = indexes;
                store.rebuild_indexes(&memory.heap);
                rows += store.len;
            }
        }
        rows as u64
    }

    /// Lets the stale rows of a relaxation take ordinary turns.
    pub(super) fn end_relaxation(&mut self) {
        if let Some(relaxation) = self.relaxation.take() {
            relaxation.dissolve(self);
        }
    }
}

impl Relaxation {
    fn new(amendments: Vec<Amendment>, catalog: &Catalog, rows: u64, deadline: u64) -> Self {
        let is_one_meeting = amendments.windows(2).all(|pair| pair[0].meeting(catalog) == pair[1].meeting(catalog));
        let dormant = amendments.iter().position(|amendment| is_one_meeting && amendment.only_meets_bounds(catalog));
        let (marks, backlog, line, wave, matches, join) = Default::default();
        let (waiting, seeds, is_sorted, tried) = (0, 1, false, 0);
        Self {
            amendments,
            dormant,
            marks,
            backlog,
            line,
            waiting,
            seeds,
            is_sorted,
            wave,
            matches,
            tried,
            join,
            rows,
            deadline,
        }
    }

    /// Every match has a row that the rule may change, so those that are only read need no search of their own.
    fn mark_all_stale(&mut self, memory: &Memory, catalog: &Catalog) {
        self.marks.resize(memory.stores.len(), Vec::new());
        for number in self.amendments.iter().flat_map(|amendment| amendment.changed_stores(catalog)) {
            let (store, marks) = (&memory.stores[number], &mut self.marks[number]);
            if marks.is_empty() {
                marks.resize(store.extent, Mark::InBacklog);
                self.backlog.extend(store.rows().map(|row| (number as u32, row)));
            }
        }
        self.backlog.reverse();
        self.waiting = self.backlog.len();
    }

    /// About how many rows are stale.
    pub fn stale(&self) -> usize {
        self.waiting + self.wave.len()
    }

    /// Finds the matches of the next stale rows. False if there are no such rows, or too many matches.
    fn next_wave(&mut self, bench: &mut Bench, catalog: &Catalog, work: &mut u64, ledger: &mut Ledger) -> bool {
        self.wave.extend(self.line.drain(..self.line.len().min(WAVE)));
        if self.wave.is_empty() {
            while self.wave.len() < self.seeds
                && let Some((store, row)) = self.backlog.pop()
            {
                self.wave.extend((self.marks[store as usize][row as usize] == Mark::InBacklog).then_some((store, row)));
            }
            self.seeds = WAVE.min(2 * self.seeds);
        }
        self.wave.iter().for_each(|(store, row)| self.marks[*store as usize][*row as usize] = Mark::Searched);
        self.waiting -= self.wave.len();
        self.matches.clear();
        self.tried = 0;
        for (amendment, number) in self.amendments.iter().zip(0..).filter(|(_, at)| self.dormant != Some(*at as usize))
        {
            let plan = amendment.plan(catalog);
            let rows =
                self.wave.iter().filter(|(store, _)| *store as usize == plan.levels[0].store).map(|place| place.1);
            let Some(cost) = self.join.run(rows, plan, &amendment.probes, &mut bench.memory, bench.cursors.vectors)
            else {
                return false;
            };
            *work += cost;
            ledger.tallies[plan.rule].work += cost;
            self.join.append_matches(number, &mut self.matches);
        }
        !self.wave.is_empty()
    }

    /// Reacts the next match, if it still is one. False if that is for the full search to say.
    #[inline(always)]
    fn try_match(&mut self, bench: &mut Bench, catalog: &Catalog, ledger: &mut Ledger) -> bool {
        let amendment = &self.amendments[self.matches[self.tried] as usize];
        let plan = amendment.plan(catalog);
        let rows = &self.matches[self.tried + 1..][..plan.levels.len()];
        self.tried += 1 + rows.len();
        match amendment.evaluate(plan, rows, &mut bench.memory) {
            Amended::Unsure => return false,
            Amended::NoMatch => return true,
            Amended::Nothing => {
                self.dormant = None;
                return true;
            }
            Amended::Something if !self.is_sorted => {
                let (store, column, falls) = amendment.direction(plan, &bench.memory);
                self.start_over_from_the_best(store, column, falls, &bench.memory);
                return true;
            }
            Amended::Something => ledger.count(plan.rule, 1, MATCH_COST),
        }
        if let Some(log) = &mut ledger.log {
            log.push(bench.describe(plan, &[], amendment.products(plan, &bench.memory)));
        }
        amendment.apply(plan, rows, &mut bench.memory, |store, row| {
            let mark = std::mem::replace(&mut self.marks[store][row as usize], Mark::InLine);
            self.waiting += usize::from(mark == Mark::Searched);
            if mark != Mark::InLine {
                self.line.push_back((store as u32, row));
            }
        });
        self.dormant.take_if(|_| amendment.evaluate(plan, rows, &mut bench.memory) != Amended::NoMatch);
        true
    }

    /// The first reaction shows which way a field moves. Rows that are furthest that way are the least likely to change
    /// again, so among those that are equally old they go first.
    #[cold]
    fn start_over_from_the_best(&mut self, number: usize, column: usize, falls: bool, memory: &Memory) {
        self.waiting += self.wave.len();
        for (store, row) in self.wave.drain(..).rev() {
            self.marks[store as usize][row as usize] = Mark::InBacklog;
            self.backlog.push((store, row));
        }
        let store = &memory.stores[number];
        let key = |row: u32| store.sortable(column, store.columns[column][row as usize]);
        self.backlog
            .sort_by_key(|&(at, row)| (at as usize == number).then(|| if falls { !key(row) } else { key(row) }));
        (self.is_sorted, self.seeds, self.tried) = (true, 1, self.matches.len());
    }

    fn dissolve(mut self, bench: &mut Bench) {
        let Memory { stores, registers, untidy, .. } = &mut bench.memory;
        self.wave.iter().for_each(|(store, row)| self.marks[*store as usize][*row as usize] = Mark::InLine);
        for (number, row) in self.backlog.into_iter().rev().chain(self.wave).chain(self.line) {
            let (store, mark) = (&mut stores[number as usize], &mut self.marks[number as usize][row as usize]);
            if std::mem::replace(mark, Mark::Searched) != Mark::Searched {
                let fields = &mut registers.0[store.base..][..store.width];
                store.read(row, fields);
                store.remove(row);
                store.queued += 1;
                bench.agenda.far.push(number as usize, fields);
                *untidy |= store.is_sparse();
            }
        }
    }
}
