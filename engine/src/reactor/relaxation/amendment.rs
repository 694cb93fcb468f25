//! A role whose products can be written over the reactants that it takes.

use language::value::Value;
use smallvec::SmallVec;

use super::super::catalog::Catalog;
use super::super::memory::Memory;
use super::super::plan::{Access, Level, Path, Plan};
use super::wave::Probe;
use crate::scalar::{Code, Op, Register, Verdict};

/// The product that takes a consumed reactant's place.
struct Edit {
    level: usize,
    fields: Vec<Register>,
    /// The columns in which the two may differ.
    columns: Vec<usize>,
}

pub(in super::super) struct Amendment {
    /// The role's place in the catalog.
    role: usize,
    code: Code,
    edits: Vec<Edit>,
    pub(super) probes: Vec<Probe>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Amended {
    Something,
    /// The products are the reactants.
    Nothing,
    NoMatch,
    /// An operation failed.
    Unsure,
}

impl Amendment {
    /// Whether a plan joins unboxed rows by their columns, and makes as many molecules as it takes.
    pub fn may_suit(plan: &Plan, memory: &Memory) -> bool {
        let is_plain =
            |store: usize| memory.stores[store].boxed.is_empty() && memory.stores[store].layout.rule.is_none();
        plan.settled
            && plan.levels.len() > 1
            && plan.levels.iter().all(|level| is_plain(level.store))
            && plan.levels[1..].iter().all(|level| matches!(level.access, Access::Direct(_)))
            && matches!(&plan.paths[..], [only] if only.products.len() == plan.takes && plan.takes > 0)
    }

    pub(super) fn new(role: usize, plan: &Plan, memory: &Memory) -> Option<Self> {
        let Path { code, mut products } = plan.paths.first().filter(|_| Self::may_suit(plan, memory))?.clone();
        let mut edits = Vec::new();
        for (depth, level) in plan.levels.iter().enumerate().filter(|(_, level)| level.consumed) {
            let key = level.direct_key();
            let is_same =
                |column: usize, field: Register| field == level.base + column || key.contains(&(column, field));
            let differing =
                |fields: &[Register]| Vec::from_iter((0..fields.len()).filter(|at| !is_same(*at, fields[*at])));
            let alike = (0..products.len()).filter(|at| products[*at].0 == level.store);
            let distance = |at: &usize| {
                let columns = differing(&products[*at].1);
                (columns.iter().any(|column| memory.stores[level.store].is_keyed_on(*column)), columns.len())
            };
            let (_, fields) = products.remove(alike.min_by_key(distance)?);
            edits.push(Edit { level: depth, columns: differing(&fields), fields });
        }
        let probes = (0..plan.levels.len()).map(|depth| Probe::new(plan, depth, memory)).collect();
        Some(Self { role, code, edits, probes })
    }

    #[inline(always)]
    pub(super) fn plan<'c>(&self, catalog: &'c Catalog) -> &'c Plan {
        catalog.roles[self.role].plan.as_ref().expect("no plan is made anew during a relaxation")
    }

    /// Whether no index has to follow a row that it changes.
    pub(super) fn keeps_keys(&self, catalog: &Catalog, memory: &Memory) -> bool {
        self.edits.iter().all(|edit| {
            let store = &memory.stores[self.plan(catalog).levels[edit.level].store];
            !edit.columns.iter().any(|column| store.is_keyed_on(*column))
        })
    }

    /// Whether this is the role of the one row that the rule changes, in a field that is only compared with a bound,
    /// and another row of the match is of the same store. A change that spoils one such match makes no other.
    pub(super) fn only_meets_bounds(&self, catalog: &Catalog) -> bool {
        let (plan, [Edit { level: 0, columns, .. }]) = (self.plan(catalog), &self.edits[..]) else { return false };
        let ([column], [active, others @ ..]) = (&columns[..], &plan.levels[..]) else { return false };
        let field = active.base + column;
        let is_key = |level: &Level| level.direct_key().iter().any(|(_, register)| *register == field);
        let tests = plan.levels.iter().flat_map(|level| &level.tests.instructions);
        let readers: Vec<_> = tests.filter(|test| test.operands.contains(&(field as u32))).collect();
        let is_bound = |op| {
            matches!(op, Op::Less | Op::LessOrEqual | Op::Greater | Op::GreaterOrEqual)
                || matches!(op, Op::FloatLess | Op::FloatLessOrEqual | Op::FloatGreater | Op::FloatGreaterOrEqual)
        };
        matches!(readers[..], [only] if only.required && is_bound(only.op))
            && others.iter().any(|level| level.store == active.store)
            && !others.iter().any(is_key)
    }

    pub(super) fn meeting<'c>(&self, catalog: &'c Catalog) -> (usize, &'c [usize]) {
        let meeting = &catalog.roles[self.role].meeting;
        (meeting.rule, &meeting.stores)
    }

    pub(super) fn changed_stores<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = usize> + 'a {
        self.edits.iter().map(|edit| self.plan(catalog).levels[edit.level].store)
    }

    /// Loads a row for each level, and works the products out.
    #[inline(always)]
    pub(super) fn evaluate(&self, plan: &Plan, rows: &[u32], memory: &mut Memory) -> Amended {
        let registers = &mut memory.registers.0[..];
        for (level, row) in plan.levels.iter().zip(rows) {
            memory.stores[level.store].read(*row, &mut registers[level.base..]);
            match level.tests.run(registers) {
                Verdict::Holds => {}
                Verdict::Fails => return Amended::NoMatch,
                Verdict::Unsure => return Amended::Unsure,
            }
        }
        if self.code.run(registers) != Verdict::Holds {
            return Amended::Unsure;
        }
        match self.edits.iter().filter(|edit| edit.first_change(plan, registers).is_some()).count() {
            0 => Amended::Nothing,
            2.. if self.only_permutes(plan, registers) => Amended::Nothing,
            _ => Amended::Something,
        }
    }

    #[inline(never)]
    fn only_permutes(&self, plan: &Plan, registers: &[i64]) -> bool {
        let mut products: SmallVec<[&Edit; 4]> = self.edits.iter().collect();
        self.edits.iter().map(|edit| &plan.levels[edit.level]).all(|taken| {
            let is_same = |product: &&Edit| {
                plan.levels[product.level].store == taken.store
                    && product
                        .fields
                        .iter()
                        .zip(&registers[taken.base..])
                        .all(|(field, word)| registers[*field] == *word)
            };
            products.iter().position(is_same).map(|at| products.swap_remove(at)).is_some()
        })
    }

    /// Of the reaction that was evaluated: a store and column that it changes, and whether downwards.
    pub(super) fn direction(&self, plan: &Plan, memory: &Memory) -> (usize, usize, bool) {
        let registers = &memory.registers.0;
        let change = self.edits.iter().find_map(|edit| Some((edit, edit.first_change(plan, registers)?)));
        let (edit, column) = change.expect("a reaction changes something");
        let level = &plan.levels[edit.level];
        let value = |register: Register| memory.stores[level.store].sortable(column, registers[register]);
        (level.store, column, value(edit.fields[column]) < value(level.base + column))
    }

    pub(super) fn products<'a>(&'a self, plan: &'a Plan, memory: &'a Memory) -> impl Iterator<Item = Value> + 'a {
        self.edits.iter().map(|edit| memory.molecule_in(plan.levels[edit.level].store, &edit.fields))
    }

    /// Writes the products that were evaluated, and tells of each store and row that changes.
    #[inline(always)]
    pub(super) fn apply(&self, plan: &Plan, rows: &[u32], memory: &mut Memory, mut changed: impl FnMut(usize, u32)) {
        let registers = &memory.registers.0;
        for edit in self.edits.iter().filter(|edit| edit.first_change(plan, registers).is_some()) {
            let (store, row) = (plan.levels[edit.level].store, rows[edit.level]);
            let columns = &mut memory.stores[store].columns;
            edit.columns.iter().for_each(|column| columns[*column][row as usize] = registers[edit.fields[*column]]);
            changed(store, row);
        }
    }
}

impl Edit {
    #[inline(always)]
    fn first_change(&self, plan: &Plan, registers: &[i64]) -> Option<usize> {
        let base = plan.levels[self.level].base;
        self.columns.iter().copied().find(|column| registers[self.fields[*column]] != registers[base + column])
    }
}
