//! The state of one solution while it reacts: its stores, its agenda, and the code of its turns.
//!
//! It keeps its stores and its code when it is emptied, so that many small solutions with the same rules can use it.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use language::value::Value;

use super::agenda::Agenda;
use super::outline::Outline;
use super::plan::{Plan, Planner, Role};
use super::prefetch::Lookups;
use super::record::Record;
use super::search::ROW_PRICE;
use super::store::{Index, SEARCHED, STALE, Store};
use super::turn::{CURSORS, PASSED, START, Turns};
use crate::batch::Batch;
use crate::compile::Library;
use crate::fault::Outcome;
use crate::ir::FunctionId;
use crate::vm::address::{BASE, TOP};
use crate::vm::object::SOLUTION;
use crate::vm::{Context, Head, LayoutId, NESTED, Runtime};

/// A scan gets a range index once it has wasted this much, in a store with this many rows.
const RANGED_FROM: (i64, usize) = (20_000, 1024);
/// Its waste must also have come to what building the index will cost, unless most molecules are yet to come.
const WASTE_TO_INDEX_A_ROW: i64 = 64;
/// A store with this many rows outgrows the cache, and each row of a key's chain then costs about so many times as much.
const UNCACHED: (usize, i64) = (1 << 15, 16);
/// The work that the stack may take without getting lower. It grows each time that it runs out.
const PATIENCE: u64 = 100_000;
/// How many molecules are then put in their stores.
const GATHERED: usize = 32;

/// From this much work on, code is written for the molecules that are yet to come too, so that it is compiled only once.
const FORESIGHT_FROM: u64 = 10_000;
const FORESIGHT_ROUNDS: usize = 4;

/// What the code of a role depends on: the participants in their order, each with its index.
type Signature = (Role, Vec<(usize, Index)>);

pub(super) struct Solution {
    pub depth: usize,
    /// How many values lie around its molecules.
    pub nesting: u32,
    /// Where its part of the stack starts, from the stack's base.
    pub floor: i64,
    /// The address of the words that its code shares with the host.
    pub shared: i64,
    pub stores: Vec<Store>,
    by_layout: HashMap<LayoutId, usize>,
    pub agenda: Agenda,
    /// For each store, its roles and the function that takes its turns.
    pub roles: Vec<Vec<Signature>>,
    pub functions: Vec<FunctionId>,
    /// The layouts that the latest code is known to make.
    products: Vec<LayoutId>,
    lookups: Rc<Lookups>,
    /// Whether a store has come into being or into use since the code was written.
    is_outdated: bool,
    has_foresight: bool,
    /// Whether a new rule's scans follow a chain too. Keeping one up costs each row a cache miss, and most rules scan once.
    chains_for_rules: bool,
    /// The work count from which joins are ordered anew.
    plan_at: u64,
    waste: HashMap<(Role, usize), i64>,
    ranged: HashSet<(Role, usize)>,
    /// The work count and the height of the stack when it last made progress.
    progress: (u64, i64),
    patience: u64,
    stalls: u32,
}

impl Solution {
    pub fn new(context: &mut Context, depth: usize, most_levels: usize) -> Outcome<Self> {
        let (stores, by_layout, roles, functions, waste, ranged) = Default::default();
        Ok(Self {
            depth,
            nesting: 0,
            floor: 0,
            shared: context.allocate_static(CURSORS as usize / 8 + most_levels)?,
            stores,
            by_layout,
            agenda: Agenda::new(context),
            roles,
            functions,
            products: Vec::new(),
            lookups: Rc::default(),
            is_outdated: false,
            has_foresight: false,
            chains_for_rules: false,
            plan_at: u64::MAX,
            waste,
            ranged,
            progress: (0, 0),
            patience: PATIENCE,
            stalls: 0,
        })
    }

    /// The number of a layout's store, which is made if need be.
    pub fn store_for(&mut self, context: &mut Context, id: LayoutId) -> Outcome<usize> {
        if !self.by_layout.contains_key(&id) {
            self.stores.push(Store::new(context, id)?);
            self.by_layout.insert(id, self.stores.len() - 1);
            self.is_outdated = true;
        }
        Ok(self.by_layout[&id])
    }

    /// Moves the molecule on top of the stack into its store. After a fault it is still on the stack.
    pub fn settle_top(&mut self, context: &mut Context, state: i64) -> Outcome<()> {
        let top = context.get(TOP);
        let id = context.layout_below(top);
        let number = self.store_for(context, id)?;
        let store = &mut self.stores[number];
        let (fields, was_used) = (store.words(context, top - store.layout.bytes()), store.is_used);
        if store.is_full(context) {
            store.grow(context, self.agenda.forecast(&store.layout.shape, store.len(context)))?;
        }
        let row = store.insert(context, &fields, state)?;
        let below = context.get(TOP) - store.layout.bytes();
        context.set(TOP, below);
        self.is_outdated |= !was_used;
        if state == STALE {
            self.agenda.stale.borrow_mut().push((i64::MIN, number as u32, row));
        }
        Ok(())
    }

    pub fn refill(&mut self, context: &mut Context) -> Outcome<bool> {
        let is_filled = self.agenda.refill(context, &self.stores)?;
        self.progress = (context.work(), context.get(TOP) - context.get(BASE));
        self.stalls = 0;
        let floor = context.get(BASE) + self.floor;
        self.lookups.prefetch(context, floor);
        Ok(is_filled)
    }

    /// Looks at how the searches are doing. Says whether it has emptied a stack that kept other molecules waiting.
    pub fn review(&mut self, context: &mut Context, library: &Library) -> Outcome<bool> {
        for (key, counter) in &self.waste {
            let (waste, rows) = (context.get(*counter), self.stores[key.0.stores[key.1]].len(context));
            let is_keyed = |(position, index): &(usize, Index)| *position == key.1 && !index.key.is_empty();
            let is_scattered =
                self.roles.iter().flatten().any(|(role, levels)| *role == key.0 && levels.iter().any(is_keyed));
            context.set(*counter + ROW_PRICE, if is_scattered && rows >= UNCACHED.0 { UNCACHED.1 } else { 1 });
            let is_early = self.agenda.len(context) >= rows;
            let price = RANGED_FROM.0.max(if is_early { 0 } else { WASTE_TO_INDEX_A_ROW * rows as i64 });
            if waste > price && rows >= RANGED_FROM.1 {
                self.plan_at = if self.ranged.insert(key.clone()) { 0 } else { self.plan_at };
            }
            context.set(*counter, waste.clamp(-RANGED_FROM.0, price));
        }
        let extents: usize = self.stores.iter().map(|store| store.extent(context).size_hint().0).sum();
        if !self.chains_for_rules && context.get(self.shared + PASSED) > RANGED_FROM.0 + 4 * extents as i64 {
            (self.chains_for_rules, self.is_outdated, self.roles) = (true, true, Vec::new());
        }
        let (work, height) = (context.work(), context.get(TOP) - context.get(BASE));
        if work - self.progress.0 < self.patience {
            return Ok(false);
        }
        // One reaction with very many products may raise the stack once.
        self.stalls =
            if std::mem::replace(&mut self.progress, (work, height)).1 > height { 0 } else { self.stalls + 1 };
        if self.stalls < 2 {
            return Ok(false);
        }
        self.patience += PATIENCE + self.patience / 8;
        context.set(self.shared + START, 0);
        // Molecules that always react on their own never reach a store, and so would never meet each other.
        let rules = &library.environment.program().rules;
        let present = self
            .stores
            .iter()
            .filter_map(|store| if let Head::Rule(rule) = store.layout.head { Some(rule) } else { None });
        let social: Vec<_> =
            present.map(|rule| &rules[rule].reactants.patterns).filter(|all| all.len() > 1).flatten().collect();
        for _ in 0..GATHERED {
            let (top, floor) = (context.get(TOP), context.get(BASE) + self.floor);
            let id = context.layout_below(top);
            if top == floor || id == NESTED || !social.iter().any(|pattern| context.layout(id).admits(pattern)) {
                break;
            }
            self.settle_top(context, STALE)?;
        }
        let floor = context.get(BASE) + self.floor;
        context.spill(floor, self.agenda.queue);
        Ok(true)
    }

    /// Plans every role and writes the code, if the stores have changed or the plans are due for another look.
    pub fn prepare(
        &mut self,
        context: &mut Context,
        library: &mut Library,
        record: &Rc<Record>,
        is_review: bool,
    ) -> Outcome<()> {
        let gains_foresight = !self.has_foresight && context.work() >= FORESIGHT_FROM;
        if !(self.is_outdated || is_review && (gains_foresight || context.work() >= self.plan_at)) {
            return Ok(());
        }
        self.has_foresight |= gains_foresight;
        for round in 0..if self.has_foresight { FORESIGHT_ROUNDS } else { 1 } {
            if self.has_foresight && !self.foresee(context)? && round > 0 {
                break;
            }
            self.plan(context, library, record)?;
        }
        Ok(())
    }

    /// Takes the stores into use that the waiting batches and the products will need.
    fn foresee(&mut self, context: &mut Context) -> Outcome<bool> {
        let waiting = self.agenda.unread().filter(|(group, _)| !group.holds_rules());
        let mut layouts = waiting.map(|(group, _)| context.layout_of(&group.shape)).collect::<Outcome<Vec<_>>>()?;
        layouts.append(&mut self.products);
        // A store that has seen molecules and kept none, as in a depth-first search, is left alone.
        for id in layouts {
            if !self.by_layout.contains_key(&id) {
                let number = self.store_for(context, id)?;
                self.stores[number].is_used = true;
            }
        }
        Ok(self.is_outdated)
    }

    fn plan(&mut self, context: &mut Context, library: &mut Library, record: &Rc<Record>) -> Outcome<()> {
        let environment = library.environment.clone();
        let (program, facts) = (environment.program(), environment.facts());
        let mut outlines: Vec<_> = program.rules.iter().map(|_| None).collect();
        for store in &self.stores {
            if let Head::Rule(rule) = store.layout.head {
                outlines[rule].get_or_insert_with(|| Outline::of(&program.rules[rule]));
            }
        }
        let planner = Planner {
            program,
            facts,
            runtime: context,
            stores: &self.stores,
            outlines: &outlines,
            ranged: &self.ranged,
        };
        let plan_all = |store| planner.roles(store).into_iter().map(|role| planner.plan(role)).collect();
        let mut plans: Vec<Vec<Plan>> = (0..self.stores.len()).map(plan_all).collect();
        share_range_indexes(&mut plans);
        let has_choices = plans.iter().flatten().any(|plan| plan.levels.len() > 2);
        self.plan_at = if has_choices { 2 * context.work() + PATIENCE } else { u64::MAX };
        let signature =
            |plan: &Plan| (plan.role.clone(), plan.levels.iter().map(|it| (it.position, it.index.clone())).collect());
        let roles: Vec<Vec<Signature>> = plans.iter().map(|plans| plans.iter().map(signature).collect()).collect();
        // A rule seldom has a second turn, so a better order for that is not worth compiling.
        let is_same = |((new, old), store): ((&Vec<Signature>, &Vec<Signature>), &Store)| {
            new == old || !self.is_outdated && matches!(store.layout.head, Head::Rule(_)) && store.len(context) > 0
        };
        if roles.len() == self.roles.len() && roles.iter().zip(&self.roles).zip(&self.stores).all(is_same) {
            self.is_outdated = false;
            return Ok(());
        }
        context.set(self.shared + START, 0);
        let mut indexes = vec![Vec::new(); self.stores.len()];
        for (plan, level) in
            plans.iter().flatten().flat_map(|plan| plan.levels[1..].iter().map(move |level| (plan, level)))
        {
            let known = &mut indexes[level.store];
            let is_new_rule = plan.role.active + 1 == plan.role.stores.len() && !self.chains_for_rules;
            let needs_none = is_new_rule && level.index.key.is_empty() && level.index.ranges.is_empty();
            known.extend((!needs_none && !known.contains(&level.index)).then(|| level.index.clone()));
            if !level.constraints.is_empty() && !self.waste.contains_key(&(plan.role.clone(), level.position)) {
                let counter = context.allocate_static(2)?;
                context.set(counter + ROW_PRICE, 1);
                self.waste.insert((plan.role.clone(), level.position), counter);
            }
        }
        for (store, indexes) in self.stores.iter_mut().zip(indexes) {
            if indexes.len() != store.schema.indexes.len()
                || indexes.iter().any(|index| !store.schema.indexes.contains(index))
            {
                let mut schema = store.schema_for(context, indexes)?;
                if !schema.derived.is_empty() {
                    schema.derive =
                        Some(library.compile(context, |code| store.write_derive(code, &schema, &outlines))?);
                }
                store.rebuild(context, Some(schema), None)?;
            }
        }
        let levels = || plans.iter().flatten().flat_map(|plan| &plan.levels);
        let order = |(number, store): (usize, &Store)| {
            store.feeding_order(|index| levels().any(|it| it.store == number && it.index == *index && it.is_closed()))
        };
        self.agenda.orders = self.stores.iter().enumerate().filter_map(order).collect();
        self.lookups = Rc::new(Lookups::of(&plans, &self.stores, &outlines));
        (self.functions, self.products) = self.write(context, library, record, &outlines, &plans)?;
        (self.roles, self.is_outdated) = (roles, false);
        Ok(())
    }

    /// One function takes the turns of all plain data. Rules and solutions come seldom, so each kind has its own.
    fn write<'p>(
        &self,
        context: &mut Context,
        library: &mut Library,
        record: &Rc<Record>,
        outlines: &[Option<Outline<'p>>],
        plans: &[Vec<Plan<'p>>],
    ) -> Outcome<(Vec<FunctionId>, Vec<LayoutId>)> {
        let is_tested =
            |store: &Store, column| outlines.iter().flatten().any(|outline| outline.tests(&store.layout, column));
        let tested = self
            .stores
            .iter()
            .map(|store| (0..store.layout.width()).map(|at| is_tested(store, at)).collect())
            .collect();
        let (stores, stale, waste) = (&self.stores[..], &self.agenda.stale, &self.waste);
        let turns = Turns {
            stores,
            outlines,
            tested,
            shared: self.shared,
            depth: self.depth,
            record,
            stale,
            queue: self.agenda.queue,
            lookups: &self.lookups,
            waste,
        };
        let is_data = |(number, _): &(usize, &[Plan])| {
            !matches!(stores[*number].layout.head, Head::Rule(_)) && !stores[*number].layout.tags.contains(&SOLUTION)
        };
        let all = || plans.iter().map(Vec::as_slice).enumerate();
        library.compile(context, |code| {
            let common = turns.write(code, &all().filter(is_data).collect::<Vec<_>>());
            let functions =
                all().map(|store| if is_data(&store) { common } else { turns.write(code, &[store]) }).collect();
            (functions, std::mem::take(&mut code.products))
        })
    }

    /// Adds the rows in this state to a batch.
    pub fn export(&self, runtime: &mut Runtime, state: i64, batch: &mut Batch) {
        for store in self.stores.iter() {
            if store.len(runtime) > 0 {
                runtime.export_rows(store.id, &store.rows(runtime, state), batch);
            }
        }
    }

    pub fn clear(&mut self, runtime: &mut Runtime) {
        self.stores.iter_mut().for_each(|store| store.clear(runtime));
        self.agenda.stale.take();
        runtime.set(self.shared + PASSED, 0);
        self.patience = PATIENCE;
    }

    pub fn stored(&self, runtime: &Runtime) -> usize {
        self.stores.iter().map(|store| store.len(runtime)).sum()
    }

    /// Whether there are at least this many copies of a molecule, given the end of the solution's part of the stack.
    pub fn contains(&self, runtime: &mut Runtime, end: i64, molecule: &Value, copies: usize) -> bool {
        let (shape, mut found) = (crate::shape::Shape::of(molecule), 0);
        let is_alike = |runtime: &Runtime, id: LayoutId| match (molecule, runtime.layout(id).head) {
            (Value::Rule(rule), head) => head == Head::Rule(rule.definition()),
            (_, head) => id != NESTED && !matches!(head, Head::Rule(_)) && runtime.layout(id).shape == shape,
        };
        for store in self.stores.iter().filter(|store| is_alike(runtime, store.id)).collect::<Vec<_>>() {
            let rows = [SEARCHED, STALE].map(|state| store.rows(runtime, state)).concat();
            found += rows
                .into_iter()
                .filter(|row| runtime.molecule_at(store.id, (*row).into()) == *molecule)
                .take(copies)
                .count();
        }
        if found < copies {
            let stacked =
                runtime.rows_between(runtime.get(BASE) + self.floor, end).filter(|(id, _)| is_alike(runtime, *id));
            let stacked =
                stacked.map(|(id, row)| (id, runtime.memory.words(row, runtime.layout(id).width()).collect()));
            let waiting: Vec<_> =
                stacked.chain(self.agenda.queue(runtime).filter(|(id, _)| is_alike(runtime, *id))).collect();
            let unread = self.agenda.unread().filter(|(group, _)| group.shape == shape);
            let unread = unread.flat_map(|(group, rows)| language::value::Leaf::Rows(&group.table, rows));
            let all = waiting.iter().map(|(id, words)| runtime.molecule(*id, words)).chain(unread);
            found += all.filter(|other| other == molecule).take(copies - found).count();
        }
        found >= copies
    }
}

/// An index on two ranges also serves a search by one of them.
fn share_range_indexes(plans: &mut [Vec<Plan>]) {
    let levels = plans.iter().flatten().flat_map(|plan| &plan.levels);
    let wide: Vec<_> =
        levels.filter(|level| level.index.ranges.len() == 2).map(|level| (level.store, level.index.clone())).collect();
    for level in plans.iter_mut().flatten().flat_map(|plan| &mut plan.levels) {
        let covers = |(store, index): &&(usize, Index)| {
            *store == level.store
                && index.key == level.index.key
                && matches!(level.index.ranges[..], [one] if index.ranges.contains(&one))
        };
        if let Some((_, index)) = wide.iter().find(covers) {
            level.index = index.clone();
        }
    }
}
