//! A streak in native code, for hot short cuts whose partners are the only rows of their stores.
//!
//! Those rows and the ends of the queues are copied to the native code and back, so a long search or countdown runs
//! there for thousands of turns at a time.

use super::Ledger;
use super::catalog::{Catalog, Role};
use super::memory::{Memory, REMINDER};
use super::pot::Bench;
use super::shortcut::{Exchange, REACTION_WORK, Shortcut};
use super::store::Store;
use crate::eval::Context;
use crate::native::{Circuit, Move, Outlet, Queues, Seat, Station};
use crate::scalar::{LANES, Registers};

/// The turns, about a millisecond's, that are taken one by one before they are compiled. Tests compile nearly at once.
const HOT: usize = if cfg!(test) { 20 } else { 60_000 };
const MOST_STATIONS: usize = 8;
const MOST_OUTLETS: usize = 32;
/// The most words that are copied in from the stack, and from a line.
const WINDOWS: (usize, usize) = (128, 2048);

/// What native code takes for granted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    /// A store, whether it has room for a seat, and whether its roles are closed. Its roles follow.
    Station(usize, bool, bool),
    /// A role with a short cut, by its place in the catalog.
    Role(usize),
    /// The later roles are left to the interpreter.
    Unknown,
}

#[derive(Default)]
pub(super) struct Circuits {
    /// The turns that were taken one by one since the last compilation was considered, and how often one was.
    pub heat: usize,
    attempts: u32,
    compiled: Option<Box<Compiled>>,
    facts: Vec<Fact>,
}

impl Circuits {
    #[cfg(test)]
    pub fn is_compiled(&self) -> bool {
        self.compiled.is_some()
    }
}

struct Compiled {
    circuit: Circuit,
    facts: Vec<Fact>,
    stores: Vec<usize>,
    /// For each outlet: the store of the active molecule, the role, and the exchange.
    outlets: Vec<(usize, usize, usize)>,
}

/// Whether a store's one row can come and go without changing anything else about it.
fn has_seat(store: &Store) -> bool {
    let untracked = store.indexes.is_empty() && store.orders.is_empty() && store.unfinished.is_empty();
    untracked && store.len <= 1 && (1..=LANES).contains(&store.extent)
}

fn seated_row(store: &Store) -> Option<u32> {
    (store.len == 1).then(|| store.alive[0].trailing_zeros())
}

/// The plain stores that a molecule of this one leads to.
fn neighbourhood(first: usize, catalog: &Catalog, memory: &Memory) -> Vec<usize> {
    let is_plain = |store: &Store| store.boxed.is_empty() && store.layout.rule.is_none();
    let (mut found, mut later) = (Vec::new(), vec![first]);
    while let Some(store) = later.pop().filter(|_| found.len() < MOST_STATIONS) {
        if store <= REMINDER || found.contains(&store) || !is_plain(&memory.stores[store]) {
            continue;
        }
        found.push(store);
        let roles = catalog.by_store.get(store).into_iter().flat_map(|roles| &roles.list);
        for shortcut in roles.filter_map(|place| catalog.roles[*place].shortcut.as_ref()) {
            later.extend(shortcut.partner.iter().map(|partner| partner.store));
            later.extend(shortcut.exchanges.iter().flat_map(|exchange| &exchange.products).map(|product| product.0));
        }
    }
    found
}

fn list_facts(stores: &[usize], catalog: &Catalog, memory: &Memory, facts: &mut Vec<Fact>) {
    let may_fill = |store: &u32| memory.stores[*store as usize].len > 0 || stores.contains(&(*store as usize));
    // A role that waits for its first partner wakes up when a seat is taken.
    let stays_idle = |role: &Role| {
        let awaits_partners = role.shortcut.is_none() && role.plan_at == 0;
        if awaits_partners { !role.partners.iter().all(may_fill) } else { role.is_idle(&memory.stores) }
    };
    facts.clear();
    for store in stores {
        let roles = catalog.is_current(*store, memory).then(|| &catalog.by_store[*store]);
        facts.push(Fact::Station(*store, has_seat(&memory.stores[*store]), roles.is_some_and(|roles| roles.closed)));
        let Some(roles) = roles else {
            facts.push(Fact::Unknown);
            continue;
        };
        for place in roles.list.iter().filter(|place| !stays_idle(&catalog.roles[**place])) {
            facts.push(if catalog.roles[*place].shortcut.is_some() { Fact::Role(*place) } else { Fact::Unknown });
        }
    }
}

impl Compiled {
    fn new(stores: Vec<usize>, facts: &[Fact], catalog: &Catalog, memory: &Memory, context: &Context) -> Option<Self> {
        let (mut stations, mut outlets, mut closed) = (Vec::<Station>::new(), Vec::new(), false);
        for fact in facts {
            match (*fact, stations.last_mut()) {
                (Fact::Station(number, has_seat, is_closed), _) => {
                    let Store { base, width, .. } = memory.stores[number];
                    stations.push(Station {
                        number,
                        fields: base..base + width,
                        has_seat,
                        moves: Vec::new(),
                        is_complete: true,
                    });
                    closed = is_closed;
                }
                (Fact::Role(place), Some(station)) if station.is_complete => {
                    let next = move_of(catalog.roles[place].shortcut.as_ref()?, closed, &stores, memory);
                    outlets.extend((0..next.outlets.len()).map(|exchange| (station.number, place, exchange)));
                    station.moves.push(next);
                }
                (_, station) => station?.is_complete = false,
            }
        }
        if !(1..=MOST_OUTLETS).contains(&outlets.len()) {
            return None;
        }
        let circuit = Circuit::new(&stations, &memory.registers, context.machine)?;
        Some(Self { circuit, facts: facts.to_vec(), stores, outlets })
    }
}

fn move_of<'s>(shortcut: &'s Shortcut, closed: bool, stores: &[usize], memory: &Memory) -> Move<'s> {
    let seat = shortcut.partner.as_ref().map(|partner| {
        let station = stores.iter().position(|store| *store == partner.store && has_seat(&memory.stores[*store]))?;
        Some(Seat { station, base: partner.base, tests: &partner.tests, consumed: partner.consumed })
    });
    let outlet = |exchange: &'s Exchange| Outlet {
        code: &exchange.code,
        words: &exchange.words,
        waits_in_line: exchange.waits_in_line,
        merged: (exchange.merges && closed).then(|| &exchange.products[0].1[..]),
    };
    let outlets = if matches!(seat, Some(None)) { Vec::new() } else { shortcut.exchanges.iter().map(outlet).collect() };
    Move { guard: &shortcut.guard, seat: seat.flatten(), outlets }
}

impl Bench {
    /// Takes up to `most` turns, starting with a molecule of this store, and says how many.
    pub(super) fn take_natively(
        &mut self,
        store: usize,
        most: usize,
        catalog: &Catalog,
        ledger: &mut Ledger,
        context: &mut Context,
    ) -> usize {
        let (circuits, memory) = (&mut self.streaks.circuits, &self.memory);
        let mut is_valid = false;
        if let Some(compiled) = circuits.compiled.as_ref().filter(|compiled| compiled.stores.contains(&store)) {
            list_facts(&compiled.stores, catalog, memory, &mut circuits.facts);
            is_valid = circuits.facts == compiled.facts;
        }
        if !is_valid && circuits.heat >> circuits.attempts.min(20) >= HOT {
            (circuits.heat, circuits.attempts) = (0, circuits.attempts + 1);
            let stores = neighbourhood(store, catalog, memory);
            list_facts(&stores, catalog, memory, &mut circuits.facts);
            if let Some(compiled) = Compiled::new(stores, &circuits.facts, catalog, memory, context) {
                (circuits.compiled, is_valid) = (Some(Box::new(compiled)), true);
            }
        }
        if is_valid && most > 0 && self.agenda.near.whole().is_some_and(|near| near.len() <= WINDOWS.1) {
            self.run_circuit(most, catalog, ledger, context)
        } else {
            0
        }
    }

    fn run_circuit(&mut self, most: usize, catalog: &Catalog, ledger: &mut Ledger, context: &mut Context) -> usize {
        let (Some(compiled), agenda) = (&mut self.streaks.circuits.compiled, &mut self.agenda) else { return 0 };
        let (Memory { stores, heap, registers: Registers(registers), .. }, circuit) =
            (&mut self.memory, &mut compiled.circuit);
        for (station, store) in
            compiled.stores.iter().map(|store| &stores[*store]).enumerate().filter(|(_, store)| has_seat(store))
        {
            circuit.seat(
                station,
                seated_row(store).map(|row| store.columns.iter().map(move |column| column[row as usize])),
            );
        }
        let mut floor = agenda.stack.len();
        while floor > 0 && agenda.stack.len() - floor < WINDOWS.0 {
            floor -= 1 + stores[agenda.stack[floor - 1] as usize].width;
        }
        let line = if agenda.is_feeding() { &agenda.feed.ready } else { &agenda.far };
        let outer = &line.front()[..if floor == 0 { line.front().len().min(WINDOWS.1) } else { 0 }];
        let is_whole = floor == 0 && !agenda.is_feeding() && line.whole().is_some_and(|all| all.len() == outer.len());
        let queues = Queues {
            stack: &agenda.stack[floor..],
            near: agenda.near.front(),
            outer,
            is_whole,
            near_turns: agenda.near_turns,
        };
        let Some(lap) = circuit.run(most, queues, context.host) else { return 0 };

        agenda.stack.truncate(floor);
        agenda.stack.extend(lap.stack());
        agenda.near.skip(lap.taken()[0]);
        agenda.outer_line().skip(lap.taken()[1]);
        agenda.near.end().extend(lap.added(0));
        agenda.far.end().extend(lap.added(1));
        agenda.near_turns = lap.near_turns();
        let outlets = || compiled.outlets.iter().zip(lap.reactions()).filter(|(_, reactions)| *reactions > 0);
        for (&(_, place, exchange), reactions) in outlets() {
            let role = &catalog.roles[place];
            ledger.count(role.meeting.rule, reactions as u64, REACTION_WORK);
            let exchanges = role.shortcut.iter().map(|shortcut| &shortcut.exchanges[exchange]);
            let queued = exchanges.filter(|exchange| {
                !(exchange.merges && catalog.by_store[role.meeting.stores[role.meeting.active]].closed)
            });
            queued.flat_map(|exchange| &exchange.products).for_each(|(store, _)| stores[*store].queued += reactions);
        }
        outlets().for_each(|((store, ..), reactions)| stores[*store].queued -= reactions);
        for (station, store) in compiled.stores.iter().enumerate() {
            let store = &mut stores[*store];
            store.queued -= lap.arrivals(station);
            if has_seat(store) {
                seated_row(store).into_iter().for_each(|row| store.remove(row));
                if let Some(fields) = lap.seated(station) {
                    registers[store.base..].iter_mut().zip(fields).for_each(|(register, field)| *register = field);
                    store.insert(&registers[store.base..], heap);
                }
            }
        }
        lap.turns
    }
}
