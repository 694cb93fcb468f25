//! Reads ahead the rows that the molecules on the stack will look up, and changes nothing.
//!
//! A turn follows one link at a time, so in a store that outgrows the cache it mostly waits for memory. Here the chains
//! of many turns advance side by side, and their waits overlap.

use language::ir::{Pattern, PatternKind};

use super::outline::Outline;
use super::plan::{Level, Plan, Probe};
use super::store::{KeyPart, Schema, Store, combine};
use crate::vm::Runtime;
use crate::vm::address::TOP;

/// A store of fewer bytes stays in the cache anyway.
const LARGE: usize = 1 << 19;
/// The most rows that are read for one look-up.
const MOST_ROWS: usize = 2048;

/// A look-up by some columns of the rows that the one before it found, or for the first of the active molecule.
#[derive(PartialEq)]
struct Lookup {
    columns: Vec<usize>,
    store: usize,
    chain: usize,
    /// How far along each chain it reads.
    hops: usize,
}

/// Each series of look-ups, with the store of the molecules that start it.
#[derive(Default)]
pub(super) struct Lookups(Vec<(usize, Vec<Lookup>)>);

impl Lookup {
    fn between(levels: &[Level], stores: &[Store], outline: &Outline) -> Option<Self> {
        let [before, level] = levels else { return None };
        let parts = outline.parts(before.position, &stores[before.store].layout)?;
        let column = |(part, probe): (&KeyPart, &Probe)| {
            let (KeyPart::Column(_), Probe::Variable(slot)) = (part, probe) else { return None };
            parts.iter().position(|it: &Pattern| matches!(it.kind, PatternKind::Bind(Some(own), _) if own == *slot))
        };
        let columns = level.index.key.iter().zip(&level.probes).map(column).collect::<Option<Vec<_>>>()?;
        let chain = stores[level.store].schema.chains.iter().position(|(key, _)| *key == level.index.key)?;
        let hops = if outline.consumes(level.position) { 1 } else { 12 };
        (!columns.is_empty()).then_some(Self { columns, store: level.store, chain, hops })
    }

    /// From the addresses of some molecules' fields to those of the rows that they lead to.
    fn follow(&self, runtime: &Runtime, store: &Store, from: &[i64]) -> Vec<i64> {
        let key = |fields: &i64| combine(self.columns.iter().map(|column| runtime.get(fields + 8 * *column as i64)));
        let mut links: Vec<_> = from.iter().map(|fields| store.bucket(runtime, self.chain, key(fields))).collect();
        let (mut found, offset, first) = (Vec::new(), Schema::links(self.chain), store.schema.field(0));
        for _ in 0..self.hops {
            links.iter_mut().for_each(|link| *link = runtime.memory.half(*link));
            links.retain(|row| *row != 0);
            found.extend(links.iter().map(|row| row + first));
            links.iter_mut().for_each(|row| *row += offset);
            if links.is_empty() || found.len() >= MOST_ROWS {
                break;
            }
        }
        let last = store.schema.stride() - first - 8;
        std::hint::black_box(
            found.iter().fold(0, |sum, fields| sum ^ runtime.get(fields - first) ^ runtime.get(fields + last)),
        );
        found
    }
}

impl Lookups {
    pub fn of(plans: &[Vec<Plan>], stores: &[Store], outlines: &[Option<Outline>]) -> Self {
        let mut all = Vec::new();
        for (number, plans) in plans.iter().enumerate() {
            let searches = plans.iter().filter_map(|plan| {
                let outline = outlines[plan.role.rule].as_ref()?;
                Some(plan.levels.windows(2).map_while(|levels| Lookup::between(levels, stores, outline)).collect())
            });
            // A molecule that finds no partner goes into each of its own store's chains.
            let column = |part: &KeyPart| if let KeyPart::Column(column) = part { Some(*column) } else { None };
            let insertions = stores[number].schema.chains.iter().enumerate().filter_map(|(chain, (key, _))| {
                let columns = key.iter().map(column).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
                Some(vec![Lookup { columns, store: number, chain, hops: 1 }])
            });
            for series in searches.chain(insertions).map(|series: Vec<Lookup>| (number, series)) {
                if !series.1.is_empty() && !all.contains(&series) {
                    all.push(series);
                }
            }
        }
        Self(all)
    }

    /// For the molecules of one store that lie on top of the stack, above this address.
    pub fn prefetch(&self, runtime: &Runtime, stores: &[Store], floor: i64) {
        let (top, is_large) =
            (runtime.get(TOP), |store: &Store| store.len(runtime) * store.schema.stride() as usize >= LARGE);
        for (active, series) in self.0.iter().filter(|(active, _)| stores[*active].id == runtime.layout_below(top)) {
            let Some(last) = series.iter().rposition(|lookup| is_large(&stores[lookup.store])) else { continue };
            let (id, stride) = (stores[*active].id, stores[*active].layout.bytes());
            let rows = (1..=(top - floor) / stride).map(|place| top - stride * place);
            let mut rows: Vec<_> = rows.take_while(|row| runtime.layout_below(row + stride) == id).collect();
            for lookup in series[..=last].iter().take_while(|lookup| stores[lookup.store].len(runtime) > 0) {
                rows = lookup.follow(runtime, &stores[lookup.store], &rows);
            }
        }
    }
}
