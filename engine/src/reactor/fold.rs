//! A streak of molecules that a rule folds into one for each key, where nothing else can happen to them.

use smallvec::SmallVec;

use super::Ledger;
use super::catalog::Catalog;
use super::heap::Heap;
use super::index::{NO_ROW, extend_key};
use super::memory::Memory;
use super::pot::Bench;
use super::shortcut::{Exchange, FEW_ROWS, Partner, REACTION_WORK, Shortcut};
use super::store::Store;
use crate::scalar::{Op, Verdict};

/// What becomes of one field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Key,
    Sum,
    Least,
    Greatest,
    /// The exchange's code works it out.
    Other,
}

/// A short cut that merges two molecules with the same key.
pub(super) struct Merging {
    fields: SmallVec<[Field; 8]>,
    /// Whether there is nothing to run but what the fields say.
    is_simple: bool,
}

impl Merging {
    pub fn new(shortcut: &Shortcut, active: &Store) -> Option<Self> {
        let (partner, [exchange]) = (shortcut.partner.as_ref()?, shortcut.exchanges[..].as_array()?);
        let key = &partner.key.as_ref().filter(|_| exchange.merges && shortcut.guard.len() == 0)?.columns;
        let field = |(column, product): (usize, &usize)| {
            let both = [active.base + column, partner.base + column].map(|register| register as u32);
            let step = exchange.code.instructions.iter().find(|step| step.result as usize == *product);
            match step.filter(|step| both.iter().all(|own| step.operands[..2].contains(own))).map(|step| step.op) {
                _ if key.iter().any(|(keyed, _)| *keyed == column) => Field::Key,
                Some(Op::Add) => Field::Sum,
                Some(Op::Min) => Field::Least,
                Some(Op::Max) => Field::Greatest,
                _ => Field::Other,
            }
        };
        let fields: SmallVec<_> = exchange.products[0].1.iter().enumerate().map(field).collect();
        let is_simple =
            !fields.contains(&Field::Other) && partner.tests.len() + exchange.code.len() + key.len() == fields.len();
        key.is_sorted_by(|a, b| a.0 < b.0).then_some(Self { fields, is_simple })
    }
}

/// The rule for molecules of `WIDTH` fields, so that loops over them are written out.
struct Fold<'c, const WIDTH: usize> {
    fields: [Field; WIDTH],
    /// What to run, unless the fields say it all.
    code: Option<(&'c Partner, &'c Exchange)>,
}

impl<const WIDTH: usize> Fold<'_, WIDTH> {
    /// Takes a molecule's turn, if it is a simple one, and says whether it reacted.
    #[inline(always)]
    fn take_turn(
        &self,
        molecule: &[i64; WIDTH],
        store: &mut Store,
        heap: &Heap,
        registers: &mut [i64],
    ) -> Option<bool> {
        let (columns, index) = (store.columns.as_mut_array::<WIDTH>()?, store.indexes.first()?);
        let is_key = |column: usize| self.fields[column] == Field::Key;
        let key =
            (0..WIDTH).fold(0, |key, column| if is_key(column) { extend_key(key, molecule[column]) } else { key });
        let (mut next, mut found, mut steps) = (index.first(key), NO_ROW, 0);
        while next != NO_ROW {
            let fits =
                (0..WIDTH).fold(true, |fits, at| fits & (!is_key(at) || columns[at][next as usize] == molecule[at]));
            if steps == FEW_ROWS || fits & (found != NO_ROW) {
                return None;
            }
            (found, steps) = (if fits { next } else { found }, steps + 1);
            next = index.after(next);
        }
        if found == NO_ROW {
            store.insert(molecule, heap);
            return Some(false);
        }
        if let Some((partner, exchange)) = self.code {
            registers[store.base..][..WIDTH].copy_from_slice(molecule);
            store.read(found, &mut registers[partner.base..]);
            let holds = [&partner.tests, &exchange.code].iter().all(|code| code.run(registers) == Verdict::Holds);
            return holds.then(|| store.write(found, &exchange.products[0].1, registers)).map(|()| true);
        }
        let (mut merged, row) = (*molecule, found as usize);
        for (column, word) in merged.iter_mut().enumerate().filter(|(column, _)| !is_key(*column)) {
            *word = match self.fields[column] {
                Field::Sum => columns[column][row].checked_add(*word)?,
                Field::Least => columns[column][row].min(*word),
                _ => columns[column][row].max(*word),
            };
        }
        (0..WIDTH).filter(|column| !is_key(*column)).for_each(|column| columns[column][row] = merged[column]);
        Some(true)
    }
}

impl Bench {
    /// Takes up to `most` turns of this store's molecules, and says how many. `None` if no rule folds them.
    #[inline(always)]
    pub(super) fn fold(&mut self, store: usize, most: usize, catalog: &Catalog, ledger: &mut Ledger) -> Option<usize> {
        let (roles, stores) = (&catalog.by_store[store], &self.memory.stores);
        let first = &catalog.roles[*roles.list.first().filter(|_| roles.closed)?];
        let (shortcut, own) = (first.shortcut.as_ref()?, &stores[store]);
        let merging =
            shortcut.merging.as_ref().filter(|_| own.len > 0 && own.indexes.len() == 1 && own.orders.is_empty())?;
        // With one index they all have one key, and find nothing where the first finds no row.
        let merges =
            |place: &usize| catalog.roles[*place].shortcut.as_ref().is_some_and(|other| other.merging.is_some());
        if first.is_idle(stores) || !roles.list[1..].iter().all(merges) {
            return None;
        }
        let fold = match own.width {
            2 => Self::fold_of_width::<2>,
            3 => Self::fold_of_width::<3>,
            4 => Self::fold_of_width::<4>,
            5 => Self::fold_of_width::<5>,
            _ => return None,
        };
        let (turns, reactions) = fold(self, store, most, shortcut, merging)?;
        ledger.count(first.meeting.rule, reactions, REACTION_WORK);
        Some(turns)
    }

    #[inline(never)]
    fn fold_of_width<const WIDTH: usize>(
        &mut self,
        number: usize,
        most: usize,
        shortcut: &Shortcut,
        merging: &Merging,
    ) -> Option<(usize, u64)> {
        let code = shortcut.partner.as_ref().zip(shortcut.exchanges.first()).filter(|_| !merging.is_simple);
        let (fold, mut reactions) = (Fold::<WIDTH> { fields: *merging.fields.as_array()?, code }, 0);
        let Memory { stores, heap, registers, .. } = &mut self.memory;
        let store = &mut stores[number];
        let turns = self.agenda.take_while(number, WIDTH, most, |molecule| {
            let reacted =
                molecule.as_array().and_then(|molecule| fold.take_turn(molecule, store, heap, &mut registers.0));
            reactions += u64::from(reacted == Some(true));
            reacted.is_some()
        });
        store.queued -= turns;
        Some((turns, reactions))
    }
}
