//! Rebuilds the index when a store is opened: from the database, the results' own files and what lies on disk.

use std::collections::HashMap;
use std::fs;

use model::BlobHash;
use tracing::warn;

use crate::index::{Holder, Stored};
use crate::store::{BLOB, HOLDING, delete};
use crate::{Error, Store};

impl Store {
    pub(crate) fn recover(&self) -> Result<(), Error> {
        let mut on_disk = HashMap::new();
        for file in fs::read_dir(&self.0.blobs).map_err(Error::at(&self.0.blobs))?.flatten() {
            on_disk.insert(file.path(), file.metadata().map_or(0, |metadata| metadata.len()));
        }
        let mut recorded = HashMap::new();
        for (key, value) in self.scan(&[BLOB])? {
            if let (Ok(hash), Ok(mut stored)) = (key[1..].try_into(), cbor4ii::serde::from_slice::<Stored>(&value)) {
                // The results' own files say what they hold.
                stored.holders.retain(|holder| !matches!(holder, Holder::Result(_)));
                recorded.insert(BlobHash(hash), stored);
            }
        }
        let holdings = self.scan(&[HOLDING])?.into_iter();
        let holdings: Vec<(Holder, BlobHash)> =
            holdings.filter_map(|(key, _)| cbor4ii::serde::from_slice(&key[1..]).ok()).collect();

        let (mut pins, mut families, mut unrecorded) = (Vec::new(), HashMap::new(), Vec::new());
        let is_recorded: Vec<_> = recorded.keys().copied().collect();
        for (hash, stored) in recorded.into_iter().chain(self.blobs_of_results()?) {
            let mut index = self.0.index.lock();
            index.changed.insert(hash);
            let has_file = on_disk.get(&self.path_of(&hash)) == Some(&stored.bytes);
            if stored.inline.is_none() && !has_file {
                warn!("blob {hash:?} is missing or cut short on disk, and has been dropped");
                continue;
            }
            index.insert(hash, stored.bytes, stored.inline);
            index.get_mut(&hash).into_iter().for_each(|entry| entry.stored.is_cached |= stored.is_cached);
            drop(index);
            pins.extend(self.pin(hash));
            families.extend((!stored.files.is_empty()).then_some((hash, stored.files)));
            unrecorded.extend(stored.holders.into_iter().map(|holder| (holder, hash)));
        }

        let mut index = self.0.index.lock();
        // A blob without all of its files is as good as lost.
        families.retain(|&hash, files| !index.attach(hash, std::mem::take(files)));
        let is_whole = |(_, hash): &(Holder, BlobHash)| !families.contains_key(hash);
        for holding in holdings {
            if is_whole(&holding) && index.hold(holding.1, holding.0) {
                index.changed_holdings.remove(&holding);
            } else {
                index.changed_holdings.insert(holding);
            }
        }
        for hash in is_recorded {
            if index.get(&hash).is_some_and(|entry| entry.is_lasting()) {
                index.changed.remove(&hash);
            }
        }
        // Holdings that version 1 kept in the blob's own record get records of their own with the next commit.
        for (holder, hash) in unrecorded.into_iter().filter(is_whole) {
            index.hold(hash, holder);
        }
        index.blobs.keys().filter(|hash| index.has_file(hash)).for_each(|hash| _ = on_disk.remove(&self.path_of(hash)));
        drop((index, pins));
        on_disk.keys().for_each(|orphan| delete(orphan));
        self.recover_downloads()
    }
}
