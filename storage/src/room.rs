//! Keeping within the `disk` setting: room is reserved before anything is written or asked for.

use std::io::ErrorKind;

use crate::store::delete;
use crate::{Durability, Error, Store};

/// The store leaves this much of the disk to its owner, and to its own records.
const SPARED_BYTES: u64 = 64 << 20;
/// Anything smaller is written without first asking the system how much room there is.
const SMALL_BYTES: u64 = 256 << 10;

/// Room that is promised, until this is dropped.
pub struct Reservation {
    store: Store,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.store.0.index.lock().reserved -= self.bytes;
    }
}

impl Store {
    /// Past `budget` bytes, no more blobs are taken.
    pub fn set_budget(&self, budget: Option<u64>) {
        self.0.index.lock().budget = budget;
    }

    /// The size of all blobs and files together, cached ones and copies included.
    pub fn bytes(&self) -> u64 {
        let index = self.0.index.lock();
        index.bytes + index.copy_bytes
    }

    /// What is left of the budget, if there is one. Cached files and copies count as free, since they give way.
    pub fn room(&self) -> Option<u64> {
        let index = self.0.index.lock();
        Some(index.budget?.saturating_sub(index.needed_bytes).saturating_sub(index.reserved))
    }

    /// Never blocks for long.
    pub(crate) fn reserve(&self, bytes: u64) -> Result<Reservation, Error> {
        let free = (bytes > SMALL_BYTES).then(|| self.free_on_disk()).flatten();
        let mut index = self.0.index.lock();
        let reserved = index.reserved.saturating_add(bytes);
        if let Some(budget) = index.budget.filter(|&budget| index.needed_bytes.saturating_add(reserved) > budget) {
            return Err(Error::OverBudget(budget));
        }
        let unneeded = index.bytes - index.needed_bytes + index.copy_bytes;
        if free.is_some_and(|free| bytes > free.saturating_add(unneeded)) || reserved == u64::MAX {
            return Err(Error::at(&self.0.blobs)(ErrorKind::StorageFull.into()));
        }
        index.reserved = reserved;
        Ok(Reservation { store: self.clone(), bytes })
    }

    pub(crate) fn free_on_disk(&self) -> Option<u64> {
        Some(fs4::available_space(&self.0.blobs).ok()?.saturating_sub(SPARED_BYTES))
    }

    /// Deletes what nothing needs, until all that has been reserved fits. Blocks meanwhile.
    pub fn clear_room(&self) {
        let is_over = || {
            let index = self.0.index.lock();
            let (reserved, stored) = (index.reserved, index.bytes + index.copy_bytes);
            let is_needless = stored > index.needed_bytes;
            let taken = stored.saturating_add(reserved).saturating_add(index.broken_off.values().sum());
            let is_over_budget = index.budget.is_some_and(|budget| taken > budget);
            drop(index);
            is_over_budget || (is_needless && reserved > SMALL_BYTES && self.free_on_disk() < Some(reserved))
        };
        // Blobs that were released a moment ago still take up room. A failure is reported by the next commit.
        if is_over() && self.has_changes() {
            drop(self.commit(Durability::Crash));
        }
        if is_over() {
            self.drop_broken_off();
        }
        while is_over() {
            let Some(file) = self.0.index.lock().evict() else { break };
            self.sweep(file);
        }
        self.evict_copies(is_over);
    }

    /// Deletes the downloads that broke off, and that nothing has taken up again.
    pub(crate) fn drop_broken_off(&self) {
        // The lock keeps a new download of the same file from being deleted in the old one's place.
        self.0.index.lock().broken_off.drain().for_each(|(hash, _)| delete(&self.download_path(&hash)));
    }
}
