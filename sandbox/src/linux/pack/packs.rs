//! Makes the packs of a layer, on all cores, and remembers them so that the next job reads only what has changed.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use files::Files;
use model::FileRef;
use serde::{Deserialize, Serialize};

use super::libraries::{self, Library};
use super::listing::Gathered;
use super::program;
use crate::linux::archive::{self, Item};
use crate::linux::cache::Cache;
use crate::tool::Layer;

const RECORD: &str = "record";
/// A file that changed this recently could change again without its times showing it, so its pack is not remembered.
const CLOCK_STEP: Duration = Duration::from_secs(2);

pub struct Packs<'a> {
    pub cache: Cache,
    pub files: &'a Files,
    /// The submitter's `LD_LIBRARY_PATH`.
    pub library_path: String,
}

/// What is known of some files beside their packs.
#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub processor: Option<String>,
    pub libraries: BTreeSet<Library>,
    /// The sum of a hash for each file, which is the same however the files are cut into packs.
    pub digest: [u64; 2],
}

impl Found {
    fn add(&mut self, digest: [u64; 2]) {
        self.digest = [0, 1].map(|word| self.digest[word].wrapping_add(digest[word]));
    }
}

impl Packs<'_> {
    pub fn make(&self, gathered: &Gathered, needs_libraries: bool) -> io::Result<(Layer, Found)> {
        let (groups, next) = (archive::cut(&gathered.listing), AtomicUsize::new(0));
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&index| index < groups.len());
            indices
                .map(|index| Ok((index, self.recall(&groups[index], &gathered.roots, needs_libraries)?)))
                .collect::<io::Result<Vec<_>>>()
        };
        let mut made = thread::scope(|scope| {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let helpers: Vec<_> = (1..cores.min(groups.len())).map(|_| scope.spawn(work)).collect();
            let mut made = work()?;
            for helper in helpers {
                made.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            io::Result::Ok(made)
        })?;
        made.sort_unstable_by_key(|(index, _)| *index);

        let bytes = gathered.listing.iter().map(archive::unpacked_bytes).sum();
        let (mut layer, mut all) =
            (Layer { roots: gathered.roots.clone(), packs: Vec::new(), bytes }, Found::default());
        for (_, (pack, found)) in made {
            layer.packs.push(pack);
            all.add(found.digest);
            all.processor = all.processor.or(found.processor);
            all.libraries.extend(found.libraries);
        }
        Ok((layer, all))
    }

    fn recall(&self, items: &[Item], roots: &[String], needs_libraries: bool) -> io::Result<(FileRef, Found)> {
        let settled = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(CLOCK_STEP).as_secs() as i64;
        if items.iter().filter_map(|(_, source)| source.as_ref()).any(|source| source.file.ctime() >= settled) {
            return self.write(items, roots, needs_libraries, self.files);
        }
        let mut key = blake3::Hasher::new();
        key.update(format!("{roots:?} {:?}", needs_libraries.then_some(&self.library_path)).as_bytes());
        for (path, source) in items {
            let stamp = source.as_ref().map(|source| archive::stamp(&source.file)).unwrap_or_default();
            key.update(path.as_os_str().as_bytes()).update(&[0]).update(stamp.map(i64::to_le_bytes).as_flattened());
        }
        let entry = self.cache.get(&key.finalize().to_hex(), &|| Ok(()), |directory| {
            let record = self.write(items, roots, needs_libraries, &Files::at(directory))?;
            fs::write(directory.join(RECORD), model::canonical_bytes(&record)).map(|()| record.0.size)
        })?;
        let record: (FileRef, Found) =
            cbor4ii::serde::from_slice(&fs::read(entry.path.join(RECORD))?).map_err(io::Error::other)?;
        self.files.share_from(&Files::at(&entry.path), &record.0)?;
        Ok(record)
    }

    fn write(
        &self,
        items: &[Item],
        roots: &[String],
        needs_libraries: bool,
        files: &Files,
    ) -> io::Result<(FileRef, Found)> {
        let sources = items.iter().filter_map(|(_, source)| source.as_ref()).filter(|source| source.file.is_file());
        // An environment may hold code for other processors too, as a cross-compiler or a package with many builds does.
        let is_for_this_machine = |path: &&Path| program::processor_of(path) == Some(std::env::consts::ARCH);
        let compiled: Vec<_> = sources.map(|source| source.path.as_path()).filter(is_for_this_machine).collect();
        let mut found =
            Found { processor: compiled.first().map(|_| std::env::consts::ARCH.into()), ..Found::default() };
        if needs_libraries && !compiled.is_empty() {
            found.libraries = libraries::list(&compiled, &self.library_path)?.libraries;
        }
        let pack = archive::write(items, files)?;
        for item in items {
            found.add(digest(*item, roots)?);
        }
        Ok((pack, found))
    }
}

/// Python's compiled modules come and go as the environment is used, and spare libraries as the system is updated, so
/// neither counts.
fn digest((path, source): Item, roots: &[String]) -> io::Result<[u64; 2]> {
    let name = roots.iter().find_map(|root| path.strip_prefix(root).ok());
    let (Some(name), Some(source)) = (name.filter(|name| name.iter().all(|part| part != "__pycache__")), source) else {
        return Ok([0; 2]);
    };
    let mut hasher = blake3::Hasher::new();
    hasher.update(name.as_os_str().as_bytes()).update(&[0, source.file.is_symlink().into()]);
    if source.file.is_symlink() {
        hasher.update(fs::read_link(&source.path)?.as_os_str().as_bytes());
    } else {
        hasher.update_reader(fs::File::open(&source.path)?)?;
    }
    let hash = hasher.finalize();
    Ok([0, 1].map(|word| u64::from_le_bytes(hash.as_bytes().as_chunks().0[word])))
}
