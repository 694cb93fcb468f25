//! Looks at a batch's molecules through the slots of the program's rules.

use language::value::mix;
use model::{Fill, SlotId, Summary};

use super::{Analysis, SlotSource};
use crate::Batch;

impl Analysis {
    fn source(&self, slot: SlotId) -> &SlotSource {
        &self.sources[slot.0 as usize]
    }

    pub fn slots(&self) -> impl Iterator<Item = SlotId> + use<> {
        (0..self.sources.len() as u32).map(SlotId)
    }

    /// For each row, whether it may fill the slot.
    pub fn rows(&self, batch: &Batch, slot: SlotId) -> Vec<bool> {
        let source = self.source(slot);
        match source.reactant {
            Some(reactant) => batch.may_fill(&self.program, source.rule, reactant),
            None => batch.instances_of(source.rule),
        }
    }

    /// For each row, whether it may fill any of the slots.
    pub fn rows_of_any(&self, batch: &Batch, slots: impl IntoIterator<Item = SlotId>) -> Vec<bool> {
        let mut any = vec![false; batch.len()];
        for slot in slots {
            any.iter_mut().zip(self.rows(batch, slot)).for_each(|(any, fills)| *any |= fills);
        }
        any
    }

    /// For each row, the hash of the key that it would have in the slot.
    pub fn keys(&self, batch: &Batch, slot: SlotId) -> Vec<u32> {
        let mut hashes = vec![0; batch.len()];
        for path in &self.source(slot).key {
            hashes.iter_mut().zip(batch.key_hashes(path)).for_each(|(hash, field)| *hash = mix(*hash, field));
        }
        hashes.into_iter().map(|hash| (hash >> 32) as u32).collect()
    }

    pub fn summarise(&self, batch: &Batch) -> Summary {
        let fill = |slot| {
            let rows = self.rows(batch, slot);
            let count = rows.iter().filter(|&&fills| fills).count() as u64;
            (count > 0).then(|| Fill {
                slot,
                count,
                keys: self.profile.is_keyed(slot).then(|| {
                    let keys = self.keys(batch, slot).into_iter().zip(&rows).filter(|(_, fills)| **fills);
                    keys.fold((u32::MAX, 0), |(low, high), (key, _)| (low.min(key), high.max(key)))
                }),
                bounds: self.source(slot).compared.iter().map(|path| batch.int_bounds(path, &rows)).collect(),
            })
        };
        Summary(self.slots().filter_map(fill).collect())
    }
}
