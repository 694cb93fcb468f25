//! One solution while it reacts: filling it, taking turns, and emptying it.

use language::ir::Program;
use language::value::{Leaf, Solution, Type, Value};

use super::agenda::{Agenda, Feed, Origin};
use super::catalog::Catalog;
use super::cursor::Cursors;
use super::heap::is_text;
use super::memory::{Memory, NESTED, REMINDER};
use super::relaxation::Relaxation;
use super::store::Layout;
use super::streak::Streaks;
use super::warm::Warmth;
use crate::batch::{Batch, Group};
use crate::eval::Output;

/// A solution with fewer molecules than this goes in and out one by one.
const SMALL: usize = 32;
/// How many waiting molecules are gathered at a time.
const GATHERED: usize = 32;
/// The quota of a row that was gathered, and has not searched at all.
const UNTRIED: u32 = 0;

/// The search of the active molecule, whose fields lie in its store's registers.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub store: usize,
    pub origin: Origin,
    /// Whether there is no active molecule.
    pub over: bool,
    /// Where in its list of roles it began, and how many it has exhausted.
    pub first: usize,
    pub tried: usize,
    /// The level at which the search goes on after a reaction, or 0.
    pub resume: usize,
    /// Its reactions by growing rules, and how many it may have before it gives way.
    pub reactions: u32,
    pub quota: u32,
}

impl Turn {
    #[inline(always)]
    fn new(store: usize, origin: Origin) -> Self {
        Self { store, origin, over: false, first: 0, tried: 0, resume: 0, reactions: 0, quota: 1 }
    }
}

/// All that a search changes.
pub(super) struct Bench {
    pub memory: Memory,
    pub agenda: Agenda,
    pub cursors: Cursors,
    pub turn: Turn,
    /// How many solutions lie around this one, and how many values.
    pub depth: usize,
    pub nesting: u32,
    /// The reaction in hand: its new products, and the consumed levels that it gives back after all.
    pub made: usize,
    pub returned: Vec<usize>,
    pub output: Output,
    /// Its products instead, if they are very many and nothing else waits.
    pub bulk: Option<Batch>,
    /// Whether the next few molecules are to be put in the stores before their turns.
    pub gathering: bool,
    pub relaxation: Option<Box<Relaxation>>,
    /// The work count from which one may be tried.
    pub relax_at: u64,
    pub streaks: Streaks,
    pub warmth: Warmth,
}

/// A pot keeps its plans when it is emptied, so that many small solutions can use it in turn.
pub(super) struct Pot {
    pub catalog: Catalog,
    pub bench: Bench,
    /// Whether an inert batch has gone straight into the stores.
    primed: bool,
    /// Whether the stores hold no rule but those that every inert batch has met.
    rules_are_shared: bool,
}

impl Pot {
    pub fn new(depth: usize, vectors: bool) -> Self {
        let (agenda, mut cursors, returned, output): (_, Cursors, _, _) = Default::default();
        cursors.vectors = vectors;
        let (streaks, warmth) = Default::default();
        let (memory, turn) = (Memory::new(), Turn { over: true, ..Turn::new(NESTED, Origin::Far) });
        let bench = Bench {
            memory,
            agenda,
            cursors,
            turn,
            depth,
            nesting: 0,
            made: 0,
            returned,
            output,
            bulk: None,
            gathering: false,
            relaxation: None,
            relax_at: 0,
            streaks,
            warmth,
        };
        Self { catalog: Catalog::default(), bench, primed: false, rules_are_shared: false }
    }

    /// Rules go first, so that the other molecules meet them as they come.
    pub fn add(&mut self, batch: Batch) {
        let Bench { memory, agenda, .. } = &mut self.bench;
        for group in batch.into_groups() {
            if group.holds_rules() {
                (0..group.table.rows).for_each(|row| agenda.near.push_value(&group.table.get(row), memory));
            } else {
                agenda.feed.groups.push_back(group);
            }
        }
    }

    pub fn add_solution(&mut self, solution: &Solution) {
        if solution.len() >= SMALL {
            return self.add(Batch::from_solution(solution));
        }
        let Bench { memory, agenda, .. } = &mut self.bench;
        for molecule in solution.molecules().iter() {
            let line = if molecule.type_of() == Type::Rule { &mut agenda.near } else { &mut agenda.far };
            line.push_value(&molecule, memory);
        }
    }

    /// The first inert batch needs no search. A later one has only to meet the store, if no reaction can take two of
    /// its molecules and one from elsewhere.
    pub fn add_inert(&mut self, batch: Batch, program: &Program) {
        let Bench { memory, agenda, .. } = &mut self.bench;
        let mut feed = Feed::default();
        feed.groups = batch.clone().into_groups().into();
        if self.primed {
            let mut rules =
                memory.stores.iter().filter(|store| store.len > 0).filter_map(|store| store.layout.rule.as_ref());
            let pairs_only = rules.all(|(rule, _)| program.rules[*rule].reactants.patterns.len() <= 2);
            let simple = |group: &Group| !group.holds_rules() && !group.active_rows().contains(&true);
            return if pairs_only && self.rules_are_shared && feed.groups.iter().all(simple) {
                agenda.crossing.push(feed)
            } else {
                self.add(batch)
            };
        }
        self.primed = true;
        self.rules_are_shared = !feed.groups.iter().any(Group::holds_rules);
        let mut rules = std::mem::take(&mut agenda.near);
        while let Some(store) = rules.pop(memory) {
            let stays =
                memory.stores[store].layout.rule.as_ref().is_some_and(|(rule, _)| !program.rules[*rule].one_shot);
            settle_or_queue(stays, store, memory, agenda);
        }
        while let Some(store) = feed.pop(memory) {
            settle_or_queue(store != NESTED, store, memory, agenda);
        }
    }

    /// Empties an inert pot.
    pub fn take_solution(&mut self) -> Solution {
        let Memory { stores, heap, .. } = &self.bench.memory;
        let solution = if stores.iter().map(|store| store.len).sum::<usize>() < SMALL {
            let molecules = stores.iter().flat_map(|store| store.rows().map(|row| store.molecule(row, heap)));
            Solution::with_inertia(molecules.collect(), true)
        } else {
            self.bench.take_searched().into_solution(true)
        };
        self.bench.memory.stores.iter_mut().for_each(|store| store.clear());
        self.bench.memory.heap.release_all_boxes();
        self.bench.relax_at = 0;
        solution
    }
}

fn settle_or_queue(settle: bool, store: usize, memory: &mut Memory, agenda: &mut Agenda) {
    if settle {
        memory.settle(store);
    } else {
        agenda.near.push(store, memory.active_words(store));
        memory.stores[store].queued += 1;
    }
}

impl Bench {
    #[inline]
    pub fn push(&mut self, molecule: &Value) {
        let store = self.memory.take_in(molecule, &mut self.agenda.stack);
        self.agenda.stack.push(store as i64);
        self.memory.stores[store].queued += 1;
    }

    /// Keeps an active molecule that has no partners.
    #[inline(always)]
    pub fn retire(&mut self, store: usize, origin: Origin) {
        if origin == Origin::Crossing {
            self.agenda.crossed.push(store, self.memory.active_words(store));
            self.memory.stores[store].queued += 1;
        } else {
            self.memory.settle(store);
        }
    }

    #[inline(always)]
    pub fn is_untidy(&self) -> bool {
        self.memory.untidy || self.memory.heap.needs_sweep()
    }

    /// Makes the next molecule active, if there is one.
    #[inline(never)]
    pub fn next_turn(&mut self) {
        if self.is_untidy() {
            self.tidy();
        }
        while self.turn.over
            && let Some((store, origin)) = self.agenda.next(&mut self.memory)
        {
            self.begin(store, origin);
        }
    }

    #[inline]
    pub fn begin(&mut self, store: usize, origin: Origin) {
        self.turn = Turn::new(store, origin);
        if store == REMINDER {
            self.recall();
        }
    }

    /// Makes the active molecule a row whose search is still to come. The caller queues the reminder.
    pub fn put_off(&mut self, store: usize, quota: u32) {
        let row = self.memory.settle(store);
        self.memory.stores[store].unfinished.insert(row, quota);
        self.memory.stores[REMINDER].queued += 1;
    }

    /// Molecules that always react on their own never reach a store, and so would never meet each other.
    fn gather(&mut self) {
        let mut reminders = Vec::new();
        while reminders.len() < GATHERED
            && let Some((store, _)) = self.agenda.next(&mut self.memory)
        {
            if store <= REMINDER {
                settle_or_queue(false, store, &mut self.memory, &mut self.agenda);
                break;
            }
            self.put_off(store, UNTRIED);
            reminders.push(store as i64);
        }
        reminders.into_iter().for_each(|store| self.agenda.near.push(REMINDER, &[store]));
    }

    /// Makes an unfinished row active again, unless they have all been consumed.
    #[cold]
    fn recall(&mut self) {
        let number = self.memory.active_words(REMINDER)[0] as usize;
        let store = &mut self.memory.stores[number];
        let Some((row, quota)) = store.unfinished.pop_last() else { return self.turn.over = true };
        store.read(row, &mut self.memory.registers.0[store.base..]);
        store.remove(row);
        self.turn = if quota == UNTRIED {
            Turn::new(number, Origin::Far)
        } else {
            Turn { quota, ..Turn::new(number, Origin::Near) }
        };
    }

    #[cold]
    fn tidy(&mut self) {
        if std::mem::take(&mut self.gathering) && self.agenda.crossing.is_empty() && self.agenda.feed.groups.is_empty()
        {
            self.gather();
        }
        let Memory { stores, heap, untidy, .. } = &mut self.memory;
        if std::mem::take(untidy) {
            stores.iter_mut().filter(|store| store.is_sparse()).for_each(|store| store.compact(heap));
        }
        if heap.needs_sweep() {
            let queued = self.agenda.iter(stores).chain(self.agenda.crossed.iter(stores));
            let stored = stores.iter().flat_map(|store| {
                let columns =
                    store.columns.iter().zip(&store.layout.shape.fields).filter(|(_, field)| is_text(**field));
                columns.flat_map(|(column, _)| store.rows().map(|row| column[row as usize]))
            });
            let cells = self.agenda.words() + stores.iter().map(|store| store.extent * store.width).sum::<usize>();
            heap.sweep(queued.flat_map(|(store, words)| Memory::texts(stores, store, words)).chain(stored), cells);
            self.agenda.forget_translations();
        }
    }

    fn export_words<'w>(&self, molecules: impl Iterator<Item = (usize, &'w [i64])>, batch: &mut Batch) {
        let (mut gathered, mut order) = (vec![(0, Vec::new()); self.memory.stores.len()], Vec::new());
        for (store, words) in molecules {
            let (rows, columns) = &mut gathered[store];
            if *rows == 0 {
                columns.resize(words.len(), Vec::new());
                order.push(store);
            }
            *rows += 1;
            columns.iter_mut().zip(words).for_each(|(column, word)| column.push(*word));
        }
        for store in order {
            let (rows, columns) = std::mem::take(&mut gathered[store]);
            self.memory.export(store, rows, columns, batch);
        }
    }

    /// The molecules whose search is over. It empties the stores.
    pub fn take_searched(&mut self) -> Batch {
        let mut batch = Batch::default();
        for number in 0..self.memory.stores.len() {
            if self.memory.stores[number].len > 0 {
                let (rows, columns) = self.memory.stores[number].take_finished();
                self.memory.export(number, rows, columns, &mut batch);
            }
        }
        self.export_words(self.agenda.crossed.iter(&self.memory.stores), &mut batch);
        batch
    }

    /// The other molecules, with `active` standing for the active one.
    pub fn unsearched(&self, active: Option<Value>) -> Batch {
        let mut batch = Batch::from_iter(active);
        self.export_words(self.agenda.iter(&self.memory.stores), &mut batch);
        for store in &self.memory.stores {
            store.unfinished.keys().for_each(|row| batch.push(&store.molecule(*row, &self.memory.heap)));
        }
        self.agenda.feeds().flat_map(Feed::waiting).for_each(|(group, rows)| batch.add_rows(group, rows));
        batch
    }

    pub fn active(&self) -> Option<Value> {
        (!self.turn.over).then(|| self.memory.active_molecule(self.turn.store))
    }

    /// How many molecules there are in the stores that `chosen` picks, leaving out those that a feed has yet to read.
    pub fn count(&self, chosen: impl Fn(&Layout) -> bool) -> usize {
        let stores = self
            .memory
            .stores
            .iter()
            .enumerate()
            .filter(|(number, store)| *number != REMINDER && chosen(&store.layout));
        stores
            .map(|(number, store)| store.len + store.queued + usize::from(!self.turn.over && self.turn.store == number))
            .sum()
    }

    pub fn unread(&self) -> usize {
        self.agenda.feeds().flat_map(Feed::waiting).map(|(_, rows)| rows.len()).sum()
    }

    /// Whether there are at least this many copies of a molecule that holds no reacting solution.
    pub fn contains(&self, molecule: &Value, copies: usize) -> bool {
        let (memory, layout) = (&self.memory, Layout::of(molecule));
        let in_words = memory.find(&layout).into_iter().flat_map(|number| {
            let store = &memory.stores[number];
            let queued = self.agenda.iter(&memory.stores).chain(self.agenda.crossed.iter(&memory.stores));
            let queued = queued.filter(move |(store, _)| *store == number).take(store.queued);
            store
                .rows()
                .map(|row| store.molecule(row, &memory.heap))
                .chain(queued.map(|(store, words)| memory.molecule(store, words)))
        });
        let unread = self.agenda.feeds().flat_map(Feed::waiting).filter(|(group, _)| group.shape == layout.shape);
        let all = self
            .active()
            .into_iter()
            .chain(in_words)
            .chain(unread.flat_map(|(group, rows)| Leaf::Rows(&group.table, rows)));
        all.filter(|found| found == molecule).take(copies).count() == copies
    }

    pub fn bytes(&self) -> usize {
        self.memory.heap.bytes()
            + 8 * self.agenda.words()
            + self.memory.stores.iter().map(|store| store.bytes()).sum::<usize>()
    }
}
