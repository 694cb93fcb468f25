//! A short way through the commonest turns: one or two unboxed participants, whose partner is found at once.
//!
//! It either does a whole step or changes nothing, and leaves every other case to the full search. Which way a turn
//! takes depends on the molecules alone.

use super::agenda::Origin;
use super::catalog::Role;
use super::fold::Merging;
use super::index::NO_ROW;
use super::lanes::InLanes;
use super::memory::{Memory, REMINDER};
use super::plan::{Access, DirectKey, Path, Plan};
use super::pot::{Bench, Pot};
use super::store::Store;
use super::{Ledger, Reaction};
use crate::eval::Context;
use crate::scalar::{Code, Register, Verdict};

const TURN_COST: u64 = 5;
/// Of a turn that reacts.
pub(super) const REACTION_WORK: u64 = 8;
/// The most rows of a store, or of a chain, that are looked at.
pub(super) const FEW_ROWS: usize = 8;

pub(super) struct Shortcut {
    /// The store of the rule.
    pub holder: usize,
    pub guard: Code,
    pub partner: Option<Partner>,
    pub lanes: Option<InLanes>,
    pub merging: Option<Merging>,
    /// At most one holds. If none does, the match is left to the full search.
    pub exchanges: Vec<Exchange>,
}

pub(super) struct Partner {
    pub store: usize,
    pub base: Register,
    pub key: Option<DirectKey>,
    pub tests: Code,
    pub consumed: bool,
}

pub(super) struct Exchange {
    /// Fails also if a product is identical to a consumed reactant.
    pub code: Code,
    /// Each product's store and fields.
    pub products: Vec<(usize, Vec<Register>)>,
    /// The registers that hold the products as their queue wants them.
    pub words: Vec<Register>,
    pub waits_in_line: bool,
    /// Whether the one product has the layout and key of both reactants, and so could take the partner's row.
    pub merges: bool,
}

impl Shortcut {
    pub fn new(plan: &Plan, holder: usize, memory: &mut Memory) -> Self {
        let partner = plan.levels.get(1).filter(|_| plan.levels.len() == 2).and_then(|level| {
            let key = match &level.access {
                Access::Direct(key) => Some(key.clone()),
                Access::Lookup(..) => return None,
                Access::Scan | Access::Range { .. } => None,
            };
            Some(Partner {
                store: level.store,
                base: level.base,
                key,
                tests: level.tests.clone(),
                consumed: level.consumed,
            })
        });
        let unboxed = plan.levels.iter().all(|level| memory.stores[level.store].boxed.is_empty());
        let simple = plan.settled
            && unboxed
            && plan.levels[0].consumed
            && plan.levels.len() == 1 + usize::from(partner.is_some());
        let paths = plan.paths.iter().filter(|_| simple);
        let exchanges = paths.map(|path| Exchange::new(path.clone(), plan, partner.as_ref(), memory)).collect();
        let mut shortcut =
            Self { holder, lanes: None, merging: None, guard: plan.levels[0].tests.clone(), partner, exchanges };
        let active = &memory.stores[plan.levels[0].store];
        (shortcut.lanes, shortcut.merging) = (InLanes::new(&shortcut, active), Merging::new(&shortcut, active));
        shortcut
    }
}

impl Exchange {
    fn new(Path { mut code, products }: Path, plan: &Plan, partner: Option<&Partner>, memory: &mut Memory) -> Self {
        let (keeps_size, mut words) = (products.len() == plan.takes, Vec::new());
        let waits_in_line = keeps_size && !plan.grows;
        for (store, fields) in &products {
            let number = [memory.registers.holding(*store as i64)];
            words.extend(if waits_in_line { [&number[..], fields] } else { [fields, &number[..]] }.concat());
        }
        for level in plan.levels.iter().filter(|level| keeps_size && level.consumed) {
            for (_, fields) in products.iter().filter(|(store, _)| *store == level.store) {
                code.require_difference(fields.iter().copied().zip(level.base..), &mut memory.registers);
            }
        }
        let active = &plan.levels[0];
        let merges = partner.zip(products.first()).is_some_and(|(partner, (store, fields))| {
            let shared = |&(column, register): &(usize, Register)| {
                register == active.base + column && [register, partner.base + column].contains(&fields[column])
            };
            partner.consumed
                && products.len() == 1
                && [active.store, partner.store] == [*store; 2]
                && partner.key.iter().flat_map(|key| &key.columns).all(shared)
        });
        Self { code, products, words, waits_in_line, merges }
    }
}

enum Found {
    Row(u32),
    Nothing,
    Unknown,
}

impl Partner {
    #[inline(always)]
    fn find(&self, store: &Store, registers: &mut [i64]) -> Found {
        let (mut rows, mut next) = match (&self.key, &store.alive[..]) {
            _ if store.len == 0 => return Found::Nothing,
            (Some(key), _) => (0, key.first(store, registers)),
            (None, [rows]) if store.len <= FEW_ROWS => (*rows, NO_ROW),
            _ => return Found::Unknown,
        };
        for _ in 0..=FEW_ROWS {
            let row = match &self.key {
                None if rows != 0 => {
                    let row = rows.trailing_zeros();
                    rows &= rows - 1;
                    row
                }
                Some(key) if next != NO_ROW => {
                    let row = next;
                    next = store.indexes[key.index].after(row);
                    if !key.fits(store, row, registers) {
                        continue;
                    }
                    row
                }
                _ => return Found::Nothing,
            };
            store.read(row, &mut registers[self.base..]);
            match self.tests.run(registers) {
                Verdict::Holds => return Found::Row(row),
                Verdict::Unsure => break,
                Verdict::Fails => {}
            }
        }
        Found::Unknown
    }

    /// Whether no other row has this one's key, and nothing but that key's index has to follow the row.
    #[inline(always)]
    fn is_alone(&self, store: &Store, row: u32, registers: &[i64]) -> bool {
        let untracked = store.indexes.len() == usize::from(self.key.is_some()) && store.orders.is_empty();
        let Some(key) = &self.key else { return untracked && store.len == 1 };
        let mut next = key.first(store, registers);
        for _ in 0..FEW_ROWS {
            if next == NO_ROW || (next != row && key.fits(store, next, registers)) {
                break;
            }
            next = store.indexes[key.index].after(next);
        }
        untracked && next == NO_ROW
    }
}

enum Tried<'r> {
    Reacted(&'r Exchange),
    Nothing,
    NeedsSearch,
}

impl Bench {
    /// `closed` says that every role of the active molecule needs a partner from its own store, by this same rule.
    #[inline(always)]
    fn try_shortcut<'r>(&mut self, role: &'r Role, origin: Origin, closed: bool, ledger: &mut Ledger) -> Tried<'r> {
        let Memory { stores, registers, untidy, .. } = &mut self.memory;
        let Some(shortcut) = &role.shortcut else {
            return if role.is_idle(stores) { Tried::Nothing } else { Tried::NeedsSearch };
        };
        let registers = &mut registers.0[..];
        match shortcut.guard.run(registers) {
            Verdict::Fails => return Tried::Nothing,
            _ if role.is_idle(stores) => return Tried::Nothing,
            Verdict::Unsure => return Tried::NeedsSearch,
            Verdict::Holds => {}
        }
        let row = match shortcut.partner.as_ref().map(|partner| partner.find(&stores[partner.store], registers)) {
            Some(Found::Nothing) => return Tried::Nothing,
            Some(Found::Unknown) => return Tried::NeedsSearch,
            Some(Found::Row(row)) => row,
            None => NO_ROW,
        };
        let Some(exchange) = shortcut.exchanges.iter().find(|exchange| exchange.code.run(registers) == Verdict::Holds)
        else {
            return Tried::NeedsSearch;
        };
        ledger.count(role.meeting.rule, 1, REACTION_WORK);
        if let Some(partner) = shortcut.partner.as_ref().filter(|partner| partner.consumed) {
            let store = &mut stores[partner.store];
            if exchange.merges && closed && origin != Origin::Crossing && partner.is_alone(store, row, registers) {
                // The product could meet nothing, so its turn would only put it here.
                store.write(row, &exchange.products[0].1, registers);
                return Tried::Reacted(exchange);
            }
            store.remove(row);
            *untidy |= store.is_sparse();
        }
        exchange.products.iter().for_each(|(store, _)| stores[*store].queued += 1);
        let queue = if exchange.waits_in_line { self.agenda.line_for(origin).end() } else { &mut self.agenda.stack };
        exchange.words.iter().for_each(|register| queue.push(registers[*register]));
        Tried::Reacted(exchange)
    }

    #[cold]
    fn describe_shortcut(&self, role: &Role, exchange: &Exchange) -> Option<Reaction> {
        let products = exchange.products.iter().map(|(store, fields)| self.memory.molecule_in(*store, fields));
        Some(self.describe(role.plan.as_ref()?, &[], products))
    }
}

impl Pot {
    /// Takes whole steps while it can and may. Returns true if the active molecule needs the full search.
    #[inline(never)]
    pub(super) fn sprint(
        &mut self,
        context: &mut Context,
        until_work: u64,
        max_reactions: u64,
        ledger: &mut Ledger,
    ) -> bool {
        let (catalog, bench) = (&self.catalog, &mut self.bench);
        let (mut store, mut origin, mut work) = (bench.turn.store, bench.turn.origin, context.work);
        let needs_search = 'turns: loop {
            let Some(roles) = catalog.by_store.get(store) else { break true };
            if roles.epoch != bench.memory.epoch || ledger.until_shuffle == 0 {
                break true;
            }
            'turn: {
                for role in roles.list.iter().map(|place| &catalog.roles[*place]) {
                    let exchange = match bench.try_shortcut(role, origin, roles.closed, ledger) {
                        Tried::Nothing => continue,
                        Tried::NeedsSearch => break 'turns true,
                        Tried::Reacted(exchange) => exchange,
                    };
                    work += REACTION_WORK - TURN_COST;
                    if let Some(log) = &mut ledger.log {
                        log.extend(bench.describe_shortcut(role, exchange));
                    }
                    break 'turn;
                }
                bench.retire(store, origin);
            }
            work += TURN_COST;
            ledger.until_shuffle -= 1;
            bench.warm_if_due(store, catalog);
            if bench.streaks.wait > 0 {
                bench.streaks.wait -= 1;
            } else if ledger.log.is_none() && !bench.is_untidy() {
                let reactions = ledger.reactions;
                let most = until_work.saturating_sub(work).div_ceil(REACTION_WORK).min(max_reactions - reactions);
                let turns = bench.streak(most.min(ledger.until_shuffle.into()) as usize, catalog, ledger, context);
                work += turns as u64 * TURN_COST + (ledger.reactions - reactions) * (REACTION_WORK - TURN_COST);
                ledger.until_shuffle -= turns as u32;
            }
            let next = if bench.is_untidy() { None } else { bench.agenda.next(&mut bench.memory) };
            let Some(next) = next else {
                (bench.turn.over, context.work) = (true, work);
                return false;
            };
            (store, origin) = next;
            if store <= REMINDER || work >= until_work || ledger.reactions >= max_reactions {
                break false;
            }
        };
        if std::mem::replace(&mut context.work, work) < work {
            bench.begin(store, origin);
        }
        needs_search
    }
}
