//! A short way through the commonest turns: one or two unboxed participants, whose partner is found at once.
//!
//! It either does a whole step or changes nothing, and leaves every other case to the full search. Which way a turn
//! takes depends on the molecules alone.

use super::agenda::Origin;
use super::catalog::Role;
use super::index::NO_ROW;
use super::memory::{Memory, REMINDER};
use super::plan::{Access, DirectKey, Make, Plan};
use super::pot::{Bench, Pot};
use super::store::Store;
use super::streak::InLanes;
use super::{Ledger, Reaction};
use crate::scalar::{Code, Register, Sieve, Verdict};

const TURN_COST: u64 = 5;
/// Of a turn that reacts.
pub(super) const REACTION_WORK: u64 = 8;
/// The most rows of a store, or of a chain, that are looked at.
const FEW_ROWS: usize = 8;

pub(super) struct Shortcut {
    /// The store of the rule.
    pub holder: usize,
    guard: Code,
    pub partner: Option<Partner>,
    pub lanes: Option<InLanes>,
    /// `None` if a match is left to the full search.
    exchange: Option<Exchange>,
}

pub(super) struct Partner {
    pub store: usize,
    pub base: Register,
    key: Option<DirectKey>,
    tests: Code,
    consumed: bool,
}

struct Exchange {
    /// Fails also if a product is identical to a consumed reactant.
    code: Code,
    /// Each product's store and fields.
    products: Vec<(usize, Vec<Register>)>,
    /// The registers that hold the products as their queue wants them.
    words: Vec<Register>,
    waits_in_line: bool,
    /// Whether the one product has the layout and key of both reactants, and so could take the partner's row.
    merges: bool,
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
        let exchange = simple.then(|| Exchange::new(plan, partner.as_ref(), memory)).flatten();
        let (guard, active) = (plan.levels[0].tests.clone(), &plan.levels[0]);
        let in_lanes = |exchange: &Exchange| {
            let (mut tests, row) = (guard.clone(), active.base..active.base + memory.stores[active.store].width);
            partner.iter().for_each(|partner| tests.append(&partner.tests));
            let steady = partner.as_ref().is_none_or(|partner| !partner.consumed && partner.key.is_none());
            let products = Sieve::exact(&exchange.code, row.clone(), &exchange.words)?;
            (steady && (exchange.waits_in_line || exchange.products.is_empty()))
                .then_some(InLanes { matches: Sieve::exact(&tests, row, &[])?, products })
        };
        Self { holder, lanes: exchange.as_ref().and_then(in_lanes), guard, partner, exchange }
    }

    pub fn product_stores(&self) -> impl Iterator<Item = usize> {
        self.exchange.iter().flat_map(|exchange| &exchange.products).map(|(store, _)| *store)
    }
}

impl Exchange {
    fn new(plan: &Plan, partner: Option<&Partner>, memory: &mut Memory) -> Option<Self> {
        let (mut code, mut products) = (Code::default(), Vec::new());
        for make in plan.makes.as_ref()? {
            match make {
                Make::Let(more) => code.append(more),
                Make::Row { code: more, store, fields } => {
                    code.append(more);
                    products.push((*store, fields.clone()));
                }
                Make::If { .. } | Make::Range { .. } => return None,
            }
        }
        let (waits_in_line, mut words) = (products.len() == plan.takes, Vec::new());
        for (store, fields) in &products {
            let number = [memory.registers.holding(*store as i64)];
            words.extend(if waits_in_line { [&number[..], fields] } else { [fields, &number[..]] }.concat());
        }
        for level in plan.levels.iter().filter(|level| waits_in_line && level.consumed) {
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
        Some(Self { code, products, words, waits_in_line, merges })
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

#[derive(PartialEq, Eq)]
enum Tried {
    Reacted,
    Nothing,
    NeedsSearch,
}

impl Bench {
    /// `closed` says that every role of the active molecule needs a partner from its own store, by this same rule.
    #[inline(always)]
    fn try_shortcut(&mut self, role: &Role, origin: Origin, closed: bool, ledger: &mut Ledger) -> Tried {
        let Memory { stores, registers, untidy, .. } = &mut self.memory;
        let Some(shortcut) = &role.shortcut else {
            return if role.is_idle(stores) { Tried::Nothing } else { Tried::NeedsSearch };
        };
        let registers = &mut registers.0[..];
        match shortcut.guard.run(registers) {
            Verdict::Fails => return Tried::Nothing,
            _ if stores[shortcut.holder].len == 0 && !role.is_the_rules_own() => return Tried::Nothing,
            Verdict::Unsure => return Tried::NeedsSearch,
            Verdict::Holds => {}
        }
        let row = match shortcut.partner.as_ref().map(|partner| partner.find(&stores[partner.store], registers)) {
            Some(Found::Nothing) => return Tried::Nothing,
            Some(Found::Unknown) => return Tried::NeedsSearch,
            Some(Found::Row(row)) => row,
            None => NO_ROW,
        };
        let Some(exchange) = &shortcut.exchange else { return Tried::NeedsSearch };
        if exchange.code.run(registers) != Verdict::Holds {
            return Tried::NeedsSearch;
        }
        ledger.count(role.meeting.rule, 1, REACTION_WORK);
        if let Some(partner) = shortcut.partner.as_ref().filter(|partner| partner.consumed) {
            let store = &mut stores[partner.store];
            if exchange.merges && closed && origin != Origin::Crossing && partner.is_alone(store, row, registers) {
                // The product could meet nothing, so its turn would only put it here.
                let fields = exchange.products[0].1.iter().map(|field| registers[*field]);
                store.columns.iter_mut().zip(fields).for_each(|(column, field)| column[row as usize] = field);
                return Tried::Reacted;
            }
            store.remove(row);
            *untidy |= store.is_sparse();
        }
        exchange.products.iter().for_each(|(store, _)| stores[*store].queued += 1);
        let queue =
            if exchange.waits_in_line { &mut self.agenda.line_for(origin).words } else { &mut self.agenda.stack };
        exchange.words.iter().for_each(|register| queue.push(registers[*register]));
        Tried::Reacted
    }

    #[cold]
    fn describe_shortcut(&self, role: &Role) -> Option<Reaction> {
        let (plan, exchange) = (role.plan.as_ref()?, role.shortcut.as_ref()?.exchange.as_ref()?);
        let Memory { stores, registers, heap, .. } = &self.memory;
        let product = |(store, fields): &(usize, Vec<Register>)| {
            stores[*store].layout.assemble(|at| registers.0[fields[at]], heap)
        };
        Some(self.describe(plan, &[], exchange.products.iter().map(product)))
    }
}

impl Pot {
    /// Takes whole steps while it can and may. Returns true if the active molecule needs the full search.
    #[inline(never)]
    pub(super) fn sprint(&mut self, work: &mut u64, until_work: u64, max_reactions: u64, ledger: &mut Ledger) -> bool {
        let (catalog, bench) = (&self.catalog, &mut self.bench);
        let (mut store, mut origin, start) = (bench.turn.store, bench.turn.origin, *work);
        let needs_search = 'turns: loop {
            let Some(roles) = catalog.by_store.get(store) else { break true };
            if roles.epoch != bench.memory.epoch || ledger.until_shuffle == 0 {
                break true;
            }
            'turn: {
                for role in roles.list.iter().map(|place| &catalog.roles[*place]) {
                    match bench.try_shortcut(role, origin, roles.closed, ledger) {
                        Tried::Nothing => continue,
                        Tried::NeedsSearch => break 'turns true,
                        Tried::Reacted => *work += REACTION_WORK - TURN_COST,
                    }
                    if let Some(log) = &mut ledger.log {
                        log.extend(bench.describe_shortcut(role));
                    }
                    break 'turn;
                }
                bench.retire(store, origin);
            }
            *work += TURN_COST;
            ledger.until_shuffle -= 1;
            bench.warm_if_due(store, catalog);
            if bench.streaks.wait > 0 {
                bench.streaks.wait -= 1;
            } else if origin == Origin::Far && bench.cursors.vectors && ledger.log.is_none() && !bench.is_untidy() {
                let most =
                    until_work.saturating_sub(*work).div_ceil(REACTION_WORK).min(max_reactions - ledger.reactions);
                let taken = bench.streak(store, most.min(ledger.until_shuffle.into()), catalog, ledger);
                *work += taken * REACTION_WORK;
                ledger.until_shuffle -= taken as u32;
            }
            let next = if bench.is_untidy() { None } else { bench.agenda.next(&mut bench.memory) };
            let Some(next) = next else {
                bench.turn.over = true;
                return false;
            };
            (store, origin) = next;
            if store <= REMINDER || *work >= until_work || ledger.reactions >= max_reactions {
                break false;
            }
        };
        if *work > start {
            bench.begin(store, origin);
        }
        needs_search
    }
}
