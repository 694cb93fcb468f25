//! A directory of whole files, each named by the hash of its bytes.
//!
//! A file is written under `partial/` and renamed when it is whole, so no reader sees half of one. Nothing is forced to
//! the disk until [`Files::sync`] is called. Whoever owns the directory decides when a file is removed.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::{BlobHash, FileRef};
use tempfile::{NamedTempFile, TempDir};

const PARTIAL: &str = "partial";
/// BLAKE3 reaches its full speed on pieces of this size.
const BUFFER_BYTES: usize = 64 << 10;

/// Cheap to clone, and shared by threads. The directory is made when the first file is written.
#[derive(Clone, Debug)]
pub struct Files(Arc<Directory>);

#[derive(Debug)]
struct Directory {
    path: PathBuf,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Lasting,
    Temporary,
    /// A file that is absent is read from these.
    Over(Files),
    /// The path is that of the one file.
    Single,
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let Kind::Temporary = self.kind {
            // The directory is absent if nothing was written.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

impl Files {
    fn new(path: impl Into<PathBuf>, kind: Kind) -> Self {
        Self(Arc::new(Directory { path: path.into(), kind }))
    }

    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self::new(directory, Kind::Lasting)
    }

    /// A directory in the system's place for temporary files, which is deleted with the last clone.
    pub fn temporary() -> Self {
        Self::temporary_in(&std::env::temp_dir())
    }

    pub fn temporary_in(parent: &Path) -> Self {
        let name = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
        Self::new(parent.join(format!("brownian-files-{name:016x}")), Kind::Temporary)
    }

    /// Reads the files of `base` too, but writes, lists and removes only in `directory`.
    pub fn over(base: &Files, directory: impl Into<PathBuf>) -> Self {
        Self::new(directory, Kind::Over(base.clone()))
    }

    /// Stands for one file where it lies, so that it can be read by reference without a copy. It takes no others.
    pub fn single(file: impl Into<PathBuf>) -> Self {
        Self::new(file, Kind::Single)
    }

    pub fn directory(&self) -> &Path {
        &self.0.path
    }

    /// Where the file is, if it is here. It must not be changed.
    pub fn path(&self, file: &FileRef) -> PathBuf {
        match &self.0.kind {
            Kind::Single => self.0.path.clone(),
            Kind::Over(base) if !self.own_path(file).exists() => base.path(file),
            _ => self.own_path(file),
        }
    }

    fn own_path(&self, file: &FileRef) -> PathBuf {
        self.0.path.join(file.id.to_string())
    }

    pub fn contains(&self, file: &FileRef) -> bool {
        has_size(&self.path(file), file.size)
    }

    /// Fails if the file is absent or has another size.
    pub fn open(&self, file: &FileRef) -> io::Result<File> {
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("the stored file {:.12}: {error}", file.id));
        let opened = File::open(self.path(file)).map_err(named)?;
        if opened.metadata()?.len() != file.size {
            return Err(named(io::Error::new(io::ErrorKind::InvalidData, "it has the wrong size")));
        }
        Ok(opened)
    }

    /// Removing a file that is absent succeeds.
    pub fn remove(&self, file: &FileRef) -> io::Result<()> {
        fs::remove_file(self.own_path(file)).or_else(|error| unless_absent(error, ()))
    }

    pub fn list(&self) -> io::Result<Vec<FileRef>> {
        let reference = |entry: fs::DirEntry| {
            Some(FileRef { id: entry.file_name().to_str()?.parse().ok()?, size: entry.metadata().ok()?.len() })
        };
        match fs::read_dir(&self.0.path) {
            Ok(entries) => entries.filter_map(|entry| entry.map(reference).transpose()).collect(),
            Err(error) => unless_absent(error, Vec::new()),
        }
    }

    /// Makes the file and its name survive a power cut.
    pub fn sync(&self, file: &FileRef) -> io::Result<()> {
        // Windows syncs only a file that is open for writing, and no directory.
        File::options().read(true).write(cfg!(windows)).open(self.path(file))?.sync_all()?;
        if cfg!(unix) { File::open(&self.0.path)?.sync_all() } else { Ok(()) }
    }

    /// Copies a file in.
    pub fn import(&self, path: &Path) -> io::Result<FileRef> {
        self.import_from(File::open(path)?)
    }

    pub fn import_from(&self, mut reader: impl Read) -> io::Result<FileRef> {
        let mut writer = self.writer()?;
        io::copy(&mut reader, &mut writer.0)?;
        writer.finish()
    }

    /// Makes a file of `other` one of these too, with no copy if both are on one file system.
    pub fn share_from(&self, other: &Files, file: &FileRef) -> io::Result<()> {
        self.partial()?;
        // A link to a user's own file would change with it.
        let may_link = !matches!(other.0.kind, Kind::Single);
        if self.contains(file) || may_link && fs::hard_link(other.path(file), self.own_path(file)).is_ok() {
            return Ok(());
        }
        if self.import_from(other.open(file)?)? == *file {
            return Ok(());
        }
        Err(io::Error::other(format!("{} has changed since it was first read", other.path(file).display())))
    }

    pub fn writer(&self) -> io::Result<Writer> {
        let hashed = Hashed { file: self.scratch_file()?, hasher: blake3::Hasher::new(), files: self.clone() };
        Ok(Writer(BufWriter::with_capacity(BUFFER_BYTES, hashed)))
    }

    /// A new file on the same file system, to fill and then adopt.
    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.partial()?)
    }

    /// A new directory on the same file system, whose files can be adopted.
    pub fn scratch_dir(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.partial()?)
    }

    /// Hashes a finished file on the same file system, and moves it in.
    pub fn adopt(&self, path: &Path) -> io::Result<FileRef> {
        let file = identify(path)?;
        self.adopt_as(path, file).map(|()| file)
    }

    /// Moves in a file whose hash the caller has checked.
    pub fn adopt_as(&self, path: &Path, file: FileRef) -> io::Result<()> {
        self.partial()?;
        // The copy that is here may have been synced, and the new one has not.
        let own = self.own_path(&file);
        if has_size(&own, file.size) { fs::remove_file(path) } else { fs::rename(path, own) }
    }

    /// Deletes what writers left behind when their process died. No writer may be at work.
    pub fn clear_partial(&self) -> io::Result<()> {
        fs::remove_dir_all(self.0.path.join(PARTIAL)).or_else(|error| unless_absent(error, ()))
    }

    /// The directory for files that are not whole yet. It and its parents are made for their owner alone.
    fn partial(&self) -> io::Result<PathBuf> {
        let (path, mut builder) = (self.0.path.join(PARTIAL), fs::DirBuilder::new());
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&path).map(|()| path)
    }
}

fn has_size(path: &Path, size: u64) -> bool {
    fs::metadata(path).is_ok_and(|found| found.len() == size)
}

/// The reference of a file, wherever it lies.
pub fn identify(path: &Path) -> io::Result<FileRef> {
    Ok(reference(blake3::Hasher::new().update_reader(File::open(path)?)?))
}

fn unless_absent<T>(error: io::Error, instead: T) -> io::Result<T> {
    if error.kind() == io::ErrorKind::NotFound { Ok(instead) } else { Err(error) }
}

fn reference(hasher: &blake3::Hasher) -> FileRef {
    FileRef { id: BlobHash(hasher.finalize().into()), size: hasher.count() }
}

/// Writes one file, with a buffer. Dropping it before [`Writer::finish`] leaves nothing behind.
pub struct Writer(BufWriter<Hashed>);

struct Hashed {
    file: NamedTempFile,
    hasher: blake3::Hasher,
    files: Files,
}

impl Writer {
    pub fn finish(self) -> io::Result<FileRef> {
        let Hashed { file, hasher, files } = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        let (mut path, file) = (file.into_temp_path(), reference(&hasher));
        files.adopt_as(&path, file)?;
        path.disable_cleanup(true);
        Ok(file)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_in_names_a_file_by_its_bytes() {
        let (files, bytes) = (Files::temporary(), (0..=250).cycle().take(200_000).collect::<Vec<u8>>());
        let expected = FileRef { id: BlobHash::of(&bytes), size: 200_000 };
        assert_eq!(files.import_from(&bytes[..]).unwrap(), expected);
        let scratch = files.scratch_dir().unwrap();
        let path = scratch.path().join("made");
        fs::write(&path, &bytes).unwrap();
        assert_eq!(files.import(&path).unwrap(), expected);
        assert_eq!(files.adopt(&path).unwrap(), expected);
        assert!(!path.exists());
        assert_eq!(files.list().unwrap(), [expected]);

        let other = Files::temporary();
        other.share_from(&files, &expected).unwrap();
        files.remove(&expected).unwrap();
        assert_eq!(files.open(&expected).unwrap_err().kind(), io::ErrorKind::NotFound);
        assert_eq!(fs::read(other.path(&expected)).unwrap(), bytes);
        assert!(other.open(&FileRef { size: 1, ..expected }).is_err());
    }

    #[test]
    fn a_directory_over_another_reads_both_and_changes_only_its_own() {
        let (base, scratch) = (Files::temporary(), tempfile::tempdir().unwrap());
        let (old, over) = (base.import_from(&b"old"[..]).unwrap(), Files::over(&base, scratch.path()));
        let new = over.import_from(&b"new"[..]).unwrap();
        over.remove(&old).unwrap();
        assert!(over.contains(&old) && over.contains(&new) && !base.contains(&new));
        assert_eq!(over.list().unwrap(), [new]);
    }

    #[test]
    fn an_unfinished_file_and_a_temporary_directory_leave_nothing() {
        let files = Files::temporary();
        files.writer().unwrap().write_all(b"half").unwrap();
        let directory = files.directory().to_owned();
        assert_eq!(fs::read_dir(directory.join(PARTIAL)).unwrap().count(), 0);
        drop(files);
        assert!(!directory.exists());
    }
}
