//! Results, each in a file of its own that needs no database.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use model::{BlobHash, JobId};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tracing::warn;

use crate::index::{Entry, Holder};
use crate::store::delete;
use crate::{Error, Store, format};

/// The caller's description, and the blobs that go with it.
type Archive<T> = (T, Vec<(BlobHash, Entry)>);

impl Store {
    /// Keeps `description` and these blobs for `job`, in place of what was kept before, until it is forgotten.
    pub fn archive(&self, job: JobId, description: &impl Serialize, blobs: &[BlobHash]) -> Result<(), Error> {
        let pins = blobs.iter().map(|&hash| self.pin(hash).ok_or(Error::Missing(hash)));
        let _pins = pins.collect::<Result<Vec<_>, _>>()?;
        let index = self.0.index.lock();
        let entry = |hash| Some((hash, Entry { holders: vec![Holder::Result(job)], ..index.get(&hash)?.clone() }));
        let entries: Vec<_> = blobs.iter().copied().filter_map(entry).collect();
        let files: Vec<_> = blobs.iter().copied().filter(|hash| index.unsynced.contains(hash)).collect();
        drop(index);
        self.sync_files(&files)?;
        format::save(&self.archive_path(job), &(description, entries), self.0.durability)?;
        let mut index = self.0.index.lock();
        index.release_all(Holder::Result(job));
        blobs.iter().for_each(|&hash| _ = index.hold(hash, Holder::Result(job)));
        Ok(())
    }

    /// The descriptions of all that is archived.
    pub fn archived<T: DeserializeOwned>(&self) -> Result<Vec<T>, Error> {
        Ok(self.archives()?.map(|(description, _)| description).collect())
    }

    pub fn forget(&self, job: JobId) {
        delete(&self.archive_path(job));
        self.0.index.lock().release_all(Holder::Result(job));
    }

    pub(crate) fn recover_results(&self, files: &HashMap<PathBuf, u64>) -> Result<(), Error> {
        let entries = self.archives::<IgnoredAny>()?.flat_map(|(_, entries)| entries);
        entries.for_each(|(hash, entry)| self.recover(hash, entry, files));
        Ok(())
    }

    fn archives<T: DeserializeOwned>(&self) -> Result<impl Iterator<Item = Archive<T>>, Error> {
        let files = fs::read_dir(&self.0.results).map_err(Error::at(&self.0.results))?.flatten();
        let named = files.filter(|file| file.file_name().to_string_lossy().parse::<JobId>().is_ok());
        Ok(named.filter_map(|file| format::load(&file.path()).inspect_err(|error| warn!("{error}")).ok()?))
    }

    fn archive_path(&self, job: JobId) -> PathBuf {
        self.0.results.join(job.to_string())
    }
}
