//! Makes files and their names survive a power failure.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

#[cfg(target_os = "linux")]
const MANY_FILES: usize = 256;

/// Windows flushes only a file that is open for writing.
pub fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(cfg!(windows)).open(path)
}

/// Syncs a file's bytes. A file that has been deleted has none to lose. Windows cannot flush a file that its user has
/// made read-only, and writes that one out in its own time.
pub fn file(path: &Path) -> io::Result<()> {
    match open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(_) if cfg!(windows) && fs::metadata(path).is_ok_and(|file| file.permissions().readonly()) => Ok(()),
        file => file?.sync_all(),
    }
}

/// Syncs the names in a directory. Windows has no call for that: NTFS logs every change of name in order, and writes
/// the log out when a file is flushed. So a caller that renames a file also syncs the file afterwards.
pub fn directory(path: &Path) -> io::Result<()> {
    if cfg!(windows) { Ok(()) } else { File::open(path)?.sync_all() }
}

/// Syncs the name under which `path` lies in its directory.
pub fn name(path: &Path) -> io::Result<()> {
    directory(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Syncs files that lie in `dir`, and their names. Syncing thousands one by one would take minutes on a hard disk.
pub fn files(dir: &Path, files: &[std::path::PathBuf]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if files.len() > MANY_FILES {
        return Ok(rustix::fs::syncfs(File::open(dir)?)?);
    }
    files.iter().try_for_each(|path| file(path))?;
    directory(dir)
}

/// Syncs a directory with all that is in it.
pub fn tree(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { tree(&entry.path())? } else { file(&entry.path())? }
    }
    directory(path)
}
