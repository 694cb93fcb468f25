//! Reads ahead the rows that the molecules on the stack will look up, and changes nothing.
//!
//! A turn follows one link at a time, so in a store that outgrows the cache it mostly waits for memory. Here the chains
//! of many turns advance side by side, and their waits overlap.

use std::cell::RefCell;
use std::hint::black_box;

use language::ir::{Pattern, PatternKind};

use super::outline::Outline;
use super::plan::{Level, Plan, Probe};
use super::store::{Chain, KeyPart, LEN, Store, combine};
use crate::vm::address::TOP;
use crate::vm::object::{CELL, DATA, FLAT_LENGTH, LIST};
use crate::vm::{LayoutId, Runtime};

/// A store of fewer bytes stays in the cache anyway. Reading ahead for only a few molecules saves less.
const LARGE: i64 = 1 << 19;
const LARGE_FOR_FEW: (i64, i64) = (3 << 19, 32);
/// The most molecules that are read ahead for at once, and the most rows that are read for one look-up.
const MOST_MOLECULES: i64 = 1024;
const MOST_ROWS: usize = 2048;

/// A look-up by some columns of the rows that the one before it found, or for the first of the active molecule.
#[derive(PartialEq)]
struct Lookup {
    columns: Vec<usize>,
    chain: Chain,
    /// How far along each chain it reads.
    hops: usize,
    /// The offsets in a row of its first field and of its end, and among its fields those of lists.
    first: i64,
    stride: i64,
    lists: Vec<i64>,
}

#[derive(Default)]
pub(super) struct Lookups {
    /// Each series of look-ups, with the layout of the molecules that start it.
    series: Vec<(LayoutId, Vec<Lookup>)>,
    /// The addresses of the rows in hand, and of the links that lead on.
    workspace: RefCell<[Vec<i64>; 2]>,
}

impl Lookup {
    fn new(store: &Store, chain: usize, columns: Vec<usize>, hops: usize) -> Option<Self> {
        let lists =
            store.layout.tags.iter().zip((0..).step_by(8)).filter(|(tag, _)| **tag == LIST).map(|it| it.1).collect();
        let (first, stride) = (store.schema.field(0), store.schema.stride());
        (!columns.is_empty()).then(|| Self { columns, chain: store.chain(chain), hops, first, stride, lists })
    }

    fn between(levels: &[Level], stores: &[Store], outline: &Outline) -> Option<Self> {
        let [before, level] = levels else { return None };
        let parts = outline.parts(before.position, &stores[before.store].layout)?;
        let column = |(part, probe): (&KeyPart, &Probe)| {
            let (KeyPart::Column(_), Probe::Variable(slot)) = (part, probe) else { return None };
            parts.iter().position(|it: &Pattern| matches!(it.kind, PatternKind::Bind(Some(own), _) if own == *slot))
        };
        let columns = level.index.key.iter().zip(&level.probes).map(column).collect::<Option<Vec<_>>>()?;
        let chain = stores[level.store].schema.chains.iter().position(|(key, _)| *key == level.index.key)?;
        Self::new(&stores[level.store], chain, columns, if outline.consumes(level.position) { 1 } else { 12 })
    }

    fn bytes(&self, runtime: &Runtime) -> i64 {
        runtime.get(self.chain.header + LEN) * (self.stride + 128 * self.lists.len() as i64)
    }

    /// From the addresses of some molecules' fields to those of the rows that they lead to.
    fn follow(&self, runtime: &Runtime, rows: &mut Vec<i64>, links: &mut Vec<i64>) {
        let key = |fields: i64| combine(self.columns.iter().map(|column| runtime.get(fields + 8 * *column as i64)));
        links.clear();
        links.extend(rows.drain(..).map(|fields| self.chain.bucket(runtime, key(fields))));
        for _ in 0..self.hops {
            // No branch depends on what is read, since one that is mispredicted would wait for the memory.
            let mut kept = 0;
            links.iter_mut().for_each(|link| *link = runtime.memory.half(*link));
            for place in 0..links.len() {
                links[kept] = links[place];
                kept += usize::from(links[kept] != 0);
            }
            links.truncate(kept);
            rows.extend(links.iter().map(|row| row + self.first));
            links.iter_mut().for_each(|row| *row += self.chain.links);
            if links.is_empty() || rows.len() >= MOST_ROWS {
                break;
            }
        }
        let last = self.stride - self.first - 8;
        black_box(
            rows.iter().fold(0, |sum, fields| sum ^ runtime.get(fields - self.first) ^ runtime.get(fields + last)),
        );
        for offset in &self.lists {
            links.clear();
            links.extend(rows.iter().map(|fields| runtime.get(fields + offset)));
            let ends =
                |list: i64| [0, runtime.memory.half(list + FLAT_LENGTH)].map(|at| runtime.get(list + DATA) + CELL * at);
            black_box(links.iter().flat_map(|list| ends(*list)).fold(0, |sum, cell| sum ^ runtime.get(cell)));
        }
    }
}

impl Lookups {
    pub fn of(plans: &[Vec<Plan>], stores: &[Store], outlines: &[Option<Outline>]) -> Self {
        let mut all: Vec<(_, Vec<Lookup>)> = Vec::new();
        for (store, plans) in stores.iter().zip(plans) {
            let searches = plans.iter().filter_map(|plan| {
                let outline = outlines[plan.role.rule].as_ref()?;
                Some(plan.levels.windows(2).map_while(|levels| Lookup::between(levels, stores, outline)).collect())
            });
            // A molecule that finds no partner goes into each of its own store's chains.
            let column = |part: &KeyPart| if let KeyPart::Column(column) = part { Some(*column) } else { None };
            let insertions = store.schema.chains.iter().enumerate().filter_map(|(chain, (key, _))| {
                Some(vec![Lookup::new(store, chain, key.iter().map(column).collect::<Option<_>>()?, 1)?])
            });
            for series in searches.chain(insertions).map(|series: Vec<Lookup>| (store.id, series)) {
                if !series.1.is_empty() && !all.contains(&series) {
                    all.push(series);
                }
            }
        }
        Self { series: all, workspace: RefCell::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// For the molecules of one layout that lie on top of the stack, above this address.
    pub fn prefetch(&self, runtime: &Runtime, floor: i64) {
        let (top, [rows, links]) = (runtime.get(TOP), &mut *self.workspace.borrow_mut());
        for (id, series) in self.series.iter().filter(|(id, _)| *id == runtime.layout_below(top)) {
            let stride = runtime.layout(*id).bytes();
            let large = if top - floor < LARGE_FOR_FEW.1 * stride { LARGE_FOR_FEW.0 } else { LARGE };
            let Some(last) = series.iter().rposition(|lookup| lookup.bytes(runtime) >= large) else { continue };
            let stacked = (1..1 + MOST_MOLECULES.min((top - floor) / stride)).map(|place| top - stride * place);
            rows.clear();
            rows.extend(stacked.take_while(|row| runtime.layout_below(row + stride) == *id));
            for lookup in series[..=last].iter().take_while(|lookup| lookup.bytes(runtime) > 0) {
                lookup.follow(runtime, rows, links);
            }
        }
    }
}
