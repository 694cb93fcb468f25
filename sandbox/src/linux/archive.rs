//! Files into compressed archives named by their hashes, and back.
//!
//! A layer's files are sorted by path and cut into packs at places that depend only on each file's own path and size.
//! A package that is added to an environment therefore changes only the packs around it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use files::Files;
use model::FileRef;
use tar::EntryType;

use super::{BLOCK, Doing, Poll, Polled};
use crate::tool::Layer;

/// The average size of a pack before compression.
const PACK_BYTES: u64 = 1 << 20;
const COMPRESSION_LEVEL: i32 = 3;
/// More than the headers of any one entry take.
const HEADER_BYTES: u64 = 64 << 10;

const PROGRESS: &str = ".progress";

/// What goes at an absolute path. A directory has no source, and a symbolic link is its own.
pub type Listing = BTreeMap<PathBuf, Option<Source>>;
pub type Item<'a> = (&'a PathBuf, &'a Option<Source>);

pub struct Source {
    pub path: PathBuf,
    pub file: Metadata,
}

/// What changes whenever a file's contents or mode do.
pub fn stamp(file: &Metadata) -> [i64; 6] {
    [file.ino() as i64, file.len() as i64, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]
}

fn disk_for(bytes: u64) -> u64 {
    bytes.max(1).checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX)
}

pub fn unpacked_bytes((_, source): Item) -> u64 {
    disk_for(source.as_ref().filter(|source| source.file.is_file()).map_or(0, |source| source.file.len()))
}

pub fn cut(listing: &Listing) -> Vec<Vec<Item<'_>>> {
    let ends_pack = |item: Item| {
        let [a, b, c, d, ..] = *blake3::hash(item.0.as_os_str().as_bytes()).as_bytes();
        u64::from(u32::from_le_bytes([a, b, c, d])) % PACK_BYTES < unpacked_bytes(item)
    };
    let items: Vec<_> = listing.iter().collect();
    items.chunk_by(|&last, &next| !ends_pack(last) && unpacked_bytes(next) < PACK_BYTES).map(<[_]>::to_vec).collect()
}

/// Keeps each file's time, because Python trusts a compiled module only if its source has the time that it had.
pub fn write(items: &[Item], files: &Files) -> io::Result<FileRef> {
    let mut archive = tar::Builder::new(zstd::Encoder::new(files.writer()?, COMPRESSION_LEVEL)?);
    for (path, source) in items {
        let (name, mut header) = (path.strip_prefix("/").unwrap_or(path), tar::Header::new_gnu());
        header.set_mode(0o755);
        header.set_size(0);
        header.set_mtime(0);
        match source {
            None => {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, name, io::empty())?;
            }
            Some(Source { path, file }) if file.is_symlink() => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, name, fs::read_link(path).doing("read", path)?)?;
            }
            Some(Source { path, file }) => {
                header.set_size(file.len());
                header.set_mtime(file.mtime().max(0) as u64);
                let mut opened = File::open(path).doing("read", path)?;
                // A script runs whatever its mode, as one does that was saved on Windows or came out of a zip file.
                let mut start = Vec::new();
                (&mut opened).take(4).read_to_end(&mut start)?;
                if file.mode() & 0o111 == 0 && !start.starts_with(b"#!") && start != b"\x7fELF" {
                    header.set_mode(0o644);
                }
                archive.append_data(&mut header, name, start.chain(&opened).take(file.len()))?;
                if stamp(&opened.metadata()?)[..4] != stamp(file)[..4] {
                    return Err(io::Error::other(format!("{} changed while it was being read", path.display())));
                }
            }
        }
    }
    archive.into_inner()?.finish()?.finish()
}

/// Writes nothing outside `tree`, and no more than the layer has declared. It goes on where an earlier call for the
/// same tree stopped, so that a worker whose steps keep being cancelled still gets to the end.
pub fn unpack(layer: &Layer, files: &Files, tree: &Path, poll: Poll) -> io::Result<()> {
    let progress = tree.join(PROGRESS);
    let noted = fs::read_to_string(&progress).ok().and_then(|text| {
        let (packs, room) = text.split_once(' ')?;
        Some((packs.parse().ok()?, room.parse().ok()?))
    });
    let (done, mut room) = noted.unwrap_or((0, layer.bytes));
    // A pack could have an entry of that name, so the note exists only while none is being unpacked.
    _ = fs::remove_file(&progress);
    for (index, pack) in layer.packs.iter().enumerate().skip(done) {
        let note = format!("{index} {room}");
        unpack_one(files.open(pack)?, tree, &mut room, poll).inspect_err(|_| {
            _ = fs::remove_file(&progress);
            _ = File::create_new(&progress).and_then(|mut file| file.write_all(note.as_bytes()));
        })?;
    }
    Ok(())
}

fn unpack_one(pack: File, tree: &Path, room: &mut u64, poll: Poll) -> io::Result<()> {
    let damaged = |why: &str| io::Error::new(io::ErrorKind::InvalidData, format!("the job's files are damaged: {why}"));
    let allowed = Cell::new(HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed(Polled(zstd::Decoder::new(pack)?, poll), &allowed));
    for entry in archive.entries()? {
        let mut entry = entry?;
        *room = room.checked_sub(disk_for(entry.size())).ok_or_else(|| damaged("they are larger than declared"))?;
        allowed.set(entry.size().saturating_add(HEADER_BYTES));
        let is_plain =
            [EntryType::Regular, EntryType::Directory, EntryType::Symlink].contains(&entry.header().entry_type());
        // A directory that the archive only implied would take disk that was not counted.
        let has_parent = tree.join(entry.path()?).parent().is_some_and(Path::is_dir);
        if !(is_plain && has_parent && entry.unpack_in(tree)?) {
            return Err(damaged(&format!("{} cannot be unpacked", entry.path()?.display())));
        }
    }
    Ok(())
}

/// Ends after so many bytes, so that an endless header cannot fill the memory.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.0).take(self.1.get()).read(buffer)?;
        self.1.set(self.1.get() - count as u64);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unpacks entries of a kind, a name, and contents or a link's target.
    fn unpack_entries(tree: &Path, bytes: u64, entries: &[(EntryType, &str, &str)]) -> io::Result<()> {
        let (files, mut archive) = (Files::temporary(), tar::Builder::new(Vec::new()));
        for &(kind, name, text) in entries {
            let (mut header, contents) = (tar::Header::new_old(), if kind.is_file() { text } else { "" });
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(if kind.is_file() { "" } else { text })?;
            header.set_entry_type(kind);
            header.set_mode(0o644);
            header.set_size(contents.len() as u64);
            header.set_cksum();
            archive.append(&header, contents.as_bytes())?;
        }
        let pack = files.import_from(&zstd::encode_all(&archive.into_inner()?[..], 1)?[..])?;
        unpack(&Layer { roots: Vec::new(), packs: vec![pack], bytes }, &files, tree, &|| Ok(()))
    }

    #[test]
    fn unpacking_goes_on_where_it_was_interrupted() {
        let (folder, files) = (tempfile::tempdir().unwrap(), Files::temporary());
        let (source, cache) = (folder.path().join("source"), super::super::cache::Cache(folder.path().join("cache")));
        fs::write(&source, "text").unwrap();
        let file = |number| {
            (format!("/{number}").into(), Some(Source { path: source.clone(), file: source.metadata().unwrap() }))
        };
        let listing: Listing = (0..20).map(file).collect();
        let packs = listing.iter().map(|item| write(&[item], &files).unwrap()).collect();
        let layer = Layer { roots: Vec::new(), packs, bytes: 20 * BLOCK };
        // No one attempt may read more than a few of the packs.
        let attempt = |_| {
            let polls = Cell::new(0);
            let poll = || if polls.replace(polls.get() + 1) < 15 { Ok(()) } else { Err(io::ErrorKind::Other.into()) };
            cache.get("key", &poll, |tree| unpack(&layer, &files, tree, &poll).map(|()| 1)).ok()
        };
        assert!(attempt(0).is_none());
        let entry = (0..20).find_map(attempt).unwrap();
        let texts: Vec<_> =
            fs::read_dir(&entry.path).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
        assert_eq!(texts, [b"text"; 20]);
    }

    #[test]
    fn an_archive_writes_only_within_its_tree_and_its_declared_size() {
        let (file, large) = (EntryType::Regular, "x".repeat(9000));
        for (entries, is_fit) in [
            (&[(file, "fine", "text")][..], true),
            (&[(file, "../planted", "text")], false),
            (&[(EntryType::Symlink, "up", ".."), (file, "up/planted", "text")], false),
            (&[(EntryType::Symlink, "up", "../planted"), (file, "up", "text")], true),
            (&[(EntryType::Link, "stolen", "../diary")], false),
            (&[(EntryType::Fifo, "pipe", "")], false),
            (&[(file, "a/b/c/implied", "text")], false),
            (&[(file, "large", &large)], false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let tree = folder.path().join("tree");
            fs::create_dir(&tree).unwrap();
            fs::write(folder.path().join("diary"), "private").unwrap();
            assert_eq!(unpack_entries(&tree, 2 * BLOCK, entries).is_ok(), is_fit, "{:?}", entries[0]);
            assert!(!folder.path().join("planted").exists() && !tree.join("stolen").exists());
        }
    }
}
