//! Results, each in a file of its own that needs no database.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use model::{BlobHash, JobId};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tracing::warn;

use crate::index::{Holder, Stored};
use crate::store::delete;
use crate::{Error, Store, format};

/// The caller's description, and the blobs and files that go with it.
type Archive<T> = (T, Vec<(BlobHash, Stored)>);

impl Store {
    /// Keeps `description` and these blobs for `job`, in place of what was kept before, until it is forgotten.
    pub fn archive(&self, job: JobId, description: &impl Serialize, blobs: &[BlobHash]) -> Result<(), Error> {
        let pins = blobs.iter().map(|&hash| self.pin(hash).ok_or(Error::Missing(hash)));
        let _pins = pins.collect::<Result<Vec<_>, _>>()?;
        let index = self.0.index.lock();
        let entry = |hash: &BlobHash, holders| Some((*hash, Stored { holders, ..index.get(hash)?.stored.clone() }));
        let mut entries: Vec<_> = blobs.iter().filter_map(|hash| entry(hash, vec![Holder::Result(job)])).collect();
        let attached = entries.iter().flat_map(|(_, stored)| &stored.files);
        entries.extend(attached.filter_map(|file| entry(file, Vec::new())).collect::<Vec<_>>());
        let files: Vec<_> =
            entries.iter().map(|(hash, _)| *hash).filter(|hash| index.unsynced.contains(hash)).collect();
        drop(index);
        self.sync_files(&files)?;
        format::save(&self.archive_path(job), &(description, entries), self.0.durability)?;
        let mut index = self.0.index.lock();
        index.release_all(Holder::Result(job));
        blobs.iter().for_each(|&hash| _ = index.hold(hash, Holder::Result(job)));
        Ok(())
    }

    /// The descriptions of all that is archived, read one at a time.
    pub fn all_archived<T: DeserializeOwned>(&self) -> Result<impl Iterator<Item = T> + use<T>, Error> {
        Ok(self.archives()?.map(|(description, _)| description))
    }

    pub fn archived<T: DeserializeOwned>(&self, job: JobId) -> Option<T> {
        load::<T>(self.archive_path(job)).map(|(description, _)| description)
    }

    pub fn archived_at(&self, job: JobId) -> Option<SystemTime> {
        fs::metadata(self.archive_path(job)).ok()?.modified().ok()
    }

    pub fn forget(&self, job: JobId) {
        delete(&self.archive_path(job));
        self.0.index.lock().release_all(Holder::Result(job));
    }

    pub(crate) fn blobs_of_results(&self) -> Result<impl Iterator<Item = (BlobHash, Stored)>, Error> {
        Ok(self.archives::<IgnoredAny>()?.flat_map(|(_, entries)| entries))
    }

    fn archives<T: DeserializeOwned>(&self) -> Result<impl Iterator<Item = Archive<T>> + use<T>, Error> {
        let files = fs::read_dir(&self.0.results).map_err(Error::at(&self.0.results))?.flatten();
        let named = files.filter(|file| file.file_name().to_string_lossy().parse::<JobId>().is_ok());
        Ok(named.filter_map(|file| load(file.path())))
    }

    fn archive_path(&self, job: JobId) -> PathBuf {
        self.0.results.join(job.to_string())
    }
}

fn load<T: DeserializeOwned>(path: PathBuf) -> Option<Archive<T>> {
    format::load(&path).inspect_err(|error| warn!("{error}")).ok()?
}
